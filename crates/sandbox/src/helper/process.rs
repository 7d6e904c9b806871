//! Forking, signals and process trees, for the helper's single-threaded processes.

use std::collections::HashMap;
use std::io::{self, PipeReader};
use std::mem::ManuallyDrop;
use std::os::fd::{FromRawFd, IntoRawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use rustix::io::retry_on_intr;
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, wait, waitpid};

use crate::platform;

/// The pipe that [`wake`] writes to. A signal handler can reach nothing but a static.
static WAKE_PIPE: AtomicI32 = AtomicI32::new(-1);

/// Gives the child's id in the parent.
pub fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: the helper's processes fork only while they have one thread.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}

/// Ends a forked process without running its parent's destructors.
pub fn exit() -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(0) }
}

pub fn standard_input() -> ManuallyDrop<UnixStream> {
    // SAFETY: descriptor 0 is open in every Rust program, and the value never closes it.
    ManuallyDrop::new(unsafe { UnixStream::from_raw_fd(0) })
}

/// Leaves the owner's terminal, folder and files, and outlives the signals that end the owner.
pub fn detach() -> io::Result<()> {
    extern "C" fn ignore(_: libc::c_int) {}
    rustix::process::setsid()?;
    // A handler, unlike `SIG_IGN`, is not inherited by commands.
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2] {
        handle(signal, ignore);
    }
    close_inherited()?;
    std::env::set_current_dir("/")?;
    platform::adopt_orphans()
}

/// Closes the descriptors, but for the standard three, that whoever started this process left open.
pub fn close_inherited() -> io::Result<()> {
    let names = std::fs::read_dir("/dev/fd")?.flatten().map(|entry| entry.file_name());
    let open: Vec<i32> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    for descriptor in open.into_iter().filter(|&descriptor| descriptor > 2) {
        // SAFETY: all that Tenon opens has `FD_CLOEXEC`, so nothing here owns a descriptor without it.
        unsafe {
            if libc::fcntl(descriptor, libc::F_GETFD) == 0 {
                libc::close(descriptor);
            }
        }
    }
    Ok(())
}

fn handle(signal: libc::c_int, handler: extern "C" fn(libc::c_int)) {
    // SAFETY: both handlers in this file are async-signal-safe.
    unsafe { libc::signal(signal, handler as libc::sighandler_t) };
}

pub fn reap_automatically() {
    // SAFETY: ignoring a signal runs no code.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
}

extern "C" fn wake(_: libc::c_int) {
    // SAFETY: `write` is async-signal-safe and reads one valid byte. It leaves `errno` alone, because
    // the pipe is emptied long before it could fill.
    unsafe { libc::write(WAKE_PIPE.load(Relaxed), [0u8].as_ptr().cast(), 1) };
}

/// A pipe that becomes readable on each `SIGCHLD`.
pub fn child_events() -> io::Result<PipeReader> {
    let (reader, writer) = io::pipe()?;
    rustix::io::ioctl_fionbio(&writer, true)?;
    WAKE_PIPE.store(writer.into_raw_fd(), Relaxed);
    handle(libc::SIGCHLD, wake);
    Ok(reader)
}

/// Every process below this one, parents first.
pub fn descendants() -> Vec<Pid> {
    below(getpid(), &mut platform::children_by_parent())
}

/// Takes those below one process out of a list of all.
pub fn below(top: Pid, children: &mut HashMap<Pid, Vec<Pid>>) -> Vec<Pid> {
    let mut found = children.remove(&top).unwrap_or_default();
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(parent).unwrap_or_default());
        next += 1;
    }
    found
}

/// Kills and reaps until no child is left. Whatever is forked meanwhile is adopted, and found next time.
pub fn kill_descendants() {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => continue,
            Ok(None) => {}
            Err(_) => return,
        }
        let mut killed = descendants();
        killed.retain(|&pid| kill_process(pid, Signal::KILL).is_ok());
        let reaped =
            killed.iter().filter(|&&pid| retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty())).is_ok());
        // What is left belongs to another user, which only `sudo` at level `off` can bring about.
        if reaped.count() == 0 {
            return;
        }
    }
}
