//! The database of one root, which all its sessions share: contents, and the listings of its snapshots.
//!
//! It is apart from the sessions' own, whose commits must not wait behind a copy of a whole project.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ToSqlOutput, ValueRef};
use rusqlite::{Connection, ErrorCode, OpenFlags, Row, ToSql, Transaction, TransactionBehavior, params};
use tenon_migrate::{Format, Migration};
use tenon_types::{CancellationToken, failpoint};

use super::large::LargeFiles;
use super::listing::{self, Listing};
use super::node::{Found, Hash, Node, hash};
use super::{Error, private_file};

const FORMAT: Format<Error> = Format {
    failpoint: "checkpoint.migrate",
    // The first version had none.
    application_id: 0,
    layout: "PRAGMA page_size = 8192; PRAGMA auto_vacuum = FULL",
    migrations: &[
        Migration::Sql(include_str!("format/1-checkpoints.sql")),
        Migration::Sql(include_str!("format/2-witnessed.sql")),
        Migration::Sql(include_str!("format/3-began.sql")),
    ],
};
const PART: usize = 1 << 20;
/// The pages by which the file may grow, beyond half its size, before it is swept: 16 MiB.
const SLACK: i64 = 2048;
/// The turns of a root that can be undone.
const MOST_TURNS: i64 = 1000;

pub(super) struct Store {
    pub db: Connection,
    path: PathBuf,
}

/// A transaction, which is rolled back unless it is committed.
pub(super) struct Writing<'a>(Transaction<'a>);

impl Writing<'_> {
    pub fn commit(self) -> rusqlite::Result<()> {
        failpoint::around("checkpoint.commit", || self.0.commit())
    }
}

