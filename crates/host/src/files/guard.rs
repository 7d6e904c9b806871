//! Which paths and contents the file tools refuse.

use std::ffi::OsStr;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use tenon_sandbox::WorkTree;
use tenon_types::secret::{self, FileKind, is_env_file};
use tenon_types::{Code, Fault};

use super::encoding::TextForm;
use super::place::{FileLocation, ResolvedPath};
use super::{FILE_TOO_LARGE, Files, READ_FAILED, invalid};
use crate::denied_paths::is_denied;

const PATH_LIMIT: usize = 4096;
pub(crate) const MEMORY: &str = ".agents/MEMORY.md";

/// What is to be done at a path.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Read,
    /// Replace the content without showing it.
    Write,
    Edit,
}

impl Files {
    /// Makes a path absolute with its links resolved, if `access` is allowed there and under every other
    /// name that it has on the way. The file need not exist. Grants are the caller's to check.
    pub(crate) fn resolve(&self, path: impl AsRef<Path>, access: Access) -> Result<PathBuf, Fault> {
        self.route(path.as_ref(), access).map(|route| route.path)
    }

    pub(super) fn route(&self, given: &Path, access: Access) -> Result<ResolvedPath, Fault> {
        let bytes = given.as_os_str().as_bytes();
        if bytes.is_empty() || bytes.len() > PATH_LIMIT || bytes.contains(&0) {
            return Err(invalid(format!("`path` must have 1 to {PATH_LIMIT} bytes, and no NUL")));
        }
        let route = ResolvedPath::follow(&self.scope.cwd, &self.expand(given)?)
            .and_then(|route| self.follow_as_commands(route))
            .ok_or_else(|| invalid(format!("{} leads through a loop of links", given.display())))?;
        let refuse = |why: &str, hint: &str| {
            Err(Fault::new(Code::PERMISSION_DENIED, format!("{} {why}", given.display())).hint(hint))
        };
        let is_dir = route.path.is_dir();
        let is_reached = match access {
            Access::Read => self.can_read(&route.path, is_dir),
            Access::Write | Access::Edit => self.is_in_project(&route.path) || self.is_temporary(&route.path),
        };
        if !is_reached {
            let why = format!("leads outside the project, {}", self.scope.root.display());
            return refuse(&why, "The user can add a folder with --add-dir.");
        }
        if route.names().any(|name| self.is_withheld(name, is_dir)) {
            return refuse(
                "holds credentials, is private to Tenon, or is denied by permissions.deny",
                "Go on without it.",
            );
        }
        if access != Access::Write && !is_dir && route.names().any(|name| self.is_secret(name, &route.path)) {
            return Err(holds_secrets(&given.to_string_lossy()));
        }
        if access != Access::Read && self.is_in_git(&route) {
            return refuse("is part of .git, where file tools never write", "Use a git command.");
        }
        if access != Access::Read && self.is_run_by_git(&route) {
            let why = "is a hook, program or setting that Git would use outside the sandbox, unreviewed";
            return refuse(why, "Tell the user what to put there.");
        }
        Ok(route)
    }

    /// Whether a real path is left out of what the model is shown.
    pub(super) fn is_hidden(&self, path: &Path, is_dir: bool) -> bool {
        !self.can_read(path, is_dir) || self.is_withheld(path, is_dir)
    }

    /// Whether the path, or a folder above it, is private or denied.
    pub(crate) fn is_withheld(&self, path: &Path, is_dir: bool) -> bool {
        // A private folder that holds the root, as Tenon's state holds its workspaces, hides nothing in it.
        self.scope
            .private
            .iter()
            .any(|private| lies_in(path, private) && !self.scope.root.starts_with(private))
            || is_denied(&self.shared.denied, self.scope.folders(), path, is_dir)
    }

    /// Whether the file at a real path, under this name, is one whose content is never shown.
    pub(super) fn is_secret(&self, name: &Path, path: &Path) -> bool {
        has_secret_name(name) || self.secret_files.has_stand_ins(name, path)
    }

