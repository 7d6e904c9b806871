//! What every driver reads from a conversation's session.

use tenon_session::DoubtRule;
use tenon_store::Store;
use tenon_types::{Call, Code, Event, Fault, SessionId, Steer, TurnId, TurnResult, Usage, text};

use crate::{AgentSpec, Observation};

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
            *words += &describe(event);
        }
        if words.len() > 2 * TRANSCRIPT_LIMIT {
            *words = text::clip(words, TRANSCRIPT_LIMIT, "The session's log has it all.").into_owned();
        }
    };
    Ok(store.fold(&id, add).await?.0)
}

fn describe(event: Event) -> String {
    let indented = |text: &str| text.trim_end().replace('\n', "\n  ");
    match event {
        Event::TurnStarted { prompt: text, .. }
        | Event::Notice { text }
        | Event::Steered(Steer { text, .. })
            if !text.is_empty() =>
        {
            format!("Input:\n  {}\n\n", indented(&text))
        }
        Event::ModelReplied(reply) => {
            let said = match reply.text.trim() {
                "" => String::new(),
                text => format!("Agent:\n  {}\n\n", indented(text)),
            };
            let line = |call: &Call| format!("› {} {}\n", call.name, text::line(&call.subject(), 400));
            said + &reply.calls.iter().map(line).collect::<String>()
        }
        Event::CallFinished { result, .. } => {
            format!("  {}\n\n", indented(&text::clip(&result.for_model(), RESULT_LIMIT, "It was longer.")))
        }
        Event::TurnFinished(TurnResult { error: Some(fault), .. }) => format!("Stopped: {fault}\n\n"),
        _ => String::new(),
    }
}

/// What an agent is doing during a call.
pub(crate) fn activity(call: &Call) -> String {
    text::line(&format!("{} {}", call.name, call.subject()), 160)
}

/// After a crash an agent goes on by itself, unless the call in doubt may have reached beyond its workspace
/// and the caller does not know of that yet.
pub(crate) fn doubt_rule(spec: &AgentSpec, is_contained: bool) -> DoubtRule {
    let goes_on = is_contained || spec.is_doubt_known;
    let operations: Vec<_> = spec.tools.iter().map(|tool| tool.spec().name).collect();
    Box::new(move |call| {
        if goes_on || operations.contains(&call.name) {
            return Ok(());
        }
        let message = format!(
            "Tenon stopped during {} {}, which could reach the network, so its effects are unknown",
            call.name,
            text::line(&call.subject(), 200)
        );
        Err(Fault::new(Code::UNKNOWN_EFFECTS, message).hint("Find out what it did before the work goes on."))
    })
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
        self.usage += usage;
        self.tokens = self.tokens.saturating_add(event.tokens().unwrap_or(0));
        true
    }

    pub fn observation(self) -> Observation {
        Observation::Spent { usage: self.usage, tokens: self.tokens }
    }
}
