//! The folders that a turn's checkpoints reach.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::node::{Found, Terms, is_gone};
use crate::Scope;
use crate::files::place::{FileLocation, open_dir, outermost};

#[derive(Clone, Debug)]
pub(super) struct Area {
    pub root: PathBuf,
    pub extra_dirs: Vec<PathBuf>,
    /// Nothing in these is recorded.
    pub left_out: Vec<PathBuf>,
}

impl Area {
    pub fn of(scope: &Scope) -> Self {
        let mut extra_dirs: Vec<_> =
            scope.extra_dirs.iter().filter(|dir| **dir != scope.root).cloned().collect();
        extra_dirs.sort();
        extra_dirs.dedup();
        let kernel = ["/dev", "/proc", "/sys"].map(PathBuf::from);
        // A private folder that holds the root hides nothing in it.
        let left_out = scope.private.iter().chain(&kernel).filter(|path| !scope.root.starts_with(path));
        let left_out = left_out.cloned().collect();
        Self { root: scope.root.clone(), extra_dirs, left_out }
    }

    pub fn tops(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.root).chain(&self.extra_dirs)
    }

    pub fn top_of(&self, path: &Path) -> io::Result<&Path> {
        Ok(outermost(self.tops(), path).ok_or(ErrorKind::PermissionDenied)?)
    }

    /// Opens the way to a path, through no link.
    pub fn place(&self, path: &Path) -> io::Result<FileLocation> {
        FileLocation::open(self.top_of(path)?, path)
    }

    pub fn folder(&self, path: &Path) -> io::Result<OwnedFd> {
        self.place(path).and_then(|place| open_dir(&place.dir, &place.name))
    }

    /// What lies behind a link is absent.
    pub fn look(&self, path: &Path, terms: Terms) -> io::Result<Found> {
        match self.place(path) {
            Err(error) if is_gone(&error) => Ok(Found::ABSENT),
            place => place.and_then(|place| Found::at(&place.dir, &place.name, terms)),
        }
    }

    /// Relative to the root, if it lies there.
    pub fn relative<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.root).unwrap_or(path)
    }

    /// NULs part the paths, and an empty one ends the tops.
    pub fn encode(&self) -> Vec<u8> {
        let end = PathBuf::new();
        let paths = self.tops().chain([&end]).chain(&self.left_out);
        paths.map(|path| path.as_os_str().as_bytes()).collect::<Vec<_>>().join(&0)
    }

    pub fn decode(bytes: &[u8]) -> Self {
        let mut paths = bytes.split(|&byte| byte == 0).map(|path| PathBuf::from(OsStr::from_bytes(path)));
        let root = paths.next().unwrap_or_default();
        let extra_dirs = paths.by_ref().take_while(|path| !path.as_os_str().is_empty()).collect();
        Self { root, extra_dirs, left_out: paths.collect() }
    }
}
