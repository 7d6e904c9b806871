//! The Operator's jobs, where an outside agent has that role.

use std::path::PathBuf;
use std::sync::Arc;

use tenon_agent::config::Program;
use tenon_agent::{Authority, RoleSetup, Tool};
use tenon_drivers::{Conversation, Launch, LentTools, Listener, Observation, TurnEnd, launch_outside};
use tenon_ops::{RoleToolServer, TOKEN_VARIABLE};
use tenon_types::{CancellationToken, Code, Fault, Secret, TurnId, async_trait};
use tokio::sync::mpsc;

use super::news::{Ended, News};
use super::operator::Operator;
use super::worker::{Job, Worker};
use crate::words;

pub struct OutsideAgent {
    pub program: Program,
    pub authority: Authority,
    /// The conversation's own.
    pub folder: PathBuf,
}

impl OutsideAgent {
    /// In that folder: the agent's home, and the socket for its tools.
    pub const HOME: &str = "home";
    pub const DOORS: &str = "doors";
}

pub struct Outside<'a> {
    worker: Worker,
    operator: Operator,
    agent: &'a OutsideAgent,
    instructions: Option<&'a str>,
    conversation: Option<Box<dyn Conversation>>,
    /// Closes the socket.
    closed: CancellationToken,
}

impl<'a> Outside<'a> {
    pub fn new(
        worker: Worker,
        operator: Operator,
        agent: &'a OutsideAgent,
        instructions: Option<&'a str>,
    ) -> Self {
        Self { worker, operator, agent, instructions, conversation: None, closed: CancellationToken::new() }
    }

    /// Until the desk drops the session.
    pub async fn work(mut self, mut jobs: mpsc::UnboundedReceiver<(Job, CancellationToken)>) {
        while let Some((job, cancel)) = jobs.recv().await {
            let ended = self.run(job, &cancel).await.unwrap_or_else(Ended::Refused);
            self.worker.wire.send(News::JobEnded(ended));
        }
        self.closed.cancel();
    }

    async fn run(&mut self, job: Job, cancel: &CancellationToken) -> Result<Ended, Fault> {
        let conversation = match self.conversation.take() {
            Some(conversation) => conversation,
            None => self.open().await?,
        };
        let conversation = self.conversation.insert(conversation);
        let submit = |id, text: String| async move {
            match conversation.submit(id, &text, Arc::new(Unheeded), cancel).await {
                TurnEnd::Finished(_) => Ok(Ended::Well),
                TurnEnd::Interrupted => Ok(Ended::Early { failed: false }),
                // Only the agent's own failures are on record, and so have been told.
                TurnEnd::Failed { fault, .. } if fault.agent.is_none() => Err(fault),
                TurnEnd::Failed { .. } => Ok(Ended::Early { failed: true }),
            }
        };
        match job {
            Job::Resume => Ok(Ended::Well),
            Job::Ask(text) => submit(TurnId::random(), text).await,
            Job::Hear => Ok(self.operator.hear(submit).await?.unwrap_or(Ended::Well)),
            Job::Tools => {
                self.worker.say(self.operator.lent().map(|lent| words::tool(&lent.spec())).collect());
                Ok(Ended::Well)
            }
            _ => Err(Fault::new(Code::INVALID_INPUT, "The Operator has no such command")),
        }
    }

    async fn open(&mut self) -> Result<Box<dyn Conversation>, Fault> {
        let (worker, OutsideAgent { program, authority, folder }) = (&self.worker, self.agent);
        let (store, config) = (worker.shared.store().await?, &worker.shared.launch.config);
        let (doors, known) = (folder.join(OutsideAgent::DOORS), config.clone());
        let RoleSetup { prompt, tools } = self.operator.post(self.instructions);
        let closed = self.closed.clone();
        let serve_tools = Box::new(move |tools| {
            let token = Secret::new(format!("{}{}", TurnId::random(), TurnId::random()));
            let door = RoleToolServer { tools, token, secrets: known.all_secrets(), closed }.open(&doors)?;
            Ok(LentTools {
                arguments: door.arguments(),
                variable: (TOKEN_VARIABLE, door.token),
                socket: door.socket,
            })
        });
        let launch = Launch {
            config: config.clone(),
            place: worker.place.clone(),
            authority: authority.clone(),
            prompt,
            tools,
            serve_tools,
            resume: worker.id.as_ref().map(ToString::to_string),
            own_folder: folder.join(OutsideAgent::HOME),
            // It is told of a call that was cut off, and can look at the task.
            is_doubt_known: true,
        };
        let conversation = launch_outside(store, program.clone(), launch, Some(worker.narrator())).await?;
        let id = tenon_types::SessionId::new(conversation.native_id());
        let retold = worker.retell(&id).await?;
        self.operator.listen(store, retold.heard).await?;
        worker.wire.send(News::Spent(retold.usage));
        let steering = conversation.steering().unwrap_or_else(|| Arc::new(|_| false));
        worker.wire.send(News::Opened { id, steering, permissions: None });
        Ok(conversation)
    }
}

/// No budget hangs on a turn's facts, and the user sees them in its events.
struct Unheeded;

#[async_trait]
impl Listener for Unheeded {
    async fn observe(&self, _: Vec<Observation>) -> Result<(), Fault> {
        Ok(())
    }
}
