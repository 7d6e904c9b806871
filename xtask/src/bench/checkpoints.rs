//! What checkpoints cost in a large repository, beside `git status` there.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::json;

use super::{Bench, SHELL, Script, median, row, write_large_tree};
use crate::Result;

const ROUNDS: usize = 9;

const CHANGE: Script = |step| ("Bash", json!({"command": format!("echo $$ >> src/0/0/{step}.txt")}));

pub fn run(binary: &Path, folder: &Path) -> Result {
    let (home, project) = (folder.join("home-large"), folder.join("project-large"));
    let whole = write_large_tree(&project)?;
    let timed = |program: &Path, arguments: &str| -> Result<Duration> {
        let mut command = Command::new(program);
        command.args(arguments.split(' ')).current_dir(&project).stdout(Stdio::null());
        let started = Instant::now();
        let status = command.env_clear().env("HOME", &home).env("PATH", "/usr/bin:/bin").status()?;
        status.success().then(|| started.elapsed()).ok_or_else(|| format!("`{arguments}` failed").into())
    };
    let git = |arguments| timed(Path::new("git"), arguments);
    let commit = "-c user.name=Bench -c user.email=bench@example.com -c gc.auto=0 commit --quiet -m start";
    ["init --quiet", "add --all", commit, "status"].into_iter().try_for_each(|step| git(step).map(drop))?;

    // A checkpoint has no step of its own, so each figure has a command and the sandbox's start in it.
    let bench = Bench { binary: binary.into(), home: home.clone(), project: project.clone() };
    row("50,000 files: the first step with the first checkpoint", median(&bench.run(CHANGE, 1)?.gaps));
    let [mut statuses, mut firsts, mut ends, mut undos] = [const { Vec::new() }; 4];
    for _ in 0..ROUNDS {
        statuses.push(git("status")?);
        let run = bench.run(CHANGE, 1)?;
        firsts.push(run.gaps[0]);
        ends.push(run.end);
        undos.push(timed(binary, "undo --yes")?);
    }
    row("50,000 files: `git status`", median(&statuses));
    row("50,000 files: the first step with a later checkpoint", median(&firsts));
    row("50,000 files: the last reply to the exit, with the closing checkpoint", median(&ends));
    row("50,000 files: gap between 100 steps that change nothing", median(&bench.run(SHELL, 100)?.gaps));
    row("50,000 files: gap between 100 steps that change a file", median(&bench.run(CHANGE, 100)?.gaps));
    row("50,000 files: `tenon undo`", median(&undos));
    let files = fs::read_dir(home.join(".tenon/checkpoints"))?;
    let stored: u64 = files.flatten().flat_map(|file| file.metadata()).map(|file| file.len()).sum();
    row(
        "50,000 files: the checkpoints' size, the project's",
        format!("{} MiB, {} MiB", stored >> 20, whole >> 20),
    );
    Ok(())
}
