//! The pane of tasks, and following them.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use tenon_ops::{Client, TaskEvents, TaskLine, TaskList, TaskShow, TaskView};
use tenon_store::Store;
use tenon_tasks::{Question, TaskEvent, TaskId, TaskState};
use tenon_types::Fault;

use super::background::BackgroundRead;
use super::list::List;
use super::task;
use crate::render::Para;
use crate::wording;

pub const NONE: &str = "No tasks yet. `tenon task start \"GOAL\"` sets a team of agents to work.";
/// The least time between two reads of a task.
const PACE: Duration = Duration::from_millis(150);
const RECENT_EVENTS: u16 = 30;
const MOST_LISTED: usize = 1000;
/// Besides the selected one, so many unfinished tasks are followed.
const MOST_FOLLOWED: usize = 32;

pub struct Tasks {
    client: Arc<Client>,
    pub list: List,
    pub listing: Listing,
    pub followed: HashMap<TaskId, Followed>,
    reading: BackgroundRead<Listing>,
    watches: HashMap<TaskId, BackgroundRead<Result<Followed, Fault>>>,
}

pub enum Listing {
    Loading,
    /// There are tasks, and no Controller runs.
    Asleep,
    Failed(Fault),
    Lines(Vec<TaskLine>),
}

pub struct Followed {
    pub view: TaskView,
    pub events: Vec<TaskEvent>,
    revision: u64,
}

impl Tasks {
    pub fn new(client: Arc<Client>, in_focus: bool) -> Self {
        let mut tasks = Self {
            client,
            list: List::default(),
            listing: Listing::Loading,
            followed: HashMap::new(),
            reading: BackgroundRead::default(),
            watches: HashMap::new(),
        };
        tasks.load(in_focus);
        tasks
    }

    /// A Controller takes up the tasks that were stopped, so only a look at this pane may start one.
    pub fn load(&mut self, may_start: bool) {
        let client = Arc::clone(&self.client);
        let read = async move { list(&client, may_start).await.unwrap_or_else(Listing::Failed) };
        self.reading = BackgroundRead::start(read);
        if !matches!(self.listing, Listing::Lines(_)) {
            self.listing = Listing::Loading;
        }
    }

    pub fn lines(&self) -> &[TaskLine] {
        if let Listing::Lines(lines) = &self.listing { lines } else { &[] }
    }

    pub fn selected(&self) -> Option<&TaskLine> {
        self.lines().get(self.list.selected)
    }

    /// The first open question of a task.
    pub fn question(&self, line: &TaskLine) -> Option<&Question> {
        self.followed.get(&line.id).and_then(|followed| task::questions(&followed.view).first())
    }

    /// Follows the tasks that should be, and no others.
    pub fn watch(&mut self) {
        let unfinished = self.lines().iter().filter(|line| is_unfinished(line)).take(MOST_FOLLOWED);
        let wanted: Vec<_> = unfinished.chain(self.selected()).map(|line| line.id).collect();
        self.watches.retain(|id, reading| reading.is_running() && wanted.contains(id));
        self.followed.retain(|id, _| wanted.contains(id));
        for id in wanted {
            let known = self.followed.get(&id).map(|followed| (followed.view.task.events, followed.revision));
            self.watches
                .entry(id)
                .or_insert_with(|| BackgroundRead::start(next(Arc::clone(&self.client), id, known)));
        }
    }

    pub fn poll(&mut self, context: &mut Context<'_>) -> bool {
        let listing = self.reading.poll(context);
        let changes: Vec<_> = self.watches.values_mut().filter_map(|watch| watch.poll(context)).collect();
        let any = listing.is_some() || !changes.is_empty();
        if let Some(listing) = listing {
            let chosen = self.selected().map(|line| line.id);
            self.listing = listing;
            self.list.selected = self.lines().iter().position(|line| Some(line.id) == chosen).unwrap_or(0);
        }
        for change in changes {
            match change {
                Ok(followed) => {
                    // Nothing announces a new task, so the list is read again whenever a log has grown.
                    let events = followed.view.task.events;
                    let before = self.followed.insert(followed.view.task.id, followed);
                    if before.is_some_and(|before| before.view.task.events != events) {
                        self.load(false);
                    }
                }
                Err(fault) => {
                    self.listing = Listing::Failed(fault);
                    self.reading = BackgroundRead::default();
                }
            }
        }
        any
    }
}

fn is_unfinished(line: &TaskLine) -> bool {
    matches!(line.state, TaskState::Draft | TaskState::Active | TaskState::Paused { .. })
}

async fn list(client: &Client, may_start: bool) -> Result<Listing, Fault> {
    let mut lines = Vec::new();
    let mut cursor = None;
    if !Store::has_tasks(&client.state_dir).await? {
        return Ok(Listing::Lines(lines));
    } else if !may_start && !client.status().await?.running {
        return Ok(Listing::Asleep);
    }
    loop {
        let query = TaskList { status: None, project: None, tag: None, limit: Some(100), cursor };
        let page = client.call(&query, None).await?;
        lines.extend(page.items);
        cursor = page.next_cursor;
        if cursor.is_none() || lines.len() >= MOST_LISTED {
            return Ok(Listing::Lines(lines));
        }
    }
}

/// The task, once it differs from what is `known` by its count of events and its revision.
async fn next(client: Arc<Client>, task: TaskId, known: Option<(u32, u64)>) -> Result<Followed, Fault> {
    if known.is_some() {
        tokio::time::sleep(PACE).await;
    }
    let (cursor, changed_since) = known.unzip();
    let revision =
        client.call(&TaskEvents { task, cursor, limit: Some(1), changed_since }, None).await?.revision;
    let view = client.call(&TaskShow { task }, None).await?;
    let cursor = Some(view.task.events.saturating_sub(RECENT_EVENTS.into()));
    let recent = TaskEvents { task, cursor, limit: Some(RECENT_EVENTS), changed_since: None };
    Ok(Followed { view, events: client.call(&recent, None).await?.page.items, revision })
}

/// The newest tasks in plain lines, the unfinished ones with their questions, items and Runs.
pub async fn tasks_summary(tasks: &Client) -> Result<Vec<Para>, Fault> {
    const MOST: usize = 20;
    let lines = match list(tasks, true).await? {
        Listing::Lines(lines) if !lines.is_empty() => lines,
        _ => return Ok(vec![wording::note(NONE)]),
    };
    let mut summary = Vec::new();
    for line in lines.iter().take(MOST) {
        summary.push(task::headline(line));
        if is_unfinished(line) {
            let view = tasks.call(&TaskShow { task: line.id }, None).await?;
            let body = task::body(&view).into_iter().filter(|para| !para.is_blank());
            summary.extend(body.map(|para| para.indent("  ".into(), "  ".into())));
        }
    }
    summary.extend((lines.len() > MOST).then(|| wording::note("`tenon task list` has the older ones.")));
    Ok(summary)
}
