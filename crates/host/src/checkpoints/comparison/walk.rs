//! Listing a tree on several threads, without reading a file or following a link.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use rustix::fs::{self, Access, AtFlags, FileType, Stat};
use tenon_types::CancellationToken;

use super::watch::Watcher;
use crate::checkpoints::Error;
use crate::checkpoints::area::Area;
use crate::checkpoints::generated;
use crate::checkpoints::listing::{self, Entry, Listing, Stamp};
use crate::checkpoints::node::{self, Gap, LARGEST_FILE, Node, is_gone};
use crate::checkpoints::tracked::Tracked;
use crate::files::ignores::{IgnoreCache, IgnoreRules};
use crate::files::is_git;
use crate::files::place::open_dir;
use crate::lock;

const MOST_FILES: usize = 200_000;
const MOST_BYTES: u64 = 4 << 30;
/// Beyond this, a snapshot does without what is ignored.
const MOST_IGNORED_BYTES: u64 = 256 << 20;
/// The largest ignored file that it then has.
const SMALL_FILE: i64 = 1 << 20;
/// Each level holds a file descriptor.
const DEEPEST: usize = 100;
/// Threads are started once a tree has shown this many entries.
const WORTH_THREADS: usize = 500;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    /// All but the folders that a tool makes again.
    All,
    /// Nor ignored folders and large ignored files.
    Unignored,
}

/// How a walk treats what the last one found.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pass {
    /// The ignore rules decide on everything.
    First,
    /// What was covered stays so, and what was not stays out, whatever has become of the rules.
    Later,
    /// Like `Later`, but no new folder is entered.
    Narrow,
}

pub(super) struct Walk<'a> {
    pub area: &'a Area,
    pub reach: Reach,
    pub known: &'a HashMap<PathBuf, Listing>,
    pub pass: Pass,
    /// The known folders that are worth another look; `None` is all of them.
    pub only: Option<&'a HashSet<PathBuf>>,
    pub ignores: &'a IgnoreCache,
    pub watcher: &'a Watcher,
    pub cancel: &'a CancellationToken,
}

/// A folder that was read. It has no listing if that is as it was known.
pub(super) type Visit = (PathBuf, Option<Listing>);

/// A folder that is to be read.
#[derive(Clone)]
struct PendingFolder {
    /// `None` for a top.
    parent: Option<Arc<OwnedFd>>,
    path: PathBuf,
    depth: usize,
    rules: IgnoreRules,
    tracked: Option<Arc<Tracked>>,
    is_ignored: bool,
    /// It has taken the place of another, so nothing below it is as it was known.
    is_new: bool,
}

#[derive(Default)]
struct Progress {
    queue: Mutex<Queue>,
    wake: Condvar,
    entries: AtomicUsize,
    files: AtomicUsize,
    bytes: AtomicU64,
    ignored_bytes: AtomicU64,
}

#[derive(Default)]
struct Queue {
    jobs: Vec<PendingFolder>,
    busy: usize,
    visits: Vec<Visit>,
    error: Option<Error>,
}

