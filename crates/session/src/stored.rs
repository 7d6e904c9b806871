//! Finding, reading, naming and branching a stored session.

use std::path::Path;

use tenon_agent::Config;
use tenon_engine::{ContextReport, History};
use tenon_host::checkpoints;
use tenon_host::tool::try_blocking;
use tenon_store::{ListQuery, Page, SessionInfo, Store};
use tenon_types::{Code, Event, Fault, SessionId, TurnId};

/// The next page that has any wanted session. An editor opens many that never get a turn, which do not count.
pub async fn used(
    store: &Store,
    mut query: ListQuery,
    is_wanted: impl Fn(&SessionInfo) -> bool,
) -> Result<Page<SessionInfo>, Fault> {
    loop {
        let mut page = store.list_sessions(query.clone()).await?;
        page.items.retain(|session| session.turns > 0 && is_wanted(session));
        if !page.items.is_empty() || page.next_cursor.is_none() {
            return Ok(page);
        }
        query = ListQuery { cursor: page.next_cursor, limit: 100, ..query };
    }
}

/// Each turn's id, and the start of its prompt up to this many bytes.
pub async fn turns(
    store: &Store,
    id: &SessionId,
    prompt_bytes: usize,
) -> Result<Vec<(TurnId, String)>, Fault> {
    let add = move |turns: &mut Vec<_>, event| {
        if let Event::TurnStarted { turn_id, prompt, .. } = event {
            turns.push((turn_id, tenon_types::text::head(&prompt, prompt_bytes).into()));
        }
    };
    Ok(store.fold(id, add).await?.0)
}

/// What the session's next request would hold.
pub async fn context(store: &Store, id: &SessionId) -> Result<ContextReport, Fault> {
    let (history, _) = store.fold(id, History::apply).await?;
    history.require_own().map(|()| history.report())
}

/// The title is stored without its secrets.
pub async fn rename(
    config: &Config,
    store: &Store,
    id: &SessionId,
    title: Option<String>,
    expected_revision: Option<u32>,
) -> Result<SessionInfo, Fault> {
    let secrets = config.secrets_in(&store.session(id).await?.place);
    store.rename(id, title.map(|title| secrets.mask(&title).into_owned()), expected_revision).await
}

/// A new session with the first turns of this one, and their checkpoints. A warning says if it lacks those.
pub async fn fork(
    store: &Store,
    state_dir: &Path,
    id: &SessionId,
    first_turns: Option<u32>,
) -> Result<(SessionInfo, Option<String>), Fault> {
    let fork = store.fork(id, first_turns).await?;
    let kept: Vec<_> = turns(store, &fork.id, 0).await?.into_iter().map(|(turn, _)| turn).collect();
    let state_dir = state_dir.to_owned();
    let from = id.clone();
    let to = fork.id.clone();
    let failure = try_blocking(move || checkpoints::inherit(&state_dir, &from, &to, &kept)).await.err();
    Ok((fork, failure.map(|fault| format!("The fork cannot undo the turns that it took over: {fault}"))))
}

pub fn no_turn() -> Fault {
    Fault::new(Code::INVALID_INPUT, "This session has no turn yet").hint("Send a message first.")
}
