//! Answers the system calls that the filter stops: it tells the witness of each write, and decides what the
//! kernel cannot confine by itself. It runs in the supervisor, or in the owner if that has a witness.
//!
//! A command could change a path in its memory after it was checked. So the broker never lets a call go on
//! that it must confine: it opens the file, checks what it has opened, and does the work on that.

use std::ffi::OsStr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::{io, thread};

use rustix::fs::{AtFlags, CWD, Gid, Mode, OFlags, ResolveFlags, Timespec, Timestamps, Uid};
use rustix::io::Errno;
use rustix::net::SocketAddrUnix;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, getpid, pidfd_getfd, pidfd_open};
use serde::{Deserialize, Serialize};

use super::call::{self, Answer, Call, Listener, PIN};
use super::covers::Covers;
use super::writes::SYS_FCHMODAT2;
use super::{Family, checked, path_of, processes, writes};
use crate::message::{receive, send};
use crate::{Access, Level, Pace, Report, Witness, Write, Writer};

/// Whether this machine lets one process borrow another's socket. Docker's default filter does not.
pub fn can_connect() -> bool {
    call::can_inspect() && borrow(getpid(), 0).is_ok()
}

fn borrow(process: Pid, descriptor: i32) -> io::Result<OwnedFd> {
    if descriptor < 0 {
        return Err(Errno::BADF.into());
    }
    Ok(pidfd_getfd(pidfd_open(process, PidfdFlags::empty())?, descriptor, PidfdGetfdFlags::empty())?)
}

/// What a broker must know of its sandbox.
#[derive(Serialize, Deserialize)]
struct Broker {
    report: Report,
    supervisor: i32,
    #[serde(skip)]
    covers: Option<Covers>,
}

/// Starts the broker of this supervisor's sandbox: here, or at the other end of the socket to a `witness`.
pub fn start(listener: OwnedFd, report: Report, witness: Option<&UnixStream>) -> io::Result<()> {
    let broker = Broker { report, supervisor: getpid().as_raw_nonzero().get(), covers: None };
    match witness {
        Some(owner) => send(owner, &broker, &[listener.as_fd()]),
        None => thread::Builder::new().spawn(move || broker.serve(listener, None)).map(drop),
    }
}

/// Starts a thread in the owner, which becomes the broker if the supervisor hands that job over. Once the
/// owner is dead, nobody lets a write go on.
pub fn start_for(
    witness: Option<Arc<dyn Witness>>,
    covers: Option<Covers>,
    supervisor: UnixStream,
) -> io::Result<()> {
    let serve = move || {
        let (broker, mut listener) = receive::<Broker>(&supervisor).ok()?;
        drop(supervisor);
        listener.pop().map(|listener| Broker { covers, ..broker }.serve(listener, witness))
    };
    thread::Builder::new().spawn(serve).map(drop)
}

impl Broker {
    /// Nothing needs saving from a write that the sandbox will refuse.
    fn may_succeed(&self, write: &Write) -> bool {
        match write {
            Write::Alter(path)
            | Write::Chmod(path)
            | Write::Remove(path)
            | Write::Move { from: path, .. } => self.report.access(path) == Access::Write,
            Write::Make(_) | Write::MakeFolder(_) | Write::Link { .. } | Write::Unknown => true,
        }
    }

    /// Returns when no confined process is left.
    fn serve(self, listener: OwnedFd, witness: Option<Arc<dyn Witness>>) {
        let broker = Arc::new(self);
        let listener = Listener::new(listener);
        call::answer_promptly();
        let mut at_leisure = None;
        while let Some(call) = listener.next() {
            let case = Case { broker: broker.clone(), call };
            let write = broker.report.is_witnessed.then(|| writes::named_by(&case.call)).flatten();
            let (witness, write) = match (&witness, write) {
                (Some(witness), Some(write)) if broker.may_succeed(&write) => (witness, write),
                (_, write) => {
                    case.serve(write.as_ref());
                    continue;
                }
            };
            match witness.before(&write, Writer(Some(case.call.thread())), Pace::AtOnce) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    at_leisure = at_leisure.or_else(|| start_second_thread(witness.clone()));
                    let job = (case, write);
                    let sent = match &at_leisure {
                        Some(queue) => queue.send(job).map_err(|refused| refused.0),
                        None => Err(job),
                    };
                    sent.unwrap_or_else(|(case, write)| case.serve_at_leisure(&write, witness.as_ref()));
                }
                heard => case.serve_after(&write, heard),
            }
        }
    }
}

