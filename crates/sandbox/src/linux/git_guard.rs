//! Puts back the files through which a command could make the user's own `git` run code.
//!
//! It runs unconfined while commands may be renaming things, so it works only through open folders that
//! it has reached without following a link.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::ops::Bound;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};

use super::path_of;
use super::place::Place;
use crate::files::read;
use crate::plan::Repositories;
use crate::repository::{LARGEST_FILE, index, store_of};
use crate::{Level, Policy, WorkTree};

/// Added to the name of what is taken out, which may have been the user's own change.
const REJECTED: &str = ".rejected";
const DEEPEST: usize = 16;

/// The settings that a new repository may keep: those that `git init` and `git clone` write.
#[rustfmt::skip]
const HARMLESS: &[(&str, &[&str])] = &[
    ("core", &["bare", "filemode", "ignorecase", "logallrefupdates", "repositoryformatversion", "symlinks"]),
    ("extensions", &["objectformat", "refstorage"]),
    ("user", &["email", "name"]),
    ("remote", &["fetch", "url"]),
    ("branch", &["merge", "remote"]),
];

#[derive(Clone, PartialEq)]
enum Item {
    Folder,
    File {
        mode: u32,
        content: Vec<u8>,
    },
    Link(PathBuf),
    /// Unreadable, too large or not a file, so it cannot be put back. It has this change time.
    Other(i64, i64),
}

pub struct Guard {
    entries: BTreeSet<PathBuf>,
    stores: BTreeSet<PathBuf>,
    /// The tops of all work trees, also of those whose `.git` needs no guard.
    tops: Vec<PathBuf>,
    /// What their configuration names outside `.git`, each with its Git folder.
    programs: BTreeMap<PathBuf, PathBuf>,
    folders: Vec<PathBuf>,
    /// The change time of each index when its submodules were last added to `entries`.
    indexes: BTreeMap<PathBuf, (i64, i64)>,
    approved: BTreeMap<PathBuf, Item>,
    /// Whether commands may have run since the last check.
    was_busy: bool,
}

impl Guard {
    /// `None` if commands can write nothing that Git would obey.
    pub fn over(repositories: Repositories, policy: &Policy, level: Level) -> Option<Self> {
        let is_writable = |path: &PathBuf| {
            // A nested repository's mount can be moved away with the folder above it.
            let is_mounted = |folder: &PathBuf| {
                let top = folder.join(".git");
                level == Level::Full && path.starts_with(&top) && top.exists() && !top.is_symlink()
            };
            let is_inside = |folder: &PathBuf| path.starts_with(folder);
            policy.git
                || policy.write
                    && policy.folders.iter().any(is_inside)
                    && !policy.folders.iter().any(is_mounted)
        };
        let tops =
            repositories.entries.iter().filter_map(|entry| entry.parent().map(Path::to_owned)).collect();
        let [entries, stores] = [repositories.entries, repositories.stores]
            .map(|paths| BTreeSet::from_iter(paths.into_iter().filter(is_writable)));
        (policy.write || policy.git).then(|| Self::new(entries, stores, tops, policy.folders.clone()))
    }

    fn new(
        entries: BTreeSet<PathBuf>,
        stores: BTreeSet<PathBuf>,
        tops: Vec<PathBuf>,
        folders: Vec<PathBuf>,
    ) -> Self {
        Self {
            entries,
            stores,
            tops,
            programs: BTreeMap::new(),
            folders,
            indexes: BTreeMap::new(),
            approved: BTreeMap::new(),
            was_busy: false,
        }
    }

    /// Takes changes since the last check as the user's if nothing ran meanwhile. Otherwise it undoes
    /// them, and gives their paths. `busy` says whether commands may run until the next check.
    pub fn check(&mut self, busy: bool) -> Vec<PathBuf> {
        let undoes = std::mem::replace(&mut self.was_busy, busy);
        if !undoes && !busy {
            return Vec::new();
        }
        self.add_submodules();
        if !undoes {
            // None is dropped, or a command could remove one and the next put another in its place.
            for tree in self.tops.iter().filter_map(|top| WorkTree::at(top)) {
                let programs = tree.programs(&self.folders).into_iter();
                self.programs.extend(programs.map(|path| (path, tree.store.clone())));
            }
        }
        let mut scan = Scan { unlocks: undoes, ..Scan::default() };
        self.entries.iter().for_each(|entry| scan.add_entry(entry));
        self.stores.iter().for_each(|store| scan.add_store(store, DEEPEST));
        self.programs.keys().for_each(|program| scan.add_program(program, &self.folders));
        if !undoes {
            self.approved = scan.items;
        } else if scan.items != self.approved {
            return self.undo(&scan);
        }
        Vec::new()
    }

