//! `tenon run`: one turn, with nobody to ask.

mod engine;
mod progress;
mod report;
mod resume;

use std::io::Read;
use std::sync::{Arc, Mutex};

use tenon_agent::{Agent, Authority, Blueprint, Chain, Config};
use tenon_engine::History;
use tenon_store::{SessionLog, Store};
use tenon_types::{Code, Fault, Model, Observer, Place};

pub use self::progress::Troubles;
use self::progress::{EventLines, StepLines, Unwritten};
pub use self::report::Report;
pub use self::resume::{Resume, Stored};
use crate::commands::setup;
use crate::exit::{Exit, Failure};
use crate::flags::{ConfigFlags, GrantFlags};
use crate::out::{self, Format};
use crate::signals::Signals;

const INPUT_LIMIT: u64 = 8 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// What to do; `-` appends standard input
    prompt: Vec<String>,
    /// The prompt as a flag, for one that starts with a dash
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    input: Option<String>,
    /// A command that must pass before the job counts as done (repeatable)
    #[arg(long, value_name = "CMD")]
    check: Vec<String>,
    #[command(flatten)]
    resume: Resume,
    /// Print the protocol's events as JSON lines, instead of the answer
    #[arg(long)]
    events: bool,
    /// Be the host of another engine, which this command starts
    #[arg(long, value_name = "COMMAND")]
    engine: Option<String>,
    #[command(flatten)]
    grants: GrantFlags,
    #[command(flatten)]
    config: ConfigFlags,
}

/// One turn, resolved.
pub struct Job {
    pub config: Config,
    pub chain: Chain,
    pub authority: Authority,
    pub prompt: String,
    pub checks: Vec<String>,
    /// `None` for a new one.
    pub session: Option<Stored>,
    pub view: View,
}

/// What is shown while the turn runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum View {
    Steps,
    Events,
    /// Only retries and warnings.
    Troubles,
}

pub async fn execute(args: Args, format: Format) -> Result<Exit, Failure> {
    let view = match (args.events, format) {
        (true, Format::Json) => {
            return Err(Failure::usage("--events and --json both want stdout", "Choose one."));
        }
        (true, Format::Text) => View::Events,
        (false, format) => format.into(),
    };
    if args.check.iter().any(|check| check.trim().is_empty()) {
        return Err(Failure::usage("A --check is empty, so it would always pass", "Give it a command."));
    }
    if args.prompt.is_empty() && args.input.is_none() {
        return Err(no_prompt());
    }
    let (config, chain) = match args.engine {
        None => setup::configured(&args.config, view == View::Steps && out::can_ask(format)).await?,
        Some(_) => {
            let config = args.config.load()?;
            // The engine has its own model, so none need be usable here.
            let chain = config.chain(args.config.http).unwrap_or_else(|_| Chain::fake());
            (config, chain)
        }
    };
    let session = args.resume.session();
    if session.is_some() {
        args.config.require_store(&config)?;
    }
    let job = Job {
        chain,
        prompt: prompt(&args)?,
        authority: args.grants.authority(),
        checks: args.check,
        session,
        config,
        view,
    };
    let signals = Signals::watch()?;
    let report = match &args.engine {
        Some(command) => job.run_in_engine(command, &signals).await,
        None => {
            let model = job.chain.model(&job.config.providers());
            job.run(model, &signals).await
        }
    };
    report?.print(view, &signals)
}

impl From<Format> for View {
    fn from(format: Format) -> Self {
        match format {
            Format::Text => Self::Steps,
            Format::Json => Self::Troubles,
        }
    }
}

