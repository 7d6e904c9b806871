//! Keeping one sandbox from using up the machine's processes or memory.
//!
//! Keepers measure what the sandbox uses, which works at every level and needs no cgroup that Tenon may
//! change. A fork loop is faster than they are, so the kernel also holds it a little above the limit.
//! Memory has no such second line: `RLIMIT_DATA` and `RLIMIT_AS` count what is only reserved, and sanitizers
//! and virtual machines reserve terabytes.

use std::fs;
use std::path::Path;

use rustix::process::{Pid, Resource, Rlimit, getpid, getrlimit, getuid, setrlimit};

use super::children_by_parent;
use crate::helper::process::below;
use crate::{Level, Limits};

const MOST_PROCESSES: u64 = 16_384;
/// Once the kernel has given out this id, it gives no lower one again.
const RESERVED_PIDS: u64 = 300;
/// Before this release of Linux, `pid_max` is the whole machine's.
const OWN_PID_MAX: [u32; 2] = [6, 14];

/// An amount of each resource. As in the kernel's limits, a thread counts as a process.
#[derive(Clone, Copy)]
pub struct Quota {
    processes: u64,
    bytes: u64,
}

impl Quota {
    /// What is not given is a share of what the system lets Tenon have.
    pub(super) fn new(limits: Limits) -> Self {
        let processes = || {
            let kernel = ["pid_max", "threads-max"].map(|name| number(format!("/proc/sys/kernel/{name}")));
            let all =
                kernel.into_iter().chain([getrlimit(Resource::Nproc).current, of_cgroups("pids", "max")]);
            all.flatten().map(|most| most / 2).fold(MOST_PROCESSES, u64::min)
        };
        let bytes = || {
            let cgroups = ["max", "limit_in_bytes"].map(|file| of_cgroups("memory", file));
            let all = cgroups.into_iter().chain([bytes_in("/proc/meminfo", &["MemTotal"])]);
            all.flatten().map(|most| most / 4 * 3).fold(u64::MAX, u64::min)
        };
        Self {
            processes: limits.processes.unwrap_or_else(processes),
            bytes: limits.memory_mib.map_or_else(bytes, |mib| mib.saturating_mul(1 << 20)),
        }
    }

    /// Called in the launcher, while it still has its capabilities. What the system refuses is left to the keepers.
    pub(super) fn impose(self, level: Level) {
        // The room above the limit is for the keepers themselves.
        let most = self.processes.saturating_add(self.processes / 8 + 8);
        let inherited = getrlimit(Resource::Nproc).current;
        let allowed = match level {
            // It counts within the user namespace.
            Level::Full => Some(inherited.map_or(most, |inherited| inherited.min(most))),
            // It counts all of the user's processes, so it can only keep some free for Tenon and Git.
            Level::Basic | Level::Off => inherited.map(|inherited| inherited - inherited / 8),
        };
        let _ = setrlimit(Resource::Nproc, Rlimit { current: allowed, maximum: allowed });
        // That limit does not bind root, so its namespace gets only so many ids.
        if getuid().is_root()
            && level == Level::Full
            && getpid().is_init()
            && kernel_release() >= OWN_PID_MAX.into()
        {
            let _ = fs::write("/proc/sys/kernel/pid_max", RESERVED_PIDS.saturating_add(most).to_string())
                .and_then(|()| fs::write("/proc/sys/kernel/ns_last_pid", RESERVED_PIDS.to_string()));
        }
    }

    /// Called in a keeper. If the sandbox is over a limit and this keeper's command has the most of it, this
    /// says which.
    pub fn excess(self, launcher: Pid) -> Option<String> {
        if !self.is_reached_by_machine() {
            return None;
        }
        let mut children = children_by_parent();
        let keepers = children.remove(&launcher)?;
        let commands: Vec<_> =
            keepers.into_iter().map(|keeper| (keeper, below(keeper, &mut children))).collect();
        let is_to_blame = |limit: u64, measure: fn(Pid) -> Option<u64>| {
            let uses =
                commands.iter().map(|(keeper, all)| (all.iter().copied().filter_map(measure).sum(), *keeper));
            let uses: Vec<(u64, Pid)> = uses.collect();
            uses.iter().map(|(used, _)| used).sum::<u64>() > limit
                && uses.iter().max_by_key(|(used, _)| used).is_some_and(|(_, keeper)| *keeper == getpid())
        };
        if is_to_blame(self.processes, threads) {
            Some(format!("{} processes and threads (sandbox.maxProcesses)", self.processes))
        } else if is_to_blame(self.bytes, resident) && is_to_blame(self.bytes, proportional) {
            Some(format!("{} MiB of memory (sandbox.maxMemoryMiB)", self.bytes >> 20))
        } else {
            None
        }
    }

    /// Two reads, which nearly always save a look at every process.
    fn is_reached_by_machine(self) -> bool {
        let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
        let processes = load.split([' ', '/']).nth(4).and_then(|all| all.parse::<u64>().ok());
        let [total, free] = ["MemTotal", "MemFree"].map(|field| bytes_in("/proc/meminfo", &[field]));
        let cached = bytes_in("/proc/meminfo", &["Active(file)", "Inactive(file)"]).unwrap_or(0);
        let used = total.zip(free).map(|(total, free)| total.saturating_sub(free + cached));
        processes.is_none_or(|all| all > self.processes) || used.is_none_or(|used| used > self.bytes)
    }
}

fn threads(pid: Pid) -> Option<u64> {
    sum_in(format!("/proc/{pid}/status"), &["Threads"])
}

/// The memory that the kernel cannot drop. What processes share is in the figure of each.
fn resident(pid: Pid) -> Option<u64> {
    bytes_in(format!("/proc/{pid}/status"), &["RssAnon", "RssShmem"])
}

/// The same, with what is shared divided among its users. It takes a walk of the page tables.
fn proportional(pid: Pid) -> Option<u64> {
    bytes_in(format!("/proc/{pid}/smaps_rollup"), &["Pss_Anon", "Pss_Shmem"]).or_else(|| resident(pid))
}

fn bytes_in(file: impl AsRef<Path>, fields: &[&str]) -> Option<u64> {
    sum_in(file, fields).map(|kib| kib << 10)
}

/// The sum of some lines of the form `Field: 12 kB`.
fn sum_in(file: impl AsRef<Path>, fields: &[&str]) -> Option<u64> {
    // A process's name is in there too, and can be any bytes.
    let text = String::from_utf8_lossy(&fs::read(file).ok()?).into_owned();
    let lines =
        text.lines().filter_map(|line| line.split_once(':')).filter(|(field, _)| fields.contains(field));
    lines.filter_map(|(_, value)| value.split_whitespace().next()?.parse().ok()).reduce(u64::saturating_add)
}

fn number(file: impl AsRef<Path>) -> Option<u64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

/// The lowest of one limit over this process's cgroup and those above it, in either version of them.
fn of_cgroups(controller: &str, limit: &str) -> Option<u64> {
    let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
    let groups = memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let groups = groups.filter(|(hierarchy, _)| ["", controller].contains(hierarchy));
    let files = groups.flat_map(|(hierarchy, group)| {
        let file =
            move |group: &Path| format!("/sys/fs/cgroup/{hierarchy}{}/{controller}.{limit}", group.display());
        Path::new(group).ancestors().map(file)
    });
    files.filter_map(number).min()
}

fn kernel_release() -> Vec<u32> {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    release.split(['.', '-']).map_while(|part| part.parse().ok()).collect()
}
