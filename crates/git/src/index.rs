//! The index during a save. Git rewrites it with each command, so they work on a draft that is synced once.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::{io, thread};

use tenon_sandbox::IndexEntry;

use crate::disk;
use crate::error::{At, Result};
use crate::files::{Files, TreeEntry};
use crate::locked::{DRAFT, LockedWorktree};

impl LockedWorktree<'_> {
    /// Starts the draft as the worktree's index, and gives its files. An id has `id_size` bytes.
    pub fn draft_index(&self, id_size: usize) -> Result<Files> {
        let index = self.admin.join("index");
        let draft = self.admin.join(DRAFT);
        disk::erase(&draft)?;
        let Some(bytes) = disk::read(&index)? else { return Ok(Files::new()) };
        // Git replaces an index, so a link is a copy. Its time says which entries Git cannot trust.
        let copy = |_| {
            fs::write(&draft, &bytes)?;
            File::open(&draft)?.set_modified(index.metadata()?.modified()?)
        };
        fs::hard_link(&index, &draft).or_else(copy).at(&draft)?;
        // Reading it here spares each save a process. An agent without a sandbox can leave one that needs Git.
        let Some(entries) = tenon_sandbox::index_entries(&bytes, id_size) else {
            return self.git_on(DRAFT).index_files();
        };
        let file = |it: IndexEntry| {
            (it.path.as_os_str().as_bytes().into(), TreeEntry { mode: it.mode, id: it.object_id() })
        };
        Ok(entries.into_iter().map(file).collect())
    }

    /// Makes the draft the worktree's index. It is synced while the other work is done.
    pub fn adopt_draft<T>(&self, meanwhile: impl FnOnce() -> Result<T>) -> Result<T> {
        let draft = self.admin.join(DRAFT);
        let value = thread::scope(|scope| {
            let syncing = thread::Builder::new().spawn_scoped(scope, || disk::sync(&draft)).at(&draft)?;
            let value = meanwhile();
            syncing.join().map_err(|_| io::ErrorKind::Other).at(&draft)?.and(value)
        })?;
        disk::rename(&draft, &self.admin.join("index")).at(&draft)?;
        Ok(value)
    }
}
