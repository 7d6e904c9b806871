//! Tenon as the host of another engine: its process, the handshake and the orderly end.

mod model;
mod turns;

use std::ffi::OsString;
use std::fs::File;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tenon_sandbox::{Companion, Request};
use tenon_types::{CancellationToken, Code, Fault, Model, SessionId, lock, text};
use tokio::sync::Notify;
use tokio::time::timeout;

use self::model::RemoteModel;
use self::turns::{RemoteTurn, RemoteTurns};
use crate::shapes::{CancelStatus, Initialized, TurnCancelled, parse};
use crate::{Peer, RpcError, SendError, SendLimits, VERSION};

const ENGINE_FAILED: Code = Code::new("engine_failed");
const FAKE: &str = "fake";
/// The most calls in one request.
const BATCH: usize = 8;
const REQUEST_PATIENCE: Duration = Duration::from_secs(30);
const SHUTDOWN_PATIENCE: Duration = Duration::from_secs(5);
/// For a cancelled turn to finish, and for the process to exit.
const GRACE: Duration = Duration::from_secs(2);

/// An engine in another process, with one session. Dropping it kills the process.
pub struct RemoteEngine {
    link: Arc<EngineLink>,
    /// As it calls itself.
    pub name: String,
}

struct EngineLink {
    peer: Peer,
    process: Arc<Companion>,
    adapter: String,
    turns: Arc<Mutex<RemoteTurns>>,
    changed: Arc<Notify>,
}

impl Drop for RemoteEngine {
    fn drop(&mut self) {
        self.link.process.stop();
    }
}

impl RemoteEngine {
    /// Runs `command` by `bash -c`, and greets it. Of its model adapters it takes the `preferred` one, else
    /// the first real one, else `fake`.
    pub async fn start(
        command: &str,
        preferred: Option<&str>,
        helper: &Path,
        cwd: &Path,
        env: Vec<(OsString, OsString)>,
    ) -> Result<Self, Fault> {
        let arguments = ["-c", "--", command].map(String::from).into();
        let request = Request { program: "bash".into(), arguments, cwd: cwd.into(), ..Request::default() };
        let (process, output, input) = Companion::start(helper, &request, env).await.map_err(unstarted)?;
        let process = Arc::new(process);
        let changed = Arc::new(Notify::new());
        let [output, input] = [output.into_blocking_fd(), input.into_blocking_fd()]
            .map(|end| end.map(File::from).map_err(unstarted));
        let (peer, mut inbox) = Peer::start(output?, input?, SendLimits::HOST).map_err(unstarted)?;
        let turns =
            Arc::new(Mutex::new(RemoteTurns::new(SessionId::random().to_string(), Arc::clone(&changed))));
        let listener = Arc::clone(&turns);
        let watched = Arc::downgrade(&process);
        tokio::spawn(async move {
            while let Some(message) = inbox.next().await {
                lock(&listener).receive(message);
            }
            if let Some(process) = watched.upgrade() {
                let fault = failed("finish the turn", &SendError::Closed, &process).await;
                lock(&listener).end(Err(fault));
            }
        });
        let hello = json!({
            "protocol_version": VERSION,
            "host_info": {"name": "tenon", "version": env!("CARGO_PKG_VERSION")},
            "capabilities": {"execute_tools": true, "execute_tools_max_batch_size": BATCH},
        });
        let engine = match ask::<Initialized>(&peer, "initialize", &hello).await {
            Ok(engine) => engine,
            Err(error) => return Err(failed("initialize", &error, &process).await),
        };
        let adapters = engine.supported_model_adapters.iter().map(|adapter| adapter.0.as_str());
        let adapter = adapters
            .min_by_key(|adapter| (Some(*adapter) != preferred, *adapter == FAKE))
            .unwrap_or(FAKE)
            .into();
        let name = text::line(&text::plain(&engine.engine_info.name.0), 100);
        Ok(Self { link: Arc::new(EngineLink { peer, process, adapter, turns, changed }), name })
    }

