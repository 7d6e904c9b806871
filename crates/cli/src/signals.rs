//! Turning SIGINT and SIGTERM into cancellation.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tenon_types::CancellationToken;
use tokio::signal::unix::{SignalKind, signal};

use crate::exit::Exit;

/// How long an orderly end may take. A second signal cuts it short; the log survives either.
const GRACE: Duration = Duration::from_secs(20);

pub struct Signals {
    pub cancel: CancellationToken,
    received: Arc<OnceLock<Exit>>,
}

impl Signals {
    pub fn watch() -> io::Result<Self> {
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let signals = Self { cancel: CancellationToken::new(), received: Arc::default() };
        let (cancel, received) = (signals.cancel.clone(), Arc::clone(&signals.received));
        tokio::spawn(async move {
            let mut next = async || {
                tokio::select! {
                    _ = interrupt.recv() => Exit::Interrupted,
                    _ = terminate.recv() => Exit::Terminated,
                }
            };
            let exit = next().await;
            let _ = received.set(exit);
            cancel.cancel();
            // `timeout` and some wrappers signal both the process and its group.
            let _ = tokio::time::timeout(Duration::from_millis(200), async {
                loop {
                    next().await;
                }
            })
            .await;
            let _ = tokio::time::timeout(GRACE, next()).await;
            std::process::exit(exit as i32);
        });
        Ok(signals)
    }

    /// The exit code of a server that has ended in order.
    pub fn ending(&self) -> Exit {
        self.received.get().copied().unwrap_or(Exit::Success)
    }

    /// The exit code of work that was cancelled.
    pub fn exit(&self) -> Exit {
        self.received.get().copied().unwrap_or(Exit::Interrupted)
    }
}
