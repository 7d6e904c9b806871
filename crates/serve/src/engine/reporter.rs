//! Tells the host of a session's running turn, and breaks the turn off when that cannot be done.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use serde_json::{Value, json};
use tenon_types::log::OrWarn;
use tenon_types::{
    CallId, CancellationToken, Code, Event, Fault, Observer, Progress, Status, ToolSpec, TurnId, TurnResult,
    lock, text,
};
use tenon_wire::shapes::{self, parse};
use tenon_wire::{Events, Peer, SendError, results};
use tokio::sync::Notify;

pub const METHOD: &str = "god_code_event";
/// Between two deltas, so that there are at most 60 a second.
const DELTA_PAUSE: Duration = Duration::from_millis(17);

pub struct TurnReporter {
    peer: Peer,
    session: String,
    /// For a model that cannot correct itself: a call to any other tool than these ends the turn.
    strict: Option<Arc<[ToolSpec]>>,
    has_text: Notify,
    state: Mutex<State>,
}

struct State {
    events: Events,
    turn: ReportedTurn,
}

#[derive(Default)]
struct ReportedTurn {
    id: Option<TurnId>,
    cancel: CancellationToken,
    /// The host asked for the cancellation.
    is_marked: bool,
    streams: bool,
    /// What the next delta holds.
    text: String,
    /// The host's results, which go back to it exactly as they came.
    answers: HashMap<CallId, Value>,
    /// The events of a round's results, which are sent only once it has them all.
    round: Vec<Value>,
    /// The error of the round's first failed result.
    failure: Option<Value>,
    /// Why the turn was broken off. Only its end is told after that.
    broken: Option<Value>,
}

pub fn exception(message: &str) -> Value {
    json!({"code": "engine_exception", "message": message})
}

impl TurnReporter {
    pub fn new(peer: Peer, session: String, events: Events, strict: Option<Arc<[ToolSpec]>>) -> Self {
        Self {
            peer,
            session,
            strict,
            has_text: Notify::new(),
            state: State { events, turn: ReportedTurn::default() }.into(),
        }
    }

    /// Gives the token that cancels the new turn.
    pub fn begin(&self, id: TurnId, streams: bool) -> CancellationToken {
        let turn = &mut self.state().turn;
        *turn = ReportedTurn { id: Some(id), streams, ..ReportedTurn::default() };
        turn.cancel.clone()
    }

    /// Cancels the turn if it has this id, and says whether it has.
    pub fn cancel(&self, id: &str) -> bool {
        let turn = &mut self.state().turn;
        let is_found = turn.id.as_ref().is_some_and(|own| own.as_str() == id);
        if is_found {
            turn.is_marked = true;
            turn.cancel.cancel();
            let scope = json!({"session_id": self.session, "turn_id": id});
            self.peer.notify("cancel_tool_execution", &scope).or_warn("cancel the host's tools");
        }
        is_found
    }

    pub fn break_off(&self, error: Value) {
        self.state().turn.break_off(error);
    }

    /// A request in the turn's scope.
    pub async fn request(&self, method: &str, mut params: Value) -> Result<Value, SendError> {
        params["session_id"] = json!(self.session);
        params["turn_id"] = json!(self.state().turn.id);
        self.peer.request(method, &params).await
    }

    /// Notes a valid result. One that says that it was cancelled cancels the turn.
    pub fn answered(&self, call: &CallId, answer: Value) {
        let turn = &mut self.state().turn;
        if answer["error"]["code"] == Code::TOOL_CANCELLED.as_str() {
            turn.cancel.cancel();
        }
        turn.failure = turn.failure.take().or_else(|| answer.get("error").cloned());
        turn.answers.insert(call.clone(), answer);
    }

    /// Sends the text that has gathered, whenever there is some and a pause has passed.
    pub async fn pace_deltas(&self) -> Infallible {
        loop {
            self.has_text.notified().await;
            self.send_text(&mut self.state());
            tokio::time::sleep(DELTA_PAUSE).await;
        }
    }

