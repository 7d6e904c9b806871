//! The UI's client of a session. It renders updates away from both the turn and the keyboard.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use tenon_session::{Client, Question, Update};
use tenon_types::{Event, Progress, SessionId, Usage, lock, text};

use super::context::UiContext;
use super::event::{EventSender, UiEvent};
use super::question::QuestionView;
use crate::render::Para;
use crate::transcript::{Detail, TranscriptView};
use crate::wording::{self, count, note};

/// The turns that are shown again when a stored session opens.
const RETOLD_TURNS: usize = 3;

pub struct Renderer {
    shared: Arc<UiContext>,
    events: EventSender,
    cwd: PathBuf,
    /// Said when the session opens.
    warning: Option<String>,
    transcript: Mutex<TranscriptView>,
    /// Gathered while a stored session is opened.
    past: Mutex<(LastTurns, Usage)>,
    created: Instant,
}

impl Renderer {
    pub fn new(shared: Arc<UiContext>, events: EventSender, cwd: PathBuf, warning: Option<String>) -> Self {
        let transcript = TranscriptView::new(cwd.clone(), shared.syntaxes.clone(), Detail::Folded).into();
        Self { shared, events, cwd, warning, transcript, past: Mutex::default(), created: Instant::now() }
    }

    fn progress(&self, progress: Progress) {
        match &progress {
            Progress::Context { used_bytes, window_bytes } => self.context(*used_bytes, *window_bytes),
            Progress::Event(Event::Steered(steer)) => self.events.send(UiEvent::Steered(steer.id.clone())),
            Progress::Event(event) if let Some(usage) = event.usage() => {
                self.events.send(UiEvent::Spent(usage))
            }
            _ => {}
        }
        let trace = match &progress {
            Progress::Event(event) if self.shared.debug.load(Ordering::Relaxed) => {
                let event = text::line(&serde_json::to_string(event).unwrap_or_default(), 300);
                Some(note(format!("{:9.3} {event}", self.created.elapsed().as_secs_f64())).verbatim())
            }
            _ => None,
        };
        let mut transcript = lock(&self.transcript);
        let mut finished = transcript.tell(progress);
        finished.extend(trace);
        self.events.send(UiEvent::Told { finished, now: transcript.now(), doing: transcript.doing() });
    }

    fn context(&self, used_bytes: usize, window_bytes: usize) {
        self.events.send(UiEvent::Context(100 * used_bytes / window_bytes.max(1)));
    }

    /// Shows how a stored session ended.
    fn opened(&self, id: SessionId) {
        let (last, usage) = std::mem::take(&mut *lock(&self.past));
        let lines =
            last.retell(TranscriptView::new(self.cwd.clone(), self.shared.syntaxes.clone(), Detail::Folded));
        self.events.send(UiEvent::Said(lines));
        self.events.send(UiEvent::Said(lock(&self.transcript).open_checklist()));
        if let Some(warning) = &self.warning {
            self.events.send(UiEvent::Said(wording::warning(warning)));
        }
        self.events.send(UiEvent::Opened(id, usage));
    }
}

impl Client for Renderer {
    fn update(&self, update: Update) {
        match update {
            Update::Progress(progress) => self.progress(progress),
            Update::Stored(event) => {
                lock(&self.transcript).follow_checklist(&event);
                let (last, usage) = &mut *lock(&self.past);
                *usage += event.usage().unwrap_or_default();
                last.add(event, RETOLD_TURNS);
            }
            Update::Opened(id) => self.opened(id),
            Update::WillChange(id, action) => lock(&self.transcript).foresee(id, action),
            Update::Asked(id, question) => {
                let call_id = match &question {
                    Question::Approval(approval) => {
                        lock(&self.transcript).asked(&approval.call_id, &approval.action);
                        Some(&approval.call_id)
                    }
                    Question::Inquiry(inquiry) => inquiry.call_id.as_ref(),
                    _ => None,
                };
                let subagent = call_id.and_then(|id| lock(&self.transcript).subagent_of(id));
                let mut view = QuestionView::new(question, &self.cwd, &self.shared.syntaxes);
                view.subject.extend(subagent.map(|job| note(format!("  From the subagent “{job}”"))));
                self.events.send(UiEvent::Question(id, view));
            }
            Update::Context(report) => self.context(report.used_bytes, report.window_bytes),
            other => self.events.send(UiEvent::Update(other.into())),
        }
    }

    fn wants_stored(&self, _: &Event) -> bool {
        true
    }
}

/// The events of a session's last turns.
#[derive(Default)]
pub struct LastTurns {
    turns: VecDeque<Vec<Event>>,
    earlier: usize,
}

impl LastTurns {
    pub fn add(&mut self, event: Event, most: usize) {
        if matches!(event, Event::TurnStarted { .. }) {
            self.turns.push_back(Vec::new());
            if self.turns.len() > most {
                self.turns.pop_front();
                self.earlier += 1;
            }
        }
        if let Some(turn) = self.turns.back_mut() {
            turn.push(event);
        }
    }

    pub fn retell(self, transcript: TranscriptView) -> Vec<Para> {
        let all = self.earlier + self.turns.len();
        let earlier = (self.earlier > 0)
            .then(|| note(format!("… {} (/history {all})", count(self.earlier, "earlier turn"))));
        earlier.into_iter().chain(transcript.retell(self.turns.into_iter().flatten())).collect()
    }
}
