//! Substring search over sessions. The index answers for what it has, and the rest is read from the log,
//! so the answer is always current.

mod index;
mod words;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rusqlite::{Connection, params};
use serde::Serialize;
use tenon_types::log::OrWarn;
use tenon_types::{Code, Fault};

pub(crate) use self::index::forget;
use crate::cursor::{self, CursorKey, PAGE_SIZE, Pager};
use crate::error::Error;
use crate::rows::{self, ENOUGH, GO_ON};
use crate::{Page, SessionInfo, Store, catalog, open};

const QUERY_CHARACTERS: usize = 500;
/// A search that had to read more than this from the log brings the index up to date.
const BACKLOG_BYTES: usize = 1 << 20;
/// So does the process that creates every so-manyth session. A batch costs less than its sessions one by one.
const BACKLOG_SESSIONS: i64 = 16;
/// That process first gets its turn under way.
const HEAD_START: Duration = Duration::from_millis(250);
/// The most that either spends on it at a time.
const CATCH_UP: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct SearchQuery {
    /// Only ever text. Letter case and the kind and amount of white space do not matter.
    pub text: String,
    pub root: Option<PathBuf>,
    pub include_archived: bool,
    /// The folders of further stores, which are only read.
    pub other_stores: Vec<PathBuf>,
    pub limit: u8,
    pub cursor: Option<String>,
}

