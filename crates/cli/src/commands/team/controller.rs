//! `tenon controller`.

use std::path::{Path, PathBuf};

use serde_json::json;
use tenon_agent::Environment;
use tenon_control::{Controller, Lifetime};
use tenon_ops::ControllerStatus;

use crate::exit::{Exit, Failure};
use crate::flags::StoreFlags;
use crate::out::{self, Format};
use crate::signals::Signals;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    config: StoreFlags,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Say whether it is running, without starting it
    Status,
    /// Serve in the foreground, until it is stopped or signalled
    Run {
        /// Leave the terminal, and end once idle
        #[arg(long, hide = true, requires = "state-dir")]
        on_demand: bool,
    },
    /// End it; its tasks go on with the next command that starts one
    Stop,
}

/// The program and arguments that start a Controller on demand.
pub fn starter(state_dir: &Path) -> std::io::Result<(PathBuf, Vec<std::ffi::OsString>)> {
    let words = ["controller", "run", "--json", "--on-demand", "--state-dir"].map(Into::into);
    Ok((std::env::current_exe()?, words.into_iter().chain([state_dir.into()]).collect()))
}

pub async fn execute(Args { verb, config }: Args, format: Format) -> Result<Exit, Failure> {
    match verb {
        Verb::Status => format.print(&super::client(&config.load()?, &config)?.status().await?, describe)?,
        Verb::Stop => {
            let pid = super::client(&config.load()?, &config)?.stop().await?;
            format.print(&json!({"running": false, "pid": null, "stopped": pid}), |_| match pid {
                Some(_) => {
                    "The Controller has stopped. Active tasks go on with the next `tenon task` command."
                        .into()
                }
                None => "No Controller was running.".into(),
            })?;
        }
        Verb::Run { on_demand: false } => {
            let environment = Environment::of_process().map_err(Failure::misuse)?;
            serve(config.load()?.state_dir(), environment, Lifetime::UntilStopped, format).await?;
        }
        Verb::Run { on_demand: true } => {
            // No configuration is read: the command that starts this one has chosen its own.
            let environment = Environment::of_process().map_err(Failure::misuse)?;
            let state_dir = environment.current_dir.join(config.fields.first().map_or("", |flag| &flag.text));
            // This fails only in a group's leader, which the client's child is not.
            let _ = rustix::process::setsid();
            // Whoever reads a pipe that the calling shell has open would wait for this process too.
            let _ = tenon_sandbox::close_inherited();
            std::env::set_current_dir("/")?;
            serve(&state_dir, environment, Lifetime::UntilIdle, Format::Json).await?;
        }
    }
    Ok(Exit::Success)
}

async fn serve(
    state_dir: &Path,
    environment: Environment,
    lifetime: Lifetime,
    format: Format,
) -> Result<(), Failure> {
    let signals = Signals::watch()?;
    let controller = Controller::start(state_dir, environment, None).await?;
    let status = ControllerStatus { running: true, pid: Some(std::process::id()) };
    if let Err(error) = format.print(&status, describe) {
        out::warning(&format!("The status cannot be written: {error}"));
    }
    controller.serve(lifetime, &signals.cancel).await;
    Ok(())
}

fn describe(status: &ControllerStatus) -> String {
    match status.pid {
        Some(pid) => format!("The Controller is running, as process {pid}."),
        None => "No Controller is running. A command that needs one starts it.".into(),
    }
}