impl Store {
    pub fn open(path: PathBuf) -> Result<Self, Error> {
        // One process sets a database up at a time.
        let gate = File::open(path.parent().unwrap_or(&path))?;
        gate.lock()?;
        // Closing a descriptor of a file that is there would drop this process's locks on it.
        if !path.exists() {
            private_file().open(&path)?;
        }
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let db = Connection::open_with_flags(&path, flags)?;
        FORMAT.migrate(&db)?;
        db.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 1048576;
             PRAGMA foreign_keys = ON; PRAGMA secure_delete = FAST",
        )?;
        // Otherwise a statement is compiled again for each value, to see if it suits a partial index.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        gate.unlock()?;
        Ok(Self { db, path })
    }

    /// Waits for another process that is writing, however long its copy takes.
    pub fn write(&self, cancel: &CancellationToken) -> Result<Writing<'_>, Error> {
        self.db.busy_timeout(Duration::from_millis(100))?;
        let begun = loop {
            match Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate) {
                _ if cancel.is_cancelled() => break Err(Error::Cancelled),
                Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => {}
                begun => break begun.map(Writing).map_err(Error::from),
            }
        };
        self.db.busy_timeout(Duration::from_secs(5))?;
        begun
    }

    pub fn in_transaction(&self, work: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
        let transaction = self.write(&CancellationToken::new())?;
        work()?;
        Ok(transaction.commit()?)
    }

    pub fn large(&self) -> LargeFiles {
        LargeFiles(self.path.with_extension("files"))
    }

    /// A commit survives the death of the process; after this, it survives a power cut too.
    pub fn make_durable(&self) -> Result<(), Error> {
        Ok(File::open(self.path.with_extension("db-wal"))?.sync_data()?)
    }

    /// Stores what was found, if it has any content, and gives its node.
    pub fn keep(&self, found: &Found) -> Result<Node, Error> {
        if let Some(hash) = found.node.content() {
            let mut insert = self.db.prepare_cached("INSERT OR IGNORE INTO contents VALUES (?, ?, ?)")?;
            for (part, bytes) in (0..).zip(found.bytes.chunks(PART)) {
                if insert.execute(params![hash, part, bytes])? == 0 {
                    break;
                }
            }
        }
        Ok(found.node)
    }

    /// The bytes, checked against their hash.
    pub fn content(&self, wanted: Hash) -> Result<Vec<u8>, Error> {
        let mut select = self.db.prepare_cached("SELECT bytes FROM contents WHERE hash = ? ORDER BY part")?;
        let mut parts = select.query([wanted])?;
        let mut bytes = Vec::new();
        while let Some(part) = parts.next()? {
            bytes.extend(blob(part, 0)?);
        }
        if hash(&bytes) == wanted {
            Ok(bytes)
        } else {
            Err(Error::Damaged("the copy of a file is not whole"))
        }
    }

    /// Gives a turn's snapshot a number above all others. The turns' counter never goes back.
    pub fn begin_snapshot(&self, turn: i64) -> Result<i64, Error> {
        let count = "UPDATE sqlite_sequence SET seq = seq + 1 WHERE name = 'turns' RETURNING seq";
        let snapshot = self.db.query_one(count, [], |row| row.get(0))?;
        self.db.execute("UPDATE turns SET snapshot = ? WHERE number = ?", [snapshot, turn])?;
        Ok(snapshot)
    }

    pub fn folders(&self, snapshot: i64) -> Result<HashMap<PathBuf, Listing>, Error> {
        let mut select = self.db.prepare(
            "SELECT path, listing FROM folders WHERE since <= ?1 AND (until IS NULL OR until > ?1)",
        )?;
        select.query_and_then([snapshot], |row| Ok((path(row, 0)?, listing(row, 1)?)))?.collect()
    }

    /// Makes `folders` a snapshot, by storing those that have `changed`.
    pub fn save_folders(
        &self,
        snapshot: i64,
        folders: &HashMap<PathBuf, Listing>,
        changed: &[PathBuf],
    ) -> Result<(), Error> {
        let mut close = self.db.prepare("UPDATE folders SET until = ? WHERE path = ? AND until IS NULL")?;
        let mut insert = self.db.prepare("INSERT INTO folders VALUES (?, ?, NULL, ?)")?;
        for path in changed {
            close.execute(params![snapshot, path.as_os_str().as_bytes()])?;
            if let Some(listing) = folders.get(path) {
                insert.execute(params![path.as_os_str().as_bytes(), snapshot, listing::encode(listing)])?;
            }
        }
        let unused =
            "DELETE FROM folders WHERE until <= (SELECT min(snapshot) FROM turns WHERE state = 'running')";
        self.db.execute(unused, [])?;
        Ok(())
    }

    /// Sweeps if the file has grown enough to pay for it.
    pub fn tidy(&self) -> Result<(), Error> {
        let due = "SELECT page_count > pages * 3 / 2 + ? FROM pragma_page_count, swept";
        if self.db.query_one(due, [SLACK], |row| row.get(0))? { self.sweep() } else { self.sweep_large() }
    }

    fn sweep_large(&self) -> Result<(), Error> {
        self.large().sweep(|| {
            let needed =
                "SELECT turn, before FROM changes WHERE substr(before, 1, 1) = x'06' ORDER BY turn DESC";
            let mut select = self.db.prepare(needed)?;
            let rows = select.query_map([], |row| Ok((row.get(0)?, row.get::<_, Node>(1)?.version())))?;
            Ok(rows
                .filter_map(|row| row.map(|(turn, version)| Some((turn, version?))).transpose())
                .collect::<Result<_, _>>()?)
        })
    }

    /// Deletes the oldest turns, and the contents that nothing refers to. It needs a transaction.
    pub fn sweep(&self) -> Result<(), Error> {
        self.db.execute(
            "DELETE FROM turns WHERE state != 'running'
             AND number <= (SELECT number FROM turns ORDER BY number DESC LIMIT 1 OFFSET ?)",
            [MOST_TURNS],
        )?;
        let mut used = HashSet::new();
        let mut select = self.db.prepare("SELECT listing FROM folders")?;
        for listing in select.query_and_then([], |row| listing(row, 0))? {
            used.extend(listing?.iter().filter_map(|entry| entry.node.content()));
        }
        let mut select = self.db.prepare("SELECT before FROM changes UNION ALL SELECT after FROM changes")?;
        for node in select.query_map([], |row| row.get::<_, Node>(0))? {
            used.extend(node?.content());
        }
        let mut select = self.db.prepare("SELECT hash FROM contents WHERE part = 0")?;
        let stored = select.query_map([], |row| row.get(0))?.collect::<Result<Vec<Hash>, _>>()?;
        let mut delete = self.db.prepare("DELETE FROM contents WHERE hash = ?")?;
        for hash in stored.iter().filter(|hash| !used.contains(*hash)) {
            delete.execute([hash])?;
        }
        let note = "UPDATE swept SET pages = (SELECT page_count - freelist_count
                    FROM pragma_page_count, pragma_freelist_count)";
        self.db.execute(note, [])?;
        self.sweep_large()
    }
}

pub(super) fn blob<'a>(row: &'a Row, column: usize) -> rusqlite::Result<&'a [u8]> {
    Ok(row.get_ref(column)?.as_blob()?)
}

pub(super) fn path(row: &Row, column: usize) -> rusqlite::Result<PathBuf> {
    Ok(Path::new(OsStr::from_bytes(blob(row, column)?)).into())
}

fn listing(row: &Row, column: usize) -> Result<Listing, Error> {
    listing::decode(blob(row, column)?).ok_or(Error::Damaged("a folder's listing is not whole"))
}

impl ToSql for Node {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(self.encode().to_vec().into())
    }
}

impl FromSql for Node {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        Self::decode(FromSql::column_result(value)?).ok_or(FromSqlError::InvalidType)
    }
}
