//! The system calls that change files: which they are, and what their arguments name.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};

use libc::c_long;
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use super::call::{Call, PIN};
use crate::Write;

pub const SYS_FCHMODAT2: c_long = 452;

/// An `open` with any of these may change a file.
pub const WRITING: i32 = libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC;

/// An `open` with any of these neither reads nor writes a file.
pub const NO_CONTENT: OFlags = OFlags::PATH.union(OFlags::DIRECTORY);

/// The calls that open a file, each with the index of its flags.
pub const OPENS: &[(c_long, u32)] = &[
    (libc::SYS_openat, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 1),
];

/// The other calls. The flags of `openat2` are in memory, where no filter can look.
pub const CALLS: &[c_long] = &[
    libc::SYS_openat2,
    libc::SYS_truncate,
    libc::SYS_unlinkat,
    libc::SYS_renameat,
    libc::SYS_renameat2,
    libc::SYS_linkat,
    libc::SYS_symlinkat,
    libc::SYS_mkdirat,
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    SYS_FCHMODAT2,
    // `cp` and `mv` give a copy its mode by way of an access list.
    libc::SYS_setxattr,
    libc::SYS_fsetxattr,
];
#[cfg(target_arch = "x86_64")]
pub const OLD_CALLS: &[c_long] = &[
    libc::SYS_creat,
    libc::SYS_unlink,
    libc::SYS_rmdir,
    libc::SYS_rename,
    libc::SYS_link,
    libc::SYS_symlink,
    libc::SYS_mkdir,
    libc::SYS_chmod,
];
#[cfg(not(target_arch = "x86_64"))]
pub const OLD_CALLS: &[c_long] = &[];

const HERE: u64 = libc::AT_FDCWD as u64;
/// The one attribute that changes a file's mode.
const ACCESS_LIST: &str = "system.posix_acl_access";
const MOST_LINKS: usize = 40;

/// What becomes of a link at the end of a path.
#[derive(Clone, Copy, PartialEq)]
enum End {
    Followed,
    Itself,
}

impl End {
    fn unless(is_kept: bool) -> Self {
        if is_kept { Self::Itself } else { Self::Followed }
    }
}

struct Target {
    path: PathBuf,
    exists: bool,
}

/// `None` for a call that changes no file, or is bound to fail.
pub fn named_by(call: &Call) -> Option<Write> {
    decode(call)
        .unwrap_or_else(|error| (error.kind() == io::ErrorKind::PermissionDenied).then_some(Write::Unknown))
}

fn decode(call: &Call) -> io::Result<Option<Write>> {
    let [a, b, c, d, e, _] = call.arguments();
    let at = |folder, path, end| locate(call, folder, path, end);
    let present = |target: Target| target.exists.then_some(target.path);
    let missing = |target: Target| (!target.exists).then_some(target.path);
    let make = |folder, path| at(folder, path, End::Itself).map(|it| missing(it).map(Write::Make));
    let make_folder =
        |folder, path| at(folder, path, End::Itself).map(|it| missing(it).map(Write::MakeFolder));
    let link = |from_folder, from, folder, path| {
        let from = at(from_folder, from, End::Itself)?.path;
        at(folder, path, End::Itself).map(|it| missing(it).map(|to| Write::Link { from, to }))
    };
    let remove = |folder, path| at(folder, path, End::Itself).map(|it| present(it).map(Write::Remove));
    let chmod = |folder, path, end| at(folder, path, end).map(|it| present(it).map(Write::Chmod));
    let rename = |[from_folder, from, to_folder, to, flags]: [u64; 5]| {
        let to = at(to_folder, to, End::Itself)?;
        let has = |flag| flags as u32 & flag != 0;
        let from = present(at(from_folder, from, End::Itself)?)
            .filter(|_| !(to.exists && has(libc::RENAME_NOREPLACE)));
        Ok(from.map(|from| Write::Move { from, to: to.path, swaps: has(libc::RENAME_EXCHANGE) }))
    };
    let open = |folder, path, flags: u64| {
        let has = |flag: i32| flags as i32 & flag != 0;
        // A nameless temporary file is heard of when it is linked.
        if !has(WRITING) || has(libc::O_PATH | libc::O_DIRECTORY) {
            return Ok(None);
        }
        let is_exclusive = has(libc::O_CREAT) && has(libc::O_EXCL);
        let target = at(folder, path, End::unless(is_exclusive || has(libc::O_NOFOLLOW)))?;
        Ok(match target.exists {
            true => (!is_exclusive).then_some(Write::Alter(target.path)),
            false => has(libc::O_CREAT).then_some(Write::Make(target.path)),
        })
    };
    match call.number() {
        libc::SYS_openat => open(a, b, c),
        libc::SYS_openat2 => {
            let mut flags = [0; 8];
            call.read(c, &mut flags)?;
            open(a, b, u64::from_ne_bytes(flags))
        }
        libc::SYS_truncate => open(HERE, a, libc::O_WRONLY as u64),
        libc::SYS_unlinkat => remove(a, b),
        libc::SYS_renameat => rename([a, b, c, d, 0]),
        libc::SYS_renameat2 => rename([a, b, c, d, e]),
        libc::SYS_linkat => link(a, b, c, d),
        libc::SYS_symlinkat => make(b, c),
        libc::SYS_mkdirat => make_folder(a, b),
        libc::SYS_setxattr | libc::SYS_fsetxattr if call.path(b)? != Path::new(ACCESS_LIST) => Ok(None),
        libc::SYS_fchmod | libc::SYS_fsetxattr => Ok(Some(Write::Chmod(call.path_of(a)?))),
        libc::SYS_setxattr => chmod(HERE, a, End::Followed),
        libc::SYS_fchmodat => chmod(a, b, End::Followed),
        SYS_FCHMODAT2 => chmod(a, b, End::unless(d as i32 & libc::AT_SYMLINK_NOFOLLOW != 0)),
        #[cfg(target_arch = "x86_64")]
        number => match number {
            libc::SYS_open => open(HERE, a, b),
            libc::SYS_creat => open(HERE, a, (libc::O_WRONLY | libc::O_CREAT) as u64),
            libc::SYS_unlink | libc::SYS_rmdir => remove(HERE, a),
            libc::SYS_rename => rename([HERE, a, HERE, b, 0]),
            libc::SYS_link => link(HERE, a, HERE, b),
            libc::SYS_symlink => make(HERE, b),
            libc::SYS_mkdir => make_folder(HERE, a),
            libc::SYS_chmod => chmod(HERE, a, End::Followed),
            _ => Ok(None),
        },
        #[cfg(not(target_arch = "x86_64"))]
        _ => Ok(None),
    }
}

