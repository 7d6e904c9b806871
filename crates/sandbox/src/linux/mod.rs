//! Confinement on Linux. The launcher confines itself once, and every command inherits that.

mod agent_home;
mod broker;
mod call;
mod covers;
mod filter;
mod git_guard;
mod lease;
mod limited_reading;
mod limits;
mod logins;
mod mounts;
mod namespaces;
mod place;
mod ruleset;
mod system_paths;
mod writes;

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use rustix::net::{RecvFlags, SendFlags};
use rustix::process::{DumpableBehavior, Pid, Signal, geteuid, getpid};
use rustix::thread::{CapabilitySet, CapabilitySets};

pub use self::broker::start_for as start_broker_for;
pub use self::covers::Covers;
use self::filter::{Filter, Sockets};
use self::git_guard::Guard;
pub use self::limited_reading::spawn_reading;
pub use self::limits::Quota;
pub use self::writes::is_being_written;
use crate::files::read;
use crate::helper::{Launcher, process};
use crate::message::{receive, send};
use crate::plan::{self, Inputs, Repositories, Scratch};
use crate::replaced::Replaced;
use crate::{Access, Context, Level, Policy, Report};

pub const SEND_FLAGS: SendFlags = SendFlags::NOSIGNAL;
pub const RECEIVE_FLAGS: RecvFlags = RecvFlags::CMSG_CLOEXEC;

/// What the supervisor keeps for a confined sandbox.
pub struct Confinement {
    guard: Option<Guard>,
    logins: Option<logins::Logins>,
    _scratch: Scratch,
    _namespaces: Option<[File; 2]>,
}

impl Confinement {
    /// Blocks while a login is being renewed. No renewal starts while the result is kept.
    pub fn await_renewals(&self) -> Option<std::fs::File> {
        self.logins.as_ref()?.await_renewals()
    }

    pub fn guard(&mut self, busy: bool) -> Vec<PathBuf> {
        let restored = self.guard.iter_mut().flat_map(|guard| guard.check(busy));
        // A message cannot carry a name that is not UTF-8.
        restored.map(|path| path.to_string_lossy().into_owned().into()).collect()
    }
}

/// Starts a launcher at level `off`. A filter would keep its commands from gaining privileges, as by
/// `sudo`, so there is a witness only where they have none to gain.
pub fn supervise_only(witness: Option<&UnixStream>) -> io::Result<(Launcher, Report)> {
    let gains_nothing = geteuid().is_root() || rustix::thread::no_new_privs() == Ok(true);
    let witness = witness.filter(|_| gains_nothing && call::can_inspect());
    let launcher = Launcher::start(
        process::fork,
        |supervisor| {
            let install = || {
                filter::install_for_witness().or_else(|_| {
                    rustix::thread::set_no_new_privs(true)?;
                    filter::install_for_witness()
                })
            };
            let listener = witness.and_then(|_| install().ok()?);
            send(supervisor, &(), &Vec::from_iter(listener.iter().map(AsFd::as_fd)))
        },
        None,
    )?;
    let listener = receive::<()>(&launcher.socket)?.1.pop();
    let report = Report { is_witnessed: listener.is_some(), ..Report::unconfined() };
    listener.map(|listener| broker::start(listener, report.clone(), witness)).transpose()?;
    Ok((launcher, report))
}

