//! Looking at files that a command may have made, or that may be missing.

use std::fs::Metadata;
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

/// The real path. Most that are asked for are missing, which one call tells sooner than a call for each part.
pub fn existing(path: &Path) -> Option<PathBuf> {
    path.exists().then(|| path.canonicalize().ok())?
}

/// The content of a regular file of at most `limit` bytes. It never waits for a pipe.
pub fn read(path: &Path, limit: u64) -> Option<Vec<u8>> {
    let file = std::fs::File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW)
        .open(path)
        .ok()?;
    let size = file.metadata().ok().filter(|metadata| metadata.is_file() && metadata.len() <= limit)?.len();
    let mut bytes = Vec::with_capacity(size as usize + 1);
    file.take(limit).read_to_end(&mut bytes).ok().map(|_| bytes)
}

/// A file, whatever its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
    /// A new file can get the number of one that has just been removed.
    born: Option<SystemTime>,
}

/// What differs once a file or a folder's list of names has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub id: FileId,
    size: u64,
    changed: (i64, i64),
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        let id = FileId { device: metadata.dev(), inode: metadata.ino(), born: metadata.created().ok() };
        Self { id, size: metadata.len(), changed: (metadata.ctime(), metadata.ctime_nsec()) }
    }

    pub fn at(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().as_ref().map(Self::of)
    }

    /// Whether it is old enough that the next change gets another time, on any file system.
    pub fn is_settled(&self) -> bool {
        UNIX_EPOCH.elapsed().is_ok_and(|now| now.as_secs().abs_diff(self.changed.0.unsigned_abs()) > 2)
    }
}
