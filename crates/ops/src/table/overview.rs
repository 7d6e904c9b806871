use serde::{Deserialize, Serialize};
use tenon_tasks::{Checks, ItemId, TaskId};

use crate::spec::operations;
use crate::{Page, ReviewView};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Revision {
    /// Differs whenever anything that is shown of the task, or of any task, does.
    pub revision: u64,
}

operations! {
    OverviewOperations;

    /// Give a number that changes with a task, or wait until it has changed
    "task watch" as task_watch: Read for []
    TaskWatch(
        /// Such as task-1 [default: any]
        task: Option<TaskId>,
    ) [
        /// Wait until the number is another than this, which an earlier call gave
        #[arg(value_name = "REVISION")]
        changed_since: Option<u64>,
    ] -> Revision;

    /// Show how the checks did on the task's latest commit
    "task checks" as task_checks: Read for []
    TaskChecks(task: TaskId) -> Page<Checks>;

    /// List the reviews of the whole task, or of an item's Candidates
    "task review list" as review_list: Read for []
    ReviewList(task: TaskId) [
        /// Those of this one
        item: Option<ItemId>,
    ] -> Page<ReviewView>;
}
