//! A session's events as what was said and done. It reads and renders each only once.

use std::sync::Arc;

use jiff::Timestamp;
use maud::{Markup, html};
use serde_json::Value;
use tenon_display::Syntaxes;
use tenon_store::Entry;
use tenon_types::{Call, CallId, Compaction, Event, Status, ToolResult, text};

use crate::route::Address;
use crate::show;
use crate::show::step::StepContent;

/// A page ends at so many steps, or after the one that brings it to this size.
const PAGE: usize = 150;
const PAGE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Transcript {
    pub seen: u32,
    /// The id of the latest turn.
    turn: Arc<str>,
    steps: Vec<TranscriptStep>,
}

struct TranscriptStep {
    turn: Arc<str>,
    /// That of the subagent whose step it is.
    job: Option<String>,
    at: Timestamp,
    content: StepContent,
    shown: Option<Markup>,
}

impl Transcript {
    pub fn add(&mut self, Entry { revision, at, event }: Entry) {
        self.seen = revision;
        let note = |heading: &str, text| StepContent::Note(heading.into(), text);
        let (subagent, event) = match event {
            Event::Subagent { call_id, event } => (Some(call_id), *event),
            own => (None, own),
        };
        let contents = match event {
            // The call shows its prompt.
            Event::TurnStarted { .. } if subagent.is_some() => return,
            Event::TurnStarted { turn_id, prompt, .. } => {
                self.turn = turn_id.as_str().into();
                vec![StepContent::Input("Prompt", prompt)]
            }
            Event::Steered(steer) => vec![StepContent::Input("Steering", steer.text)],
            Event::Attached(it) => vec![note(&format!("Attached {}", it.source), it.text)],
            Event::Notice { text } => vec![note("Tenon told the agent", text)],
            Event::Compacted(Compaction::Summary { text, .. }) => {
                vec![note("Earlier steps were summarised", text)]
            }
            Event::UserCalled(call) => vec![StepContent::Call(call, None)],
            Event::ModelReplied(reply) => {
                let said = (!reply.text.trim().is_empty()).then_some(StepContent::Reply(reply.text));
                let calls = reply.calls.into_iter().map(|call| StepContent::Call(call, None));
                said.into_iter().chain(calls).collect()
            }
            Event::CheckStarted { command } => {
                let input = [("command".into(), command.into())].into_iter().collect();
                vec![StepContent::Call(Call::new("Check", input), None)]
            }
            Event::CallFinished { call_id, result } => return self.finish(|it| it.id == call_id, result, at),
            Event::CheckFinished { error, .. } => {
                let result = ToolResult { error, ..ToolResult::default() };
                return self.finish(|it| it.name == "Check", result, at);
            }
            Event::TurnFinished(result) => match (result.error, result.status) {
                (_, Status::Cancelled) => vec![note("The turn was cancelled", String::new())],
                (error, _) => error.map(StepContent::Stopped).into_iter().collect(),
            },
            Event::Material(_)
            | Event::Bookmark(_)
            | Event::Subagent { .. }
            | Event::ModelRequested { .. }
            | Event::CallStarted { .. }
            | Event::Compacted(_) => return,
        };
        let job = subagent.map(|id| self.job_of(&id));
        for content in contents {
            self.steps.push(TranscriptStep {
                turn: self.turn.clone(),
                job: job.clone(),
                at,
                content,
                shown: None,
            });
        }
    }

    fn job_of(&self, id: &CallId) -> String {
        let job = self.steps.iter().rev().find_map(|step| match &step.content {
            StepContent::Call(call, _) if call.id == *id => Some(call.subject()),
            _ => None,
        });
        text::line(&text::plain(&job.unwrap_or_default()), 80)
    }

    fn finish(&mut self, is_meant: impl Fn(&Call) -> bool, mut result: ToolResult, at: Timestamp) {
        for step in self.steps.iter_mut().rev() {
            if let StepContent::Call(call, outcome @ None) = &mut step.content
                && is_meant(call)
            {
                result.images.clear();
                *outcome = Some((result.into(), at));
                step.shown = None;
                return;
            }
        }
    }

    pub fn render(&mut self, syntaxes: &Syntaxes, address: &Address, turns: &str) -> Markup {
        let query = address.query.get("q");
        let wanted = query.map(folded);
        let mut steps: Vec<_> = (self.steps.iter_mut().enumerate())
            .filter(|(_, step)| step.turn.starts_with(turns))
            .filter(|(_, step)| wanted.as_ref().is_none_or(|wanted| step.content.holds(wanted)))
            .collect();
        let total = steps.len();
        let before = address.query.parsed("before").unwrap_or(usize::MAX);
        let end = steps.partition_point(|(index, _)| *index < before);
        let mut start = end;
        let mut bytes = 0;
        while start > end.saturating_sub(PAGE) && bytes < PAGE_BYTES {
            start -= 1;
            let (index, step) = &mut steps[start];
            let render = || {
                let shown = show::step::render(syntaxes, *index, step.at, &step.content);
                match &step.job {
                    Some(job) => {
                        html! { .subagent id={ "subagent-" (*index) } { .note { "Subagent: " (job) } (shown) } }
                    }
                    None => shown,
                }
            };
            bytes += step.shown.get_or_insert_with(render).0.len();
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

impl StepContent {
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
