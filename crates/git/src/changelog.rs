//! Changelogs, in which two additions at one place are no conflict.

use std::fs;

use crate::disk::split;
use crate::error::{At, Result};
use crate::files::TreeEntry;
use crate::locked::LockedWorktree;
use crate::run::lossy;

const NAMES: &[&str] = &["changelog", "changes", "history", "news", "releasenotes", "releases"];
const EXTENSIONS: &[&str] = &["", "adoc", "markdown", "md", "org", "rdoc", "rst", "txt"];
/// No line that underlines a heading is taken for a marker of this length.
const MARKER_SIZE: usize = 251;

pub(crate) fn is_changelog(path: &[u8]) -> bool {
    let name = lossy(split(path).1).to_lowercase().replace(['-', '_'], "");
    let (stem, extension) = name.split_once('.').unwrap_or((&name, ""));
    NAMES.contains(&stem) && EXTENSIONS.contains(&extension)
}

impl LockedWorktree<'_> {
    /// Merges the base's, our and their version of a file, if all its conflicts are between additions.
    pub fn join_additions(&self, versions: &[Option<TreeEntry>; 3]) -> Result<Option<TreeEntry>> {
        let [base, Some(ours), Some(theirs)] = versions else { return Ok(None) };
        if !versions.iter().flatten().all(TreeEntry::is_plain) {
            return Ok(None);
        }
        let mut files = Vec::new();
        for (name, version) in [("ours", Some(ours)), ("base", base.as_ref()), ("theirs", Some(theirs))] {
            let content = match version {
                Some(entry) => self.git().run("cat-file blob").arg(&entry.id).bytes()?,
                None => Vec::new(),
            };
            let file = self.admin.join("scratch").join(name);
            fs::write(&file, content).at(&file)?;
            files.push(file);
        }
        let merge = self.git().run("merge-file -p --diff3").arg(format!("--marker-size={MARKER_SIZE}"));
        let output = merge.args(files).output()?;
        // It exits with the number of conflicts, and with more for a binary file.
        if !matches!(output.code, Some(0..=127)) {
            return Ok(None);
        }
        let Some(joined) = keep_both(&output.bytes) else { return Ok(None) };
        let id = self.git().run("hash-object -w --stdin").input(joined).text()?;
        Ok(Some(TreeEntry { mode: ours.mode, id }))
    }
}

/// Replaces each conflict by our addition and then theirs. `None` if a side has changed a line in one.
fn keep_both(marked: &[u8]) -> Option<Vec<u8>> {
    let mut lines = marked.split_inclusive(|&byte| byte == b'\n').peekable();
    let mut joined = Vec::new();
    loop {
        joined.extend(until_marker(&mut lines, b'<'));
        if lines.peek().is_none() {
            return Some(joined.concat());
        }
        let ours = until_marker(&mut lines, b'|');
        let base = until_marker(&mut lines, b'=');
        let theirs = until_marker(&mut lines, b'>');
        // A last line without a line break is in the conflict, though both sides only add to it.
        if !ours.starts_with(&base) || !theirs.starts_with(&base) || ours == base || theirs == base {
            return None;
        }
        // Both may start with the same new heading. Their entries then make one list under it.
        let shared = ours.iter().zip(&theirs).take_while(|(one, other)| one == other).count();
        let mut first = &ours[..];
        while shared > 0
            && first.len() > shared
            && shared < theirs.len()
            && first.last() == theirs.last()
            && let [rest @ .., last] = first
            && last.trim_ascii().is_empty()
        {
            first = rest;
        }
        joined.extend(first);
        joined.extend(&theirs[shared..]);
    }
}

fn until_marker<'a>(lines: &mut impl Iterator<Item = &'a [u8]>, sign: u8) -> Vec<&'a [u8]> {
    lines.take_while(|line| !line.starts_with(&[sign; MARKER_SIZE])).collect()
}
