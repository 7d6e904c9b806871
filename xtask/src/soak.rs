//! Many trials of the promise that nothing is lost and nothing runs twice, with their figures.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use tenon_testkit::soak::{Figures, Harm, Job, Mishap, Point, Trouble, trial};
use tenon_testkit::world::World;

use crate::Result;

/// Trials at a time.
const JOBS: usize = 2;
/// A group ends once this many of its trials have failed.
const MOST_FAILURES: usize = 5;
const SEED: u64 = 1;
/// The first argument of the process that is in a mount namespace of its own.
const INSIDE: &str = "--inside";

const BOTH: [(&str, Job); 2] = [("run", Job::Run), ("task", Job::TEAM_WITH_SETUP)];

type Group = (&'static str, fn(&mut Soak) -> Result);

const GROUPS: &[Group] = &[
    ("run", |soak| soak.sweep("run", Job::Run)),
    ("random", random),
    ("disk", disk),
    ("store", store),
    ("locked", |soak| soak.troubles("Locked database", Trouble::Locked, 2)),
    ("weather", weather),
    ("task", |soak| soak.sweep("task", Job::TEAM)),
    ("conflicts", |soak| soak.sweep("task with conflicts and a sync", Job::Conflicts)),
    ("merge", |soak| soak.sweep("sync and a merge", Job::Merge { projects: 1 })),
    ("projects", |soak| soak.sweep("sync and a merge of two projects", Job::Merge { projects: 2 })),
];

struct Soak {
    binary: PathBuf,
    group: &'static str,
    seed: u64,
    /// The one failpoint to try.
    at: Option<Point>,
    /// How many failpoints a sweep tries, if not all.
    sample: Option<usize>,
    is_inside: bool,
    /// The arguments that repeat each trial that has failed.
    failures: Mutex<Vec<String>>,
}

/// Takes the groups to run, or else all. `$TENON_BIN` names a binary with failpoints, or else one is built.
pub fn run(arguments: &[String]) -> Result {
    let (mut groups, mut seed, mut at, mut is_inside) = (Vec::new(), SEED, None, false);
    let mut sample = None;
    let mut arguments = arguments.iter();
    while let Some(argument) = arguments.next() {
        let mut value = || arguments.next().ok_or(format!("{argument} needs a value"));
        match argument.as_str() {
            "--seed" => seed = value()?.parse()?,
            "--at" => at = Some(value()?.parse()?),
            "--sample" => sample = Some(value()?.parse()?),
            INSIDE => is_inside = true,
            name => groups.push(name.to_owned()),
        }
    }
    let groups = crate::chosen(GROUPS, |group| group.0, &groups)?;
    let binary = crate::build_tenon("dev")?;
    let mut soak = Soak { binary, group: "", seed, at, sample, is_inside, failures: Mutex::default() };
    if !is_inside {
        println!("Seed {seed}\n");
        println!(
            "| Harm | Trials | Failed | Kills | Errors reported | Unknown outcomes | Events kept | Seconds |"
        );
        println!("|---|--:|--:|--:|--:|--:|--:|--:|");
    }
    for (name, group) in groups {
        soak.group = name;
        group(&mut soak)?;
    }
    match soak.failures.into_inner()?.as_slice() {
        [] => Ok(()),
        failures => Err(format!("trials failed. To repeat them:\n{}", failures.join("\n")).into()),
    }
}

impl Soak {
    /// The failpoints that a job passes without harm.
    fn rehearse(&self, job: Job) -> Result<Vec<Point>> {
        let points = trial(World::of(&self.binary, &std::env::temp_dir()), job, &Harm::None).points;
        if points.is_empty() {
            return Err("the binary has no failpoints; a dev build has".into());
        }
        Ok(points)
    }

    fn sweep(&self, name: &str, job: Job) -> Result {
        let points = self.at.clone().map_or_else(|| self.rehearse(job), |at| Ok(vec![at]))?;
        let total = points.len();
        if let Some(count) = self.sample.filter(|count| *count < total) {
            let chosen = fastrand::Rng::with_seed(self.seed).choose_multiple(points, count);
            let mut harms = chosen.into_iter().map(Harm::Kill);
            return self.row(
                job,
                |_| harms.next(),
                |_| format!("SIGKILL at some of the {total} failpoints of a {name}"),
            );
        }
        // The late ones have the most to recover, and so are the likeliest to fail.
        let mut harms = points.into_iter().rev().map(Harm::Kill);
        self.row(job, |_| harms.next(), |_| format!("SIGKILL at each failpoint of a {name}"))
    }

    /// Begins a trouble at some of each job's failpoints, and at all if it has no more than `count`.
    fn troubles(&self, label: &str, trouble: Trouble, count: usize) -> Result {
        for (name, job) in BOTH {
            let points = trouble.points(self.rehearse(job)?);
            let chosen = fastrand::Rng::with_seed(self.seed).choose_multiple(points, count);
            let points = self.at.clone().map_or(chosen, |at| vec![at]);
            let mut harms = points.into_iter().map(|point| Harm::Trouble(trouble, point));
            self.row(job, |_| harms.next(), |_| format!("{label}, {name}"))?;
        }
        Ok(())
    }

    /// Runs trials for as long as `next` has a harm, given the figures so far, and prints those.
    fn row(
        &self,
        job: Job,
        next: impl FnMut(&Figures) -> Option<Harm> + Send,
        label: impl Fn(&Figures) -> String,
    ) -> Result {
        let (started, state) = (Instant::now(), Mutex::new((next, Figures::default(), 0, 0)));
        let work = || -> Option<()> {
            let disk =
                self.is_inside.then(|| Disk::mount().map_err(|error| self.fail(None, &error.to_string())));
            let disk = disk.transpose().ok()?;
            let parent = disk.as_ref().map_or_else(std::env::temp_dir, |disk| disk.0.path().into());
            loop {
                let harm = {
                    let (next, sum, _, failed) = &mut *state.lock().ok()?;
                    next(sum).filter(|_| *failed < MOST_FAILURES)?
                };
                let ended =
                    catch_unwind(AssertUnwindSafe(|| trial(World::of(&self.binary, &parent), job, &harm)));
                let (_, sum, trials, failed) = &mut *state.lock().ok()?;
                *trials += 1;
                if *trials % 50 == 0 {
                    eprintln!("{}: {trials} trials so far", self.group);
                }
                match ended {
                    Ok(figures) => *sum += figures,
                    Err(_) => {
                        *failed += 1;
                        self.fail(harm.point(), &format!("{job:?}, {harm:?}"));
                    }
                }
            }
        };
        std::thread::scope(|scope| (0..JOBS).for_each(|_| drop(scope.spawn(work))));
        let (_, sum, trials, failed) = state.into_inner().map_err(|_| "a trial's thread panicked")?;
        let (Figures { kills, errors, unknown, events, .. }, seconds) = (&sum, started.elapsed().as_secs());
        println!(
            "| {} | {trials} | {failed} | {kills} | {errors} | {unknown} | {events} | {seconds} |",
            label(&sum)
        );
        Ok(())
    }

    fn fail(&self, point: Option<&Point>, what: &str) {
        let at = point.map(|point| format!(" --at '{point}'")).unwrap_or_default();
        if let Ok(mut failures) = self.failures.lock() {
            failures.push(format!("  cargo xtask soak {} --seed {}{at}    # {what}", self.group, self.seed));
        }
    }
}

/// 1,000 kills in all.
fn random(soak: &mut Soak) -> Result {
    let mut rng = fastrand::Rng::with_seed(soak.seed);
    for ((name, job), (kills, within)) in BOTH.into_iter().zip([(400, 100), (600, 400)]) {
        // Without failpoints, no process would be found to kill.
        soak.rehearse(job)?;
        let within = Duration::from_millis(within);
        let next =
            |sum: &Figures| (sum.kills < kills).then(|| Harm::Kills { seed: rng.u64(..), most: 20, within });
        soak.row(job, next, |_| format!("SIGKILL at random times of a {name}"))?;
    }
    Ok(())
}

fn disk(soak: &mut Soak) -> Result {
    if soak.is_inside {
        return soak.troubles("Full disk", Trouble::FullDisk, 64);
    }
    let mut inside = Command::new("unshare");
    inside.args(["--map-root-user", "--mount"]).arg(std::env::current_exe()?);
    inside
        .args(["soak", INSIDE, soak.group, "--seed", &soak.seed.to_string()])
        .env("TENON_BIN", &soak.binary);
    inside.args(soak.at.iter().flat_map(|at| ["--at".into(), at.to_string()]));
    if !inside.status().map_err(|error| format!("`unshare` cannot be run: {error}"))?.success() {
        soak.fail(None, "see above; it needs user namespaces");
    }
    Ok(())
}

fn store(soak: &mut Soak) -> Result {
    soak.troubles("No write succeeds", Trouble::NoWrites, 10)?;
    soak.troubles("Read-only home", Trouble::ReadOnlyHome, 6)?;
    soak.troubles("Damaged database header", Trouble::DamagedHeader, 4)?;
    soak.troubles("Damaged database pages", Trouble::DamagedPages, 4)
}

fn weather(soak: &mut Soak) -> Result {
    let mut harm = Some(Harm::Weather { seed: soak.seed, mishaps: Mishap::ALL });
    let label = |sum: &Figures| {
        format!("50 items; {} of {} requests fail, stall or are cut", sum.spoilt_requests, sum.requests)
    };
    soak.row(Job::Task { items: 50, setup: None }, |_| harm.take(), label)
}

/// A file system that is small enough to be filled.
struct Disk(tempfile::TempDir);

impl Disk {
    fn mount() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let mounted =
            on(folder.path(), Command::new("mount").args(["-t", "tmpfs", "-o", "size=16m", "tmpfs"]));
        mounted.map(|()| Self(folder))
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = on(self.0.path(), Command::new("umount").arg("--lazy"));
    }
}

fn on(folder: &Path, command: &mut Command) -> Result {
    if command.arg(folder).status()?.success() { Ok(()) } else { Err(format!("{command:?} failed").into()) }
}
