//! A worktree under its lock: its records, and its link to the repository.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tenon_types::{Digest, Fault, text};

use crate::disk::{self, Folder};
use crate::error::{At, Result, code, is_id, reference};
use crate::files::{Files, Paths};
use crate::ignored;
use crate::repo::Repo;
use crate::run::{Git, fields, joined, lossy};
use crate::walk::{WorktreeFiles, walk};

/// The index that a save works on.
pub(crate) const DRAFT: &str = "draft";
const STATE: &str = "state";
const LAST_TREE: &str = "last-tree";
/// Marks a worktree whose work is rescued and whose files are going.
const REMOVING: &str = "removing";

pub(crate) struct LockedWorktree<'a> {
    pub repo: &'a Repo,
    pub path: &'a Path,
    /// The branch's full ref.
    pub branch: String,
    /// Git's folder for this worktree, inside the repository, where agents cannot write.
    pub admin: PathBuf,
    pub lock: File,
    pub state: MoveState,
}

/// What is under way. It is recorded before the branch moves, and holds only while the branch is at `head`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct MoveState {
    pub head: String,
    /// The commit, or the tree of an unfinished merge, that the files should show.
    pub tree: String,
    pub files: FilesState,
    /// What an unfinished merge brings in.
    pub other: Option<Incoming>,
    pub conflicts: Paths,
}

impl MoveState {
    /// A move of both branch and files to a commit.
    pub fn to(commit: &str, files: FilesState) -> Self {
        Self { head: commit.into(), tree: commit.into(), files, ..Self::default() }
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum FilesState {
    #[default]
    InPlace,
    Arriving,
    Leaving(String),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Incoming {
    Merge(String),
    /// A commit whose change is shown, and which becomes no parent.
    #[serde(alias = "Revert")]
    Change(String),
}

impl<'a> LockedWorktree<'a> {
    pub fn take(repo: &'a Repo, path: &'a Path, branch: &str) -> Result<Self> {
        let digest = Digest::of(disk::resolved(path).as_os_str().as_bytes());
        let name = text::head(digest.as_str(), 20);
        let branch = reference("heads", branch)?;
        let lock = repo.lock(name)?;
        let admin = repo.dir.canonicalize().at(&repo.dir)?.join("worktrees").join(name);
        // Every Git that worked here has ended, or it would hold the lock.
        for stale in ["index.lock", "draft.lock", "files.lock", "scratch"] {
            disk::erase(&admin.join(stale))?;
        }
        let state = admin.join(STATE);
        let state = disk::read(&state)?.map(|bytes| serde_json::from_slice(&bytes).at(&state)).transpose()?;
        Ok(Self { repo, path, branch, admin, lock, state: state.unwrap_or_default() })
    }

    /// For objects and refs.
    pub fn git(&self) -> Git<'_> {
        self.repo.git().holding(&self.lock)
    }

    /// For an index of the worktree's files. Only after a walk, which clears away what Git would wait on.
    pub fn git_on(&self, index: &str) -> Git<'_> {
        let git = self.git().work_tree(self.path).index(&self.admin.join(index)).among_live_files();
        let git = self.repo.filtering_lfs(git);
        if index == DRAFT { git.config("core.fsync=committed") } else { git }
    }

    /// For the index and the files of the private folder.
    pub fn git_in_scratch(&self) -> Git<'_> {
        self.git().work_tree(&self.admin.join("scratch/files")).index(&self.admin.join("scratch/index"))
    }

    /// Empties the private folder and its index, and gives the folder.
    pub fn scratch(&self) -> Result<PathBuf> {
        disk::erase(&self.admin.join("scratch"))?;
        let folder = self.admin.join("scratch/files");
        fs::create_dir_all(&folder).at(&folder)?;
        Ok(folder)
    }

    pub fn top(&self) -> Result<Folder> {
        Folder::open(self.path).at(self.path)
    }

    pub fn set_state(&mut self, state: MoveState) -> Result<()> {
        let path = self.admin.join(STATE);
        disk::record(&path, serde_json::to_vec(&state).at(&path)?)?;
        self.state = state;
        Ok(())
    }

    /// One of the lists that are kept for this worktree.
    pub fn list(&self, name: &str) -> Result<Option<Paths>> {
        Ok(disk::read(&self.admin.join(name))?.map(|bytes| fields(&bytes).map(Vec::from).collect()))
    }

    pub fn add_to_list(&self, name: &str, items: impl Iterator<Item = Vec<u8>>) -> Result<()> {
        let mut list = self.list(name)?.unwrap_or_default();
        list.extend(items);
        self.set_list(name, &list)
    }

    pub fn set_list(&self, name: &str, list: &Paths) -> Result<()> {
        if self.list(name)?.unwrap_or_default() == *list {
            return Ok(());
        }
        disk::record(&self.admin.join(name), joined(list))
    }

