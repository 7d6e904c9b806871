//! The subagents that have yet to report, as a part of their parent's history.

use std::collections::HashSet;

use tenon_types::{Call, CallId, Code, Event, Fault, ToolResult, text};

use crate::{History, injection, unknown_outcome};

#[derive(Clone, Debug)]
pub(crate) struct OpenSubagent {
    pub call: Call,
    pub history: History,
}

/// Names the attachment by which a subagent reports after a crash.
pub(super) fn source(call: &Call) -> String {
    format!("the report of subagent {}", call.id)
}

impl OpenSubagent {
    pub fn is_reported_by(&self, event: &Event) -> bool {
        match event {
            Event::CallFinished { call_id, result } => {
                *call_id == self.call.id
                    && result.error.as_ref().is_none_or(|fault| fault.code != Code::SUBAGENT_INTERRUPTED)
            }
            Event::Attached(attachment) => attachment.source == source(&self.call),
            _ => false,
        }
    }
}

impl History {
    pub(super) fn of_subagent(&self, id: &CallId) -> Option<&Self> {
        self.subagents.iter().find(|open| open.call.id == *id).map(|open| &open.history)
    }

    pub(super) fn call_ids_with_subagents(&self) -> HashSet<CallId> {
        let all = self.subagents.iter().map(|open| &open.history).chain([self]);
        all.flat_map(|history| &history.call_ids).cloned().collect()
    }

    /// A subagent's steps, spend and changes are those of the open turn too.
    pub(crate) fn follow_subagent(&mut self, id: &CallId, event: Event) {
        if self.of_subagent(id).is_none()
            && let Some(call) = self.turn.iter().flat_map(|turn| &turn.waiting).find(|call| call.id == *id)
        {
            self.subagents.push(OpenSubagent { call: call.clone(), history: Self::default() });
        }
        let Some(open) = self.subagents.iter_mut().find(|open| open.call.id == *id) else { return };
        let usage = event.usage().unwrap_or_default();
        let is_step = matches!(event, Event::ModelRequested { .. });
        open.history.apply(event);
        if let Some(turn) = &mut self.turn {
            turn.usage += usage;
            turn.steps += u32::from(is_step);
            turn.changed_files.append(&mut open.history.changed_files);
        }
    }

    /// The event by which a user accepts that the outcome of a call in doubt stays unknown, for the log of
    /// whoever made the call.
    pub fn unknown_outcome(&self, call: &Call) -> Event {
        let event = unknown_outcome(call);
        match self.subagents.iter().find(|open| open.history.call_in_doubt() == Some(call)) {
            Some(open) => Event::Subagent { call_id: open.call.id.clone(), event: event.into() },
            None => event,
        }
    }

    /// The result of a call that a crash left open, if its subagent had begun.
    pub(crate) fn settle_subagent(&self, call: &Call) -> Option<ToolResult> {
        let Some((_, Some(end))) = &self.of_subagent(&call.id)?.latest else {
            let fault = Fault::new(
                Code::SUBAGENT_INTERRUPTED,
                "Interrupted: Tenon stopped while this subagent worked",
            )
            .hint("It goes on by itself, and its report comes with your next input. Do not start it again.");
            return Some(fault.into());
        };
        let mut result = super::report(end);
        result.text = text::clip(&result.text, text::RESULT_LIMIT, "Ask for a shorter report.").into_owned();
        injection::mark_result(&mut result);
        Some(result)
    }
}
