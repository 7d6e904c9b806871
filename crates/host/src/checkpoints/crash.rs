//! Closing the turns in which Tenon died.

use std::path::Path;

use tenon_types::SessionId;

use super::Error;
use super::journal::{Cause, Turn};
use super::node::Time;
use super::slot::{Held, Slot};
use super::store::Store;
use super::tree::{Change, Tree};
use super::watch::{News, Watcher};

/// Closes every turn of the root whose process is gone. It needs a transaction.
pub(super) fn settle(state_dir: &Path, store: &Store, own: Option<(&SessionId, &Held)>) -> Result<(), Error> {
    for turn in store.turns("state = 'running'", [])? {
        let marked = match own {
            Some((session, held)) if *session == turn.session => Some(held.0.marked()),
            _ => Slot::new(state_dir, &turn.session).try_hold()?.map(|held| held.0.marked()),
        };
        let Some(in_effect) = marked else { continue };
        if let Some(until) = in_effect {
            note_the_rest(store, &turn, until)?;
        }
        store.end_turn(turn.number)?;
    }
    Ok(())
}

/// Notes what differs from the turn's last record, unless it is newer than the crash. A deletion leaves
/// no time behind, so it always counts.
fn note_the_rest(store: &Store, turn: &Turn, until: Time) -> Result<(), Error> {
    let noted = store.edits(turn.number, &[Cause::Turn, Cause::Job, Cause::Stray, Cause::Other])?;
    let mut changes = Vec::new();
    if turn.uncovered.is_none() {
        let mut tree = Tree::new(turn.area.clone(), store.folders(turn.number)?, Watcher::default());
        match tree.update(&News::Unknown, Some(store)) {
            Err(Error::TooLarge(limit)) => store.uncover(turn.number, limit, true)?,
            since_the_start => changes = since_the_start?,
        }
        changes.retain(|(change, _)| !noted.contains_key(&change.path));
    }
    // A listing holds no time for a folder.
    for (change, time) in changes.iter_mut().filter(|(change, _)| change.after.is_folder()) {
        *time = turn.area.look(&change.path).map_or(0, |found| found.changed);
    }
    for (path, edits) in noted {
        if let Some(before) = edits.last().map(|edit| edit.after).filter(|node| node.gap().is_none())
            && let Ok(found) = turn.area.look(&path)
            && found.node != before
        {
            changes.push((Change { path, before, after: store.keep(&found)? }, found.changed));
        }
    }
    let mut in_time = changes.iter().filter(|(_, time)| *time <= until);
    in_time.try_for_each(|(change, _)| store.note(turn.number, Cause::Crash, change))
}
