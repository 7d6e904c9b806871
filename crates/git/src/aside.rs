//! Files that stay in a worktree, but out of its commits.

use std::fs;
use std::os::unix::fs::symlink;

use crate::Checkout;
use crate::disk::{self, os, split};
use crate::error::{At, Result};
use crate::files::{Files, Paths};
use crate::locked::LockedWorktree;
use crate::run::{fields, joined};

/// The paths. One that ends with a slash keeps a folder, and says nothing about what is in it.
const ASIDE: &str = "aside";
/// What was untracked before a `set_aside` that has not ended.
const BEFORE_ASIDE: &str = "before-aside";

impl LockedWorktree<'_> {
    pub fn aside(&self) -> Result<Paths> {
        Ok(self.list(ASIDE)?.unwrap_or_default())
    }

    fn tracked(&mut self) -> Result<Files> {
        let head = self.ready()?;
        Ok(self.repo.content(self.shown(&head))?.files)
    }

    fn not_tracked(&mut self) -> Result<Paths> {
        let tracked = self.tracked()?;
        let found = self.walk(&tracked)?;
        Ok([found.untracked, found.ignored, found.litter, found.folders].into_iter().flatten().collect())
    }

    pub fn begin_aside(&mut self) -> Result<Paths> {
        if let Some(before) = self.list(BEFORE_ASIDE)? {
            return Ok(before);
        }
        let before = self.not_tracked()?;
        disk::record(&self.admin.join(BEFORE_ASIDE), joined(&before))?;
        Ok(before)
    }

    pub fn end_aside(&mut self, before: &Paths) -> Result<()> {
        let after = self.not_tracked()?;
        self.add_to_list(ASIDE, after.difference(before).cloned())?;
        disk::erase(&self.admin.join(BEFORE_ASIDE))
    }

    pub fn end_interrupted_aside(&mut self) -> Result<()> {
        self.list(BEFORE_ASIDE)?.map_or(Ok(()), |before| self.end_aside(&before))
    }

    pub fn copy_from(&mut self, from: &Checkout, globs: &[String]) -> Result<usize> {
        let tracked = self.tracked()?;
        let aside = self.aside()?;
        let top = self.top()?;
        let globs = globs.iter().map(|glob| match glob.strip_prefix("./") {
            Some(rest) => format!("--exclude=/{rest}"),
            None => format!("--exclude={glob}"),
        });
        let listing = from.git().run("ls-files -z --others --ignored").args(globs).bytes()?;
        let mut wanted = Paths::new();
        for path in fields(&listing).filter(|path| !path.ends_with(b"/") && !tracked.contains_key(*path)) {
            let is_earlier_copy = aside.contains(path) && top.find(split(path).0).at(os(path))?.is_some();
            if is_earlier_copy || top.is_free(path).at(os(path))? {
                wanted.insert(path.into());
            }
        }
        self.add_to_list(ASIDE, wanted.iter().cloned())?;
        let draft = self.scratch()?.join("copy");
        for path in &wanted {
            let source = from.top().join(os(path));
            let (folder, name) = split(path);
            match fs::read_link(&source) {
                Ok(target) => symlink(target, &draft).at(&source)?,
                Err(_) => fs::copy(&source, &draft).map(drop).at(&source)?,
            }
            top.make(folder).and_then(|folder| folder.put(&draft, name)).at(self.path.join(os(path)))?;
        }
        Ok(wanted.len())
    }
}
