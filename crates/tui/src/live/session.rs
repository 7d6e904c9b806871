//! One live session, as the user sees and directs it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use tenon_agent::Mode;
use tenon_operator::{Notice, Operator};
use tenon_session::{Command, Kind, QuestionId, Request, Session, Spec};
use tenon_store::SessionInfo;
use tenon_types::{CancellationToken, Place, SessionId, Steer, TurnId, Usage, text};

use super::event::{Ended, EventSender, UiEvent};
use super::question::{KeyAnswer, QuestionView};
use super::renderer::Renderer;
use super::replies;
use super::shared::{Shared, UiOptions};
use crate::last_use::LastUse;
use crate::render::Para;
use crate::wording::{self, note};

/// What a session out of sight keeps for its user's return.
const MOST_UNSEEN: usize = 2000;

pub type QuestionKey = (usize, Option<QuestionId>);

pub struct LiveSession {
    pub session: Session,
    pub events: EventSender,
    /// `None` until there is something to store.
    pub id: Option<SessionId>,
    pub place: Place,
    pub title: Option<String>,
    /// The start of the first prompt.
    pub preview: Option<String>,
    operator: Option<Arc<Operator>>,
    /// The tasks' news waits for its turn.
    pub(super) has_task_news: bool,
    pub pinned: bool,
    pub used_at: LastUse,
    pub model: String,
    pub usage: Usage,
    pub context_percent: Option<usize>,
    pub busy: Option<Busy>,
    pub failed: bool,
    /// Those that the model does not have yet.
    pub steers: Vec<Steer>,
    pub queue: VecDeque<QueuedRequest>,
    pub queries: usize,
    pub question: Option<QuestionView>,
    /// That of the latest question.
    pub(super) asked: Option<QuestionId>,
    /// Finished lines, which a UI takes.
    pub unseen: Vec<Para>,
    /// The blocks of text among them.
    pub unread: usize,
    /// What was typed but never acted on, which a UI gives back.
    pub returned: Vec<String>,
    shared: Arc<Shared>,
}

/// A request, with the line that asked for it.
pub struct QueuedRequest {
    pub request: Request,
    pub line: String,
}

pub struct Busy {
    pub since: Instant,
    pub doing: &'static str,
    pub now: Vec<Para>,
    pub cancel: CancellationToken,
    line: String,
}

pub fn message(text: &str) -> Request {
    Request::Message { text: text.into(), skill: None }
}

impl LiveSession {
    /// The first session is the Operator's, if there is one.
    pub(super) fn open(shared: &Arc<Shared>, events: EventSender, stored: Option<SessionInfo>) -> Self {
        let UiOptions { config, chain, http, authority, place: usual, operator, .. } = &shared.options;
        let place = stored.as_ref().map_or(usual, |stored| &stored.place).clone();
        let id = stored.as_ref().map(|stored| stored.id.clone());
        let spec = Spec::new(Kind::Interactive, config.clone(), chain.clone(), place.clone());
        let spec = Spec { http: *http, authority: authority.clone(), stored: id.clone(), ..spec };
        let mut model = chain.as_ref().map_or("no model".into(), |chain| chain.primary.name.clone());
        let (session, operator) = match operator.as_ref().zip(stored.as_ref()).filter(|_| events.key == 1) {
            None => (shared.runtime.open(spec), None),
            Some((operator, stored)) => {
                model = operator.outside.as_ref().map_or(model, |agent| agent.program.label());
                let events = events.clone();
                let notify = move |notice| match notice {
                    Notice::NewsWaits => events.send(UiEvent::TaskNews),
                    Notice::Warning(warning) => events.send(UiEvent::Said(wording::warning(&warning))),
                };
                let operator = Operator::open(&shared.runtime, spec, operator, stored, notify);
                (operator.session.clone(), Some(Arc::new(operator)))
            }
        };
        let is_elsewhere = operator.is_none() && place.root != usual.root;
        let warning = is_elsewhere.then(|| format!("This session works in {}", place.root.display()));
        session.attach(Arc::new(Renderer::new(
            Arc::clone(shared),
            events.clone(),
            place.cwd.clone(),
            warning,
        )));
        session.request(Request::StartServers);
        let (title, preview) = stored.map_or((None, None), |stored| (stored.title, stored.preview));
        let mut live = Self {
            session,
            events,
            id,
            place,
            title,
            preview,
            operator,
            has_task_news: false,
            pinned: false,
            used_at: LastUse::now(),
            model,
            usage: Usage::default(),
            context_percent: None,
            busy: None,
            failed: false,
            steers: Vec::new(),
            queue: VecDeque::new(),
            queries: 0,
            question: None,
            asked: None,
            unseen: Vec::new(),
            unread: 0,
            returned: Vec::new(),
            shared: Arc::clone(shared),
        };
        if live.id.is_some() {
            live.order(Request::Resume, String::new());
        }
        live
    }

    pub fn is_operator(&self) -> bool {
        self.operator.is_some()
    }