    /// The content of a resolved path, or `None` if there is no such file. A private key is refused.
    pub(crate) fn load(&self, path: &Path, limit: usize) -> Result<Option<Vec<u8>>, Fault> {
        match self.place(path).and_then(|place| place.load(limit)) {
            Ok(bytes) if is_private_key(&bytes) => Err(holds_secrets(&self.show(path))),
            Ok(bytes) => Ok(Some(bytes)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) if error.kind() == ErrorKind::FileTooLarge => {
                Err(Fault::new(FILE_TOO_LARGE, format!("{} is over {limit} bytes", self.show(path))))
            }
            Err(error) => Err(self.explain(path, &error, READ_FAILED)),
        }
    }

    fn is_in_git(&self, route: &ResolvedPath) -> bool {
        let is_named = |path: &Path| path.iter().any(is_git);
        let mut folders = route.path.ancestors().skip(1).take_while(|up| self.is_in_project(up));
        route.names().any(is_named)
            || folders.any(|folder| git_dir(folder).is_some_and(|git| lies_in(&route.path, &git)))
    }

    fn is_run_by_git(&self, route: &ResolvedPath) -> bool {
        let folders: Vec<_> = self.scope.folders().cloned().collect();
        let mut programs = WorkTree::around(&route.path).flat_map(|tree| tree.programs(&folders));
        programs.any(|program| route.names().any(|name| lies_in(name, &program)))
    }

    /// Whether a route leads to the project's memory, under that name or another.
    pub(super) fn is_memory(&self, route: &ResolvedPath) -> bool {
        let is_named = |path: &Path| {
            let end = path.as_os_str().as_bytes().rchunks(MEMORY.len() + 1).next().unwrap_or_default();
            end.strip_prefix(b"/").is_some_and(|end| end.eq_ignore_ascii_case(MEMORY.as_bytes()))
        };
        let target = ResolvedPath::follow(&self.scope.root, Path::new(MEMORY));
        route.names().any(is_named) || target.is_some_and(|target| lies_in(&route.path, &target.path))
    }
}

/// Where `folder` keeps its repository. `.git` may be a link to it, or a file that names it.
fn git_dir(folder: &Path) -> Option<PathBuf> {
    let path = ResolvedPath::follow(folder, Path::new(".git"))?.path;
    let file =
        path.is_file().then(|| FileLocation::open(folder, &path).ok()?.load(PATH_LIMIT).ok()).flatten();
    match file.as_deref().and_then(|text| text.strip_prefix(b"gitdir:")) {
        Some(named) => {
            Some(ResolvedPath::follow(folder, Path::new(OsStr::from_bytes(named.trim_ascii())))?.path)
        }
        None => Some(path),
    }
}

/// `starts_with`, in any letter case, which some file systems ignore.
fn lies_in(path: &Path, outer: &Path) -> bool {
    let outer = outer.as_os_str().as_bytes();
    let parts = path.as_os_str().as_bytes().split_at_checked(outer.len());
    parts.is_some_and(|(start, rest)| {
        rest.first().is_none_or(|&next| next == b'/') && start.eq_ignore_ascii_case(outer)
    })
}

pub(crate) fn is_git(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case(".git")
}

/// Whether a file is named like a `.env` file or a private key.
pub fn has_secret_name(path: &Path) -> bool {
    is_env_file(&path.file_name().unwrap_or_default().to_string_lossy())
        || FileKind::of(path) == Some(FileKind::PrivateKey)
}

/// [`secret::is_private_key`] in any encoding.
pub(crate) fn is_private_key(bytes: &[u8]) -> bool {
    let (form, body) = TextForm::of(&bytes[..bytes.len().min(16 << 10)]);
    secret::is_private_key(&form.as_utf8(body))
}

pub(super) fn holds_secrets(shown: &str) -> Fault {
    let message = format!("{shown} is a secrets file or a private key, which file tools never read");
    Fault::new(Code::PERMISSION_DENIED, message).hint(
        "Look for an example file, or ask the user. In the sandbox, commands see its ordinary settings.",
    )
}
