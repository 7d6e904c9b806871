//! Owns one session's agent and log, and does its jobs one after another.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use tenon_agent::{Agent, Blueprint, Chain, Config, Mode, Prompt, SessionHost};
use tenon_engine::{History, Outcome, unknown_outcome};
use tenon_store::SessionLog;
use tenon_types::{
    CancellationToken, Code, Event, Fault, Host, Place, Recorder, SessionId, Status, Usage, text,
};
use tokio::sync::{mpsc, watch};

use super::Shared;
use super::narrator::Narrator;
use super::news::{Ended, News, Wire};
use super::operator::{Operator, cursor_of};
use super::outside::Outside;
use super::queries::{LastTurns, blocking};
use super::question::NO;
use super::undo::Part;
use crate::command::{self, COMMANDS};
use crate::look::theme::{ACCENT, DIM, PLAIN};
use crate::look::{self, Para};
use crate::story::{Detail, Story};
use crate::words::{self, fact, note};

/// The turns that are shown again when a stored session opens.
const RETOLD_TURNS: usize = 3;
const MOST_MENTIONS: usize = 1000;

pub enum Job {
    Resume,
    Ask(String),
    /// The Operator's news.
    Hear,
    /// A whole line, `/name text`.
    Skill(String),
    Shell(String),
    Compact(Option<String>),
    Model(String),
    Tools,
    Servers,
    Undo(Option<Part>),
    Redo,
}

impl Job {
    pub fn doing(&self) -> &'static str {
        match self {
            Self::Ask(_) | Self::Hear | Self::Skill(_) => "Thinking",
            Self::Shell(_) => "Running",
            Self::Compact(_) => "Compacting",
            Self::Resume | Self::Model(_) | Self::Tools | Self::Servers | Self::Undo(_) | Self::Redo => {
                "Working"
            }
        }
    }
}

pub struct Retold {
    history: History,
    pub usage: Usage,
    /// The cursor of the last news that the session has had.
    pub heard: u32,
}

pub struct Worker {
    pub shared: Arc<Shared>,
    pub wire: Wire,
    pub place: Place,
    /// `None` until the first job that needs a stored session.
    pub id: Option<SessionId>,
    mode: watch::Receiver<Mode>,
    config: Config,
    chain: Result<Chain, Fault>,
    /// Made before the agent is, so that MCP servers start while the user types.
    early: Option<(Blueprint, Arc<Narrator>)>,
    agent: Option<Agent>,
    operator: Option<Operator>,
}

impl Worker {
    pub fn new(
        shared: Arc<Shared>,
        wire: Wire,
        place: Place,
        id: Option<SessionId>,
        mode: watch::Receiver<Mode>,
        operator: Option<Operator>,
    ) -> Self {
        let (config, chain) = (shared.launch.config.clone(), shared.launch.chain.clone());
        Self { shared, wire, place, id, mode, config, chain, early: None, agent: None, operator }
    }

    /// Until the desk drops the session.
    pub async fn work(mut self, mut jobs: mpsc::UnboundedReceiver<(Job, CancellationToken)>) {
        let shared = Arc::clone(&self.shared);
        if let Some(launch) = shared.launch.operator.as_ref()
            && let Some(agent) = &launch.agent
            && let Some(operator) = self.operator.take()
        {
            return Outside::new(self, operator, agent, launch.instructions.as_deref()).work(jobs).await;
        }
        self.start_servers();
        while let Some((job, cancel)) = jobs.recv().await {
            let ended = self.run(job, &cancel).await.unwrap_or_else(Ended::Refused);
            if let Some(agent) = &self.agent {
                agent.observed().await;
            }
            self.wire.send(News::JobEnded(ended));
        }
        if let Some(agent) = &self.agent {
            let notices = agent.close().await.unwrap_or_default();
            notices.lines().for_each(|notice| self.say(words::warning(notice)));
        }
        self.stop_servers().await;
    }

    /// A failure shows at the first turn.
    fn start_servers(&mut self) {
        if self.agent.is_none() && self.operator.is_none() && self.config.may_have_servers(&self.place) {
            self.early = self.blueprint().ok();
        }
        if let Some(host) = self.early.as_ref().map(|(blueprint, _)| blueprint.host()) {
            tokio::spawn(async move { host.ready().await });
        }
    }

    async fn stop_servers(&mut self) {
        if let Some((blueprint, _)) = self.early.take() {
            blueprint.host().close().await;
        }
    }

    fn host(&self) -> Result<Arc<dyn SessionHost>, Fault> {
        Ok(match (&self.agent, &self.early) {
            (Some(agent), _) => agent.host(),
            (None, Some((blueprint, _))) => blueprint.host(),
            (None, None) => self.blueprint()?.0.host(),
        })
    }

    pub fn say(&self, lines: Vec<Para>) {
        self.wire.send(News::Said(lines));
    }

