//! Turns a plan into Landlock rules.

use std::io;
use std::path::Path;

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetStatus, Scope,
};
use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags};

use super::checked;
use crate::plan::Plan;
use crate::{Access, Level};

/// The first versions that confine truncation, signals with abstract sockets, and named sockets.
pub const TRUNCATION: u8 = 3;
pub const SCOPES: u8 = 6;
pub const NAMED_SOCKETS: u8 = 9;

/// The version of the kernel's Landlock, as far as it is used here.
pub fn version() -> io::Result<u8> {
    const ASK_VERSION: u32 = 1;
    // SAFETY: with this flag the call reads no memory.
    let version =
        checked(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, ASK_VERSION) })?;
    Ok(version.min(NAMED_SOCKETS.into()) as u8)
}

pub fn enforce(plan: &Plan, level: Level, version: u8) -> io::Result<()> {
    let abi = ABI::from(i32::from(version));
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(abi));
    if version >= SCOPES {
        ruleset = ruleset.and_then(|ruleset| ruleset.scope(Scope::from_all(abi)));
    }
    let created = ruleset.and_then(Ruleset::create).map_err(io::Error::other)?;
    let mut rules = Rules { created, plan, abi, carves: level == Level::Basic };
    if level == Level::Full {
        rules.add("/".as_ref(), AccessFs::ReadDir.into())?;
    }
    for (path, rule) in &plan.rules {
        let rights = match rule.access {
            Access::Hidden => continue,
            Access::List => AccessFs::ReadDir.into(),
            Access::Read => AccessFs::from_read(abi),
            Access::Write => AccessFs::from_all(abi) & !(AccessFs::MakeChar | AccessFs::MakeBlock),
        };
        rules.allow(path, rights)?;
    }
    plan.tracked.iter().try_for_each(|file| rules.add(file, AccessFs::ReadFile | AccessFs::Execute))?;
    match rules.created.restrict_self().map_err(io::Error::other)?.ruleset {
        RulesetStatus::FullyEnforced => Ok(()),
        status => Err(io::Error::other(format!("the rules are {status:?}"))),
    }
}

struct Rules<'a> {
    created: RulesetCreated,
    plan: &'a Plan,
    abi: ABI,
    /// No mounts cover the hidden paths.
    carves: bool,
}

impl Rules<'_> {
    /// A rule holds for all below its path. So above a hidden path, each neighbour gets its own.
    fn allow(&mut self, path: &Path, rights: BitFlags<AccessFs>) -> io::Result<()> {
        if !(self.carves && self.plan.below(path).any(|(_, rule)| rule.access == Access::Hidden)) {
            return self.add(path, rights);
        }
        self.add(path, AccessFs::ReadDir.into())?;
        let entries = path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        entries
            .filter(|entry| !self.plan.rules.contains_key(entry))
            .try_for_each(|entry| self.allow(&entry, rights))
    }

    /// Passes over links, and what the user cannot reach either.
    fn add(&mut self, path: &Path, mut rights: BitFlags<AccessFs>) -> io::Result<()> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let Ok(file) = rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) else {
            return Ok(());
        };
        if !FileType::from_raw_mode(rustix::fs::fstat(&file)?.st_mode).is_dir() {
            rights &= AccessFs::from_file(self.abi);
        } else if !rights.contains(AccessFs::ReadDir) {
            return Ok(());
        }
        if !rights.is_empty() {
            (&mut self.created).add_rule(PathBeneath::new(file, rights)).map_err(io::Error::other)?;
        }
        Ok(())
    }
}
