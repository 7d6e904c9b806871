//! What a host is to be, as plain data.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tenon_types::{Code, Fault, Grants, Place};

/// With the configuration, it is all that a host is built from.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HostSpec {
    pub place: Place,
    pub authority: Authority,
    /// Its grants are a task's, and Tenon makes its commits. So its refusals name no flag of `tenon run`.
    pub in_team: bool,
    /// It finds out what commands change, and keeps what undo needs.
    pub checkpoints: bool,
    /// It has the configured MCP servers and plugins.
    pub extensions: bool,
    /// The model gets the project's guidance, skills and memory.
    pub project_context: bool,
}

impl HostSpec {
    /// For an agent that works alone, in the user's own folder.
    pub fn solo(place: Place, authority: Authority) -> Self {
        Self { place, authority, in_team: false, checkpoints: true, extensions: true, project_context: true }
    }

    /// For a task's workspace, where Git tells what changed.
    pub fn team(place: Place, authority: Authority) -> Self {
        Self { in_team: true, checkpoints: false, extensions: false, ..Self::solo(place, authority) }
    }
}

/// What the user allows in this invocation. It never comes from a file, the environment or a session.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Authority {
    pub grants: Grants,
    /// Further folders that are treated like the root.
    pub extra_dirs: Vec<PathBuf>,
    pub confinement: Confinement,
    /// Globs of the names of extension tools whose calls need no approval.
    pub tools: Vec<String>,
    /// The names of variables that commands get although they hold secrets.
    pub passed_env: Vec<String>,
}

impl AsRef<Grants> for Authority {
    fn as_ref(&self) -> &Grants {
        &self.grants
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Confinement {
    #[default]
    Sandbox,
    None,
}

impl Confinement {
    pub fn require_possible(self) -> Result<(), Fault> {
        if self == Self::None || tenon_sandbox::can_confine() {
            return Ok(());
        }
        Err(Fault::new(
            Code::SANDBOX_UNAVAILABLE,
            "This system cannot confine commands: that takes Linux with Landlock",
        )
        .hint("Inside a container or virtual machine that you trust, pass --no-sandbox."))
    }
}
