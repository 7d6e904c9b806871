//! `tenon operator`: one conversation across all tasks.

use std::io::IsTerminal;
use std::sync::Arc;

use serde_json::json;
use tenon_agent::config::{Casting, NO_MODEL, OPERATOR as ROLE, Role};
use tenon_agent::{Authority, Config, PlainHttp};
use tenon_operator::{OperatorSpec, OutsideProgram};
use tenon_ops::protocol::CallerKind;
use tenon_ops::{AllowedGrants, UserTools};
use tenon_tasks::{AgentChoice, AgentChoices};
use tenon_tui::UiOptions;
use tenon_types::Object;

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
    let usual = args.config.load()?;
    let has_default_agent = usual.fields.default_agent.as_ref().is_some_and(|name| is_outside(&usual, name));
    let (mut config, mut role) = cast(usual, &args)?;
    if role.program.is_none() && lacks_model(&config, &args) {
        let configured = setup::configured(&args.config, out::can_ask(format)).await;
        let (usual, _) = configured.map_err(|failure| with_offer(failure, &config))?;
        (config, role) = cast(usual, &args)?;
    }
    let chain = config.chain(args.config.http);
    let allowed = AllowedGrants { network: args.allow_network, no_sandbox: args.no_sandbox };
    let agent = match role.program {
        Some(program) => {
            Some(OutsideProgram::new(&config, program, &allowed).await.map_err(Failure::misuse)?)
        }
        None => chain.as_ref().map(|_| None).map_err(|fault| Failure::misuse(fault.clone()))?,
    };
    let file = args.config.file.as_ref().map(|_| config.file.clone());
    let client = || team::client_in(config.environment.clone(), config.state_dir(), file.clone());
    let is_team_outside = if args.agent.is_some() { agent.is_some() } else { has_default_agent };
    let mut flags =
        if is_team_outside && args.agent.is_none() { Object::new() } else { model_flags(&args.config) };
    flags.extend(args.agent.iter().map(|choice| ("agent".into(), json!([choice]))));
    flags.extend((is_team_outside && args.allow_network).then(|| ("allow_network".into(), true.into())));
    let tools = Arc::new(UserTools::new(client()?, CallerKind::Operator, allowed).starting_with(flags));
    let user = Arc::new(client()?);
    let options = UiOptions {
        place: config.place().map_err(Failure::misuse)?,
        tasks: Arc::clone(&user),
        authority: Authority::default(),
        http: args.config.http,
        prompt: args.prompt.filter(|prompt| !prompt.trim().is_empty()),
        stored: Some(tenon_operator::conversation(&config, agent.as_ref().map(|it| &it.program)).await?),
        operator: Some(OperatorSpec { tools, user, instructions: role.fields.instructions, outside: agent }),
        chain,
        config,
    };
    let has_terminal = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    chat::converse(options, if args.lines || !has_terminal { Ui::Lines } else { Ui::Terminal }).await
}

fn is_outside(config: &Config, name: &str) -> bool {
    config.outside_agent(name).is_ok_and(|program| program.is_some())
}

fn lacks_model(config: &Config, args: &Args) -> bool {
    config.chain(args.config.http).is_err_and(|fault| fault.code == NO_MODEL)
}

/// Who the Operator is: by the flag, else by its role, else Tenon's own agent if that has a model, else the
/// default agent of a task's roles.
fn cast(mut config: Config, args: &Args) -> Result<(Config, Role), Failure> {
    let mut choices = AgentChoices::default();
    choices.choose(args.agent.as_slice()).map_err(Failure::misuse)?;
    if !choices.roles.is_empty() {
        return Err(Failure::usage("--agent takes no role here", "Write NAME or NAME:MODEL."));
    }
    let names_model = config.operator_role().is_some_and(|role| role.model.is_some());
    if names_model || !lacks_model(&config, args) {
        config.fields.default_agent = None;
    }
    let flag =
        |field| args.config.fields.iter().find(|flag| flag.field == field).map(|flag| flag.text.clone());
    let chosen = choices.all.map(|AgentChoice { agent, model, .. }| Casting {
        agent,
        model: model.or_else(|| flag("model")),
        effort: flag("effort"),
    });
    config.for_role(ROLE, chosen, None).map_err(Failure::misuse)
}

fn with_offer(mut failure: Failure, config: &Config) -> Failure {
    if let Some((name, _)) = config.installed_agents().first() {
        let offer = format!("Or use the installed {name}: tenon operator --agent {name} --allow-network");
        failure.fault.hint = Some(failure.fault.hint.map_or(offer.clone(), |hint| format!("{hint} {offer}")));
    }
    failure
}

/// Those that `task start` takes too, so that the tasks run on the model that the user has named here.
fn model_flags(flags: &ConfigFlags) -> Object {
    let named = flags.fields.iter().filter_map(|flag| match flag.field {
        "model" | "effort" | "adapter" | "endpoint" => Some((flag.field.into(), flag.text.as_str().into())),
        "credentialRef" => Some(("credential_ref".into(), flag.text.as_str().into())),
        _ => None,
    });
    named
        .chain(matches!(flags.http, PlainHttp::Anywhere).then(|| ("allow_http".into(), true.into())))
        .collect()
}
