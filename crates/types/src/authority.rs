//! Where a session works, and what the user allows there.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// One thing that the user can allow beyond reading inside the root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Grant {
    Write,
    Command,
    Git,
    Network,
    MemoryWrite,
    /// Commands get the real values of the project's secrets files, and its private keys.
    Secrets,
}

impl Grant {
    /// The flag by which a user gives it.
    pub fn flag(self) -> &'static str {
        match self {
            Self::Write => "--allow-write",
            Self::Command => "--allow-command",
            Self::Git => "--allow-git",
            Self::Network => "--allow-network",
            Self::MemoryWrite => "--allow-memory-write",
            Self::Secrets => "--allow-secrets",
        }
    }
}

pub type Grants = BTreeSet<Grant>;

/// Where a session works. It never changes. The paths are absolute Unicode, with links resolved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub root: PathBuf,
    pub cwd: PathBuf,
}
