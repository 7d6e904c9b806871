//! The signals that end a UI or a command.

use std::io;
use std::task::Poll;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// Why a UI ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The user left, or the input ended.
    Left,
    Interrupted,
    Terminated,
}

pub struct Signals(Vec<(Signal, Ending)>);

impl Signals {
    /// SIGINT and SIGTERM.
    pub fn watch() -> io::Result<Self> {
        let interrupt = (signal(SignalKind::interrupt())?, Ending::Interrupted);
        Ok(Self(vec![interrupt, (signal(SignalKind::terminate())?, Ending::Terminated)]))
    }

    /// A UI cannot go on without its terminal, and must give that back.
    pub(crate) fn with_terminal(mut self) -> io::Result<Self> {
        self.0.push((signal(SignalKind::quit())?, Ending::Interrupted));
        self.0.push((signal(SignalKind::hangup())?, Ending::Terminated));
        Ok(self)
    }

    /// It is cancel-safe.
    pub async fn next(&mut self) -> Ending {
        std::future::poll_fn(|context| {
            let received = self
                .0
                .iter_mut()
                .find_map(|(signal, ending)| signal.poll_recv(context).is_ready().then_some(*ending));
            received.map_or(Poll::Pending, Poll::Ready)
        })
        .await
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
