//! Following a path to its end, and opening that end so that no link can lead elsewhere.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::Errno;
use tenon_types::{Code, Fault};

use super::{FILE_CHANGED, FILE_NOT_FOUND, FILE_TOO_LARGE, Files, NON_TEXT_FILE};

const LINK_LIMIT: usize = 40;
/// Opening never waits, even if a FIFO has just taken a file's place.
pub(crate) const SAFELY: OFlags =
    OFlags::NOFOLLOW.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK).union(OFlags::NOCTTY);

/// Where a path leads.
pub(crate) struct ResolvedPath {
    /// Absolute, without links or `..`. It may not exist.
    pub path: PathBuf,
    /// What it was called at each link on the way.
    aliases: Vec<PathBuf>,
}

impl ResolvedPath {
    /// Follows `given` from `base`, which has no links. `None` for a loop.
    pub fn follow(base: &Path, given: &Path) -> Option<Self> {
        let mut route = Self { path: base.to_owned(), aliases: Vec::new() };
        let mut rest = given.strip_prefix(base).unwrap_or(given).to_owned();
        'links: while route.aliases.len() <= LINK_LIMIT {
            let mut steps = rest.components();
            while let Some(step) = steps.next() {
                match step {
                    Component::CurDir => continue,
                    Component::ParentDir => drop(route.path.pop()),
                    _ => route.path.push(step),
                }
                if let Ok(target) = std::fs::read_link(&route.path) {
                    let onward = steps.clone().take_while(|step| *step != Component::ParentDir);
                    route.aliases.push(route.path.components().chain(onward).collect());
                    route.path.pop();
                    rest = target.components().chain(steps).collect();
                    continue 'links;
                }
            }
            return Some(route);
        }
        None
    }

    /// Follows `onward` as if this were a link to it.
    pub(super) fn redirect(self, onward: &Path) -> Option<Self> {
        let mut route = Self::follow(Path::new("/"), onward)?;
        route.aliases.extend(self.aliases.into_iter().chain([self.path]));
        Some(route)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &Path> {
        self.aliases.iter().chain([&self.path]).map(PathBuf::as_path)
    }
}

/// A name in an open folder.
pub(crate) struct FileLocation {
    pub dir: OwnedFd,
    pub name: OsString,
}

impl FileLocation {
    /// Opens the folders from `top` down to a resolved `path`. It fails at any link, and outside `top`.
    pub fn open(top: &Path, path: &Path) -> io::Result<Self> {
        Self::descend(top, path, |dir, name| open_dir(dir, name))
    }

    /// Like [`Self::open`], and makes the folders that are missing.
    pub(super) fn make(top: &Path, path: &Path) -> io::Result<Self> {
        Self::descend(top, path, |dir, name| match open_dir(dir, name) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                match fs::mkdirat(dir, name, Mode::from_raw_mode(0o777)) {
                    Ok(()) | Err(Errno::EXIST) => sync_dir(dir)?,
                    Err(error) => return Err(error.into()),
                }
                open_dir(dir, name)
            }
            opened => opened,
        })
    }

    fn descend(
        top: &Path,
        path: &Path,
        enter: impl Fn(&OwnedFd, &OsStr) -> io::Result<OwnedFd>,
    ) -> io::Result<Self> {
        let inner = path.strip_prefix(top).ok().filter(|inner| inner.iter().all(|name| name != ".."));
        let mut names = inner.ok_or(ErrorKind::PermissionDenied)?.iter();
        let name = names.next_back().unwrap_or(OsStr::new(".")).to_owned();
        let dir = names.try_fold(open_dir(fs::CWD, top)?, |dir, name| enter(&dir, name))?;
        Ok(Self { dir, name })
    }

    /// Opens a regular file. Anything else is refused unopened, since opening a device can act on it.
    pub fn file(&self) -> io::Result<(File, Metadata)> {
        match FileType::from_raw_mode(fs::statat(&self.dir, &self.name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode) {
            FileType::RegularFile => open_file(&self.dir, &self.name, OFlags::RDONLY),
            FileType::Directory => Err(ErrorKind::IsADirectory.into()),
            FileType::Symlink => Err(Errno::LOOP.into()),
            _ => Err(ErrorKind::NotSeekable.into()),
        }
    }

    /// The whole content of a regular file of at most `limit` bytes.
    pub fn load(&self, limit: usize) -> io::Result<Vec<u8>> {
        let (file, metadata) = self.file()?;
        read_whole(&file, &metadata, limit)
    }
}