fn start_second_thread(witness: Arc<dyn Witness>) -> Option<mpsc::Sender<(Case, Write)>> {
    let (queue, jobs) = mpsc::channel::<(Case, Write)>();
    let work = move || jobs.iter().for_each(|(case, write)| case.serve_at_leisure(&write, witness.as_ref()));
    thread::Builder::new().spawn(work).ok().map(|_| queue)
}

/// A call before its broker.
#[derive(Clone)]
struct Case {
    broker: Arc<Broker>,
    call: Call,
}

impl Case {
    fn serve_at_leisure(self, write: &Write, witness: &dyn Witness) {
        let heard = witness.before(write, Writer(Some(self.call.thread())), Pace::AtLeisure);
        self.serve_after(write, heard);
    }

    fn serve_after(self, write: &Write, heard: io::Result<()>) {
        match heard {
            Ok(()) => self.serve(Some(write)),
            Err(error) => self.call.answer(Err(error)),
        }
    }

    fn serve(self, write: Option<&Write>) {
        if let Some(answer) = self.broker.covers.as_ref().and_then(|covers| covers.answer(&self.call, write))
        {
            return self.call.answer(answer);
        }
        if self.call.number() != libc::SYS_connect {
            return self.call.answer(self.decide());
        }
        // Connecting can take minutes.
        let case = self.clone();
        if let Err(error) = thread::Builder::new().spawn(move || case.call.answer(case.connect())) {
            self.call.answer(Err(error));
        }
    }

    fn decide(&self) -> io::Result<Answer> {
        // At the other levels, the filter stops these calls only for the witness.
        if self.broker.report.level != Level::Basic {
            return Ok(Answer::GoOn);
        }
        let [a, b, c, d, e, _] = self.call.arguments();
        let here = libc::AT_FDCWD as u64;
        let itself = libc::AT_EMPTY_PATH as u64;
        let chmod = |file: OwnedFd, mode| rustix::fs::chmod(path_of(&file), Mode::from_raw_mode(mode as u32));
        let chown = |file: OwnedFd, user, group| {
            let given = |id: u64| Some(id as u32).filter(|&id| id != u32::MAX);
            rustix::fs::chownat(
                file,
                "",
                given(user).map(Uid::from_raw),
                given(group).map(Gid::from_raw),
                AtFlags::EMPTY_PATH,
            )
        };
        match self.call.number() {
            libc::SYS_fchmod => chmod(self.writable(a, 0, itself)?, b)?,
            libc::SYS_fchmodat => chmod(self.writable(a, b, 0)?, c)?,
            SYS_FCHMODAT2 => chmod(self.writable(a, b, d)?, c)?,
            libc::SYS_fchown => chown(self.writable(a, 0, itself)?, b, c)?,
            libc::SYS_fchownat => chown(self.writable(a, b, e)?, c, d)?,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_chmod => chmod(self.writable(here, a, 0)?, b)?,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_chown => chown(self.writable(here, a, 0)?, b, c)?,
            #[cfg(target_arch = "x86_64")]
            libc::SYS_lchown => chown(self.writable(here, a, libc::AT_SYMLINK_NOFOLLOW as u64)?, b, c)?,
            libc::SYS_utimensat => {
                let file = self.writable(a, b, if b == 0 { itself } else { d })?;
                rustix::fs::utimensat(CWD, path_of(&file), &self.times(c)?, AtFlags::empty())?;
            }
            libc::SYS_truncate => {
                let file = self.writable(here, a, 0)?;
                let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
                rustix::fs::ftruncate(rustix::fs::open(path_of(&file), flags, Mode::empty())?, b)?;
            }
            libc::SYS_fcntl => return self.aimed_inside(c as i32),
            // Reading limits harms nobody.
            libc::SYS_prlimit64 if c == 0 => return Ok(Answer::GoOn),
            libc::SYS_prlimit64
            | libc::SYS_kill
            | libc::SYS_tkill
            | libc::SYS_tgkill
            | libc::SYS_rt_sigqueueinfo
            | libc::SYS_rt_tgsigqueueinfo => return self.aimed_inside(a as i32),
            // Landlock confines the other writes.
            _ => return Ok(Answer::GoOn),
        }
        Ok(Answer::Done)
    }

