//! Recording what a turn's own processes write, as the sandbox announces it.
//!
//! Before a path's first write, its state is saved (`hearing`, `log`). The change stays open until the
//! file is closed again; then its new state is read (`looking`), and both go into the database (`closing`). So nothing
//! that another process writes, even during the same command, counts as the turn's.

mod closing;
mod coverage;
mod git;
mod hearing;
mod links;
mod log;
mod looking;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, TryLockError, Weak};
use std::thread::Thread;
use std::time::{Duration, Instant, SystemTime};

use tenon_sandbox::{Pace, Write, Writer};

use self::coverage::Coverage;
use self::log::{Log, Position};
pub(super) use self::looking::Occasion;
use super::Error;
use super::area::Area;
use super::journal::{Cause, Change};
use super::large::LargeFiles;
use super::node::{Gap, Node, Stamp, Version, earliest_new_time, hash};
use super::slot::Slot;
use super::store::Store;
use crate::file_lock::FileLock;
use crate::lock;

/// How soon after a write it is first looked at.
const TICK: Duration = Duration::from_millis(5);

/// One for a session. Its sandboxes share it.
pub(crate) struct Witness {
    this: Weak<Self>,
    state: Mutex<Option<State>>,
    /// Held while changes are closed, and taken before `state`.
    store: Mutex<Option<Arc<Mutex<Store>>>>,
}

/// The latest turn that had an effect. What its processes write after its end is its own too.
struct State {
    /// Without one, nothing is saved, and only the names of changed files are learnt.
    keeping: Option<Keeping>,
    turn: i64,
    cause: Cause,
    /// Whose announcement is being heard.
    writer: Writer,
    began: SystemTime,
    /// How many commands and file tools have begun.
    effects: u64,
    /// The inodes of older files that were moved in from a place that is not covered.
    strays: HashSet<u64>,
    /// Those of the folders, treated as a whole, that the turn found and then moved.
    moved: HashSet<u64>,
    coverage: Coverage,
    names: links::Names,
    open: HashMap<OsString, Open>,
    closed: HashMap<OsString, Closed>,
    /// The large files that the turn found, which need a copy wherever it has moved them since.
    originals: HashSet<Version>,
    /// The folders that are treated as a whole and were written in, and those of them that the database lacks.
    entered: HashSet<(Arc<Path>, Gap)>,
    unnoted: Vec<(Arc<Path>, Gap)>,
    /// The new folders that have got a tool's mark, in which the database may still have files.
    marked: Vec<PathBuf>,
    /// Whether a process wrote without saying where, if the database does not know that yet.
    is_blind: bool,
    losses: BTreeSet<(PathBuf, Gap)>,
    failure: Option<Error>,
    /// The thread that closes changes while commands run, and whether it is in a long wait.
    closer: Option<(Thread, bool)>,
}

struct Keeping {
    log: Log,
    large: LargeFiles,
    /// From [`LargeFiles::hold`].
    hold: Option<FileLock>,
}

/// A path that a process has announced a write of.
#[derive(Clone)]
struct Open {
    before: Node,
    saved: Position,
    /// Why a folder there is treated as a whole.
    whole: Option<Gap>,
    /// What was there at the latest announcement. While it still is, that write may be yet to come.
    seen: Option<Stamp>,
    /// And at the first.
    first_seen: Option<Stamp>,
    announcements: u64,
    writer: Writer,
    /// Why the change is not simply the turn's.
    cause: Option<Cause>,
    announced_at: Instant,
    next_look: Instant,
    /// How often it was closed during this command. A file that is written again and again is read ever more rarely.
    closings: u32,
    /// The turn has not changed it before.
    is_first: bool,
    /// Whether an announced write would destroy it, and not only move it or change its mode.
    is_destroyed: bool,
    /// A file tool has it, and will say when it is done.
    is_a_tools: bool,
}

