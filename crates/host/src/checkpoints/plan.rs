//! Working out an undo or a redo, without changing a file. A redo is the undo of what an undo did.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use tenon_types::{Fault, SessionId, TurnId};

use super::apply::DRAFT;
use super::journal::{Cause, Edit, State, Turn};
use super::merge::merge;
use super::node::{Found, Node};
use super::report::{Action, Collision, Report, Step};
use super::store::Store;
use super::{Error, NOTHING_TO_REDO, NOTHING_TO_UNDO, busy, settled};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    Undo,
    Redo,
}

/// What an undo or a redo would do. It reads like the [`Report`] that it would give.
pub struct Plan {
    pub(super) report: Report,
    pub(super) state_dir: PathBuf,
    pub(super) turn: Turn,
    pub(super) moves: BTreeMap<PathBuf, Move>,
}

/// What becomes of one path.
pub(super) struct Move {
    pub from: Node,
    pub to: Node,
    /// The content, if it is not in the store.
    pub merged: Option<Vec<u8>>,
    cause: Cause,
}

impl std::ops::Deref for Plan {
    type Target = Report;

    fn deref(&self) -> &Report {
        &self.report
    }
}

/// Plans to revert a turn. The default is the last one that is not undone, so repeated undos walk back.
/// One that is named is planned again even so, for the files that collided.
/// Without such a turn, the fault's code is [`NOTHING_TO_UNDO`].
pub fn plan_undo(state_dir: &Path, session: &SessionId, turn: Option<&TurnId>) -> Result<Plan, Fault> {
    plan(state_dir, session, turn, Direction::Undo).map_err(|error| error.into_fault(state_dir))
}

/// Plans to reverse an undo. The default is the latest; without one, the code is [`NOTHING_TO_REDO`].
pub fn plan_redo(state_dir: &Path, session: &SessionId, turn: Option<&TurnId>) -> Result<Plan, Fault> {
    plan(state_dir, session, turn, Direction::Redo).map_err(|error| error.into_fault(state_dir))
}

impl Direction {
    /// The turn to act on. One whose undo or redo was cut short comes first.
    pub(super) fn choose(self, turns: impl IntoIterator<Item = Turn>) -> Option<Turn> {
        let turns = turns.into_iter();
        match self {
            Self::Undo => turns
                .filter(|turn| turn.state != State::Undone)
                .max_by_key(|turn| (turn.is_cut_short(), turn.number)),
            Self::Redo => turns
                .filter(|turn| turn.state == State::Undone || turn.is_cut_short())
                .max_by_key(|turn| turn.acted),
        }
    }

    pub fn nothing_to_do(self, place: &str) -> Fault {
        match self {
            Self::Undo => Fault::new(NOTHING_TO_UNDO, format!("There is nothing to undo in {place}")),
            Self::Redo => Fault::new(NOTHING_TO_REDO, format!("There is no undo to reverse in {place}")),
        }
    }
}

impl Turn {
    pub fn is_cut_short(&self) -> bool {
        matches!(self.state, State::Undoing | State::Redoing)
    }
}

