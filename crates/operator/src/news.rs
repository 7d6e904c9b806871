//! The news from the tasks, until the Operator has had it.

use std::sync::{Arc, Mutex};

use tenon_ops::{Bulletins, TaskNews};
use tenon_session::{Client, Request, Update};
use tenon_store::{SessionInfo, Store};
use tenon_types::{Event, Fault, Progress, TurnId, lock};
use tokio::task::JoinSet;

/// A turn of news has the cursor in its id, so that the log alone says what has been told.
const NEWS_TURN: &str = "news-";
/// What the prompt of such a turn starts with.
pub const NEWS_HEADING: &str = "[Tenon] News from the tasks:\n";

pub fn cursor_of(turn: &TurnId) -> Option<u32> {
    turn.as_str().strip_prefix(NEWS_TURN)?.parse().ok()
}

/// For the Operator's front end.
pub enum InboxEvent {
    /// News waits for a turn, which is to come after the user's own messages.
    NewsWaits,
    Warning(String),
}

type Notify = Box<dyn Fn(InboxEvent) + Send + Sync>;

pub(crate) struct Inbox {
    user: Arc<tenon_ops::Client>,
    /// When the conversation began.
    since: String,
    notify: Notify,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The cursor of the last turn of news.
    heard: u32,
    waiting: Vec<Bulletins>,
}

impl Inbox {
    pub fn new(user: Arc<tenon_ops::Client>, stored: &SessionInfo, notify: Notify) -> Self {
        Self { user, since: stored.created_at.to_string(), notify, state: Mutex::default() }
    }

    /// Fetches what has not been heard, and from then on whatever comes.
    pub async fn listen(self: Arc<Self>, store: &Store) -> Result<JoinSet<()>, Fault> {
        let mut commits = store.commit_signal().await?;
        let cursor = Some(lock(&self.state).heard);
        let mut query = TaskNews { cursor, since: Some(self.since.clone()), wait: false };
        let mut fetched = self.fetch(&mut query).await;
        Ok(JoinSet::from_iter([async move {
            let mut told = None;
            loop {
                if let Err(fault) = &fetched {
                    if told.as_ref() != Some(&fault.code) {
                        (self.notify)(InboxEvent::Warning(format!("No news for now: {fault}")));
                    }
                    // A Controller that the user has stopped stays so. The next one writes to the store.
                    loop {
                        if let Err(error) = commits.next_commit().await {
                            return (self.notify)(InboxEvent::Warning(error.to_string()));
                        }
                        if self.user.status().await.is_ok_and(|status| status.running) {
                            break;
                        }
                    }
                }
                told = fetched.err().map(|fault| fault.code);
                fetched = self.fetch(&mut query).await;
            }
        }]))
    }

    async fn fetch(&self, query: &mut TaskNews) -> Result<(), Fault> {
        let news = self.user.call(&*query, None).await?;
        query.cursor = Some(news.cursor);
        query.wait = true;
        if !news.items.is_empty() {
            lock(&self.state).waiting.push(news);
            (self.notify)(InboxEvent::NewsWaits);
        }
        Ok(())
    }

    pub fn turn(&self) -> Option<Request> {
        let waiting = lock(&self.state).waiting.clone();
        let cursor = waiting.last()?.cursor;
        let news = Bulletins { cursor, items: waiting.into_iter().flat_map(|news| news.items).collect() };
        let id = TurnId::new(format!("{NEWS_TURN}{cursor}"));
        Some(Request::Turn { id, text: format!("{NEWS_HEADING}{}", news.describe()) })
    }
}

fn heard_by(event: &Event) -> Option<u32> {
    let Event::TurnStarted { turn_id, .. } = event else { return None };
    cursor_of(turn_id)
}

impl Client for Inbox {
    fn update(&self, update: Update) {
        if let Update::Stored(event) | Update::Progress(Progress::Event(event)) = update
            && let Some(heard) = heard_by(&event)
        {
            let mut state = lock(&self.state);
            state.heard = heard;
            state.waiting.retain(|news| news.cursor > heard);
        }
    }

    fn wants_progress(&self, progress: &Progress) -> bool {
        matches!(progress, Progress::Event(event) if self.wants_stored(event))
    }

    fn wants_stored(&self, event: &Event) -> bool {
        heard_by(event).is_some()
    }
}
