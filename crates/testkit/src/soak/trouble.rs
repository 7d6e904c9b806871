//! What can be wrong with the place where Tenon keeps its state, and how a user mends it.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rusqlite::Connection;
use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

use super::gate::Point;
use super::ledger::entries;
use super::process::Process;
use crate::world::World;

/// A disk that takes more than this is not one that was made for a trial.
const LARGEST_DISK: usize = 64 << 20;
const PAGE: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// The world's file system is filled up, so it must be a small one of its own.
    FullDisk,
    /// No write to a file succeeds, by a limit on their size. That needs no privilege.
    NoWrites,
    ReadOnlyHome,
    /// Another program holds the database's write lock.
    Locked,
    /// The database's first page is overwritten.
    DamagedHeader,
    /// Each page but the first is.
    DamagedPages,
}

/// A trouble that has begun.
pub enum Present {
    Ballast(PathBuf),
    Limit(Vec<Process>),
    ReadOnly(PathBuf),
    Lock(Connection),
    Damage { file: PathBuf, backup: Vec<u8>, damaged: Vec<u8> },
}

impl Trouble {
    /// Of a job's failpoints, those at which it can begin.
    pub fn points(self, mut all: Vec<Point>) -> Vec<Point> {
        if self.needs_restart() || self == Self::Locked {
            // By then there is a store, and the process that waits is not in a transaction.
            all.retain(|point| point.name.starts_with("store.commit:"));
        }
        all
    }

    /// Whether only a process that starts afterwards meets it, since one that runs has its files open.
    pub(super) fn needs_restart(self) -> bool {
        matches!(self, Self::ReadOnlyHome | Self::DamagedHeader | Self::DamagedPages)
    }

    /// An error must have one of the first as its cause, and one of the second as the next step.
    pub(super) fn words(self) -> [&'static [&'static str]; 2] {
        const MEND: &[&str] = &["free space", "Check the disk", "Mend the cause", "Remove the cause"];
        match self {
            Self::FullDisk => [&["No space left", "disk is full"], MEND],
            Self::NoWrites => [&["File too large", "disk I/O error"], MEND],
            Self::ReadOnlyHome => [&["Permission denied", "readonly"], &["permissions"]],
            Self::Locked => [&["locked by another process"], &["Close or resume that process"]],
            Self::DamagedHeader | Self::DamagedPages => [&["is damaged"], &["backup"]],
        }
    }

    pub(super) fn begin(self, world: &World) -> Present {
        let file = world.state.join("tenon.db");
        match self {
            Self::FullDisk => Present::Ballast(world.folder.path().join("ballast")),
            Self::NoWrites => Present::Limit(Vec::new()),
            Self::ReadOnlyHome => {
                set_modes(&world.home, &|mode| mode & !0o222);
                Present::ReadOnly(world.home.clone())
            }
            Self::Locked => {
                let db = Connection::open(file).unwrap();
                db.execute_batch("BEGIN IMMEDIATE").unwrap();
                Present::Lock(db)
            }
            Self::DamagedHeader | Self::DamagedPages => {
                // The write-ahead log would hide the damage of any page that it has.
                Connection::open(&file).unwrap().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
                let backup = fs::read(&file).unwrap();
                let spoilt = if self == Self::DamagedHeader { 0..PAGE } else { PAGE..backup.len() };
                let open = File::options().write(true).open(&file).unwrap();
                open.write_all_at(&vec![0x5a; spoilt.len()], spoilt.start as u64).unwrap();
                Present::Damage { damaged: fs::read(&file).unwrap(), file, backup }
            }
        }
    }
}

impl Present {
    /// Sees to it that a process at a failpoint has the trouble, also if space was freed or it is new.
    pub fn meet(&mut self, process: &Process) {
        match self {
            Self::Ballast(path) => {
                let Ok(mut ballast) = File::options().append(true).create(true).open(path) else { return };
                let is_full = (0..LARGEST_DISK / PAGE).any(|_| ballast.write_all(&[0; PAGE]).is_err());
                assert!(is_full, "the disk is too large to be filled");
            }
            Self::Limit(limited) if limited.iter().all(|known| known.id != process.id) => {
                limit_files(process, Some(0));
                limited.extend(Process::find(process.id.as_raw_pid()));
            }
            _ => {}
        }
    }

    pub fn mend(self) {
        match self {
            Self::Ballast(path) => fs::remove_file(path).unwrap(),
            Self::Limit(limited) => {
                for process in limited.iter().filter(|process| process.is_alive()) {
                    let all = getrlimit(Resource::Fsize).current;
                    limit_files(process, all);
                    process.descendants().iter().for_each(|heir| limit_files(heir, all));
                }
            }
            Self::ReadOnly(home) => set_modes(&home, &|mode| mode | 0o200),
            Self::Lock(db) => drop(db),
            Self::Damage { file, backup, damaged } => {
                assert!(fs::read(&file).unwrap() == damaged, "the damaged database was written to");
                fs::write(&file, backup).unwrap();
                let _ = fs::remove_file(file.with_extension("db-wal"));
            }
        }
    }
}

/// It may have ended meanwhile.
fn limit_files(process: &Process, bytes: Option<u64>) {
    let _ =
        prlimit(Some(process.id), Resource::Fsize, Rlimit { current: bytes, ..getrlimit(Resource::Fsize) });
}

fn set_modes(path: &Path, change: &impl Fn(u32) -> u32) {
    let Ok(metadata) = path.symlink_metadata() else { return };
    if !metadata.is_symlink() {
        entries(path).for_each(|inner| set_modes(&inner, change));
        let _ = fs::set_permissions(path, PermissionsExt::from_mode(change(metadata.permissions().mode())));
    }
}
