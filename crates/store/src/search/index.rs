//! The search index: files beside the store, each for a run of sessions, that can always be made again.
//!
//! Writing them holds up no session's commit, and wiping a session's text rewrites only one.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io::ErrorKind;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rusqlite::{Connection, OpenFlags, params};
use tenon_migrate::{Format, Migration};
use tenon_types::layout;

use super::words;
use crate::error::Error;
use crate::lock::Ownership;
use crate::open::{self, private_file};
use crate::rows::{self, ENOUGH, GO_ON, key, keys};

const FORMAT: Format<Error> = Format {
    failpoint: "index.migrate",
    application_id: 0,
    layout: "PRAGMA auto_vacuum = FULL",
    migrations: &[Migration::Sql(include_str!("index.sql"))],
};
const SESSIONS_PER_SHARD: i64 = 1024;
/// A passage ends after the event that brings it to this size.
const PASSAGE_BYTES: usize = 16 << 10;
/// A process that ends while it indexes loses no more work than this.
const COMMIT_INTERVAL: Duration = Duration::from_millis(500);

pub(super) fn shard_of(number: i64) -> i64 {
    number / SESSIONS_PER_SHARD
}

fn file(dir: &Path, shard: i64) -> PathBuf {
    dir.join(layout::SEARCH_INDEX).join(format!("{shard}.db"))
}

pub(super) struct IndexedSoFar {
    revision: u32,
    digest: String,
    settled_at: Option<i64>,
}

impl IndexedSoFar {
    pub fn is_current(&self, recency: i64) -> bool {
        self.settled_at == Some(recency)
    }

    /// The last revision that is indexed: none, if the store is no longer the one that was indexed.
    pub fn revision(&self, db: &Connection, number: i64) -> Result<u32, Error> {
        let mut is_same = false;
        rows::read(db, number, self.revision, |row| {
            is_same = row.digest == self.digest;
            ENOUGH
        })?;
        Ok(if is_same { self.revision } else { 0 })
    }
}

