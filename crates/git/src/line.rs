//! A task's commits as a line: reading it, and making it anew on another base.

use tenon_types::CommitId;

use crate::error::{Result, id};
use crate::files::Paths;
use crate::locked::LockedWorktree;
use crate::repo::Repo;
use crate::run::{Git, lossy};

#[derive(Clone, Debug)]
pub struct Commit {
    pub id: CommitId,
    pub parents: Vec<CommitId>,
    pub message: String,
    pub(crate) tree: String,
    /// The name, the address and the time.
    author: [String; 3],
}

/// What [`Repo::rebuild`] makes a line from.
#[derive(Clone)]
pub struct Rebuild {
    pub head: CommitId,
    /// What `head` is built on, and what it is to be built on.
    pub old_base: CommitId,
    pub new_base: CommitId,
    /// A commit that must stay as it is, and the base that it is built on.
    pub kept: Option<(CommitId, CommitId)>,
    /// Has the files that the line must end with.
    pub result: CommitId,
    /// For the commit that merges the new base into the kept one, or that holds what no other can.
    pub message: String,
}

impl Git<'_> {
    /// The first parents from `head` that none of `ends` reaches, the newest first.
    pub(crate) fn line(self, head: &CommitId, ends: &[CommitId]) -> Result<Vec<Commit>> {
        let ends: Vec<_> = ends.iter().map(id).collect::<Result<_>>()?;
        self.log().arg(id(head)?).arg("--not").args(ends).commits()
    }

    pub(crate) fn log(self) -> Self {
        self.run("log -z --first-parent --date=raw --format=%H%n%P%n%T%n%an%n%ae%n%ad%n%B")
    }

    pub(crate) fn commits(self) -> Result<Vec<Commit>> {
        let parse = |entry: &str| {
            let mut lines = entry.splitn(7, '\n').map(String::from);
            Some(Commit {
                id: CommitId::new(lines.next()?),
                parents: lines.next()?.split_whitespace().map(CommitId::new).collect(),
                tree: lines.next()?,
                author: [lines.next()?, lines.next()?, lines.next()?],
                message: lines.next()?.trim().into(),
            })
        };
        Ok(lossy(self.bytes()?).split('\0').filter_map(parse).collect())
    }

    pub(crate) fn by_author_of(self, commit: &Commit) -> Self {
        let [name, email, date] = &commit.author;
        self.env("GIT_AUTHOR_NAME", name)
            .env("GIT_AUTHOR_EMAIL", email)
            .env("GIT_AUTHOR_DATE", format!("@{date}"))
    }
}

impl Repo {
    /// The first parents from `head` that none of `ends` reaches, the newest first.
    pub async fn line(&self, head: &CommitId, ends: &[CommitId]) -> Result<Vec<Commit>> {
        let (head, ends) = (head.clone(), ends.to_vec());
        self.work(move |repo| repo.git().line(&head, &ends)).await
    }

    /// The first of `wanted` that is met on the way back from `head`, as a first parent or as merged into one.
    pub async fn latest_of(&self, head: &CommitId, wanted: &[&CommitId]) -> Result<Option<CommitId>> {
        let head = id(head)?;
        let wanted: Vec<_> = wanted.iter().map(|commit| id(commit)).collect::<Result<_>>()?;
        self.work(move |repo| {
            let listing =
                repo.git().run("rev-list --first-parent --parents --max-count=10000").arg(head).text()?;
            // Each line has a commit and its parents. The first of those starts the next line.
            let mut met =
                listing.lines().flat_map(|line| line.split(' ').take(1).chain(line.split(' ').skip(2)));
            Ok(met.find(|commit| wanted.iter().any(|it| it == commit)).map(CommitId::new))
        })
        .await
    }

    /// Those of the latest commits that are no merges, the newest first.
    pub async fn subjects(&self, head: &CommitId, count: usize) -> Result<Vec<String>> {
        let arguments = [format!("--max-count={count}"), id(head)?];
        self.work(move |repo| {
            let listing = repo.git().run("log --no-merges --format=%s").args(arguments).text()?;
            Ok(listing.lines().map(String::from).collect())
        })
        .await
    }

    /// A commit with the files of another. If its only parent has those, the answer is that parent.
    pub async fn commit(&self, files_of: &CommitId, parents: &[CommitId], message: &str) -> Result<CommitId> {
        let files_of = id(files_of)?;
        let parents: Vec<_> = parents.iter().map(id).collect::<Result<_>>()?;
        let message = message.to_owned();
        self.work(move |repo| {
            let tree = repo.tree_now(&files_of)?;
            if let [only] = &parents[..]
                && repo.tree_now(only)? == tree
            {
                return Ok(CommitId::new(only));
            }
            let parents: Vec<_> = parents.iter().map(String::as_str).collect();
            repo.git().commit(&tree, &parents, &message).map(CommitId::new)
        })
        .await
    }

    /// A commit without files or parents.
    pub async fn empty_commit(&self) -> Result<CommitId> {
        self.work(|repo| {
            repo.git().commit(&repo.git().run("mktree").text()?, &[], "Nothing").map(CommitId::new)
        })
        .await
    }

    /// Keeps a commit that a branch is about to leave behind, since a task's records may name it.
    pub async fn keep_replaced(&self, commit: &CommitId) -> Result<()> {
        let commit = id(commit)?;
        let name = format!("refs/replaced/{commit}");
        self.work(move |repo| repo.set_ref(&repo.lock("keep")?, &name, &commit, None)).await
    }

