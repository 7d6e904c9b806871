//! Compares a folder with the index, and the index with `HEAD`.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::FileType;
use tenon_sandbox::{IndexEntry, index_entries};

use super::head::HeadTree;
use super::objects::{ObjectId, Objects};
use super::open;
use crate::disk::{Folder, MAX_DEPTH, os};
use crate::files::{Files, TreeEntry};
use crate::ignore_rules::IgnoreRules;

pub(super) const RULES_LIMIT: u64 = 256 << 10;
/// With more, nothing is compared.
const MOST_TRACKED: u32 = 5000;
const INDEX_LIMIT: u64 = 4 << 20;
/// Of the folder itself, for the list of its entries.
const MOST_LISTED: usize = 2000;
/// The comparison is given up after this many entries of folders and trees, bytes of files, or time.
const MOST_ENTRIES: usize = 4 * MOST_TRACKED as usize;
const MOST_BYTES: u64 = 8 << 20;
const PATIENCE: Duration = Duration::from_millis(250);

type Entries = Vec<(Vec<u8>, FileType)>;

const TREE: u32 = 0o40_000;
const SUBMODULE: u32 = 0o160_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Difference {
    /// Changed or added, whether staged or not.
    Changed,
    Deleted,
    Untracked,
    /// It stands for all that is in it.
    UntrackedFolder,
}

#[derive(Default)]
pub(super) struct Index {
    files: BTreeMap<Vec<u8>, IndexEntry>,
    /// A file that is not older may have changed since Git looked at it.
    written: (i64, i64),
    bytes: Vec<u8>,
}

impl Index {
    /// `None` for one that is large, split or sparse.
    pub fn read(git_dir: &Path) -> Option<Self> {
        let path = git_dir.join("index");
        let Some(file) = open(&path) else { return (!path.exists()).then(Self::default) };
        let metadata = file.metadata().ok().filter(|it| it.len() <= INDEX_LIMIT)?;
        let mut bytes = vec![0; 12];
        (&file).read_exact(&mut bytes).ok()?;
        bytes.last_chunk().filter(|&&count| u32::from_be_bytes(count) <= MOST_TRACKED)?;
        file.take(INDEX_LIMIT).read_to_end(&mut bytes).ok()?;
        let entries = index_entries(&bytes, 20).or_else(|| index_entries(&bytes, 32))?;
        let files = entries.into_iter().map(|it| (it.path.as_os_str().as_bytes().into(), it)).collect();
        Some(Self { files, written: (metadata.mtime(), metadata.mtime_nsec()), bytes })
    }

    /// `prefix` is empty or ends with a slash.
    fn below<'a>(&'a self, prefix: &'a [u8]) -> impl Iterator<Item = (&'a Vec<u8>, &'a IndexEntry)> {
        self.files.range(prefix.to_vec()..).take_while(move |(path, _)| path.starts_with(prefix))
    }

    /// Whether its cache of trees says that it is this one, as it does after a commit or a checkout.
    fn is_tree(&self, ObjectId(id): &ObjectId) -> bool {
        let cache = self.bytes.windows(9).rposition(|it| it.starts_with(b"TREE") && it[8] == 0);
        let root = cache.and_then(|at| self.bytes[at + 9..].splitn(2, |&byte| byte == b'\n').nth(1));
        root.is_some_and(|root| root.starts_with(id))
    }
}

pub(super) struct Scan<'a> {
    top: &'a Path,
    folder: Folder,
    /// The folder's path from the top. Like every prefix, it is empty or ends with a slash.
    prefix: Vec<u8>,
    index: Option<&'a Index>,
    rules: IgnoreRules,
    excludes: &'a dyn Fn() -> Vec<u8>,
    users_rules: OnceCell<IgnoreRules>,
    found: BTreeMap<Vec<u8>, Difference>,
    present: BTreeSet<Vec<u8>>,
    entries_left: usize,
    bytes_left: u64,
    started: Instant,
}

