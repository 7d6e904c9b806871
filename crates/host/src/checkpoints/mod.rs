//! Checkpoints: what each turn did to the files, and undoing it.
//!
//! The sandbox announces each write of a turn's processes, and the `witness` saves what it would destroy.
//! An effect outside the sandbox runs between two looks at the tree instead (`comparison`). Either way a
//! finished turn is a list of paths with their states before and after (`journal`), in a `store` that the
//! root's sessions share. An undo takes those back where nobody else has been since (`plan`, `apply`).
//!
//! The functions here block, and need no live host. `state_dir` is the folder of the sessions' database.

mod apply;
mod area;
mod comparison;
mod crash;
mod diff;
mod generated;
mod journal;
mod large;
mod listing;
mod merge;
mod node;
mod notes;
mod notice;
mod plan;
mod planner;
mod recording;
mod renames;
mod replace;
mod report;
mod slot;
mod store;
mod tracked;
mod tracker;
mod witness;

use std::fs::OpenOptions;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rusqlite::params;
use tenon_migrate::Refusal;
use tenon_types::{CancellationToken, Code, Fault, SessionId, TurnId, layout, text};

pub use self::diff::{ChangeKind, FileChange, Redaction, Texts, changes};
use self::journal::State;
pub(crate) use self::notice::SOURCE;
pub use self::plan::{Plan, plan_redo, plan_undo};
pub use self::report::{Action, Collision, Direction, Report, Step};
use self::slot::Slot;
use self::store::Store;
pub(crate) use self::tracker::Sight;
pub use self::tracker::Tracker;
use self::witness::Witness;

/// The folder in the state's that holds all checkpoints.
const CHECKPOINT_FAILED: Code = Code::new("checkpoint_failed");
pub const NOTHING_TO_UNDO: Code = Code::new("nothing_to_undo");
pub const NOTHING_TO_REDO: Code = Code::new("nothing_to_redo");

/// The session of a root that has the latest turn to undo, or the latest undo to reverse.
pub fn newest(state_dir: &Path, root: &Path, direction: Direction) -> Result<Option<SessionId>, Fault> {
    let find = || {
        let Some(store) = Slot::store_of(state_dir, root)? else { return Ok(None) };
        crash::settle(state_dir, &store, None)?;
        Ok(direction.choose(store.turns("true", [])?).map(|turn| turn.session))
    };
    find().map_err(|error: Error| error.into_fault(state_dir))
}

/// Deletes a session's checkpoints, and frees what only they used.
pub fn forget(state_dir: &Path, session: &SessionId) -> Result<(), Fault> {
    let slot = Slot::new(state_dir, session);
    let delete = || {
        if let Some(store) = slot.store()? {
            let transaction = store.write(&CancellationToken::new())?;
            let run = |sql| store.db.execute(sql, [session.as_str()]);
            run("DELETE FROM heirs WHERE session = ?")?;
            run("UPDATE turns SET session = (SELECT min(session) FROM heirs WHERE turn = number)
                 WHERE session = ? AND number IN (SELECT turn FROM heirs)")?;
            // A turn that is running, or has crashed, needs its whole snapshot.
            run("DELETE FROM folders WHERE since IN (SELECT snapshot FROM turns WHERE session = ?)
                 AND NOT EXISTS (SELECT * FROM turns WHERE state = 'running')")?;
            let turns = run("DELETE FROM turns WHERE session = ?")?;
            // The newest snapshot is a cache for the next turn, which is kept while the root has turns.
            let cache = store.db.execute("DELETE FROM folders WHERE NOT EXISTS (SELECT * FROM turns)", [])?;
            if turns + cache > 0 {
                store.sweep()?;
            }
            transaction.commit()?;
            store.db.execute_batch("PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE)")?;
        }
        Ok(slot.remove()?)
    };
    delete().map_err(|error: Error| error.into_fault(state_dir))
}

/// Lets a fork share the checkpoints of the `turns` that it took from its source.
pub fn inherit(state_dir: &Path, from: &SessionId, to: &SessionId, turns: &[TurnId]) -> Result<(), Fault> {
    let copy = || {
        let Some(store) = settled(state_dir, from)? else { return Ok(()) };
        let mut kept = store.turns_of(from)?;
        kept.retain(|turn| turn.state != State::Running && turns.contains(&turn.id));
        let Some(newest) = kept.first() else { return Ok(()) };
        Slot::new(state_dir, to).bind(&newest.area.root)?;
        let transaction = store.write(&CancellationToken::new())?;
        for turn in &kept {
            let share = "INSERT OR IGNORE INTO heirs SELECT ?, number FROM turns WHERE number = ?";
            store.db.execute(share, params![to.as_str(), turn.number])?;
        }
        transaction.commit()?;
        store.make_durable()
    };
    copy().map_err(|error| error.into_fault(state_dir))
}

/// A path for people: as it is, or quoted and escaped if it is not plain text on one line.
pub fn show(path: &Path) -> String {
    match path.to_str() {
        Some(name) if !name.contains(|letter: char| letter.is_control() || text::is_control(letter)) => {
            name.into()
        }
        _ => format!("{path:?}"),
    }
}

/// Such as "a, b and 3 more".
fn list<'a>(paths: impl IntoIterator<Item = &'a Path>, most: usize) -> String {
    let mut paths = paths.into_iter();
    let names: Vec<_> = paths.by_ref().take(most).map(show).collect();
    match paths.count() {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}

/// The store of a session, once the turns in which Tenon died are closed.
fn settled(state_dir: &Path, session: &SessionId) -> Result<Option<Store>, Error> {
    let slot = Slot::new(state_dir, session);
    let Some(store) = slot.store()? else { return Ok(None) };
    crash::settle(state_dir, &store, None)?;
    // A job can have been writing after its turn.
    Witness::recover(&slot, &store)?;
    Ok(Some(store))
}

fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).create(true).truncate(false).mode(0o600);
    options
}

fn busy(session: &SessionId) -> Error {
    let fault = Fault::new(Code::SESSION_BUSY, format!("Session {session} is in the middle of a turn"));
    Error::Refused(fault.hint("Wait for its end, or stop it."))
}

#[derive(Debug)]
enum Error {
    Io(io::Error),
    Sql(rusqlite::Error),
    Damaged(&'static str),
    /// The tree is over this limit.
    TooLarge(&'static str),
    Cancelled,
    Refused(Fault),
}

impl Error {
    fn into_fault(self, state_dir: &Path) -> Fault {
        let cause = match self {
            Self::Refused(fault) => return fault,
            Self::Cancelled => return Fault::new(Code::TOOL_CANCELLED, "the user cancelled the turn"),
            Self::Io(error) => error.to_string(),
            Self::Sql(error) => error.to_string(),
            Self::Damaged(how) => how.into(),
            Self::TooLarge(limit) => format!("the root has over {limit}"),
        };
        Fault::new(CHECKPOINT_FAILED, format!("The checkpoints for undo cannot be used: {cause}")).hint(
            format!(
                "Check the disk. If they are damaged, delete {}; only the undo of earlier turns is lost.",
                state_dir.join(layout::CHECKPOINTS).display()
            ),
        )
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<rustix::io::Errno> for Error {
    fn from(error: rustix::io::Errno) -> Self {
        Self::Io(error.into())
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Newer { .. } => Self::Refused(
                Fault::new(CHECKPOINT_FAILED, "The checkpoints for undo were written by a newer Tenon")
                    .hint("Upgrade this one."),
            ),
            Refusal::Foreign | Refusal::DanglingReference => Self::Damaged("their database is not whole"),
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sql(error)
    }
}
