//! From commits to a worktree's files: advancing, resetting, and finishing a move after a kill.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::disk::{self, os, parents, split};
use crate::error::{At, Result};
use crate::files::{Files, Paths, differing, folders};
use crate::import::Content;
use crate::locked::{Incoming, LockedWorktree, MoveState, Progress};
use crate::run::{joined, lossy};
use crate::save::Scope;

/// Changes whenever a file is written or replaced.
type Stamp = Option<(u64, u64, i64, i64)>;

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
            self.set_state(MoveState {
                tree: head.clone(),
                head,
                files: Progress::Arriving,
                ..MoveState::default()
            })?;
            self.register()?;
        }
        self.refuse_foreign()?;
        let is_new = self.state.files == Progress::Arriving;
        self.settle(&self.head()?)?;
        Ok(is_new)
    }

    pub fn advance(&mut self, old: &str, new: &str) -> Result<bool> {
        if self.ready()? != old || self.unfinished(old).is_some() {
            return Ok(false);
        }
        let conflicts = if self.state.head == old { self.state.conflicts.clone() } else { Paths::new() };
        Ok(self
            .go(old, MoveState { head: new.into(), tree: new.into(), conflicts, ..MoveState::default() })?
            .is_empty())
    }

    pub fn unfinished(&self, head: &str) -> Option<&Incoming> {
        self.state.other.as_ref().filter(|_| self.state.head == head)
    }

    /// Moves branch and files from `head` to a state, unless unsaved files are in the way, which it gives.
    pub fn go(&mut self, head: &str, state: MoveState) -> Result<Vec<String>> {
        let (from, to) = (self.repo.content(head)?, self.repo.content(&state.tree)?);
        let changed = differing(&from.files, &to.files);
        let seen = changed.iter().map(|path| (&path[..], self.stamp(path))).collect();
        let now = self.snapshot(head, &from, Scope::All)?.files;
        let (unsaved, folders) = (differing(&from.files, &now), folders(&changed));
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
        self.set_state(MoveState { files: Progress::Leaving(head.into()), ..state })?;
        if target != head {
            self.repo.set_ref(&self.lock, &self.branch, &target, Some(head))?;
        }
        if self.place(&changed.difference(&unsaved).cloned().collect(), &to.files, &seen)? {
            self.arrive(&from, &to)?;
        } else {
            self.settle(&target)?;
        }
        Ok(blocking)
    }

    fn stamp(&self, path: &[u8]) -> Stamp {
        let data = self.path.join(os(path)).symlink_metadata().ok().filter(|data| !data.is_dir())?;
        Some((data.ino(), data.size(), data.ctime(), data.ctime_nsec()))
    }

    /// Finishes a move that was interrupted. Each file is then the old one, the new one, or an edit of
    /// either, so a merge of the disk with the target keeps both the move and the edits.
    pub fn settle(&mut self, head: &str) -> Result<()> {
        let base = match self.state.files.clone() {
            Progress::InPlace => return Ok(()),
            _ if self.state.head != head => return self.set_state(MoveState::default()),
            Progress::Arriving => self.tree_of(&Files::new())?,
            Progress::Leaving(base) => base,
        };
        let (from, to) = (self.repo.content(&base)?, self.repo.content(&self.state.tree)?);
        let now = self.snapshot(&base, &from, Scope::All)?.files;
        let mut wanted = to.files.clone();
        if self.state.files == Progress::Arriving {
            wanted.extend(now.clone());
        } else {
            let trees = [self.tree_of(&from.files)?, self.tree_of(&now)?, self.tree_of(&to.files)?];
            let (tree, conflicts) = self.combine(&[&trees[0]], &trees[1], &trees[2], "--no-renames")?;
            wanted = self.git().tree_files(&tree)?;
            self.state.conflicts.extend(conflicts);
        }
        self.place(&differing(&now, &wanted), &wanted, &BTreeMap::new())?;
        self.arrive(&from, &to)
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
        let now = self.snapshot(&base, &from, Scope::Tracked)?.files;
        let files = Progress::Leaving(self.tree_of(&now)?);
        self.set_state(MoveState {
            head: commit.into(),
            tree: commit.into(),
            files,
            ..MoveState::default()
        })?;
        self.repo.set_ref(&self.lock, &self.branch, commit, None)?;
        self.place(&differing(&now, &to.files), &to.files, &BTreeMap::new())?;
        // Only now do the commit's own rules say what is ignored. An untracked `.gitignore` hides more.
        loop {
            let found = self.walk(&to.files)?;
            let doomed: Paths = found.untracked.into_iter().chain(found.litter).collect();
            self.place(&doomed, &Files::new(), &BTreeMap::new())?;
            if !doomed.iter().any(|path| split(path).1 == b".gitignore") {
                let (top, aside) = (self.top()?, self.aside()?);
                for folder in found.folders.iter().rev().filter(|folder| !aside.contains(*folder)) {
                    top.prune(&folder[..folder.len() - 1]);
                }
                return self.arrive(&from, &to);
            }
        }
    }

    /// Makes these paths on disk what they are in `files`. Each file is at all times the old or the new one.
    /// Stops, with false, at a file that was written since it was `seen`.
    fn place(&self, paths: &Paths, files: &Files, seen: &BTreeMap<&[u8], Stamp>) -> Result<bool> {
        let is_edited = |path: &[u8]| seen.get(path).is_some_and(|seen| *seen != self.stamp(path));
        let (written, removed): (Vec<_>, Vec<_>) = paths.iter().partition(|path| files.contains_key(*path));
        let (top, scratch) = (self.top()?, self.admin.join("scratch/files"));
        let sync_each = paths.len() <= SYNC_EACH;
        if !written.is_empty() {
            self.load(files)?;
            self.git_in_scratch()
                .run("checkout-index -z --stdin")
                .input(joined(written.iter().copied()))
                .done()?;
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
    fn arrive(&mut self, from: &Content, to: &Content) -> Result<()> {
        let top = self.top()?;
        from.submodules.difference(&to.submodules).for_each(|path| _ = top.prune(path));
        for path in &to.submodules {
            if top.is_free(path).at(os(path))? {
                top.make(path).at(self.path.join(os(path)))?;
            }
        }
        self.git_on("index").run("read-tree --reset -i").arg(&self.state.tree).done()?;
        if self.state.files == Progress::Arriving {
            // The index learns the files' times, so that neither `save` nor the agent's Git reads them all.
            let tracked = self.git_on("index").index_files()?;
            let mut found = self.walk(&tracked)?;
            found.untracked.clear();
            self.stage("index", &tracked, &found)?;
        }
        self.tree_id(&self.state.head)?;
        disk::erase(&self.admin.join("scratch"))?;
        self.set_state(MoveState { files: Progress::InPlace, ..self.state.clone() })
    }
}
