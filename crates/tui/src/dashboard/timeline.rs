//! The timeline of the selected session.

use std::task::Context;

use ratatui::text::Span;
use tenon_host::tool::try_blocking;
use tenon_store::{Moment, Store};
use tenon_types::{Fault, SessionId};

use super::LiveRow;
use super::background::BackgroundRead;
use crate::render::Para;
use crate::render::theme::{ACCENT, BAD, BOLD, DIM, GOOD, PLAIN, WARN};
use crate::wording;

pub struct Timeline {
    store: Store,
    /// The session, and if it is live how it stands: a change of either calls for a new read.
    wanted: (Option<SessionId>, Option<LiveRow>),
    stale: bool,
    lines: Vec<Para>,
    reading: BackgroundRead<(SessionId, Result<Vec<Para>, Fault>)>,
}

impl Timeline {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            wanted: (None, None),
            stale: false,
            lines: Vec::new(),
            reading: BackgroundRead::default(),
        }
    }

    pub fn lines(&self) -> &[Para] {
        &self.lines
    }

    /// One read at a time, so that scrolling through a list does not pile them up.
    pub fn show(&mut self, session: Option<SessionId>, live: Option<LiveRow>) {
        if session != self.wanted.0 {
            self.lines.clear();
        }
        let wanted = (session, live);
        self.stale |= wanted != self.wanted;
        self.wanted = wanted;
        if let Some(id) = self.wanted.0.clone().filter(|_| self.stale && !self.reading.is_running()) {
            let store = self.store.clone();
            self.stale = false;
            self.reading = BackgroundRead::start(async move {
                let moments = store.timeline(&id).await;
                (id, try_blocking(|| moments.map(|moments| lines(&moments))).await)
            });
        }
    }

    pub fn poll(&mut self, context: &mut Context<'_>) -> bool {
        let Some((id, lines)) = self.reading.poll(context) else { return false };
        if Some(id) == self.wanted.0 {
            self.lines = lines.unwrap_or_else(|fault| wording::failure(&fault));
        }
        true
    }
}

/// The start of a request or a call is left out once its end is there, which has its duration.
fn lines(moments: &[Moment]) -> Vec<Para> {
    let mut lines = Vec::new();
    for (index, Moment { kind, summary, duration_ms, .. }) in moments.iter().enumerate() {
        let is_last = index + 1 == moments.len();
        let (mark, mark_style, style, text) = match (*kind, summary.strip_suffix(": ok")) {
            ("turn_started" | "steered", _) => ("›", ACCENT, BOLD, summary.as_str()),
            ("model_requested" | "call_started" | "check_started", _) if is_last => {
                ("…", DIM, DIM, summary.as_str())
            }
            ("model_requested" | "call_started" | "check_started" | "user_called" | "material", _) => {
                continue;
            }
            ("model_replied", _) => ("•", DIM, PLAIN, summary.as_str()),
            ("call_finished" | "check_finished", Some(call)) => ("✓", GOOD, DIM, call),
            ("call_finished" | "check_finished", None) => ("✗", BAD, DIM, summary.as_str()),
            ("turn_finished", _) if summary == "completed" => ("└", DIM, DIM, summary.as_str()),
            ("turn_finished", _) => ("└", WARN, WARN, summary.as_str()),
            _ => ("·", DIM, DIM, summary.as_str()),
        };
        if *kind == "turn_started" {
            lines.push(Para::blank());
        }
        let time = match *duration_ms {
            None => String::new(),
            Some(milliseconds @ ..1000) => format!("{milliseconds}ms"),
            Some(milliseconds) => wording::duration(std::time::Duration::from_millis(milliseconds)),
        };
        let line =
            Para::new(style, text).indent(Span::styled(format!("{mark} "), mark_style), Span::default());
        lines.push(line.indent(Span::styled(format!("{time:>7} "), DIM), Span::default()));
    }
    lines
}