    /// The commit whose difference to `new_base` is what `head` lacks of that. If the new base no longer holds
    /// the old one, that difference also undoes the commits that were dropped.
    pub async fn shared_base(
        &self,
        head: &CommitId,
        old_base: &CommitId,
        new_base: &CommitId,
    ) -> Result<CommitId> {
        let [head, old_base, new_base] = [id(head)?, id(old_base)?, id(new_base)?];
        self.work(move |repo| repo.shared_base_now(&head, &old_base, &new_base).map(CommitId::new)).await
    }

    /// `None` for commits without a common history.
    pub async fn merge_base(&self, one: &CommitId, other: &CommitId) -> Result<Option<CommitId>> {
        let ends = [id(one)?, id(other)?];
        self.work(move |repo| Ok(repo.git().run("merge-base").args(ends).answer()?.map(CommitId::new))).await
    }

    /// Makes the commits of a line again on a new base, and gives the last. No commit gets conflict markers: a
    /// file that conflicts in one is there as it is in the result. Those that then change nothing are left out.
    pub async fn rebuild(&self, rebuild: Rebuild) -> Result<CommitId> {
        self.merging(move |merger| merger.rebuild(&rebuild).map(CommitId::new)).await
    }

    pub(crate) fn tree_now(&self, commit: &str) -> Result<String> {
        self.git().run("rev-parse").arg(format!("{commit}^{{tree}}")).text()
    }

    fn shared_base_now(&self, head: &str, old_base: &str, new_base: &str) -> Result<String> {
        if !self.git().contains(old_base, new_base)? {
            return Ok(old_base.into());
        }
        self.git().run("merge-base").args([head, new_base]).text()
    }
}

impl LockedWorktree<'_> {
    fn rebuild(&self, rebuild: &Rebuild) -> Result<String> {
        let Rebuild { head, old_base, new_base, kept, message, .. } = rebuild;
        let result = self.repo.tree_now(&id(&rebuild.result)?)?;
        let contains = |old: &CommitId, new: &CommitId| self.git().contains(&id(old)?, &id(new)?);
        let is_in_place = contains(old_base, new_base)?
            && contains(new_base, head)?
            && kept.as_ref().map_or(Ok(true), |(kept, _)| contains(kept, head))?;
        if is_in_place && self.repo.tree_now(head.as_str())? == result {
            return id(head);
        }
        let steps = self.steps(rebuild)?;
        let mut tip = id(new_base)?;
        if let Some((kept, its_base)) = kept {
            if contains(its_base, new_base)? && contains(new_base, kept)? {
                tip = id(kept)?;
            } else {
                let from = self.repo.shared_base_now(kept.as_str(), its_base.as_str(), &tip)?;
                let tree = if steps.is_empty() {
                    result.clone()
                } else {
                    self.combine_towards(&from, &tip, kept.as_str(), &result)?
                };
                tip = self.git().commit(&tree, &[kept.as_str(), &tip], message)?;
            }
        }
        let mut tip_tree = self.repo.tree_now(&tip)?;
        for (position, step) in steps.iter().enumerate() {
            let tree = match step.parents.first() {
                Some(parent) if position + 1 < steps.len() => {
                    self.combine_towards(parent.as_str(), &tip, step.id.as_str(), &result)?
                }
                _ => result.clone(),
            };
            if step.parents == [CommitId::new(&tip)] && step.tree == tree {
                tip = step.id.to_string();
            } else if tree != tip_tree {
                tip = self.git().by_author_of(step).commit(&tree, &[&tip], &step.message)?;
            }
            tip_tree = tree;
        }
        if tip_tree == result { Ok(tip) } else { self.git().commit(&result, &[&tip], message) }
    }

    /// The commits that are to be made again, the oldest first.
    fn steps(&self, Rebuild { head, old_base, new_base, kept, .. }: &Rebuild) -> Result<Vec<Commit>> {
        let mut ends = vec![old_base.clone(), new_base.clone()];
        // The kept commit may hold some of them as they were before an earlier rebuild.
        let mut originals = Vec::new();
        if let Some((kept, its_base)) = kept {
            originals = self.git().line(kept, &[head.clone(), its_base.clone()])?;
            ends.push(kept.clone());
        }
        let mut steps = Vec::new();
        for commit in self.git().line(head, &ends)?.into_iter().rev() {
            let is_same = |other: &Commit| other.author == commit.author && other.message == commit.message;
            let is_merge_of_base = match commit.parents.get(1) {
                Some(merged) => self.git().contains(merged.as_str(), old_base.as_str())?,
                None => false,
            };
            if let Some(position) = originals.iter().position(is_same) {
                originals.swap_remove(position);
            } else if !is_merge_of_base {
                steps.push(commit);
            }
        }
        Ok(steps)
    }

    /// The tree of a merge, in which the files that conflict are those of `result`.
    fn combine_towards(&self, base: &str, ours: &str, theirs: &str, result: &str) -> Result<String> {
        let (tree, conflicts) = self.combine(&[base], ours, theirs, "--find-renames")?;
        if conflicts.is_empty() { Ok(tree) } else { self.with_files_of(&tree, result, &conflicts) }
    }

    /// A tree in which these paths are as they are in `source`.
    pub(crate) fn with_files_of(&self, tree: &str, source: &str, paths: &Paths) -> Result<String> {
        let wanted = self.git().tree_files(source)?;
        let none = "0".repeat(source.len());
        self.scratch()?;
        self.git_in_scratch().run("read-tree").arg(tree).done()?;
        self.git_in_scratch().set_entries(paths.iter().map(|path| match wanted.get(path) {
            Some(entry) => (path, entry.mode, &*entry.id),
            None => (path, 0, &*none),
        }))?;
        self.git_in_scratch().run("write-tree").text()
    }
}
