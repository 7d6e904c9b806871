//! Release workflows: a frozen plan on a pinned commit, whose steps each happen once.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenon_types::{Code, CommitId, Fault};

use crate::id::*;
use crate::{
    Board, EventKind, GrantStatus, MergeMethod, ProjectName, Repository, Result, StepKind, TaskState, Topic,
    code, invalid, names, refuse,
};

const MOST_STEPS: usize = 32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Step {
    Push,
    /// Opens a pull request, or brings the text of the open one up to date.
    Pr,
    /// Waits until the pull request's checks pass.
    Ci,
    Merge {
        method: MergeMethod,
    },
    Tag {
        name: String,
    },
    /// The probe exits with 0 if the command's effect is there, and with 1 if it is not.
    Command {
        command: String,
        probe: String,
    },
}

impl Step {
    pub fn probe(&self) -> Option<&str> {
        if let Self::Command { probe, .. } = self { Some(probe) } else { None }
    }

    pub fn kind(&self) -> StepKind {
        match self {
            Self::Push => StepKind::Push,
            Self::Pr => StepKind::Pr,
            Self::Ci => StepKind::Ci,
            Self::Merge { .. } => StepKind::Merge,
            Self::Tag { .. } => StepKind::Tag,
            Self::Command { .. } => StepKind::Command,
        }
    }
}

