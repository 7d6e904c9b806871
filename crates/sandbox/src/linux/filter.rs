//! The seccomp filter, which closes what neither the namespaces nor this kernel's Landlock do.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::{EAFNOSUPPORT, ENETUNREACH, ENOSYS, EOPNOTSUPP, EPERM, c_long, sock_filter};

use self::Test::{Equals, Has, HasAny, IsNot};
use super::writes::SYS_FCHMODAT2;
use super::{broker, checked, ruleset, writes};
use crate::Level;

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;
/// Calls from this number on belong to x32, which has other numbers for the same things.
const FOREIGN_CALLS: u32 = 0x4000_0000;

/// `setxattrat`, `removexattrat`, `open_tree_attr` and `file_setattr`.
const RECENT_CALLS: [c_long; 4] = [463, 466, 467, 469];
const F_SETOWN_EX: u32 = 15;
/// `FIOSETOWN` and `SIOCSPGRP`.
const SET_SOCKET_OWNER: [u32; 2] = [0x8901, 0x8902];
/// `FS_IOC_SETFLAGS`, `FS_IOC_FSSETXATTR`, `FS_IOC_SETVERSION` and `FS_IOC_ENABLE_VERITY`.
const SET_FILE_FLAGS: [u32; 4] = [0x4008_6602, 0x401c_5820, 0x4008_7602, 0x4080_6685];
const SOCKET_TYPE: u32 = 0xf;

/// Who keeps commands from Unix sockets outside the sandbox.
#[derive(Clone, Copy, PartialEq)]
pub enum Sockets {
    Kernel,
    Broker,
    /// Nobody can, so commands get only connected pairs.
    Refused,
}

/// Looks at the low 32 bits of the argument with this index.
#[derive(Clone, Copy)]
enum Test {
    Equals(u32, u32),
    IsNot(u32, u32),
    /// Masked by the second number, it equals the third.
    Has(u32, u32, u32),
    HasAny(u32, u32),
}

const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
const ASK_BROKER: u32 = libc::SECCOMP_RET_USER_NOTIF;

const fn fail(errno: i32) -> u32 {
    libc::SECCOMP_RET_ERRNO | errno as u32
}

pub struct Filter {
    pub level: Level,
    pub landlock: u8,
    pub network: bool,
    /// Whether the broker is to hear of each write.
    pub witnessed: bool,
    /// And then of each file that is opened.
    pub stops_opens: bool,
}

impl Filter {
    /// Gives the descriptor on which the broker must listen, if it is needed and can be had.
    pub fn install(&self) -> io::Result<(Sockets, Option<OwnedFd>)> {
        // There can be only one listener, and some container runtimes have taken it.
        match self.try_install() {
            Err(_) if self.witnessed => Self { witnessed: false, ..*self }.try_install(),
            installed => installed,
        }
    }

    fn try_install(&self) -> io::Result<(Sockets, Option<OwnedFd>)> {
        let is_basic = self.level == Level::Basic;
        let exposed = if is_basic {
            self.landlock < ruleset::NAMED_SOCKETS
        } else {
            self.network && self.landlock < ruleset::SCOPES
        };
        let install = |sockets| {
            let listens = is_basic || self.witnessed || sockets == Sockets::Broker;
            Ok((sockets, self.program(sockets).install(listens)?))
        };
        match exposed {
            false => install(Sockets::Kernel),
            true if broker::can_connect() => {
                install(Sockets::Broker).or_else(|_: io::Error| install(Sockets::Refused))
            }
            true => install(Sockets::Refused),
        }
    }

    fn program(&self, sockets: Sockets) -> Program {
        let mut program = Program::new(libc::SECCOMP_RET_KILL_PROCESS);
        program.all(&RECENT_CALLS, fail(ENOSYS));
        program.all(&[libc::SYS_add_key, libc::SYS_keyctl, libc::SYS_request_key], fail(EPERM));
        program.all(
            &[libc::SYS_bpf, libc::SYS_open_by_handle_at, libc::SYS_setns, libc::SYS_syslog],
            fail(EPERM),
        );
        program.all(
            &[libc::SYS_mount, libc::SYS_umount2, libc::SYS_pivot_root, libc::SYS_mount_setattr],
            fail(EPERM),
        );
        program.all(
            &[libc::SYS_open_tree, libc::SYS_move_mount, libc::SYS_fsopen, libc::SYS_fspick],
            fail(EPERM),
        );
        program.ioctls(&[libc::TIOCSTI as u32, libc::TIOCLINUX as u32], fail(EPERM));
        self.limit_sockets(&mut program, sockets);
        if self.level == Level::Basic {
            self.limit_metadata(&mut program);
            self.limit_processes(&mut program);
        }
        if self.witnessed {
            program.stop_writes();
        }
        for &(call, flags) in writes::OPENS.iter().filter(|_| self.witnessed && self.stops_opens) {
            program.rule(call, &[Has(flags, writes::NO_CONTENT.bits(), 0)], ASK_BROKER);
        }
        program
    }

