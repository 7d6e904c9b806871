//! The file tools' refusals by name, for whoever shows a model files that are not on disk.

use std::path::{Path, PathBuf};

use ignore::gitignore::Gitignore;
use tenon_types::Fault;

use super::has_secret_name;
use crate::denied_paths::{denied_globs, is_denied};

pub struct RefusedPaths(Gitignore);

impl RefusedPaths {
    /// `denied` are the globs of `permissions.deny`.
    pub fn new(denied: &[String]) -> Result<Self, Fault> {
        denied_globs(denied).map(Self)
    }

    /// For a file's path from the project's top.
    pub fn contains(&self, path: &Path) -> bool {
        has_secret_name(path) || is_denied(&self.0, [&PathBuf::new()].into_iter(), path, false)
    }
}
