//! Reading in the background.

use std::task::{Context, Poll};

use tenon_types::log::OrWarn;
use tokio::task::JoinSet;

/// At most one read. Starting another, or dropping this, ends it, so a stale answer never arrives.
pub struct BackgroundRead<T>(JoinSet<T>);

impl<T> Default for BackgroundRead<T> {
    fn default() -> Self {
        Self(JoinSet::new())
    }
}

impl<T: Send + 'static> BackgroundRead<T> {
    pub fn start(read: impl Future<Output = T> + Send + 'static) -> Self {
        Self(JoinSet::from_iter([read]))
    }

    pub fn is_running(&self) -> bool {
        !self.0.is_empty()
    }

    /// Gives the answer once.
    pub fn poll(&mut self, context: &mut Context<'_>) -> Option<T> {
        match self.0.poll_join_next(context) {
            Poll::Ready(Some(done)) => done.or_warn("read for the dashboard"),
            Poll::Ready(None) | Poll::Pending => None,
        }
    }
}
