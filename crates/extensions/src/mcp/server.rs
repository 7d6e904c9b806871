//! One server over the life of a session: started in the background, followed, and started again.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use tenon_sandbox::Companion;
use tenon_types::log::{self, OrWarn};
use tenon_types::{CancellationToken, Fault};
use tokio::sync::watch;
use tokio::time::timeout;

use super::connection::{Connection, ListKind};
use super::context::{self, Fetched};
use super::elicitation::Elicitor;
use super::failure::{FaultWriter, LOGIN_REQUIRED, McpFailure, McpPhase, UNAVAILABLE};
use super::handshake::{self, McpService};
use super::target::{McpDefinition, ServerEnvironment, ServerTarget, TargetResolver};
use super::{lock, names};

/// For a server to exit once its input is closed, or to take the end of its HTTP session.
const FAREWELL: Duration = Duration::from_millis(500);
/// Between two listings of a server that keeps announcing changes.
const LISTING_PAUSE: Duration = Duration::from_millis(100);

pub struct Server {
    pub definition: McpDefinition,
    pub(super) prefix: String,
    pub(super) plan: Result<ServerTarget, String>,
    pub(super) around: Arc<ServerEnvironment>,
    pub(super) fault_writer: Arc<FaultWriter>,
    pub(super) state: watch::Sender<McpState>,
    pub(super) updates: Mutex<PendingUpdates>,
    /// As it last listed them.
    pub(super) tools: Mutex<Arc<[Value]>>,
    process: Mutex<Option<Arc<Companion>>>,
    /// Held from a start until all that it started has ended.
    life: tokio::sync::Mutex<()>,
    /// Wakes a start that is being put off.
    wanted: CancellationToken,
    pub(super) closing: CancellationToken,
}

#[derive(Clone)]
pub(super) enum McpState {
    Idle,
    Starting { is_first: bool },
    Up(Arc<Connection>),
    Failed(Box<McpFailure>),
}

/// What the session has yet to take.
#[derive(Default)]
pub(super) struct PendingUpdates {
    pub has_tools: bool,
    pub context: Vec<Fetched>,
    pub warnings: Vec<String>,
}

impl Server {
    /// Starts nothing. The surroundings learn its secrets.
    pub(super) fn new(definition: McpDefinition, around: Arc<ServerEnvironment>) -> Self {
        let mut resolver = TargetResolver::new(&definition, &around);
        let plan = resolver.plan();
        around.secrets.learn(&resolver.secrets);
        let values = Arc::new(resolver.values);
        [&values, &around.secrets].into_iter().for_each(log::keep_out);
        let secrets = Arc::clone(&around.secrets);
        Self {
            prefix: names::prefix(&definition.name),
            fault_writer: FaultWriter { name: definition.name.clone(), values, secrets }.into(),
            definition,
            plan,
            around,
            state: watch::Sender::new(McpState::Idle),
            updates: Mutex::default(),
            tools: Mutex::default(),
            process: Mutex::default(),
            life: Default::default(),
            wanted: CancellationToken::new(),
            closing: CancellationToken::new(),
        }
    }

    /// What is wrong with its entry, such as a variable that is not set.
    pub fn flaw(&self) -> Option<&str> {
        self.plan.as_ref().err().map(String::as_str)
    }

    /// Its tools as it last listed them.
    pub fn tools(&self) -> Arc<[Value]> {
        Arc::clone(&lock(&self.tools))
    }

    /// The end of its process's stderr, masked.
    pub fn stderr(&self) -> String {
        lock(&self.process)
            .as_ref()
            .map(|process| self.fault_writer.mask(&process.last_words()))
            .unwrap_or_default()
    }

    /// Starts it after a delay, or as soon as someone waits for it, unless it is up or on its way.
    pub(super) fn start(self: &Arc<Self>, delay: Duration) {
        let is_first = match &*self.state.borrow() {
            McpState::Starting { .. } => return,
            McpState::Up(connection) if connection.is_open() => return,
            state => matches!(state, McpState::Idle),
        };
        self.state.send_replace(McpState::Starting { is_first });
        let server = Arc::clone(self);
        tokio::spawn(async move {
            let _ = timeout(delay, server.wanted.cancelled()).await;
            let _life = server.life.lock().await;
            server.live().await;
        });
    }

    /// Waits until a start that is under way has an outcome. The future may be dropped.
    pub(super) async fn settled(&self) -> McpState {
        self.wanted.cancel();
        let mut state = self.state.subscribe();
        let settled = state.wait_for(|state| !matches!(state, McpState::Starting { .. })).await;
        settled.map_or(McpState::Idle, |state| state.clone())
    }

    /// The open connection, for which the server is started if need be. The future may be dropped.
    pub async fn connect(self: &Arc<Self>) -> Result<Arc<Connection>, McpFailure> {
        self.start(Duration::ZERO);
        match self.settled().await {
            McpState::Up(connection) => Ok(connection),
            McpState::Failed(failure) => Err(*failure),
            McpState::Idle | McpState::Starting { .. } => {
                Err(self.word(McpFailure::new(McpPhase::Connect, "it has been closed")))
            }
        }
    }

