//! The output of the command in the foreground, for someone who watches it run.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use tenon_sandbox::Stream;
use tenon_types::Secrets;
use tokio::sync::Notify;

use super::capture::Capture;
use crate::lock;

/// The most that is given at once.
const PIECE: usize = 8 * 1024;

#[derive(Default)]
pub struct LiveOutput {
    is_watched: AtomicBool,
    /// What has not been taken yet.
    unseen: Mutex<Option<Capture>>,
    grown: Notify,
}

impl LiveOutput {
    pub fn push(&self, secrets: &Arc<Secrets>, stream: Stream, bytes: &[u8]) {
        if self.is_watched.load(Ordering::Relaxed) {
            lock(&self.unseen)
                .get_or_insert_with(|| Capture::new(Arc::clone(secrets), None))
                .push(stream, bytes);
            self.grown.notify_one();
        }
    }

    /// The command has ended, and its result holds the rest.
    pub fn clear(&self) {
        *lock(&self.unseen) = None;
    }

    pub async fn next(&self) -> String {
        self.is_watched.store(true, Ordering::Relaxed);
        loop {
            self.grown.notified().await;
            let text = lock(&self.unseen).as_mut().map(|unseen| unseen.take_for_display(PIECE));
            if let Some(text) = text.filter(|text| !text.is_empty()) {
                return text;
            }
        }
    }
}
