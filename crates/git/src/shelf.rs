//! Keeping work that no commit has through a setup, which may empty a folder or make a file again.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use tenon_types::log::OrWarn;

use crate::Worktree;
use crate::aside::digest_of;
use crate::disk::{self, os, split};
use crate::error::{At, Result};
use crate::generated::is_lockfile;
use crate::locked::LockedWorktree;
use crate::written::WRITTEN;

/// The paths, and the folder that has a copy of each under its number in that list.
const SHELVED: &str = "shelved";
const SHELF: &str = "shelf";
/// Added to the name of a copy whose place the setup has filled.
const DISPLACED: &[u8] = b".before-setup";

impl Worktree {
    /// Copies the files that a save would leave out. The end of the next [`Self::set_aside`] puts them back,
    /// beside any other file that is in their place by then.
    pub async fn shelve_withheld(&self) -> Result<()> {
        self.with_lock(|locked| locked.shelve()).await
    }
}

impl LockedWorktree<'_> {
    fn shelve(&mut self) -> Result<()> {
        self.end_interrupted_aside()?;
        self.clear_shelf()?;
        let tracked = self.tracked()?;
        let mut paths = self.walk(&tracked)?.kept;
        paths.extend(self.edited_since_setup(&tracked)?.into_iter().filter(|path| !is_lockfile(path)));
        if paths.is_empty() {
            return Ok(());
        }
        let shelf = self.admin.join(SHELF);
        fs::create_dir(&shelf).at(&shelf)?;
        for (number, path) in paths.iter().enumerate() {
            let Some(mut file) = disk::open_file(self.path, path)? else { continue };
            let mut copy = || {
                let mut copy = File::create(shelf.join(number.to_string()))?;
                io::copy(&mut file, &mut copy)?;
                copy.set_permissions(file.metadata()?.permissions())?;
                copy.sync_all()
            };
            copy().at(os(path))?;
        }
        self.set_list(SHELVED, &paths)
    }

    pub fn put_back_shelved(&self) -> Result<()> {
        let Some(paths) = self.list(SHELVED)? else { return Ok(()) };
        for (number, path) in paths.iter().enumerate() {
            let copy = self.admin.join(SHELF).join(number.to_string());
            if copy.exists() {
                self.put_back(&copy, path).or_warn("put a file back after a setup");
            }
        }
        self.clear_shelf()
    }

    fn put_back(&self, copy: &Path, path: &[u8]) -> Result<()> {
        let put = |path: &[u8]| {
            let (folder, name) = split(path);
            self.top()?.make(folder).and_then(|folder| folder.put(copy, name)).at(os(path))
        };
        let Some(now) = self.digest(path)? else { return put(path) };
        if now == File::open(copy).and_then(|mut file| digest_of(&mut file)).at(copy)? {
            return Ok(());
        }
        let beside = [path, DISPLACED].concat();
        let mut written = self.list(WRITTEN)?.unwrap_or_default();
        written.remove(path);
        written.insert(beside.clone());
        self.set_list(WRITTEN, &written)?;
        if self.made()?.contains_key(path) {
            self.note_made([path.into()].into_iter())?;
        }
        put(&beside)
    }

    fn clear_shelf(&self) -> Result<()> {
        disk::erase(&self.admin.join(SHELVED))?;
        disk::erase(&self.admin.join(SHELF))
    }
}
