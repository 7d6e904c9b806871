//! Carries out a session's requests.
//!
//! One with Tenon's own agent opens in three stages, each when a request first needs it: the blueprint checks all that can be refused,
//! then the stored session is created or taken over, and once no call is in doubt the agent starts.

use std::sync::Arc;

use tenon_agent::{Agent, Blueprint, Chain, Prompt, SessionHost};
use tenon_engine::Outcome;
use tenon_host::tool::try_blocking;
use tenon_store::SessionLog;
use tenon_types::{CancellationToken, Code, Event, Fault, Observer, Progress, Recorder, async_trait};

use crate::approvals::Approvals;
use crate::hub::Hub;
use crate::owned::OwnedSession;
use crate::protocol::{Reply, Request, Summary, Update};
use crate::question::{Answer, Question};
use crate::runtime::Runtime;
use crate::spec::{SessionKind, SessionSpec};
use crate::stored::no_turn;
use crate::undo::Undoer;
use crate::{mentions, outside};

pub(crate) struct RequestHandler {
    hub: Arc<Hub>,
    runtime: Runtime,
    spec: SessionSpec,
    approvals: Arc<Approvals>,
    /// These two give way to the agent.
    blueprint: Option<Blueprint>,
    owned: Option<OwnedSession>,
    running: Option<Running>,
}

struct Running {
    agent: Agent,
    log: Arc<SessionLog>,
}

impl RequestHandler {
    pub fn new(hub: Arc<Hub>, runtime: Runtime, spec: SessionSpec) -> Self {
        let approvals = Arc::new(Approvals::new(Arc::clone(&hub)));
        Self { hub, runtime, spec, approvals, blueprint: None, owned: None, running: None }
    }

    pub async fn carry_out(&mut self, request: Request, cancel: &CancellationToken) -> Result<Reply, Fault> {
        use Request::{Close, Compact, Message, Prompt, Shell, Turn};
        if let SessionSpec { kind: SessionKind::Outside(agent), config, stored, .. } = &mut self.spec {
            let store = self.runtime.store(config).await?;
            let id = stored.as_ref().ok_or_else(no_turn)?;
            return outside::carry_out(&mut **agent, &self.hub, store, id, request, cancel).await;
        }
        let has_progress =
            matches!(request, Prompt(_) | Message { .. } | Turn { .. } | Shell(_) | Compact(_));
        let tells_context = self.has_user() && !matches!(request, Close);
        let reply = self.dispatch(request, cancel).await;
        if let Some(Running { agent, .. }) = &self.running {
            if has_progress {
                agent.observed().await;
            }
            if tells_context {
                self.hub.tell(Update::Context(agent.context()));
            }
        }
        reply
    }

    fn has_user(&self) -> bool {
        matches!(self.spec.kind, SessionKind::Interactive | SessionKind::WithoutWorkspace(_))
    }

    fn chain(&self) -> Result<&Chain, Fault> {
        self.spec.chain.as_ref().map_err(Fault::clone)
    }

    async fn dispatch(&mut self, request: Request, cancel: &CancellationToken) -> Result<Reply, Fault> {
        let turn = |outcome: Outcome| Reply::Turn(Box::new(outcome));
        match request {
            Request::Prepare => self.host().await.map(|_| Reply::Done),
            Request::StartServers => Ok(self.start_servers().await),
            Request::Open => self.open().await.map(|()| Reply::Done),
            Request::Resume => self.start(cancel).await.map(|_| Reply::Done),
            Request::Prompt(mut prompt) => {
                if let Some(name) = prompt.skill.take() {
                    prompt.skill = self.skill(&name).await?.ok();
                }
                self.settled_agent(cancel).await?.ask(prompt, cancel).await.map(turn)
            }
            Request::Message { text, skill } => {
                let files = mentions::existing_files(&text, &self.spec.place.cwd).await?;
                let mut prompt = Prompt { text, files, ..Prompt::default() };
                if let Some(name) = skill {
                    match self.skill(&name).await? {
                        Ok(skill) => prompt.skill = Some(skill),
                        Err(known) => return Ok(Reply::NoSuchSkill { name, known }),
                    }
                }
                self.settled_agent(cancel).await?.ask(prompt, cancel).await.map(turn)
            }
            Request::Turn { id, text } => {
                self.start(cancel).await?.agent.submit(id, &text, cancel).await.map(turn)
            }
            Request::Shell(command) => {
                self.settled_agent(cancel).await?.shell(&command, cancel).await.map(turn)
            }
            Request::Compact(_) if self.spec.stored.is_none() => Ok(Reply::NothingToCompact),
            Request::Compact(focus) => {
                let is_done = self.settled_agent(cancel).await?.compact(focus.as_deref(), cancel).await?;
                Ok(if is_done { Reply::Compacted } else { Reply::NothingToCompact })
            }
            Request::SetModel(name) => self.set_model(&name).await,
            Request::Undo(part) => self.undoer(cancel).await?.undo(part).await,
            Request::Redo => self.undoer(cancel).await?.redo().await,
            Request::ListTools => Ok(Reply::Tools(self.host_to_ask().await?.all_tools())),
            Request::ListServers => Ok(Reply::Servers(self.host_to_ask().await?.servers())),
            Request::Summarise => {
                let Running { agent, log } = self.start(cancel).await?;
                let (binding, ()) = tokio::join!(agent.binding(), log.store().checkpoint());
                let receipt = log.receipt().await;
                let last_confirmed = log.last_confirmed().await;
                Ok(Reply::Summary(Box::new(Summary { binding, receipt, last_confirmed })))
            }
            Request::Close => {
                self.close().await;
                Ok(Reply::Done)
            }
        }
    }

