//! The verbs that start and stop the local server.

use serde_json::json;
use tenon_agent::{ServerStatus, StartFailure};
use tenon_models::Readiness;
use tenon_types::CancellationToken;

use super::Context;
use crate::exit::{Exit, Failure};
use crate::out::{self, Format, Style};

pub async fn status(context: &Context) -> Result<Exit, Failure> {
    let status = context.server()?.status().await?;
    context.show(json!(status), &describe(&status))
}

pub async fn start(context: &Context, cancel: &CancellationToken) -> Result<Exit, Failure> {
    let server = context.server()?;
    if out::can_ask(context.format) {
        out::note(&[(Style::Dim, "Waiting for the server…")]);
    }
    match server.start(cancel).await {
        Ok((status, started)) => {
            let mut result = json!(status);
            result["started"] = started.into();
            context.show(
                result,
                &format!("{}{}", if started { "" } else { "Already running. " }, describe(&status)),
            )
        }
        Err(StartFailure { mut fault, log_tail }) => {
            match context.format {
                Format::Text => log_tail.iter().for_each(|line| out::note(&[(Style::Dim, line)])),
                Format::Json if log_tail.is_empty() => {}
                Format::Json => fault.message += &format!(". Its log ends: {}", log_tail.join(" | ")),
            }
            Err(fault.into())
        }
    }
}

pub async fn stop(context: &Context) -> Result<Exit, Failure> {
    let (status, stopped) = context.server()?.stop().await?;
    let mut result = json!(status);
    result["stopped"] = stopped.into();
    context.show(result, if stopped { "Stopped the server." } else { "No server was running." })
}

fn describe(status: &ServerStatus) -> String {
    let url = &status.url;
    let state = match status.state {
        Readiness::Stopped => format!("No server answers at {url}."),
        Readiness::NotReady => format!("The server at {url} is not ready."),
        Readiness::Ready => format!("The server at {url} is ready."),
    };
    let (owner, log) = match (status.started_by_tenon, status.state) {
        (true, _) if status.settings_changed => {
            ("Tenon runs one with earlier settings: `tenon provider stop` ends it.", &status.log)
        }
        (true, _) => ("Tenon started it.", &status.log),
        (false, Readiness::Stopped) => ("Start it with `tenon provider start`.", &status.log),
        (false, _) => ("Tenon did not start it.", &None),
    };
    let log = log.as_ref().map(|log| format!("\nLog: {}", log.display()));
    format!("{state} {owner}{}", log.unwrap_or_default())
}
