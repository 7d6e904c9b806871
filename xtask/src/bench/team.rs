//! What the Controller costs: waking the Leader, a crowd of Workers, and a full store.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tenon_testkit::{Answer, Api, Request, ScriptedModel};

use super::{LAUNCHES, mebibytes, median, memory_of, milliseconds, row, tree, write_sources};
use crate::Result;

const WAKES: usize = 21;
const CROWD: usize = 200;
const STORED: [u32; 2] = [10, 10_000];

pub fn run(binary: &Path, folder: &Path) -> Result {
    let home = |name: &str| Home::new(binary, folder.join(name));
    for (name, kind) in [("wake", ""), ("setup", ", with a setup command")] {
        let waker = home(name)?;
        if !kind.is_empty() {
            waker.tenon("project update app --setup true")?;
        }
        let [wake, commit] = wakes(&waker)?.map(|times| milliseconds(&times));
        let label = "From a Worker's last reply to the Leader's next request, with Tenon's commit";
        row(&format!("{label}{kind}"), format!("{wake:.2} ms"));
        row(
            &format!("`git add` and `git commit` of that change, synced alike{kind}"),
            format!("{commit:.2} ms"),
        );
        row(&format!("What a wake adds to a Git commit{kind}"), format!("{:+.2} ms", wake - commit));
    }

    let label = format!("{CROWD} Workers in sandboxed commands at once: peak memory of all processes");
    let Crowd { peak, own, processes } = crowd(&home("crowd")?)?;
    row(&label, mebibytes(&[peak]));
    row(&format!("Of that, the Controller, which is one of {processes} processes"), mebibytes(&[own]));

    let homes = [home("few")?, home("many")?];
    homes.iter().zip(STORED).try_for_each(|(home, count)| home.fill(count))?;
    for (command, is_cold) in [("list", false), ("show task-7", false), ("list", true), ("show task-7", true)]
    {
        let mut times = [Vec::new(), Vec::new()];
        for (home, index) in homes.iter().zip(0..).cycle().take(2 * LAUNCHES) {
            home.tenon(if is_cold { "controller stop" } else { "project list" })?;
            times[index].push(timed(|| home.tenon(&format!("task {command}")))?);
        }
        let start = if is_cold { ", starting the Controller" } else { "" };
        row(
            &format!("`task {command}` with 10 stored tasks, with 10,000{start}"),
            times.map(|it| median(&it)).join(", "),
        );
    }
    Ok(())
}

/// A repository, and a Tenon home whose Controller ends with it.
pub(super) struct Home {
    binary: PathBuf,
    pub(super) folder: PathBuf,
}

impl Home {
    pub(super) fn new(binary: &Path, folder: PathBuf) -> Result<Self> {
        let home = Self { binary: binary.into(), folder };
        write_sources(&home.folder.join("project"))?;
        ["init --quiet", "add --all", "commit --quiet --message Start"]
            .into_iter()
            .try_for_each(|it| git(&home.folder, it))?;
        home.tenon("project add . --name app --check true")?;
        Ok(home)
    }

    pub(super) fn tenon(&self, words: &str) -> Result<Value> {
        Ok(serde_json::from_slice(&output(&self.folder, &self.binary, &format!("--json {words}"))?)?)
    }

    pub(super) fn serve(
        &self,
        policy: impl FnMut(&Request) -> Answer + Send + 'static,
    ) -> Result<ScriptedModel> {
        let model = ScriptedModel::start(policy);
        let configuration = json!({"adapter": Api::Chat.adapter(), "endpoint": model.url(Api::Chat), "model": "bench", "maxParallel": CROWD});
        fs::write(self.folder.join(".tenon/config.json"), configuration.to_string())?;
        Ok(model)
    }

    /// Stores one real task with a few items, and copies of it.
    fn fill(&self, count: u32) -> Result {
        self.tenon("task create --project app --title Stored --manual")?;
        (0..3).try_for_each(|_| {
            self.tenon("task work create task-1 --title Item --objective Something").map(drop)
        })?;
        self.tenon("controller stop")?;
        let numbers = format!(
            "WITH RECURSIVE copies(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM copies WHERE n < {count})"
        );
        let body = "replace(body, 'task-1', 'task-' || n)";
        Ok(rusqlite::Connection::open(self.folder.join(".tenon/tenon.db"))?.execute_batch(&format!(
            "{numbers} INSERT INTO tasks SELECT n, status, busy, {body} FROM copies, tasks WHERE number = 1;
             {numbers} INSERT INTO task_records SELECT n, kind, number, {body} FROM copies, task_records WHERE task = 1;"
        ))?)
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        let _ = self.tenon("controller stop");
    }
}

/// Runs a program in the project of a [`Home`]'s folder.
fn output(folder: &Path, program: &Path, words: &str) -> Result<Vec<u8>> {
    let mut command = Command::new(program);
    command.args(words.split(' ')).current_dir(folder.join("project")).stdin(Stdio::null());
    let output = command.env_clear().env("HOME", folder).env("PATH", "/usr/bin:/bin").output()?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let said = [output.stdout, output.stderr].concat();
    Err(format!("`{words}` failed: {}", String::from_utf8_lossy(&said)).into())
}

/// Git syncs all that it writes, as it does for Tenon.
fn git(folder: &Path, words: &str) -> Result {
    let settings = "-c user.name=Bench -c user.email=bench@localhost -c core.fsync=all";
    output(folder, Path::new("git"), &format!("{settings} {words}")).map(drop)
}

