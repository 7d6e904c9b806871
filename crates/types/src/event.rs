//! The events that make up a session, and who receives them.

use std::path::PathBuf;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::{
    Attachment, Call, CallId, Fault, Grants, Intent, Material, Native, Reply, ToolResult, TurnId, Usage,
};

/// One entry of a session's log. The history that a model sees is a function of these alone.
///
/// Stored logs hold this shape, so a change to it needs a migration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Event {
    TurnStarted {
        turn_id: TurnId,
        prompt: String,
        setup: Setup,
    },
    Material(Material),
    /// Comes with the turn's prompt.
    Attached(Attachment),
    /// The turn is this one `Bash` call of the user's own, and asks no model. Its prompt is `!` and the command.
    UserCalled(Call),
    Steered(Steer),
    /// A word from Tenon to the model.
    Notice {
        text: String,
    },
    ModelRequested {
        step: u32,
    },
    ModelReplied(Reply),
    /// On disk before the effect starts. A call that has no effect has no such event.
    CallStarted {
        call_id: CallId,
        intent: Intent,
    },
    CallFinished {
        call_id: CallId,
        result: ToolResult,
    },
    CheckStarted {
        command: String,
    },
    CheckFinished {
        command: String,
        error: Option<Fault>,
    },
    Compacted(Compaction),
    /// Where an outside agent's own conversation stands, in a form that only its driver knows.
    Bookmark(Native),
    /// An event of the subagent that this call started. Together they are its log.
    Subagent {
        call_id: CallId,
        event: Box<Event>,
    },
    TurnFinished(TurnResult),
}

impl Event {
    /// What the model request or the call that it records has used.
    pub fn usage(&self) -> Option<Usage> {
        match self {
            Self::ModelReplied(Reply { usage, .. }) | Self::Compacted(Compaction::Summary { usage, .. }) => {
                Some(*usage)
            }
            Self::CallFinished { result, .. } => result.usage.as_deref().copied(),
            Self::Subagent { event, .. } => event.usage(),
            _ => None,
        }
    }

    /// What it counts against a budget of tokens.
    pub fn tokens(&self) -> Option<u64> {
        let estimate =
            if let Self::ModelReplied(reply) = self.inner() { reply.estimated_tokens } else { None };
        self.usage()?.uncached_tokens().or(estimate)
    }

    /// A subagent's event as its own log has it, and any other as it is.
    pub fn inner(&self) -> &Self {
        if let Self::Subagent { event, .. } = self { event } else { self }
    }
}

/// Input that joins a running turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Steer {
    /// The sender's name for it.
    pub id: String,
    pub text: String,
    /// It comes with the next results of calls, and keeps no turn from ending.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub can_wait: bool,
}

impl Steer {
    /// One that the model gets before its turn may end.
    pub fn new(id: impl Into<String>, text: impl Into<String>) -> Self {
        Self { id: id.into(), text: text.into(), can_wait: false }
    }
}

/// How a turn was set up. A resume takes no grant or setting from it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Setup {
    pub model: String,
    pub grants: Grants,
    pub window: Window,
    pub system_bytes: usize,
    pub tool_bytes: usize,
}

/// How much a model takes in and gives out in one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Window {
    Tokens(u64),
    Bytes(u64),
}

/// Shortens the history from here on. Positions count the messages of the history as it stood.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "stage", rename_all = "snake_case")]
pub enum Compaction {
    /// The results and attachments before this position lose their images, and their text beyond `keep` bytes.
    DropOutput { before: usize, keep: usize },
    /// The results and attachments before this position lose their images.
    DropImages { before: usize },
    /// The prompts at these positions, in ascending order, count as steps from now on.
    RetirePrompts { positions: Vec<usize> },
    /// The steps before this position give way to a summary. Prompts and materials stay.
    Summary { before: usize, text: String, usage: Usage },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Completed,
    Failed,
    Cancelled,
    BudgetExhausted,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TurnResult {
    pub status: Status,
    /// The model's last words.
    pub text: String,
    /// Model calls.
    pub steps: u32,
    pub changed_files: Vec<PathBuf>,
    pub usage: Usage,
    pub error: Option<Fault>,
}

/// Makes a session's events durable.
#[async_trait]
pub trait Recorder: Send + Sync {
    /// Appends the events, all or none, and returns once they would survive a power cut.
    ///
    /// It is awaited before every effect and every model request, with all the events since the last
    /// time. After an error the turn starts nothing further, and the session takes no more turns.
    async fn record(&self, events: &[Event]) -> Result<(), Fault>;
}

/// What happens in a turn, as it happens: an event may be seen before it is durable. Secrets are
/// masked; terminal control sequences are the observer's to remove.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Progress {
    Event(Event),
    /// The next piece of a reply.
    Text(String),
    /// How the calls of the last reply will run, in their order.
    Scheduled(Vec<WavePosition>),
    /// A call of the last reply is taken up.
    CallBegan(CallId),
    /// More of what a running command prints, about 30 times a second at most. It is for showing a tail:
    /// parts of long output are missing, as may the last lines be, which the call's result has.
    Output {
        call_id: CallId,
        text: String,
    },
    /// How full the window is, after a reply or a compaction.
    Context {
        used_bytes: usize,
        window_bytes: usize,
    },
    /// The text since the last request is void, and the request is made again.
    Retry {
        attempt: u32,
        delay_ms: u64,
        error: Fault,
    },
    /// The text since the last request is void, and another model is asked.
    Fallback {
        model: String,
        error: Fault,
    },
    /// Something was left out, and the turn goes on.
    Warning(String),
}

impl Progress {
    /// Whether it only serves a display that redraws.
    pub fn is_fleeting(&self) -> bool {
        matches!(self, Self::Output { .. } | Self::Context { .. })
    }
}

/// A call's place in the schedule. The calls of one wave run at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WavePosition {
    pub wave: usize,
    pub wave_size: usize,
    pub read_only: bool,
}

/// Watches a session.
pub trait Observer: Send + Sync {
    /// Receives everything in order. An agent calls it away from the turn, so it may block. An error
    /// stops nothing: the agent lists it in the turn's observations, and goes on delivering.
    fn observe(&self, progress: Progress) -> Result<(), Fault>;

    /// Spares the delivery of what is of no interest. It is asked in the turn, so it must not block.
    fn wants(&self, _progress: &Progress) -> bool {
        true
    }
}
