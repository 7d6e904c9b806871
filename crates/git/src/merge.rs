//! Merging and reverting.

use tenon_types::{CommitId, Fault};

use crate::disk::os;
use crate::error::{Result, code, listed};
use crate::files::{Paths, folders};
use crate::locked::{FilesState, Incoming, LockedWorktree, MoveState};
use crate::run::{fields, joined, lossy};
use crate::walk::walk;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Merged {
    Clean(CommitId),
    /// The markers are in the files, and the next `save` concludes the merge.
    Conflicts(Vec<String>),
}

impl LockedWorktree<'_> {
    /// Merges `other`, or with a `base` only the difference from there to `other`.
    pub fn merge(&mut self, other: &str, base: Option<&str>, message: &str) -> Result<Merged> {
        let head = self.ready()?;
        let kind =
            if base.is_some() { Incoming::Revert(other.into()) } else { Incoming::Merge(other.into()) };
        let unsaved = |what: String| Fault::new(code::UNSAVED_WORK, what).hint("Save the workspace first.");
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
        if base.is_none() && bases == other {
            return Ok(Merged::Clean(CommitId::new(head)));
        }
        let (tree, conflicts) =
            self.combine(&bases.lines().collect::<Vec<_>>(), &head, other, "--find-renames")?;
        let (state, merged) = if conflicts.is_empty() {
            if base.is_some() && self.tree_id(&head)? == tree {
                return Ok(Merged::Clean(CommitId::new(head)));
            }
            let parents = if base.is_some() { &[&*head][..] } else { &[&*head, other] };
            let commit = self.git().commit(&tree, parents, message)?;
            (MoveState::to(&commit, FilesState::InPlace), Merged::Clean(CommitId::new(commit)))
        } else {
            let merged = Merged::Conflicts(conflicts.iter().map(lossy).collect());
            let state =
                MoveState { head: head.clone(), tree, other: Some(kind), conflicts, ..Default::default() };
            (state, merged)
        };
        match &self.move_to(&head, state)?[..] {
            [] => Ok(merged),
            paths => Err(unsaved(format!("The merge would overwrite {} in {:?}", listed(paths), self.path))),
        }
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
        let scratch = self.scratch()?;
        let git = || self.git_in_scratch();
        git().run("read-tree").arg(ours).done()?;
        let merge = git().env(&format!("GITHEAD_{ours}"), "HEAD").run("merge-recursive").arg(renames);
        let output = merge.args(bases).args(["--", ours, theirs]).output()?;
        if output.code == Some(0) {
            return Ok((git().run("write-tree").text()?, Paths::new()));
        }
        let unmerged = git().run("ls-files -z --unmerged").bytes()?;
        let path = |line: &[u8]| line.splitn(2, |&byte| byte == b'\t').nth(1).map(Vec::from);
        let conflicts: Paths = fields(&unmerged).filter_map(path).collect();
        if output.code != Some(1) || conflicts.is_empty() {
            return Err(output.fault());
        }
        let mut merged = git().index_files()?;
        let ours = self.git().tree_files(ours)?;
        let found = walk(&scratch, &merged, &Paths::new(), &[])?;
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
        Ok((git().run("write-tree").text()?, conflicts))
    }
}
