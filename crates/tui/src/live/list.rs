//! The list of live sessions: opening, switching and closing them, and applying their events.

use std::io;
use std::sync::Arc;

use tenon_agent::Mode;
use tenon_session::{Request, Runtime, Update};
use tenon_store::SessionInfo;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::context::{UiContext, UiOptions};
use super::event::{EventSender, UiEvent};
use super::session::{LiveSession, message};
use crate::render::Para;
use crate::render::theme::{BOLD, DIM};
use crate::wording;

/// Why a user who is away should come back.
pub enum Alert {
    Question,
    Finished,
}

pub struct LiveSessions {
    pub shared: Arc<UiContext>,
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
        let (alive, dropped) = oneshot::channel();
        let stored = options.stored.take();
        let prompt = options.prompt.take();
        let shared = Arc::new(UiContext {
            first_root: stored.as_ref().map_or(&options.place, |stored| &stored.place).root.clone(),
            options,
            syntaxes: Default::default(),
            debug: false.into(),
            runtime: Runtime::new(runtime.handle().clone(), None),
        });
        let (channel, inbox) = mpsc::unbounded_channel();
        let mut current = LiveSession::open(&shared, EventSender { key: 1, channel }, stored);
        if let Some(prompt) = prompt {
            current.order(message(&prompt), prompt);
        }
        let all = Self {
            shared,
            current,
            others: Vec::new(),
            opened: 1,
            alert: None,
            inbox,
            closing: JoinSet::new(),
            _alive: alive,
        };
        Ok((all, SessionThread(runtime, dropped)))
    }

    pub fn current(&self) -> &LiveSession {
        &self.current
    }

    pub fn current_mut(&mut self) -> &mut LiveSession {
        &mut self.current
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
        for live in self.others.extract_if(.., |live| live.key() == key) {
            self.closing.spawn_on(live.session.close(), &self.shared.runtime.executor);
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
        let was_busy = live.busy.is_some();
        let asked = live.question_id();
        live.unread += usize::from(!is_current && matches!(event, UiEvent::Spent(_)));
        match event {
            UiEvent::Go(stored) => return self.open(Some(*stored)),
            UiEvent::Update(ref update) if let Update::Rewound { fork, turn, prompt } = &**update => {
                return self.rewind(key, SessionInfo::clone(fork), *turn, prompt.clone());
            }
            event => live.apply(event),
        }
        if !is_current && live.unseen.len() > seen {
            live.unread = live.unread.max(1);
            live.trim_unseen();
        }
        if live.question_id() != asked {
            self.alert = Some(Alert::Question);
        } else if was_busy && live.busy.is_none() {
            self.alert = Some(Alert::Finished);
        }
    }

    /// The fork takes the session's place, with the prompt of this turn back in the draft.
    fn rewind(&mut self, key: usize, fork: SessionInfo, turn: usize, prompt: String) {
        let Some(old) = self.find(key) else { return };
        let id = old.id.as_ref().map_or("", |id| id.as_str());
        old.say([wording::note(format!(
            "Went back to before turn {turn}. The whole conversation stays as {id}."
        ))]);
        let mode = old.session.mode();
        let queue = std::mem::take(&mut old.queue);
        let model = old.model.clone();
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
            true => Some(live.outside_agent().map_or("tenon operator".into(), |agent| {
                format!("tenon operator --agent {} --allow-network", agent.program.label())
            })),
            false => live.id.as_ref().map(|id| format!("tenon --session {id}")),
        };
        let ways: Vec<String> = self.all().filter_map(way_back).collect();
        let Self { current, others, mut closing, mut inbox, shared, .. } = self;
        for live in others.into_iter().chain([current]) {
            closing.spawn_on(live.session.close(), &shared.runtime.executor);
        }
        closing.join_all().await;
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
