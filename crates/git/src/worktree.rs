//! What can be done with a worktree.

use std::path::{Path, PathBuf};

use tenon_types::CommitId;

use crate::disk;
use crate::error::{Result, code, id, reference};
use crate::locked::LockedWorktree;
use crate::run::blocking;
use crate::{Checkout, Repo, SavedCommit};

/// A live command can remove a file, or put a pipe in its place, between the walk and Git's read.
const SAVE_TRIES: u32 = 3;

/// A worktree on its own branch. Agents can write every file in it, `.git` included. Operations on one
/// worktree take turns, also across processes.
#[derive(Clone, Debug)]
pub struct Worktree {
    repo: Repo,
    path: PathBuf,
    branch: String,
}

impl Repo {
    /// A handle; nothing is made. The path must be on the repository's file system, and a branch belongs
    /// to one path at a time. Agents must not be able to write the folders above it.
    pub fn worktree(&self, path: &Path, branch: &str) -> Worktree {
        Worktree { repo: self.clone(), path: disk::absolute(path), branch: branch.into() }
    }
}

impl Worktree {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Makes the worktree unless it is there, and says whether it made or finished it. A branch that exists
    /// is kept. An empty folder keeps its inode; one with files of unknown origin is refused.
    pub async fn ensure(&self, start: &CommitId) -> Result<bool> {
        let start = id(start)?;
        self.with_lock(move |locked| locked.ensure(&start)).await
    }

    /// Copies the user's untracked or ignored files that match, and counts them. The globs are lines of a
    /// `.gitignore`. The copies are never committed, and replace nothing but earlier ones.
    pub async fn copy_from(&self, from: &Checkout, globs: &[String]) -> Result<usize> {
        if globs.is_empty() {
            return Ok(0);
        }
        let from = from.clone();
        let globs = globs.to_vec();
        self.with_lock(move |locked| locked.copy_from(&from, &globs)).await
    }

    /// Untracked files that appear while the future runs are from then on neither committed nor cleaned,
    /// but for a lockfile once it has been edited.
    /// One that is interrupted, or fails, lasts until the next call or `save`.
    pub async fn set_aside<T>(&self, during: impl Future<Output = T>) -> Result<T> {
        let before = self.with_lock(|locked| locked.begin_aside()).await?;
        let value = during.await;
        self.with_lock(move |locked| locked.end_aside(&before)).await?;
        Ok(value)
    }

    /// Commits all that a commit may hold, if anything changed, and concludes a merge in progress.
    pub async fn save(&self, message: &str) -> Result<SavedCommit> {
        let mut tries_left = SAVE_TRIES;
        loop {
            let message = message.to_owned();
            tries_left -= 1;
            match self.with_lock(move |locked| locked.save(&message)).await {
                Err(fault) if fault.code == code::GIT_FAILED && tries_left > 0 => {}
                saved => return saved,
            }
        }
    }

    /// Makes branch, index and files exactly the commit, and repairs the `.git` link. Unsaved work is
    /// dropped; ignored files and those set aside stay, and unchanged files keep their times.
    pub async fn reset(&self, commit: &CommitId) -> Result<()> {
        let commit = id(commit)?;
        self.with_lock(move |locked| locked.reset(&commit)).await
    }

    /// Moves the branch from `old` to `new`, with index and files. False, with nothing changed, if the branch
    /// is elsewhere or unsaved files are in the way. After a kill the next operation finishes the move, and
    /// merges what was edited meanwhile.
    pub async fn advance(&self, old: &CommitId, new: &CommitId) -> Result<bool> {
        let old = id(old)?;
        let new = id(new)?;
        self.with_lock(move |locked| locked.advance(&old, &new)).await
    }

    /// Commits unsaved work, if there is any, to a new ref under `refs/rescue/`, and gives the ref. In that
    /// commit, submodules and nested repositories are ordinary folders, and known secrets are masked.
    pub async fn rescue(&self, name: &str) -> Result<Option<String>> {
        let name = reference("rescue", name)?;
        self.with_lock(move |locked| locked.rescue(&name)).await
    }

    /// Removes the worktree once [`rescue`](Self::rescue) has succeeded. The branch stays.
    pub async fn remove(&self, name: &str) -> Result<Option<String>> {
        let name = reference("rescue", name)?;
        self.with_lock(move |locked| {
            let rescued = locked.rescue(&name)?;
            locked.remove().map(|()| rescued)
        })
        .await
    }

    /// Removes a worktree that holds nobody's work. The branch stays.
    pub async fn discard(&self) -> Result<()> {
        self.with_lock(|locked| locked.refuse_foreign().and_then(|()| locked.remove())).await
    }

    /// For the few system calls that an agent's step waits for. They wait for no other worktree's work.
    pub(crate) async fn with_lock_at_once<T: Send + 'static>(
        &self,
        job: impl FnOnce(&LockedWorktree) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let this = self.clone();
        blocking(move || job(&LockedWorktree::take(&this.repo, &this.path, &this.branch)?)).await
    }

    pub(crate) async fn with_lock<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut LockedWorktree) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let this = self.clone();
        self.repo.work(move |_| job(&mut LockedWorktree::take(&this.repo, &this.path, &this.branch)?)).await
    }
}