pub(super) fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<Duration> {
    let started = Instant::now();
    work().map(|_| started.elapsed())
}

fn is_leader(request: &Request) -> bool {
    request.tool_names.iter().any(|name| name == "work_dispatch")
}

/// A Leader has one item after the other done. Each Worker's command outlasts the Leader's turn. After
/// each wake, while the Leader waits for its model, plain Git commits the same change in the user's
/// checkout. Gives the times of both.
fn wakes(home: &Home) -> Result<[Vec<Duration>; 2]> {
    let (folder, (timings, commits), mut round) = (home.folder.clone(), mpsc::channel(), 0);
    let model = home.serve(move |request| {
        let is_new_turn = request.history().last().is_some_and(|message| message["role"] == "user");
        if !is_new_turn {
            return Answer::text("Done.");
        } else if !is_leader(request) {
            return Answer::call("Bash", json!({"command": format!("echo {round} >> src/0.txt; sleep 0.3")}));
        }
        if round > 0 {
            let _ = timings.send(plain_commit(&folder, round).map_err(|error| error.to_string()));
        }
        let item = |number| json!({"id": format!("task-1/work-{number}")});
        let accept = (round > 0).then(|| ("work_accept", item(round)));
        round += 1;
        let next = match round <= WAKES {
            true => vec![
                ("work_create", json!({"title": "Item", "objective": "A line"})),
                ("work_dispatch", item(round)),
            ],
            false => vec![("task_complete", json!({}))],
        };
        Answer::calls(accept.into_iter().chain(next))
    })?;
    home.tenon("task start Lines --review leader")?;
    let requests = model.requests();
    let pairs = requests
        .windows(2)
        .filter(|pair| !is_leader(&pair[0]) && !pair[0].tool_results.is_empty() && is_leader(&pair[1]));
    let gaps: Vec<_> = pairs.filter_map(|pair| Some(pair[1].received_at - pair[0].answered_at?)).collect();
    if gaps.len() == WAKES {
        Ok([gaps, commits.try_iter().collect::<std::result::Result<_, _>>()?])
    } else {
        Err(format!("{} of {WAKES} Workers woke the Leader", gaps.len()).into())
    }
}

fn plain_commit(folder: &Path, round: usize) -> Result<Duration> {
    writeln!(fs::File::options().append(true).open(folder.join("project/src/0.txt"))?, "{round}")?;
    // The Controller is to be idle, as Git is during a wake.
    std::thread::sleep(Duration::from_millis(100));
    timed(|| git(folder, "add --all").and_then(|()| git(folder, "commit --quiet --message Item")))
}

/// Memory is in kibibytes.
struct Crowd {
    /// From the first dispatch to the last commit.
    peak: u64,
    /// The Controller's, while all commands run.
    own: u64,
    processes: usize,
}

/// Each command waits at a named pipe until all do.
fn crowd(home: &Home) -> Result<Crowd> {
    let _model = home.serve(|request| match request.tool_results.is_empty() {
        true => Answer::call("Bash", json!({"command": "mkfifo gate && cat gate > passed; rm gate"})),
        false => Answer::text("Done."),
    })?;
    home.tenon("task create --project app --title Crowd --manual --review leader")?;
    home.tenon("task activate task-1")?;
    let pid = u32::try_from(home.tenon("controller status")?["pid"].as_u64().ok_or("no Controller runs")?)?;
    let (memory, is_over) =
        (|| tree(pid).into_iter().flat_map(memory_of).sum::<u64>(), AtomicBool::new(false));
    let work = || -> Result<Crowd> {
        for number in 1..=CROWD {
            home.tenon("task work create task-1 --title Item --objective Wait")?;
            home.tenon(&format!("task work dispatch task-1/work-{number}"))?;
        }
        let started = Instant::now();
        let waiting = loop {
            let mut waiting = tree(pid);
            waiting.retain(|id| {
                fs::read(format!("/proc/{id}/cmdline")).is_ok_and(|line| line == b"cat\0gate\0")
            });
            match waiting.len() {
                CROWD => break waiting,
                count if started.elapsed().as_secs() > 100 => {
                    return Err(format!("only {count} commands ran at once").into());
                }
                _ => std::thread::sleep(Duration::from_millis(200)),
            }
        };
        let together = Crowd { peak: memory(), own: memory_of(pid).unwrap_or(0), processes: tree(pid).len() };
        waiting.iter().try_for_each(|id| fs::write(format!("/proc/{id}/cwd/gate"), "go"))?;
        for number in 1..=CROWD {
            let run = home.tenon(&format!("task run wait task-1/run-{number}"))?;
            if run["status"] != "completed" {
                return Err(format!("a Run failed: {}", run["failure"]).into());
            }
        }
        Ok(together)
    };
    std::thread::scope(|scope| {
        let sampler = scope.spawn(|| {
            let samples =
                std::iter::repeat_with(|| (memory(), std::thread::sleep(Duration::from_millis(250))).0);
            samples.take_while(|_| !is_over.load(Ordering::Relaxed)).max()
        });
        let together = work();
        is_over.store(true, Ordering::Relaxed);
        let sampled = sampler.join().ok().flatten().unwrap_or(0);
        together.map(|crowd| Crowd { peak: crowd.peak.max(sampled), ..crowd })
    })
}
