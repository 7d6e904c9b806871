//! The `audit` section of the configuration.

use std::num::NonZeroU64;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MAX_BYTES: NonZeroU64 = NonZeroU64::new(10 << 20).unwrap();

tenon_types::section! {
    #[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
    #[serde(rename_all = "camelCase", deny_unknown_fields, default)]
    pub struct AuditSettings {
        /// The log. Without it, none is kept.
        pub file: Option<PathBuf>,
        /// The size at which it is renamed to `FILE.1`.
        pub max_bytes: NonZeroU64,
        /// How far each line gets before the call goes on.
        pub durability: Durability as Choice,
        /// Further endings of keys whose values are masked.
        pub redact_keys: Vec<KeyEnding> as Shown,
    }
}

impl Default for AuditSettings {
    fn default() -> Self {
        Self { file: None, max_bytes: MAX_BYTES, durability: Durability::Buffered, redact_keys: Vec::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Durability {
    /// To the kernel: it survives a kill, but not a power cut.
    Buffered,
    /// To the disk.
    Data,
    /// To the disk, with the file's metadata and its name.
    Full,
}

/// The end of a key, in lower case and without separators.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct KeyEnding(String);

impl TryFrom<String> for KeyEnding {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let ending = simplified(&text);
        if ending.is_empty() { Err("it has no letter or digit") } else { Ok(Self(ending)) }
    }
}

fn simplified(key: &str) -> String {
    key.chars().filter(|character| character.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

impl AuditSettings {
    /// The log and the one before it.
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        self.file.iter().flat_map(|file| [file.clone(), super::file::rotated(file)])
    }

    pub(super) fn hides(&self, key: &str) -> bool {
        const ALWAYS: [&str; 8] =
            ["authorization", "password", "passwd", "secret", "token", "apikey", "privatekey", "cookie"];
        let key = simplified(key);
        ALWAYS.into_iter().chain(self.redact_keys.iter().map(|it| &*it.0)).any(|ending| key.ends_with(ending))
    }
}
