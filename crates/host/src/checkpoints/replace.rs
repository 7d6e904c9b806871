//! Giving one path another state: atomically, through no link, and only if it is still as expected.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, Uid};
use rustix::io::Errno;

use super::large::LargeFiles;
use super::node::{Found, Node, Terms};
use crate::files::place::{FileLocation, SAFELY, open_dir, open_file};

/// New content has this name until it is whole.
pub(super) const DRAFT: &str = ".tenon-undo.tmp";

/// Where the new state comes from.
pub(super) enum Content<'a> {
    /// Those of a file, or a link's target.
    Bytes(&'a [u8]),
    Large(&'a LargeFiles),
    /// It becomes another name of that file.
    Linked(FileLocation),
    Moved(FileLocation),
    /// Only its mode changes.
    Itself,
}

/// The name of a large file or a whole folder on its way back. After a crash, it is found by that.
pub(super) fn waiting_name(node: Node) -> String {
    format!(".tenon-undo.{}.tmp", node.identity().unwrap_or_default().0)
}

/// Lifts a folder's write protection for the time of `work`.
pub(super) fn writable(
    place: &FileLocation,
    work: impl Fn(&FileLocation) -> io::Result<()>,
) -> io::Result<()> {
    let mode = Mode::from_raw_mode(fs::fstat(&place.dir)?.st_mode);
    if mode.contains(Mode::WUSR) {
        return work(place);
    }
    fs::fchmod(&place.dir, mode | Mode::WUSR)?;
    let done = work(place);
    fs::fchmod(&place.dir, mode)?;
    done
}

/// The last look before a change, for a save that came after the others.
fn expect(place: &FileLocation, node: Node, terms: Terms) -> io::Result<()> {
    if Found::at(&place.dir, &place.name, terms)?.node == node {
        Ok(())
    } else {
        Err(ErrorKind::AlreadyExists.into())
    }
}

pub(super) fn remove(place: &FileLocation, node: Node, terms: Terms) -> io::Result<()> {
    expect(place, node, terms)?;
    if node.whole().is_some() {
        return remove_tree(place);
    }
    let how = if node.is_folder() { AtFlags::REMOVEDIR } else { AtFlags::empty() };
    Ok(fs::unlinkat(&place.dir, &place.name, how)?)
}

fn remove_tree(FileLocation { dir, name }: &FileLocation) -> io::Result<()> {
    let Ok(folder) = open_dir(dir, name) else { return Ok(fs::unlinkat(dir, name, AtFlags::empty())?) };
    let _ = fs::fchmod(&folder, Mode::RWXU);
    for entry in fs::Dir::read_from(&folder)? {
        let name = OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned();
        if name != "." && name != ".." {
            remove_tree(&FileLocation { dir: folder.try_clone()?, name })?;
        }
    }
    Ok(fs::unlinkat(dir, name, AtFlags::REMOVEDIR)?)
}

pub(super) fn rename(from: &FileLocation, node: Node, terms: Terms, to: &FileLocation) -> io::Result<()> {
    expect(from, node, terms)?;
    Ok(fs::renameat(&from.dir, &from.name, &to.dir, &to.name)?)
}

pub(super) fn put(
    place: &FileLocation,
    from: Node,
    terms: Terms,
    to: Node,
    content: &Content,
) -> io::Result<()> {
    let FileLocation { dir, name } = place;
    // The superuser must not take over another's files. Anyone else may not be able to give them away.
    let like = fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW).or_else(|_| fs::fstat(dir))?;
    let hand_over = |name: &Path| {
        let owner = Uid::from_raw(like.st_uid);
        let group = Gid::from_raw(like.st_gid);
        let _ = fs::chownat(dir, name, Some(owner), Some(group), AtFlags::SYMLINK_NOFOLLOW);
    };
    if let Node::Folder { mode } = to {
        let mode = Mode::from_raw_mode(mode.into());
        expect(place, from, terms)?;
        if from == Node::Absent {
            fs::mkdirat(dir, name, mode)?;
            hand_over(name.as_ref());
        }
        return Ok(match open_dir(dir, name) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                fs::chmodat(dir, name, mode, AtFlags::empty())
            }
            folder => fs::fchmod(folder?, mode),
        }?);
    }
    let set_mode = |dir, name: &OsStr| match to {
        Node::File { mode, .. } | Node::Large { mode, .. } => {
            let (file, _) = open_file(dir, name, OFlags::RDONLY)?;
            fs::fchmod(&file, Mode::from_raw_mode(mode.into()))?;
            file.sync_all()
        }
        _ => Ok(()),
    };
    let discard = || fs::unlinkat(dir, DRAFT, AtFlags::empty());
    let write = || {
        discard().or_else(|error| if error == Errno::NOENT { Ok(()) } else { Err(error) })?;
        match (content, to) {
            (Content::Itself, _) => return expect(place, from, terms).and_then(|()| set_mode(dir, name)),
            (Content::Moved(source), _) => {
                set_mode(&source.dir, &source.name)?;
                expect(place, from, terms)?;
                return Ok(fs::renameat(&source.dir, &source.name, dir, name)?);
            }
            (Content::Linked(other), _) => fs::linkat(&other.dir, &other.name, dir, DRAFT, AtFlags::empty())?,
            (Content::Large(large), Node::Large { version, .. }) => large.bring_back(version, dir, DRAFT)?,
            (Content::Bytes(bytes), Node::Link { .. }) => fs::symlinkat(*bytes, dir, DRAFT)?,
            (Content::Bytes(bytes), _) => {
                let how = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | SAFELY;
                File::from(fs::openat(dir, DRAFT, how, Mode::RUSR | Mode::WUSR)?).write_all(bytes)?;
            }
            (Content::Large(_), _) => return Err(ErrorKind::InvalidInput.into()),
        }
        // Both writing and a new owner clear the set-id bits.
        if fs::statat(dir, DRAFT, AtFlags::SYMLINK_NOFOLLOW)?.st_nlink == 1 {
            hand_over(DRAFT.as_ref());
        }
        if !matches!(content, Content::Linked(_)) {
            set_mode(dir, DRAFT.as_ref())?;
        }
        expect(place, from, terms)?;
        fs::renameat(dir, DRAFT, dir, name)?;
        if let (Content::Large(large), Some(version)) = (content, to.version()) {
            large.release(version);
        }
        Ok(())
    };
    write().inspect_err(|_| {
        let _ = discard();
    })
}
