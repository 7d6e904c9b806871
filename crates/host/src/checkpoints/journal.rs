//! The turns in a root's database, and what changed in each.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ToSqlOutput, ValueRef};
use rusqlite::{Params, ToSql, params};
use tenon_types::{SessionId, TurnId};

use super::Error;
use super::area::Area;
use super::node::{Gap, Node};
use super::store::{self, Store};
use super::tree::Change;

/// An enum that is stored by the names of its variants.
macro_rules! stored_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) enum $name { $($(#[$variant_doc])* $variant,)* }

        impl ToSql for $name {
            fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
                Ok(match self { $(Self::$variant => $text,)* }.into())
            }
        }

        impl FromSql for $name {
            fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                match value.as_str()? {
                    $($text => Ok(Self::$variant),)*
                    _ => Err(FromSqlError::InvalidType),
                }
            }
        }
    };
}

stored_enum!(State {
    Running = "running",
    Done = "done",
    /// An undo has begun, and has not ended.
    Undoing = "undoing",
    Undone = "undone",
    Redoing = "redoing",
});

stored_enum!(
    /// Where a change came from.
    Cause {
        /// A file tool, or anything while a command ran.
        Turn = "turn",
        /// Anything while only a background job ran.
        Job = "job",
        /// Anything that may have happened during the effect in which Tenon died.
        Crash = "crash",
        /// A command moved the file here from a place that no snapshot covers.
        Stray = "stray",
        /// Anything between two effects. These rows last only as long as the turn.
        Other = "other",
        Undo = "undo",
        Redo = "redo",
    }
);

impl Cause {
    pub const OF_THE_TURN: &[Self] = &[Self::Turn, Self::Job, Self::Crash, Self::Stray];
}

pub(super) struct Turn {
    pub number: i64,
    pub session: SessionId,
    pub id: TurnId,
    pub area: Area,
    pub state: State,
    /// The limit for which it has no snapshot.
    pub uncovered: Option<String>,
    /// Whether a command ran without one.
    pub blind: bool,
    pub acted: Option<i64>,
}

/// One change of a path.
#[derive(Clone, Copy, Debug)]
pub(super) struct Edit {
    pub before: Node,
    pub after: Node,
    pub cause: Cause,
    /// The last folder that stood there on the way, in which someone else may have saved a file.
    pub folder: Option<Node>,
}

impl Store {
    /// The turns that an SQL condition picks.
    pub fn turns(&self, condition: &str, params: impl Params) -> Result<Vec<Turn>, Error> {
        let mut select = self.db.prepare(&format!(
            "SELECT number, session, id, area, state, uncovered, blind, acted FROM turns WHERE {condition}"
        ))?;
        let turns = select.query_map(params, |row| {
            Ok(Turn {
                number: row.get(0)?,
                session: SessionId::new(row.get::<_, String>(1)?),
                id: TurnId::new(row.get::<_, String>(2)?),
                area: Area::decode(store::blob(row, 3)?),
                state: row.get(4)?,
                uncovered: row.get(5)?,
                blind: row.get(6)?,
                acted: row.get(7)?,
            })
        })?;
        Ok(turns.collect::<Result<_, _>>()?)
    }

    /// Its own and those that it has inherited, newest first.
    pub fn turns_of(&self, session: &SessionId) -> Result<Vec<Turn>, Error> {
        let condition = "session = ?1 OR number IN (SELECT turn FROM heirs WHERE session = ?1)";
        self.turns(&format!("{condition} ORDER BY number DESC"), [session.as_str()])
    }

    pub fn begin_turn(&self, session: &SessionId, id: &TurnId, area: &Area) -> Result<i64, Error> {
        self.db.execute(
            "INSERT INTO turns (session, id, area, state) VALUES (?, ?, ?, ?)",
            params![session.as_str(), id.as_str(), area.encode(), State::Running],
        )?;
        Ok(self.db.last_insert_rowid())
    }

    /// Notes that a turn's tree is over a limit, and whether a command has run on it.
    pub fn uncover(&self, turn: i64, limit: &str, blind: bool) -> Result<(), Error> {
        let update = "UPDATE turns SET uncovered = ?, blind = ? WHERE number = ?";
        Ok(self.db.execute(update, params![limit, blind, turn]).map(drop)?)
    }

    /// A change that goes on from the path's last one joins it, which frees the content between them. The
    /// end of a folder keeps its own row.
    pub fn note(&self, turn: i64, cause: Cause, change: &Change) -> Result<(), Error> {
        let row = params![turn, change.path.as_os_str().as_bytes(), cause, change.before, change.after];
        let join = "UPDATE changes SET after = ?5 WHERE cause = ?3 AND after = ?4
                    AND rowid = (SELECT max(rowid) FROM changes WHERE turn = ?1 AND path = ?2)";
        if change.before.is_folder() || self.db.prepare_cached(join)?.execute(row)? == 0 {
            self.db.prepare_cached("INSERT INTO changes VALUES (?, ?, ?, ?, ?)")?.execute(row)?;
        }
        Ok(())
    }

    /// Each path's changes, oldest first. Where one does not start from the last, someone else came between.
    pub fn edits(&self, turn: i64, causes: &[Cause]) -> Result<BTreeMap<PathBuf, Vec<Edit>>, Error> {
        let mut select = self
            .db
            .prepare_cached("SELECT path, before, after, cause FROM changes WHERE turn = ? ORDER BY rowid")?;
        let (mut rows, mut paths) = (select.query([turn])?, BTreeMap::<_, Vec<Edit>>::new());
        while let Some(row) = rows.next()? {
            let before: Node = row.get(1)?;
            let folder = before.is_folder().then_some(before);
            let edit = Edit { before, after: row.get(2)?, cause: row.get(3)?, folder };
            if causes.contains(&edit.cause) {
                let edits = paths.entry(store::path(row, 0)?).or_default();
                match edits.last_mut().filter(|last| last.after == edit.before) {
                    Some(last) => {
                        (last.after, last.folder) = (edit.after, folder.or(last.folder));
                        last.cause = if edit.cause == Cause::Turn || last.cause == Cause::Stray {
                            last.cause
                        } else {
                            edit.cause
                        };
                    }
                    None => edits.push(edit),
                }
            }
        }
        Ok(paths)
    }

    /// Ends a turn. One that left nothing to undo, or to own up to, is forgotten.
    pub fn end_turn(&self, turn: i64) -> Result<(), Error> {
        self.db
            .execute("DELETE FROM changes WHERE turn = ? AND (cause = 'other' OR before = after)", [turn])?;
        let is_build_output =
            |edit: &Edit| edit.before == Node::Absent && edit.after.gap() == Some(Gap::Ignored);
        let edits = self.edits(turn, Cause::OF_THE_TURN)?;
        if edits.values().flatten().all(|edit| edit.before == edit.after || is_build_output(edit)) {
            self.db.execute("DELETE FROM turns WHERE number = ? AND NOT blind", [turn])?;
        }
        self.set_state(turn, State::Done)
    }

    /// The start of an undo or a redo also gets the next place in their order.
    pub fn set_state(&self, turn: i64, state: State) -> Result<(), Error> {
        self.db.execute("UPDATE turns SET state = ? WHERE number = ?", params![state, turn])?;
        if matches!(state, State::Undoing | State::Redoing) {
            let count =
                "UPDATE turns SET acted = (SELECT ifnull(max(acted), 0) + 1 FROM turns) WHERE number = ?";
            self.db.execute(count, [turn])?;
        }
        Ok(())
    }
}
