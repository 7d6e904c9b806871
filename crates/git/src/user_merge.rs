//! Bringing a commit onto the current branch of the user's checkout.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use tenon_types::{CommitId, Fault};

use crate::disk::{os, parents};
use crate::error::{Result, code, id, listed, reference};
use crate::files::Files;
use crate::run::{Git, blocking, fields, lossy};
use crate::{Checkout, Repo, Signer};

const UNFINISHED: [&str; 5] =
    ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-merge", "rebase-apply"];

/// The current branch of a checkout, as it was when it was found fit to be merged into.
#[derive(Clone, Debug)]
pub struct MergeTarget {
    pub branch: String,
    pub commit: CommitId,
    checkout: Checkout,
    /// The name of the branch that is merged.
    delivered: String,
    /// The whole environment of the user's hooks.
    env: Vec<(String, String)>,
}

impl Checkout {
    /// Refuses a checkout into which the delivered branch cannot be merged. Untracked files do not count.
    pub async fn merge_target(&self, delivered: &str, env: &[(String, String)]) -> Result<MergeTarget> {
        let (checkout, delivered, env) = (self.clone(), delivered.to_owned(), env.to_vec());
        blocking(move || {
            let top = checkout.top();
            let status =
                checkout.git_with(env.iter().cloned()).run("status --porcelain --untracked-files=no");
            let mut is_dirty = !status.limit(1).bytes()?.is_empty();
            is_dirty |= UNFINISHED.iter().any(|state| checkout.git_dir().join(state).exists());
            if is_dirty {
                let message = format!("{top:?} has uncommitted changes, or an unfinished merge or rebase");
                return Err(Fault::new(code::CHECKOUT_DIRTY, message)
                    .hint("Commit or stash your work, and try again."));
            }
            let refuse = |what: &str| {
                let fault = Fault::new(
                    code::NO_MERGE_TARGET,
                    format!("{top:?} {what}, so there is nothing to merge into"),
                );
                Err(fault.hint("Switch to the branch that is to get the work, and try again."))
            };
            let branch = checkout.git().run("symbolic-ref -q HEAD").answer()?;
            let branch = match branch.as_deref().and_then(|name| name.strip_prefix("refs/heads/")) {
                None => return refuse("has a detached HEAD"),
                Some(name) if name == delivered => return refuse(&format!("is on {name} itself")),
                Some(name) => name.to_owned(),
            };
            Ok(MergeTarget { branch, commit: CommitId::new(checkout.head()?), checkout, delivered, env })
        })
        .await
    }
}

impl MergeTarget {
    pub fn checkout(&self) -> &Checkout {
        &self.checkout
    }

    /// Refuses what can be seen to go wrong with a merge of this commit of Tenon's repository.
    pub async fn require_room_for(&self, repo: &Repo, commit: &CommitId) -> Result<()> {
        let now = self.checkout.merge_target(&self.delivered, &self.env).await?;
        if (&now.branch, &now.commit) != (&self.branch, &self.commit) {
            let message = format!("{:?} has moved on while the checks ran", self.checkout.top());
            return Err(Fault::new(code::MERGE_REFUSED, message).hint("Try again."));
        }
        let ends = [id(&self.commit)?, id(commit)?];
        let top = self.checkout.top().to_owned();
        repo.work(move |repo| {
            let (before, after) = repo.git().changed_files(&ends[0], &ends[1])?;
            let is_file =
                |path: &[u8]| top.join(os(path)).symlink_metadata().is_ok_and(|data| !data.is_dir());
            // Git would replace an ignored file without a word.
            let is_new =
                |path: &&Vec<u8>| !parents(path).chain([&path[..]]).any(|it| before.contains_key(it));
            let added = after.keys().filter(is_new);
            let places = added.clone().flat_map(|path| parents(path).chain([&path[..]]));
            let mut in_the_way: BTreeSet<_> =
                places.filter(|path| !before.contains_key(*path) && is_file(path)).collect();
            in_the_way
                .extend(added.map(|path| &path[..]).filter(|path| holds_untracked(&top, path, &before)));
            if in_the_way.is_empty() {
                return Ok(());
            }
            let paths: Vec<_> = in_the_way.into_iter().map(lossy).collect();
            let message = format!("The merge would overwrite untracked files in {top:?}: {}", listed(&paths));
            Err(Fault::new(code::CHECKOUT_DIRTY, message).hint("Move them away, and try again."))
        })
        .await
    }

