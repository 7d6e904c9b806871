//! The folder that holds a sandbox's temporary files and caches.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::Context;

/// Removed when dropped, which the supervisor does after the last command has died.
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn new() -> io::Result<Self> {
        let make = |parent: &Path| {
            let mut builder = tempfile::Builder::new();
            builder
                .prefix("tenon-")
                .permissions(Permissions::from_mode(0o700))
                .tempdir_in(parent.canonicalize()?)
        };
        let folder = make(&std::env::temp_dir()).or_else(|_| make("/tmp".as_ref()));
        Ok(Self(folder.context("making a temporary folder")?.keep()))
    }

    /// The commands' `$TMPDIR`.
    pub fn temporary(&self) -> io::Result<PathBuf> {
        self.folder("tmp")
    }

    pub fn folder(&self, name: impl AsRef<Path>) -> io::Result<PathBuf> {
        let path = self.0.join(name);
        fs::create_dir_all(&path).context(path.display())?;
        Ok(path)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if fs::remove_dir_all(&self.0).is_ok() {
            return;
        }
        // Go's module cache and the overlays leave folders that are not writable.
        let mut folders = vec![self.0.clone()];
        while let Some(folder) = folders.pop() {
            let _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
            let entries = folder.read_dir().into_iter().flatten().flatten();
            folders.extend(
                entries
                    .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                    .map(|entry| entry.path()),
            );
        }
        let _ = fs::remove_dir_all(&self.0);
    }
}
