//! A system call that the seccomp filter has stopped, and the process that waits in it.

use std::ffi::{CStr, OsStr};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, retry_on_intr};
use tenon_types::lock;

use super::checked;

pub const PIN: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
/// `SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP`.
const ON_THE_SAME_PROCESSOR: libc::c_ulong = 1;
const PAGE: u64 = 4096;
/// Most paths are shorter.
const FIRST_READ: usize = 256;

/// Where a sandbox's stopped calls arrive.
pub struct Listener {
    descriptor: OwnedFd,
    root: OnceLock<OwnedFd>,
    /// The link under `/proc` that was read last, with its thread and descriptor. Finding it costs more than
    /// reading it again, which still gives what it names now.
    last_link: Mutex<Option<((u32, i32), OwnedFd)>>,
}

impl Listener {
    pub fn new(descriptor: OwnedFd) -> Arc<Self> {
        // Since Linux 6.6, caller and listener can hand one processor back and forth, which is much quicker.
        // SAFETY: this request takes a number, and touches no memory.
        unsafe {
            libc::ioctl(descriptor.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, ON_THE_SAME_PROCESSOR)
        };
        Arc::new(Self { descriptor, root: OnceLock::new(), last_link: None.into() })
    }

    /// `None` once no process is left that could make a call.
    pub fn next(self: &Arc<Self>) -> Option<Call> {
        loop {
            let mut waiting = [PollFd::new(&self.descriptor, PollFlags::IN)];
            retry_on_intr(|| poll(&mut waiting, None)).ok()?;
            if waiting[0].revents().contains(PollFlags::HUP) {
                return None;
            }
            // A signal can make the kernel report an error instead.
            if !waiting[0].revents().contains(PollFlags::IN) {
                continue;
            }
            // SAFETY: the structure is plain data, and the kernel wants it zeroed.
            let mut notice: libc::seccomp_notif = unsafe { std::mem::zeroed() };
            // SAFETY: this request fills one such structure.
            if unsafe {
                libc::ioctl(self.descriptor.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice)
            } == 0
            {
                return Some(Call { listener: self.clone(), notice });
            }
        }
    }
}

#[derive(Clone)]
pub struct Call {
    listener: Arc<Listener>,
    notice: libc::seccomp_notif,
}

pub enum Answer {
    Done,
    /// The kernel reads the arguments again, so this confines only those in registers.
    GoOn,
    /// The call has opened this file. The flags say whether an `exec` closes it.
    File(OwnedFd, OFlags),
}

impl Call {
    pub fn number(&self) -> libc::c_long {
        self.notice.data.nr.into()
    }

    pub fn arguments(&self) -> [u64; 6] {
        self.notice.data.args
    }

    /// The caller's thread.
    pub fn thread(&self) -> u32 {
        self.notice.pid
    }

