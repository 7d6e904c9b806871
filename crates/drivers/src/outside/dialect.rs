//! An agent's protocol, as a state machine that does no I/O.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde_json::Value;
use tenon_types::json::list_of;
use tenon_types::{Category, Steer, Usage};

/// One process's side of a conversation. It ignores what it does not know, and what belongs to another turn.
pub(super) trait Dialect: Send {
    /// What follows the configured arguments.
    fn arguments(&self) -> Vec<String> {
        Vec::new()
    }

    /// Leads to [`AgentEvent::Ready`], [`AgentEvent::Lost`] or a failure.
    fn open(&mut self, out: &mut Outbox);

    /// The one that it has said it will use, once it is ready.
    fn model(&self) -> Option<&str> {
        None
    }

    /// Leads to [`AgentEvent::Ended`], after which it may be called again.
    fn prompt(&mut self, text: &str, out: &mut Outbox);

    /// Called only after [`AgentEvent::Taken`], and only if the agent can be steered.
    fn steer(&mut self, _steer: &Steer, _out: &mut Outbox) {}

    fn interrupt(&mut self, out: &mut Outbox);

    fn hear(&mut self, message: Value, out: &mut Outbox);

    /// Answers the message of a [`AgentEvent::Asked`]. A refusal has its reason.
    fn answer(&mut self, request: &Value, refusal: Option<&str>, out: &mut Outbox);
}

/// What is to be sent, once what has been learnt is stored.
#[derive(Default)]
pub(super) struct Outbox {
    pub lines: Vec<Value>,
    pub events: Vec<AgentEvent>,
}

pub(super) enum AgentEvent {
    Ready,
    /// It cannot resume the conversation, and has taken no input.
    Lost,
    /// It has the input, in the conversation with this id.
    Taken(String),
    /// It has the steering input with this id.
    Steered(String),
    /// A whole message.
    Said(String),
    Began(AgentCall),
    Finished {
        id: String,
        output: String,
        failed: bool,
    },
    Asked {
        request: Value,
        effect: CallEffect,
    },
    Used(UsageReport),
    Ended(End),
}

/// A call of one of the agent's tools.
pub(super) struct AgentCall {
    pub id: String,
    pub name: String,
    pub input: Value,
    pub effect: CallEffect,
}

/// What a call would do.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum CallEffect {
    Command(String),
    Change(Vec<PathBuf>),
    /// Nothing beyond reading these.
    Read(Vec<PathBuf>),
    /// One of the role's operations.
    Operation,
    /// It needs a person, or one of the user's other services.
    Beyond,
    Other,
}

#[derive(Clone, Copy)]
pub(super) enum UsageReport {
    /// The conversation's running total.
    Total(Usage),
    /// A part of the next total.
    Part(Usage),
    /// What no total will hold.
    Apart(Usage),
}

pub(super) enum End {
    /// With the final message.
    Finished(String),
    Interrupted,
    Failed(AgentFailure),
}

pub(super) struct AgentFailure {
    pub category: Category,
    /// In the agent's own words, where it had any.
    pub message: String,
    pub payload: Option<Value>,
    pub retry_after: Option<Duration>,
}

impl AgentFailure {
    pub fn new(category: Category, message: impl Into<String>) -> Self {
        Self { category, message: message.into(), payload: None, retry_after: None }
    }

    pub fn with(self, payload: &Value) -> Self {
        Self { payload: Some(payload.clone()), ..self }
    }

    /// A rate limit lasts until this time, in seconds since 1970.
    pub fn until(self, reset: Option<u64>) -> Self {
        let wait = |reset| {
            SystemTime::UNIX_EPOCH
                .checked_add(Duration::from_secs(reset))?
                .duration_since(SystemTime::now())
                .ok()
        };
        Self { retry_after: reset.filter(|_| self.category == Category::RateLimit).and_then(wait), ..self }
    }
}

impl Outbox {
    pub fn fail(&mut self, failure: AgentFailure) {
        self.events.push(AgentEvent::Ended(End::Failed(failure)));
    }
}

/// The category of a provider's HTTP status.
pub(super) fn by_status(status: u64) -> Category {
    match status {
        401..=403 => Category::Access,
        409 => Category::Conflict,
        413 => Category::Context,
        429 => Category::RateLimit,
        408 | 500.. => Category::Availability,
        400.. => Category::InvalidRequest,
        _ => Category::Unknown,
    }
}

/// A string, or the text blocks of a list.
pub(super) fn content_text(content: &Value) -> String {
    let blocks = list_of(content).iter().filter_map(|block| block["text"].as_str());
    content.as_str().into_iter().chain(blocks).collect::<Vec<_>>().join("\n")
}
