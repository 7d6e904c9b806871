use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tenon_tasks::{CandidateId, ProjectName, ReviewRule, RunId, TaskId};

use crate::spec::operations;
use crate::{Bulletins, Document, Events, Page, SyncView, TaskLine, TaskView, UsageView};

/// What `task start` and `task create` both take.
#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TaskOptions {
    /// Have no Leader agent, and do its job yourself
    #[arg(long)]
    pub manual: bool,
    /// Start from the checkout as it is, with its uncommitted changes
    #[arg(long)]
    pub include_dirty: bool,
    /// The branch or commit to start from [default: the current branch]
    #[arg(long, value_name = "REF", conflicts_with = "include_dirty")]
    pub base: Option<String>,
    /// Let the agents' commands and the checks use the network
    #[arg(long)]
    pub allow_network: bool,
    /// Run commands unconfined, for use inside a container
    #[arg(long)]
    pub no_sandbox: bool,
    #[command(flatten)]
    #[serde(flatten)]
    pub settings: TaskSettings,
    /// The model of every role that names none, as PROVIDER/NAME
    #[arg(long, value_name = "NAME", help_heading = "Configuration")]
    pub model: Option<String>,
    /// How much it reasons: low, medium, high, …
    #[arg(long, value_name = "LEVEL", help_heading = "Configuration")]
    pub effort: Option<String>,
    /// chat-completions, responses or messages
    #[arg(long, value_name = "API", help_heading = "Configuration", hide_short_help = true)]
    pub adapter: Option<String>,
    /// The API's full URL
    #[arg(long, value_name = "URL", help_heading = "Configuration", hide_short_help = true)]
    pub endpoint: Option<String>,
    /// Where the key is: env:NAME, file:PATH or anonymous
    #[arg(long, value_name = "REF", help_heading = "Configuration", hide_short_help = true)]
    pub credential_ref: Option<String>,
    /// Allow plain HTTP to an endpoint on another machine
    #[arg(long, help_heading = "Configuration", hide_short_help = true)]
    pub allow_http: bool,
}

/// What can also be changed later.
#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TaskSettings {
    /// The agent of every role, or of one: native, codex, claude, opencode or one of `agents` (repeatable)
    #[arg(long, value_name = "[ROLE=]NAME[:MODEL]")]
    pub agent: Vec<String>,
    /// When work is reviewed: final, always or leader [default: final]
    #[arg(long, value_name = "RULE")]
    pub review: Option<ReviewRule>,
    /// Tokens for the whole task, without cache reads [default: 5000000]
    #[arg(long, value_name = "N")]
    pub max_tokens: Option<u64>,
    /// Cost for the whole task; needs prices
    #[arg(long, value_name = "AMOUNT")]
    pub max_cost: Option<f64>,
    /// Runs for each item [default: 3]
    #[arg(long, value_name = "N")]
    pub max_attempts: Option<u32>,
    /// Its Workers leave the queue before those of a lower one [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub priority: Option<i32>,
    /// A label to list it by (repeatable)
    #[arg(long)]
    pub tag: Vec<String>,
    /// A command that must pass on every merge, in place of the project's (repeatable)
    #[arg(long, value_name = "CMD")]
    pub check: Vec<String>,
    /// A command that makes a new workspace ready; it has the network
    #[arg(long, value_name = "CMD")]
    pub setup: Option<String>,
    /// Ignored files to copy into workspaces, such as .env (repeatable)
    #[arg(long, value_name = "GLOB")]
    pub copy: Vec<String>,
    /// Let commands and checks have this variable although it is a secret (repeatable)
    #[arg(long, value_name = "NAME")]
    pub pass_env: Vec<String>,
}

