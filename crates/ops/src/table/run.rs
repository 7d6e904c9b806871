use tenon_tasks::{Actor, CandidateId, ReviewId, RoleSession, RunId, TaskId, Verdict};

use crate::spec::operations;
use crate::{Dispatched, Document, LanesView, Page, ReviewView, RoleView, RunLine, RunView, SessionView};

operations! {
    RunOperations;

    /// List a task's Runs
    "task run list" as run_list: Read for []
    RunList(task: TaskId) -> Page<RunLine>;

    /// Show a Run with its whole report
    "task run show" as run_show: Read for [Leader]
    RunShow(id: RunId) -> RunView;

    /// Show what a Run's agent said and did
    "task run log" as run_log: Read for [Leader]
    RunLog(id: RunId) -> Document;

    /// Wait until a Run has ended, and show it
    "task run wait" as run_wait: Read for []
    RunWait(id: RunId) [
        /// Fail after this long
        #[arg(value_name = "SECONDS")]
        timeout: Option<f64>,
    ] -> RunView;

    /// Start a failed Run afresh, in its workspace
    "task run retry" as run_retry: Change for [Leader]
    RunRetry(id: RunId) -> Dispatched;

    /// Stop a Run; its work stays in its workspace
    "task run cancel" as run_cancel: Change for [Leader]
    RunCancel(id: RunId) -> RunView;

    /// Have a Reviewer read the task's changes, or one Candidate
    "task review request" as review_request: Change for [Leader]
    ReviewRequest(task: TaskId) [
        /// Only this Candidate
        candidate: Option<CandidateId>,
        #[arg(help = "Have 2 to 8 read it separately, for a synthesis")]
        #[arg(value_name = "N")]
        lanes: Option<u8>,
        /// The same, with a configured role for each lane
        #[arg(value_name = "ROLE")]
        lane_role: Vec<String>,
        /// Ended lanes to synthesize
        #[arg(num_args = 1.., value_name = "RUN", conflicts_with_all = ["candidate", "lanes", "lane_role"])]
        source_run: Vec<RunId>,
        /// A configured role other than reviewer
        role: Option<String>,
    ] -> ReviewView;

    /// Compare the lanes that a review is one of: agent, verdict, cost and findings
    "task review lanes" as review_lanes: Read for []
    ReviewLanes(id: ReviewId) -> LanesView;

    /// Give the review's verdict
    "task review verdict" as review_verdict: Change for [Reviewer]
    ReviewVerdict(id: ReviewId) {
        /// approve or request-changes
        verdict: Verdict,
    } [
        /// The review's report: all findings, or that there are none
        findings: Option<String>,
    ] -> ReviewView;

    /// Show a review with its verdict and report
    "task review show" as review_show: Read for []
    ReviewShow(id: ReviewId) -> ReviewView;

    /// List the roles, each with its agent and sessions
    "task role list" as role_list: Read for []
    RoleList(task: TaskId) -> Page<RoleView>;

    /// Show a role's session, its workspace and the projects that it may change
    "task role session inspect" as session_inspect: Read for []
    SessionInspect(
        task: TaskId,
        /// leader, or the id of an item, a lane or a review
        #[arg(default_value = "leader")]
        role: Actor,
    ) -> SessionView;

    /// Give a role a fresh session that starts from the task's records, and revoke the old one
    "task role session new" as session_new: Change for []
    SessionNew(
        task: TaskId,
        /// leader, or the id of an item, a lane or a review
        #[arg(default_value = "leader")]
        role: Actor,
    ) {
        /// Why, for the log
        reason: String,
    } -> RoleSession;
}
