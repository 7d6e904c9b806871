//! Runs one command at a time. Orphans come to the keeper, so all that is below it is that command's.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, Signal, WaitOptions, getpgid, getpgrp, getppid, kill_process, kill_process_group, wait,
};

use super::process;
use crate::message::{FromKeeper, ToKeeper, receive, send};
use crate::platform::{self, Quota};
use crate::renewal::Delay;
use crate::{Context, Exit, Request};

/// Between two looks at what the sandbox uses.
const QUOTA_INTERVAL: Duration = Duration::from_millis(250);

struct Keeper {
    owner: UnixStream,
    launcher: Option<Pid>,
    child_events: PipeReader,
    /// The command's first process, which leads its process group.
    first: Option<Pid>,
    exit: Option<Exit>,
    delay: Option<Delay>,
    quota: Option<Quota>,
    next_look: Instant,
    /// The command's, to say there why it was killed.
    stderr: Option<File>,
}

/// Returns when the owner or the launcher has gone, and leaves no process behind.
pub fn serve(owner: UnixStream, quota: Option<Quota>) {
    let Ok(child_events) = process::child_events() else { return };
    let launcher = getppid();
    let next_look = Instant::now();
    let mut keeper = Keeper {
        owner,
        launcher,
        child_events,
        first: None,
        exit: None,
        delay: None,
        quota,
        next_look,
        stderr: None,
    };
    let _ =
        platform::adopt_orphans().and_then(|()| platform::wake_when_orphaned()).and_then(|()| keeper.serve());
    let _no_renewal = keeper.delay.take().and_then(Delay::wait);
    keeper.kill();
}

impl Keeper {
    fn serve(&mut self) -> io::Result<()> {
        loop {
            self.stderr = None;
            // A stop that crossed its command's end is void.
            let (request, pipes, has_terminal) = match self.next_event(None)? {
                Some((ToKeeper::Run(request), pipes)) => (request, pipes, false),
                Some((ToKeeper::RunOnTerminal(request), pipes)) => (request, pipes, true),
                Some((ToKeeper::Stop, _)) | None => continue,
            };
            self.delay = request.renews_in.as_ref().map(|home| Delay::new(home, pipes.get(2)));
            self.stderr = pipes.get(1).and_then(|stderr| stderr.try_clone().ok()).map(File::from);
            self.next_look = Instant::now() + QUOTA_INTERVAL;
            (self.first, self.exit) = match spawn(&request, pipes, has_terminal) {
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
                    self.watch()?;
                }
                return send(&self.owner, &FromKeeper::Empty, &[]);
            }
        }
    }

    /// Waits for the command's end, and says whether it has left processes behind.
    fn follow(&mut self, request: &Request) -> io::Result<(Exit, bool)> {
        loop {
            let stop = self.watch()?;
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

    /// Waits for an event while the command runs, kills it if it takes too much, and says whether a message came.
    fn watch(&mut self) -> io::Result<bool> {
        let pause =
            self.quota.and_then(|_| self.next_look.saturating_duration_since(Instant::now()).try_into().ok());
        let has_message = self.next_event(pause)?.is_some();
        if let Some((quota, launcher)) =
            self.quota.zip(self.launcher).filter(|_| Instant::now() >= self.next_look)
        {
            if let Some(limit) = quota.excess(launcher) {
                self.kill_for(&limit);
            }
            self.next_look = Instant::now() + QUOTA_INTERVAL;
        }
        Ok(has_message)
    }

    fn kill_for(&mut self, limit: &str) {
        let _no_renewal = self.delay.take().and_then(Delay::wait);
        // A fork loop may have outlived the first process, and takes each place that becomes free.
        let groups = process::descendants().into_iter().filter_map(|pid| getpgid(Some(pid)).ok());
        // Parents come first, so that none is left to use the places of its children.
        let mut done = HashSet::from([getpgrp()]);
        for group in groups.filter(|group| done.insert(*group)) {
            let _ = kill_process_group(group, Signal::KILL);
        }
        self.exit = self.exit.or(Some(Exit::Signal(Signal::KILL.as_raw())));
        process::kill_descendants();
        let why = format!("\nTenon killed this command: the sandbox went over its limit of {limit}.\n");
        let _ = self.stderr.take().map(|mut stderr| stderr.write_all(why.as_bytes()));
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

fn spawn(request: &Request, mut pipes: Vec<OwnedFd>, has_terminal: bool) -> io::Result<Option<Pid>> {
    let stdin = pipes.split_off(pipes.len().min(2)).pop().map_or_else(Stdio::null, Stdio::from);
    let [stdout, stderr] =
        <[OwnedFd; 2]>::try_from(pipes).map_err(|_| io::Error::other("too many open files"))?;
    std::env::set_current_dir(&request.cwd).context(request.cwd.display())?;
    let mut command = Command::new(&request.program);
    command.args(&request.arguments);
    if has_terminal {
        crate::terminal::make_controlling(&mut command);
    } else {
        command.process_group(0);
    }
    command.stdin(stdin).stdout(stdout).stderr(stderr);
    if let Some(env) = &request.env {
        command.env_clear().envs(env.iter().map(|(name, value)| (name, value)));
    }
    Ok(Some(Pid::from_child(&command.spawn().context(request.program.display())?)))
}
