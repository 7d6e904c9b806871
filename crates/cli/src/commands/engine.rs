//! `tenon engine`: the engine without Tenon's host.

use tenon_agent::config::NO_MODEL;

use crate::exit::{Exit, Failure};
use crate::flags::{ConfigFlags, group};
use crate::out;

#[derive(clap::Args)]
pub struct Args {
    /// Print the protocol's JSON Schema, and serve nothing
    #[arg(long)]
    schema: bool,
    #[command(flatten)]
    config: ConfigFlags<{ group::ENGINE }>,
}

pub async fn execute(args: Args) -> Result<Exit, Failure> {
    if args.schema {
        out::data(&format!("{:#}\n", tenon_wire::shapes::schema()))?;
        return Ok(Exit::Success);
    }
    let config = args.config.load()?;
    let chain = match config.chain(args.config.http) {
        Ok(chain) => Some(chain),
        Err(fault) if fault.code == NO_MODEL => None,
        Err(fault) => return Err(Failure::misuse(fault)),
    };
    tenon_serve::engine::serve(config, chain, std::io::stdin(), std::io::stdout()).await?;
    Ok(Exit::Success)
}
