//! One turn of a Worker or a Reviewer.

use std::sync::Arc;

use tenon_git::Merged;
use tenon_git::code::DISK_FULL;
use tenon_store::{STORE_LOCKED, STORE_UNAVAILABLE};
use tenon_tasks::{Assignment, Board, Commits, Duty, Ending, Part, ReviewRule, Run, RunId, Workspace};
use tenon_types::{CancellationToken, Code, Fault, TurnId};

use crate::cast::Cast;
use crate::desk::Desk;
use crate::workspace::list_paths;
use crate::{Result, prompts};

/// Another attempt would meet these too.
const OF_THE_MACHINE: &[Code] =
    &[Code::OUT_OF_RESOURCES, Code::RECORDING_FAILED, STORE_LOCKED, STORE_UNAVAILABLE, DISK_FULL];

/// An error is not the Run's fault, such as a key that is missing: it pauses the task and keeps the Run.
pub(super) async fn take_turn(
    desk: &Arc<Desk>,
    id: RunId,
    number: u32,
    cancel: &CancellationToken,
) -> Result {
    let cast = desk.cast(&desk.board().runs.get(id)?.agent.role).await?;
    let started = desk.record(|board| {
        let is_wanted = board.task().require_active().is_ok()
            && board.runs.get(id).is_ok_and(|run| run.is_active() && run.turn.number == number);
        // The configuration may name another agent by now, which starts with a turn of its own.
        let is_wanted = is_wanted && !board.recast(board.runs.get(id)?.duty.seat(), &cast.agent)?;
        is_wanted.then(|| board.start_run(id).and_then(|()| board.runs.get(id).cloned())).transpose()
    });
    let Some(run) = started.await? else { return Ok(()) };
    let ending = match work(desk, &run, cast, cancel).await {
        Ok(Some(ending)) => ending,
        Err(failure) if !cancel.is_cancelled() => Ending::Failed { failure, output: None },
        Ok(None) | Err(_) => return Ok(()),
    };
    if let Ending::Failed { failure, .. } = &ending
        && OF_THE_MACHINE.contains(&failure.code)
    {
        return Err(failure.clone());
    }
    let reviewer = match desk.board().task().plan.review {
        // If there is none, the acceptance says why.
        ReviewRule::Always => desk.agent("reviewer").await.ok(),
        _ => None,
    };
    // So that the Leader gets a lane's report and its checks together.
    let made = match ending {
        Ending::Reported { .. } | Ending::Failed { .. } if run.lane().is_some() => {
            desk.weigh(id, cancel).await
        }
        _ => None,
    };
    desk.record(|board| {
        board.end_turn(id, number, ending, reviewer.as_ref())?;
        made.map_or(Ok(()), |made| board.weigh(id, made))?;
        board.start_pending_wake()
    })
    .await
}

