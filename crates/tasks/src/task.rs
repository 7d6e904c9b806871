//! The task's own record, and its life from draft to archive.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenon_types::{Code, CommitId, Digest, Fault};

use crate::{
    Actor, Board, Delivered, EventKind, IntegrationId, ItemId, Lead, MessageBody, ProjectName, Result,
    TaskEdit, TaskId, TaskPlan, TaskProject, Topic, WorkspaceId, code, invalid, names, refuse, status,
};

/// A commit in each of some projects.
pub type Commits = BTreeMap<ProjectName, CommitId>;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    pub id: TaskId,
    #[serde(flatten)]
    pub state: TaskState,
    #[serde(flatten)]
    pub plan: TaskPlan,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    /// The length of its log.
    pub events: u32,
    /// The reasons for going on without a reviewer's approval.
    pub overrides: Vec<String>,
    /// The Leader has made commits that are part of no Candidate.
    pub has_own_changes: bool,
    /// The merge whose files the workspace for resolving holds.
    pub laid_out: Option<IntegrationId>,
    /// Stands for those files as Tenon last knew them, so that it can tell whether they were mended.
    pub laid_out_files: Option<Digest>,
    pub moving: Option<crate::BranchMove>,
    /// Those that may be on disk.
    pub workspaces: BTreeSet<WorkspaceId>,
    /// What was said of the work each time that it was completed, the oldest first.
    #[serde(default)]
    pub summaries: Vec<String>,
    /// The tests that its latest completion found deleted or possibly weakened, a line for each file.
    #[serde(default)]
    pub weakened_tests: Vec<String>,
    #[serde(default)]
    pub deferred_completion: Option<crate::DeferredCompletion>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum TaskState {
    Draft,
    Active,
    Paused {
        pause: Pause,
    },
    /// It is not `verified` if a project had no checks.
    Completed {
        summary: String,
        verified: bool,
        delivery: Option<Delivered>,
    },
    Cancelled,
    Archived {
        summary: Option<String>,
        verified: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "cause", rename_all = "snake_case")]
pub enum Pause {
    User,
    /// Tokens or cost.
    Budget,
    Attempts {
        item: ItemId,
    },
    /// The Leader stopped twice with the task unfinished and nothing under way.
    Stalled,
    Failure {
        error: Fault,
    },
}

impl Task {
    pub fn heads(&self) -> Commits {
        crate::heads_of(&self.plan.projects)
    }

    pub fn bases(&self) -> Commits {
        self.plan.projects.iter().map(|project| (project.name.clone(), project.base.clone())).collect()
    }

    /// The project that is meant, which need not be named if there is only one.
    pub fn project(&self, name: Option<&ProjectName>) -> Result<&TaskProject> {
        let all =
            || format!("Name one of {}.", names(self.plan.projects.iter().map(|project| &project.name)));
        match (name, &self.plan.projects[..]) {
            (None, [only]) => Ok(only),
            (None, _) => invalid(format!("{} has several projects", self.id), all()),
            (Some(name), projects) if let Some(found) = projects.iter().find(|it| it.name == *name) => {
                Ok(found)
            }
            (Some(name), _) => {
                refuse(code::OUT_OF_SCOPE, format!("{name} is not a project of {}", self.id), all())
            }
        }
    }

    /// Whether it is completed, cancelled or archived.
    pub fn is_over(&self) -> bool {
        !matches!(self.state, TaskState::Draft | TaskState::Active | TaskState::Paused { .. })
    }

    /// The branch that it has been delivered as, and whether that is merged.
    pub fn delivered(&self) -> Option<(&str, bool)> {
        let TaskState::Completed { delivery: Some(delivery), .. } = &self.state else { return None };
        if let Delivered::Delivered { branch, merged } = delivery { Some((branch, *merged)) } else { None }
    }

    /// Its branch in the user's repositories, unless they name another.
    pub fn branch(&self) -> String {
        let earlier = self.plan.projects.iter().rev().find_map(|project| project.links.delivered.as_ref());
        match (self.delivered(), earlier) {
            (Some((branch, _)), _) => branch.into(),
            (None, Some(earlier)) => earlier.branch.clone(),
            (None, None) => format!("tenon/{}", self.id),
        }
    }

    /// The refusal of something that its state does not allow.
    pub fn wrong_state(&self) -> Fault {
        let id = self.id;
        let hint = match self.state {
            TaskState::Draft => format!("The user starts it with `tenon task activate {id}`."),
            TaskState::Active => format!("`tenon task show {id}` says what it waits for."),
            TaskState::Paused { .. } => format!("It must be resumed first: `tenon task resume {id}`."),
            TaskState::Archived { .. } => "That is final: start a new task.".into(),
            TaskState::Completed { .. } | TaskState::Cancelled => {
                format!("The user can run `tenon task reopen {id}`.")
            }
        };
        let state = status(&self.state);
        let article = if self.state == TaskState::Draft { "a " } else { "" };
        Fault::new(format!("task_{state}").into(), format!("{id} is {article}{state}")).hint(hint)
    }

    pub fn require(&self, allowed: bool) -> Result {
        if allowed { Ok(()) } else { Err(self.wrong_state()) }
    }

    pub fn require_open(&self) -> Result {
        self.require(!self.is_over())
    }

    /// Active or paused.
    pub fn require_started(&self) -> Result {
        self.require(!self.is_over() && self.state != TaskState::Draft)
    }

    pub fn require_active(&self) -> Result {
        self.require(self.state == TaskState::Active)
    }
}

