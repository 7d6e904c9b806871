//! When a live session was last used.

use std::time::Instant;

use jiff::Timestamp;

/// Later ones are greater, also after the clock has gone back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LastUse {
    pub order: Instant,
    /// For its age, which counts the machine's sleep too.
    pub time: Timestamp,
}

impl LastUse {
    pub fn now() -> Self {
        Self { order: Instant::now(), time: Timestamp::now() }
    }
}
