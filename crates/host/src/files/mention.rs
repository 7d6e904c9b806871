//! The files that a user can mention in a prompt.

use std::path::{Path, PathBuf};

use serde_json::json;
use tenon_types::{CancellationToken, Fault, Object, ToolResult};

use super::ignores::IgnoreCache;
use super::walk::Walk;
use super::{Access, Files, invalid};
use crate::tool::parse;

/// Up to `limit` files below `root` that no ignore file hides, as sorted paths from there. It blocks.
pub fn project_files(root: &Path, limit: usize) -> Vec<PathBuf> {
    let ignores = IgnoreCache::default();
    let cancel = CancellationToken::new();
    let files =
        Walk::of_user(&ignores, root, &cancel).into_iter().flatten().filter(|entry| !entry.kind.is_dir());
    files.filter_map(|entry| Some(entry.path.strip_prefix(root).ok()?.into())).take(limit).collect()
}

impl Files {
    /// What `Read` gives for a file, or `ListFiles` for a folder.
    pub(crate) fn mention(&self, path: &Path, cancel: &CancellationToken) -> Result<ToolResult, Fault> {
        let name = path.to_str().ok_or_else(|| invalid("Its name is not UTF-8"))?;
        let input = Object::from_iter([("path".into(), json!(name))]);
        match self.resolve(name, Access::Read)?.is_dir() {
            true => self.list(&parse(&input)?, cancel),
            false => self.read(&parse(&input)?, cancel),
        }
    }
}