operations! {
    TaskOperations;

    /// Have a team reach a goal in this repository, and deliver it as a branch
    "task start" as task_start: Change for [Operator]
    TaskStart(
        /// What is to be achieved; it becomes the Brief
        goal: String,
        #[command(flatten)]
        #[serde(flatten)]
        options: TaskOptions,
    ) [
        /// One line that names it [default: the goal's first line]
        title: Option<String>,
        /// Any folder of the repository [default: here]
        path: Option<PathBuf>,
        /// The project's name, if it is new [default: the folder's]
        name: Option<ProjectName>,
        /// Have the Leader only plan, until you approve its plan
        #[arg(conflicts_with = "manual")]
        plan: bool,
    ] -> TaskView;

    /// Create a draft
    "task create" as task_create: Change for []
    TaskCreate(
        #[command(flatten)]
        #[serde(flatten)]
        options: TaskOptions,
    ) {
        /// A project that it works on (repeatable)
        #[arg(required = true, value_name = "NAME")]
        project: Vec<ProjectName>,
        /// One line that names it
        title: String,
    } [
        /// What is to be achieved [default: the title]
        brief: Option<String>,
    ] -> TaskView;

    /// Start a draft
    "task activate" as task_activate: Change for [Operator]
    TaskActivate(task: TaskId) -> TaskView;

    /// List tasks, the newest first
    "task list" as task_list: Read for [Operator]
    TaskList() [
        /// Only those that are draft, active, paused, completed, cancelled or archived [default: all but archived]
        status: Option<String>,
        /// Only those of this project
        project: Option<ProjectName>,
        /// Only those with this label
        tag: Option<String>,
        /// How many, from 1 to 100 [default: 20]
        limit: Option<u8>,
        /// Go on where an earlier page ended
        cursor: Option<String>,
    ] -> Page<TaskLine>;

    /// Show a task, what it waits for and what to do next
    "task show" as task_show: Read for [Operator]
    TaskShow(task: TaskId) -> TaskView;

    /// Show a task's log
    "task events" as task_events: Read for []
    TaskEvents(task: TaskId) [
        /// Go on where an earlier page ended: the number of its last event
        cursor: Option<u32>,
        /// How many, from 1 to 1000 [default: 200]
        limit: Option<u16>,
        /// Wait until the task differs from this revision, which an earlier call gave
        #[arg(hide = true)]
        changed_since: Option<u64>,
    ] -> Events;

    /// Show the questions and outcomes of all tasks
    "task news" as task_news: Read for [Operator]
    TaskNews() [
        /// Only those after the cursor that an earlier call gave
        cursor: Option<u32>,
        /// No outcomes before this time [default: without a cursor, a day ago]
        #[arg(value_name = "TIME")]
        since: Option<String>,
        /// Wait until there is some
        wait: bool,
    ] -> Bulletins;

    /// Show the Brief, items, results and decisions
    "task context" as task_context: Read for [Operator, Leader]
    TaskContext(task: TaskId) -> Document;

    /// Show tokens and cost, by role session
    "task usage" as task_usage: Read for []
    TaskUsage(task: TaskId) -> UsageView;

    /// Show what the task has changed, or one Candidate
    "task diff" as task_diff: Read for [Operator, Leader]
    TaskDiff(task: TaskId) [
        /// Only this Candidate
        candidate: Option<CandidateId>,
        #[arg(help = "Only what this Run made, such as a lane's")]
        #[arg(conflicts_with = "candidate")]
        run: Option<RunId>,
    ] -> Document;

    /// Change a task; a raised budget lets it go on
    "task update" as task_update: Change for [Operator]
    TaskUpdate(
        task: TaskId,
        #[command(flatten)]
        #[serde(flatten)]
        settings: TaskSettings,
    ) [
        /// Replaces the title
        title: Option<String>,
        /// Replaces the Brief; the Leader is told
        brief: Option<String>,
        /// Give its commands and checks the network, from each agent's next turn on
        allow_network: bool,
    ] -> TaskView;

    /// Stop its agents; they go on from there when it is resumed
    "task pause" as task_pause: Change for [Operator]
    TaskPause(task: TaskId) -> TaskView;

    /// Let a paused task go on
    "task resume" as task_resume: Change for [Operator]
    TaskResume(task: TaskId) -> TaskView;

    /// Finish the task, if its checks and review pass
    "task complete" as task_complete: Change for [Leader], "It starts one that is due."
    TaskComplete(task: TaskId) [
        /// For the user
        #[arg(help = "What was done, for the user")]
        summary: Option<String>,
        /// Instead, if the task only asked a question and changed nothing
        #[arg(conflicts_with_all = ["summary", "override"])]
        answer: Option<String>,
        /// Why to go on without approval
        #[arg(value_name = "REASON")]
        r#override: Option<String>,
        /// Message for your own edits
        #[arg(help = "The commit message for the latest work in the main workspace", value_name = "TEXT")]
        commit_message: Option<String>,
    ] -> TaskView;

    /// Take in the base branch's new commits
    "task sync" as task_sync: Change for [Operator, Leader]
    TaskSync(task: TaskId) [
        /// Move the task's commits onto this branch, and follow it from now on
        #[arg(value_name = "REF")]
        base: Option<String>,
    ] -> SyncView;

    /// Create a completed task's branch in your repository
    "task deliver" as task_deliver: Change for []
    TaskDeliver(task: TaskId) [
        /// Also merge it into your current branch, if the checks pass on the result
        merge: bool,
        /// Make one commit of it
        squash: bool,
        /// Another name for it than tenon/TASK
        branch: Option<String>,
    ] -> SyncView;

    /// End a task; its work stays in Tenon's repository
    "task cancel" as task_cancel: Change for [Operator]
    TaskCancel(task: TaskId) -> TaskView;

    /// Make a completed or cancelled task active again
    "task reopen" as task_reopen: Change for [Operator]
    TaskReopen(task: TaskId) -> TaskView;

    /// Put a completed or cancelled task away for good
    "task archive" as task_archive: Change for []
    TaskArchive(task: TaskId) -> TaskView;
}