fn prompt(args: &Args) -> Result<String, Failure> {
    let (dashes, words): (Vec<_>, Vec<_>) =
        args.prompt.iter().map(String::as_str).partition(|word| *word == "-");
    let mut bytes = Vec::new();
    if !dashes.is_empty()
        && std::io::stdin().take(INPUT_LIMIT + 1).read_to_end(&mut bytes)? as u64 > INPUT_LIMIT
    {
        return Err(Failure::usage(
            "Standard input is over 8 MiB",
            "Save it in the project, and name the file in the prompt.",
        ));
    }
    let (words, piped) = (words.join(" "), encoding_rs::UTF_8.decode(&bytes).0);
    let parts = [&words, args.input.as_deref().unwrap_or_default(), &piped];
    let parts: Vec<_> = parts.into_iter().filter(|part| !part.trim().is_empty()).collect();
    match parts.is_empty() {
        true => Err(no_prompt()),
        false => Ok(parts.join("\n\n")),
    }
}

fn no_prompt() -> Failure {
    Failure::usage("There is no prompt", "Say what to do: tenon run \"explain this project\"")
}

async fn before_the_turn<T>(work: impl Future<Output = T>, signals: &Signals) -> Result<T, Failure> {
    signals.cancel.run_until_cancelled(work).await.ok_or_else(|| Failure {
        fault: Fault::new(Code::new("cancelled"), "Cancelled before the turn began"),
        exit: signals.exit(),
    })
}

impl Job {
    /// An error means that the turn did not begin.
    pub async fn run(self, model: Box<dyn Model>, signals: &Signals) -> Result<Report, Failure> {
        let adapter = out::name(&self.chain.primary.endpoint.adapter);
        self.run_with(|_, _| model, &adapter, signals).await
    }

    async fn run_with(
        self,
        model: impl FnOnce(&Blueprint, &Place) -> Box<dyn Model>,
        adapter: &str,
        signals: &Signals,
    ) -> Result<Report, Failure> {
        let (blueprint, log, history) = before_the_turn(self.open(), signals).await??;
        let model = model(&blueprint, log.place());
        let (log, unwritten) = (Arc::new(log), Unwritten::default());
        let observer: Arc<dyn Observer> = match self.view {
            View::Steps => Arc::new(StepLines::new(unwritten.clone())),
            View::Troubles => Arc::new(Troubles),
            View::Events => {
                let events = tenon_wire::Events::new(log.id().clone());
                out::json(&events.session_started(&log.place().cwd.to_string_lossy(), adapter))?;
                Arc::new(EventLines(Mutex::new(events), unwritten.clone()))
            }
        };
        let blueprint = blueprint.checkpointed(log.id());
        let mut agent = Agent::start(blueprint, model, log.clone(), Some(observer), history);
        let outcome = agent.turn(&self.prompt, &signals.cancel).await.map_err(|fault| {
            match fault.code == Code::UNKNOWN_EFFECTS {
                true => fault.hint(format!(
                    "Look at what it did, then run `tenon sessions recover {} --yes`.",
                    log.id()
                )),
                false => fault,
            }
        })?;
        let (binding, ()) = tokio::join!(agent.binding(), log.store().checkpoint());
        let notice = agent.close().await;
        notice.unwrap_or_default().lines().for_each(out::warning);
        let configuration = self.config.report(&self.chain, log.place()).configuration;
        Ok(Report::new(configuration, binding, outcome, &log, unwritten).await)
    }

    /// A new session is stored only once nothing else can be refused.
    async fn open(&self) -> Result<(Blueprint, SessionLog, History), Failure> {
        let Self { config, chain, authority, checks, .. } = self;
        let plan =
            |place| Blueprint::new(config, chain, place, authority, checks.clone()).map_err(Failure::misuse);
        let store = Store::open(config.state_dir());
        let Some(stored) = &self.session else {
            let place = config.place().map_err(Failure::misuse)?;
            let blueprint = plan(&place)?;
            return Ok((blueprint, store.await?.create_session(place.clone()).await?, History::default()));
        };
        let store = store.await?;
        let id = stored.find(&store, config).await?;
        let log = store.own_session(&id).await?;
        config.confirm_place(log.place()).map_err(Failure::misuse)?;
        Ok((plan(log.place())?, log, store.fold(&id, History::apply).await?.0))
    }
}
