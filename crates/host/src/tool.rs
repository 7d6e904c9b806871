//! What the tools of a host have in common.

use serde::de::DeserializeOwned;
use tenon_types::{Code, Fault, Grant, Object, ToolResult};
pub use tenon_types::{Proposal, Tool};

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

/// [`blocking`], for work that can fail.
pub async fn try_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    blocking(work).await?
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
