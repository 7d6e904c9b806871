//! What a session knows of its project's secrets files and private keys. All its sandboxes share it.

mod walk;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Once, mpsc};
use std::time::Duration;
use std::{fmt, thread};

use tenon_types::secret::{FileKind, stand_ins};
use tenon_types::{Digest, Secrets, lock};

use self::walk::{Listings, Walk};
use crate::WorkTree;
use crate::files::{Stamp, existing, read};
use crate::repository::index::Entry;

/// Of a larger one nothing is shown.
pub(crate) const LARGEST_FILE: u64 = 16 << 20;
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// Gives the content of an object, by its id, from a Git folder.
pub type ReadObject = fn(&Path, &str) -> Option<Vec<u8>>;

pub struct SecretFiles {
    read_object: ReadObject,
    walk: Walk,
    folders: Vec<PathBuf>,
    masks: Arc<Secrets>,
    searches: Mutex<Searches>,
    first_search: Once,
    /// Those whose secrets Git does not have: the names under which they were found, by real path.
    local: Mutex<BTreeMap<PathBuf, PathBuf>>,
    /// The paths named `.git`, which the same search finds.
    repositories: Mutex<Vec<PathBuf>>,
    /// The contents that the session itself has written, which are no secret from it.
    made: Mutex<BTreeSet<Digest>>,
}

/// What saves the next search its work.
#[derive(Default)]
struct Searches {
    listings: Listings,
    learnt: HashMap<PathBuf, Stamp>,
    /// The answers hold while `indexes` stay as they are.
    entries: HashMap<PathBuf, Vec<Entry>>,
    is_in_index: HashMap<PathBuf, (Stamp, bool)>,
    indexes: HashMap<PathBuf, Option<Stamp>>,
}

impl SecretFiles {
    /// Reads nothing yet. `masks` learn the values in the files that it finds.
    pub fn new(
        folders: Vec<PathBuf>,
        private: &[PathBuf],
        masks: Arc<Secrets>,
        read_object: ReadObject,
    ) -> Arc<Self> {
        let (searches, local, repositories, made) = Default::default();
        Arc::new(Self {
            read_object,
            walk: Walk::new(folders.clone(), private),
            folders,
            masks,
            searches,
            first_search: Once::new(),
            local,
            repositories,
            made,
        })
    }

    /// Brings it up to date, as it must be before each command. It blocks.
    pub fn search(&self) {
        let mut searches = lock(&self.searches);
        let (repositories, named) =
            self.walk.run(&mut searches.listings).into_iter().partition(|path| path.ends_with(".git"));
        *lock(&self.repositories) = repositories;
        let mut found = self.by_target(named);
        self.learn(&found, &mut searches.learnt);
        searches.sort_out(found.keys());
        found.retain(|path, _| !searches.is_in_index(path, self.read_object));
        *lock(&self.local) = found;
    }

    /// For the masks' sake, at a launch: it takes a bounded time, and looks only near the folders' tops.
    pub fn search_nearby(&self) {
        self.learn(&self.by_target(self.walk.nearest()), &mut lock(&self.searches).learnt);
    }

    /// For the masks' sake, before a file is first shown. In a very large tree it goes on in the background.
    pub fn search_once(self: &Arc<Self>) {
        self.first_search.call_once(|| {
            let (files, (ended, end)) = (Arc::clone(self), mpsc::channel());
            let _ = thread::Builder::new().spawn(move || {
                files.search();
                ended.send(())
            });
            let _ = end.recv_timeout(LONGEST_WAIT);
        });
    }

    /// For [`crate::Policy::repositories`], as the last search found them.
    pub fn repositories(&self) -> Vec<PathBuf> {
        lock(&self.repositories).clone()
    }

    /// Up to `most` of the folders that the last search came by, from the tops down.
    pub(crate) fn uppermost_folders(&self, most: usize) -> Vec<PathBuf> {
        lock(&self.searches).listings.uppermost(most)
    }

    /// Takes note of a content that the session has written.
    pub fn add_made(&self, content: Digest) {
        lock(&self.made).insert(content);
    }

    pub(crate) fn is_made(&self, content: &[u8]) -> bool {
        lock(&self.made).contains(&Digest::of(content))
    }

    pub(crate) fn local(&self) -> BTreeMap<PathBuf, PathBuf> {
        lock(&self.local).clone()
    }

    /// Whether commands would see stand-ins in the file at a real path that has this name. It blocks.
    pub fn has_stand_ins(&self, name: &Path, path: &Path) -> bool {
        let holds_secrets =
            |content: Vec<u8>| !self.is_made(&content) && !stand_ins(name, &content).is_empty();
        FileKind::of(name) == Some(FileKind::Secrets)
            && path.is_file()
            && read(path, LARGEST_FILE).is_none_or(holds_secrets)
            && self.reaches(path)
            && !self.is_in_index(&path.into())
    }

    /// Whether a search would come by a real path.
    pub(crate) fn reaches(&self, path: &Path) -> bool {
        self.walk.reaches(path)
    }

    /// Whether Git tracks the file at a real path with each secret that it now has.
    pub(crate) fn is_in_index(&self, path: &PathBuf) -> bool {
        let mut searches = lock(&self.searches);
        searches.sort_out([path].into_iter());
        searches.is_in_index(path, self.read_object)
    }