impl Walk<'_> {
    /// New and changed files come back as [`Gap::Unread`].
    pub fn run(&self) -> Result<Vec<Visit>, Error> {
        let progress = Progress::default();
        let tops = self.area.tops().filter(|top| !self.area.left_out.contains(top));
        let jobs =
            tops.filter(|top| self.only.is_none_or(|only| only.contains(*top))).map(|top| PendingFolder {
                parent: None,
                path: top.clone(),
                depth: 0,
                rules: self.ignores.above(top, top),
                tracked: top
                    .ancestors()
                    .find(|up| up.join(".git").exists())
                    .map(|up| Tracked::new(up).into()),
                is_ignored: false,
                is_new: false,
            });
        lock(&progress.queue).jobs.extend(jobs);
        self.work(&progress, WORTH_THREADS);
        if !lock(&progress.queue).jobs.is_empty() {
            let work = || self.work(&progress, usize::MAX);
            std::thread::scope(|scope| {
                for _ in 1..std::thread::available_parallelism().map_or(1, usize::from).min(8) {
                    // With fewer threads it only takes longer.
                    let _ = std::thread::Builder::new().spawn_scoped(scope, work);
                }
                work();
            });
        }
        let Queue { visits, error, .. } = std::mem::take(&mut *lock(&progress.queue));
        error.map_or(Ok(visits), Err)
    }

    /// Takes the newest job first, which keeps few folders open.
    fn work(&self, progress: &Progress, most_entries: usize) {
        let mut queue = lock(&progress.queue);
        while queue.error.is_none() && progress.entries.load(Relaxed) < most_entries {
            let Some(job) = queue.jobs.pop() else {
                if queue.busy == 0 {
                    return;
                }
                queue = progress.wake.wait(queue).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            queue.busy += 1;
            drop(queue);
            let mut inner = Vec::new();
            let listing = self.list(job.clone(), progress, &mut inner);
            queue = lock(&progress.queue);
            queue.busy -= 1;
            match listing {
                Ok(listing) => queue.visits.push((job.path, listing)),
                Err(error) => queue.error = Some(error),
            }
            if !inner.is_empty() || queue.busy == 0 || queue.error.is_some() {
                queue.jobs.append(&mut inner);
                progress.wake.notify_all();
            }
        }
    }

    fn list(
        &self,
        mut job: PendingFolder,
        progress: &Progress,
        inner: &mut Vec<PendingFolder>,
    ) -> Result<Option<Listing>, Error> {
        let known = self.known.get(&job.path);
        self.watcher.watch(&job.path);
        let now = node::now();
        let dir = match (&job.parent, job.path.file_name()) {
            (Some(parent), Some(name)) => open_dir(parent, name),
            _ => self.area.folder(&job.path),
        };
        let read = dir.map_err(Error::from).and_then(|dir| Ok((self.read(&dir, &job.path, progress)?, dir)));
        let (stats, dir) = match read {
            Err(Error::Io(error)) if is_gone(&error) => return Ok(Some(Listing::new())),
            // A folder that has been closed to Tenon has not been emptied.
            Err(Error::Io(error)) if error.kind() == ErrorKind::PermissionDenied && known.is_some() => {
                return Ok(None);
            }
            read => read?,
        };
        let has = |wanted: &str| stats.binary_search_by_key(&OsStr::new(wanted), |(name, _)| name).is_ok();
        job.rules = self.ignores.within(&job.rules, &dir, &job.path, has);
        if has(".git") && job.depth > 0 {
            job.tracked = Some(Tracked::new(&job.path).into());
        }
        let dir = Arc::new(dir);
        let mut listing = Listing::with_capacity(stats.len());
        let mut bytes = 0;
        for (name, stat) in stats {
            let old = known.and_then(|known| listing::find(known, &name));
            let stamp = Stamp::new(&stat, now);
            let node = match node::kind(&stat) {
                _ if is_git(&name) => Node::unsaved(Gap::Git, &stat),
                FileType::Directory => match self.enter(&job, &dir, &name, old, stamp) {
                    Ok(next) => {
                        let is_due = next.is_new || self.only.is_none_or(|only| only.contains(&next.path));
                        inner.extend(is_due.then_some(next));
                        Node::folder(&stat)
                    }
                    Err(kind) if kind.is_generated() => Node::Whole { kind, inode: stat.st_ino },
                    Err(why) => Node::unsaved(why, &stat),
                },
                FileType::RegularFile | FileType::Symlink => {
                    let why = self.judge(&job, &name, &stat, old);
                    bytes += if why == Gap::Unread { stat.st_size.unsigned_abs() } else { 0 };
                    old.filter(|old| why == Gap::Unread && old.node.content().is_some())
                        .filter(|old| old.stamp.vouches_for(stamp))
                        .map_or_else(|| Node::unsaved(why, &stat), |old| old.node)
                }
                _ => Node::unsaved(Gap::Special, &stat),
            };
            // What is not saved needs no stamp, and so does not make the listing differ with every write.
            let is_saved = node.gap().is_none_or(|why| why == Gap::Unread);
            listing.push(Entry { name, node, stamp: if is_saved { stamp } else { Stamp::default() } });
        }
        if progress.bytes.fetch_add(bytes, Relaxed) + bytes > MOST_BYTES && self.pass != Pass::Narrow {
            return Err(Error::TooLarge("4 GiB"));
        }
        if job.is_ignored
            && (self.reach, self.pass) == (Reach::All, Pass::First)
            && progress.ignored_bytes.fetch_add(bytes, Relaxed) + bytes > MOST_IGNORED_BYTES
        {
            return Err(Error::TooLarge("256 MiB in ignored folders"));
        }
        Ok((known != Some(&listing)).then_some(listing))
    }

    /// A folder's entries in name order, without those that are left out or walked as a top.
    fn read(&self, dir: &OwnedFd, path: &Path, progress: &Progress) -> Result<Vec<(OsString, Stat)>, Error> {
        let others = self.area.left_out.iter().chain(self.area.tops());
        let others: Vec<_> = others
            .filter(|other| other.parent() == Some(path))
            .filter_map(|other| other.file_name())
            .collect();
        let mut stats = Vec::new();
        let mut files = 0;
        for entry in fs::Dir::new(dir.try_clone()?)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name == "." || name == ".." || others.contains(&name) {
                continue;
            }
            let stat = match fs::statat(dir, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW) {
                // It has gone, or is a mount that does not answer.
                Err(_) if can_list(dir, ".".as_ref()).is_ok() => continue,
                stat => stat?,
            };
            files += usize::from(!node::kind(&stat).is_dir());
            stats.push((name.to_owned(), stat));
            if stats.len() % 1024 == 0 {
                self.go_on(progress, 1024, std::mem::take(&mut files))?;
            }
        }
        self.go_on(progress, stats.len() % 1024, files)?;
        stats.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Ok(stats)
    }

    fn go_on(&self, progress: &Progress, entries: usize, files: usize) -> Result<(), Error> {
        let entries = progress.entries.fetch_add(entries, Relaxed) + entries;
        let files = progress.files.fetch_add(files, Relaxed) + files;
        // A turn that starts near the limit may go past it.
        let most = if self.pass == Pass::Narrow { 2 * MOST_FILES } else { MOST_FILES };
        match () {
            () if self.cancel.is_cancelled() => Err(Error::Cancelled),
            () if files > most => Err(Error::TooLarge("200,000 files")),
            () if entries.saturating_sub(files) > most => Err(Error::TooLarge("200,000 folders")),
            () => Ok(()),
        }
    }

    /// The job for a folder inside that of `job`, or why it is left alone.
    fn enter(
        &self,
        job: &PendingFolder,
        dir: &Arc<OwnedFd>,
        name: &OsStr,
        old: Option<&Entry>,
        stamp: Stamp,
    ) -> Result<PendingFolder, Gap> {
        let path = job.path.join(name);
        let is_ignored = job.is_ignored || job.rules.ignore(&path, true);
        match old.filter(|_| self.pass != Pass::First).map(|old| old.node) {
            Some(Node::Folder { .. }) => {}
            Some(Node::Unsaved { why, mark: None } | Node::Whole { kind: why, .. }) => return Err(why),
            _ if let Some(kind) = generated::kind(&path, None, || job.tracks(&path)) => return Err(kind),
            _ if self.reach == Reach::Unignored && is_ignored && !job.tracks(&path) => {
                return Err(Gap::Ignored);
            }
            _ if self.pass == Pass::Narrow => return Err(Gap::Crowded),
            _ if job.depth >= DEEPEST || can_list(dir, name).is_err() => return Err(Gap::Unreadable),
            _ => {}
        }
        Ok(PendingFolder {
            parent: Some(dir.clone()),
            path,
            depth: job.depth + 1,
            rules: job.rules.clone(),
            tracked: job.tracked.clone(),
            is_ignored,
            is_new: job.is_new || old.is_none_or(|old| !old.node.is_folder() || old.stamp != stamp),
        })
    }

    /// [`Gap::Unread`] for a file or link that is to be saved.
    fn judge(&self, job: &PendingFolder, name: &OsStr, stat: &Stat, old: Option<&Entry>) -> Gap {
        let is_ignored = || {
            let path = job.path.join(name);
            self.reach == Reach::Unignored
                && (job.is_ignored || job.rules.ignore(&path, false))
                && !job.tracks(&path)
        };
        match old.filter(|_| self.pass != Pass::First).map(|old| old.node) {
            Some(Node::Unsaved { why: Gap::Ignored, mark: Some(_) }) => Gap::Ignored,
            old if stat.st_size > SMALL_FILE && !old.is_some_and(Node::is_file) && is_ignored() => {
                Gap::Ignored
            }
            _ if stat.st_size > LARGEST_FILE as i64 => Gap::Large,
            _ => Gap::Unread,
        }
    }
}

impl PendingFolder {
    fn tracks(&self, path: &Path) -> bool {
        self.tracked.as_ref().is_some_and(|tracked| tracked.holds(path))
    }
}

fn can_list(dir: &OwnedFd, name: &OsStr) -> io::Result<()> {
    Ok(fs::accessat(dir, name, Access::READ_OK | Access::EXEC_OK, AtFlags::empty())?)
}
