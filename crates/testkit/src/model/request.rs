//! A request as the server saw it.

use std::collections::BTreeMap;
use std::time::Instant;

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Chat,
    Responses,
    Messages,
}

impl Api {
    pub const ALL: [Self; 3] = [Self::Chat, Self::Responses, Self::Messages];

    /// The value of `adapter` in Tenon's configuration.
    pub fn adapter(self) -> &'static str {
        match self {
            Self::Chat => "chat-completions",
            Self::Responses => "responses",
            Self::Messages => "messages",
        }
    }

    pub(super) fn path(self) -> &'static str {
        match self {
            Self::Chat => "/v1/chat/completions",
            Self::Responses => "/v1/responses",
            Self::Messages => "/v1/messages",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Request {
    pub api: Api,
    /// The body as it came.
    pub raw: String,
    pub body: Value,
    /// With names in lower case.
    pub headers: BTreeMap<String, String>,
    /// Bytes in the body.
    pub size: usize,
    pub system: String,
    pub user_texts: Vec<String>,
    pub tool_names: Vec<String>,
    /// The text of each result in the history.
    pub tool_results: Vec<String>,
    /// Which connection it came on, counted from 0.
    pub connection: usize,
    /// When the whole body had arrived.
    pub received_at: Instant,
    /// Just before the last write of the answer.
    pub answered_at: Option<Instant>,
}

impl Request {
    /// Whether the model is allowed to call a tool.
    pub fn may_call(&self) -> bool {
        let choice = &self.body["tool_choice"];
        !self.tool_names.is_empty() && choice != "none" && choice["type"] != "none"
    }

    /// The entries of the history, in the API's own shape.
    pub fn history(&self) -> &[Value] {
        list(&self.body[if self.api == Api::Responses { "input" } else { "messages" }])
    }
}

/// The part that an agent has in a task, by the tools that it is offered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Leader,
    Worker,
    Reviewer,
}

pub fn role(request: &Request) -> Role {
    let has = |tool: &str| request.tool_names.iter().any(|name| name == tool);
    match (has("work_dispatch"), has("review_verdict")) {
        (true, _) => Role::Leader,
        (_, true) => Role::Reviewer,
        _ => Role::Worker,
    }
}

pub(super) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