    /// Ends it for good, and waits until its processes have gone.
    pub async fn close(&self) {
        self.closing.cancel();
        self.settled().await;
        drop(self.life.lock().await);
    }

    async fn live(&self) {
        let mut phase = McpPhase::Initialize;
        let patience = self.definition.fields.startup_timeout();
        let opened = self.closing.run_until_cancelled(timeout(patience, self.open(&mut phase))).await;
        let failure = match opened {
            Some(Ok(Ok((service, connection)))) => return self.follow(service, connection).await,
            Some(Ok(Err(failure))) => {
                self.end_process(FAREWELL).await;
                Some(failure)
            }
            Some(Err(_)) => {
                let mut failure =
                    McpFailure::new(phase, format!("it did not answer in {} ms", patience.as_millis()));
                failure.fault.hint = Some("If it needs longer, raise its `startupTimeoutMs`.".into());
                Some(failure)
            }
            None => None,
        };
        self.end_process(Duration::ZERO).await;
        let failure = failure.map(|failure| self.word(failure));
        if let Some(failure) = failure.as_ref().filter(|_| !self.definition.fields.required) {
            lock(&self.updates).warnings.push(Fault::from(failure.clone()).to_string());
        }
        self.state.send_replace(failure.map_or(McpState::Idle, |failure| McpState::Failed(failure.into())));
    }

    async fn open(&self, phase: &mut McpPhase) -> Result<(McpService, Arc<Connection>), McpFailure> {
        let plan = self.plan.as_ref().map_err(|flaw| McpFailure::new(McpPhase::Configuration, flaw))?;
        let elicitor = Arc::new(Elicitor::new(self.around.user.clone(), Arc::clone(&self.fault_writer)));
        let service = handshake::open(plan, &self.around, &self.process, &elicitor).await?;
        let process = lock(&self.process).clone();
        let fields = &self.definition.fields;
        let connection =
            Arc::new(Connection::new(&service, process, fields.timeout(), Arc::clone(&self.fault_writer)));
        *phase = McpPhase::Tools;
        self.list_tools(&connection).await.map_err(|fault| {
            let phase = if fault.code == LOGIN_REQUIRED { McpPhase::Authorization } else { McpPhase::Tools };
            McpFailure { fault, is_worded: true, ..McpFailure::new(phase, "") }
        })?;
        let (context, warnings) = context::fetch(&self.definition, &connection, &self.closing).await;
        let mut updates = lock(&self.updates);
        updates.context.extend(context);
        updates.warnings.extend(warnings);
        Ok((service, connection))
    }

    async fn list_tools(&self, connection: &Connection) -> Result<(), Fault> {
        let tools = connection.list(ListKind::Tools, &self.closing).await?;
        if *self.tools() != *tools {
            *lock(&self.tools) = tools.into();
            lock(&self.updates).has_tools = true;
        }
        Ok(())
    }

    /// Keeps its tools current until the connection ends, and then ends what is left.
    async fn follow(&self, service: McpService, connection: Arc<Connection>) {
        self.state.send_replace(McpState::Up(Arc::clone(&connection)));
        let keep_current = async {
            if connection.info["capabilities"]["tools"]["listChanged"] == true {
                connection.listen(json!({"toolsListChanged": true})).await.or_warn("follow a server's tools");
            }
            loop {
                connection.listener.tools_changed.notified().await;
                // If that fails, the tools stay as they were.
                self.list_tools(&connection).await.or_warn("list a server's tools again");
                tokio::time::sleep(LISTING_PAUSE).await;
            }
        };
        let stop = service.cancellation_token();
        let mut ended = std::pin::pin!(service.waiting());
        let has_ended = tokio::select! {
            biased;
            _ = &mut ended => true,
            () = self.closing.cancelled() => false,
            () = connection.retired.cancelled() => false,
            () = keep_current => false,
        };
        connection.retired.cancel();
        if !has_ended {
            stop.cancel();
            let _ = timeout(FAREWELL, ended).await;
        }
        self.end_process(FAREWELL).await;
    }

    async fn end_process(&self, patience: Duration) {
        let process = lock(&self.process).clone();
        if let Some(process) = process {
            process.end(patience).await;
        }
    }

    /// Adds what its process says of a failed start, and makes that fit to be shown.
    fn word(&self, mut failure: McpFailure) -> McpFailure {
        if let Some(process) = lock(&self.process).as_ref().filter(|_| failure.fault.code == UNAVAILABLE) {
            if let Some(obstacle) = process.obstacle() {
                failure = McpFailure::new(McpPhase::Spawn, format!("it cannot be started: {obstacle}"));
                failure.fault.hint = Some("Check its `command` and `cwd`.".into());
            } else if let Some(exit) = process
                .exit()
                .filter(|_| !failure.was_refused && !failure.is_worded && failure.fault.hint.is_none())
            {
                failure.fault.message += &format!(": {exit}");
            }
        }
        let fault = if failure.is_worded { failure.fault } else { self.fault_writer.tell(failure.fault) };
        McpFailure { fault, stderr: self.stderr(), is_worded: true, ..failure }
    }
}
