//! Recording an effect that no witness hears of, by comparing the tree before and after it. All of it blocks.
//!
//! That is a call of an MCP server or of a library's own tool, or a command on a machine where writes cannot
//! be observed. The first such effect copies the root. What differs before an effect is someone else's, and
//! is saved as the state to go back to; what differs after it is taken for the turn's.

mod strays;
mod tree;
mod walk;
mod watch;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tenon_types::CancellationToken;

use self::tree::Tree;
use self::walk::Reach;
use self::watch::{FolderChanges, Watcher};
use super::area::Area;
use super::journal::{Cause, Change, Turn};
use super::node::{Gap, Node, Terms, Time, earliest_new_time};
use super::store::Store;
use super::{Error, list};

/// Where a turn's changes go, if it has a session.
pub(super) type Journal<'a> = Option<(&'a Store, i64)>;

pub(super) struct Comparison {
    /// The snapshot, or the limit that the tree is over.
    tree: Result<Tree, &'static str>,
    /// The first and the last state of what the turn changed.
    pub changed: BTreeMap<PathBuf, (Node, Node)>,
    /// No file that it makes has an earlier time.
    began: SystemTime,
    /// When its effects ran.
    pub spans: Vec<Range<Time>>,
    /// Whether processes that no witness hears may still be running.
    pub lingers: bool,
    /// For the user, and not yet delivered.
    pub warnings: Vec<String>,
}

impl Comparison {
    /// Takes the snapshot, of as much as is within the limits, and returns once it is durable.
    pub fn start(area: &Area, journal: Journal, cancel: &CancellationToken) -> Result<Self, Error> {
        let mut root_only = area.clone();
        root_only.left_out.extend(area.extra_dirs.clone());
        let attempts = [(area, Reach::All), (area, Reach::Unignored), (&root_only, Reach::Unignored)];
        let mut tree = Err("");
        let mut warnings = Vec::new();
        for (attempt, reach) in attempts.into_iter().take(if area.extra_dirs.is_empty() { 2 } else { 3 }) {
            warnings.extend(tree.as_ref().err().filter(|_| std::ptr::eq(attempt, &root_only)).map(|limit| {
                format!("Undo cannot revert what such calls do in the added folders: with them there are over {limit}.")
            }));
            match snapshot(attempt, reach, journal, cancel) {
                Err(Error::TooLarge(limit)) => tree = Err(limit),
                taken => {
                    tree = Ok(taken?);
                    break;
                }
            }
        }
        let began = earliest_new_time();
        let (changed, spans) = Default::default();
        let mut this = Self { tree, changed, began, spans, lingers: false, warnings };
        match (&this.tree, journal) {
            (_, None) => this.warnings.clear(),
            (Err(_), Some(_)) => this.warn_if_uncovered(journal),
            (Ok(tree), Some((store, _))) => {
                for why in [Gap::Large, Gap::Ignored, Gap::Unreadable] {
                    let paths = tree.unsaved(why);
                    let names = list(paths.iter().map(|path| area.relative(path)), 3);
                    this.warnings.extend(
                        (!paths.is_empty()).then(|| format!("Undo has no copy of {names}: {}.", why.words())),
                    );
                }
                store.make_durable()?;
            }
        }
        Ok(this)
    }

    fn warn_if_uncovered(&mut self, journal: Journal) {
        if let (Err(limit), Some(_)) = (&self.tree, journal) {
            self.warnings.push(format!(
                "Undo cannot revert what is written outside the sandbox here: the root has over {limit}. \
                 Ignore large folders in a .gitignore, or start in a smaller root."
            ));
        }
    }

    /// Whether there is nothing to note. It does not block.
    pub fn is_quiet(&self) -> bool {
        self.tree.as_ref().is_ok_and(|tree| tree.watcher.is_quiet())
    }

    /// Whose a change between two effects is.
    fn meanwhile(&self) -> Cause {
        if self.lingers { Cause::Job } else { Cause::Other }
    }

    pub fn before_effect(&mut self, journal: Journal) -> Result<(), Error> {
        if let (Err(limit), Some((store, turn))) = (&self.tree, journal) {
            return store.in_transaction(|| store.uncover(turn, Some(limit)));
        }
        let cause = self.meanwhile();
        match (self.catch_up(journal, None, |_, _| Some(cause))?, journal) {
            (true, Some((store, _))) => store.make_durable(),
            _ => Ok(()),
        }
    }

    pub fn after_effect(&mut self, journal: Journal) -> Result<(), Error> {
        self.catch_up(journal, None, |_, _| Some(Cause::Unseen)).map(drop)
    }

    pub fn after_jobs(&mut self, journal: Journal) -> Result<(), Error> {
        self.lingers = false;
        self.catch_up(journal, None, |_, _| Some(Cause::Job)).map(drop)
    }

