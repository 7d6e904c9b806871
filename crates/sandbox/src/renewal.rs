//! How processes take turns to renew a login, and tell each other of it through files in the agent's home.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Sender, TryRecvError};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

/// The supervisor has a shared lock on it while a renewal is under way.
pub const UNDER_WAY: &str = ".tenon-renewal";
/// Holds a login's place and a [`RenewsOn`] until the supervisor has acted on them.
pub const ANNOUNCEMENT: &str = ".tenon-announcement";

/// The longest that a renewal puts off the end of a command.
pub const LONGEST_DELAY: Duration = Duration::from_secs(10);
/// The longest that a program, or a command that poses as it, can keep others from renewing.
pub const LONGEST_RENEWAL: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(10);

/// Which reads of its login lead a program that takes no lock to renew it. Sandboxes take turns at those.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RenewsOn {
    /// The next, unless the login is renewed first.
    NextRead,
    /// Each that finds nothing new.
    EachRead,
    /// Each from `early` before the time at this JSON pointer, which is in milliseconds since 1970.
    Expiry { pointer: String, early: Duration },
}

/// Keeps other programs from renewing a login until it is renewed, or this is dropped.
pub struct Claim(#[expect(dead_code, reason = "dropping it ends the thread that has the lock")] Sender<()>);

/// Opens the lock by which Tenon's processes take turns at a login whose program has none.
pub fn open_lock(login: &Path) -> io::Result<File> {
    File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o600)
        .open(login.with_added_extension("tenon-lock"))
}

impl RenewsOn {
    /// From when on a read of `login` leads to a renewal, by a program that last read `known`.
    pub(crate) fn due(&self, known: &[u8], login: &[u8]) -> Option<SystemTime> {
        let (pointer, early) = match self {
            Self::NextRead => return (known == login).then_some(UNIX_EPOCH),
            Self::EachRead => return Some(UNIX_EPOCH),
            Self::Expiry { pointer, early } => (pointer, *early),
        };
        let time = serde_json::from_slice::<serde_json::Value>(login).ok()?.pointer(pointer)?.as_f64()?;
        // Zero stands for a token that never expires.
        let time = Duration::try_from_secs_f64(time / 1000.0).ok().filter(|time| !time.is_zero())?;
        UNIX_EPOCH.checked_add(time.saturating_sub(early))
    }

    /// For a program that is not confined, and reads the user's own file. If that is due now, it blocks until
    /// another has renewed it, or it is this program's turn.
    pub fn claim(self, login: PathBuf) -> Option<Claim> {
        let known = fs::read(&login).ok().filter(|_| self != Self::EachRead)?;
        let path = login.clone();
        let is_due = move || {
            let due = fs::read(&path).ok().and_then(|present| self.due(&known, &present));
            due.is_some_and(|due| due <= SystemTime::now())
        };
        let lock = is_due().then(|| open_lock(&login).ok())??;
        wait_until(LONGEST_RENEWAL, || !is_due() || !is_busy(lock.try_lock()));
        let (claim, dropped) = mpsc::channel();
        let hold = move || {
            wait_until(LONGEST_RENEWAL, || {
                !is_due() || dropped.try_recv() == Err(TryRecvError::Disconnected)
            });
            drop(lock);
        };
        std::thread::Builder::new().spawn(hold).ok().map(|_| Claim(claim))
    }

    /// Tells the supervisor of the agent's home at `home`, and blocks until it is ready.
    pub fn announce(&self, home: &Path, place: &Path) -> io::Result<()> {
        let path = home.join(ANNOUNCEMENT);
        // The program may have left a link there, to anywhere.
        let _ = fs::remove_file(&path);
        File::create_new(&path)?.write_all(&serde_json::to_vec(&(place, self))?)?;
        wait_until(LONGEST_DELAY, || !path.exists());
        Ok(())
    }
}

/// The file that holds what a copy held when it was last the same as the user's file.
pub fn record_of(copy: &Path) -> PathBuf {
    copy.with_added_extension("tenon-lent")
}

/// The copy of a login, if the program has changed it since it was last saved. To open it at another time would
/// pass for the start of a renewal.
pub fn unsaved_copy(home: &Path, place: &Path) -> Option<PathBuf> {
    let changed = |file: &Path| file.metadata().ok().map(|it| (it.ctime(), it.ctime_nsec()));
    Some(home.join(place)).filter(|copy| changed(copy) > changed(&record_of(copy)))
}

/// Puts off the end of a command. Ended in mid-renewal, it would have spent the old token and lose the new one.
pub struct Delay {
    home: PathBuf,
    /// The end of its input could end it too.
    _input: Option<File>,
}

impl Delay {
    pub fn new(home: &Path, input: Option<&OwnedFd>) -> Self {
        let other_end = |pipe: &OwnedFd| {
            File::options().write(true).open(format!("/proc/self/fd/{}", pipe.as_raw_fd())).ok()
        };
        Self { home: home.into(), _input: input.and_then(other_end) }
    }

    /// Blocks while a renewal is under way. None starts while the result is kept.
    pub fn wait(self) -> Option<File> {
        let flags = libc::O_NONBLOCK | libc::O_NOFOLLOW;
        let file = File::options().read(true).write(true).custom_flags(flags).open(self.home.join(UNDER_WAY));
        file.ok().filter(|file| wait_until(LONGEST_DELAY, || !is_busy(file.try_lock())))
    }
}

/// A file system that has no locks has nobody to wait for.
pub fn is_busy(attempt: Result<(), fs::TryLockError>) -> bool {
    matches!(attempt, Err(fs::TryLockError::WouldBlock))
}

/// Whether it came true in time.
pub fn wait_until(patience: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !condition() {
        if started.elapsed() >= patience {
            return false;
        }
        std::thread::sleep(PAUSE);
    }
    true
}
