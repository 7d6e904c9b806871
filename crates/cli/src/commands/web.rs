//! `tenon web`.

use serde_json::json;
use tenon_web::WebServer;

use crate::exit::{Exit, Failure};
use crate::flags::StoreFlags;
use crate::out::{self, Format};
use crate::signals::Signals;

#[derive(clap::Args)]
pub struct Args {
    /// The port on 127.0.0.1; 0 takes a free one
    // Whoever held a well-known port before could have left a service worker there, which would see the token.
    #[arg(long, value_name = "N", default_value_t = 0)]
    port: u16,
    #[command(flatten)]
    config: StoreFlags,
}

pub async fn execute(Args { port, config }: Args, format: Format) -> Result<Exit, Failure> {
    let signals = Signals::watch()?;
    let server = WebServer::bind(super::team::client(&config.load()?, &config)?, port).await?;
    let url = server.url();
    format.print(&json!({"url": url, "port": server.port()}), |_| format!("{url}\n"))?;
    if format == Format::Text {
        out::notes("Whoever has this link can act as you. Ctrl-C ends the server; tasks go on.");
    }
    signals.cancel.run_until_cancelled(server.serve()).await.transpose()?;
    Ok(signals.ending())
}