/// How a call gets at the content of a file.
pub enum Reach {
    Open(OFlags),
    Truncate(u64),
    Link,
}

/// The file whose content a call would get at, if there is one. Reading counts too.
pub fn reached_by(call: &Call) -> Option<(PathBuf, Reach)> {
    let [a, b, c, _, e, _] = call.arguments();
    let at = |folder, path, end, reach| {
        locate(call, folder, path, end).ok().filter(|it| it.exists).map(|it| (it.path, reach))
    };
    let open = |folder, path, flags: u64| {
        let flags = Some(OFlags::from_bits_retain(flags as u32)).filter(|it| !it.intersects(NO_CONTENT))?;
        at(folder, path, End::unless(flags.contains(OFlags::NOFOLLOW)), Reach::Open(flags))
    };
    match call.number() {
        libc::SYS_openat => open(a, b, c),
        libc::SYS_openat2 => {
            let mut flags = [0; 8];
            call.read(c, &mut flags).ok()?;
            open(a, b, u64::from_ne_bytes(flags))
        }
        libc::SYS_truncate => at(HERE, a, End::Followed, Reach::Truncate(b)),
        libc::SYS_linkat => at(a, b, End::unless(e as i32 & libc::AT_SYMLINK_FOLLOW == 0), Reach::Link),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_open => open(HERE, a, b),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_creat => open(HERE, a, (libc::O_WRONLY | libc::O_TRUNC) as u64),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_link => at(HERE, a, End::Itself, Reach::Link),
        _ => None,
    }
}

/// Where the arguments of an `*at` call lead, among the caller's own mounts.
fn locate(call: &Call, folder: u64, path: u64, end: End) -> io::Result<Target> {
    let given = call.path(path)?;
    let path = if given.is_absolute() { given } else { call.path_of(folder)?.join(given) };
    let flags = if end == End::Itself { PIN | OFlags::NOFOLLOW } else { PIN };
    let root = call.root()?;
    let plainly = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
    let open = |path: &Path| rustix::fs::openat2(root, path, flags, Mode::empty(), plainly).map(drop);
    // Few paths have a link in them, which one call tells.
    if let plain @ (Ok(()) | Err(Errno::NOENT)) = open(&path) {
        let path = if is_normal(&path) { path } else { follow(call, None, path, end)? };
        return Ok(Target { path, exists: plain.is_ok() });
    }
    let path = follow(call, Some(root), path, end)?;
    Ok(Target { exists: open(&path) != Err(Errno::NOENT), path })
}

fn is_normal(absolute: &Path) -> bool {
    let mut names = absolute.as_os_str().as_encoded_bytes().split(|&byte| byte == b'/').skip(1);
    names.all(|name| !matches!(name, b"" | b"." | b".."))
}

/// Takes `.` and `..` out of a path, and the links too if there is a root to look for them in.
fn follow(call: &Call, root: Option<&OwnedFd>, mut rest: PathBuf, end: End) -> io::Result<PathBuf> {
    let mut path = PathBuf::with_capacity(rest.as_os_str().len());
    'links: for _ in 0..MOST_LINKS {
        let mut steps = rest.components();
        while let Some(step) = steps.next() {
            match step {
                Component::CurDir => continue,
                Component::ParentDir => drop(path.pop()),
                _ => path.push(step),
            }
            let root = root.filter(|_| end == End::Followed || steps.clone().next().is_some());
            if let Some(target) = root.and_then(|root| read_link(call, root, &path)) {
                path.pop();
                rest = target.components().chain(steps).collect();
                continue 'links;
            }
        }
        return Ok(path);
    }
    Err(Errno::LOOP.into())
}

fn read_link(call: &Call, root: &OwnedFd, path: &Path) -> Option<PathBuf> {
    if let Some(own) = super::call::in_own_folder(path) {
        return call.link(own).ok();
    }
    let target = rustix::fs::readlinkat(root, path.strip_prefix("/").ok()?, Vec::new()).ok()?;
    Some(OsString::from_vec(target.into_bytes()).into())
}

/// Whether any process has a file open or mapped for writing. `None` where the kernel does not say, as for
/// another user's file. `file` is open for reading only.
pub fn is_being_written(file: &File) -> Option<bool> {
    match super::lease::set(file, libc::F_RDLCK) {
        Ok(()) => super::lease::set(file, libc::F_UNLCK).ok().map(|()| false),
        Err(error) => (error.kind() == io::ErrorKind::WouldBlock).then_some(true),
    }
}
