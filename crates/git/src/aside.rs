//! Files that stay in a worktree, but out of its commits.

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::{fs, io};

use sha2::{Digest as _, Sha256};
use tenon_types::Digest;

use crate::Checkout;
use crate::disk::{self, os, parents, split};
use crate::error::{At, Result};
use crate::files::{Files, Paths};
use crate::generated::is_lockfile;
use crate::ignored::{is_source, is_tools_folder};
use crate::locked::LockedWorktree;
use crate::run::{fields, joined};
use crate::walk::WorktreeFiles;

/// The paths. One that ends with a slash keeps a folder, and says nothing about what is in it.
const ASIDE: &str = "aside";
/// What was untracked before a `set_aside` that has not ended.
const BEFORE_ASIDE: &str = "before-aside";
/// Of the files that a setup made, those that somebody may edit: each as its digest, a space and its path.
const MADE: &str = "made";
/// In a digest's place, for a file that was edited before the setup ran again.
const EDITED: &[u8] = b"edited";

fn not_tracked(found: &WorktreeFiles) -> Paths {
    let lists = [&found.untracked, &found.ignored, &found.litter, &found.folders];
    lists.into_iter().flatten().chain(found.hidden.keys()).cloned().collect()
}

pub(crate) fn digest_of(file: &mut fs::File) -> io::Result<Vec<u8>> {
    let mut hasher = Sha256::new();
    io::copy(file, &mut hasher)?;
    Ok(Digest::from(hasher).as_str().into())
}

impl LockedWorktree<'_> {
    pub fn aside(&self) -> Result<Paths> {
        Ok(self.list(ASIDE)?.unwrap_or_default())
    }

    pub fn tracked(&mut self) -> Result<Files> {
        let head = self.ready()?;
        Ok(self.repo.content(self.shown(&head))?.files)
    }

    pub fn begin_aside(&mut self) -> Result<Paths> {
        if let Some(before) = self.list(BEFORE_ASIDE)? {
            return Ok(before);
        }
        let tracked = self.tracked()?;
        let edited = self.release_edited_lockfiles(&tracked)?;
        let mut made = self.made()?;
        made.extend(edited.into_iter().map(|path| (path, EDITED.into())));
        self.set_made(&made)?;
        let before = not_tracked(&self.walk(&tracked)?);
        disk::record(&self.admin.join(BEFORE_ASIDE), joined(&before))?;
        Ok(before)
    }

    pub fn end_aside(&mut self, before: &Paths) -> Result<()> {
        self.put_back_shelved()?;
        let tracked = self.tracked()?;
        let found = self.walk(&tracked)?;
        let is_editable = |path: &&Vec<u8>| {
            (is_lockfile(path) || is_source(path)) && !parents(path).any(|it| is_tools_folder(it, &tracked))
        };
        let unedited = self.made()?.into_iter().filter(|(_, digest)| digest != EDITED).map(|(path, _)| path);
        self.note_made(found.untracked.difference(before).filter(is_editable).cloned().chain(unedited))?;
        self.add_to_list(ASIDE, not_tracked(&found).difference(before).cloned())?;
        disk::erase(&self.admin.join(BEFORE_ASIDE))
    }

    pub fn end_interrupted_aside(&mut self) -> Result<()> {
        self.list(BEFORE_ASIDE)?.map_or(Ok(()), |before| self.end_aside(&before))
    }

    /// The digests of the files that a setup made, and that somebody may edit.
    pub fn made(&self) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        let entry = |line: &Vec<u8>| {
            let (digest, path) = line.split_at(line.iter().position(|&byte| byte == b' ')?);
            Some((path[1..].into(), digest.into()))
        };
        Ok(self.list(MADE)?.iter().flatten().filter_map(entry).collect())
    }

    fn set_made(&self, made: &BTreeMap<Vec<u8>, Vec<u8>>) -> Result<()> {
        self.set_list(MADE, &made.iter().map(|(path, digest)| [&digest[..], b" ", path].concat()).collect())
    }

    /// Notes the files as they are now.
    pub fn note_made(&self, paths: impl Iterator<Item = Vec<u8>>) -> Result<()> {
        let mut made = self.made()?;
        for path in paths {
            made.extend(self.digest(&path)?.map(|digest| (path, digest)));
        }
        self.set_made(&made)
    }

    /// From now on, what has been done to a setup's files is nobody's work.
    pub fn forget_edits_since_setup(&self) -> Result<()> {
        self.note_made(self.made()?.into_keys())
    }

    pub fn digest(&self, path: &[u8]) -> Result<Option<Vec<u8>>> {
        let Some(mut file) = disk::open_file(self.path, path)? else { return Ok(None) };
        digest_of(&mut file).at(os(path)).map(Some)
    }

    /// The untracked files that a setup made, and that have been edited since.
    pub fn edited_since_setup(&self, tracked: &Files) -> Result<Paths> {
        let mut edited = Paths::new();
        for (path, digest) in self.made()? {
            if !tracked.contains_key(&path) && self.digest(&path)?.is_some_and(|now| now != digest) {
                edited.insert(path);
            }
        }
        Ok(edited)
    }

    /// Makes the lockfiles among those ordinary files, which the next commit takes. It gives the others.
    pub fn release_edited_lockfiles(&self, tracked: &Files) -> Result<Paths> {
        let (lockfiles, others): (Paths, Paths) =
            self.edited_since_setup(tracked)?.into_iter().partition(|path| is_lockfile(path));
        if !lockfiles.is_empty() {
            self.set_list(ASIDE, &(&self.aside()? - &lockfiles))?;
            let mut made = self.made()?;
            made.retain(|path, _| !lockfiles.contains(path));
            self.set_made(&made)?;
        }
        Ok(others)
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
