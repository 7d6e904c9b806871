//! `tenon mcp serve`: the operations on tasks, for another agent.

use std::path::PathBuf;

use tenon_ops::protocol::CallerKind;
use tenon_ops::{AllowedGrants, RoleToolClient, TOKEN_VARIABLE, UserTools};
use tenon_types::Secret;

use crate::commands::team;
use crate::exit::{Exit, Failure};
use crate::flags::StoreFlags;
use crate::signals::Signals;

#[derive(clap::Args)]
pub struct Args {
    /// Serve one role session on this socket, with the token in $TENON_ROLE_TOKEN
    #[arg(long, value_name = "PATH", conflicts_with_all = ["allow_network", "no_sandbox", "operator"])]
    socket: Option<PathBuf>,
    /// Make the client your Operator: only its operations, with its prompt
    #[arg(long)]
    operator: bool,
    /// Let the client give tasks the network, and setup commands, which have it
    #[arg(long)]
    allow_network: bool,
    /// Let the client have tasks run unconfined
    #[arg(long)]
    no_sandbox: bool,
    #[command(flatten)]
    config: StoreFlags,
}

pub async fn execute(args: Args) -> Result<Exit, Failure> {
    let token = std::env::var_os(TOKEN_VARIABLE).map(|token| Secret::new(token.to_string_lossy()));
    let (instructions, tools) = match (args.socket, token) {
        (Some(socket), Some(token)) => (
            RoleToolClient::INSTRUCTIONS,
            RoleToolClient { socket: std::path::absolute(socket)?, token }.tools().await?,
        ),
        (None, None) => {
            let tools = UserTools::new(
                team::client(&args.config.load()?, &args.config)?,
                if args.operator { CallerKind::Operator } else { CallerKind::Client },
                AllowedGrants { network: args.allow_network, no_sandbox: args.no_sandbox },
            );
            (tools.instructions(), tools.into_tools())
        }
        // Half of a role's settings must never make it the user.
        _ => {
            let message = format!("A role needs both --socket and {TOKEN_VARIABLE}");
            return Err(Failure::usage(message, "Give both, or neither to serve as the user."));
        }
    };
    let signals = Signals::watch()?;
    crate::out::note_for_a_person("an MCP client");
    tenon_serve::mcp::serve(instructions, tools, tokio::io::stdin(), tokio::io::stdout(), &signals.cancel)
        .await?;
    Ok(signals.ending())
}
