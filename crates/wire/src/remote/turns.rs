//! What a host knows of an engine's turns, and its reaction to each message about one.

use std::collections::VecDeque;
use std::sync::Arc;

use serde_json::{Value, json};
use tenon_types::{Call, CallId, CancellationToken, Code, Fault};
use tokio::sync::Notify;

use super::{BATCH, ENGINE_FAILED};
use crate::shapes::{self, Event, ExecuteTool, ExecuteTools, Scope, TurnFinished, parse};
use crate::values::Name;
use crate::{Responder, RpcError, RpcMessage, results};

/// Final turns whose late traffic is recognised.
const REMEMBERED: usize = 1024;
/// What the deltas of one step may amount to. Later ones are dropped.
const STREAMED_BYTES: usize = 16 << 20;

pub struct RemoteTurns {
    pub session: String,
    pub current: Option<RemoteTurn>,
    finals: VecDeque<String>,
    /// Told whenever `current` may have changed.
    changed: Arc<Notify>,
}

#[derive(Default)]
pub struct RemoteTurn {
    /// Known from the engine's first message about it, which may come before its acknowledgement.
    pub id: Option<String>,
    sequence: i64,
    /// No more of its calls may run.
    pub marked: CancellationToken,
    pub text: String,
    pub waiting: VecDeque<ToolRequest>,
    /// The request whose calls have been handed on.
    pub running: Option<ToolRequest>,
    /// The answer, or why there is none. It makes the turn final.
    pub end: Option<Result<String, Fault>>,
}

/// A request to run tools. Dropping it answers that they were cancelled.
pub struct ToolRequest {
    pub calls: Vec<Call>,
    is_batch: bool,
    responder: Option<Responder>,
}

impl ToolRequest {
    /// Takes one result for each call.
    pub fn answer(&mut self, mut results: Vec<Value>) {
        let Some(responder) = self.responder.take() else { return };
        responder.respond(Ok(if self.is_batch { json!({"results": results}) } else { results.pop().into() }));
    }
}

impl Drop for ToolRequest {
    fn drop(&mut self) {
        if self.responder.is_some() {
            let cancelled =
                results::to_wire(&Fault::new(Code::TOOL_CANCELLED, "The turn was cancelled").into());
            self.answer(vec![cancelled; self.calls.len()]);
        }
    }
}

impl RemoteTurn {
    pub fn mark(&mut self) {
        self.marked.cancel();
        self.waiting.clear();
    }
}

impl RemoteTurns {
    pub fn new(session: String, changed: Arc<Notify>) -> Self {
        Self { session, current: None, finals: VecDeque::new(), changed }
    }

    pub fn has_finals(&self) -> bool {
        !self.finals.is_empty()
    }

    /// Makes the current turn final, unless it is.
    pub fn end(&mut self, end: Result<String, Fault>) {
        let Some(turn) = self.current.as_mut().filter(|turn| turn.end.is_none()) else { return };
        turn.mark();
        turn.end = Some(end);
        self.finals.extend(turn.id.clone());
        self.finals.drain(..self.finals.len().saturating_sub(REMEMBERED));
        self.changed.notify_waiters();
    }

    /// The current turn, if these ids name it and it is not final.
    pub fn live(&mut self, session: &Name, id: &Name) -> Option<&mut RemoteTurn> {
        let is_ours = session.0 == self.session && !self.finals.contains(&id.0);
        let turn = self.current.as_mut().filter(|turn| is_ours && turn.end.is_none())?;
        self.changed.notify_waiters();
        (*turn.id.get_or_insert_with(|| id.0.clone()) == id.0).then_some(turn)
    }

    pub fn receive(&mut self, RpcMessage { method, params, responder }: RpcMessage) {
        match (method.as_str(), responder) {
            ("execute_tool" | "execute_tools", Some(responder)) => {
                let is_batch = method == "execute_tools";
                match calls(&params, is_batch) {
                    Ok((scope, calls)) => {
                        self.take(&scope, ToolRequest { calls, is_batch, responder: Some(responder) })
                    }
                    Err(refusal) => responder.respond(Err(refusal)),
                }
            }
            (_, Some(responder)) => responder.respond(Err(RpcError::unknown_method(&method))),
            ("cancel_tool_execution", None) => {
                let scope = parse::<Scope>(&params).ok();
                if let Some(turn) = scope.and_then(|scope| self.live(&scope.session_id, &scope.turn_id)) {
                    turn.mark();
                }
            }
            ("god_code_event", None) => drop(self.observe(&params)),
            (_, None) => {}
        }
    }

    fn take(&mut self, Scope { session_id, turn_id, .. }: &Scope, mut request: ToolRequest) {
        let is_late = session_id.0 == self.session && self.finals.contains(&turn_id.0);
        match self.live(session_id, turn_id) {
            Some(turn) if !turn.marked.is_cancelled() => turn.waiting.push_back(request),
            None if !is_late => {
                if let Some(responder) = request.responder.take() {
                    responder.respond(Err(RpcError::invalid_params("There is no such turn")));
                }
            }
            _ => drop(request),
        }
    }

    /// `None` for an event that is dropped.
    fn observe(&mut self, params: &Value) -> Option<()> {
        let event = parse::<Event>(params).ok()?;
        let scope = parse::<Scope>(params).ok()?;
        let sequence = params["sequence"].as_f64()? as i64;
        let turn = self.live(&scope.session_id, &scope.turn_id).filter(|turn| sequence > turn.sequence)?;
        turn.sequence = sequence;
        match event {
            Event::AssistantDelta(event) if turn.text.len() < STREAMED_BYTES => {
                turn.text += &event.payload.delta.text
            }
            Event::TurnFinished(event) => self.end(match event.payload {
                TurnFinished::Success(success) => Ok(success.assistant_message.content),
                TurnFinished::Error(failed) => Err(cause(&failed.error)),
                TurnFinished::Cancelled(_) => Err(Fault::new(ENGINE_FAILED, "The engine cancelled the turn")),
            }),
            _ => {}
        }
        Some(())
    }
}

/// Tenon's engine gives the code that it would use itself as a detail.
fn cause(error: &shapes::Error) -> Fault {
    let own = error.details.0.as_ref().and_then(|details| details.get("tenon_code")?.as_str());
    let fault = results::fault(error);
    Fault { code: own.map_or(fault.code, |code| code.to_owned().into()), ..fault }
}

fn calls(params: &Value, is_batch: bool) -> Result<(Scope, Vec<Call>), RpcError> {
    let call = |id: Name, name: Name, input| Call { id: CallId::new(id.0), name: name.0, input, flaw: None };
    let calls: Vec<_> = if is_batch {
        let calls = parse::<ExecuteTools>(params)?.tool_calls.0.into_iter();
        calls.map(|it| call(it.tool_call_id, it.tool_name, it.input)).collect()
    } else {
        let it = parse::<ExecuteTool>(params)?;
        vec![call(it.tool_call_id, it.tool_name, it.input)]
    };
    if !(1..=BATCH).contains(&calls.len()) {
        return Err(RpcError::invalid_params(format!("A batch has 1 to {BATCH} calls")));
    }
    Ok((parse(params)?, calls))
}
