//! What is at a path, as far as undo is concerned.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::hash::{DefaultHasher, Hash as _, Hasher};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::{self, AtFlags, FileType, OFlags, Stat};
use rustix::io::Errno;
use sha2::{Digest, Sha256};

use crate::files::place::{open_file, read_whole};

/// The largest file that a comparison saves.
pub(super) const LARGEST_FILE: usize = 50 << 20;
/// The largest that the witness reads. Of a larger one it keeps the file itself.
pub(super) const SMALL_FILE: usize = 2 << 20;

pub(super) type Hash = [u8; 32];
/// Nanoseconds since 1970.
pub(super) type Time = i64;
pub(super) const SECOND: Time = 1_000_000_000;
/// File times lag behind the clock by up to one tick of the kernel's.
pub(super) const TICK: Time = SECOND / 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, std::hash::Hash)]
pub(super) enum Node {
    Absent,
    Folder {
        mode: u16,
    },
    File {
        mode: u16,
        content: Hash,
    },
    Link {
        target: Hash,
    },
    /// A file that is known without reading it.
    Large {
        mode: u16,
        version: Version,
    },
    /// A folder that undo does not look into.
    Whole {
        kind: Gap,
        inode: u64,
    },
    /// Something of which there is no copy. A folder has no `mark`; anything else gets a new one when it
    /// is written.
    Unsaved {
        why: Gap,
        mark: Option<u64>,
    },
}

/// One state of a large file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, std::hash::Hash)]
pub(super) struct Version {
    pub inode: u64,
    pub size: u64,
    pub written: Time,
}

impl Version {
    pub fn of(stat: &Stat) -> Self {
        let written = time(stat.st_mtime, stat.st_mtime_nsec);
        Self { inode: stat.st_ino, size: stat.st_size.unsigned_abs(), written }
    }

    /// A copy is like its original.
    pub fn is_like(self, other: Self) -> bool {
        (self.size, self.written) == (other.size, other.written)
    }
}

/// It differs after any change to a file, once the file system's clock has moved on.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Stamp(Version, Time);

impl Stamp {
    pub fn of(stat: &Stat) -> Self {
        Self(Version::of(stat), changed(stat))
    }

    /// Whether the file has been written, and then been given its old time again.
    pub fn hides_a_write_since(self, earlier: Self) -> bool {
        self.0 == earlier.0 && self.1 != earlier.1
    }
}

/// How a path is looked at. Only nodes that were found on the same terms can be compared.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    reads_only_small_files: bool,
    /// Why a folder there is treated as a whole.
    whole: Option<Gap>,
}

impl Terms {
    pub const COMPARED: Self = Self { reads_only_small_files: false, whole: None };

    pub fn witnessed(whole: Option<Gap>) -> Self {
        Self { reads_only_small_files: true, whole }
    }

    /// Those on which the states of a path were found, the latest first.
    pub fn of(nodes: impl IntoIterator<Item = Node> + Clone) -> Self {
        let folder = nodes.clone().into_iter().find(|node| node.is_folder() || node.whole().is_some());
        let reads_only_small_files = nodes.into_iter().any(|node| node.version().is_some());
        Self { reads_only_small_files, whole: folder.and_then(Node::whole) }
    }
}

/// Why there is no copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, std::hash::Hash)]
pub(super) enum Gap {
    Unread,
    Ignored,
    Git,
    Large,
    Crowded,
    Unreadable,
    Special,
    Cache,
    /// Dependencies, or what a build made.
    Built,
    /// A large file that could be neither linked nor copied.
    Uncopied,
    /// Tenon died during the write, and someone else has changed the file since.
    Overtaken,
}

impl Gap {
    /// In the order of their stored numbers.
    const ALL: [Self; 11] = [
        Self::Unread,
        Self::Ignored,
        Self::Git,
        Self::Large,
        Self::Crowded,
        Self::Unreadable,
        Self::Special,
        Self::Cache,
        Self::Built,
        Self::Uncopied,
        Self::Overtaken,
    ];

    pub fn is_generated(self) -> bool {
        matches!(self, Self::Cache | Self::Built)
    }

