//! Choosing a turn, and telling its undo or redo without changing a file. A redo is the undo of what an undo did.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use tenon_types::{Code, Fault, SessionId, TurnId};

use super::journal::{Cause, State, Turn};
use super::node::{Gap, Node};
use super::planner::{Move, Planner, Source};
use super::report::{Action, Collision, Direction, Report, Step};
use super::store::Store;
use super::{Error, NOTHING_TO_REDO, NOTHING_TO_UNDO, busy, notes, renames, settled, show};

/// What an undo or a redo would do. It reads like the [`Report`] that it would give.
pub struct Plan {
    pub(super) report: Report,
    pub(super) state_dir: PathBuf,
    pub(super) turn: Turn,
    pub(super) moves: BTreeMap<PathBuf, Move>,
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
    let edits = store.edits(turn.number, causes)?;
    let is_touched =
        |top: &&PathBuf| !edits.contains_key(*top) && edits.keys().any(|path| path.starts_with(top));
    if let Some(top) = turn.area.tops().find(|top| !top.is_dir() && is_touched(top)) {
        let fault =
            Fault::new(Code::new("project_moved"), format!("The folder {} is no longer there", show(top)));
        return Err(Error::Refused(fault.hint("If it was moved, move it back for the undo.")));
    }
    let Planner { moves, kept, .. } = Planner::run(&store, &turn, &edits)?;
    let steps = steps(&store, &turn, &moves);
    let mut notes = Vec::new();
    if direction == Direction::Undo {
        let is_empty = steps.is_empty() && kept.is_empty();
        notes = notes::for_undo(&store, &turn, &edits, is_empty, |path| moves.contains_key(path))?;
    }
    notes.extend(turn.is_cut_short().then(|| "An earlier undo or redo of this turn was cut short.".into()));
    let collisions =
        kept.into_iter().map(|(path, reason)| Collision { path: turn.area.relative(&path).into(), reason });
    let report = Report {
        session: session.clone(),
        turn: turn.id.clone(),
        direction,
        steps,
        collisions: collisions.collect(),
        notes,
    };
    Ok(Plan { report, state_dir: state_dir.into(), turn, moves })
}

/// The moves as people would tell them: without caches, and a renamed file or folder as one step.
fn steps(store: &Store, turn: &Turn, moves: &BTreeMap<PathBuf, Move>) -> Vec<Step> {
    let shown =
        moves.iter().filter(|(_, it)| ![it.from, it.to].iter().any(|node| node.whole() == Some(Gap::Cache)));
    let changes = shown.map(|(path, change)| (path.as_path(), (change.from, change.to))).collect();
    let renamed = renames::of_files_and_folders(&changes, |hash| store.content(hash).ok());
    let ends: HashSet<&Path> = renamed.iter().flat_map(|(to, from)| [*to, *from]).collect();
    let is_told = |path: &Path| renamed.contains_key(path) || !path.ancestors().any(|up| ends.contains(up));
    let steps = changes.keys().filter(|path| is_told(path)).map(|&path| {
        let change = &moves[path];
        let from = renamed.get(path).map(|from| turn.area.relative(from).into());
        let action = match (change.from, change.to) {
            _ if from.is_some() => Action::Move,
            (Node::Absent, _) => Action::Restore,
            (_, Node::Absent) => Action::Remove,
            _ if matches!(change.source, Source::Merged(_)) => Action::Merge,
            _ => Action::Revert,
        };
        let doubt = match change.cause {
            Cause::Late => Some("changed by a background job after the turn's end"),
            Cause::Shared => Some("changed while another program had it open too"),
            Cause::Unseen => Some("changed while a call ran outside the sandbox"),
            Cause::Job => Some("changed while a background job ran"),
            Cause::Crash => Some("changed about when Tenon was stopped"),
            _ => None,
        };
        let node = if change.to == Node::Absent { change.from } else { change.to };
        let is_folder = node.is_folder() || node.whole().is_some();
        let is_edited =
            renamed.get(path).is_some_and(|from| moves[*from].from.content() != change.to.content());
        Step { action, path: turn.area.relative(path).into(), from, is_edited, is_folder, doubt }
    });
    steps.collect()
}
