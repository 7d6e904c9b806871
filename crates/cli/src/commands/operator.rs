//! `tenon operator`: one conversation across all tasks.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::json;
use tenon_agent::config::{Casting, NATIVE, NO_MODEL, OPERATOR as ROLE, Program, Role};
use tenon_agent::{Authority, Config, Confinement, PlainHttp};
use tenon_ops::protocol::CallerKind;
use tenon_ops::{AllowedGrants, UserTools};
use tenon_store::{ListQuery, SessionInfo, Store};
use tenon_tasks::{AgentChoice, AgentChoices};
use tenon_tui::{Launch, OperatorLaunch, OutsideAgent};
use tenon_types::{Code, Digest, Fault, Grant, Object, Place};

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
    let (chain, folder) = (config.chain(args.config.http), folder(&config, &role));
    let agent = match role.program {
        Some(program) => Some(outside(&config, program, &args, folder.clone()).await?),
        None => chain.as_ref().map(|_| None).map_err(|fault| Failure::misuse(fault.clone()))?,
    };
    let file = args.config.file.as_ref().map(|_| config.file.clone());
    let client = || team::client_in(config.environment.clone(), config.state_dir(), file.clone());
    let leave = AllowedGrants { network: args.allow_network, no_sandbox: args.no_sandbox };
    let is_team_outside = if args.agent.is_some() { agent.is_some() } else { has_default_agent };
    let mut flags =
        if is_team_outside && args.agent.is_none() { Object::new() } else { model_flags(&args.config) };
    flags.extend(args.agent.iter().map(|choice| ("agent".into(), json!([choice]))));
    flags.extend((is_team_outside && args.allow_network).then(|| ("allow_network".into(), true.into())));
    let tools = Arc::new(UserTools::new(client()?, CallerKind::Operator, leave).starting_with(flags));
    let launch = Launch {
        place: config.place().map_err(Failure::misuse)?,
        tasks: Arc::new(client()?),
        authority: Authority::default(),
        http: args.config.http,
        prompt: args.prompt.filter(|prompt| !prompt.trim().is_empty()),
        stored: Some(conversation(&config, &folder, agent.as_ref()).await?),
        operator: Some(OperatorLaunch { tools, instructions: role.fields.instructions, agent }),
        chain,
        config,
    };
    let has_terminal = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    chat::converse(launch, if args.lines || !has_terminal { Ui::Lines } else { Ui::Terminal }).await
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

/// It has an empty folder, and the network to reach its provider.
async fn outside(
    config: &Config,
    program: Program,
    args: &Args,
    folder: PathBuf,
) -> Result<OutsideAgent, Failure> {
    config.locate(&program).map_err(Failure::misuse)?;
    if !args.allow_network && !args.no_sandbox {
        let message = format!("The Operator's agent {} needs the network", program.name);
        return Err(Failure::misuse(
            Fault::new(Code::new("network_required"), message).hint("Add --allow-network."),
        ));
    }
    // The flag is for its tasks. Unconfined, a command of its own could act as the user.
    let is_possible =
        async { tenon_sandbox::probe(&config.helper).await.is_ok_and(|report| report.unix_sockets) };
    let confinement =
        if args.no_sandbox && !is_possible.await { Confinement::None } else { Confinement::Sandbox };
    let authority = Authority { grants: [Grant::Network].into(), confinement, ..Authority::default() };
    Ok(OutsideAgent { program, authority, folder })
}

/// Each agent has its own conversation, since none can resume another's.
fn folder(config: &Config, role: &Role) -> PathBuf {
    config.state_dir().join(ROLE).join(match &role.program {
        Some(program) => Digest::of(&program.name).as_str()[..12].to_owned(),
        None => NATIVE.into(),
    })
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

/// The Operator's session is the one whose place is an empty folder that is kept for it.
async fn conversation(
    config: &Config,
    folder: &Path,
    agent: Option<&OutsideAgent>,
) -> Result<SessionInfo, Failure> {
    let (store, root) = (Store::open(config.state_dir()).await?, folder.join(ROLE));
    std::fs::create_dir_all(&root)?;
    let root = root.canonicalize()?;
    let known =
        store.list_sessions(ListQuery { root: Some(root.clone()), limit: 1, ..Default::default() }).await?;
    let log = match known.items.first() {
        None => store.create_session(Place { cwd: root.clone(), root }).await?,
        Some(session) => store.own_session(&session.id).await.map_err(|fault| {
            match fault.code == tenon_store::SESSION_BUSY {
                true => Fault::new(fault.code, "The Operator is open in another terminal")
                    .hint("Go on there, or leave it."),
                false => fault,
            }
        })?,
    };
    if known.items.is_empty() {
        let title = agent.map_or("Operator".into(), |agent| format!("Operator on {}", agent.program.name));
        store.rename(log.id(), Some(title), None).await?;
    }
    // The session is owned, so these are left from a killed process, and from an earlier conversation.
    for stale in [OutsideAgent::DOORS].into_iter().chain(known.items.is_empty().then_some(OutsideAgent::HOME))
    {
        let _ = std::fs::remove_dir_all(folder.join(stale));
    }
    Ok(store.session(log.id()).await?)
}
