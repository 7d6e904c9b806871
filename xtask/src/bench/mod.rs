//! What Tenon itself costs, with the sandbox and the synced log on, against a model that takes no time.

mod checkpoints;
pub mod drivers;
mod mcp;
pub mod order;
mod race;
mod rival;
mod search;
mod server;
mod sessions;
mod team;
mod terminal;
mod web;
mod wire;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use self::server::Server;
use crate::isolation::{self, INSIDE};
use crate::{Result, build_tenon, install, peers, workspace};

const FILES: usize = 50;
const LAUNCHES: usize = 31;

/// The call of the step with this number.
type Script = fn(usize) -> (&'static str, Value);

const SHELL: Script = |step| ("Bash", json!({"command": format!("true {step}")}));
const READ: Script = |step| ("Read", json!({"path": format!("src/{}.txt", step % FILES)}));
const SEARCH: Script =
    |step| ("Search", json!({"path": "src", "pattern": format!("needle-{}-", step % FILES)}));

/// A name, whether it measures other programs too, and what prints its rows, given the binary and a folder to
/// work in.
type Group = (&'static str, Company, fn(&Path, &Path) -> Result);

#[derive(PartialEq)]
enum Company {
    Alone,
    Peers,
}

const GROUPS: &[Group] = &[
    ("agent", Company::Alone, agent),
    ("wire", Company::Alone, wire::run),
    ("mcp", Company::Alone, mcp::run),
    ("terminal", Company::Peers, terminal::run),
    ("sessions", Company::Alone, sessions::run),
    ("search", Company::Peers, search::run),
    ("checkpoints", Company::Alone, checkpoints::run),
    ("team", Company::Alone, team::run),
    ("drivers", Company::Alone, drivers::run),
    ("web", Company::Alone, web::run),
    ("peers", Company::Peers, race::run),
];

/// Takes the groups to measure, or else all. `$TENON_BIN` names a binary, or else the release one is built.
pub fn run(arguments: &[String]) -> Result {
    if let [flag, binary, names @ ..] = arguments
        && flag == INSIDE
    {
        return measure(binary.as_ref(), &crate::chosen(GROUPS, |group| group.0, names)?);
    }
    let groups = crate::chosen(GROUPS, |group| group.0, arguments)?;
    let has_peers = groups.iter().any(|(_, company, _)| *company == Company::Peers);
    if has_peers {
        isolation::require().and_then(|()| peers::install(&install::cache()))?;
    }
    let binary = build_tenon("release")?;
    if has_peers { isolation::enter("bench", &binary, arguments) } else { measure(&binary, &groups) }
}

fn measure(binary: &Path, groups: &[&Group]) -> Result {
    println!("| Measure | Result |\n|---|--:|");
    // Not the temporary folder, which may be in memory and hide the cost of syncing.
    groups
        .iter()
        .try_for_each(|(.., rows)| rows(binary, tempfile::tempdir_in(workspace().join("target"))?.path()))
}

fn row(label: &str, value: String) {
    println!("| {label} | {value} |");
}

fn agent(binary: &Path, folder: &Path) -> Result {
    let (plain, skilled) = (Bench::new(binary, folder, 0)?, Bench::new(binary, folder, 200)?);
    let launches: Vec<_> =
        (0..LAUNCHES).map(|_| Ok([plain.run(SHELL, 0)?, skilled.run(SHELL, 0)?])).collect::<Result<_>>()?;
    for (index, label) in ["Launch to first request", "The same with 200 skills"].into_iter().enumerate() {
        row(label, median(&launches.iter().map(|pair| pair[index].launch).collect::<Vec<_>>()));
    }
    for (name, script) in [("shell", SHELL), ("read", READ), ("search", SEARCH)] {
        row(&format!("Gap between 100 {name} steps"), median(&plain.run(script, 100)?.gaps));
    }

    let Run { gaps, memory, cpu, .. } = plain.run(SHELL, 500)?;
    row(
        "500 shell steps: gap in the first 50, the last 50",
        format!("{}, {}", median(&gaps[..50]), median(&gaps[450..])),
    );
    row("500 shell steps: CPU, the commands' included", format!("{:.2} s", cpu.as_secs_f64()));
    row("500 shell steps: peak memory", mebibytes(&memory));

    let Run { gaps, memory, summaries, .. } = plain.run(READ, 5000)?;
    let fifths: Vec<_> = memory[1..].chunks(memory.len() / 5).map(mebibytes).collect();
    row(
        &format!("5,000 reads with compaction ({summaries} summaries): peak memory in each thousand"),
        fifths.join(", "),
    );
    row(
        "5,000 reads: gap in the first thousand, the last",
        format!("{}, {}", median(&gaps[..1000]), median(&gaps[4000..])),
    );
    Ok(())
}

struct Bench {
    binary: PathBuf,
    home: PathBuf,
    project: PathBuf,
}

struct Run {
    launch: Duration,
    gaps: Vec<Duration>,
    summaries: usize,
    /// From the last reply to the exit.
    end: Duration,
    /// Kibibytes, at every fiftieth step.
    memory: Vec<u64>,
    cpu: Duration,
}

impl Bench {
    fn new(binary: &Path, folder: &Path, skills: usize) -> Result<Self> {
        let (home, project) =
            (folder.join(format!("home-{skills}")), folder.join(format!("project-{skills}")));
        write_sources(&project)?;
        for skill in 0..skills {
            let (description, body) = ("When to use this skill. ".repeat(8), "A step to take.\n".repeat(200));
            let text = format!("---\nname: skill-{skill}\ndescription: {description}\n---\n{body}");
            write(project.join(format!(".agents/skills/skill-{skill}/SKILL.md")), text)?;
        }
        Command::new("git").args(["init", "--quiet"]).current_dir(&project).status()?;
        Ok(Self { binary: binary.into(), home, project })
    }

    fn run(&self, script: Script, steps: usize) -> Result<Run> {
        self.run_with(script, steps, &[])
    }

    /// The model is given by variables, so that an engine in another process finds it too.
    fn run_with(&self, script: Script, steps: usize, flags: &[&str]) -> Result<Run> {
        let server = Server::bind()?;
        let mut command = Command::new(&self.binary);
        command.args("run go --json --allow-write --allow-command".split(' ')).args(flags);
        command.current_dir(&self.project).stdout(Stdio::null());
        command.env_clear().env("HOME", &self.home).env("PATH", "/usr/bin:/bin").envs([
            ("TENON_ADAPTER", "chat-completions"),
            ("TENON_MODEL", "bench"),
            ("TENON_MAX_STEPS", "10000"),
            ("TENON_CONTEXT_TOKENS", "128000"),
            ("TENON_ENDPOINT", &server.endpoint()?),
        ]);
        let started = Instant::now();
        let mut child = command.spawn()?;
        let (id, mut memory, mut cpu) = (child.id(), Vec::new(), Duration::ZERO);
        let timing = server.serve(|step| {
            if step.is_multiple_of(50) {
                memory.push(tree(id).into_iter().flat_map(memory_of).sum());
                cpu = tree(id).into_iter().flat_map(cpu_of).sum();
            }
            (step < steps).then(|| script(step))
        });
        let answered = Instant::now();
        if !child.wait()?.success() {
            return Err("tenon failed".into());
        }
        let (timing, end) = (timing?, answered.elapsed());
        let launch = timing.first_request - started;
        Ok(Run { launch, gaps: timing.gaps, summaries: timing.summaries, end, memory, cpu })
    }
}

fn write(path: PathBuf, text: String) -> std::io::Result<()> {
    fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(path, text))
}

fn write_sources(project: &Path) -> std::io::Result<()> {
    let text = "some ordinary source text, forty wide.\n".repeat(50);
    (0..FILES).try_for_each(|file| {
        write(project.join(format!("src/{file}.txt")), format!("{text}needle-{file}-\n"))
    })
}

/// 50,000 files in 5,000 folders, and how many bytes they hold.
fn write_large_tree(project: &Path) -> std::io::Result<usize> {
    const FILES: usize = 50_000;
    let text = "some ordinary source text, forty wide.\n".repeat(50);
    for file in 0..FILES {
        write(
            project.join(format!("src/{}/{}/{file}.txt", file / 1000, file / 10 % 100)),
            format!("{text}{file}"),
        )?;
    }
    write(project.join(".gitignore"), "target\n".into())?;
    write(project.join("target/output"), String::new())?;
    Ok(FILES * text.len())
}

/// A process and all below it.
fn tree(id: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{id}/task")).into_iter().flatten().flatten();
    let children: String =
        threads.flat_map(|thread| fs::read_to_string(thread.path().join("children"))).collect();
    children.split_whitespace().flat_map(str::parse).flat_map(tree).chain([id]).collect()
}

/// The proportional set size, in kibibytes.
fn memory_of(id: u32) -> Option<u64> {
    let rollup = fs::read_to_string(format!("/proc/{id}/smaps_rollup")).ok()?;
    rollup.lines().find_map(|line| line.strip_prefix("Pss:")?.split_whitespace().next()?.parse().ok())
}

/// Processor time, which `/proc` gives in hundredths of a second.
struct Ticks {
    own: u64,
    /// Of those that have ended.
    of_children: u64,
}

fn ticks_of(id: u32) -> Option<Ticks> {
    let stat = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    let mut times = stat.rsplit(')').next()?.split_whitespace().skip(11).flat_map(str::parse::<u64>);
    let mut pair = || times.by_ref().take(2).sum();
    Some(Ticks { own: pair(), of_children: pair() })
}

/// The processor time of a process and its ended children.
fn cpu_of(id: u32) -> Option<Duration> {
    ticks_of(id).map(|ticks| Duration::from_millis(10 * (ticks.own + ticks.of_children)))
}

fn median(times: &[Duration]) -> String {
    format!("{:.2} ms", milliseconds(times))
}

/// The median.
fn middle(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

fn milliseconds(times: &[Duration]) -> f64 {
    middle(times.iter().map(|time| time.as_secs_f64() * 1000.0)).unwrap_or(f64::NAN)
}

fn mebibytes(samples: &[u64]) -> String {
    format!("{:.1} MiB", samples.iter().max().map_or(0.0, |&peak| peak as f64 / 1024.0))
}
