//! What the scheduler starts. A job records how it ended; a cancelled one starts again if it is wanted.

mod launch;
mod leader;
mod run;

use std::sync::Arc;

use tenon_tasks::{EventKind, Pause, WorkspaceId};
use tenon_types::CancellationToken;
use tenon_types::log::warn;

use crate::activity::JobKind;
use crate::task::LoadedTask;
use crate::tasks::LoadedTasks;
use crate::{Result, completion, delivery, lanes, release};

/// An error means that the outcome could not be recorded, so trying again at once would be in vain.
pub(crate) async fn run(
    tasks: Arc<LoadedTasks>,
    task: Arc<LoadedTask>,
    kind: JobKind,
    cancel: CancellationToken,
) -> Result {
    let outcome = match kind {
        JobKind::CheckBase => task.merges.enter(&cancel).await.map(drop),
        JobKind::Lead(wake) => match leader::lead(&tasks, &task, wake, &cancel).await {
            Err(fault) if !cancel.is_cancelled() => {
                warn!("{wake} has failed: {}", fault.message);
                task.store.record(|board| board.fail_leader(fault)).await
            }
            _ => Ok(()),
        },
        JobKind::Complete => return completion::after_review(&tasks, &task, &cancel).await,
        JobKind::Run { run, turn, .. } => run::take_turn(&tasks, &task, run, turn, &cancel).await,
        JobKind::MeasureLane(run, _) => return lanes::measure_ended(&task, run, &cancel).await,
        JobKind::Remove(workspace) => return remove(&task, workspace).await,
        JobKind::Release(workflow) => return release::run(&task, workflow, &cancel).await,
        JobKind::Watch(watch) => return release::watch::run(&task, watch, &cancel).await,
        JobKind::Deliver => return delivery::deliver_and_record(&task).await,
    };
    match outcome {
        Err(error) if !cancel.is_cancelled() => {
            warn!("{}: {kind:?} pauses the task: {}", task.id, error.message);
            task.store.note(|board| board.halt(Pause::Failure { error })).await
        }
        _ => Ok(()),
    }
}

async fn remove(task: &LoadedTask, workspace: WorkspaceId) -> Result {
    if matches!(workspace, WorkspaceId::Main | WorkspaceId::Resolve) {
        task.close_leader().await;
    }
    let is_shared = matches!(workspace, WorkspaceId::Main | WorkspaceId::Resolve | WorkspaceId::Integration);
    let _entered = if is_shared { Some(task.merges.lock.lock().await) } else { None };
    let _alone = if is_shared { Some(task.workspaces.main.lock().await) } else { None };
    if !task.board().spare_workspaces().any(|spare| spare == workspace) {
        return Ok(());
    }
    let removed = task.workspaces.remove(workspace).await;
    if let Err(fault) = &removed {
        let name = workspace.name();
        let words = format!("The workspace {name} is kept, because it could not be cleaned up: {fault}");
        task.store.note(|board| board.log(EventKind::Workspace, task.id, words)).await?;
    }
    removed
}
