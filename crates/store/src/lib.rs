//! Tenon's SQLite store: one database per home, shared by any number of processes.
//!
//! Within a process, one thread makes all writes and commits them in groups. Reads take a connection of
//! their own, so a long one holds up no session.

mod backup;
mod catalog;
mod cursor;
mod error;
mod fork;
mod format;
mod lock;
mod log;
mod open;
mod recency;
mod rows;
mod search;
mod shelve;
mod timeline;
mod transcript;
mod watch;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use catalog::{ListQuery, Root, SessionInfo, SessionStatus};
pub use cursor::Page;
pub use error::{Error, STORE_LOCKED, STORE_UNAVAILABLE};
pub use log::{Entry, Receipt, SessionLog};
use rusqlite::Connection;
pub use search::{Hit, SearchQuery};
pub use shelve::Sweep;
use tenon_types::log::OrWarn;
use tenon_types::{Fault, layout};
pub use timeline::{Moment, Turn};
pub use transcript::{Damage, Imported, Line, LineMaker, Novelty, Said, Transcript, Transcripts};
pub use watch::{CommitSignal, NewEvent, Watcher};

use crate::writer::StoreWriter;

/// Stands for the model of an imported turn, and for the sender of its further input.
const IMPORTED: &str = "imported";

/// A handle on the store. The database closes when the last clone is dropped.
#[derive(Clone)]
pub struct Store {
    dir: Arc<Path>,
    writer: StoreWriter,
}

impl Store {
    /// Opens the store in a folder, and creates or migrates it if need be.
    pub async fn open(dir: &Path) -> Result<Self, Fault> {
        let dir: Arc<Path> = dir.into();
        let writer = StoreWriter::start(Arc::clone(&dir)).await.map_err(|error| error.into_fault(&dir))?;
        Ok(Self { dir, writer })
    }

    pub fn file(dir: &Path) -> PathBuf {
        dir.join(layout::DATABASE)
    }

    /// Whether the store in a folder has ever had a task. It creates nothing.
    pub async fn has_tasks(dir: &Path) -> Result<bool, Fault> {
        let owned = dir.to_owned();
        let read = tokio::task::spawn_blocking(move || {
            Ok(Self::file(&owned).exists()
                && open::reader(&owned)?.prepare("SELECT 1 FROM tasks")?.exists([])?)
        });
        read.await.unwrap_or(Err(Error::Stopped)).map_err(|error| error.into_fault(dir))
    }

    /// Copies recent commits from the write-ahead log into the database's own file, as far as other
    /// processes allow, so that the file is whole by itself and the log blank.
    /// They are durable either way.
    pub async fn checkpoint(&self) {
        // Another process that is busy with it is no failure.
        let done = self.blocking(open::checkpoint).await;
        if !done.as_ref().is_err_and(|fault| fault.code == STORE_LOCKED) {
            done.or_warn("checkpoint the store");
        }
    }

    /// Reads every page, and fails if one is damaged.
    pub async fn check(&self) -> Result<(), Fault> {
        self.read(|db, _| match db.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))? {
            verdict if verdict == "ok" => Ok(()),
            verdict => Err(Error::Damaged(verdict)),
        })
        .await
    }

    /// Makes a change, all or nothing, and returns once it is on disk.
    pub async fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Connection) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Fault> {
        self.writer.write(change).await.map_err(|error| error.into_fault(&self.dir))
    }

    /// Reads from one snapshot of the database. The query also gets the store's folder.
    pub async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection, &Path) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Fault> {
        self.blocking(move |dir| query(&*open::reader(dir)?.transaction()?, dir)).await
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Fault> {
        let dir = Arc::clone(&self.dir);
        let done = tokio::task::spawn_blocking(move || work(&dir));
        done.await.unwrap_or(Err(Error::Stopped)).map_err(|error| error.into_fault(&self.dir))
    }
}
