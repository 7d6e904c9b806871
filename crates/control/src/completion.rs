//! Completing a task: when it is asked for, or once the review that this waited for approves.

use std::sync::Arc;

use tenon_ops::{TaskComplete, TaskView};
use tenon_tasks::{Actor, Board, code, invalid, refuse};
use tenon_types::CancellationToken;

use crate::caller::Caller;
use crate::task::LoadedTask;
use crate::tasks::LoadedTasks;
use crate::{Result, checks, views, weakened_tests};

pub(crate) async fn complete(caller: &Caller, task: &LoadedTask, input: &TaskComplete) -> Result<TaskView> {
    let completed = match (&input.answer, &input.summary) {
        (Some(_), Some(_)) => return invalid("A task ends with a summary or with an answer", "Give one."),
        (Some(answer), None) => with_answer(caller, task, answer).await,
        (None, _) => with_checks(caller, task, input).await,
    };
    if completed.is_ok() || input.answer.is_some() || !task.board().task().is_completed_after_review() {
        return completed;
    }
    let repeat = |board: &mut Board| {
        board.repeat_completion(input.summary.as_deref())?;
        Ok(views::task_view(task, board))
    };
    caller.answer(task, repeat).await
}

async fn with_answer(caller: &Caller, task: &LoadedTask, answer: &str) -> Result<TaskView> {
    task.board().require_finished()?;
    let _alone = task.workspaces.main.lock().await;
    task.workspaces.save_main_locked().await?;
    task.workspaces.untold.require_none(caller.actor, &task.board())?;
    caller
        .answer(task, |board| board.complete_with_answer(answer).map(|()| views::task_view(task, board)))
        .await
}

async fn with_checks(caller: &Caller, task: &LoadedTask, input: &TaskComplete) -> Result<TaskView> {
    let summary = input.summary.as_deref();
    let work = input.commit_message.as_deref().into();
    match task.board().require_finished() {
        Err(held) if held.code == code::REVIEW_PENDING => {
            task.merges.ready_own_work(caller.actor, &caller.cancel).await?;
            task.merges.commit_own_work(work).await?;
            return Err(caller.change(task, |board| board.defer_completion(held, summary)).await?);
        }
        finished => finished?,
    }
    let _entered = task.merges.enter(&caller.cancel).await?;
    task.merges.ready_own_work(caller.actor, &caller.cancel).await?;
    let heads = task.merges.finish_branch(caller.actor, work, &caller.cancel).await?;
    task.workspaces.untold.require_none(caller.actor, &task.board())?;
    let checks = checks::run(&task.workspaces, &heads, &caller.cancel).await?;
    let tests = weakened_tests::of_task(task, &heads).await?;
    let reviewer = task.config.agent("reviewer").await;
    // Whatever has been written meanwhile moves the heads, and so refuses the completion.
    let _alone = task.workspaces.main.lock().await;
    task.workspaces.save_main_locked().await?;
    let transitions = |board: &mut Board| {
        // A message may have called a deferred one off.
        board.task().require(caller.actor != Actor::Tenon || board.wants_completion().is_some())?;
        board.set_weakened_tests(tests);
        let done = board.complete(checks, summary, input.r#override.as_deref(), reviewer)?;
        done.try_map(|()| Ok(views::task_view(task, board)))
    };
    caller.answer_or_hold(task, transitions).await
}

/// Carries out the deferred completion, as if it were asked for again. If that is refused, the Leader hears why.
pub(crate) async fn after_review(
    tasks: &Arc<LoadedTasks>,
    task: &LoadedTask,
    cancel: &CancellationToken,
) -> Result {
    let board = task.board();
    let Some(deferred) = board.wants_completion() else { return Ok(()) };
    let completed = async {
        if task.workspaces.save_main().await?.commits != board.reviews.get(deferred.review)?.commits {
            return refuse(
                code::HEAD_MOVED,
                "Its files have changed since the review began",
                "Complete it again.",
            );
        }
        with_checks(&Caller::tenon(tasks, cancel), task, &TaskComplete::with_defaults(task.id)).await
    };
    match completed.await {
        Err(fault) if !cancel.is_cancelled() => {
            task.store.record(|board| board.give_up_completion(&fault)).await
        }
        _ => Ok(()),
    }
}