    /// Whether later searches would miss one of these `files`, or a repository, once something is at `to`:
    /// what was at `from`, or something new.
    pub(crate) fn would_miss<'a>(
        &self,
        mut files: impl Iterator<Item = &'a PathBuf>,
        from: Option<&Path>,
        to: &Path,
    ) -> bool {
        let marked = self.walk.marked_by(to);
        let is_below_mark =
            |path: &Path| marked.is_some_and(|folder| path.ancestors().skip(2).any(|up| up == folder));
        let is_moved_away = |path: &Path| {
            let inner = from
                .and_then(|from| path.strip_prefix(from).ok())
                .filter(|inner| inner.file_name().is_some());
            // Some files are told by the name of their folder.
            let is_missed = |new: PathBuf| {
                !self.walk.reaches(&new) || FileKind::of(path).is_some() && FileKind::of(&new).is_none()
            };
            inner.is_some_and(|inner| is_missed(to.join(inner)))
        };
        (marked.is_some() || from.is_some())
            && (files.any(|file| is_below_mark(file) || is_moved_away(file))
                || marked.is_some() && lock(&self.repositories).iter().any(|entry| is_below_mark(entry)))
    }

    pub(crate) fn masks(&self) -> &Secrets {
        &self.masks
    }

    fn by_target(&self, names: Vec<PathBuf>) -> BTreeMap<PathBuf, PathBuf> {
        names.into_iter().filter_map(|name| Some((self.target_of(&name)?, name))).collect()
    }

    fn target_of(&self, name: &Path) -> Option<PathBuf> {
        if !name.is_symlink() {
            return Some(name.into());
        }
        existing(name).filter(|path| self.folders.iter().any(|folder| path.starts_with(folder)))
    }

    fn learn(&self, found: &BTreeMap<PathBuf, PathBuf>, learnt: &mut HashMap<PathBuf, Stamp>) {
        let mut more = None;
        for (path, name) in found {
            if Stamp::at(path).is_some_and(|stamp| learnt.insert(path.clone(), stamp) != Some(stamp))
                && path.is_file()
                && let Some(content) = read(path, LARGEST_FILE).filter(|content| !self.is_made(content))
            {
                more.get_or_insert_with(Secrets::default).add_file(name, &content);
            }
        }
        more.inspect(|more| self.masks.learn(more));
    }
}

impl Searches {
    /// Fills `entries` for these paths.
    fn sort_out<'a>(&mut self, paths: impl Iterator<Item = &'a PathBuf>) {
        if self.indexes.iter().any(|(index, stamp)| Stamp::at(index) != *stamp) {
            (self.entries, self.is_in_index, self.indexes) = Default::default();
        }
        let mut by_tree = BTreeMap::<WorkTree, Vec<PathBuf>>::new();
        for path in paths {
            if !self.entries.contains_key(path) {
                self.entries.insert(path.clone(), Vec::new());
                if let Some(tree) = WorkTree::around(path).next() {
                    by_tree.entry(tree).or_default().push(path.clone());
                }
            }
        }
        for (tree, paths) in by_tree {
            self.indexes.entry(tree.store.join("index")).or_insert_with_key(|index| Stamp::at(index));
            for entry in tree.entries_in(&paths) {
                self.entries.entry(entry.path.clone()).or_default().push(entry);
            }
        }
    }

    /// For a path that has been sorted out. A tracked file that cannot be read counts as unchanged.
    fn is_in_index(&mut self, path: &Path, read_object: ReadObject) -> bool {
        let Some(entries) = self.entries.get(path).filter(|entries| !entries.is_empty()) else {
            return false;
        };
        let stamp = Stamp::at(path).filter(Stamp::is_settled);
        if let Some((_, answer)) = self.is_in_index.get(path).filter(|(known, _)| Some(*known) == stamp) {
            return *answer;
        }
        let has_no_new_secret = |content: &[u8]| {
            let Some(tree) = WorkTree::around(path).next() else { return false };
            // A file in conflict has several versions.
            let versions = entries.iter().filter_map(|entry| read_object(&tree.store, &entry.object_id()));
            let known: Vec<_> = versions.map(|version| stand_ins(path, &version)).collect();
            stand_ins(path, content)
                .values()
                .all(|value| known.iter().any(|it| it.values().any(|old| old == value)))
        };
        let answer = read(path, LARGEST_FILE).is_none_or(|content| {
            entries.iter().any(|entry| entry.holds(&content))
                || FileKind::of(path) == Some(FileKind::Secrets) && has_no_new_secret(&content)
        });
        self.is_in_index.extend(stamp.map(|stamp| (path.into(), (stamp, answer))));
        answer
    }
}

impl fmt::Debug for SecretFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SecretFiles").field("folders", &self.folders).finish_non_exhaustive()
    }
}

/// A command's change to a file with stand-ins that did not reach the real file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub path: PathBuf,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// No other file holds a secret that it would have removed.
    WouldLose,
    /// It would have put a secret where later commands could read it.
    WouldExpose,
    /// Git takes a covered file for unchanged, and would drop what the user has not committed.
    WouldRevert,
    ChangedMeanwhile,
    Failed(String),
}
