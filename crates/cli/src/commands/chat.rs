//! `tenon` and `tenon repl`: a conversation with a person.

use std::io::IsTerminal;
use std::sync::Arc;

use tenon_store::Store;
use tenon_tui::UiOptions;

use super::run::Resume;
use super::{setup, team};
use crate::exit::{Exit, Failure};
use crate::flags::{ConfigFlags, GrantFlags};
use crate::out::{self, Format};

#[derive(clap::Args, Debug, Default)]
pub struct Args {
    /// The first message
    prompt: Option<String>,
    #[command(flatten)]
    resume: Resume,
    #[command(flatten)]
    grants: GrantFlags,
    #[command(flatten)]
    config: ConfigFlags,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ui {
    Terminal,
    Lines,
}

pub async fn execute(args: Args, ui: Ui, format: Format) -> Result<Exit, Failure> {
    if format == Format::Json {
        return Err(Failure::usage(
            "A command is missing: a conversation has no JSON form",
            "Use `tenon run --json`.",
        ));
    }
    if ui == Ui::Terminal && !(std::io::stdin().is_terminal() && std::io::stdout().is_terminal()) {
        let hint = "For one job use `tenon run`, for a conversation in plain lines `tenon repl`; `tenon --help` lists all.";
        return Err(Failure::usage("The terminal UI needs a terminal", hint));
    }
    let (config, chain) = setup::configured(&args.config, out::can_ask(format)).await?;
    let mut stored = None;
    if let Some(session) = args.resume.session() {
        args.config.require_store(&config)?;
        let store = Store::open(config.state_dir()).await?;
        stored = Some(session.find(&store, &config).await?);
    }
    let options = UiOptions {
        place: match &stored {
            Some(stored) => stored.place.clone(),
            None => config.place().map_err(Failure::misuse)?,
        },
        tasks: Arc::new(team::client(&config, &args.config)?),
        authority: args.grants.authority(),
        http: args.config.http,
        prompt: args.prompt,
        operator: None,
        stored,
        chain: Ok(chain),
        config,
    };
    converse(options, ui).await
}

pub async fn converse(mut options: UiOptions, ui: Ui) -> Result<Exit, Failure> {
    options.prompt.take_if(|prompt| prompt.trim().is_empty());
    let ending = match ui {
        Ui::Terminal if !out::is_dumb() => tenon_tui::terminal(options).await?,
        Ui::Terminal | Ui::Lines => tenon_tui::lines(options).await?,
    };
    Ok(ending.into())
}
