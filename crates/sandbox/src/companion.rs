//! A program of the user's that Tenon talks to over pipes, such as an MCP server, an engine or an agent.
//! It runs below a supervisor, so that nothing that it starts outlives it or Tenon.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use tokio::net::unix::pipe;
use tokio::sync::watch;

use crate::{Error, Exit, Policy, Request, Sandbox};

/// How much of the end of its stderr is kept.
const LOG_TAIL: usize = 4096;

/// Dropping it ends the process.
pub struct Companion {
    stop: watch::Sender<bool>,
    /// Set once it and all that it started have gone.
    end: watch::Receiver<Option<Result<Exit, Error>>>,
    log: watch::Receiver<Vec<u8>>,
}

impl Companion {
    /// Starts it unconfined, and also gives its output and its input. `env` holds unless the request has its own.
    pub async fn start(
        helper: &Path,
        request: &Request,
        env: Vec<(OsString, OsString)>,
    ) -> Result<(Self, pipe::Receiver, pipe::Sender), Error> {
        let sandbox = Sandbox::start(helper, &Policy { unconfined: true, ..Policy::default() }, env).await?;
        Self::start_in(sandbox, request).await
    }

    /// The same in a sandbox, which ends with it.
    pub async fn start_in(
        sandbox: Sandbox,
        request: &Request,
    ) -> Result<(Self, pipe::Receiver, pipe::Sender), Error> {
        let (running, output, input) = sandbox.spawn_piped(request).await?;
        let (ended, end) = watch::channel(None);
        let ((stop, mut stopped), (written, log)) = (watch::channel(false), watch::channel(Vec::new()));
        tokio::spawn(async move {
            let keep_tail = |_, piece: &[u8]| {
                written.send_modify(|log| {
                    log.extend(&piece[piece.len().saturating_sub(LOG_TAIL)..]);
                    log.drain(..log.len().saturating_sub(LOG_TAIL));
                })
            };
            let stopped = async { drop(stopped.wait_for(|is_stopped| *is_stopped).await) };
            let finished = running.wait(stopped, keep_tail).await;
            sandbox.close().await;
            ended.send_replace(Some(finished.map(|finished| finished.exit)));
        });
        Ok((Self { stop, end, log }, output, input))
    }

    /// Gives it some time to exit by itself, and then ends it.
    pub async fn end(&self, patience: Duration) {
        let mut end = self.end.clone();
        let _ = tokio::time::timeout(patience, end.wait_for(Option::is_some)).await;
        self.stop();
        let _ = end.wait_for(Option::is_some).await;
    }

    /// Has it ended, and does not wait.
    pub fn stop(&self) {
        self.stop.send_replace(true);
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

    /// The last whole lines of its stderr, so that no secret is cut before it is masked.
    pub fn last_words(&self) -> String {
        let log = self.log.borrow();
        let start = log.iter().position(|&byte| byte == b'\n').unwrap_or(log.len());
        String::from_utf8_lossy(&log[if log.len() < LOG_TAIL { 0 } else { start }..]).trim().into()
    }
}
