//! Closing a turn that a crash left open.

use serde_json::Value;
use tenon_types::{Call, Code, Event, Fault, Intent, Status, TurnResult, text};

use crate::History;
use crate::turn::Engine;

impl History {
    /// The call that the log ends in, or that of a subagent, if its outcome cannot be found out.
    pub fn call_in_doubt(&self) -> Option<&Call> {
        match self.turn.as_ref().filter(|turn| turn.started == Some(Intent::Opaque)) {
            Some(turn) => turn.waiting.front(),
            None => self.subagents.iter().find_map(|open| open.history.call_in_doubt()),
        }
    }
}

/// The event by which a user accepts that a call's outcome stays unknown.
pub fn unknown_outcome(call: &Call) -> Event {
    let fault = Fault::new(
        Code::UNKNOWN_OUTCOME,
        "The outcome of this call is unknown: Tenon stopped while it ran, so it may have done all, some or \
         none of its work",
    )
    .hint("Look at the present state before you repeat any of it.");
    Event::CallFinished { call_id: call.id.clone(), result: fault.into() }
}

impl Engine {
    pub fn call_in_doubt(&self) -> Option<&Call> {
        self.log.history.call_in_doubt()
    }

    /// Records that the outcome of the call in doubt stays unknown, which the model is then told.
    pub async fn accept_unknown_outcome(&mut self) -> Result<(), Fault> {
        while let Some(event) = self.call_in_doubt().map(|call| self.log.history.unknown_outcome(call)) {
            self.log.note(event);
        }
        self.log.commit().await
    }

    /// Gives each open call its result, and runs none. The events are saved with the next turn's first.
    /// An observer never heard those calls begin, so it is not told: the results are returned instead.
    pub async fn settle(&mut self) -> Result<Vec<Event>, Fault> {
        self.log.healthy()?;
        self.log.history.require_own()?;
        if let Some(call) = self.log.history.call_in_doubt() {
            let input = text::line(&Value::from(call.input.clone()).to_string(), 200);
            let message = format!("Tenon stopped during {} {input}, so its effects are unknown", call.name);
            return Err(Fault::new(Code::UNKNOWN_EFFECTS, message));
        }
        let mut results = Vec::new();
        while let Some(turn) = &self.log.history.turn {
            let event = match (turn.waiting.front(), &turn.started) {
                (Some(call), Some(intent)) if !intent.files().is_empty() => {
                    let result = self.host.settle(intent.files()).await;
                    Event::CallFinished { call_id: call.id.clone(), result }
                }
                (Some(call), _) if let Some(result) = self.log.history.settle_subagent(call) => {
                    Event::CallFinished { call_id: call.id.clone(), result }
                }
                (Some(call), _) => {
                    let fault = Fault::new(
                        Code::TOOL_INTERRUPTED,
                        "Interrupted: Tenon stopped before this call had any effect",
                    )
                    .hint("Call it again if you still need it.");
                    Event::CallFinished { call_id: call.id.clone(), result: fault.into() }
                }
                (None, _) => Event::TurnFinished(TurnResult {
                    status: Status::Failed,
                    text: String::new(),
                    steps: turn.steps,
                    changed_files: turn.changed_files.iter().cloned().collect(),
                    usage: turn.usage,
                    error: Some(Fault::new(Code::INTERRUPTED, "Tenon stopped before the turn ended")),
                }),
            };
            if matches!(event, Event::CallFinished { .. }) {
                results.push(event.clone());
            }
            self.log.note_quietly(event);
        }
        Ok(results)
    }
}
