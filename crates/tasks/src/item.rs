//! Work items, what a dispatch freezes of one, and the results that are submitted for it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tenon_types::{Fault, text};

use crate::id::*;
use crate::{
    Agent, Board, Commits, Conflicts, Duty, EventKind, Gate, IntegrationState, LINE_LIMIT, LIST_LIMIT, Part,
    Pause, ProjectName, Purpose, ReviewRule, RunState, Subject, TEXT_LIMIT, all_given, given, names, refuse,
};

const CRITERION_LIMIT: usize = 4096;
const SUMMARY_BYTES: usize = 300;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Item {
    pub id: ItemId,
    #[serde(flatten)]
    pub state: ItemState,
    pub title: String,
    pub objective: String,
    pub accept: Vec<String>,
    pub after: BTreeSet<ItemId>,
    /// Those that its Worker may write to.
    pub projects: BTreeSet<ProjectName>,
    /// Counts its edits, from 1.
    pub revision: u32,
    /// Files of its workspace that got conflict markers when the task's head was merged in.
    pub conflicts: Conflicts,
}

/// Running and failing are facts about Runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum ItemState {
    Open {
        /// The current one.
        candidate: Option<CandidateId>,
        /// A dispatch that waits for the dependencies.
        when_ready: Option<Box<Dispatch>>,
    },
    Accepted {
        candidate: CandidateId,
    },
    Retired,
}

const FRESH: ItemState = ItemState::Open { candidate: None, when_ready: None };

#[derive(Clone, Debug, Default)]
pub struct NewItem {
    pub title: String,
    pub objective: String,
    pub accept: Vec<String>,
    pub after: Vec<ItemId>,
    /// None means all of the task's.
    pub projects: Vec<ProjectName>,
}

/// What is not given stays.
#[derive(Clone, Debug, Default)]
pub struct ItemEdit {
    pub title: Option<String>,
    pub objective: Option<String>,
    pub accept: Option<Vec<String>>,
    pub after: Option<Vec<ItemId>>,
    /// Refuses the edit if the item has another.
    pub revision: Option<u32>,
}

/// What the dispatcher adds to an item.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dispatch {
    /// Several make lanes.
    pub agents: Vec<Agent>,
    pub input: Option<String>,
    pub context: Vec<Excerpt>,
}

/// Another record's text, as it was when it was cited.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Excerpt {
    pub reference: String,
    pub text: String,
}

/// What a dispatch froze. It never changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub id: AssignmentId,
    pub item: ItemId,
    pub revision: u32,
    pub title: String,
    pub objective: String,
    pub accept: Vec<String>,
    pub bases: Commits,
    pub input: Option<String>,
    pub context: Vec<Excerpt>,
}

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

/// What becomes of an item's changes that are already on the task's branch when it is retired.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leftover {
    Unspecified,
    Keep,
}

impl Board {
    pub fn create_item(&mut self, new: &NewItem) -> Result<ItemId, Fault> {
        self.task.require_open()?;
        let named = new.projects.iter().map(|name| Ok(self.task.project(Some(name))?.name.clone()));
        let projects = if new.projects.is_empty() {
            self.task.heads().into_keys().collect()
        } else {
            named.collect::<Result<_, Fault>>()?
        };
        let (title, objective) =
            (given("title", &new.title, LINE_LIMIT)?, given("objective", &new.objective, TEXT_LIMIT)?);
        let (accept, after) =
            (all_given("criterion", &new.accept, CRITERION_LIMIT)?, self.dependencies(None, &new.after)?);
        let id = self.items.add(|id| Item {
            id,
            state: FRESH,
            title,
            objective,
            accept,
            after,
            projects,
            revision: 1,
            conflicts: Conflicts::new(),
        })?;
        self.log(EventKind::Item, id, format!("Created: {}", new.title));
        Ok(id)
    }

