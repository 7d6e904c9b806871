//! A live session.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenon_engine::{ContextReport, Engine, History, Outcome, Parts, Settings, Steering};
use tenon_host::scope::resolved;
use tenon_host::{Enclosure, Level, Permissions, Scope, SessionHost, SkillSummary};
use tenon_models::{CacheLifetime, Providers, TokenCommand};
use tenon_types::{
    Call, CancellationToken, Event, Fault, Grants, Model, Observer, Recorder, Secrets, ToolSpec, TurnId,
};

use crate::Blueprint;
use crate::config::{Chain, ChainModel, Config, Credential, invalid};
use crate::observer_queue::ObserverQueue;
use crate::subagents::Subagents;
use crate::web_search::WebSearch;

/// Files that one prompt can attach.
const MOST_FILES: usize = 50;

/// One agent in one place. Dropping it ends every process that its commands started.
pub struct Agent {
    engine: Engine,
    scope: Arc<Scope>,
    host: Arc<dyn SessionHost>,
    queue: Option<Arc<ObserverQueue>>,
    key_places: Vec<Credential>,
    web_search: Arc<WebSearch>,
    /// That of the first model.
    token_command: Option<Arc<TokenCommand>>,
    subagent_system: String,
    /// How long a turn's result waits for the observer.
    patience: Option<Duration>,
}

/// A prompt with what comes with it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Prompt {
    /// As the user typed it.
    pub text: String,
    /// Files and folders to attach, from `cwd`.
    pub files: Vec<PathBuf>,
    /// Content that comes with it, each with a name.
    pub enclosed: Vec<(String, Enclosure)>,
    /// The name of a skill to load.
    pub skill: Option<String>,
}

/// Where an agent works, and with what authority.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Binding {
    pub root: PathBuf,
    pub cwd: PathBuf,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub extra_dirs: Vec<PathBuf>,
    pub tools: Vec<String>,
    pub grants: Grants,
    pub sandbox: Level,
}

impl Agent {
    /// `history` is the fold of the events that the recorder already holds.
    pub fn start(
        Blueprint {
            scope,
            host,
            engine_host,
            settings,
            subagent_system,
            key_places,
            web_search,
            token_command,
        }: Blueprint,
        model: Box<dyn Model>,
        recorder: Arc<dyn Recorder>,
        observer: Option<Arc<dyn Observer>>,
        history: History,
    ) -> Self {
        let queue = observer.map(ObserverQueue::start);
        let observer = queue.clone().map(|queue| queue as Arc<dyn Observer>);
        observer.iter().for_each(|observer| host.report_to(observer.clone()));
        let parts =
            Parts { model, host: engine_host, recorder, observer, secrets: Arc::clone(&scope.secrets) };
        let engine = Engine::new(parts, settings, history);
        Self {
            engine,
            scope,
            host,
            queue,
            key_places,
            web_search,
            token_command,
            subagent_system,
            patience: None,
        }
    }

    /// Lets the model start subagents, which this chain answers, unless the configuration leaves `Agent` out.
    pub fn allow_subagents(&mut self, config: &Config, chain: &Chain, providers: &Providers) {
        if self.host.allow_subagents(config.environment.get("HOME").map(Path::new)) {
            // A subagent has one turn, so it never waits for a next.
            let mut chain = chain.clone();
            for link in std::iter::once(&mut chain.primary).chain(&mut chain.fallbacks) {
                link.endpoint.cache_lifetime = CacheLifetime::Usual;
            }
            self.engine.delegate_to(Arc::new(Subagents {
                host: Arc::clone(&self.host),
                chain,
                providers: providers.clone(),
                system: self.subagent_system.clone(),
            }));
        }
    }

    pub(crate) fn waiting_for_observer(self, patience: Duration) -> Self {
        Self { patience: Some(patience), ..self }
    }

    /// Adds the observer's failures. Those that come later are listed by the next turn.
    async fn observing(&self, outcome: Result<Outcome, Fault>) -> Result<Outcome, Fault> {
        let mut outcome = outcome?;
        if let Some(patience) = self.patience {
            let _ = tokio::time::timeout(patience, self.observed()).await;
        }
        outcome.observations.observer_failures.extend(self.queue.iter().flat_map(|it| it.take_failures()));
        Ok(outcome)
    }

    /// A token must be known before any text enters the turn, or it could not be masked there.
    async fn learn_token(&self, cancel: &CancellationToken) {
        if let Some(command) = &self.token_command {
            let _ = cancel.run_until_cancelled(command.prepare()).await;
        }
    }

    /// See [`Engine::turn`].
    pub async fn turn(&mut self, prompt: &str, cancel: &CancellationToken) -> Result<Outcome, Fault> {
        self.submit(TurnId::random(), prompt, cancel).await
    }

    /// See [`Engine::submit`].
    pub async fn submit(
        &mut self,
        id: TurnId,
        prompt: &str,
        cancel: &CancellationToken,
    ) -> Result<Outcome, Fault> {
        self.learn_token(cancel).await;
        let outcome = self.engine.submit(id, prompt, Vec::new(), cancel).await;
        self.observing(outcome).await
    }

