//! The `tenon` command: arguments to calls, results to text and exit codes.

mod args;
mod commands;
mod exit;
mod flags;
mod logger;
mod out;
mod signals;

use std::process::ExitCode;

use crate::args::Cli;
use crate::exit::{Exit, Failure};
use crate::out::Format;

fn main() -> ExitCode {
    tenon_agent::run_if_helper();
    if let Some(exit) = tenon_git::run_if_lfs_filter() {
        return exit;
    }
    let (format, done) = match Cli::of_process() {
        Ok(cli) => (cli.format(), execute(cli)),
        Err(error) => args::explain(&error),
    };
    done.unwrap_or_else(|failure| failure.report(format)).into()
}

fn execute(cli: Cli) -> Result<Exit, Failure> {
    let format: Format = cli.format();
    logger::start()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let done = runtime.block_on(commands::execute(cli.command, format));
    // Whatever matters has been awaited; a name lookup or a blocked write must not hold up the exit.
    runtime.shutdown_background();
    done
}