struct Closed {
    first: Node,
    last: Node,
    /// As [`Open::closings`], after the count of effects for which it holds.
    closings: (u64, u32),
}

/// Where a turn is recorded.
#[derive(Clone)]
pub(super) struct Record {
    pub store: Arc<Mutex<Store>>,
    pub turn: i64,
}

impl tenon_sandbox::Witness for Witness {
    fn before(&self, write: &Write, by: Writer, pace: Pace) -> io::Result<()> {
        let mut state = match self.state.try_lock() {
            Ok(state) => state,
            Err(TryLockError::Poisoned(state)) => state.into_inner(),
            Err(TryLockError::WouldBlock) => at_leisure(pace).map(|()| lock(&self.state))?,
        };
        let Some(state) = &mut *state else { return Ok(()) };
        state.writer = by;
        let heard = state.hear(write, pace);
        self.rouse_closer(state);
        if let Some(error) = heard.as_ref().err().filter(|error| error.kind() != ErrorKind::WouldBlock) {
            state.failure.get_or_insert_with(|| io::Error::new(error.kind(), error.to_string()).into());
        }
        heard
    }
}

impl Witness {
    pub(super) fn new() -> Arc<Self> {
        Arc::new_cyclic(|this| Self { this: this.clone(), state: None.into(), store: None.into() })
    }

    /// Closes what a dead Tenon left open in a session.
    pub(super) fn recover(slot: &Slot, store: &Store) -> Result<(), Error> {
        match slot.log().metadata() {
            Ok(log) if log.len() > 0 => open_log(slot, store).map(drop),
            _ => Ok(()),
        }
    }

    /// From now on, writes are this turn's. So are further ones to files that are still open.
    pub(super) fn begin(
        &self,
        area: Area,
        record: Option<(&Slot, Record)>,
        is_busy: bool,
    ) -> Result<(), Error> {
        self.close(Occasion::Turn { is_busy })?;
        let mut store = lock(&self.store);
        let mut state = lock(&self.state);
        let (mut keeping, open, closer) = match state.take() {
            Some(State { keeping, open, closer, .. }) => (keeping, open, closer),
            None => Default::default(),
        };
        if let (None, Some((slot, record))) = (&keeping, &record) {
            let store = lock(&record.store);
            let log =
                open_log(slot, &store)?.ok_or(Error::Damaged("another process records this session"))?;
            keeping = Some(Keeping { log, large: store.large(), hold: None });
        }
        let turn = record.as_ref().map_or(0, |(_, record)| record.turn);
        *store = record.map(|(_, record)| record.store);
        let (closed, originals, entered, unnoted, marked, losses) = Default::default();
        let state = state.insert(State {
            keeping,
            turn,
            cause: Cause::Turn,
            coverage: Coverage::new(area.into()),
            names: links::Names::default(),
            writer: Writer::default(),
            began: earliest_new_time(),
            effects: 0,
            strays: HashSet::new(),
            moved: HashSet::new(),
            open,
            closed,
            originals,
            entered,
            unnoted,
            marked,
            is_blind: false,
            losses,
            failure: None,
            closer,
        });
        state.take_over_open_files();
        Ok(())
    }

    /// Ends the turn, and gives the paths that it changed, each with its first and last state.
    pub(super) fn end(&self, is_busy: bool) -> (Vec<Change>, Result<(), Error>) {
        let closed = self.close(Occasion::Turn { is_busy });
        let mut store = lock(&self.store);
        let mut state = lock(&self.state);
        let changed = state.iter().flat_map(|state| &state.closed);
        let changed = changed
            .map(|(path, closed)| Change { path: path.into(), before: closed.first, after: closed.last })
            .collect();
        match &mut *state {
            Some(state) if is_busy => state.cause = Cause::Late,
            _ => (*store, *state) = (None, None),
        }
        (changed, closed)
    }

