//! `tenon acp`: the agent in an editor.

use tenon_serve::acp::{self, ServerOptions};

use crate::exit::{Exit, Failure};
use crate::flags::{ConfigFlags, GrantFlags, group};
use crate::signals::Signals;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    grants: GrantFlags,
    // The editor names each session's folder.
    #[command(flatten)]
    config: ConfigFlags<{ group::SESSION & !group::CWD }>,
}

pub async fn execute(Args { grants, config }: Args) -> Result<Exit, Failure> {
    let signals = Signals::watch()?;
    crate::out::note_for_a_person("an editor that speaks the Agent Client Protocol");
    let options = ServerOptions {
        http: config.http,
        authority: grants.authority(),
        config: Box::new(move || config.load().map_err(|failure| failure.fault)),
    };
    acp::serve(options, tokio::io::stdin(), tokio::io::stdout(), &signals.cancel).await?;
    Ok(signals.ending())
}