fn plan(
    state_dir: &Path,
    session: &SessionId,
    id: Option<&TurnId>,
    direction: Direction,
) -> Result<Plan, Error> {
    let nothing = || {
        Error::Refused(direction.nothing_to_do(&match id {
            Some(id) => format!("turn {id}"),
            None => format!("session {session}"),
        }))
    };
    let store = settled(state_dir, session)?.ok_or_else(nothing)?;
    let turns = store.turns_of(session)?;
    if turns.iter().any(|turn| turn.state == State::Running) {
        return Err(busy(session));
    }
    let turn = match id {
        None => direction.choose(turns),
        Some(id) => turns
            .into_iter()
            .find(|turn| turn.id == *id && (direction == Direction::Undo || turn.acted.is_some())),
    };
    let turn = turn.ok_or_else(nothing)?;
    let causes = match direction {
        Direction::Undo => Cause::OF_THE_TURN,
        Direction::Redo => &[Cause::Undo],
    };
    let mut planner = Planner { store: &store, turn: &turn, moves: BTreeMap::new(), kept: BTreeMap::new() };
    let edits = store.edits(turn.number, causes)?;
    for (path, edits) in &edits {
        planner.walk_back(path.clone(), edits)?;
    }
    planner.find_homes(&edits);
    planner.keep_full_folders();
    let Planner { moves, kept, .. } = planner;
    let relative = |path: &Path| turn.area.relative(path).to_owned();
    let report = Report {
        session: session.clone(),
        turn: turn.id.clone(),
        direction,
        steps: moves.iter().map(|(path, change)| change.step(relative(path))).collect(),
        collisions: kept
            .into_iter()
            .map(|(path, reason)| Collision { path: relative(&path), reason })
            .collect(),
        notes: notes(&turn, direction),
    };
    Ok(Plan { report, state_dir: state_dir.into(), turn, moves })
}

fn notes(turn: &Turn, direction: Direction) -> Vec<String> {
    let blind = turn.uncovered.as_ref().filter(|_| turn.blind && direction == Direction::Undo);
    let blind = blind.map(|limit| format!("What commands did is not covered: the root had over {limit}."));
    let cut_short = turn.is_cut_short().then(|| "An earlier undo or redo of this turn was cut short.".into());
    blind.into_iter().chain(cut_short).collect()
}

struct Planner<'a> {
    store: &'a Store,
    turn: &'a Turn,
    moves: BTreeMap<PathBuf, Move>,
    /// What is not reverted, or not wholly, and why.
    kept: BTreeMap<PathBuf, String>,
}

