//! A lock on a file or folder, among processes.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use rustix::fs::{FlockOperation, flock};

/// It is released by name when dropped, since a child between its fork and its exec shares the descriptor.
pub(crate) struct FileLock(pub Arc<File>);

impl FileLock {
    pub fn exclusive(file: File) -> io::Result<Self> {
        Self::take(file, FlockOperation::LockExclusive)
    }

    pub fn shared(file: File) -> io::Result<Self> {
        Self::take(file, FlockOperation::LockShared)
    }

    /// `None` if someone has it.
    pub fn try_exclusive(file: File) -> io::Result<Option<Self>> {
        match Self::take(file, FlockOperation::NonBlockingLockExclusive) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            taken => taken.map(Some),
        }
    }

    fn take(file: File, how: FlockOperation) -> io::Result<Self> {
        rustix::io::retry_on_intr(|| flock(&file, how))?;
        Ok(Self(file.into()))
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

#[test]
fn a_lock_ends_though_its_descriptor_is_still_shared() {
    let folder = tempfile::tempdir().unwrap();
    let open = || File::open(folder.path()).unwrap();
    let lock = FileLock::shared(open()).unwrap();
    let _childs = lock.0.try_clone().unwrap();
    assert!(FileLock::try_exclusive(open()).unwrap().is_none());
    drop(lock);
    assert!(FileLock::try_exclusive(open()).unwrap().is_some());
}
