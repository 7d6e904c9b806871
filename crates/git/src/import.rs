//! Moving commits between the user's repository and Tenon's.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use tenon_types::log::OrWarn;
use tenon_types::{CommitId, Fault, Secrets};

use crate::disk::{self, os};
use crate::error::{At, Result, code, failed, id, listed, reference};
use crate::files::Files;
use crate::run::{Git, fields, lossy};
use crate::{Checkout, Repo, Withheld, lfs};

/// Packs into the repository of `git`, whose objects are at `into`, what `commit` needs beyond the
/// commits in `known`. The source is borrowed for this command only, so no remote, transport or hook takes
/// part, and nothing comes along that the commit does not reach.
fn copy_objects(
    git: Git,
    (source, into): (&Path, &Path),
    commit: &str,
    known: &str,
    missing: &str,
) -> Result<()> {
    let quoted: String = source.as_os_str().as_bytes().iter().map(|byte| format!("\\{byte:03o}")).collect();
    git.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", format!("\"{quoted}\""))
        .run("pack-objects -q --revs --non-empty --delta-base-offset")
        .arg(format!("--missing={missing}"))
        .arg(into.join("pack/pack"))
        .input(format!("{commit}\n--not\n{known}\n"))
        .done()?;
    disk::sync(&into.join("pack"))
}

/// A commit as it is on disk: with its submodules' files in place of them.
#[derive(Default)]
pub(crate) struct CommitFiles {
    pub files: Files,
    /// Each folder with the commit that it points to.
    pub submodules: BTreeMap<Vec<u8>, String>,
}

impl Repo {
    /// Copies the checkout's `HEAD` with its history, refs, LFS objects and submodules.
    /// `refs/imports/<keep_as>` keeps it.
    pub async fn import(&self, from: &Checkout, keep_as: &str) -> Result<CommitId> {
        let from = from.clone();
        let keep_as = reference("imports", keep_as)?;
        self.work(move |repo| repo.import_now(&from, &from.head()?, &keep_as)).await
    }

    /// The same for any commit of the checkout's repository.
    pub async fn import_commit(&self, from: &Checkout, commit: &CommitId) -> Result<()> {
        let from = from.clone();
        let commit = id(commit)?;
        let keep_as = reference("imports", &commit)?;
        self.work(move |repo| repo.import_now(&from, &commit, &keep_as).map(drop)).await
    }

    /// The same for a commit on top of `HEAD` that holds the uncommitted changes, but for those with secrets.
    pub async fn import_dirty(&self, from: &Checkout, keep_as: &str) -> Result<(CommitId, Withheld)> {
        let from = from.clone();
        let keep_as = reference("imports", keep_as)?;
        self.work(move |repo| {
            let head = from.head()?;
            let (commit, withheld) = from.commit_changes(&head, &repo.secrets)?;
            // For the branch, which is not at the new commit.
            repo.import_now(&from, &head, &keep_as)?;
            Ok((repo.import_now(&from, &commit, &keep_as)?, withheld))
        })
        .await
    }

    pub(crate) fn content(&self, tree: &str) -> Result<CommitFiles> {
        let mut content = CommitFiles::default();
        let mut trees = vec![(Vec::new(), tree.to_owned())];
        while let Some((prefix, tree)) = trees.pop() {
            for (path, entry) in self.git().tree_files(&tree)? {
                let path = [&prefix[..], &path].concat();
                if path.split(|&byte| byte == b'/').any(|name| matches!(name, b"" | b"." | b".." | b".git")) {
                    return Err(failed(format!("A commit has a file with the unsafe path {:?}", os(&path))));
                }
                if !entry.is_submodule() {
                    content.files.insert(path, entry);
                    continue;
                }
                if self.has(&entry.id)? {
                    trees.push(([&path[..], b"/"].concat(), entry.id.clone()));
                }
                content.submodules.insert(path, entry.id);
            }
        }
        Ok(content)
    }

    pub(crate) fn import_submodule(&self, from: &Checkout, commit: &str) -> Result<()> {
        self.take_submodule(&self.lock("import")?, from, commit)
    }

    fn take_submodule(&self, lock: &File, from: &Checkout, commit: &str) -> Result<()> {
        self.take(lock, from, commit, &format!("refs/submodules/{commit}"))
    }

    pub(crate) fn has(&self, object: &str) -> Result<bool> {
        Ok(self.git().run("cat-file -e").arg(object).answer()?.is_some())
    }

