//! The results that are submitted for an item, and the decisions on them.

use serde::{Deserialize, Serialize};
use tenon_types::{Code, text};

use crate::id::*;
use crate::item::FRESH;
use crate::{
    Board, Commits, Dispatch, EventKind, GateOutcome, ItemState, Result, ReviewRule, ReviewSubject,
    RoleAgent, RunPart, TEXT_LIMIT, code, given, refuse,
};

const SUMMARY_BYTES: usize = 300;

/// A submitted result. It never changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Candidate {
    pub id: CandidateId,
    pub item: ItemId,
    pub summary: String,
    #[serde(flatten)]
    pub source: CandidateSource,
    /// What its commits are to be compared with.
    pub bases: Commits,
    pub commits: Commits,
    pub artifacts: Vec<ArtifactId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "source", rename_all = "snake_case")]
pub enum CandidateSource {
    /// Made in the main workspace.
    Direct,
    Run {
        run: RunId,
    },
}

impl Board {
    pub fn candidate_of(&self, run: RunId) -> Option<&Candidate> {
        self.candidates.iter().find(|candidate| candidate.source == CandidateSource::Run { run })
    }

    /// Makes a Candidate of the main workspace as it stands.
    pub fn submit(&mut self, id: ItemId, summary: &str) -> Result<CandidateId> {
        self.task.require_started()?;
        self.idle_item(id)?;
        self.require_no_lanes(id)?;
        let report = given("summary", summary, TEXT_LIMIT)?;
        let (bases, heads) = self.range(ReviewSubject::Heads)?;
        let candidate = self.add_candidate(id, &report, CandidateSource::Direct, bases, heads)?;
        self.log(EventKind::Item, id, format!("{candidate} submitted: {summary}"));
        Ok(candidate)
    }

    pub(crate) fn add_candidate(
        &mut self,
        item: ItemId,
        report: &str,
        source: CandidateSource,
        bases: Commits,
        commits: Commits,
    ) -> Result<CandidateId> {
        let summary =
            if source == CandidateSource::Direct { report.into() } else { text::line(report, SUMMARY_BYTES) };
        let artifacts = self.artifacts.iter().filter(|it| it.item == Some(item)).map(|it| it.id).collect();
        let id =
            self.candidates.add(|id| Candidate { id, item, summary, source, bases, commits, artifacts })?;
        self.items.get_mut(item)?.state = ItemState::Open { candidate: Some(id), when_ready: None };
        Ok(id)
    }

    /// The Candidate that an acceptance or a merge would take: the one named, or else the current one.
    pub fn chosen_candidate(&self, id: ItemId, named: Option<CandidateId>) -> Result<&Candidate> {
        self.task.require_started()?;
        let item = self.open_item(id)?;
        if self.active_run_of(id).is_some() {
            self.idle_item(id)?;
        }

        let Some(chosen) = named.or(item.candidate()) else {
            let hint = "Dispatch it, synthesize its lanes, submit one, or name an earlier one.";
            return refuse(Code::new("no_candidate"), format!("{id} has no current Candidate"), hint);
        };
        let candidate = self.candidates.get(chosen)?;
        if candidate.item != id {
            let message = format!("{chosen} belongs to {}", candidate.item);
            return refuse(Code::new("wrong_candidate"), message, "Name one of this item's.");
        }
        Ok(candidate)
    }

    /// Whether a Candidate may be merged. If its review is due, that is started with `reviewer`.
    pub fn clear_candidate(
        &mut self,
        id: CandidateId,
        overriding: Option<&str>,
        reviewer: Result<RoleAgent>,
    ) -> Result<GateOutcome<()>> {
        let item = self.candidates.get(id)?.item;
        self.chosen_candidate(item, Some(id))?;
        self.require_ready(self.items.get(item)?, "Accept those first.")?;
        let is_due = self.task.plan.review == ReviewRule::Always;
        self.pass_review(ReviewSubject::Candidate { candidate: id }, is_due, overriding, reviewer)
    }

    /// Accepts a Candidate whose integration is committed, and starts the items that waited for it.
    pub fn accept(&mut self, id: CandidateId) -> Result {
        let Candidate { item, source, ref commits, .. } = *self.candidates.get(id)?;
        self.chosen_candidate(item, Some(id))?;
        if self.merge_of(id).is_none() {
            let message = format!("{id} is not on the task's branch");
            return refuse(code::NOT_INTEGRATED, message, "Accept the item again.");
        } else if source == CandidateSource::Direct && *commits == self.task.heads() {
            self.task_mut().has_own_changes = false;
        }
        self.items.get_mut(item)?.state = ItemState::Accepted { candidate: id };
        self.log(EventKind::Item, item, format!("Accepted, with {id}"));
        self.cancel_lanes(|run| run.item() == Some(item), "Its item was accepted without it")?;
        self.start_ready_items()?;
        self.tell_leader_of_user(&format!("The user accepted {item}."))
    }

    /// Drops the current Candidate. One that a Worker made goes back to it with `feedback`.
    pub fn reject(
        &mut self,
        id: ItemId,
        reason: &str,
        feedback: impl FnOnce(&RoleAgent) -> Result<Dispatch>,
    ) -> Result<GateOutcome<Vec<RunId>>> {
        self.idle_item(id)?;
        let Candidate { id: candidate, source, .. } = *self.chosen_candidate(id, None)?;
        let words = format!("{candidate} rejected: {}", given("reason", reason, TEXT_LIMIT)?);
        let CandidateSource::Run { run } = source else {
            self.items.get_mut(id)?.state = FRESH;
            self.log(EventKind::Item, id, &words);
            return self.tell_leader_of_user(&words).map(|()| GateOutcome::Open(Vec::new()));
        };
        self.task.require_active()?;
        if self.has_attempts_left(id, &RunPart::Whole) {
            self.log(EventKind::Item, id, words);
        }
        let dispatch = feedback(&self.runs.get(run)?.agent)?;
        self.dispatch_beside_lanes(id, dispatch, false)
    }

    /// Opens an accepted item again. It reverts nothing and stops no Run.
    pub fn withdraw(&mut self, id: ItemId) -> Result {
        self.task.require_started()?;
        let ItemState::Accepted { candidate } = self.items.get(id)?.state else {
            let message = format!("{id} is not accepted");
            return refuse(Code::new("item_not_accepted"), message, "There is nothing to withdraw.");
        };
        self.items.get_mut(id)?.state = ItemState::Open { candidate: Some(candidate), when_ready: None };
        self.log(EventKind::Item, id, "Acceptance withdrawn; its changes stay on the branch");
        self.tell_leader_of_user(&format!("The user withdrew the acceptance of {id}."))
    }
}
