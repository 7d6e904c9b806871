//! `tenon controller`.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use serde_json::json;
use tenon_agent::{Config, Environment};
use tenon_control::{Controller, Lifetime};
use tenon_ops::{CONTROLLER_RUNNING, ControllerStatus};
use tenon_types::layout;
use tenon_types::log::OrWarn;

use crate::exit::{Exit, Failure};
use crate::flags::StoreFlags;
use crate::logger;
use crate::out::Format;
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
        /// Leave the terminal, and start one that ends once idle
        #[arg(long, hide = true, requires = "state-dir")]
        on_demand: bool,
        /// End once idle
        #[arg(long, hide = true, requires = "state-dir", conflicts_with = "on_demand")]
        until_idle: bool,
    },
    /// End it; its tasks go on with the next command that starts one
    Stop,
}

/// The program and arguments that start a Controller on demand.
pub fn starter(state_dir: &Path) -> io::Result<(PathBuf, Vec<std::ffi::OsString>)> {
    let words = ["controller", "run", "--json", "--on-demand", "--state-dir"].map(Into::into);
    Ok((std::env::current_exe()?, words.into_iter().chain([state_dir.into()]).collect()))
}

pub async fn execute(Args { verb, config }: Args, format: Format) -> Result<Exit, Failure> {
    match verb {
        Verb::Status => format.print(&super::client(&config.load()?, &config)?.status().await?, describe)?,
        Verb::Stop => {
            let pid = super::client(&config.load()?, &config)?.stop().await?;
            let words = match pid {
                Some(_) => {
                    "The Controller has stopped. Active tasks go on with the next `tenon task` command."
                }
                None => "No Controller was running.",
            };
            format.print(&json!({"running": false, "pid": null, "stopped": pid}), |_| words.into())?;
        }
        Verb::Run { on_demand: false, until_idle: false } => {
            let environment = Environment::of_process().map_err(Failure::misuse)?;
            serve(config.load()?.state_dir(), environment, Lifetime::UntilStopped, format).await?;
        }
        Verb::Run { on_demand, .. } => {
            let environment = Environment::of_process().map_err(Failure::misuse)?;
            let state_dir = environment.current_dir.join(config.fields.first().map_or("", |flag| &flag.text));
            // No configuration file is read: the command that starts this one has chosen its own.
            let file = state_dir.join(layout::CONFIGURATION);
            Config::from_text(environment.clone(), file, "", &config.fields).iter().for_each(logger::follow);
            if on_demand {
                return Ok(if supervise(&state_dir)?.success() { Exit::Success } else { Exit::Failed });
            }
            // Printed, a panic would be logged a second time, and with fewer of its secrets masked.
            std::panic::set_hook(Box::new(|panic| log::error!("{panic}")));
            std::env::set_current_dir("/")?;
            match serve(&state_dir, environment, Lifetime::UntilIdle, Format::Json).await {
                // Commands often start one at the same time, which is nothing to log.
                Err(Failure { fault, .. }) if fault.code == CONTROLLER_RUNNING => {
                    return Err(Failure::misuse(fault));
                }
                served => served?,
            }
        }
    }
    Ok(Exit::Success)
}

/// Runs the Controller as a child, and logs what that cannot: its standard error, and a signal that ends it.
fn supervise(state_dir: &Path) -> io::Result<ExitStatus> {
    rustix::process::setsid().or_warn("leave the terminal");
    // Whoever reads a pipe that the calling shell has open would wait for these processes too.
    tenon_sandbox::close_inherited().or_warn("close inherited files");
    let mut command = Command::new(std::env::current_exe()?);
    command.arg0("tenon").args(["controller", "run", "--json", "--until-idle", "--state-dir"]).arg(state_dir);
    let mut child = command.stderr(Stdio::piped()).spawn()?;
    std::env::set_current_dir("/")?;
    let lines = child.stderr.take().into_iter().flat_map(|errors| BufReader::new(errors).split(b'\n'));
    for line in lines.map_while(Result::ok).filter(|line| !line.is_empty()) {
        log::error!("The Controller, process {}, wrote: {}", child.id(), String::from_utf8_lossy(&line));
    }
    let status = child.wait()?;
    if status.code().is_none() {
        let end = format!("The Controller, process {}, was ended by {status}", child.id());
        log::error!("{end}");
        // Only a caller that still waits for its start reads this.
        let _ = writeln!(io::stderr(), "{end}");
    }
    Ok(status)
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
    format.print(&status, describe).or_warn("write the Controller's status");
    controller.serve(lifetime, &signals.cancel).await;
    Ok(())
}

fn describe(status: &ControllerStatus) -> String {
    match status.pid {
        Some(pid) => format!("The Controller is running, as process {pid}."),
        None => "No Controller is running. A command that needs one starts it.".into(),
    }
}
