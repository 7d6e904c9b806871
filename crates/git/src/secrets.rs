//! Keeping secrets out of commits.
//!
//! A new secrets file stays out by its kind, and any file for a known secret in it. A secret that the last
//! commit already has is the repository's own, and holds nothing back.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;

use tenon_types::Secrets;
use tenon_types::secret::{FileKind, is_env_file, is_key_file, stand_ins};

use crate::disk::{open_file, os};
use crate::error::{At, Result};
use crate::files::{Files, Paths, TreeEntry, differing};
use crate::locked::{DRAFT, LockedWorktree};
use crate::run::{Git, fields, lossy};
use crate::{Checkout, Withheld, WithheldReason};

/// How much of a file is in memory at a time.
const PIECE: u64 = 1 << 20;

/// Judges the files of a folder against the commit that they would follow.
struct SecretScanner<'a, G> {
    top: &'a Path,
    secrets: &'a Secrets,
    git: G,
    base: &'a str,
    /// Whether `base` has a secret.
    is_committed: BTreeMap<Vec<u8>, bool>,
}

impl<'a, G: Fn() -> Git<'a>> SecretScanner<'a, G> {
    fn new(top: &'a Path, secrets: &'a Secrets, git: G, base: &'a str) -> Self {
        Self { top, secrets, git, base, is_committed: BTreeMap::new() }
    }

    fn objection(&mut self, path: &[u8], is_new: bool) -> Result<Option<WithheldReason>> {
        let Some(file) = open_file(self.top, path)? else { return Ok(None) };
        let mut piece = Vec::new();
        let mut is_start = true;
        while (&file).take(PIECE).read_to_end(&mut piece).at(os(path))? > 0 || is_start {
            if std::mem::take(&mut is_start) && is_new && is_secret_file(os(path), &piece) {
                return Ok(Some(WithheldReason::SecretsFile));
            }
            for (secret, name) in self.secrets.found_in(&piece) {
                if !self.is_committed(&piece[secret])? {
                    return Ok(Some(WithheldReason::Holds(name.into())));
                }
            }
            piece.drain(..piece.len().saturating_sub(self.secrets.longest()));
        }
        Ok(None)
    }

    fn is_committed(&mut self, secret: &[u8]) -> Result<bool> {
        if let Some(&answer) = self.is_committed.get(secret) {
            return Ok(answer);
        }
        // Git would find any one line of several.
        let search = (self.git)().run("grep -q -F --no-recurse-submodules -f -").arg(self.base).arg("--");
        let answer = !secret.contains(&b'\n') && search.input(secret).answer()?.is_some();
        self.is_committed.insert(secret.into(), answer);
        Ok(answer)
    }
}

/// Whether a file that starts with these bytes is a `.env` file, a private key, or another kind of secrets
/// file with a secret in it.
fn is_secret_file(path: &Path, start: &[u8]) -> bool {
    let holds_key = || {
        let mut secrets = Secrets::default();
        secrets.add_file(path, start);
        secrets.longest() > 0
    };
    match FileKind::of(path) {
        Some(FileKind::PrivateKey) => true,
        Some(FileKind::Secrets) => {
            is_env_file(&path.file_name().unwrap_or_default().to_string_lossy())
                || !stand_ins(path, start).is_empty()
        }
        Some(FileKind::PerhapsKey) => holds_key(),
        None => is_key_file(start),
    }
}

fn read(top: &Path, path: &[u8], limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(file) = open_file(top, path)? {
        file.take(limit).read_to_end(&mut bytes).at(os(path))?;
    }
    Ok(bytes)
}

impl LockedWorktree<'_> {
    /// Puts the draft index, whose tree is `tree`, back to `base` for each file that must stay out.
    pub fn unstage_secrets(&self, base: &str, tree: &str) -> Result<Withheld> {
        let (before, after) = self.git().changed_files(base, tree)?;
        let mut scanner = SecretScanner::new(self.path, &self.repo.secrets, || self.git(), base);
        let gone = before.iter().filter(|(path, _)| !after.contains_key(*path));
        let gone: BTreeSet<_> = gone.map(|(_, old)| &old.id).collect();
        let mut withheld = Withheld::new();
        let mut entries = Vec::new();
        // A file that was only moved is committed already.
        for (path, entry) in after.iter().filter(|(_, entry)| entry.is_plain() && !gone.contains(&entry.id)) {
            let old = before.get(path);
            if let Some(reason) = scanner.objection(path, old.is_none())? {
                withheld.insert(lossy(path), reason);
                entries.push(old.map_or((path, 0, &*entry.id), |old| (path, old.mode, &*old.id)));
            }
        }
        self.git_on(DRAFT).set_entries(entries)?;
        Ok(withheld)
    }

    /// Takes those out of `paths` that must stay out of a commit on `base`, which has the files `before`.
    pub fn take_secret_paths(&self, base: &str, before: &Files, paths: &mut Paths) -> Result<Withheld> {
        let mut scanner = SecretScanner::new(self.path, &self.repo.secrets, || self.git(), base);
        let mut withheld = Withheld::new();
        for path in paths.clone() {
            if let Some(reason) = scanner.objection(&path, !before.contains_key(&path))? {
                paths.remove(&path);
                withheld.insert(lossy(&path), reason);
            }
        }
        Ok(withheld)
    }

    /// Why a file that a walk has kept is in no commit.
    pub fn why_kept(&self, path: &[u8], aside: &Paths) -> Result<WithheldReason> {
        Ok(if aside.contains(path) {
            WithheldReason::SetAside
        } else if is_secret_file(os(path), &read(self.path, path, PIECE)?) {
            WithheldReason::SecretsFile
        } else {
            WithheldReason::Ignored
        })
    }

    /// Replaces each of `files` that differs from `base` and holds secrets by a copy in which they are masked.
    pub fn mask_secrets(&self, base: &str, before: &Files, files: &mut Files) -> Result<()> {
        let secrets = &self.repo.secrets;
        let mut scanner = SecretScanner::new(self.path, secrets, || self.git(), base);
        for path in differing(before, files) {
            if let Some(TreeEntry { id, .. }) = files.get_mut(&path).filter(|entry| entry.is_plain())
                && scanner.objection(&path, !before.contains_key(&path))?.is_some()
            {
                let masked = secrets.mask_bytes(&read(self.path, &path, u64::MAX)?);
                *id = self.git().run("hash-object -w --stdin").input(masked).text()?;
            }
        }
        Ok(())
    }
}

impl Checkout {
    /// Those of the user's changed files that must stay out of a commit on `head`.
    pub(crate) fn secret_changes(
        &self,
        head: &str,
        known: &Secrets,
    ) -> Result<BTreeMap<Vec<u8>, WithheldReason>> {
        let status = self.git().run("status --porcelain -z -uall --no-renames").bytes()?;
        let changed: Vec<_> = fields(&status).filter_map(|line| line.get(3..)).collect();
        let before = self.git().tree_files(head)?;
        let mut secrets = known.clone();
        // A tracked `.env` may have had real values filled in.
        for path in changed.iter().filter(|path| FileKind::of(os(path)).is_some()) {
            secrets.add_file(os(path), &read(self.top(), path, PIECE)?);
        }
        let mut scanner = SecretScanner::new(self.top(), &secrets, || self.git(), head);
        let mut withheld = BTreeMap::new();
        for path in changed {
            if let Some(reason) = scanner.objection(path, !before.contains_key(path))? {
                withheld.insert(path.into(), reason);
            }
        }
        Ok(withheld)
    }
}
