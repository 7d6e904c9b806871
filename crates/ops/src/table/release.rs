use tenon_tasks::{GrantId, MergeMethod, ProjectName, StepKind, TaskId, Workflow, WorkflowId};

use crate::spec::operations;
use crate::{GrantView, Page, ReleaseTarget, TaskView};

/// How long a watch lasts, unless the user says otherwise.
pub const WATCH_LIFE: &str = "7d";

operations! {
    ReleaseOperations;

    /// Allow some steps of a release, in one repository and for a while
    "task grant issue" as grant_issue: Authorize for []
    GrantIssue(task: TaskId) {
        /// push, pr, ci, merge, tag or command; ci and merge are then conditions of those after them (repeatable, or with commas)
        #[arg(required = true, value_delimiter = ',')]
        action: Vec<StepKind>,
    } [
        /// The remote of your repository [default: origin]
        remote: Option<String>,
        /// The same repository as gh names it [default: from the remote's address]
        #[arg(value_name = "HOST/OWNER/REPO")]
        repo: Option<String>,
        /// A branch to push to, with at most one * (repeatable) [default: the task's]
        branch: Vec<String>,
        /// The same for a pull request's base [default: the remote's default branch]
        #[arg(value_name = "BRANCH")]
        base: Vec<String>,
        /// How to merge: merge, squash or rebase (repeatable) [default: one that the repository allows]
        method: Vec<MergeMethod>,
        /// A tag, with at most one *; a major version must be named in full (repeatable)
        tag: Vec<String>,
        /// Exactly a command, which runs unconfined (repeatable)
        #[arg(value_name = "CMD")]
        command: Vec<String>,
        /// The same for a command's probe
        #[arg(value_name = "CMD")]
        probe: Vec<String>,
        /// Only for this commit, by its full id [default: the task's, if it is completed]
        commit: Option<String>,
        /// Such as 30m, 2d or 2030-01-31T09:00:00Z [default: 2h]
        #[arg(value_name = "WHEN")]
        expires: Option<String>,
        /// How many steps with an effect it covers [default: one of each action, and each command]
        #[arg(value_name = "N")]
        uses: Option<u32>,
        /// The project, if the task has several
        project: Option<ProjectName>,
    ] -> GrantView;

    /// Take a grant back; no further step begins under it
    "task grant revoke" as grant_revoke: Authorize for []
    GrantRevoke(id: GrantId) -> GrantView;

    /// List a task's grants
    "task grant list" as grant_list: Read for []
    GrantList(task: TaskId) -> Page<GrantView>;

    /// Show what a pull request for a completed task would be, and where
    "task workflow preview" as workflow_preview: Read for []
    WorkflowPreview(task: TaskId) [
        /// The remote of your repository [default: origin]
        remote: Option<String>,
        /// The same repository as gh names it [default: from the remote's address]
        #[arg(value_name = "HOST/OWNER/REPO")]
        repo: Option<String>,
        /// The branch on the remote [default: the task's]
        branch: Option<String>,
        /// The pull request's base [default: the remote's default branch]
        #[arg(value_name = "BRANCH")]
        base: Option<String>,
        /// The project, if the task has several
        project: Option<ProjectName>,
        /// Also see that it could be watched for this long
        #[arg(value_name = "WHEN")]
        watch_for: Option<String>,
        /// And this often
        #[arg(value_name = "SECONDS")]
        interval: Option<f64>,
    ] -> ReleaseTarget;

    /// Freeze a plan that releases a delivered task's commit
    "task workflow create" as workflow_create: Change for []
    WorkflowCreate(task: TaskId) {
        /// In order: push, pr, ci, merge[:METHOD], tag[:NAME] or command[:CMD]
        #[arg(required = true, num_args = 1..)]
        step: Vec<String>,
    } [
        /// The user's grant for it [default: the latest]
        grant: Option<GrantId>,
        /// For each command, one that exits with 0 if that is done and with 1 if not [default: the grant's]
        #[arg(value_name = "CMD")]
        probe: Vec<String>,
        /// The branch on the remote [default: the grant's]
        branch: Option<String>,
        /// The pull request's base [default: the grant's]
        #[arg(value_name = "BRANCH")]
        base: Option<String>,
        /// The pull request's title [default: the task's]
        title: Option<String>,
        /// Its description [default: the task's summary]
        body: Option<String>,
        /// Open it as a draft
        draft: bool,
        /// How long ci waits [default: 3600]
        #[arg(value_name = "SECONDS")]
        ci_timeout: Option<f64>,
        /// How often it looks [default: 10]
        #[arg(value_name = "SECONDS")]
        ci_interval: Option<f64>,
    ] -> Workflow;

    /// Start a workflow
    "task workflow run" as workflow_run: Change for []
    WorkflowRun(id: WorkflowId) -> Workflow;

    /// Ask the outside world what a stopped workflow has done, and go on from there
    "task workflow resume" as workflow_resume: Change for []
    WorkflowResume(id: WorkflowId) [
        /// In place of one that is expired, revoked or spent
        grant: Option<GrantId>,
    ] -> Workflow;

    /// Let a workflow begin no further step
    "task workflow stop" as workflow_stop: Change for []
    WorkflowStop(id: WorkflowId) -> Workflow;

    /// List a task's workflows
    "task workflow list" as workflow_list: Read for []
    WorkflowList(task: TaskId) -> Page<Workflow>;

    /// Show a workflow and its steps
    "task workflow status" as workflow_status: Read for []
    WorkflowStatus(id: WorkflowId) [
        /// Wait until it is no longer running
        wait: bool,
    ] -> Workflow;

    /// Have the Leader mend what a workflow's pull request needs, and grant the pushes to its branch
    "task pr watch" as pr_watch: Authorize for []
    PrWatch(
        /// Such as task-1/workflow-2
        workflow: WorkflowId,
    ) [
        /// Such as 12h, 30d or 2030-01-31T09:00:00Z [default: 7d]
        #[arg(value_name = "WHEN")]
        expires: Option<String>,
        /// How often it looks [default: 60]
        #[arg(value_name = "SECONDS")]
        interval: Option<f64>,
    ] -> TaskView;

    /// Stop watching a task's pull request, and end the grant for that
    "task pr unwatch" as pr_unwatch: Change for []
    PrUnwatch(task: TaskId) -> TaskView;
}
