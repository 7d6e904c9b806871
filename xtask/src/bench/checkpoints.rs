//! What checkpoints cost in a large repository, beside `git status` there.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Bench, SHELL, Script, median, milliseconds, row, write_large_tree};
use crate::Result;

const ROUNDS: usize = 9;

const CHANGE: Script = |step| ("Bash", json!({"command": format!("echo $$ >> 0/src/0/0/{step}.txt")}));

const NEW_FILES: u32 = 10_000;
const READ: &str = "for file in made/*; do read -r line < $file; done";

fn make(folder: &str) -> String {
    format!("mkdir {folder}; for ((n = 0; n < {NEW_FILES}; n++)); do echo $n > {folder}/$n; done")
}

pub fn run(binary: &Path, folder: &Path) -> Result {
    let (home, project) = (folder.join("home-large"), folder.join("project-large"));
    let whole: usize =
        (0..4).map(|part| write_large_tree(&project.join(part.to_string()))).sum::<std::io::Result<_>>()?;
    let timed = |program: &Path, arguments: &[&str]| -> Result<Duration> {
        let mut command = Command::new(program);
        command.args(arguments).current_dir(&project).stdout(Stdio::null());
        let started = Instant::now();
        let status = command.env_clear().env("HOME", &home).env("PATH", "/usr/bin:/bin").status()?;
        status.success().then(|| started.elapsed()).ok_or_else(|| format!("{arguments:?} failed").into())
    };
    let git = |arguments: &str| timed(Path::new("git"), &Vec::from_iter(arguments.split(' ')));
    let commit = "-c user.name=Bench -c user.email=bench@example.com -c gc.auto=0 commit --quiet -m start";
    ["init --quiet", "add --all", commit, "status"].into_iter().try_for_each(|step| git(step).map(drop))?;

    // A checkpoint has no step of its own, so each figure has a command and the sandbox's start in it.
    let bench = Bench { binary: binary.into(), home: home.clone(), project: project.clone() };
    row("200,000 files: the root's very first effect", median(&bench.run(CHANGE, 1)?.gaps));
    let [mut statuses, mut firsts, mut ends, mut undos] = [const { Vec::new() }; 4];
    for _ in 0..ROUNDS {
        statuses.push(git("status")?);
        let run = bench.run(CHANGE, 1)?;
        firsts.push(run.gaps[0]);
        ends.push(run.end);
        undos.push(timed(binary, &["undo", "--yes"])?);
    }
    row("200,000 files: `git status`", median(&statuses));
    row("200,000 files: a later turn's first effect", median(&firsts));
    row("200,000 files: the last reply to the exit", median(&ends));
    row("200,000 files: gap between 100 steps that change nothing", median(&bench.run(SHELL, 100)?.gaps));
    row("200,000 files: gap between 100 steps that change a file", median(&bench.run(CHANGE, 100)?.gaps));
    row("200,000 files: `tenon undo`", median(&undos));
    let files = fs::read_dir(home.join(".tenon/checkpoints"))?;
    let stored: u64 = files.flatten().flat_map(|file| file.metadata()).map(|file| file.len()).sum();
    row(
        "200,000 files: the checkpoints' size, the project's",
        format!("{} KiB, {} MiB", stored >> 10, whole >> 20),
    );
    per_file(binary, folder)
}

/// In a small project. The first step starts the sandbox, and is left out.
fn per_file(binary: &Path, folder: &Path) -> Result {
    let bench = Bench::new(binary, folder, 0)?;
    let plain = |script: &str| -> Result<Duration> {
        let started = Instant::now();
        let status =
            Command::new("bash").args(["-c", script]).current_dir(&bench.project).env_clear().status()?;
        status.success().then(|| started.elapsed()).ok_or_else(|| format!("{script} failed").into())
    };
    fn second(step: usize, command: &str) -> (&'static str, Value) {
        ("Bash", json!({"command": if step == 0 { "true" } else { command }}))
    }
    let [mut makes, mut ends, mut installs, mut reads, mut plain_makes, mut plain_reads] =
        [const { Vec::new() }; 6];
    for _ in 0..ROUNDS {
        let run = bench.run(|step| second(step, &make("made")), 2)?;
        makes.push(run.gaps[1]);
        ends.push(run.end);
        reads.push(bench.run(|step| second(step, READ), 2)?.gaps[1]);
        plain("rm -r made")?;
        installs.push(bench.run(|step| second(step, &make("node_modules")), 2)?.gaps[1]);
        plain("rm -r node_modules")?;
        plain_makes.push(plain(&make("made"))?);
        plain_reads.push(plain(READ)?);
        plain("rm -r made")?;
    }
    let each = |times: &[Duration]| format!("{:.1} µs", milliseconds(times) * 1e3 / f64::from(NEW_FILES));
    row("A command's new file: in a plain shell", each(&plain_makes));
    row("The same in Tenon, and in `node_modules`", format!("{}, {}", each(&makes), each(&installs)));
    row("The last reply to the exit, for each of those files", each(&ends));
    row(
        "A file that it reads: in a plain shell, in Tenon",
        format!("{}, {}", each(&plain_reads), each(&reads)),
    );
    Ok(())
}
