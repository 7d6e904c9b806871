//! The difference between two commits, file by file.

use std::collections::BTreeSet;

use tenon_types::CommitId;

use crate::error::{At, Result, id};
use crate::lfs::LfsChange;
use crate::repo::{ChangeKind, Repo};
use crate::run::{fields, joined, lossy};

/// The most that is read of the patches of one comparison.
const PATCHES_LIMIT: usize = 32 << 20;
const PATCH_START: &str = "diff --git ";

#[derive(Clone, Debug)]
pub struct FileDiff {
    pub path: String,
    /// Where a renamed file was. Its kind is `Modified`.
    pub renamed_from: Option<String>,
    pub kind: ChangeKind,
    /// How many lines are added and removed. `None` for a binary file.
    pub lines: Option<(u64, u64)>,
    /// `None` if it was not asked for, or is beyond the limit.
    pub patch: Option<String>,
}

impl FileDiff {
    /// It is known only with the patch.
    pub fn lfs_change(&self) -> Option<LfsChange> {
        LfsChange::of(self.patch.as_ref()?)
    }
}

/// The patches, in which the hunk of an LFS file's pointer has the sizes as its heading. Git still applies them.
pub fn with_lfs_sizes(whole: &str) -> String {
    let with_sizes = |patch: String| match LfsChange::of(&patch) {
        Some(change) => patch.replacen(" @@\n", &format!(" @@ {change}\n"), 1),
        None => patch,
    };
    split(whole).into_iter().map(with_sizes).collect()
}

impl Repo {
    /// The files that differ, without their patches.
    pub async fn diffstat(&self, from: &CommitId, to: &CommitId) -> Result<Vec<FileDiff>> {
        let ends = [id(from)?, id(to)?];
        self.work(move |repo| {
            let git = repo.git().run("diff-tree -r -z -M --raw --numstat --no-ext-diff --no-textconv");
            Ok(read_listing(&git.args(ends).bytes()?))
        })
        .await
    }

    /// The same with them.
    pub async fn file_diffs(&self, from: &CommitId, to: &CommitId) -> Result<Vec<FileDiff>> {
        let mut files = self.diffstat(from, to).await?;
        let whole = self.diff(from, to, PATCHES_LIMIT).await?;
        let mut patches = split(&whole);
        // The one that was cut may end a few bytes early, at a character's boundary.
        if whole.len() + 4 > PATCHES_LIMIT {
            patches.pop();
        }
        for (file, patch) in files.iter_mut().zip(patches) {
            file.patch = Some(patch);
        }
        Ok(files)
    }

    /// Those of the paths that the attributes in a commit mark as `linguist-generated`.
    pub async fn marked_generated(&self, commit: &CommitId, paths: &[&str]) -> Result<BTreeSet<String>> {
        let commit = id(commit)?;
        let paths: Vec<Vec<u8>> = paths.iter().map(|&path| path.into()).collect();
        self.work(move |repo| {
            let folder = tempfile::tempdir().at(std::env::temp_dir())?;
            let git = || repo.git().index(&folder.path().join("index"));
            git().run("read-tree").arg(commit).done()?;
            let check = git().run("check-attr --cached -z --stdin linguist-generated");
            let answer = check.input(joined(&paths)).bytes()?;
            let answer: Vec<_> = answer.split(|&byte| byte == 0).collect();
            let marked = answer.chunks_exact(3).filter(|entry| matches!(entry[2], b"set" | b"true"));
            Ok(marked.map(|entry| lossy(entry[0])).collect())
        })
        .await
    }
}

/// Git gives an entry with the status for each file, then one with the numbers for each, in the same order.
fn read_listing(listing: &[u8]) -> Vec<FileDiff> {
    let mut fields = fields(listing).map(lossy).peekable();
    let mut files = Vec::new();
    while let Some(entry) = fields.next_if(|field| field.starts_with(':')) {
        let status = entry.rsplit(' ').next().unwrap_or_default();
        let kind = match status {
            "A" => ChangeKind::Added,
            "D" => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        };
        let renamed_from = if status.starts_with('R') { fields.next() } else { None };
        let path = fields.next().unwrap_or_default();
        files.push(FileDiff { path, renamed_from, kind, lines: None, patch: None });
    }
    for file in &mut files {
        let entry = fields.next().unwrap_or_default();
        let mut numbers = entry.split('\t').map(|number| number.parse().ok());
        file.lines = numbers.next().flatten().zip(numbers.next().flatten());
        if file.renamed_from.is_some() {
            // Its two names.
            fields.nth(1);
        }
    }
    files
}

/// A file that changes its type, such as to a link, has two patches under one heading. They stay together.
fn split(whole: &str) -> Vec<String> {
    let mut patches: Vec<String> = Vec::new();
    for line in whole.split_inclusive('\n') {
        match patches.last_mut() {
            Some(patch) if !line.starts_with(PATCH_START) || patch.starts_with(line) => patch.push_str(line),
            _ => patches.push(line.into()),
        }
    }
    patches
}