    pub fn words(self) -> &'static str {
        match self {
            Self::Cache => "a cache",
            Self::Built => "a tool makes it again",
            Self::Uncopied => "too large to keep",
            Self::Overtaken => "changed after Tenon was stopped",
            Self::Ignored => "ignored",
            Self::Git => "Git's own data",
            Self::Large => "over 50 MiB",
            Self::Crowded => "too many files",
            Self::Unread | Self::Unreadable => "unreadable",
            Self::Special => "a pipe, socket or device",
        }
    }
}

impl Node {
    pub const BYTES: usize = 35;

    pub fn folder(stat: &Stat) -> Self {
        Self::Folder { mode: mode(stat.st_mode) }
    }

    /// A new link or owner changes neither the content nor the mode, and so not the mark.
    pub fn unsaved(why: Gap, stat: &Stat) -> Self {
        let mark = (!kind(stat).is_dir()).then(|| {
            let mut hasher = DefaultHasher::new();
            (stat.st_ino, stat.st_size, stat.st_mode, stat.st_mtime, stat.st_mtime_nsec).hash(&mut hasher);
            hasher.finish()
        });
        Self::Unsaved { why, mark }
    }

    pub fn is_folder(self) -> bool {
        matches!(self, Self::Folder { .. })
    }

    pub fn content(self) -> Option<Hash> {
        match self {
            Self::File { content: hash, .. } | Self::Link { target: hash } => Some(hash),
            _ => None,
        }
    }

    pub fn gap(self) -> Option<Gap> {
        match self {
            Self::Unsaved { why, .. } | Self::Whole { kind: why, .. } => Some(why),
            _ => None,
        }
    }

    pub fn version(self) -> Option<Version> {
        match self {
            Self::Large { version, .. } => Some(version),
            _ => None,
        }
    }

    pub fn whole(self) -> Option<Gap> {
        match self {
            Self::Whole { kind, .. } => Some(kind),
            _ => None,
        }
    }

    /// The same for a large file or a whole folder wherever it is moved, and whatever its mode.
    pub fn identity(self) -> Option<(u64, u64, Time)> {
        match self {
            Self::Large { version: Version { inode, size, written }, .. } => Some((inode, size, written)),
            Self::Whole { inode, .. } => Some((inode, 0, 0)),
            _ => None,
        }
    }

    /// What it has in common with a copy of it.
    pub fn likeness(self) -> Self {
        match self {
            Self::Large { mode, version } => Self::Large { mode, version: Version { inode: 0, ..version } },
            node => node,
        }
    }

    /// Whether people would call it a file of the project.
    pub fn is_file(self) -> bool {
        match self {
            Self::File { .. } | Self::Link { .. } | Self::Large { .. } => true,
            Self::Unsaved { why, mark } => mark.is_some() && !matches!(why, Gap::Ignored | Gap::Git),
            Self::Absent | Self::Folder { .. } | Self::Whole { .. } => false,
        }
    }

    pub fn encode(self) -> [u8; Self::BYTES] {
        let words =
            |words: [u64; 4]| words.map(u64::to_le_bytes).as_flattened().try_into().unwrap_or_default();
        let (kind, number, payload) = match self {
            Self::Absent => (0, 0, Hash::default()),
            Self::Folder { mode } => (1, mode, Hash::default()),
            Self::File { mode, content } => (2, mode, content),
            Self::Link { target } => (3, 0, target),
            Self::Unsaved { why, mark } => {
                (4 + u8::from(mark.is_some()), why as u16, words([mark.unwrap_or(0), 0, 0, 0]))
            }
            Self::Large { mode, version } => {
                (6, mode, words([version.inode, version.size, version.written as u64, 0]))
            }
            Self::Whole { kind, inode } => (7, kind as u16, words([inode, 0, 0, 0])),
        };
        let mut bytes = [kind; Self::BYTES];
        bytes[1..3].copy_from_slice(&number.to_le_bytes());
        bytes[3..].copy_from_slice(&payload);
        bytes
    }

    pub fn decode([kind, low, high, payload @ ..]: [u8; Self::BYTES]) -> Option<Self> {
        let mode = u16::from_le_bytes([low, high]);
        let word = |at: usize| payload.as_chunks().0.get(at).copied().map(u64::from_le_bytes);
        let gap = Gap::ALL.get(usize::from(mode)).copied();
        Some(match kind {
            0 => Self::Absent,
            1 => Self::Folder { mode },
            2 => Self::File { mode, content: payload },
            3 => Self::Link { target: payload },
            4 | 5 => Self::Unsaved { why: gap?, mark: word(0).filter(|_| kind == 5) },
            6 => Self::Large {
                mode,
                version: Version { inode: word(0)?, size: word(1)?, written: word(2)? as Time },
            },
            7 => Self::Whole { kind: gap?, inode: word(0)? },
            _ => return None,
        })
    }
}

