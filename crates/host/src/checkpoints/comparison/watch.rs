//! Learning from the kernel which folders have changed, so that a step which changes nothing costs no walk.

use std::collections::HashSet;
use std::path::PathBuf;

pub(super) use self::kernel::Watcher;

/// What has happened since the last time that a watcher was asked.
pub(super) enum FolderChanges {
    /// These folders hold, at some depth, all that has changed.
    In(HashSet<PathBuf>),
    /// The kernel does not say: it has no such service, or one of its limits was reached.
    Unknown,
}

#[cfg(target_os = "linux")]
mod kernel {
    use std::collections::{HashMap, HashSet};
    use std::ffi::OsStr;
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::os::unix::ffi::OsStrExt;
    use std::path::{Path, PathBuf};
    use std::sync::Mutex;
    use std::sync::atomic::{AtomicBool, Ordering};

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
    use rustix::io::Errno;

    use super::FolderChanges;
    use crate::lock;

    const EVENTS: WatchFlags = WatchFlags::MODIFY
        .union(WatchFlags::CLOSE_WRITE)
        .union(WatchFlags::ATTRIB)
        .union(WatchFlags::CREATE)
        .union(WatchFlags::DELETE)
        .union(WatchFlags::MOVE)
        .union(WatchFlags::MOVE_SELF)
        .union(WatchFlags::EXCL_UNLINK)
        .union(WatchFlags::ONLYDIR)
        .union(WatchFlags::DONT_FOLLOW);

    #[derive(Default)]
    pub struct Watcher {
        queue: Option<OwnedFd>,
        folders: Mutex<HashMap<i32, PathBuf>>,
        missed_one: AtomicBool,
    }

    impl Watcher {
        pub fn start() -> Self {
            Self {
                queue: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok(),
                ..Self::default()
            }
        }

        fn queue(&self) -> Option<&OwnedFd> {
            self.queue.as_ref().filter(|_| !self.missed_one.load(Ordering::Relaxed))
        }

        /// To be called before the folder is read, so that no change falls between the two.
        pub fn watch(&self, folder: &Path) {
            match self.queue().map(|queue| inotify::add_watch(queue, folder, EVENTS)) {
                Some(Ok(watch)) => drop(lock(&self.folders).insert(watch, folder.into())),
                // The folder above has had an event for this.
                None | Some(Err(Errno::NOENT | Errno::NOTDIR)) => {}
                Some(Err(_)) => self.missed_one.store(true, Ordering::Relaxed),
            }
        }

        /// Whether nothing has happened. It does not block.
        pub fn is_quiet(&self) -> bool {
            self.queue().is_some_and(|queue| rustix::io::ioctl_fionread(queue) == Ok(0))
        }

        pub fn news(&mut self, left_out: &[PathBuf]) -> FolderChanges {
            let Some(queue) = self.queue() else {
                // The watches count against a limit that the user's other programs share.
                self.queue = None;
                return FolderChanges::Unknown;
            };
            let folders = lock(&self.folders);
            let mut changed = HashSet::new();
            let mut buffer = [MaybeUninit::uninit(); 16 << 10];
            let mut events = inotify::Reader::new(queue, &mut buffer);
            // Something that writes without a pause must not keep this loop going.
            for _ in 0..1 << 20 {
                let event = match events.next() {
                    Err(Errno::AGAIN) => return FolderChanges::In(changed),
                    Ok(event) if !event.events().contains(ReadFlags::QUEUE_OVERFLOW) => event,
                    _ => break,
                };
                let name = OsStr::from_bytes(event.file_name().unwrap_or_default().to_bytes());
                if let Some(folder) = folders.get(&event.wd())
                    && !changed.contains(folder)
                    && !left_out.contains(&folder.join(name))
                {
                    changed.extend(folder.ancestors().map(PathBuf::from));
                }
            }
            FolderChanges::Unknown
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod kernel {
    use std::path::{Path, PathBuf};

    #[derive(Default)]
    pub struct Watcher;

    impl Watcher {
        pub fn start() -> Self {
            Self
        }

        pub fn watch(&self, _: &Path) {}

        pub fn is_quiet(&self) -> bool {
            false
        }

        pub fn news(&mut self, _: &[PathBuf]) -> super::FolderChanges {
            super::FolderChanges::Unknown
        }
    }
}