    /// The first stage.
    async fn host(&mut self) -> Result<Arc<dyn SessionHost>, Fault> {
        let known = self.hub.state().host.clone();
        if let Some(host) = known {
            return Ok(host);
        }
        let blueprint = self.new_blueprint().await?;
        let host = self.blueprint.insert(blueprint).host();
        self.hub.state().host = Some(Arc::clone(&host));
        Ok(host)
    }

    /// A host learns the project's secrets when it is built, so one that only answers a question is not kept.
    async fn host_to_ask(&self) -> Result<Arc<dyn SessionHost>, Fault> {
        let known = self.hub.state().host.clone();
        match known {
            Some(host) => Ok(host),
            None => Ok(self.new_blueprint().await?.host()),
        }
    }

    async fn new_blueprint(&self) -> Result<Blueprint, Fault> {
        let SessionSpec { kind, config, place, authority, .. } = &self.spec;
        let chain = self.chain()?;
        let role = match kind {
            // It has the thread to itself, and its launch is waited for.
            SessionKind::Unattended { checks, answer_form } => {
                let blueprint = Blueprint::new(config, chain, place, authority, checks.clone())?;
                return Ok(blueprint.requiring(answer_form.clone()));
            }
            SessionKind::Role { role, .. } | SessionKind::WithoutWorkspace(role) => Some(role.clone()),
            SessionKind::Interactive | SessionKind::Outside(_) => None,
        };
        let has_workspace = !matches!(kind, SessionKind::WithoutWorkspace(_));
        let config = config.clone();
        let chain = chain.clone();
        let place = place.clone();
        let authority = authority.clone();
        let approvals = Arc::clone(&self.approvals);
        try_blocking(move || match role {
            Some(role) if has_workspace => Blueprint::for_role(&config, &chain, &place, &authority, role),
            Some(role) => Blueprint::without_workspace(&config, &chain, &place, role),
            None => Blueprint::interactive(&config, &chain, &place, &authority, approvals),
        })
        .await
    }

    async fn start_servers(&mut self) -> Reply {
        let SessionSpec { kind, config, place, .. } = &self.spec;
        if matches!(kind, SessionKind::Interactive)
            && config.may_have_servers(place)
            && let Ok(host) = self.host().await
        {
            tokio::spawn(async move { host.ready().await });
            return Reply::Done;
        }
        Reply::Unchanged
    }

    /// The second stage. A new session is stored only once nothing else can be refused.
    async fn open(&mut self) -> Result<(), Fault> {
        self.host().await?;
        if self.owned.is_some() || self.running.is_some() {
            return Ok(());
        }
        let SessionSpec { kind, config, place, stored, .. } = &self.spec;
        let store = self.runtime.store(config).await?;
        let hub = Arc::clone(&self.hub);
        let owned = match (stored, kind) {
            (Some(id), _) => OwnedSession::take(store, id, move |(), event| hub.tell_stored(event)).await?.0,
            (None, SessionKind::Role { .. }) => store.create_task_session(place.clone()).await?.into(),
            (None, _) => store.create_session(place.clone()).await?.into(),
        };
        let id = self.owned.insert(owned).log.id().clone();
        self.spec.stored = Some(id.clone());
        self.hub.opened(id).await;
        Ok(())
    }

    /// The last stage. The agent is in the mode that the user has chosen by now.
    async fn start(&mut self, cancel: &CancellationToken) -> Result<&mut Running, Fault> {
        if self.running.is_none() {
            let was_open = self.owned.is_some();
            self.open().await?;
            if let Err(fault) = self.settle(cancel).await {
                // Nobody asked to keep it, so another process may have it.
                self.owned.take_if(|_| !was_open);
                return Err(fault);
            }
            self.running = self.start_agent()?;
        }
        let running = self.running.as_mut().ok_or_else(no_turn)?;
        let mode = self.hub.state().mode;
        running.agent.permissions().set_mode(mode).await;
        Ok(running)
    }

    /// The clients have had the calls that a crash left open, so they get the results that those now have.
    async fn settled_agent(&mut self, cancel: &CancellationToken) -> Result<&mut Agent, Fault> {
        let hub = Arc::clone(&self.hub);
        let agent = &mut self.start(cancel).await?.agent;
        for result in agent.settle().await? {
            hub.tell(Update::Progress(Progress::Event(result)));
        }
        Ok(agent)
    }

