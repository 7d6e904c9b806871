//! Finding, describing and naming stored sessions.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use rusqlite::{Connection, Row, params};
use serde::{Deserialize, Serialize, Serializer};
use tenon_types::{Code, Event, Fault, Intent, Place, SessionId, text};

use crate::cursor::{self, PAGE_SIZE, Pager};
use crate::error::Error;
use crate::lock::Ownership;
use crate::rows::keys;
use crate::{Page, Store};

const TITLE_CHARACTERS: usize = 200;
/// A longer prompt holds a piped file or a paste, not something to type again.
const RECALL_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionInfo {
    pub id: SessionId,
    pub title: Option<String>,
    /// How often it has been renamed.
    pub metadata_revision: u32,
    #[serde(flatten)]
    pub place: Place,
    pub status: SessionStatus,
    pub archived: bool,
    pub forked_from: Option<SessionId>,
    #[serde(serialize_with = "rfc3339")]
    pub created_at: Timestamp,
    /// When a turn last started or ended.
    #[serde(serialize_with = "rfc3339")]
    pub updated_at: Timestamp,
    pub turns: u32,
    /// That of the latest turn.
    pub model: Option<String>,
    /// The start of the first prompt.
    pub preview: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionStatus {
    Ready,
    /// A process owns it.
    Running,
    /// Its log ends in a command whose outcome is unknown.
    NeedsRecovery,
}

#[derive(Clone, Debug)]
pub struct ListQuery {
    /// Only the sessions of this root.
    pub root: Option<PathBuf>,
    pub include_archived: bool,
    pub limit: u8,
    pub cursor: Option<String>,
}

impl Default for ListQuery {
    fn default() -> Self {
        Self { root: None, include_archived: false, limit: PAGE_SIZE, cursor: None }
    }
}

/// A project that has sessions.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Root {
    pub root: PathBuf,
    pub sessions: u32,
    /// How many of them are archived.
    pub archived: u32,
    #[serde(serialize_with = "rfc3339")]
    pub updated_at: Timestamp,
}

impl Store {
    /// The id that a user means by a whole one, or by a start that only one has.
    pub async fn resolve(&self, given: &SessionId) -> Result<SessionId, Fault> {
        let given = given.clone();
        self.read(move |db, _| {
            let mut query =
                db.prepare("SELECT id FROM sessions WHERE id >= ?1 AND id < ?1 || '~' ORDER BY id LIMIT 4")?;
            let ids = query.query_map([given.as_str()], |row| row.get(0))?;
            match ids.collect::<Result<Vec<String>, _>>()?.as_slice() {
                _ if given.as_str().is_empty() => Err(Error::no_session(&given)),
                [] => Err(Error::no_session(&given)),
                [only] => Ok(SessionId::new(only)),
                several => {
                    let message =
                        format!("Several ids start with {given}, among them {}", several.join(", "));
                    Err(Fault::new(Code::new("session_ambiguous"), message)
                        .hint("Give more of the id.")
                        .into())
                }
            }
        })
        .await
    }

    pub async fn session(&self, id: &SessionId) -> Result<SessionInfo, Fault> {
        let id = id.clone();
        self.read(move |db, dir| find(db, dir, &id)).await
    }

    /// Sessions, the most recently used first.
    pub async fn list_sessions(&self, query: ListQuery) -> Result<Page<SessionInfo>, Fault> {
        let ListQuery { root, include_archived, limit, cursor } = query;
        self.read(move |db, dir| {
            let root = root.as_deref().map(Path::to_string_lossy);
            let listing = Pager::of(&format!("sessions {root:?} {include_archived}"));
            let start = listing.position(cursor.as_deref())?;
            if let Some(start) = start
                && !db.prepare("SELECT 1 FROM sessions WHERE recency = ?1 AND number = ?2")?.exists(start)?
            {
                return Err(cursor::stale());
            }
            let (recency, number) = start.unwrap_or((i64::MAX, i64::MAX));
            let mut select = db.prepare(
                "SELECT * FROM sessions WHERE (recency, number) < (?1, ?2) AND (?3 IS NULL OR root = ?3) \
                 AND (?4 OR NOT archived) ORDER BY recency DESC, number DESC",
            )?;
            let item =
                |row: &Row<'_>| Ok(((row.get("recency")?, row.get("number")?), describe(db, dir, row)?));
            listing
                .page(limit, select.query_and_then(params![recency, number, root, include_archived], item)?)
        })
        .await
    }

