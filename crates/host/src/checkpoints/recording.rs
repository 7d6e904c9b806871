//! One running turn, from its first effect on: its snapshot, and whose each change is. All of it blocks.
//!
//! The tree is brought up to date before and after each effect. What differs before one is someone else's,
//! and is saved as the state to go back to; what differs after a command is the turn's.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tenon_types::{CancellationToken, SessionId, TurnId};

use super::area::Area;
use super::journal::Cause;
use super::node::{Gap, Node, TICK, Time};
use super::slot::{Held, Marker, Slot};
use super::store::Store;
use super::tree::{Change, Tree};
use super::watch::{News, Watcher};
use super::{Error, crash, show};

/// Whose checkpoints they are, and where they go.
pub(super) struct Owner {
    pub state_dir: PathBuf,
    pub session: SessionId,
}

pub(super) struct Recording {
    area: Area,
    /// The snapshot, or the limit that the tree is over.
    tree: Result<Tree, &'static str>,
    /// Without one, nothing is saved, and only the names of changed files are learnt.
    log: Option<Log>,
    /// The first and the last state of what the turn changed.
    changed: BTreeMap<PathBuf, (Node, Node)>,
    /// No file that it makes has an earlier time.
    began: SystemTime,
    /// When its commands ran.
    pub spans: Vec<Range<Time>>,
    /// Whether processes that the turn started may still be running.
    pub lingers: bool,
    /// For the user, and not yet delivered.
    pub warnings: Vec<String>,
}

struct Log {
    store: Store,
    held: Held,
    turn: i64,
}

impl Recording {
    /// Takes the snapshot, and returns once it is durable.
    pub fn start(
        mut area: Area,
        owner: Option<(&Owner, &TurnId)>,
        cancel: &CancellationToken,
    ) -> Result<Self, Error> {
        let mut warnings = Vec::new();
        let mut recording = Self::try_start(&area, owner, area.extra_dirs.is_empty(), cancel);
        if let Err(Error::TooLarge(limit)) = recording {
            area.left_out.extend(area.extra_dirs.clone());
            recording = Self::try_start(&area, owner, true, cancel);
            warnings.push(format!(
                "Undo cannot revert what commands do in the added folders: with them there are over {limit}."
            ));
        }
        let mut recording = recording?;
        if let (Ok(tree), Some(_)) = (&recording.tree, owner) {
            warnings.extend([Gap::Large, Gap::Ignored, Gap::Unreadable].into_iter().filter_map(|why| {
                let paths = tree.unsaved(why);
                let names: Vec<_> = paths.iter().take(3).map(|path| show(area.relative(path))).collect();
                let more = (paths.len() > 3).then(|| format!(" and {} more", paths.len() - 3));
                let (names, more) = (names.join(", "), more.unwrap_or_default());
                let why = if why == Gap::Ignored { "ignored and over 1 MiB" } else { why.words() };
                (!paths.is_empty()).then(|| format!("Undo has no copy of {names}{more}: {why}."))
            }));
            recording.warnings = warnings;
        }
        Ok(recording)
    }

    /// On the `last_try`, a tree that is too large is no error.
    fn try_start(
        area: &Area,
        owner: Option<(&Owner, &TurnId)>,
        last_try: bool,
        cancel: &CancellationToken,
    ) -> Result<Self, Error> {
        let snapshot = |known, store: Option<&Store>| {
            let mut tree = Tree::new(area.clone(), known, Watcher::start());
            match tree.renew(store, cancel) {
                Err(Error::TooLarge(limit)) if last_try => Ok((Err(limit), Vec::new())),
                changed => changed.map(|changed| (Ok(tree), changed)),
            }
        };
        let (tree, log) = match owner {
            None => (snapshot(Default::default(), None)?.0, None),
            Some((Owner { state_dir, session }, id)) => {
                let slot = Slot::new(state_dir, session);
                let (store, held) = (slot.bind(&area.root)?, slot.hold()?);
                let transaction = store.write(cancel)?;
                crash::settle(state_dir, &store, Some((session, &held)))?;
                let turn = store.begin_turn(session, id, area)?;
                let (tree, changed) = snapshot(store.folders(turn)?, Some(&store))?;
                match &tree {
                    Ok(tree) => store.save_folders(turn, &tree.folders, &changed)?,
                    Err(limit) => store.uncover(turn, limit, false)?,
                }
                transaction.commit()?;
                held.0.mark(None);
                store.make_durable()?;
                (tree, Some(Log { store, held, turn }))
            }
        };
        let (changed, spans, warnings) = Default::default();
        let began = SystemTime::now() - Duration::from_nanos(2 * TICK.unsigned_abs());
        let mut recording =
            Self { area: area.clone(), tree, log, changed, began, spans, lingers: false, warnings };
        recording.warn_if_uncovered();
        Ok(recording)
    }

