//! A session's progress as the protocol's events.

use std::collections::{HashSet, VecDeque};

use serde_json::{Value, json};
use tenon_types::{
    Call, CallId, Code, Event, Object, Progress, SessionId, Status, TurnId, TurnResult, WavePosition,
};

use crate::results::{error, to_wire};
use crate::transcript::{call_to_wire, tool_name};

/// Turns the progress of one session into events, and numbers them.
#[derive(Debug, Default)]
pub struct Events {
    session: String,
    turn: Option<TurnId>,
    sequence: u64,
    /// The replies of this turn that had calls.
    rounds: u64,
    round_size: usize,
    calls: Vec<Call>,
    /// The calls that await their result, each with its place in its batch.
    waiting: VecDeque<(String, Object)>,
    /// Those of them that were taken up.
    begun: HashSet<CallId>,
}

impl Events {
    pub fn new(session: SessionId) -> Self {
        Self { session: session.to_string(), ..Self::default() }
    }

    pub fn session_started(&self, cwd: &str, model_adapter: &str) -> Value {
        let payload = json!({"cwd": cwd, "model_adapter": model_adapter});
        json!({"event_type": "session_started", "session_id": self.session, "sequence": 0, "payload": payload})
    }

    pub fn translate(&mut self, progress: Progress) -> Vec<Value> {
        let events = match progress {
            Progress::Event(Event::TurnStarted { turn_id, .. }) => {
                *self = Self { turn: Some(turn_id), session: self.session.clone(), ..Self::default() };
                vec![("turn_started", json!({}))]
            }
            Progress::Text(text) => vec![("assistant_delta", json!({"delta": {"text": text}}))],
            Progress::Event(Event::ModelReplied(reply)) => {
                self.calls = reply.calls;
                Vec::new()
            }
            Progress::Scheduled(slots) => self.request(&slots),
            Progress::CallBegan(id) => {
                self.begun.insert(id);
                Vec::new()
            }
            Progress::Event(Event::CallFinished { call_id, result }) => {
                let (name, mut payload) = self.waiting.pop_front().unwrap_or_default();
                let is_cancelled =
                    result.error.as_ref().is_some_and(|fault| fault.code == Code::TOOL_CANCELLED);
                if !self.begun.remove(&call_id) && is_cancelled && !payload.is_empty() {
                    payload.retain(|field, _| !field.starts_with("scheduler_wave"));
                    payload.insert("execution_mode".into(), "cancelled".into());
                    payload.insert("dependency_count".into(), 0.into());
                }
                payload.insert("tool_call_id".into(), json!(call_id));
                payload.insert("tool_name".into(), name.into());
                payload.insert("result".into(), to_wire(&result));
                vec![("tool_result_received", payload.into())]
            }
            Progress::Event(Event::TurnFinished(result)) => finish(result),
            _ => Vec::new(),
        };
        self.number(events)
    }

    /// Ends the turn with an error in the protocol's shape.
    pub fn fail(&mut self, error: &Value) -> Vec<Value> {
        self.number(failure(error))
    }

    /// Whether some calls of a reply have their results, and others not yet.
    pub fn is_in_results(&self) -> bool {
        (1..self.round_size).contains(&self.waiting.len())
    }

    fn number(&mut self, events: Vec<(&'static str, Value)>) -> Vec<Value> {
        let number = |(kind, payload)| {
            self.sequence += 1;
            json!({"event_type": kind, "session_id": self.session, "turn_id": self.turn, "sequence": self.sequence, "payload": payload})
        };
        events.into_iter().map(number).collect()
    }

    fn request(&mut self, slots: &[WavePosition]) -> Vec<(&'static str, Value)> {
        let batch_id =
            format!("{}:tool_batch:{}", self.turn.as_ref().map_or("", TurnId::as_str), self.rounds);
        self.rounds += 1;
        self.round_size = slots.len();
        let effects = slots.iter().filter(|slot| !slot.read_only).count();
        let calls = std::mem::take(&mut self.calls).into_iter().zip(slots).enumerate();
        let requests = calls.map(|(index, (call, slot))| {
            let mode = if slot.wave_size > 1 { "parallel" } else { "serial" };
            let batch = json!({
                "batch_id": batch_id,
                "batch_index": index,
                "batch_size": slots.len(),
                "execution_mode": mode,
                "scheduler_plan": "dependency_graph",
                "scheduler_wave": slot.wave,
                "scheduler_wave_size": slot.wave_size,
                "dependency_count": if slot.read_only { effects } else { slots.len() - 1 },
            });
            let batch = batch.as_object().filter(|_| slots.len() > 1).cloned().unwrap_or_default();
            let mut payload = batch.clone();
            payload.insert("execution_mode".into(), mode.into());
            payload.insert("tool_call".into(), call_to_wire(&call));
            self.waiting.push_back((tool_name(&call.name).into(), batch));
            ("tool_call_requested", payload.into())
        });
        requests.collect()
    }
}

fn failure(error: &Value) -> Vec<(&'static str, Value)> {
    vec![
        ("god_code_error", json!({"error": error})),
        ("turn_finished", json!({"status": "error", "error": error})),
    ]
}

fn finish(result: TurnResult) -> Vec<(&'static str, Value)> {
    match (result.status, result.error.as_ref().map(error)) {
        (Status::Cancelled, _) => vec![("turn_finished", json!({"status": "cancelled"}))],
        (_, Some(error)) => failure(&error),
        (_, None) => {
            let message = json!({"role": "assistant", "content": result.text});
            vec![
                ("assistant_message", json!({"message": message})),
                ("turn_finished", json!({"status": "success", "assistant_message": message})),
            ]
        }
    }
}
