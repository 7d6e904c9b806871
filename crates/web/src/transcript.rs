//! A session's events as what was said and done. It reads and renders each only once.

use std::sync::Arc;

use jiff::Timestamp;
use maud::{Markup, html};
use serde_json::Value;
use tenon_display::Syntaxes;
use tenon_store::{Entry, SESSION_NOT_FOUND};
use tenon_types::{Call, Compaction, Event, Fault, SessionId, Status, ToolResult, text};

use crate::route::Address;
use crate::{App, Result, show};

/// A page ends at so many steps, or after the one that brings it to this size.
const PAGE: usize = 150;
const PAGE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Transcript {
    seen: u32,
    /// The id of the latest turn.
    turn: Arc<str>,
    steps: Vec<Step>,
}

struct Step {
    turn: Arc<str>,
    at: Timestamp,
    deed: Deed,
    shown: Option<Markup>,
}

pub enum Deed {
    /// What the agent was told, and as what.
    Input(&'static str, String),
    Reply(String),
    /// Also a check, as a call of that name. The result comes with its time.
    Call(Call, Option<(Box<ToolResult>, Timestamp)>),
    /// A heading, and what lies behind it.
    Note(String, String),
    Stopped(Fault),
}

/// The page of a session's steps that the address asks for, of the turns whose ids have this start.
pub async fn page(app: &App, address: &Address, id: &SessionId, turns: String) -> Result<Markup> {
    let shared = app.transcripts.get_or(id.clone(), async { Ok(Arc::default()) }).await?;
    let transcript = shared.lock_owned().await;
    let seen = transcript.seen;
    let mut transcript = match app.store.fold_on(id, (transcript, seen), |it, entry| it.add(entry)).await {
        Err(fault) if fault.code == SESSION_NOT_FOUND => {
            return Ok(show::empty("No transcript", "Its session is not in the store."));
        }
        read => read?,
    };
    let address = address.clone();
    app.aside(move |syntaxes| transcript.render(syntaxes, &address, &turns)).await
}

impl Transcript {
    fn add(&mut self, Entry { revision, at, event }: Entry) {
        self.seen = revision;
        let note = |heading: &str, text| Deed::Note(heading.into(), text);
        let deeds = match event {
            Event::TurnStarted { turn_id, prompt, .. } => {
                self.turn = turn_id.as_str().into();
                vec![Deed::Input("Prompt", prompt)]
            }
            Event::Steered(steer) => vec![Deed::Input("Steering", steer.text)],
            Event::Attached(it) => vec![note(&format!("Attached {}", it.source), it.text)],
            Event::Notice { text } => vec![note("Tenon told the agent", text)],
            Event::Compacted(Compaction::Summary { text, .. }) => {
                vec![note("Earlier steps were summarised", text)]
            }
            Event::UserCalled(call) => vec![Deed::Call(call, None)],
            Event::ModelReplied(reply) => {
                let said = (!reply.text.trim().is_empty()).then_some(Deed::Reply(reply.text));
                said.into_iter().chain(reply.calls.into_iter().map(|call| Deed::Call(call, None))).collect()
            }
            Event::CheckStarted { command } => {
                vec![Deed::Call(
                    Call::new("Check", [("command".into(), command.into())].into_iter().collect()),
                    None,
                )]
            }
            Event::CallFinished { call_id, result } => return self.finish(|it| it.id == call_id, result, at),
            Event::CheckFinished { error, .. } => {
                return self.finish(
                    |it| it.name == "Check",
                    ToolResult { error, ..ToolResult::default() },
                    at,
                );
            }
            Event::TurnFinished(result) => match (result.error, result.status) {
                (_, Status::Cancelled) => vec![note("The turn was cancelled", String::new())],
                (error, _) => error.map(Deed::Stopped).into_iter().collect(),
            },
            Event::Material(_)
            | Event::Bookmark(_)
            | Event::ModelRequested { .. }
            | Event::CallStarted { .. }
            | Event::Compacted(_) => {
                return;
            }
        };
        self.steps.extend(deeds.into_iter().map(|deed| Step {
            turn: self.turn.clone(),
            at,
            deed,
            shown: None,
        }));
    }

