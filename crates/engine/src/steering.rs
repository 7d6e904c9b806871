//! Input that joins a running turn between two steps.

use std::sync::{Arc, Mutex, MutexGuard};

use tenon_types::{Steer, lock};

/// A handle on an engine's running turn, whichever that is.
#[derive(Clone, Debug, Default)]
pub struct Steering(Arc<Mutex<Option<Vec<Steer>>>>);

impl Steering {
    /// `false` if no turn is running. Otherwise the model gets it at its next step, unless the turn is
    /// cancelled or fails first, or ends and it can wait; an `Event::Steered` says that it did.
    #[must_use]
    pub fn offer(&self, steer: Steer) -> bool {
        self.inbox().as_mut().map(|inbox| inbox.push(steer)).is_some()
    }

    pub(crate) fn open(&self) {
        *self.inbox() = Some(Vec::new());
    }

    /// What can wait comes only behind the results of calls.
    pub(crate) fn take(&self, follows_calls: bool) -> Vec<Steer> {
        let is_due = |steer: &mut Steer| follows_calls || !steer.can_wait;
        self.inbox().as_mut().map(|inbox| inbox.extract_if(.., is_due).collect()).unwrap_or_default()
    }

    /// Closes it unless it holds something that cannot wait, and says whether it did.
    pub(crate) fn try_close(&self) -> bool {
        self.inbox().take_if(|inbox| inbox.iter().all(|steer| steer.can_wait)).is_some()
    }

    pub(crate) fn close(&self) {
        *self.inbox() = None;
    }

    fn inbox(&self) -> MutexGuard<'_, Option<Vec<Steer>>> {
        lock(&self.0)
    }
}
