//! The old versions of large files, which lie in a folder beside the database. A hard link or a reflink
//! saves one in no time and no space; a copy is the last resort.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tenon_types::TurnId;
use tenon_types::log::OrWarn;

use super::node::Version;
use super::private_file;
use crate::file_lock::FileLock;
use crate::files::place::{FileLocation, SAFELY, open_file};

/// A command waits for the copy.
const LARGEST_COPY: u64 = 2 << 30;
/// Beyond this, the files of the oldest turns go.
const MOST_BYTES: u64 = 10 << 30;

#[derive(Clone)]
pub(super) struct LargeFiles(pub PathBuf);

/// What is about to happen to a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fate {
    Overwritten,
    /// It loses its name.
    Unlinked,
    /// It gets another name or mode, and so needs no copy.
    Stays,
}

impl LargeFiles {
    fn path(&self, Version { inode, size, written }: Version) -> PathBuf {
        self.0.join(format!("{inode}-{size}-{written}"))
    }

    /// The saved file, unless a write through another of its names has spoilt it.
    fn find(&self, version: Version) -> Option<Version> {
        let saved = rustix::fs::lstat(self.path(version)).ok().map(|stat| Version::of(&stat));
        saved.filter(|saved| saved.is_like(version))
    }

    pub fn has(&self, version: Version) -> bool {
        self.find(version).is_some()
    }

    /// Whether the saved file is the very one.
    pub fn is_linked(&self, version: Version) -> bool {
        self.find(version) == Some(version)
    }

    /// While the result lives, nothing is swept: what is saved now is in no turn's record yet.
    pub fn hold(&self) -> io::Result<FileLock> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        FileLock::shared(File::open(&self.0)?)
    }

    /// Saves the file at a place. It needs [`Self::hold`].
    pub fn keep(
        &self,
        FileLocation { dir, name }: &FileLocation,
        version: Version,
        fate: Fate,
    ) -> io::Result<()> {
        let path = self.path(version);
        let is_safe = |saved: Version| fate == Fate::Unlinked || saved.inode != version.inode;
        if fate == Fate::Stays || self.find(version).is_some_and(is_safe) {
            return Ok(());
        }
        if fate == Fate::Unlinked && rustix::fs::linkat(dir, name, CWD, &path, AtFlags::empty()).is_ok() {
            return Ok(());
        }
        let (original, _) = open_file(dir, name, OFlags::RDONLY)?;
        let draft = path.with_extension(TurnId::random().as_str());
        let save = || {
            let copy = private_file().open(&draft)?;
            let room = rustix::fs::fstatvfs(&copy).map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize))?;
            duplicate(&original, &copy, LARGEST_COPY.min(room / 2))?;
            if Version::of(&rustix::fs::fstat(&original)?) != version {
                return Err(io::Error::other("it changed while it was copied"));
            }
            fs::rename(&draft, &path)
        };
        save().inspect_err(|_| drop(fs::remove_file(&draft)))
    }

    /// Makes a saved file under a new name. One that was only linked is the very file again.
    pub fn bring_back(&self, version: Version, dir: &OwnedFd, name: &str) -> io::Result<()> {
        let path = self.path(version);
        let saved = self.find(version).ok_or(ErrorKind::InvalidData)?;
        if saved == version && rustix::fs::linkat(CWD, &path, dir, name, AtFlags::empty()).is_ok() {
            return Ok(());
        }
        let how = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | SAFELY;
        let copy = rustix::fs::openat(dir, name, how, Mode::RUSR | Mode::WUSR)?;
        duplicate(&File::open(path)?, &copy.into(), u64::MAX)
    }

    /// Gives up the saved name of a file that is back in the project, and would change with it.
    pub fn release(&self, version: Version) {
        if self.is_linked(version) {
            fs::remove_file(self.path(version)).or_warn("release a large file");
        }
    }

    /// Deletes all but what is `needed`, which gives each version with its turn, the newest first. The
    /// newest turn keeps its files whatever their size.
    pub fn sweep<E: From<io::Error>>(
        &self,
        needed: impl FnOnce() -> Result<Vec<(i64, Version)>, E>,
    ) -> Result<(), E> {
        let Ok(Some(_alone)) = File::open(&self.0).and_then(FileLock::try_exclusive) else { return Ok(()) };
        let needed = needed()?;
        let mut kept = HashSet::new();
        let mut bytes = 0_u64;
        for &(turn, version) in needed.iter().filter(|(_, version)| self.has(*version)) {
            if (bytes.saturating_add(version.size) <= MOST_BYTES || turn == needed[0].0)
                && kept.insert(self.path(version))
            {
                bytes = bytes.saturating_add(version.size);
            }
        }
        for entry in fs::read_dir(&self.0)? {
            Some(entry?.path()).filter(|path| !kept.contains(path)).map_or(Ok(()), fs::remove_file)?;
        }
        Ok(())
    }
}

/// Fills `copy` durably, and gives it the original's time. Only a reflink can be over `limit`.
pub(super) fn duplicate(mut original: &File, mut copy: &File, limit: u64) -> io::Result<()> {
    let metadata = original.metadata()?;
    if metadata.len() <= limit {
        io::copy(&mut original, &mut copy)?;
    } else {
        reflink(original, copy).map_err(|_| ErrorKind::FileTooLarge)?;
    }
    copy.set_modified(metadata.modified()?)?;
    copy.sync_all()
}

#[cfg(target_os = "linux")]
fn reflink(original: &File, copy: &File) -> io::Result<()> {
    Ok(rustix::fs::ioctl_ficlone(copy, original)?)
}

#[cfg(not(target_os = "linux"))]
fn reflink(_: &File, _: &File) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}
