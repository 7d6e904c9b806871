//! What the scheduler starts. A job records how it ended; one that is cancelled leaves its want for the next.

mod leader;
mod run;

use std::sync::Arc;

use tenon_git::Checkout;
use tenon_tasks::{Delivered, EventKind, Pause, Workspace};
use tenon_types::CancellationToken;

use crate::Result;
use crate::desk::Desk;
use crate::schedule::Want;

/// An error means that the outcome could not be recorded, so trying again at once would be in vain.
pub(crate) async fn run(desk: Arc<Desk>, want: Want, cancel: CancellationToken) -> Result {
    let outcome = match want {
        Want::Baseline => desk.take_turn(&cancel).await.map(drop),
        Want::Lead(wake) => match leader::lead(&desk, wake, &cancel).await {
            Err(fault) if !cancel.is_cancelled() => desk.record(|board| board.fail_leader(fault)).await,
            _ => Ok(()),
        },
        Want::Run { run, turn, .. } => run::take_turn(&desk, run, turn, &cancel).await,
        Want::Weigh(run) => return desk.weigh_ended(run, &cancel).await,
        Want::Tidy(workspace) => return tidy(&desk, workspace).await,
        Want::Release(workflow) => return desk.release(workflow, &cancel).await,
        Want::Deliver => {
            let outcome = desk.deliver(None).await.map_or_else(
                |error| Delivered::Failed { error },
                |branch| Delivered::Delivered { branch, merged: false },
            );
            return desk
                .record(|board| if board.wants_delivery() { board.record_delivery(outcome) } else { Ok(()) })
                .await;
        }
    };
    match outcome {
        Err(error) if !cancel.is_cancelled() => desk.note(|board| board.halt(Pause::Failure { error })).await,
        _ => Ok(()),
    }
}

async fn tidy(desk: &Desk, workspace: Workspace) -> Result {
    if matches!(workspace, Workspace::Main | Workspace::Resolve) {
        desk.dismiss_leader().await;
    }
    let is_shared = matches!(workspace, Workspace::Main | Workspace::Resolve | Workspace::Integration);
    let _locks = if is_shared { Some((desk.merging.lock().await, desk.main.lock().await)) } else { None };
    if !desk.board().spare_workspaces().any(|spare| spare == workspace) {
        return Ok(());
    }
    let removed = desk.remove(workspace).await;
    if let Err(fault) = &removed {
        let words = format!(
            "The workspace {} is kept, because it could not be cleaned up: {fault}",
            workspace.name()
        );
        desk.note(|board| board.log(EventKind::Workspace, desk.id, words)).await?;
    }
    removed
}

impl Desk {
    /// Creates the task's branch in each of the user's repositories, and gives its name.
    pub async fn deliver(&self, name: Option<String>) -> Result<String> {
        let branch = name.unwrap_or_else(|| format!("tenon/{}", self.id));
        for project in &self.board().task().plan.projects {
            let checkout = Checkout::find(&self.hub.project_of(project)?.path).await?;
            checkout.deliver(&self.hub.repo(project), &project.head, &branch).await.map_err(|fault| {
                match fault.code == tenon_git::code::BRANCH_EXISTS {
                    true => fault
                        .hint(format!("Name another with `tenon task deliver {} --branch NAME`.", self.id)),
                    false => fault,
                }
            })?;
        }
        Ok(branch)
    }
}
