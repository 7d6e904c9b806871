//! Builds the file system of level `full`: an empty tree into which only what is allowed is mounted.

use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::mount::{
    MountAttrFlags, MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_bind_recursive,
    mount_change,
};

use super::{checked, path_of};
use crate::plan::{Plan, Rule, Scratch};
use crate::{Access, Context};

pub const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
pub const NO_DEVICES: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NODEV;

/// Stops mounts from passing between this namespace and the machine's.
pub fn detach() -> io::Result<()> {
    Ok(mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?)
}

/// Mounts a plan of `lower` whose changes go to the scratch folder, and says where.
pub fn overlay(lower: &Path, scratch: &Scratch, name: &Path) -> io::Result<PathBuf> {
    let upper = scratch.folder(name.join("upper"))?;
    let work = scratch.folder(name.join("work"))?;
    // By descriptor, because a comma or colon in a path would be read as syntax.
    let folders = [pin(lower)?, pin(&upper)?, pin(&work)?];
    let [below, above, beside] = folders.each_ref().map(|folder| path_of(folder).display().to_string());
    let options =
        CString::new(format!("lowerdir={below},upperdir={above},workdir={beside},userxattr,volatile"))?;
    mount("overlay", &upper, "overlay", MountFlags::NODEV, &*options)?;
    Ok(upper)
}

/// Builds the plan on the empty folder `stage`, and makes it the root.
pub fn enter(plan: &Plan, stage: &Path) -> io::Result<()> {
    // What is mounted on `/tmp` may hold the stage, which must not be copied into itself.
    let mut frames = vec![empty_folder(stage)?];
    mount_change(stage, MountPropagationFlags::UNBINDABLE)?;
    let inside = |path: &Path| stage.join(path.strip_prefix("/").unwrap_or(path));
    for (path, rule) in &plan.rules {
        let target = inside(path);
        let placed = match rule.access {
            Access::Hidden => hide(plan, path, &target).map(|frame| frames.extend(frame)),
            _ => show(path, rule, &target),
        };
        placed.context(format_args!("mounting {}", path.display()))?;
    }
    for (link, target) in plan.links.iter().map(|(link, target)| (inside(link), target)) {
        // It exists already where its folder is mounted.
        let _ = link.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| symlink(target, &link));
    }
    frames.iter().try_for_each(|frame| restrict(frame, READ_ONLY, 0))?;
    std::env::set_current_dir(stage)?;
    rustix::process::pivot_root(".", ".").context("changing the root")?;
    rustix::mount::unmount(".", UnmountFlags::DETACH)?;
    std::env::set_current_dir("/")
}

fn show(path: &Path, rule: &Rule, target: &Path) -> io::Result<()> {
    let fresh = |kind: &str, flags, options| {
        fs::create_dir_all(target)?;
        Ok(mount(kind, target, kind, flags | MountFlags::NOSUID, options)?)
    };
    match path.to_str() {
        Some("/proc") => {
            return fresh("proc", MountFlags::RDONLY | MountFlags::NODEV | MountFlags::NOEXEC, c"");
        }
        Some("/dev/pts") => return fresh("devpts", MountFlags::NOEXEC, c"newinstance,ptmxmode=0666"),
        Some("/dev/shm") => return fresh("tmpfs", MountFlags::NODEV, c"mode=1777"),
        _ => {}
    }
    let source = rule.source.as_deref().unwrap_or(path);
    let kind = source.metadata()?.file_type();
    if kind.is_dir() {
        fs::create_dir_all(target)?;
    } else if !target.exists() {
        target.parent().map_or(Ok(()), fs::create_dir_all)?;
        File::create_new(target)?;
    }
    mount_bind_recursive(source, target)?;
    let flags = match rule.access {
        // A device can be written even so. Its mode and owner cannot.
        _ if kind.is_char_device() || kind.is_block_device() => READ_ONLY,
        Access::Write => NO_DEVICES,
        _ => READ_ONLY | NO_DEVICES,
    };
    restrict(&pin(target)?, flags, libc::AT_RECURSIVE)
}

/// Covers a path, if it can be seen at all. Gives the folder that covers it.
fn hide(plan: &Plan, path: &Path, target: &Path) -> io::Result<Option<OwnedFd>> {
    if !target.exists() {
        return Ok(None);
    }
    if !target.is_dir() {
        // Not even root can open a device on a mount that allows none.
        mount_bind_recursive("/dev/null", target)?;
        return restrict(&pin(target)?, READ_ONLY | NO_DEVICES, 0).map(|()| None);
    }
    let frame = empty_folder(target)?;
    if plan.below(path).all(|(_, rule)| rule.access == Access::Hidden)
        && !plan.links.keys().any(|link| link.starts_with(path))
    {
        // To Git, files that it may not look at are unchanged, and missing ones are deleted.
        fs::set_permissions(target, Permissions::from_mode(0o000))?;
    }
    Ok(Some(frame))
}

fn empty_folder(target: &Path) -> io::Result<OwnedFd> {
    mount("tmpfs", target, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=755")?;
    pin(target)
}

fn pin(path: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
}

pub fn restrict(mount: &OwnedFd, flags: MountAttrFlags, reach: libc::c_int) -> io::Result<()> {
    let attributes =
        libc::mount_attr { attr_set: flags.bits().into(), attr_clr: 0, propagation: 0, userns_fd: 0 };
    let reach = reach | libc::AT_EMPTY_PATH;
    let size = size_of_val(&attributes);
    // SAFETY: the call reads an empty string and `size` bytes of `attributes`.
    checked(unsafe {
        libc::syscall(libc::SYS_mount_setattr, mount.as_raw_fd(), c"".as_ptr(), reach, &attributes, size)
    })
    .map(drop)
}
