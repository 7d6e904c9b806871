//! Finds the secrets files and keys, and each `.git`. It goes by names, except where one says nothing. After
//! the first time, it reads only the folders that have changed.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::SystemTime;

use rustix::fs::{Dir, FileType, Mode, OFlags};
use tenon_types::secret::{FileKind, is_key_file};

use crate::files::{Stamp, read};

/// Folders that hold nothing of the user's own. Packages come with test keys, which they may need.
const NOT_ENTERED: &[&str] = &[".git", "node_modules", "site-packages"];
/// Likewise the folders beside one of these.
const MARKS: &[&str] = &["CACHEDIR.TAG", "pyvenv.cfg"];
const KERNEL: &[&str] = &["/dev", "/proc", "/sys"];
/// Fewer folders than this are not worth a thread.
const SMALLEST_SHARE: usize = 128;
const MOST_THREADS: usize = 8;
/// As many as a launch can afford to look at.
const NEAREST_ENTRIES: usize = 2000;
/// The files of one folder that are looked into for a key: so many of JSON, and so many others.
const MOST_PEEKS: usize = 100;
const KEY_SIZES: Range<u64> = 100..16 << 10;
/// Those of a service account's file.
const JSON_KEY_SIZES: Range<u64> = 1500..4500;

pub struct Walk {
    tops: Vec<PathBuf>,
    left_out: Vec<PathBuf>,
    began: SystemTime,
}

/// The folders as a walk last saw them.
#[derive(Default)]
pub struct Listings(HashMap<OsString, Listing>);

#[derive(Default)]
struct Listing {
    /// `None` if it was so fresh that a further change might not alter it.
    stamp: Option<Stamp>,
    folders: Vec<PathBuf>,
    found: Vec<PathBuf>,
}

impl Listings {
    /// Asks each folder. Watching them all would use up a limit that the user's other programs share, and
    /// miss what another machine saves.
    fn changed(&self) -> Vec<PathBuf> {
        let mut all: Vec<_> =
            self.0.iter().map(|(folder, listing)| (Path::new(folder), listing.stamp)).collect();
        in_parallel(&mut all, |(folder, stamp)| *stamp = stamp.filter(|old| Stamp::at(folder) == Some(*old)));
        all.into_iter().filter(|(_, stamp)| stamp.is_none()).map(|(folder, _)| folder.into()).collect()
    }

    /// Up to `most` folders, from the tops down.
    pub fn uppermost(&self, most: usize) -> Vec<PathBuf> {
        let mut folders: Vec<_> = self.0.keys().map(Path::new).collect();
        folders.sort_by_cached_key(|folder| folder.components().count());
        folders.into_iter().take(most).map(PathBuf::from).collect()
    }
}

impl Walk {
    pub fn new(tops: Vec<PathBuf>, private: &[PathBuf]) -> Self {
        let left_out = private.iter().cloned().chain(KERNEL.iter().map(PathBuf::from)).collect();
        Self { tops, left_out, began: SystemTime::now() }
    }

    /// Whether it would come by this path.
    pub fn reaches(&self, path: &Path) -> bool {
        let is_marked = |folder: &Path| MARKS.iter().any(|mark| folder.join(mark).exists());
        self.tops.iter().filter(|top| path.starts_with(top)).any(|top| {
            let way: Vec<_> = path.ancestors().take_while(|step| step != top).collect();
            !way.iter().any(|step| self.leaves_out(step)) && !way.iter().skip(2).any(|above| is_marked(above))
        })
    }

