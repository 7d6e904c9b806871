//! Secrets: telling them from other text, standing in for them, and masking them.
//!
//! Two questions are kept apart. Whether a value *is* a secret decides what commands get. Whether it is
//! *distinctive* decides whether it is also masked wherever it appears: a password that is a word or an
//! identifier gets a stand-in, but is masked only where it stands as a password.

mod files;
mod find;
mod keys;
mod mask;
mod names;
mod shapes;
mod stand_in;
mod syntax;

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;

pub use files::{FileKind, is_backup, is_env_file, is_settings_file, is_state_file};
pub use find::holds_secret;
pub use keys::{KeyMask, is_key_file, is_private_key};
pub use mask::{Secrets, StreamMask};
pub use shapes::unfinished_token;
pub use stand_in::{StandIns, stand_ins};

/// Text that cannot be printed or serialised by accident.
#[derive(Clone, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline, description = "")]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(…)")
    }
}
