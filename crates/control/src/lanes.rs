//! Measuring what a lane has made.

use tenon_tasks::{Board, LaneChanges, Run, RunId};
use tenon_types::CancellationToken;

use crate::task::LoadedTask;
use crate::{Result, checks};

/// Saves a lane's workspace, counts its changes and checks them. `None` if that was stopped.
pub(crate) async fn measure(task: &LoadedTask, id: RunId, cancel: &CancellationToken) -> Option<LaneChanges> {
    let board = task.board();
    let run = board.runs.get(id).ok()?;
    let commits = board.assignment_of(run).ok()?.bases.clone();
    let mut made = LaneChanges { commits, files: 0, added: 0, removed: 0, checks: None, error: None };
    task.store.update_activity(|activity| activity.measuring.push(id));
    made.error = count_and_check(task, &board, run, &mut made, cancel).await.err();
    task.store.update_activity(|activity| activity.measuring.retain(|&other| other != id));
    (made.error.is_none() || !cancel.is_cancelled()).then_some(made)
}

async fn count_and_check(
    task: &LoadedTask,
    board: &Board,
    run: &Run,
    made: &mut LaneChanges,
    cancel: &CancellationToken,
) -> Result {
    let assignment = board.assignment_of(run)?;
    if run.started_at.is_none() {
        return Ok(());
    }
    task.workspaces.open(run.duty.seat().workspace(), &assignment.bases).await?;
    made.commits = task.workspaces.save_work(run, assignment).await?.commits;
    for (project, commit) in task.store.projects_at(&made.commits) {
        let Some(base) = assignment.bases.get(&project.name) else { continue };
        for file in task.services.repo(&project).diffstat(base, &commit).await? {
            let (added, removed) = file.lines.unwrap_or_default();
            made.files += 1;
            made.added += added;
            made.removed += removed;
        }
    }
    if made.files > 0 && board.is_worth_checking(run) {
        let _entered = task.merges.enter(cancel).await?;
        // An item may cover only some of the projects.
        let all = task.board().task().heads().into_iter().chain(made.commits.clone()).collect();
        made.checks = Some(checks::run(&task.workspaces, &all, cancel).await?);
    }
    Ok(())
}

/// For a lane whose Run ended without that, as by a cancel.
pub(crate) async fn measure_ended(task: &LoadedTask, id: RunId, cancel: &CancellationToken) -> Result {
    let Some(made) = measure(task, id, cancel).await else { return Ok(()) };
    task.store.record(|board| board.record_lane_changes(id, made)).await
}

/// Waits until the changes of those of these Runs that are ended lanes are on record.
pub(crate) async fn wait_until_measured(task: &LoadedTask, runs: &[RunId]) {
    task.store.wait_for(|board, _| board.lanes_to_measure().all(|run| !runs.contains(&run.id))).await;
}