/// It never changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReleasePlan {
    pub project: ProjectName,
    pub repository: Repository,
    pub commit: CommitId,
    /// On the remote.
    pub branch: String,
    /// The pull request's, as are the next three.
    pub base: Option<String>,
    pub title: String,
    pub body: String,
    pub draft: bool,
    /// What the body would have been, if the user has given a text of their own.
    #[serde(default)]
    pub summary: Option<String>,
    /// In seconds.
    pub ci_timeout: f64,
    pub ci_interval: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Workflow {
    pub id: WorkflowId,
    #[serde(flatten)]
    pub state: WorkflowState,
    pub grant: GrantId,
    #[serde(flatten)]
    pub plan: ReleasePlan,
    pub steps: Vec<WorkflowStep>,
    pub pull_request: Option<PullRequest>,
    /// The commit that the merge made, which the later steps are on.
    pub merged: Option<CommitId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum WorkflowState {
    Ready,
    Running,
    Stopped { error: Fault },
    Completed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkflowStep {
    #[serde(flatten)]
    pub step: Step,
    #[serde(flatten)]
    pub state: StepState,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum StepState {
    Pending,
    /// The intent. From here on, only the outside world knows whether it happened.
    Begun {
        at: Timestamp,
        grant: GrantId,
    },
    Done {
        at: Timestamp,
        note: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PullRequest {
    pub number: u64,
    pub url: String,
}

/// What a finished step has left in the outside world.
#[derive(Clone, Debug)]
pub enum StepOutcome {
    Plain(String),
    Opened(PullRequest),
    Merged(CommitId),
}

impl ReleasePlan {
    /// What Tenon says of the task.
    pub fn task_text(&self) -> &str {
        self.summary.as_ref().unwrap_or(&self.body)
    }

    /// The remote-tracking branch of the pull request's base.
    pub(crate) fn tracked_base(&self) -> String {
        format!("{}/{}", self.repository.remote, self.base.as_deref().unwrap_or_default())
    }

    pub fn has_text_of(&self, other: &Self) -> bool {
        self.title == other.title && self.task_text() == other.task_text()
    }
}

impl Workflow {
    /// The first step that is not done, with its position.
    pub fn current(&self) -> Option<(usize, &WorkflowStep)> {
        self.steps.iter().enumerate().find(|(_, stage)| !matches!(stage.state, StepState::Done { .. }))
    }

    /// What a tag or a command is on.
    pub fn target(&self) -> &CommitId {
        self.merged.as_ref().unwrap_or(&self.plan.commit)
    }

    /// What a step does, in a few words.
    pub fn describe(&self, step: &Step) -> String {
        let branch = &self.plan.branch;
        let base = self.plan.base.as_deref().unwrap_or_default();
        match step {
            Step::Push => format!("push {branch}"),
            Step::Pr => format!("open a pull request into {base}"),
            Step::Ci => "wait for its checks".into(),
            Step::Merge { method } => format!("{method} it into {base}"),
            Step::Tag { name } => format!("tag {name}"),
            Step::Command { command, .. } => format!("run `{command}`"),
        }
    }
}

/// Refuses steps that cannot follow each other in this plan.
pub fn require_order(steps: &[Step], plan: &ReleasePlan) -> Result {
    let all = |kind| steps.iter().enumerate().filter(move |(_, step)| step.kind() == kind).map(|(at, _)| at);
    let order = [StepKind::Push, StepKind::Pr, StepKind::Ci, StepKind::Merge];
    let has = |kind| all(kind).next().is_some();
    let flaws = [
        (!(1..=MOST_STEPS).contains(&steps.len()), "A workflow has 1 to 32 steps"),
        (order.iter().any(|&kind| all(kind).count() > 1), "Only tag and command can be repeated"),
        (!order.into_iter().flat_map(all).is_sorted(), "The order is push, pr, ci, merge"),
        ((has(StepKind::Ci) || has(StepKind::Merge)) && !has(StepKind::Pr), "ci and merge need a pr step"),
        (
            has(StepKind::Pr) && plan.base.as_ref().is_none_or(|base| *base == plan.branch),
            "A pull request needs a base other than its branch",
        ),
        (has(StepKind::Merge) && plan.draft, "A draft cannot be merged"),
    ];
    let flaw = flaws.into_iter().find_map(|(is_so, words)| is_so.then_some(words));
    flaw.map_or(Ok(()), |flaw| invalid(flaw, "Change the plan."))
}

impl Board {
    pub fn create_workflow(
        &mut self,
        grant: GrantId,
        plan: ReleasePlan,
        steps: Vec<Step>,
    ) -> Result<WorkflowId> {
        self.require_releasable()?;
        require_order(&steps, &plan)?;
        if let Some((code, what)) = lapse(self.grants.get(grant)?.standing(self.now)) {
            return refuse(code, format!("{grant} {what}"), "It needs another (`tenon task grant issue`).");
        }
        let words = format!("Planned {} for {}", names(steps.iter().map(Step::kind)), plan.commit);
        let steps = steps.into_iter().map(|step| WorkflowStep { step, state: StepState::Pending }).collect();
        let state = WorkflowState::Ready;
        let id = self.workflows.add(|id| Workflow {
            id,
            state,
            grant,
            plan,
            steps,
            pull_request: None,
            merged: None,
        })?;
        self.require_covered(id)?;
        self.supersede_watch()?;
        self.log(EventKind::Release, id, words);
        Ok(id)
    }

    fn require_covered(&self, id: WorkflowId) -> Result {
        let workflow = self.workflows.get(id)?;
        let grant = self.grants.get(workflow.grant)?;
        let mut rest = workflow.steps.iter().filter(|stage| !matches!(stage.state, StepState::Done { .. }));
        rest.try_for_each(|stage| grant.cover(workflow, &stage.step))
    }

    /// There is at most one.
    pub fn running_workflow(&self) -> Option<&Workflow> {
        self.workflows.iter().find(|workflow| workflow.state == WorkflowState::Running)
    }

    pub fn run_workflow(&mut self, id: WorkflowId) -> Result {
        if let WorkflowState::Stopped { error } = &self.workflows.get(id)?.state {
            let hint = format!("Go on with `tenon task workflow resume {id}`.");
            return refuse(code::WORKFLOW_STOPPED, format!("{id} has stopped: {}", error.message), hint);
        }
        self.resume_workflow(id, None)
    }

    /// `grant` takes the place of the workflow's own for the steps that are left.
    pub fn resume_workflow(&mut self, id: WorkflowId, grant: Option<GrantId>) -> Result {
        self.require_releasable()?;
        match (&self.workflows.get(id)?.state, self.running_workflow()) {
            (WorkflowState::Completed, _) => return Ok(()),
            (WorkflowState::Running, _) if grant.is_none() => return Ok(()),
            (_, Some(other)) => {
                let message = format!("{} is running", other.id);
                return refuse(Code::new("workflow_running"), message, "Wait for it, or stop it.");
            }
            _ => {}
        }
        let workflow = self.workflows.get_mut(id)?;
        workflow.state = WorkflowState::Running;
        workflow.grant = grant.unwrap_or(workflow.grant);
        let words = format!("Running under {}", workflow.grant);
        self.require_covered(id)?;
        self.log(EventKind::Release, id, words);
        Ok(())
    }

    /// Whether the workflow's current step may go ahead at this time. A retry takes no further use.
    pub fn authorize_step(&self, id: WorkflowId, now: Timestamp) -> Result {
        self.require_releasable()?;
        let workflow = self.workflows.get(id)?;
        let (Some((_, stage)), WorkflowState::Running) = (workflow.current(), &workflow.state) else {
            return refuse(code::WORKFLOW_STOPPED, format!("{id} is not running"), "Resume it.");
        };
        let grant = self.grants.get(workflow.grant)?;
        if !self.is_completed_with(&workflow.plan) {
            let message = format!("{} is no longer completed with {}", self.task.id, workflow.plan.commit);
            let hint = "Complete and deliver it, and plan anew if its commit has changed.";
            return refuse(code::TASK_CHANGED, message, hint);
        }
        let is_spent = takes_use(stage, grant.id) && !grant.has_use_for(&stage.step);
        let spent = is_spent.then_some((code::GRANT_SPENT, "has no use left for this step"));
        let Some((code, what)) = lapse(grant.standing(now)).or(spent) else {
            return grant.cover(workflow, &stage.step);
        };
        let hint = format!("With another grant, run `tenon task workflow resume {id} --grant GRANT`.");
        refuse(code, format!("{} {what}", grant.id), hint)
    }

    pub(crate) fn is_completed_with(&self, plan: &ReleasePlan) -> bool {
        matches!(self.task.state, TaskState::Completed { .. })
            && self.task.heads().get(&plan.project) == Some(&plan.commit)
    }

    /// The workflow that is running, or else the latest one if it is for the task as it now is.
    pub fn latest_release(&self) -> Option<&Workflow> {
        let latest = self.workflows.iter().next_back().filter(|it| self.is_completed_with(&it.plan));
        self.running_workflow().or(latest)
    }

    /// The plan whose text a pull request was last made to cover.
    pub fn last_described(&self, pull: &PullRequest) -> Option<&ReleasePlan> {
        let workflows = self.workflows.iter().filter(|it| it.pull_request.as_ref() == Some(pull));
        let by_step = workflows.filter_map(|workflow| {
            match workflow.steps.iter().find(|stage| stage.step == Step::Pr)?.state {
                StepState::Done { at, .. } => Some((at, &workflow.plan)),
                _ => None,
            }
        });
        let watches = self.watches.iter().filter(|it| it.pull_request == *pull);
        let by_watch = watches.filter_map(|watch| Some((watch.described_at?, &watch.plan)));
        by_step.chain(by_watch).max_by_key(|(at, _)| *at).map(|(_, plan)| plan)
    }

    /// Checks the grant, takes a use of it and notes the intent, all in one.
    pub fn begin_step(&mut self, id: WorkflowId) -> Result {
        self.authorize_step(id, self.now)?;
        let workflow = self.workflows.get(id)?;
        let Some((position, stage)) = workflow.current() else { return Ok(()) };
        let grant = workflow.grant;
        let words = format!("Step {}: {}", position + 1, workflow.describe(&stage.step));
        if takes_use(stage, grant) {
            self.grants.get_mut(grant)?.taken.push(stage.step.clone());
        }
        self.workflows.get_mut(id)?.steps[position].state = StepState::Begun { at: self.now, grant };
        self.log(EventKind::Release, id, words);
        Ok(())
    }

    /// It is a fact, so it is recorded even if the workflow was stopped meanwhile.
    pub fn finish_step(&mut self, id: WorkflowId, outcome: StepOutcome) -> Result {
        let workflow = self.workflows.get_mut(id)?;
        let Some((position, _)) = workflow.current() else { return Ok(()) };
        let note = match outcome {
            StepOutcome::Plain(note) => note,
            StepOutcome::Opened(pull) => workflow.pull_request.insert(pull).url.clone(),
            StepOutcome::Merged(commit) => format!("merged as {}", workflow.merged.insert(commit)),
        };
        let words = format!("Step {} is done: {note}", position + 1);
        workflow.steps[position].state = StepState::Done { at: self.now, note };
        let is_last = workflow.current().is_none();
        let url = workflow.pull_request.as_ref().map(|pull| format!(": {}", pull.url)).unwrap_or_default();
        self.log(EventKind::Release, id, words);
        if is_last {
            self.workflows.get_mut(id)?.state = WorkflowState::Completed;
            self.publish(Topic::Outcome, &format!("is released by {id}{url}"), "");
        }
        Ok(())
    }

    pub fn stop_workflow(&mut self, id: WorkflowId, error: Fault) -> Result {
        if self.workflows.get(id)?.state == WorkflowState::Running {
            let words = format!("{id} has stopped: {}", error.message.lines().next().unwrap_or_default());
            self.log(EventKind::Release, id, &words);
            self.publish(Topic::Outcome, &format!("is not released, since {words}"), "");
            self.workflows.get_mut(id)?.state = WorkflowState::Stopped { error };
        }
        Ok(())
    }

    /// After a crash. The environment that the user gave it is gone, so it does not go on by itself.
    pub fn interrupt_workflow(&mut self) -> Result {
        self.stop_running_workflow(Fault::new(Code::INTERRUPTED, "Tenon stopped while it ran"))
    }

    pub(crate) fn stop_running_workflow(&mut self, error: Fault) -> Result {
        let running = self.running_workflow().map(|workflow| workflow.id);
        running.map_or(Ok(()), |id| self.stop_workflow(id, error))
    }
}

pub(crate) fn lapse(standing: GrantStatus) -> Option<(Code, &'static str)> {
    match standing {
        GrantStatus::Revoked => Some((code::GRANT_REVOKED, "is revoked")),
        GrantStatus::Expired => Some((Code::new("grant_expired"), "has expired")),
        GrantStatus::Spent | GrantStatus::Valid => None,
    }
}

fn takes_use(stage: &WorkflowStep, own: GrantId) -> bool {
    stage.step != Step::Ci && !matches!(stage.state, StepState::Begun { grant, .. } if grant == own)
}
