//! A conversation, in no provider's format.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Attachment, CallId, Checklist, Image, Inquiry, Object, ToolResult, Usage};

/// One entry of the history. Every call of a reply is followed by its result, in call order, before
/// any other message.
#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    /// User-level text, never blank. Several can follow each other.
    User {
        origin: Origin,
        text: String,
    },
    Attachment(Attachment),
    /// Has text or calls, or both.
    Assistant(Reply),
    Result {
        call_id: CallId,
        tool: String,
        result: ToolResult,
    },
}

impl Message {
    pub fn is_prompt(&self) -> bool {
        matches!(self, Self::User { origin: Origin::Prompt, .. })
    }

    /// Whether it must stay when a history is shortened.
    pub fn is_required(&self) -> bool {
        matches!(self, Self::User { origin: Origin::Prompt | Origin::Material(_), .. })
    }

    pub fn images(&self) -> &[Image] {
        match self {
            Self::Attachment(Attachment { images, .. })
            | Self::Result { result: ToolResult { images, .. }, .. } => images,
            Self::User { .. } | Self::Assistant(_) => &[],
        }
    }
}

/// Who wrote a user-level message. Providers are not told; compaction decides by it what to keep.
#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    Prompt,
    /// A prompt of an earlier turn, which a summary may replace.
    RetiredPrompt,
    /// Project text, with the name of its source.
    Material(String),
    /// A word from Tenon, such as a failed check.
    Notice,
    Summary,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reply {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub text: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<Call>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub native: Option<Native>,
    pub stop: Stop,
    /// Why it was refused, where the provider says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    pub usage: Usage,
    /// What the engine counted against budgets, if the provider reported no tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated_tokens: Option<u64>,
}

/// Why a reply ended. Whether it asks for tools is decided by its calls alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    #[default]
    Complete,
    /// Cut by the output limit. Its calls never run.
    Length,
    /// Refused, or stopped by the provider's filter. Its calls never run.
    Refused,
    /// What had arrived when the user cancelled. Only the engine makes such a reply.
    Cancelled,
}

/// Reasoning and other opaque parts of a reply, which go back verbatim to where they came from, and to
/// no other provider.
///
/// The engine may rename a reply's calls and mask its text, so `json` refers to calls by position and
/// holds no copy of them or of the text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Native {
    /// Names the provider that accepts it.
    pub origin: String,
    /// In a form that only the adapter knows.
    pub json: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    /// As the provider gave it, so possibly blank or repeated, until the engine has taken the reply.
    pub id: CallId,
    pub name: String,
    /// Empty when `flaw` is set, so that what is replayed is always an object.
    pub input: Object,
    /// Why the arguments could not be read. Such a call never runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flaw: Option<String>,
}

impl Call {
    /// The tool that starts a subagent.
    pub const AGENT: &str = "Agent";

    pub fn new(name: impl Into<String>, input: Object) -> Self {
        Self { id: CallId::random(), name: name.into(), input, flaw: None }
    }

    /// What it is about, in a few words.
    pub fn subject(&self) -> String {
        if let ("apply_patch", Some(Value::String(patch))) = (self.name.as_str(), self.input.get("input")) {
            let paths = patch.lines().filter_map(|line| line.strip_prefix("*** ")?.split_once(" File: "));
            return paths.map(|(_, path)| path.trim()).collect::<Vec<_>>().join(", ");
        }
        let own = match self.name.as_str() {
            Self::AGENT => self.input.get("description"),
            Inquiry::TOOL => self.input.get("questions").map(|questions| &questions[0]["question"]),
            _ if let Some(list) = Checklist::of(self) => return list.tally(),
            _ => None,
        };
        if let Some(Value::String(words)) = own {
            return words.trim().into();
        }
        const TELLING: &[&str] = &[
            "action",
            "name",
            "task",
            "id",
            "goal",
            "command",
            "executable",
            "argv",
            "pattern",
            "path",
            "query",
        ];
        let words = TELLING.iter().filter_map(|&name| match self.input.get(name)? {
            Value::String(pattern) if name == "pattern" => Some(format!("{pattern:?}")),
            Value::String(words) => Some(words.trim().to_owned()),
            Value::Null => None,
            other => Some(other.to_string()),
        });
        let typed = self.input.get("input").and_then(Value::as_str).filter(|_| self.name == "Job");
        words.chain(typed.map(|typed| format!("{typed:?}"))).collect::<Vec<_>>().join(" ")
    }
}
