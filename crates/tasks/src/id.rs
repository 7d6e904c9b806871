//! Ids, such as `task-1` and `task-1/work-2`. None is ever used twice.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Actor, ProjectName, Result};

/// The id of a record within a task.
pub trait RecordId: Copy + fmt::Display {
    const KIND: &'static str;

    fn new(task: TaskId, number: u32) -> Self;
    fn task(self) -> TaskId;
    /// From 1.
    fn number(self) -> u32;
}

/// Makes a type that is `Display` and `FromStr` a string in JSON and in schemas.
macro_rules! as_text {
    ($name:ident) => {
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl JsonSchema for $name {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": "string"})
            }
        }
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TaskId(pub u32);

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "task-{}", self.0)
    }
}

impl FromStr for TaskId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        numbered(text, "task").map(Self).ok_or_else(|| "a task's id looks like task-1".into())
    }
}

as_text!(TaskId);

fn numbered(text: &str, kind: &str) -> Option<u32> {
    let (name, number) = text.trim().rsplit_once('-')?;
    number.parse().ok().filter(|&number| number > 0 && name.eq_ignore_ascii_case(kind))
}

macro_rules! record_ids {
    ($($name:ident $kind:literal),* $(,)?) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(TaskId, u32);

        impl RecordId for $name {
            const KIND: &'static str = $kind;

            fn new(task: TaskId, number: u32) -> Self {
                Self(task, number)
            }

            fn task(self) -> TaskId {
                self.0
            }

            fn number(self) -> u32 {
                self.1
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}/{}-{}", self.0, $kind, self.1)
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let parsed = text.split_once('/').and_then(|(task, rest)| Some(Self(task.parse().ok()?, numbered(rest, $kind)?)));
                parsed.ok_or_else(|| concat!("this id looks like task-1/", $kind, "-2").into())
            }
        }

        as_text!($name);
    )*};
}

record_ids! {
    ArtifactId "artifact",
    AssignmentId "assignment",
    CandidateId "candidate",
    ChecksId "checks",
    DecisionId "decision",
    GrantId "grant",
    IntegrationId "integration",
    ItemId "work",
    MessageId "message",
    QuestionId "question",
    ReviewId "review",
    RoleSessionId "session",
    RunId "run",
    WakeId "wake",
    WatchId "watch",
    WorkflowId "workflow",
}

/// One of an item's lanes: `task-1/work-2/lane-3`. A later dispatch counts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LaneId {
    pub item: ItemId,
    pub number: u32,
}

impl fmt::Display for LaneId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/lane-{}", self.item, self.number)
    }
}

impl FromStr for LaneId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text.rsplit_once('/').and_then(|(item, rest)| {
            Some(Self { item: item.parse().ok()?, number: numbered(rest, "lane")? })
        });
        parsed.ok_or_else(|| "this id looks like task-1/work-2/lane-3".into())
    }
}

as_text!(LaneId);

/// A project's piece of knowledge: `app/knowledge-2`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KnowledgeId(pub ProjectName, pub u32);

impl fmt::Display for KnowledgeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/knowledge-{}", self.0, self.1)
    }
}

impl FromStr for KnowledgeId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = text
            .split_once('/')
            .and_then(|(name, rest)| Some(Self(name.parse().ok()?, numbered(rest, "knowledge")?)));
        parsed.ok_or_else(|| "this id looks like PROJECT/knowledge-2".into())
    }
}

as_text!(KnowledgeId);
as_text!(ProjectName);
as_text!(Actor);