    /// [`Agent::turn`] with attachments. One that cannot be made gives a warning, and the turn goes on.
    pub async fn ask(&mut self, prompt: Prompt, cancel: &CancellationToken) -> Result<Outcome, Fault> {
        self.learn_token(cancel).await;
        let mut attachments = Vec::new();
        let mut seen = HashSet::new();
        if let Some(skill) = &prompt.skill {
            attachments.push(self.host.attach_skill(skill).await);
        }
        let mut files = prompt.files.iter().filter(|file| seen.insert(*file));
        for file in files.by_ref().take(MOST_FILES) {
            attachments.push(self.host.attach_file(file, cancel).await);
        }
        let mut enclosed = prompt.enclosed.into_iter();
        for (name, enclosure) in enclosed.by_ref().take(MOST_FILES) {
            attachments.push(self.host.attach_enclosure(&name, enclosure));
        }
        if files.next().is_some() || enclosed.next().is_some() {
            attachments.push(Err(format!("Attached only the first {MOST_FILES} files")));
        }
        let outcome = self.engine.submit(TurnId::random(), &prompt.text, attachments, cancel).await;
        self.observing(outcome).await
    }

    /// Runs a command that the user typed, as a turn of its own: see [`Engine::call`]. Nobody is asked. The
    /// model reads the command and its output in later turns.
    pub async fn shell(&mut self, command: &str, cancel: &CancellationToken) -> Result<Outcome, Fault> {
        self.learn_token(cancel).await;
        let outcome =
            self.engine.call(&format!("!{command}"), self.host.typed_command(command), cancel).await;
        self.observing(outcome).await
    }

    /// See [`Engine::compact`].
    pub async fn compact(&mut self, focus: Option<&str>, cancel: &CancellationToken) -> Result<bool, Fault> {
        self.engine.compact(focus, cancel).await
    }

    /// From the next turn on, this chain answers, within this configuration's budget.
    ///
    /// It is refused only for a key that the session's commands can already read, which no chain of
    /// [`Config::with_model`] has.
    pub fn set_model(&mut self, config: &Config, chain: &Chain) -> Result<(), Fault> {
        if let Some(link) = chain.links().find(|link| !self.keeps_from_commands(link)) {
            let place = link.credential.reference();
            return Err(invalid(format!("This session's commands could read the key in {place}"))
                .hint("Start a new session to use it."));
        }
        self.scope.secrets.learn(&config.secrets(Some(chain)));
        self.web_search.follow(config, chain);
        self.token_command.clone_from(&chain.primary.endpoint.token_command);
        self.host.fit_tools_to(&chain.primary.name);
        let providers = config.providers();
        if self.engine.has_subagents() {
            self.allow_subagents(config, chain, &providers);
        }
        self.engine.set_model(chain.model(&providers), |settings| {
            let Settings { system, grants, checks, .. } = settings.clone();
            *settings = Settings { grants, checks, ..config.settings(chain, system) };
        });
        Ok(())
    }

    fn keeps_from_commands(&self, link: &ChainModel) -> bool {
        match &link.credential {
            Credential::Anonymous | Credential::Command(_) => true,
            Credential::Variable(name) => {
                self.key_places.contains(&link.credential) || Secrets::is_secret_name(name)
            }
            Credential::File(path) => {
                self.scope.private.iter().any(|private| resolved(path.clone()).starts_with(private))
            }
        }
    }

    /// The call that a crash cut short, which must be settled before the next turn.
    pub fn call_in_doubt(&self) -> Option<&Call> {
        self.engine.call_in_doubt()
    }

    /// See [`Engine::accept_unknown_outcome`].
    pub async fn accept_unknown_outcome(&mut self) -> Result<(), Fault> {
        self.engine.accept_unknown_outcome().await
    }

    /// See [`Engine::settle`]. A turn does it by itself.
    pub async fn settle(&mut self) -> Result<Vec<Event>, Fault> {
        self.engine.settle().await
    }

    /// What the next request would hold.
    pub fn context(&self) -> ContextReport {
        self.engine.context()
    }

    /// The tools that the model is offered.
    pub fn tools(&self) -> Vec<ToolSpec> {
        self.host.tools().to_vec()
    }

    pub fn host(&self) -> Arc<dyn SessionHost> {
        Arc::clone(&self.host)
    }

    /// The skills as they are when the future is awaited, which may be during a turn.
    pub fn skills(&self) -> impl Future<Output = Vec<SkillSummary>> + Send + use<> {
        self.host.skills()
    }

    pub fn steering(&self) -> Steering {
        self.engine.steering()
    }

    pub fn permissions(&self) -> Permissions {
        self.host.permissions()
    }

    /// Whether a process that its commands started may still be running.
    pub fn has_processes(&self) -> bool {
        self.host.has_processes()
    }

    /// If no command has run, this tries a sandbox to learn its level.
    pub async fn binding(&self) -> Binding {
        Binding {
            root: self.scope.root.clone(),
            cwd: self.scope.cwd.clone(),
            extra_dirs: self.scope.extra_dirs.clone(),
            tools: self.host.tools().iter().map(|tool| tool.name.clone()).collect(),
            grants: self.permissions().grants(),
            sandbox: self.host.sandbox_level().await.unwrap_or(Level::Off),
        }
    }

    /// Ends the session's processes, and waits until the observer has had everything. It gives a notice
    /// for the user if there is one.
    pub async fn close(&self) -> Option<String> {
        let notice = self.host.close().await;
        self.observed().await;
        notice
    }

    /// Waits until the observer has had everything so far.
    pub async fn observed(&self) {
        if let Some(queue) = &self.queue {
            queue.flush().await;
        }
    }
}
