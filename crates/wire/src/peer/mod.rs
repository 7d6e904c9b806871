//! One side of a JSON-RPC connection, in the protocol's strict profile.

mod lines;

use std::collections::HashMap;
use std::fmt;
use std::io::{self, Read, Write};
use std::sync::{Arc, Mutex, MutexGuard};

use serde::Deserialize;
use serde_json::{Value, json};
use tenon_types::{CancellationToken, Object, lock, text};
use tokio::sync::{mpsc, oneshot};

use self::lines::LineWriter;
use crate::values::{Integer, Name, Positive};

/// Requests that may be open in each direction.
const MOST_REQUESTS: usize = 256;
/// The requests that are being handled may have this size together. More ends the connection.
const HANDLED_BYTES: usize = 4 << 20;

/// How much may wait to be written before a send fails.
#[derive(Clone, Copy, Debug)]
pub struct SendLimits {
    queued_frames: usize,
    queued_bytes: usize,
}

impl SendLimits {
    pub const HOST: Self = Self { queued_frames: 256, queued_bytes: 4 << 20 };
    /// An engine sends the events of many sessions.
    pub const ENGINE: Self = Self { queued_frames: 65_536, queued_bytes: 64 << 20 };
}

/// A JSON-RPC error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RpcError {
    pub code: i64,
    pub message: String,
}

impl RpcError {
    pub const INVALID_PARAMS: i64 = -32602;
    const INVALID_REQUEST: i64 = -32600;
    pub const UNSENDABLE: i64 = -32603;
    const OTHER: i64 = -32000;

    fn new(code: i64, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub fn invalid_params(message: impl Into<String>) -> Self {
        Self::new(Self::INVALID_PARAMS, message)
    }

    pub fn wrong_state(message: &str) -> Self {
        Self::new(-32002, message)
    }

    pub fn unknown_method(method: &str) -> Self {
        Self::new(-32601, format!("There is no method {:?}", text::head(method, 100)))
    }
}

/// Why a message was not sent, or a request has no result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SendError {
    TooLong,
    Congested,
    Closed,
    Malformed,
    TimedOut,
    Refused(RpcError),
}

impl fmt::Display for SendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooLong => f.write_str("the message is over 1 MiB"),
            Self::Congested => f.write_str("too many messages are waiting"),
            Self::Closed => f.write_str("the connection is closed"),
            Self::TimedOut => f.write_str("no response came in time"),
            Self::Malformed => f.write_str("the response is malformed"),
            Self::Refused(RpcError { code, message }) => write!(f, "{} ({code})", text::line(message, 2000)),
        }
    }
}

/// Sends. No method blocks, and messages go out in the order of the calls.
#[derive(Clone)]
pub struct Peer {
    state: Arc<Mutex<PeerState>>,
    closed: CancellationToken,
}

struct PeerState {
    writer: Option<LineWriter>,
    last_id: i64,
    /// `None` once no response can come.
    awaited: Option<HashMap<i64, oneshot::Sender<Result<Value, SendError>>>>,
    /// The size of each request that is being handled.
    handled: HashMap<i64, usize>,
}

/// Receives. Responses reach their requests only while [`PeerInbox::next`] is awaited.
pub struct PeerInbox {
    lines: mpsc::Receiver<Vec<u8>>,
    peer: Peer,
}

/// A request, or without a responder a notification.
pub struct RpcMessage {
    pub method: String,
    /// Always an object.
    pub params: Value,
    pub responder: Option<Responder>,
}

/// Answers one request. Dropping it answers with an error.
pub struct Responder {
    peer: Peer,
    id: i64,
    answer: Option<Result<Value, RpcError>>,
}

impl Responder {
    pub fn respond(mut self, answer: Result<Value, RpcError>) {
        self.answer = Some(answer);
    }
}

impl Drop for Responder {
    fn drop(&mut self) {
        self.peer.state().handled.remove(&self.id);
        let abandoned = || Err(RpcError::new(RpcError::OTHER, "The request was abandoned"));
        self.peer.answer(self.id, self.answer.take().unwrap_or_else(abandoned));
    }
}

/// Forgets a request when nobody waits for it any more.
struct Awaited(Peer, i64);

impl Drop for Awaited {
    fn drop(&mut self) {
        self.0.state().awaited.as_mut().map(|awaited| awaited.remove(&self.1));
    }
}

impl Peer {
    pub fn start(
        input: impl Read + Send + 'static,
        output: impl Write + Send + 'static,
        limits: SendLimits,
    ) -> io::Result<(Self, PeerInbox)> {
        let closed = CancellationToken::new();
        let writer = Some(LineWriter::start(output, limits, closed.clone())?);
        let state = PeerState { writer, last_id: 0, awaited: Some(HashMap::new()), handled: HashMap::new() };
        let peer = Self { state: Arc::new(state.into()), closed };
        Ok((peer.clone(), PeerInbox { lines: lines::read(input)?, peer }))
    }