impl<'a> Scan<'a> {
    /// For the folder at `inner` below `top`. `None` if that is ignored, and so no part of the repository.
    pub fn down_to(
        top: &'a Path,
        inner: &[u8],
        index: Option<&'a Index>,
        own_excludes: &[u8],
        excludes: &'a dyn Fn() -> Vec<u8>,
    ) -> Option<Self> {
        let mut scan = Self {
            top,
            folder: Folder::open(top).ok()?,
            prefix: Vec::new(),
            index,
            rules: IgnoreRules::default(),
            excludes,
            users_rules: OnceCell::new(),
            found: BTreeMap::new(),
            present: BTreeSet::new(),
            entries_left: MOST_ENTRIES,
            bytes_left: MOST_BYTES,
            started: Instant::now(),
        };
        scan.rules.learn(0, own_excludes);
        scan.rules.learn(0, &rules_in(&scan.folder));
        for name in inner.split(|&byte| byte == b'/').filter(|name| !name.is_empty()) {
            if !scan.is_shown(name, true) {
                return None;
            }
            scan.folder = scan.folder.child(name).ok()?;
            scan.prefix.extend(name.iter().chain(b"/"));
            scan.rules.learn(scan.prefix.len(), &rules_in(&scan.folder));
        }
        Some(scan)
    }

    pub fn entries(&self) -> Vec<(PathBuf, bool)> {
        let listed = self.folder.list_first(MOST_LISTED).unwrap_or_default().into_iter();
        let listed = listed.map(|(name, kind)| (name, kind == FileType::Directory));
        let shown = listed.filter(|(name, is_folder)| name != b".git" && self.is_shown(name, *is_folder));
        let here = self.top.join(os(&self.prefix));
        let mut entries: Vec<_> = shown.map(|(name, is_folder)| (here.join(os(&name)), is_folder)).collect();
        entries.sort();
        entries
    }

    pub fn differences(
        &mut self,
        objects: &Objects,
        tree: HeadTree,
    ) -> Option<BTreeMap<PathBuf, Difference>> {
        let index = self.index?;
        let prefix = self.prefix.clone();
        match tree {
            HeadTree::Unreadable => return None,
            HeadTree::At(id) if index.is_tree(&id) => {}
            HeadTree::At(id) => {
                let committed = self.files_of(objects, id)?;
                self.note_staged(index, committed);
            }
            HeadTree::Empty => self.note_staged(index, Files::new()),
        }
        self.compare(index, &self.folder.find(&[]).ok()??, &prefix, false, 0)?;
        let gone = index
            .below(&prefix)
            .filter(|(path, it)| !it.is_assumed_unchanged && !self.present.contains(*path));
        self.found.extend(gone.map(|(path, _)| (path.clone(), Difference::Deleted)));
        Some(self.found.iter().map(|(path, difference)| (self.top.join(os(path)), *difference)).collect())
    }

    /// For an entry of the folder itself.
    fn is_shown(&self, name: &[u8], is_folder: bool) -> bool {
        let path = [&self.prefix, name].concat();
        let is_tracked = self.index.is_some_and(|index| {
            index.files.contains_key(&path) || index.below(&[&path[..], b"/"].concat()).next().is_some()
        });
        is_tracked || !self.is_ignored(&path, self.prefix.len(), is_folder)
    }

    fn is_ignored(&self, path: &[u8], name_at: usize, is_folder: bool) -> bool {
        let users_rules = || {
            self.users_rules.get_or_init(|| {
                let mut rules = IgnoreRules::default();
                rules.learn(0, &(self.excludes)());
                rules
            })
        };
        let verdict = self.rules.verdict(path, name_at, is_folder);
        verdict.or_else(|| users_rules().verdict(path, name_at, is_folder)) == Some(true)
    }

    /// Counts one entry. `None` once the comparison has cost too much.
    fn count(&mut self) -> Option<()> {
        self.entries_left = self.entries_left.checked_sub(1)?;
        (self.started.elapsed() < PATIENCE).then_some(())
    }

    /// The files of a tree that lie in the folder.
    fn files_of(&mut self, objects: &Objects, top: ObjectId) -> Option<Files> {
        let mut files = Files::new();
        let mut trees = vec![(Vec::new(), top)];
        while let Some((prefix, id)) = trees.pop() {
            let tree = objects.read(&id)?;
            let mut rest = tree.as_slice();
            while !rest.is_empty() {
                self.count()?;
                let (mode, name) =
                    rest.split_off(..rest.iter().position(|&byte| byte == 0)?).and_then(|header| {
                        header.split_at_checked(header.iter().position(|&byte| byte == b' ')?)
                    })?;
                let mode = u32::from_str_radix(str::from_utf8(mode).ok()?, 8).ok()?;
                let inner = ObjectId(rest.split_off(..=id.0.len())?[1..].into());
                let mut path = [&prefix, &name[1..]].concat();
                if path.len() > 4096 {
                    return None;
                } else if mode == TREE {
                    path.push(b'/');
                    if path.starts_with(&self.prefix) || self.prefix.starts_with(&path) {
                        trees.push((path, inner));
                    }
                } else if path.starts_with(&self.prefix) {
                    files.insert(path, TreeEntry { mode, id: inner.to_string() });
                }
            }
        }
        Some(files)
    }

