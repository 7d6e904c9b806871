//! Starting Workers on an item: what a dispatch freezes, and the attempts that it takes.

use serde::{Deserialize, Serialize};
use tenon_types::{Code, Fault};

use crate::id::*;
use crate::item::FRESH;
use crate::{
    Board, Commits, Conflicts, Duty, EventKind, GateOutcome, Item, ItemState, Pause, Result, RoleAgent, Run,
    RunPart, RunState, TEXT_LIMIT, code, given, refuse,
};

/// What the dispatcher adds to an item.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Dispatch {
    /// Several make lanes.
    pub agents: Vec<RoleAgent>,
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

impl Board {
    /// Starts a Worker on the item from the present heads. With `when_ready` and open dependencies, it
    /// starts later and there is no Run yet.
    pub fn dispatch(
        &mut self,
        id: ItemId,
        dispatch: Dispatch,
        when_ready: bool,
    ) -> Result<GateOutcome<Vec<RunId>>> {
        self.task.require_active()?;
        self.require_no_lanes(id)?;
        self.dispatch_beside_lanes(id, dispatch, when_ready)
    }

    /// The caller has checked that the task is active.
    pub(crate) fn dispatch_beside_lanes(
        &mut self,
        id: ItemId,
        dispatch: Dispatch,
        when_ready: bool,
    ) -> Result<GateOutcome<Vec<RunId>>> {
        let item = self.idle_item(id)?;
        if dispatch.agents.len() != 1 {
            crate::require_lane_count(dispatch.agents.len())?;
        }
        dispatch.input.as_deref().map(|input| given("input", input, TEXT_LIMIT)).transpose()?;
        let readiness = self.require_ready(item, "Accept those first, or dispatch it when ready.");
        if !when_ready {
            readiness.clone()?;
        }
        if let GateOutcome::Held(fault) = self.spend_attempt(id, &RunPart::Whole)? {
            return Ok(GateOutcome::Held(fault));
        } else if readiness.is_ok() {
            return self.assign(id, dispatch).map(GateOutcome::Open);
        }
        self.items.get_mut(id)?.state =
            ItemState::Open { candidate: None, when_ready: Some(dispatch.into()) };
        self.log(EventKind::Item, id, "Starts once its dependencies are accepted");
        Ok(GateOutcome::Open(Vec::new()))
    }

    fn assign(&mut self, item: ItemId, dispatch: Dispatch) -> Result<Vec<RunId>> {
        let Dispatch { agents, input, context } = dispatch;
        let Item { title, objective, accept, projects, revision, .. } = self.items.get(item)?.clone();
        let bases = self.task.heads().into_iter().filter(|(name, _)| projects.contains(name)).collect();
        let frozen = |id| Assignment { id, item, revision, title, objective, accept, bases, input, context };
        let assignment = self.assignments.add(frozen)?;
        self.items.get_mut(item)?.state = FRESH;
        match &agents[..] {
            [agent] => {
                Ok(vec![self.add_run(Duty::Work { item, assignment, lane: None }, RunPart::Whole, agent)?])
            }
            lanes => self.start_lanes(item, assignment, lanes),
        }
    }

    pub(crate) fn start_ready_items(&mut self) -> Result {
        let ready = self.items.iter().filter_map(|item| match &item.state {
            ItemState::Open { when_ready: Some(dispatch), .. } if self.open_dependencies(item).is_empty() => {
                Some((item.id, (**dispatch).clone()))
            }
            _ => None,
        });
        for (id, dispatch) in ready.collect::<Vec<_>>() {
            self.assign(id, dispatch)?;
        }
        Ok(())
    }

    pub fn set_conflicts(&mut self, id: ItemId, conflicts: Conflicts) -> Result {
        if self.items.get(id)?.conflicts != conflicts {
            self.items.get_mut(id)?.conflicts = conflicts;
        }
        Ok(())
    }

    fn parts_of(&self, item: ItemId) -> impl Iterator<Item = &RunPart> {
        self.runs.iter().filter(move |run| run.item() == Some(item)).map(|run| &run.part)
    }

    pub fn attempts(&self, item: ItemId) -> u32 {
        crate::lane::attempts(self.parts_of(item))
    }

    /// Whether one more Run of this kind stays within the budget.
    pub(crate) fn has_attempts_left(&self, item: ItemId, next: &RunPart) -> bool {
        crate::lane::attempts(self.parts_of(item).chain([next])) <= self.task.plan.budget.max_attempts
    }

    /// Pauses the task if the item has no attempt left.
    pub(crate) fn spend_attempt(&mut self, item: ItemId, next: &RunPart) -> Result<GateOutcome<()>> {
        if self.has_attempts_left(item, next) {
            return Ok(GateOutcome::Open(()));
        }
        let (message, hint) = self.explain_pause(&Pause::Attempts { item });
        self.halt(Pause::Attempts { item });
        let fault = Fault::new(code::ATTEMPT_LIMIT, format!("The task is paused: {message}"));
        Ok(GateOutcome::Held(fault.hint(hint)))
    }

    /// Runs a failed Run's Assignment again, in a fresh conversation and the same workspace.
    pub fn retry(&mut self, id: RunId, agent: &RoleAgent) -> Result<GateOutcome<RunId>> {
        self.task.require_active()?;
        let run = self.runs.get(id)?;
        if !matches!(run.state, RunState::Failed { .. }) {
            let hint = "Only a failed Run is retried. For more work, dispatch its item.";
            return refuse(Code::new("run_not_failed"), format!("{id} has not failed"), hint);
        }
        let Run { duty, part, .. } = run.clone();
        let again = self.runs.iter().rfind(|other| part.is_lane() && other.part == part && other.id != id);
        if let Some(later) = again.filter(|other| other.id > id) {
            let message = format!("{id} has been retried as {}", later.id);
            return refuse(Code::new("run_retried"), message, "Retry that one if it fails.");
        }
        match duty {
            Duty::Review { review } => {
                let review = match part {
                    RunPart::Whole => self.request_review(self.reviews.get(review)?.subject, agent)?,
                    part => self.add_to_group(id, part, agent)?,
                };
                Ok(GateOutcome::Open(self.reviews.get(review)?.run))
            }
            Duty::Work { item, lane, .. } => {
                let record = if lane.is_some() { self.open_item(item) } else { self.idle_item(item) };
                self.require_ready(record?, "Accept those first.")?;
                if let GateOutcome::Held(fault) = self.spend_attempt(item, &part)? {
                    return Ok(GateOutcome::Held(fault));
                }
                self.vacate(duty.seat(), "its Run was retried")?;
                if lane.is_none() {
                    self.items.get_mut(item)?.state = FRESH;
                }
                self.add_run(duty, part, agent).map(GateOutcome::Open)
            }
        }
    }
}
