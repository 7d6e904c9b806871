//! One live session, as the user sees and directs it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use tenon_agent::Mode;
use tenon_operator::{InboxEvent, Operator, OutsideProgram};
use tenon_session::undo::Direction;
use tenon_session::{
    Answer, Command, CommandId, QuestionId, Reply, Request, Session, SessionKind, SessionSpec, Update,
};
use tenon_store::SessionInfo;
use tenon_types::{Fault, Place, SessionId, Status, Steer, TurnId, Usage, text};

use super::context::{UiContext, UiOptions};
use super::event::{EventSender, UiEvent};
use super::question::QuestionView;
use super::renderer::Renderer;
use super::replies;
use crate::last_use::LastUse;
use crate::render::Para;
use crate::wording::{self, fact, note};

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
    /// The request that starts its MCP servers, which the user is not to notice.
    warm_up: CommandId,
    operator: Option<Arc<Operator>>,
    /// The tasks' news waits for its turn.
    has_task_news: bool,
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
    asked: Option<QuestionId>,
    /// Finished lines, which a UI takes.
    pub unseen: Vec<Para>,
    /// The blocks of text among them.
    pub unread: usize,
    /// What was typed but never acted on, which a UI gives back.
    pub returned: Vec<String>,
    pub(super) shared: Arc<UiContext>,
}

/// A request, with the line that asked for it.
pub struct QueuedRequest {
    pub request: Request,
    pub line: String,
}

/// The request that runs, or that has been sent and is about to.
pub struct Busy {
    id: CommandId,
    pub since: Instant,
    doing: &'static str,
    pub now: Vec<Para>,
    is_stopping: bool,
    /// Empty unless the user typed it here.
    line: String,
}

pub fn message(text: &str) -> Request {
    Request::Message { text: text.into(), skill: None }
}