    pub fn answer(&self, answer: io::Result<Answer>) {
        let (val, error, flags) = match answer {
            Ok(Answer::Done) => (0, 0, 0),
            Ok(Answer::GoOn) => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Ok(Answer::File(file, flags)) => match self.give(&file, flags) {
                Ok(number) => (number, 0, 0),
                Err(error) => return self.answer(Err(error)),
            },
            Err(error) => (0, -error.raw_os_error().unwrap_or(libc::EPERM), 0),
        };
        let response = libc::seccomp_notif_resp { id: self.notice.id, val, error, flags };
        let listener = self.listener.descriptor.as_raw_fd();
        // SAFETY: this request reads one such structure.
        unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &response) };
    }

    /// Puts a file among the caller's, and says under which number.
    fn give(&self, file: &OwnedFd, flags: OFlags) -> io::Result<i64> {
        let id = self.notice.id;
        let srcfd = file.as_raw_fd() as u32;
        let newfd_flags = flags.bits();
        let gift = libc::seccomp_notif_addfd { id, flags: 0, srcfd, newfd: 0, newfd_flags };
        let listener = self.listener.descriptor.as_raw_fd();
        // SAFETY: this request reads one such structure.
        checked(unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_ADDFD, &gift) })
    }

    /// Proves that the caller's id has not passed to another process.
    pub fn is_waiting(&self) -> io::Result<()> {
        let listener = self.listener.descriptor.as_raw_fd();
        // SAFETY: this request reads one 64-bit id.
        checked(unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &self.notice.id) })
            .map(drop)
    }

    fn own(&self, name: impl AsRef<Path>) -> PathBuf {
        Path::new(&format!("/proc/{}", self.notice.pid)).join(name)
    }

    /// Opens something in the caller's folder under `/proc`.
    pub fn open(&self, name: impl AsRef<Path>) -> io::Result<OwnedFd> {
        let file = rustix::fs::open(self.own(name), PIN, Mode::empty())?;
        self.is_waiting().map(|()| file)
    }

    /// Reads a link there.
    pub fn link(&self, name: impl AsRef<Path>) -> io::Result<PathBuf> {
        self.own(name).read_link()
    }

    /// The path of what the caller has open under a number, or of its current folder.
    pub fn path_of(&self, descriptor: u64) -> io::Result<PathBuf> {
        let read = |link: &OwnedFd| {
            let mut buffer = [MaybeUninit::uninit(); libc::PATH_MAX as usize];
            Ok(OsStr::from_bytes(rustix::fs::readlinkat_raw(link, c"", &mut buffer)?.0).into())
        };
        let key = (self.thread(), descriptor as i32);
        let mut last = lock(&self.listener.last_link);
        // A link is its own thread's, and fails once the id has passed to another.
        if let Some(Ok(path)) = last.as_ref().filter(|(known, _)| *known == key).map(|(_, link)| read(link)) {
            return Ok(path);
        }
        let name = if key.1 == libc::AT_FDCWD { "cwd".into() } else { format!("fd/{}", key.1) };
        let link = rustix::fs::open(self.own(name), PIN | OFlags::NOFOLLOW, Mode::empty())?;
        read(&last.insert((key, link)).1)
    }

    /// The root that the sandbox's processes share.
    pub fn root(&self) -> io::Result<&OwnedFd> {
        match self.listener.root.get() {
            Some(root) => Ok(root),
            None => self.open("root").map(|root| self.listener.root.get_or_init(|| root)),
        }
    }

    /// Fills `bytes` from the caller's memory.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> io::Result<()> {
        read_memory(self.notice.pid, address, bytes)
    }

    pub fn path(&self, mut address: u64) -> io::Result<PathBuf> {
        let mut bytes = Vec::new();
        while bytes.len() < libc::PATH_MAX as usize {
            // The page after the one in which it ends may not be there.
            let start = bytes.len();
            let length = FIRST_READ.min((PAGE - address % PAGE) as usize);
            bytes.resize(start + length, 0);
            self.read(address, &mut bytes[start..])?;
            if let Ok(path) = CStr::from_bytes_until_nul(&bytes) {
                return Ok(OsStr::from_bytes(path.to_bytes()).into());
            }
            address = address.wrapping_add(length as u64);
        }
        Err(Errno::NAMETOOLONG.into())
    }
}

/// Asks that this thread be run ahead of busy ones when it wakes, as Linux 6.12 does for one with a short
/// slice. Until it has received a call, a signal makes that fail with `EINTR`.
pub fn answer_promptly() {
    const SHORTEST_SLICE: u64 = 100_000;
    const RESET_ON_FORK: u64 = 1;
    // SAFETY: the structure is plain data, for which zeroes are valid.
    let mut attributes: libc::sched_attr = unsafe { std::mem::zeroed() };
    attributes.size = size_of_val(&attributes) as u32;
    attributes.sched_nice = rustix::process::getpriority_process(None).unwrap_or(0);
    (attributes.sched_runtime, attributes.sched_flags) = (SHORTEST_SLICE, RESET_ON_FORK);
    // SAFETY: the call reads one such structure.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &attributes, 0) };
}

/// The rest of a path that leads into the folder under `/proc` of whoever follows it.
pub fn in_own_folder(path: &Path) -> Option<&Path> {
    path.strip_prefix("/proc/self").or_else(|_| path.strip_prefix("/proc/thread-self")).ok()
}

/// Whether this machine lets a process look into those that it has started.
pub fn can_inspect() -> bool {
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    !matches!(scope.trim(), "2" | "3")
        && read_memory(std::process::id(), c"".as_ptr() as u64, &mut [0]).is_ok()
}

fn read_memory(thread: u32, address: u64, bytes: &mut [u8]) -> io::Result<()> {
    let ours = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    let theirs = libc::iovec { iov_base: address as *mut _, iov_len: bytes.len() };
    // SAFETY: the call writes no more than `bytes` holds, and only the kernel follows the other address.
    let read = checked(unsafe { libc::process_vm_readv(thread as i32, &ours, 1, &theirs, 1, 0) } as i64)?;
    if read as usize == bytes.len() { Ok(()) } else { Err(Errno::FAULT.into()) }
}
