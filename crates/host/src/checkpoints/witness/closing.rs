//! Putting finished changes into the database.
//!
//! Doing that while the command still runs keeps a later save by the user out of the change, and leaves
//! little to do at the command's end.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Weak;
use std::time::{Duration, Instant};

use rustix::fs;
use tenon_types::log::OrWarn;

use super::looking::{Looked, Looker, Occasion};
use super::{Closed, Keeping, Open, State, TICK, Witness, log};
use crate::checkpoints::Error;
use crate::checkpoints::journal::Change;
use crate::checkpoints::large::Fate;
use crate::checkpoints::node::{Found, Gap, Node};
use crate::checkpoints::store::Store;
use crate::lock;

/// While commands write many files, small transactions would slow them down.
const BUSY_TICK: Duration = Duration::from_millis(40);
const MANY_PATHS: usize = 32;
/// The longest wait between two ticks, which also bounds the time of a crash.
const LONGEST_TICK: Duration = Duration::from_millis(500);
/// Bounds the memory and the length of a transaction.
const BATCH_BYTES: usize = 16 << 20;
const BATCH_PATHS: usize = 2000;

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
        let next = state.open.values().map(|open| open.next_look).min();
        wait = next.map_or(TICK, |next| next.saturating_duration_since(now)).clamp(TICK, LONGEST_TICK);
        state.closer.iter_mut().for_each(|(_, is_asleep)| *is_asleep = wait > TICK);
    }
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
        let mut due = due.into_iter().peekable();
        let mut looker = Looker::new(&area);
        loop {
            let mut batch = Vec::new();
            let mut bytes = 0;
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
        let entered = std::mem::take(&mut state.unnoted);
        let marked = std::mem::take(&mut state.marked);
        let is_blind = std::mem::take(&mut state.is_blind);
        let (Some(store), Some(Keeping { log, .. })) = (store, &state.keeping) else { return Ok(()) };
        let turn = state.turn;
        let cause = state.cause;
        let file = log.file.clone();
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
    fn due(&self, occasion: Occasion) -> Vec<(OsString, Open)> {
        let now = Instant::now();
        let due = self.open.iter().filter_map(|(path, open)| {
            let is_due = match occasion {
                Occasion::Tick => open.next_look <= now && !open.is_a_tools,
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
            if is_current {
                open.next_look = Instant::now() + open.announced_at.elapsed().clamp(TICK, LONGEST_TICK);
            }
            open.is_a_tools &= matches!(occasion, Occasion::Tick);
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
            self.begin(path, fs::lstat(path).ok().as_ref(), Fate::Stays, looked.whole)
                .or_warn("follow an open file");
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