impl Board {
    /// A draft whose log is still empty; [`Board::announce`] is its first transition.
    pub fn draft(id: TaskId, plan: TaskPlan, now: Timestamp) -> Self {
        Self::empty(Task {
            id,
            state: TaskState::Draft,
            plan,
            created_at: now,
            updated_at: now,
            events: 0,
            overrides: Vec::new(),
            has_own_changes: false,
            laid_out: None,
            laid_out_files: None,
            moving: None,
            workspaces: BTreeSet::new(),
            summaries: Vec::new(),
            weakened_tests: Vec::new(),
            deferred_completion: None,
        })
    }

    pub fn announce(&mut self) {
        self.log_task(format!("Created: {}", self.task.plan.title));
    }

    pub(crate) fn log_task(&mut self, words: impl AsRef<str>) {
        self.log(EventKind::Task, self.task.id, words);
    }

    pub(crate) fn enter(&mut self, state: TaskState, words: impl AsRef<str>) {
        self.task_mut().state = state;
        self.log_task(words);
    }

    pub fn activate(&mut self) -> Result {
        self.task.require(self.task.state == TaskState::Draft)?;
        self.enter(TaskState::Active, "Activated");
        self.end_wake()?;
        self.notify_leader("The task is active. Carry it out.")
    }

    /// A task that was paused for a budget goes on once that is large enough.
    pub fn update(&mut self, edit: &TaskEdit) -> Result {
        self.task.require(!matches!(self.task.state, TaskState::Archived { .. }))?;
        self.task_mut().plan.edit(edit)?;
        self.log_task("Updated");
        let is_briefed = self.task.require_started().is_ok()
            || self.task.state == TaskState::Draft && self.last_wake().is_some();
        // As the user's own word, it holds up a completion until it is read.
        if let Some(brief) = edit.brief.as_ref().filter(|_| is_briefed && self.task.plan.lead != Lead::Manual)
        {
            let text = format!("The user changed the Brief. It is now:\n\n{brief}");
            self.queue(self.by, Actor::Leader, MessageBody::Text { text })?;
        }
        match self.task.state {
            TaskState::Paused { pause: Pause::Budget } if !self.is_over_budget() => self.resume()?,
            TaskState::Paused { pause: Pause::Attempts { item } }
                if self.has_attempts_left(item, &crate::RunPart::Whole) =>
            {
                self.resume()?
            }
            _ if self.is_over_budget() => self.halt(Pause::Budget),
            _ => {}
        }
        Ok(())
    }

    /// No agent's scope widens in place: each gets it when it is next launched.
    pub fn allow_network(&mut self) -> Result {
        self.task.require_open()?;
        if !std::mem::replace(&mut self.task_mut().plan.grants.network, true) {
            self.log_task("Was given the network");
        }
        Ok(())
    }

    pub fn pause(&mut self) -> Result {
        self.task.require_started()?;
        self.halt(Pause::User);
        Ok(())
    }

    /// Pauses the task if it is active. Its Runs stay active, and go on when it does.
    pub fn halt(&mut self, pause: Pause) {
        if self.task.state == TaskState::Active {
            let (cause, _) = self.explain_pause(&pause);
            if pause != Pause::User {
                self.publish_pause(&pause);
            }
            self.enter(TaskState::Paused { pause }, format!("Paused: {cause}"));
        }
    }

    pub fn resume(&mut self) -> Result {
        self.task.require_started()?;
        if self.is_over_budget() {
            let (message, hint) = self.explain_pause(&Pause::Budget);
            let message = format!("{} cannot go on: {message}", self.task.id);
            return refuse(Code::new("budget_exhausted"), message, hint);
        }
        if self.task.state != TaskState::Active {
            self.enter(TaskState::Active, "Resumed");
            if !self.is_anything_pending() {
                self.notify_leader("The user resumed the task. Go on with it.")?;
            }
        }
        Ok(())
    }

    pub fn cancel(&mut self) -> Result {
        self.task.require_open()?;
        for run in self.active_runs().map(|run| run.id).collect::<Vec<_>>() {
            self.fail_run(run, crate::run::cancellation("The task was cancelled"), None)?;
        }
        self.enter(TaskState::Cancelled, "Cancelled");
        if self.by != Actor::Operator {
            self.publish(Topic::Outcome, "is cancelled", "");
        }
        self.end_lapsed_watch()?;
        self.end_wake()
    }

    pub fn reopen(&mut self) -> Result {
        self.task.require(matches!(self.task.state, TaskState::Completed { .. } | TaskState::Cancelled))?;
        self.forget_completion();
        self.recall_delivery();
        self.supersede_watch()?;
        self.enter(TaskState::Active, "Reopened");
        for project in &mut self.task_mut().plan.projects {
            project.links.merged_into = None;
        }
        self.stop_running_workflow(crate::run::cancellation("The task was reopened"))?;
        if self.is_over_budget() {
            self.halt(Pause::Budget);
        }
        Ok(())
    }

    pub fn archive(&mut self) -> Result {
        let (summary, verified) = match &self.task.state {
            TaskState::Completed { summary, verified, .. } => (Some(summary.clone()), *verified),
            TaskState::Cancelled => (None, false),
            _ => return Err(self.task.wrong_state()),
        };
        self.enter(TaskState::Archived { summary, verified }, "Archived");
        self.end_lapsed_watch()
    }

    /// Notes where the task's branches are after the main workspace was saved.
    pub fn set_heads(&mut self, heads: &Commits) {
        if *heads != self.task.heads() {
            self.move_heads(heads);
            self.task_mut().has_own_changes = true;
            self.log(EventKind::Workspace, self.task.id, "Committed the changes in the main workspace");
        }
    }

    pub(crate) fn move_heads(&mut self, heads: &Commits) {
        for project in &mut self.task_mut().plan.projects {
            if let Some(head) = heads.get(&project.name) {
                project.head = head.clone();
            }
        }
    }
}
