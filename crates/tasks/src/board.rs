//! One task with all its records, and the one way to change it.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tenon_types::{Code, Fault, text};

use crate::id::*;
use crate::{
    Artifact, Assignment, Bulletin, Candidate, Checks, Decision, Integration, Item, Message, Question,
    ReleaseGrant, Result, Review, RoleSession, Run, Seat, Task, Wake, Watch, Workflow, code, invalid, refuse,
};

/// The most records of one kind in a task.
const MOST_RECORDS: usize = 100_000;

/// Who does something, or is sent a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Actor {
    User,
    /// An agent that passes on what the user asks for.
    Operator,
    /// The Controller itself.
    Tenon,
    Leader,
    Worker(ItemId),
    /// The Worker of one of an item's lanes.
    Lane(LaneId),
    Reviewer(ReviewId),
}

impl Actor {
    pub fn speaks_for_user(self) -> bool {
        matches!(self, Self::User | Self::Operator)
    }

    /// `None` for one that is no member of the team.
    pub fn seat(self) -> Option<Seat> {
        match self {
            Self::User | Self::Operator | Self::Tenon => None,
            Self::Leader => Some(Seat::Leader),
            Self::Worker(item) => Some(Seat::Worker(item)),
            Self::Lane(lane) => Some(Seat::Lane(lane)),
            Self::Reviewer(review) => Some(Seat::Reviewer(review)),
        }
    }

    /// Reads one that a message can be sent to.
    pub fn recipient(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(to @ (Self::User | Self::Leader | Self::Worker(_) | Self::Lane(_))) => Ok(to),
            _ => Err("a recipient is leader, user, an item such as task-1/work-2, or a lane of one".into()),
        }
    }

    /// The item that a Worker is on.
    pub fn item(self) -> Option<ItemId> {
        match self {
            Self::Worker(item) | Self::Lane(LaneId { item, .. }) => Some(item),
            _ => None,
        }
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User => f.write_str("user"),
            Self::Operator => f.write_str("operator"),
            Self::Tenon => f.write_str("tenon"),
            Self::Leader => f.write_str("leader"),
            Self::Worker(item) => item.fmt(f),
            Self::Lane(lane) => lane.fmt(f),
            Self::Reviewer(review) => review.fmt(f),
        }
    }
}

impl FromStr for Actor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "user" => Ok(Self::User),
            "operator" => Ok(Self::Operator),
            "tenon" => Ok(Self::Tenon),
            "leader" => Ok(Self::Leader),
            id => (id.parse().map(Self::Worker).or_else(|_| id.parse().map(Self::Reviewer)))
                .or_else(|_| id.parse().map(Self::Lane))
                .map_err(|_| "give leader, or an id such as task-1/work-2".into()),
        }
    }
}

/// An entry of a task's log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskEvent {
    /// From 1, without gaps.
    pub sequence: u32,
    pub at: Timestamp,
    pub by: Actor,
    pub kind: EventKind,
    /// The id of the record that it is about.
    pub subject: String,
    /// One line.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    Task,
    Item,
    Run,
    Review,
    Integration,
    Checks,
    Message,
    Question,
    Note,
    Session,
    Workspace,
    Release,
}

/// A transition that went through, or that was held up and may have started what it waits for.
#[derive(Debug)]
pub enum GateOutcome<T> {
    Open(T),
    Held(Fault),
}

impl<T> GateOutcome<T> {
    pub fn into_result(self) -> Result<T> {
        match self {
            Self::Open(value) => Ok(value),
            Self::Held(fault) => Err(fault),
        }
    }

    pub fn try_map<U>(self, map: impl FnOnce(T) -> Result<U>) -> Result<GateOutcome<U>> {
        match self {
            Self::Open(value) => map(value).map(GateOutcome::Open),
            Self::Held(fault) => Ok(GateOutcome::Held(fault)),
        }
    }
}

pub trait Record: Clone + Serialize + DeserializeOwned {
    type Id: RecordId;
}

/// The records of one kind, in the order of their ids. A copy shares those that it does not change.
#[derive(Clone, Debug)]
pub struct Table<R> {
    task: TaskId,
    records: Arc<Vec<Arc<R>>>,
}

type Records<'a, R> = std::iter::Map<std::slice::Iter<'a, Arc<R>>, fn(&Arc<R>) -> &R>;

