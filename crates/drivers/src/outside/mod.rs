//! An agent that is another program. It lives for one turn, in Tenon's sandbox, and the next turn resumes
//! its conversation. So nothing of it runs, spends or writes between turns.

mod acp;
mod claude;
mod codex;
mod dialect;
mod journal;
mod keys;
mod known_agents;
mod masked_tools;
mod meter;
mod process;
mod renewal;
mod turn;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tenon_agent::config::{DriverName, Program};
use tenon_agent::{Config, HostSpec};
use tenon_host::tool::blocking;
use tenon_host::{LocalHost, Scope, WriteListener};
use tenon_store::Store;
use tenon_types::{CancellationToken, Fault, Grant, Observer, SessionId, Steer, TurnId, async_trait, lock};
use tokio::sync::mpsc;

use self::journal::Journal;
pub use self::known_agents::key_variables;
use self::masked_tools::MaskedTools;
use crate::{AgentSpec, Conversation, Leftovers, LentTools, Listener, Processes, Steering, TurnEnd, record};

/// The name under which an agent knows its role's MCP server.
const SERVER: &str = "tenon";

/// How long it is to wait for one of those tools. Checks, merges and people take long, and Tenon bounds them itself.
const TOOL_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

/// What holds for all turns of a conversation.
struct AgentSetup {
    program: Program,
    config: Config,
    scope: Arc<Scope>,
    host: Arc<LocalHost>,
    prompt: String,
    /// The names of the role's tools.
    operations: Vec<String>,
    tools: LentTools,
    /// The program that serves them.
    tenon: PathBuf,
    home: PathBuf,
    masked_tools: Arc<MaskedTools>,
    observer: Option<Arc<dyn Observer>>,
    writes: Option<Arc<dyn WriteListener>>,
    /// How its login files were when their secrets were last learnt.
    logins: Mutex<Vec<known_agents::FileStamp>>,
}

impl AgentSetup {
    /// What a variable holds for the agent.
    fn variable(&self, name: &str) -> Option<&str> {
        let own = self.program.fields.env.get(name).map(String::as_str);
        own.or(self.config.environment.get(name)).map(str::trim).filter(|value| !value.is_empty())
    }

    /// Without that grant it is to have none of its own tools, since it may use them unasked.
    fn may_run_commands(&self) -> bool {
        self.scope.grants.contains(&Grant::Command)
    }
}

struct OutsideConversation {
    setup: Arc<AgentSetup>,
    journal: Journal,
    running: Arc<RunningTurn>,
}

/// Takes steering while a turn runs.
#[derive(Default)]
struct RunningTurn(Mutex<Option<mpsc::UnboundedSender<Steer>>>);

impl RunningTurn {
    fn steers(&self) -> MutexGuard<'_, Option<mpsc::UnboundedSender<Steer>>> {
        lock(&self.0)
    }
}

/// `observer` gets each event once it is stored. It stands for a person, who gives no input twice: so what the
/// agent has missed comes with the next.
pub async fn launch(
    store: &Store,
    program: Program,
    spec: AgentSpec,
    observer: Option<Arc<dyn Observer>>,
) -> Result<Box<dyn Conversation>, Fault> {
    let on_doubt = record::doubt_rule(&spec, false);
    let AgentSpec {
        config, place, authority, prompt, tools, serve_tools, writes, resume, own_folder, ..
    } = spec;
    let operations: Vec<_> = tools.iter().map(|tool| tool.spec().name).collect();
    let prompt = format!(
        "{prompt}\n\nThese tools of yours are on the MCP server `{SERVER}`: {}.",
        operations.join(", ")
    );
    let masked_tools = Arc::new(MaskedTools::default());
    let spec = HostSpec::team(place.clone(), authority);
    let setup = blocking(move || {
        let tools = serve_tools(tools.into_iter().map(|tool| masked_tools.wrap(tool)).collect())?;
        let (scope, host) = config.host_from(None, &spec)?;
        Ok::<_, Fault>(Arc::new(AgentSetup {
            program,
            tenon: process::tenon(&config),
            config,
            scope,
            host: host.into(),
            prompt,
            operations,
            tools,
            home: own_folder,
            masked_tools,
            writes,
            observer,
            logins: Mutex::default(),
        }))
    });
    let setup = setup.await??;
    setup.masked_tools.serve(&setup);
    let journal = Journal::open(store, place, resume.map(SessionId::new), on_doubt, &setup).await?;
    Ok(Box::new(OutsideConversation { setup, journal, running: Arc::default() }))
}

#[async_trait]
impl Conversation for OutsideConversation {
    fn native_id(&self) -> &str {
        self.journal.id().as_str()
    }

    fn steering(&self) -> Option<Steering> {
        let running = Arc::clone(&self.running);
        let offer = move |steer| running.steers().as_ref().is_some_and(|turn| turn.send(steer).is_ok());
        (self.setup.program.fields.driver != DriverName::Acp).then(|| Arc::new(offer) as Steering)
    }

    fn processes(&self) -> Arc<dyn Processes> {
        self.running.clone()
    }

    async fn submit(
        &mut self,
        id: TurnId,
        text: &str,
        listener: Arc<dyn Listener>,
        interrupt: &CancellationToken,
    ) -> TurnEnd {
        let (sender, steers) = mpsc::unbounded_channel();
        *self.running.steers() = Some(sender);
        let turn = turn::Turn::new(&self.setup, &mut self.journal, &*listener, interrupt, steers);
        let end = turn.run(id, text).await;
        *self.running.steers() = None;
        end.unwrap_or_else(|fault| TurnEnd::Failed { fault, retry_after: None })
    }

    async fn close(self: Box<Self>) {}
}

#[async_trait]
impl Processes for RunningTurn {
    async fn end(&self) -> Leftovers {
        if self.steers().is_some() { Leftovers::Inseparable } else { Leftovers::None }
    }
}
