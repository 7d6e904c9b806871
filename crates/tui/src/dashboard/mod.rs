//! The dashboard: live sessions, stored sessions and tasks, each a list beside the detail of one entry.

mod background;
mod draw;
mod keys;
mod list;
mod live;
mod stored;
mod task;
mod tasks;
#[cfg(test)]
mod tests;
mod timeline;

use std::path::PathBuf;
use std::sync::Arc;
use std::task::Poll;

use jiff::Timestamp;
use tenon_ops::Client;
use tenon_store::Store;
use tenon_tasks::Question;
use tenon_types::{Fault, Secrets, SessionId};
use tokio::sync::mpsc;

use self::list::List;
pub use self::tasks::tasks_summary;
use crate::editor::Editor;
use crate::last_use::LastUse;

/// A session that is open in this process.
#[derive(Clone, Debug, PartialEq)]
pub struct LiveRow {
    pub key: usize,
    /// `None` until its first turn.
    pub id: Option<SessionId>,
    pub title: String,
    pub state: LiveState,
    pub unread: usize,
    pub pinned: bool,
    pub current: bool,
    pub model: String,
    pub used_at: LastUse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LiveState {
    Idle,
    Working,
    Asking,
    Failed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pane {
    Live,
    Stored,
    Tasks,
}

/// What the user wants done. A live session is named by its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DashboardAction {
    Leave,
    Switch(usize),
    New,
    Close(usize),
    /// Pins it, or unpins it.
    Pin(usize),
    /// An empty title clears it.
    Rename(usize, String),
    Open(SessionId),
}

/// Dropping it ends all its reading. A title or an answer that was sent is still saved.
pub struct Dashboard {
    store: Store,
    client: Arc<Client>,
    /// They are kept out of titles.
    secrets: Secrets,
    pane: Pane,
    /// Whether the keys scroll the detail, and not the list.
    in_detail: bool,
    detail: List,
    live: live::Live,
    stored: stored::Stored,
    tasks: tasks::Tasks,
    timeline: timeline::Timeline,
    /// The live sessions as they last were.
    seen: Vec<LiveRow>,
    asking: Option<Footer>,
    /// Shown until the next key.
    notice: Option<Result<&'static str, Fault>>,
    saving: mpsc::UnboundedSender<SaveOutcome>,
    saved: mpsc::UnboundedReceiver<SaveOutcome>,
}

/// What the bottom of the screen asks for.
enum Footer {
    Text(Field, Box<Editor>),
    Close(usize),
}

#[derive(Clone)]
enum Field {
    Filter,
    Search,
    LiveTitle(usize),
    StoredTitle(SessionId),
    Answer(Question),
}

struct SaveOutcome {
    outcome: Result<&'static str, Fault>,
    /// To give back what was typed, if it failed.
    typed: Footer,
}

impl Dashboard {
    /// Starts loading.
    pub fn new(store: Store, tasks: Arc<Client>, root: PathBuf, secrets: Secrets, focus: Pane) -> Self {
        let (saving, saved) = mpsc::unbounded_channel();
        Self {
            pane: focus,
            in_detail: false,
            detail: List::default(),
            live: live::Live::default(),
            stored: stored::Stored::new(store.clone(), root),
            tasks: tasks::Tasks::new(Arc::clone(&tasks), focus == Pane::Tasks),
            timeline: timeline::Timeline::new(store.clone()),
            seen: Vec::new(),
            asking: None,
            notice: None,
            store,
            client: tasks,
            secrets,
            saving,
            saved,
        }
    }

    /// Resolves when data has arrived and a redraw is due. Nothing is lost if it is dropped.
    pub async fn changed(&mut self) {
        std::future::poll_fn(|context| {
            let saved = match self.saved.poll_recv(context) {
                Poll::Ready(saved) => saved.map(|saved| self.take(saved)).is_some(),
                Poll::Pending => false,
            };
            let any =
                saved | self.stored.poll(context) | self.timeline.poll(context) | self.tasks.poll(context);
            if any { Poll::Ready(()) } else { Poll::Pending }
        })
        .await
    }

    fn take(&mut self, SaveOutcome { outcome, typed }: SaveOutcome) {
        match outcome {
            Ok(_) => self.stored.refresh(),
            Err(_) => _ = self.asking.get_or_insert(typed),
        }
        self.notice = Some(outcome);
    }

    /// Brings the selections, and what is loaded for them, in line with the live sessions.
    fn follow(&mut self, live: &[LiveRow]) {
        let stored = |row: &LiveRow| (row.id.clone(), row.title.clone(), row.state);
        if !self.seen.is_empty() && !self.seen.iter().map(stored).eq(live.iter().map(stored)) {
            self.stored.refresh();
        }
        self.seen = live.to_vec();
        self.live.arrange(live);
        self.stored.load_ahead();
        self.tasks.watch();
        let session = match self.pane {
            Pane::Live => self.live.selected().and_then(|row| row.id.clone()),
            Pane::Stored => self.stored.selected().map(|entry| entry.session.id.clone()),
            Pane::Tasks => None,
        };
        let running = live.iter().find(|row| row.id == session).cloned();
        self.timeline.show(session, running);
    }
}

/// `now`, `5m`, `3h`, `12d`.
fn age(time: Timestamp) -> String {
    match Timestamp::now().duration_since(time).as_mins() {
        ..1 => "now".into(),
        minutes @ ..60 => format!("{minutes}m"),
        minutes @ ..2880 => format!("{}h", minutes / 60),
        minutes => format!("{}d", minutes / 1440),
    }
}
