//! One folder of a snapshot. It is also the cache that spares reading a file which has not changed.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::Stat;

use super::node::{self, Node, SECOND, TICK, Time};

/// Sorted by name.
pub(super) type Listing = Vec<Entry>;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Entry {
    pub name: OsString,
    pub node: Node,
    pub stamp: Stamp,
}

/// While it stays the same, so does a file. A folder's holds only its inode.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Stamp {
    pub inode: i64,
    /// Negative for a stamp that proves nothing.
    size: i64,
    written: Time,
    pub changed: Time,
}

impl Stamp {
    /// `now` is a time before `stat` was taken.
    pub fn new(stat: &Stat, now: Time) -> Self {
        let inode = stat.st_ino as i64;
        if node::kind(stat).is_dir() {
            return Self { inode, ..Self::default() };
        }
        // A file that has just changed can change again under the same time, for as long as the file
        // system's clock stands still. Some count only every second second.
        let grain = if stat.st_ctime_nsec == 0 { 2 * SECOND } else { 2 * TICK };
        let changed = node::changed(stat);
        let size = if changed.abs_diff(now) <= grain.unsigned_abs() { -1 } else { stat.st_size };
        Self { inode, size, written: node::time(stat.st_mtime, stat.st_mtime_nsec), changed }
    }

    pub fn vouches_for(self, later: Self) -> bool {
        self.size >= 0 && self == later
    }
}

pub(super) fn find<'a>(listing: &'a [Entry], name: &OsStr) -> Option<&'a Entry> {
    listing.binary_search_by(|entry| entry.name.as_os_str().cmp(name)).ok().map(|at| &listing[at])
}

pub(super) fn encode(listing: &[Entry]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(listing.len() * 96);
    for Entry { name, node, stamp } in listing {
        bytes.extend(node.encode());
        for number in [stamp.inode, stamp.size, stamp.written, stamp.changed] {
            bytes.extend(number.to_le_bytes());
        }
        bytes.extend(name.as_bytes());
        bytes.push(0);
    }
    bytes
}

pub(super) fn decode(mut bytes: &[u8]) -> Option<Listing> {
    let mut listing = Vec::new();
    while !bytes.is_empty() {
        let (node, rest) = bytes.split_first_chunk()?;
        let (numbers, rest) = rest.split_first_chunk::<32>()?;
        let numbers: [[u8; 8]; 4] = numbers.as_chunks().0.try_into().ok()?;
        let [inode, size, written, changed] = numbers.map(i64::from_le_bytes);
        let (name, rest) = rest.split_at(memchr::memchr(0, rest)?);
        let stamp = Stamp { inode, size, written, changed };
        listing.push(Entry { name: OsStr::from_bytes(name).into(), node: Node::decode(*node)?, stamp });
        bytes = &rest[1..];
    }
    Some(listing)
}
