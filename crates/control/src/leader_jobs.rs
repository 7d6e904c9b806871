//! The Leader's background jobs, which must end before a setup command runs in its workspace.

use std::sync::{Arc, Mutex, Weak};

use tenon_drivers::{Leftovers, Processes};

use crate::lock;

const JOBS_ENDED: &str = "\n\nTenon ended your background jobs, because the project's setup command had to \
    run again. Start those that you still need.";
const SETUP_WAITS: &str = "\n\nThe manifests have changed. Tenon runs the project's setup command again before \
    your next turn; run it yourself if you need it now.";

/// Any other agent's processes end with its turn.
#[derive(Default)]
pub(crate) struct LeaderJobs {
    processes: Mutex<Option<Weak<dyn Processes>>>,
    /// What the Leader is yet to be told.
    notice: Mutex<&'static str>,
}

impl LeaderJobs {
    pub fn track(&self, processes: &Arc<dyn Processes>) {
        *lock(&self.processes) = Some(Arc::downgrade(processes));
    }

    /// Ends them, and says whether it could.
    pub async fn end(&self) -> bool {
        let processes = lock(&self.processes).as_ref().and_then(Weak::upgrade);
        let Some(processes) = processes else { return true };
        let leftovers = processes.end().await;
        match leftovers {
            Leftovers::None => {}
            Leftovers::Ended => *lock(&self.notice) = JOBS_ENDED,
            Leftovers::Inseparable => *lock(&self.notice) = SETUP_WAITS,
        }
        leftovers != Leftovers::Inseparable
    }

    pub fn take_notice(&self) -> &'static str {
        std::mem::take(&mut lock(&self.notice))
    }
}