    /// Passes over what the witness has recorded for a file tool.
    pub fn around_tool(&mut self, journal: Journal, own: &[PathBuf]) -> Result<(), Error> {
        let cause = self.meanwhile();
        self.catch_up(journal, None, |path, _| own.iter().all(|own| own != path).then_some(cause)).map(drop)
    }

    pub fn finish(&mut self, journal: Journal) -> Result<(), Error> {
        let cause = self.meanwhile();
        let spans = std::mem::take(&mut self.spans);
        let news = self.tree.as_mut().map_or(FolderChanges::Unknown, Tree::news);
        let was_watched = matches!(news, FolderChanges::In(_));
        self.catch_up(journal, Some(news), |_, _| Some(cause))?;
        if was_watched {
            // A write through another hard link, for one, raises no event in the file's folder.
            let in_an_effect = |time| spans.iter().any(|span| span.contains(&time));
            self.catch_up(journal, Some(FolderChanges::Unknown), |_, time| {
                in_an_effect(time).then_some(Cause::Unseen)
            })?;
        }
        Ok(())
    }

    /// The kernel takes some milliseconds to take the watches down, for which nobody needs to wait.
    pub fn close(self) {
        let _ = std::thread::Builder::new().spawn(move || drop(self));
    }

    /// Notes each change since the last look under the cause that its path and time get. It says whether
    /// there was any.
    fn catch_up(
        &mut self,
        journal: Journal,
        news: Option<FolderChanges>,
        cause: impl Fn(&Path, Time) -> Option<Cause>,
    ) -> Result<bool, Error> {
        let Ok(tree) = &mut self.tree else { return Ok(false) };
        let news = news.unwrap_or_else(|| tree.news());
        if matches!(&news, FolderChanges::In(folders) if folders.is_empty()) {
            return Ok(false);
        }
        let store = journal.map(|(store, _)| store);
        let transaction = store.map(|store| store.write(&CancellationToken::new())).transpose()?;
        let changes = tree.update(&news, store);
        let strays = tree.strays.take(self.began);
        let changes = match changes {
            Err(Error::TooLarge(limit)) => {
                journal.iter().try_for_each(|(store, turn)| store.uncover(*turn, Some(limit)))?;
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
            journal.iter().try_for_each(|(store, turn)| store.note(*turn, cause, change))?;
            if cause != Cause::Other {
                self.changed.entry(change.path.clone()).or_insert((change.before, change.after)).1 =
                    change.after;
            }
        }
        transaction.map(|transaction| transaction.commit()).transpose()?;
        self.warn_if_uncovered(journal);
        Ok(!changes.is_empty())
    }
}

fn snapshot(area: &Area, reach: Reach, journal: Journal, cancel: &CancellationToken) -> Result<Tree, Error> {
    let Some((store, turn)) = journal else {
        let mut tree = Tree::new(area.clone(), reach, Default::default(), Watcher::start());
        return tree.renew(None, cancel).map(|_| tree);
    };
    let transaction = store.write(cancel)?;
    let number = store.begin_snapshot(turn)?;
    let mut tree = Tree::new(area.clone(), reach, store.folders(number)?, Watcher::start());
    let changed = tree.renew(Some(store), cancel)?;
    store.save_folders(number, &tree.folders, &changed)?;
    transaction.commit()?;
    Ok(tree)
}

/// For a turn in which Tenon died during an effect: notes what differs from its last record, unless that is
/// newer than the crash. A deletion leaves no time behind, so it always counts. It needs a transaction.
pub(super) fn note_the_rest(store: &Store, turn: &Turn, until: Time) -> Result<(), Error> {
    let noted =
        store.edits(turn.number, &[Cause::Turn, Cause::Unseen, Cause::Job, Cause::Stray, Cause::Other])?;
    let mut changes = Vec::new();
    if let (None, Some(snapshot)) = (&turn.uncovered, turn.snapshot) {
        let mut tree = Tree::new(turn.area.clone(), Reach::All, store.folders(snapshot)?, Watcher::default());
        match tree.update(&FolderChanges::Unknown, Some(store)) {
            Err(Error::TooLarge(limit)) => store.uncover(turn.number, Some(limit))?,
            since_the_start => changes = since_the_start?,
        }
        changes.retain(|(change, _)| !noted.contains_key(&change.path));
    }
    // A listing holds no time for a folder.
    for (change, time) in changes.iter_mut().filter(|(change, _)| change.after.is_folder()) {
        *time = turn.area.look(&change.path, Terms::COMPARED).map_or(0, |found| found.changed);
    }
    for (path, edits) in noted {
        if let Some(before) = edits.last().map(|edit| edit.after).filter(|node| node.gap().is_none())
            && let Ok(found) = turn.area.look(&path, Terms::of([before]))
            && found.node != before
        {
            changes.push((Change { path, before, after: store.keep(&found)? }, found.changed));
        }
    }
    let mut in_time = changes.iter().filter(|(_, time)| *time <= until);
    in_time.try_for_each(|(change, _)| store.note(turn.number, Cause::Crash, change))
}
