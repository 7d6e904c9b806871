//! A session's progress as lines to read: those that are finished, and the few that still change.

mod calls;
mod checklist;

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Instant;

use ratatui::text::Span;
use tenon_operator::{NEWS_HEADING, cursor_of};
use tenon_types::{Action, CallId, Checklist, Compaction, Event, Fault, Progress, Status, TurnResult, text};

use self::calls::CallView;
use crate::render::theme::{ACCENT, BOLD, DIM, GOOD, PLAIN};
use crate::render::{self, Markdown, Para, Syntaxes};
use crate::wording::{self, count, marked, note};

/// How much of a long text is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    Folded,
    Whole,
}

impl Detail {
    /// Keeps the first and the last few lines.
    pub fn fold(self, mut lines: Vec<Para>, first: usize, last: usize) -> Vec<Para> {
        if self == Self::Folded && lines.len() > first + last + 1 {
            let hidden = first..lines.len() - last;
            let sign = note(format!("… {} more lines (/history)", hidden.len()));
            lines.splice(hidden, [sign]);
        }
        lines
    }

    /// Shortens each long line.
    fn narrow(self, words: &str, bytes: usize) -> String {
        let most = if self == Self::Folded { bytes } else { usize::MAX };
        let line = |line: &str| match line.len() > most {
            true => format!("{}…\n", text::head(line, most)),
            false => format!("{line}\n"),
        };
        words.trim_end().lines().map(line).collect()
    }
}

pub struct TranscriptView {
    cwd: PathBuf,
    detail: Detail,
    syntaxes: Syntaxes,
    markdown: Markdown,
    reply: ReplyState,
    /// The calls that have not finished.
    calls: Vec<CallView>,
    actions: HashMap<CallId, Action>,
    check: Option<String>,
    checklist: Checklist,
    /// The last thing told was a call of one line, which the next such follows without a gap.
    in_list: bool,
    /// When the turn began, unless it is told from the log.
    began: Option<Instant>,
    finished: Vec<Para>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ReplyState {
    Awaited,
    /// Some of its text has come.
    Begun,
    /// Some of its lines are finished.
    Shown,
}

impl TranscriptView {
    pub fn new(cwd: PathBuf, syntaxes: Syntaxes, detail: Detail) -> Self {
        Self {
            cwd,
            detail,
            markdown: Markdown::new(syntaxes.clone()),
            syntaxes,
            reply: ReplyState::Awaited,
            calls: Vec::new(),
            actions: HashMap::new(),
            check: None,
            checklist: Checklist::default(),
            in_list: false,
            began: None,
            finished: Vec::new(),
        }
    }

    /// Stored events, from first to last.
    pub fn retell(mut self, events: impl IntoIterator<Item = Event>) -> Vec<Para> {
        events.into_iter().for_each(|event| self.event(event));
        self.finished
    }

    /// Gives the lines that are finished by it.
    pub fn tell(&mut self, progress: Progress) -> Vec<Para> {
        match progress {
            Progress::Event(event) => {
                if matches!(event, Event::TurnStarted { .. }) {
                    self.began = Some(Instant::now());
                }
                self.event(event);
            }
            Progress::Text(piece) => self.text(&piece),
            Progress::CallBegan(id) => self.update_call(&id, CallView::begin),
            Progress::Output { call_id, text } => self.update_call(&call_id, |call| call.print(&text)),
            Progress::Retry { attempt, delay_ms, error } => {
                self.void(&format!("Retry {attempt} in {:.1} s", delay_ms as f64 / 1000.0), &error)
            }
            Progress::Fallback { model, error } => self.void(&format!("Falling back to {model}"), &error),
            Progress::Warning(warning) => self.block(wording::warning(&warning)),
            Progress::Scheduled(_) | Progress::Context { .. } => {}
        }
        std::mem::take(&mut self.finished)
    }

    /// The user has been shown exactly what the call will do.
    pub fn asked(&mut self, id: &CallId, action: &Action) {
        self.in_list = false;
        self.update_call(id, CallView::asked);
        self.foresee(id.clone(), action.clone());
    }

