//! The results that are submitted for an item, and the decisions on them.

use serde::{Deserialize, Serialize};
use tenon_types::{Fault, text};

use crate::id::*;
use crate::item::FRESH;
use crate::{
    Board, Commits, Dispatch, EventKind, GateOutcome, ItemState, Part, ReviewRule, RoleAgent, Subject,
    TEXT_LIMIT, given, refuse,
};

const SUMMARY_BYTES: usize = 300;

/// A submitted result. It never changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Candidate {
    pub id: CandidateId,
    pub item: ItemId,
    pub summary: String,
    #[serde(flatten)]
    pub source: Source,
    /// What its commits are to be compared with.
    pub bases: Commits,
    pub commits: Commits,
    pub artifacts: Vec<ArtifactId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "source", rename_all = "snake_case")]
pub enum Source {
    /// Made in the main workspace.
    Direct,
    Run {
        run: RunId,
    },
}

impl Board {
    pub fn candidate_of(&self, run: RunId) -> Option<&Candidate> {
        self.candidates.iter().find(|candidate| candidate.source == Source::Run { run })
    }

    /// Makes a Candidate of the main workspace as it stands.
    pub fn submit(&mut self, id: ItemId, summary: &str) -> Result<CandidateId, Fault> {
        self.task.require_started()?;
        self.idle_item(id)?;
        self.require_no_lanes(id)?;
        let candidate = self.add_candidate(
            id,
            &given("summary", summary, TEXT_LIMIT)?,
            Source::Direct,
            self.task.bases(),
            self.task.heads(),
        )?;
        self.log(EventKind::Item, id, format!("{candidate} submitted: {summary}"));
        Ok(candidate)
    }

    pub(crate) fn add_candidate(
        &mut self,
        item: ItemId,
        report: &str,
        source: Source,
        bases: Commits,
        commits: Commits,
    ) -> Result<CandidateId, Fault> {
        let summary =
            if source == Source::Direct { report.into() } else { text::line(report, SUMMARY_BYTES) };
        let artifacts = self
            .artifacts
            .iter()
            .filter(|artifact| artifact.item == Some(item))
            .map(|artifact| artifact.id)
            .collect();
        let id =
            self.candidates.add(|id| Candidate { id, item, summary, source, bases, commits, artifacts })?;
        self.items.get_mut(item)?.state = ItemState::Open { candidate: Some(id), when_ready: None };
        Ok(id)
    }

    /// The Candidate that an acceptance or a merge would take: the one named, or else the current one.
    pub fn chosen_candidate(&self, id: ItemId, named: Option<CandidateId>) -> Result<&Candidate, Fault> {
        self.task.require_started()?;
        let item = self.open_item(id)?;
        if self.active_run_of(id).is_some() {
            self.idle_item(id)?;
        }
        let current = if let ItemState::Open { candidate, .. } = item.state { candidate } else { None };
        match named.or(current).map(|candidate| self.candidates.get(candidate)).transpose()? {
            Some(candidate) if candidate.item == id => Ok(candidate),
            Some(other) => refuse(
                "wrong_candidate",
                format!("{} belongs to {}", other.id, other.item),
                "Name one of this item's.",
            ),
            None => refuse(
                "no_candidate",
                format!("{id} has no current Candidate"),
                "Dispatch it, synthesize its lanes, submit one, or name an earlier one.",
            ),
        }
    }

    /// Whether a Candidate may be merged. If its review is due, that is started with `reviewer`.
    pub fn clear_candidate(
        &mut self,
        id: CandidateId,
        overriding: Option<&str>,
        reviewer: Result<RoleAgent, Fault>,
    ) -> Result<GateOutcome<()>, Fault> {
        let item = self.candidates.get(id)?.item;
        self.chosen_candidate(item, Some(id))?;
        self.require_ready(self.items.get(item)?, "Accept those first.")?;
        self.pass_review(
            Subject::Candidate { candidate: id },
            self.task.plan.review == ReviewRule::Always,
            overriding,
            reviewer,
        )
    }

    /// Accepts a Candidate whose integration is committed, and starts the items that waited for it.
    pub fn accept(&mut self, id: CandidateId) -> Result<(), Fault> {
        let Candidate { item, source, ref commits, .. } = *self.candidates.get(id)?;
        self.chosen_candidate(item, Some(id))?;
        if !self.is_integrated(id) {
            return refuse(
                "not_integrated",
                format!("{id} is not on the task's branch"),
                "Accept the item again.",
            );
        } else if source == Source::Direct && *commits == self.task.heads() {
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
        feedback: impl FnOnce(&RoleAgent) -> Result<Dispatch, Fault>,
    ) -> Result<GateOutcome<Vec<RunId>>, Fault> {
        self.idle_item(id)?;
        let (candidate, source) =
            self.chosen_candidate(id, None).map(|candidate| (candidate.id, candidate.source))?;
        let words = format!("{candidate} rejected: {}", given("reason", reason, TEXT_LIMIT)?);
        let Source::Run { run } = source else {
            self.items.get_mut(id)?.state = FRESH;
            self.log(EventKind::Item, id, &words);
            return self.tell_leader_of_user(&words).map(|()| GateOutcome::Open(Vec::new()));
        };
        self.task.require_active()?;
        if self.has_attempts_left(id, &Part::Whole) {
            self.log(EventKind::Item, id, words);
        }
        let dispatch = feedback(&self.runs.get(run)?.agent)?;
        self.dispatch_beside_lanes(id, dispatch, false)
    }

    /// Opens an accepted item again. It reverts nothing and stops no Run.
    pub fn withdraw(&mut self, id: ItemId) -> Result<(), Fault> {
        self.task.require_started()?;
        let ItemState::Accepted { candidate } = self.items.get(id)?.state else {
            return refuse(
                "item_not_accepted",
                format!("{id} is not accepted"),
                "There is nothing to withdraw.",
            );
        };
        self.items.get_mut(id)?.state = ItemState::Open { candidate: Some(candidate), when_ready: None };
        self.log(EventKind::Item, id, "Acceptance withdrawn; its changes stay on the branch");
        self.tell_leader_of_user(&format!("The user withdrew the acceptance of {id}."))
    }
}