    /// Settles a call that a crash cut short, if the user or the role's rule agrees.
    async fn settle(&mut self, cancel: &CancellationToken) -> Result<(), Fault> {
        let Some(owned) = &mut self.owned else { return Ok(()) };
        owned.history.require_own()?;
        let Some(call) = owned.call_in_doubt().cloned() else { return Ok(()) };
        match &self.spec.kind {
            // The engine refuses the turn.
            SessionKind::Unattended { .. } => return Ok(()),
            SessionKind::Role { on_doubt, .. } => on_doubt(&call)?,
            _ => {
                let answer = cancel.run_until_cancelled(self.hub.ask(Question::CallInDoubt(call))).await;
                if answer != Some(Answer::Yes) {
                    let message = "The session cannot go on before that is recorded";
                    return Err(Fault::new(Code::UNKNOWN_EFFECTS, message)
                        .hint("Look at what the call did, then send a message, or start another session."));
                }
            }
        }
        for event in owned.settle().await? {
            self.hub.tell(Update::Progress(Progress::Event(event)));
        }
        Ok(())
    }

    fn start_agent(&mut self) -> Result<Option<Running>, Fault> {
        let Some(mut blueprint) = self.blueprint.take() else { return Ok(None) };
        let Some(OwnedSession { log, history, .. }) = self.owned.take() else { return Ok(None) };
        // A model that stands in for the chain's answers one conversation only.
        let uses_chain = self.spec.model.is_none();
        let model = match self.spec.model.take() {
            Some(model) => model(&mut blueprint, &self.spec.place),
            None => self.chain()?.model(self.runtime.providers(&self.spec.config)),
        };
        let log = Arc::new(log);
        let mut recorder: Arc<dyn Recorder> = log.clone();
        if let SessionKind::Role { after_store, writes, .. } = &self.spec.kind {
            writes.iter().for_each(|listener| blueprint.host().tell_of_writes(Arc::clone(listener)));
            recorder = Arc::new(InOrder(recorder, Arc::clone(after_store)));
        }
        let observer: Arc<dyn Observer> = match self.spec.kind {
            SessionKind::Interactive => self.approvals.clone(),
            _ => self.hub.clone(),
        };
        let mut agent =
            Agent::start(blueprint.checkpointed(log.id()), model, recorder, Some(observer), history);
        if uses_chain {
            let config = &self.spec.config;
            agent.allow_subagents(config, self.chain()?, self.runtime.providers(config));
        }
        let steering = agent.steering();
        self.hub.state().steering = Some(Arc::new(move |steer| steering.offer(steer)));
        Ok(Some(Running { agent, log }))
    }

    /// The name of the skill, or else the names of all.
    async fn skill(&self, name: &str) -> Result<Result<String, Vec<String>>, Fault> {
        let known: Vec<_> =
            self.host_to_ask().await?.skills().await.into_iter().map(|skill| skill.name).collect();
        Ok(known.iter().find(|known| known.eq_ignore_ascii_case(name)).cloned().ok_or(known))
    }

    async fn set_model(&mut self, name: &str) -> Result<Reply, Fault> {
        let config = self.spec.config.with_model(name)?;
        let chain = config.chain(self.spec.http)?;
        if let Some(Running { agent, .. }) = &mut self.running {
            agent.set_model(&config, &chain)?;
        }
        self.hub.tell(Update::ModelChanged(chain.primary.name.clone()));
        self.spec.config = config;
        self.spec.chain = Ok(chain);
        if self.running.is_none() {
            if let Some(blueprint) = self.blueprint.take() {
                self.hub.state().host = None;
                blueprint.host().close().await;
            }
            self.start_servers().await;
        }
        Ok(Reply::Done)
    }

    async fn undoer<'a>(&'a mut self, cancel: &'a CancellationToken) -> Result<Undoer<'a>, Fault> {
        self.spec.stored.as_ref().ok_or_else(no_turn)?;
        let log = Arc::clone(&self.start(cancel).await?.log);
        Ok(Undoer { hub: &self.hub, state_dir: self.spec.config.state_dir(), log, cancel })
    }

    pub async fn close(&mut self) {
        let notices = match (&self.running, &self.blueprint) {
            // An idle sandbox ends by itself once it is dropped, and no team need wait for that.
            (Some(it), _)
                if matches!(self.spec.kind, SessionKind::Role { .. }) && !it.agent.has_processes() =>
            {
                None
            }
            (Some(running), _) => running.agent.close().await,
            (None, Some(blueprint)) => blueprint.host().close().await,
            (None, None) => None,
        };
        notices.unwrap_or_default().lines().for_each(|notice| self.hub.warn(notice));
    }
}

struct InOrder(Arc<dyn Recorder>, Arc<dyn Recorder>);

#[async_trait]
impl Recorder for InOrder {
    async fn record(&self, events: &[Event]) -> Result<(), Fault> {
        self.0.record(events).await?;
        self.1.record(events).await
    }
}
