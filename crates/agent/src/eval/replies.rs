//! A case's recorded replies: taking them from a session, and playing them back as a model.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tenon_types::{
    Call, Category, Event, Fault, Model, ModelError, ModelProgress, ModelRequest, Object, Recorder, Reply,
    Stop, ToolUse, Usage, async_trait, lock,
};

use super::{at, invalid, read_json};

pub(super) const FILE: &str = "replies.json";
const FILE_LIMIT: u64 = 8 << 20;
const EXAMPLE: &str = r#"For example: {"replies": [{"calls": [{"name": "Read", "input": {"path": "a.c"}}]}, {"text": "Done."}]}"#;
/// Stands for the copy's path, which is another in each attempt.
const ROOT: &str = "{{tenon:root}}";

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RecordedReplies {
    /// For the reader: who gave the replies.
    model: Option<String>,
    replies: Vec<RecordedReply>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct RecordedReply {
    #[serde(skip_serializing_if = "is_default")]
    text: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    calls: Vec<RecordedCall>,
    #[serde(skip_serializing_if = "is_default")]
    stop: Stop,
    #[serde(skip_serializing_if = "is_default")]
    usage: Usage,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct RecordedCall {
    name: String,
    input: Object,
    #[serde(skip_serializing_if = "Option::is_none")]
    flaw: Option<String>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl RecordedReplies {
    pub fn read(case: &Path) -> Result<Option<Self>, Fault> {
        read_json(&case.join(FILE), FILE_LIMIT, EXAMPLE)
    }

    /// All at once, and never through a link.
    pub fn save(&self, case: &Path, replace: bool) -> Result<(), Fault> {
        let text = serde_json::to_string_pretty(self).map_err(|error| at(case)(error.into()))? + "\n";
        if text.len() as u64 > FILE_LIMIT {
            return Err(
                invalid("The replies are over 8 MiB, too many to record").hint("Make the case smaller.")
            );
        }
        let path = case.join(FILE);
        let write = || {
            let mut file =
                tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(case)?;
            file.write_all(text.as_bytes())?;
            file.as_file().sync_all()?;
            Ok(if replace { file.persist(&path) } else { file.persist_noclobber(&path) }.map(drop)?)
        };
        write().map_err(at(&path))
    }

    pub fn play(&self, root: &Path) -> Box<dyn Model> {
        Box::new(Replay(self.clone().replace(ROOT, &root.to_string_lossy()).replies.into_iter()))
    }

    fn replace(mut self, old: &str, new: &str) -> Self {
        for said in &mut self.replies {
            said.text = said.text.replace(old, new);
            let mut values: Vec<_> = said.calls.iter_mut().flat_map(|call| call.input.values_mut()).collect();
            while let Some(value) = values.pop() {
                match value {
                    Value::String(text) => *text = text.replace(old, new),
                    Value::Array(items) => values.extend(items),
                    Value::Object(fields) => values.extend(fields.values_mut()),
                    Value::Null | Value::Bool(_) | Value::Number(_) => {}
                }
            }
        }
        self
    }
}

struct Replay(std::vec::IntoIter<RecordedReply>);

#[async_trait]
impl Model for Replay {
    async fn reply(
        &mut self,
        request: ModelRequest<'_>,
        progress: &mut (dyn for<'p> FnMut(ModelProgress<'p>) + Send),
    ) -> Result<Reply, ModelError> {
        // Summaries are not recorded. Refused one, the engine makes its own.
        let next = (request.tool_use == ToolUse::Auto).then(|| self.0.next()).flatten();
        let RecordedReply { text, calls, stop, usage } = next.ok_or_else(|| ModelError {
            hint: Some(
                "End it with a reply that has text and no calls, or make it anew with --record.".into(),
            ),
            ..ModelError::new(Category::Runtime, "The recording ends before the turn does")
        })?;
        progress(ModelProgress::Text(&text));
        let calls = calls
            .into_iter()
            .map(|RecordedCall { name, input, flaw }| Call { flaw, ..Call::new(name, input) });
        Ok(Reply { text, calls: calls.collect(), stop, usage, ..Reply::default() })
    }
}

/// Takes the replies on their way to the log, where secrets are already masked.
pub(super) struct ReplyRecorder {
    log: Arc<dyn Recorder>,
    replies: Mutex<Vec<RecordedReply>>,
}

impl ReplyRecorder {
    pub fn new(log: Arc<dyn Recorder>) -> Arc<Self> {
        Arc::new(Self { log, replies: Mutex::default() })
    }

    pub fn take(&self, model: &str, root: &Path) -> RecordedReplies {
        let replies = std::mem::take(&mut *lock(&self.replies));
        RecordedReplies { model: Some(model.into()), replies }.replace(&root.to_string_lossy(), ROOT)
    }
}

#[async_trait]
impl Recorder for ReplyRecorder {
    async fn record(&self, events: &[Event]) -> Result<(), Fault> {
        self.log.record(events).await?;
        for event in events {
            if let Event::ModelReplied(Reply { text, calls, stop, usage, .. }) = event {
                let calls = calls.iter().cloned().map(|Call { name, input, flaw, .. }| RecordedCall {
                    name,
                    input,
                    flaw,
                });
                let said =
                    RecordedReply { text: text.clone(), calls: calls.collect(), stop: *stop, usage: *usage };
                lock(&self.replies).push(said);
            }
        }
        Ok(())
    }
}
