//! The signals that end a UI.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// Why a UI ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The user left, or the input ended.
    Left,
    Interrupted,
    Terminated,
}

pub struct Signals([Signal; 4]);

impl Signals {
    pub fn watch() -> io::Result<Self> {
        use SignalKind as Kind;
        Ok(Self([
            signal(Kind::interrupt())?,
            signal(Kind::quit())?,
            signal(Kind::terminate())?,
            signal(Kind::hangup())?,
        ]))
    }

    /// It is cancel-safe.
    pub async fn next(&mut self) -> Ending {
        let [interrupt, quit, terminate, hangup] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => Ending::Interrupted,
            _ = quit.recv() => Ending::Interrupted,
            _ = terminate.recv() => Ending::Terminated,
            _ = hangup.recv() => Ending::Terminated,
        }
    }

    /// Awaits an orderly end, unless it takes long or the user insists. The logs survive either.
    pub async fn allow<T>(&mut self, end: impl Future<Output = T>) -> Option<T> {
        let impatience = async {
            // `timeout` and some wrappers signal both the process and its group.
            let start = std::time::Instant::now();
            while self.next().await != Ending::Left && start.elapsed().as_millis() < 200 {}
        };
        tokio::select! {
            value = tokio::time::timeout(std::time::Duration::from_secs(20), end) => value.ok(),
            () = impatience => None,
        }
    }
}
