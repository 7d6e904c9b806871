//! One turn of a Worker or a Reviewer.

use std::sync::Arc;

use tenon_git::Merged;
use tenon_git::code::DISK_FULL;
use tenon_store::{STORE_LOCKED, STORE_UNAVAILABLE};
use tenon_tasks::{
    Assignment, Board, Commits, ReviewRule, Run, RunId, RunPart, TurnEnding, WorkspaceId, refuse,
};
use tenon_types::log::{OrWarn, warn};
use tenon_types::{CancellationToken, Code, TurnId};

use super::launch::launch;
use crate::errors::list_paths;
use crate::roles::ResolvedRole;
use crate::task::LoadedTask;
use crate::tasks::LoadedTasks;
use crate::workspace::branch;
use crate::{Result, lanes, prompts};

/// Another attempt would meet these too.
const OF_THE_MACHINE: &[Code] =
    &[Code::OUT_OF_RESOURCES, Code::RECORDING_FAILED, STORE_LOCKED, STORE_UNAVAILABLE, DISK_FULL];

/// An error is not the Run's fault, such as a key that is missing: it pauses the task and keeps the Run.
pub(super) async fn take_turn(
    tasks: &Arc<LoadedTasks>,
    task: &LoadedTask,
    id: RunId,
    number: u32,
    cancel: &CancellationToken,
) -> Result {
    let resolved = task.config.resolve(&task.board().runs.get(id)?.agent.role).await?;
    let started = task.store.record(|board| {
        let run = board.runs.get(id)?;
        let is_wanted = board.task().require_active().is_ok() && run.is_active() && run.turn.number == number;
        // The configuration may name another agent by now, which starts with a turn of its own.
        if !is_wanted || board.switch_agent(run.duty.seat(), &resolved.agent)? {
            return Ok(None);
        }
        board.start_run(id).and_then(|()| board.runs.get(id).cloned().map(Some))
    });
    let Some(run) = started.await? else { return Ok(()) };
    let ending = match work(tasks, task, &run, resolved, cancel).await {
        Ok(Some(ending)) => ending,
        Err(failure) if !cancel.is_cancelled() => {
            warn!("{id} has failed: {}", failure.message);
            TurnEnding::Failed { failure, output: None }
        }
        Ok(None) | Err(_) => return Ok(()),
    };
    if let TurnEnding::Failed { failure, .. } = &ending
        && OF_THE_MACHINE.contains(&failure.code)
    {
        return Err(failure.clone());
    }
    let reviewer = match task.board().task().plan.review {
        // If there is none, the acceptance says why.
        ReviewRule::Always => task.config.agent("reviewer").await.ok(),
        _ => None,
    };
    // So that the Leader gets a lane's report and its checks together.
    let made = match ending {
        TurnEnding::Reported { .. } | TurnEnding::Failed { .. } if run.lane().is_some() => {
            lanes::measure(task, id, cancel).await
        }
        _ => None,
    };
    let end = |board: &mut Board| {
        board.end_turn(id, number, ending, reviewer.as_ref())?;
        made.map_or(Ok(()), |made| board.record_lane_changes(id, made))?;
        board.start_pending_wake()
    };
    task.store.record(end).await
}

