//! Handing a task's commits to the user's repositories.

use tenon_git::code::BRANCH_EXISTS;
use tenon_tasks::Delivered;

use crate::Result;
use crate::task::LoadedTask;

/// Creates the branch in each of the user's repositories.
pub(crate) async fn deliver(task: &LoadedTask, branch: &str) -> Result {
    for project in &task.board().task().plan.projects {
        let checkout = task.services.checkout(project).await?;
        match checkout.deliver(&task.services.repo(project), &project.head, branch).await {
            Err(fault) if fault.code == BRANCH_EXISTS => {
                let hint = format!("Name another with `tenon task deliver {} --branch NAME`.", task.id);
                return Err(fault.hint(hint));
            }
            delivered => delivered?,
        }
    }
    Ok(())
}

/// For a task that delivers itself once it is completed.
pub(crate) async fn deliver_and_record(task: &LoadedTask) -> Result {
    let branch = task.board().task().branch();
    let outcome = match deliver(task, &branch).await {
        Ok(()) => Delivered::Delivered { branch, merged: false },
        Err(error) => Delivered::Failed { error },
    };
    task.store
        .record(|board| if board.wants_delivery() { board.record_delivery(outcome) } else { Ok(()) })
        .await
}
