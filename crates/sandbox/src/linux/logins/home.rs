//! Reaches files in an agent's home without following a link: the supervisor can read and write what commands must not.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

use crate::platform::lease;
use crate::platform::place::Place;

const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

pub struct Home(OwnedFd);

impl Home {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(path, FOLDER, Mode::empty())?))
    }

    pub fn entry(&self, place: impl AsRef<Path>) -> io::Result<Place> {
        Place::open_in(&self.0, &Path::new("/").join(place))
    }

    /// Opens a regular file, which is made if it is missing. It takes the place of a link or a pipe.
    pub fn file(&self, place: impl AsRef<Path>) -> io::Result<File> {
        let entry = self.entry(place)?;
        if entry.path().symlink_metadata().is_ok_and(|present| !present.is_file()) {
            std::fs::remove_file(entry.path())?;
        }
        options().create(true).mode(0o600).open(entry.path())
    }

    pub fn remove(&self, place: impl AsRef<Path>) {
        let _ = self.entry(place).and_then(|entry| std::fs::remove_file(entry.path()));
    }
}

fn options() -> OpenOptions {
    File::options().read(true).write(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).clone()
}

/// A file that no other process has open. One that opens it waits until this is dropped, or for 45 seconds.
pub struct Lease {
    pub file: File,
    /// Some file systems have no leases.
    is_granted: bool,
}

impl Lease {
    /// `None` while the file is missing or open elsewhere.
    pub fn take(home: &Home, place: &Path) -> Option<Self> {
        let file = options().open(home.entry(place).ok()?.path()).ok()?;
        match lease::set(&file, libc::F_WRLCK) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
            answer => Some(Self { file, is_granted: answer.is_ok() }),
        }
    }

    /// Whether another process has tried to open the file.
    pub fn is_wanted(&self) -> bool {
        self.is_granted && lease::is_broken(&self.file)
    }

    /// Whether another file has been put in its place.
    pub fn is_void(&self) -> bool {
        rustix::fs::fstat(&self.file).is_ok_and(|file| file.st_nlink == 0)
    }
}
