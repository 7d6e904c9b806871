//! A socket for one role session, by which an agent in another process calls its operations.
//!
//! It is the only part of the Controller that such an agent must reach, and nobody is the user on it.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tenon_drivers::Tools;
use tenon_ops::protocol::{self, Answer, Connection, REQUEST_LIMIT};
use tenon_ops::{DoorRequest, Knock, Offer};
use tenon_tasks::refuse;
use tenon_types::{CancellationToken, Digest, Secrets, SessionId, ToolResult, text};
use tokio::net::{UnixListener, UnixStream};

/// In the state folder. It has a folder for each socket, so that a sandbox can show just that one.
const FOLDER: &str = "doors";
/// How long a caller may take to send its request, or to read its answer.
const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct Porter {
    pub tools: Arc<dyn Tools>,
    pub offers: Vec<Offer>,
    /// Of the session's token.
    pub digest: Digest,
    pub secrets: Secrets,
    /// Cancelled when the session ends.
    pub closed: CancellationToken,
}

/// For a Controller that has the lock, so that any socket is a dead one's.
pub(crate) fn clear(state_dir: &Path) {
    let _ = fs::remove_dir_all(state_dir.join(FOLDER));
}

impl Porter {
    /// Listens until the session ends, and gives the socket's path.
    pub fn open(self, state_dir: &Path) -> io::Result<PathBuf> {
        let folder = state_dir.join(FOLDER).join(SessionId::random().as_str());
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let socket = folder.join("role.sock");
        let (address, _folder) = protocol::address_of(&socket)?;
        let (listener, this) = (UnixListener::bind(address)?, Arc::new(self));
        tokio::spawn(async move {
            while let Some(accepted) = this.closed.run_until_cancelled(listener.accept()).await {
                match accepted {
                    Ok((stream, _)) => drop(tokio::spawn(Arc::clone(&this).attend(stream))),
                    // Out of descriptors, most likely: some must close first.
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                }
            }
            let _ = fs::remove_dir_all(folder);
        });
        Ok(socket)
    }

    async fn attend(self: Arc<Self>, stream: UnixStream) {
        let mut connection = Connection::new(stream);
        let Ok(Ok(Knock { token, request })) =
            tokio::time::timeout(PATIENCE, connection.receive(REQUEST_LIMIT)).await
        else {
            return;
        };
        let answer: Answer = match request {
            _ if Digest::of(token) != self.digest => {
                refuse("session_revoked", "This session's token is not valid", "Stop here.")
            }
            DoorRequest::Offers => Ok(json!(self.offers)),
            DoorRequest::Call { name, input } => {
                // A caller that leaves ends what takes long, but a change runs to its end.
                let cancel = self.closed.child_token();
                let watch = async {
                    connection.closed().await;
                    cancel.cancel();
                    std::future::pending().await
                };
                Ok(json!(self.release(tokio::select! {
                    never = watch => never,
                    result = self.tools.call(&name, &input, &cancel) => result,
                })))
            }
        };
        let _ = tokio::time::timeout(PATIENCE, connection.send(&answer)).await;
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
