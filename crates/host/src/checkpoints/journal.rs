//! The turns in a root's database, and what changed in each.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ToSqlOutput, ValueRef};
use rusqlite::{OptionalExtension, Params, ToSql, params};
use tenon_types::{SessionId, TurnId};

use super::Error;
use super::area::Area;
use super::node::{Gap, Node};
use super::store::{self, Store};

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
        /// A file tool, or a process that the witness heard.
        Turn = "turn",
        /// Such a process, after the turn's end.
        Late = "late",
        /// Such a process, or another that had the file open for writing too.
        Shared = "shared",
        /// Such a process, somewhere in this folder, which is treated as a whole.
        Inside = "inside",
        /// Anything during an effect that no witness heard.
        Unseen = "unseen",
        /// Anything while only a background job ran that no witness heard.
        Job = "job",
        /// Anything that may have happened during the effect in which Tenon died.
        Crash = "crash",
        /// A command moved the file here from a place that is not covered.
        Stray = "stray",
        /// Anything between two effects. These rows last only as long as the turn.
        Other = "other",
        Undo = "undo",
        Redo = "redo",
    }
);

impl Cause {
    pub const OF_THE_TURN: &[Self] =
        &[Self::Turn, Self::Late, Self::Shared, Self::Unseen, Self::Job, Self::Crash, Self::Stray];
}

pub(super) struct Turn {
    pub number: i64,
    pub session: SessionId,
    pub id: TurnId,
    pub area: Area,
    pub state: State,
    pub snapshot: Option<i64>,
    /// The limit for which it has none.
    pub uncovered: Option<String>,
    /// Whether something wrote that neither a witness nor a snapshot covered.
    pub blind: bool,
    pub acted: Option<i64>,
    /// In seconds since 1970.
    pub began: Option<i64>,
}

#[derive(Clone, Debug)]
pub(super) struct Change {
    /// Absolute.
    pub path: PathBuf,
    pub before: Node,
    pub after: Node,
}

/// A turn that has ended and has left nothing to undo, or to own up to.
const IS_EMPTY: &str =
    "state = 'done' AND NOT blind AND NOT EXISTS (SELECT * FROM changes WHERE turn = number)";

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
    /// The turns that an SQL condition picks, newest first, but for the empty ones.
    pub fn turns(&self, condition: &str, params: impl Params) -> Result<Vec<Turn>, Error> {
        let mut select = self.db.prepare(&format!(
            "SELECT number, session, id, area, state, uncovered, blind, acted, snapshot, began FROM turns
             WHERE NOT ({IS_EMPTY}) AND ({condition}) ORDER BY number DESC"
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
                snapshot: row.get(8)?,
                began: row.get(9)?,
            })
        })?;
        Ok(turns.collect::<Result<_, _>>()?)
    }

    /// Its own and those that it has inherited.
    pub fn turns_of(&self, session: &SessionId) -> Result<Vec<Turn>, Error> {
        let condition = "session = ?1 OR number IN (SELECT turn FROM heirs WHERE session = ?1)";
        self.turns(condition, [session.as_str()])
    }

    /// `None` if the turn has been deleted.
    pub fn area_of(&self, turn: i64) -> Result<Option<Area>, Error> {
        let area = self.db.query_one("SELECT area FROM turns WHERE number = ?", [turn], |row| {
            Ok(Area::decode(store::blob(row, 0)?))
        });
        Ok(area.optional()?)
    }

    pub fn begin_turn(&self, session: &SessionId, id: &TurnId, area: &Area) -> Result<i64, Error> {
        self.db.execute(
            "INSERT INTO turns (session, id, area, state, began) VALUES (?, ?, ?, ?, unixepoch())",
            params![session.as_str(), id.as_str(), area.encode(), State::Running],
        )?;
        Ok(self.db.last_insert_rowid())
    }

    /// Notes that something wrote unrecorded, and the limit that the turn's tree is over if that is why.
    pub fn uncover(&self, turn: i64, limit: Option<&str>) -> Result<(), Error> {
        let update = "UPDATE turns SET uncovered = ifnull(?, uncovered), blind = true WHERE number = ?";
        Ok(self.db.execute(update, params![limit, turn]).map(drop)?)
    }

    pub fn note_inside(&self, turn: i64, folder: &Path, kind: Gap) -> Result<(), Error> {
        let change =
            Change { path: folder.into(), before: Node::Absent, after: Node::Whole { kind, inode: 0 } };
        self.note(turn, Cause::Inside, &change)
    }

    /// Forgets the files that a turn made in a folder before that showed itself to be a tool's.
    pub fn forget_inside(&self, turn: i64, folder: &Path) -> Result<(), Error> {
        let [first, end] = [b"/", b"0"].map(|next| [folder.as_os_str().as_bytes(), next].concat());
        let delete = "DELETE FROM changes WHERE turn = ? AND path > ? AND path < ? AND before = ?";
        Ok(self.db.execute(delete, params![turn, first, end, Node::Absent]).map(drop)?)
    }

    /// A change that goes on from the path's last one joins it, which frees the content between them. The
    /// end of a folder keeps its own row.
    pub fn note(&self, turn: i64, cause: Cause, change: &Change) -> Result<(), Error> {
        let row = params![turn, change.path.as_os_str().as_bytes(), cause, change.before, change.after];
        let join = "UPDATE changes SET after = ?5 WHERE cause = ?3 AND after = ?4
                    AND rowid = (SELECT max(rowid) FROM changes WHERE turn = ?1 AND path = ?2)";
        if change.before.is_folder() || self.db.prepare_cached(join)?.execute(row)? == 0 {
            self.append(turn, cause, change)?;
        }
        Ok(())
    }

    /// [`Self::note`] for a change that has none to join.
    pub fn append(&self, turn: i64, cause: Cause, change: &Change) -> Result<(), Error> {
        let row = params![turn, change.path.as_os_str().as_bytes(), cause, change.before, change.after];
        Ok(self.db.prepare_cached("INSERT INTO changes VALUES (?, ?, ?, ?, ?)")?.execute(row).map(drop)?)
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

    pub fn end_turn(&self, turn: i64) -> Result<(), Error> {
        self.db
            .execute("DELETE FROM changes WHERE turn = ? AND (cause = 'other' OR before = after)", [turn])?;
        // What was made and removed again can have left several rows.
        let has_lasted = "SELECT * FROM changes WHERE turn = ?1 GROUP BY path HAVING count(*) = 1";
        if !self.db.prepare(has_lasted)?.exists([turn])? {
            let edits = self.edits(turn, Cause::OF_THE_TURN)?;
            if edits.values().flatten().all(|edit| edit.before == edit.after) {
                self.db.execute("DELETE FROM changes WHERE turn = ? AND cause != 'inside'", [turn])?;
            }
        }
        self.set_state(turn, State::Done)
    }

    /// For a turn that has no process left which could yet write.
    pub fn forget_if_empty(&self, turn: i64) -> Result<(), Error> {
        Ok(self
            .db
            .execute(&format!("DELETE FROM turns WHERE number = ? AND {IS_EMPTY}"), [turn])
            .map(drop)?)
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
