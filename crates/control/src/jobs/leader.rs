//! One turn of the Leader.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;

use tenon_drivers::Steering;
use tenon_tasks::{TaskState, TurnEnding, WakeId, WorkspaceId};
use tenon_types::log::OrWarn;
use tenon_types::{CancellationToken, Steer, TurnId};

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
    // The text names them all.
    task.workspaces.untold.take(&task.board());
    let text = prompts::wake(task, wake).await?
        + &remark
        + task.workspaces.leader_jobs.take_notice()
        + &prompts::withheld_files(&task.board(), WorkspaceId::Main);
    let is_native = resolved.agent.is_native();
    let mut leader = match open.take() {
        Some(leader) => leader,
        None => launch(tasks, task, session, resolved).await?,
    };
    let accept = Box::new(move |board: &mut tenon_tasks::Board| board.accept_wake(wake, session));
    let steering = leader.conversation.steering().filter(|_| is_native);
    let (end, spending) = tokio::select! {
        biased;
        end = leader.turn(&task.store, TurnId::new(wake.to_string()), &text, accept, cancel) => end?,
        never = pass_on_results(task, steering) => match never {},
    };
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
        Some(Ok(output)) => TurnEnding::Reported { output, commits: saved.commits },
        Some(Err(ending)) => ending,
    };
    task.store.record(|board| board.end_leader_turn(wake, session, ending)).await
}

/// Offers each result that arrives to the Leader's next step. It stays queued until the Leader has it on record,
/// so one that the turn does not take comes with the next wake.
async fn pass_on_results(task: &LoadedTask, steering: Option<Steering>) -> Infallible {
    let Some(offer) = steering else { return std::future::pending().await };
    let mut offered = HashSet::new();
    let mut seen = None;
    loop {
        let (board, revision) = task.store.wait_for(|_, revision| Some(revision) != seen).await;
        seen = Some(revision);
        for id in board.waiting_results() {
            if offered.contains(&id) {
                continue;
            }
            let Some(text) = prompts::message(task, &board, id).await.or_warn("word a result") else { break };
            if !task.board().waiting_results().contains(&id) {
                continue;
            } else if !offer(Steer { id: id.to_string(), text, can_wait: true }) {
                break;
            }
            offered.insert(id);
        }
    }
}