    fn warn_if_uncovered(&mut self) {
        if let (Err(limit), Some(_)) = (&self.tree, &self.log) {
            self.warnings.push(format!(
                "Undo cannot revert what commands do here: the root has over {limit}. Changes by the file \
                 tools are still covered. Ignore large folders in a .gitignore, or start in a smaller root."
            ));
        }
    }

    /// Whether there is nothing to note. It does not block.
    pub fn is_quiet(&self) -> bool {
        self.tree.as_ref().is_ok_and(|tree| tree.watcher.is_quiet())
    }

    pub fn marker(&self) -> Option<&Arc<Marker>> {
        self.log.as_ref().map(|log| &log.held.0)
    }

    /// Whose a change between two effects is.
    fn meanwhile(&self) -> Cause {
        if self.lingers { Cause::Job } else { Cause::Other }
    }

    pub fn before_command(&mut self) -> Result<(), Error> {
        if let (Err(limit), Some(log)) = (&self.tree, &self.log) {
            return self.write(|store| store.uncover(log.turn, limit, true));
        }
        let cause = self.meanwhile();
        if self.catch_up(None, |_, _| Some(cause))? { self.make_durable() } else { Ok(()) }
    }

    pub fn after_command(&mut self) -> Result<(), Error> {
        self.catch_up(None, |_, _| Some(Cause::Turn)).map(drop)
    }

    pub fn after_jobs(&mut self) -> Result<(), Error> {
        self.lingers = false;
        self.catch_up(None, |_, _| Some(Cause::Job)).map(drop)
    }

    /// Saves a file that a tool is about to change, wherever it lies. It gives the state of the file, and
    /// of each folder that the tool will have to make.
    pub fn before_file(&mut self, path: &Path) -> Result<Vec<Change>, Error> {
        let cause = self.meanwhile();
        let mut is_new = self.catch_up(None, |_, _| Some(cause))?;
        let Some(log) = &self.log else { return Ok(Vec::new()) };
        let mut pending = Vec::new();
        self.write(|store| {
            for step in path.ancestors() {
                let found = self.area.look(step)?;
                if step != path && found.node != Node::Absent {
                    break;
                }
                let change = Change { path: step.into(), before: store.keep(&found)?, after: found.node };
                store.note(log.turn, Cause::Turn, &change)?;
                pending.push(change);
            }
            Ok(())
        })?;
        // The snapshot has what lies in a covered folder, unless it is a large ignored file.
        let listing = path.parent().and_then(|folder| self.tree.as_ref().ok()?.folders.get(folder));
        is_new |= pending.first().is_some_and(|Change { before, .. }| {
            *before != Node::Absent && listing.is_none_or(|all| all.iter().all(|entry| entry.node != *before))
        });
        if is_new {
            self.make_durable()?;
        }
        Ok(pending)
    }

    /// If the tool failed, as it does when the user has just saved the file, no change is its own.
    pub fn after_file(&mut self, mut pending: Vec<Change>, took_effect: bool) -> Result<(), Error> {
        let Some(log) = self.log.as_ref().filter(|_| took_effect) else { return Ok(()) };
        self.write(|store| {
            pending.iter_mut().try_for_each(|change| {
                change.after = store.keep(&self.area.look(&change.path)?)?;
                store.note(log.turn, Cause::Turn, change)
            })
        })?;
        let cause = self.meanwhile();
        self.catch_up(None, |path, _| pending.iter().all(|own| own.path != path).then_some(cause)).map(drop)
    }

