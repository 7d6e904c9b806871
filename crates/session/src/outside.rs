//! The requests of a session whose turns another program takes.

use std::sync::Arc;

use tenon_store::Store;
use tenon_types::{CancellationToken, Code, Fault, SessionId, TurnId};

use crate::hub::Hub;
use crate::protocol::{Reply, Request};
use crate::spec::OutsideAgent;

pub(crate) async fn carry_out(
    agent: &mut dyn OutsideAgent,
    hub: &Arc<Hub>,
    store: &Store,
    id: &SessionId,
    request: Request,
    cancel: &CancellationToken,
) -> Result<Reply, Fault> {
    let turn = match request {
        Request::Prepare | Request::StartServers | Request::Close => return Ok(Reply::Done),
        Request::ListTools => return Ok(Reply::Tools(agent.tools())),
        Request::Open | Request::Resume => None,
        Request::Message { text, skill: None } => Some((TurnId::random(), text)),
        Request::Turn { id, text } => Some((id, text)),
        _ => return Err(Fault::new(Code::INVALID_INPUT, "An outside agent has no such command")),
    };
    if hub.state().id.is_none() {
        let steering = agent.open(store, hub.clone()).await?;
        let own_hub = Arc::clone(hub);
        store.fold(id, move |(), event| own_hub.tell_stored(&event)).await?;
        hub.state().steering = steering;
        hub.opened(id.clone()).await;
    }
    match turn {
        Some((id, text)) => agent.turn(id, &text, cancel).await.map(Reply::OutsideTurn),
        None => Ok(Reply::Done),
    }
}
