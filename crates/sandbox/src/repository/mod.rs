//! Reads a repository's own files. It runs no `git`, which a command may have put on the `PATH`.

pub(crate) mod index;
mod programs;
mod settings;

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::files::read;

pub(crate) const LARGEST_FILE: u64 = 16 << 20;
/// Git follows includes no deeper.
pub(crate) const DEEPEST_INCLUDE: usize = 10;

/// A folder that has a `.git`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkTree {
    pub top: PathBuf,
    /// Its own Git folder.
    pub store: PathBuf,
    /// The one that it shares with linked work trees.
    pub common: PathBuf,
}

impl WorkTree {
    pub fn at(top: &Path) -> Option<Self> {
        let store = store_of(&top.join(".git"))?;
        let common = line_of(&store.join("commondir")).and_then(|line| store.join(line).canonicalize().ok());
        Some(Self { top: top.into(), common: common.unwrap_or_else(|| store.clone()), store })
    }

    /// Those that hold a path, from the innermost.
    pub fn around(path: &Path) -> impl Iterator<Item = Self> {
        path.ancestors().filter(|above| above.join(".git").exists()).filter_map(Self::at)
    }

    /// The paths from its top of all that it tracks, in no order.
    pub fn tracked_names(&self) -> Vec<Box<[u8]>> {
        index::names(&self.store)
    }

    pub fn is_tracked(file: &Path) -> bool {
        Self::around(file).next().is_some_and(|tree| tree.tracks(file))
    }

    pub(crate) fn tracks(&self, file: &Path) -> bool {
        !self.entries_in(&[file.into()]).is_empty()
    }

    /// The tracked files at or below these paths.
    pub(crate) fn tracked_in(&self, paths: &[PathBuf]) -> BTreeSet<PathBuf> {
        self.entries_in(paths).into_iter().map(|entry| entry.path).collect()
    }

    pub(crate) fn entries_in(&self, paths: &[PathBuf]) -> Vec<index::Entry> {
        let inner = paths.iter().filter_map(|path| path.strip_prefix(&self.top).ok());
        let names: BTreeSet<&[u8]> = inner.map(|name| name.as_os_str().as_bytes()).collect();
        if names.is_empty() {
            return Vec::new();
        }
        index::files(&self.store, &self.top, &|name| {
            let folders = (0..name.len()).filter(|&end| end == 0 || name[end] == b'/');
            folders.chain([name.len()]).any(|end| names.contains(&name[..end]))
        })
    }
}

/// The folder that a `.git` is or names.
pub(crate) fn store_of(entry: &Path) -> Option<PathBuf> {
    let named = line_of(entry).and_then(|line| Some(entry.parent()?.join(line.strip_prefix("gitdir: ")?)));
    named.as_deref().unwrap_or(entry).canonicalize().ok().filter(|store| store.is_dir())
}

pub(crate) fn line_of(path: &Path) -> Option<String> {
    Some(String::from_utf8(read(path, libc::PATH_MAX as u64)?).ok()?.trim_end().into())
}
