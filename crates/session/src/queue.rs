//! The loop that takes a session's requests, one after another.

use std::sync::Arc;

use tenon_types::{CancellationToken, Code, Fault};
use tokio::sync::{mpsc, oneshot};

use crate::handler::RequestHandler;
use crate::hub::Hub;
use crate::protocol::{CommandId, Reply, Request, Update};

pub(crate) struct Queued {
    pub id: CommandId,
    pub request: Request,
    pub cancel: CancellationToken,
    /// An earlier request had not ended when it came.
    pub has_waited: bool,
    pub reply: oneshot::Sender<Result<Reply, Fault>>,
}

/// The host and the clients may hold the hub in turn, so it lets go of them when the loop ends in any way.
struct ClearOnDrop(Arc<Hub>);

impl Drop for ClearOnDrop {
    fn drop(&mut self) {
        let state = std::mem::take(&mut *self.0.state());
        for (id, _) in &state.requests {
            state.clients.iter().for_each(|client| client.update(Update::Ended(*id, Err(closed()))));
        }
    }
}

/// Until the session is closed, or its last handle is dropped.
pub(crate) async fn serve(
    hub: Arc<Hub>,
    mut handler: RequestHandler,
    mut queue: mpsc::UnboundedReceiver<Queued>,
) {
    let clear = ClearOnDrop(Arc::clone(&hub));
    while let Some(Queued { id, request, cancel, has_waited, reply }) = queue.recv().await {
        let is_last = matches!(request, Request::Close);
        if let Request::Turn { id, .. } = &request {
            hub.state().turn = Some(id.clone());
        }
        hub.tell(Update::Started(id));
        let result = if has_waited && cancel.is_cancelled() && !is_last {
            Ok(Reply::Skipped)
        } else {
            handler.carry_out(request, &cancel).await
        };
        {
            let mut state = hub.state();
            state.requests.retain(|(other, _)| *other != id);
            state.turn = None;
        }
        hub.tell(Update::Ended(id, result.clone()));
        if is_last {
            // Whoever waits for the reply may open the stored session again at once.
            drop((handler, clear));
            let _ = reply.send(result);
            return;
        }
        let _ = reply.send(result);
    }
    handler.close().await;
}

pub(crate) fn closed() -> Fault {
    Fault::new(Code::INVALID_INPUT, "The session is closed").hint("Open it again.")
}
