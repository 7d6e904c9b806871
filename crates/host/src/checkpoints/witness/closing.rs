//! Finding that a write is over, and putting the change into the database.
//!
//! The kernel announces no end of a write. One is over when the file differs from what it was at the
//! announcement, and nobody has it open for writing. Looking for that while the command still runs keeps a
//! later save by the user out of the change, and leaves little to do at the command's end.

use std::cell::LazyCell;
use std::ffi::OsString;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Weak;
use std::time::{Duration, Instant};

use rustix::fs::{self, AtFlags, OFlags};

use super::{Closed, Keeping, Open, State, Witness, log};
use crate::checkpoints::Error;
use crate::checkpoints::area::Area;
use crate::checkpoints::journal::{Cause, Change};
use crate::checkpoints::large::Fate;
use crate::checkpoints::node::{self, Found, Gap, Node, Stamp, Terms, is_gone};
use crate::checkpoints::store::Store;
use crate::files::place::open_file;
use crate::lock;

const TICK: Duration = Duration::from_millis(5);
/// While commands write many files, small transactions would slow them down.
const BUSY_TICK: Duration = Duration::from_millis(40);
const MANY_PATHS: usize = 32;
/// The longest wait between two ticks, which also bounds the time of a crash.
const LONGEST_TICK: Duration = Duration::from_millis(500);
/// A write that has not shown after this long has failed, or changed nothing.
const PATIENCE: Duration = Duration::from_secs(2);
/// Bounds the memory and the length of a transaction.
const BATCH_BYTES: usize = 16 << 20;
const BATCH_PATHS: usize = 2000;

