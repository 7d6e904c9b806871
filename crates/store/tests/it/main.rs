//! The store on real files.

#![expect(clippy::unwrap_used, reason = "tests")]

mod catalog;
mod search;
mod shelve;
mod transcripts;

use std::fs;
use std::path::Path;

use serde_json::json;
use tenon_store::{SearchQuery, SessionLog, Store};
use tenon_types::{
    Call, Event, Grants, Place, Recorder, Reply, SessionId, Setup, Status, ToolResult, TurnId, TurnResult,
    Usage, Window,
};

struct Home {
    store: Store,
    dir: tempfile::TempDir,
}

impl Home {
    async fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self { store: Store::open(dir.path()).await.unwrap(), dir }
    }

    async fn open(&self, root: &str, events: &[Event]) -> SessionLog {
        let log = self.store.create_session(place(root)).await.unwrap();
        log.record(events).await.unwrap();
        log
    }

    /// A session of one turn that nobody owns.
    async fn session(&self, prompt: &str, output: &str) -> SessionId {
        self.open("/project", &turn(prompt, output)).await.id().clone()
    }

    async fn events(&self, id: &SessionId) -> Vec<Event> {
        self.store.fold(id, Vec::push).await.unwrap().0
    }

    async fn found(&self, text: &str) -> Vec<SessionId> {
        let query =
            SearchQuery { text: text.into(), include_archived: true, limit: 100, ..SearchQuery::default() };
        self.store.search(query).await.unwrap().items.into_iter().map(|hit| hit.session.id).collect()
    }

    fn database(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(Store::file(self.dir.path())).unwrap()
    }
}

/// The content of every file below a folder, but the one through which connections share memory: closing
/// it would drop their locks.
fn bytes(path: &Path) -> Vec<u8> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| bytes(&entry.unwrap().path())).collect(),
        Err(_) if path.ends_with("tenon.db-shm") => Vec::new(),
        Err(_) => fs::read(path).unwrap_or_default(),
    }
}

fn place(root: &str) -> Place {
    Place { root: root.into(), cwd: root.into() }
}

fn started(prompt: &str) -> Event {
    let setup = Setup {
        model: "model".into(),
        grants: Grants::new(),
        window: Window::Tokens(1000),
        system_bytes: 0,
        tool_bytes: 0,
    };
    Event::TurnStarted { turn_id: TurnId::random(), prompt: prompt.into(), setup }
}

fn call(command: &str) -> Call {
    Call::new("Bash", json!({"command": command}).as_object().unwrap().clone())
}

fn replied(text: &str, calls: &[Call]) -> Event {
    Event::ModelReplied(Reply { text: text.into(), calls: calls.into(), ..Reply::default() })
}

fn finished() -> Event {
    let (text, changed_files) = Default::default();
    Event::TurnFinished(TurnResult {
        status: Status::Completed,
        text,
        steps: 2,
        changed_files,
        usage: Usage::default(),
        error: None,
    })
}

fn turn(prompt: &str, output: &str) -> Vec<Event> {
    let call = call("ls");
    let result = Event::CallFinished { call_id: call.id.clone(), result: ToolResult::ok(output) };
    vec![started(prompt), replied("", &[call]), result, replied("ok", &[]), finished()]
}
