//! Looking at a log. Nothing here writes, or takes the lock.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, OFlags};
use serde::Serialize;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use tenon_types::Fault;

use super::file::{self, LINE_LIMIT};
use super::unusable;

const BLOCK: u64 = 64 * 1024;
/// The most that a tail's entries have together. A log of the default size fits, with the one before it.
const TAIL_LIMIT: usize = 32 << 20;

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "status", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum Health {
    /// The first event creates it.
    Absent,
    /// A mode other than 0600 is corrected at the next event.
    Ok {
        bytes: u64,
        mode: String,
        rotated_bytes: Option<u64>,
    },
    Unusable {
        error: Fault,
    },
}

/// Whether the next event could be written.
pub fn health(path: &Path) -> Health {
    let can_use = |path: &Path, access| {
        rustix::fs::access(path, access)
            .map_err(|error| io::Error::other(format!("{} is not writable: {error}", path.display())))
    };
    let look = || {
        let folder = path.ancestors().skip(1).find(|folder| folder.symlink_metadata().is_ok());
        folder.map_or(Ok(()), |folder| can_use(folder, Access::WRITE_OK))?;
        let found = match path.symlink_metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Health::Absent),
            found => found?,
        };
        file::admit(&found)?;
        can_use(path, Access::READ_OK | Access::WRITE_OK)?;
        file::require_log(&file::open(path, OFlags::RDONLY)?)?;
        let rotated = file::rotated(path).symlink_metadata().ok();
        if rotated.as_ref().is_some_and(|it| it.is_dir()) {
            return Err(io::Error::other("it cannot be rotated, because a folder has its name with .1"));
        }
        let mode = format!("{:04o}", found.mode() & 0o7777);
        Ok(Health::Ok { bytes: found.len(), mode, rotated_bytes: rotated.map(|it| it.len()) })
    };
    look().unwrap_or_else(|error| Health::Unusable { error: unusable(path, &error) })
}

#[derive(Debug, Default)]
pub struct Tail {
    /// The oldest first. They stay text, which parsing can make dozens of times as large.
    pub entries: Vec<Box<RawValue>>,
    /// Lines among them that are no entries.
    pub damaged: u64,
    /// An older entry was wanted too, and did not fit.
    pub is_cut: bool,
}

/// The last `count` entries that are wanted, also from before the last rotation.
pub fn tail(path: &Path, count: usize, is_wanted: impl Fn(&Value) -> bool) -> Result<Tail, Fault> {
    let open = |path: PathBuf| match file::open(&path, OFlags::RDONLY).and_then(|it| Ok((it.metadata()?, it)))
    {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some).map_err(|error| unusable(&path, &error)),
    };
    let mut files: Vec<_> = open(path.into())?.into_iter().chain(open(file::rotated(path))?).collect();
    // It may have been rotated between the two.
    files.dedup_by_key(|(found, _)| found.ino());
    let mut tail = Tail::default();
    let mut bytes = 0;
    for (found, file) in files {
        let visit = |line: &[u8]| {
            if tail.is_cut || tail.entries.len() >= count {
                return false;
            }
            let Some(entry) = entry(line) else {
                tail.damaged += u64::from(!line.trim_ascii().is_empty());
                return true;
            };
            if is_wanted(&entry)
                && let Ok(entry) = to_raw_value(&entry)
            {
                bytes += entry.get().len();
                tail.is_cut = bytes > TAIL_LIMIT;
                tail.entries.extend((!tail.is_cut).then_some(entry));
            }
            true
        };
        backwards(&file, found.len(), visit).map_err(|error| unusable(path, &error))?;
    }
    tail.entries.reverse();
    Ok(tail)
}

fn entry(line: &[u8]) -> Option<Value> {
    let whole = (line.len() as u64 <= LINE_LIMIT).then_some(line)?;
    serde_json::from_slice::<Value>(whole).ok().filter(|entry| entry["event"].is_object())
}

/// Visits the lines from the last to the first, for as long as `visit` wants more. Of one that is over
/// [`LINE_LIMIT`] it gives only an end, which is over that too.
fn backwards(file: &File, mut before: u64, mut visit: impl FnMut(&[u8]) -> bool) -> io::Result<()> {
    // `None` until a line's end is met: what follows the last one is still being written.
    let mut line: Option<Vec<u8>> = None;
    while before > 0 {
        let mut block = vec![0; before.min(BLOCK) as usize];
        before -= block.len() as u64;
        let length = file.read_at(&mut block, before)?;
        for (index, part) in block[..length].rsplit(|byte| *byte == b'\n').enumerate() {
            if index > 0 && line.replace(Vec::new()).is_some_and(|whole| !visit(&whole)) {
                return Ok(());
            }
            if let Some(line) = line.as_mut().filter(|line| line.len() as u64 <= LINE_LIMIT) {
                line.splice(..0, part.iter().copied());
            }
        }
    }
    line.map(|first| visit(&first));
    Ok(())
}
