//! The requests of a session whose turns another program takes.

use std::sync::Arc;

use tenon_agent::Config;
use tenon_types::{CancellationToken, Code, Fault, SessionId, TurnId, async_trait};

use crate::hub::Hub;
use crate::protocol::{Reply, Request, Update};
use crate::queue::CarryOut;
use crate::shared::Shared;
use crate::spec::OutsideAgent;
use crate::stored::no_turn;

pub(crate) struct OutsideWorker {
    pub hub: Arc<Hub>,
    pub shared: Arc<Shared>,
    pub config: Config,
    pub id: Option<SessionId>,
    pub agent: Box<dyn OutsideAgent>,
    pub is_open: bool,
}

impl OutsideWorker {
    async fn open(&mut self) -> Result<SessionId, Fault> {
        let id = self.id.clone().ok_or_else(no_turn)?;
        if !self.is_open {
            let (store, hub) = (self.shared.store(&self.config).await?, Arc::clone(&self.hub));
            let steering = self.agent.open(store, self.hub.clone()).await?;
            store.fold(&id, move |(), event| hub.tell_stored(&event)).await?;
            self.is_open = true;
            self.hub.state().steering = steering;
            self.hub.state().id = Some(id.clone());
            self.hub.tell_off_thread(Update::Opened(id.clone())).await;
        }
        Ok(id)
    }
}

#[async_trait]
impl CarryOut for OutsideWorker {
    async fn carry_out(&mut self, request: Request, cancel: &CancellationToken) -> Result<Reply, Fault> {
        let (id, text) = match request {
            Request::Prepare | Request::StartServers | Request::Close => return Ok(Reply::Done),
            Request::Open | Request::Resume => {
                return Ok(Reply::Opened { id: self.open().await?, call_in_doubt: None });
            }
            Request::ListTools => return Ok(Reply::Tools(self.agent.tools())),
            Request::Message { text, skill: None } => (TurnId::random(), text),
            Request::Turn { id, text } => (id, text),
            _ => return Err(Fault::new(Code::INVALID_INPUT, "An outside agent has no such command")),
        };
        self.open().await?;
        self.agent.turn(id, &text, cancel).await.map(Reply::OutsideTurn)
    }
}
