//! Merging: in a worktree, or apart from all of them.

use std::collections::BTreeMap;

use tenon_types::{CommitId, Fault};

use crate::changelog::is_changelog;
use crate::disk::os;
use crate::error::{Result, code, id, listed};
use crate::files::{Paths, TreeEntry, folders};
use crate::locked::{FilesState, Incoming, LockedWorktree, MoveState};
use crate::run::{fields, joined, lossy};
use crate::save::SnapshotScope;
use crate::walk::walk;
use crate::{Repo, Worktree};

/// For each file that conflicts: the base's version, ours and theirs.
type Versions = BTreeMap<Vec<u8>, [Option<TreeEntry>; 3]>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Merged {
    Clean(CommitId),
    /// The markers are in the files, and the next `save` concludes the merge.
    Conflicts(Vec<String>),
}

/// A change that was made to a commit, on no branch.
#[derive(Clone)]
pub struct Applied {
    /// The files that conflict have markers in it.
    pub commit: CommitId,
    pub conflicts: Vec<String>,
    versions: Versions,
}

impl From<CommitId> for Applied {
    fn from(commit: CommitId) -> Self {
        Self { commit, conflicts: Vec::new(), versions: Versions::new() }
    }
}

impl Repo {
    /// Makes the change from one commit to another as one commit on `onto`. If it changes nothing there, the
    /// answer is `onto`.
    pub async fn apply(&self, onto: &CommitId, [from, to]: [&CommitId; 2], message: &str) -> Result<Applied> {
        if from == to {
            return Ok(onto.clone().into());
        } else if from == onto {
            return self.commit(to, std::slice::from_ref(onto), message).await.map(Applied::from);
        }
        let [onto, from, to] = [id(onto)?, id(from)?, id(to)?];
        let message = message.to_owned();
        self.merging(move |merger| {
            let (tree, versions) = merger.combine_versions(&[&from], &onto, &to, "--find-renames")?;
            if versions.is_empty() && tree == merger.repo.tree_now(&onto)? {
                return Ok(CommitId::new(onto).into());
            }
            let commit = CommitId::new(merger.git().commit(&tree, &[&onto], &message)?);
            Ok(Applied { commit, conflicts: versions.keys().map(lossy).collect(), versions })
        })
        .await
    }

    /// A commit in place of this one, in which these files are as they are in `source`.
    pub async fn with_files_of(
        &self,
        commit: &CommitId,
        source: &CommitId,
        paths: &[String],
    ) -> Result<CommitId> {
        let [commit, source] = [id(commit)?, id(source)?];
        let paths: Paths = paths.iter().map(|path| path.as_bytes().into()).collect();
        self.merging(move |merger| {
            let tree = merger.with_files_of(&commit, &source, &paths)?;
            let old = merger.git().log().args(["-1", &commit]).commits()?;
            let parents: Vec<_> = old.iter().flat_map(|old| &old.parents).map(CommitId::as_str).collect();
            let message = old.first().map_or("", |old| &old.message);
            merger.git().commit(&tree, &parents, message).map(CommitId::new)
        })
        .await
    }

    /// Work that needs a worktree's private folder, and none of its files.
    pub(crate) async fn merging<T: Send + 'static>(
        &self,
        job: impl FnOnce(&LockedWorktree) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.work(move |repo| {
            let admin = repo.dir.join("merging");
            let (branch, state) = Default::default();
            let lock = repo.lock("merging")?;
            let merger = LockedWorktree { repo, path: &admin, branch, admin: admin.clone(), lock, state };
            let value = job(&merger)?;
            crate::disk::erase(&admin).map(|()| value)
        })
        .await
    }
}

impl Worktree {
    /// Merges the commit, never by a fast-forward. Repeating the call repeats its answer.
    pub async fn merge(&self, commit: &CommitId, message: &str) -> Result<Merged> {
        let commit = id(commit)?;
        let message = message.to_owned();
        self.with_lock(move |locked| locked.merge(&commit, None, &message)).await
    }

    /// The same for a commit of a branch that may have been made anew. Only its difference to `from` counts.
    pub async fn merge_since(&self, [from, commit]: [&CommitId; 2], message: &str) -> Result<Merged> {
        let [from, commit] = [id(from)?, id(commit)?];
        let message = message.to_owned();
        self.with_lock(move |locked| locked.merge(&commit, Some(&from), &message)).await
    }

    /// Puts a change in the files and the index, where `git status` shows it with its conflicts. The next `save`
    /// commits it.
    pub async fn show(&self, applied: &Applied) -> Result<()> {
        let applied = applied.clone();
        self.with_lock(move |locked| locked.show(&applied)).await
    }

    /// Changes exactly when a file does that is not ignored or set aside.
    pub async fn files_id(&self) -> Result<String> {
        self.with_lock(|locked| {
            let head = locked.ready()?;
            let shown = locked.shown(&head);
            let now = locked.snapshot(shown, &locked.repo.content(shown)?, SnapshotScope::All)?;
            locked.tree_of(&now.files)
        })
        .await
    }
}

fn unsaved(message: String) -> Fault {
    Fault::new(code::UNSAVED_WORK, message).hint("Save the workspace first.")
}

