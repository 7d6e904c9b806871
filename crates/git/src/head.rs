//! Reading files from the last commit of a user's repository, without running anything that it names.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::error::Result;
use crate::run::Git;

/// Files beyond this many bytes in all count as absent.
const LIMIT: usize = 64 << 20;

/// How many commits back a file that `HEAD` lacks is looked for.
const RECENT_COMMITS: usize = 10;

/// What `HEAD` has at a path.
pub enum AtHead {
    File(Vec<u8>),
    /// No file, but a recent commit had one.
    Deleted,
    Absent,
}

/// For each path from `dir`. It blocks.
pub fn files_at_head(dir: &Path, paths: &[&Path]) -> Result<Vec<AtHead>> {
    let now = read(dir, paths.iter().map(|path| (0, *path)))?;
    let missing = paths.iter().zip(&now).filter(|(_, content)| content.is_none());
    let earlier = read(dir, missing.flat_map(|(path, _)| (1..=RECENT_COMMITS).map(|back| (back, *path))))?;
    let mut were_there = earlier.chunks(RECENT_COMMITS).map(|versions| versions.iter().any(Option::is_some));
    let at_head = now.into_iter().map(|content| match content {
        Some(content) => AtHead::File(content),
        None if were_there.next() == Some(true) => AtHead::Deleted,
        None => AtHead::Absent,
    });
    Ok(at_head.collect())
}

/// The content of each file, so many commits before `HEAD`.
fn read<'a>(dir: &Path, files: impl Iterator<Item = (usize, &'a Path)>) -> Result<Vec<Option<Vec<u8>>>> {
    let lines = files.map(|(back, path)| {
        // No line can hold a line break, so such a name asks for the folder.
        let name = Some(path.as_os_str().as_bytes()).filter(|name| !name.contains(&b'\n'));
        [format!("HEAD~{back}:./").as_bytes(), name.unwrap_or_default(), b"\n"].concat()
    });
    let lines: Vec<_> = lines.collect();
    if lines.is_empty() {
        return Ok(Vec::new());
    }
    // With no protocol allowed, a partial clone fetches nothing.
    let git = Git::user(dir, std::env::vars_os()).env("GIT_ALLOW_PROTOCOL", "").run("cat-file");
    let output = git.arg("--batch=%(objecttype) %(objectsize)").input(lines.concat()).limit(LIMIT).bytes()?;
    let mut rest = output.as_slice();
    let mut next = || {
        let header;
        (header, rest) = rest.split_at_checked(rest.iter().position(|&byte| byte == b'\n')? + 1)?;
        let (kind, size) = str::from_utf8(header).ok()?.trim_end().split_once(' ')?;
        let size: usize = size.parse().ok()?;
        let content = rest.get(..size);
        rest = rest.get(size.checked_add(1)?..).unwrap_or_default();
        content.filter(|_| kind == "blob").map(<[u8]>::to_vec)
    };
    Ok(lines.iter().map(|_| next()).collect())
}
