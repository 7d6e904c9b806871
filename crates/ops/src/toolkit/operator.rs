//! What is particular to the Operator: its prompt, and which of its calls need the user's own word.

use serde_json::Value;
use tenon_tasks::Bulletin;
use tenon_types::{Object, text};

use crate::{
    Bulletins, Effect, Operation, OperationSpec, QuestionAnswer, TaskActivate, TaskCancel, TaskResume,
    TaskUpdate,
};

/// For an Operator that is given the news.
pub const OPERATOR_PROMPT: &str = concat!(
    include_str!("operator.md"),
    "- Never wait or poll. Questions and outcomes arrive by themselves, as text that starts with [Tenon]. The \
     user has read that too, so do not repeat it: add at most what it means and what they can do next."
);
/// For one that fetches it.
pub(super) const INSTRUCTIONS: &str = concat!(
    include_str!("operator.md"),
    "- task_news gives the questions and outcomes since its last cursor, each once. Call it when the user comes \
     back, and with `wait` when they want to wait. Never poll task_show."
);

/// The arguments that only say what the user wants done, and not on what terms.
const PLAIN: &[&str] = &["goal", "interrupt", "plan", "priority", "steer", "tag", "task", "text", "title"];
/// Of a changed task or record, it needs no more than these.
const ESSENTIALS: &[&str] = &["id", "status", "title", "unverified", "waitingFor", "next"];

/// For an argument that is not the Operator's, why.
pub(super) fn withholds(spec: &OperationSpec, argument: &str) -> Option<&'static str> {
    match argument {
        "manual" | "to" => Some("The Operator talks to a task's Leader, and leads none itself."),
        "check" | "setup" | "review" if spec.path == TaskUpdate::PATH => {
            Some("Only the user changes what a task under way must pass.")
        }
        _ => None,
    }
}

/// Whether a call decides something that is the user's to decide: an answer, a plan, an end, a pause's end,
/// a new Brief, a budget, a check.
pub fn needs_confirmation(spec: &OperationSpec, input: &Object) -> bool {
    let mut given = input.iter().filter(|(_, value)| !value.is_null() && **value != false);
    spec.effect != Effect::Read
        && ([QuestionAnswer::PATH, TaskActivate::PATH, TaskCancel::PATH, TaskResume::PATH]
            .contains(&spec.path)
            || given.any(|(name, _)| !PLAIN.contains(&name.as_str()) && name != "id"))
}

pub(super) fn shorten(spec: &OperationSpec, output: &mut Value) {
    if let Some(fields) = output.as_object_mut().filter(|_| spec.effect != Effect::Read) {
        fields.retain(|name, _| ESSENTIALS.contains(&name.as_str()));
    }
}

impl Bulletins {
    /// An agent's words are set off, so that none can pass for Tenon's.
    pub fn describe(&self) -> String {
        let mut all = String::new();
        for Bulletin { task, title, text, quote, .. } in &self.items {
            all += &format!("{task} {:?} {text}\n", text::line(title, 60));
            if quote != title {
                all.extend(quote.lines().map(|line| format!("  | {line}\n")));
            }
        }
        all
    }
}
