//! The seam between the engine and whatever runs its tools.

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Call, CancellationToken, Digest, Fault, Grant, Grants, Object, TurnId, Usage};

/// Runs tools and decides what is allowed.
///
/// A call takes two steps, so that its intent can be recorded between them. Every failure is a
/// [`ToolResult`] that tells the model how to correct it. Results are masked and capped. The calls of a wave
/// are all prepared first, and then run at once.
#[async_trait]
pub trait Host: Send + Sync {
    /// The tools offered to the model. They may change while a session lives; until they do, it is the
    /// same allocation.
    fn tools(&self) -> Arc<[ToolSpec]>;

    /// Rewrites a call that has another agent's names, or loose types, as what it means here. The engine asks
    /// once, before the call is logged, so nothing else sees its first form.
    fn normalise(&self, call: &mut Call);

    /// Validates and decides a call, to any tool or none, and changes nothing. It may wait for the user,
    /// so the future is dropped if the turn is cancelled.
    async fn prepare(&self, call: &Call) -> Result<Intent, ToolResult>;

    /// Carries out a prepared call. On cancellation it stops what it started, and still returns what
    /// really happened. The future is always awaited to its end.
    async fn run(&self, call: &Call, intent: &Intent, cancel: &CancellationToken) -> ToolResult;

    /// Waits until the running command has printed more, and gives that, masked and cut. A host keeps no
    /// such output until it is first asked. The future may be dropped.
    async fn output(&self) -> String {
        std::future::pending().await
    }

    /// Runs one of the user's checks, which has passed if the result has no error.
    async fn check(&self, command: &str, cancel: &CancellationToken) -> ToolResult;

    /// After a crash, finds out whether a call's changes of files took place. If only some did, it takes those back.
    async fn settle(&self, files: &[FileIntent]) -> ToolResult;

    /// Tells the host, on a resume, how the session last saw files, and whose materials it holds, in
    /// the order in which each source first gave one.
    fn remember(&self, files: &[FileState], sources: &[&str]);

    /// Names the turn whose calls follow.
    fn begin_turn(&self, _id: &TurnId) {}

    /// Waits for what a turn cannot begin without. The future is dropped if the turn is cancelled.
    async fn ready(&self) -> Result<(), Fault> {
        Ok(())
    }

    /// Project text that is new or has changed since the last call. Asked before every step.
    async fn materials(&self) -> Result<Materials, Fault>;

    /// Ends the turn, and gives the files that it changed, sorted.
    async fn finish_turn(&self) -> Vec<PathBuf>;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    pub input_schema: Value,
    /// No call to it has an effect, so consecutive ones run in parallel.
    pub read_only: bool,
}

/// What a call is about to do. It decides what a resume does when the log ends in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Intent {
    /// Changes nothing that outlives the session.
    Read,
    File(FileIntent),
    /// Changes all of these files or none. Those that end with the session are left out, so it may be empty.
    Files {
        files: Vec<FileIntent>,
    },
    /// Has effects that cannot be checked afterwards, as a command does.
    Opaque,
}

impl Intent {
    /// The files that it says will change.
    pub fn files(&self) -> &[FileIntent] {
        match self {
            Self::File(file) => std::slice::from_ref(file),
            Self::Files { files } => files,
            Self::Read | Self::Opaque => &[],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileIntent {
    /// Absolute, with links resolved.
    pub path: PathBuf,
    /// `None` for a file that is created.
    pub before: Option<Digest>,
    /// `None` for a file that is deleted.
    pub after: Option<Digest>,
}

/// A file as a call read or left it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileState {
    /// Absolute, with links resolved.
    pub path: PathBuf,
    pub digest: Digest,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Image {
    pub media_type: String,
    pub base64: String,
}

/// Text from the project or the user's own files. It is user-level, and grants nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Material {
    /// Names it. A later material from the same source supersedes it.
    pub source: String,
    /// Ready for the model.
    pub text: String,
}

/// A file, a folder's listing, a skill or a command's output that the user puts before the model. It is
/// user-level and grants nothing, and compaction treats it like a tool result.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Attachment {
    /// Names it for people.
    pub source: String,
    /// Ready for the model, and never blank.
    pub text: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<FileState>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Materials {
    pub changed: Vec<Material>,
    /// For the user: what was left out, and why.
    pub warnings: Vec<String>,
    /// From a host whose grants can change while the session is live.
    pub permitted: Option<Permitted>,
}

/// What a session may do now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Permitted {
    pub grants: Grants,
    /// For the model.
    pub text: String,
}

impl Permitted {
    /// The text is kept as the material of this source, so that it outlasts a compaction.
    pub const SOURCE: &str = "permissions";
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ToolResult {
    /// Plain text for the model, which follows the error if there is one.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Fault>,
    /// The same facts as fields, for programs. The log does not keep them, and the history only until
    /// the next reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<Object>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<Image>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<FileState>,
    /// The grant whose lack made the call fail.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missing_grant: Option<Grant>,
    /// What the call itself spent on models. It counts in the turn's usage, and against its budget.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Box<Usage>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<TurnEffect>,
}

/// What a result means for its turn. Without one, the model is asked again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TurnEffect {
    /// The reply is the turn's last, unless another of its calls fails or says [`Self::Continues`]. The model
    /// reads the results with its next input.
    Ends,
    Continues,
}

impl ToolResult {
    pub fn ok(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    /// Adds the fields of a JSON object as `output`.
    #[must_use]
    pub fn with_output(self, output: Value) -> Self {
        let output = match output {
            Value::Object(fields) => Some(fields),
            _ => None,
        };
        Self { output, ..self }
    }

    /// What the model reads. Never empty.
    pub fn for_model(&self) -> Cow<'_, str> {
        match (&self.error, self.text.as_str()) {
            (None, text) if text.trim().is_empty() => "(no output)".into(),
            (None, text) => text.into(),
            (Some(error), "") => format!("Error: {error}").into(),
            (Some(error), text) => format!("Error: {error}\n{text}").into(),
        }
    }
}

impl From<Fault> for ToolResult {
    fn from(error: Fault) -> Self {
        Self { error: Some(error), ..Self::default() }
    }
}
