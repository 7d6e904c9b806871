//! How full the window is, and with what.
//!
//! Sizes are bytes of text. A window in tokens is converted at the rate of the last request that the
//! provider counted.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tenon_types::{Attachment, Code, Fault, Message, Object, Origin, Setup, ToolSpec, Window, text};

use crate::History;

pub(crate) const CONTEXT_EXCEEDED: Code = Code::new("context_exceeded");
pub(crate) const DEFAULT_WINDOW: Window = Window::Tokens(128_000);
/// Until a reply has shown better.
pub const BYTES_PER_TOKEN: usize = 4;

/// Roles, ids and the like.
const FRAMING: usize = 48;
/// Providers scale an image down to about 1,600 tokens.
const IMAGE: usize = 1600 * BYTES_PER_TOKEN;

pub(crate) fn size(message: &Message) -> usize {
    FRAMING
        + message.images().len() * IMAGE
        + match message {
            Message::User { text, .. } | Message::Attachment(Attachment { text, .. }) => text.len(),
            Message::Assistant(reply) => {
                let calls =
                    reply.calls.iter().map(|call| FRAMING + call.name.len() + object_size(&call.input));
                reply.text.len() + calls.sum::<usize>() + reply.native.as_ref().map_or(0, |n| n.json.len())
            }
            Message::Result { result, .. } => result.for_model().len(),
        }
}

pub(crate) fn tools_size(tools: &[ToolSpec]) -> usize {
    let size = |tool: &ToolSpec| tool.name.len() + tool.description.len() + value_size(&tool.input_schema);
    tools.iter().map(|tool| FRAMING + size(tool)).sum()
}

fn object_size(object: &Object) -> usize {
    object.iter().map(|(name, value)| name.len() + 4 + value_size(value)).sum()
}

fn value_size(value: &Value) -> usize {
    2 + match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(value_size).sum(),
        Value::Object(fields) => object_size(fields),
        Value::Null | Value::Bool(_) | Value::Number(_) => 4,
    }
}

/// What fills the window.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ContextReport {
    pub window: Window,
    pub window_bytes: usize,
    pub used_bytes: usize,
    pub estimated_tokens: usize,
    /// Largest first.
    pub parts: Vec<ContextPart>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ContextPart {
    pub name: String,
    pub bytes: usize,
    /// Compaction cannot drop it.
    pub required: bool,
}

impl History {
    /// The system prompt and the tools.
    fn frame_bytes(&self) -> usize {
        self.setup.as_ref().map_or(0, |setup| setup.system_bytes + setup.tool_bytes)
    }

    pub(crate) fn required_bytes(&self) -> usize {
        self.frame_bytes() + self.size.required
    }

    pub(crate) fn used_bytes(&self) -> usize {
        self.required_bytes() + self.size.steps
    }

    fn bytes_per_token(&self) -> f64 {
        let usual = BYTES_PER_TOKEN as f64;
        // Never more than usual: a server that cuts a long prompt in silence counts too few tokens.
        let rate = |(bytes, tokens)| (bytes as f64 / tokens as f64).clamp(1.0, usual);
        self.counted.map_or(usual, rate)
    }

    pub(crate) fn window_bytes(&self, window: Window) -> usize {
        match window {
            Window::Bytes(bytes) => usize::try_from(bytes).unwrap_or(usize::MAX),
            Window::Tokens(tokens) => (tokens as f64 * self.bytes_per_token()) as usize,
        }
    }

    /// The next request, as it would be with the last turn's prompt and tools.
    pub fn report(&self) -> ContextReport {
        self.report_with(self.setup.as_ref())
    }

    pub(crate) fn report_with(&self, setup: Option<&Setup>) -> ContextReport {
        let window = setup.map_or(DEFAULT_WINDOW, |setup| setup.window);
        let parts = self.parts(setup);
        let used_bytes = parts.iter().map(|part| part.bytes).sum();
        ContextReport {
            window,
            window_bytes: self.window_bytes(window),
            used_bytes,
            estimated_tokens: (used_bytes as f64 / self.bytes_per_token()) as usize,
            parts,
        }
    }

    fn parts(&self, setup: Option<&Setup>) -> Vec<ContextPart> {
        let mut sizes = BTreeMap::<(String, bool), usize>::new();
        if let Some(&Setup { system_bytes, tool_bytes, .. }) = setup {
            sizes.insert(("system prompt".into(), true), system_bytes);
            sizes.insert(("tool definitions".into(), true), tool_bytes);
        }
        for message in self.messages() {
            let name = match message {
                Message::User { origin: Origin::Prompt, text } => {
                    format!("prompt \"{}\"", text::line(text, 40))
                }
                Message::User { origin: Origin::RetiredPrompt, .. } => "earlier prompts".into(),
                Message::User { origin: Origin::Material(source), .. } => source.clone(),
                Message::User { origin: Origin::Notice, .. } => "notices".into(),
                Message::User { origin: Origin::Summary, .. } => "summary of earlier steps".into(),
                Message::Attachment(attachment) => attachment.source.clone(),
                Message::Assistant(_) => "replies and calls".into(),
                Message::Result { tool, .. } => format!("{} results", text::line(tool, 40)),
            };
            *sizes.entry((name, message.is_required())).or_default() += size(message);
        }
        let mut parts: Vec<_> = sizes
            .into_iter()
            .map(|((name, required), bytes)| ContextPart { name, bytes, required })
            .collect();
        parts.sort_by_key(|part| Reverse(part.bytes));
        parts
    }

    /// The error for a request that compaction cannot make fit.
    pub(crate) fn does_not_fit(&self, cause: &str) -> Fault {
        let largest = self.parts(self.setup.as_ref()).into_iter().filter(|part| part.required).take(4);
        let largest: Vec<_> = largest.map(|part| format!("{} ({} bytes)", part.name, part.bytes)).collect();
        Fault::new(CONTEXT_EXCEEDED, format!("{cause}. The largest parts are: {}", largest.join(", "))).hint(
            "Shorten them, start a new session, or use a larger context window and set contextTokens to it. \
             For Ollama, start the server with OLLAMA_CONTEXT_LENGTH=65536, as `tenon provider start` does.",
        )
    }
}

impl ContextReport {
    /// Estimated, where the window is given in bytes.
    pub fn window_tokens(&self) -> u64 {
        match self.window {
            Window::Tokens(tokens) => tokens,
            Window::Bytes(bytes) => bytes / BYTES_PER_TOKEN as u64,
        }
    }
}
