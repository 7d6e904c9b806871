//! Reaches files in a lodging without following a link: the supervisor can read and write what commands must not.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};

use crate::platform::{checked, path_of};

const FOLDER: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
const F_SETSIG: libc::c_int = 10;

pub struct Home(OwnedFd);

/// A name in a folder that is held open.
pub struct Entry {
    _folder: OwnedFd,
    pub path: PathBuf,
}

impl Home {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(rustix::fs::open(path, FOLDER, Mode::empty())?))
    }

    pub fn entry(&self, place: impl AsRef<Path>) -> io::Result<Entry> {
        let place = place.as_ref();
        let above = Path::new(".").join(place.parent().unwrap_or(place));
        let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::BENEATH;
        let folder = rustix::fs::openat2(&self.0, above, FOLDER, Mode::empty(), resolve)?;
        Ok(Entry { path: path_of(&folder).join(place.file_name().unwrap_or_default()), _folder: folder })
    }

    /// Opens a regular file, which is made if it is missing. It takes the place of a link or a pipe.
    pub fn file(&self, place: impl AsRef<Path>) -> io::Result<File> {
        let entry = self.entry(place)?;
        if entry.path.symlink_metadata().is_ok_and(|present| !present.is_file()) {
            std::fs::remove_file(&entry.path)?;
        }
        options().create(true).mode(0o600).open(&entry.path)
    }

    pub fn remove(&self, place: impl AsRef<Path>) {
        let _ = self.entry(place).and_then(|entry| std::fs::remove_file(&entry.path));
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
        let file = options().open(&home.entry(place).ok()?.path).ok()?;
        // The usual signal for a waiting process would end this one.
        control(&file, F_SETSIG, libc::SIGURG).ok()?;
        match control(&file, libc::F_SETLEASE, libc::F_WRLCK) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
            answer => Some(Self { file, is_granted: answer.is_ok() }),
        }
    }

    /// Whether another process has tried to open the file.
    pub fn is_wanted(&self) -> bool {
        self.is_granted
            && control(&self.file, libc::F_GETLEASE, 0).is_ok_and(|kind| kind != i64::from(libc::F_WRLCK))
    }

    /// Whether another file has been put in its place.
    pub fn is_void(&self) -> bool {
        rustix::fs::fstat(&self.file).is_ok_and(|file| file.st_nlink == 0)
    }
}

fn control(file: &File, command: libc::c_int, number: libc::c_int) -> io::Result<i64> {
    // SAFETY: these commands take a number, and touch no memory.
    checked(unsafe { libc::fcntl(file.as_raw_fd(), command, number) })
}
