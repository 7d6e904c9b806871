//! Looking at files that a command may have made, or that may be missing.

use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// The real path. Most that are asked for are missing, which one call tells sooner than a call for each part.
pub fn existing(path: &Path) -> Option<PathBuf> {
    path.exists().then(|| path.canonicalize().ok())?
}

/// The content of a regular file of at most `limit` bytes. It never waits for a pipe.
pub fn read(path: &Path, limit: u64) -> Option<Vec<u8>> {
    let file = std::fs::File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW)
        .open(path)
        .ok()?;
    let size = file.metadata().ok().filter(|metadata| metadata.is_file() && metadata.len() <= limit)?.len();
    let mut bytes = Vec::with_capacity(size as usize + 1);
    file.take(limit).read_to_end(&mut bytes).ok().map(|_| bytes)
}
