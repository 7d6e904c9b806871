//! From commits to a worktree's files: advancing, resetting, and finishing a move after a kill.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::disk::{self, os, parents, split};
use crate::error::{At, Result};
use crate::files::{Files, Paths, differing, folders};
use crate::import::CommitFiles;
use crate::locked::{FilesState, Incoming, LockedWorktree, MoveState};
use crate::run::{joined, lossy};
use crate::save::SnapshotScope;

/// Changes whenever a file is written or replaced.
pub(crate) type FileStamp = Option<(u64, u64, i64, i64)>;

/// Above this many files, one sync of everything is quicker than one of each.
const SYNC_EACH: usize = 2000;

impl LockedWorktree<'_> {
    pub fn ensure(&mut self, start: &str) -> Result<bool> {
        if self.is_removing() {
            self.erase()?;
        }
        if !self.path.is_symlink() {
            fs::create_dir_all(self.path).at(self.path)?;
        }
        if !self.is_folder() {
            return Err(self.mismatch("is a link"));
        }
        if self.is_empty()? {
            let head = self.git().resolve(&self.branch)?;
            if head.is_none() {
                self.repo.set_ref(&self.lock, &self.branch, start, Some(""))?;
            }
            let head = head.unwrap_or_else(|| start.into());
            disk::erase(&self.admin)?;
            self.scratch()?;
            self.set_state(MoveState::to(&head, FilesState::Arriving))?;
            self.register()?;
        }
        self.refuse_foreign()?;
        let is_new = self.state.files == FilesState::Arriving;
        self.resume_move(&self.head()?)?;
        Ok(is_new)
    }

    pub fn advance(&mut self, old: &str, new: &str) -> Result<bool> {
        if self.ready()? != old || self.unfinished(old).is_some() {
            return Ok(false);
        }
        let conflicts = if self.state.head == old { self.state.conflicts.clone() } else { Paths::new() };
        Ok(self.move_to(old, MoveState { conflicts, ..MoveState::to(new, FilesState::InPlace) })?.is_empty())
    }

    pub fn unfinished(&self, head: &str) -> Option<&Incoming> {
        self.state.other.as_ref().filter(|_| self.state.head == head)
    }

    /// Moves branch and files from `head` to a state, unless unsaved files are in the way, which it gives.
    pub fn move_to(&mut self, head: &str, state: MoveState) -> Result<Vec<String>> {
        let from = self.repo.content(head)?;
        let to = self.repo.content(&state.tree)?;
        let changed = differing(&from.files, &to.files);
        let seen = changed.iter().map(|path| (&path[..], self.stamp(path))).collect();
        let now = self.snapshot(head, &from, SnapshotScope::All)?.files;
        let unsaved = differing(&from.files, &now);
        let folders = folders(&changed);
        let in_the_way = |path: &&Vec<u8>| {
            now.get(*path) != to.files.get(*path)
                && (changed.contains(*path)
                    || folders.contains(&path[..])
                    || parents(path).any(|parent| to.files.contains_key(parent) && changed.contains(parent)))
        };
        let blocking: Vec<_> = unsaved.iter().filter(in_the_way).map(lossy).collect();
        if !blocking.is_empty() {
            return Ok(blocking);
        }
        let target = state.head.clone();
        self.set_state(MoveState { files: FilesState::Leaving(head.into()), ..state })?;
        if target != head {
            self.repo.set_ref(&self.lock, &self.branch, &target, Some(head))?;
        }
        if self.place(&changed.difference(&unsaved).cloned().collect(), &to.files, &seen)? {
            self.finish_move(&from, &to)?;
        } else {
            self.resume_move(&target)?;
        }
        Ok(blocking)
    }

    fn stamp(&self, path: &[u8]) -> FileStamp {
        let data = self.path.join(os(path)).symlink_metadata().ok().filter(|data| !data.is_dir())?;
        Some((data.ino(), data.size(), data.ctime(), data.ctime_nsec()))
    }

    /// Finishes a move that was interrupted. Each file is then the old one, the new one, or an edit of
    /// either, so a merge of the disk with the target keeps both the move and the edits.
    pub fn resume_move(&mut self, head: &str) -> Result<()> {
        let base = match self.state.files.clone() {
            FilesState::InPlace => return Ok(()),
            _ if self.state.head != head => return self.set_state(MoveState::default()),
            FilesState::Arriving => self.tree_of(&Files::new())?,
            FilesState::Leaving(base) => base,
        };
        let from = self.repo.content(&base)?;
        let to = self.repo.content(&self.state.tree)?;
        let now = self.snapshot(&base, &from, SnapshotScope::All)?.files;
        let mut wanted = to.files.clone();
        if self.state.files == FilesState::Arriving {
            wanted.extend(now.clone());
        } else {
            let trees = [self.tree_of(&from.files)?, self.tree_of(&now)?, self.tree_of(&to.files)?];
            let (tree, conflicts) = self.combine(&[&trees[0]], &trees[1], &trees[2], "--no-renames")?;
            wanted = self.git().tree_files(&tree)?;
            self.state.conflicts.extend(conflicts);
        }
        self.place(&differing(&now, &wanted), &wanted, &BTreeMap::new())?;
        self.finish_move(&from, &to)
    }

    pub fn reset(&mut self, commit: &str) -> Result<()> {
        let to = self.repo.content(commit)?;
        self.refuse_foreign()?;
        if !self.is_folder() {
            disk::erase(self.path)?;
        }
        if !self.is_folder() || self.is_removing() {
            self.ensure(commit)?;
        }
        self.register()?;
        let head = self.git().resolve(&self.branch)?;
        let base = head.as_deref().map_or(commit, |head| self.shown(head)).to_owned();
        let from = self.repo.content(&base)?;
        let now = self.snapshot(&base, &from, SnapshotScope::Tracked)?.files;
        self.set_state(MoveState::to(commit, FilesState::Leaving(self.tree_of(&now)?)))?;
        self.repo.set_ref(&self.lock, &self.branch, commit, None)?;
        self.place(&differing(&now, &to.files), &to.files, &BTreeMap::new())?;
        // Only now do the commit's own rules say what is ignored. An untracked `.gitignore` hides more.
        loop {
            let found = self.walk(&to.files)?;
            let doomed: Paths = found.untracked.into_iter().chain(found.litter).collect();
            self.place(&doomed, &Files::new(), &BTreeMap::new())?;
            if !doomed.iter().any(|path| split(path).1 == b".gitignore") {
                let top = self.top()?;
                let aside = self.aside()?;
                for folder in found.folders.iter().rev().filter(|folder| !aside.contains(*folder)) {
                    top.prune(&folder[..folder.len() - 1]);
                }
                self.forget_edits_since_setup()?;
                return self.finish_move(&from, &to);
            }
        }
    }

    /// Makes these paths on disk what they are in `files`. Each file is at all times the old or the new one.
    /// Stops, with false, at a file that was written since it was `seen`.
    pub fn place(&self, paths: &Paths, files: &Files, seen: &BTreeMap<&[u8], FileStamp>) -> Result<bool> {
        let is_edited = |path: &[u8]| seen.get(path).is_some_and(|seen| *seen != self.stamp(path));
        let (written, removed): (Vec<_>, Vec<_>) = paths.iter().partition(|path| files.contains_key(*path));
        let top = self.top()?;
        let scratch = self.admin.join("scratch/files");
        let sync_each = paths.len() <= SYNC_EACH;
        if !written.is_empty() {
            self.load(files)?;
            let paths = joined(written.iter().copied());
            let git = self.repo.filtering_lfs(self.git_in_scratch());
            git.run("checkout-index -z --stdin").input(paths).done()?;
            self.note_unstable(files, &written)?;
            if sync_each {
                let drafts = written.iter().map(|path| scratch.join(os(path)));
                drafts.filter(|draft| !draft.is_symlink()).try_for_each(|draft| disk::sync(&draft))?;
            } else {
                rustix::fs::sync();
            }
        }
        for path in removed {
            if is_edited(path) {
                return Ok(false);
            }
            let (folder, name) = split(path);
            let erased =
                top.find(folder).and_then(|folder| folder.map_or(Ok(()), |folder| folder.erase(name)));
            erased.at(self.path.join(os(path)))?;
            parents(path).rev().all(|parent| top.prune(parent));
        }
        for path in written {
            if is_edited(path) {
                return Ok(false);
            }
            let (folder, name) = split(path);
            let put = top.make(folder).and_then(|folder| folder.put(&scratch.join(os(path)), name));
            put.at(self.path.join(os(path)))?;
        }
        if !sync_each {
            rustix::fs::sync();
            return Ok(true);
        }
        for path in folders(paths).into_iter().chain([&[][..]]) {
            top.find(path).and_then(|folder| folder.map_or(Ok(()), |folder| folder.sync())).at(self.path)?;
        }
        Ok(true)
    }

    /// Ends a move whose files are in place.
    fn finish_move(&mut self, from: &CommitFiles, to: &CommitFiles) -> Result<()> {
        let top = self.top()?;
        for path in from.submodules.keys().filter(|path| !to.submodules.contains_key(*path)) {
            top.prune(path);
        }
        for path in to.submodules.keys() {
            if top.is_free(path).at(os(path))? {
                top.make(path).at(self.path.join(os(path)))?;
            }
        }
        self.git_on("index").run("read-tree --reset -i").arg(&self.state.tree).done()?;
        if self.state.files == FilesState::Arriving {
            // The index learns the files' times, so that neither `save` nor the agent's Git reads them all.
            let tracked = self.git_on("index").index_files()?;
            let mut found = self.walk(&tracked)?;
            found.untracked.clear();
            self.stage("index", &tracked, &found)?;
        }
        self.tree_id(&self.state.head)?;
        disk::erase(&self.admin.join("scratch"))?;
        self.set_state(MoveState { files: FilesState::InPlace, ..self.state.clone() })
    }
}