    fn note_staged(&mut self, index: &Index, mut committed: Files) {
        for (path, entry) in index.below(&self.prefix) {
            if committed.remove(path) != Some(TreeEntry { mode: entry.mode, id: entry.object_id() }) {
                self.found.insert(path.clone(), Difference::Changed);
            }
        }
        self.found.extend(committed.into_keys().map(|path| (path, Difference::Deleted)));
    }

    /// A folder that has tracked files, or the first. In an ignored one, only those count.
    fn compare(
        &mut self,
        index: &Index,
        folder: &Folder,
        prefix: &[u8],
        is_ignored: bool,
        depth: usize,
    ) -> Option<()> {
        let (entries, outer) = self.enter(folder, prefix, depth)?;
        for (name, kind) in entries {
            self.count()?;
            let path = [prefix, &name].concat();
            let inner = [&path[..], b"/"].concat();
            let is_folder = kind == FileType::Directory;
            if let Some(entry) = index.files.get(&path).filter(|it| is_folder == (it.mode == SUBMODULE)) {
                if !is_folder && self.has_changed(index, folder, &name, entry)? {
                    self.found.insert(path.clone(), Difference::Changed);
                }
                self.present.insert(path);
                continue;
            }
            let is_ignored = |scan: &Self| is_ignored || scan.is_ignored(&path, prefix.len(), is_folder);
            if is_folder && index.below(&inner).next().is_some() {
                let is_ignored = is_ignored(self);
                self.compare(index, &folder.child(&name).ok()?, &inner, is_ignored, depth + 1)?;
            } else if name == b".git" || is_ignored(self) {
                continue;
            } else if matches!(kind, FileType::RegularFile | FileType::Symlink) {
                self.found.insert(path, Difference::Untracked);
            } else if is_folder && self.has_files(folder, &name, &inner, depth + 1)? {
                self.found.insert(path, Difference::UntrackedFolder);
            }
        }
        self.rules.forget(outer);
        Some(())
    }

    /// Lists a folder, and learns its rules. The number is for forgetting them.
    fn enter(&mut self, folder: &Folder, prefix: &[u8], depth: usize) -> Option<(Entries, usize)> {
        let entries = folder.list_first(self.entries_left + 1).ok().filter(|_| depth < MAX_DEPTH)?;
        let has_rules = depth > 0 && entries.iter().any(|(name, _)| name == b".gitignore");
        let outer = self.rules.learn(prefix.len(), &if has_rules { rules_in(folder) } else { Vec::new() });
        Some((entries, outer))
    }

    /// Whether an untracked folder holds anything that is not ignored.
    fn has_files(&mut self, parent: &Folder, name: &[u8], prefix: &[u8], depth: usize) -> Option<bool> {
        let Ok(folder) = parent.child(name) else { return Some(false) };
        let (entries, outer) = self.enter(&folder, prefix, depth)?;
        let mut has_files = false;
        for (name, kind) in entries {
            self.count()?;
            let path = [prefix, &name].concat();
            let is_folder = kind == FileType::Directory && name != b".git";
            has_files = !self.is_ignored(&path, prefix.len(), is_folder)
                && (!is_folder || self.has_files(&folder, &name, &[&path[..], b"/"].concat(), depth + 1)?);
            if has_files {
                break;
            }
        }
        self.rules.forget(outer);
        Some(has_files)
    }

    fn has_changed(
        &mut self,
        index: &Index,
        folder: &Folder,
        name: &[u8],
        entry: &IndexEntry,
    ) -> Option<bool> {
        let stat = folder.stat(name).ok()?;
        let size = u64::try_from(stat.st_size).ok()?;
        let modified = (stat.st_mtime, stat.st_mtime_nsec as i64);
        let has_same_size = size as u32 == entry.size;
        let has_same_time = modified == (entry.modified.into(), entry.modified_nanos.into());
        if entry.is_assumed_unchanged || has_same_size && has_same_time && modified < index.written {
            return Some(false);
        }
        // Git notes no size for a file that it has yet to look at.
        if !has_same_size && entry.size != 0 {
            return Some(true);
        }
        self.bytes_left = self.bytes_left.checked_sub(size)?;
        let content = folder.read(name, size).ok()?.or_else(|| folder.read_link(name).ok());
        Some(!content.is_some_and(|content| entry.holds(&content)))
    }
}

fn rules_in(folder: &Folder) -> Vec<u8> {
    folder.read(b".gitignore", RULES_LIMIT).ok().flatten().unwrap_or_default()
}