    pub fn set_mode(&self, mode: Mode) {
        self.session.send(Command::SetMode(mode));
    }

    pub fn key(&self) -> usize {
        self.events.key
    }

    pub fn name(&self) -> &str {
        self.title.as_deref().or(self.preview.as_deref()).unwrap_or("New session")
    }

    /// Tells the latest question from any other.
    pub fn question_id(&self) -> QuestionKey {
        (self.key(), self.asked)
    }

    pub fn is_idle(&self) -> bool {
        self.busy.is_none() && self.queries == 0
    }

    pub fn say(&mut self, lines: impl IntoIterator<Item = Para>) {
        self.unseen.push(Para::blank());
        self.unseen.extend(lines);
    }

    /// Sends the request, or queues it.
    pub fn order(&mut self, request: Request, line: String) {
        if self.busy.is_some() {
            return self.queue.push_back(QueuedRequest { request, line });
        }
        if matches!(request, Request::Message { .. } | Request::Shell(_)) {
            self.preview.get_or_insert_with(|| text::line(&line, 120));
        }
        let doing = match request {
            Request::Message { .. } | Request::Turn { .. } => "Thinking",
            Request::Shell(_) => "Running",
            Request::Compact(_) => "Compacting",
            _ => "Working",
        };
        let cancel = CancellationToken::new();
        self.busy =
            Some(Busy { since: Instant::now(), doing, now: Vec::new(), cancel: cancel.clone(), line });
        (self.failed, self.used_at) = (false, LastUse::now());
        let (shared, events) = (Arc::clone(&self.shared), self.events.clone());
        let (session, operator) = (self.session.clone(), self.operator.clone());
        self.shared.executor.spawn(async move {
            let is_compaction = matches!(request, Request::Compact(_));
            let reply = match operator {
                Some(operator) => {
                    async { operator.request(shared.store().await?, request, &cancel).await }.await
                }
                None => session.request_until(request, &cancel).reply().await,
            };
            if let Ok(reply) = &reply {
                let lines = replies::lines(reply, is_compaction, shared.debug.load(Ordering::Relaxed));
                if !lines.is_empty() {
                    events.send(UiEvent::Said(lines));
                }
            }
            events.send(UiEvent::RequestEnded(reply.map_or_else(Ended::Refused, replies::ended)));
        });
    }

    /// Gives the tasks' news a turn, once the user's own messages have had theirs.
    pub(super) fn tell_task_news(&mut self) {
        if self.busy.is_none()
            && std::mem::take(&mut self.has_task_news)
            && let Some(turn) = self.operator.as_ref().and_then(|operator| operator.news_turn())
        {
            self.order(turn, String::new());
        }
    }

    /// Joins the running turn, or else is the next.
    pub fn steer(&mut self, text: String) {
        let steer = Steer { id: TurnId::random().to_string(), text };
        if self.busy.is_some()
            && let Some(Ok(_)) = self.session.send(Command::Steer(steer.clone())).reply_so_far()
        {
            self.steers.push(steer);
        } else {
            self.order(message(&steer.text), steer.text);
        }
    }

    /// Whether there was something to cancel.
    pub fn cancel(&mut self) -> bool {
        self.busy.iter().for_each(|busy| busy.cancel.cancel());
        self.question = None;
        self.busy.is_some()
    }

    pub fn answer(&mut self, answer: KeyAnswer) {
        self.answer_with(answer.into());
    }

    pub fn answer_with(&mut self, answer: tenon_session::Answer) {
        if let Some(id) = self.question.take().and(self.asked) {
            self.session.send(Command::Answer(id, answer));
        }
    }

    /// What waits goes on only after a request that ended well, since it may count on that.
    pub(super) fn ended(&mut self, ended: Ended) {
        let Some(busy) = self.busy.take() else { return };
        (self.question, self.used_at) = (None, LastUse::now());
        for Steer { text, .. } in self.steers.drain(..).rev() {
            self.queue.push_front(QueuedRequest { request: message(&text), line: text });
        }
        match ended {
            Ended::Well if !busy.cancel.is_cancelled() => {
                return self
                    .queue
                    .pop_front()
                    .into_iter()
                    .for_each(|next| self.order(next.request, next.line));
            }
            Ended::Well => {}
            Ended::Early { failed } => self.failed = failed,
            Ended::Refused(fault) => {
                self.say(wording::failure(&fault));
                self.returned.extend(Some(busy.line).filter(|line| !line.is_empty()));
                self.failed = true;
            }
        }
        self.returned.extend(self.queue.drain(..).map(|order| order.line));
    }

    pub(super) fn trim_unseen(&mut self) {
        if self.unseen.len() > 2 * MOST_UNSEEN {
            self.unseen
                .splice(..self.unseen.len() - MOST_UNSEEN, [note("… /history shows the earlier lines")]);
        }
    }
}

impl Busy {
    pub fn doing(&self) -> &'static str {
        if self.cancel.is_cancelled() { "Stopping" } else { self.doing }
    }
}
