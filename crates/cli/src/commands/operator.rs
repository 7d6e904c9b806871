//! `tenon operator`: one conversation across all tasks.

use std::io::IsTerminal;
use std::sync::Arc;

use tenon_agent::config::OPERATOR as ROLE;
use tenon_agent::{Authority, Config, PlainHttp};
use tenon_ops::protocol::Speaker;
use tenon_ops::{Leave, UserTools};
use tenon_store::{ListQuery, SessionInfo, Store};
use tenon_tui::{Launch, OperatorLaunch};
use tenon_types::{Fault, Object, Place};

use super::chat::{self, Ui};
use super::{setup, team};
use crate::exit::{Exit, Failure};
use crate::flags::ConfigFlags;
use crate::out::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    /// The first message
    prompt: Option<String>,
    /// Use plain lines, as `tenon repl` does; the default without a terminal
    #[arg(long)]
    lines: bool,
    /// Let it give tasks the network, and setup commands, which have it
    #[arg(long)]
    allow_network: bool,
    /// Let it have tasks run unconfined
    #[arg(long)]
    no_sandbox: bool,
    #[command(flatten)]
    config: ConfigFlags,
}

pub async fn execute(args: Args, format: Format) -> Result<Exit, Failure> {
    if format == Format::Json {
        return Err(Failure::usage("A conversation has no JSON form", "Use `tenon task news --json`."));
    }
    let known = args.config.load()?;
    let is_outside = |name: &String| known.outside_agent(name).is_ok_and(|program| program.is_some());
    let (role, usual) =
        (known.operator_role().and_then(|it| it.agent.clone()), known.fields.default_agent.clone());
    let (role, usual) = (role.filter(is_outside), usual.filter(is_outside));
    if let Some(agent) = role.or(usual.clone().filter(|_| known.chain(args.config.http).is_err())) {
        return Err(Failure::usage(
            format!("This conversation needs a model for Tenon's own agent, and cannot run on {agent}"),
            format!(
                "Name one with --model. Or talk to {agent} itself, with the MCP server `tenon mcp serve --operator`."
            ),
        ));
    }
    let (mut config, mut chain) = setup::configured(&args.config, out::can_ask(format)).await?;
    let mut instructions = None;
    if config.operator_role().is_some() {
        // That is for the roles of a task.
        config.fields.default_agent = None;
        let role;
        (config, role) = config.for_role(ROLE, None, None).map_err(Failure::misuse)?;
        (chain, instructions) =
            (config.chain(args.config.http).map_err(Failure::misuse)?, role.fields.instructions);
    }
    let file = args.config.file.as_ref().map(|_| config.file.clone());
    let client = || team::client_in(config.environment.clone(), config.state_dir(), file.clone());
    let leave = Leave { network: args.allow_network, no_sandbox: args.no_sandbox };
    let flags = if usual.is_some() { Object::new() } else { model_flags(&args.config) };
    let tools = Arc::new(UserTools::new(client()?, Speaker::Operator, leave).starting_with(flags));
    let launch = Launch {
        place: config.place().map_err(Failure::misuse)?,
        tasks: Arc::new(client()?),
        authority: Authority::default(),
        http: args.config.http,
        prompt: args.prompt.filter(|prompt| !prompt.trim().is_empty()),
        stored: Some(conversation(&config).await?),
        operator: Some(OperatorLaunch { tools, instructions }),
        chain,
        config,
    };
    let has_terminal = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    chat::converse(launch, if args.lines || !has_terminal { Ui::Lines } else { Ui::Terminal }).await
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
async fn conversation(config: &Config) -> Result<SessionInfo, Failure> {
    let (store, folder) = (Store::open(config.state_dir()).await?, config.state_dir().join(ROLE));
    std::fs::create_dir_all(&folder)?;
    let root = folder.canonicalize()?;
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
        store.rename(log.id(), Some("Operator".into()), None).await?;
    }
    Ok(store.session(log.id()).await?)
}