    async fn run(&mut self, job: Job, cancel: &CancellationToken) -> Result<Ended, Fault> {
        match job {
            Job::Resume => drop(self.agent().await?),
            Job::Ask(text) => return self.ask(text, None, cancel).await,
            Job::Hear => {
                if let Some((operator, agent)) = self.operator.as_ref().zip(self.agent.as_mut())
                    && let Some(outcome) =
                        operator.hear(|id, news| async move { agent.submit(id, &news, cancel).await }).await?
                {
                    return Ok(self.ended(outcome).await);
                }
            }
            Job::Skill(line) => {
                let skill = self.skill(command::split(&line).0).await?;
                return self.ask(line, Some(skill), cancel).await;
            }
            Job::Shell(command) => {
                let outcome = self.agent().await?.shell(&command, cancel).await?;
                return Ok(self.ended(outcome).await);
            }
            Job::Compact(focus) => {
                if self.id.is_none() || !self.agent().await?.compact(focus.as_deref(), cancel).await? {
                    self.say(vec![note("There is nothing to compact yet.")]);
                }
            }
            Job::Model(name) => {
                self.set_model(&name)?;
                self.stop_servers().await;
                self.start_servers();
            }
            Job::Servers => self.list_servers()?,
            Job::Tools => self.list_tools()?,
            Job::Undo(part) => self.undo(part).await?,
            Job::Redo => self.redo().await?,
        }
        Ok(Ended::Well)
    }

    async fn ask(
        &mut self,
        text: String,
        skill: Option<String>,
        cancel: &CancellationToken,
    ) -> Result<Ended, Fault> {
        let (cwd, named): (_, Vec<PathBuf>) =
            (self.place.cwd.clone(), command::mentions(&text).take(MOST_MENTIONS).map(Into::into).collect());
        let files =
            blocking(move || Ok(named.into_iter().filter(|path| cwd.join(path).exists()).collect())).await?;
        let outcome =
            self.agent().await?.ask(Prompt { text, files, skill, ..Prompt::default() }, cancel).await?;
        Ok(self.ended(outcome).await)
    }

    async fn ended(&self, outcome: Outcome) -> Ended {
        if let Some(agent) = self.agent.as_ref().filter(|_| self.shared.debug.load(Ordering::Relaxed)) {
            agent.observed().await;
            self.say(vec![note(serde_json::to_string(&outcome.observations).unwrap_or_default())]);
        }
        match outcome.result.status {
            Status::Completed => Ended::Well,
            status => Ended::Early { failed: status != Status::Cancelled },
        }
    }