/// A node as it is on the disk now, with its content or target.
pub(super) struct Found {
    pub node: Node,
    pub bytes: Vec<u8>,
    /// When it last changed in any way; 0 if it is absent.
    pub changed: Time,
}

impl Found {
    pub const ABSENT: Self = Self { node: Node::Absent, bytes: Vec::new(), changed: 0 };

    /// Follows no link, and opens nothing but a regular file.
    pub fn at(dir: &OwnedFd, name: &OsStr, terms: Terms) -> io::Result<Self> {
        let stat = match fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => return Ok(Self::ABSENT),
            stat => stat?,
        };
        let bare = |node| Ok((node, Vec::new()));
        let read = match kind(&stat) {
            FileType::Directory => {
                bare(terms.whole.map_or(Node::folder(&stat), |kind| Node::Whole { kind, inode: stat.st_ino }))
            }
            FileType::RegularFile if terms.reads_only_small_files && stat.st_size > SMALL_FILE as i64 => {
                bare(Node::Large { mode: mode(stat.st_mode), version: Version::of(&stat) })
            }
            FileType::Symlink => fs::readlinkat(dir, name, Vec::new())
                .map(|target| (Node::Link { target: hash(target.as_bytes()) }, target.into_bytes()))
                .map_err(io::Error::from),
            FileType::RegularFile => open_file(dir, name, OFlags::RDONLY)
                .and_then(|(file, metadata)| Self::of_file(&file, &metadata))
                .map(|found| (found.node, found.bytes)),
            _ => bare(Node::unsaved(Gap::Special, &stat)),
        };
        let (node, bytes) = read.or_else(|error| match error.kind() {
            ErrorKind::NotFound => bare(Node::Absent),
            ErrorKind::FileTooLarge => bare(Node::unsaved(Gap::Large, &stat)),
            _ => bare(Node::unsaved(Gap::Unreadable, &stat)),
        })?;
        Ok(Self { node, bytes, changed: changed(&stat) })
    }

    /// Reads a regular file that has just been opened.
    pub fn of_file(file: &File, metadata: &Metadata) -> io::Result<Self> {
        // A new access time would be one more write to the disk. Only the file's owner may do without.
        #[cfg(target_os = "linux")]
        let _ = fs::fcntl_setfl(file, OFlags::NOATIME);
        let bytes = read_whole(file, metadata, LARGEST_FILE)?;
        let node = Node::File { mode: mode(metadata.mode() as fs::RawMode), content: hash(&bytes) };
        Ok(Self { node, bytes, changed: time(metadata.ctime(), metadata.ctime_nsec()) })
    }
}

/// Whether a file with no other name is from before a time.
pub(super) fn is_older(path: &Path, time: SystemTime) -> bool {
    path.symlink_metadata().is_ok_and(|file| file.nlink() == 1 && is_made_before(&file, time))
}

/// A move keeps both of a file's times, of which not every file system has the first.
pub(super) fn is_made_before(file: &Metadata, time: SystemTime) -> bool {
    file.created().or(file.modified()).is_ok_and(|made| made < time)
}

/// No file that is made from now on has an earlier time.
pub(super) fn earliest_new_time() -> SystemTime {
    SystemTime::now() - Duration::from_nanos(2 * TICK.unsigned_abs())
}

/// Whether an error says that a folder on the way is missing, or is a file or a link.
pub(super) fn is_gone(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
}

pub(super) fn hash(bytes: &[u8]) -> Hash {
    Sha256::digest(bytes).into()
}

pub(super) fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

fn mode(raw: fs::RawMode) -> u16 {
    (raw & 0o7777) as u16
}

pub(super) fn changed(stat: &Stat) -> Time {
    time(stat.st_ctime, stat.st_ctime_nsec)
}

pub(super) fn time(seconds: impl Into<i128>, nanoseconds: impl Into<i128>) -> Time {
    (seconds.into() * i128::from(SECOND) + nanoseconds.into()) as Time
}

pub(super) fn now() -> Time {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as Time)
}