/// `None` if the turn was interrupted.
async fn work(desk: &Arc<Desk>, run: &Run, cast: Cast, cancel: &CancellationToken) -> Result<Option<Ending>> {
    let (board, workspace) = (desk.board(), run.duty.seat().workspace());
    let assignment = if let Duty::Work { assignment, .. } = run.duty {
        Some(board.assignments.get(assignment)?)
    } else {
        None
    };
    let starts = match (assignment, run.review()) {
        (Some(assignment), _) => assignment.bases.clone(),
        // A Candidate may cover only some of the projects.
        (None, review) => board
            .task()
            .heads()
            .into_iter()
            .chain(
                review.map_or(Ok(Commits::new()), |id| board.reviews.get(id).map(|it| it.commits.clone()))?,
            )
            .collect(),
    };
    // A source that was just cancelled may still be being saved.
    if cancel.run_until_cancelled(desk.weighed(run.part.sources())).await.is_none() {
        return Ok(None);
    }
    desk.open(workspace, &starts).await?;
    if let Some(assignment) = assignment.filter(|_| run.turn.briefs && !run.turn.accepted) {
        match (&run.part, board.has_earlier_work(run)) {
            (Part::Synthesis { .. }, false) if run.turn.number == 1 => start_afresh(desk, assignment).await?,
            (Part::Lane { .. }, _) | (_, false) => {}
            (_, true) => catch_up(desk, assignment).await?,
        }
    }
    let remark = if run.turn.accepted {
        String::new()
    } else {
        desk.ready_for_turn(workspace, &starts, cancel).await?
    };
    let mut seated = desk.seat(run.session, cast, desk.paths(&desk.board(), workspace)).await?;
    let (id, number) = (run.id, run.turn.number);
    let accept = Box::new(move |board: &mut Board| board.accept_turn(id, number));
    let text = prompts::turn(desk, run).await? + &remark + &desk.word_on_secrets(workspace);
    let end = seated.turn(desk, TurnId::new(format!("{id}#{number}")), &text, accept, cancel).await;
    seated.close().await;
    // However the turn ended, its work is saved.
    let saved = match assignment {
        Some(assignment) => save(desk, assignment, run).await,
        None => Ok((starts, Vec::new())),
    };
    let (end, spending) = end?;
    spending.done().await?;
    Ok(end.map(|end| match (end, saved) {
        (Ok(output), Ok((commits, remarks))) => Ending::Reported { output, commits, remarks },
        (Ok(output), Err(failure)) => Ending::Failed { failure, output: Some(output) },
        (Err(ending), _) => ending,
    }))
}

/// Puts the item's workspace where its lanes started, so that their changes apply to it.
async fn start_afresh(desk: &Desk, assignment: &Assignment) -> Result {
    let (item, workspace) = (assignment.item, Workspace::Item(assignment.item));
    for (project, base) in desk.bound(&assignment.bases) {
        let (repo, branch) = (desk.hub.repo(&project), desk.branch(workspace));
        if let Some(head) = repo.head(&branch).await?.filter(|head| *head != base) {
            let words = format!("The earlier work on {item} is kept as {}", repo.keep(&branch, &head).await?);
            desk.note(|board| board.log(tenon_tasks::EventKind::Workspace, item, words)).await?;
        }
        desk.reset(workspace, &project, &base).await?;
    }
    desk.record(|board| board.set_conflicts(item, Default::default())).await
}

/// Merges the head that the Assignment froze into a workspace that has been worked in.
async fn catch_up(desk: &Desk, assignment: &Assignment) -> Result {
    let (item, workspace) = (assignment.item, Workspace::Item(assignment.item));
    let saved = desk.save(workspace, &assignment.bases, &assignment.title).await?;
    let mut conflicts = desk.board().items.get(item)?.conflicts.clone();
    saved
        .conflicts
        .into_iter()
        .for_each(|(project, paths)| conflicts.entry(project).or_default().extend(paths));
    for (project, base) in desk.bound(&assignment.bases) {
        let message = format!("Merge the head of {} into {item}", desk.id);
        if let Merged::Conflicts(paths) = desk.worktree(workspace, &project).merge(&base, &message).await? {
            conflicts.entry(project.name).or_default().extend(paths);
        }
    }
    desk.record(|board| board.set_conflicts(item, conflicts)).await
}

/// Commits a Worker's workspace. Commits that still hold conflict markers are no result.
async fn save(desk: &Desk, assignment: &Assignment, run: &Run) -> Result<(Commits, Vec<String>)> {
    let (item, saved) = (assignment.item, desk.save_work(run, assignment).await?);
    if run.lane().is_some() {
        return Ok((saved.commits, saved.remarks));
    }
    let left = desk.unresolved(&desk.board().items.get(item)?.conflicts, &saved.commits).await?;
    desk.record(|board| board.set_conflicts(item, left.clone())).await?;
    match left.is_empty() {
        true => Ok((saved.commits, saved.remarks)),
        false => Err(Fault::new(
            Code::new("conflict_unresolved"),
            format!("Conflict markers are left in {}", list_paths(&left)),
        )
        .hint("Its work is saved: dispatch the item again.")),
    }
}
