//! The live sessions, and what the user's input does to them. Both UIs are views on it.
//!
//! Each session has a worker on a thread that they all share, so neither a slow terminal nor a busy
//! session holds up the other. The desk only sends jobs and applies news, and never waits.

mod commands;
mod live;
mod narrator;
mod news;
mod operator;
mod outside;
mod queries;
mod question;
mod undo;
mod worker;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tenon_agent::{Authority, Chain, Config, Mode, PlainHttp};
use tenon_store::{SessionInfo, Store};
use tenon_types::{Fault, Grants, Place};
use tokio::runtime::Handle;
use tokio::sync::{OnceCell, mpsc, oneshot, watch};
use tokio::task::JoinSet;

pub use self::commands::{When, Wish, mode_name};
pub use self::live::Live;
use self::news::{News, Wire};
pub use self::operator::{NEWS_HEADING, cursor_of};
pub use self::outside::OutsideAgent;
pub use self::question::{Answer, NO, NOBODY, Question};
use self::worker::{Job, Worker};
use crate::last_use::LastUse;
use crate::look::theme::{BOLD, DIM};
use crate::look::{Para, Syntaxes};
use crate::words;

/// What the user started Tenon with.
pub struct Launch {
    pub config: Config,
    /// An Operator on an outside agent needs none.
    pub chain: Result<Chain, Fault>,
    pub http: PlainHttp,
    pub authority: Authority,
    /// That of new sessions.
    pub place: Place,
    /// The session to go on with.
    pub stored: Option<SessionInfo>,
    /// The first message.
    pub prompt: Option<String>,
    pub tasks: Arc<tenon_ops::Client>,
    /// Makes the stored session the Operator's. Others that the user opens beside it are ordinary.
    pub operator: Option<OperatorLaunch>,
}

pub struct OperatorLaunch {
    pub tools: Arc<tenon_ops::UserTools>,
    /// They add to its prompt.
    pub instructions: Option<String>,
    /// In place of Tenon's own.
    pub agent: Option<OutsideAgent>,
}

/// What all sessions have in common.
pub struct Shared {
    pub launch: Launch,
    /// That of the first session, whose earlier prompts the user gets back.
    first_root: std::path::PathBuf,
    syntaxes: Syntaxes,
    debug: Arc<AtomicBool>,
    store: OnceCell<Store>,
}

impl Shared {
    pub async fn store(&self) -> Result<&Store, Fault> {
        self.store.get_or_try_init(|| Store::open(self.launch.config.state_dir())).await
    }
}

/// Why a user who is away should come back.
pub enum Call {
    Question,
    Finished,
}

pub struct Desk {
    pub shared: Arc<Shared>,
    current: Live,
    others: Vec<Live>,
    opened: usize,
    pub call: Option<Call>,
    news: mpsc::UnboundedReceiver<(usize, News)>,
    runtime: Handle,
    workers: JoinSet<()>,
    /// The workers' thread ends with it.
    _alive: oneshot::Sender<()>,
}

/// The workers' thread before its start, which the first frame need not wait for.
#[must_use = "no session works until it is started"]
pub struct Workshop(tokio::runtime::Runtime, oneshot::Receiver<()>);

impl Workshop {
    pub fn start(self) -> io::Result<()> {
        let Self(runtime, desk_dropped) = self;
        let thread =
            std::thread::Builder::new().name("sessions".into()).stack_size(8 << 20).spawn(move || {
                let _ = runtime.block_on(desk_dropped);
                runtime.shutdown_background();
            });
        thread.map(drop)
    }
}

