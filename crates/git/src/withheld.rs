//! Why a commit lacks a change.

use std::collections::BTreeMap;
use std::fmt;

/// The paths whose changes a commit lacks, each with the reason.
pub type Withheld = BTreeMap<String, WithheldReason>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WithheldReason {
    SecretsFile,
    /// The secret of this name.
    Holds(String),
    InSubmodule {
        /// A line of shell that gives the user's submodule a branch with the change.
        command: Option<String>,
    },
    /// It looks like somebody's work, but the rule may well be meant for it.
    Ignored,
    /// A copy of the user's, or what a setup has installed.
    SetAside,
    /// It has been edited since.
    MadeBySetup,
    /// A filter such as git-crypt should store it in another form.
    Filtered,
    RefusedName,
}

impl WithheldReason {
    pub fn is_secret(&self) -> bool {
        matches!(self, Self::SecretsFile | Self::Holds(_))
    }
}

impl fmt::Display for WithheldReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SecretsFile => f.write_str("a secrets file"),
            Self::Holds(name) => write!(f, "holds the secret {name}"),
            Self::InSubmodule { .. } => f.write_str("in a submodule, which is another repository"),
            Self::Ignored => f.write_str("hidden by an ignore rule"),
            Self::SetAside => f.write_str("copied or installed for the workspace"),
            Self::MadeBySetup => f.write_str("made by the setup command"),
            Self::Filtered => f.write_str("needs a Git filter that Tenon does not run"),
            Self::RefusedName => f.write_str("Git refuses its name"),
        }
    }
}
