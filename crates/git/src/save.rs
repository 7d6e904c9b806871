//! From a worktree's files to commits.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};

use tenon_types::{CommitId, Fault};

use crate::disk::{self, os};
use crate::error::{At, Result, code, is_id, listed};
use crate::files::{Files, Paths};
use crate::import::CommitFiles;
use crate::locked::{DRAFT, Incoming, LockedWorktree, MoveState};
use crate::run::{joined, lossy};
use crate::walk::WorktreeFiles;
use crate::{Withheld, WithheldReason};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SavedCommit {
    pub commit: CommitId,
    pub is_new: bool,
    /// Paths of the concluded merge that still hold conflict markers. They are committed all the same.
    pub conflicted: Vec<String>,
    /// Changes that stay on disk only.
    pub withheld: Withheld,
}

/// The files on disk, with submodules as ordinary folders.
pub(crate) struct DiskFiles {
    pub files: Files,
    /// Those with names that Git refuses.
    pub refused: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SnapshotScope {
    Tracked,
    /// With the new files that a commit would take.
    All,
    /// With the work that it would leave out, too.
    Rescue,
}

impl LockedWorktree<'_> {
    pub fn save(&mut self, message: &str) -> Result<SavedCommit> {
        let head = self.ready()?;
        self.end_interrupted_aside()?;
        let tracked = self.draft_index(head.len() / 2)?;
        let edited = self.release_edited_lockfiles(&tracked)?;
        let found = self.walk(&tracked)?;
        let left_out = [
            (edited.iter().map(lossy).collect(), WithheldReason::MadeBySetup),
            (self.stage(DRAFT, &tracked, &found)?, WithheldReason::RefusedName),
            (self.unstage_filtered(self.shown(&head), &found)?, WithheldReason::Filtered),
        ];
        let mut tree = self.git_on(DRAFT).run("write-tree").text()?;
        let last_tree = self.tree_id(&head)?;
        let mut withheld = Withheld::new();
        if tree != last_tree {
            withheld = self.unstage_secrets(self.shown(&head), &tree)?;
        }
        if !withheld.is_empty() {
            tree = self.git_on(DRAFT).run("write-tree").text()?;
        }
        if tracked.values().any(|entry| entry.is_submodule()) {
            withheld.extend(self.settle_submodules(self.shown(&head), &tree)?);
            tree = self.git_on(DRAFT).run("write-tree").text()?;
        }
        if !found.kept.is_empty() {
            let aside = self.aside()?;
            for path in &found.kept {
                withheld.insert(lossy(path), self.why_kept(path, &aside)?);
            }
        }
        for (paths, reason) in left_out {
            withheld.extend(paths.into_iter().map(|path| (path, reason.clone())));
        }
        let state = Some(&self.state).filter(|state| state.head == head).cloned().unwrap_or_default();
        let mut parents = vec![head.as_str()];
        if let Some(Incoming::Merge(other)) = &state.other {
            parents.push(other);
        }
        let conflicted = self.with_markers(&state.conflicts)?;
        let is_new = parents.len() > 1 || last_tree != tree;
        let commit = self.adopt_draft(|| {
            if is_new { self.git().commit(&tree, &parents, message) } else { Ok(head.clone()) }
        })?;
        if is_new {
            self.keep_tree_id(&commit, &tree)?;
            self.repo.set_ref(&self.lock, &self.branch, &commit, Some(&head))?;
        }
        if state.other.is_some() || !state.conflicts.is_empty() {
            self.set_state(MoveState::default())?;
        }
        Ok(SavedCommit { commit: CommitId::new(commit), is_new, conflicted, withheld })
    }

    /// Makes an index that lists `tracked` show what was found, and gives the paths that Git refused.
    pub fn stage(&self, index: &str, tracked: &Files, found: &WorktreeFiles) -> Result<Vec<String>> {
        let gone = tracked.iter().filter(|(path, _)| !found.tracked.contains(*path));
        self.git_on(index).set_entries(gone.map(|(path, entry)| (path, 0, &*entry.id)))?;
        let is_file = |path: &&Vec<u8>| {
            !tracked[*path].is_submodule()
                || !fs::symlink_metadata(self.path.join(os(path))).is_ok_and(|data| data.is_dir())
        };
        let paths = joined(found.tracked.iter().filter(is_file).chain(&found.untracked));
        let readable = [self.path, &*self.repo.dir].into_iter().chain(self.repo.lfs_filter());
        let git = self.git_on(index).config("core.safecrlf=false").reading_only(readable);
        let output =
            git.run("update-index --add --remove --replace -z --stdin").input(paths).output()?.success()?;
        self.unstage_unstable(index, tracked)?;
        let refused = output.errors.lines().filter_map(|line| line.strip_prefix("Ignoring path "));
        Ok(refused.map(Into::into).collect())
    }