    pub fn edit_item(&mut self, id: ItemId, edit: &ItemEdit) -> Result<(), Fault> {
        self.task.require_open()?;
        let old = self.open_item(id)?;
        if edit.revision.is_some_and(|revision| revision != old.revision) {
            return refuse(
                "stale_revision",
                format!("{id} is at revision {}", old.revision),
                "Look at it again, then repeat the edit.",
            );
        }
        *self.items.get_mut(id)? = Item {
            title: given("title", edit.title.as_ref().unwrap_or(&old.title), LINE_LIMIT)?,
            objective: given("objective", edit.objective.as_ref().unwrap_or(&old.objective), TEXT_LIMIT)?,
            accept: all_given("criterion", edit.accept.as_ref().unwrap_or(&old.accept), CRITERION_LIMIT)?,
            after: edit
                .after
                .as_ref()
                .map_or(Ok(old.after.clone()), |after| self.dependencies(Some(id), after))?,
            revision: old.revision + 1,
            ..old.clone()
        };
        self.log(EventKind::Item, id, "Edited");
        self.start_ready_items()
    }

    fn dependencies(&self, of: Option<ItemId>, after: &[ItemId]) -> Result<BTreeSet<ItemId>, Fault> {
        if after.len() > LIST_LIMIT {
            return refuse(
                "invalid_input",
                format!("An item may have {LIST_LIMIT} dependencies"),
                "Give fewer.",
            );
        }
        let (mut seen, mut next) = (BTreeSet::new(), after.to_vec());
        while let Some(id) = next.pop() {
            let item = self.items.get(id)?;
            if Some(id) == of {
                return refuse(
                    "dependency_cycle",
                    format!("{id} would depend on itself"),
                    "Leave out the dependency that leads back to it.",
                );
            } else if matches!(item.state, ItemState::Retired) && after.contains(&id) {
                return refuse(
                    "item_retired",
                    format!("{id} is retired, so it will never be accepted"),
                    "Leave it out.",
                );
            } else if seen.insert(id) {
                next.extend(&item.after);
            }
        }
        Ok(after.iter().copied().collect())
    }

    pub fn open_item(&self, id: ItemId) -> Result<&Item, Fault> {
        let item = self.items.get(id)?;
        match item.state {
            ItemState::Open { .. } => Ok(item),
            ItemState::Accepted { .. } => {
                refuse("item_accepted", format!("{id} is accepted"), "Withdraw the acceptance first.")
            }
            ItemState::Retired => {
                refuse("item_retired", format!("{id} is retired"), "That is final: create a new item.")
            }
        }
    }

    /// An open item that its own Worker does not have, and that is not being merged. Lanes may be at work.
    pub fn idle_item(&self, id: ItemId) -> Result<&Item, Fault> {
        let item = self.open_item(id)?;
        if let Some(run) = self.active_run_of(id) {
            return refuse(
                "run_active",
                format!("{} is working on {id}", run.id),
                "Wait for its result, or cancel it.",
            );
        }
        match self.running_integration().filter(|integration| integration.item == id) {
            Some(integration) => refuse(
                "integration_running",
                format!("{} is merging {id}", integration.id),
                "Wait for it, or abort it.",
            ),
            None => Ok(item),
        }
    }

    pub fn open_dependencies(&self, item: &Item) -> Vec<ItemId> {
        let is_met = |id: &ItemId| {
            self.items.get(*id).is_ok_and(|item| matches!(item.state, ItemState::Accepted { .. }))
        };
        item.after.iter().filter(|id| !is_met(id)).copied().collect()
    }

    pub(crate) fn require_ready(&self, item: &Item, hint: &str) -> Result<(), Fault> {
        match names(self.open_dependencies(item)) {
            open if open.is_empty() => Ok(()),
            open => {
                refuse("dependency_open", format!("{} depends on {open}, not accepted yet", item.id), hint)
            }
        }
    }

