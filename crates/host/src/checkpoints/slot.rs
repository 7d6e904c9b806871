//! A session's own small file. It names the database of its root, is locked while a turn or an undo runs,
//! and says after a crash whether an effect was under way that no witness heard.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tenon_types::log::OrWarn;
use tenon_types::{Digest, SessionId, layout, text};

use super::node::{SECOND, Time, now};
use super::store::Store;
use super::{Error, private_file};
use crate::file_lock::FileLock;
use crate::files::place::sync_dir;

/// The length of a file's name, before its extension.
const NAME: usize = 24;

pub(super) struct Slot {
    folder: PathBuf,
    path: PathBuf,
}

/// A slot that this process has locked.
pub(super) struct Held {
    pub marker: Arc<Marker>,
    _lock: FileLock,
}

/// Says until when an effect may have been running.
pub(super) struct Marker {
    file: Arc<File>,
    /// Differs after each start of the machine.
    boot: String,
}

impl Slot {
    pub fn new(state_dir: &Path, session: &SessionId) -> Self {
        let folder = state_dir.join(layout::CHECKPOINTS);
        Self { path: folder.join(name(session.as_str().as_bytes())).with_extension("session"), folder }
    }

    /// `None` for a session that has had no effect.
    pub fn store(&self) -> Result<Option<Store>, Error> {
        let bytes = match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            bytes => bytes?,
        };
        let name = bytes.get(..NAME).filter(|name| name.iter().all(u8::is_ascii_hexdigit));
        name.map(|name| self.open(&String::from_utf8_lossy(name))).transpose()
    }

    /// `None` for a root in which no session has had an effect.
    pub fn store_of(state_dir: &Path, root: &Path) -> Result<Option<Store>, Error> {
        let path =
            state_dir.join(layout::CHECKPOINTS).join(name(root.as_os_str().as_bytes())).with_extension("db");
        path.exists().then(|| Store::open(path)).transpose()
    }

    /// Ties the session to the database of a root, durably.
    pub fn bind(&self, root: &Path) -> Result<Store, Error> {
        if let Some(store) = self.store()? {
            return Ok(store);
        }
        let is_first = !self.folder.exists();
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let name = name(root.as_os_str().as_bytes());
        private_file().open(self.log())?;
        let store = self.open(&name)?;
        let file = private_file().open(&self.path)?;
        file.write_all_at(name.as_bytes(), 0)?;
        file.sync_all()?;
        for folder in self.folder.ancestors().take(1 + usize::from(is_first)) {
            sync_dir(File::open(folder)?)?;
        }
        Ok(store)
    }

    /// Where the session's witness notes the writes that are under way.
    pub fn log(&self) -> PathBuf {
        self.path.with_extension("writes")
    }

    fn open(&self, name: &str) -> Result<Store, Error> {
        Store::open(self.folder.join(name).with_extension("db"))
    }

    /// Waits for whoever has it.
    pub fn hold(&self) -> io::Result<Held> {
        FileLock::exclusive(private_file().open(&self.path)?).map(Held::new)
    }

    /// `None` if someone has it.
    pub fn try_hold(&self) -> io::Result<Option<Held>> {
        Ok(FileLock::try_exclusive(private_file().open(&self.path)?)?.map(Held::new))
    }

    pub fn remove(&self) -> io::Result<()> {
        [self.log(), self.path.clone()].iter().try_for_each(|file| match fs::remove_file(file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed,
        })
    }
}

impl Held {
    fn new(lock: FileLock) -> Self {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        Self { marker: Arc::new(Marker { file: lock.0.clone(), boot }), _lock: lock }
    }
}

impl Marker {
    /// Says that an effect may be running until that time, or that none is. It is a write to the page
    /// cache, of about a microsecond, which is why it is not in the database.
    pub fn mark(&self, until: Option<Time>) {
        let mark = [&until.unwrap_or(0).to_le_bytes(), self.boot.as_bytes()].concat();
        // The file's block is there already, so only a failing disk refuses this.
        self.file.write_all_at(&mark, NAME as u64).or_warn("mark a running turn");
    }

    /// The last mark. One from before the machine went down may be out of date, and then all that is
    /// known is that the crash came before the machine's start.
    pub fn marked(&self) -> Option<Time> {
        let mut mark = vec![0; 8 + self.boot.len()];
        let read = self.file.read_exact_at(&mut mark, NAME as u64).ok().and(mark.split_first_chunk());
        if let Some((until, _)) = read.filter(|(_, boot)| *boot == self.boot.as_bytes()) {
            return Some(Time::from_le_bytes(*until)).filter(|&until| until != 0);
        }
        let uptime = fs::read_to_string("/proc/uptime").unwrap_or_default();
        let seconds: Option<Time> = uptime.split('.').next().and_then(|seconds| seconds.parse().ok());
        Some(now() - seconds.unwrap_or(0) * SECOND)
    }
}

fn name(of: &[u8]) -> String {
    text::head(Digest::of(of).as_str(), NAME).into()
}
