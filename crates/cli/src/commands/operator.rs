//! `tenon operator`: one conversation across all tasks.

use std::io::IsTerminal;
use std::sync::Arc;

use tenon_agent::{Authority, Config};
use tenon_operator::OperatorChoice;
use tenon_ops::AllowedGrants;
use tenon_tui::UiOptions;

use super::chat::{self, Ui};
use super::{setup, team};
use crate::exit::{Exit, Failure};
use crate::flags::ConfigFlags;
use crate::out::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    /// The first message
    prompt: Option<String>,
    /// Run it, and the tasks that it starts, on this agent, such as codex or claude
    #[arg(long, value_name = "NAME[:MODEL]")]
    agent: Option<String>,
    /// Use plain lines, as `tenon repl` does; the default without a terminal
    #[arg(long)]
    lines: bool,
    /// Let it give tasks the network, and setup commands, which have it; an outside agent needs it
    #[arg(long)]
    allow_network: bool,
    /// Let it have tasks run unconfined, and an outside agent run so where no sandbox can hold it
    #[arg(long)]
    no_sandbox: bool,
    #[command(flatten)]
    config: ConfigFlags,
}

pub async fn execute(args: Args, format: Format) -> Result<Exit, Failure> {
    if format == Format::Json {
        return Err(Failure::usage("A conversation has no JSON form", "Use `tenon task news --json`."));
    }
    let allowed = AllowedGrants { network: args.allow_network, no_sandbox: args.no_sandbox };
    let http = args.config.http;
    let choice = OperatorChoice { agent: args.agent, flags: &args.config.fields, http, allowed };
    let mut usual = args.config.load()?;
    if choice.needs_model(&usual).map_err(Failure::misuse)? {
        let configured = setup::configured(&args.config, out::can_ask(format)).await;
        usual = configured.map_err(|failure| with_offer(failure, &usual))?.0;
    }
    let user = team::client(&usual, &args.config)?;
    let (config, operator) = choice.resolve(usual, user).await.map_err(Failure::misuse)?;
    let program = operator.outside.as_ref().map(|agent| &agent.program);
    let options = UiOptions {
        place: config.place().map_err(Failure::misuse)?,
        tasks: Arc::clone(&operator.user),
        authority: Authority::default(),
        http,
        prompt: args.prompt,
        stored: Some(tenon_operator::conversation(&config, program).await?),
        operator: Some(operator),
        chain: config.chain(http),
        config,
    };
    let has_terminal = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    chat::converse(options, if args.lines || !has_terminal { Ui::Lines } else { Ui::Terminal }).await
}

fn with_offer(mut failure: Failure, config: &Config) -> Failure {
    if let Some((name, _)) = config.installed_agents().first() {
        let offer = format!("Or use the installed {name}: tenon operator --agent {name} --allow-network");
        failure.fault.hint = Some(failure.fault.hint.map_or(offer.clone(), |hint| format!("{hint} {offer}")));
    }
    failure
}
