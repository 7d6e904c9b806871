//! The real binary against servers and clients that nobody here wrote.
//!
//! After the installation the task runs itself again in namespaces that have only loopback, and whose
//! processes all end with it.

mod agents;
mod install;
mod llama;
mod mcp;
mod ollama;
mod release;
mod rig;
mod serve;
pub mod web;

use std::path::Path;
use std::process::Command;

use self::rig::Rig;
use crate::{Result, build_tenon, workspace};

const INSIDE: &str = "--inside-namespaces";

/// A name, what fills the cache while there is a network, and the scenarios.
type Group = (&'static str, fn(&Path) -> Result, fn(&mut Rig));

const GROUPS: &[Group] = &[
    ("models", install::models, models),
    ("mcp", mcp::install, mcp::scenarios),
    ("agents", agents::install, agents::scenarios),
    ("release", release::install, release::scenarios),
    ("serve", serve::install, serve::scenarios),
    ("web", web::install, web::scenarios),
];

/// Takes the groups to run, or else all.
pub fn run(arguments: &[String]) -> Result {
    let cache = workspace().join("target/interop");
    match arguments {
        [flag, tenon, names @ ..] if flag == INSIDE => {
            let mut rig = Rig::new(tenon.into(), cache)?;
            chosen(names)?.iter().for_each(|(.., scenarios)| scenarios(&mut rig));
            std::process::exit(i32::from(!rig.finish()))
        }
        [flag, tenon, url] if flag == mcp::conformance::CLIENT => {
            mcp::conformance::client(&Rig::new(tenon.into(), cache)?, url)
        }
        names => enter(&cache, names),
    }
}

fn chosen(names: &[String]) -> Result<Vec<&'static Group>> {
    let known: Vec<_> = GROUPS.iter().map(|(name, ..)| *name).collect();
    if let Some(unknown) = names.iter().find(|name| !known.contains(&name.as_str())) {
        return Err(format!("there is no group `{unknown}`; the groups are {}", known.join(", ")).into());
    }
    Ok(GROUPS.iter().filter(|(name, ..)| names.is_empty() || names.iter().any(|it| it == name)).collect())
}

fn enter(cache: &Path, names: &[String]) -> Result {
    let groups = chosen(names)?;
    install::require("unshare", "util-linux")?;
    install::require("ip", "iproute2")?;
    let isolated = || {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]);
        // The shell stays as process 1, which would not feel Ctrl-C.
        command.args(["sh", "-c", r#"ip link set lo up && "$@"; exit $?"#, "sh"]);
        command
    };
    if !isolated().arg("true").status()?.success() {
        return Err("this system forbids user namespaces, which keep the servers off the network".into());
    }
    std::fs::create_dir_all(cache)?;
    groups.iter().try_for_each(|(_, install, _)| install(cache))?;
    let tenon = build_tenon("dev")?;
    let status =
        isolated().arg(std::env::current_exe()?).args(["interop", INSIDE]).arg(tenon).args(names).status()?;
    // The scenarios have had the last word.
    std::process::exit(status.code().unwrap_or(1))
}

fn models(rig: &mut Rig) {
    // Ollama comes first, because it converts the model for llama.cpp.
    ollama::scenarios(rig);
    llama::scenarios(rig);
}
