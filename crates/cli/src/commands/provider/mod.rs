//! `tenon provider`: trying an endpoint, and looking after a local server.

mod endpoint;
mod library;
mod progress_bar;
mod server;

use clap::builder::NonEmptyStringValueParser;
use serde_json::Value;
use tenon_agent::{Config, LocalServer, PlainHttp};
use tenon_types::{Code, Fault, Secrets, text};

use super::Consent;
use crate::exit::{Exit, Failure};
use crate::flags::{ConfigFlags, group};
use crate::out::Format;
use crate::signals::Signals;

/// What says where the local server is.
const SERVER: u32 = group::LOCAL_SERVER | group::PRESETS | group::ADDRESS | group::STORE;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List the presets, and whether each one's key is present; uses no network
    List(ConfigFlags<{ group::PRESETS }>),
    /// List the models of a provider
    Models {
        /// A preset [default: the configured endpoint, else every provider within reach]
        provider: Option<String>,
        #[command(flatten)]
        config: ConfigFlags<{ group::PROVIDER }>,
    },
    /// Make one minimal request to the configured model, and show its latency and usage
    Health(ConfigFlags<{ group::MODEL }>),
    /// Try streaming, tool calls and usage on the configured model, with a verdict for each
    ContractTest(ConfigFlags<{ group::MODEL }>),
    /// Show whether the local server is running
    Status(ConfigFlags<SERVER>),
    /// Start the local server (Ollama by default), and wait until it answers
    Start(ConfigFlags<SERVER>),
    /// Stop the local server, if Tenon started it
    Stop(ConfigFlags<SERVER>),
    /// Download a model into Ollama
    Pull {
        /// Such as qwen3:8b [default: the configured model]
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: Option<String>,
        #[command(flatten)]
        config: ConfigFlags<{ SERVER | group::TIMEOUT }>,
    },
    /// Delete models from Ollama
    Remove {
        /// The models to delete
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        config: ConfigFlags<SERVER>,
    },
    /// Delete the models of Ollama that the configuration does not name and that are not loaded
    Prune {
        /// Spare this model too (repeatable)
        #[arg(long, value_name = "NAME")]
        keep: Vec<String>,
        /// Go ahead even if the configuration names none of the models
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        config: ConfigFlags<{ SERVER | group::FALLBACKS | group::ROLES }>,
    },
}

/// What every verb needs.
struct Context {
    config: Config,
    http: PlainHttp,
    format: Format,
    secrets: Secrets,
}

pub async fn execute(args: Args, format: Format) -> Result<Exit, Failure> {
    let context = match &args.verb {
        Verb::List(config) => Context::new(config, format),
        Verb::Models { config, .. } => Context::new(config, format),
        Verb::Health(config) | Verb::ContractTest(config) => Context::new(config, format),
        Verb::Status(config) | Verb::Start(config) | Verb::Stop(config) | Verb::Remove { config, .. } => {
            Context::new(config, format)
        }
        Verb::Pull { config, .. } => Context::new(config, format),
        Verb::Prune { config, .. } => Context::new(config, format),
    }?;
    let signals = Signals::watch()?;
    // A start has a server to stop when it is cancelled. All other work can simply be dropped.
    let cleans_up = matches!(args.verb, Verb::Start(_));
    let work = async {
        match args.verb {
            Verb::List(_) => endpoint::list(&context),
            Verb::Models { provider, .. } => endpoint::models(&context, provider.as_deref()).await,
            Verb::Health(_) => endpoint::health(&context).await,
            Verb::ContractTest(_) => endpoint::contract_test(&context).await,
            Verb::Status(_) => server::status(&context).await,
            Verb::Start(_) => server::start(&context, &signals.cancel).await,
            Verb::Stop(_) => server::stop(&context).await,
            Verb::Pull { name, .. } => library::pull(&context, name.as_deref()).await,
            Verb::Remove { names, consent, .. } => library::remove(&context, &names, consent).await,
            Verb::Prune { keep, all, consent, .. } => library::prune(&context, &keep, all, consent).await,
        }
    };
    let done = if cleans_up { Some(work.await) } else { signals.cancel.run_until_cancelled(work).await };
    match done {
        Some(Ok(exit)) => Ok(exit),
        Some(Err(Failure { fault, exit })) if !signals.cancel.is_cancelled() => {
            let message = context.masked(&fault.message);
            let hint = fault.hint.map(|it| context.masked(&it));
            Err(Failure { fault: Fault { message, hint, ..fault }, exit })
        }
        _ => Err(Failure { fault: Fault::new(Code::CANCELLED, "Cancelled"), exit: signals.exit() }),
    }
}

impl Context {
    fn new<const GROUPS: u32>(flags: &ConfigFlags<GROUPS>, format: Format) -> Result<Self, Failure> {
        let config = flags.load()?;
        Ok(Self { secrets: config.all_secrets(), config, http: flags.http, format })
    }

    fn server(&self) -> Result<LocalServer, Failure> {
        self.config.local_server().map_err(Failure::misuse)
    }

    fn masked(&self, words: &str) -> String {
        self.secrets.mask(&text::plain(words)).into()
    }

    /// Prints a result as JSON or in words, with no secret in either.
    fn show(&self, mut result: Value, words: &str) -> Result<Exit, Failure> {
        if let Some(fields) = result.as_object_mut() {
            self.secrets.mask_object(fields);
        }
        self.format.print(&result, |_| self.masked(words))?;
        Ok(Exit::Success)
    }
}