    fn limit_sockets(&self, program: &mut Program, sockets: Sockets) {
        let family = |family: i32| Equals(0, family as u32);
        if sockets != Sockets::Kernel {
            // A datagram can name its receiver without `connect`. A raw Unix socket is one for datagrams.
            for call in [libc::SYS_socket, libc::SYS_socketpair] {
                for kind in [libc::SOCK_DGRAM, libc::SOCK_RAW] {
                    program.rule(
                        call,
                        &[family(libc::AF_UNIX), Has(1, SOCKET_TYPE, kind as u32)],
                        fail(EAFNOSUPPORT),
                    );
                }
            }
        }
        if sockets == Sockets::Broker {
            program.all(&[libc::SYS_connect], ASK_BROKER);
        }
        if sockets != Sockets::Refused {
            program.rule(libc::SYS_socket, &[family(libc::AF_UNIX)], ALLOW);
        }
        let internet = if self.network || self.level == Level::Full { ALLOW } else { fail(ENETUNREACH) };
        program.rule(libc::SYS_socket, &[family(libc::AF_INET)], internet);
        program.rule(libc::SYS_socket, &[family(libc::AF_INET6)], internet);
        program.rule(
            libc::SYS_socket,
            &[family(libc::AF_NETLINK), Equals(2, libc::NETLINK_ROUTE as u32)],
            ALLOW,
        );
        program.rule(libc::SYS_socketpair, &[family(libc::AF_UNIX)], ALLOW);
        // No network namespace holds the other families, such as a virtual machine's way to its host.
        program.all(&[libc::SYS_socket, libc::SYS_socketpair], fail(EAFNOSUPPORT));
    }

    /// Landlock does not look at modes, owners, times or attributes.
    fn limit_metadata(&self, program: &mut Program) {
        program.all(&[libc::SYS_fchmod, libc::SYS_fchmodat, SYS_FCHMODAT2], ASK_BROKER);
        program.all(&[libc::SYS_fchown, libc::SYS_fchownat, libc::SYS_utimensat], ASK_BROKER);
        program.all(&[libc::SYS_setxattr, libc::SYS_lsetxattr, libc::SYS_fsetxattr], fail(EOPNOTSUPP));
        program
            .all(&[libc::SYS_removexattr, libc::SYS_lremovexattr, libc::SYS_fremovexattr], fail(EOPNOTSUPP));
        program.ioctls(&SET_FILE_FLAGS, fail(EOPNOTSUPP));
        #[cfg(target_arch = "x86_64")]
        {
            program.all(&[libc::SYS_chmod, libc::SYS_chown, libc::SYS_lchown], ASK_BROKER);
            program.all(&[libc::SYS_utime, libc::SYS_utimes, libc::SYS_futimesat], fail(ENOSYS));
        }
        if self.landlock < ruleset::TRUNCATION {
            // Opening truncates even for reading (mode 0) or for neither reading nor writing (mode 3).
            for mode in [libc::O_RDONLY, libc::O_WRONLY | libc::O_RDWR] {
                let mask = (3 | libc::O_TRUNC) as u32;
                let flags = (mode | libc::O_TRUNC) as u32;
                program.rule(libc::SYS_openat, &[Has(2, mask, flags)], fail(EPERM));
                #[cfg(target_arch = "x86_64")]
                program.rule(libc::SYS_open, &[Has(1, mask, flags)], fail(EPERM));
            }
            program.all(&[libc::SYS_openat2], fail(ENOSYS));
            program.all(&[libc::SYS_truncate], ASK_BROKER);
        }
    }

    /// Without namespaces, the user's other processes can be named.
    fn limit_processes(&self, program: &mut Program) {
        program.all(
            &[libc::SYS_shmget, libc::SYS_shmat, libc::SYS_shmctl, libc::SYS_mq_open, libc::SYS_mq_unlink],
            fail(ENOSYS),
        );
        program
            .all(&[libc::SYS_semget, libc::SYS_semop, libc::SYS_semtimedop, libc::SYS_semctl], fail(ENOSYS));
        program.all(&[libc::SYS_msgget, libc::SYS_msgsnd, libc::SYS_msgrcv, libc::SYS_msgctl], fail(ENOSYS));
        program.rule(libc::SYS_prlimit64, &[IsNot(0, 0)], ASK_BROKER);
        if self.landlock < ruleset::SCOPES {
            program.all(&[libc::SYS_kill, libc::SYS_tkill, libc::SYS_tgkill], ASK_BROKER);
            program.all(&[libc::SYS_rt_sigqueueinfo, libc::SYS_rt_tgsigqueueinfo], ASK_BROKER);
            program.all(&[libc::SYS_pidfd_send_signal], fail(ENOSYS));
            // The owner of a descriptor is sent signals.
            program.rule(libc::SYS_fcntl, &[Equals(1, libc::F_SETOWN as u32)], ASK_BROKER);
            program.rule(libc::SYS_fcntl, &[Equals(1, F_SETOWN_EX)], fail(EPERM));
            program.ioctls(&SET_SOCKET_OWNER, fail(EPERM));
        }
    }
}

