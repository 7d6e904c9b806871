//! How much an interactive session may do without asking.

use serde::{Deserialize, Serialize};
use tenon_types::{Grant, Grants};

const IN_SANDBOX: [Grant; 2] = [Grant::Write, Grant::Command];

/// From the narrowest to the widest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// No grants. Nothing is asked, and every effect is refused.
    ReadOnly,
    /// The flags' grants hold, and anything beyond them is asked. Of flags that amount to
    /// [`Mode::Sandbox`], writing and running are asked all the same.
    #[default]
    Ask,
    /// Files are changed and commands run in the sandbox without asking.
    Sandbox,
}

impl Mode {
    /// The mode that an invocation's flags start a session in.
    pub fn initial(flags: &impl AsRef<Grants>) -> Self {
        Self::of(flags.as_ref())
    }

    pub(super) fn of(flags: &Grants) -> Self {
        if IN_SANDBOX.iter().all(|grant| flags.contains(grant)) { Self::Sandbox } else { Self::Ask }
    }

    /// The one that follows in the cycle.
    #[must_use]
    pub fn next(self) -> Self {
        match self {
            Self::ReadOnly => Self::Ask,
            Self::Ask => Self::Sandbox,
            Self::Sandbox => Self::ReadOnly,
        }
    }

    /// Those for which nothing is asked.
    pub fn grants(self, flags: &Grants) -> Grants {
        match self {
            Self::ReadOnly => Grants::new(),
            Self::Ask if Self::of(flags) == Self::Ask => flags.clone(),
            Self::Ask => flags - &IN_SANDBOX.into(),
            Self::Sandbox => flags | &IN_SANDBOX.into(),
        }
    }

    /// The grants of the session's own sandbox. Where each command is asked, it is asked together with
    /// writing, without which few would work.
    pub(super) fn for_commands(self, flags: &Grants) -> Grants {
        let mut grants = self.grants(flags);
        if self == Self::Ask && !grants.contains(&Grant::Command) {
            grants.extend(IN_SANDBOX);
        }
        grants.remove(&Grant::MemoryWrite);
        grants
    }

    /// For the model.
    pub(super) fn describe(self, flags: &Grants, asks_each_command: bool) -> String {
        if self == Self::ReadOnly {
            return "Your permissions now: the user chose read-only mode. You can read and search; every \
                    change and command is refused, and no background job is running. If the work needs more, \
                    say what you would do. The user changes the mode."
                .into();
        }
        let held = self.grants(flags);
        let (free, asked): (Vec<_>, Vec<_>) = [
            (Grant::Write, "changing files"),
            (Grant::Command, "running commands"),
            (Grant::Network, "commands that use the network"),
            (Grant::Git, "commands that write to .git"),
            (Grant::Secrets, "commands that read real secrets"),
            (Grant::MemoryWrite, "changing the project's memory"),
        ]
        .into_iter()
        .partition(|(grant, _)| held.contains(grant) && !(asks_each_command && *grant == Grant::Command));
        let list = |items: Vec<(Grant, &str)>| -> String {
            items.iter().map(|(_, words)| format!(", {words}")).collect()
        };
        let asked = match list(asked).strip_prefix(", ") {
            Some(asked) => format!(" Put to the user when you make the call: {asked}."),
            None => String::new(),
        };
        format!("Your permissions now. Allowed: reading{}.{asked}", list(free))
    }
}