/// Starts a launcher at level `full`, or else `basic`. `witness` is a socket to the owner's broker.
/// `has_covers` says whether there are files that commands must not see as they are.
pub fn confine(
    policy: &Policy,
    witness: Option<&UnixStream>,
    has_covers: bool,
) -> io::Result<(Launcher, Report, Confinement)> {
    let witness = witness.filter(|_| call::can_inspect());
    let landlock = ruleset::version().context("this kernel has no Landlock")?;
    let landlock = landlock.min(policy.newest_landlock.unwrap_or(u8::MAX));
    let repositories = Repositories::find(policy);
    let start = |level| {
        let scratch = Scratch::new()?;
        let started = Attempt {
            policy,
            repositories: &repositories,
            scratch: &scratch,
            level,
            landlock,
            witness,
            has_covers,
        }
        .start()?;
        io::Result::Ok((started, scratch))
    };
    let ((launcher, mut report, namespaces), scratch) = start(Level::Full).or_else(|reason| {
        start(Level::Basic).map(|((launcher, report, namespaces), scratch)| {
            ((launcher, Report { reason: Some(reason.to_string()), ..report }, namespaces), scratch)
        })
    })?;
    let guard = Guard::over(repositories, policy, report.level);
    report.guards_git = guard.is_some();
    let for_owner = |file: &File| format!("/proc/{}/fd/{}", getpid(), file.as_raw_fd()).into();
    report.namespaces = namespaces.as_ref().map(|files| files.each_ref().map(for_owner));
    let logins =
        policy.agent_home.as_ref().map(|it| logins::Logins::lend(it, &policy.folders)).transpose()?;
    Ok((launcher, report, Confinement { guard, logins, _scratch: scratch, _namespaces: namespaces }))
}

/// One attempt to confine a launcher.
struct Attempt<'a> {
    policy: &'a Policy,
    repositories: &'a Repositories,
    scratch: &'a Scratch,
    level: Level,
    /// The version of Landlock's interface.
    landlock: u8,
    witness: Option<&'a UnixStream>,
    has_covers: bool,
}

impl Attempt<'_> {
    fn start(&self) -> io::Result<(Launcher, Report, Option<[File; 2]>)> {
        let is_full = self.level == Level::Full;
        let fork = || if is_full { namespaces::fork(self.policy.network) } else { process::fork() };
        let quota = Quota::new(self.policy.limits);
        let launcher =
            Launcher::start(fork, |supervisor| self.prepare_launcher(supervisor, quota), Some(quota))?;
        if is_full {
            namespaces::map_users(launcher.pid).context("mapping the user into a namespace")?;
        }
        // Before it closes itself to other processes.
        let namespaces = is_full.then(|| namespaces::open(launcher.pid)).transpose()?;
        send(&launcher.socket, &(), &[])?;
        let (answer, mut listener) = receive::<Result<Report, String>>(&launcher.socket)?;
        let report = answer.map_err(io::Error::other)?;
        if let Some(listener) = listener.pop() {
            broker::start(listener, report.clone(), self.witness)?;
        }
        Ok((launcher, report, namespaces))
    }

    fn prepare_launcher(&self, supervisor: &UnixStream, quota: Quota) -> io::Result<()> {
        receive::<()>(supervisor)?;
        quota.impose(self.level);
        match self.confine_this_process() {
            Ok((report, listener)) => {
                send(supervisor, &Ok::<_, String>(report), &Vec::from_iter(listener.iter().map(AsFd::as_fd)))
            }
            Err(error) => send(supervisor, &Err::<Report, _>(error.to_string()), &[]).and(Err(error)),
        }
    }

    fn confine_this_process(&self) -> io::Result<(Report, Option<OwnedFd>)> {
        let Self { policy, level, landlock, .. } = *self;
        if level == Level::Full {
            mounts::detach().context("mounting in a user namespace")?;
        }
        let overlay = (level == Level::Full).then_some(mounts::overlay as _);
        let inputs = Inputs { policy, scratch: self.scratch, overlay };
        let mut plan = plan::make(&inputs, self.repositories)?;
        covers::show_tracked(&mut plan, &inputs)?;
        system_paths::add(&mut plan, &inputs)?;
        let covers = self.scratch.folder("covers")?;
        let temporary = self.scratch.temporary()?;
        if level == Level::Full {
            mounts::enter(&plan, &self.scratch.folder("root")?)?;
            if !plan.network {
                namespaces::raise_loopback().context("starting the loopback interface")?;
            }
        }
        for (name, value) in &plan.env {
            // SAFETY: the launcher has one thread.
            unsafe { std::env::set_var(name, value) };
        }
        rustix::thread::set_no_new_privs(true)?;
        // The first Landlock forbids every move between folders. The mounts hold without it.
        if level == Level::Basic || landlock > 1 {
            ruleset::enforce(&plan, level, landlock).context("enforcing Landlock")?;
        }
        drop_capabilities().context("dropping capabilities")?;
        // Commands share the launcher's Landlock domain, and must not trace it or its keepers.
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        // Only now, when the links that an earlier command left there lead nowhere that it could not go.
        if let Some(agent_home) = &policy.agent_home {
            agent_home::enter(&plan, agent_home).context("preparing the home folder")?;
        }
        // Last, since nobody answers the calls that it stops until this process has reported.
        let witnessed = self.witness.is_some();
        let stops_opens = level == Level::Basic && self.has_covers;
        let filter = Filter { level, landlock, network: plan.network, witnessed, stops_opens };
        let (sockets, listener) = filter.install().context("installing seccomp")?;
        let sources = plan.rules.iter().filter(|_| level == Level::Full);
        let sources = sources.filter_map(|(path, rule)| Some((path.clone(), rule.source.clone()?))).collect();
        let replaced = Replaced { sources, layered: plan.layered };
        let mut paths: BTreeMap<_, _> =
            plan.rules.into_iter().map(|(path, rule)| (path, rule.access)).collect();
        // Placeholders do not count.
        for denied in &policy.denied {
            paths.entry(denied.clone()).and_modify(|access| *access = Access::Hidden);
        }
        let is_witnessed = witnessed && listener.is_some();
        let report = Report {
            level,
            unix_sockets: sockets != Sockets::Refused,
            is_witnessed,
            temporary: Some(temporary),
            paths,
            replaced,
            covers,
            stops_opens: stops_opens && is_witnessed,
            ..Report::unconfined()
        };
        Ok((report, listener))
    }
}