/// For a sandbox at level `off`: it confines nothing, and has the broker hear of each write.
pub fn install_for_witness() -> io::Result<Option<OwnedFd>> {
    let mut program = Program::new(ALLOW);
    program.stop_writes();
    program.install(true)
}

/// Classic BPF. The first rule that matches decides, and a call that matches none is allowed.
struct Program(Vec<sock_filter>);

/// Offsets in `seccomp_data`.
const CALL: u32 = 0;
const CALLER_ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;

fn instruction(code: u32, k: u32, if_true: u8, if_false: u8) -> sock_filter {
    sock_filter { code: code as u16, jt: if_true, jf: if_false, k }
}

fn load(offset: u32) -> sock_filter {
    instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0, 0)
}

fn skip(value: u32, if_equal: u8, otherwise: u8) -> sock_filter {
    instruction(libc::BPF_JMP | libc::BPF_JEQ, value, if_equal, otherwise)
}

fn decide(action: u32) -> sock_filter {
    instruction(libc::BPF_RET, action, 0, 0)
}

impl Program {
    /// `foreign` is what becomes of the calls of a program for another architecture.
    fn new(foreign: u32) -> Self {
        let mut program = Self(vec![
            load(CALLER_ARCHITECTURE),
            skip(ARCHITECTURE, 1, 0),
            decide(foreign),
            load(CALL),
            instruction(libc::BPF_JMP | libc::BPF_JGE, FOREIGN_CALLS, 0, 1),
            decide(fail(ENOSYS)),
        ]);
        // A ring does its work without system calls that a filter could see.
        program.all(
            &[libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register],
            fail(ENOSYS),
        );
        program
    }

    fn stop_writes(&mut self) {
        for &(call, flags) in writes::OPENS {
            self.rule(call, &[HasAny(flags, writes::WRITING as u32)], ASK_BROKER);
        }
        self.all(&[writes::CALLS, writes::OLD_CALLS].concat(), ASK_BROKER);
    }

    fn rule(&mut self, call: c_long, tests: &[Test], action: u32) {
        // Each test takes three instructions, and one that fails skips the rest of the rule.
        let rest = |tests_left: usize| (3 * tests_left + 1) as u8;
        self.0.extend([load(CALL), skip(call as u32, 0, rest(tests.len()))]);
        for (test, left) in tests.iter().zip((0..tests.len()).rev()) {
            let (index, mask, jump) = match *test {
                Equals(index, value) => (index, u32::MAX, skip(value, 0, rest(left))),
                IsNot(index, value) => (index, u32::MAX, skip(value, rest(left), 0)),
                HasAny(index, bits) => (index, bits, skip(0, rest(left), 0)),
                Has(index, mask, value) => (index, mask, skip(value, 0, rest(left))),
            };
            self.0.extend([
                load(ARGUMENTS + 8 * index),
                instruction(libc::BPF_ALU | libc::BPF_AND, mask, 0, 0),
                jump,
            ]);
        }
        self.0.push(decide(action));
    }

    fn all(&mut self, calls: &[c_long], action: u32) {
        calls.iter().for_each(|&call| self.rule(call, &[], action));
    }

    fn ioctls(&mut self, requests: &[u32], action: u32) {
        requests.iter().for_each(|&request| self.rule(libc::SYS_ioctl, &[Equals(1, request)], action));
    }

    fn install(mut self, listens: bool) -> io::Result<Option<OwnedFd>> {
        self.0.push(decide(ALLOW));
        let program = libc::sock_fprog { len: self.0.len() as u16, filter: self.0.as_mut_ptr() };

        let install = |flags: libc::c_ulong| {
            // SAFETY: the kernel copies the program, which is as long as it says.
            checked(unsafe {
                libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
            })
        };
        if !listens {
            return install(0).map(|_| None);
        }
        // Since Linux 5.19, a signal need not interrupt a call that the broker is carrying out.
        let listener =
            install(libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
                .or_else(|_| install(libc::SECCOMP_FILTER_FLAG_NEW_LISTENER))?;
        // SAFETY: the call has just opened this descriptor.
        Ok(Some(unsafe { OwnedFd::from_raw_fd(listener as i32) }))
    }
}