    /// Hashes what is on disk into an index of its own. `base` has the `content` that counts as tracked.
    pub fn snapshot(&self, base: &str, content: &CommitFiles, scope: SnapshotScope) -> Result<DiskFiles> {
        let mut found = self.walk(&content.files)?;
        match scope {
            SnapshotScope::Tracked => found.untracked.clear(),
            SnapshotScope::All => {}
            SnapshotScope::Rescue => {
                found.untracked.append(&mut found.kept);
                found.untracked.extend(self.edited_since_setup(&content.files)?);
            }
        }
        // The main index knows which files need no reading. Git replaces an index, so a link is a copy.
        let index = self.admin.join("files");
        if content.submodules.is_empty() {
            disk::erase(&index)?;
            // Without it, Git only reads more.
            let _ = fs::hard_link(self.admin.join("index"), &index);
        }
        let tree = if content.submodules.is_empty() { base.into() } else { self.tree_of(&content.files)? };
        self.git_on("files").run("read-tree --reset -i").arg(tree).done()?;
        let refused = self.stage("files", &content.files, &found)?;
        Ok(DiskFiles { files: self.git_on("files").index_files()?, refused })
    }

    /// Loads the files into an emptied private index.
    pub fn load(&self, files: &Files) -> Result<()> {
        self.scratch()?;
        self.git_in_scratch().set_entries(files.iter().map(|(path, entry)| (path, entry.mode, &*entry.id)))
    }

    pub fn tree_of(&self, files: &Files) -> Result<String> {
        self.load(files)?;
        self.git_in_scratch().run("write-tree").text()
    }

    fn with_markers(&self, paths: &Paths) -> Result<Vec<String>> {
        let mut marked = Vec::new();
        for path in paths {
            if disk::open_file(self.path, path)?.map_or(Ok(false), has_marker).at(os(path))? {
                marked.push(lossy(path));
            }
        }
        Ok(marked)
    }

    pub fn rescue(&mut self, name: &str) -> Result<Option<String>> {
        if !self.is_folder() || self.is_removing() || self.is_empty()? {
            return Ok(None);
        }
        self.refuse_foreign()?;
        self.scratch()?;
        let head = self.git().resolve(&self.branch)?;
        let base = match &head {
            Some(head) => self.resume_move(head).map(|()| self.shown(head).to_owned())?,
            None => self.tree_of(&Files::new())?,
        };
        let content = self.repo.content(&base)?;
        let mut now = self.snapshot(&base, &content, SnapshotScope::Rescue)?;
        if !now.refused.is_empty() {
            let message = format!("Git cannot hold {} in {:?}", listed(&now.refused), self.path);
            return Err(Fault::new(code::UNSAVED_WORK, message).hint("Rename or delete them, and try again."));
        }
        // Without a sandbox an agent can leave commits on a detached head, which nothing else keeps.
        let detached = disk::read(&self.admin.join("HEAD"))?.map(|bytes| lossy(bytes.trim_ascii()));
        let detached = detached.filter(|id| is_id(id) && Some(id) != head.as_ref());
        if now.files == content.files && detached.is_none() {
            return Ok(None);
        }
        self.mask_secrets(&base, &content.files, &mut now.files)?;
        let parents: Vec<_> = head.iter().chain(&detached).map(String::as_str).collect();
        let commit = self.git().commit(&self.tree_of(&now.files)?, &parents, "Rescue unsaved work")?;
        let name = format!("{name}-{}", tenon_types::text::head(&commit, 12));
        self.repo.set_ref(&self.lock, &name, &commit, None)?;
        Ok(Some(name))
    }
}

fn has_marker(file: File) -> io::Result<bool> {
    let mut reader = BufReader::new(file);
    let mut start = Vec::new();
    while reader.by_ref().take(7).read_until(b'\n', &mut start)? > 0 {
        if matches!(&start[..], b"<<<<<<<" | b">>>>>>>") {
            return Ok(true);
        }
        if !start.ends_with(b"\n") {
            reader.skip_until(b'\n')?;
        }
        start.clear();
    }
    Ok(false)
}
