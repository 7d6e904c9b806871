//! Finds the files that are named like secrets files or keys, and each `.git`. It reads names only, and after
//! the first time only those of folders that have changed.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::thread;

use rustix::fs::{Dir, FileType, Mode, OFlags};
use tenon_types::secret::FileKind;

use crate::files::Stamp;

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

pub struct Walk {
    tops: Vec<PathBuf>,
    left_out: Vec<PathBuf>,
}

/// The folders as a walk last saw them.
#[derive(Default)]
pub struct Listings(HashMap<PathBuf, Listing>);

struct Listing {
    /// `None` if it was so fresh that a further change might not alter it.
    stamp: Option<Stamp>,
    folders: Vec<PathBuf>,
    found: Vec<PathBuf>,
}

impl Walk {
    pub fn new(tops: Vec<PathBuf>, private: &[PathBuf]) -> Self {
        Self { tops, left_out: private.iter().cloned().chain(KERNEL.iter().map(PathBuf::from)).collect() }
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
            || self.left_out.iter().any(|private| private.as_os_str() == path.as_os_str())
    }

    pub fn run(&self, listings: &mut Listings) -> Vec<PathBuf> {
        let (mut old, mut level, mut found) =
            (std::mem::take(&mut listings.0), self.tops.clone(), Vec::new());
        while !level.is_empty() {
            let mut folders: Vec<_> = level.drain(..).map(|folder| (old.remove(&folder), folder)).collect();
            in_parallel(&mut folders, |(listing, folder)| {
                let stamp = listing.as_ref().and_then(|listing| listing.stamp);
                if stamp.is_none() || stamp != Stamp::at(folder) {
                    *listing = self.list(folder, &mut { usize::MAX });
                }
            });
            for (listing, folder) in folders {
                // One top may lie in another.
                if let Some(listing) = listing.filter(|_| !listings.0.contains_key(&folder)) {
                    level.extend_from_slice(&listing.folders);
                    found.extend_from_slice(&listing.found);
                    listings.0.insert(folder, listing);
                }
            }
        }
        found
    }

    /// The files in the tops, and among the nearest entries below them.
    pub fn nearest(&self) -> Vec<PathBuf> {
        let tops = self.tops.iter().filter_map(|top| self.list(top, &mut { usize::MAX }));
        let (mut queue, mut entries_left, mut found) =
            (VecDeque::from_iter(tops), NEAREST_ENTRIES, Vec::new());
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
        let (mut listing, mut is_marked) = (Listing { stamp, folders: Vec::new(), found: Vec::new() }, false);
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
                _ => continue,
            };
            list.extend(Some(folder.join(name)).filter(|path| !self.leaves_out(path)));
        }
        if is_marked && !self.tops.iter().any(|top| top == folder) {
            listing.folders.clear();
        }
        Some(listing)
    }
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
