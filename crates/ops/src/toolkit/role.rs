//! A role's operations, through a socket that serves one role session and nothing else.
//!
//! Each connection carries one [`Knock`] and its answer, a line of JSON each.

use std::io;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tenon_types::{Code, Fault, Object, Secret, ToolResult, async_trait};
use tokio::net::UnixStream;

use super::{Offer, Toolkit, answer_for_agent};
use crate::protocol::{self, Connection};

/// Holds the token, which other users could read on a command line.
pub const TOKEN_VARIABLE: &str = "TENON_ROLE_TOKEN";

pub struct Door {
    pub socket: PathBuf,
    pub token: Secret,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Knock {
    pub token: String,
    pub request: DoorRequest,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum DoorRequest {
    /// Answered by [`Offer`]s.
    Offers,
    /// Answered by a [`ToolResult`].
    Call { name: String, input: Object },
}

impl Door {
    /// Those with which `tenon` is an MCP server for it.
    pub fn arguments(&self) -> Vec<String> {
        ["mcp", "serve", "--socket", &self.socket.to_string_lossy()].map(String::from).into()
    }

    /// Nothing is sent twice: a session does not outlive the process that serves it.
    async fn knock<T: DeserializeOwned>(&self, request: DoorRequest) -> Result<T, Fault> {
        let knock = Knock { token: self.token.expose().into(), request };
        protocol::require_short(&knock)?;
        let connect = async {
            let (address, _folder) = protocol::address_of(&self.socket)?;
            UnixStream::connect(address).await.map(Connection::new)
        };
        let mut connection = connect.await.map_err(|error| {
            let message =
                format!("This session is over, or {} cannot be reached: {error}", self.socket.display());
            Fault::new(Code::new("session_revoked"), message).hint("Stop here.")
        })?;
        let answer = async { connection.send(&knock).await.and(connection.receive(u64::MAX).await) };
        answer.await.map_err(|error: io::Error| {
            Fault::new(Code::UNKNOWN_OUTCOME, format!("Tenon gave no answer: {error}"))
                .hint("The call may have taken effect. Look before you repeat it.")
        })?
    }
}

#[async_trait]
impl Toolkit for Door {
    fn instructions(&self) -> &'static str {
        "The operations of your role in Tenon. Where one takes no task, yours is implied."
    }

    async fn offers(&self) -> Result<Vec<Offer>, Fault> {
        self.knock(DoorRequest::Offers).await
    }

    async fn call(&self, name: &str, input: Object) -> ToolResult {
        let answer = self.knock(DoorRequest::Call { name: name.into(), input }).await;
        answer.unwrap_or_else(|fault| answer_for_agent(Err(fault)))
    }
}
