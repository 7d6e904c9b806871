//! One trial: Tenon's commands, and the harm that comes to its processes meanwhile.

use std::ops::AddAssign;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use super::gate::{self, Arrival, Gate, Point};
use super::ledger::{self, Ledger};
use super::process::Process;
use super::trouble::{Present, Trouble};
use super::weather::Mishap;
use crate::ScriptedModel;
use crate::limits::Machine;
use crate::world::{Ran, Running, World};

/// How long a command may go on without a failpoint, and a process may take to end.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub enum Harm {
    None,
    /// SIGKILL for the process that comes to this point.
    Kill(Point),
    /// SIGKILL for each of the first processes that open the store, at a random time up to `within` later.
    Kills {
        seed: u64,
        most: usize,
        within: Duration,
    },
    /// It begins at this point, and is mended once Tenon has reported it.
    Trouble(Trouble, Point),
    /// A fifth of the model's requests meet one of these.
    Weather {
        seed: u64,
        mishaps: &'static [Mishap],
    },
}

impl Harm {
    pub fn point(&self) -> Option<&Point> {
        if let Self::Kill(point) | Self::Trouble(_, point) = self { Some(point) } else { None }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Figures {
    /// The failpoints in the order in which they were passed.
    pub points: Vec<Point>,
    pub kills: usize,
    /// The troubles that began, and those of them that stopped the job with an error.
    pub troubles: usize,
    pub errors: usize,
    /// The calls whose outcome was recorded as unknown.
    pub unknown: usize,
    pub events: usize,
    pub requests: usize,
    pub spoilt_requests: usize,
}

impl AddAssign for Figures {
    fn add_assign(&mut self, other: Self) {
        self.kills += other.kills;
        self.troubles += other.troubles;
        self.errors += other.errors;
        self.unknown += other.unknown;
        self.events += other.events;
        self.requests += other.requests;
        self.spoilt_requests += other.spoilt_requests;
    }
}

enum TrialEvent {
    Arrived(Arrival),
    Ended(Ran),
}

impl From<Arrival> for TrialEvent {
    fn from(arrival: Arrival) -> Self {
        Self::Arrived(arrival)
    }
}

pub(super) struct Trial {
    pub world: World,
    pub model: ScriptedModel,
    /// All that the store is known to have held.
    pub ledger: Ledger,
    harm: Harm,
    pub figures: Figures,
    gate: Gate,
    post: Sender<TrialEvent>,
    news: Receiver<TrialEvent>,
    rng: fastrand::Rng,
    /// The processes that have come to a failpoint, the newest last.
    seen: Vec<Process>,
    /// What killed processes had started.
    orphans: Vec<Process>,
    /// When the newest process is to be killed.
    alarm: Option<Instant>,
    present: Option<(Trouble, Present)>,
    /// The commands and the harm so far, for the report of a failure.
    transcript: String,
}

impl Trial {
    pub fn new(name: &str, world: World, model: ScriptedModel, harm: Harm, seed: u64) -> Self {
        let (post, news) = mpsc::channel();
        let (ledger, figures, seen, orphans, alarm, present) = Default::default();
        let transcript = format!("{name}, {harm:?}\n");
        let gate = Gate::open(post.clone());

        let rng = fastrand::Rng::with_seed(seed);
        Self {
            world,
            model,
            ledger,
            harm,
            figures,
            gate,
            post,
            news,
            rng,
            seen,
            orphans,
            alarm,
            present,
            transcript,
        }
    }

    /// Runs a command to its end, and lets each of Tenon's processes past its failpoints meanwhile.
    pub fn tenon(&mut self, arguments: &[&str]) -> Ran {
        // A write beyond a limit is to fail, and not to end the process.
        let mut command = self.world.program("sh");
        command.args(["-c", r#"trap '' XFSZ; exec "$0" "$@""#]).arg(&self.world.binary).args(arguments);
        command.env(gate::VARIABLE, self.gate.socket());
        let is_read_only = matches!(self.harm, Harm::Trouble(Trouble::ReadOnlyHome, _));
        let machine = if is_read_only { Machine::WithoutOverride } else { Machine::Unchanged };
        let running = machine.run(|| Running::start(&mut command));
        let post = self.post.clone();
        thread::spawn(move || drop(post.send(TrialEvent::Ended(running.finish()))));
        self.transcript += &format!("$ tenon {}\n", arguments.join(" "));
        loop {
            let wait = self.alarm.map_or(PATIENCE, |alarm| alarm.saturating_duration_since(Instant::now()));
            match self.news.recv_timeout(wait) {
                Ok(TrialEvent::Arrived(arrival)) => self.admit(arrival),
                Ok(TrialEvent::Ended(ran)) => {
                    let said = format!("{}{}", ran.err, ran.out);
                    let last = said.floor_char_boundary(said.len().saturating_sub(1200));
                    self.transcript += &format!("{}\nexit: {:?}\n", said[last..].trim_end(), ran.code);
                    return ran;
                }
                Err(_) if self.alarm.take().is_some() => self.kill(self.seen.len() - 1),
                Err(_) => panic!("the command hangs"),
            }
        }
    }

    fn admit(&mut self, arrival: Arrival) {
        let Arrival { name, process, .. } = &arrival;
        if !process.is_alive() {
            return;
        }
        let hit = self.figures.points.iter().filter(|point| point.name == *name).count() + 1;
        let point = Point { name: name.clone(), hit };
        let known = self.seen.iter().rposition(|known| known.id == process.id && known.is_alive());
        if known.is_none() {
            let Some(new) = Process::find(process.id.as_raw_pid()) else { return };
            self.seen.push(new);
        }
        let index = known.unwrap_or(self.seen.len() - 1);
        self.figures.points.push(point.clone());
        match self.harm.clone() {
            Harm::Kill(at) if at == point => self.kill(index),
            Harm::Kills { most, within, .. } if known.is_none() && self.figures.kills < most => {
                self.alarm = Some(Instant::now() + within.mul_f64(self.rng.f64()));
            }
            Harm::Trouble(trouble, at) if at == point => {
                if trouble.needs_restart() {
                    self.kill(index);
                    // One of them may still be writing to the home.
                    self.require_ended(&self.orphans);
                }
                self.transcript += &format!("({trouble:?} begins)\n");
                self.figures.troubles += 1;
                self.present = Some((trouble, trouble.begin(&self.world)));
            }
            _ => {}
        }
        if let Some((_, present)) = &mut self.present {
            present.meet(process);
        }
    }

    /// The next process cannot open the store before this returns, so it is audited as the kill left it.
    fn kill(&mut self, index: usize) {
        self.ledger.advance(Ledger::glance(&self.world.state));
        self.orphans.extend(self.seen[index].descendants());
        if self.seen[index].kill() {
            self.figures.kills += 1;
            self.transcript += &format!("(killed after {})\n", self.figures.points.last().unwrap());
            self.check(Ledger::audit);
        }
    }

    /// Reads the store, and holds it against all that has been stored, done or told to the model.
    fn check(&mut self, read: fn(&std::path::Path) -> Ledger) {
        let marks = [&self.world.project, &self.world.state.join("work")].map(|top| ledger::marks(top));
        let requests = self.model.requests();
        self.ledger.advance(read(&self.world.state));
        self.ledger.require_intents(&marks.concat());
        self.ledger.require_results(&requests);
    }

    /// If a command has failed because of the trouble, it must have said so. The trouble is then mended.
    pub fn mend_after(&mut self, ran: &Ran) -> bool {
        let Some(&(trouble, _)) = self.present.as_ref().filter(|_| ran.code.is_some()) else { return false };
        // A task that needs the user ends with where it stands, and all else with an error.
        let said =
            format!("\n{}", ran.err).rsplit_once("\nerror: ").map_or(ran.out.clone(), |it| it.1.into());
        for (words, part) in trouble.words().into_iter().zip(["cause", "next step"]) {
            assert!(words.iter().any(|word| said.contains(word)), "the error does not name the {part}");
        }
        assert_eq!(ran.code, Some(1));
        self.figures.errors += 1;
        self.mend();
        true
    }

    fn mend(&mut self) {
        if let Some((_, present)) = self.present.take() {
            self.transcript += "(mended)\n";
            present.mend();
            self.check(Ledger::glance);
        }
    }

    pub fn had_trouble(&self) -> bool {
        self.figures.troubles > 0
    }

    /// From now on, no harm is done.
    pub fn relent(&mut self) {
        (self.harm, self.alarm) = (Harm::None, None);
        self.mend();
    }

    /// Once Tenon's last process has been told to end: none may be left, and the store must verify.
    pub fn close(&mut self) {
        self.require_ended(&self.orphans);
        self.require_ended(&Process::all_in(self.world.folder.path()));
        self.check(Ledger::audit);
        for session in self.ledger.sessions() {
            self.world.ok(&["sessions", "verify", session]);
        }
    }

    fn require_ended(&self, processes: &[Process]) {
        processes.iter().for_each(|it| assert!(it.ends_within(PATIENCE), "{} is left", it.describe()));
    }
}

impl Drop for Trial {
    #[expect(clippy::print_stderr, reason = "it goes with the panic's message")]
    fn drop(&mut self) {
        if thread::panicking() {
            self.seen.iter().for_each(|process| _ = process.kill());
            self.present
                .take_if(|(trouble, _)| *trouble == Trouble::FullDisk)
                .into_iter()
                .for_each(|it| it.1.mend());
            // Or the command that follows a task would start Controller after Controller.
            let _ = std::fs::rename(&self.world.state, self.world.state.with_extension("failed"));
            let _ = std::fs::write(&self.world.state, "");
            self.world.folder.disable_cleanup(true);
            eprintln!("{}Its files are in {:?}.", self.transcript, self.world.folder.path());
        }
    }
}
