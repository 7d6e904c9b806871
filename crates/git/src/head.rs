//! Reading files from the history of a user's repository, without running anything that it names.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::error::Result;
use crate::run::{Git, fields};

/// Files beyond this many bytes in all count as absent.
const LIMIT: usize = 64 << 20;

/// The content of each path from `dir`, if `HEAD` has such a file. It blocks.
pub fn files_at_head(dir: &Path, paths: &[&Path]) -> Result<Vec<Option<Vec<u8>>>> {
    let names = paths.iter().map(|path| path.as_os_str().as_bytes());
    // No line can hold a line break, so such a name asks for the folder.
    let lines =
        names.map(|name| [&b"HEAD:./"[..], if name.contains(&b'\n') { &[] } else { name }, b"\n"].concat());
    // With no protocol allowed, a partial clone fetches nothing.
    let git = Git::user(dir, std::env::vars_os()).env("GIT_ALLOW_PROTOCOL", "").run("cat-file");
    let git = git.arg("--batch=%(objecttype) %(objectsize)").input(lines.flatten().collect::<Vec<_>>());
    let output = git.limit(LIMIT).bytes()?;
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
    Ok(paths.iter().map(|_| next()).collect())
}

/// The paths from `dir` that a commit of `HEAD`'s has deleted since a time, in seconds since 1970. It blocks.
pub fn deleted_since(dir: &Path, time: i64) -> Result<HashSet<PathBuf>> {
    let git = Git::user(dir, std::env::vars_os()).env("GIT_ALLOW_PROTOCOL", "");
    let log =
        git.run("log --no-show-signature --no-renames --diff-filter=D --name-only --relative --format= -z");
    let names = log.arg(format!("--max-age={time}")).limit(LIMIT).bytes()?;
    Ok(fields(&names).map(|name| OsStr::from_bytes(name).into()).collect())
}

/// The content of a file, by its id, from a Git folder that a command may have written. It blocks.
pub fn read_object(git_dir: &Path, id: &str) -> Option<Vec<u8>> {
    let git = Git::own(git_dir).env("GIT_ALLOW_PROTOCOL", "").env("GIT_NO_LAZY_FETCH", "1");
    git.among_live_files().run("cat-file blob").arg(id).limit(LIMIT).bytes().ok()
}
