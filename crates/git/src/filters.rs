//! Files that attributes give another form on disk than in a commit.
//!
//! No filter of the user's, such as git-crypt, runs here. A worktree shows such a file as it is stored. A new
//! version would be committed without the filter, so it is left out. Git LFS is [Tenon's own work](crate::lfs).

use std::collections::BTreeSet;

use crate::disk::{self, split};
use crate::error::Result;
use crate::files::{Files, Paths, TreeEntry};
use crate::locked::{DRAFT, LockedWorktree};
use crate::repo::FILTERS;
use crate::run::{fields, joined, lossy};
use crate::walk::{WorktreeFiles, names_filter};

/// The list of a worktree's [`unstable`] files.
const UNSTABLE: &str = "unstable";

/// Says that a file which is checked out from one blob is hashed as another.
fn unstable(path: &[u8], stored: &TreeEntry, hashed: &TreeEntry) -> Vec<u8> {
    [stored.id.as_bytes(), hashed.id.as_bytes(), path].concat()
}

impl LockedWorktree<'_> {
    /// Notes which drafts in the private folder Git would take for changed, such as those committed with
    /// CRLF before an attribute called them text.
    pub fn note_unstable(&self, files: &Files, drafts: &[&Vec<u8>]) -> Result<()> {
        if !files.keys().any(|path| split(path).1 == b".gitattributes") {
            return Ok(());
        }
        let git = self.repo.filtering_lfs(self.git_in_scratch()).config("core.safecrlf=false");
        git.run("update-index --info-only -z --stdin").input(joined(drafts.iter().copied())).done()?;
        let hashed = self.git_in_scratch().index_files()?;
        let notes = hashed.iter().filter_map(|(path, hashed)| {
            let stored = files.get(path).filter(|stored| stored.id != hashed.id)?;
            Some(unstable(path, stored, hashed))
        });
        self.add_to_list(UNSTABLE, notes)
    }

    /// Takes back from the index the changes to such files that nobody made.
    pub fn unstage_unstable(&self, index: &str, before: &Files) -> Result<()> {
        let Some(notes) = self.list(UNSTABLE)? else { return Ok(()) };
        let now = self.git_on(index).index_files()?;
        self.git_on(index).set_entries(now.iter().filter_map(|(path, hashed)| {
            let stored = before.get(path).filter(|stored| notes.contains(&unstable(path, stored, hashed)))?;
            Some((path, hashed.mode, &*stored.id))
        }))
    }

    fn repo_file(&self, name: &str) -> Result<Vec<u8>> {
        disk::read(&self.repo.dir.join(name)).map(Option::unwrap_or_default)
    }

    pub fn may_have_filters(&self, found: &WorktreeFiles) -> Result<bool> {
        let outer = [self.repo_file("info/attributes")?, self.repo_file("info/global-attributes")?];
        Ok(found.has_filters || outer.iter().any(|attributes| names_filter(attributes)))
    }

    /// Those of the paths whose filter does not run here.
    pub fn filtered<'p>(&self, index: &str, paths: impl IntoIterator<Item = &'p Vec<u8>>) -> Result<Paths> {
        let answers = self.git_on(index).run("check-attr -z --stdin filter").input(joined(paths)).bytes()?;
        let answers = answers.split(|&byte| byte == 0).collect::<Vec<_>>();
        let filters = self.repo_file(FILTERS)?;
        let mut filters: BTreeSet<_> = fields(&filters).collect();
        if self.repo.lfs_filter().is_some() {
            filters.remove(&b"lfs"[..]);
        }
        let named = answers.chunks_exact(3).filter(|answer| filters.contains(answer[2]));
        Ok(named.map(|answer| answer[0].into()).collect())
    }

    /// Puts the draft index back to `base` for each such file with new content, and gives their paths.
    pub fn unstage_filtered(&self, base: &str, found: &WorktreeFiles) -> Result<Vec<String>> {
        if !self.may_have_filters(found)? {
            return Ok(Vec::new());
        }
        let before = self.git().tree_files(base)?;
        let mut new = self.git_on(DRAFT).index_files()?;
        new.retain(|path, entry| entry.is_plain() && before.get(path).is_none_or(|old| old.id != entry.id));
        // A stored file may be moved or copied.
        let ids: BTreeSet<_> = new.values().map(|entry| entry.id.clone()).collect();
        let twins = before.iter().filter(|(_, entry)| ids.contains(&entry.id));
        let named = self.filtered(DRAFT, new.keys().chain(twins.clone().map(|(path, _)| path)))?;
        let stored: BTreeSet<_> =
            twins.filter(|(path, _)| named.contains(&path[..])).map(|(_, old)| &old.id).collect();
        new.retain(|path, entry| named.contains(&path[..]) && !stored.contains(&entry.id));
        self.git_on(DRAFT).set_entries(new.iter().map(|(path, entry)| match before.get(path) {
            Some(old) => (path, old.mode, &*old.id),
            None => (path, 0, &*entry.id),
        }))?;
        Ok(new.keys().map(lossy).collect())
    }
}
