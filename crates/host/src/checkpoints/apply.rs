//! Carrying a plan out. What it replaces is durable in the store before the first file changes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rusqlite::params;
use rustix::fs::{self, AtFlags};
use tenon_types::{Code, Fault};

use super::journal::{Cause, Change, State};
use super::large::Fate;
use super::node::{Found, Node};
use super::plan::Plan;
use super::planner::{Move, Source};
use super::replace::{self, Content, DRAFT, waiting_name};
use super::report::{Collision, Direction, Report};
use super::slot::Slot;
use super::store::Store;
use super::{Error, busy, show};
use crate::files::place::{FileLocation, sync_dir};

const RACED: &str = "someone else changed it just now";

/// The paths that stay as they are after all, and why.
type Skipped = BTreeMap<PathBuf, String>;

impl Plan {
    /// Changes nothing unless each file is still as the plan saw it. If it fails or is killed midway, the
    /// next undo finishes the work and a redo reverses it, or the other way round.
    pub fn apply(self) -> Result<Report, Fault> {
        self.try_apply().map_err(|error| error.into_fault(&self.state_dir))
    }

    fn try_apply(&self) -> Result<Report, Error> {
        let slot = Slot::new(&self.state_dir, &self.session);
        let store = slot.store()?.ok_or_else(|| stale("The session"))?;
        let _held = slot.try_hold()?.ok_or_else(|| busy(&self.session))?;
        let (cause, begun, ended) = match self.direction {
            Direction::Undo => (Cause::Undo, State::Undoing, State::Undone),
            Direction::Redo => (Cause::Redo, State::Redoing, State::Done),
        };
        let mut skipped = Skipped::new();
        let has_large = self.moves.values().any(|change| change.from.version().is_some());
        let _large = has_large.then(|| store.large().hold()).transpose()?;
        self.advance(&store, begun, || self.save(&store, cause, &mut skipped))?;
        let report = self.change_files(&store, skipped)?;
        self.advance(&store, ended, || Ok(()))?;
        Ok(report)
    }

    fn advance(
        &self,
        store: &Store,
        to: State,
        first: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        store.in_transaction(|| first().and_then(|()| store.set_state(self.turn.number, to)))?;
        store.make_durable()
    }

    /// The paths that large files and whole folders are moved back from, each with where it goes.
    fn sources(&self) -> BTreeMap<&Path, (&Path, Node)> {
        let sources = self.moves.iter().filter_map(|(path, change)| match &change.source {
            Source::Path(source) => Some((source.as_path(), (path.as_path(), change.to))),
            _ => None,
        });
        sources.collect()
    }

    /// Checks the plan against the store and the disk, and records each move with both its contents.
    fn save(&self, store: &Store, cause: Cause, skipped: &mut Skipped) -> Result<(), Error> {
        let turn = &self.turn;
        let sources = self.sources();
        if store.turns("number = ?", [turn.number])?.first().is_none_or(|now| now.acted != turn.acted) {
            return Err(stale("The session"));
        }
        for (path, change) in &self.moves {
            if store.keep(&turn.area.look(path, change.terms)?)? != change.from {
                return Err(stale(&show(turn.area.relative(path))));
            }
            let stays = sources.contains_key(path.as_path()) || change.source == Source::Itself;
            if let Some(version) = change.from.version().filter(|_| !stays)
                && let Err(error) = store.large().keep(&turn.area.place(path)?, version, Fate::Unlinked)
            {
                skipped.insert(path.clone(), format!("it cannot be saved first: {error}"));
                continue;
            }
            store.keep(&Found { node: change.to, bytes: bytes(store, change)?, changed: 0 })?;
            if !turn.is_cut_short() {
                let earlier = "DELETE FROM changes WHERE turn = ? AND path = ? AND cause = ?";
                store.db.prepare_cached(earlier)?.execute(params![
                    turn.number,
                    path.as_os_str().as_bytes(),
                    cause
                ])?;
            }
            store.note(
                turn.number,
                cause,
                &Change { path: path.clone(), before: change.from, after: change.to },
            )?;
        }
        Ok(())
    }