    fn import_now(&self, from: &Checkout, commit: &str, keep_as: &str) -> Result<CommitId> {
        self.adopt_settings(from)?;
        let lock = self.lock("import")?;
        self.take(&lock, from, commit, keep_as)?;
        // Such as for an old tag whose objects are damaged. The commit is whole without them.
        self.take_refs(&lock, from, commit).or_warn("copy the tags and branches of a repository");
        Ok(CommitId::new(commit))
    }

    fn take_refs(&self, lock: &File, from: &Checkout, commit: &str) -> Result<()> {
        let old = self.packed_refs()?;
        let imported = self.git().run("for-each-ref --format=%(objectname) refs/imports").text()?;
        let new = from.refs_for(commit, &imported, &old)?;
        if new == old {
            return Ok(());
        }
        let wanted: Vec<_> = new.values().map(String::as_str).collect();
        let known = self.git().run("for-each-ref --format=%(objectname)").text()?;
        let ends = (&*from.git_path("objects")?, &*self.dir.join("objects"));
        if !wanted.is_empty() {
            copy_objects(self.git().holding(lock), ends, &wanted.join("\n"), &known, "allow-any")?;
        }
        self.set_packed_refs(&new)
    }

    /// Gives the user's repository all that a commit needs beyond their branches: objects and LFS objects.
    pub(crate) fn give(&self, lock: &File, to: &Checkout, commit: &str) -> Result<()> {
        let known = to.git().run("rev-parse --branches").text()? + "\n" + &to.head().unwrap_or_default();
        let ends = (&*self.dir.join("objects"), &*to.git_path("objects")?);
        copy_objects(to.git().holding(lock), ends, commit, known.trim(), "error")?;
        if !self.lfs_storage().exists() {
            return Ok(());
        }
        let excluded: String = known.split_whitespace().map(|id| format!("^{id}\n")).collect();
        let pointers = lfs::pointers(|| to.git(), &[], &format!("{commit}\n{excluded}"))?;
        lfs::copy_objects(&pointers, &self.lfs_storage(), &to.lfs_storage()?)
    }

    fn take(&self, lock: &File, from: &Checkout, commit: &str, keep_as: &str) -> Result<()> {
        self.take_boundaries(from)?;
        let partial =
            from.config()?.keys().any(|key| key.ends_with(".promisor") || key.ends_with(".partialclone"));
        let known =
            self.git().run("for-each-ref --format=%(objectname) refs/imports refs/submodules").text()?;
        let ends = (&*from.git_path("objects")?, &*self.dir.join("objects"));
        let missing = if partial { "allow-any" } else { "error" };
        copy_objects(self.git().holding(lock), ends, commit, &known, missing)?;
        if partial {
            let objects =
                self.git().run("rev-list --objects --no-walk --missing=print").arg(commit).text()?;
            if objects.lines().any(|line| line.starts_with('?')) {
                let message =
                    format!("{:?} is a partial clone that lacks files of its current commit", from.top());
                return Err(Fault::new(code::PARTIAL_CLONE, message)
                    .hint("Fetch them there with `git archive HEAD >/dev/null`, and try again."));
            }
        }
        let storage = from.lfs_storage()?;
        if storage.exists() {
            let pointers = lfs::pointers(|| self.git(), &["--no-walk"], &format!("{commit}\n"))?;
            lfs::copy_objects(&pointers, &storage, &self.lfs_storage())?;
        }
        self.set_ref(lock, keep_as, commit, None)?;
        for (path, entry) in self.git().tree_files(commit)? {
            let top = from.top().join(os(&path));
            if entry.is_submodule() && top.join(".git").exists() {
                let submodule = Checkout::at(&top)?;
                if submodule.git().run("cat-file -e").arg(&entry.id).answer()?.is_none() {
                    let message = format!("The submodule {top:?} lacks its commit {}", entry.id);
                    return Err(Fault::new(code::NO_COMMIT, message)
                        .hint("Run `git submodule update --recursive`, and try again."));
                }
                self.take_submodule(lock, &submodule, &entry.id)?;
            }
        }
        Ok(())
    }

    /// Where a shallow clone's history ends, it ends here too, unless it is here already.
    fn take_boundaries(&self, from: &Checkout) -> Result<()> {
        let Some(theirs) = disk::read(&from.git_path("shallow")?)? else { return Ok(()) };
        let answers = self.git().run("cat-file --batch-check").input(theirs).text()?;
        let path = self.dir.join("shallow");
        let ours = lossy(disk::read(&path)?.unwrap_or_default());
        let all: BTreeSet<_> =
            answers.lines().filter_map(|line| line.strip_suffix(" missing")).chain(ours.lines()).collect();
        disk::record(&path, all.into_iter().flat_map(|id| [id, "\n"]).collect::<String>())
    }
}

