//! What a run shows while it works.

use std::io;
use std::sync::Mutex;

use tenon_session::{Client, Update};
use tenon_types::text::{self, Plain};
use tenon_types::{Call, CallId, Checklist, Compaction, Event, Progress, lock};
use tenon_wire::Events;

use crate::out::{self, Format, Style};

const LINE_BYTES: usize = 160;

/// What is shown while the turn runs. Retries, fallbacks and warnings always are, on stderr.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum View {
    /// The model's words on stdout, and a line for each step on stderr.
    Steps,
    /// The same lines on stderr, with stdout kept for the answer that is accepted.
    Answer,
    /// The protocol's events on stdout.
    Events,
    /// Nothing else, since stdout is for the report.
    Json,
}

impl From<Format> for View {
    fn from(format: Format) -> Self {
        match format {
            Format::Text => Self::Steps,
            Format::Json => Self::Json,
        }
    }
}

pub fn is_trouble(progress: &Progress) -> bool {
    matches!(progress, Progress::Retry { .. } | Progress::Fallback { .. } | Progress::Warning(_))
}

pub fn show_trouble(progress: Progress) {
    let (heading, words) = match progress {
        Progress::Retry { attempt, delay_ms, error } => {
            (format!("retry {attempt} in {:.1} s: ", delay_ms as f64 / 1000.0), error.message)
        }
        Progress::Fallback { model, error } => (format!("falling back to {model}: "), error.message),
        Progress::Warning(words) => ("warning: ".into(), words),
        _ => return,
    };
    out::note(&[(Style::Warning, &heading), (Style::Plain, &words)]);
}

/// The run's client of its session.
pub struct ProgressPrinter {
    view: View,
    events: Mutex<Events>,
    steps: Mutex<Steps>,
}

#[derive(Default)]
struct Steps {
    cleaner: Plain,
    /// Stdout ends in the middle of a line.
    in_line: bool,
    unwritten: Option<io::Error>,
    /// Those of the last reply and of its subagents, each with the name that it is shown under.
    calls: Vec<(String, Call)>,
    last_shown: Option<CallId>,
}

impl ProgressPrinter {
    pub fn new(view: View, events: Events) -> Self {
        Self { view, events: events.into(), steps: Mutex::default() }
    }

    /// The first error in writing to stdout. The turn goes on after it, but the run has failed.
    pub fn unwritten(&self) -> Option<io::Error> {
        lock(&self.steps).unwritten.take()
    }
}

impl Client for ProgressPrinter {
    fn update(&self, update: Update) {
        let Update::Progress(progress) = update else { return };
        let mut steps = lock(&self.steps);
        match (self.view, progress) {
            (View::Steps, Progress::Text(piece)) => {
                let piece = steps.cleaner.push(&piece);
                steps.write(&piece);
            }
            (View::Steps | View::Answer, other) => {
                steps.cleaner = Plain::default();
                if steps.in_line {
                    steps.write("\n");
                }
                steps.show(other);
            }
            (View::Events, progress) if !is_trouble(&progress) => {
                for event in lock(&self.events).translate(progress) {
                    steps.unwritten = steps.unwritten.take().or(out::json(&event).err());
                }
            }
            (_, progress) => show_trouble(progress),
        }
    }

    fn wants_progress(&self, progress: &Progress) -> bool {
        if self.view == View::Json { is_trouble(progress) } else { !progress.is_fleeting() }
    }
}

impl Steps {
    fn write(&mut self, words: &str) {
        if !words.is_empty() {
            self.in_line = !words.ends_with('\n');
        }
        self.unwritten = self.unwritten.take().or(out::data(words).err());
    }

    fn call(&self, id: &CallId) -> Option<&(String, Call)> {
        self.calls.iter().rfind(|(_, call)| call.id == *id)
    }

    fn show(&mut self, progress: Progress) {
        let step = |name: &str, detail: &str| {
            out::note(&[
                (Style::Dim, "› "),
                (Style::Bold, &short(name)),
                (Style::Plain, " "),
                (Style::Plain, &short(detail)),
            ]);
        };
        let failed = |words: &str| out::note(&[(Style::Bad, "  ✗ "), (Style::Dim, &short(words))]);
        match progress {
            Progress::Event(Event::ModelReplied(reply)) => {
                self.calls = reply.calls.into_iter().map(|call| (call.name.clone(), call)).collect();
            }
            Progress::Event(Event::Subagent { call_id, event }) => match *event {
                Event::ModelReplied(reply) => {
                    let job = self.call(&call_id).map_or("Subagent".into(), |(_, call)| call.subject());
                    let named = |call: Call| (format!("{} › {}", text::line(&job, 40), call.name), call);
                    self.calls.extend(reply.calls.into_iter().map(named));
                }
                event @ Event::CallFinished { .. } => self.show(Progress::Event(event)),
                _ => {}
            },
            Progress::CallBegan(id) => {
                if let Some((name, call)) = self.call(&id) {
                    step(name, &call.subject());
                    for item in Checklist::of(call).unwrap_or_default().0 {
                        out::note(&[(Style::Dim, "  "), (Style::Plain, &short(&item.to_string()))]);
                    }
                }
                self.last_shown = Some(id);
            }
            Progress::Event(Event::CallFinished { call_id, ref result })
                if let Some(fault) = &result.error =>
            {
                // Among calls that ran together, a failure says whose it is.
                match self.call(&call_id) {
                    Some((name, _)) if self.last_shown != Some(call_id) => {
                        failed(&format!("{name}: {}", fault.message))
                    }
                    _ => failed(&fault.message),
                }
            }
            Progress::Event(Event::CheckStarted { command }) => step("Check", &command),
            Progress::Event(Event::CheckFinished { error: Some(fault), .. }) => failed(&fault.message),
            Progress::Event(Event::CheckFinished { error: None, .. }) => {
                out::note(&[(Style::Good, "  ✓ "), (Style::Dim, "passed")])
            }
            Progress::Event(Event::Compacted(Compaction::Summary { .. })) => {
                step("Compact", "summarised earlier steps")
            }
            Progress::Event(Event::Compacted(Compaction::RetirePrompts { .. })) => {
                step("Compact", "long or old prompts go into the next summary")
            }
            Progress::Event(Event::Compacted(_)) => step("Compact", "dropped old tool output"),
            other => show_trouble(other),
        }
    }
}

fn short(words: &str) -> String {
    // Control characters are shown, not dropped, so that none can hide a part of a command.
    let visible = text::head(words, 4 * LINE_BYTES)
        .replace(|c: char| text::is_control(c) && !c.is_whitespace(), "\u{fffd}");
    text::line(&visible.replace('\n', " ⏎ "), LINE_BYTES)
}
