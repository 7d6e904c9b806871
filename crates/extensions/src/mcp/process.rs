//! A server's process. It is the user's own program and runs unconfined, but below a supervisor, so that
//! nothing that it starts outlives it or Tenon.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use tenon_sandbox::{Error, Exit, Policy, Request, Sandbox};
use tenon_types::CancellationToken;
use tenon_types::text::LogTail;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::unix::pipe;
use tokio::sync::watch;

use super::lock;
use super::plan::{Launch, Surroundings};

/// Between `SIGTERM` and `SIGKILL`.
const GRACE: Duration = Duration::from_secs(1);

/// Dropping it ends the process.
pub(super) struct Process {
    stop: CancellationToken,
    /// Set once it and all that it started have gone.
    end: watch::Receiver<Option<Result<Exit, Error>>>,
    log: Arc<Mutex<LogTail>>,
}

impl Process {
    /// Also gives its output and its input.
    pub async fn start(
        launch: &Launch,
        around: &Surroundings,
    ) -> Result<(Self, Output, pipe::Sender), Error> {
        if launch.cwd.starts_with(&around.folder) {
            let cwd = launch.cwd.clone();
            // A failure shows when the folder is entered.
            let _ = tokio::task::spawn_blocking(|| DirBuilder::new().recursive(true).mode(0o700).create(cwd))
                .await;
        }
        let request = Request {
            program: launch.program.clone(),
            arguments: launch.arguments.clone(),
            cwd: launch.cwd.clone(),
            env: Some(launch.env.clone()),
            grace: GRACE,
            ..Request::default()
        };
        let sandbox =
            Sandbox::start(&around.helper, &Policy { unconfined: true, ..Policy::default() }, []).await?;
        let (running, output, input) = sandbox.spawn_piped(&request).await?;
        let (ended, end) = watch::channel(None);
        let process = Self { stop: CancellationToken::new(), end, log: Arc::default() };
        let (stop, log) = (process.stop.clone(), Arc::clone(&process.log));
        tokio::spawn(async move {
            let keep_tail = |_, piece: &[u8]| lock(&log).push(piece);
            let finished = running.wait(stop.cancelled(), keep_tail).await;
            sandbox.close().await;
            ended.send_replace(Some(finished.map(|finished| finished.exit)));
        });
        Ok((process, Output { pipe: output, has_read: false }, input))
    }

    /// Gives it some time to exit by itself, and then ends it.
    pub async fn end(&self, patience: Duration) {
        let mut end = self.end.clone();
        let _ = tokio::time::timeout(patience, end.wait_for(Option::is_some)).await;
        self.stop.cancel();
        let _ = end.wait_for(Option::is_some).await;
    }

    /// Why it could not be started.
    pub fn obstacle(&self) -> Option<String> {
        match self.end.borrow().as_ref()? {
            Err(Error::Spawn(reason)) => Some(reason.clone()),
            _ => None,
        }
    }

    /// How it ended, if it did so by itself.
    pub fn exit(&self) -> Option<String> {
        match self.end.borrow().as_ref()? {
            Ok(Exit::Code(code)) => Some(format!("it exited with code {code}")),
            Ok(Exit::Signal(signal)) => Some(format!("it was ended by signal {signal}")),
            Ok(Exit::Stopped) | Err(_) => None,
        }
    }

    /// The end of its stderr.
    pub fn last_words(&self) -> String {
        lock(&self.log).lines()
    }
}

/// A process's output. It gives way after each read, so that a flood of lines cannot hold up the session.
pub(super) struct Output {
    pipe: pipe::Receiver,
    has_read: bool,
}

impl AsyncRead for Output {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if std::mem::take(&mut self.has_read) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let read = Pin::new(&mut self.pipe).poll_read(cx, buffer);
        self.has_read = read.is_ready();
        read
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}
