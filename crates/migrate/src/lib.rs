//! The versions of a SQLite file, and the migrations between them.
//!
//! A file's `user_version` counts the migrations that it has had. A new file gets them all, so it is the
//! same as one that was upgraded.

use rusqlite::{Connection, Transaction, TransactionBehavior};
use tenon_types::failpoint;

/// One kind of database. `E` is the error of the code that keeps it.
pub struct Format<'a, E> {
    /// Names the failpoint of a migration's commit.
    pub failpoint: &'static str,
    /// SQLite's `application_id`, which tells the file from another program's.
    pub application_id: i32,
    /// The pragmas that must come before a new file's first table.
    pub layout: &'static str,
    /// Migration `n` takes version `n` to `n + 1`. A released one never changes.
    pub migrations: &'a [Migration<E>],
}

/// It runs in a transaction that it must not end, with foreign keys off so that it can rebuild a table.
pub enum Migration<E> {
    Sql(&'static str),
    /// For what SQL cannot read. It should bring its own shapes of old records, since today's change.
    Rust(fn(&Connection) -> Result<(), E>),
}

/// Why a file is left as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// A later release wrote it.
    Newer { version: usize },
    /// It is another program's.
    Foreign,
    /// After the migrations, a row would refer to one that is not there.
    DanglingReference,
}

impl<E: From<rusqlite::Error> + From<Refusal>> Format<'_, E> {
    pub const fn latest(&self) -> usize {
        self.migrations.len()
    }

    /// The file's version, which is 0 if it is empty and at most [`Self::latest`]. It only reads.
    pub fn version(&self, db: &Connection) -> Result<usize, E> {
        let pragma = |name| db.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
        // One statement, since another process may be setting the file up.
        let is_begun = "SELECT 1 FROM sqlite_schema, pragma_user_version WHERE user_version = 0";
        match usize::try_from(pragma("user_version")?) {
            Ok(0) if !db.prepare(is_begun)?.exists([])? => Ok(0),
            Ok(version @ 1..) if pragma("application_id")? == self.application_id => {
                if version > self.latest() { Err(Refusal::Newer { version }.into()) } else { Ok(version) }
            }
            _ => Err(Refusal::Foreign.into()),
        }
    }

    /// Brings the file to the latest version, in one transaction: after an error or a crash it is as it
    /// was. Of several processes that come at once, one migrates and the others wait, each for as long as
    /// its `busy_timeout`. A file that is up to date takes no write lock.
    pub fn migrate(&self, db: &Connection) -> Result<(), E> {
        match self.version(db)? {
            version if version == self.latest() => return Ok(()),
            0 => db.execute_batch(self.layout)?,
            _ => {}
        }
        // With them on, dropping a table would delete the rows that refer to it.
        let enforced: bool = db.pragma_query_value(None, "foreign_keys", |row| row.get(0))?;
        db.pragma_update(None, "foreign_keys", false)?;
        let outcome = self.apply(db);
        db.pragma_update(None, "foreign_keys", enforced)?;
        outcome
    }

    fn apply(&self, db: &Connection) -> Result<(), E> {
        let transaction = Transaction::new_unchecked(db, TransactionBehavior::Immediate)?;
        // Another process may have been first.
        for migration in self.migrations.iter().skip(self.version(db)?) {
            match migration {
                Migration::Sql(statements) => db.execute_batch(statements)?,
                Migration::Rust(change) => change(db)?,
            }
        }
        if db.prepare("PRAGMA foreign_key_check")?.exists([])? {
            return Err(Refusal::DanglingReference.into());
        }
        db.pragma_update(None, "application_id", self.application_id)?;
        db.pragma_update(None, "user_version", self.latest() as i64)?;
        Ok(failpoint::around(self.failpoint, || transaction.commit())?)
    }
}
