//! Finds a project's Git data, and decides what commands may do with it.
//!
//! All of it may have been written by a command, so none of it is trusted to point outside the project.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::inputs::{Inputs, user_home};
use super::paths::Plan;
use crate::files::read;
use crate::repository::{LARGEST_FILE, index, line_of, store_of};
use crate::{Access, Policy, WorkTree};

/// What builds and package managers fill and delete. Clones in there are not the user's.
const GENERATED: &[&str] =
    &[".git", ".cache", ".tox", ".venv", "_build", "build", "node_modules", "target", "venv"];

#[derive(Default)]
pub struct Repositories {
    /// The paths named `.git` that matter, also where there is none yet.
    pub entries: BTreeSet<PathBuf>,
    /// The folders that they lead to.
    pub stores: BTreeSet<PathBuf>,
    /// The tops of the work trees that a project folder is a part of.
    enclosing: Vec<PathBuf>,
}

impl Repositories {
    pub fn find(policy: &Policy) -> Self {
        let mut found = Self::default();
        for folder in &policy.folders {
            found.entries.insert(folder.join(".git"));
            if let Some(top) = enclosing_top(folder, policy) {
                found.entries.insert(top.join(".git"));
                found.enclosing.push(top.into());
            }
            if policy.write || policy.git {
                found.entries.extend(nested(folder, policy));
            }
        }
        let in_project = |path: &Path| policy.folders.iter().any(|folder| path.starts_with(folder));
        for entry in found.entries.clone() {
            let Some(store) = store_of(&entry) else { continue };
            let common =
                line_of(&store.join("commondir")).and_then(|line| store.join(line).canonicalize().ok());
            if policy.write || policy.git {
                let top = entry.parent().unwrap_or(&entry);
                found
                    .entries
                    .extend(index::submodules(&store, top).into_iter().filter(|entry| in_project(entry)));
            }
            if store == entry || in_project(&store) || points_back(&store, &entry) {
                // Git keeps a linked work tree's own data in `worktrees` of the common folder.
                let is_own = |common: &PathBuf| {
                    in_project(common) || store.parent() == Some(&common.join("worktrees"))
                };
                found.stores.extend(common.filter(is_own));
                found.stores.insert(store);
            }
        }
        found
    }

    pub fn add_to(&self, plan: &mut Plan, inputs: &Inputs) {
        let policy = inputs.policy;
        for top in &self.enclosing {
            if plan.access(top) == Access::Hidden {
                // `git status` looks at the whole work tree. Its history holds the tracked files anyway.
                plan.set(top, Access::List);
                plan.tracked.extend(
                    WorkTree::at(top).iter().flat_map(|tree| tree.tracked_in(std::slice::from_ref(top))),
                );
            }
            let between = policy
                .folders
                .iter()
                .flat_map(|folder| folder.ancestors())
                .filter(|above| above.starts_with(top));
            for packages in between.map(|above| above.join(".venv")) {
                if !packages.is_symlink() {
                    plan.show(&packages);
                }
            }
        }
        let mut set = |path: &Path, access| {
            let can_enforce = inputs.can_mount() || plan.access(path) < access;
            let is_closed = plan.is_in_project(path) && plan.access(path) == Access::Hidden;
            if can_enforce
                && !is_closed
                && path.to_str().is_some()
                && path.canonicalize().is_ok_and(|real| real == path)
            {
                plan.set(path, access);
            }
        };
        self.entries.iter().filter(|entry| entry.is_file()).for_each(|entry| set(entry, Access::Read));
        if policy.write {
            let programs = self.work_trees().flat_map(|tree| tree.programs(&policy.folders));
            programs.for_each(|path| set(&path, Access::Read));
        }
        for store in &self.stores {
            if !policy.git {
                set(store, Access::Read);
                continue;
            }
            // Git moves files between the common folder and those in it, so they must be on one mount.
            if !store.ancestors().skip(1).any(|above| self.stores.contains(above)) {
                set(store, Access::Write);
            }
            ["config", "hooks"].iter().for_each(|name| set(&store.join(name), Access::Read));
        }
    }

    fn work_trees(&self) -> impl Iterator<Item = WorkTree> {
        self.entries.iter().filter_map(|entry| WorkTree::at(entry.parent()?))
    }
}

/// The top of the work tree that `folder` lies in, unless that is the home folder or somebody else's.
fn enclosing_top<'a>(folder: &'a Path, policy: &Policy) -> Option<&'a Path> {
    let top = folder.ancestors().find(|above| above.join(".git").exists()).filter(|top| *top != folder)?;
    let owner = |path: &Path| path.metadata().ok().map(|metadata| metadata.uid());
    let holds_home =
        user_home().and_then(|home| home.canonicalize().ok()).is_some_and(|home| home.starts_with(top));
    let is_walled_off =
        policy.private.iter().any(|private| folder.starts_with(private) && private.starts_with(top));
    (!holds_home && !is_walled_off && owner(&top.join(".git")) == owner(folder)).then_some(top)
}

fn nested<'a>(top: &'a Path, policy: &'a Policy) -> impl Iterator<Item = PathBuf> + 'a {
    let is_users = move |entry: &&PathBuf| {
        let way = entry.parent().and_then(|folder| folder.strip_prefix(top).ok());
        way.is_some_and(|way| !way.iter().any(|name| GENERATED.iter().any(|skipped| name == *skipped)))
    };
    policy.repositories.iter().filter(is_users).cloned()
}

/// Whether the store of a linked work tree or of a submodule says that it belongs to `entry`.
fn points_back(store: &Path, entry: &Path) -> bool {
    let config = read(&store.join("config"), LARGEST_FILE).unwrap_or_default();
    let config = String::from_utf8_lossy(&config);
    let work_tree = config.lines().find_map(|line| line.trim().strip_prefix("worktree = "));
    let claims =
        [line_of(&store.join("gitdir")), work_tree.map(|top| format!("{}/.git", top.trim_matches('"')))];
    claims
        .into_iter()
        .flatten()
        .any(|claim| store.join(claim).canonicalize().is_ok_and(|claimed| claimed == entry))
}