    /// The id of a commit's tree. The last one is kept, which spares each `save` a process.
    pub fn tree_id(&self, commit: &str) -> Result<String> {
        let kept = lossy(disk::read(&self.admin.join(LAST_TREE))?.unwrap_or_default());
        if let Some(tree) = kept.strip_prefix(commit).filter(|tree| is_id(tree) && tree.len() == commit.len())
        {
            return Ok(tree.into());
        }
        let tree = self.git().run("rev-parse").arg(format!("{commit}^{{tree}}")).text()?;
        self.keep_tree_id(commit, &tree).map(|()| tree)
    }

    pub fn keep_tree_id(&self, commit: &str, tree: &str) -> Result<()> {
        let path = self.admin.join(LAST_TREE);
        disk::erase(&path)?;
        fs::write(&path, [commit, tree].concat()).at(&path)
    }

    pub fn head(&self) -> Result<String> {
        if let Some(loose) = self.repo.loose_ref(&self.branch) {
            return Ok(loose);
        }
        self.git().resolve(&self.branch)?.ok_or_else(|| self.mismatch("has lost its branch"))
    }

    pub fn mismatch(&self, what: &str) -> Fault {
        Fault::new(code::WORKSPACE_MISMATCH, format!("The workspace {:?} {what}", self.path))
            .hint("Its files are untouched. Rescue them, then reset or remove the workspace.")
    }

    fn link(&self) -> Vec<u8> {
        [b"gitdir: ", self.admin.as_os_str().as_bytes(), b"\n"].concat()
    }

    fn head_file(&self) -> String {
        format!("ref: {}\n", self.branch)
    }

    pub fn is_folder(&self) -> bool {
        fs::symlink_metadata(self.path).is_ok_and(|data| data.is_dir())
    }

    pub fn is_removing(&self) -> bool {
        self.admin.join(REMOVING).exists()
    }

    /// Checks that this is the recorded worktree, brings its files in line, and gives its head.
    pub fn ready(&mut self) -> Result<String> {
        if !self.is_folder() || self.is_removing() {
            return Err(self.mismatch("is gone, or is no longer a folder"));
        }
        if self.top()?.read(b".git", 8192).at(self.path)? != Some(self.link()) {
            return Err(self.mismatch("has a .git that is not the link to its repository"));
        }
        if disk::read(&self.admin.join("HEAD"))? != Some(self.head_file().into()) {
            return Err(self.mismatch(&format!("is not on {}", self.branch)));
        }
        let head = self.head()?;
        self.resume_move(&head)?;
        Ok(head)
    }

    /// Writes what makes the folder a worktree for the agent's own Git commands.
    pub fn register(&self) -> Result<()> {
        let link = self.scratch()?.join("link");
        disk::record(&self.admin.join("commondir"), "../..\n")?;
        disk::record(&self.admin.join("HEAD"), self.head_file())?;
        disk::record(&self.admin.join("gitdir"), [self.path.as_os_str().as_bytes(), b"/.git\n"].concat())?;
        disk::sync(&self.repo.dir.join("worktrees"))?;
        // A new file would not have the protection that a live sandbox has given this one.
        if self.top()?.read(b".git", 8192).is_ok_and(|found| found == Some(self.link())) {
            return Ok(());
        }
        disk::record(&link, self.link())?;
        self.top()?.put(&link, b".git").at(self.path)
    }

    /// Files in a folder that was never made here are somebody else's.
    pub fn refuse_foreign(&self) -> Result<()> {
        if self.admin.join("HEAD").exists() || !self.is_folder() || self.is_empty()? {
            return Ok(());
        }
        let message = format!("{:?} holds files, but is no workspace of this project", self.path);
        Err(Fault::new(code::WORKSPACE_MISMATCH, message).hint("Move the folder away, and try again."))
    }

    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.top()?.list().at(self.path)?.is_empty())
    }

    pub fn remove(&mut self) -> Result<()> {
        self.scratch()?;
        disk::record(&self.admin.join(REMOVING), "")?;
        self.erase()
    }

    pub fn erase(&mut self) -> Result<()> {
        self.state = MoveState::default();
        disk::erase(self.path)?;
        disk::erase(&self.admin)
    }

    pub fn walk(&self, tracked: &Files) -> Result<WorktreeFiles> {
        self.walk_to(None, tracked)
    }

    /// The same, with `only` for no more than the folders above that path.
    pub fn walk_to(&self, only: Option<&[u8]>, tracked: &Files) -> Result<WorktreeFiles> {
        let excludes = disk::read(&self.repo.dir.join("info/exclude"))?.unwrap_or_default();
        let aside = self.aside()?;
        let mut found = walk(self.path, tracked, &aside, &excludes, only)?;
        let work = ignored::find_work(self.path, &found.hidden, tracked, &found.untracked, &aside);
        found.untracked.extend(work.to_commit);
        found.kept = &work.to_keep | &self.written_but_ignored(&found)?;
        Ok(found)
    }

    /// What the files show but for unsaved work.
    pub fn shown<'s>(&'s self, head: &'s str) -> &'s str {
        if self.state.head == head { &self.state.tree } else { head }
    }
}
