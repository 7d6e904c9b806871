//! The records of Tenon's tasks, and their transitions. Nothing here does I/O or reads the clock.
//!
//! A [`Board`] holds one task with all its records. [`Board::change`] runs transitions on a copy, so a
//! refusal changes nothing, and gives the rows and events to store in one transaction.

mod agent_choice;
mod board;
mod bulletin;
mod candidate;
pub mod code;
mod completion;
mod conversation;
mod dispatch;
mod grant;
mod history;
mod id;
mod integration;
mod item;
mod lane;
mod leader;
mod left_out;
mod notes;
mod outlook;
mod plan;
mod project;
mod proposal;
mod review;
mod run;
mod session;
mod summary;
mod task;
pub mod untrusted;
mod watch;
mod workflow;

pub use agent_choice::*;
pub use board::{Actor, Board, BoardChange, EventKind, GateOutcome, Record, RecordRow, Table, TaskEvent};
pub use bulletin::{Bulletin, Topic};
pub use candidate::{Candidate, CandidateSource};
pub use completion::{DeferredCompletion, Delivered};
pub use conversation::{Message, MessageBody, MessageStatus, Question, QuestionState, SendMode};
pub use dispatch::{Assignment, Dispatch, Excerpt};
pub use grant::{Allowed, GrantStatus, GrantTerms, MergeMethod, ReleaseGrant, Repository, StepKind};
pub use history::{BranchLinks, BranchMove, DeliveredCommit, Intake, KeptCommit, MoveCause, heads_of};
pub use id::*;
pub use integration::{CheckResult, Checks, Conflicts, Integration, IntegrationState, MergePurpose};
pub use item::{Item, ItemEdit, ItemState, MergedChanges, NewItem};
pub use lane::{LaneChanges, RunPart, require_lane_count};
pub use leader::{Wake, WakeState};
pub use left_out::LeftOut;
pub use notes::{Artifact, Decision};
pub use outlook::{Outlook, WorkspaceId};
pub use plan::{Budget, Lead, TaskEdit, TaskFlags, TaskGrants, TaskPlan, TaskProject};
pub use project::{Knowledge, KnowledgeState, Project, ProjectName, Recipe};
pub use review::{Review, ReviewRule, ReviewState, ReviewSubject, Verdict};
pub use run::{Duty, Run, RunState, RunTurn, TurnEnding};
pub use session::{RoleAgent, RoleSession, Seat, Spend};
pub use task::{Commits, Pause, Task, TaskState};
use tenon_types::{Code, Fault};
pub use watch::{PullNews, WATCH_PUSHES, Watch, WatchState};
pub use workflow::{
    PullRequest, ReleasePlan, Step, StepOutcome, StepState, Workflow, WorkflowState, WorkflowStep,
    require_order,
};

/// The longest title, tag or other text of one line, in bytes.
pub const LINE_LIMIT: usize = 300;
/// The longest brief, objective, message or other prose.
pub const TEXT_LIMIT: usize = 128 * 1024;
/// The most entries of a list that a caller gives.
pub const LIST_LIMIT: usize = 256;

type Result<T = (), E = Fault> = std::result::Result<T, E>;

/// A refusal: its code, what is wrong, and the next step.
pub fn refuse<T>(code: Code, message: impl Into<String>, hint: impl Into<String>) -> Result<T> {
    Err(Fault::new(code, message).hint(hint))
}

/// The refusal of an input that is wrong in itself.
pub fn invalid<T>(message: impl Into<String>, hint: impl Into<String>) -> Result<T> {
    Err(Fault::new(Code::INVALID_INPUT, message).hint(hint))
}

/// A record's state, by the name that it has in JSON.
pub fn status(state: &impl serde::Serialize) -> String {
    let value = serde_json::to_value(state).unwrap_or_default();
    value.get("status").unwrap_or(&value).as_str().unwrap_or_default().into()
}

/// Text from a caller, which must be neither blank nor too long.
fn given(what: &str, text: &str, limit: usize) -> Result<String> {
    if text.trim().is_empty() {
        return invalid(format!("The {what} is empty"), "Give it some text.");
    } else if text.len() > limit || text.contains('\0') {
        let message = format!("The {what} is over {limit} bytes, or holds a NUL");
        return invalid(message, "Shorten it, or point to a file.");
    }
    Ok(text.into())
}

fn all_given(what: &str, texts: &[String], limit: usize) -> Result<Vec<String>> {
    if texts.len() > LIST_LIMIT {
        return invalid(format!("A {what} may be given at most {LIST_LIMIT} times"), "Give fewer.");
    }
    texts.iter().map(|text| given(what, text, limit)).collect()
}

/// Names in a sentence, of which a long list shows the first.
fn names<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    const MOST: usize = 5;
    let mut names: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if names.len() > MOST {
        let more = names.split_off(MOST).len();
        names.push(format!("and {more} more"));
    }
    names.join(", ")
}
