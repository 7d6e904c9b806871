//! The seam between the engine and a language model.

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::{Code, Fault, Message, Reply, ToolSpec};

/// A model as one session sees it.
#[async_trait]
pub trait Model: Send + Sync {
    /// Makes one logical request, with its retries and fallbacks.
    ///
    /// A reply is whole: a stream that was cut or ended in an error is never one. Dropping the future
    /// cancels the request and leaves the model usable.
    async fn reply(
        &mut self,
        request: ModelRequest<'_>,
        progress: &mut (dyn for<'p> FnMut(ModelProgress<'p>) + Send),
    ) -> Result<Reply, ModelError>;

    /// The size of the window, if the server tells it.
    async fn context_tokens(&mut self) -> Option<u64> {
        None
    }

    /// The limit that requests set on a reply. Some servers count all of it against the window.
    fn output_tokens(&self) -> Option<u64> {
        None
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ModelRequest<'a> {
    pub system: &'a str,
    pub tools: &'a [ToolSpec],
    pub tool_use: ToolUse,
    pub messages: &'a [Message],
    /// Two requests to one [`Model`] with the same epoch have the same `system` and `tools`, and the
    /// later one's `messages` extend the earlier one's. An adapter need only encode the new ones.
    pub epoch: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolUse {
    Auto,
    /// The model must answer in text.
    Never,
}

#[derive(Clone, Copy, Debug)]
pub enum ModelProgress<'a> {
    /// The next piece of the reply's text. A reply that was not streamed gives one piece.
    Text(&'a str),
    /// The attempt failed, and its text is void. Retry number `attempt` (from 1) follows after `delay`.
    Retry { attempt: u32, delay: Duration, error: &'a ModelError },
    /// The attempt failed, and its text is void. The named model is tried next.
    Fallback { model: &'a str, error: &'a ModelError },
}

#[derive(Clone, Debug, PartialEq)]
pub struct ModelError {
    pub category: Category,
    /// Names the failure in place of its category.
    pub code: Option<Code>,
    /// One line, which keeps the provider's own words.
    pub message: String,
    /// The remedy, where one is known.
    pub hint: Option<String>,
    /// How long the provider asked to be left alone.
    pub retry_after: Option<Duration>,
    /// The size of the window, where an overflow error states it.
    pub context_tokens: Option<u64>,
}

impl ModelError {
    pub fn new(category: Category, message: impl Into<String>) -> Self {
        Self {
            category,
            code: None,
            message: message.into(),
            hint: None,
            retry_after: None,
            context_tokens: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Category {
    Availability,
    RateLimit,
    Transport,
    Access,
    InvalidRequest,
    /// The request does not fit the window.
    Context,
    Session,
    Runtime,
    Conflict,
    Cancelled,
    Unknown,
}

impl From<ModelError> for Fault {
    fn from(error: ModelError) -> Self {
        let category = || serde_json::json!(error.category).as_str().unwrap_or_default().to_owned().into();
        Self { hint: error.hint, ..Self::new(error.code.unwrap_or_else(category), error.message) }
    }
}