impl Planner<'_> {
    /// Takes a path's edits back, newest first, until one collides with what someone else did.
    fn walk_back(&mut self, path: PathBuf, edits: &[Edit]) -> Result<(), Error> {
        let mut state = match self.turn.area.look(&path) {
            Ok(found) => found,
            Err(error) => {
                self.kept.insert(path, format!("it cannot be read: {error}"));
                return Ok(());
            }
        };
        let mut change = Move { from: state.node, to: state.node, merged: None, cause: Cause::Turn };
        for edit in edits.iter().rev().filter(|edit| edit.before != edit.after) {
            let now = state.node;
            // A file and a folder cannot swap places at once, so a kill can leave neither.
            // An undo has a later edit of the path only if it was finished from there.
            let was_cut_short = self.turn.is_cut_short() || edit.cause == Cause::Undo && now != change.from;
            let is_half_done = was_cut_short && edit.before.is_folder() != edit.after.is_folder();
            let reason = match (edit.before.gap(), edit.after.gap()) {
                _ if now == edit.before => continue,
                (Some(why), _) if now == Node::Absent => {
                    format!("it is gone, and there is no copy: {}", why.words())
                }
                (Some(why), _) => format!("there is no copy to bring back: {}", why.words()),
                _ if edit.cause == Cause::Stray && now != Node::Absent && edit.after != Node::Absent => {
                    "it was moved here from a place that undo does not cover".into()
                }
                (_, Some(why)) if now != Node::Absent => format!("it cannot be saved first: {}", why.words()),
                (_, gap) if now == edit.after || now == Node::Absent && (gap.is_some() || is_half_done) => {
                    state = Found { node: edit.before, ..Found::ABSENT };
                    change = Move { to: edit.before, merged: None, cause: edit.cause, ..change };
                    continue;
                }
                _ => {
                    // The content is at hand as long as it is the disk's, or a merge's.
                    if let Some(hash) =
                        now.content().filter(|_| now != change.from && change.merged.is_none())
                    {
                        state.bytes = self.store.content(hash)?;
                    }
                    if let Some(merged) = merge(self.store, edit, &state)? {
                        let bytes = Some(merged.bytes.clone());
                        change = Move { to: merged.node, merged: bytes, cause: edit.cause, ..change };
                        state = merged;
                        continue;
                    }
                    match now {
                        _ if now != change.from => {
                            "it goes back only to what someone else saved during the turn"
                        }
                        Node::Absent => "someone else has deleted it",
                        _ => "someone else has changed it too",
                    }
                    .into()
                }
            };
            self.kept.insert(path.clone(), reason);
            break;
        }
        if change.from != change.to {
            self.moves.insert(path, change);
        }
        Ok(())
    }

    /// A folder goes only if all that is in it goes.
    fn keep_full_folders(&mut self) {
        let going = self.moves.iter().filter(|(_, change)| change.from.is_folder() && !change.to.is_folder());
        for path in going.rev().map(|(path, _)| path.clone()).collect::<Vec<_>>() {
            let goes = |name: &[u8]| {
                let inner = self.moves.get(&path.join(std::ffi::OsStr::from_bytes(name)));
                [b".", &b".."[..], DRAFT.as_bytes()].contains(&name)
                    || inner.is_some_and(|change| change.to == Node::Absent)
            };
            let entries = self.turn.area.folder(&path).ok().and_then(|dir| rustix::fs::Dir::new(dir).ok());
            if !entries
                .is_some_and(|mut all| all.all(|one| one.is_ok_and(|one| goes(one.file_name().to_bytes()))))
            {
                self.moves.remove(&path);
                self.kept.insert(path, "the folder holds something that stays".into());
            }
        }
    }

    /// Nothing comes back into a folder that someone else has deleted, or made a file or a link.
    fn find_homes(&mut self, edits: &BTreeMap<PathBuf, Vec<Edit>>) {
        let coming = self.moves.iter().filter(|(_, change)| change.from == Node::Absent);
        for path in coming.map(|(path, _)| path.clone()).collect::<Vec<_>>() {
            if !path.parent().is_some_and(|folder| self.provide(folder, edits)) {
                self.moves.remove(&path);
                self.kept.insert(path, "its folder is gone".into());
            }
        }
    }

    /// Whether a folder will be there. One that the turn both made and removed comes back, for what
    /// someone else saved in it meanwhile.
    fn provide(&mut self, folder: &Path, edits: &BTreeMap<PathBuf, Vec<Edit>>) -> bool {
        let area = &self.turn.area;
        let from = match self.moves.get(folder) {
            Some(change) if change.to != Node::Absent => return change.to.is_folder(),
            Some(change) => change.from,
            None if area.top_of(folder).is_ok_and(|top| top == folder) => return true,
            None => match area.look(folder).map(|found| found.node) {
                Ok(Node::Absent) => Node::Absent,
                node => return node.is_ok_and(Node::is_folder),
            },
        };
        if from.is_folder() {
            self.moves.remove(folder);
            return true;
        }
        let last = edits.get(folder).and_then(|edits| edits.last()).filter(|last| !last.after.is_folder());
        let Some(to) = last.and_then(|last| last.folder) else { return false };
        let can_return = folder.parent().is_some_and(|above| self.provide(above, edits));
        if can_return {
            self.moves.insert(folder.into(), Move { from, to, merged: None, cause: Cause::Turn });
        }
        can_return
    }
}

impl Move {
    fn step(&self, path: PathBuf) -> Step {
        let action = match (self.from, self.to) {
            (Node::Absent, _) => Action::Restore,
            (_, Node::Absent) => Action::Remove,
            _ if self.merged.is_some() => Action::Merge,
            _ => Action::Revert,
        };
        let doubt = match self.cause {
            Cause::Job => Some("changed while a background job ran"),
            Cause::Crash => Some("changed about when Tenon was stopped"),
            _ => None,
        };
        let is_folder = if self.to == Node::Absent { self.from } else { self.to }.is_folder();
        Step { action, path, is_folder, doubt }
    }
}
