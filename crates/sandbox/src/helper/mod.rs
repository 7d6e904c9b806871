//! The helper's side of a sandbox: the supervisor and the launcher.

mod keeper;
pub mod process;

use std::fs::File;
use std::io;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitOptions};

use crate::message::{ToSupervisor, receive, send};
use crate::plan::Scratch;
use crate::platform::{self, Confinement, Quota};
use crate::{Context, Policy, Report};

/// The process that forks keepers, as its parent sees it. Dropping it ends everything below the parent.
pub struct Launcher {
    pub pid: Pid,
    pub socket: UnixStream,
}

impl Launcher {
    /// Starts it by `fork`. It runs `prepare`, and then forks a keeper for each socket that it is sent.
    pub fn start(
        fork: impl FnOnce() -> io::Result<Option<Pid>>,
        prepare: impl FnOnce(&UnixStream) -> io::Result<()>,
        quota: Option<Quota>,
    ) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        if let Some(pid) = fork()? {
            return Ok(Self { pid, socket: ours });
        }
        drop(ours);
        let _ = launch(theirs, prepare, quota);
        process::exit()
    }
}

fn launch(
    socket: UnixStream,
    prepare: impl FnOnce(&UnixStream) -> io::Result<()>,
    quota: Option<Quota>,
) -> io::Result<()> {
    rustix::stdio::dup2_stdin(io::stdout())?;
    // In a session of their own, commands cannot join the supervisor's process group.
    rustix::process::setsid()?;
    prepare(&socket)?;
    process::reap_automatically();
    loop {
        let ((), mut sockets) = receive(&socket)?;
        if let Some(owner) = sockets.pop()
            && let Ok(None) = process::fork()
        {
            drop(socket);
            keeper::serve(owner.into(), quota);
            process::exit();
        }
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        // Its group holds the keepers, so that an idle sandbox ends without a search for processes.
        let _ = rustix::process::kill_process_group(self.pid, Signal::KILL);
        let _ = rustix::process::kill_process(self.pid, Signal::KILL);
        while retry_on_intr(|| rustix::process::waitpgid(self.pid, WaitOptions::empty())).is_ok() {}
        process::kill_descendants();
    }
}

/// Serves the owner on standard input until it goes away.
pub fn supervise() -> io::Result<()> {
    // Borrowed from standard input for good, so that the launcher can close it by replacing that.
    let owner = &*process::standard_input();
    process::detach()?;
    let ((policy, has_covers), mut sockets) = receive::<(Policy, bool)>(owner)?;
    let witness = sockets.pop().map(UnixStream::from);
    let mut scratch = None;
    let started =
        policy.lifetime_lock.as_deref().map(hold).transpose().and_then(|lifetime_lock| {
            match policy.unconfined {
                true => start_unconfined(&policy, witness.as_ref(), &mut scratch)
                    .map(|(launcher, report)| (lifetime_lock, launcher, report, None)),
                false => platform::confine(&policy, witness.as_ref(), has_covers)
                    .map(|(launcher, report, rest)| (lifetime_lock, launcher, report, Some(rest))),
            }
        });
    // The launcher has a copy of it, so closing would not end the owner's wait.
    witness.iter().for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    let (_tether, launcher, report, mut confinement) = match started {
        Ok(started) => started,
        Err(error) => return send(owner, &Err::<Report, _>(error.to_string()), &[]),
    };
    let _ =
        send(owner, &Ok::<_, String>(report), &[]).and_then(|()| serve(owner, &launcher, &mut confinement));
    let _no_renewal = confinement.as_ref().and_then(Confinement::await_renewals);
    drop(launcher);
    drop(scratch);
    let restored = confinement.map(|mut confinement| confinement.guard(false));
    send(owner, &restored.unwrap_or_default(), &[])
}

/// Commands in a project get a `$TMPDIR` of their own, in `scratch`, as they do when they are confined.
fn start_unconfined(
    policy: &Policy,
    witness: Option<&UnixStream>,
    scratch: &mut Option<Scratch>,
) -> io::Result<(Launcher, Report)> {
    let mut temporary = None;
    if !policy.folders.is_empty() {
        let folder = temporary.insert(scratch.insert(Scratch::new()?).temporary()?);
        // SAFETY: the supervisor has one thread until it has started the launcher.
        unsafe { std::env::set_var("TMPDIR", folder) };
    }
    let (launcher, report) = platform::supervise_only(witness)?;
    Ok((launcher, Report { temporary, ..report }))
}

fn hold(lifetime_lock: &Path) -> io::Result<File> {
    File::open(lifetime_lock)
        .and_then(|file| file.lock_shared().map(|()| file))
        .context(lifetime_lock.display())
}

fn serve(owner: &UnixStream, launcher: &Launcher, confinement: &mut Option<Confinement>) -> io::Result<()> {
    loop {
        let mut waiting = [PollFd::new(owner, PollFlags::IN), PollFd::new(&launcher.socket, PollFlags::IN)];
        retry_on_intr(|| poll(&mut waiting, None))?;
        if !waiting[1].revents().is_empty() {
            return Ok(());
        }
        match receive(owner)? {
            (ToSupervisor::Keeper, sockets) => {
                send(&launcher.socket, &(), &Vec::from_iter(sockets.iter().map(AsFd::as_fd)))?;
            }
            (ToSupervisor::Guard { busy }, _) => {
                let restored = confinement.as_mut().map(|confinement| confinement.guard(busy));
                send(owner, &restored.unwrap_or_default(), &[])?;
            }
        }
    }
}
