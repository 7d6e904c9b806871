//! `tenon run`: one turn, with nobody to ask.

mod engine;
mod progress;
mod report;
mod resume;
mod schema;

use std::path::PathBuf;
use std::sync::Arc;

use tenon_agent::{Authority, Chain, Config};
use tenon_engine::AnswerForm;
use tenon_session::{ModelFactory, Reply, Request, Runtime, Session, SessionKind, SessionSpec};
use tenon_types::{Code, Fault, TurnId};

use self::progress::ProgressPrinter;
pub use self::progress::{View, is_trouble, show_trouble};
pub use self::report::Report;
pub use self::resume::{Resume, SessionChoice};
use self::schema::OutputSchema;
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
    /// End with JSON that fits the JSON Schema in this file, or fail
    #[arg(long, value_name = "FILE")]
    output_schema: Option<PathBuf>,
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
pub struct Run {
    pub config: Config,
    pub chain: Chain,
    pub authority: Authority,
    pub prompt: String,
    pub checks: Vec<String>,
    pub answer_form: Option<Arc<dyn AnswerForm>>,
    /// `None` for a new one.
    pub session: Option<SessionChoice>,
    pub view: View,
}

pub async fn execute(args: Args, format: Format) -> Result<Exit, Failure> {
    let view = match (args.events, format) {
        (true, Format::Json) => {
            return Err(Failure::usage("--events and --json both want stdout", "Choose one."));
        }
        (true, Format::Text) => View::Events,
        (false, Format::Text) if args.output_schema.is_some() => View::Answer,
        (false, format) => format.into(),
    };
    if args.check.iter().any(|check| check.trim().is_empty()) {
        return Err(Failure::usage("A --check is empty, so it would always pass", "Give it a command."));
    }
    if args.prompt.is_empty() && args.input.is_none() {
        return Err(no_prompt());
    }
    let schema = args.output_schema.as_deref().map(OutputSchema::load).transpose()?;
    let (config, chain) = match args.engine {
        None => setup::configured(&args.config, view != View::Events && out::can_ask(format)).await?,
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
    let request = schema.as_ref().map(|schema| format!("\n\n{}", schema.request()));
    let run = Run {
        chain,
        prompt: prompt(&args)? + &request.unwrap_or_default(),
        answer_form: schema.map(|schema| Arc::new(schema) as _),
        authority: args.grants.authority(),
        checks: args.check,
        session,
        config,
        view,
    };
    let signals = Signals::watch()?;
    let report = match &args.engine {
        Some(command) => run.in_engine(command, &signals).await,
        None => run.with_model(None, &signals).await,
    };
    report?.print(view, &signals)
}

fn prompt(args: &Args) -> Result<String, Failure> {
    let (dashes, words): (Vec<_>, Vec<_>) =
        args.prompt.iter().map(String::as_str).partition(|word| *word == "-");
    let piped = if dashes.is_empty() { Some(String::new()) } else { out::read_input(INPUT_LIMIT)? };
    let Some(piped) = piped else {
        return Err(Failure::usage(
            "Standard input is over 8 MiB",
            "Save it in the project, and name the file in the prompt.",
        ));
    };
    let words = words.join(" ");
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
        fault: Fault::new(Code::CANCELLED, "Cancelled before the turn began"),
        exit: signals.exit(),
    })
}

impl Run {
    /// By default with the chain's. An error means that the turn did not begin.
    pub async fn with_model(self, model: Option<ModelFactory>, signals: &Signals) -> Result<Report, Failure> {
        let adapter = out::name(&self.chain.primary.endpoint.adapter);
        self.take_turn(model, &adapter, signals).await
    }

    async fn take_turn(
        self,
        model: Option<ModelFactory>,
        adapter: &str,
        signals: &Signals,
    ) -> Result<Report, Failure> {
        let Self { config, chain, authority, prompt, checks, answer_form, session, view } = self;
        let answers_in_json = answer_form.is_some();
        let runtime = Runtime::new(tokio::runtime::Handle::current(), None);
        let open = async {
            let (stored, place) = match session {
                Some(stored) => {
                    let found = stored.find(runtime.store(&config).await?, &config).await?;
                    (Some(found.id), found.place)
                }
                None => (None, config.place().map_err(Failure::misuse)?),
            };
            let spec = SessionSpec::new(
                SessionKind::Unattended { checks, answer_form },
                config.clone(),
                Ok(chain.clone()),
                place.clone(),
            );
            let session = Session::open(&runtime, SessionSpec { authority, stored, model, ..spec });
            session.request(Request::Prepare).reply().await.map_err(Failure::misuse)?;
            Ok::<_, Failure>((session.id().await?, session, place))
        };
        let (id, session, place) = before_the_turn(open, signals).await??;
        let events = tenon_wire::Events::new(id.clone());
        if view == View::Events {
            out::json(&events.session_started(&place.cwd.to_string_lossy(), adapter))?;
        }
        let printer = Arc::new(ProgressPrinter::new(view, events));
        session.attach(printer.clone());
        let turn = async {
            let turn = Request::Turn { id: TurnId::random(), text: prompt };
            let outcome = session.request_until(turn, &signals.cancel).reply().await?.into_outcome()?;
            match session.request(Request::Summarise).reply().await? {
                Reply::Summary(summary) => Ok((outcome, summary)),
                _ => Err(Fault::new(Code::CANCELLED, "Cancelled before the turn was read back")),
            }
        };
        let ended = turn.await;
        session.close().await;
        let (outcome, summary) = ended.map_err(|fault| match fault.code == Code::UNKNOWN_EFFECTS {
            true => fault.hint(format!("Look at what it did, then run `tenon sessions recover {id} --yes`.")),
            false => fault,
        })?;
        let configuration = config.report(&chain, &place).configuration;
        let report = Report::new(configuration, *summary, outcome, printer.unwritten());
        Ok(if answers_in_json { report.with_output() } else { report })
    }
}
