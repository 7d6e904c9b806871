//! The paths that a repository tracks, since Git keeps those whatever an ignore rule says.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use tenon_sandbox::WorkTree;

pub(super) struct Tracked {
    top: PathBuf,
    sorted: OnceLock<Vec<Box<[u8]>>>,
}

impl Tracked {
    /// Reads nothing until it is asked.
    pub fn new(top: &Path) -> Self {
        Self { top: top.into(), sorted: OnceLock::new() }
    }

    /// Whether `path` is tracked, or is a folder with something tracked in it.
    pub fn holds(&self, path: &Path) -> bool {
        let Ok(name) = path.strip_prefix(&self.top).map(|name| name.as_os_str().as_bytes()) else {
            return false;
        };
        let sorted = self.sorted.get_or_init(|| {
            let mut names = WorkTree::at(&self.top).map(|tree| tree.tracked_names()).unwrap_or_default();
            names.sort();
            names
        });
        let first_from =
            |start: &[u8]| sorted.get(sorted.partition_point(|it| **it < *start)).map(|it| &**it);
        let inside = [name, b"/"].concat();
        first_from(name) == Some(name) || first_from(&inside).is_some_and(|next| next.starts_with(&inside))
    }
}