    fn add_submodules(&mut self) {
        let mut pending = Vec::from_iter(self.entries.iter().cloned());
        while let Some(entry) = pending.pop() {
            let Some(store) = (if entry.is_file() { store_of(&entry) } else { Some(entry.clone()) }) else {
                continue;
            };
            let Ok(changed) = store.join("index").metadata().map(|index| (index.ctime(), index.ctime_nsec()))
            else {
                continue;
            };
            if self.indexes.insert(store.clone(), changed) != Some(changed) {
                let found = index::submodules(&store, entry.parent().unwrap_or(&entry));
                let in_project =
                    |entry: &PathBuf| self.folders.iter().any(|folder| entry.starts_with(folder));
                pending.extend(
                    found.into_iter().filter(in_project).filter(|entry| self.entries.insert(entry.clone())),
                );
            }
        }
    }

    fn undo(&mut self, scan: &Scan) -> Vec<PathBuf> {
        let mut restored = Vec::new();
        let paths: BTreeSet<PathBuf> = self.approved.keys().chain(scan.items.keys()).cloned().collect();
        for path in paths {
            let found = scan.items.get(&path);
            let store = path.ancestors().skip(1).find(|above| scan.stores.contains(*above));
            let is_related = |program: &Path| path.starts_with(program) || program.starts_with(&path);
            let store =
                store.or_else(|| Some(self.programs.iter().find(|(program, _)| is_related(program))?.1));
            let wanted = self.approved.get(&path).cloned().or_else(|| harmless_part(&path, found?, scan));
            // A repository that is gone as a whole runs nothing.
            let is_gone = found.is_none() && (store.is_none() || !path.parent().is_some_and(Path::exists));
            if found.is_none() && store.is_some_and(|store| store.exists()) && self.leads_to_program(&path) {
                // What was in it comes back next, and is reported.
                let _ = Place::open(&path).and_then(|place| fs::create_dir(place.path()));
            } else if found != wanted.as_ref() && !is_gone {
                let changed = replace(
                    &path,
                    store.filter(|_| !path.ends_with(".git")),
                    found.is_some(),
                    wanted.as_ref(),
                );
                if changed.is_ok() && !(found.is_none() && wanted == Some(Item::Folder)) {
                    restored.push(path.clone());
                }
            }
            self.approved.extend(wanted.map(|item| (path, item)));
        }
        restored
    }

    /// Whether this was a folder of a work tree with something in it that Git runs.
    fn leads_to_program(&self, path: &Path) -> bool {
        let later = self.approved.range::<Path, _>((Bound::Excluded(path), Bound::Unbounded));
        later.take_while(|(inner, _)| inner.starts_with(path)).any(|(inner, item)| {
            *item != Item::Folder && self.programs.keys().any(|program| inner.starts_with(program))
        })
    }
}

/// What may stay of something new.
fn harmless_part(path: &Path, item: &Item, scan: &Scan) -> Option<Item> {
    let Item::File { mode, content } = item else {
        return Some(item.clone()).filter(|item| *item == Item::Folder);
    };
    let folder = path.parent()?;
    let is_harmless = match path.file_name()?.to_str()? {
        "config" if scan.stores.contains(folder) => {
            return Some(Item::File {
                mode: *mode,
                content: harmless_settings(&String::from_utf8_lossy(content)).into(),
            });
        }
        "commondir" => content == b"../..\n" && scan.stores.contains(folder.parent()?.parent()?),
        ".git" => store_of(path).is_some_and(|store| scan.stores.contains(&store)),
        _ => false,
    };
    is_harmless.then(|| item.clone())
}

fn harmless_settings(config: &str) -> String {
    let mut keys: &[&str] = &[];
    let is_kept = |line: &&str| {
        let line = line.trim();
        let is_plain = !line.contains(['\\', '\r']) && !line.contains("::");
        let Some(header) = line.strip_prefix('[') else {
            return is_plain && line.split_once(" = ").is_some_and(|(key, _)| keys.contains(&key));
        };
        let name = header
            .split_once(']')
            .filter(|(_, rest)| is_plain && rest.is_empty())
            .and_then(|(header, _)| header.split(' ').next());
        keys = HARMLESS.iter().find(|(section, _)| Some(*section) == name).map_or(&[], |(_, keys)| keys);
        !keys.is_empty()
    };
    config.split_inclusive('\n').filter(is_kept).collect()
}

