//! Learns at once that a file has been saved: the new one has no mount on it.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, PipeWriter};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::retry_on_intr;
use tenon_types::log::OrWarn;

const EVENTS: WatchFlags = WatchFlags::CLOSE_WRITE.union(WatchFlags::MOVED_TO).union(WatchFlags::CREATE);

/// Is called on a thread of its own when there is news, until it gives `None`.
type Follower = Arc<dyn Fn() -> Option<()> + Send + Sync>;

pub struct Watch {
    follower: Follower,
    /// The thread ends when the pipe closes.
    started: Option<(Arc<OwnedFd>, PipeWriter)>,
    folders: HashMap<i32, PathBuf>,
}

impl Watch {
    /// Costs nothing until it has a folder.
    pub fn new(follower: Follower) -> Self {
        Self { follower, started: None, folders: HashMap::new() }
    }

    pub fn add_folder_of(&mut self, file: &Path) {
        file.parent().into_iter().for_each(|folder| self.add(folder));
    }

    /// Where the system has no watch left, a saved file is covered only before the next command.
    pub fn add(&mut self, folder: &Path) {
        if self.started.is_none() {
            self.started = start(self.follower.clone()).or_warn("watch secrets files");
        }
        if let Some((events, _)) = &self.started
            && let Ok(number) = inotify::add_watch(events, folder, EVENTS)
        {
            self.folders.insert(number, folder.into());
        }
    }

    pub fn len(&self) -> usize {
        self.folders.len()
    }

    /// What has happened in its folders since the last time. It never waits.
    pub fn changes(&mut self) -> Changes {
        let mut changes = Changes::default();
        let mut buffer = [MaybeUninit::uninit(); 4096];
        if let Some((events, _)) = &self.started {
            let mut events = inotify::Reader::new(events, &mut buffer);
            while let Ok(event) = events.next() {
                let list = match event.events() {
                    kind if kind.contains(ReadFlags::ISDIR) => &mut changes.new_folders,
                    kind if kind.contains(ReadFlags::CREATE) => continue,
                    // Its folder is gone.
                    ReadFlags::IGNORED => {
                        self.folders.remove(&event.wd());
                        continue;
                    }
                    _ => &mut changes.saved,
                };
                let place = self.folders.get(&event.wd()).zip(event.file_name());
                list.extend(place.map(|(folder, name)| folder.join(OsStr::from_bytes(name.to_bytes()))));
            }
        }
        changes
    }
}

#[derive(Default)]
pub struct Changes {
    pub saved: Vec<PathBuf>,
    pub new_folders: Vec<PathBuf>,
}

fn start(follower: Follower) -> io::Result<(Arc<OwnedFd>, PipeWriter)> {
    let events = Arc::new(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?);
    let (own, (end, keeps_going)) = (events.clone(), io::pipe()?);
    let follow = move || -> Option<()> {
        loop {
            let mut waiting = [PollFd::new(&own, PollFlags::IN), PollFd::new(&end, PollFlags::IN)];
            retry_on_intr(|| poll(&mut waiting, None)).ok()?;
            follower()?;
        }
    };
    std::thread::Builder::new().spawn(follow)?;
    Ok((events, keeps_going))
}
