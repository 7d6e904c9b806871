//! Keeping work that no commit has through a setup, which may empty a folder or make a file again.

use std::fs::{self, File};
use std::io;

use tenon_types::log::OrWarn;

use crate::Worktree;
use crate::disk::{self, os, split};
use crate::error::{At, Result};
use crate::generated::is_lockfile;
use crate::locked::LockedWorktree;

/// The paths, and the folder that has a copy of each under its number in that list.
const SHELVED: &str = "shelved";
const SHELF: &str = "shelf";

impl Worktree {
    /// Copies the files that a save would leave out. The end of the next [`Self::set_aside`] puts them back.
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
        let top = self.top()?;
        for (number, path) in paths.iter().enumerate() {
            let copy = self.admin.join(SHELF).join(number.to_string());
            if copy.exists() {
                let (folder, name) = split(path);
                let put_back = top.make(folder).and_then(|folder| folder.put(&copy, name));
                put_back.at(os(path)).or_warn("put a file back after a setup");
            }
        }
        self.clear_shelf()
    }

    fn clear_shelf(&self) -> Result<()> {
        disk::erase(&self.admin.join(SHELVED))?;
        disk::erase(&self.admin.join(SHELF))
    }
}
