//! The serving end of a [`RoleToolClient`].
//!
//! It is the only part of Tenon that an agent in another process must reach, and nobody is the user on it.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tenon_tasks::{code, refuse};
use tenon_types::log::OrWarn;
use tenon_types::{
    CancellationToken, Code, Digest, Fault, Object, Secret, Secrets, SessionId, Tool, ToolResult, text,
};
use tokio::net::{UnixListener, UnixStream};

use super::answer_for_agent;
use super::role_client::{RoleRequest, RoleToolClient, SignedRequest};
use crate::protocol::{self, Answer, Connection, REQUEST_LIMIT};

/// How long a caller may take to send its request, or to read its answer.
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct RoleToolServer {
    pub tools: Vec<Arc<dyn Tool>>,
    pub token: Secret,
    pub secrets: Secrets,
    /// Cancelled when the session ends.
    pub closed: CancellationToken,
}

impl RoleToolServer {
    /// Listens until the session ends, in a new folder below this one, so that a sandbox can show just that.
    pub fn open(self, parent: &Path) -> Result<RoleToolClient, Fault> {
        let folder = parent.join(SessionId::random().as_str());
        let client = RoleToolClient { socket: folder.join("role.sock"), token: self.token.clone() };
        let bind = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
            let (address, _folder) = protocol::address_of(&client.socket)?;
            UnixListener::bind(address)
        };
        let listener = bind().map_err(|error| {
            Fault::new(Code::IO_ERROR, format!("The role's socket cannot be made: {error}"))
                .hint("Check the state folder's permissions and free space.")
        })?;
        let this = Arc::new(self);
        tokio::spawn(async move {
            while let Some(accepted) = this.closed.run_until_cancelled(listener.accept()).await {
                match accepted {
                    Ok((stream, _)) => drop(tokio::spawn(Arc::clone(&this).serve_connection(stream))),
                    Err(error) => protocol::after_failed_accept(&error).await,
                }
            }
            fs::remove_dir_all(folder).or_warn("remove a role's socket");
        });
        Ok(client)
    }

    async fn serve_connection(self: Arc<Self>, stream: UnixStream) {
        let mut connection = Connection::new(stream);
        let received = tokio::time::timeout(TIMEOUT, connection.receive(REQUEST_LIMIT)).await;
        let Ok(Ok(SignedRequest { token, request })) = received else { return };
        let answer: Answer = match request {
            _ if Digest::of(token) != Digest::of(self.token.expose()) => {
                refuse(code::SESSION_REVOKED, "This session's token is not valid", "Stop here.")
            }
            RoleRequest::Tools => Ok(self.tools.iter().map(|tool| json!(tool.spec())).collect()),
            RoleRequest::Call { name, input } => {
                // A caller that leaves ends what takes long, but a change runs to its end.
                let cancel = self.closed.child_token();
                let watch = async {
                    connection.closed().await;
                    cancel.cancel();
                    std::future::pending().await
                };
                Ok(json!(self.release(tokio::select! {
                    never = watch => never,
                    result = self.call(&name, &input, &cancel) => result,
                })))
            }
        };
        let _ = tokio::time::timeout(TIMEOUT, connection.send(&answer)).await;
    }

    async fn call(&self, name: &str, input: &Object, cancel: &CancellationToken) -> ToolResult {
        let Some(tool) = self.tools.iter().find(|tool| tool.spec().name == name) else {
            let message = format!("Your role has no tool {}", text::line(name, 80));
            return answer_for_agent(refuse(
                code::OUT_OF_SCOPE,
                message,
                "Use the tools that you were given.",
            ));
        };
        tool.call(input, cancel).await
    }

    /// Masks and caps a result, as the host does for Tenon's own agent.
    fn release(&self, mut result: ToolResult) -> ToolResult {
        let of_error =
            result.error.iter_mut().flat_map(|fault| fault.hint.iter_mut().chain([&mut fault.message]));
        for words in of_error.chain([&mut result.text]) {
            *words = text::clip(&self.secrets.mask(words), text::RESULT_LIMIT, "Ask for a smaller part.")
                .into_owned();
        }
        result
    }
}