impl LiveSession {
    /// The first session is the Operator's, if there is one.
    pub(super) fn open(shared: &Arc<UiContext>, events: EventSender, stored: Option<SessionInfo>) -> Self {
        let UiOptions { config, chain, http, authority, place: usual, operator, .. } = &shared.options;
        let place = stored.as_ref().map_or(usual, |stored| &stored.place).clone();
        let id = stored.as_ref().map(|stored| stored.id.clone());
        let spec = SessionSpec::new(SessionKind::Interactive, config.clone(), chain.clone(), place.clone());
        let spec = SessionSpec { http: *http, authority: authority.clone(), stored: id.clone(), ..spec };
        let mut model = chain.as_ref().map_or("no model".into(), |chain| chain.primary.name.clone());
        let (session, operator) = match operator.as_ref().zip(stored.as_ref()).filter(|_| events.key == 1) {
            None => (Session::open(&shared.runtime, spec), None),
            Some((operator, stored)) => {
                model = operator.outside.as_ref().map_or(model, |agent| agent.program.label());
                let events = events.clone();
                let notify = move |notice| match notice {
                    InboxEvent::NewsWaits => events.send(UiEvent::TaskNews),
                    InboxEvent::Warning(warning) => events.send(UiEvent::Said(wording::warning(&warning))),
                };
                let operator = Operator::open(&shared.runtime, spec, operator, stored, notify);
                (operator.session.clone(), Some(Arc::new(operator)))
            }
        };
        let is_elsewhere = operator.is_none() && place.root != usual.root;
        let warning = is_elsewhere.then(|| format!("This session works in {}", place.root.display()));
        let renderer = Renderer::new(Arc::clone(shared), events.clone(), place.cwd.clone(), warning);
        session.attach(Arc::new(renderer));
        let (title, preview) = stored.map_or((None, None), |stored| (stored.title, stored.preview));
        let mut live = Self {
            warm_up: session.request(Request::StartServers).id,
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

    /// The one that has this session, if it is the Operator's.
    pub(super) fn outside_agent(&self) -> Option<&OutsideProgram> {
        self.shared.options.operator.as_ref()?.outside.as_ref().filter(|_| self.is_operator())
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
        let mut lines = lines.into_iter().peekable();
        self.unseen.extend(lines.peek().map(|_| Para::blank()));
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
        let pending = self.session.request(request);
        let id = pending.id;
        self.begin(id, doing, line);
        // A session that has broken down sends no update.
        if let Some(reply) = pending.reply_so_far() {
            self.events.send(UiEvent::Update(Update::Ended(id, reply).into()));
        }
    }

    fn begin(&mut self, id: CommandId, doing: &'static str, line: String) {
        self.busy =
            Some(Busy { id, since: Instant::now(), doing, now: Vec::new(), is_stopping: false, line });
        self.failed = false;
        self.used_at = LastUse::now();
    }

    /// Work beside the session, whose lines are shown. Until then the session is not idle.
    pub fn query<F>(&mut self, query: impl FnOnce(Arc<UiContext>, EventSender) -> F)
    where
        F: Future<Output = Result<Vec<Para>, Fault>> + Send + 'static,
    {
        self.queries += 1;
        let events = self.events.clone();
        let answer = query(Arc::clone(&self.shared), events.clone());
        self.shared.runtime.executor.spawn(async move { events.send(UiEvent::QueryEnded(answer.await)) });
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
        let steer = Steer::new(TurnId::random().to_string(), text);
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
        self.question = None;
        let Some(busy) = &mut self.busy else { return false };
        busy.is_stopping = true;
        self.session.send(Command::Cancel(None));
        true
    }

    pub fn answer(&mut self, answer: Answer) {
        if let Some(id) = self.question.take().and(self.asked) {
            self.session.send(Command::Answer(id, answer));
        }
    }

    pub(super) fn apply(&mut self, event: UiEvent) {
        match event {
            UiEvent::Update(update) => match *update {
                Update::Started(id) if self.busy.is_none() && id != self.warm_up => {
                    self.begin(id, "Working", String::new());
                }
                Update::Ended(id, reply) => self.ended(id, reply),
                Update::QuestionClosed(id, _) if self.asked == Some(id) => self.question = None,
                Update::ModelChanged(model) => {
                    self.say([fact("Model", &model)]);
                    self.model = model;
                }
                Update::FilesReverted { direction, summary, kept } => {
                    let told = note(match direction {
                        Direction::Undo => format!("Undid the files: {summary}. /redo brings them back."),
                        Direction::Redo => format!("Brought back: {summary}. /undo reverts them again."),
                    });
                    self.say([told].into_iter().chain(kept.iter().flat_map(|kept| wording::warning(kept))));
                }
                _ => {}
            },
            UiEvent::Opened(id, usage) => self.opened(id, usage),
            UiEvent::Told { finished, now, doing } => {
                self.unseen.extend(finished);
                if let Some(busy) = &mut self.busy {
                    busy.now = now;
                    busy.doing = doing;
                }
            }
            UiEvent::Spent(usage) => self.usage += usage,
            UiEvent::Context(percent) => self.context_percent = Some(percent),
            UiEvent::Steered(id) => self.steers.retain(|steer| steer.id != id),
            UiEvent::Title(title) => self.title = title,
            UiEvent::Question(id, question) if self.busy.as_ref().is_some_and(|busy| !busy.is_stopping) => {
                self.asked = Some(id);
                self.question = Some(question);
            }
            UiEvent::TaskNews => self.has_task_news = true,
            UiEvent::Said(lines) => self.say(lines),
            UiEvent::QueryEnded(answer) => {
                self.queries -= 1;
                self.say(answer.unwrap_or_else(|fault| wording::failure(&fault)));
            }
            UiEvent::Question(..) | UiEvent::Go(_) => {}
        }
    }

    fn opened(&mut self, id: SessionId, usage: Usage) {
        self.usage = usage;
        let is_new = self.id.replace(id.clone()).is_none();
        let title = self.title.clone().filter(|_| is_new);
        let operator = self.operator.clone();
        self.query(|shared, _| async move {
            if title.is_some() {
                shared.store().await?.rename(&id, title, None).await?;
            }
            if let Some(operator) = operator {
                operator.listen(shared.store().await?).await?;
            }
            Ok(Vec::new())
        });
    }

    /// What waits goes on only after a request that ended well, since it may count on that.
    fn ended(&mut self, id: CommandId, reply: Result<Reply, Fault>) {
        let Some(busy) = self.busy.take_if(|busy| busy.id == id) else { return };
        self.question = None;
        self.used_at = LastUse::now();
        for Steer { text, .. } in self.steers.drain(..).rev() {
            self.queue.push_front(QueuedRequest { request: message(&text), line: text });
        }
        let status = match &reply {
            Ok(Reply::Turn(outcome)) => outcome.result.status,
            Ok(Reply::OutsideTurn(status)) => *status,
            _ => Status::Completed,
        };
        match reply.and_then(|reply| replies::lines(&reply, self.shared.debug.load(Ordering::Relaxed))) {
            Ok(lines) => {
                self.say(lines);
                self.failed = !matches!(status, Status::Completed | Status::Cancelled);
            }
            Err(fault) => {
                self.say(wording::failure(&fault));
                self.returned.extend(Some(busy.line.clone()).filter(|line| !line.is_empty()));
                self.failed = true;
            }
        }
        if self.failed || busy.is_stopping || status == Status::Cancelled {
            return self.returned.extend(self.queue.drain(..).map(|order| order.line));
        }
        // News whose turn was refused gets another, once a request of the user's has gone well.
        self.has_task_news |= !busy.line.is_empty();
        if let Some(next) = self.queue.pop_front() {
            self.order(next.request, next.line);
        }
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
        if self.is_stopping { "Stopping" } else { self.doing }
    }
}
