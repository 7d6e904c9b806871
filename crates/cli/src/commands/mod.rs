//! One module for each command.

pub mod acp;
pub mod audit;
pub mod capability;
pub mod chat;
pub mod config;
pub mod demo;
pub mod doctor;
pub mod engine;
pub mod eval;
pub mod gc;
mod man;
pub mod mcp;
pub mod operator;
pub mod plugins;
pub mod provider;
pub mod run;
pub mod sessions;
pub mod setup;
pub mod team;
pub mod tools;
pub mod undo;
pub mod web;

use clap::CommandFactory;
use tenon_types::{Code, Fault};

use crate::args::{Cli, Command};
use crate::exit::{Exit, Failure};
use crate::out::{self, Format};

pub async fn execute(command: Command, format: Format) -> Result<Exit, Failure> {
    match command {
        Command::Chat(args) => chat::execute(args, chat::Ui::Terminal, format).await,
        Command::Repl(args) => chat::execute(args, chat::Ui::Lines, format).await,
        Command::Run(args) => run::execute(args, format).await,
        Command::Team(invocation) => team::execute(invocation, format).await,
        Command::Operator(args) => operator::execute(args, format).await,
        Command::Controller(args) => team::controller::execute(args, format).await,
        Command::Capability(args) => capability::execute(args, format),
        Command::Web(args) => web::execute(args, format).await,
        Command::Demo(args) => demo::execute(args, format).await,
        Command::Setup(args) => setup::execute(args, format).await,
        Command::Config(args) => config::execute(args, format),
        Command::Doctor(args) => doctor::execute(args, format).await,
        Command::Tools(args) => tools::execute(args, format).await,
        Command::Mcp(args) => mcp::execute(args, format).await,
        Command::Sessions(args) => sessions::execute(args, format).await,
        Command::Audit(args) => audit::execute(args, format),
        Command::Undo(args) => undo::execute(args, format).await,
        Command::Gc(args) => gc::execute(args, format).await,
        Command::Plugins(args) => plugins::execute(args, format).await,
        Command::Acp(args) => acp::execute(args).await,
        Command::Engine(args) => engine::execute(args).await,
        Command::Eval(args) => eval::execute(args, format).await,
        Command::Provider(args) => provider::execute(args, format).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "tenon", &mut script);
            let script = String::from_utf8_lossy(&script) + mcp::shell::hook(shell);
            format.print(&serde_json::json!({"script": script}), |_| script.to_string())?;
            Ok(Exit::Success)
        }
        Command::Man { folder } => man::execute(&folder, format),
    }
}

// The flags of a command that changes what cannot simply be changed back.
#[derive(clap::Args, Clone, Copy)]
pub struct Consent {
    /// Do it without asking
    #[arg(long, short)]
    yes: bool,
    /// Only say what would be done
    #[arg(long)]
    pub dry_run: bool,
}

impl Consent {
    /// Whether [`Consent::given`] will put the question to a person.
    pub fn will_ask(self, format: Format) -> bool {
        !self.dry_run && !self.yes && out::can_ask(format)
    }

    /// Whether to go ahead. No answer is a refusal.
    pub async fn given(self, format: Format, plan: &str) -> Result<bool, Failure> {
        if self.dry_run || self.yes {
            return Ok(!self.dry_run);
        }
        let refusal = Fault::new(Code::CONFIRMATION_REQUIRED, format!("Not confirmed: {plan}"));
        if !out::can_ask(format) {
            return Err(Failure::misuse(refusal.hint("Pass --yes to go ahead.")));
        }
        let answer = out::ask(&format!("{plan}. Go ahead? [y/N]")).await?.unwrap_or_default();
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(true),
            _ => Err(refusal.hint("Nothing was changed.").into()),
        }
    }
}