/// The outermost of the folders that holds `path`. An inner one could be swapped for a link.
pub(crate) fn outermost<'a>(folders: impl Iterator<Item = &'a PathBuf>, path: &Path) -> Option<&'a Path> {
    let holding = folders.filter(|folder| path.starts_with(folder));
    holding.map(PathBuf::as_path).min_by_key(|folder| folder.as_os_str().len())
}

pub(crate) fn open_dir(parent: impl AsFd, name: impl AsRef<Path>) -> io::Result<OwnedFd> {
    Ok(fs::openat(parent, name.as_ref(), OFlags::RDONLY | OFlags::DIRECTORY | SAFELY, Mode::empty())?)
}

/// Opens what was just seen to be a regular file, if it still is one.
pub(crate) fn open_file(dir: impl AsFd, name: &OsStr, how: OFlags) -> io::Result<(File, Metadata)> {
    let file = File::from(fs::openat(dir, name, how | SAFELY, Mode::empty())?);
    let metadata = file.metadata()?;
    if metadata.is_file() { Ok((file, metadata)) } else { Err(ErrorKind::NotSeekable.into()) }
}

pub(crate) fn read_whole(file: &File, metadata: &Metadata, limit: usize) -> io::Result<Vec<u8>> {
    if metadata.len() > limit as u64 {
        return Err(ErrorKind::FileTooLarge.into());
    }
    let mut bytes = Vec::with_capacity(metadata.len() as usize + 1);
    file.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit { Err(ErrorKind::FileTooLarge.into()) } else { Ok(bytes) }
}

pub(crate) fn sync_dir(dir: impl AsFd) -> io::Result<()> {
    match fs::fsync(dir) {
        // Some file systems cannot sync a folder.
        Ok(()) | Err(Errno::INVAL | Errno::NOTSUP) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

impl Files {
    /// Opens the way to a resolved path.
    pub(super) fn place(&self, path: &Path) -> io::Result<FileLocation> {
        FileLocation::open(self.folder_of(path).ok_or(ErrorKind::PermissionDenied)?, path)
    }

    /// Words a failure at `path`. It gets the code `otherwise` unless it has one of its own.
    pub(super) fn explain(&self, path: &Path, error: &io::Error, otherwise: Code) -> Fault {
        let shown = self.show(path);
        match error.kind() {
            ErrorKind::NotFound => {
                Fault::new(FILE_NOT_FOUND, format!("{shown} does not exist")).hint(self.suggest(path))
            }
            ErrorKind::IsADirectory => Fault::new(otherwise, format!("{shown} is a folder"))
                .hint("Name a file. ListFiles shows what a folder holds."),
            ErrorKind::NotADirectory => {
                Fault::new(otherwise, format!("A name on the way to {shown} is not a folder"))
            }
            ErrorKind::NotSeekable => {
                Fault::new(NON_TEXT_FILE, format!("{shown} is a pipe, socket or device, not a file"))
            }
            ErrorKind::FileTooLarge => {
                Fault::new(FILE_TOO_LARGE, format!("{shown} is over the limit of 16 MiB for a change"))
                    .hint("Change it with a command.")
            }
            _ if Errno::from_io_error(error) == Some(Errno::LOOP) => {
                Fault::new(FILE_CHANGED, format!("{shown} has just become a link")).hint("Try again.")
            }
            _ => Fault::new(otherwise, format!("{shown}: {error}")),
        }
    }

    /// What to try in place of a path that does not exist.
    fn suggest(&self, path: &Path) -> String {
        let nearest = || {
            let place = self.place(path).ok()?;
            let wanted = place.name.to_str()?.to_lowercase();
            let names = fs::Dir::read_from(&place.dir).ok()?.map_while(Result::ok).take(2000);
            let scored = names.filter_map(|entry| {
                let name = entry.file_name().to_str().ok()?;
                let score = strsim::normalized_levenshtein(&wanted, &name.to_lowercase());
                let other = path.with_file_name(name);
                (score >= 0.6 && !self.is_hidden(&other, other.is_dir())).then_some((score, other))
            });
            scored.max_by(|a, b| a.0.total_cmp(&b.0).then_with(|| b.1.cmp(&a.1)))
        };
        match nearest() {
            Some((_, other)) => format!("Did you mean {}?", self.show(&other)),
            None => format!("Relative paths start at {}. Find looks for a name.", self.scope.cwd.display()),
        }
    }
}
