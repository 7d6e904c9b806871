//! Where a session works, and what it may do there.

use std::path::PathBuf;
use std::sync::Arc;

use tenon_types::{Grants, Secrets};

use crate::ApprovalGate;

/// Fixed for the life of a host. Every path in it is absolute, with links resolved.
#[derive(Clone, Debug)]
pub struct Scope {
    pub root: PathBuf,
    /// Inside `root`. Relative paths start here.
    pub cwd: PathBuf,
    /// Further folders that are treated like `root`.
    pub extra_dirs: Vec<PathBuf>,
    /// Tenon's own state, configuration and key files, and the user's credential files. No tool, command or
    /// checkpoint reaches them even inside `root`. Some may not exist.
    pub private: Vec<PathBuf>,
    /// A private folder for the old content of files that are written in place. Made on first use.
    pub backup_dir: PathBuf,
    /// Those of the flags. In an interactive session, its mode says which grants are in force.
    pub grants: Grants,
    /// Makes the session interactive.
    pub gate: Option<Arc<ApprovalGate>>,
    /// It is a role's in a team, where no flag grants writing or Git.
    pub in_team: bool,
    /// Globs of paths that file tools always refuse. They read like lines of a `.gitignore` in `root`.
    pub denied_paths: Vec<String>,
    /// Starts of commands that are always refused.
    pub denied_commands: Vec<String>,
    pub secrets: Arc<Secrets>,
}

impl Scope {
    /// `root` and the folders that are treated like it.
    pub fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.root).chain(&self.extra_dirs)
    }
}

/// With the links resolved in as much of it as exists.
pub fn resolved(path: PathBuf) -> PathBuf {
    let found =
        path.ancestors().find_map(|start| Some((start.canonicalize().ok()?, path.strip_prefix(start).ok()?)));
    found.map_or_else(|| path.clone(), |(start, rest)| start.components().chain(rest.components()).collect())
}
