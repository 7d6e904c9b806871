//! `tenon mcp login` and `logout`.

use std::process::Stdio;
use std::time::Duration;

use serde_json::json;
use tenon_agent::mcp::Login;
use tenon_types::log::OrWarn;
use tenon_types::{Code, Fault};

use super::ConfiguredServers;
use super::ask::cancelled;
use super::entries::Remove;
use crate::exit::{Exit, Failure};
use crate::out::{self, Style};
use crate::signals::Signals;

const PATIENCE: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct Args {
    /// The server's name
    server: String,
    /// A scope to ask for, on top of those of the last login (repeatable)
    #[arg(long)]
    scope: Vec<String>,
    /// Only print the address to open
    #[arg(long)]
    no_browser: bool,
}

pub async fn execute(args: Args, here: &ConfiguredServers) -> Result<Exit, Failure> {
    let server = here.server(&args.server)?;
    let signals = Signals::watch()?;
    let log_in = async { wait_for_user(server.login(&args.scope).await?, &args, here).await };
    let scopes = signals.cancel.run_until_cancelled(log_in).await;
    server.close().await;
    let scopes = scopes.ok_or_else(|| Failure { fault: cancelled(), exit: signals.exit() })??;
    let report = json!({"name": args.server, "loggedIn": true, "scopes": scopes});
    here.print(report, |_| format!("Logged in to {}", args.server))?;
    Ok(Exit::Success)
}

async fn wait_for_user(login: Login, args: &Args, here: &ConfiguredServers) -> Result<Vec<String>, Fault> {
    out::note(&[(Style::Plain, "Open this address to log in:")]);
    out::note(&[(Style::Bold, login.url.as_str())]);
    let is_attended = out::can_ask(here.format);
    let usual = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    let browser = here.config.environment.get("BROWSER").or(is_attended.then_some(usual));
    if let Some(browser) = browser.filter(|_| !args.no_browser) {
        // The browser is the user's, and may outlive Tenon. If it does not open, they have the address.
        let mut command = tokio::process::Command::new(browser);
        command.arg(login.url.as_str()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command.process_group(0).spawn().or_warn("open the browser");
    }
    let pasted = async {
        let question = "If the browser is on another machine, paste the address at which it ends:";
        while is_attended && let Ok(Some(line)) = out::ask(question).await {
            match login.answer_in(&line) {
                Some(answer) => return answer,
                None => out::warning("That is not the answer to this login."),
            }
        }
        std::future::pending().await
    };
    let answer = tokio::select! {
        answer = login.redirected() => answer?,
        answer = pasted => answer,
        () = tokio::time::sleep(PATIENCE) => {
            return Err(Fault::new(Code::MCP_LOGIN_FAILED, "No answer came in ten minutes").hint("Try again."));
        }
    };
    if is_attended {
        out::note(&[]);
    }
    login.finish(&answer).await
}

pub async fn logout(
    Remove { server: name, consent }: Remove,
    here: &ConfiguredServers,
) -> Result<Exit, Failure> {
    let server = here.server(&name)?;
    let is_stored = server.has_login().await;
    let is_done = is_stored && consent.given(here.format, &format!("Delete the login to {name}")).await?;
    if is_done {
        server.logout().await?;
    }
    here.print(json!({"name": name, "loggedIn": is_stored && !is_done, "removed": is_done}), |_| {
        match is_stored {
            true => format!("{} the login to {name}", if is_done { "Deleted" } else { "Would delete" }),
            false => format!("There is no login to {name}"),
        }
    })?;
    Ok(Exit::Success)
}
