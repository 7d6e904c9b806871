//! What follows from a board: what the task waits for, and which workspaces it needs.

use serde::{Deserialize, Serialize};
use tenon_types::text;

use crate::id::*;
use crate::{
    Board, Delivered, EventKind, Item, ItemState, Lead, Pause, ProjectName, Question, ReviewSubject,
    RunState, TaskState, WakeState, WorkflowState, names,
};

/// A set of worktrees, one for each project that it covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkspaceId {
    /// The Leader's, on the task's branch.
    Main,
    /// Where merges are made and checked. No agent works in it.
    Integration,
    /// Where the Leader or the user resolves a merge that got stuck.
    Resolve,
    Item(ItemId),
    Lane(LaneId),
    /// Scratch, and never merged.
    Review(ReviewId),
}

impl WorkspaceId {
    pub fn item(self) -> Option<ItemId> {
        match self {
            Self::Item(item) | Self::Lane(LaneId { item, .. }) => Some(item),
            _ => None,
        }
    }

    /// Unique within its task, as a folder and as a branch.
    pub fn name(self) -> String {
        match self {
            Self::Main => "main".into(),
            Self::Integration => "integration".into(),
            Self::Resolve => "resolve".into(),
            Self::Item(item) => format!("work-{}", item.number()),
            Self::Lane(lane) => format!("work-{}-lane-{}", lane.item.number(), lane.number),
            Self::Review(review) => format!("review-{}", review.number()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outlook {
    pub waiting_for: String,
    /// What the user can do about it.
    pub next: String,
    /// Nothing more happens until the user acts.
    pub needs_user: bool,
}

impl Board {
    /// The projects that a workspace covers, in the task's order.
    pub fn projects_in(&self, workspace: WorkspaceId) -> Vec<ProjectName> {
        let item = workspace.item().and_then(|item| self.items.get(item).ok());
        let names = self.task.plan.projects.iter().map(|project| project.name.clone());
        names.filter(|name| item.is_none_or(|item| item.projects.contains(name))).collect()
    }

    /// Notes a workspace before it is made, so that it is cleaned up whatever happens.
    pub fn claim(&mut self, workspace: WorkspaceId) {
        if !self.task.workspaces.contains(&workspace) {
            self.task_mut().workspaces.insert(workspace);
        }
    }

    /// Notes that a workspace is gone, with the refs that hold what was unsaved in it.
    pub fn release(&mut self, workspace: WorkspaceId, rescued: &[String]) {
        self.task_mut().workspaces.remove(&workspace);
        if workspace == WorkspaceId::Resolve {
            self.lay_out(None);
        }
        rescued.iter().for_each(|name| self.note_rescue(workspace, name));
    }

    pub fn note_rescue(&mut self, workspace: WorkspaceId, name: &str) {
        let words = format!("Unsaved work of the workspace {} is kept as {name}", workspace.name());
        self.log(EventKind::Workspace, self.task.id, words);
    }

    pub fn spare_workspaces(&self) -> impl Iterator<Item = WorkspaceId> {
        self.task.workspaces.iter().copied().filter(|workspace| match *workspace {
            _ if self.task.is_over() => true,
            WorkspaceId::Review(review) => self.reviews.get(review).is_ok_and(|review| !review.is_active()),
            _ => workspace.item().is_some_and(|item| self.open_item(item).is_err()),
        })
    }

    pub fn wants_baseline(&self) -> bool {
        self.task.state == TaskState::Active && self.baseline().is_none()
    }

    pub fn wants_delivery(&self) -> bool {
        self.task.plan.delivers
            && matches!(self.task.state, TaskState::Completed { delivery: None, .. })
            && !self.task.is_answered()
    }

    /// Whether a Controller that starts has something to do for it.
    pub fn wants_controller(&self) -> bool {
        self.wants_baseline()
            || self.wants_completion().is_some()
            || self.wants_delivery()
            || self.running_workflow().is_some()
            || self.running_watch().is_some()
            || self.wants_leader().is_some()
            || self.running_integration().is_some()
            || self.task.moving.is_some()
            || self.lanes_to_measure().next().is_some()
            || self.spare_workspaces().next().is_some()
            || (self.task.state == TaskState::Active && self.active_runs().next().is_some())
    }

    /// Why the task is paused, and what lets it go on.
    pub(crate) fn explain_pause(&self, pause: &Pause) -> (String, String) {
        let id = self.task.id;
        let budget = self.task.plan.budget;
        let raise = |flag: &str| format!("Raise the limit with `tenon task update {id} {flag}`.");
        match pause {
            Pause::User => ("the user paused it".into(), format!("Go on with `tenon task resume {id}`.")),
            Pause::Budget => match budget.max_cost.filter(|_| self.spend().tokens < budget.max_tokens) {
                Some(cost) => (format!("its budget of {cost} in cost is used up"), raise("--max-cost X")),
                None => (
                    format!("its budget of {} tokens is used up", budget.max_tokens),
                    raise("--max-tokens N"),
                ),
            },
            Pause::Attempts { item } => {
                (format!("{item} has had its {} attempts", budget.max_attempts), raise("--max-attempts N"))
            }
            Pause::Stalled => (
                "the Leader stopped twice without finishing it".into(),
                format!(
                    "Read its last words with `tenon task wake show {id}`, then give it a lead with `tenon task message send {id} \"…\"`."
                ),
            ),
            Pause::Failure { error } => {
                (error.to_string(), format!("Mend the cause, then run `tenon task resume {id}`."))
            }
        }
    }

    /// The outlook in a pause, also in one that could not be stored.
    pub fn outlook_in(&self, pause: &Pause) -> Outlook {
        let (cause, next) = self.explain_pause(pause);
        Outlook { waiting_for: format!("the user: {cause}"), next, needs_user: true }
    }

    pub fn outlook(&self) -> Outlook {
        let id = self.task.id;
        let user = |waiting_for: String, next: String| Outlook { waiting_for, next, needs_user: true };
        let team = |waiting_for: String| Outlook {
            waiting_for,
            next: format!("Watch with `tenon task follow {id}`."),
            needs_user: false,
        };
        match &self.task.state {
            TaskState::Draft if self.wants_leader().is_some() => team("the Leader, which is planning".into()),
            TaskState::Draft if self.open_questions().next().is_none() => self.draft_outlook(),
            TaskState::Paused { pause: Pause::User } => {
                user("the user, who paused it".into(), self.explain_pause(&Pause::User).1)
            }
            TaskState::Paused { pause } => self.outlook_in(pause),
            TaskState::Completed { .. } if self.wants_delivery() => team("its delivery".into()),
            TaskState::Completed { .. } if let Some(outlook) = self.watch_outlook() => outlook,
            TaskState::Completed { .. } if let Some(outlook) = self.release_outlook() => outlook,
            TaskState::Completed { delivery: None, .. } if !self.task.is_answered() => {
                user("its delivery".into(), format!("Get the branch with `tenon task deliver {id}`."))
            }
            TaskState::Completed { delivery: Some(Delivered::Failed { error }), .. } => user(
                format!("its delivery, which failed: {error}"),
                format!("Mend the cause, then run `tenon task deliver {id}`."),
            ),
            TaskState::Completed {
                delivery: Some(Delivered::Delivered { branch, merged: false }), ..
            } => user(
                "nothing".into(),
                format!(
                    "Look at the branch {branch}, and merge it with `tenon task deliver {id} --merge` (or --pr)."
                ),
            ),
            TaskState::Completed { .. } | TaskState::Cancelled => {
                user("nothing".into(), format!("`tenon task archive {id}` puts it away."))
            }
            TaskState::Archived { .. } => user("nothing".into(), "Nothing: it is archived.".into()),
            TaskState::Draft | TaskState::Active => match (self.open_questions().next(), self.under_way()) {
                (Some(Question { id, text, .. }), busy) => Outlook {
                    waiting_for: format!("the user's answer to {id}: {}", text::line(text, 200)),
                    next: format!("Answer with `tenon task question answer {id} \"…\"`."),
                    needs_user: busy.is_none(),
                },
                (None, Some(busy)) => team(busy),
                (None, None) if self.task.plan.lead == Lead::Agent => user(
                    "the user's word".into(),
                    format!("Tell the Leader what to do with `tenon task message send {id} \"…\"`."),
                ),
                (None, None) => self.manual_step().map_or_else(
                    || user("its completion".into(), format!("Finish with `tenon task complete {id}`.")),
                    |(waiting_for, command)| user(waiting_for, format!("Run `tenon task {command}`.")),
                ),
            },
        }
    }

    fn release_outlook(&self) -> Option<Outlook> {
        let workflow = self.latest_release()?;
        let id = workflow.id;
        let step = workflow.current().map(|(_, stage)| workflow.describe(&stage.step)).unwrap_or_default();
        let (waiting_for, next) = match &workflow.state {
            WorkflowState::Ready => {
                (format!("the start of {id}"), format!("Run `tenon task workflow run {id}`."))
            }
            WorkflowState::Running => {
                (format!("{id}, to {step}"), format!("See `tenon task workflow status {id}`."))
            }
            WorkflowState::Stopped { error } => (
                format!("{id}, which has stopped: {}", text::line(&error.message, 200)),
                format!("See `tenon task workflow status {id}`."),
            ),
            WorkflowState::Completed => {
                let open = workflow.pull_request.as_ref().filter(|_| workflow.merged.is_none());
                let archive = || format!("`tenon task archive {}` puts it away.", self.task.id);
                ("nothing".into(), open.map_or_else(archive, |pull| format!("Look at {}.", pull.url)))
            }
        };
        Some(Outlook { waiting_for, next, needs_user: workflow.state != WorkflowState::Running })
    }

    fn under_way(&self) -> Option<String> {
        let runs = names(self.active_runs().map(|run| match run.state {
            RunState::Parked { until } => format!("{} (parked until {until:.0})", run.id),
            RunState::Queued => format!("{} (queued)", run.id),
            _ => format!("{} (on {})", run.id, run.duty.seat().actor()),
        }));
        let leader = self.wants_leader().map(|wake| match wake.state {
            WakeState::Running { parked_until: Some(until), .. } => {
                format!("the Leader (parked until {until:.0})")
            }
            _ => "the Leader".into(),
        });
        let parts = [
            // A user who leads has things to do meanwhile.
            (self.wants_baseline() && self.task.plan.lead == Lead::Agent)
                .then(|| "the checks on the base commit".into()),
            leader,
            self.running_watch()
                .filter(|watch| watch.is_syncing)
                .map(|_| "a sync for its pull request".into()),
            self.wants_completion().map(|_| "its completion".into()),
            self.running_integration().map(|integration| format!("the merge of {}", integration.subject())),
            self.lanes_to_measure().next().map(|run| format!("the changes of {}", run.duty.seat().actor())),
            (!runs.is_empty()).then_some(runs),
        ];
        parts.into_iter().flatten().reduce(|all, next| format!("{all}; {next}"))
    }

    /// The next thing that a user in the Leader's place can do about the items.
    fn manual_step(&self) -> Option<(String, String)> {
        let task = self.task.id;
        if let Some(stuck) = self.stuck_integration().filter(|stuck| stuck.item.is_none()) {
            let id = stuck.id;
            let waiting_for = format!(
                "the merge of {}, to be mended where `tenon task integration show {id}` says",
                stuck.subject()
            );
            return Some((waiting_for, format!("integration continue {id}")));
        }
        let current = self
            .open_items()
            .filter_map(Item::candidate)
            .map(|candidate| ReviewSubject::Candidate { candidate });
        if let Some(first) =
            current.chain([ReviewSubject::Heads]).find_map(|it| self.lanes_awaiting_synthesis(it))
        {
            let command = format!("review request {task}{}", self.source_flags(first.run));
            return Some((format!("a synthesis of the lanes of {}", first.id), command));
        } else if self.items.iter().next().is_none() && self.task.heads() == self.task.bases() {
            return Some(("its first item".into(), format!("work create {task} --title … --objective …")));
        }
        let is_ready = |item: &&Item| self.open_dependencies(item).is_empty();
        let item = self.open_items().find(is_ready).or(self.open_items().next())?;
        let id = item.id;
        let is_stuck = self.stuck_integration().is_some_and(|stuck| stuck.item == Some(id));
        Some(match item.state {
            _ if !is_ready(&item) => {
                (format!("{id}, which depends on a retired item"), format!("work retire {id}"))
            }
            ItemState::Open { candidate: Some(_), .. } if is_stuck => {
                (format!("{id}, which did not merge"), format!("work reject {id} --reason …"))
            }
            ItemState::Open { candidate: Some(_), .. } => {
                (format!("a decision on {id}"), format!("work accept {id}"))
            }
            _ if let Some(group) = self.unsynthesized(id) => (
                format!("a synthesis of the lanes that `tenon task work lanes {id}` compares"),
                format!("work synthesize {id}{}", self.source_flags(group)),
            ),
            _ => (format!("the dispatch of {id}"), format!("work dispatch {id}")),
        })
    }
}
