//! Finding a worktree's files. Git's own walk would open nested repositories, and wait on pipes.

use std::io;
use std::path::Path;

use rustix::fs::FileType;

use crate::disk::{Folder, MAX_DEPTH, os, parents, split, too_deep};
use crate::error::{At, Result};
use crate::files::{Files, Paths};
use crate::ignore_rules::IgnoreRules;
use crate::ignored::{HiddenFiles, is_mark, is_tools_folder};

/// Git's own limit for a file of patterns.
const RULES_LIMIT: u64 = 100 << 20;
/// An ignored folder with more entries was filled by a tool.
const HIDDEN_LIMIT: usize = 2000;

#[derive(Default)]
pub(crate) struct WorktreeFiles {
    /// Tracked files that are there, and submodules whose folder is.
    pub tracked: Paths,
    pub untracked: Paths,
    /// A folder stands for all that is in it.
    pub ignored: Paths,
    /// The plain files among those or in them, but for the folders that are plainly a tool's.
    pub hidden: HiddenFiles,
    /// Of these, what may be somebody's work but is not for a commit. The walk leaves it to its caller.
    pub kept: Paths,
    /// What no commit can hold: the `.git` of nested repositories, pipes, sockets.
    pub litter: Paths,
    /// Each with a slash at its end.
    pub folders: Paths,
    /// Whether a `.gitattributes` names a filter.
    pub has_filters: bool,
}

struct Walk<'a> {
    top: &'a Path,
    tracked: &'a Files,
    aside: &'a Paths,
    only: Option<&'a [u8]>,
    rules: IgnoreRules,
    found: WorktreeFiles,
}

/// With `only`, it keeps to the folders above that path.
pub(crate) fn walk(
    top: &Path,
    tracked: &Files,
    aside: &Paths,
    excludes: &[u8],
    only: Option<&[u8]>,
) -> Result<WorktreeFiles> {
    let mut walk =
        Walk { top, tracked, aside, only, rules: IgnoreRules::default(), found: WorktreeFiles::default() };
    walk.rules.learn(0, excludes);
    walk.enter(&Folder::open(top).at(top)?, &[], None, 0)?;
    Ok(walk.found)
}

pub(crate) fn names_filter(attributes: &[u8]) -> bool {
    attributes.windows(7).any(|word| word == b"filter=")
}

impl Walk<'_> {
    fn ignores(&self, path: &[u8], name_at: usize, is_folder: bool) -> bool {
        self.aside.contains(path) || self.rules.verdict(path, name_at, is_folder) == Some(true)
    }

    /// Notes the files in an ignored folder that has no tracked one. What cannot be read is passed over.
    fn note_hidden(&mut self, top: &Folder, path: &[u8], ignored: usize) {
        let above = path.len() - split(path).1.len();
        let mut hidden = HiddenFiles::new();
        let mut folders = vec![path.to_vec()];
        let mut count = 0;
        while let Some(path) = folders.pop() {
            if is_tools_folder(&path, self.tracked) {
                continue;
            }
            let folder = top.find(&path[above..]).ok().flatten();
            let entries = folder.and_then(|folder| folder.list().ok()).unwrap_or_default();
            if entries.iter().any(|(name, _)| is_mark(name)) {
                continue;
            }
            count += entries.len();
            if count > HIDDEN_LIMIT {
                return;
            }
            for (name, kind) in entries {
                let inner = [&path[..], b"/", &name].concat();
                if kind == FileType::Directory {
                    folders.push(inner);
                } else if kind == FileType::RegularFile {
                    let is_named = self.ignores(&inner, path.len() + 1, false);
                    hidden.insert(inner, (!is_named).then_some(ignored));
                }
            }
        }
        self.found.hidden.extend(hidden);
    }

    /// `prefix` is empty or ends with a slash. In an `ignored` folder, which is given by the length of its
    /// path, only tracked files count.
    fn enter(&mut self, folder: &Folder, prefix: &[u8], ignored: Option<usize>, depth: usize) -> Result<()> {
        let here = self.top.join(os(prefix));
        if depth > MAX_DEPTH {
            return io::Result::Err(too_deep()).at(here);
        }
        let entries = folder.list().at(&here)?;
        let read = |wanted: &[u8]| {
            if entries.iter().any(|(name, _)| name == wanted) {
                folder.read(wanted, RULES_LIMIT).map(Option::unwrap_or_default).at(here.join(os(wanted)))
            } else {
                Ok(Vec::new())
            }
        };
        let outer_rules = self.rules.learn(prefix.len(), &read(b".gitignore")?);
        self.found.has_filters |= names_filter(&read(b".gitattributes")?);
        for (name, kind) in entries {
            let path = [prefix, &name].concat();
            if self.only.is_some_and(|only| only != path && !parents(only).any(|folder| folder == path)) {
                continue;
            }
            let entry = self.tracked.get(&path);
            let is_named = |walk: &Self| walk.ignores(&path, prefix.len(), kind == FileType::Directory);
            let list = match kind {
                _ if path == b".git" => continue,
                _ if name == b".git" => &mut self.found.litter,
                FileType::Directory if entry.is_some_and(|entry| entry.is_submodule()) => {
                    &mut self.found.tracked
                }
                FileType::Directory => {
                    let ignored = ignored.or_else(|| is_named(self).then_some(path.len()));
                    let prefix = [&path[..], b"/"].concat();
                    let next = self.tracked.range(prefix.clone()..).next();
                    if let Some(ignored) = ignored
                        && !next.is_some_and(|(next, _)| next.starts_with(&prefix))
                    {
                        self.note_hidden(folder, &path, ignored);
                        &mut self.found.ignored
                    } else {
                        let inner = folder.child(&name).at(here.join(os(&name)))?;
                        self.enter(&inner, &prefix, ignored, depth + 1)?;
                        self.found.folders.insert(prefix);
                        continue;
                    }
                }
                FileType::RegularFile | FileType::Symlink if entry.is_some() => &mut self.found.tracked,
                // Git opens this name for every file that it hashes. A pipe holds nothing that could be lost.
                FileType::Fifo if name == b".gitattributes" => {
                    folder.erase(&name).at(&here)?;
                    continue;
                }
                _ if ignored.is_some() || is_named(self) => {
                    if kind == FileType::RegularFile {
                        let by_folder = ignored.filter(|_| !is_named(self));
                        self.found.hidden.insert(path.clone(), by_folder);
                    }
                    &mut self.found.ignored
                }
                FileType::RegularFile | FileType::Symlink => &mut self.found.untracked,
                _ => &mut self.found.litter,
            };
            list.insert(path);
        }
        self.rules.forget(outer_rules);
        Ok(())
    }
}