/// `is_busy` says whether any process of the session is left.
#[derive(Clone, Copy)]
pub(in crate::checkpoints) enum Occasion<'a> {
    /// Closes the changes that are over.
    Tick,
    /// The same without delay; with no process left, all.
    Command {
        is_busy: bool,
    },
    /// Closes all, and opens those again that are not over.
    Turn {
        is_busy: bool,
    },
    Tool(&'a [PathBuf]),
    /// Drops the changes that were opened for it.
    ToolFailed(&'a [PathBuf]),
}

/// The work of the closer's thread. It ends when nothing is open.
pub(super) fn keep_closing(witness: &Weak<Witness>) {
    let mut wait = TICK;
    loop {
        std::thread::park_timeout(wait);
        let Some(witness) = witness.upgrade() else { return };
        if lock(&witness.state).as_ref().is_some_and(|state| state.open.len() > MANY_PATHS) {
            std::thread::sleep(BUSY_TICK);
        }
        let closed = witness.close(Occasion::Tick);
        let mut state = lock(&witness.state);
        let Some(state) = &mut *state else { return };
        if state.is_done() || closed.is_err() {
            state.closer = None;
            state.failure = state.failure.take().or(closed.err());
            return;
        }
        let now = Instant::now();
        let next = state.open.values().map(|open| open.times.map_or(now, |(_, next)| next)).min();
        wait = next.map_or(TICK, |next| next.saturating_duration_since(now)).clamp(TICK, LONGEST_TICK);
        state.closer.iter_mut().for_each(|(_, is_asleep)| *is_asleep = wait > TICK);
    }
}

/// A change that was looked at.
struct Looked {
    path: OsString,
    open: Open,
    /// `None` if it stays open.
    after: Option<Found>,
    is_over: bool,
}

impl Witness {
    pub(in crate::checkpoints) fn close(&self, occasion: Occasion) -> Result<(), Error> {
        let store = lock(&self.store);
        let Some((area, mut due, file)) = lock(&self.state).as_mut().map(|state| {
            let log = state
                .keeping
                .as_mut()
                .map(|it| (it.log.file.clone(), std::mem::take(&mut it.log.needs_sync)));
            (state.coverage.area.clone(), state.due(occasion), log)
        }) else {
            return Ok(());
        };
        if let (Occasion::Tick, Some((file, needs_sync))) = (occasion, &file) {
            log::beat(file);
            needs_sync.then(|| file.sync_data()).transpose()?;
        }
        // Neighbours share the way to their folder.
        due.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let (mut due, mut looker) = (due.into_iter().peekable(), Looker { area: &area, folder: None });
        loop {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while bytes < BATCH_BYTES
                && batch.len() < BATCH_PATHS
                && let Some((path, open)) = due.next()
            {
                let looked = looker.look(path, open, occasion);
                bytes += looked.after.as_ref().map_or(0, |after| after.bytes.len());
                batch.push(looked);
            }
            self.commit(batch, occasion, store.as_ref().map(|store| lock(store)).as_deref())?;
            if due.peek().is_none() {
                return Ok(());
            }
        }
    }

    fn commit(&self, mut batch: Vec<Looked>, occasion: Occasion, store: Option<&Store>) -> Result<(), Error> {
        let mut guard = lock(&self.state);
        let Some(state) = &mut *guard else { return Ok(()) };
        batch.retain_mut(|looked| state.end(looked, occasion));
        let folders = (std::mem::take(&mut state.unnoted), std::mem::take(&mut state.marked));
        let ((entered, marked), is_blind) = (folders, std::mem::take(&mut state.is_blind));
        let (Some(store), Some(Keeping { log, .. })) = (store, &state.keeping) else { return Ok(()) };
        let (turn, cause, file) = (state.turn, state.cause, log.file.clone());
        drop(guard);
        let changes = batch
            .iter()
            .filter_map(|it| Some((it, it.after.as_ref().filter(|after| after.node != it.open.before)?)));
        let write = || {
            marked.iter().try_for_each(|folder| store.forget_inside(turn, folder))?;
            for (Looked { path, open, .. }, after) in changes.clone() {
                let before = store.keep(&Found {
                    node: open.before,
                    bytes: open.saved.content(&file)?,
                    changed: 0,
                })?;
                let change = Change { path: path.into(), before, after: store.keep(after)? };
                let note = if open.is_first { Store::append } else { Store::note };
                note(store, turn, open.cause.unwrap_or(cause), &change)?;
            }
            entered.iter().try_for_each(|(folder, kind)| store.note_inside(turn, folder, *kind))?;
            if is_blind { store.uncover(turn, None) } else { Ok(()) }
        };
        let has_news =
            changes.clone().next().is_some() || !entered.is_empty() || !marked.is_empty() || is_blind;
        let mut written = if has_news { store.in_transaction(write) } else { Ok(()) };
        // The log is about to give up its copies.
        if changes.clone().any(|(it, _)| it.open.before != Node::Absent) {
            written = written.and_then(|()| store.make_durable());
        }
        let mut guard = lock(&self.state);
        let Some(State { keeping: Some(Keeping { log, hold, .. }), open, .. }) = &mut *guard else {
            return written;
        };
        log.is_ahead |= written.is_err();
        written?;
        if open.is_empty() && !log.is_ahead {
            *hold = None;
            return Ok(log.clear()?);
        }
        Ok(log.finish(batch.iter().map(|looked| looked.open.saved))?)
    }
}

impl State {
    /// The changes to look at.
    fn due(&mut self, occasion: Occasion) -> Vec<(OsString, Open)> {
        let now = Instant::now();
        let due = self.open.iter_mut().filter_map(|(path, open)| {
            let (_, next) =
                *open.times.get_or_insert_with(|| (now, now + TICK * 2_u32.pow(open.closings.min(9))));
            let is_due = match occasion {
                Occasion::Tick => next <= now && !open.is_a_tools,
                Occasion::Command { .. } | Occasion::Turn { .. } => true,
                Occasion::Tool(paths) => paths.iter().any(|it| it == path),
                Occasion::ToolFailed(paths) => open.is_a_tools && paths.iter().any(|it| it == path),
            };
            is_due.then(|| (path.clone(), open.clone()))
        });
        due.collect()
    }

    /// Ends a change, unless it is to stay open or was announced again meanwhile.
    fn end(
        &mut self,
        Looked { path, open: looked, after, is_over }: &mut Looked,
        occasion: Occasion,
    ) -> bool {
        let Some(open) = self.open.get_mut(path) else { return false };
        let is_current = open.announcements == looked.announcements;
        let Some(last) = after.as_ref().map(|after| after.node).filter(|_| is_current) else {
            let now = Instant::now();
            let later = |(since, _): (Instant, _)| (since, now + (now - since).clamp(TICK, LONGEST_TICK));
            (open.times, open.is_a_tools) =
                (open.times.map(later), open.is_a_tools && matches!(occasion, Occasion::Tick));
            return false;
        };
        self.open.remove(path);
        let first = looked.before;
        let is_original = self.closed.get(path).is_none_or(|closed| closed.last != first);
        let closed = self.closed.entry(path.clone()).or_insert(Closed { first, last, closings: (0, 0) });
        (closed.last, closed.closings) = (last, (self.effects, looked.closings.saturating_add(1)));
        let path = Path::new(path);
        if is_original
            && last != first
            && let Some(why) = self.loss(first, last, looked)
        {
            self.losses.insert((path.into(), why));
        }
        if !*is_over {
            self.writer = looked.writer;
            // If it cannot be opened again, the rest of the write is taken for someone else's.
            let _ = self.begin(path, fs::lstat(path).ok().as_ref(), Fate::Stays, looked.whole);
        }
        true
    }

    /// Why what was there cannot come back.
    fn loss(&self, before: Node, after: Node, open: &Open) -> Option<Gap> {
        let large = &self.keeping.as_ref()?.large;
        match before {
            _ if !open.is_destroyed => None,
            Node::Large { version, .. } => {
                (!large.has(version) && after.version() != Some(version)).then_some(Gap::Uncopied)
            }
            _ => before.gap().filter(|why| !matches!(why, Gap::Cache | Gap::Special)),
        }
    }
}

struct Looker<'a> {
    area: &'a Area,
    /// The last one that was opened, or `None` for one that is gone.
    folder: Option<(PathBuf, Option<OwnedFd>)>,
}

