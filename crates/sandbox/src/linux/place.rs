//! Naming a file so that no link which a command puts on the way can lead elsewhere.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};

use super::call::PIN;
use super::path_of;

/// A name in an open folder.
pub struct Place {
    folder: OwnedFd,
    name: OsString,
}

impl Place {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::open_in(rustix::fs::open("/", PIN, Mode::empty())?, path)
    }

    /// As a process sees it that has this root.
    pub fn open_in(root: impl AsFd, path: &Path) -> io::Result<Self> {
        let (above, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::NotFound)?;
        let plainly = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
        let folder = rustix::fs::openat2(root, above, PIN | OFlags::DIRECTORY, Mode::empty(), plainly)?;
        Ok(Self { folder, name: name.into() })
    }

    /// It holds while this value lives.
    pub fn path(&self) -> PathBuf {
        path_of(&self.folder).join(&self.name)
    }
}
