//! Following the events that any process commits.
//!
//! A watcher keeps a named pipe in the store's folder, and each commit puts a byte into every pipe there.
//! A change of the database's files would be no sign to go by: it comes before the commit can be read.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OptionalExtension, params};
use rustix::fs::{CWD, Mode, OFlags};
use rustix::io::Errno;
use tenon_types::{Event, Fault, SessionId, layout};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use crate::error::Error;
use crate::lock::Ownership;
use crate::rows::{self, GO_ON};
use crate::timeline::TimelineBuilder;
use crate::{Entry, Moment, Store, catalog, recency};

/// Called after each commit. With no watcher it costs a look at a folder.
pub(crate) fn wake_watchers(dir: &Path) {
    for pipe in fs::read_dir(dir.join(layout::WATCHERS)).into_iter().flatten().flatten() {
        match rustix::fs::open(
            pipe.path(),
            OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC,
            Mode::empty(),
        ) {
            // A pipe that is full has woken its watcher already.
            Ok(pipe) => drop(File::from(pipe).write(&[0])),
            Err(Errno::NXIO) => drop(Pipe(pipe.path())),
            Err(_) => {}
        }
    }
}

/// Removed when it is dropped.
struct Pipe(PathBuf);

impl Drop for Pipe {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// A new event.
pub struct NewEvent {
    pub session: SessionId,
    pub moment: Moment,
    pub event: Event,
}

pub struct Watcher {
    store: Store,
    signal: CommitSignal,
    following: WatchedSessions,
}

/// Tells of each commit of any process.
pub struct CommitSignal {
    receiver: pipe::Receiver,
    /// Without a writer, the pipe would read as ended.
    _pipe: (pipe::Sender, Pipe),
}

#[derive(Default)]
struct WatchedSessions {
    only: Option<SessionId>,
    /// Sessions with a higher recency have been used since the watch began.
    since: i64,
    /// By number: how many events each session had then.
    lengths: HashMap<i64, u32>,
    /// By number: the id and the last revision that is not new.
    sessions: BTreeMap<i64, (SessionId, u32, TimelineBuilder)>,
}

impl Store {
    /// Follows one session or all, from now on.
    pub async fn watch(&self, only: Option<SessionId>) -> Result<Watcher, Fault> {
        let signal = self.commit_signal().await?;
        let following = self.read(move |db, dir| WatchedSessions::begin(db, dir, only)).await?;
        Ok(Watcher { store: self.clone(), signal, following })
    }

    pub async fn commit_signal(&self) -> Result<CommitSignal, Fault> {
        self.blocking(listen).await
    }
}

fn listen(dir: &Path) -> Result<CommitSignal, Error> {
    let name = SessionId::random();
    let folder = dir.join(layout::WATCHERS);
    layout::create_private_folder(&folder)?;
    // It gets its place once it has a reader, or a commit would remove it as one left behind.
    let new = Pipe(folder.with_extension(name.as_str()));
    let pipe = Pipe(folder.join(name.as_str()));
    rustix::fs::mkfifoat(CWD, &new.0, Mode::RUSR | Mode::WUSR).map_err(std::io::Error::from)?;
    let options = pipe::OpenOptions::new();
    let receiver = options.open_receiver(&new.0)?;
    let sender = options.open_sender(&new.0)?;
    fs::rename(&new.0, &pipe.0)?;
    Ok(CommitSignal { receiver, _pipe: (sender, pipe) })
}

impl CommitSignal {
    /// Returns at once if there has been a commit since it last did. It can be cancelled.
    pub async fn next_commit(&mut self) -> std::io::Result<()> {
        self.receiver.read(&mut [0; 4096]).await.map(drop)
    }
}

impl Watcher {
    /// Waits until there are new events. After an error or a cancellation, the watcher is spent.
    pub async fn next(&mut self) -> Result<Vec<NewEvent>, Fault> {
        loop {
            let mut following = std::mem::take(&mut self.following);
            let new_events;
            (new_events, self.following) =
                self.store.read(move |db, _| Ok((following.new_events(db)?, following))).await?;
            if !new_events.is_empty() {
                return Ok(new_events);
            }
            let waited = self.signal.next_commit().await;
            waited.map_err(|error| Error::from(error).into_fault(&self.store.dir))?;
        }
    }
}

impl WatchedSessions {
    fn begin(db: &Connection, dir: &Path, only: Option<SessionId>) -> Result<Self, Error> {
        let mut select = db.prepare(
            "SELECT number, coalesce((SELECT max(key) & 0xffffffff FROM events \
             WHERE key BETWEEN number << 32 AND (number << 32) | 0xffffffff), 0) \
             FROM sessions WHERE ?1 IS NULL OR id = ?1",
        )?;
        let lengths =
            select.query_map([only.as_ref().map(SessionId::as_str)], |row| <(i64, u32)>::try_from(row))?;
        let lengths = lengths.collect::<Result<_, _>>()?;
        let since = recency::latest(db)?;
        let mut following = Self { only, since, lengths, sessions: BTreeMap::new() };
        // A session in mid-turn shows nothing in its row until the turn ends.
        Ownership::taken(dir).try_for_each(|number| following.add(db, number))?;
        Ok(following)
    }

    fn add(&mut self, db: &Connection, number: i64) -> Result<(), Error> {
        if self.sessions.contains_key(&number) {
            return Ok(());
        }
        let found = db.query_row(
            "SELECT id, copied FROM sessions WHERE number = ?1 AND (?2 IS NULL OR id = ?2)",
            params![number, self.only.as_ref().map(SessionId::as_str)],
            |row| Ok((SessionId::new(row.get::<_, String>(0)?), row.get(1)?)),
        );
        if let Some((id, copied)) = found.optional()? {
            let seen = self.lengths.get(&number).copied().unwrap_or(copied);
            self.sessions.insert(number, (id, seen, TimelineBuilder::default()));
        }
        Ok(())
    }

    fn new_events(&mut self, db: &Connection) -> Result<Vec<NewEvent>, Error> {
        // Deleting the latest session sets the sequence back.
        self.since = self.since.min(recency::latest(db)?);
        let mut used = db.prepare("SELECT number FROM sessions WHERE recency > ?1")?;
        for number in used.query_map([self.since], |row| row.get(0))? {
            self.add(db, number?)?;
        }
        let mut new_events = Vec::new();
        for (&number, (session, seen, timeline)) in &mut self.sessions {
            rows::read(db, number, *seen + 1, |row| {
                let event = serde_json::from_str(row.body)?;
                let entry = Entry { revision: row.revision, at: catalog::time(row.at)?, event };
                *seen = row.revision;
                new_events.push(NewEvent {
                    session: session.clone(),
                    moment: timeline.moment(&entry),
                    event: entry.event,
                });
                GO_ON
            })?;
        }
        Ok(new_events)
    }
}
