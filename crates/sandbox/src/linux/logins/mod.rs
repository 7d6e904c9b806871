//! Lends the user's logins to a program, whose commands must not write in the user's folders.
//!
//! A refresh token works once. So the program has a copy, which the supervisor keeps the same as the user's
//! file, and it renews only while the supervisor holds the lock that other sandboxes take, as do the user's
//! own sessions if they take any: lock, update the copy, let the program through, save what it wrote, unlock.

mod gate;
mod home;
mod locks;
mod merge;
mod mirror;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use self::gate::Gate;
use self::home::Home;
use self::locks::Held;
use self::mirror::{Mirror, Outcome};
use super::read;
use crate::renewal::{self, ANNOUNCEMENT, Delay, LONGEST_RENEWAL, is_busy, wait_until};
use crate::{AgentHome, Context, Login, RenewsOn};

/// The files are polled, since no event tells of a change from another machine to a shared home folder.
const PERIOD: Duration = Duration::from_millis(50);
const LAST_TRIES: Duration = Duration::from_secs(2);

/// Dropping it saves what is left to save, and removes the copies.
pub struct Logins {
    home: PathBuf,
    thread: Option<(Sender<()>, JoinHandle<()>)>,
}

struct LoginCopies {
    mirror: Mirror,
    gate: Box<dyn Gate>,
    renewal: Option<Renewal>,
}

struct Renewal {
    locks: Vec<Held>,
    /// Puts off the end of the sandbox.
    under_way: Option<File>,
    started: Instant,
    is_passed: bool,
}

impl Logins {
    /// Returns once the copies are in place. No command may be running.
    pub fn lend(agent_home: &AgentHome, project: &[PathBuf]) -> io::Result<Self> {
        let home = Home::open(&agent_home.home).context(agent_home.home.display())?;
        // A link in the project may be a command's work.
        let is_in_project = |source: &Path| {
            let mut real = source.ancestors().filter_map(|above| above.canonicalize().ok());
            real.any(|path| project.iter().any(|folder| path.starts_with(folder)))
        };
        let logins = agent_home.logins.iter().filter(|login| !is_in_project(&login.file.source));
        let mut lenders =
            logins.map(|login| LoginCopies::new(&home, login)).collect::<io::Result<Vec<_>>>()?;
        home.remove(ANNOUNCEMENT);
        let (stop, stopped) = mpsc::channel();
        let thread = thread::Builder::new().spawn(move || {
            while stopped.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
                let bytes = home.entry(ANNOUNCEMENT).ok().and_then(|file| read(&file.path(), mirror::LIMIT));
                let announced =
                    bytes.and_then(|bytes| serde_json::from_slice::<(PathBuf, RenewsOn)>(&bytes).ok());
                for lender in &mut lenders {
                    let own = announced.iter().filter(|(place, _)| *place == lender.mirror.login.file.place);
                    own.for_each(|(_, renews_on)| lender.gate.note_announcement(renews_on));
                    lender.step(&home);
                }
                announced.inspect(|_| home.remove(ANNOUNCEMENT));
            }
            lenders.into_iter().for_each(|lender| lender.finish(&home));
        })?;
        Ok(Self { home: agent_home.home.clone(), thread: Some((stop, thread)) })
    }

    /// Blocks while a renewal is under way. None starts while the result is kept.
    pub fn await_renewals(&self) -> Option<File> {
        Delay::new(&self.home, None).wait()
    }
}

impl Drop for Logins {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl LoginCopies {
    fn new(home: &Home, login: &Login) -> io::Result<Self> {
        let source = &login.file.source;
        if source.metadata().is_ok_and(|file| file.len() > mirror::LIMIT) {
            let path = source.display();
            let limit = mirror::LIMIT >> 20;
            return Err(io::Error::other(format!("the login {path} is larger than {limit} MiB")));
        }
        let mirror = Mirror::new(home, login.clone());
        let gate = gate::of(home, login);
        let mut lender = Self { mirror, gate, renewal: None };
        lender.step(home);
        Ok(lender)
    }

    /// It never waits for a renewal, the program's or another's.
    fn step(&mut self, home: &Home) {
        if let Some(renewal) = &mut self.renewal {
            let since = renewal.started.elapsed();
            // In this order, so that all that it wrote before it finished is saved before the lock is given up.
            renewal.is_passed = renewal.is_passed || self.gate.is_passed(home, &self.mirror, since);
            let is_saved = self.mirror.update(home, None) != Outcome::Pending;
            renewal.locks.iter().for_each(Held::touch);
            renewal.under_way.take_if(|_| since > renewal::LONGEST_DELAY);
            if since > LONGEST_RENEWAL {
                self.gate.give_up(&self.mirror);
            } else if !(renewal.is_passed && is_saved) {
                return;
            }
            self.renewal = None;
        }
        if self.is_wanted(home) {
            self.renewal = self.begin(home);
        }
    }

    fn is_wanted(&mut self, home: &Home) -> bool {
        let outcome = self.mirror.update(home, self.gate.lease());
        if outcome == Outcome::Updated {
            self.gate.note_update();
        }
        self.gate.is_wanted(home, &self.mirror) && outcome != Outcome::Pending
    }

    fn begin(&mut self, home: &Home) -> Option<Renewal> {
        let locks = Held::for_renewal(&self.mirror.login)?;
        let under_way = home.file(renewal::UNDER_WAY).ok();
        let is_ending = under_way.as_ref().is_some_and(|file| is_busy(file.try_lock_shared()));
        // Whoever had the lock may have renewed it.
        (!is_ending && self.is_wanted(home)).then(|| {
            self.gate.open(home, &self.mirror);
            Renewal { locks, under_way, started: Instant::now(), is_passed: false }
        })
    }

    /// What cannot be saved stays, for the next sandbox in this agent's home.
    fn finish(mut self, home: &Home) {
        drop(self.gate);
        if wait_until(LAST_TRIES, || self.mirror.update(home, None) != Outcome::Pending) {
            self.mirror.remove(home);
        }
    }
}