    pub fn finish(&self, result: Result<TurnResult, Fault>) {
        let state = &mut *self.state();
        let mut result = match result {
            Ok(result) => result,
            Err(fault) => return self.fail(state, exception(&fault.to_string())),
        };
        if state.turn.is_marked && (result.status != Status::Completed || state.turn.broken.is_some()) {
            result.status = Status::Cancelled;
            state.turn.broken = None;
        }
        if let Some(fault) = result.error.as_ref().filter(|_| result.status != Status::Cancelled) {
            let error = match state.turn.failure.take().filter(|error| error["code"] == fault.code.as_str()) {
                Some(error) if self.strict.is_some() => error,
                _ if fault.code == Code::STEP_LIMIT_EXCEEDED => results::error(fault),
                _ => {
                    let mut error = exception(&fault.to_string());
                    error["details"] = json!({"tenon_code": fault.code});
                    error
                }
            };
            state.turn.break_off(error);
        }
        for event in state.events.translate(Progress::Event(Event::TurnFinished(result))) {
            self.send(&mut state.turn, &event);
        }
        if let Some(error) = state.turn.broken.take() {
            self.fail(state, error);
        }
    }

    fn fail(&self, state: &mut State, error: Value) {
        for error in [error, exception("The turn failed with an error that is over 1 MiB")] {
            if state.events.fail(&error).iter().try_for_each(|event| self.peer.notify(METHOD, event)).is_ok()
            {
                return;
            }
        }
    }

    fn send(&self, turn: &mut ReportedTurn, event: &Value) {
        if turn.broken.is_none() {
            let valid = parse::<shapes::Event>(event).map_err(SendError::Refused);
            if let Err(error) = valid.and_then(|_| self.peer.notify(METHOD, event)) {
                turn.break_off(exception(&format!("An event could not be sent: {error}")));
            }
        }
    }

    fn send_text(&self, State { events, turn }: &mut State) {
        if !turn.text.is_empty() {
            let text = Progress::Text(std::mem::take(&mut turn.text));
            events.translate(text).iter().for_each(|event| self.send(turn, event));
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    fn report(&self, progress: Progress) {
        let state = &mut *self.state();
        match &progress {
            Progress::Text(piece) if state.turn.streams => {
                state.turn.text += piece;
                return self.has_text.notify_one();
            }
            Progress::Text(_) | Progress::Event(Event::TurnFinished(_)) => return,
            Progress::Retry { .. } | Progress::Fallback { .. } => return state.turn.text.clear(),
            Progress::Event(Event::ModelReplied(reply)) => {
                self.send_text(state);
                state.turn.failure = None;
                let is_foreign = |name: &str| {
                    self.strict.as_ref().is_some_and(|tools| tools.iter().all(|it| it.name != name))
                };
                if let Some(call) = reply.calls.iter().find(|call| is_foreign(&call.name)) {
                    let message =
                        format!("The tool {:?} is not in the session's catalog", text::head(&call.name, 100));
                    state.turn.break_off(json!({"code": "invalid_action", "message": message}));
                }
            }
            _ => {}
        }
        let State { events, turn } = state;
        let answer = match &progress {
            Progress::Event(Event::CallFinished { call_id, .. }) => turn.answers.remove(call_id),
            _ => None,
        };
        turn.round.extend(events.translate(progress));
        if let (Some(answer), Some(event)) = (answer, turn.round.last_mut()) {
            event["payload"]["result"] = answer;
        }
        if !events.is_in_results() {
            std::mem::take(&mut turn.round).iter().for_each(|event| self.send(turn, event));
        }
    }
}

impl ReportedTurn {
    fn break_off(&mut self, error: Value) {
        self.broken.get_or_insert(error);
        self.cancel.cancel();
    }
}

impl Observer for TurnReporter {
    fn observe(&self, progress: Progress) -> Result<(), Fault> {
        self.report(progress);
        Ok(())
    }

    fn wants(&self, progress: &Progress) -> bool {
        !progress.is_fleeting()
    }
}
