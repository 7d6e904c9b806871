//! One turn of the Leader.

use std::sync::Arc;

use tenon_tasks::{TaskState, TurnEnding, WakeId, WorkspaceId};
use tenon_types::{CancellationToken, TurnId};

use super::launch::launch;
use crate::conversation::ConversationTerms;
use crate::task::LoadedTask;
use crate::tasks::LoadedTasks;
use crate::{Result, prompts};

pub(super) async fn lead(
    tasks: &Arc<LoadedTasks>,
    task: &LoadedTask,
    wake: WakeId,
    cancel: &CancellationToken,
) -> Result {
    let resolved = task.config.resolve("leader").await?;
    let started = task.store.record(|board| match board.wants_leader() {
        Some(wanted) if wanted.id == wake => board.start_wake(wake, &resolved.agent).map(Some),
        _ => Ok(None),
    });
    let Some(session) = started.await? else { return Ok(()) };
    let mut open = task.leader.lock().await;
    let board = task.board();
    let terms = ConversationTerms::new(&resolved.agent, board.task());
    if let Some(stale) = open.take_if(|leader| leader.session != session || leader.terms != terms) {
        stale.close().await;
    }
    let heads =
        if open.is_some() { task.board().task().heads() } else { task.workspaces.save_main().await?.commits };
    let remark = if board.task().state == TaskState::Draft {
        String::new()
    } else {
        task.workspaces.ready_for_turn(WorkspaceId::Main, &heads, cancel).await?
    };
    let text = prompts::wake(task, wake).await?
        + &remark
        + task.workspaces.leader_jobs.take_notice()
        + &prompts::withheld_files(&task.board(), WorkspaceId::Main);
    let mut leader = match open.take() {
        Some(leader) => leader,
        None => launch(tasks, task, session, resolved).await?,
    };
    let accept = Box::new(move |board: &mut tenon_tasks::Board| board.accept_wake(wake, session));
    let (end, spending) =
        leader.turn(&task.store, TurnId::new(wake.to_string()), &text, accept, cancel).await?;
    // After a failure it starts afresh, with the configuration as the user has mended it.
    match end {
        Some(Err(_)) => leader.close().await,
        _ => *open = Some(leader),
    }
    drop(open);
    let saved = task.workspaces.save_main().await;
    let saved = spending.done().await.and(saved)?;
    let ending = match end {
        None => return Ok(()),
        Some(Ok(output)) => TurnEnding::Reported { output, commits: saved.commits, remarks: saved.remarks },
        Some(Err(ending)) => ending,
    };
    task.store.record(|board| board.end_leader_turn(wake, session, ending)).await
}
