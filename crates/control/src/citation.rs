//! Context references: `store/id@digest` names a record as it is now, for a dispatch to freeze.

use std::fmt::Display;

use tenon_ops::Cited;
use tenon_tasks::*;
use tenon_types::{Code, Digest, Fault, text};

use crate::Result;
use crate::task::LoadedTask;

const MOST_REFERENCES: usize = 16;
const DIGEST_LENGTH: usize = 12;
/// Of one record's text.
const EXCERPT_LIMIT: usize = 256 * 1024;
/// A larger file is not pinned, so none is ever read in part.
pub(crate) const ARTIFACT_LIMIT: usize = 256 * 1024;

pub(crate) trait Citable: Clone {
    /// Its reference, and what a Worker is given of it. `None` while it cannot be cited.
    fn excerpt(&self) -> Option<Excerpt>;
}

macro_rules! citable {
    ($($record:ident in $store:literal: |$it:ident| $text:expr;)*) => {$(
        impl Citable for $record {
            fn excerpt(&self) -> Option<Excerpt> {
                let $it = self;
                excerpt_of($store, &self.id, $text)
            }
        }
    )*};
}

citable! {
    Artifact in "artifact": |it| format!("{}: {} of {} at {}", it.title, it.path, it.project, it.commit);
    Candidate in "candidate": |it| format!("{}\nCommits: {}", it.summary, it.commits.values().map(|id| id.as_str()).collect::<Vec<_>>().join(", "));
    Decision in "decision": |it| it.reason.iter().fold(it.text.clone(), |text, reason| format!("{text}\nBecause: {reason}"));
    Item in "work": |it| it.accept.iter().fold(format!("{}\n{}", it.title, it.objective), |text, criterion| format!("{text}\nAccepted when: {criterion}"));
    Knowledge in "knowledge": |it| (it.status == KnowledgeState::Accepted).then(|| it.text.clone())?;
    Question in "question": |it| if let QuestionState::Answered { answer } = &it.state { format!("{}\nThe answer: {answer}", it.text) } else { it.text.clone() };
    Run in "run": |it| outcome(it)?;
}

fn excerpt_of(store: &str, id: &impl Display, text: String) -> Option<Excerpt> {
    if text.len() > EXCERPT_LIMIT {
        return None;
    }
    let reference = format!("{store}/{id}@{}", text::head(Digest::of(&text).as_str(), DIGEST_LENGTH));
    Some(Excerpt { reference, text })
}

/// A Run's reports, or without any, why it failed.
fn outcome(run: &Run) -> Option<String> {
    run.reports().or_else(|| Some(format!("{} failed: {}", run.id, run.failure()?.message)))
}

/// A result stands for the outcome of its Run.
fn message_excerpt(board: &Board, message: &Message) -> Option<Excerpt> {
    let text = match &message.body {
        MessageBody::Text { text } => text.clone(),
        MessageBody::Result { run } => outcome(board.runs.get(*run).ok()?)?,
        MessageBody::Reminder => return None,
    };
    excerpt_of("message", &message.id, text)
}

/// What follows the mention of a record in a prompt.
pub(crate) fn label(record: &impl Citable) -> String {
    record.excerpt().map(|it| format!(" (contextRef {})", it.reference)).unwrap_or_default()
}

pub(crate) fn cited<R: Citable>(record: &R) -> Cited<R> {
    Cited { context_ref: record.excerpt().map(|it| it.reference), record: record.clone() }
}

pub(crate) fn cited_message(board: &Board, message: &Message) -> Cited<Message> {
    Cited { context_ref: message_excerpt(board, message).map(|it| it.reference), record: message.clone() }
}

/// The texts that references name. One that is missing, forbidden or changed refuses them all.
pub(crate) async fn excerpts(task: &LoadedTask, references: &[String]) -> Result<Vec<Excerpt>> {
    if references.len() > MOST_REFERENCES {
        return invalid(format!("A dispatch takes {MOST_REFERENCES} context references"), "Give fewer.");
    }
    let mut excerpts = Vec::new();
    for reference in references {
        excerpts.push(excerpt(task, reference.trim()).await?);
    }
    Ok(excerpts)
}

async fn excerpt(task: &LoadedTask, given: &str) -> Result<Excerpt> {
    let malformed = || {
        let message = format!("{:?} is not a context reference", text::line(given, 100));
        Fault::new(code::INVALID_REFERENCE, message)
            .hint("Use a record's contextRef, which looks like decision/task-1/decision-1@DIGEST.")
    };
    let (store, id) =
        given.split_once('@').and_then(|(name, _)| name.split_once('/')).ok_or_else(malformed)?;
    let board = task.board();
    let found = match store {
        "artifact" => board.artifacts.get(id.parse().map_err(|_| malformed())?)?.excerpt(),
        "candidate" => board.candidates.get(id.parse().map_err(|_| malformed())?)?.excerpt(),
        "decision" => board.decisions.get(id.parse().map_err(|_| malformed())?)?.excerpt(),
        "message" => message_excerpt(&board, board.messages.get(id.parse().map_err(|_| malformed())?)?),
        "question" => board.questions.get(id.parse().map_err(|_| malformed())?)?.excerpt(),
        "run" => board.runs.get(id.parse().map_err(|_| malformed())?)?.excerpt(),
        "work" => board.items.get(id.parse().map_err(|_| malformed())?)?.excerpt(),
        "knowledge" => {
            let id: KnowledgeId = id.parse().map_err(|_| malformed())?;
            let project = task.services.project_of(board.task().project(Some(&id.0))?)?;
            let Some(entry) = project.accepted().find(|entry| entry.id == id) else {
                return refuse(Code::NOT_FOUND, format!("{id} is not accepted knowledge"), "Leave it out.");
            };
            entry.excerpt()
        }
        _ => return Err(malformed()),
    };
    let Some(mut excerpt) = found else {
        let message = format!("{id} has no text, or over {EXCERPT_LIMIT} bytes");
        return refuse(code::INVALID_REFERENCE, message, "Leave it out, or cite something shorter.");
    };
    if !excerpt.reference.eq_ignore_ascii_case(given) {
        let hint = format!("Look at it again. It is now {}.", excerpt.reference);
        return refuse(Code::new("stale_reference"), format!("{id} is not as the reference has it"), hint);
    }
    if store == "artifact" {
        let content = read_artifact(task, board.artifacts.get(id.parse().map_err(|_| malformed())?)?).await?;
        excerpt.text += &format!("\n\n{content}");
    }
    Ok(excerpt)
}

/// A pinned file as text, with secrets masked.
pub(crate) async fn read_artifact(task: &LoadedTask, artifact: &Artifact) -> Result<String> {
    let board = task.board();
    let repo = task.services.repo(board.task().project(Some(&artifact.project))?);
    let bytes = repo.file(&artifact.commit, &artifact.path, ARTIFACT_LIMIT).await?.unwrap_or_default();
    Ok(task.config.load().await?.all_secrets().mask(&String::from_utf8_lossy(&bytes)).into_owned())
}
