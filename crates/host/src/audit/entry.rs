//! One line of the log, with nothing secret in it.

use serde::Serialize;
use serde_json::{Value, json};
use tenon_types::{CallId, Fault, Grants, Object, Secrets, SessionId, TurnId, text};

use super::AuditSettings;

const MASK: &str = "[masked]";
/// The most that is kept of one string, and of one field as JSON. Together they keep a line below
/// [`super::file::LINE_LIMIT`].
const STRING_LIMIT: usize = 16 * 1024;
const FIELD_LIMIT: usize = 64 * 1024;

#[derive(Clone, Default, Serialize)]
pub(super) struct AuditContext {
    pub session_id: Option<SessionId>,
    pub turn_id: Option<TurnId>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[expect(clippy::enum_variant_names, reason = "they are the log's names")]
pub(super) enum AuditEvent<'a> {
    ToolRequested {
        /// `model` or `user`.
        by: &'static str,
        input: &'a Object,
    },
    ToolDecision(AuditDecision<'a>),
    ToolApproval(AuditAnswer<'a>),
    ToolFinished {
        ok: bool,
        duration_ms: u128,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<&'a Fault>,
        #[serde(skip_serializing_if = "Option::is_none")]
        output: Option<&'a Object>,
    },
}

#[derive(Serialize)]
#[serde(tag = "decision", rename_all = "snake_case")]
pub(super) enum AuditDecision<'a> {
    Allow,
    Ask { grants: &'a Grants },
    Deny { reason: Option<&'a Fault> },
}

#[derive(Serialize)]
#[serde(tag = "approval", rename_all = "snake_case")]
pub(super) enum AuditAnswer<'a> {
    AllowOnce,
    AllowSession {
        covers: &'a str,
    },
    Deny {
        by: &'static str,
        note: Option<&'a str>,
    },
    /// The turn was cancelled, or the mode narrowed, before an answer.
    Withdrawn,
}

impl AuditAnswer<'_> {
    pub const NOBODY_TO_ASK: Self = Self::Deny { by: "nobody_to_ask", note: None };
}

pub(super) struct AuditEntry<'a> {
    pub context: AuditContext,
    pub call_id: &'a CallId,
    pub tool: &'a str,
    pub event: AuditEvent<'a>,
}

impl AuditEntry<'_> {
    /// The event's type, and its line.
    pub fn line(self, settings: &AuditSettings, secrets: &Secrets) -> (Value, String) {
        let own = json!(self.event);
        let mut event = Object::from_iter([("type".into(), own["type"].clone())]);
        let call = json!({"tool_call_id": self.call_id, "tool_name": self.tool});
        for part in [json!(self.context), call, own] {
            if let Value::Object(fields) = part {
                event.extend(fields);
            }
        }
        secrets.mask_object(&mut event);
        for value in event.values_mut() {
            clean(value, settings);
            let whole = value.to_string();
            if whole.len() > FIELD_LIMIT {
                *value = clip(&whole, FIELD_LIMIT).into();
            }
        }
        let kind = event.get("type").cloned().unwrap_or_default();
        (
            kind,
            format!("{}\n", json!({"recorded_at": format!("{:.3}", jiff::Timestamp::now()), "event": event})),
        )
    }
}

fn clip(words: &str, limit: usize) -> String {
    text::clip(words, limit, "The audit log keeps no more.").into_owned()
}

fn clean(value: &mut Value, settings: &AuditSettings) {
    match value {
        Value::String(words) if words.len() > STRING_LIMIT => *words = clip(words, STRING_LIMIT),
        Value::Array(items) => items.iter_mut().for_each(|item| clean(item, settings)),
        Value::Object(fields) => {
            for (key, field) in fields {
                if settings.hides(key) { *field = MASK.into() } else { clean(field, settings) }
            }
        }
        _ => {}
    }
}