impl LockedWorktree<'_> {
    fn merge(&mut self, other: &str, base: Option<&str>, message: &str) -> Result<Merged> {
        let head = self.ready()?;
        let kind = Incoming::Merge(other.into());
        match self.unfinished(&head) {
            Some(open) if *open == kind => {
                return Ok(Merged::Conflicts(self.state.conflicts.iter().map(lossy).collect()));
            }
            Some(_) => return Err(unsaved(format!("Another merge is unfinished in {:?}", self.path))),
            None => {}
        }
        let bases = match base {
            Some(base) => base.into(),
            None => self.git().run("merge-base --all").args([&head, other]).answer()?.unwrap_or_default(),
        };
        if bases == other {
            return Ok(Merged::Clean(CommitId::new(head)));
        }
        let (tree, conflicts) =
            self.combine(&bases.lines().collect::<Vec<_>>(), &head, other, "--find-renames")?;
        let (state, merged) = if conflicts.is_empty() {
            let commit = self.git().commit(&tree, &[&head, other], message)?;
            (MoveState::to(&commit, FilesState::InPlace), Merged::Clean(CommitId::new(commit)))
        } else {
            let merged = Merged::Conflicts(conflicts.iter().map(lossy).collect());
            let state =
                MoveState { head: head.clone(), tree, other: Some(kind), conflicts, ..Default::default() };
            (state, merged)
        };
        self.move_to_merge(&head, state).map(|()| merged)
    }

    fn move_to_merge(&mut self, head: &str, state: MoveState) -> Result<()> {
        match &self.move_to(head, state)?[..] {
            [] => Ok(()),
            paths => Err(unsaved(format!("The merge would overwrite {} in {:?}", listed(paths), self.path))),
        }
    }

    fn show(&mut self, applied: &Applied) -> Result<()> {
        let head = self.ready()?;
        let commit = id(&applied.commit)?;
        let state = MoveState {
            head: head.clone(),
            tree: self.repo.tree_now(&commit)?,
            other: Some(Incoming::Change(commit)),
            conflicts: applied.conflicts.iter().map(|path| path.as_bytes().into()).collect(),
            ..Default::default()
        };
        self.move_to_merge(&head, state)?;
        let mut entries = Vec::new();
        for (path, versions) in
            applied.versions.iter().filter(|(path, _)| applied.conflicts.contains(&lossy(path)))
        {
            // The entry without a stage must go first.
            let mut lines = vec![format!("0 {}", "0".repeat(head.len()))];
            let stages =
                versions.iter().zip(1..).filter_map(|(entry, stage)| entry.as_ref().zip(Some(stage)));
            lines.extend(stages.map(|(entry, stage)| format!("{:o} {} {stage}", entry.mode, entry.id)));
            entries.extend(lines.iter().map(|line| [line.as_bytes(), b"\t", path].concat()));
        }
        self.git_on("index").run("update-index -z --index-info").input(joined(&entries)).done()
    }

    /// Merges in the private folder, where Git writes only what changes. Gives the tree, with markers in
    /// the files that conflict, and their paths.
    pub fn combine(
        &self,
        bases: &[&str],
        ours: &str,
        theirs: &str,
        renames: &str,
    ) -> Result<(String, Paths)> {
        let (tree, versions) = self.combine_versions(bases, ours, theirs, renames)?;
        Ok((tree, versions.into_keys().collect()))
    }

    fn combine_versions(
        &self,
        bases: &[&str],
        ours: &str,
        theirs: &str,
        renames: &str,
    ) -> Result<(String, Versions)> {
        let scratch = self.scratch()?;
        let git = || self.git_in_scratch();
        git().run("read-tree").arg(ours).done()?;
        let merge = git().env(&format!("GITHEAD_{ours}"), "HEAD").run("merge-recursive").arg(renames);
        let output = merge.args(bases).args(["--", ours, theirs]).output()?;
        if output.code == Some(0) {
            return Ok((git().run("write-tree").text()?, Versions::new()));
        }
        let mut versions = read_versions(&git().run("ls-files -z --unmerged").bytes()?);
        let conflicts: Paths = versions.keys().cloned().collect();
        if output.code != Some(1) || conflicts.is_empty() {
            return Err(output.fault());
        }
        let mut merged = git().index_files()?;
        let ours = self.git().tree_files(ours)?;
        let found = walk(&scratch, &merged, &Paths::new(), &[], None)?;
        merged.retain(|path, _| !conflicts.contains(path));
        let is_file =
            |path: &[u8]| scratch.join(os(path)).symlink_metadata().is_ok_and(|data| !data.is_dir());
        let written = found.tracked.iter().chain(&found.untracked).chain(&found.ignored);
        let written: Vec<_> = written.filter(|path| !merged.contains_key(*path) && is_file(path)).collect();
        // Where Git wrote nothing, it meant our side to stay.
        let folders = folders(merged.keys().chain(written.iter().copied()));
        let none = "0".repeat(theirs.len());
        git().set_entries(conflicts.iter().map(|path| match ours.get(path) {
            Some(entry) if !folders.contains(&path[..]) => (path, entry.mode, &*entry.id),
            _ => (path, 0, &*none),
        }))?;
        git().run("update-index --add --replace -z --stdin").input(joined(written)).done()?;
        for path in conflicts.iter().filter(|path| is_changelog(path)) {
            if let Some(entry) = self.join_additions(&versions[path])? {
                git().set_entries([(path, entry.mode, &*entry.id)])?;
                versions.remove(path);
            }
        }
        Ok((git().run("write-tree").text()?, versions))
    }
}

/// Each entry is `MODE ID STAGE`, a tab and the path.
fn read_versions(unmerged: &[u8]) -> Versions {
    let mut versions = Versions::new();
    for line in fields(unmerged) {
        let Some(tab) = line.iter().position(|&byte| byte == b'\t') else { continue };
        let words = lossy(&line[..tab]);
        let [mode, id, stage] = words.split(' ').collect::<Vec<_>>()[..] else { continue };
        let Some(side) = ["1", "2", "3"].iter().position(|it| *it == stage) else { continue };
        let entry = u32::from_str_radix(mode, 8).ok().map(|mode| TreeEntry { mode, id: id.into() });
        versions.entry(line[tab + 1..].into()).or_default()[side] = entry;
    }
    versions
}
