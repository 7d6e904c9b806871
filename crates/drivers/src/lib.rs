//! Runs an agent for Tenon's Controller. A driver knows nothing of tasks.

mod native;
mod outside;
mod record;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use native::ModelSource;
pub use outside::{key_variables, launch as launch_outside};
use tenon_agent::config::Program;
use tenon_agent::{Authority, Chain, Config};
use tenon_host::WriteListener;
use tenon_session::Runtime;
pub use tenon_session::Steering;
use tenon_store::Store;
use tenon_types::{CancellationToken, Fault, Place, Secret, SessionId, Tool, TurnId, Usage, async_trait};

/// Opens conversations with agents.
#[async_trait]
pub trait Driver: Send + Sync {
    /// Starts a conversation, or takes up the one that `spec.resume` names. It submits nothing.
    async fn launch(&self, kind: AgentKind, spec: AgentSpec) -> Result<Box<dyn Conversation>, Fault>;

    /// What was said and done in a conversation's inputs whose ids start with `prefix`, as plain text.
    async fn transcript(&self, native_id: &str, prefix: &str) -> Result<String, Fault>;
}

/// Which agent it is.
pub enum AgentKind {
    Native(Box<Chain>),
    Outside(Box<Program>),
}

/// Drives every kind of agent, and keeps each conversation as a session in the store.
pub struct Drivers {
    store: Store,
    runtime: Runtime,
    models: Option<ModelSource>,
}

impl Drivers {
    /// `models` replaces the configured models of Tenon's own agent.
    pub fn new(store: Store, models: Option<ModelSource>) -> Self {
        Self { runtime: Runtime::new(tokio::runtime::Handle::current(), Some(store.clone())), store, models }
    }
}

#[async_trait]
impl Driver for Drivers {
    async fn launch(&self, kind: AgentKind, spec: AgentSpec) -> Result<Box<dyn Conversation>, Fault> {
        match kind {
            AgentKind::Native(chain) => {
                native::launch(&self.runtime, self.models.as_ref(), *chain, spec).await
            }
            AgentKind::Outside(program) => outside::launch(&self.store, *program, spec, None).await,
        }
    }

    async fn transcript(&self, native_id: &str, prefix: &str) -> Result<String, Fault> {
        let prefix = prefix.to_owned();
        let is_wanted = move |turn: &TurnId| turn.as_str().starts_with(&prefix);
        record::transcript(&self.store, SessionId::new(native_id), is_wanted).await
    }
}

/// All that an agent is given. None of it changes while the conversation is open.
pub struct AgentSpec {
    pub config: Config,
    pub place: Place,
    pub authority: Authority,
    /// Who the agent is.
    pub prompt: String,
    /// Those that the caller carries out for the agent.
    pub tools: Vec<Arc<dyn Tool>>,
    /// Called only for an outside agent, and where it may block.
    pub serve_tools: ServeTools,
    /// Who hears of the files that the agent's file tools write. Only Tenon's own agent gets its remarks.
    pub writes: Option<Arc<dyn WriteListener>>,
    pub resume: Option<String>,
    /// Where the conversation may keep files between launches. No agent can write to the folder above it.
    pub own_folder: PathBuf,
    /// The caller has stored the `unknown_effects` of an earlier launch. Until then each launch gives it.
    pub is_doubt_known: bool,
}

/// Serves tools to an agent in another process, for as long as its conversation is open.
pub type ServeTools = Box<dyn FnOnce(Vec<Arc<dyn Tool>>) -> Result<LentTools, Fault> + Send>;

/// An MCP server on stdio that an agent starts: `tenon` with these arguments and this variable.
pub struct LentTools {
    pub arguments: Vec<String>,
    pub variable: (&'static str, Secret),
    /// All that it must reach. It is alone in its folder.
    pub socket: PathBuf,
}

#[async_trait]
pub trait Conversation: Send + Sync {
    /// The id of its session in the store.
    fn native_id(&self) -> &str;

    /// `None` if the agent cannot be steered. [`Observation::Steered`] confirms an input.
    fn steering(&self) -> Option<Steering>;

    /// A handle that also works during a turn.
    fn processes(&self) -> Arc<dyn Processes>;

    /// Runs one turn. It may be repeated with the same id, also after a crash: the agent then gets the
    /// text no second time, and either goes on or gives its earlier result.
    async fn submit(
        &mut self,
        id: TurnId,
        text: &str,
        listener: Arc<dyn Listener>,
        interrupt: &CancellationToken,
    ) -> TurnEnd;

    /// Returns once no process of the agent can change a file.
    async fn close(self: Box<Self>);
}

/// What an agent's commands have left running.
#[async_trait]
pub trait Processes: Send + Sync {
    /// Returns once none can change a file, unless that would end the turn too. The agent can start others.
    async fn end(&self) -> Leftovers;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leftovers {
    None,
    Ended,
    /// They cannot be told from the agent's own processes, and end with its turn.
    Inseparable,
}

#[async_trait]
pub trait Listener: Send + Sync {
    /// A driver that can, holds its agent until this returns, and stops it on an error.
    async fn observe(&self, observations: Vec<Observation>) -> Result<(), Fault>;
}

/// A fact about a turn. Each may be reported more than once.
#[derive(Clone, Debug, PartialEq)]
pub enum Observation {
    /// The agent has the turn's input on record.
    Accepted,
    /// It has the steering input with this id on record.
    Steered(String),
    /// The conversation's running total. `tokens` counts against budgets, estimated where `usage` is null.
    Spent { usage: Usage, tokens: u64 },
    /// What it is doing, in a line.
    Busy(String),
    /// The turn is over, so the agent does nothing more.
    Ended,
}

#[derive(Clone, Debug)]
pub enum TurnEnd {
    /// With the agent's final message.
    Finished(String),
    Interrupted,
    /// The fault's code is its category, if it is the provider's.
    Failed {
        fault: Fault,
        retry_after: Option<Duration>,
    },
}
