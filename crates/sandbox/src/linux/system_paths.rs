//! Adds to a plan the paths that only Linux has, and those that its mounts call for.

use std::io;
use std::path::{Path, PathBuf};

use crate::Access;
use crate::plan::{Inputs, Plan, Rule};

const DEVICES: &[&str] = &["/dev/full", "/dev/null", "/dev/random", "/dev/tty", "/dev/urandom", "/dev/zero"];
const DEVICE_LINKS: &[(&str, &str)] = &[
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/ptmx", "pts/ptmx"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
];

pub fn add(plan: &mut Plan, inputs: &Inputs) -> io::Result<()> {
    plan.set("/proc".as_ref(), Access::Read);
    for device in DEVICES.iter().map(Path::new).filter(|device| device.exists()) {
        plan.set(device, Access::Write);
    }
    if inputs.can_mount() {
        pin_the_ways_to_hidden_paths(plan, &inputs.policy.denied);
        add_mounts(plan, &inputs.scratch.temporary()?)?;
    }
    Ok(())
}

/// What only a file system of its own can give.
fn add_mounts(plan: &mut Plan, temporary: &Path) -> io::Result<()> {
    ["/dev/pts", "/dev/shm"].iter().for_each(|path| plan.set(path.as_ref(), Access::Write));
    plan.links.extend(DEVICE_LINKS.iter().map(|(link, target)| (link.into(), target.into())));
    let shared = Path::new("/tmp");
    // Landlock's rule for a writable `/tmp` would also open what is only to be listed below it.
    if plan.access(shared) != Access::Hidden
        || plan.below(shared).any(|(_, rule)| rule.access == Access::List)
    {
        return Ok(());
    }
    // The way to a project under `/tmp` is read-only, so that no write beside it seems to work.
    let ways: Vec<PathBuf> =
        plan.below(shared).map(|(path, _)| path.components().take(3).collect()).collect();
    for way in ways.iter().filter(|way| way.is_dir()) {
        let rule = plan.rules.entry(way.clone()).or_insert(Rule { access: Access::Hidden, source: None });
        if rule.access == Access::Hidden {
            std::fs::create_dir_all(temporary.join(way.file_name().unwrap_or_default()))?;
        }
    }
    plan.replace(shared, Access::Write, temporary.into());
    Ok(())
}

/// A mount point cannot be renamed. Else a hidden path could be moved to where the next sandbox
/// shows it, and another file be put in its place.
fn pin_the_ways_to_hidden_paths(plan: &mut Plan, denied: &[PathBuf]) {
    // Denied files lie among the sources, where a mount would make `git mv` fail.
    let hidden =
        plan.rules.iter().filter(|(path, rule)| rule.access == Access::Hidden && !denied.contains(path));
    let hidden = hidden.flat_map(|(path, _)| path.ancestors().skip(1));
    let is_loose = |way: &&Path| plan.access(way) == Access::Write && plan.is_in_project(way);
    for way in hidden.filter(is_loose).map(Path::to_owned).collect::<Vec<_>>() {
        plan.set(&way, Access::Write);
    }
}