    /// The most recently used first.
    pub async fn roots(&self) -> Result<Vec<Root>, Fault> {
        self.read(|db, _| {
            let mut select = db.prepare(
                // A bare column is that of the row with the `max`.
                "SELECT root, count(*), sum(archived), updated_at, max(recency) FROM sessions \
                 GROUP BY root ORDER BY 5 DESC",
            )?;
            let root = |row: &Row<'_>| {
                let root = row.get::<_, String>(0)?.into();
                let updated_at = time(row.get(3)?)?;
                Ok(Root { root, sessions: row.get(1)?, archived: row.get(2)?, updated_at })
            };
            select.query_and_then([], root)?.collect()
        })
        .await
    }

    /// Sets or clears the title, also while a process owns the session. It is kept on one line.
    pub async fn rename(
        &self,
        id: &SessionId,
        title: Option<String>,
        expected_revision: Option<u32>,
    ) -> Result<SessionInfo, Fault> {
        let title = title.as_deref().map(tidy_title).transpose()?;
        let id = id.clone();
        let dir = self.dir.clone();
        self.write(move |db| {
            let revision = find(db, &dir, &id)?.metadata_revision;
            if let Some(expected) = expected_revision.filter(|&expected| expected != revision) {
                let message = format!("The metadata revision of session {id} is {revision}, not {expected}");
                let fault = Fault::new(Code::new("metadata_conflict"), message);
                return Err(fault.hint("Look at its present title, then try again.").into());
            }
            db.execute(
                "UPDATE sessions SET title = ?2, metadata_revision = metadata_revision + 1 WHERE id = ?1",
                params![id.as_str(), title],
            )?;
            find(db, &dir, &id)
        })
        .await
    }

    /// What the user typed in a root, newest first and each text once. Tasks' sessions, imported turns
    /// and archived sessions are left out.
    pub async fn recent_prompts(&self, root: &Path, limit: usize) -> Result<Vec<String>, Fault> {
        let root = root.to_string_lossy().into_owned();
        self.read(move |db, _| {
            let mut select = db.prepare(
                "SELECT body FROM prompts CROSS JOIN sessions ON number = prompts.key >> 32 CROSS JOIN events USING (key) \
                 WHERE root = ?1 AND NOT for_task AND NOT archived ORDER BY prompts.recency DESC, prompts.key DESC",
            )?;
            let mut found = Vec::new();
            let mut seen = HashSet::new();
            // The same few prompts may have been given thousands of times.
            for body in
                select.query_map([root], |row| row.get::<_, String>(0))?.take(limit.saturating_add(2000))
            {
                let prompt = match serde_json::from_str(&body?) {
                    _ if found.len() == limit => break,
                    Ok(Event::TurnStarted { prompt, .. }) => prompt,
                    Ok(Event::Steered(steer)) => steer.text,
                    _ => continue,
                };
                if (1..=RECALL_BYTES).contains(&prompt.trim().len()) && seen.insert(prompt.clone()) {
                    found.push(prompt);
                }
            }
            Ok(found)
        })
        .await
    }
}

pub(crate) fn tidy_title(title: &str) -> Result<String, Fault> {
    let title = text::line(&text::plain(title), usize::MAX);
    if (1..=TITLE_CHARACTERS).contains(&title.chars().count()) {
        return Ok(title);
    }
    let message = format!("A title has 1 to {TITLE_CHARACTERS} characters");
    Err(Fault::new(Code::INVALID_INPUT, message).hint("Give another, or clear it."))
}

pub(crate) fn find(db: &Connection, dir: &Path, id: &SessionId) -> Result<SessionInfo, Error> {
    let mut query = db.prepare_cached("SELECT * FROM sessions WHERE id = ?1")?;
    let mut rows = query.query([id.as_str()])?;
    describe(db, dir, rows.next()?.ok_or_else(|| Error::no_session(id))?)
}

/// `row` is a whole one of `sessions`.
pub(crate) fn describe(db: &Connection, dir: &Path, row: &Row<'_>) -> Result<SessionInfo, Error> {
    Ok(SessionInfo {
        id: SessionId::new(row.get::<_, String>("id")?),
        title: row.get("title")?,
        metadata_revision: row.get("metadata_revision")?,
        place: Place { root: row.get::<_, String>("root")?.into(), cwd: row.get::<_, String>("cwd")?.into() },
        status: status(db, dir, row.get("number")?)?,
        archived: row.get("archived")?,
        forked_from: row.get::<_, Option<String>>("forked_from")?.map(SessionId::new),
        created_at: time(row.get("created_at")?)?,
        updated_at: time(row.get("updated_at")?)?,
        turns: row.get("turns")?,
        model: row.get("model")?,
        preview: row.get("preview")?,
    })
}

/// Effects run one at a time, each right after the commit of its intent, so the last event tells. During a
/// subagent's, only other subagents go on.
fn status(db: &Connection, dir: &Path, number: i64) -> Result<SessionStatus, Error> {
    if Ownership::is_taken(dir, number) {
        return Ok(SessionStatus::Running);
    }
    let mut newest_first =
        db.prepare_cached("SELECT body FROM events WHERE key BETWEEN ?1 AND ?2 ORDER BY key DESC")?;
    let mut finished = HashSet::new();
    for body in newest_first.query_map(keys(number), |row| row.get::<_, String>(0))? {
        let Ok(event) = serde_json::from_str::<Event>(&body?) else { break };
        match event.inner() {
            Event::CallStarted { call_id, intent: Intent::Opaque } if !finished.contains(call_id) => {
                return Ok(SessionStatus::NeedsRecovery);
            }
            _ if !matches!(event, Event::Subagent { .. }) => break,
            Event::CallFinished { call_id, .. } => drop(finished.insert(call_id.clone())),
            _ => {}
        }
    }
    Ok(SessionStatus::Ready)
}

pub(crate) fn time(microseconds: i64) -> Result<Timestamp, Error> {
    Timestamp::from_microsecond(microseconds).map_err(|error| Error::Damaged(error.to_string()))
}

pub(crate) fn rfc3339<S: Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{time:.3}"))
}