fn progress(index: &Connection) -> Result<HashMap<i64, IndexedSoFar>, Error> {
    let mut query = index.prepare("SELECT number, revision, digest, settled_at FROM progress")?;
    let rows = query.query_map([], |row| {
        Ok((
            row.get(0)?,
            IndexedSoFar { revision: row.get(1)?, digest: row.get(2)?, settled_at: row.get(3)? },
        ))
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}

/// What one shard knows about a query.
#[derive(Default)]
pub(super) struct ShardMatches {
    pub progress: HashMap<i64, IndexedSoFar>,
    /// For each session, the revisions of the passages that may match, in order.
    pub passages: HashMap<i64, Vec<RangeInclusive<u32>>>,
}

/// Only reads. After an error, the shard's sessions are to be searched without it.
pub(super) fn ask(dir: &Path, shard: i64, query: &str) -> Result<ShardMatches, Error> {
    let mut index = Connection::open_with_flags(file(dir, shard), OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let index = index.transaction()?;
    if FORMAT.version(&index)? < FORMAT.latest() {
        return Ok(ShardMatches::default());
    }
    let find = |table: &str, terms: &str, limit: i64| -> Result<Vec<(i64, u32)>, Error> {
        let mut select = index.prepare(&format!(
            "SELECT key, last FROM {table} CROSS JOIN starts ON passage = {table}.rowid \
             WHERE {table} MATCH ?1 LIMIT ?2"
        ))?;
        let found = select.query_map(params![terms, limit], |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok(found.collect::<Result<_, _>>()?)
    };
    let found = match query.chars().take(3).collect::<Vec<_>>()[..] {
        [only] => find("terms", &words::short_term(only, None), -1)?,
        [first, second] => find("terms", &words::short_term(first, Some(second)), -1)?,
        _ => {
            // Nearly every passage has all the trigrams of common words, so only their positions tell.
            // Comparing those of two trigrams costs about as much as reading one passage from the log.
            let seams = words::seams(query);
            let few = query.chars().count() as i64 / 2;
            match (!seams.is_empty()).then(|| find("terms", &seams, few + 1)).transpose()? {
                Some(found) if found.len() as i64 <= few => found,
                _ => find("passages", &format!("\"{}\"", query.replace('"', "\"\"")), -1)?,
            }
        }
    };
    let mut passages = HashMap::<_, Vec<_>>::new();
    for (key, last) in found {
        passages.entry(key >> 32).or_default().push(key as u32..=last);
    }
    Ok(ShardMatches { progress: progress(&index)?, passages })
}

/// Indexes what is new, until a deadline if there is one. With a deadline it leaves the work to another
/// process that is already at it.
pub(super) fn update(dir: &Path, deadline: Option<Instant>) -> Result<(), Error> {
    let lock = lock_file(dir)?;
    match deadline {
        Some(_) if lock.try_lock().is_err() => return Ok(()),
        Some(_) => {}
        None => lock.lock()?,
    }
    let db = open::reader(dir)?;
    let last = db.query_row("SELECT coalesce(max(number), 0) FROM sessions", [], |row| row.get(0))?;
    (0..=shard_of(last)).rev().try_for_each(|shard| update_shard(&db, dir, shard, deadline))
}

/// Wipes what the index has of sessions that have been deleted.
pub(crate) fn forget(dir: &Path, numbers: &[i64]) -> Result<(), Error> {
    let lock = lock_file(dir)?;
    lock.lock()?;
    let db = open::reader(dir)?;
    let shards: BTreeSet<_> = numbers.iter().copied().map(shard_of).collect();
    shards.into_iter().try_for_each(|shard| update_shard(&db, dir, shard, Some(Instant::now())))
}

fn lock_file(dir: &Path) -> Result<fs::File, Error> {
    let folder = dir.join(layout::SEARCH_INDEX);
    layout::create_private_folder(&folder)?;
    Ok(private_file().open(folder.join("lock"))?)
}

fn update_shard(db: &Connection, dir: &Path, shard: i64, deadline: Option<Instant>) -> Result<(), Error> {
    let mut query =
        db.prepare_cached("SELECT number, recency FROM sessions WHERE number BETWEEN ?1 AND ?2")?;
    let range = [shard * SESSIONS_PER_SHARD, (shard + 1) * SESSIONS_PER_SHARD - 1];
    let sessions =
        query.query_map(range, |row| Ok((row.get(0)?, row.get(1)?)))?.collect::<Result<Vec<_>, _>>()?;
    let file = file(dir, shard);
    if sessions.is_empty() {
        return remove(&file);
    }
    match write(db, dir, &file, &sessions, deadline) {
        // Whoever wrote it, it holds nothing that the store lacks.
        Err(Error::Damaged(_) | Error::Newer { .. }) => {
            remove(&file).and_then(|()| write(db, dir, &file, &sessions, deadline))
        }
        done => done,
    }
}

fn remove(file: &Path) -> Result<(), Error> {
    [file.with_extension("db-journal"), file.into()].iter().try_for_each(|file| match fs::remove_file(file) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    })
}

/// `sessions` are the shard's, each with its `recency`.
fn write(
    db: &Connection,
    dir: &Path,
    file: &Path,
    sessions: &[(i64, i64)],
    deadline: Option<Instant>,
) -> Result<(), Error> {
    if !file.exists() {
        private_file().open(file)?;
    }
    let index = Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    FORMAT.migrate(&index)?;
    // Without spills, readers wait only for the commit itself.
    index.execute_batch(
        "PRAGMA synchronous = NORMAL; PRAGMA cache_spill = OFF; PRAGMA secure_delete = ON; BEGIN",
    )?;
    let mut known = progress(&index)?;
    let behind: Vec<_> = sessions
        .iter()
        .map(|&(number, recency)| (number, recency, known.remove(&number)))
        .filter(|(_, recency, progress)| !progress.as_ref().is_some_and(|known| known.is_current(*recency)))
        .collect();
    if !known.is_empty() {
        known.keys().try_for_each(|&number| drop_session(&index, number))?;
        // Until they are merged, the segments still hold a deleted passage's terms.
        index.execute_batch(
            "INSERT INTO passages (passages) VALUES ('optimize'); \
             INSERT INTO terms (terms) VALUES ('optimize'); \
             COMMIT; PRAGMA temp_store = MEMORY; VACUUM; BEGIN",
        )?;
    }
    let mut committed = Instant::now();
    for (number, recency, progress) in behind {
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            break;
        }
        // An owner that comes after this look changes `recency` with its first commit.
        let settled_at = (!Ownership::is_taken(dir, number)).then_some(recency);
        add_session(&db.unchecked_transaction()?, &index, number, progress, settled_at)?;
        if committed.elapsed() > COMMIT_INTERVAL {
            index.execute_batch("COMMIT; BEGIN")?;
            committed = Instant::now();
        }
    }
    Ok(index.execute_batch("COMMIT")?)
}

fn drop_session(index: &Connection, number: i64) -> Result<(), Error> {
    for table in ["passages", "terms", "starts"] {
        let sql = format!(
            "DELETE FROM {table} WHERE rowid IN (SELECT passage FROM starts WHERE key BETWEEN ?1 AND ?2)"
        );
        index.prepare_cached(&sql)?.execute(keys(number))?;
    }
    Ok(index.execute("DELETE FROM progress WHERE number = ?1", [number]).map(drop)?)
}

fn add_session(
    db: &rusqlite::Transaction<'_>,
    index: &Connection,
    number: i64,
    progress: Option<IndexedSoFar>,
    settled_at: Option<i64>,
) -> Result<(), Error> {
    let mut revision = 0;
    let mut digest = String::new();
    if let Some(progress) = progress {
        revision = progress.revision(db, number).unwrap_or(0);
        digest = progress.digest;
        if revision == 0 {
            drop_session(index, number)?;
        }
    }
    let add = |start: u32, last: u32, passage: String| -> Result<(), Error> {
        let mut insert = index.prepare_cached("INSERT INTO starts (key, last) VALUES (?1, ?2)")?;
        let rowid = insert.insert(params![key(number, start), last])?;
        let mut insert = index.prepare_cached("INSERT INTO terms (rowid, text) VALUES (?1, ?2)")?;
        insert.execute(params![rowid, words::short_terms(&passage) + &words::seams(&passage)])?;
        let mut insert = index.prepare_cached("INSERT INTO passages (rowid, text) VALUES (?1, ?2)")?;
        Ok(insert.execute(params![rowid, passage]).map(drop)?)
    };
    let mut start = revision + 1;
    let mut passage = String::new();
    let mut written = Ok(());
    let read = rows::read(db, number, start, |row| {
        revision = row.revision;
        digest = row.digest.into();
        // No query has a line break, so none matches across two texts.
        passage.extend(words::of(row.body).iter().map(|words| words::fold(words) + "\n"));
        if passage.len() >= PASSAGE_BYTES {
            written =
                add(std::mem::replace(&mut start, revision + 1), revision, std::mem::take(&mut passage));
        }
        if written.is_ok() { GO_ON } else { ENOUGH }
    });
    written?;
    rows::despite_damage(read)?;
    if !passage.is_empty() {
        add(start, revision, passage)?;
    }
    let mut note = index.prepare_cached("REPLACE INTO progress VALUES (?1, ?2, ?3, ?4)")?;
    Ok(note.execute(params![number, revision, digest, settled_at]).map(drop)?)
}