/// `None` if the turn was interrupted.
async fn work(
    tasks: &Arc<LoadedTasks>,
    task: &LoadedTask,
    run: &Run,
    resolved: ResolvedRole,
    cancel: &CancellationToken,
) -> Result<Option<TurnEnding>> {
    let board = task.board();
    let workspace = run.duty.seat().workspace();
    let assignment = board.assignment_of(run).ok();
    let mut starts = assignment.map_or_else(|| board.task().heads(), |assignment| assignment.bases.clone());
    if let Some(review) = run.review() {
        // A Candidate may cover only some of the projects.
        starts.extend(board.reviews.get(review)?.commits.clone());
    }
    // A source that was just cancelled may still be being saved.
    if cancel.run_until_cancelled(lanes::wait_until_measured(task, run.part.sources())).await.is_none() {
        return Ok(None);
    }
    task.workspaces.open(workspace, &starts).await?;
    if let Some(assignment) = assignment.filter(|_| run.turn.briefs && !run.turn.accepted) {
        match (&run.part, board.has_earlier_work(run)) {
            (RunPart::Synthesis { .. }, false) if run.turn.number == 1 => {
                start_afresh(task, assignment).await?
            }
            (RunPart::Lane { .. }, _) | (_, false) => {}
            (_, true) => catch_up(task, assignment).await?,
        }
    }
    let remark = if run.turn.accepted {
        String::new()
    } else {
        task.workspaces.ready_for_turn(workspace, &starts, cancel).await?
    };
    let mut conversation = launch(tasks, task, run.session, resolved).await?;
    let id = run.id;
    let number = run.turn.number;
    let accept = Box::new(move |board: &mut Board| board.accept_turn(id, number));
    let text = prompts::turn(task, run).await? + &remark + &prompts::withheld_files(&task.board(), workspace);
    let end =
        conversation.turn(&task.store, TurnId::new(format!("{id}#{number}")), &text, accept, cancel).await;
    conversation.close().await;
    // However the turn ended, its work is saved.
    let saved = match assignment {
        Some(assignment) if matches!(end, Ok((Some(Ok(_)), _))) => {
            let readied = task.workspaces.ready_work(run, assignment, cancel).await;
            let saved = save(task, assignment, run).await;
            readied.and(saved)
        }
        Some(assignment) => save(task, assignment, run).await,
        None => Ok(starts),
    };
    saved.as_ref().or_warn(&format!("save the work of {id}"));
    let (end, spending) = end?;
    spending.done().await?;
    // The turn's result is on record, and is taken up again.
    if saved.is_err() && cancel.is_cancelled() {
        return Ok(None);
    }
    Ok(end.map(|end| match (end, saved) {
        (Ok(output), Ok(commits)) => TurnEnding::Reported { output, commits },
        (Ok(output), Err(failure)) => TurnEnding::Failed { failure, output: Some(output) },
        (Err(ending), _) => ending,
    }))
}

/// Puts the item's workspace where its lanes started, so that their changes apply to it.
async fn start_afresh(task: &LoadedTask, assignment: &Assignment) -> Result {
    let item = assignment.item;
    let workspace = WorkspaceId::Item(assignment.item);
    for (project, base) in task.store.projects_at(&assignment.bases) {
        let repo = task.services.repo(&project);
        let branch = branch(task.id, workspace);
        if let Some(head) = repo.head(&branch).await?.filter(|head| *head != base) {
            let words = format!("The earlier work on {item} is kept as {}", repo.keep(&branch, &head).await?);
            task.store.note(|board| board.log(tenon_tasks::EventKind::Workspace, item, words)).await?;
        }
        task.workspaces.reset(workspace, &project, &base).await?;
    }
    task.store.record(|board| board.set_conflicts(item, Default::default())).await
}

/// Merges the head that the Assignment froze into a workspace that has been worked in.
async fn catch_up(task: &LoadedTask, assignment: &Assignment) -> Result {
    let item = assignment.item;
    let workspace = WorkspaceId::Item(assignment.item);
    let saved = task.workspaces.save(workspace, &assignment.bases, &assignment.title).await?;
    let mut conflicts = task.board().items.get(item)?.conflicts.clone();
    for (project, paths) in saved.conflicts {
        conflicts.entry(project).or_default().extend(paths);
    }
    for (project, base) in task.store.projects_at(&assignment.bases) {
        let message = format!("Merge the head of {} into {item}", task.id);
        let since = task.merges.last_shared(item, &project, &saved.commits).await?;
        let merged = task.workspaces.get(workspace).merge(&project, since.as_ref(), &base, &message).await?;
        if let Merged::Conflicts(paths) = merged {
            conflicts.entry(project.name).or_default().extend(paths);
        }
    }
    let has_conflicts = !conflicts.is_empty();
    task.store.record(|board| board.set_conflicts(item, conflicts)).await?;
    // The Worker is shown them from that commit.
    if has_conflicts {
        task.workspaces.save(workspace, &assignment.bases, &assignment.title).await?;
    }
    Ok(())
}

/// Commits a Worker's workspace. Commits that still hold conflict markers are no result.
async fn save(task: &LoadedTask, assignment: &Assignment, run: &Run) -> Result<Commits> {
    let item = assignment.item;
    let saved = task.workspaces.save_work(run, assignment).await?;
    if run.lane().is_some() {
        return Ok(saved.commits);
    }
    let left = task.workspaces.unresolved(&task.board().items.get(item)?.conflicts, &saved.commits).await?;
    task.store.record(|board| board.set_conflicts(item, left.clone())).await?;
    if !left.is_empty() {
        let message = format!("Conflict markers are left in {}", list_paths(&left));
        let hint = "Its work is saved: dispatch the item again.";
        return refuse(Code::new("conflict_unresolved"), message, hint);
    }
    Ok(saved.commits)
}
