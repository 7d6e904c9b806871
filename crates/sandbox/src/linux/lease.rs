//! File leases, which tell whether other processes have a file open, and make those that open it wait.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use super::checked;

const F_SETSIG: i32 = 10;

/// `kind` is `F_RDLCK`, which a writer rules out, `F_WRLCK`, which any other user of the file does, or `F_UNLCK`.
pub fn set(file: &File, kind: i32) -> io::Result<()> {
    // A process that comes during the lease has its holder signalled, by default fatally. `SIGURG` is ignored.
    control(file, F_SETSIG, libc::SIGURG)?;
    control(file, libc::F_SETLEASE, kind).map(drop)
}

/// Whether another process has tried to open a file since it was leased with `F_WRLCK`.
pub fn is_broken(file: &File) -> bool {
    control(file, libc::F_GETLEASE, 0).is_ok_and(|kind| kind != i64::from(libc::F_WRLCK))
}

fn control(file: &File, request: i32, value: i32) -> io::Result<i64> {
    // SAFETY: these requests take a number, and touch no memory.
    checked(unsafe { libc::fcntl(file.as_raw_fd(), request, value) })
}
