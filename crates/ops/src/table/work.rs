use tenon_tasks::{CandidateId, IntegrationId, ItemId, ProjectName, RunId, TaskId};

use crate::spec::operations;
use crate::{Dispatched, IntegrationView, ItemLine, ItemView, LanesView, Page};

operations! {
    WorkOperations;

    /// Create an item that can be accepted by itself
    "task work create" as work_create: Change for [Leader]
    WorkCreate(task: TaskId) {
        /// One line
        title: String,
        /// The outcome wanted. The Worker sees nothing else of the task
        objective: String,
    } [
        /// Its acceptance criteria
        #[arg(value_name = "TEXT")]
        accept: Vec<String>,
        /// Items to be accepted first
        #[arg(value_name = "ITEM")]
        after: Vec<ItemId>,
        /// The projects that it may change; by default all
        project: Vec<ProjectName>,
    ] -> ItemView;

    /// Start a Worker on an item
    "task work dispatch" as work_dispatch: Change for [Leader]
    WorkDispatch(id: ItemId) [
        /// A configured role other than worker
        role: Option<String>,
        /// Further instructions
        input: Option<String>,
        /// contextRefs of records to hand over
        #[arg(value_name = "REF")]
        context_ref: Vec<String>,
        #[arg(help = "Start once its dependencies are accepted")]
        when_ready: bool,
        /// 2 to 8 Workers try it
        #[arg(value_name = "N")]
        lanes: Option<u8>,
        /// The same, with a configured role for each lane
        #[arg(value_name = "ROLE")]
        lane_role: Vec<String>,
        /// Message for your own edits
        #[arg(help = "The commit message for the latest work in the main workspace", value_name = "TEXT")]
        commit_message: Option<String>,
    ] -> Dispatched;

    /// Compare an item's lanes: agent, changes, checks, cost and report
    "task work lanes" as work_lanes: Read for []
    WorkLanes(id: ItemId) -> LanesView;

    /// Have an item's Candidate made from its lanes
    "task work synthesize" as work_synthesize: Change for [Leader]
    WorkSynthesize(id: ItemId) {
        #[arg(help = "Ended Runs of its lanes, failed ones too, the best first")]
        #[arg(required = true, num_args = 1.., value_name = "RUN")]
        source_run: Vec<RunId>,
    } [
        /// A configured role
        role: Option<String>,
        /// Further instructions
        input: Option<String>,
    ] -> Dispatched;

    /// List a task's items
    "task work list" as work_list: Read for []
    WorkList(task: TaskId) -> Page<ItemLine>;

    /// Show an item with its Runs and Candidates
    "task work show" as work_show: Read for [Leader]
    WorkShow(id: ItemId) -> ItemView;

    /// Change an open item, for its next dispatch
    "task work edit" as work_edit: Change for [Leader]
    WorkEdit(id: ItemId) [
        /// Replaces the title
        title: Option<String>,
        /// Replaces the objective
        objective: Option<String>,
        /// Replaces the criteria
        #[arg(num_args = 0..=1, value_name = "TEXT")]
        accept: Option<Vec<String>>,
        /// Replaces the dependencies
        #[arg(num_args = 0..=1, value_name = "ITEM")]
        after: Option<Vec<ItemId>>,
        /// Refuse at another
        #[arg(help = "Refuse unless the item is at this revision")]
        expected_revision: Option<u32>,
    ] -> ItemView;

    /// Make the main workspace, as it is, an item's Candidate
    "task work submit" as work_submit: Change for [Leader]
    WorkSubmit(id: ItemId) [
        /// What was done
        summary: Option<String>,
        /// For its commit
        #[arg(help = "The message of its commit [default: the item's title]", value_name = "TEXT")]
        commit_message: Option<String>,
    ] -> ItemView;

    /// Merge and accept an item's Candidate, if the checks pass
    "task work accept" as work_accept: Change for [Leader]
    WorkAccept(id: ItemId) [
        /// An earlier one
        #[arg(help = "An earlier Candidate [default: the current one]")]
        candidate: Option<CandidateId>,
        /// Why to go on without approval
        #[arg(value_name = "REASON")]
        r#override: Option<String>,
        /// Message for your own edits
        #[arg(help = "The commit message for the latest work in the main workspace", value_name = "TEXT")]
        commit_message: Option<String>,
    ] -> ItemView;

    /// Send a Candidate back to its Worker, with the task's new head merged in
    "task work reject" as work_reject: Change for [Leader], "Its conflict or failed check goes too."
    WorkReject(id: ItemId) {
        /// What must change
        reason: String,
    } -> Dispatched;

    /// Open an accepted item again; its changes stay
    "task work withdraw" as work_withdraw: Change for [Leader]
    WorkWithdraw(id: ItemId) -> ItemView;

    /// Drop an open item for good
    "task work retire" as work_retire: Change for [Leader]
    WorkRetire(id: ItemId) [
        /// Undo its merges
        #[arg(conflicts_with = "keep")]
        revert: bool,
        /// Leave them
        keep: bool,
    ] -> ItemView;

    /// Merge an item's Candidate if the checks pass, without accepting it
    "task integration start" as integration_start: Change for []
    IntegrationStart(
        /// The item, such as task-1/work-2
        id: ItemId,
    ) [
        /// An earlier one
        #[arg(help = "An earlier Candidate [default: the current one]")]
        candidate: Option<CandidateId>,
    ] -> IntegrationView;

    /// Go on with a stuck merge that was mended
    "task integration continue" as integration_continue: Change for [Leader], "Then accept its item, if any."
    IntegrationContinue(id: IntegrationId) -> IntegrationView;

    /// Give a merge up; one that Git has already made counts as committed
    "task integration abort" as integration_abort: Change for []
    IntegrationAbort(id: IntegrationId) -> IntegrationView;

    /// Show a merge with its checks' results
    "task integration show" as integration_show: Read for [Leader]
    IntegrationShow(id: IntegrationId) -> IntegrationView;
}
