//! A session's events as they are stored: one to a row, or many to a compressed block.

use std::io::{Read, Write};
use std::ops::ControlFlow;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use rusqlite::{Connection, params};

use crate::error::Error;

pub(crate) const INSERT_EVENT: &str = "INSERT INTO events (key, at, digest, body) VALUES (?1, ?2, ?3, ?4)";

/// A block ends once it has this many bytes, so that reading one event unpacks little else.
const BLOCK_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
pub(crate) struct EventRow<'a> {
    pub revision: u32,
    pub at: i64,
    pub digest: &'a str,
    pub body: &'a str,
}

/// Whether to read on.
pub(crate) type ReadOn = Result<ControlFlow<()>, Error>;
pub(crate) const GO_ON: ReadOn = Ok(ControlFlow::Continue(()));
pub(crate) const ENOUGH: ReadOn = Ok(ControlFlow::Break(()));

pub(crate) fn key(number: i64, revision: u32) -> i64 {
    (number << 32) | i64::from(revision)
}

/// The range of a session's keys.
pub(crate) fn keys(number: i64) -> [i64; 2] {
    [key(number, 0), key(number, u32::MAX)]
}

impl<'a> EventRow<'a> {
    pub fn insert(self, db: &Connection, number: i64) -> Result<(), Error> {
        let values = params![key(number, self.revision), self.at, self.digest, self.body];
        Ok(db.prepare_cached(INSERT_EVENT)?.execute(values).map(drop)?)
    }

    fn parse(line: &'a str) -> Option<Self> {
        let mut parts = line.splitn(4, ' ');
        let revision = parts.next()?.parse().ok()?;
        let at = parts.next()?.parse().ok()?;
        Some(Self { revision, at, digest: parts.next()?, body: parts.next()? })
    }
}

/// Visits a session's archived rows in order, from a revision on.
pub(crate) fn unpack(
    db: &Connection,
    number: i64,
    from: u32,
    mut visit: impl FnMut(EventRow<'_>) -> ReadOn,
) -> ReadOn {
    let mut query =
        db.prepare_cached("SELECT lines FROM archives WHERE key BETWEEN ?1 AND ?2 ORDER BY key")?;
    let mut blocks = query.query([key(number, from), key(number, u32::MAX)])?;
    while let Some(block) = blocks.next()? {
        let damaged = || Error::Damaged("an archived session cannot be unpacked".into());
        let packed = block.get::<_, Vec<u8>>(0)?;
        let mut lines = String::new();
        GzDecoder::new(packed.as_slice()).read_to_string(&mut lines).map_err(|_| damaged())?;
        for line in lines.lines() {
            let row = EventRow::parse(line).ok_or_else(damaged)?;
            if row.revision >= from && visit(row)?.is_break() {
                return ENOUGH;
            }
        }
    }
    GO_ON
}

/// Visits a session's rows in order from a revision on, archived or not.
pub(crate) fn read(
    db: &Connection,
    number: i64,
    from: u32,
    mut visit: impl FnMut(EventRow<'_>) -> ReadOn,
) -> Result<(), Error> {
    if unpack(db, number, from, &mut visit)?.is_break() {
        return Ok(());
    }
    let mut query = db.prepare_cached(
        "SELECT key & 0xffffffff, at, digest, body FROM events WHERE key BETWEEN ?1 AND ?2 ORDER BY key",
    )?;
    let mut rows = query.query([key(number, from), key(number, u32::MAX)])?;
    while let Some(row) = rows.next()? {
        let digest = row.get::<_, String>(2)?;
        let body = row.get::<_, String>(3)?;
        if visit(EventRow { revision: row.get(0)?, at: row.get(1)?, digest: &digest, body: &body })?
            .is_break()
        {
            break;
        }
    }
    Ok(())
}

/// Compresses the rows before a revision, and gives each block with its key.
pub(crate) fn pack(db: &Connection, number: i64, before: u32) -> Result<Vec<(i64, Vec<u8>)>, Error> {
    let mut blocks = Vec::new();
    let mut lines = Vec::new();
    read(db, number, 0, |EventRow { revision, at, digest, body }| {
        if revision >= before {
            return ENOUGH;
        }
        writeln!(lines, "{revision} {at} {digest} {body}")?;
        if lines.len() >= BLOCK_BYTES || revision + 1 == before {
            let mut packer = GzEncoder::new(Vec::new(), Compression::default());
            packer.write_all(&std::mem::take(&mut lines))?;
            blocks.push((key(number, revision), packer.finish()?));
        }
        GO_ON
    })?;
    Ok(blocks)
}

/// A damaged session is used as far as it can be read, and holds up no other.
pub(crate) fn despite_damage(read: Result<(), Error>) -> Result<(), Error> {
    match read {
        Err(Error::Damaged(_)) => Ok(()),
        other => other,
    }
}
