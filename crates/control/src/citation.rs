//! Context references: `store/id@digest` names a record as it is now, for a dispatch to freeze.

use std::fmt::Display;

use tenon_ops::Cited;
use tenon_tasks::*;
use tenon_types::{Digest, Fault, text};

use crate::Result;
use crate::desk::Desk;

const MOST_REFERENCES: usize = 16;
const DIGEST_LENGTH: usize = 12;
/// Of one record's text.
const EXCERPT_LIMIT: usize = 256 * 1024;
/// A larger file is not pinned, so none is ever read in part.
pub(crate) const ARTIFACT_LIMIT: usize = 256 * 1024;

/// A record that can be cited.
pub(crate) trait Citable: Clone {
    const STORE: &'static str;

    fn id(&self) -> impl Display;
    /// What a Worker is given of it.
    fn text(&self) -> String;
}

macro_rules! citable {
    ($($record:ident in $store:literal: |$it:ident| $text:expr;)*) => {$(
        impl Citable for $record {
            const STORE: &'static str = $store;

            fn id(&self) -> impl Display {
                &self.id
            }

            fn text(&self) -> String {
                let $it = self;
                $text
            }
        }
    )*};
}

citable! {
    Artifact in "artifact": |it| format!("{}: {} of {} at {}", it.title, it.path, it.project, it.commit);
    Candidate in "candidate": |it| format!("{}\nCommits: {}", it.summary, it.commits.values().map(|id| id.as_str()).collect::<Vec<_>>().join(", "));
    Decision in "decision": |it| it.reason.iter().fold(it.text.clone(), |text, reason| format!("{text}\nBecause: {reason}"));
    Item in "work": |it| it.accept.iter().fold(format!("{}\n{}", it.title, it.objective), |text, criterion| format!("{text}\nAccepted when: {criterion}"));
    Knowledge in "knowledge": |it| it.text.clone();
    Message in "message": |it| if let Body::Text { text } = &it.body { text.clone() } else { String::new() };
    Question in "question": |it| if let QuestionState::Answered { answer } = &it.state { format!("{}\nThe answer: {answer}", it.text) } else { it.text.clone() };
    Run in "run": |it| it.output().unwrap_or_default().into();
}

pub(crate) fn of<R: Citable>(record: &R) -> String {
    format!("{}/{}@{}", R::STORE, record.id(), text::head(Digest::of(record.text()).as_str(), DIGEST_LENGTH))
}

pub(crate) fn cited<R: Citable>(record: &R) -> Cited<R> {
    Cited { context_ref: of(record), record: record.clone() }
}

impl Desk {
    /// The texts that references name. One that is missing, forbidden or changed refuses them all.
    pub async fn excerpts(&self, references: &[String]) -> Result<Vec<Excerpt>> {
        if references.len() > MOST_REFERENCES {
            return refuse(
                "invalid_input",
                format!("A dispatch takes {MOST_REFERENCES} context references"),
                "Give fewer.",
            );
        }
        let mut excerpts = Vec::new();
        for reference in references {
            excerpts.push(self.excerpt(reference.trim()).await?);
        }
        Ok(excerpts)
    }

    async fn excerpt(&self, given: &str) -> Result<Excerpt> {
        let malformed = |_| {
            let message = format!("{:?} is not a context reference", text::line(given, 100));
            Fault::new(tenon_types::Code::new("invalid_reference"), message)
                .hint("Use a record's contextRef, which looks like decision/task-1/decision-1@DIGEST.")
        };
        let (store, id) = given
            .split_once('@')
            .and_then(|(name, _)| name.split_once('/'))
            .ok_or_else(|| malformed(String::new()))?;
        let board = self.board();
        fn quote<R: Citable>(record: &R) -> (String, String) {
            (of(record), record.text())
        }
        let (reference, mut text) = match store {
            "artifact" => quote(board.artifacts.get(id.parse().map_err(malformed)?)?),
            "candidate" => quote(board.candidates.get(id.parse().map_err(malformed)?)?),
            "decision" => quote(board.decisions.get(id.parse().map_err(malformed)?)?),
            "message" => quote(board.messages.get(id.parse().map_err(malformed)?)?),
            "question" => quote(board.questions.get(id.parse().map_err(malformed)?)?),
            "run" => quote(board.runs.get(id.parse().map_err(malformed)?)?),
            "work" => quote(board.items.get(id.parse().map_err(malformed)?)?),
            "knowledge" => {
                let id: KnowledgeId = id.parse().map_err(malformed)?;
                let project = self.hub.project_of(board.task().project(Some(&id.0))?)?;
                let entry = project.accepted().find(|entry| entry.id == id).map(quote);
                entry.map_or_else(
                    || refuse("not_found", format!("{id} is not accepted knowledge"), "Leave it out."),
                    Ok,
                )?
            }
            _ => return Err(malformed(String::new())),
        };
        if !reference.eq_ignore_ascii_case(given) {
            return refuse(
                "stale_reference",
                format!("{id} is not as the reference has it"),
                format!("Look at it again. It is now {reference}."),
            );
        } else if store == "artifact" {
            text = format!(
                "{text}\n\n{}",
                self.read_artifact(board.artifacts.get(id.parse().map_err(malformed)?)?).await?
            );
        }
        match text.len() {
            0 => refuse("invalid_reference", format!("{id} has no text"), "Leave it out."),
            length if length > EXCERPT_LIMIT => refuse(
                "invalid_reference",
                format!("{id} is over {EXCERPT_LIMIT} bytes"),
                "Cite something shorter.",
            ),
            _ => Ok(Excerpt { reference, text }),
        }
    }

    /// A pinned file as text, with secrets masked.
    pub async fn read_artifact(&self, artifact: &Artifact) -> Result<String> {
        let board = self.board();
        let repo = self.hub.repo(board.task().project(Some(&artifact.project))?);
        let bytes = repo.file(&artifact.commit, &artifact.path, ARTIFACT_LIMIT).await?.unwrap_or_default();
        Ok(self.config().await?.all_secrets().mask(&String::from_utf8_lossy(&bytes)).into_owned())
    }
}
