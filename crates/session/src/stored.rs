//! Finding, taking over, naming and branching a stored session.

use std::path::{Path, PathBuf};

use tenon_agent::Config;
use tenon_engine::{History, unknown_outcome};
use tenon_host::checkpoints;
use tenon_store::{ListQuery, SessionInfo, SessionLog, Store};
use tenon_types::{Call, Code, Event, Fault, Recorder, SessionId, TurnId};

use crate::blocking;

/// A stored session that no other process can use meanwhile.
pub struct OwnedSession {
    pub log: SessionLog,
    pub(crate) history: History,
}

impl From<SessionLog> for OwnedSession {
    /// For one that has just been created.
    fn from(log: SessionLog) -> Self {
        Self { log, history: History::default() }
    }
}

impl OwnedSession {
    /// `visit` gets each event in order, away from the runtime's thread.
    pub async fn take(
        store: &Store,
        id: &SessionId,
        visit: impl Fn(&Event) + Send + 'static,
    ) -> Result<Self, Fault> {
        let log = store.own_session(id).await?;
        let read = move |history: &mut History, event| {
            visit(&event);
            history.apply(event);
        };
        Ok(Self { log, history: store.fold(id, read).await?.0 })
    }

    /// The call that a crash cut short, which must be settled before the next turn.
    pub fn call_in_doubt(&self) -> Option<&Call> {
        self.history.call_in_doubt()
    }

    /// Records that the outcome of that call stays unknown, which the model is then told.
    pub async fn accept_unknown_outcome(&mut self) -> Result<Option<Event>, Fault> {
        let Some(event) = self.call_in_doubt().map(unknown_outcome) else { return Ok(None) };
        self.log.record(std::slice::from_ref(&event)).await?;
        self.history.apply(event.clone());
        Ok(Some(event))
    }
}

/// The one of this root that was used last. An editor opens sessions that never get a turn, which do not count.
pub async fn newest(store: &Store, root: PathBuf) -> Result<Option<SessionInfo>, Fault> {
    let mut query = ListQuery { root: Some(root), limit: 1, ..ListQuery::default() };
    loop {
        let page = store.list_sessions(query.clone()).await?;
        let found = page.items.into_iter().find(|session| session.turns > 0);
        if found.is_some() || page.next_cursor.is_none() {
            return Ok(found);
        }
        (query.cursor, query.limit) = (page.next_cursor, 100);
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
    let (state_dir, from, to) = (state_dir.to_owned(), id.clone(), fork.id.clone());
    let failure = blocking(move || checkpoints::inherit(&state_dir, &from, &to, &kept)).await.err();
    Ok((fork, failure.map(|fault| format!("The fork cannot undo the turns that it took over: {fault}"))))
}

pub fn no_turn() -> Fault {
    Fault::new(Code::INVALID_INPUT, "This session has no turn yet").hint("Send a message first.")
}
