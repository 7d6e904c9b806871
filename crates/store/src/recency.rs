//! The order in which sessions were used and prompts given. It holds when the clock goes back.
//!
//! Each use of a session gives it a recency above all others in the store. The sequence also jumps ahead to
//! the time in microseconds, so that imported sessions, and those of other stores, sort in by their age.

use rusqlite::Connection;

use crate::error::Error;
use crate::rows::key;

/// That of the most recently used session.
pub(crate) fn latest(db: &Connection) -> Result<i64, Error> {
    Ok(db
        .prepare_cached("SELECT coalesce(max(recency), 0) FROM sessions")?
        .query_one([], |row| row.get(0))?)
}

/// For a use at a time.
pub(crate) fn next(db: &Connection, at: i64) -> Result<i64, Error> {
    Ok(latest(db)?.saturating_add(1).max(at))
}

pub(crate) fn note_use(db: &Connection, number: i64, at: i64) -> Result<(), Error> {
    let mut update = db.prepare_cached("UPDATE sessions SET recency = ?2 WHERE number = ?1")?;
    Ok(update.execute([number, next(db, at)?]).map(drop)?)
}

pub(crate) fn note_prompt(db: &Connection, number: i64, revision: u32) -> Result<(), Error> {
    let insert = "INSERT INTO prompts VALUES (?1, (SELECT coalesce(max(recency), 0) + 1 FROM prompts))";
    Ok(db.prepare_cached(insert)?.execute([key(number, revision)]).map(drop)?)
}

/// The prompts among a fork's first events keep the places that they have in its source.
pub(crate) fn copy_prompts(db: &Connection, source: i64, fork: i64, events: u32) -> Result<(), Error> {
    let copy = "INSERT INTO prompts SELECT key - ?1 + ?3, recency FROM prompts WHERE key BETWEEN ?1 AND ?2";
    Ok(db.execute(copy, [key(source, 0), key(source, events), key(fork, 0)]).map(drop)?)
}