    pub fn notify(&self, method: &str, params: &Value) -> Result<(), SendError> {
        self.state().send(format!(r#"{{"jsonrpc":"2.0","method":{},"params":{params}}}"#, json!(method)))
    }

    /// Gives the result, which is an object. Dropping the future gives up on it.
    pub async fn request(&self, method: &str, params: &Value) -> Result<Value, SendError> {
        let (sender, response) = oneshot::channel();
        let _awaited = Awaited(self.clone(), {
            let mut state = self.state();
            if state.awaited.as_ref().ok_or(SendError::Closed)?.len() >= MOST_REQUESTS {
                return Err(SendError::Congested);
            }
            let id = state.last_id + 1;
            state.send(format!(
                r#"{{"jsonrpc":"2.0","id":{id},"method":{},"params":{params}}}"#,
                json!(method)
            ))?;
            state.last_id = id;
            state.awaited.as_mut().map(|awaited| awaited.insert(id, sender));
            id
        });
        response.await.unwrap_or(Err(SendError::Closed))
    }

    /// Closes the output, and waits until all before has been written.
    pub async fn close(&self) {
        self.state().writer = None;
        self.closed.cancelled().await;
    }

    fn answer(&self, id: i64, answer: Result<Value, RpcError>) {
        let (role, body) = match answer {
            Ok(result) => ("result", result),
            Err(RpcError { code, message }) => ("error", json!({"code": code, "message": message})),
        };
        let sent = self.state().send(format!(r#"{{"jsonrpc":"2.0","id":{id},"{role}":{body}}}"#));
        if sent == Err(SendError::TooLong) {
            self.answer(id, Err(RpcError::new(RpcError::UNSENDABLE, "The response is over 1 MiB")));
        }
    }

    fn state(&self) -> MutexGuard<'_, PeerState> {
        lock(&self.state)
    }
}

impl PeerState {
    fn send(&mut self, frame: String) -> Result<(), SendError> {
        self.writer.as_mut().ok_or(SendError::Closed)?.send(frame.into())
    }
}

impl PeerInbox {
    /// The next request or notification, or `None` once the connection has ended. What the profile
    /// ignores or refuses never comes out. The future may be dropped.
    pub async fn next(&mut self) -> Option<RpcMessage> {
        while self.peer.state().awaited.is_some() {
            match self.lines.recv().await {
                Some(line) if let Some(message) = self.admit(&line) => return Some(message),
                Some(_) => {}
                None => self.peer.state().awaited = None,
            }
        }
        None
    }

    fn admit(&self, line: &[u8]) -> Option<RpcMessage> {
        let mut frame: Object = serde_json::from_slice(line).ok()?;
        frame.get("jsonrpc").filter(|version| *version == "2.0")?;
        let id = frame.get("id").map(Positive::deserialize).transpose().ok()?.map(|id| id.0);
        let Some(Name(method)) = frame.remove("method").map(Name::deserialize).transpose().ok()? else {
            let id = id.filter(|_| !frame.contains_key("params"))?;
            let waiting = self.peer.state().awaited.as_mut()?.remove(&id)?;
            let _ = waiting.send(outcome(frame));
            return None;
        };
        let params = match frame.remove("params") {
            _ if frame.contains_key("result") || frame.contains_key("error") => {
                Err(RpcError::new(RpcError::INVALID_REQUEST, "A request has no `result` or `error`"))
            }
            Some(params @ Value::Object(_)) => Ok(params),
            _ => Err(RpcError::invalid_params("`params` must be an object")),
        };
        let Some(id) = id else { return Some(RpcMessage { method, params: params.ok()?, responder: None }) };
        let params = params.and_then(|params| self.take_up(id, line.len()).map(|()| params));
        let params = params.map_err(|refusal| self.peer.answer(id, Err(refusal))).ok()?;
        Some(RpcMessage {
            method,
            params,
            responder: Some(Responder { peer: self.peer.clone(), id, answer: None }),
        })
    }

    fn take_up(&self, id: i64, bytes: usize) -> Result<(), RpcError> {
        let mut state = self.peer.state();
        if state.handled.contains_key(&id) {
            return Err(RpcError::new(RpcError::INVALID_REQUEST, "A request with this id is being handled"));
        }
        let is_flooded = state.handled.values().sum::<usize>() + bytes > HANDLED_BYTES;
        if is_flooded {
            state.awaited = None;
            state.writer = None;
        }
        if is_flooded || state.handled.len() >= MOST_REQUESTS {
            return Err(RpcError::new(RpcError::OTHER, "Too many requests are being handled"));
        }
        state.handled.insert(id, bytes);
        Ok(())
    }
}

fn outcome(mut response: Object) -> Result<Value, SendError> {
    match (response.remove("result"), response.remove("error")) {
        (Some(result @ Value::Object(_)), None) => Ok(result),
        (None, Some(error)) => {
            Err(match (<Integer>::deserialize(&error["code"]), Name::deserialize(&error["message"])) {
                (Ok(code), Ok(message)) => SendError::Refused(RpcError::new(code.0, message.0)),
                _ => SendError::Malformed,
            })
        }
        _ => Err(SendError::Malformed),
    }
}