    async fn skill(&self, name: &str) -> Result<String, Fault> {
        let skills = self.shared.skills(self.place.clone()).await?;
        if let Some((name, _)) = skills.iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) {
            return Ok(name.clone());
        }
        let known =
            COMMANDS.iter().map(|command| command.name).chain(skills.iter().map(|(name, _)| name.as_str()));
        let name = text::head(name, 60);
        let nearest = known.min_by_key(|known| strsim::damerau_levenshtein(known, name)).unwrap_or_default();
        let hint = format!("The nearest is /{nearest}. To send it as a message, put a space before it.");
        Err(Fault::new(Code::INVALID_INPUT, format!("There is no command or skill /{name}")).hint(hint))
    }

    fn set_model(&mut self, name: &str) -> Result<(), Fault> {
        let config = self.config.with_model(name)?;
        let chain = config.chain(self.shared.launch.http)?;
        self.agent.as_mut().map_or(Ok(()), |agent| agent.set_model(&config, &chain))?;
        self.say(vec![fact("Model", &chain.primary.name)]);
        self.wire.send(News::Model(chain.primary.name.clone()));
        (self.config, self.chain) = (config, Ok(chain));
        Ok(())
    }

    fn list_tools(&self) -> Result<(), Fault> {
        self.say(self.host()?.all_tools().iter().map(words::tool).collect());
        Ok(())
    }

    fn list_servers(&self) -> Result<(), Fault> {
        let mut lines = Vec::new();
        for server in self.host()?.servers() {
            let name = Para::new(ACCENT, format!("  {:15} ", server.name));
            lines.push(name.then(PLAIN, format!("{:9} ", server.state)).then(DIM, server.detail));
        }
        lines.extend(lines.is_empty().then(|| note("There is no MCP server. `tenon mcp add` adds one.")));
        self.say(lines);
        Ok(())
    }

    pub fn narrator(&self) -> Arc<Narrator> {
        let Shared { syntaxes, debug, .. } = &*self.shared;
        Arc::new(Narrator::new(self.wire.clone(), self.place.cwd.clone(), syntaxes.clone(), debug.clone()))
    }

    fn chain(&self) -> Result<&Chain, Fault> {
        self.chain.as_ref().map_err(Fault::clone)
    }

    fn blueprint(&self) -> Result<(Blueprint, Arc<Narrator>), Fault> {
        let (launch, chain, narrator) = (&self.shared.launch, self.chain()?, self.narrator());
        let blueprint = match &self.operator {
            Some(operator) => {
                let post = operator.post(launch.operator.as_ref().and_then(|it| it.instructions.as_deref()));
                Blueprint::without_workspace(&self.config, chain, &self.place, post)
            }
            None => {
                Blueprint::interactive(&self.config, chain, &self.place, &launch.authority, narrator.clone())
            }
        };
        Ok((blueprint?, narrator))
    }

    /// The agent, in the mode that the user has chosen by now.
    pub async fn agent(&mut self) -> Result<&mut Agent, Fault> {
        let agent = match self.agent.take() {
            Some(agent) => agent,
            None => self.open().await?,
        };
        let (agent, mode) = (self.agent.insert(agent), *self.mode.borrow());
        agent.permissions().set_mode(mode).await;
        Ok(agent)
    }

    /// A new session is stored only once nothing else can be refused.
    async fn open(&mut self) -> Result<Agent, Fault> {
        let ((blueprint, narrator), store) =
            (self.early.take().map_or_else(|| self.blueprint(), Ok)?, self.shared.store().await?);
        let (log, history) = match &self.id {
            None => (store.create_session(self.place.clone()).await?, History::default()),
            Some(id) => {
                let log = store.own_session(id).await?;
                let Retold { history, usage, heard } = self.retell(id).await?;
                let history = self.settle(&log, history).await?;
                self.wire.send(News::Spent(usage));
                if let Some(operator) = &mut self.operator {
                    operator.listen(store, heard).await?;
                }
                (log, history)
            }
        };
        let (model, id) = (self.chain()?.model(&self.config.providers()), self.id.insert(log.id().clone()));
        let agent = Agent::start(blueprint.checkpointed(id), model, Arc::new(log), Some(narrator), history);
        let (permissions, steering, mut mode) = (agent.permissions(), agent.steering(), self.mode.clone());
        self.wire.send(News::Opened {
            id: id.clone(),
            steering: Arc::new(move |steer| steering.offer(steer)),
            permissions: Some(permissions.clone()),
        });
        tokio::spawn(async move {
            while mode.changed().await.is_ok() {
                let (permissions, mode) = (permissions.clone(), mode.clone());
                // Ending a wider mode's processes takes time, which a later change must not wait for.
                tokio::spawn(async move {
                    let now = *mode.borrow();
                    permissions.set_mode(now).await
                });
            }
        });
        Ok(agent)
    }

    /// Shows how a stored session ended.
    pub async fn retell(&self, id: &SessionId) -> Result<Retold, Fault> {
        let read = |(history, last, usage, heard): &mut (History, LastTurns, Usage, u32), event: Event| {
            if let Event::TurnStarted { turn_id, .. } = &event {
                *heard = cursor_of(turn_id).unwrap_or(*heard);
            }
            *usage += event.usage().unwrap_or_default();
            last.add(&event, RETOLD_TURNS);
            history.apply(event);
        };
        let ((history, last, usage, heard), _) = self.shared.store().await?.fold(id, read).await?;
        let story = Story::new(self.place.cwd.clone(), self.shared.syntaxes.clone(), Detail::Folded);
        let lines = blocking(move || Ok(last.retell(story))).await?;
        if !lines.is_empty() {
            self.say(lines);
        }
        Ok(Retold { history, usage, heard })
    }

    /// Warns of a stored session in another place, and has the user settle a command in doubt.
    async fn settle(&self, log: &SessionLog, mut history: History) -> Result<History, Fault> {
        history.require_own()?;
        if self.operator.is_none() && self.place.root != self.shared.launch.place.root {
            self.say(words::warning(&format!("This session works in {}", self.place.root.display())));
        }
        if let Some(call) = history.call_in_doubt() {
            let mut subject = words::warning(&format!(
                "Tenon stopped during this {} call, which it never runs again:",
                call.name
            ));
            subject.extend(look::exact(PLAIN, &call.subject()).into_iter().map(words::barred));
            let options = [('y', "Record it, tell the model, and go on"), (NO, "Leave the session as it is")];
            let refusal =
                Fault::new(Code::UNKNOWN_EFFECTS, "The session cannot go on before that is recorded");
            let answer = self.wire.ask(subject, "Record its outcome as unknown?", &options).await;
            answer.ok_or(
                refusal.hint("Look at what the call did, then send a message. /new starts another session."),
            )?;
            let event = unknown_outcome(call);
            log.record(std::slice::from_ref(&event)).await?;
            history.apply(event);
        }
        let report = history.report();
        self.wire.send(News::Context(100 * report.used_bytes / report.window_bytes.max(1)));
        Ok(history)
    }
}