    /// Starts a Worker on the item from the present heads. With `when_ready` and open dependencies, it
    /// starts later and there is no Run yet.
    pub fn dispatch(
        &mut self,
        id: ItemId,
        dispatch: Dispatch,
        when_ready: bool,
    ) -> Result<Gate<Vec<RunId>>, Fault> {
        self.task.require_active()?;
        self.require_no_lanes(id)?;
        self.dispatch_beside_lanes(id, dispatch, when_ready)
    }

    fn dispatch_beside_lanes(
        &mut self,
        id: ItemId,
        dispatch: Dispatch,
        when_ready: bool,
    ) -> Result<Gate<Vec<RunId>>, Fault> {
        self.task.require_active()?;
        let item = self.idle_item(id)?;
        if dispatch.agents.len() != 1 {
            crate::require_lane_count(dispatch.agents.len())?;
        }
        dispatch.input.as_deref().map(|input| given("input", input, TEXT_LIMIT)).transpose()?;
        let readiness = self.require_ready(item, "Accept those first, or dispatch it when ready.");
        if !when_ready {
            readiness.clone()?;
        }
        if let Gate::Held(fault) = self.spend_attempt(id, &Part::Whole)? {
            return Ok(Gate::Held(fault));
        } else if readiness.is_ok() {
            return self.assign(id, dispatch).map(Gate::Open);
        }
        self.items.get_mut(id)?.state =
            ItemState::Open { candidate: None, when_ready: Some(dispatch.into()) };
        self.log(EventKind::Item, id, "Starts once its dependencies are accepted");
        Ok(Gate::Open(Vec::new()))
    }

    fn assign(
        &mut self,
        id: ItemId,
        Dispatch { agents, input, context }: Dispatch,
    ) -> Result<Vec<RunId>, Fault> {
        let Item { title, objective, accept, projects, revision, .. } = self.items.get(id)?.clone();
        let bases = self.task.heads().into_iter().filter(|(name, _)| projects.contains(name)).collect();
        let item = id;
        let assignment = self.assignments.add(|id| Assignment {
            id,
            item,
            revision,
            title,
            objective,
            accept,
            bases,
            input,
            context,
        })?;
        self.items.get_mut(item)?.state = FRESH;
        match &agents[..] {
            [agent] => {
                Ok(vec![self.add_run(Duty::Work { item, assignment, lane: None }, Part::Whole, agent)?])
            }
            lanes => self.start_lanes(item, assignment, lanes),
        }
    }

    fn start_ready_items(&mut self) -> Result<(), Fault> {
        let ready = self.items.iter().filter_map(|item| match &item.state {
            ItemState::Open { when_ready: Some(dispatch), .. } if self.open_dependencies(item).is_empty() => {
                Some((item.id, (**dispatch).clone()))
            }
            _ => None,
        });
        ready
            .collect::<Vec<_>>()
            .into_iter()
            .try_for_each(|(id, dispatch)| self.assign(id, dispatch).map(drop))
    }

    pub fn set_conflicts(&mut self, id: ItemId, conflicts: Conflicts) -> Result<(), Fault> {
        if self.items.get(id)?.conflicts != conflicts {
            self.items.get_mut(id)?.conflicts = conflicts;
        }
        Ok(())
    }

    fn parts_of(&self, item: ItemId) -> impl Iterator<Item = &Part> {
        self.runs.iter().filter(move |run| run.item() == Some(item)).map(|run| &run.part)
    }

    pub fn attempts(&self, item: ItemId) -> u32 {
        crate::lane::attempts(self.parts_of(item))
    }

    /// Whether one more Run of this kind stays within the budget.
    pub(crate) fn has_attempts_left(&self, item: ItemId, next: &Part) -> bool {
        crate::lane::attempts(self.parts_of(item).chain([next])) <= self.task.plan.budget.max_attempts
    }

    /// Pauses the task if the item has no attempt left.
    pub(crate) fn spend_attempt(&mut self, item: ItemId, next: &Part) -> Result<Gate<()>, Fault> {
        if self.has_attempts_left(item, next) {
            return Ok(Gate::Open(()));
        }
        let (message, hint) = self.explain_pause(&Pause::Attempts { item });
        self.halt(Pause::Attempts { item });
        Gate::held("attempt_limit", format!("The task is paused: {message}"), &hint)
    }

