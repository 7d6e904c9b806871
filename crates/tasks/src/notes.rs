//! Decisions and artifacts, which outlast any conversation.

use serde::{Deserialize, Serialize};
use tenon_types::CommitId;

use crate::id::*;
use crate::{Actor, Board, EventKind, LINE_LIMIT, ProjectName, Result, given};

const DECISION_LIMIT: usize = 8 * 1024;

/// A choice that was made, and why.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Decision {
    pub id: DecisionId,
    pub by: Actor,
    pub text: String,
    pub reason: Option<String>,
}

/// A file, pinned by commit and path.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Artifact {
    pub id: ArtifactId,
    /// The item whose Worker saved it.
    pub item: Option<ItemId>,
    pub title: String,
    pub project: ProjectName,
    pub commit: CommitId,
    pub path: String,
}

impl Board {
    pub fn decide(&mut self, text: &str, reason: Option<&str>) -> Result<DecisionId> {
        self.task.require_open()?;
        let choice = given("decision", text, DECISION_LIMIT)?;
        let reason = reason.map(|reason| given("reason", reason, DECISION_LIMIT)).transpose()?;
        let id = self.decisions.add(|id| Decision { id, by: self.by, text: choice, reason })?;
        self.log(EventKind::Note, id, format!("Decided: {text}"));
        Ok(id)
    }

    pub fn pin(
        &mut self,
        title: &str,
        project: ProjectName,
        commit: CommitId,
        path: &str,
    ) -> Result<ArtifactId> {
        self.task.require_open()?;
        let item = self.by.item();
        let title = given("title", title, LINE_LIMIT)?;
        let id = self.artifacts.add(|id| Artifact { id, item, title, project, commit, path: path.into() })?;
        self.log(EventKind::Note, id, format!("Saved {path}"));
        Ok(id)
    }
}
