//! What is at a path, as far as undo is concerned.

use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash as _, Hasher};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::time::SystemTime;

use rustix::fs::{self, AtFlags, FileType, OFlags, Stat};
use rustix::io::Errno;
use sha2::{Digest, Sha256};

use crate::files::place::{open_file, read_whole};

/// The largest file that is saved.
pub(super) const LARGEST_FILE: usize = 50 << 20;

pub(super) type Hash = [u8; 32];
/// Nanoseconds since 1970.
pub(super) type Time = i64;
pub(super) const SECOND: Time = 1_000_000_000;
/// File times lag behind the clock by up to one tick of the kernel's.
pub(super) const TICK: Time = SECOND / 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    /// Something of which there is no copy. A folder has no `mark`; anything else gets a new one when it
    /// is written.
    Unsaved {
        why: Gap,
        mark: Option<u64>,
    },
}

/// Why there is no copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Gap {
    Unread,
    Ignored,
    Git,
    Large,
    Crowded,
    Unreadable,
    Special,
}

impl Gap {
    const ALL: [Self; 7] =
        [Self::Unread, Self::Ignored, Self::Git, Self::Large, Self::Crowded, Self::Unreadable, Self::Special];

    pub fn words(self) -> &'static str {
        match self {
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
            Self::Unsaved { why, .. } => Some(why),
            _ => None,
        }
    }

    /// Whether people would call it a file of the project.
    pub fn is_file(self) -> bool {
        match self {
            Self::File { .. } | Self::Link { .. } => true,
            Self::Unsaved { why, mark } => mark.is_some() && !matches!(why, Gap::Ignored | Gap::Git),
            Self::Absent | Self::Folder { .. } => false,
        }
    }

    pub fn encode(self) -> [u8; Self::BYTES] {
        let (kind, number, payload) = match self {
            Self::Absent => (0, 0, Hash::default()),
            Self::Folder { mode } => (1, mode, Hash::default()),
            Self::File { mode, content } => (2, mode, content),
            Self::Link { target } => (3, 0, target),
            Self::Unsaved { why, mark } => {
                let mut payload = Hash::default();
                payload[..8].copy_from_slice(&mark.unwrap_or(0).to_le_bytes());
                (4 + u8::from(mark.is_some()), why as u16, payload)
            }
        };
        let mut bytes = [kind; Self::BYTES];
        bytes[1..3].copy_from_slice(&number.to_le_bytes());
        bytes[3..].copy_from_slice(&payload);
        bytes
    }

    pub fn decode([kind, low, high, payload @ ..]: [u8; Self::BYTES]) -> Option<Self> {
        let mode = u16::from_le_bytes([low, high]);
        Some(match kind {
            0 => Self::Absent,
            1 => Self::Folder { mode },
            2 => Self::File { mode, content: payload },
            3 => Self::Link { target: payload },
            4 | 5 => Self::Unsaved {
                why: *Gap::ALL.get(usize::from(mode))?,
                mark: (kind == 5).then_some(u64::from_le_bytes(*payload.first_chunk()?)),
            },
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
    pub fn at(dir: &OwnedFd, name: &OsStr) -> io::Result<Self> {
        let stat = match fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => return Ok(Self::ABSENT),
            stat => stat?,
        };
        let bare = |node| Ok((node, Vec::new()));
        let read = match kind(&stat) {
            FileType::Directory => bare(Node::folder(&stat)),
            FileType::Symlink => fs::readlinkat(dir, name, Vec::new())
                .map(|target| (Node::Link { target: hash(target.as_bytes()) }, target.into_bytes()))
                .map_err(io::Error::from),
            FileType::RegularFile => open_file(dir, name, OFlags::RDONLY)
                .and_then(|(file, metadata)| read_whole(&file, &metadata, LARGEST_FILE))
                .map(|bytes| (Node::File { mode: mode(stat.st_mode), content: hash(&bytes) }, bytes)),
            _ => bare(Node::unsaved(Gap::Special, &stat)),
        };
        let (node, bytes) = read.or_else(|error| match error.kind() {
            ErrorKind::NotFound => bare(Node::Absent),
            ErrorKind::FileTooLarge => bare(Node::unsaved(Gap::Large, &stat)),
            _ => bare(Node::unsaved(Gap::Unreadable, &stat)),
        })?;
        Ok(Self { node, bytes, changed: changed(&stat) })
    }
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