impl Checkout {
    /// Creates or fast-forwards the branch, but never one that is checked out. A branch that holds the
    /// commit as its head is left alone. One that is at `replacing` is moved even if it loses commits.
    pub async fn deliver(
        &self,
        repo: &Repo,
        commit: &CommitId,
        branch: &str,
        replacing: Option<&CommitId>,
    ) -> Result<()> {
        let this = self.clone();
        let replacing = replacing.map(id).transpose()?;
        let commit = id(commit)?;
        let name = branch.to_owned();
        let branch = reference("heads", branch)?;
        repo.work(move |repo| {
            let lock = repo.lock("deliver")?;
            let old = this.git().resolve(&branch)?;
            if old.as_ref() == Some(&commit) {
                return Ok(());
            }
            repo.give(&lock, &this, &commit)?;
            if let Some(old) = &old
                && Some(old) != replacing.as_ref()
                && !this.git().contains(old, &commit)?
            {
                return Err(Fault::new(code::BRANCH_EXISTS, format!("The branch {name} has other commits"))
                    .hint("Rename it with `git branch -m`, and deliver again."));
            }
            let worktrees = this.git().run("worktree list --porcelain").text()?;
            if worktrees.lines().any(|line| line.strip_prefix("branch ") == Some(&branch)) {
                let fault = Fault::new(code::BRANCH_CHECKED_OUT, format!("The branch {name} is checked out"));
                return Err(fault.hint("Switch to another branch, and deliver again."));
            }
            let git = this.git().holding(&lock).run("update-ref --no-deref -m").arg("tenon: deliver");
            git.args([branch, commit, old.unwrap_or_default()]).done()
        })
        .await
    }

    /// A commit on `head` with the uncommitted changes, or `head` if there are none. It is made with the
    /// user's filters and a copy of their index, and no ref of theirs points to it.
    fn commit_changes(&self, head: &str, secrets: &Secrets) -> Result<(String, Withheld)> {
        let status = self.git().run("status --porcelain=v2 -z -uall --no-renames").bytes()?;
        let nested = |line: String| match line.splitn(9, ' ').collect::<Vec<_>>()[..] {
            ["?", ..] if line.ends_with('/') => Some(line[2..].to_owned()),
            ["1", _, state, .., path] if state.starts_with('S') && !state.ends_with("..") => {
                Some(path.into())
            }
            _ => None,
        };
        let nested: Vec<_> = fields(&status).map(lossy).filter_map(nested).collect();
        if !nested.is_empty() {
            let message =
                format!("Changes inside another repository cannot be included: {}", listed(&nested));
            return Err(Fault::new(code::CHECKOUT_DIRTY, message)
                .hint("Commit them in the submodule, or ignore the folder, or start without the changes."));
        }
        let scratch = tempfile::tempdir().at(std::env::temp_dir())?;
        let theirs = self.git_path("index")?;
        let index = scratch.path().join("index");
        // The time of an index tells Git which of its entries it cannot trust.
        if let Ok(time) = fs::metadata(&theirs).and_then(|data| data.modified()) {
            fs::copy(&theirs, &index).and_then(|_| File::open(&index)?.set_modified(time)).at(&theirs)?;
        }
        let git = || self.git().index(&index).config("core.splitIndex=false");
        let withheld = self.secret_changes(head, secrets)?;
        let specs = |magic: &str| -> Vec<u8> {
            withheld.keys().flat_map(|path| [magic.as_bytes(), path, b"\0"].concat()).collect()
        };
        let from_input = ["--pathspec-from-file=-", "--pathspec-file-nul"];
        let all_others = [b".\0".into(), specs(":(exclude,literal)")].concat();
        git().run("add -A --sparse").args(from_input).input(all_others).done()?;
        // The user may have staged one.
        if !withheld.is_empty() {
            git().run("reset -q").args(from_input).arg(head).input(specs(":(literal)")).done()?;
        }
        let withheld = withheld.into_iter().map(|(path, reason)| (lossy(path), reason)).collect();
        let tree = git().run("write-tree").text()?;
        if Some(&tree) == self.git().resolve(&format!("{head}^{{tree}}"))?.as_ref() {
            return Ok((head.into(), withheld));
        }
        let git = Self::with_identity(|| self.git())?;
        Ok((git.commit(&tree, &[head], "Include uncommitted changes")?, withheld))
    }
}