/// Root keeps what it takes to work on files that another user owns. No `exec` brings back the rest.
fn drop_capabilities() -> io::Result<()> {
    let on_files = CapabilitySet::CHOWN | CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER;
    let wanted = if geteuid().is_root() { on_files } else { CapabilitySet::empty() };
    let kept = rustix::thread::capabilities(None)?.permitted & wanted;
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    Ok(rustix::thread::set_capabilities(None, sets)?)
}

pub fn can_confine() -> bool {
    ruleset::version().is_ok()
}

pub fn own_executable() -> PathBuf {
    "/proc/self/exe".into()
}

pub fn adopt_orphans() -> io::Result<()> {
    // A name of its own, so that `killall -9 tenon` leaves it to clean up.
    rustix::thread::set_name(c"sandbox")?;
    Ok(rustix::process::set_child_subreaper(Some(getpid()))?)
}

/// Asks for a `SIGCHLD` when the parent dies.
pub fn wake_when_orphaned() -> io::Result<()> {
    Ok(rustix::process::set_parent_process_death_signal(Some(Signal::CHILD))?)
}

pub fn children_by_parent() -> HashMap<Pid, Vec<Pid>> {
    let mut children = HashMap::<_, Vec<_>>::new();
    for (pid, family) in processes() {
        children.entry(family.parent).or_default().push(pid);
    }
    children
}

struct Family {
    parent: Pid,
    group: i32,
}

impl Family {
    fn of(pid: Pid) -> Option<Self> {
        let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The name before the last parenthesis can hold any bytes.
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        let mut numbers = str::from_utf8(after_name).ok()?.split_whitespace().skip(1).map(str::parse::<i32>);
        Some(Self { parent: Pid::from_raw(numbers.next()?.ok()?)?, group: numbers.next()?.ok()? })
    }
}

fn processes() -> impl Iterator<Item = (Pid, Family)> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    pids.filter_map(|pid| Some((pid, Family::of(pid)?)))
}

/// A path that leads to what is open, whatever has been renamed since.
fn path_of(file: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// The result of a raw system call.
fn checked(result: impl Into<i64>) -> io::Result<i64> {
    Some(result.into()).filter(|&result| result >= 0).ok_or_else(io::Error::last_os_error)
}
