//! Adds mounts to a running sandbox, whose own processes have given up that right.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};
use rustix::process::{Pid, WaitOptions, waitpid};
use rustix::thread::{UnshareFlags, move_into_link_name_space as enter, unshare_unsafe};

use super::super::call::PIN;
use super::super::checked;
use super::super::mounts::{NO_DEVICES, READ_ONLY, restrict};
use crate::files::FileId;

pub struct Mount {
    pub source: PathBuf,
    pub target: PathBuf,
    /// Nothing is mounted unless commands see this file there.
    pub id: FileId,
    pub is_writable: bool,
}

/// `namespaces` are the sandbox's user and mount namespaces. Only a process with one thread can enter them.
pub fn all(namespaces: &[PathBuf; 2], mounts: &[Mount]) -> io::Result<()> {
    let users = File::open(&namespaces[0])?;
    let inside = File::open(&namespaces[1])?;
    let name = |path: &Path| CString::new(path.as_os_str().as_bytes());
    let named = mounts.iter().map(|mount| Ok((name(&mount.source)?, name(&mount.target)?, mount)));
    let named = named.collect::<io::Result<Vec<_>>>()?;
    let work = || {
        enter(users.as_fd(), None)?;
        // A mount can be made only from a namespace that the sandbox's users own.
        // SAFETY: this flag leaves the file descriptors as they are.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
        let outside = rustix::fs::open(c"/proc/self/ns/mnt", OFlags::CLOEXEC, Mode::empty())?;
        named.iter().try_for_each(|(source, target, mount)| {
            enter(outside.as_fd(), None)?;
            let cover = open_tree(CWD, &**source, OpenTreeFlags::OPEN_TREE_CLONE)?;
            restrict(&cover, if mount.is_writable { NO_DEVICES } else { READ_ONLY | NO_DEVICES }, 0)?;
            enter(inside.as_fd(), None)?;
            match attach(&cover, target, mount.id) {
                // It is hidden with its folder, or has been replaced again.
                Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ACCESS) => Ok(()),
                attached => attached.map_err(io::Error::from),
            }
        })
    };
    // SAFETY: the child only makes system calls, with what was allocated before, and then exits.
    let Some(child) = Pid::from_raw(checked(unsafe { libc::fork() })? as i32) else {
        let code = work().err().map_or(0, |error| error.raw_os_error().unwrap_or(libc::EPERM));
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(code) }
    };
    match retry_on_intr(|| waitpid(Some(child), WaitOptions::empty()))?.and_then(|(_, end)| end.exit_status())
    {
        Some(0) => Ok(()),
        code => Err(io::Error::from_raw_os_error(code.unwrap_or(libc::EINTR))),
    }
}

fn attach(cover: &OwnedFd, target: &CStr, id: FileId) -> Result<(), Errno> {
    let file = rustix::fs::openat2(CWD, target, PIN, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
    let found = rustix::fs::fstat(&file)?;
    if (found.st_dev, found.st_ino) != (id.device, id.inode) {
        return Ok(());
    }
    let by_descriptor = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    move_mount(cover, c"", &file, c"", by_descriptor)
}
