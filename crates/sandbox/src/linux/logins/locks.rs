//! Takes the locks that the user's own sessions take, in the user's folder. Where they take none, Tenon has its own.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::renewal::{is_busy, open_lock};
use crate::{Locks, Login};

/// A folder that has not been touched for so long was left by a process that died.
const STALE: Duration = Duration::from_secs(60);

/// A lock, held until it is dropped.
pub enum Held {
    File(#[expect(dead_code, reason = "closing it unlocks it")] File),
    Folder(PathBuf),
    /// Nobody can take it, as in a read-only folder.
    Nothing,
}

/// Each function gives `None` while another process has the lock.
impl Held {
    pub fn for_renewal(login: &Login) -> Option<Vec<Self>> {
        Some(match &login.locks {
            Locks::None | Locks::File { .. } => {
                vec![Self::lock(open_lock(&login.file.source).ok())?]
            }
            Locks::Folders { first, second, .. } => {
                vec![Self::folder(&first.source)?, Self::folder(&second.source)?]
            }
        })
    }

    pub fn for_writing(login: &Login) -> Option<Self> {
        match &login.locks {
            Locks::None => Self::lock(File::open(login.file.source.with_file_name("")).ok()),
            Locks::File { write } => Self::lock(
                File::options().write(true).create(true).truncate(false).mode(0o600).open(write).ok(),
            ),
            Locks::Folders { write, .. } => Self::folder(write),
        }
    }

    fn lock(file: Option<File>) -> Option<Self> {
        file.map_or(Some(Self::Nothing), |file| (!is_busy(file.try_lock())).then(|| Self::File(file)))
    }

    fn folder(path: &Path) -> Option<Self> {
        let age = || path.metadata().ok()?.modified().ok()?.elapsed().ok();
        if age() > Some(STALE) {
            let _ = fs::remove_dir(path);
        }
        match fs::create_dir(path) {
            Ok(()) => Some(Self::Folder(path.into())),
            Err(error) => (error.kind() != ErrorKind::AlreadyExists).then_some(Self::Nothing),
        }
    }

    /// Shows that its holder lives.
    pub fn touch(&self) {
        if let Self::Folder(path) = self {
            let _ = File::open(path).and_then(|folder| folder.set_modified(SystemTime::now()));
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if let Self::Folder(path) = self {
            let _ = fs::remove_dir(path);
        }
    }
}