    /// Opens what the arguments of an `*at` call name, if commands may write it.
    fn writable(&self, folder: u64, path: u64, flags: u64) -> io::Result<OwnedFd> {
        let has = |flag: i32| flags as i32 & flag != 0;
        let path = if path == 0 { PathBuf::new() } else { self.call.path(path)? };
        let start = || match folder as i32 {
            libc::AT_FDCWD => self.call.open("cwd"),
            descriptor => self.call.open(format!("fd/{descriptor}")).map_err(|_| Errno::BADF.into()),
        };
        let file = if path.as_os_str().is_empty() && has(libc::AT_EMPTY_PATH) {
            start()?
        } else if let Some(own) = call::in_own_folder(&path) {
            self.call.open(own)?
        } else {
            let flags = if has(libc::AT_SYMLINK_NOFOLLOW) { PIN | OFlags::NOFOLLOW } else { PIN };
            let start = if path.is_absolute() { self.call.open("root")? } else { start()? };
            rustix::fs::openat2(start, &path, flags, Mode::empty(), ResolveFlags::NO_MAGICLINKS)?
        };
        self.call.is_waiting()?;
        self.check(file)
    }

    fn check(&self, file: OwnedFd) -> io::Result<OwnedFd> {
        let path = path_of(&file).read_link()?;
        let is_device =
            rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode).is_char_device();
        // Pipes and memory files have no place in the file system.
        let is_nameless = !path.is_absolute() || path.as_os_str().as_bytes().starts_with(b"/memfd:");
        let is_allowed = !is_device && (is_nameless || self.broker.report.access(&path) == Access::Write);
        if is_allowed { Ok(file) } else { Err(Errno::ACCESS.into()) }
    }

    /// Connects the caller's socket. A Unix socket must have a name, in a writable folder.
    fn connect(&self) -> io::Result<Answer> {
        let [descriptor, address, length, ..] = self.call.arguments();
        let mut buffer = [0; size_of::<libc::sockaddr_storage>()];
        let bytes = buffer.get_mut(..length as u32 as usize).ok_or(Errno::INVAL)?;
        self.call.read(address, bytes)?;
        let status = std::fs::read(format!("/proc/{}/status", self.call.thread()))?;
        let process = String::from_utf8_lossy(&status)
            .lines()
            .find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok());
        let socket = borrow(process.and_then(Pid::from_raw).ok_or(Errno::SRCH)?, descriptor as i32)?;
        self.call.is_waiting()?;
        let Some(name) = bytes.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes()) else {
            // SAFETY: the call reads as many bytes as there are.
            checked(unsafe { libc::connect(socket.as_raw_fd(), bytes.as_ptr().cast(), length as u32) })?;
            return Ok(Answer::Done);
        };
        let name = name.split(|&byte| byte == 0).next().filter(|name| !name.is_empty()).ok_or(Errno::PERM)?;
        let path = path_of(&self.call.open("cwd")?).read_link()?.join(OsStr::from_bytes(name));
        let file = self.check(rustix::fs::openat2(
            self.call.open("root")?,
            path,
            PIN,
            Mode::empty(),
            ResolveFlags::IN_ROOT,
        )?)?;
        rustix::net::connect(socket, &SocketAddrUnix::new(path_of(&file))?)?;
        Ok(Answer::Done)
    }

    fn times(&self, address: u64) -> io::Result<Timestamps> {
        let mut words = [0, rustix::fs::UTIME_NOW, 0, rustix::fs::UTIME_NOW].map(i64::to_ne_bytes);
        if address != 0 {
            self.call.read(address, words.as_flattened_mut())?;
        }
        let time = |at: usize| Timespec {
            tv_sec: i64::from_ne_bytes(words[at]),
            tv_nsec: i64::from_ne_bytes(words[at + 1]),
        };
        Ok(Timestamps { last_access: time(0), last_modification: time(2) })
    }

    /// Lets a call go on if the process or group that it names, as `kill` does, is in the sandbox.
    fn aimed_inside(&self, target: i32) -> io::Result<Answer> {
        let member = match target {
            // A group never spans sessions, and no session spans the sandbox's edge.
            0 => return Ok(Answer::GoOn),
            -1 => return Err(Errno::PERM.into()),
            1.. => Pid::from_raw(target).filter(|pid| Path::new(&format!("/proc/{pid}")).exists()),
            _ => processes().find(|(_, family)| -family.group == target).map(|(pid, _)| pid),
        };
        let mut line =
            std::iter::successors(Some(member.ok_or(Errno::SRCH)?), |&pid| Some(Family::of(pid)?.parent))
                .skip(1);
        if line.any(|ancestor| ancestor.as_raw_nonzero().get() == self.broker.supervisor) {
            Ok(Answer::GoOn)
        } else {
            Err(Errno::PERM.into())
        }
    }
}
