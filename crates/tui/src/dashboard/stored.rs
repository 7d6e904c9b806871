//! The pane of stored sessions.

use std::path::PathBuf;
use std::task::Context;

use ratatui::style::Style;
use ratatui::text::Span;
use tenon_store::{ListQuery, Page, SearchQuery, SessionInfo, SessionStatus, Store};
use tenon_types::Fault;

use super::background::BackgroundRead;
use super::list::{List, Row};
use super::{LiveRow, age};
use crate::render::Para;
use crate::render::theme::{CODE, DIM, PLAIN, WARN};
use crate::wording::count;

const PAGE: u8 = 60;
/// The next page is read when the selection is so near the end.
const AHEAD: usize = 30;

pub struct Stored {
    store: Store,
    root: PathBuf,
    pub list: List,
    pub query: String,
    pub everywhere: bool,
    pub entries: Vec<Entry>,
    /// Whether the entries are still those of an earlier query.
    pub outdated: bool,
    pub cursor: Option<String>,
    pub fault: Option<Fault>,
    reading: BackgroundRead<Result<LoadedPage, Fault>>,
}

pub struct Entry {
    pub session: SessionInfo,
    pub snippet: Option<String>,
}

struct LoadedPage {
    page: Page<Entry>,
    /// It follows the entries that are there, and does not replace them.
    goes_on: bool,
}

impl Stored {
    pub fn new(store: Store, root: PathBuf) -> Self {
        let mut stored = Self {
            store,
            root,
            list: List::default(),
            query: String::new(),
            everywhere: false,
            entries: Vec::new(),
            outdated: true,
            cursor: None,
            fault: None,
            reading: BackgroundRead::default(),
        };
        stored.ask();
        stored
    }

    pub fn selected(&self) -> Option<&Entry> {
        self.entries.get(self.list.selected)
    }

    /// Reads anew, after the query or the scope has changed.
    pub fn ask(&mut self) {
        self.outdated = true;
        self.load(None);
    }

    /// Reads again as much as is there, and keeps the selection.
    pub fn refresh(&mut self) {
        self.load(None);
    }

    pub fn load_ahead(&mut self) {
        if self.cursor.is_some()
            && !self.reading.is_running()
            && self.list.selected + AHEAD >= self.entries.len()
        {
            self.load(self.cursor.clone());
        }
    }

    fn load(&mut self, cursor: Option<String>) {
        let store = self.store.clone();
        let text = self.query.trim().to_owned();
        let root = (!self.everywhere).then(|| self.root.clone());
        let known = if self.outdated { 0 } else { self.entries.len() + usize::from(cursor.is_some()) };
        self.reading = BackgroundRead::start(async move {
            // A cursor goes stale when its session is used. The list is then read from its start.
            if cursor.is_some()
                && let Ok(page) = read(&store, &text, &root, cursor).await
            {
                return Ok(LoadedPage { page, goes_on: true });
            }
            let mut page = read(&store, &text, &root, None).await?;
            while page.items.len() < known && page.next_cursor.is_some() {
                let next = read(&store, &text, &root, page.next_cursor).await?;
                page.items.extend(next.items);
                page.next_cursor = next.next_cursor;
            }
            Ok(LoadedPage { page, goes_on: false })
        });
    }

    pub fn poll(&mut self, context: &mut Context<'_>) -> bool {
        let Some(answer) = self.reading.poll(context) else { return false };
        let chosen = self.selected().filter(|_| !self.outdated).map(|entry| entry.session.id.clone());
        self.outdated = false;
        self.cursor = None;
        self.fault = None;
        match answer {
            Ok(LoadedPage { page, goes_on }) => {
                self.entries.retain(|_| goes_on);
                self.entries.extend(page.items);
                self.cursor = page.next_cursor;
            }
            Err(fault) => {
                self.entries.clear();
                self.fault = Some(fault);
            }
        }
        let found = self.entries.iter().position(|entry| Some(&entry.session.id) == chosen.as_ref());
        self.list.selected = found.unwrap_or(0);
        true
    }

    pub fn row(&self, entry: &Entry, live: &[LiveRow]) -> Row {
        let session = &entry.session;
        let (style, mark, _) = entry.appearance(live);
        let mut cells = vec![(9, Para::new(DIM, count(session.turns as usize, "turn")))];
        if self.everywhere {
            let folder = session.place.root.file_name().unwrap_or(session.place.root.as_os_str());
            cells.push((12, Para::new(DIM, folder.to_string_lossy())));
        }
        cells.push((4, Para::new(DIM, age(session.updated_at))));
        let note = entry.snippet.as_deref().map(|snippet| stressed(snippet, self.query.trim()));
        Row { mark: Span::styled(mark, style), name: Para::new(PLAIN, entry.name()), cells, note }
    }
}

impl Entry {
    pub fn name(&self) -> &str {
        self.session.title.as_deref().or(self.session.preview.as_deref()).unwrap_or("Empty session")
    }

    pub fn head(&self, live: &[LiveRow]) -> Vec<Para> {
        let SessionInfo { id, model, place, .. } = &self.session;
        let (style, _, state) = self.appearance(live);
        let facts = [model.clone(), Some(id.to_string()), Some(place.root.display().to_string())];
        let facts = facts.into_iter().flatten().collect::<Vec<_>>().join(" · ");
        vec![Para::new(style, state).then(DIM, if state.is_empty() { "" } else { " · " }).then(DIM, facts)]
    }

    fn appearance(&self, live: &[LiveRow]) -> (Style, &'static str, &'static str) {
        match self.session.status {
            _ if live.iter().any(|row| row.id.as_ref() == Some(&self.session.id)) => (CODE, "●", "live"),
            SessionStatus::Running => (WARN, "◆", "open in another process"),
            SessionStatus::NeedsRecovery => (WARN, "!", "needs recovery"),
            SessionStatus::Ready => (PLAIN, " ", ""),
        }
    }
}

async fn read(
    store: &Store,
    text: &str,
    root: &Option<PathBuf>,
    cursor: Option<String>,
) -> Result<Page<Entry>, Fault> {
    let root = root.clone();
    let limit = PAGE;
    if text.is_empty() {
        let Page { items, next_cursor } =
            store.list_sessions(ListQuery { root, limit, cursor, ..Default::default() }).await?;
        let items = items.into_iter().map(|session| Entry { session, snippet: None });
        return Ok(Page { items: items.collect(), next_cursor });
    }
    let query = SearchQuery { text: text.into(), root, limit, cursor, ..Default::default() };
    let Page { items, next_cursor } = store.search(query).await?;
    let items = items.into_iter().map(|hit| Entry { session: hit.session, snippet: Some(hit.snippet) });
    Ok(Page { items: items.collect(), next_cursor })
}

/// The snippet from shortly before the match, so that a narrow pane shows it too.
fn stressed(snippet: &str, query: &str) -> Para {
    let Some(at) = snippet.to_ascii_lowercase().find(&query.to_ascii_lowercase()) else {
        return Para::new(DIM, snippet);
    };
    let before = tenon_types::text::tail(&snippet[..at], 20);
    let (found, after) = snippet[at..].split_at(query.len());
    Para::new(DIM, if before.len() < at { "…" } else { "" })
        .then(DIM, before)
        .then(CODE.underlined(), found)
        .then(DIM, after)
}