    fn finish(&mut self, is_meant: impl Fn(&Call) -> bool, mut result: ToolResult, at: Timestamp) {
        for step in self.steps.iter_mut().rev() {
            if let Deed::Call(call, outcome @ None) = &mut step.deed
                && is_meant(call)
            {
                result.images.clear();
                (*outcome, step.shown) = (Some((result.into(), at)), None);
                return;
            }
        }
    }

    fn render(&mut self, syntaxes: &Syntaxes, address: &Address, turns: &str) -> Markup {
        let query = address.query.get("q");
        let wanted = query.map(folded);
        let mut steps: Vec<_> = (self.steps.iter_mut().enumerate())
            .filter(|(_, step)| step.turn.starts_with(turns))
            .filter(|(_, step)| wanted.as_ref().is_none_or(|wanted| step.deed.holds(wanted)))
            .collect();
        let total = steps.len();
        let before = address.query.parsed("before").unwrap_or(usize::MAX);
        let end = steps.partition_point(|(index, _)| *index < before);
        let (mut start, mut bytes) = (end, 0);
        while start > end.saturating_sub(PAGE) && bytes < PAGE_BYTES {
            start -= 1;
            let (index, step) = &mut steps[start];
            bytes += step
                .shown
                .get_or_insert_with(|| show::deed::deed(syntaxes, *index, step.at, &step.deed))
                .0
                .len();
        }
        let steps = &steps[start..end];
        let earlier = steps.first().filter(|_| start > 0).map(|(index, _)| index.to_string());
        html! {
            section #transcript {
                .toolbar {
                    h2 { "Transcript" }
                    span.muted {
                        (tenon_display::count(total, "step"))
                        @if query.is_some() { " found · " a href=(address.with(&[("q", ""), ("before", "")])) { "Show all" } }
                    }
                    (show::search(address, "Search this transcript"))
                }
                @if let Some(index) = earlier {
                    p.more { a.button href=(address.with(&[("before", &index)])) { "Earlier steps" } }
                }
                @match (total, query) {
                    (0, Some(_)) => (show::empty("Nothing matches", "Prompts, replies, calls and their results are searched.")),
                    (0, None) => (show::empty("Nothing yet", "Each step appears here as it is recorded.")),
                    _ => .steps data-find=[query] data-follow[end == total && query.is_none()] {
                        @for shown in steps.iter().filter_map(|(_, step)| step.shown.as_ref()) { (shown) }
                    },
                }
                @if end < total { p.more { a.button href=(address.with(&[("before", "")])) { "Latest steps" } } }
            }
        }
    }
}

impl Deed {
    fn holds(&self, wanted: &str) -> bool {
        let has = |text: &str| folded(text).contains(wanted);
        match self {
            Self::Input(_, text) | Self::Reply(text) => has(text),
            Self::Note(heading, text) => has(heading) || has(text),
            Self::Stopped(fault) => has(&fault.message),
            Self::Call(call, outcome) => {
                has(&call.name)
                    || call.input.values().any(|value| any_leaf(value, &has))
                    || outcome.as_ref().is_some_and(|(result, _)| has(&result.for_model()))
            }
        }
    }
}

fn any_leaf(value: &Value, has: &dyn Fn(&str) -> bool) -> bool {
    match value {
        Value::String(text) => has(text),
        Value::Array(items) => items.iter().any(|item| any_leaf(item, has)),
        Value::Object(fields) => fields.values().any(|field| any_leaf(field, has)),
        _ => false,
    }
}

fn folded(words: &str) -> String {
    text::line(&text::plain(words), usize::MAX).to_lowercase()
}
