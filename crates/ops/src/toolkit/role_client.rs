//! A role's operations, through a socket that serves one role session and nothing else.
//!
//! Each connection carries one [`SignedRequest`] and its answer, a line of JSON each.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tenon_tasks::code;
use tenon_types::{Code, Fault, Object, Secret, Tool, ToolSpec, tool_from_fn};
use tokio::net::UnixStream;

use super::answer_for_agent;
use crate::protocol::{self, Connection};

/// Holds the token, which other users could read on a command line.
pub const TOKEN_VARIABLE: &str = "TENON_ROLE_TOKEN";

pub struct RoleToolClient {
    pub socket: PathBuf,
    pub token: Secret,
}

#[derive(Serialize, Deserialize)]
pub(super) struct SignedRequest {
    pub token: String,
    pub request: RoleRequest,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum RoleRequest {
    /// Answered by [`ToolSpec`]s.
    Tools,
    /// Answered by a `ToolResult`.
    Call { name: String, input: Object },
}

impl RoleToolClient {
    /// What an agent should know of the tools as a whole.
    pub const INSTRUCTIONS: &str =
        "The operations of your role in Tenon. Where one takes no task, yours is implied.";

    /// Those with which `tenon` is an MCP server for it.
    pub fn arguments(&self) -> Vec<String> {
        ["mcp", "serve", "--socket", &self.socket.to_string_lossy()].map(String::from).into()
    }

    /// Nothing is sent twice: a session does not outlive the process that serves it.
    async fn send<T: DeserializeOwned>(&self, request: RoleRequest) -> Result<T, Fault> {
        let signed = SignedRequest { token: self.token.expose().into(), request };
        protocol::require_short(&signed)?;
        let connect = async {
            let (address, _folder) = protocol::address_of(&self.socket)?;
            UnixStream::connect(address).await.map(Connection::new)
        };
        let mut connection = connect.await.map_err(|error| {
            let message =
                format!("This session is over, or {} cannot be reached: {error}", self.socket.display());
            Fault::new(code::SESSION_REVOKED, message).hint("Stop here.")
        })?;
        let answer = async { connection.send(&signed).await.and(connection.receive(u64::MAX).await) };
        answer.await.map_err(|error: io::Error| {
            Fault::new(Code::UNKNOWN_OUTCOME, format!("Tenon gave no answer: {error}"))
                .hint("The call may have taken effect. Look before you repeat it.")
        })?
    }

    /// The role's operations. They never change.
    pub async fn tools(self) -> Result<Vec<Arc<dyn Tool>>, Fault> {
        let specs: Vec<ToolSpec> = self.send(RoleRequest::Tools).await?;
        let client = Arc::new(self);
        let tools = specs.into_iter().map(|spec| {
            let client = Arc::clone(&client);
            let name = spec.name.clone();
            tool_from_fn(spec, move |input, _| {
                let client = Arc::clone(&client);
                let request = RoleRequest::Call { name: name.clone(), input };
                async move { client.send(request).await.unwrap_or_else(|fault| answer_for_agent(Err(fault))) }
            })
        });
        Ok(tools.collect())
    }
}
