//! Finding the other names of a file with hard links.

use std::collections::HashSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ignore::WalkBuilder;

use super::{Files, MEMORY, is_git};

/// A file's names, apart from the one that it was opened by.
#[derive(Default)]
pub(crate) struct Links {
    /// Those in the root and the folders that are treated like it.
    pub inside: Vec<PathBuf>,
    /// It has more, which this change may not reach: elsewhere, hidden, in Git's data, or the memory.
    pub has_outside: bool,
}

/// Whether a name in the project may change when its file is written by another name.
pub(crate) fn follows_its_links(path: &Path) -> bool {
    !path.iter().any(is_git) && !path.ends_with(MEMORY)
}

impl Files {
    /// Nothing lists a file's names, so for one that has several this walks until all are found.
    pub(crate) fn links(&self, path: &Path, file: &Metadata) -> Links {
        let others = file.nlink().saturating_sub(1) as usize;
        if others == 0 {
            return Links::default();
        }
        let identity = |of: &Metadata| (of.dev(), of.ino());
        // Folders that nest, or are mounted twice, show one name by several paths.
        let name =
            |path: &Path| Some((identity(&path.parent()?.metadata().ok()?), path.file_name()?.to_owned()));
        let mut seen = HashSet::from([name(path)]);
        let inside: Vec<_> = (self.scope.folders())
            .flat_map(|folder| WalkBuilder::new(folder).standard_filters(false).build().flatten())
            .filter(|entry| entry.ino() == Some(file.ino()))
            .filter(|entry| entry.metadata().is_ok_and(|found| identity(&found) == identity(file)))
            .map(ignore::DirEntry::into_path)
            .filter(|path| !self.is_hidden(path, false) && follows_its_links(path))
            .filter(|path| seen.insert(name(path)))
            .take(others)
            .collect();
        Links { has_outside: inside.len() < others, inside }
    }
}
