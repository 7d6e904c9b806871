//! An outside agent in the Operator's role.

use std::sync::Arc;

use tenon_agent::{Config, RoleSetup};
use tenon_drivers::{AgentSpec, Conversation, LentTools, Listener, Observation, TurnEnd, launch_outside};
use tenon_ops::{RoleToolServer, TOKEN_VARIABLE};
use tenon_session::{OutsideAgent, SessionSpec, Steering};
use tenon_store::Store;
use tenon_types::{
    CancellationToken, Code, Fault, Observer, Place, Secret, SessionId, Status, ToolSpec, TurnId,
    async_trait, layout,
};

use crate::home::{HOME, OutsideProgram};

pub(crate) struct OutsideOperator {
    program: OutsideProgram,
    config: Config,
    place: Place,
    id: Option<SessionId>,
    role: RoleSetup,
    conversation: Option<Box<dyn Conversation>>,
    /// Closes the socket.
    closed: CancellationToken,
}

impl OutsideOperator {
    pub fn new(program: OutsideProgram, spec: &SessionSpec, role: RoleSetup) -> Self {
        Self {
            program,
            config: spec.config.clone(),
            place: spec.place.clone(),
            id: spec.stored.clone(),
            role,
            conversation: None,
            closed: CancellationToken::new(),
        }
    }
}

impl Drop for OutsideOperator {
    fn drop(&mut self) {
        self.closed.cancel();
    }
}

#[async_trait]
impl OutsideAgent for OutsideOperator {
    async fn open(&mut self, store: &Store, observer: Arc<dyn Observer>) -> Result<Option<Steering>, Fault> {
        self.conversation = None;
        let OutsideProgram { program, authority, folder } = self.program.clone();
        let config = self.config.clone();
        let sockets = folder.join(layout::ROLE_SOCKETS);
        let closed = self.closed.clone();
        let serve_tools = Box::new(move |tools| {
            let token = Secret::new(format!("{}{}", TurnId::random(), TurnId::random()));
            let server =
                RoleToolServer { tools, token, secrets: config.all_secrets(), closed }.open(&sockets)?;
            let arguments = server.arguments();
            Ok(LentTools { arguments, variable: (TOKEN_VARIABLE, server.token), socket: server.socket })
        });
        let spec = AgentSpec {
            config: self.config.clone(),
            place: self.place.clone(),
            authority,
            prompt: self.role.prompt.clone(),
            tools: self.role.tools.clone(),
            serve_tools,
            writes: None,
            resume: self.id.as_ref().map(ToString::to_string),
            own_folder: folder.join(HOME),
            // It is told of a call that was cut off, and can look at the task.
            is_doubt_known: true,
        };
        let conversation = launch_outside(store, program, spec, Some(observer)).await?;
        Ok(self.conversation.insert(conversation).steering())
    }

    async fn turn(&mut self, id: TurnId, text: &str, cancel: &CancellationToken) -> Result<Status, Fault> {
        let Some(conversation) = &mut self.conversation else {
            return Err(Fault::new(Code::INVALID_INPUT, "The Operator's conversation is not open"));
        };
        match conversation.submit(id, text, Arc::new(NoListener), cancel).await {
            TurnEnd::Finished(_) => Ok(Status::Completed),
            TurnEnd::Interrupted => Ok(Status::Cancelled),
            // Only the agent's own failures are on record, and so have been told.
            TurnEnd::Failed { fault, .. } if fault.agent.is_none() => Err(fault),
            TurnEnd::Failed { .. } => Ok(Status::Failed),
        }
    }

    fn tools(&self) -> Vec<ToolSpec> {
        self.role.tools.iter().map(|tool| tool.spec()).collect()
    }
}

/// No budget hangs on a turn's facts, and the user sees them in its events.
struct NoListener;

#[async_trait]
impl Listener for NoListener {
    async fn observe(&self, _: Vec<Observation>) -> Result<(), Fault> {
        Ok(())
    }
}
