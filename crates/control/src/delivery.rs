//! Handing a task's commits to the user's repositories.

use tenon_git::Checkout;
use tenon_tasks::Delivered;

use crate::Result;
use crate::task::LoadedTask;

/// Creates the task's branch in each of the user's repositories, and gives its name.
pub(crate) async fn deliver(task: &LoadedTask, name: Option<String>) -> Result<String> {
    let branch = name.unwrap_or_else(|| format!("tenon/{}", task.id));
    for project in &task.board().task().plan.projects {
        let checkout = Checkout::find(&task.services.project_of(project)?.path).await?;
        checkout.deliver(&task.services.repo(project), &project.head, &branch).await.map_err(|fault| {
            if fault.code == tenon_git::code::BRANCH_EXISTS {
                fault.hint(format!("Name another with `tenon task deliver {} --branch NAME`.", task.id))
            } else {
                fault
            }
        })?;
    }
    Ok(branch)
}

/// For a task that delivers itself once it is completed.
pub(crate) async fn deliver_and_record(task: &LoadedTask) -> Result {
    let outcome = match deliver(task, None).await {
        Ok(branch) => Delivered::Delivered { branch, merged: false },
        Err(error) => Delivered::Failed { error },
    };
    task.store
        .record(|board| if board.wants_delivery() { board.record_delivery(outcome) } else { Ok(()) })
        .await
}
