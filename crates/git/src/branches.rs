//! What the user's branches and worktrees are. Nothing here changes their repository, or asks a remote.

use std::path::PathBuf;

use tenon_types::{CommitId, Fault, text};

use crate::Checkout;
use crate::disk::os;
use crate::error::{Result, code, id, reference};
use crate::run::blocking;

/// What a task starts from.
#[derive(Clone, Debug)]
pub struct Base {
    /// A local branch such as `main`, or a remote-tracking one such as `origin/main`.
    pub branch: Option<String>,
    pub commit: CommitId,
}

impl Checkout {
    /// A commit contains itself.
    pub async fn contains(&self, ancestor: &CommitId, descendant: &CommitId) -> Result<bool> {
        let this = self.clone();
        let ends = [id(ancestor)?, id(descendant)?];
        blocking(move || this.git().contains(&ends[0], &ends[1])).await
    }

    /// Whether it was pushed to a remote whose branches are not all fetched, as after `git clone --depth 1`.
    pub async fn has_unfetched_upstream(&self, branch: &str) -> Result<bool> {
        let this = self.clone();
        let setting = format!("branch.{branch}.merge");
        let full = reference("heads", branch)?;
        blocking(move || {
            let upstream = this.git().run("for-each-ref --format=%(upstream)").arg(&full);
            Ok(this.config()?.get(&setting) == Some(&full) && upstream.text()?.is_empty())
        })
        .await
    }

    /// What a branch, a tag or any other name of a commit stands for.
    pub async fn base(&self, name: &str) -> Result<Base> {
        if let Some(commit) = self.branch_tip(name).await? {
            return Ok(Base { branch: Some(name.into()), commit });
        }
        let (this, name) = (self.clone(), name.to_owned());
        blocking(move || {
            let is_plain = !name.starts_with('-') && !name.contains('\0');
            let commit = if is_plain { this.find_commit(&name)? } else { None };
            let Some(commit) = commit else {
                let message =
                    format!("{:?} has no branch or commit {:?}", this.top(), text::head(&name, 200));
                return Err(Fault::new(code::NO_COMMIT, message).hint("`git branch -a` lists its branches."));
            };
            let full = this.git().run("rev-parse --symbolic-full-name").arg(&name).text()?;
            let branch = ["refs/heads/", "refs/remotes/"].iter().find_map(|start| full.strip_prefix(start));
            Ok(Base { branch: branch.map(String::from), commit })
        })
        .await
    }

    /// Where a local branch is, or else a remote-tracking one of that name.
    pub async fn branch_tip(&self, name: &str) -> Result<Option<CommitId>> {
        let this = self.clone();
        let names = ["heads", "remotes"].map(|kind| reference(kind, name));
        blocking(move || {
            for name in names.into_iter().flatten() {
                if let Some(tip) = this.find_commit(&name)? {
                    return Ok(Some(tip));
                }
            }
            Ok(None)
        })
        .await
    }

    /// The furthest commit that holds `commit` and is the tip of the branch, here or on a remote as that was
    /// last fetched. Of two that have gone apart, the local one counts.
    pub async fn furthest_tip(&self, branch: &str, commit: &CommitId) -> Result<CommitId> {
        let this = self.clone();
        let local = reference("heads", branch)?;
        let patterns = [local, format!("refs/remotes/*/{branch}")];
        let mut furthest = id(commit)?;
        blocking(move || {
            let tips = this.git().run("for-each-ref --format=%(objectname)").args(patterns).text()?;
            for tip in tips.lines() {
                if tip != furthest
                    && this.find_commit(&furthest)?.is_some()
                    && this.git().contains(&furthest, tip)?
                {
                    furthest = tip.into();
                }
            }
            Ok(CommitId::new(furthest))
        })
        .await
    }

    /// Whether a remote-tracking branch or a tag holds any commit that `head` reaches and none of `ends` does.
    pub async fn is_published(&self, head: &CommitId, ends: &[CommitId]) -> Result<bool> {
        let this = self.clone();
        let head = id(head)?;
        let ends: Vec<_> = ends.iter().map(id).collect::<Result<_>>()?;
        blocking(move || {
            if this.find_commit(&head)?.is_none() {
                return Ok(false);
            }
            let count = || {
                let git = this.git().env("GIT_ALLOW_PROTOCOL", "").run("rev-list --count --ignore-missing");
                git.arg(&head).arg("--not").args(&ends)
            };
            Ok(count().text()? != count().args(["--remotes", "--tags"]).text()?)
        })
        .await
    }

    /// The tops of all the repository's worktrees that exist, the main one first.
    pub async fn worktrees(&self) -> Result<Vec<PathBuf>> {
        let this = self.clone();
        blocking(move || {
            let listing = this.git().run("worktree list --porcelain").bytes()?;
            let paths =
                listing.split(|&byte| byte == b'\n').filter_map(|line| line.strip_prefix(b"worktree "));
            let tops = paths.filter_map(|path| PathBuf::from(os(path)).canonicalize().ok());
            // A bare repository is listed too, and a submodule by its Git folder.
            let mut tops: Vec<_> = tops.filter(|top| top.join(".git").exists()).collect();
            if !tops.iter().any(|top| top == this.top()) {
                tops.insert(0, this.top().into());
            }
            Ok(tops)
        })
        .await
    }

    /// With no protocol allowed, a partial clone fetches nothing.
    pub(crate) fn find_commit(&self, name: &str) -> Result<Option<CommitId>> {
        let git = self.git().env("GIT_ALLOW_PROTOCOL", "").run("rev-parse -q --verify");
        let output = git.arg(format!("{name}^{{commit}}")).output()?;
        match output.code {
            Some(0) => Ok(Some(CommitId::new(output.text()))),
            Some(1) => Ok(None),
            _ => Err(output.fault()),
        }
    }
}
