//! Carrying a plan out. What it replaces is durable in the store before the first file changes.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rusqlite::params;
use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;
use tenon_types::{CancellationToken, Code, Fault};

use super::journal::{Cause, State};
use super::node::{Found, Node};
use super::plan::{Direction, Move, Plan};
use super::report::{Collision, Report};
use super::slot::Slot;
use super::store::Store;
use super::tree::Change;
use super::{Error, busy, show};
use crate::files::place::{Place, SAFELY, open_dir, sync_dir};

/// New content has this name until it is whole.
pub(super) const DRAFT: &str = ".tenon-undo.tmp";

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
        self.advance(&store, begun, || self.save(&store, cause))?;
        let report = self.change_files(&store)?;
        self.advance(&store, ended, || Ok(()))?;
        Ok(report)
    }

    fn advance(
        &self,
        store: &Store,
        to: State,
        first: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let transaction = store.write(&CancellationToken::new())?;
        first()?;
        store.set_state(self.turn.number, to)?;
        transaction.commit()?;
        store.make_durable()
    }

    /// Checks the plan against the store and the disk, and records each move with both its contents.
    fn save(&self, store: &Store, cause: Cause) -> Result<(), Error> {
        let turn = &self.turn;
        if store.turns("number = ?", [turn.number])?.first().is_none_or(|now| now.acted != turn.acted) {
            return Err(stale("The session"));
        }
        for (path, change) in &self.moves {
            if store.keep(&turn.area.look(path)?)? != change.from {
                return Err(stale(&show(turn.area.relative(path))));
            }
            store.keep(&Found { node: change.to, bytes: content(store, change)?, changed: 0 })?;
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

    fn change_files(&self, store: &Store) -> Result<Report, Error> {
        let area = &self.turn.area;
        if self.turn.is_cut_short() {
            let paths = store.edits(self.turn.number, &[Cause::Undo, Cause::Redo])?;
            let folders: BTreeSet<_> = paths.keys().filter_map(|path| path.parent()).collect();
            for dir in folders.into_iter().filter_map(|folder| area.folder(folder).ok()) {
                let _ = fs::unlinkat(dir, DRAFT, AtFlags::empty());
            }
        }
        let mut raced = BTreeSet::new();
        let mut attempt = |path: &Path, work: &dyn Fn(&Place) -> io::Result<()>| {
            // A command may have removed the root itself.
            let place = area.place(path).or_else(|_| {
                std::fs::create_dir_all(area.top_of(path)?)?;
                area.place(path)
            });
            match place.and_then(|place| writable(&place, work)) {
                Err(error) if is_race(&error) => {
                    raced.insert(area.relative(path).to_owned());
                    Ok(())
                }
                done => done.map_err(|error| self.stopped(path, &error)),
            }
        };
        for (path, change) in self.moves.iter().rev().filter(|(_, change)| change.clears_the_place()) {
            attempt(path, &|place| remove(place, change.from))?;
        }
        for (path, change) in self.moves.iter().filter(|(_, change)| change.to != Node::Absent) {
            let from = if change.clears_the_place() { Node::Absent } else { change.from };
            let bytes = content(store, change)?;
            attempt(path, &|place| put(place, from, change.to, &bytes))?;
        }
        let folders: BTreeSet<_> = self.moves.keys().filter_map(|path| path.parent()).collect();
        folders.into_iter().filter_map(|folder| area.folder(folder).ok()).try_for_each(sync_dir)?;
        let mut report = self.report.clone();
        report.steps.retain(|step| !raced.contains(&step.path));
        let reason = "someone else changed it just now";
        report.collisions.extend(raced.into_iter().map(|path| Collision { path, reason: reason.into() }));
        Ok(report)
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
        self.from != Node::Absent && (self.to == Node::Absent || self.from.is_folder() != self.to.is_folder())
    }
}

fn content(store: &Store, change: &Move) -> Result<Vec<u8>, Error> {
    match (&change.merged, change.to.content()) {
        (Some(bytes), _) => Ok(bytes.clone()),
        (None, Some(hash)) => store.content(hash),
        (None, None) => Ok(Vec::new()),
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

/// Lifts a folder's write protection for the time of `work`.
fn writable(place: &Place, work: &dyn Fn(&Place) -> io::Result<()>) -> io::Result<()> {
    let mode = Mode::from_raw_mode(fs::fstat(&place.dir)?.st_mode);
    if mode.contains(Mode::WUSR) {
        return work(place);
    }
    fs::fchmod(&place.dir, mode | Mode::WUSR)?;
    let done = work(place);
    fs::fchmod(&place.dir, mode)?;
    done
}

/// The last look before a change, for a save that came after the others.
fn expect(place: &Place, node: Node) -> io::Result<()> {
    if Found::at(&place.dir, &place.name)?.node == node {
        Ok(())
    } else {
        Err(ErrorKind::AlreadyExists.into())
    }
}

fn remove(place: &Place, node: Node) -> io::Result<()> {
    expect(place, node)?;
    let how = if node.is_folder() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
    Ok(fs::unlinkat(&place.dir, &place.name, how)?)
}

fn put(place: &Place, from: Node, to: Node, bytes: &[u8]) -> io::Result<()> {
    let Place { dir, name } = place;
    // The superuser must not take over another's files. Anyone else may not be able to give them away.
    let like = fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW).or_else(|_| fs::fstat(dir))?;
    let hand_over = |name: &Path| {
        let (owner, group) = (Uid::from_raw(like.st_uid), Gid::from_raw(like.st_gid));
        let _ = fs::chownat(dir, name, Some(owner), Some(group), AtFlags::SYMLINK_NOFOLLOW);
    };
    if let Node::Folder { mode } = to {
        let mode = Mode::from_raw_mode(mode.into());
        expect(place, from)?;
        if from == Node::Absent {
            fs::mkdirat(dir, name, mode)?;
            hand_over(name.as_ref());
        }
        return Ok(match open_dir(dir, name) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                fs::chmodat(dir, name, mode, AtFlags::empty())
            }
            folder => fs::fchmod(folder?, mode),
        }?);
    }
    let discard = || fs::unlinkat(dir, DRAFT, AtFlags::empty());
    discard().or_else(|error| if error == Errno::NOENT { Ok(()) } else { Err(error) })?;
    let write = || {
        if let Node::File { mode, .. } = to {
            let how = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | SAFELY;
            let mut file = File::from(fs::openat(dir, DRAFT, how, Mode::RUSR | Mode::WUSR)?);
            file.write_all(bytes)?;
            // Both writing and a new owner clear the set-id bits.
            hand_over(DRAFT.as_ref());
            fs::fchmod(&file, Mode::from_raw_mode(mode.into()))?;
            file.sync_all()?;
        } else {
            fs::symlinkat(bytes, dir, DRAFT)?;
            hand_over(DRAFT.as_ref());
        }
        expect(place, from)?;
        Ok(fs::renameat(dir, DRAFT, dir, name)?)
    };
    write().inspect_err(|_| {
        let _ = discard();
    })
}
