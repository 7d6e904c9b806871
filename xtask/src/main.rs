//! Tenon's development tasks: `cargo xtask NAME`.

#![expect(clippy::print_stdout, clippy::print_stderr, reason = "a task reports to a terminal")]

mod bench;
mod catalog;
mod dist;
mod install;
mod interop;
mod isolation;
mod peers;
mod picture;
#[cfg(target_os = "linux")]
mod soak;

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use serde_json::Value;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A name, what the task does, and the task, which gets the arguments after its name.
type Task = (&'static str, &'static str, fn(&[String]) -> Result);

const TASKS: &[Task] = &[
    ("bench", "Measure what Tenon costs: [GROUP…]", bench::run),
    ("catalog", "Write the bundled catalog of models: [VERSION]", catalog::run),
    ("dist", "Pack the release binary with its completions and manual", dist::run),
    ("interop", "Test against real servers and clients: [GROUP…]", interop::run),
    ("picture", "Draw the terminal UI for the README, or photograph the web UI: [web]", picture::run),
    #[cfg(target_os = "linux")]
    (
        "soak",
        "Kill Tenon at every durable step, and take its disk away: [GROUP…] [--seed N] [--at POINT]",
        soak::run,
    ),
];

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    if arguments.first().is_some_and(|first| first == bench::drivers::AS_AGENT) {
        tenon_testkit::stand_in::run();
    }
    let Some((.., task)) = TASKS.iter().find(|(name, ..)| arguments.first().is_some_and(|it| it == name))
    else {
        eprintln!("Usage: cargo xtask TASK\n");
        TASKS.iter().for_each(|(name, about, _)| eprintln!("  {name:9}{about}"));
        return ExitCode::from(2);
    };
    match task(&arguments[1..]) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// The top of the repository.
fn workspace() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

/// The groups with these names, or without any, all.
fn chosen<'a, G>(groups: &'a [G], name: fn(&G) -> &str, names: &[String]) -> Result<Vec<&'a G>> {
    let known: Vec<_> = groups.iter().map(name).collect();
    if let Some(unknown) = names.iter().find(|name| !known.contains(&name.as_str())) {
        return Err(format!("there is no group `{unknown}`; the groups are {}", known.join(", ")).into());
    }
    Ok(groups.iter().filter(|group| names.is_empty() || names.iter().any(|it| it == name(group))).collect())
}

/// Builds the `tenon` binary in a Cargo profile, such as `dev` or `release`, and gives its path. `$TENON_BIN`
/// names one to take instead.
fn build_tenon(profile: &str) -> Result<PathBuf> {
    match std::env::var_os("TENON_BIN") {
        Some(path) => Ok(std::fs::canonicalize(path)?),
        None => compile_tenon(profile, &[]),
    }
}

/// `flags` are for the compiler's last step.
fn compile_tenon(profile: &str, flags: &[String]) -> Result<PathBuf> {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // What `cargo run` set for this package would make build scripts that watch it run again.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|start| name.to_string_lossy().starts_with(start)) {
            cargo.env_remove(name);
        }
    }
    let built = cargo
        .args(["rustc", "--locked", "--package", "tenon-cli", "--bin", "tenon", "--profile", profile])
        .args(["--message-format=json-render-diagnostics", "--"])
        .args(flags)
        .current_dir(workspace())
        .stderr(Stdio::inherit())
        .output()?;
    let path = String::from_utf8_lossy(&built.stdout)
        .lines()
        .find_map(|line| serde_json::from_str::<Value>(line).ok()?["executable"].as_str().map(PathBuf::from));
    Ok(path.filter(|_| built.status.success()).ok_or("tenon did not build")?)
}
