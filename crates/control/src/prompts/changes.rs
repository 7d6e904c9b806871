//! A change in few bytes: a line for each file, and the patches of those that a person would read.

use std::collections::BTreeSet;

use tenon_git::{ChangeKind, FileDiff, HEADER_BYTES, Repo, is_lockfile, is_marked_generated};
use tenon_types::{CommitId, text};

use crate::Result;

/// How the names of files end that a tool makes, beside the usual ones of lockfiles.
const GENERATED_ENDINGS: &[&str] = &[".css.map", ".js.map", ".min.css", ".min.js", ".pb.go", "_pb2.py"];
/// Only so many files with patches over this size have their tops read.
const MOST_TOPS: usize = 50;
const SMALL_PATCH: usize = 2000;
/// A shorter part of a patch would say nothing.
const LEAST_SHARE: usize = 1000;

/// The files that a tool has made. Attributes and marks count as the base has them, so that a change cannot hide behind
/// its own.
pub(super) async fn generated(repo: &Repo, base: &CommitId, files: &[FileDiff]) -> Result<BTreeSet<String>> {
    let paths: Vec<_> = files.iter().map(|file| file.path.as_str()).collect();
    let mut generated = repo.marked_generated(base, &paths).await?;
    let has_name =
        |path: &&str| is_lockfile(path.as_bytes()) || GENERATED_ENDINGS.iter().any(|end| path.ends_with(end));
    generated.extend(paths.iter().copied().filter(has_name).map(String::from));
    let is_large = |file: &&FileDiff| file.patch.as_ref().is_none_or(|patch| patch.len() > SMALL_PATCH);
    let large = files.iter().filter(is_large).filter(|file| !generated.contains(&file.path));
    let large: Vec<_> = large.take(MOST_TOPS).collect();
    for file in large {
        let top = repo.file(base, &file.path, HEADER_BYTES).await?.unwrap_or_default();
        if is_marked_generated(&String::from_utf8_lossy(&top)) {
            generated.insert(file.path.clone());
        }
    }
    Ok(generated)
}

/// A line for each of at most `most` files, the generated ones last.
pub(super) fn list(files: &[FileDiff], generated: &BTreeSet<String>, most: usize) -> String {
    let mut sorted: Vec<_> = files.iter().collect();
    sorted.sort_by_key(|file| generated.contains(&file.path));
    let name = |path: &str| text::line(&text::escaped(path), 300);
    let mut lines = String::new();
    for file in sorted.iter().take(most) {
        let size = match (file.lfs_change(), file.lines) {
            (Some(change), _) => change.to_string(),
            (None, Some((added, removed))) => format!("+{added} -{removed}"),
            (None, None) => "binary".into(),
        };
        let how = match (&file.renamed_from, file.kind) {
            (Some(old), _) => format!(", was {}", name(old)),
            (None, ChangeKind::Added) => ", new".into(),
            (None, ChangeKind::Deleted) => ", deleted".into(),
            (None, ChangeKind::Modified) => String::new(),
        };
        let made = if generated.contains(&file.path) { ", generated: its diff is left out" } else { "" };
        lines += &format!("- {} ({size}{how}{made})\n", name(&file.path));
    }
    if files.len() > most {
        lines += &format!("- and {} more\n", files.len() - most);
    }
    lines
}

/// The patches of the files that are not generated, in about `limit` bytes. The longest are cut, so that none
/// crowds the others out.
pub(super) fn patches(files: &[FileDiff], generated: &BTreeSet<String>, limit: usize) -> String {
    let source = files.iter().filter(|file| !generated.contains(&file.path));
    let (in_lfs, source): (Vec<_>, Vec<_>) = source.partition(|file| file.lfs_change().is_some());
    let mut sizes: Vec<_> = source.iter().filter_map(|file| Some(file.patch.as_ref()?.len())).collect();
    sizes.sort_unstable();
    let mut left = limit;
    let mut share = limit;
    for (done, &size) in sizes.iter().enumerate() {
        share = left / (sizes.len() - done);
        if size > share {
            break;
        }
        left -= size;
    }
    let mut all = String::new();
    let mut missing = 0;
    for file in source {
        match &file.patch {
            Some(patch) if all.len() < limit => {
                all += &text::clip(patch, share.max(LEAST_SHARE), "Git has the rest.");
            }
            _ => missing += 1,
        }
    }
    if !in_lfs.is_empty() {
        let paths: Vec<_> = in_lfs.iter().map(|file| text::escaped(&file.path)).collect();
        let paths = text::line(&paths.join(", "), LEAST_SHARE);
        all +=
            &format!("[Git has only pointers for these LFS files. Read them in your workspace: {paths}]\n");
    }
    if missing > 0 {
        all += &format!("[The diffs of {missing} more files are left out. Git has them.]");
    } else if all.is_empty() {
        all += if files.is_empty() { "Nothing has changed." } else { "Only generated files have changed." };
    }
    all
}
