//! The operations, by group.

mod overview;
mod project;
mod release;
mod run;
mod storage;
mod talk;
mod task;
mod work;

use std::pin::Pin;

pub use overview::*;
pub use project::*;
pub use release::*;
pub use run::*;
use serde_json::Value;
pub use storage::*;
pub use talk::*;
pub use task::*;
use tenon_types::{Code, Fault, Object};
pub use work::*;

use crate::OperationSpec;

type AnswerFuture<'a> = Pin<Box<dyn Future<Output = Result<Value, Fault>> + Send + 'a>>;

/// The commands that only hold others, each with what it is for.
pub const GROUPS: &[(&str, &str)] = &[
    ("project", "Register repositories, with their checks and knowledge"),
    ("project knowledge", "Lasting facts that every agent of a project is told"),
    ("task", "Have a team of agents carry a goal to a checked branch"),
    ("task work", "Work items: create, dispatch, accept"),
    ("task run", "The Runs of Workers and Reviewers"),
    ("task review", "Reviews and their verdicts"),
    ("task integration", "Merges into the task's branch"),
    ("task message", "Talk to the Leader or a Worker"),
    ("task wake", "The Leader's turns"),
    ("task question", "The Leader's questions for you"),
    ("task decision", "Choices made, and why"),
    ("task artifact", "Files pinned by commit and path"),
    ("task grant", "Your leave to push, merge, tag or publish"),
    ("task workflow", "Releases: push, pull request, checks, merge, tag, commands"),
    ("task pr", "Following a pull request to its merge"),
    ("task role", "The roles and their agents"),
    ("task role session", "A role's conversation"),
];

pub fn specs() -> impl Iterator<Item = &'static OperationSpec> + Clone {
    [project::SPECS, task::SPECS, work::SPECS, run::SPECS, talk::SPECS, release::SPECS, overview::SPECS]
        .into_iter()
        .chain([storage::SPECS])
        .flatten()
}

pub fn spec(path: &str) -> Result<&'static OperationSpec, Fault> {
    specs().find(|spec| spec.path == path).ok_or_else(|| unknown(path))
}

/// Has the handler carry an operation out. Who may call it is the caller's to check.
pub async fn call<H>(handler: &H, path: &str, input: &Object) -> Result<Value, Fault>
where
    H: ProjectOperations
        + TaskOperations
        + WorkOperations
        + RunOperations
        + TalkOperations
        + ReleaseOperations
        + OverviewOperations
        + StorageOperations,
{
    let answer = project::call(handler, path, input)
        .or_else(|| task::call(handler, path, input))
        .or_else(|| work::call(handler, path, input))
        .or_else(|| run::call(handler, path, input))
        .or_else(|| release::call(handler, path, input))
        .or_else(|| talk::call(handler, path, input))
        .or_else(|| overview::call(handler, path, input))
        .or_else(|| storage::call(handler, path, input));
    answer.ok_or_else(|| unknown(path))?.await
}

fn unknown(path: &str) -> Fault {
    Fault::new(Code::UNKNOWN_OPERATION, format!("There is no operation {path:?}"))
        .hint("See `tenon task --help`.")
}

fn to_value(output: impl serde::Serialize) -> Result<Value, Fault> {
    serde_json::to_value(output).map_err(|error| Fault::new(Code::TOOL_EXCEPTION, error.to_string()))
}