    /// Gives the branch the files of a commit that holds it, with the user's hooks, and gives its new head.
    /// That is a fast-forward, unless their settings ask for a merge commit. A refusal leaves all as it was.
    pub async fn merge(&self, repo: &Repo, commit: &CommitId, signer: Option<Signer>) -> Result<CommitId> {
        self.require_room_for(repo, commit).await?;
        let this = self.clone();
        let commit = id(commit)?;
        let delivered = reference("heads", &self.delivered)?;
        repo.work(move |repo| {
            let checkout = &this.checkout;
            repo.give(&repo.lock("deliver")?, checkout, &commit)?;
            let mut git = Checkout::with_identity(|| this.git())?;
            let mut how = "--ff-only";
            // Any other commit is a merge already.
            if checkout.git().resolve(&delivered)?.as_ref() == Some(&commit) && this.wants_merge_commit()? {
                how = "--no-gpg-sign";
                let sample = repo.git().log().args(["-1", &commit]).commits()?;
                if let Some(signer) = signer.filter(|signer| sample.iter().all(|it| signer.copy(it).is_ok()))
                {
                    git = signer.unattended(git);
                    how = "--gpg-sign";
                }
            }
            let message = format!("Merge branch '{}'", this.delivered);
            let output = git
                .run("merge --no-edit --commit --no-squash --no-autostash --no-overwrite-ignore")
                .args([how, "-m", &message, &commit])
                .output();
            let (reason, back_to) = match output {
                Ok(output) if output.code != Some(0) => (output.reason(), "HEAD"),
                Ok(_) if this.has_reached(&repo.tree_now(&commit)?)? => {
                    let tip = checkout.git().run("rev-parse --verify").arg(reference("heads", &this.branch)?);
                    return tip.text().map(CommitId::new);
                }
                Ok(_) => ("it gave other files than those that were checked".into(), this.commit.as_str()),
                Err(fault) => (fault.message, "HEAD"),
            };
            this.restore(back_to)?;
            let message =
                format!("The merge into {} was refused in {:?}: {reason}", this.branch, checkout.top());
            Err(Fault::new(code::MERGE_REFUSED, message)
                .hint("Your checkout is as it was. Mend the cause, and try again."))
        })
        .await
    }

    /// Whether the user forbids merge commits, or has a hook for them, which one that Tenon makes would pass by.
    pub async fn guards_merge_commits(&self) -> Result<bool> {
        let this = self.clone();
        blocking(move || {
            let hook = this.git().run("rev-parse --git-path hooks/pre-merge-commit").text()?;
            let is_forbidden = this.checkout.config()?.get("merge.ff").is_some_and(|value| value == "only");
            Ok(is_forbidden
                || this.checkout.top().join(hook).metadata().is_ok_and(|it| it.mode() & 0o111 != 0))
        })
        .await
    }

    /// Takes back the merge that gave this head.
    pub async fn undo(&self, merged: &CommitId) -> Result<()> {
        let (this, merged) = (self.clone(), merged.clone());
        blocking(move || {
            this.require_checked_out()?;
            if this.checkout.head()? != merged.as_str() {
                return Err(Fault::new(code::MERGE_REFUSED, "it has moved on since"));
            }
            this.git().without_hooks().run("reset -q --keep").arg(this.commit.as_str()).done()
        })
        .await
    }

    fn git<'a>(&self) -> Git<'a> {
        self.checkout.git_with(self.env.iter().cloned())
    }

    fn wants_merge_commit(&self) -> Result<bool> {
        let config = self.checkout.config()?;
        let options = config.get(&format!("branch.{}.mergeoptions", self.branch));
        Ok(config
            .get("merge.ff")
            .is_some_and(|value| ["false", "no", "off", "0"].contains(&&*value.to_lowercase()))
            || options.is_some_and(|options| options.contains("--no-ff")))
    }

    /// A hook may have added commits since.
    fn has_reached(&self, tree: &str) -> Result<bool> {
        let log = self.checkout.git().run("log -z --no-show-signature --first-parent --format=%T");
        let log = log.arg(reference("heads", &self.branch)?).arg("--not");
        Ok(fields(&log.arg(self.commit.as_str()).arg("--").bytes()?).any(|it| it == tree.as_bytes()))
    }

    /// A hook may have switched to another branch, which a reset would damage.
    fn require_checked_out(&self) -> Result<()> {
        if self.checkout.git().run("symbolic-ref -q HEAD").answer()?
            == Some(reference("heads", &self.branch)?)
        {
            return Ok(());
        }
        let message = format!("The checkout has left {}, so nothing is taken back", self.branch);
        Err(Fault::new(code::MERGE_REFUSED, message).hint("Look at that branch with `git log`."))
    }

    fn restore(&self, commit: &str) -> Result<()> {
        self.require_checked_out()?;
        let is_unfinished = self.checkout.git_dir().join("MERGE_HEAD").exists();
        let reset = |how| self.git().without_hooks().run("reset -q").args([how, commit, "--"]).done();
        // The first spares what was edited meanwhile, but gives up if a hook changed a merged file.
        match reset("--merge") {
            Err(_) if is_unfinished => reset("--hard"),
            done => done,
        }
    }
}

/// Whether a folder is at this path, and has a file that is not tracked.
fn holds_untracked(top: &Path, folder: &[u8], tracked: &Files) -> bool {
    top.join(os(folder)).read_dir().into_iter().flatten().flatten().any(|entry| {
        let path = [folder, b"/", entry.file_name().as_encoded_bytes()].concat();
        let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
        !tracked.contains_key(&path) && (!is_folder || holds_untracked(top, &path, tracked))
    })
}
