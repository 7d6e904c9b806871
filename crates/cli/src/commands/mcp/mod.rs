//! `tenon mcp`.

mod serve;

use serde_json::json;

use crate::exit::{Exit, Failure};
use crate::flags::StoreFlags;
use crate::out::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    config: StoreFlags,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List the servers, without starting any
    List,
    /// Serve the operations on tasks to another agent, on standard input and output
    Serve(serve::Args),
}

pub async fn execute(args: Args, format: Format) -> Result<Exit, Failure> {
    match args.verb {
        Verb::Serve(own) => serve::execute(own, &args.config).await,
        Verb::List => {
            let names: Vec<_> =
                args.config.load()?.fields.mcp_servers.unwrap_or_default().into_keys().collect();
            let items: Vec<_> = names.iter().map(|name| json!({"name": name})).collect();
            format.print(&json!({"items": items, "nextCursor": null}), |_| {
                out::table(names.iter().map(|name| [name.clone()]))
            })?;
            Ok(Exit::Success)
        }
    }
}
