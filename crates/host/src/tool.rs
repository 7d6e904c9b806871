//! What every tool is to the host.

use serde::de::DeserializeOwned;
use tenon_types::{
    Action, CancellationToken, Code, Fault, Grant, Grants, Intent, Object, ToolResult, ToolSpec, async_trait,
};

/// A valid call, which the host has yet to allow.
#[derive(Debug, PartialEq)]
pub struct Proposal {
    pub intent: Intent,
    /// The grants that this call needs beyond [`Tool::needs`].
    pub needs: Grants,
    /// What a user who is asked sees, unmasked. Without it they see the call itself.
    pub action: Option<Action>,
}

impl From<Intent> for Proposal {
    fn from(intent: Intent) -> Self {
        Self { intent, needs: Grants::new(), action: None }
    }
}

/// One tool. The host decides on its calls between `prepare` and `run`, refuses provider keys in its
/// input, and masks and caps whatever it returns. A tool that cuts text itself masks it first.
///
/// Neither method blocks the runtime.
#[async_trait]
pub trait Tool: Send + Sync {
    fn spec(&self) -> ToolSpec;

    /// The grant that its effects need. Where nobody can be asked for it, the tool is not offered.
    fn needs(&self) -> Option<Grant> {
        None
    }

    /// Whether no grant covers its effects, so that a call needs the user's approval or `--allow-tool`.
    fn needs_approval(&self) -> bool {
        false
    }

    /// Whether all that it writes is written by processes in one of the session's sandboxes. Undo learns
    /// what any other tool changed by comparing the tree before and after.
    fn runs_in_sandbox(&self) -> bool {
        false
    }

    /// Validates a call, and changes nothing. A read-only tool leaves that to `run`.
    async fn prepare(&self, _input: &Object) -> Result<Proposal, ToolResult> {
        Ok(Intent::Read.into())
    }

    /// Carries out the call. It does nothing beyond `intent`, even if the world has changed since.
    async fn run(&self, input: &Object, intent: &Intent, cancel: &CancellationToken) -> ToolResult;
}

/// Reads a call's arguments. Models send `null` for an option that they leave out.
pub fn parse<T: DeserializeOwned>(input: &Object) -> Result<T, Fault> {
    let given =
        input.iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.as_str(), value));
    serde_path_to_error::deserialize(serde::de::value::MapDeserializer::<_, serde_json::Error>::new(given))
        .map_err(|error| {
            Fault::new(Code::INVALID_INPUT, format!("Invalid arguments: {error}"))
                .hint("Call the tool again with the arguments of its schema.")
        })
}

/// Runs file system work off the runtime's own threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Fault> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| Fault::new(Code::TOOL_EXCEPTION, format!("The tool broke down: {error}")))
}

/// The refusal of something that needs a grant which the user did not give.
pub fn lacks(grant: Grant, what: &str) -> ToolResult {
    let fault = Fault::new(
        Code::PERMISSION_DENIED,
        format!("{what} needs {}, which the user did not give", grant.flag()),
    )
    .hint("Do what you can without it, and tell the user.");
    ToolResult { missing_grant: Some(grant), ..fault.into() }
}
