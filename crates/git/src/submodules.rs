//! What a save makes of changes in submodules.
//!
//! A pointer to a commit of Tenon's would break every clone, since the submodule's remote lacks it. So a pointer
//! moves only to a commit of the user's. Any other change becomes a commit for the user to fetch.

use std::collections::BTreeMap;

use tenon_types::log::OrWarn;
use tenon_types::{Digest, text};

use crate::disk::{os, parents};
use crate::error::{Result, listed, reference};
use crate::files::{Files, Paths, differing};
use crate::import::CommitFiles;
use crate::locked::{DRAFT, LockedWorktree};
use crate::run::{lossy, shell_word};
use crate::save::SnapshotScope;
use crate::{Checkout, Withheld, WithheldReason};

const SUBJECT_BYTES: usize = 72;

/// The changes in one submodule, and in none within it.
struct Changes<'a> {
    folder: &'a [u8],
    /// The commit that it points to.
    commit: &'a str,
    /// From the worktree's top.
    paths: Paths,
}

impl Changes<'_> {
    fn inner<'p>(&self, path: &'p [u8]) -> &'p [u8] {
        &path[self.folder.len() + 1..]
    }
}

impl LockedWorktree<'_> {
    /// Moves the pointers in the draft index, whose tree is `tree`, as far as they can follow the files. It gives
    /// the changes that are left.
    pub fn settle_submodules(&self, base: &str, tree: &str) -> Result<Withheld> {
        self.follow_staged_pointers(base, tree)?;
        let content = self.repo.content(tree)?;
        let now = self.snapshot(tree, &content, SnapshotScope::Rescue)?;
        let mut withheld: Withheld =
            now.refused.into_iter().map(|path| (path, WithheldReason::RefusedName)).collect();
        for mut changes in by_submodule(&content, &now.files) {
            // Without its commit, there are no changes to hand over either.
            let is_there = self.repo.has(changes.commit)?;
            if is_there {
                withheld.extend(self.take_secret_paths(
                    changes.commit,
                    &content.files,
                    &mut changes.paths,
                )?);
            }
            let mut command = None;
            if let Some(theirs) = self.users_submodule(changes.folder)
                && is_there
                && !changes.paths.is_empty()
            {
                let files = self.changed_tree(&changes, &now.files)?;
                let is_nested = parents(changes.folder).any(|folder| content.submodules.contains_key(folder));
                let moved =
                    if is_nested { Ok(false) } else { self.point_to(&files, changes.folder, &theirs) };
                if moved.or_warn("move the pointer of a submodule") == Some(true) {
                    continue;
                }
                command = Some(self.keep_for_user(&changes, &files, &theirs)?);
            }
            let reason = WithheldReason::InSubmodule { command };
            withheld.extend(changes.paths.iter().map(|path| (lossy(path), reason.clone())));
        }
        Ok(withheld)
    }

    fn users_submodule(&self, folder: &[u8]) -> Option<Checkout> {
        let top = self.repo.checkout.as_ref()?.join(os(folder));
        if !top.join(".git").exists() {
            return None;
        }
        Checkout::at(&top).or_warn("open a submodule")
    }

    /// Where somebody has staged a pointer to another commit of the user's, the files that they have not edited
    /// follow it.
    fn follow_staged_pointers(&self, base: &str, tree: &str) -> Result<()> {
        let mut moved = Paths::new();
        for (folder, entry) in self.git().changed_files(base, tree)?.1 {
            if entry.is_submodule()
                && let Some(theirs) = self.users_submodule(&folder)
                && theirs.find_commit(&entry.id)?.is_some()
            {
                self.repo.import_submodule(&theirs, &entry.id)?;
                moved.insert(folder);
            }
        }
        if moved.is_empty() {
            return Ok(());
        }
        let old = self.repo.content(base)?;
        let new = self.repo.content(tree)?.files;
        let now = self.snapshot(base, &old, SnapshotScope::Rescue)?.files;
        let mut stale = differing(&old.files, &new);
        stale.retain(|path| {
            parents(path).any(|folder| moved.contains(folder)) && now.get(path) == old.files.get(path)
        });
        self.place(&stale, &new, &BTreeMap::new()).map(drop)
    }

    /// The submodule's tree with the changes.
    fn changed_tree(&self, changes: &Changes, now: &Files) -> Result<String> {
        let mut files = self.git().tree_files(changes.commit)?;
        for path in &changes.paths {
            match now.get(path) {
                Some(entry) => files.insert(changes.inner(path).into(), entry.clone()),
                None => files.remove(changes.inner(path)),
            };
        }
        self.tree_of(&files)
    }

    /// Points the submodule to the user's commit with exactly this tree, and says whether there is one.
    fn point_to(&self, tree: &str, folder: &[u8], theirs: &Checkout) -> Result<bool> {
        let git = theirs.git().run("log --no-show-signature").arg("--format=%T %H");
        // What they have only fetched from Tenon is on no remote either.
        let log = git.args(["--exclude=refs/stash", "--exclude=refs/heads/tenon/*", "--all", "--"]).text()?;
        let Some(commit) = log.lines().find_map(|line| line.strip_prefix(tree)?.strip_prefix(' ')) else {
            return Ok(false);
        };
        self.repo.import_submodule(theirs, commit)?;
        self.git_on(DRAFT).set_entries([(&folder.to_vec(), 0o160_000, commit)])?;
        Ok(true)
    }

    /// Commits the tree on the submodule's commit, and gives the command that makes that a branch of the user's.
    fn keep_for_user(&self, changes: &Changes, tree: &str, theirs: &Checkout) -> Result<String> {
        // The same changes keep their ref from one save to the next.
        let digest = Digest::of([changes.commit, tree].concat());
        let own = self.branch.trim_start_matches("refs/heads/");
        let name = format!("{own}-submodule-{}", text::head(digest.as_str(), 12));
        let kept = reference("rescue", &name)?;
        if self.git().resolve(&kept)?.is_none() {
            let paths: Vec<_> = changes.paths.iter().map(|path| lossy(changes.inner(path))).collect();
            let mut message = format!("Update {}", listed(&paths));
            if message.len() > SUBJECT_BYTES {
                message = format!("Update {} file(s)", paths.len());
            }
            let commit = self.git().commit(tree, &[changes.commit], &message)?;
            self.repo.set_ref(&self.lock, &kept, &commit, None)?;
        }
        let [to, from] = [theirs.top(), &*self.repo.dir].map(|path| shell_word(&path.to_string_lossy()));
        Ok(format!("git -C {to} fetch --no-tags {from} {kept}:refs/heads/tenon/{}", name.replace('/', "-")))
    }
}

fn by_submodule<'a>(content: &'a CommitFiles, now: &Files) -> Vec<Changes<'a>> {
    let mut all = BTreeMap::new();
    for path in differing(&content.files, now) {
        let innermost = parents(&path).rev().find_map(|folder| content.submodules.get_key_value(folder));
        if let Some((folder, commit)) = innermost {
            let changes = all.entry(folder).or_insert(Changes { folder, commit, paths: Paths::new() });
            changes.paths.insert(path);
        }
    }
    all.into_values().collect()
}
