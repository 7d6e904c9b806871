//! The namespaces of level `full`.

use std::os::fd::AsRawFd;
use std::{fs, io};

use rustix::net::{AddressFamily, SocketType};
use rustix::process::{Pid, getegid, geteuid};

use super::checked;
use crate::Context;

/// Forks a child that is process 1 of new namespaces. The parent stays outside them.
pub fn fork(share_network: bool) -> io::Result<Option<Pid>> {
    let network = if share_network { 0 } else { libc::CLONE_NEWNET };
    let flags = libc::CLONE_NEWUSER | libc::CLONE_NEWNS | libc::CLONE_NEWPID | libc::CLONE_NEWIPC | network;
    // SAFETY: without a new stack this is a `fork`, and the supervisor has one thread so far. The C
    // library keeps a stale thread id in the child, which uses neither threads nor their locks.
    let pid = unsafe {
        libc::syscall(
            libc::SYS_clone,
            libc::c_long::from(flags | libc::SIGCHLD),
            0usize,
            0usize,
            0usize,
            0usize,
        )
    };
    Ok(Pid::from_raw(checked(pid).context("creating namespaces")? as i32))
}

/// A child's user and mount namespaces.
pub fn open(child: Pid) -> io::Result<[fs::File; 2]> {
    let open = |kind| fs::File::open(format!("/proc/{child}/ns/{kind}"));
    Ok([open("user")?, open("mnt")?])
}

/// Keeps the user's ids as they are. Root, who may, keeps everybody's.
pub fn map_users(child: Pid) -> io::Result<()> {
    fs::write(format!("/proc/{child}/setgroups"), "deny")?;
    for (map, own) in [("uid_map", geteuid().as_raw()), ("gid_map", getegid().as_raw())] {
        let known = fs::read_to_string(format!("/proc/self/{map}"))?;
        let unchanged = |range: &str| {
            let mut numbers = range.split_whitespace();
            let first = numbers.next()?;
            Some(format!("{first} {first} {}\n", numbers.last()?))
        };
        let path = format!("/proc/{child}/{map}");
        fs::write(&path, known.lines().filter_map(unchanged).collect::<String>())
            .or_else(|_| fs::write(&path, format!("{own} {own} 1")))?;
    }
    Ok(())
}

pub fn raise_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: the structure is plain data, for which zeroes are valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name[..2].copy_from_slice(&b"lo".map(|letter| letter as libc::c_char));
    request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
    // SAFETY: this request reads one `ifreq`.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) }).map(drop)
}
