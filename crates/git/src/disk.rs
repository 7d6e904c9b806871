//! Files: Tenon's own records, and changes to folders in which any name may be a link.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self as at, AtFlags, CWD, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;
use tenon_types::failpoint;

use crate::error::{At, Result};

pub(crate) fn os(path: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(path))
}

/// The folders above a path, from the top.
pub(crate) fn parents(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    path.iter().enumerate().filter(|(_, byte)| **byte == b'/').map(|(at, _)| &path[..at])
}

/// The folder and the name.
pub(crate) fn split(path: &[u8]) -> (&[u8], &[u8]) {
    parents(path).next_back().map_or((&[], path), |folder| (folder, &path[folder.len() + 1..]))
}

/// Waits for the lock.
pub(crate) fn lock(path: &Path) -> Result<File> {
    let file = File::options().read(true).append(true).create(true).open(path).at(path)?;
    file.lock().at(path)?;
    Ok(file)
}

/// Replaces a file as a whole and durably. The caller holds a lock that covers it.
pub(crate) fn record(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    let draft = path.with_extension("new");
    let mut file = File::create(&draft).at(&draft)?;
    file.write_all(content.as_ref()).and_then(|()| file.sync_all()).at(&draft)?;
    rename(&draft, path).at(path)?;
    path.parent().map_or(Ok(()), sync)
}

pub(crate) fn rename(draft: &Path, path: &Path) -> io::Result<()> {
    failpoint::around("repo.rename", || fs::rename(draft, path))
}

pub(crate) fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).at(path)
}

pub(crate) fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some).at(path),
    }
}

/// Removes whatever is at the path, if anything.
pub(crate) fn erase(path: &Path) -> Result<()> {
    erase_in(CWD, path.as_os_str().as_bytes(), 0).at(path)
}

fn erase_in(parent: impl std::os::fd::AsFd + Copy, name: &[u8], depth: usize) -> io::Result<()> {
    let stat = match at::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT | Errno::NOTDIR) => return Ok(()),
        other => other?,
    };
    if FileType::from_raw_mode(stat.st_mode) != FileType::Directory {
        return Ok(at::unlinkat(parent, name, AtFlags::empty())?);
    }
    if depth > MAX_DEPTH {
        return Err(too_deep());
    }
    let open = || at::openat(parent, name, FOLDER, Mode::empty());
    let folder = match open() {
        Err(Errno::ACCESS) => at::chmodat(parent, name, Mode::RWXU, AtFlags::empty()).and_then(|()| open()),
        other => other,
    };
    let folder = Folder(folder?);
    folder.make_writable()?;
    for (name, _) in folder.list()? {
        erase_in(&folder.0, &name, depth + 1)?;
    }
    Ok(at::unlinkat(parent, name, AtFlags::REMOVEDIR)?)
}

/// How deep folders may be nested.
pub(crate) const MAX_DEPTH: usize = 256;

pub(crate) fn too_deep() -> io::Error {
    io::Error::other(format!("folders are nested more than {MAX_DEPTH} deep"))
}

const READ: OFlags = OFlags::RDONLY.union(OFlags::NOFOLLOW).union(OFlags::NONBLOCK).union(OFlags::CLOEXEC);
const FOLDER: OFlags = READ.union(OFlags::DIRECTORY);

