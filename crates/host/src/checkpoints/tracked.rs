//! The paths that a repository tracks, since Git keeps those whatever an ignore rule says.
//!
//! They are read from the index file. Git itself may be missing, and would run programs that the
//! repository's configuration names.

use std::fs;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::files::git_dir;
use crate::files::place::Place;

const INDEX_LIMIT: usize = 256 << 20;

pub(super) struct Tracked {
    top: PathBuf,
    names: OnceLock<Names>,
}

#[derive(Default)]
struct Names {
    bytes: Vec<u8>,
    sorted: Vec<Range<usize>>,
}

impl Tracked {
    /// Reads nothing until it is asked.
    pub fn new(top: &Path) -> Self {
        Self { top: top.into(), names: OnceLock::new() }
    }

    /// Whether `path` is tracked, or is a folder with something tracked in it.
    pub fn holds(&self, path: &Path) -> bool {
        let Ok(name) = path.strip_prefix(&self.top).map(|name| name.as_os_str().as_bytes()) else {
            return false;
        };
        let Names { bytes, sorted } = self.names.get_or_init(|| Names::of(&self.top).unwrap_or_default());
        let first_from = |start: &[u8]| {
            let at = sorted.partition_point(|range| bytes[range.clone()] < *start);
            sorted.get(at).map(|range| &bytes[range.clone()])
        };
        let inside = [name, b"/"].concat();
        first_from(name) == Some(name) || first_from(&inside).is_some_and(|next| next.starts_with(&inside))
    }
}

impl Names {
    fn of(top: &Path) -> Option<Self> {
        let git = git_dir(top)?;
        let mut names = Self::default();
        for entry in fs::read_dir(&git).ok()?.flatten() {
            // A split index keeps most of its entries in a second file.
            if entry.file_name() == "index" || entry.file_name().as_bytes().starts_with(b"sharedindex.") {
                let index =
                    Place::open(&git, &entry.path()).and_then(|place| place.load(INDEX_LIMIT)).ok()?;
                // The file does not say whether its ids are SHA-1 or SHA-256.
                for id_length in [20, 32] {
                    let known = names.sorted.len();
                    match names.add(&index, id_length) {
                        Some(()) => break,
                        None => names.sorted.truncate(known),
                    }
                }
            }
        }
        names.sorted.sort_by(|a, b| names.bytes[a.clone()].cmp(&names.bytes[b.clone()]));
        Some(names)
    }

    /// Reads versions 2 to 4 of gitformat-index(5).
    fn add(&mut self, index: &[u8], id_length: usize) -> Option<()> {
        let number = |at: usize| Some(u32::from_be_bytes(*index.get(at..)?.first_chunk()?));
        let (version, count) = (number(4).filter(|_| index.starts_with(b"DIRC"))?, number(8)?);
        let (mut start, mut last) = (12, 0..0);
        for _ in 0..count {
            let mut at = start + 40 + id_length;
            let flags = u16::from_be_bytes(*index.get(at..)?.first_chunk()?);
            at += if flags & 0x4000 == 0 { 2 } else { 4 };
            let name_start = self.bytes.len();
            if version == 4 {
                let mut dropped = 0_usize;
                loop {
                    let byte = *index.get(at)?;
                    (at, dropped) = (at + 1, dropped.checked_mul(128)? | usize::from(byte & 127));
                    if byte < 128 {
                        break;
                    }
                    dropped = dropped.checked_add(1)?;
                }
                self.bytes.extend_from_within(last.start..last.start + last.len().checked_sub(dropped)?);
            }
            let end = at + memchr::memchr(0, index.get(at..)?)?;
            self.bytes.extend(&index[at..end]);
            last = name_start..self.bytes.len();
            if last.len().min(0xfff) != usize::from(flags & 0xfff) || self.bytes.len() > INDEX_LIMIT {
                return None;
            }
            self.sorted.push(last.clone());
            start = if version == 4 { end + 1 } else { start + (end + 1 - start).next_multiple_of(8) };
        }
        Some(())
    }
}