impl Looker<'_> {
    fn look(&mut self, path: OsString, open: Open, occasion: Occasion) -> Looked {
        let (after, is_over) = match occasion {
            Occasion::ToolFailed(_) => (Some(Found { node: open.before, ..Found::ABSENT }), true),
            _ => self.try_look(path.as_ref(), &open, occasion).unwrap_or_else(|_| {
                // A folder on the way has been closed to Tenon.
                let node = Node::Unsaved { why: Gap::Unreadable, mark: Some(0) };
                (Some(Found { node, ..Found::ABSENT }).filter(|_| !matches!(occasion, Occasion::Tick)), true)
            }),
        };
        Looked { path, open, after, is_over }
    }

    fn try_look(
        &mut self,
        path: &Path,
        open: &Open,
        occasion: Occasion,
    ) -> std::io::Result<(Option<Found>, bool)> {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return Ok((None, true)) };
        let is_top = self.area.tops().any(|top| top.as_os_str() == path.as_os_str());
        if !is_top && self.folder.as_ref().is_none_or(|(last, _)| last.as_os_str() != folder.as_os_str()) {
            let dir = match self.area.folder(folder) {
                Err(error) if is_gone(&error) => None,
                dir => Some(dir?),
            };
            self.folder = Some((folder.into(), dir));
        }
        let dir = self.folder.as_ref().and_then(|(_, dir)| dir.as_ref()).filter(|_| !is_top);
        let stat = match dir {
            Some(dir) => fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW).ok(),
            None => is_top.then(|| fs::lstat(path).ok()).flatten(),
        };
        let file = LazyCell::new(|| {
            let dir = dir.filter(|_| stat.as_ref().is_some_and(|stat| node::kind(stat).is_file()));
            dir.map(|dir| open_file(dir, name, OFlags::RDONLY).map(|(file, _)| file).ok())
        });
        let is_over = || {
            let is_new = open.times.is_none_or(|(since, _)| since.elapsed() < PATIENCE);
            // A large file is known by its time, which a program may yet set after closing it.
            let is_large = stat.as_ref().is_some_and(|stat| stat.st_size > node::SMALL_FILE as i64);
            let is_ticking = matches!(occasion, Occasion::Tick);
            if is_new
                && (stat.as_ref().map(Stamp::of) == open.seen || is_large && is_ticking)
                && !open.writer.has_ended()
            {
                return false;
            }
            // The other program may keep it open for good.
            if open.cause == Some(Cause::Shared) && open.writer.has_ended() {
                return true;
            }
            let is_written = |file: &Option<File>| tenon_sandbox::is_being_written(file.as_ref()?);
            file.as_ref().is_none_or(|file| !is_written(file).unwrap_or(is_ticking))
        };
        let (is_over, is_closed) = match occasion {
            Occasion::Tick | Occasion::Command { is_busy: true } => (is_over(), false),
            Occasion::Turn { is_busy: true } => (is_over(), true),
            _ => (true, true),
        };
        if !is_over && !is_closed {
            return Ok((None, false));
        }
        if let Some(Some(file)) = &*file {
            let metadata = file.metadata()?;
            // A large file is known by its size and time, so one of them must show the write.
            if let (Some(stat), Some(first)) = (&stat, open.first_seen)
                && open.is_destroyed
                && open.before.version().is_some()
                && Stamp::of(stat).hides_a_write_since(first)
            {
                let _ =
                    metadata.modified().and_then(|time| file.set_modified(time + Duration::from_nanos(1)));
            } else if metadata.len() <= node::SMALL_FILE as u64 {
                return Ok((Some(Found::of_file(file, &metadata)?), is_over));
            }
        }
        let found = match dir {
            Some(dir) => Found::at(dir, name, Terms::witnessed(open.whole))?,
            None if is_top => self.area.look(path, Terms::witnessed(None))?,
            None => Found::ABSENT,
        };
        Ok((Some(found), is_over))
    }
}