    /// What a call will do, which may be learnt before the call itself is told.
    pub fn foresee(&mut self, id: CallId, action: Action) {
        self.actions.insert(id, action);
    }

    /// The job of the subagent that makes a call.
    pub fn subagent_of(&self, id: &CallId) -> Option<String> {
        self.calls.iter().find(|call| call.id() == id)?.subagent.clone()
    }

    pub fn follow_checklist(&mut self, event: &Event) {
        if let Some(checklist) = Checklist::set_by(event) {
            self.checklist = checklist;
        }
    }

    /// The checklist, unless all of it is done.
    pub fn open_checklist(&self) -> Vec<Para> {
        if self.checklist.open_items().next().is_none() {
            return Vec::new();
        }
        let heading = Para::new(BOLD, "Checklist").then(DIM, format!(" · {}", self.checklist.tally()));
        marked(Span::styled("● ", ACCENT), [heading].into_iter().chain(checklist::lines(&self.checklist)))
    }

    /// What is under way.
    pub fn now(&self) -> Vec<Para> {
        let mut lines = self.markdown.pending();
        let is_text = !lines.is_empty();
        lines.extend(self.calls.iter().flat_map(CallView::under_way));
        lines.extend(self.check.iter().map(|check| calls::running("Check", check)));
        let follows = if is_text { self.reply == ReplyState::Shown } else { self.in_list };
        if !follows && !lines.is_empty() {
            lines.insert(0, Para::blank());
        }
        lines.extend(checklist::standing(&self.checklist).into_iter().flat_map(|line| [Para::blank(), line]));
        lines
    }

    pub fn doing(&self) -> &'static str {
        match self.reply {
            _ if !self.calls.is_empty() || self.check.is_some() => "Running",
            ReplyState::Awaited => "Thinking",
            ReplyState::Begun | ReplyState::Shown => "Writing",
        }
    }

    fn event(&mut self, event: Event) {
        self.follow_checklist(&event);
        match event {
            Event::Subagent { call_id, event } => self.subagent_event(&call_id, *event),
            Event::TurnStarted { turn_id, prompt, .. } if cursor_of(&turn_id).is_some() => {
                let news = prompt.trim_start_matches(NEWS_HEADING).trim_end();
                let line = |line: &str| match line.strip_prefix("  | ") {
                    Some(quoted) => render::lines(PLAIN, quoted).into_iter().map(wording::barred).collect(),
                    None => marked(Span::styled("● ", ACCENT), render::lines(BOLD, line)),
                };
                self.block(news.lines().flat_map(line).collect());
            }
            Event::TurnStarted { prompt, .. } => self.said(&prompt),
            Event::Attached(attachment) => {
                self.finished.push(note(format!("  ↳ attached {}", attachment.source)))
            }
            Event::UserCalled(call) => self.calls = vec![CallView::new(call)],
            Event::Steered(steer) => self.said(&steer.text),
            Event::ModelReplied(reply) => {
                if self.reply == ReplyState::Awaited {
                    self.text(&reply.text);
                }
                self.end_text();
                // An outside agent reports calls that run together one by one.
                self.calls.extend(reply.calls.into_iter().map(CallView::new));
            }
            Event::CallFinished { call_id, result } => {
                if let Some(at) = self.calls.iter().position(|call| *call.id() == call_id) {
                    let action = self.actions.remove(&call_id);
                    let call = self.calls.remove(at);
                    let lines = call.finished(&result, action, &self.cwd, &self.syntaxes, self.detail);
                    self.item(lines);
                }
            }
            Event::CheckStarted { command } => self.check = Some(command),
            Event::CheckFinished { command, error } => {
                self.check = None;
                let outcome = error.as_ref().map_or("", |fault| &fault.message);
                self.item(calls::heading(error.is_none(), "Check", &command, outcome));
            }
            Event::Compacted(compaction) => self.block(vec![note(match compaction {
                Compaction::RetirePrompts { .. } => {
                    "Compacting: long or old prompts go into the next summary."
                }
                Compaction::Summary { .. } => "Compacted: earlier steps are now a summary.",
                Compaction::DropOutput { .. } | Compaction::DropImages { .. } => {
                    "Compacted: old tool output was dropped."
                }
            })]),
            Event::TurnFinished(result) => self.end(&result),
            // The time that the user took to approve it is not the call's.
            Event::CallStarted { call_id, .. } => self.update_call(&call_id, CallView::begin),
            Event::Material(_) | Event::Notice { .. } | Event::ModelRequested { .. } | Event::Bookmark(_) => {
            }
        }
    }