    /// Runs a failed Run's Assignment again, in a fresh conversation and the same workspace.
    pub fn retry(&mut self, id: RunId, agent: &Agent) -> Result<Gate<RunId>, Fault> {
        self.task.require_active()?;
        let run = self.runs.get(id)?;
        if !matches!(run.state, RunState::Failed { .. }) {
            return refuse(
                "run_not_failed",
                format!("{id} has not failed"),
                "Only a failed Run is retried. For more work, dispatch its item.",
            );
        }
        let (duty, part) = (run.duty, run.part.clone());
        let again = self.runs.iter().rfind(|other| part.is_lane() && other.part == part && other.id != id);
        if let Some(later) = again.filter(|other| other.id > id) {
            let message = format!("{id} has been retried as {}", later.id);
            return refuse("run_retried", message, "Retry that one if it fails.");
        }
        match duty {
            Duty::Review { review } => {
                let review = match part {
                    Part::Whole => self.request_review(self.reviews.get(review)?.subject, agent)?,
                    part => self.add_to_group(id, part, agent)?,
                };
                Ok(Gate::Open(self.reviews.get(review)?.run))
            }
            Duty::Work { item, lane, .. } => {
                let record = if lane.is_some() { self.open_item(item) } else { self.idle_item(item) };
                self.require_ready(record?, "Accept those first.")?;
                if let Gate::Held(fault) = self.spend_attempt(item, &part)? {
                    return Ok(Gate::Held(fault));
                }
                self.vacate(duty.seat(), "its Run was retried")?;
                if lane.is_none() {
                    self.items.get_mut(item)?.state = FRESH;
                }
                self.add_run(duty, part, agent).map(Gate::Open)
            }
        }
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
        reviewer: Result<Agent, Fault>,
    ) -> Result<Gate<()>, Fault> {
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
        feedback: impl FnOnce(&Agent) -> Result<Dispatch, Fault>,
    ) -> Result<Gate<Vec<RunId>>, Fault> {
        self.idle_item(id)?;
        let (candidate, source) =
            self.chosen_candidate(id, None).map(|candidate| (candidate.id, candidate.source))?;
        let words = format!("{candidate} rejected: {}", given("reason", reason, TEXT_LIMIT)?);
        let Source::Run { run } = source else {
            self.items.get_mut(id)?.state = FRESH;
            self.log(EventKind::Item, id, &words);
            return self.tell_leader_of_user(&words).map(|()| Gate::Open(Vec::new()));
        };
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

    /// The item's merges that are on the task's branch and not reverted, the newest first.
    pub fn merges_of(&self, item: ItemId) -> Vec<&crate::Integration> {
        let committed = self
            .integrations
            .iter()
            .rev()
            .filter(|it| it.item == item && matches!(it.state, IntegrationState::Committed { .. }));
        committed.take_while(|integration| integration.purpose != Purpose::Revert).collect()
    }

    pub fn retire(&mut self, id: ItemId, leftover: Leftover) -> Result<(), Fault> {
        self.task.require_open()?;
        self.idle_item(id)?;
        if leftover == Leftover::Unspecified && !self.merges_of(id).is_empty() {
            return refuse(
                "changes_integrated",
                format!("The changes of {id} are on the task's branch"),
                "Say whether to revert or keep them.",
            );
        }
        self.mark_retired(id)
    }

    pub(crate) fn mark_retired(&mut self, id: ItemId) -> Result<(), Fault> {
        self.items.get_mut(id)?.state = ItemState::Retired;
        self.log(EventKind::Item, id, "Retired");
        self.cancel_lanes(|run| run.item() == Some(id), "Its item was retired")?;
        self.tell_leader_of_user(&format!("The user retired {id}."))
    }
}
