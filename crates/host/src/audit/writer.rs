//! Lines on their way to the file, in order and off the runtime.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tenon_types::Fault;
use tokio::sync::{Mutex, Semaphore};

use super::{AuditSettings, Durability, file, unusable};

/// How long a call waits for its line. A process that is stopped can hold the lock for ever.
const PATIENCE: Duration = Duration::from_secs(5);
/// Lines that wait for such a lock.
const MOST_WAITING: usize = 256;

pub(super) struct AuditWriter {
    path: PathBuf,
    max_bytes: u64,
    durability: Durability,
    order: Mutex<()>,
    room: Arc<Semaphore>,
    /// A line is overdue, so no call waits for another.
    is_stalled: AtomicBool,
}

impl AuditWriter {
    pub fn new(path: PathBuf, settings: &AuditSettings) -> Arc<Self> {
        Arc::new(Self {
            path,
            max_bytes: settings.max_bytes.get(),
            durability: settings.durability,
            order: Mutex::default(),
            room: Semaphore::new(MOST_WAITING).into(),
            is_stalled: false.into(),
        })
    }

    /// The line is written even if the future is dropped.
    pub async fn write(self: &Arc<Self>, line: String) -> Result<(), Fault> {
        let failed = |cause: &dyn std::fmt::Display| unusable(&self.path, cause);
        let place = Arc::clone(&self.room).try_acquire_owned();
        let place = place.map_err(|_| failed(&"it is still locked, and events are being left out"))?;
        let this = Arc::clone(self);
        let writing = tokio::spawn(async move {
            let _place = place;
            let _turn = this.order.lock().await;
            let Self { max_bytes, durability, .. } = *this;
            let path = this.path.clone();
            let append = move || file::append(&path, line.as_bytes(), max_bytes, durability);
            let written = tokio::task::spawn_blocking(append).await.map_err(io::Error::from).flatten();
            this.is_stalled.store(false, Ordering::Relaxed);
            written
        });
        if !self.is_stalled.load(Ordering::Relaxed) {
            match tokio::time::timeout(PATIENCE, writing).await {
                Ok(done) => return done.map_err(io::Error::from).flatten().map_err(|error| failed(&error)),
                Err(_) => self.is_stalled.store(true, Ordering::Relaxed),
            }
        }
        Err(failed(&"another process keeps it locked, or its disk is slow, so events are late"))
    }
}
