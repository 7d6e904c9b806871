//! The Controller's limit on open files, and how much work fits in it.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tenon_types::log::OrWarn;

const WANTED: u64 = 65_536;
/// For the store, the sockets and their clients. An idle Controller has 16.
const RESERVE: u64 = 40;
/// An agent with a running command has about half of these. The rest is for Git and further commands.
const PER_JOB: u64 = 16;

pub(crate) fn raise_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(WANTED).min(WANTED);
    let current = current.map(|current| current.max(wanted));
    setrlimit(Resource::Nofile, Rlimit { current, maximum }).or_warn("raise the limit on open files");
}

/// How many jobs can run at once.
pub(crate) fn room() -> usize {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(WANTED);
    (limit.saturating_sub(RESERVE) / PER_JOB) as usize
}
