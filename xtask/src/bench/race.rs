//! Tenon and the other agents, in turns, on the same scripted jobs.
//!
//! It runs in a process namespace of its own, so every process that it did not begin with is the agent's.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tenon_testkit::{Answer, Request, ScriptedModel};

use super::rival::{Kind, Rival, Step};
use super::{memory_of, middle, milliseconds, ticks_of};
use crate::Result;

/// A figure's name with its unit, and how many times better than the best other Tenon means to be.
type Row = (&'static str, Option<u32>);
/// How often it is run, its rows, and what gives a figure for each.
type Heat = (usize, &'static [Row], fn(&Rival) -> Result<Vec<f64>>);

const HEATS: &[Heat] = &[
    (1, &[("First request, bytes", None)], |rival| Ok(vec![Job::of(Step::Shell, 1).run(rival)?.first_size])),
    (7, &[("Launch to first request, ms", Some(12)), ("One reply: memory, MiB", Some(10))], |rival| {
        let watched = Job { delay: Duration::from_millis(100), ..Job::of(Step::Shell, 0).sampled(10) };
        Ok(vec![Job::of(Step::Shell, 0).run(rival)?.launch, watched.run(rival)?.memory])
    }),
    (
        3,
        &[
            ("Gap after a shell command, ms", Some(3)),
            ("Gap after a read, ms", Some(4)),
            ("Gap after a search, ms", Some(6)),
        ],
        |rival| {
            let gap = |step| Ok(milliseconds(&Job::of(step, 50).run(rival)?.gaps));
            [Step::Shell, Step::Read, Step::Search].into_iter().map(gap).collect()
        },
    ),
    (1, &[("500 steps: CPU, s", Some(5)), ("500 steps: memory, MiB", Some(5))], |rival| {
        Job::of(Step::Shell, 500).sampled(100).run(rival).map(|it| vec![it.cpu, it.memory])
    }),
    (3, &[("16 at once: CPU, s", Some(10)), ("16 at once: memory, MiB", Some(5))], |rival| {
        let job =
            Job { copies: 16, delay: Duration::from_millis(200), ..Job::of(Step::Shell, 10).sampled(500) };
        job.run(rival).map(|it| vec![it.cpu, it.memory])
    }),
];

pub fn run(binary: &Path, folder: &Path) -> Result {
    let rivals: Vec<_> =
        Kind::ALL.iter().map(|&kind| Rival::new(kind, binary, folder)).collect::<Result<_>>()?;
    let names = Kind::ALL.map(Kind::name).join(" | ");
    println!("\n| | {names} | Times better | Goal |\n|---|{}", "--:|".repeat(rivals.len() + 2));
    for (rounds, rows, heat) in HEATS {
        let mut figures = vec![Vec::new(); rivals.len()];
        for round in 0..*rounds {
            for place in (0..rivals.len()).map(|place| (place + round) % rivals.len()) {
                match heat(&rivals[place]) {
                    Ok(values) => figures[place].push(values),
                    Err(error) if rivals[place].kind == Kind::Tenon => return Err(error),
                    Err(error) => eprintln!("A run of {} does not count: {error}", rivals[place].kind.name()),
                }
            }
        }
        for (index, (name, goal)) in rows.iter().enumerate() {
            let medians: Vec<_> =
                figures.iter().map(|runs| middle(runs.iter().map(|run| run[index]))).collect();
            let best = medians[1..].iter().flatten().copied().reduce(f64::min);
            let ratio = goal.and(best).zip(medians[0]).map(|(best, own)| format!("{:.1}", best / own));
            let cells: Vec<_> = medians.into_iter().map(|it| it.map_or("failed".into(), cell)).collect();
            let goal = goal.map(|goal| goal.to_string()).unwrap_or_default();
            println!("| {name} | {} | {} | {goal} |", cells.join(" | "), ratio.unwrap_or_default());
        }
    }
    Ok(())
}

/// With three digits.
fn cell(value: f64) -> String {
    format!("{value:.*}", usize::from(value < 100.0) + usize::from(value < 10.0))
}

#[derive(Clone, Copy)]
struct Job {
    step: Step,
    steps: usize,
    copies: usize,
    /// Of each answer.
    delay: Duration,
    /// Between looks at the memory, which cost time.
    sample: Option<Duration>,
}

/// In bytes, milliseconds, seconds of CPU and mebibytes.
struct Outcome {
    first_size: f64,
    launch: f64,
    gaps: Vec<Duration>,
    cpu: f64,
    memory: f64,
}

impl Job {
    fn of(step: Step, steps: usize) -> Self {
        Self { step, steps, copies: 1, delay: Duration::ZERO, sample: None }
    }

    fn sampled(self, milliseconds: u64) -> Self {
        Self { sample: Some(Duration::from_millis(milliseconds)), ..self }
    }

    fn run(self, rival: &Rival) -> Result<Outcome> {
        let (kind, peak, before) = (rival.kind, Arc::new(AtomicU64::new(0)), Arc::new(processes(&[])));
        let look = {
            let (peak, before) = (peak.clone(), before.clone());
            move || {
                peak.fetch_max(processes(&before).into_iter().flat_map(memory_of).sum(), Ordering::Relaxed)
            }
        };
        let last_look = look.clone();
        let model = ScriptedModel::for_peer(move |request| match request.tool_results.len() {
            done if request.may_call() && done < self.steps => kind.call(self.step, done).after(self.delay),
            _ => {
                // However short the run, it is seen once.
                if self.sample.is_some() && self.copies == 1 {
                    last_look();
                }
                Answer::text("Done.").after(self.delay)
            }
        });
        let (mut command, (running, ended)) = (rival.command(model.address())?, mpsc::channel::<()>());
        let watcher = self.sample.map(|pause| {
            std::thread::spawn(move || {
                while ended.recv_timeout(pause) == Err(mpsc::RecvTimeoutError::Timeout) {
                    look();
                }
            })
        });
        let (cpu, started) = (cpu_since(&before), Instant::now());
        let children: Vec<_> = (0..self.copies).map(|_| command.spawn()).collect::<std::io::Result<_>>()?;
        let ends: Vec<_> = children.into_iter().map(|mut it| it.wait()).collect::<std::io::Result<_>>()?;
        let cpu = cpu_since(&before) - cpu;
        drop(running);
        watcher.map(std::thread::JoinHandle::join);
        for left in processes(&before).into_iter().filter_map(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process(left, Signal::KILL);
        }

        let requests: Vec<_> = model.requests().into_iter().filter(Request::may_call).collect();
        let is_done = |last: &Request| {
            last.tool_results
                .iter()
                .enumerate()
                .all(|(number, result)| result.contains(&self.step.proof(number)))
        };
        let wanted = self.copies * (self.steps + 1);
        let is_whole =
            model.violations().is_empty() && requests.len() == wanted && requests.last().is_some_and(is_done);
        if !is_whole || !ends.iter().all(|end| end.success()) {
            let (step, said) = (self.step, fs::read_to_string(rival.home.join("stderr"))?);
            let last = requests.last().and_then(|it| it.tool_results.last());
            return Err(format!(
                "{step:?}: {} of {wanted} requests; {last:.200?}; {said:.300}",
                requests.len()
            )
            .into());
        }
        let gaps = requests.windows(2).filter_map(|pair| Some(pair[1].received_at - pair[0].answered_at?));
        Ok(Outcome {
            first_size: requests[0].size as f64,
            launch: milliseconds(&[requests[0].received_at - started]),
            gaps: gaps.collect(),
            cpu: cpu as f64 / 100.0,
            memory: peak.load(Ordering::Relaxed) as f64 / 1024.0,
        })
    }
}

fn processes(except: &[u32]) -> Vec<u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(|id| !except.contains(id))
        .collect()
}

/// The ticks of all processes but these, whether they have ended or not.
fn cpu_since(these: &[u32]) -> u64 {
    let ended = these.iter().flat_map(|&id| ticks_of(id)).map(|ticks| ticks.of_children);
    ended
        .chain(processes(these).into_iter().flat_map(ticks_of).map(|ticks| ticks.own + ticks.of_children))
        .sum()
}
