//! Turning SIGINT and SIGTERM into cancellation.

use std::io;
use std::sync::{Arc, OnceLock};

use tenon_types::CancellationToken;

use crate::exit::Exit;

pub struct Signals {
    pub cancel: CancellationToken,
    received: Arc<OnceLock<Exit>>,
}

impl Signals {
    pub fn watch() -> io::Result<Self> {
        let mut incoming = tenon_tui::Signals::watch()?;
        let signals = Self { cancel: CancellationToken::new(), received: Arc::default() };
        let cancel = signals.cancel.clone();
        let received = Arc::clone(&signals.received);
        tokio::spawn(async move {
            let exit = Exit::from(incoming.next().await);
            let _ = received.set(exit);
            cancel.cancel();
            // An orderly end has left the process before this returns.
            incoming.allow(std::future::pending::<()>()).await;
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
