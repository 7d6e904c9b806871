//! The files that an agent has written with a file tool. They are its work, whatever they look like.

use std::fs::File;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::disk::{self, parents};
use crate::error::{At, Result};
use crate::files::{Files, Paths};
use crate::generated::is_lockfile;
use crate::locked::LockedWorktree;
use crate::run::lossy;
use crate::walk::WorktreeFiles;
use crate::{WithheldReason, Worktree};

/// The list of them. It only grows, and may have a path twice.
pub(crate) const WRITTEN: &str = "written";
const GITMODULES_LIMIT: u64 = 1 << 20;

impl Worktree {
    /// From now on, a save commits the file at this path from the top, or names it.
    pub async fn note_written(&self, path: &Path) -> Result<()> {
        let field = [path.as_os_str().as_bytes(), b"\0"].concat();
        self.with_lock_at_once(move |locked| {
            let list = locked.admin.join(WRITTEN);
            File::options().append(true).create(true).open(&list).at(&list)?.write_all(&field).at(&list)
        })
        .await
    }

    /// Why a save would leave out such a file, as far as its path tells. It looks only at the folders above it.
    pub async fn why_withheld(&self, path: &Path) -> Result<Option<WithheldReason>> {
        let path = path.as_os_str().as_bytes().to_vec();
        self.with_lock_at_once(move |locked| {
            let reason = locked.why_withheld(&path)?;
            if reason.is_some() {
                // Nothing else may show that the file is work.
                disk::sync(&locked.admin.join(WRITTEN))?;
            }
            Ok(reason)
        })
        .await
    }
}

impl LockedWorktree<'_> {
    /// Those that a walk has found ignored or set aside. The edits to a setup's sources have a list of their own.
    pub fn written_but_ignored(&self, found: &WorktreeFiles) -> Result<Paths> {
        let mut written = self.list(WRITTEN)?.unwrap_or_default();
        written.retain(|path| {
            parents(path).chain([&path[..]]).any(|part| found.ignored.contains(part))
                && !found.untracked.contains(path)
                && disk::open_file(self.path, path).is_ok_and(|file| file.is_some())
        });
        if !written.is_empty() {
            let made = self.made()?;
            written.retain(|path| !made.contains_key(path));
        }
        Ok(written)
    }

    fn why_withheld(&self, path: &[u8]) -> Result<Option<WithheldReason>> {
        // Most files are settled without the index, which may be large.
        let found = self.walk_to(Some(path), &Files::new())?;
        if !found.ignored.is_empty() || self.may_be_in_submodule(path)? {
            let tracked = self.draft_index(self.head()?.len() / 2)?;
            if parents(path).any(|folder| tracked.get(folder).is_some_and(|entry| entry.is_submodule())) {
                return Ok(Some(WithheldReason::InSubmodule { command: None }));
            }
            if !tracked.contains_key(path) && !is_lockfile(path) && self.made()?.contains_key(path) {
                return Ok(Some(WithheldReason::MadeBySetup));
            }
            if self.walk_to(Some(path), &tracked)?.kept.contains(path) {
                return self.why_kept(path, &self.aside()?).map(Some);
            }
        }
        if self.may_have_filters(&found)? && !self.filtered("index", [&path.to_vec()])?.is_empty() {
            return Ok(Some(WithheldReason::Filtered));
        }
        Ok(None)
    }

    fn may_be_in_submodule(&self, path: &[u8]) -> Result<bool> {
        let Some(first) = parents(path).next() else { return Ok(false) };
        let modules = self.top()?.read(b".gitmodules", GITMODULES_LIMIT).at(self.path)?;
        Ok(modules.is_some_and(|modules| lossy(modules).contains(&lossy(first))))
    }
}
