//! What every driver reads from a conversation's session.

use std::fmt::Write as _;

use tenon_store::Store;
use tenon_types::{Call, Code, Event, Fault, SessionId, TurnId, Usage, text};

use crate::Observation;

/// The most of a transcript that is given, and of each result in it.
const TRANSCRIPT_LIMIT: usize = 4 << 20;
const RESULT_LIMIT: usize = 2000;

/// The wanted turns as plain text.
pub(crate) async fn transcript(
    store: &Store,
    id: SessionId,
    is_wanted: impl Fn(&TurnId) -> bool + Send + 'static,
) -> Result<String, Fault> {
    let mut is_inside = false;
    let add = move |words: &mut String, event| {
        if let Event::TurnStarted { turn_id, .. } = &event {
            is_inside = is_wanted(turn_id);
        }
        if is_inside {
            describe(words, event);
        }
        if words.len() > 2 * TRANSCRIPT_LIMIT {
            *words = text::clip(words, TRANSCRIPT_LIMIT, "The session's log has it all.").into_owned();
        }
    };
    Ok(store.fold(&id, add).await?.0)
}

fn describe(words: &mut String, event: Event) {
    let indented = |text: &str| text.trim_end().replace('\n', "\n  ");
    let _ = match event {
        Event::TurnStarted { prompt: text, .. }
        | Event::Notice { text }
        | Event::Steered(tenon_types::Steer { text, .. })
            if !text.is_empty() =>
        {
            writeln!(words, "Input:\n  {}\n", indented(&text))
        }
        Event::ModelReplied(reply) => {
            let said = Some(reply.text.trim())
                .filter(|text| !text.is_empty())
                .map(|text| format!("Agent:\n  {}\n", indented(text)));
            let calls = reply
                .calls
                .iter()
                .map(|call| format!("› {} {}", call.name, text::line(&call.subject(), 400)));
            said.into_iter().chain(calls).try_for_each(|line| writeln!(words, "{line}"))
        }
        Event::CallFinished { result, .. } => writeln!(
            words,
            "  {}\n",
            indented(&text::clip(&result.for_model(), RESULT_LIMIT, "It was longer."))
        ),
        Event::TurnFinished(result) => {
            result.error.map_or(Ok(()), |fault| writeln!(words, "Stopped: {fault}\n"))
        }
        _ => Ok(()),
    };
}

/// What an agent is doing during a call.
pub(crate) fn activity(call: &Call) -> String {
    text::line(&format!("{} {}", call.name, call.subject()), 160)
}

/// For a call that a crash cut off.
pub(crate) fn unknown_effects(call: &Call) -> Fault {
    let message = format!(
        "Tenon stopped during {} {}, which could reach the network, so its effects are unknown",
        call.name,
        text::line(&call.subject(), 200)
    );
    Fault::new(Code::UNKNOWN_EFFECTS, message).hint("Find out what it did before the work goes on.")
}

/// What a conversation has spent.
#[derive(Clone, Copy, Default)]
pub(crate) struct Total {
    usage: Usage,
    tokens: u64,
}

impl Total {
    /// Says whether the event cost anything.
    pub fn add(&mut self, event: &Event) -> bool {
        let Some(usage) = event.usage() else { return false };
        let estimate = if let Event::ModelReplied(reply) = event { reply.estimated_tokens } else { None };
        self.usage += usage;
        self.tokens = self.tokens.saturating_add(usage.uncached_tokens().or(estimate).unwrap_or(0));
        true
    }

    pub fn observation(self) -> Observation {
        Observation::Spent { usage: self.usage, tokens: self.tokens }
    }
}
