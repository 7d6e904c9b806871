//! Owning a session, by a lock that dies with the process.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tenon_types::layout;

use crate::open::private_file;

#[derive(Debug)]
pub(crate) struct Ownership {
    path: PathBuf,
    _file: File,
}

impl Ownership {
    /// `None` if another owner has the session.
    pub fn take(dir: &Path, number: i64) -> io::Result<Option<Self>> {
        let folder = dir.join(layout::SESSION_LOCKS);
        layout::create_private_folder(&folder)?;
        let path = folder.join(number.to_string());
        loop {
            let file = private_file().open(&path)?;
            if acquired(file.try_lock())? {
                // The last owner removes its file, and may have done so since this one was opened.
                let inode = file.metadata()?.ino();
                if fs::metadata(&path).is_ok_and(|current| current.ino() == inode) {
                    return Ok(Some(Self { path, _file: file }));
                }
            } else if !acquired(file.try_lock_shared())? {
                return Ok(None);
            }
            // Otherwise it was held only by `is_taken`, for an instant.
            drop(file);
            std::thread::yield_now();
        }
    }

    /// The numbers of the sessions that have an owner.
    pub fn taken(dir: &Path) -> impl Iterator<Item = i64> {
        let files = fs::read_dir(dir.join(layout::SESSION_LOCKS)).into_iter().flatten().flatten();
        files
            .filter_map(|file| file.file_name().to_str()?.parse().ok())
            .filter(|&number| Self::is_taken(dir, number))
    }

    pub fn is_taken(dir: &Path, number: i64) -> bool {
        let file = File::open(dir.join(layout::SESSION_LOCKS).join(number.to_string()));
        file.is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}

impl Drop for Ownership {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

fn acquired(attempt: Result<(), TryLockError>) -> io::Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
