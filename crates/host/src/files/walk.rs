//! Walking a tree depth-first in name order, by open folders, without following links.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use rustix::fs::{self, AtFlags, FileType};
use tenon_types::{CancellationToken, Fault, text};

use super::ignores::{IgnoreCache, IgnoreRules};
use super::place::open_dir;
use super::view::count;
use super::{Files, guard, invalid};

/// Each level holds a file descriptor.
const DEPTH_LIMIT: usize = 100;
const GLOB_LIMIT: usize = 1024;

pub(super) struct WalkEntry {
    /// The folder that holds it.
    pub dir: Arc<OwnedFd>,
    pub path: PathBuf,
    pub kind: FileType,
}

/// Yields what is neither ignored, hidden nor `.git`. It ends early if the call is cancelled.
pub(super) struct Walk<'a> {
    ignores: &'a IgnoreCache,
    /// Those whose hidden paths are left out.
    files: Option<&'a Files>,
    cancel: &'a CancellationToken,
    recursive: bool,
    levels: Vec<WalkLevel>,
    pub ignored: usize,
    /// The folders that could not be entered.
    pub missed: Vec<PathBuf>,
}

struct WalkLevel {
    dir: Arc<OwnedFd>,
    path: PathBuf,
    rules: IgnoreRules,
    names: std::vec::IntoIter<(OsString, FileType)>,
}

impl<'a> Walk<'a> {
    pub fn new(
        files: &'a Files,
        start: &Path,
        recursive: bool,
        cancel: &'a CancellationToken,
    ) -> io::Result<Self> {
        let place = files.place(start)?;
        let dir = open_dir(&place.dir, &place.name)?;
        let rules = files.shared.ignores.above(start, files.folder_of(start).unwrap_or(start));
        let levels = vec![WalkLevel::read(&files.shared.ignores, dir, start, &rules)?];
        Ok(Self {
            ignores: &files.shared.ignores,
            files: Some(files),
            cancel,
            recursive,
            levels,
            ignored: 0,
            missed: Vec::new(),
        })
    }

    /// All below `start`, for the user's own eyes.
    pub fn of_user(
        ignores: &'a IgnoreCache,
        start: &Path,
        cancel: &'a CancellationToken,
    ) -> io::Result<Self> {
        let levels =
            vec![WalkLevel::read(ignores, open_dir(fs::CWD, start)?, start, &ignores.above(start, start))?];
        Ok(Self { ignores, files: None, cancel, recursive: true, levels, ignored: 0, missed: Vec::new() })
    }
}

impl WalkLevel {
    fn read(ignores: &IgnoreCache, dir: OwnedFd, path: &Path, outer: &IgnoreRules) -> io::Result<Self> {
        let mut names = Vec::new();
        for entry in fs::Dir::new(dir.try_clone()?)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let kind = match entry.file_type() {
                FileType::Unknown => fs::statat(&dir, name, AtFlags::SYMLINK_NOFOLLOW)
                    .map_or(FileType::Unknown, |stat| FileType::from_raw_mode(stat.st_mode)),
                kind => kind,
            };
            if name != "." && name != ".." {
                names.push((name.to_owned(), kind));
            }
        }
        names.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let has = |wanted: &str| names.binary_search_by_key(&OsStr::new(wanted), |(name, _)| name).is_ok();
        let rules = ignores.within(outer, &dir, path, has);
        Ok(Self { dir: Arc::new(dir), path: path.to_owned(), rules, names: names.into_iter() })
    }
}

impl Iterator for Walk<'_> {
    type Item = WalkEntry;

    fn next(&mut self) -> Option<WalkEntry> {
        while !self.cancel.is_cancelled() {
            let has_room = self.levels.len() < DEPTH_LIMIT;
            let level = self.levels.last_mut()?;
            let Some((name, kind)) = level.names.next() else {
                self.levels.pop();
                continue;
            };
            let entry = WalkEntry { dir: level.dir.clone(), path: level.path.join(&name), kind };
            if guard::is_git(&name)
                || self.files.is_some_and(|files| files.is_hidden(&entry.path, kind.is_dir()))
            {
                continue;
            }
            if level.rules.ignore(&entry.path, kind.is_dir()) {
                self.ignored += 1;
                continue;
            }
            if self.recursive && kind.is_dir() {
                let dir = if has_room { open_dir(&level.dir, &name) } else { Err(ErrorKind::Other.into()) };
                match dir.and_then(|dir| WalkLevel::read(self.ignores, dir, &entry.path, &level.rules)) {
                    Ok(inner) => self.levels.push(inner),
                    Err(_) => self.missed.push(entry.path.clone()),
                }
            }
            return Some(entry);
        }
        None
    }
}

impl Files {
    /// A closing note on what could not be read, so that silence about it is not taken for absence.
    pub(super) fn note_missed(&self, missed: &[PathBuf]) -> String {
        let Some(first) = missed.iter().min() else { return String::new() };
        let first = self.show(first);
        let first = self.secrets().mask(&first);
        let paths = count(missed.len(), "path", "paths");
        format!("[{paths} could not be read in full, such as {}.]\n", text::line(&first, 300))
    }
}

pub(super) const LITERAL_BRACKETS: &str =
    "[Nothing matched the glob, so its brackets were taken literally, as part of a name.]\n";

/// A glob from the model. Without a `/` it is for names; with one, for paths from the start of the walk,
/// from `cwd` or from the top of the file system. A leading `!` leaves out what it matches, folders too.
pub(super) struct Glob<'a> {
    set: GlobSet,
    start: &'a Path,
    cwd: &'a Path,
    is_for_names: bool,
    excludes: bool,
}

impl<'a> Glob<'a> {
    pub fn new(glob: &str, start: &'a Path, cwd: &'a Path) -> Result<Self, Fault> {
        let bad = |why: String| invalid(why).hint("Globs look like *.rs or src/**/*.{ts,tsx}.");
        if glob.is_empty() || glob.len() > GLOB_LIMIT {
            return Err(bad(format!("A glob must have 1 to {GLOB_LIMIT} bytes")));
        }
        let excludes = glob.starts_with('!');
        let glob = glob[usize::from(excludes)..].trim_end_matches('/');
        let built = GlobBuilder::new(glob.trim_start_matches("./")).literal_separator(true).build();
        let set = built.and_then(|glob| GlobSetBuilder::new().add(glob).build());
        let set = set.map_err(|error| bad(format!("Bad glob: {}", error.kind())))?;
        Ok(Self { set, start, cwd, is_for_names: !glob.contains('/'), excludes })
    }

    /// The same with its brackets as part of a name, as in `app/[id]/*.tsx`. `None` if it has none.
    pub fn with_literal_brackets(glob: &str) -> Option<String> {
        let is_plain = glob.contains('[') && !glob.contains('\\') && !glob.starts_with('!');
        is_plain.then(|| glob.replace('[', "\\[").replace(']', "\\]"))
    }

    pub fn excludes(&self) -> bool {
        self.excludes
    }

    pub fn admits(&self, path: &Path) -> bool {
        let matches = |path: &Path| {
            if self.is_for_names {
                return path.file_name().is_some_and(|name| self.set.is_match(name));
            }
            let rests = [self.start, self.cwd, Path::new("")].map(|base| path.strip_prefix(base));
            rests.into_iter().flatten().any(|rest| self.set.is_match(rest))
        };
        if self.excludes {
            !path.ancestors().take_while(|up| *up != self.start).any(matches)
        } else {
            matches(path)
        }
    }
}