impl Desk {
    pub fn new(mut launch: Launch) -> io::Result<(Self, Workshop)> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (handle, (alive, dropped)) = (runtime.handle().clone(), oneshot::channel());
        let (stored, prompt, mode) =
            (launch.stored.take(), launch.prompt.take(), Mode::initial(&launch.authority));
        let first_root = stored.as_ref().map_or(&launch.place, |stored| &stored.place).root.clone();
        let (syntaxes, debug, store) = Default::default();
        let shared = Arc::new(Shared { launch, first_root, syntaxes, debug, store });
        let ((desk, news), mut workers) = (mpsc::unbounded_channel(), JoinSet::new());
        let mut current = start(&shared, Wire { key: 1, desk }, stored, mode, &mut workers, &handle);
        prompt.into_iter().for_each(|prompt| current.order(Job::Ask(prompt.clone()), prompt));
        let desk = Self {
            shared,
            current,
            others: Vec::new(),
            opened: 1,
            call: None,
            news,
            runtime: handle,
            workers,
            _alive: alive,
        };
        Ok((desk, Workshop(runtime, dropped)))
    }

    pub fn current(&self) -> &Live {
        &self.current
    }

    pub fn current_mut(&mut self) -> &mut Live {
        &mut self.current
    }

    /// Those of the current session, for which nothing is asked.
    pub fn grants(&self) -> Grants {
        self.current.mode.borrow().grants(&self.shared.launch.authority.grants)
    }

    /// The one that has this session, if it is the Operator's.
    fn outside_agent(&self, live: &Live) -> Option<&OutsideAgent> {
        self.shared.launch.operator.as_ref()?.agent.as_ref().filter(|_| live.is_operator)
    }

    pub fn others(&self) -> &[Live] {
        &self.others
    }

    pub fn all(&self) -> impl Iterator<Item = &Live> {
        std::iter::once(&self.current).chain(&self.others)
    }

    pub fn find(&mut self, key: usize) -> Option<&mut Live> {
        std::iter::once(&mut self.current).chain(&mut self.others).find(|live| live.key() == key)
    }

    /// Goes to a stored session, or to a new one.
    pub fn open(&mut self, stored: Option<SessionInfo>) {
        let id = stored.as_ref().map(|stored| &stored.id);
        let known = self.all().find(|live| live.id.is_some() && live.id.as_ref() == id).map(Live::key);
        let key = known.unwrap_or_else(|| {
            self.opened += 1;
            let wire = Wire { key: self.opened, ..self.current.wire.clone() };
            // What the user has narrowed stays narrow.
            let mode = Mode::initial(&self.shared.launch.authority).min(*self.current.mode.borrow());
            self.others.push(start(&self.shared, wire, stored, mode, &mut self.workers, &self.runtime));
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
        self.others.retain_mut(|live| {
            live.key() != key || {
                live.cancel();
                false
            }
        });
    }

    /// Waits for news, and applies all that there is. It is cancel-safe.
    pub async fn changed(&mut self) {
        self.apply_news().await;
        std::iter::once(&mut self.current).chain(&mut self.others).for_each(Live::hear);
    }

    async fn apply_news(&mut self) {
        let mut batch = Vec::new();
        self.news.recv_many(&mut batch, 4096).await;
        batch.into_iter().for_each(|(key, news)| self.apply(key, news));
    }

    fn apply(&mut self, key: usize, news: News) {
        let is_current = self.current.key() == key;
        let Some(live) = self.find(key) else { return };
        let seen = live.unseen.len();
        let mut call = None;
        match news {
            News::Opened { id, steering, permissions } => {
                (live.steering, live.permissions) = (Some(steering), permissions);
                if let (None, Some(title)) = (live.id.replace(id), live.title.clone()) {
                    return self.rename(key, title);
                }
            }
            News::Told { finished, now, doing } => {
                live.unseen.extend(finished);
                if let Some(busy) = &mut live.busy {
                    (busy.now, busy.doing) = (now, doing);
                }
            }
            News::Spent(usage) => {
                live.usage += usage;
                live.unread += usize::from(!is_current && live.steering.is_some());
            }
            News::Context(percent) => live.context_percent = Some(percent),
            News::Steered(id) => live.steers.retain(|steer| steer.id != id),
            News::Model(model) => live.model = model,
            News::Title(title) => live.title = title,
            News::Question(question)
                if live.busy.as_ref().is_some_and(|busy| !busy.cancel.is_cancelled()) =>
            {
                live.questions += 1;
                (live.question, call) = (Some(question), Some(Call::Question));
            }
            News::Question(_) => {}
            News::Bulletins => {
                live.has_bulletins = true;
            }
            News::Said(lines) => live.say(lines),
            News::Go(stored) => return self.open(Some(*stored)),
            News::Rewound { fork, prompt } => return self.rewind(key, *fork, prompt),
            News::JobEnded(ended) => {
                live.ended(ended);
                call = live.busy.is_none().then_some(Call::Finished);
            }
            News::QueryEnded(answer) => {
                live.queries -= 1;
                match answer {
                    Ok(lines) if lines.is_empty() => {}
                    Ok(lines) => live.say(lines),
                    Err(fault) => live.say(words::failure(&fault)),
                }
            }
        }
        if !is_current && live.unseen.len() > seen {
            live.unread = live.unread.max(1);
            live.trim_unseen();
        }
        self.call = call.or(self.call.take());
    }

    fn rewind(&mut self, key: usize, fork: SessionInfo, prompt: String) {
        let Some(old) = self.find(key) else { return };
        let (mode, queue, model) = (*old.mode.borrow(), std::mem::take(&mut old.queue), old.model.clone());
        let unseen = std::mem::take(&mut old.unseen);
        self.open(Some(fork));
        self.close(key);
        let live = &mut self.current;
        live.unseen.splice(..0, unseen);
        live.mode.send_replace(mode);
        live.returned = std::iter::once(prompt).chain(queue.into_iter().map(|order| order.line)).collect();
        if model != live.model {
            live.order(Job::Model(model), String::new());
        }
    }

    /// Cancels all sessions, and waits until they are saved and their processes gone. It gives the last
    /// lines to show.
    pub async fn leave(mut self) -> Vec<Para> {
        for live in std::iter::once(&mut self.current).chain(&mut self.others) {
            live.cancel();
        }
        while self.all().any(|live| live.busy.is_some()) {
            self.apply_news().await;
        }
        let mut lines = std::mem::take(&mut self.current.unseen);
        let unsent = self.all().flat_map(|live| &live.returned);
        lines.extend(
            unsent.map(|line| words::note(format!("Not sent: {}", tenon_types::text::line(line, 500)))),
        );
        let way_back = |live: &Live| match live.is_operator {
            true => Some(self.outside_agent(live).map_or("tenon operator".into(), |agent| {
                format!("tenon operator --agent {} --allow-network", agent.program.label())
            })),
            false => live.id.as_ref().map(|id| format!("tenon --session {id}")),
        };
        let ways: Vec<String> = self.all().filter_map(way_back).collect();
        let Self { current, others, mut workers, mut news, shared, .. } = self;
        drop((current, others));
        while workers.join_next().await.is_some() {}
        while let Ok((_, news)) = news.try_recv() {
            if let News::Said(said) = news {
                lines.extend(said);
            }
        }
        if let Some(store) = shared.store.get().filter(|_| !ways.is_empty()) {
            store.checkpoint().await;
            lines.push(Para::blank());
            lines.extend(ways.iter().map(|way| words::note(format!("Go on with: {way}"))));
        }
        lines
    }
}

fn start(
    shared: &Arc<Shared>,
    wire: Wire,
    stored: Option<SessionInfo>,
    mode: Mode,
    workers: &mut JoinSet<()>,
    runtime: &Handle,
) -> Live {
    let Launch { chain, place, .. } = &shared.launch;
    let place = stored.as_ref().map_or(place, |stored| &stored.place).clone();
    let operator = shared.launch.operator.as_ref().zip(stored.as_ref()).filter(|_| wire.key == 1);
    let model = match operator.and_then(|(launch, _)| launch.agent.as_ref()) {
        Some(agent) => agent.program.label(),
        None => chain.as_ref().map_or("no model".into(), |chain| chain.primary.name.clone()),
    };
    let operator = operator.map(|(launch, stored)| {
        let (tools, user) = (Arc::clone(&launch.tools), Arc::clone(&shared.launch.tasks));
        operator::Operator::new(tools, user, wire.clone(), stored.created_at)
    });
    let is_operator = operator.is_some();
    let (id, title, preview) = stored.map_or((None, None, None), |it| (Some(it.id), it.title, it.preview));
    let ((jobs, orders), mode) = (mpsc::unbounded_channel(), watch::Sender::new(mode));
    let worker =
        Worker::new(Arc::clone(shared), wire.clone(), place.clone(), id.clone(), mode.subscribe(), operator);
    workers.spawn_on(worker.work(orders), runtime);
    let mut live = Live {
        wire,
        id,
        place,
        title,
        preview,
        is_operator,
        has_bulletins: false,
        pinned: false,
        used_at: LastUse::now(),
        model,
        mode,
        permissions: None,
        usage: Default::default(),
        context_percent: None,
        busy: None,
        failed: false,
        steers: Vec::new(),
        queue: Default::default(),
        queries: 0,
        question: None,
        questions: 0,
        unseen: Vec::new(),
        unread: 0,
        returned: Vec::new(),
        steering: None,
        jobs,
    };
    if live.id.is_some() {
        live.order(Job::Resume, String::new());
    }
    live
}