    pub fn finish(&mut self) -> Result<(), Error> {
        if !self.spans.is_empty() {
            let (cause, spans) = (self.meanwhile(), std::mem::take(&mut self.spans));
            let news = self.tree.as_mut().map_or(News::Unknown, Tree::news);
            let was_watched = matches!(news, News::In(_));
            self.catch_up(Some(news), |_, _| Some(cause))?;
            if was_watched {
                // A write through another hard link, for one, raises no event in the file's folder.
                let in_a_command = |time| spans.iter().any(|span| span.contains(&time));
                self.catch_up(Some(News::Unknown), |_, time| in_a_command(time).then_some(Cause::Turn))?;
            }
        }
        if let Ok(tree) = &self.tree {
            // They can be undone, but a list of the turn's work is better without build output.
            let mut is_ignored = tree.ignored();
            self.changed.retain(|path, _| !is_ignored(path));
        }
        let Some(log) = &self.log else { return Ok(()) };
        self.write(|store| store.end_turn(log.turn).and_then(|()| store.tidy()))?;
        self.make_durable()
    }

    /// Frees the session for an undo or the next turn.
    pub fn close(self) {
        let Self { tree, log, .. } = self;
        drop(log);
        // The kernel takes some milliseconds to take the watches down, for which nobody needs to wait.
        let _ = std::thread::Builder::new().spawn(move || drop(tree));
    }

    /// The files that commands changed.
    pub fn changed_files(&self) -> impl Iterator<Item = &PathBuf> {
        let changed = self.changed.iter();
        changed.filter(|(_, (old, new))| old != new && (old.is_file() || new.is_file())).map(|(path, _)| path)
    }

    /// Notes each change since the last look under the cause that its path and time get. It says whether
    /// there was any.
    fn catch_up(
        &mut self,
        news: Option<News>,
        cause: impl Fn(&Path, Time) -> Option<Cause>,
    ) -> Result<bool, Error> {
        let Ok(tree) = &mut self.tree else { return Ok(false) };
        let news = news.unwrap_or_else(|| tree.news());
        if matches!(&news, News::In(folders) if folders.is_empty()) {
            return Ok(false);
        }
        let store = self.log.as_ref().map(|log| &log.store);
        let transaction = store.map(|store| store.write(&CancellationToken::new())).transpose()?;
        let (changes, strays) = (tree.update(&news, store), tree.strays.take(self.began));
        let changes = match changes {
            Err(Error::TooLarge(limit)) => {
                self.log.iter().try_for_each(|log| log.store.uncover(log.turn, limit, true))?;
                self.tree = Err(limit);
                Vec::new()
            }
            changes => changes?,
        };
        for (change, time) in &changes {
            let is_noise = [change.before, change.after]
                .iter()
                .all(|node| matches!(node.gap(), Some(Gap::Ignored | Gap::Git)));
            let Some(cause) = cause(&change.path, *time).filter(|_| !is_noise) else { continue };
            let cause =
                if cause != Cause::Other && strays.contains(&change.path) { Cause::Stray } else { cause };
            self.log.iter().try_for_each(|log| log.store.note(log.turn, cause, change))?;
            if cause != Cause::Other {
                self.changed.entry(change.path.clone()).or_insert((change.before, change.after)).1 =
                    change.after;
            }
        }
        transaction.map(|transaction| transaction.commit()).transpose()?;
        self.warn_if_uncovered();
        Ok(!changes.is_empty())
    }

    fn write(&self, work: impl FnOnce(&Store) -> Result<(), Error>) -> Result<(), Error> {
        let Some(Log { store, .. }) = &self.log else { return Ok(()) };
        let transaction = store.write(&CancellationToken::new())?;
        work(store)?;
        Ok(transaction.commit()?)
    }

    fn make_durable(&self) -> Result<(), Error> {
        self.log.iter().try_for_each(|log| log.store.make_durable())
    }
}