    /// The folder in which it would pass over what lies deeper, once something has this path.
    pub fn marked_by<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let is_mark = path.file_name().is_some_and(|name| MARKS.iter().any(|mark| name == *mark));
        path.parent().filter(|folder| is_mark && !self.tops.iter().any(|top| top == folder))
    }

    fn leaves_out(&self, path: &Path) -> bool {
        path.file_name().is_some_and(|name| NOT_ENTERED.iter().any(|known| name == *known))
            || path.ends_with("vendor/bundle")
            || self.left_out.iter().any(|private| private.as_os_str() == path.as_os_str())
    }

    pub fn run(&self, listings: &mut Listings) -> Vec<PathBuf> {
        let mut level = listings.changed();
        level.extend(self.tops.iter().filter(|top| !listings.0.contains_key(top.as_os_str())).cloned());
        while !level.is_empty() {
            let mut listed: Vec<_> = level.drain(..).map(|folder| (folder, Listing::default())).collect();
            in_parallel(&mut listed, |(folder, listing)| {
                *listing = self.list(folder, &mut { usize::MAX }).unwrap_or_default();
            });
            let mut gone = Vec::new();
            for (folder, listing) in listed {
                level.extend(
                    listing.folders.iter().filter(|it| !listings.0.contains_key(it.as_os_str())).cloned(),
                );
                let old = listings.0.remove(folder.as_os_str()).unwrap_or_default();
                let staying: HashSet<_> = listing.folders.iter().map(|it| it.as_os_str()).collect();
                gone.extend(old.folders.into_iter().filter(|it| !staying.contains(it.as_os_str())));
                listings.0.insert(folder.into(), listing);
            }
            while let Some(folder) = gone.pop() {
                // One top may lie in another.
                if !self.tops.contains(&folder) {
                    gone.extend(listings.0.remove(folder.as_os_str()).unwrap_or_default().folders);
                }
            }
            level.retain(|folder| folder.parent().is_some_and(|up| listings.0.contains_key(up.as_os_str())));
        }
        listings.0.values().flat_map(|listing| &listing.found).cloned().collect()
    }

    /// The files in the tops, and among the nearest entries below them.
    pub fn nearest(&self) -> Vec<PathBuf> {
        let tops = self.tops.iter().filter_map(|top| self.list(top, &mut { usize::MAX }));
        let mut queue = VecDeque::from_iter(tops);
        let mut entries_left = NEAREST_ENTRIES;
        let mut found = Vec::new();
        while let Some(listing) = queue.pop_front() {
            found.extend(listing.found);
            queue.extend(
                listing
                    .folders
                    .iter()
                    .filter_map(|folder| (entries_left > 0).then(|| self.list(folder, &mut entries_left))?),
            );
        }
        found
    }

    fn list(&self, folder: &Path, entries_left: &mut usize) -> Option<Listing> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let open = std::fs::File::from(rustix::fs::open(folder, flags, Mode::empty()).ok()?);
        let stamp = Some(Stamp::of(&open.metadata().ok()?)).filter(Stamp::is_settled);
        let mut listing = Listing { stamp, folders: Vec::new(), found: Vec::new() };
        let mut is_marked = false;
        let mut json_peeks_left = MOST_PEEKS;
        let mut other_peeks_left = MOST_PEEKS;
        for entry in Dir::new(open).ok()?.map_while(Result::ok).take(*entries_left) {
            *entries_left -= 1;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            let is_folder = match entry.file_type() {
                FileType::Unknown => folder.join(name).symlink_metadata().is_ok_and(|it| it.is_dir()),
                kind => kind.is_dir(),
            };
            is_marked |= MARKS.iter().any(|mark| name == *mark);
            listing.found.extend((name == ".git").then(|| folder.join(name)));
            let list = match is_folder {
                true if name != "." && name != ".." => &mut listing.folders,
                false if FileKind::of(&folder.join(name)).is_some() => &mut listing.found,
                false => {
                    let peeks_left = if is_json(name) { &mut json_peeks_left } else { &mut other_peeks_left };
                    if let Some(name) = perhaps_key(name).filter(|_| *peeks_left > 0) {
                        *peeks_left -= 1;
                        listing.found.extend(Some(folder.join(name)).filter(|path| self.is_older_key(path)));
                    }
                    continue;
                }
                _ => continue,
            };
            list.extend(Some(folder.join(name)).filter(|path| !self.leaves_out(path)));
        }
        if is_marked && !self.tops.iter().any(|top| top == folder) {
            listing.folders.clear();
        }
        Some(listing)
    }

    /// A newer one is as likely a command's own, which later ones need.
    fn is_older_key(&self, path: &Path) -> bool {
        let sizes = if is_json(path.as_os_str()) { JSON_KEY_SIZES } else { KEY_SIZES };
        let is_older = |file: Metadata| {
            sizes.contains(&file.len()) && file.modified().is_ok_and(|time| time < self.began)
        };
        path.symlink_metadata().is_ok_and(is_older)
            && !self.leaves_out(path)
            && read(path, sizes.end).is_some_and(|content| is_key_file(&content))
    }
}

/// The name of the file that may be a key, given that of some file: one that says little, or the one beside
/// a public key.
fn perhaps_key(name: &OsStr) -> Option<&OsStr> {
    match Path::new(name).extension().map(OsStr::as_bytes) {
        None | Some(b"json") => Some(name),
        _ if name.to_str().is_some_and(tenon_types::secret::is_backup) => Some(name),
        Some(b"pub") => Path::new(name).file_stem(),
        Some(_) => None,
    }
}

fn is_json(name: &OsStr) -> bool {
    name.as_bytes().ends_with(b".json")
}

fn in_parallel<T: Send>(items: &mut [T], work: impl Fn(&mut T) + Sync) {
    let shares = (items.len() / SMALLEST_SHARE).min(MOST_THREADS);
    let queue = std::sync::Mutex::new(items.chunks_mut(SMALLEST_SHARE / 4));
    let serve = || {
        std::iter::from_fn(|| tenon_types::lock(&queue).next()).flatten().for_each(&work);
    };
    let threads = if shares > 1 { thread::available_parallelism().map_or(1, usize::from) } else { 1 };
    thread::scope(|scope| {
        // The share of one that cannot be started falls to the others.
        (1..shares.min(threads)).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, serve)));
        serve();
    });
}
