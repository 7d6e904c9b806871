//! Pseudo-terminals for commands. The owner opens them, so a sandbox needs none of its own.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::pty::{grantpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::net::unix::pipe;

/// Wide enough that few lines are wrapped, and tall enough that few programs page.
const SIZE: Winsize = Winsize { ws_row: 500, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 };
/// More than the kernel holds for a terminal.
const MOST_BUFFERED: usize = 256 << 10;

pub struct Terminal {
    pub screen: pipe::Receiver,
    pub keyboard: pipe::Sender,
    /// The command's side.
    pub device: OwnedFd,
}

impl Terminal {
    pub fn open() -> io::Result<Self> {
        let open =
            |path: &OsStr| File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(path);
        let ours = open("/dev/ptmx".as_ref())?;
        grantpt(&ours)?;
        unlockpt(&ours)?;
        let device = open(OsStr::from_bytes(ptsname(&ours, Vec::new())?.as_bytes()))?;
        tcsetwinsize(&device, SIZE)?;
        rustix::io::ioctl_fionbio(&ours, true)?;
        Ok(Self {
            keyboard: pipe::Sender::from_file_unchecked(ours.try_clone()?)?,
            screen: pipe::Receiver::from_file_unchecked(ours)?,
            device: device.into(),
        })
    }
}

/// What a terminal has yet to show. Unlike a pipe, it does not tell how much that is.
pub fn rest(screen: &pipe::Receiver) -> Vec<u8> {
    let mut rest = Vec::new();
    let mut piece = [0; 4096];
    while rest.len() < MOST_BUFFERED
        && let Ok(length @ 1..) = rustix::io::read(screen, &mut piece)
    {
        rest.extend(&piece[..length]);
    }
    rest
}

/// The command will lead a session, and so a process group, whose terminal is its standard input.
pub fn make_controlling(command: &mut Command) {
    let take = || {
        rustix::process::setsid()?;
        Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
    };
    // SAFETY: it makes two system calls, and allocates nothing.
    unsafe { command.pre_exec(take) };
}
