//! What a session asks of its host, beyond what its engine does.

use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tenon_types::{
    Attachment, Call, CancellationToken, Fault, Host, Observer, SessionId, ToolResult, ToolSpec, async_trait,
};

use crate::WriteListener;
use crate::catalog::ServerStatus;
use crate::commands::Level;
use crate::local::SubagentSetup;
use crate::permission::Permissions;
use crate::project::SkillSummary;

/// Content that the user's program sends with a prompt.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Enclosure {
    Text(String),
    Image { base64: String },
}

/// The host of one session. Every method may be called while a turn runs.
///
/// The error of an attachment is a warning for the user.
#[async_trait]
pub trait SessionHost: Host {
    /// Names the session to tools and in the audit log. Checkpoints are kept from then on, if at all.
    fn name_session(&self, id: &SessionId);

    /// Who is warned of what undo cannot bring back. It must not block.
    fn report_to(&self, observer: Arc<dyn Observer>);

    /// Only the first listener counts.
    fn tell_of_writes(&self, listener: Arc<dyn WriteListener>);

    /// From the next step on, offers the tools for changing files that this model was trained on.
    fn fit_tools_to(&self, model: &str);

    fn permissions(&self) -> Permissions;

    /// The level at which commands run, or would run.
    async fn sandbox_level(&self) -> Result<Level, Fault>;

    /// The tools that the configuration chooses and that extensions have brought, granted or not.
    fn all_tools(&self) -> Vec<ToolSpec>;

    /// Waits for the extensions that are starting, and gives each tool whose calls can be allowed.
    async fn usable_tools(&self) -> Vec<ToolSpec>;

    /// Offers `Agent` from the next step on, if the configuration chooses it, and says whether it does.
    /// `user_home` is where other agents keep the user's own kinds of subagent.
    fn allow_subagents(&self, user_home: Option<&Path>) -> bool;

    /// For a call to `Agent` that has been prepared.
    async fn subagent(&self, call: &Call) -> Result<SubagentSetup, Fault>;

    /// Masks, caps and logs that call's result.
    async fn finish_subagent(&self, call: &Call, result: ToolResult) -> ToolResult;

    fn servers(&self) -> Vec<ServerStatus>;

    /// The skills as they are when it is awaited, by name. It keeps no process alive.
    fn skills(&self) -> Pin<Box<dyn Future<Output = Vec<SkillSummary>> + Send>>;

    /// The call for a command that the user typed, which is allowed until the turn ends.
    fn typed_command(&self, command: &str) -> Call;

    /// A file or a folder's listing, by the rules of the file tools.
    async fn attach_file(&self, path: &Path, cancel: &CancellationToken) -> Result<Attachment, String>;

    /// Masked, capped and checked like a file.
    fn attach_enclosure(&self, name: &str, enclosure: Enclosure) -> Result<Attachment, String>;

    /// A skill's body.
    async fn attach_skill(&self, name: &str) -> Result<Attachment, String>;

    /// Whether a process that its commands started may still be running.
    fn has_processes(&self) -> bool;

    /// Ends every process that commands and extensions started. It gives the notices that the user has
    /// yet to see, one on a line.
    async fn close(&self) -> Option<String>;
}
