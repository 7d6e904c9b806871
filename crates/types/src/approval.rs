//! Asking the user whether a call may go beyond the session's grants.

use std::path::PathBuf;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::{CallId, Grants, Inquiry, InquiryOutcome, Object};

/// Someone who can be asked. A host without one refuses whatever lacks a grant.
#[async_trait]
pub trait Approver: Send + Sync {
    /// A session asks one thing at a time. The future is dropped if the turn is cancelled.
    async fn approve(&self, approval: Approval) -> Verdict;

    /// Tells of a file's change that needs no approval, before it is made.
    async fn inform(&self, _call_id: &CallId, _action: Action) {}

    /// Puts a question that is no approval. The future may be dropped.
    async fn inquire(&self, _inquiry: Inquiry) -> InquiryOutcome {
        InquiryOutcome::NobodyToAsk
    }
}

/// Secrets are masked in it. Control characters are as they will be used, so whoever shows it must make
/// them visible.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Approval {
    pub call_id: CallId,
    pub action: Action,
    /// What the call would get beyond the session's own grants.
    pub grants: Grants,
    /// What [`Verdict::Session`] would cover from now on, in words that follow "allow". Without it, that
    /// verdict counts once.
    pub such_calls: Option<String>,
}

/// Exactly what a call would do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Action {
    /// A file that is created has no `before`, and one that is deleted no `after`.
    Change {
        path: PathBuf,
        before: Option<String>,
        after: Option<String>,
    },
    /// A change of each of several files.
    Changes {
        changes: Vec<Action>,
    },
    Command {
        command: String,
        cwd: PathBuf,
        confined: bool,
        background: bool,
    },
    /// Typing into the terminal of the job that runs `command`.
    Input {
        command: String,
        input: String,
    },
    /// A call of any other tool.
    Call {
        tool: String,
        input: Object,
    },
}

impl Action {
    /// Each [`Action::Change`] that it makes.
    pub fn changes(&self) -> &[Self] {
        match self {
            Self::Change { .. } => std::slice::from_ref(self),
            Self::Changes { changes } => changes,
            _ => &[],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "verdict", rename_all = "snake_case")]
pub enum Verdict {
    Once,
    /// This call, and such calls for as long as the session is live.
    Session,
    /// The note is for the model.
    Deny {
        note: Option<String>,
    },
    /// No answer can come, as when piped input has ended. The call is refused.
    NobodyToAsk,
}
