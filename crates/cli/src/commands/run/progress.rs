//! What a run shows while it works.

use std::io;
use std::sync::{Arc, Mutex, OnceLock};

use tenon_types::{Call, CallId, Compaction, Event, Fault, Observer, Progress};
use tenon_types::{
    lock,
    text::{self, Plain},
};

use crate::out::{self, Style};

const LINE_BYTES: usize = 160;

/// The first error in writing to stdout. The turn goes on, but the run has failed.
pub type Unwritten = Arc<OnceLock<io::Error>>;

/// Retries, fallbacks and warnings, on stderr.
pub struct Troubles;

impl Observer for Troubles {
    fn observe(&self, progress: Progress) -> Result<(), Fault> {
        match progress {
            Progress::Retry { attempt, delay_ms, error } => {
                let seconds = delay_ms as f64 / 1000.0;
                out::note(&[
                    (Style::Warning, &format!("retry {attempt} in {seconds:.1} s: ")),
                    (Style::Plain, &error.message),
                ]);
            }
            Progress::Fallback { model, error } => {
                out::note(&[
                    (Style::Warning, &format!("falling back to {model}: ")),
                    (Style::Plain, &error.message),
                ]);
            }
            // The session has logged it.
            Progress::Warning(words) => out::note(&[(Style::Warning, "warning: "), (Style::Plain, &words)]),
            _ => {}
        }
        Ok(())
    }

    fn wants(&self, progress: &Progress) -> bool {
        matches!(progress, Progress::Retry { .. } | Progress::Fallback { .. } | Progress::Warning(_))
    }
}

/// The protocol's events on stdout.
pub struct EventLines(pub Mutex<tenon_wire::Events>, pub Unwritten);

impl Observer for EventLines {
    fn observe(&self, progress: Progress) -> Result<(), Fault> {
        if Troubles.wants(&progress) {
            return Troubles.observe(progress);
        }
        for event in lock(&self.0).translate(progress) {
            let _ = out::json(&event).map_err(|error| self.1.set(error));
        }
        Ok(())
    }

    fn wants(&self, progress: &Progress) -> bool {
        !progress.is_fleeting()
    }
}

/// The model's words on stdout, and a line for each step on stderr.
pub struct StepLines(Mutex<Steps>);

impl StepLines {
    pub fn new(unwritten: Unwritten) -> Self {
        Self(Mutex::new(Steps { unwritten, ..Steps::default() }))
    }
}

#[derive(Default)]
struct Steps {
    cleaner: Plain,
    /// Stdout ends in the middle of a line.
    in_line: bool,
    unwritten: Unwritten,
    calls: Vec<Call>,
    last_shown: Option<CallId>,
}

impl Observer for StepLines {
    fn observe(&self, progress: Progress) -> Result<(), Fault> {
        let mut steps = lock(&self.0);
        match progress {
            Progress::Text(piece) => {
                let piece = steps.cleaner.push(&piece);
                steps.write(&piece);
            }
            other => {
                steps.cleaner = Plain::default();
                if steps.in_line {
                    steps.write("\n");
                }
                steps.show(other);
            }
        }
        Ok(())
    }

    fn wants(&self, progress: &Progress) -> bool {
        !progress.is_fleeting()
    }
}

impl Steps {
    fn write(&mut self, words: &str) {
        if !words.is_empty() {
            self.in_line = !words.ends_with('\n');
        }
        let _ = out::data(words).map_err(|error| self.unwritten.set(error));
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
            Progress::Event(Event::ModelReplied(reply)) => self.calls = reply.calls,
            Progress::CallBegan(id) => {
                self.calls
                    .iter()
                    .filter(|call| call.id == id)
                    .for_each(|call| step(&call.name, &call.subject()));
                self.last_shown = Some(id);
            }
            Progress::Event(Event::CallFinished { call_id, result }) => {
                // Among calls that ran together, a failure says whose it is.
                let call = self
                    .calls
                    .iter()
                    .find(|call| call.id == call_id && self.last_shown.as_ref() != Some(&call_id));
                let whose = call.map(|call| format!("{}: ", call.name)).unwrap_or_default();
                result.error.iter().for_each(|fault| failed(&format!("{whose}{}", fault.message)));
            }
            Progress::Event(Event::CheckStarted { command }) => step("Check", &command),
            Progress::Event(Event::CheckFinished { error: Some(fault), .. }) => failed(&fault.message),
            Progress::Event(Event::CheckFinished { error: None, .. }) => {
                out::note(&[(Style::Good, "  ✓ "), (Style::Dim, "passed")])
            }
            Progress::Event(Event::Compacted(Compaction::Summary { .. })) => {
                step("Compact", "summarised earlier steps")
            }
            Progress::Event(Event::Compacted(_)) => step("Compact", "dropped old tool output"),
            other => drop(Troubles.observe(other)),
        }
    }
}

fn short(words: &str) -> String {
    // Control characters are shown, not dropped, so that none can hide a part of a command.
    let visible = text::head(words, 4 * LINE_BYTES)
        .replace(|c: char| text::is_control(c) && !c.is_whitespace(), "\u{fffd}");
    text::line(&visible.replace('\n', " ⏎ "), LINE_BYTES)
}
