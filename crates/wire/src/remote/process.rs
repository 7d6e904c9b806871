//! The engine's process, which is the user's own program and runs unconfined.

use std::fs::File;
use std::io;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use rustix::process::{Pid, Signal, kill_process_group};
use tenon_types::CancellationToken;
use tenon_types::text::LogTail;
use tokio::io::AsyncReadExt;
use tokio::process::{ChildStderr, Command};

use super::lock;

/// Dropping it kills the process and its group.
pub struct Process {
    group: Pid,
    /// Cancelled once the process has ended and its group has been killed.
    pub ended: CancellationToken,
    /// Cancelled at the end of its log.
    pub silent: CancellationToken,
    log: Arc<Mutex<LogTail>>,
}

impl Process {
    /// Also gives its output and its input. In a group of its own, a terminal's Ctrl-C does not reach it.
    pub fn start(command: &str) -> io::Result<(Self, File, File)> {
        let mut bash = Command::new("bash");
        bash.args(["-c", "--", command]).process_group(0);
        let mut child = bash.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        let (Some(group), Some(input), Some(output), Some(errors)) =
            (group, child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::Error::other("it has no streams"));
        };
        let (ended, silent, log) = Default::default();
        let process = Self { group, ended, silent, log };
        let (ended, silent) = (process.ended.clone(), process.silent.clone());
        tokio::spawn(async move {
            let _ = child.wait().await;
            let _ = kill_process_group(group, Signal::KILL);
            ended.cancel();
        });
        let log = Arc::clone(&process.log);
        tokio::spawn(async move {
            keep_tail(errors, &log).await;
            silent.cancel();
        });
        Ok((process, output.into_owned_fd()?.into(), input.into_owned_fd()?.into()))
    }

    pub fn kill(&self) {
        if !self.ended.is_cancelled() {
            let _ = kill_process_group(self.group, Signal::KILL);
        }
    }

    /// The end of its log.
    pub fn last_words(&self) -> String {
        lock(&self.log).lines()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

async fn keep_tail(mut errors: ChildStderr, log: &Mutex<LogTail>) {
    let mut piece = vec![0; 16 * 1024];
    while let Ok(length @ 1..) = errors.read(&mut piece).await {
        lock(log).push(&piece[..length]);
    }
}