impl<R: Record> Table<R> {
    pub fn iter(&self) -> Records<'_, R> {
        self.records.iter().map(Arc::as_ref)
    }

    pub fn get(&self, id: R::Id) -> Result<&R> {
        Ok(&self.records[self.position(id)?])
    }

    pub(crate) fn get_mut(&mut self, id: R::Id) -> Result<&mut R> {
        let position = self.position(id)?;
        Ok(Arc::make_mut(&mut Arc::make_mut(&mut self.records)[position]))
    }

    pub(crate) fn add(&mut self, make: impl FnOnce(R::Id) -> R) -> Result<R::Id> {
        if self.records.len() >= MOST_RECORDS {
            let message = format!("{} has {MOST_RECORDS} records of the kind {}", self.task, R::Id::KIND);
            return refuse(Code::new("task_full"), message, "Go on in a new task.");
        }
        let id = R::Id::new(self.task, self.records.len() as u32 + 1);
        Arc::make_mut(&mut self.records).push(Arc::new(make(id)));
        Ok(id)
    }

    fn position(&self, id: R::Id) -> Result<usize> {
        if id.task() != self.task {
            let message = format!("{id} is not part of {}", self.task);
            return refuse(code::OUT_OF_SCOPE, message, "Name a record of that task.");
        }
        let position = (id.number() as usize).wrapping_sub(1);
        if position >= self.records.len() {
            let hint = format!("The context of {} lists its records.", self.task);
            return refuse(Code::NOT_FOUND, format!("There is no {id}"), hint);
        }
        Ok(position)
    }

    fn rows_changed_since(&self, old: &Self, rows: &mut Vec<RecordRow>) -> serde_json::Result<()> {
        if Arc::ptr_eq(&self.records, &old.records) {
            return Ok(());
        }
        for (record, position) in self.records.iter().zip(0..) {
            if old.records.get(position as usize).is_none_or(|old| !Arc::ptr_eq(old, record)) {
                let body = serde_json::to_string(record)?;
                rows.push(RecordRow { kind: R::Id::KIND.into(), number: position + 1, body });
            }
        }
        Ok(())
    }
}

/// A record as it is stored.
#[derive(Clone, Debug)]
pub struct RecordRow {
    pub kind: String,
    pub number: u32,
    pub body: String,
}

/// What transitions made of a board.
pub struct BoardChange {
    pub board: Board,
    /// The records, other than the task's own, that are new or differ.
    pub rows: Vec<RecordRow>,
    pub events: Vec<TaskEvent>,
    pub bulletins: Vec<Bulletin>,
    /// Whether anything differs at all.
    pub is_real: bool,
}

macro_rules! board {
    ($($field:ident: $record:ident by $id:ident),* $(,)?) => {
        $(impl Record for $record {
            type Id = $id;
        })*

        /// Its tables can be read from anywhere, but changed only by the transitions of this crate.
        #[derive(Clone, Debug)]
        pub struct Board {
            pub(crate) task: Arc<Task>,
            $(pub $field: Table<$record>,)*
            pub(crate) now: Timestamp,
            pub(crate) by: Actor,
            events: Vec<TaskEvent>,
            pub(crate) bulletins: Vec<Bulletin>,
        }

        impl Board {
            pub(crate) fn empty(task: Task) -> Self {
                Self {
                    $($field: Table { task: task.id, records: Arc::default() },)*
                    now: task.created_at,
                    by: Actor::Tenon,
                    events: Vec::new(),
                    bulletins: Vec::new(),
                    task: Arc::new(task),
                }
            }

            /// Rebuilds a board from its task's record and its rows, which come in the order of their numbers.
            pub fn from_rows(task: Task, rows: impl IntoIterator<Item = RecordRow>) -> serde_json::Result<Self> {
                let mut board = Self::empty(task);
                for row in rows {
                    $(if row.kind == $id::KIND {
                        Arc::make_mut(&mut board.$field.records).push(serde_json::from_str(&row.body)?);
                    })*
                }
                Ok(board)
            }

            fn rows_changed_since(&self, old: &Self) -> serde_json::Result<Vec<RecordRow>> {
                let mut rows = Vec::new();
                $(self.$field.rows_changed_since(&old.$field, &mut rows)?;)*
                Ok(rows)
            }
        }
    };
}

board! {
    artifacts: Artifact by ArtifactId,
    assignments: Assignment by AssignmentId,
    candidates: Candidate by CandidateId,
    checks: Checks by ChecksId,
    decisions: Decision by DecisionId,
    grants: ReleaseGrant by GrantId,
    integrations: Integration by IntegrationId,
    items: Item by ItemId,
    messages: Message by MessageId,
    questions: Question by QuestionId,
    reviews: Review by ReviewId,
    runs: Run by RunId,
    sessions: RoleSession by RoleSessionId,
    wakes: Wake by WakeId,
    watches: Watch by WatchId,
    workflows: Workflow by WorkflowId,
}

impl Board {
    pub fn task(&self) -> &Task {
        &self.task
    }

    pub(crate) fn task_mut(&mut self) -> &mut Task {
        Arc::make_mut(&mut self.task)
    }

    /// Runs transitions on a copy of the board, as done by someone at a time.
    pub fn change<T>(
        &self,
        by: Actor,
        now: Timestamp,
        transitions: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(BoardChange, T)> {
        let mut board = Self { by, now, ..self.clone() };
        let value = transitions(&mut board)?;
        let rows = board
            .rows_changed_since(self)
            .or_else(|error| invalid(error.to_string(), "Use names that are Unicode."))?;
        let is_real = !rows.is_empty() || !Arc::ptr_eq(&board.task, &self.task);
        let events = std::mem::take(&mut board.events);
        let bulletins = std::mem::take(&mut board.bulletins);
        Ok((BoardChange { events, bulletins, board, rows, is_real }, value))
    }

    /// Adds to the task's log.
    pub fn log(&mut self, kind: EventKind, subject: impl fmt::Display, words: impl AsRef<str>) {
        self.task_mut().events += 1;
        self.task_mut().updated_at = self.now;
        let sequence = self.task.events;
        let text = text::line(words.as_ref(), 400);
        self.events.push(TaskEvent {
            sequence,
            at: self.now,
            by: self.by,
            kind,
            subject: subject.to_string(),
            text,
        });
    }
}
