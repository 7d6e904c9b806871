//! One step of a transcript.

use jiff::Timestamp;
use maud::{Markup, html};
use serde_json::Value;
use tenon_display::Syntaxes;
use tenon_types::{Call, Checklist, Fault, ToolResult, text};

use super::prose::markdown;
use super::{Tone, code, fault, span, time};

/// A longer input starts folded.
const SHORT_INPUT: usize = 600;

pub enum StepContent {
    /// What the agent was told, and as what.
    Input(&'static str, String),
    Reply(String),
    /// Also a check, as a call of that name. The result comes with its time.
    Call(Call, Option<(Box<ToolResult>, Timestamp)>),
    /// A heading, and what lies behind it.
    Note(String, String),
    Stopped(Fault),
}

pub fn render(syntaxes: &Syntaxes, index: usize, at: Timestamp, content: &StepContent) -> Markup {
    let id = format!("step-{index}");
    match content {
        StepContent::Input(kind, text) => html! {
            details.input id=(id) open[text.len() <= SHORT_INPUT] {
                summary { b { (kind) } span.subject.folded { (text::line(&text::plain(text::head(text, 1000)), 200)) } (time(at)) }
                (markdown(Some(syntaxes), text))
            }
        },
        StepContent::Reply(text) => html! { .reply id=(id) { (markdown(Some(syntaxes), text)) } },
        StepContent::Note(heading, text) if text.is_empty() => html! { p.note id=(id) { (heading) } },
        StepContent::Note(heading, text) => html! {
            details.note id=(id) { summary { (text::line(heading, 200)) } (code::output(text)) }
        },
        StepContent::Stopped(error) => html! { div id=(id) { (fault(error)) } },
        StepContent::Call(call, _) if let Some(checklist) = Checklist::of(call) => html! {
            details.call id=(id) open {
                summary { b { "Checklist" } code.subject { (checklist.tally()) } }
                (code::output(&checklist.to_string()))
            }
        },
        StepContent::Call(call, outcome) => {
            let (tone, state) = match outcome {
                None => (Tone::Busy, "no result yet".into()),
                Some((result, _)) if result.error.is_some() => (Tone::Bad, "failed".into()),
                Some((_, ended)) if ended.duration_since(at).as_secs() > 0 => (Tone::Good, span(at, *ended)),
                Some(_) => (Tone::Good, String::new()),
            };
            html! {
                details.call.(tone.class()) id=(id) {
                    summary {
                        b { (text::line(&call.name, 80)) }
                        code.subject { (text::line(&subject(call), 300)) }
                        span.state { (state) }
                    }
                    (arguments(syntaxes, call))
                    @if let Some((result, _)) = outcome {
                        @if let Some(error) = &result.error { (fault(error)) }
                        @if !result.text.trim().is_empty() { (code::output(&result.text)) }
                    }
                }
            }
        }
    }
}

fn subject(call: &Call) -> String {
    let first = || call.input.values().find_map(Value::as_str).unwrap_or_default().into();
    Some(call.subject()).filter(|subject| !subject.is_empty()).unwrap_or_else(first)
}

fn arguments(syntaxes: &Syntaxes, call: &Call) -> Markup {
    let path = call.input.get("path").and_then(Value::as_str).unwrap_or_default();
    let language = path.rsplit(['.', '/']).next().unwrap_or_default();
    html! {
        dl.arguments {
            @for (name, value) in &call.input {
                @let text = value.as_str().map_or_else(|| format!("{value:#}"), String::from);
                @let text = code::clipped(&text);
                dt { (text::line(name, 80)) }
                @match name.as_str() {
                    "find" => dd.removed { (code::block(syntaxes, language, &text)) },
                    "replace" | "content" => dd.added { (code::block(syntaxes, language, &text)) },
                    "input" if call.name == "apply_patch" => dd { (code::block(syntaxes, "diff", &text)) },
                    "command" => dd { (code::block(syntaxes, "sh", &text)) },
                    _ => dd { (code::block(syntaxes, "", &text)) },
                }
            }
        }
    }
}