    pub fn adapter(&self) -> &str {
        &self.link.adapter
    }

    /// The engine's session, in a folder. One of its steps may take as long as `patience`. It keeps the tools
    /// of the first request.
    pub fn model(&self, cwd: &Path, patience: Duration) -> Box<dyn Model> {
        let cwd = cwd.to_string_lossy().into();
        Box::new(RemoteModel { link: Arc::clone(&self.link), cwd, patience, has_session: false })
    }

    /// Cancelled once no more calls of the engine's present turn may run. The host may cancel it too.
    pub fn withdrawal(&self) -> CancellationToken {
        lock(&self.link.turns).current.as_ref().map(|turn| turn.marked.clone()).unwrap_or_default()
    }

    /// Cancels a turn that is still open, and ends the process: by asking, and then by force. No call of
    /// the engine's may be running.
    pub async fn close(&self) {
        let EngineLink { peer, process, .. } = &*self.link;
        let _ = timeout(GRACE, self.cancel_turn()).await;
        let _ = timeout(SHUTDOWN_PATIENCE, peer.request("shutdown", &json!({}))).await;
        let _ = tokio::join!(timeout(GRACE, peer.close()), process.end(GRACE));
    }

    async fn cancel_turn(&self) {
        let EngineLink { peer, turns, .. } = &*self.link;
        let Some(running) = lock(turns).current.as_mut().map(|turn| {
            turn.mark();
            turn.running.take()
        }) else {
            return;
        };
        let open_id =
            |turn: &RemoteTurn| if turn.end.is_some() { Some(None) } else { turn.id.clone().map(Some) };
        let Some(id) = self.until(open_id).await else { return };
        let scope = json!({"session_id": lock(turns).session, "turn_id": id});
        let (answer, ()) =
            tokio::join!(biased; ask::<TurnCancelled>(peer, "cancel_turn", &scope), async { drop(running) });
        let is_gone = |it: &TurnCancelled| {
            it.status == CancelStatus::NotFound
                && it.turn_id.0 == id
                && scope["session_id"] == it.session_id.0
        };
        if answer.is_ok_and(|answer| is_gone(&answer)) {
            lock(turns).end(Err(Fault::new(ENGINE_FAILED, "The engine does not know the turn")));
        }
        self.until(|turn| turn.end.as_ref().map(drop)).await;
    }

    async fn until<T>(&self, found: impl Fn(&RemoteTurn) -> Option<T>) -> T {
        loop {
            let changed = self.link.changed.notified();
            if let Some(found) = lock(&self.link.turns).current.as_ref().and_then(&found) {
                return found;
            }
            changed.await;
        }
    }
}

async fn ask<T: DeserializeOwned>(peer: &Peer, method: &str, params: &Value) -> Result<T, SendError> {
    let result =
        timeout(REQUEST_PATIENCE, peer.request(method, params)).await.map_err(|_| SendError::TimedOut)??;
    parse(&result).map_err(|_: RpcError| SendError::Malformed)
}

fn unstarted(error: impl std::fmt::Display) -> Fault {
    Fault::new(ENGINE_FAILED, format!("The engine could not be started: {error}"))
}

/// The error for something that the engine did not do, with the end of its log.
async fn failed(what: &str, error: &SendError, process: &Companion) -> Fault {
    if *error == SendError::Closed {
        process.end(GRACE).await;
    }
    let exit = process.exit().map(|exit| format!(", and {exit}")).unwrap_or_default();
    let log = Some(process.last_words()).filter(|log| !log.is_empty());
    let log = log.map_or_else(String::new, |log| format!(". Its log ends with: {log}"));
    let hint = match error {
        SendError::TooLong => "Shorten the prompt or the project's guidance, or start a new session.",
        _ => "Check that the command of --engine serves protocol 2.0 on its standard input and output.",
    };
    Fault::new(ENGINE_FAILED, format!("The engine did not {what}: {error}{exit}{log}")).hint(hint)
}
