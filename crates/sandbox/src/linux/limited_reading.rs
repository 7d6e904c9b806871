//! Starts a trusted program that an agent could mislead, by putting a link in a folder that it reads.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use landlock::{AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, path_beneath_rules};

use crate::plan::SYSTEM;

/// Starts the command so that it can read the content of no files but those in `folders`, and those that a
/// program needs to run. It is not confined otherwise, nor at all where commands cannot be.
pub fn spawn_reading(command: &mut Command, folders: &[PathBuf]) -> io::Result<Child> {
    let search = std::env::var_os("PATH").unwrap_or_default();
    // The program may be a wrapper around another of its name.
    let name = Path::new(command.get_program()).file_name().unwrap_or_default();
    let programs: Vec<_> = std::env::split_paths(&search)
        .map(|folder| folder.join(name))
        .filter(|program| program.is_file())
        .filter_map(|program| program.canonicalize().ok())
        .collect();
    let libraries = programs.iter().filter_map(|program| Some(program.parent()?.parent()?.join("lib")));
    let system = SYSTEM.iter().filter(|path| !Path::new(path).starts_with("/etc"));
    let system = system.chain(&["/etc/ld.so.cache", "/dev/null", "/dev/urandom"]).map(PathBuf::from);
    let readable = system.chain(libraries).chain(programs.iter().chain(folders).cloned());
    // Every ruleset forbids moves between folders, unless it names them.
    let rights = AccessFs::ReadFile | AccessFs::Refer;
    let ruleset = Ruleset::default()
        .handle_access(rights)
        .and_then(Ruleset::create)
        .and_then(|ruleset| ruleset.add_rules(path_beneath_rules(readable, rights)))
        .map_err(io::Error::other)?;
    // Landlock binds the calling thread and what it starts.
    let spawn = || ruleset.restrict_self().map_err(io::Error::other).and_then(|_| command.spawn());
    std::thread::scope(|scope| {
        std::thread::Builder::new()
            .spawn_scoped(scope, spawn)?
            .join()
            .unwrap_or_else(|_| Err(io::ErrorKind::Other.into()))
    })
}
