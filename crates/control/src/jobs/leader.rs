//! One turn of the Leader.

use std::sync::Arc;

use tenon_host::tool::blocking;
use tenon_tasks::{Ending, RoleSessionId, TaskState, WakeId, Workspace};
use tenon_types::{CancellationToken, Code, Fault, TurnId};

use crate::agents::Seated;
use crate::cast::Cast;
use crate::desk::Desk;
use crate::{Result, prompts};

pub(super) async fn lead(desk: &Arc<Desk>, wake: WakeId, cancel: &CancellationToken) -> Result {
    let cast = desk.cast("leader").await?;
    let started = desk.record(|board| match board.wants_leader() {
        Some(wanted) if wanted.id == wake => board.start_wake(wake, &cast.agent).map(Some),
        _ => Ok(None),
    });
    let Some(session) = started.await? else { return Ok(()) };
    let mut open = desk.leader.lock().await;
    let board = desk.board();
    let (is_planning, plan) = (board.task().state == TaskState::Draft, &board.task().plan);
    let scope = (cast.agent.clone(), is_planning, plan.grants, plan.launch.pass_env.clone());
    if let Some(stale) = open.take_if(|leader| leader.session != session || leader.scope != scope) {
        stale.close().await;
    }
    let heads = if open.is_some() { desk.board().task().heads() } else { desk.save_main().await?.commits };
    let remark = if is_planning {
        String::new()
    } else {
        desk.ready_for_turn(Workspace::Main, &heads, cancel).await?
    };
    let text = prompts::wake(desk, wake).await?
        + &remark
        + desk.word_on_jobs()
        + &desk.word_on_secrets(Workspace::Main);
    let mut leader = match open.take() {
        Some(leader) => leader,
        None => seat(desk, session, cast).await?,
    };
    let accept = Box::new(move |board: &mut tenon_tasks::Board| board.accept_wake(wake, session));
    let (end, spending) = leader.turn(desk, TurnId::new(wake.to_string()), &text, accept, cancel).await?;
    // After a failure it starts afresh, with the configuration as the user has mended it.
    match end {
        Some(Err(_)) => leader.close().await,
        _ => *open = Some(leader),
    }
    drop(open);
    let saved = desk.save_main().await;
    let saved = spending.done().await.and(saved)?;
    let ending = match end {
        None => return Ok(()),
        Some(Ok(output)) => Ending::Reported { output, commits: saved.commits, remarks: saved.remarks },
        Some(Err(ending)) => ending,
    };
    desk.record(|board| board.end_leader_turn(wake, session, ending)).await
}

/// The Leader's scope is the main workspace, and the folders in which a stuck merge will be laid out.
async fn seat(desk: &Desk, session: RoleSessionId, cast: Cast) -> Result<Seated> {
    desk.note(|board| board.claim(Workspace::Resolve)).await?;
    let board = desk.board();
    let spare = desk.paths(&board, Workspace::Resolve);
    let folders = desk.paths(&board, Workspace::Main).into_iter().chain(spare.clone()).collect();
    blocking(move || spare.iter().try_for_each(std::fs::create_dir_all)).await?.map_err(|error| {
        Fault::new(Code::new("io_error"), format!("A workspace cannot be made: {error}"))
            .hint("Check the free space.")
    })?;
    desk.seat(session, cast, folders).await
}