    /// A subagent's calls are told like its parent's. Its words are not, but for those of its report.
    fn subagent_event(&mut self, id: &CallId, event: Event) {
        match event {
            Event::ModelReplied(reply) => {
                let job = self.calls.iter().find(|call| call.id() == id).map(CallView::subject);
                let job = text::line(&job.filter(|job| !job.is_empty()).unwrap_or("Subagent".into()), 40);
                self.calls
                    .extend(reply.calls.into_iter().map(|call| CallView::of_subagent(call, job.clone())));
            }
            Event::CallStarted { .. } | Event::CallFinished { .. } => self.event(event),
            _ => {}
        }
    }

    fn update_call(&mut self, id: &CallId, update: impl FnMut(&mut CallView)) {
        self.calls.iter_mut().filter(|call| call.id() == id).for_each(update);
    }

    fn said(&mut self, words: &str) {
        let lines = self.detail.fold(render::lines(BOLD, &self.detail.narrow(words, 1000)), 8, 3);
        self.block(marked(Span::styled("› ", ACCENT), lines));
    }

    fn text(&mut self, piece: &str) {
        if self.reply == ReplyState::Awaited && !piece.is_empty() {
            self.reply = ReplyState::Begun;
        }
        let lines = self.markdown.push(piece);
        self.reply_lines(lines);
    }

    fn end_text(&mut self) {
        let lines = self.markdown.finish();
        self.reply_lines(lines);
        self.reply = ReplyState::Awaited;
    }

    fn reply_lines(&mut self, lines: Vec<Para>) {
        if self.reply == ReplyState::Shown {
            self.finished.extend(lines);
        } else if !lines.is_empty() {
            self.block(lines);
            self.reply = ReplyState::Shown;
        }
    }

    fn void(&mut self, what: &str, error: &Fault) {
        let void = if self.reply == ReplyState::Shown { " The reply above is void." } else { "" };
        self.markdown.finish();
        self.reply = ReplyState::Awaited;
        self.block(wording::warning(&format!("{what}: {}.{void}", error.message.trim_end_matches('.'))));
    }

    fn end(&mut self, result: &TurnResult) {
        self.end_text();
        self.calls = Vec::new();
        self.check = None;
        match (&result.error, result.status) {
            (Some(fault), Status::BudgetExhausted) => {
                self.block(wording::warning(&format!("{}. Send a message to go on.", fault.message)))
            }
            (Some(fault), _) => self.block(wording::failure(fault)),
            (None, Status::Cancelled) => self.block(wording::warning("Cancelled.")),
            (None, _) => {}
        }
        if let Some(began) = self.began.take().filter(|_| !result.changed_files.is_empty()) {
            let changed = match &result.changed_files[..] {
                [only] => wording::path(only, &self.cwd),
                several => count(several.len(), "file"),
            };
            let time = wording::duration(began.elapsed());
            let line = Para::new(PLAIN, format!("Changed {changed}"))
                .then(DIM, format!(" · {time} · /diff · /undo"));
            self.block(marked(Span::styled("● ", GOOD), [line]));
        }
    }

    fn item(&mut self, lines: Vec<Para>) {
        let is_short = lines.len() == 1;
        if self.in_list {
            self.finished.extend(lines)
        } else {
            self.block(lines)
        }
        self.in_list = is_short;
    }

    fn block(&mut self, lines: Vec<Para>) {
        self.finished.push(Para::blank());
        self.finished.extend(lines);
        self.in_list = false;
    }
}