impl Default for SearchQuery {
    fn default() -> Self {
        Self {
            text: String::new(),
            root: None,
            include_archived: false,
            other_stores: Vec::new(),
            limit: PAGE_SIZE,
            cursor: None,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Hit {
    #[serde(flatten)]
    pub session: SessionInfo,
    /// The first match with its surroundings: one line, without control sequences.
    pub snippet: String,
    /// Of the event that has it. `None` for a match in the title.
    pub revision: Option<u32>,
    pub state_dir: PathBuf,
}

impl Store {
    /// One hit for each session that has the text, the most recently used first.
    pub async fn search(&self, mut query: SearchQuery) -> Result<Page<Hit>, Fault> {
        query.text = words::fold(&words::tidy(&query.text));
        if !(1..=QUERY_CHARACTERS).contains(&query.text.chars().count()) {
            let message = format!("A query has 1 to {QUERY_CHARACTERS} characters");
            return Err(Fault::new(Code::INVALID_INPUT, message).hint("Give a word or a phrase to look for."));
        }
        self.blocking(move |dir| {
            let mut sources = vec![SearchedStore::new(dir.into(), open::reader(dir)?)?];
            let mut seen = vec![dir.canonicalize()?];
            for other in &query.other_stores {
                let source = open::visitor(other).and_then(|db| SearchedStore::new(other.clone(), db));
                let source = source.map_err(|error| error.into_fault(other))?;
                let real = other.canonicalize()?;
                if !seen.contains(&real) {
                    seen.push(real);
                    sources.push(source);
                }
            }
            let page = search(&mut sources, &query)?;
            if sources.into_iter().next().is_some_and(|own| own.unindexed_bytes > BACKLOG_BYTES) {
                // The answer is right without it.
                catch_up(dir);
            }
            Ok(page)
        })
        .await
    }

    /// Indexes all that is stored. This only makes searches quicker.
    pub async fn index(&self) -> Result<(), Fault> {
        self.blocking(|dir| index::update(dir, None)).await
    }

    /// Called with the number of a new session. Nothing waits for the work, and a process may end in it.
    pub(crate) fn index_if_due(&self, number: i64) {
        if number % BACKLOG_SESSIONS == 0 {
            let dir = Arc::clone(&self.dir);
            tokio::spawn(async move {
                tokio::time::sleep(HEAD_START).await;
                tokio::task::spawn_blocking(move || catch_up(&dir));
            });
        }
    }
}

fn catch_up(dir: &Path) {
    let updated = index::update(dir, Some(Instant::now() + CATCH_UP));
    updated.map_err(|error| error.into_fault(dir)).or_warn("update the search index");
}

struct SessionToSearch {
    position: CursorKey,
    title: Option<String>,
    source: usize,
}

fn search(sources: &mut [SearchedStore], query: &SearchQuery) -> Result<Page<Hit>, Error> {
    let SearchQuery { text, root, include_archived, other_stores, .. } = query;
    let listing = Pager::of(&format!("search {text:?} {root:?} {include_archived} {other_stores:?}"));
    let start = listing.position(query.cursor.as_deref())?;
    let mut candidates = Vec::new();
    for (source, SearchedStore { db, .. }) in sources.iter().enumerate() {
        let mut select = db.prepare(
            "SELECT recency, number, title FROM sessions WHERE (?1 IS NULL OR root = ?1) AND (?2 OR NOT archived)",
        )?;
        let root = root.as_deref().map(Path::to_string_lossy);
        for candidate in select.query_map(params![root, include_archived], |row| {
            Ok(SessionToSearch { position: (row.get(0)?, row.get(1)?), title: row.get(2)?, source })
        })? {
            candidates.push(candidate?);
        }
    }
    // Stores that began as copies of each other have sessions in common.
    candidates.sort_by_key(|candidate| Reverse(candidate.position));
    candidates.dedup_by_key(|candidate| candidate.position);
    let mut candidates = candidates.into_iter();
    if start.is_some_and(|start| !candidates.any(|candidate| candidate.position == start)) {
        return Err(cursor::stale());
    }
    let hits = candidates.filter_map(|candidate| {
        let source = &mut sources[candidate.source];
        let hit = source.hit(&candidate, text).map_err(|error| error.into_fault(&source.dir).into());
        Some(hit.transpose()?.map(|hit| (candidate.position, hit)))
    });
    listing.page(query.limit, hits)
}

/// One snapshot of a store, with the shards of its index that have been needed so far.
struct SearchedStore {
    dir: PathBuf,
    db: Connection,
    answers: HashMap<i64, index::ShardMatches>,
    unindexed_bytes: usize,
}

impl SearchedStore {
    fn new(dir: PathBuf, db: Connection) -> Result<Self, Error> {
        db.execute_batch("BEGIN")?;
        Ok(Self { dir, db, answers: HashMap::new(), unindexed_bytes: 0 })
    }

    fn hit(&mut self, candidate: &SessionToSearch, query: &str) -> Result<Option<Hit>, Error> {
        let mut found =
            candidate.title.as_ref().and_then(|title| Some((words::snippet(title, query)?, None)));
        if found.is_none() {
            found = self.first_match(candidate.position, query)?;
        }
        let Some((snippet, revision)) = found else { return Ok(None) };
        let mut select = self.db.prepare_cached("SELECT * FROM sessions WHERE number = ?1")?;
        let session =
            select.query_and_then([candidate.position.1], |row| catalog::describe(&self.db, &self.dir, row));
        let session = session?.next().transpose()?;
        Ok(session.map(|session| Hit { session, snippet, revision, state_dir: self.dir.clone() }))
    }

    fn first_match(
        &mut self,
        (recency, number): CursorKey,
        query: &str,
    ) -> Result<Option<(String, Option<u32>)>, Error> {
        let shard = index::shard_of(number);
        let answer = self
            .answers
            .entry(shard)
            .or_insert_with(|| index::ask(&self.dir, shard, query).unwrap_or_default());
        let indexed = match answer.progress.get(&number) {
            Some(progress) if progress.is_current(recency) => u32::MAX,
            Some(progress) => progress.revision(&self.db, number).unwrap_or(0),
            None => 0,
        };
        let passages = answer.passages.get(&number).into_iter().flatten();
        let passages = passages.filter(|passage| *passage.start() <= indexed).cloned();
        let mut found = None;
        for revisions in passages.chain(indexed.checked_add(1).map(|next| next..=u32::MAX)) {
            rows::despite_damage(rows::read(&self.db, number, *revisions.start(), |row| {
                self.unindexed_bytes += if row.revision > indexed { row.body.len() } else { 0 };
                let snippet = words::of(row.body).iter().find_map(|words| words::snippet(words, query));
                found = snippet.map(|snippet| (snippet, Some(row.revision)));
                if found.is_some() || row.revision >= *revisions.end() { ENOUGH } else { GO_ON }
            }))?;
            if found.is_some() {
                break;
            }
        }
        Ok(found)
    }
}
