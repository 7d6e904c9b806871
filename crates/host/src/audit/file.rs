//! Appending whole lines to a file that processes share.
//!
//! The lock is `flock` on the log itself, and rotation one `rename` under it. Whoever gets the lock
//! checks that the file still has the log's name.

use std::fs::{self, DirBuilder, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use super::Durability;

/// How every line starts.
const LINE_START: &[u8] = b"{\"recorded_at\":";
/// No line is longer.
pub(super) const LINE_LIMIT: u64 = 1 << 20;

pub(super) fn rotated(file: &Path) -> PathBuf {
    file.with_added_extension("1")
}

/// Whether a file with this metadata, taken without following links, may be a log.
pub(super) fn admit(found: &Metadata) -> io::Result<()> {
    Err(io::Error::other(match found {
        _ if found.is_symlink() => "it is a symbolic link",
        _ if !found.is_file() => "it is not a regular file",
        _ if found.nlink() > 1 => "it has another hard link",
        _ => return Ok(()),
    }))
}

/// Rotation would destroy a file that is no log.
pub(super) fn require_log(file: &File) -> io::Result<()> {
    let mut start = [0; LINE_START.len()];
    let length = file.read_at(&mut start, 0)?;
    match LINE_START.starts_with(&start[..length]) {
        true => Ok(()),
        false => Err(io::Error::other("it holds something other than an audit log")),
    }
}

/// Opens no device, and waits for no pipe.
pub(super) fn open(path: &Path, flags: OFlags) -> io::Result<File> {
    path.symlink_metadata().iter().try_for_each(admit)?;
    let flags = flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::RUSR | Mode::WUSR)?);
    admit(&file.metadata()?).map(|()| file)
}

/// It blocks for as long as another process has the lock.
pub(super) fn append(path: &Path, line: &[u8], max_bytes: u64, durability: Durability) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let open = || open(path, OFlags::RDWR | OFlags::APPEND | OFlags::CREATE);
    loop {
        let mut file = match open() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                DirBuilder::new().recursive(true).mode(0o700).create(folder).and_then(|()| open())?
            }
            opened => opened?,
        };
        let locked = crate::file_lock::FileLock::exclusive(file.try_clone()?)?;
        let held = file.metadata()?;
        match path.symlink_metadata() {
            Ok(named) if (named.dev(), named.ino()) == (held.dev(), held.ino()) => {}
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => continue,
        }
        require_log(&file)?;
        if held.mode() & 0o7777 != 0o600 {
            file.set_permissions(Permissions::from_mode(0o600))?;
        }
        let size = mend(&mut file, held.len())?;
        if size > 0 && size.saturating_add(line.len() as u64) > max_bytes {
            fs::rename(path, rotated(path))
                .map_err(|error| io::Error::other(format!("it cannot be rotated: {error}")))?;
            continue;
        }
        file.write_all(line).inspect_err(|_| drop(file.set_len(size)))?;
        drop(locked);
        return match durability {
            Durability::Buffered => Ok(()),
            Durability::Data => file.sync_data(),
            Durability::Full => file.sync_all().and_then(|()| File::open(folder)?.sync_all()),
        };
    }
}

/// Removes the part of a line that a killed writer left, and gives the size. Other text is kept, and ended.
fn mend(file: &mut File, size: u64) -> io::Result<u64> {
    let mut last = [b'\n'];
    if size > 0 {
        file.read_exact_at(&mut last, size - 1)?;
    }
    if last == [b'\n'] {
        return Ok(size);
    }
    let mut end = vec![0; size.min(LINE_LIMIT) as usize];
    file.read_exact_at(&mut end, size.saturating_sub(LINE_LIMIT))?;
    let part = &end[memchr::memrchr(b'\n', &end).map_or(0, |at| at + 1)..];
    if part.starts_with(LINE_START) || LINE_START.starts_with(part) {
        let whole = size - part.len() as u64;
        file.set_len(whole).map(|()| whole)
    } else {
        file.write_all(b"\n").map(|()| size + 1)
    }
}
