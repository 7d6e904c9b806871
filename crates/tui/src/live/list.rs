//! The list of live sessions: opening, switching and closing them, and applying their events.

use std::io;
use std::sync::Arc;

use tenon_agent::Mode;
use tenon_operator::OutsideProgram;
use tenon_session::{Request, Runtime};
use tenon_store::SessionInfo;
use tenon_types::Grants;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::event::{EventSender, UiEvent};
use super::session::{LiveSession, message};
use super::shared::{Shared, UiOptions};
use crate::render::Para;
use crate::render::theme::{BOLD, DIM};
use crate::wording;

/// Why a user who is away should come back.
pub enum Alert {
    Question,
    Finished,
}

pub struct LiveSessions {
    pub shared: Arc<Shared>,
    pub(super) current: LiveSession,
    pub(super) others: Vec<LiveSession>,
    opened: usize,
    pub alert: Option<Alert>,
    inbox: mpsc::UnboundedReceiver<(usize, UiEvent)>,
    closing: JoinSet<()>,
    /// The sessions' thread ends with it.
    _alive: oneshot::Sender<()>,
}

/// The sessions' thread before its start, which the first frame need not wait for.
#[must_use = "no session works until it is started"]
pub struct SessionThread(tokio::runtime::Runtime, oneshot::Receiver<()>);

impl SessionThread {
    pub fn start(self) -> io::Result<()> {
        let Self(runtime, ui_ended) = self;
        let thread =
            std::thread::Builder::new().name("sessions".into()).stack_size(8 << 20).spawn(move || {
                let _ = runtime.block_on(ui_ended);
                runtime.shutdown_background();
            });
        thread.map(drop)
    }
}

