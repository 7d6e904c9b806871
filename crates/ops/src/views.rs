//! What operations give back: records, with what follows from them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenon_tasks::*;

macro_rules! views {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(rename_all = "camelCase")]
        $item
    )*};
}

views! {
    pub struct Page<T> {
        pub items: Vec<T>,
        pub next_cursor: Option<String>,
    }

    /// A record, with the reference by which a dispatch can cite it as it is now.
    pub struct Cited<T> {
        #[serde(flatten)]
        pub record: T,
        /// `None` while a dispatch would refuse the record.
        pub context_ref: Option<String>,
    }

    /// Plain text.
    pub struct Document {
        pub text: String,
    }

    pub struct Suggestion {
        /// The repository's top.
        pub path: PathBuf,
        /// Its project, if it is registered.
        pub project: Option<Project>,
        pub proposed: Recipe,
    }

    pub struct TaskView {
        #[serde(flatten)]
        pub task: Task,
        #[serde(flatten)]
        pub outlook: Outlook,
        /// A project of it has no checks.
        pub unverified: bool,
        /// What holds for each project in this task.
        pub recipes: BTreeMap<ProjectName, Recipe>,
        /// Whether the checks pass on the base commit, once that is known.
        pub base_passes: Option<bool>,
        /// The checks that have failed, then passed on the same files.
        pub flaky: BTreeSet<String>,
        pub spend: Spend,
        pub items: Vec<ItemLine>,
        /// The active ones.
        pub runs: Vec<RunLine>,
        /// What the Leader is doing, while it is in a turn.
        pub leader: Option<String>,
        /// The open ones.
        pub questions: Vec<Question>,
        /// The main workspace's worktrees, while they exist.
        pub workspace: Vec<String>,
        /// The latest workflow for the commit that it is completed with.
        pub release: Option<tenon_tasks::Workflow>,
        /// The watch on its pull request, also one that has ended.
        pub watch: Option<Watch>,
        /// The Leader's plan, while a draft waits for the user's word on it.
        pub proposal: Option<String>,
    }

    pub struct SyncView {
        #[serde(flatten)]
        pub task: TaskView,
        /// What was taken in, such as `the new commits of main`.
        #[serde(default)]
        pub taken_in: Vec<String>,
    }

    pub struct TaskLine {
        pub id: TaskId,
        #[serde(flatten)]
        pub state: TaskState,
        pub title: String,
        pub projects: Vec<ProjectName>,
        pub priority: i32,
        pub tags: Vec<String>,
        pub unverified: bool,
        /// It has a question or a plan for the user, or cannot go on without them.
        pub needs_user: bool,
        /// That of the watch on its pull request: `watching`, `merged` or `stopped`.
        pub watch: Option<String>,
        pub updated_at: Timestamp,
    }

    pub struct Events {
        #[serde(flatten)]
        pub page: Page<TaskEvent>,
        /// Differs whenever anything that `task show` gives does.
        pub revision: u64,
    }

    pub struct Bulletins {
        /// The oldest first.
        pub items: Vec<Bulletin>,
        /// With it, the next call gives what follows these.
        pub cursor: u32,
    }

    pub struct UsageView {
        pub id: TaskId,
        #[serde(flatten)]
        pub spend: Spend,
        pub budget: Budget,
        pub sessions: Vec<RoleSession>,
    }

    pub struct ItemLine {
        pub id: ItemId,
        /// `open`, `accepted` or `retired`.
        pub status: String,
        pub title: String,
        /// Where it stands, in a few words.
        pub stage: String,
        pub attempts: u32,
        pub after: Vec<ItemId>,
    }

    pub struct ItemView {
        #[serde(flatten)]
        pub item: Cited<Item>,
        pub stage: String,
        pub runs: Vec<RunLine>,
        pub candidates: Vec<Cited<Candidate>>,
        pub integrations: Vec<Integration>,
        /// The checks that its merges passed only when they were run again.
        pub flaky: BTreeSet<String>,
        /// What its Candidates lack of the work on it.
        pub left_out: Vec<LeftOut>,
        pub workspace: Vec<String>,
    }

    pub struct Dispatched {
        /// The item or review.
        pub id: String,
        pub status: String,
        /// Empty if it starts later, or not at all.
        pub runs: Vec<RunId>,
    }

    pub struct RunLine {
        pub id: RunId,
        /// `queued`, `running`, `parked`, `completed` or `failed`.
        pub status: String,
        #[serde(flatten)]
        pub duty: Duty,
        pub part: RunPart,
        /// Its name under `agents`.
        pub agent: String,
        pub model: String,
        /// The call that its agent is making, or why it failed.
        pub detail: Option<String>,
        pub started_at: Option<Timestamp>,
        pub ended_at: Option<Timestamp>,
    }

    pub struct RunView {
        #[serde(flatten)]
        pub run: Cited<Run>,
        /// What its dispatch froze.
        pub frozen: Option<Assignment>,
        pub candidate: Option<CandidateId>,
        /// Those that ran on what a lane has made.
        pub checks: Vec<CheckResult>,
        pub workspace: Vec<String>,
    }

    /// The lanes of an item or a review, side by side.
    pub struct LanesView {
        /// The item or review.
        pub id: String,
        /// The oldest first. Those that were started together have the same `part.group`.
        pub lanes: Vec<LaneView>,
        /// Each has its sources in `part`.
        pub syntheses: Vec<RunLine>,
    }

    /// A lane, by its latest Run. `task diff --run` gives its changes.
    pub struct LaneView {
        #[serde(flatten)]
        pub run: RunLine,
        /// The lane's or its review's id, by which messages and sessions name it.
        pub name: Actor,
        /// Its name under `roles`.
        pub configured_role: String,
        /// Its Runs that failed before this one.
        pub earlier_runs: Vec<RunId>,
        /// A lane of work has it once it has ended.
        pub made: Option<LaneChanges>,
        /// `None` if the checks have not run, or there are none.
        pub passed: Option<bool>,
        pub checks: Vec<CheckResult>,
        /// A review's, which is only advice.
        pub verdict: Option<Verdict>,
        /// Of all its Runs.
        pub spend: Spend,
        pub report: Option<String>,
        pub workspace: Vec<String>,
    }

    pub struct ReviewView {
        #[serde(flatten)]
        pub review: Review,
        /// The Reviewer's report.
        pub findings: Option<String>,
        pub part: RunPart,
        /// Its own, or for a lane the latest of each lane of its group.
        pub runs: Vec<RunId>,
    }

    pub struct IntegrationView {
        #[serde(flatten)]
        pub integration: Integration,
        pub results: Vec<CheckResult>,
        /// Where it can be mended, if it is stuck.
        pub workspace: Vec<String>,
    }

    pub struct RoleView {
        /// Its name.
        pub id: String,
        /// What it would run on now.
        pub agent: Option<RoleAgent>,
        /// Why it has no agent.
        pub error: Option<tenon_types::Fault>,
        pub sessions: Vec<RoleSessionId>,
    }

    pub struct SessionView {
        #[serde(flatten)]
        pub session: RoleSession,
        /// Where it works, while that exists.
        pub workspace: Vec<String>,
        /// Those whose files it may change there.
        pub writable_projects: Vec<ProjectName>,
    }

    pub struct MessageView {
        #[serde(flatten)]
        pub message: Cited<Message>,
        /// For the result of a Run, all that its agent has reported.
        pub report: Option<String>,
        /// Why that Run failed.
        pub failure: Option<tenon_types::Fault>,
    }

    pub struct WakeView {
        #[serde(flatten)]
        pub wake: Wake,
        /// What the Leader is told, without the task's context.
        pub text: String,
    }

    pub struct GrantView {
        pub status: GrantStatus,
        pub used: u32,
        #[serde(flatten)]
        pub grant: ReleaseGrant,
    }

    /// A pull request that could be made.
    pub struct ReleaseTarget {
        pub project: ProjectName,
        pub repository: Repository,
        pub commit: tenon_types::CommitId,
        pub branch: String,
        pub base: String,
        pub title: String,
        pub body: String,
        /// The task started from a commit that the remote is not known to have, so a push publishes that too.
        pub has_earlier_commits: bool,
        /// The one that is already open for the branch.
        pub open: Option<tenon_tasks::PullRequest>,
    }

    pub struct ControllerStatus {
        pub running: bool,
        pub pid: Option<u32>,
    }
}

impl<T> FromIterator<T> for Page<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self { items: items.into_iter().collect(), next_cursor: None }
    }
}

impl TaskView {
    /// Whether it asks something of the user, or cannot go on without them though they have not paused it.
    pub fn calls_for_user(&self) -> bool {
        let asks = !self.questions.is_empty();
        match &self.task.state {
            TaskState::Draft => asks || self.proposal.is_some() || self.outlook.needs_user,
            TaskState::Active => asks || self.outlook.needs_user,
            TaskState::Paused { pause } => asks || *pause != Pause::User,
            TaskState::Completed { .. } if let Some(watch) = &self.watch => watch.calls_for_user(&self.task),
            TaskState::Completed { delivery: None | Some(Delivered::Failed { .. }), .. } => {
                self.outlook.needs_user && !self.task.is_answered()
            }
            _ => self.release.as_ref().is_some_and(|it| matches!(it.state, WorkflowState::Stopped { .. })),
        }
    }
}

impl RunLine {
    /// What tells it from a lane beside it: an outside agent's name, or the model of Tenon's own.
    pub fn agent_label(&self) -> &str {
        if self.agent == "native" { &self.model } else { &self.agent }
    }
}