/// An open folder. Nothing done through it follows a link or waits on a pipe.
pub(crate) struct Folder(OwnedFd);

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(at::open(path, FOLDER, Mode::empty())?))
    }

    pub fn child(&self, name: &[u8]) -> io::Result<Self> {
        Ok(Self(at::openat(&self.0, name, FOLDER, Mode::empty())?))
    }

    /// The folder at a path below this one, unless a part of the path is missing or no folder.
    pub fn find(&self, path: &[u8]) -> io::Result<Option<Self>> {
        let mut folder = Self(self.0.try_clone()?);
        for name in path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()) {
            if folder.kind(name)? != Some(FileType::Directory) {
                return Ok(None);
            }
            folder = folder.child(name)?;
        }
        Ok(Some(folder))
    }

    /// Makes the folders of a path, in place of whatever else has their names.
    pub fn make(&self, path: &[u8]) -> io::Result<Self> {
        let mut folder = Self(self.0.try_clone()?);
        for name in path.split(|&byte| byte == b'/').filter(|name| !name.is_empty()) {
            if folder.kind(name)? != Some(FileType::Directory) {
                folder.erase(name)?;
                at::mkdirat(&folder.0, name, Mode::from_raw_mode(0o777))?;
            }
            folder = folder.child(name)?;
        }
        Ok(folder)
    }

    /// Whether something can be made at a path without anything else making way.
    pub fn is_free(&self, path: &[u8]) -> io::Result<bool> {
        let mut folder = Self(self.0.try_clone()?);
        for name in path.split(|&byte| byte == b'/') {
            match folder.kind(name)? {
                None => return Ok(true),
                Some(FileType::Directory) => folder = folder.child(name)?,
                Some(_) => break,
            }
        }
        Ok(false)
    }

    fn kind(&self, name: &[u8]) -> io::Result<Option<FileType>> {
        match at::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(None),
            other => Ok(Some(FileType::from_raw_mode(other?.st_mode))),
        }
    }

    pub fn stat(&self, name: &[u8]) -> io::Result<at::Stat> {
        Ok(at::statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW)?)
    }

    pub fn read_link(&self, name: &[u8]) -> io::Result<Vec<u8>> {
        Ok(at::readlinkat(&self.0, name, Vec::new())?.into_bytes())
    }

    pub fn list(&self) -> io::Result<Vec<(Vec<u8>, FileType)>> {
        self.list_first(usize::MAX)
    }

    pub fn list_first(&self, most: usize) -> io::Result<Vec<(Vec<u8>, FileType)>> {
        let mut entries = Vec::new();
        for entry in Dir::read_from(&self.0)?.take(most.saturating_add([".", ".."].len())) {
            let entry = entry?;
            match (entry.file_name().to_bytes(), entry.file_type()) {
                (b"." | b"..", _) => {}
                (name, FileType::Unknown) => entries.extend(self.kind(name)?.map(|kind| (name.into(), kind))),
                (name, kind) => entries.push((name.into(), kind)),
            }
        }
        Ok(entries)
    }

    /// A plain file, if the name is one.
    pub fn file(&self, name: &[u8]) -> io::Result<Option<File>> {
        if self.kind(name)? != Some(FileType::RegularFile) {
            return Ok(None);
        }
        Ok(Some(at::openat(&self.0, name, READ, Mode::empty())?.into()))
    }

    /// The start of a plain file.
    pub fn read(&self, name: &[u8], limit: u64) -> io::Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        let count = self.file(name)?.map(|file| file.take(limit).read_to_end(&mut bytes)).transpose()?;
        Ok(count.map(|_| bytes))
    }

    pub fn erase(&self, name: &[u8]) -> io::Result<()> {
        self.make_writable()?;
        erase_in(&self.0, name, 0)
    }

    /// Removes the folder at a path if it is empty, and says whether it did.
    pub fn prune(&self, path: &[u8]) -> bool {
        let (folder, name) = split(path);
        matches!(self.find(folder), Ok(Some(folder)) if at::unlinkat(&folder.0, name, AtFlags::REMOVEDIR).is_ok())
    }

    /// Moves a file or link here in one step, in place of whatever has the name.
    pub fn put(&self, from: &Path, name: &[u8]) -> io::Result<()> {
        self.make_writable()?;
        if self.kind(name)? == Some(FileType::Directory) {
            self.erase(name)?;
        }
        Ok(failpoint::around("worktree.put", || at::renameat(CWD, from, &self.0, name))?)
    }

    pub fn sync(&self) -> io::Result<()> {
        Ok(at::fsync(&self.0)?)
    }

    fn make_writable(&self) -> io::Result<()> {
        let mode = Mode::from_raw_mode(at::fstat(&self.0)?.st_mode);
        if !mode.contains(Mode::RWXU) {
            at::fchmod(&self.0, mode | Mode::RWXU)?;
        }
        Ok(())
    }
}

/// The plain file at a path below `top`, if there is one.
pub(crate) fn open_file(top: &Path, path: &[u8]) -> Result<Option<File>> {
    let (folder, name) = split(path);
    let folder = Folder::open(top).and_then(|top| top.find(folder)).at(os(path))?;
    folder.map_or(Ok(None), |folder| folder.file(name)).at(os(path))
}

/// The absolute path in its shortest spelling, without a look at the disk.
pub(crate) fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).as_deref().unwrap_or(path).components().collect()
}

/// The path with the links resolved in the folders above it, as far as they exist.
pub(crate) fn resolved(path: &Path) -> PathBuf {
    let real = |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
    path.ancestors().skip(1).find_map(real).unwrap_or_else(|| path.into())
}