    fn change_files(&self, store: &Store, mut skipped: Skipped) -> Result<Report, Error> {
        let area = &self.turn.area;
        let large = store.large();
        if self.turn.is_cut_short() {
            let paths = store.edits(self.turn.number, &[Cause::Undo, Cause::Redo])?;
            let folders: BTreeSet<_> = paths.keys().filter_map(|path| path.parent()).collect();
            for dir in folders.into_iter().filter_map(|folder| area.folder(folder).ok()) {
                let _ = fs::unlinkat(dir, DRAFT, AtFlags::empty());
            }
        }
        // They wait in a folder that stays, while the one that they leave goes and their own is made.
        let sources = self.sources();
        let mut waiting = HashMap::new();
        for (&source, &(path, node)) in &sources {
            let Some(leaving) = self.moves.get(source) else {
                waiting.insert(path, source.to_owned());
                continue;
            };
            let stays = |folder: &&Path| {
                source.starts_with(folder) && !self.moves.get(*folder).is_some_and(Move::clears_the_place)
            };
            let folder = path.ancestors().skip(1).find(stays).filter(|folder| area.top_of(folder).is_ok());
            let place = folder.unwrap_or(area.top_of(path)?).join(waiting_name(node));
            if self.attempt(source, &mut skipped, |from| {
                replace::rename(from, leaving.from, leaving.terms, &area.place(&place)?)
            })? {
                waiting.insert(path, place);
            }
        }
        let has_left = |path: &Path| sources.get(path).is_some_and(|(to, _)| waiting.contains_key(to));
        for (path, change) in
            self.moves.iter().rev().filter(|(path, it)| it.clears_the_place() && !has_left(path))
        {
            self.attempt(path, &mut skipped, |place| replace::remove(place, change.from, change.terms))?;
        }
        // Names that share a file go on sharing one.
        let mut shared = HashMap::new();
        let file_at =
            |path: &Path| fs::lstat(path).ok().filter(|it| it.st_nlink > 1).map(|it| (it.st_dev, it.st_ino));
        let coming = self.moves.iter().filter(|(_, change)| change.to != Node::Absent);
        for (path, change, file) in
            coming.map(|(path, change)| (path, change, file_at(path))).collect::<Vec<_>>()
        {
            let from = if change.clears_the_place() || has_left(path) { Node::Absent } else { change.from };
            let bytes = bytes(store, change)?;
            let key = file.filter(|_| change.to.is_file()).map(|file| (file, change.to));
            let place_of = |path: &Path| area.place(path).map_err(|error| self.stopped(path, &error));
            let content = match (
                &change.source,
                key.and_then(|key| shared.get(&key).copied()),
                waiting.get(path.as_path()),
            ) {
                (Source::Itself, ..) => Content::Itself,
                (Source::Path(_), _, Some(place)) => Content::Moved(place_of(place)?),
                (Source::Path(_), _, None) => {
                    skipped.insert(path.clone(), RACED.into());
                    continue;
                }
                (_, Some(other), _) => Content::Linked(place_of(other)?),
                _ if change.to.version().is_some() => Content::Large(&large),
                _ => Content::Bytes(&bytes),
            };
            if area.top_of(path).is_ok_and(|top| top == path) && from == Node::Absent {
                // The turn removed the root itself.
                std::fs::create_dir(path).map_err(|error| self.stopped(path, &error))?;
            } else if self.attempt(path, &mut skipped, |place| {
                replace::put(place, from, change.terms, change.to, &content)
            })? {
                shared.extend(key.map(|key| (key, path.as_path())));
            } else if let Some(place) = waiting.get(path.as_path()) {
                skipped.insert(
                    path.clone(),
                    format!("{RACED}; what belongs there is in {}", show(area.relative(place))),
                );
            }
        }
        let folders: BTreeSet<_> = self.moves.keys().filter_map(|path| path.parent()).collect();
        folders.into_iter().filter_map(|folder| area.folder(folder).ok()).try_for_each(sync_dir)?;
        let mut report = self.report.clone();
        report.steps.retain(|step| !skipped.contains_key(&area.root.join(&step.path)));
        report.collisions.extend(
            skipped.into_iter().map(|(path, reason)| Collision { path: area.relative(&path).into(), reason }),
        );
        Ok(report)
    }

    /// Says whether the work was done. It is not if someone else has just changed the path.
    fn attempt(
        &self,
        path: &Path,
        skipped: &mut Skipped,
        work: impl Fn(&FileLocation) -> io::Result<()>,
    ) -> Result<bool, Error> {
        if skipped.contains_key(path) {
            return Ok(false);
        }
        match self.turn.area.place(path).and_then(|place| replace::writable(&place, work)) {
            Ok(()) => Ok(true),
            Err(error) if is_race(&error) => Ok(skipped.insert(path.into(), RACED.into()).is_some()),
            Err(error) => Err(self.stopped(path, &error)),
        }
    }

    fn stopped(&self, path: &Path, error: &io::Error) -> Error {
        let message = format!("Stopped at {}: {error}", show(self.turn.area.relative(path)));
        let hint =
            "Nothing is lost. Remove the cause; then an undo or a redo finishes the work in its direction.";
        Error::Refused(Fault::new(Code::new("undo_incomplete"), message).hint(hint))
    }
}

impl Move {
    /// Whether what is there must go first, because nothing can be renamed over it.
    fn clears_the_place(&self) -> bool {
        self.from != Node::Absent
            && (self.to == Node::Absent
                || self.from.is_folder() != self.to.is_folder()
                || self.to.whole().is_some())
    }
}

fn bytes(store: &Store, change: &Move) -> Result<Vec<u8>, Error> {
    match (&change.source, change.to.content()) {
        (Source::Merged(bytes), _) => Ok(bytes.clone()),
        (_, Some(hash)) => store.content(hash),
        (_, None) => Ok(Vec::new()),
    }
}

fn stale(what: &str) -> Error {
    let message = format!("{what} has changed since the plan was made, so nothing was done");
    Error::Refused(Fault::new(Code::new("plan_stale"), message).hint("Ask for the undo again."))
}

fn is_race(error: &io::Error) -> bool {
    super::node::is_gone(error)
        || matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::DirectoryNotEmpty)
}
