//! Runs one command at a time. Orphans come to the keeper, so all that is below it is that command's.

use std::io::{self, PipeReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitOptions, getppid, kill_process, kill_process_group, wait};

use super::process;
use crate::message::{FromKeeper, ToKeeper, receive, send};
use crate::renewal::Delay;
use crate::{Context, Exit, Request, platform};

struct Keeper {
    owner: UnixStream,
    launcher: Option<Pid>,
    child_events: PipeReader,
    /// The command's first process, which leads its process group.
    first: Option<Pid>,
    exit: Option<Exit>,
    delay: Option<Delay>,
}

/// Returns when the owner or the launcher has gone, and leaves no process behind.
pub fn serve(owner: UnixStream) {
    let Ok(child_events) = process::child_events() else { return };
    let mut keeper =
        Keeper { owner, launcher: getppid(), child_events, first: None, exit: None, delay: None };
    let _ =
        platform::adopt_orphans().and_then(|()| platform::wake_when_orphaned()).and_then(|()| keeper.serve());
    let _no_renewal = keeper.delay.take().and_then(Delay::wait);
    keeper.kill();
}

impl Keeper {
    fn serve(&mut self) -> io::Result<()> {
        loop {
            // A stop that crossed its command's end is void.
            let Some((ToKeeper::Run(request), pipes)) = self.next_event(None)? else { continue };
            self.delay = request.renews_in.as_ref().map(|home| Delay::new(home, pipes.get(2)));
            (self.first, self.exit) = match spawn(&request, pipes) {
                Ok(first) => (first, None),
                Err(error) => {
                    send(&self.owner, &FromKeeper::NotStarted(error.to_string()), &[])?;
                    continue;
                }
            };
            let (exit, leftovers) = self.follow(&request)?;
            send(&self.owner, &FromKeeper::Ended { exit, leftovers }, &[])?;
            if leftovers {
                while self.reap() {
                    self.next_event(None)?;
                }
                return send(&self.owner, &FromKeeper::Empty, &[]);
            }
        }
    }

    /// Waits for the command's end, and says whether it has left processes behind.
    fn follow(&mut self, request: &Request) -> io::Result<(Exit, bool)> {
        loop {
            let stop = self.next_event(None)?.is_some();
            let leftovers = self.reap();
            match self.exit {
                Some(exit) if !(leftovers && (request.whole_tree || stop)) => return Ok((exit, leftovers)),
                exit if stop => {
                    self.stop(request.grace)?;
                    return Ok((exit.filter(|_| !request.whole_tree).unwrap_or(Exit::Stopped), self.reap()));
                }
                _ => {}
            }
        }
    }

    fn stop(&mut self, grace: Duration) -> io::Result<()> {
        let _no_renewal = self.delay.take().and_then(Delay::wait);
        let descendants = process::descendants();
        if let (Some(group), true) = (self.first, descendants.is_empty()) {
            let _ = kill_process_group(group, Signal::TERM);
        }
        for pid in descendants {
            let _ = kill_process(pid, Signal::TERM);
        }
        let started = Instant::now();
        while self.reap()
            && let Some(left) = grace.checked_sub(started.elapsed())
        {
            self.next_event(Timespec::try_from(left).ok())?;
        }
        self.kill();
        Ok(())
    }

    fn kill(&mut self) {
        // One signal to the group stops even processes that fork faster than they can be listed.
        if let (Some(group), None) = (self.first, self.exit) {
            let _ = kill_process_group(group, Signal::KILL);
            let _ = kill_process(group, Signal::KILL);
            let _ = retry_on_intr(|| rustix::process::waitpid(Some(group), WaitOptions::empty()));
            self.exit = Some(Exit::Stopped);
        }
        process::kill_descendants();
    }

    /// Collects the children that have ended, and says whether any are left.
    fn reap(&mut self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if Some(pid) == self.first && self.exit.is_none() => {
                    self.exit = status
                        .exit_status()
                        .map(Exit::Code)
                        .or(status.terminating_signal().map(Exit::Signal));
                }
                Ok(Some(_)) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    /// Waits for a message, a child's end or the timeout.
    fn next_event(&mut self, timeout: Option<Timespec>) -> io::Result<Option<(ToKeeper, Vec<OwnedFd>)>> {
        let mut waiting =
            [PollFd::new(&self.owner, PollFlags::IN), PollFd::new(&self.child_events, PollFlags::IN)];
        retry_on_intr(|| poll(&mut waiting, timeout.as_ref()))?;
        let [message, child] = waiting.map(|source| !source.revents().is_empty());
        if child && (self.child_events.read(&mut [0; 512])? == 0 || getppid() != self.launcher) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        message.then(|| receive(&self.owner)).transpose()
    }
}

fn spawn(request: &Request, mut pipes: Vec<OwnedFd>) -> io::Result<Option<Pid>> {
    let stdin = pipes.split_off(pipes.len().min(2)).pop().map_or_else(Stdio::null, Stdio::from);
    let [stdout, stderr] =
        <[OwnedFd; 2]>::try_from(pipes).map_err(|_| io::Error::other("too many open files"))?;
    std::env::set_current_dir(&request.cwd).context(request.cwd.display())?;
    let mut command = Command::new(&request.program);
    command.args(&request.arguments).process_group(0);
    command.stdin(stdin).stdout(stdout).stderr(stderr);
    if let Some(env) = &request.env {
        command.env_clear().envs(env.iter().map(|(name, value)| (name, value)));
    }
    Ok(Some(Pid::from_child(&command.spawn().context(request.program.display())?)))
}