impl LiveSessions {
    pub fn new(mut options: UiOptions) -> io::Result<(Self, SessionThread)> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (executor, (alive, dropped)) = (runtime.handle().clone(), oneshot::channel());
        let (stored, prompt) = (options.stored.take(), options.prompt.take());
        let shared = Arc::new(Shared {
            first_root: stored.as_ref().map_or(&options.place, |stored| &stored.place).root.clone(),
            options,
            syntaxes: Default::default(),
            debug: false.into(),
            runtime: Runtime::new(executor.clone(), None),
            executor,
        });
        let (channel, inbox) = mpsc::unbounded_channel();
        let mut current = LiveSession::open(&shared, EventSender { key: 1, channel }, stored);
        if let Some(prompt) = prompt {
            current.order(message(&prompt), prompt);
        }
        let (others, closing) = Default::default();
        let all = Self { shared, current, others, opened: 1, alert: None, inbox, closing, _alive: alive };
        Ok((all, SessionThread(runtime, dropped)))
    }

    pub fn current(&self) -> &LiveSession {
        &self.current
    }

    pub fn current_mut(&mut self) -> &mut LiveSession {
        &mut self.current
    }

    /// Those of the current session, for which nothing is asked.
    pub fn grants(&self) -> Grants {
        self.current.session.mode().grants(&self.shared.options.authority.grants)
    }

    /// The one that has this session, if it is the Operator's.
    pub(super) fn outside_agent(&self, live: &LiveSession) -> Option<&OutsideProgram> {
        self.shared.options.operator.as_ref()?.outside.as_ref().filter(|_| live.is_operator())
    }

    pub fn others(&self) -> &[LiveSession] {
        &self.others
    }

    pub fn all(&self) -> impl Iterator<Item = &LiveSession> {
        std::iter::once(&self.current).chain(&self.others)
    }

    pub fn find(&mut self, key: usize) -> Option<&mut LiveSession> {
        std::iter::once(&mut self.current).chain(&mut self.others).find(|live| live.key() == key)
    }

    /// Goes to a stored session, or to a new one.
    pub fn open(&mut self, stored: Option<SessionInfo>) {
        let id = stored.as_ref().map(|stored| &stored.id);
        let known = self.all().find(|live| live.id.is_some() && live.id.as_ref() == id).map(LiveSession::key);
        let key = known.unwrap_or_else(|| {
            self.opened += 1;
            let events = EventSender { key: self.opened, ..self.current.events.clone() };
            let live = LiveSession::open(&self.shared, events, stored);
            // What the user has narrowed stays narrow.
            live.set_mode(Mode::initial(&self.shared.options.authority).min(self.current.session.mode()));
            self.others.push(live);
            self.opened
        });
        self.switch(key);
    }

    pub fn switch(&mut self, key: usize) {
        if let Some(other) = self.others.iter_mut().find(|live| live.key() == key) {
            std::mem::swap(&mut self.current, other);
            let name = Para::new(BOLD, self.current.name()).then(DIM, format!(" · session {key}"));
            let sign = ratatui::text::Span::styled("── ", DIM);
            let last_words = std::mem::take(&mut other.unseen);
            let heading = [Para::blank(), name.indent(sign, "   ".into())];
            self.current.unseen.splice(..0, last_words.into_iter().chain(heading));
            self.current.unread = 0;
        }
    }

    /// Cancels its turn, and ends its processes. It stays in the store.
    pub fn close(&mut self, key: usize) {
        if self.current.key() == key {
            match self.others.iter().max_by_key(|live| live.used_at) {
                Some(next) => self.switch(next.key()),
                None => self.open(None),
            }
        }
        for mut live in self.others.extract_if(.., |live| live.key() == key) {
            live.cancel();
            self.closing.spawn_on(live.session.close(), &self.shared.executor);
        }
    }

    /// Waits for events, and applies all that there are. It is cancel-safe.
    pub async fn changed(&mut self) {
        self.apply_events().await;
        std::iter::once(&mut self.current).chain(&mut self.others).for_each(LiveSession::tell_task_news);
    }

    async fn apply_events(&mut self) {
        let mut batch = Vec::new();
        self.inbox.recv_many(&mut batch, 4096).await;
        batch.into_iter().for_each(|(key, event)| self.apply(key, event));
    }

    fn apply(&mut self, key: usize, event: UiEvent) {
        let is_current = self.current.key() == key;
        let Some(live) = self.find(key) else { return };
        let seen = live.unseen.len();
        let mut alert = None;
        match event {
            UiEvent::Opened(id, usage) => {
                live.usage = usage;
                if let (None, Some(title)) = (live.id.replace(id), live.title.clone()) {
                    return self.rename(key, title);
                }
            }
            UiEvent::Told { finished, now, doing } => {
                live.unseen.extend(finished);
                if let Some(busy) = &mut live.busy {
                    (busy.now, busy.doing) = (now, doing);
                }
            }
            UiEvent::Spent(usage) => {
                live.usage += usage;
                live.unread += usize::from(!is_current);
            }
            UiEvent::Context(percent) => live.context_percent = Some(percent),
            UiEvent::Steered(id) => live.steers.retain(|steer| steer.id != id),
            UiEvent::Model(model) => live.model = model,
            UiEvent::Title(title) => live.title = title,
            UiEvent::Question(id, question)
                if live.busy.as_ref().is_some_and(|busy| !busy.cancel.is_cancelled()) =>
            {
                live.asked = Some(id);
                (live.question, alert) = (Some(question), Some(Alert::Question));
            }
            UiEvent::Question(..) => {}
            UiEvent::QuestionClosed(id) => drop(live.question.take_if(|_| live.asked == Some(id))),
            UiEvent::TaskNews => live.has_task_news = true,
            UiEvent::Said(lines) => live.say(lines),
            UiEvent::Go(stored) => return self.open(Some(*stored)),
            UiEvent::Rewound { fork, turn, prompt } => {
                let id = live.id.as_ref().map_or("", |id| id.as_str());
                let told = format!("Went back to before turn {turn}. The whole conversation stays as {id}.");
                live.say([wording::note(told)]);
                return self.rewind(key, *fork, prompt);
            }
            UiEvent::RequestEnded(ended) => {
                live.ended(ended);
                alert = live.busy.is_none().then_some(Alert::Finished);
            }
            UiEvent::QueryEnded(answer) => {
                live.queries -= 1;
                match answer {
                    Ok(lines) if lines.is_empty() => {}
                    Ok(lines) => live.say(lines),
                    Err(fault) => live.say(wording::failure(&fault)),
                }
            }
        }
        if !is_current && live.unseen.len() > seen {
            live.unread = live.unread.max(1);
            live.trim_unseen();
        }
        self.alert = alert.or(self.alert.take());
    }

    fn rewind(&mut self, key: usize, fork: SessionInfo, prompt: String) {
        let Some(old) = self.find(key) else { return };
        let (mode, queue, model) = (old.session.mode(), std::mem::take(&mut old.queue), old.model.clone());
        let unseen = std::mem::take(&mut old.unseen);
        self.open(Some(fork));
        self.close(key);
        let live = &mut self.current;
        live.unseen.splice(..0, unseen);
        live.set_mode(mode);
        live.returned = std::iter::once(prompt).chain(queue.into_iter().map(|order| order.line)).collect();
        if model != live.model {
            live.order(Request::SetModel(model), String::new());
        }
    }

    /// Cancels all sessions, and waits until they are saved and their processes gone. It gives the last
    /// lines to show.
    pub async fn leave(mut self) -> Vec<Para> {
        for live in std::iter::once(&mut self.current).chain(&mut self.others) {
            live.cancel();
        }
        while self.all().any(|live| live.busy.is_some()) {
            self.apply_events().await;
        }
        let mut lines = std::mem::take(&mut self.current.unseen);
        let unsent = self.all().flat_map(|live| &live.returned);
        lines.extend(
            unsent.map(|line| wording::note(format!("Not sent: {}", tenon_types::text::line(line, 500)))),
        );
        let way_back = |live: &LiveSession| match live.is_operator() {
            true => Some(self.outside_agent(live).map_or("tenon operator".into(), |agent| {
                format!("tenon operator --agent {} --allow-network", agent.program.label())
            })),
            false => live.id.as_ref().map(|id| format!("tenon --session {id}")),
        };
        let ways: Vec<String> = self.all().filter_map(way_back).collect();
        let Self { current, others, mut closing, mut inbox, shared, .. } = self;
        for live in others.into_iter().chain([current]) {
            closing.spawn_on(live.session.close(), &shared.executor);
        }
        while closing.join_next().await.is_some() {}
        while let Ok((_, event)) = inbox.try_recv() {
            if let UiEvent::Said(said) | UiEvent::Told { finished: said, .. } = event {
                lines.extend(said);
            }
        }
        if let Some(store) = shared.runtime.opened_store().filter(|_| !ways.is_empty()) {
            store.checkpoint().await;
            lines.push(Para::blank());
            lines.extend(ways.iter().map(|way| wording::note(format!("Go on with: {way}"))));
        }
        lines
    }
}