/// Moves what is at `path` into `store`, or else aside, and puts `wanted` there.
fn replace(path: &Path, store: Option<&Path>, exists: bool, wanted: Option<&Item>) -> io::Result<()> {
    let (above, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::NotFound)?;
    let folder = open_folder(above)?;
    let refuge = open_folder(store.unwrap_or(above))?;
    let place = path_of(&folder).join(name);
    if exists {
        let aside = path_of(&refuge).join(OsString::from_iter([name, REJECTED.as_ref()]));
        let _ = fs::remove_dir_all(&aside).or_else(|_| fs::remove_file(&aside));
        // A command may have made the place unusable. The change must go even so.
        fs::rename(&place, aside).or_else(|_| fs::remove_file(&place))?;
    }
    match wanted {
        Some(Item::File { mode, content }) => {
            let mut file = fs::File::create_new(place)?;
            file.write_all(content)?;
            file.set_permissions(Permissions::from_mode(*mode))
        }
        Some(Item::Link(target)) => symlink(target, place),
        Some(Item::Folder) if path.ends_with("hooks") => fs::create_dir(place),
        Some(Item::Folder | Item::Other(..)) | None => Ok(()),
    }
}

fn open_folder(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok(rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

/// The guarded files as they are now.
#[derive(Default)]
struct Scan {
    items: BTreeMap<PathBuf, Item>,
    stores: BTreeSet<PathBuf>,
    /// Gives the owner back full access to folders, so that a mode neither hides nor fixes a change.
    unlocks: bool,
}

impl Scan {
    fn add_entry(&mut self, entry: &Path) {
        let top = entry.parent().and_then(|top| open_folder(top).ok());
        if top.is_some_and(|top| self.add(&top, entry)) {
            self.add_store(entry, DEEPEST);
        }
    }

    /// With the way to it, on which a link could lead Git elsewhere.
    fn add_program(&mut self, program: &Path, folders: &[PathBuf]) {
        let is_inside =
            |path: &&Path| folders.iter().any(|folder| path.starts_with(folder) && path != folder);
        let way: Vec<_> = program.ancestors().take_while(is_inside).collect();
        let is_folder = |path: &&Path| {
            path.parent().and_then(|above| self.open(above)).is_some_and(|above| self.add(&above, path))
        };
        if !way.is_empty() && way.iter().rev().all(is_folder) {
            self.add_content(program, false, DEEPEST);
        }
    }

    fn add_store(&mut self, store: &Path, depth: usize) {
        let Some(folder) = self.stores.insert(store.into()).then(|| self.open(store)).flatten() else {
            return;
        };
        for name in ["config", "config.worktree", "commondir"] {
            self.add(&folder, &store.join(name));
        }
        for (name, holds_stores) in [("hooks", false), ("modules", true), ("worktrees", true)] {
            if self.add(&folder, &store.join(name)) {
                self.add_content(&store.join(name), holds_stores, depth);
            }
        }
    }

    fn add_content(&mut self, path: &Path, holds_stores: bool, depth: usize) {
        let Some((folder, depth)) = self.open(path).zip(depth.checked_sub(1)) else { return };
        for entry in path_of(&folder).read_dir().into_iter().flatten().flatten() {
            let inner = path.join(entry.file_name());
            let is_inert = if holds_stores {
                entry.file_type().is_ok_and(|kind| kind.is_file())
            } else {
                inner.extension().is_some_and(|ending| ending == "sample")
            };
            if is_inert || !self.add(&folder, &inner) {
                continue;
            }
            // A submodule's name can have several parts.
            if holds_stores && ["HEAD", "config"].iter().any(|name| inner.join(name).is_file()) {
                self.add_store(&inner, depth);
            } else {
                self.add_content(&inner, holds_stores, depth);
            }
        }
    }

    /// Notes what is at `path`, in `folder`, and says whether it is a folder.
    fn add(&mut self, folder: &OwnedFd, path: &Path) -> bool {
        let name = path.file_name().unwrap_or_default();
        // Most of the names do not exist, and this is the quick way to learn it.
        let Ok(stat) = rustix::fs::statat(folder, name, rustix::fs::AtFlags::SYMLINK_NOFOLLOW) else {
            return false;
        };
        let place = path_of(folder).join(name);
        let kind = rustix::fs::FileType::from_raw_mode(stat.st_mode);
        let item = match kind {
            rustix::fs::FileType::Directory => Some(Item::Folder),
            rustix::fs::FileType::Symlink => place.read_link().ok().map(Item::Link),
            _ => read(&place, LARGEST_FILE).map(|content| Item::File { mode: stat.st_mode & 0o777, content }),
        };
        self.items.insert(path.into(), item.unwrap_or(Item::Other(stat.st_ctime, stat.st_ctime_nsec as i64)));
        kind.is_dir()
    }

    fn open(&self, path: &Path) -> Option<OwnedFd> {
        let folder = open_folder(path).ok()?;
        let mode = rustix::fs::fstat(&folder).ok()?.st_mode;
        if self.unlocks && mode & 0o700 != 0o700 {
            let _ = fs::set_permissions(path_of(&folder), Permissions::from_mode(mode | 0o700));
        }
        Some(folder)
    }
}
