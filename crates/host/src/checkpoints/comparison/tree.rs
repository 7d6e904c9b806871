//! A snapshot in memory, and bringing it up to date with the disk.

use std::collections::{HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use tenon_types::CancellationToken;

use super::strays::Strays;
use super::walk::{Pass, Reach, Visit, Walk};
use super::watch::{FolderChanges, Watcher};
use crate::checkpoints::Error;
use crate::checkpoints::area::Area;
use crate::checkpoints::journal::Change;
use crate::checkpoints::listing::{self, Entry, Listing};
use crate::checkpoints::node::{Found, Gap, Node, Terms, Time, is_gone};
use crate::checkpoints::store::Store;
use crate::files::ignores::IgnoreCache;

pub(super) struct Tree {
    area: Area,
    reach: Reach,
    /// By which a root that is gone tells whether it was removed or moved.
    root: Option<OwnedFd>,
    pub folders: HashMap<PathBuf, Listing>,
    pub watcher: Watcher,
    pub strays: Strays,
    ignores: IgnoreCache,
}

impl Tree {
    pub fn new(area: Area, reach: Reach, folders: HashMap<PathBuf, Listing>, watcher: Watcher) -> Self {
        Self {
            root: area.folder(&area.root).ok(),
            area,
            reach,
            folders,
            watcher,
            strays: Strays::default(),
            ignores: IgnoreCache::default(),
        }
    }

    /// Takes a new snapshot, for which the old one is only a cache. It gives the folders whose listings
    /// have changed or gone. Without a store no file is read, and a change shows only in its mark.
    pub fn renew(
        &mut self,
        store: Option<&Store>,
        cancel: &CancellationToken,
    ) -> Result<Vec<PathBuf>, Error> {
        let visits = self.visit(Pass::First, None, store, cancel)?;
        let mut known = std::mem::take(&mut self.folders);
        let mut changed = Vec::new();
        self.folders.reserve(visits.len());
        for (path, listing) in visits {
            let old = known.remove(&path);
            changed.extend(listing.is_some().then(|| path.clone()));
            self.folders.insert(path, listing.or(old).unwrap_or_default());
        }
        changed.extend(known.into_keys());
        Ok(changed)
    }

    pub fn news(&mut self) -> FolderChanges {
        self.watcher.news(&self.area.left_out)
    }

    /// What has changed since the last look, and when, if a stamp says so.
    pub fn update(
        &mut self,
        news: &FolderChanges,
        store: Option<&Store>,
    ) -> Result<Vec<(Change, Time)>, Error> {
        let only = match news {
            FolderChanges::In(folders) => Some(folders),
            FolderChanges::Unknown => None,
        };
        let to_the_end = CancellationToken::new();
        let visits = match self.visit(Pass::Later, only, store, &to_the_end) {
            // What the same command did to the old files can still be undone.
            Err(Error::TooLarge(_)) => self.visit(Pass::Narrow, only, store, &to_the_end),
            visits => visits,
        };
        let mut changes = Vec::new();
        let removed =
            self.root.as_ref().and_then(|root| rustix::fs::fstat(root).ok()).filter(|it| it.st_nlink == 0);
        if let Some(stat) = removed.filter(|_| !self.area.root.exists()) {
            self.root = None;
            changes.push((
                Change { path: self.area.root.clone(), before: Node::folder(&stat), after: Node::Absent },
                0,
            ));
        }
        for (path, listing) in visits? {
            if let Some(listing) = listing {
                self.compare(&path, &listing, &mut changes);
                self.folders.insert(path, listing);
            }
        }
        Ok(changes)
    }

    fn visit(
        &self,
        pass: Pass,
        only: Option<&HashSet<PathBuf>>,
        store: Option<&Store>,
        cancel: &CancellationToken,
    ) -> Result<Vec<Visit>, Error> {
        let Self { area, reach, folders: known, watcher, ignores, .. } = self;
        let mut visits = Walk { area, reach: *reach, known, pass, only, ignores, watcher, cancel }.run()?;
        for (path, listing) in &mut visits {
            if let (Some(listing), Some(store)) = (listing, store) {
                self.save(path, listing, store, cancel)?;
            }
        }
        Ok(visits)
    }

    /// Copies a folder's unread files into the store.
    fn save(
        &self,
        path: &Path,
        listing: &mut Listing,
        store: &Store,
        cancel: &CancellationToken,
    ) -> Result<(), Error> {
        let is_unread = |entry: &Entry| entry.node.gap() == Some(Gap::Unread);
        if !listing.iter().any(is_unread) {
            return Ok(());
        }
        let dir = match self.area.folder(path) {
            Err(error) if is_gone(&error) => None,
            dir => Some(dir?),
        };
        for entry in listing.iter_mut().filter(|entry| is_unread(entry)) {
            if cancel.is_cancelled() {
                return Err(Error::Cancelled);
            }
            let found =
                dir.as_ref().map_or(Ok(Found::ABSENT), |dir| Found::at(dir, &entry.name, Terms::COMPARED))?;
            // A folder that has just taken the file's place is for the next look to find.
            entry.node = if found.node.is_folder() { Node::Absent } else { store.keep(&found)? };
        }
        listing.retain(|entry| entry.node != Node::Absent);
        Ok(())
    }

    /// Takes a folder's old listing out, with those of the folders in it that are gone.
    fn compare(&mut self, folder: &Path, new: &[Entry], changes: &mut Vec<(Change, Time)>) {
        let old = self.folders.remove(folder).unwrap_or_default();
        let kept = new.iter().map(|entry| (listing::find(&old, &entry.name), Some(entry), &entry.name));
        let gone = old.iter().filter(|entry| listing::find(new, &entry.name).is_none());
        for (old, new, name) in kept.chain(gone.map(|entry| (Some(entry), None, &entry.name))) {
            let [before, after] = [old, new].map(|entry| entry.map_or(Node::Absent, |entry| entry.node));
            self.strays.note(|| folder.join(name), old, new);
            if before != after {
                let path = folder.join(name);
                if before.is_folder() && !after.is_folder() {
                    self.compare(&path, &[], changes);
                }
                changes.push((Change { path, before, after }, new.map_or(0, |entry| entry.stamp.changed)));
            }
        }
    }

    /// What there is no copy of for this reason, sorted.
    pub fn unsaved(&self, why: Gap) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for (folder, listing) in &self.folders {
            let entries = listing.iter().filter(|entry| entry.node.gap() == Some(why));
            paths.extend(entries.map(|entry| folder.join(&entry.name)));
        }
        paths.sort();
        paths
    }
}
