//! Holds a program back when it is about to renew its login, until the supervisor has the lock.

use std::ffi::CStr;
use std::fs::{self, File};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::inotify;

use super::home::{Home, Lease};
use super::mirror::Mirror;
use crate::{Locks, Login, RenewsOn};

/// Within this time a program tries again for a folder that it could not make.
const RETRY: Duration = Duration::from_secs(3);
/// The copy is leased this long before it is due, so that no read slips through.
const LEAD: Duration = Duration::from_secs(2);
/// A folder with a time so far ahead never counts as stale.
const AHEAD: Duration = Duration::from_secs(365 * 24 * 60 * 60);

pub trait Gate: Send {
    /// Shuts it if it is to be shut and can be, and tells whether the program is waiting at it.
    fn is_wanted(&mut self, home: &Home, mirror: &Mirror) -> bool;

    fn open(&mut self, home: &Home, mirror: &Mirror);

    /// Whether the program has finished what it was let through for, this long ago.
    fn is_passed(&mut self, home: &Home, mirror: &Mirror, since: Duration) -> bool;

    /// The program has not finished in time.
    fn give_up(&mut self, _mirror: &Mirror) {}

    /// The program has been given a newer login.
    fn note_update(&mut self) {}

    fn note_announcement(&mut self, _renews_on: &RenewsOn) {}

    /// The one that it has on the copy.
    fn lease(&self) -> Option<&Lease> {
        None
    }
}

pub fn of(home: &Home, login: &Login) -> Box<dyn Gate> {
    match &login.locks {
        Locks::Folders { first, second, .. } => Box::new(LockFolders::new(home, &first.place, &second.place)),
        Locks::None | Locks::File { .. } => {
            Box::new(Reading { renews_on: login.renews_on.clone(), ..Reading::default() })
        }
    }
}

/// The second folder is taken in advance. The program makes the first, finds the second taken, and tries again.
struct LockFolders {
    places: [PathBuf; 2],
    /// Without it nothing would tell when to open, so the gate stays open.
    events: Option<OwnedFd>,
    /// Which of the two the program has made.
    made: [bool; 2],
}

impl LockFolders {
    fn new(home: &Home, first: &Path, second: &Path) -> Self {
        let places = [first, second].map(Path::to_owned);
        let watch = || {
            let events =
                inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK).ok()?;
            for place in &places {
                let entry = home.entry(place).ok()?;
                inotify::add_watch(&events, entry.path().parent()?, inotify::WatchFlags::CREATE).ok()?;
            }
            Some(events)
        };
        // A killed program may have left them.
        places.iter().for_each(|place| remove_folder(home, place));
        Self { events: watch(), places, made: [false; 2] }
    }

    fn listen(&mut self) {
        let Some(events) = &self.events else { return };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(events, &mut buffer);
        while let Ok(event) = events.next() {
            for (place, made) in self.places.iter().zip(&mut self.made) {
                *made |= event.file_name().map(CStr::to_bytes)
                    == place.file_name().map(|it| it.as_encoded_bytes());
            }
        }
    }

    /// Whether the second folder was free.
    fn shut(&self, home: &Home) -> bool {
        let (Some(_), Ok(entry)) = (&self.events, home.entry(&self.places[1])) else { return true };
        fs::create_dir(entry.path()).is_ok_and(|()| {
            let flags = libc::O_DIRECTORY | libc::O_NOFOLLOW;
            let folder = File::options().read(true).custom_flags(flags).open(entry.path());
            folder.and_then(|folder| folder.set_modified(SystemTime::now() + AHEAD)).is_ok()
        })
    }
}

fn remove_folder(home: &Home, place: &Path) {
    let _ = home.entry(place).and_then(|entry| fs::remove_dir(entry.path()));
}

impl Gate for LockFolders {
    fn is_wanted(&mut self, home: &Home, _: &Mirror) -> bool {
        self.shut(home);
        self.listen();
        self.made[0]
    }

    fn open(&mut self, home: &Home, _: &Mirror) {
        self.made = [false; 2];
        remove_folder(home, &self.places[1]);
    }

    fn is_passed(&mut self, home: &Home, _: &Mirror, since: Duration) -> bool {
        self.listen();
        let is_inside = home.entry(&self.places[0]).is_ok_and(|first| first.path().exists());
        let is_passed = !is_inside && (self.made[1] || since > RETRY) && self.shut(home);
        self.made[0] &= !is_passed;
        is_passed
    }

    fn note_update(&mut self) {
        self.listen();
        self.made[0] = false;
    }
}

/// The program takes no lock, but reads its login just before it renews it. It waits in opening that.
#[derive(Default)]
struct Reading {
    renews_on: Option<RenewsOn>,
    lease: Option<Lease>,
    /// The login as the program last could read it.
    known: Option<Vec<u8>>,
    /// A time of expiry that the program did nothing about.
    ignored: Option<SystemTime>,
}

impl Reading {
    /// From when on a read of this login leads to a renewal.
    fn due(&self, login: Option<&Vec<u8>>) -> Option<SystemTime> {
        let due = self.renews_on.as_ref()?.due(self.known.as_ref()?, login?);
        due.filter(|due| Some(*due) != self.ignored)
    }

    /// Lets the program read this login freely.
    fn release(&mut self, mirror: &Mirror) {
        self.renews_on.take_if(|it| *it == RenewsOn::NextRead);
        (self.lease, self.known) = (None, mirror.lent.clone());
    }
}

impl Gate for Reading {
    fn is_wanted(&mut self, home: &Home, mirror: &Mirror) -> bool {
        self.known = self.known.take().or_else(|| mirror.lent.clone());
        let now = SystemTime::now();
        let Some(due) = self.due(mirror.lent.as_ref()).filter(|due| *due < now + LEAD) else {
            self.release(mirror);
            return false;
        };
        let kept = self.lease.take().filter(|lease| !lease.is_void());
        self.lease = kept.or_else(|| Lease::take(home, &mirror.login.file.place));
        let is_waiting = due < now && self.lease.as_ref().is_some_and(Lease::is_wanted);
        if is_waiting && self.renews_on == Some(RenewsOn::EachRead) && self.known != mirror.lent {
            self.release(mirror);
            return false;
        }
        is_waiting
    }

    fn open(&mut self, _: &Home, mirror: &Mirror) {
        (self.lease, self.known) = (None, mirror.lent.clone());
    }

    fn is_passed(&mut self, _: &Home, mirror: &Mirror, _: Duration) -> bool {
        let is_renewed = match self.renews_on {
            Some(RenewsOn::Expiry { .. }) => self.due(mirror.lent.as_ref()) != self.due(self.known.as_ref()),
            _ => mirror.lent != self.known,
        };
        if is_renewed {
            self.release(mirror);
        }
        is_renewed
    }

    fn give_up(&mut self, mirror: &Mirror) {
        self.ignored = self.due(mirror.lent.as_ref()).filter(|due| *due != UNIX_EPOCH);
        self.release(mirror);
    }

    fn note_announcement(&mut self, renews_on: &RenewsOn) {
        self.renews_on = Some(renews_on.clone());
    }

    fn lease(&self) -> Option<&Lease> {
        self.lease.as_ref().filter(|lease| !lease.is_void())
    }
}
