//! Running a task again in namespaces that have only loopback, and whose processes all end with it.

use std::path::Path;
use std::process::Command;

use crate::{Result, install};

/// The task's first argument there. The path of `tenon` follows it.
pub const INSIDE: &str = "--inside-namespaces";

fn unshare() -> Command {
    let mut command = Command::new("unshare");
    command.args(["--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]);
    // The shell stays as process 1, which would not feel Ctrl-C.
    command.args(["sh", "-c", r#"ip link set lo up && "$@"; exit $?"#, "sh"]);
    command
}

pub fn require() -> Result {
    install::require("unshare", "util-linux")?;
    install::require("ip", "iproute2")?;
    match unshare().arg("true").status()?.success() {
        true => Ok(()),
        false => Err("this system forbids user namespaces, which keep other programs off the network".into()),
    }
}

/// Exits as the task does, which has then had the last word.
pub fn enter(task: &str, tenon: &Path, arguments: &[String]) -> Result {
    let status =
        unshare().arg(std::env::current_exe()?).args([task, INSIDE]).arg(tenon).args(arguments).status()?;
    std::process::exit(status.code().unwrap_or(1))
}