    /// Saves a file that a tool is about to change, wherever it lies, and notes the folders that it will
    /// have to make. The copy is durable when this returns.
    pub(super) fn before_tool(&self, path: &Path) -> Result<Vec<PathBuf>, Error> {
        let mut state = lock(&self.state);
        let Some(state) = &mut *state else { return Ok(Vec::new()) };
        state.writer = Writer::default();
        let paths = state.hear_tool(path)?;
        self.rouse_closer(state);
        if let Some(Keeping { log, .. }) = state.keeping.as_mut().filter(|it| it.log.needs_sync) {
            log.file.sync_data()?;
            log.needs_sync = false;
        }
        Ok(paths)
    }

    /// If the tool failed, as it does when the user has just saved the file, no change is its own.
    pub(super) fn after_tool(&self, paths: &[PathBuf], took_effect: bool) -> Result<(), Error> {
        self.close(if took_effect { Occasion::Tool(paths) } else { Occasion::ToolFailed(paths) })
    }

    /// Whether the running turn found nothing at the path, and last left this content there. Content that
    /// another path had before the turn was only moved.
    pub(super) fn saw_made(&self, path: &Path, content: &[u8]) -> bool {
        let state = lock(&self.state);
        let Some(running) = state.as_ref().filter(|state| matches!(state.cause, Cause::Turn)) else {
            return false;
        };
        let held = Some(hash(content));
        let closed = running.closed.get(path.as_os_str());
        closed.is_some_and(|it| it.first == Node::Absent && it.last.content() == held)
            && (content.is_empty() || running.closed.values().all(|it| it.first.content() != held))
    }

    /// Called before each command and file tool.
    pub(super) fn next_effect(&self) {
        // A busy witness only goes on waiting longer for a file that a job writes again and again.
        if let Ok(mut state) = self.state.try_lock() {
            state.iter_mut().for_each(|state| state.effects += 1);
        }
    }

    /// Whether there is nothing to close or to report. It does not block.
    pub(super) fn is_quiet(&self) -> bool {
        let is_quiet = |state: &State| state.is_done() && state.losses.is_empty() && state.failure.is_none();
        self.store.try_lock().is_ok()
            && self.state.try_lock().is_ok_and(|state| state.as_ref().is_none_or(is_quiet))
    }

    /// What has been changed or removed without a copy, since the last time that this was asked.
    pub(super) fn take_losses(&self) -> BTreeSet<(PathBuf, Gap)> {
        lock(&self.state).as_mut().map(|state| std::mem::take(&mut state.losses)).unwrap_or_default()
    }

    pub(super) fn take_failure(&self) -> Option<Error> {
        lock(&self.state).as_mut()?.failure.take()
    }

    /// Without the thread, changes are closed when their command ends.
    fn rouse_closer(&self, state: &mut State) {
        let is_done = state.is_done();
        match &mut state.closer {
            Some((thread, is_asleep)) => {
                if std::mem::take(is_asleep) {
                    thread.unpark();
                }
            }
            None if is_done => {}
            None => {
                let this = self.this.clone();
                let started = std::thread::Builder::new().spawn(move || closing::keep_closing(&this));
                state.closer = started.ok().map(|started| (started.thread().clone(), false));
            }
        }
    }
}

impl State {
    fn is_done(&self) -> bool {
        self.open.is_empty() && self.unnoted.is_empty() && self.marked.is_empty() && !self.is_blind
    }
}

/// Has a call that must be answered at once asked again.
fn at_leisure(pace: Pace) -> io::Result<()> {
    if pace == Pace::AtOnce { Err(ErrorKind::WouldBlock.into()) } else { Ok(()) }
}

fn open_log(slot: &Slot, store: &Store) -> Result<Option<Log>, Error> {
    let transaction = store.write(&Default::default())?;
    let Some(mut log) = Log::open(&slot.log(), store)? else { return Ok(None) };
    transaction.commit()?;
    if !log.is_empty() {
        store.make_durable()?;
        log.clear()?;
    }
    Ok(Some(log))
}
