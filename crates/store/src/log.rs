//! A session's event log: creating it, owning it, appending to it and reading it back.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use tenon_types::{Code, Digest, Event, Fault, Place, Recorder, SessionId, TurnId, async_trait, text};
use tokio::sync::Mutex;

use crate::error::Error;
use crate::lock::Ownership;
use crate::rows::{self, EventRow, GO_ON, keys};
use crate::{Store, catalog, recency};

const PREVIEW_BYTES: usize = 120;

/// Proof of how far a session is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    pub session_id: SessionId,
    /// The latest turn.
    pub turn_id: Option<TurnId>,
    /// The number of events.
    pub revision: u32,
    /// The end of a hash chain over the session's id, its place and its events.
    pub digest: Digest,
}

impl Receipt {
    fn first(id: SessionId, place: &Place) -> Self {
        let digest = Digest::of(format!("{id}\0{}\0{}", place.root.display(), place.cwd.display()));
        Self { session_id: id, turn_id: None, revision: 0, digest }
    }

    fn extend(&mut self, at: i64, body: &str) {
        self.revision += 1;
        self.digest = Sha256::new_with_prefix(format!("{}\0{at}\0", self.digest)).chain_update(body).into();
    }
}

/// An event, with its place in the log and the time of its commit.
#[derive(Clone, Debug)]
pub struct Entry {
    pub revision: u32,
    pub at: Timestamp,
    pub event: Event,
}

/// A session as one snapshot of the database has it.
pub(crate) struct SessionRow {
    pub number: i64,
    pub place: Place,
    pub receipt: Receipt,
    pub archived: bool,
}

impl SessionRow {
    pub fn create(db: &Connection, id: SessionId, place: Place, at: Timestamp) -> Result<Self, Error> {
        let at = at.as_microsecond();
        db.execute(
            "INSERT INTO sessions (id, root, cwd, created_at, updated_at, recency) VALUES (?1, ?2, ?3, ?4, ?4, ?5)",
            params![id.as_str(), place.root.to_str(), place.cwd.to_str(), at, recency::next(db, at)?],
        )?;
        Ok(Self {
            number: db.last_insert_rowid(),
            receipt: Receipt::first(id, &place),
            place,
            archived: false,
        })
    }

    pub fn find(db: &Connection, id: &SessionId) -> Result<Self, Error> {
        let session = db.query_row(
            "SELECT number, root, cwd, turn_id, archived FROM sessions WHERE id = ?1",
            [id.as_str()],
            |row| {
                let place =
                    Place { root: row.get::<_, String>(1)?.into(), cwd: row.get::<_, String>(2)?.into() };
                Ok((row.get(0)?, place, row.get::<_, Option<String>>(3)?, row.get(4)?))
            },
        );
        let (number, place, turn_id, archived) = session.optional()?.ok_or_else(|| Error::no_session(id))?;
        let mut receipt = Receipt { turn_id: turn_id.map(TurnId::new), ..Receipt::first(id.clone(), &place) };
        let last =
            "SELECT key - ?1, digest FROM events WHERE key BETWEEN ?1 AND ?2 ORDER BY key DESC LIMIT 1";
        if let Some((revision, digest)) =
            db.query_row(last, keys(number), |row| Ok((row.get(0)?, row.get::<_, String>(1)?))).optional()?
        {
            receipt.revision = revision;
            receipt.digest = Digest::new(digest);
        }
        Ok(Self { number, place, receipt, archived })
    }

    /// Visits the events in order, one in memory at a time, and checks the chain on the way.
    pub fn replay(&self, db: &Connection, mut visit: impl FnMut(Entry)) -> Result<(), Error> {
        let id = &self.receipt.session_id;
        let mut chain = Receipt::first(id.clone(), &self.place);
        rows::read(db, self.number, 0, |EventRow { revision, at, digest, body }| {
            chain.extend(at, body);
            let damaged =
                |how: &str| Error::Damaged(format!("event {} of session {id} {how}", chain.revision));
            if (chain.revision, chain.digest.as_str()) != (revision, digest) {
                return Err(damaged("is not as it was recorded"));
            }
            let event =
                serde_json::from_str(body).map_err(|error| damaged(&format!("cannot be read: {error}")))?;
            visit(Entry { revision, at: catalog::time(at)?, event });
            GO_ON
        })
    }
}

/// How long a session that has an owner is waited for.
const MOST_LOOKS: u32 = 50;
const LOOK_INTERVAL: std::time::Duration = std::time::Duration::from_millis(20);

/// A session that this process owns for as long as the value lives.
pub struct SessionLog {
    store: Store,
    id: SessionId,
    number: i64,
    place: Place,
    confirmed: Mutex<Receipt>,
    has_written: AtomicBool,
    _ownership: Ownership,
}

impl Store {
    pub async fn create_session(&self, place: Place) -> Result<SessionLog, Fault> {
        self.create(place, false).await
    }

    /// A session whose prompts come from a task, and not from the user.
    pub async fn create_task_session(&self, place: Place) -> Result<SessionLog, Fault> {
        self.create(place, true).await
    }

    async fn create(&self, place: Place, for_task: bool) -> Result<SessionLog, Fault> {
        let dir = self.dir.clone();
        let created = self.write(move |db| {
            let stored = SessionRow::create(db, SessionId::random(), place, Timestamp::now())?;
            if for_task {
                db.execute("UPDATE sessions SET for_task = 1 WHERE number = ?1", [stored.number])?;
            }
            let ownership = own(&dir, stored.number, &stored.receipt.session_id)?;
            Ok((stored, ownership))
        });
        let log = self.session_log(created.await?);
        self.index_if_due(log.number);
        Ok(log)
    }

    /// Takes a stored session, unless another process has it.
    pub async fn own_session(&self, id: &SessionId) -> Result<SessionLog, Fault> {
        let mut looks = 1;
        let second = id.clone();
        let ownership = loop {
            let id = id.clone();
            match self.read(move |db, dir| own(dir, SessionRow::find(db, &id)?.number, &id)).await {
                // A child that a killed owner was starting shares its lock until it has become its program.
                Err(fault) if fault.code == Code::SESSION_BUSY && looks < MOST_LOOKS => looks += 1,
                taken => break taken?,
            }
            tokio::time::sleep(LOOK_INTERVAL).await;
        };
        // The last owner may have written more before it let go.
        let stored = self.read(move |db, _| SessionRow::find(db, &second)).await?;
        if stored.archived {
            return Err(Fault::new(Code::new("session_archived"), format!("Session {id} is archived"))
                .hint(format!("Bring it back with `tenon sessions restore {id}`.")));
        }
        Ok(self.session_log((stored, ownership)))
    }

    fn session_log(
        &self,
        (SessionRow { number, place, receipt, .. }, ownership): (SessionRow, Ownership),
    ) -> SessionLog {
        let id = receipt.session_id.clone();
        SessionLog {
            store: self.clone(),
            id,
            number,
            place,
            confirmed: Mutex::new(receipt),
            has_written: AtomicBool::new(false),
            _ownership: ownership,
        }
    }

    /// Folds a session's events into a state. The receipt is that of the last event visited.
    pub async fn fold<S: Default + Send + 'static>(
        &self,
        id: &SessionId,
        mut apply: impl FnMut(&mut S, Event) + Send + 'static,
    ) -> Result<(S, Receipt), Fault> {
        self.fold_entries(id, move |state, entry| apply(state, entry.event)).await
    }

    /// [`Store::fold`], with each event's revision and time.
    pub async fn fold_entries<S: Default + Send + 'static>(
        &self,
        id: &SessionId,
        mut apply: impl FnMut(&mut S, Entry) + Send + 'static,
    ) -> Result<(S, Receipt), Fault> {
        let id = id.clone();
        self.read(move |db, _| {
            let stored = SessionRow::find(db, &id)?;
            let mut state = S::default();
            stored.replay(db, |entry| apply(&mut state, entry))?;
            Ok((state, stored.receipt))
        })
        .await
    }

    /// Goes on with a fold that has seen the events through a revision. The chain is not checked.
    pub async fn fold_on<S: Send + 'static>(
        &self,
        id: &SessionId,
        (mut state, seen): (S, u32),
        apply: fn(&mut S, Entry),
    ) -> Result<S, Fault> {
        let id = id.clone();
        self.read(move |db, _| {
            rows::read(db, SessionRow::find(db, &id)?.number, seen.saturating_add(1), |row| {
                let at = catalog::time(row.at)?;
                let event = serde_json::from_str(row.body)?;
                apply(&mut state, Entry { revision: row.revision, at, event });
                GO_ON
            })?;
            Ok(state)
        })
        .await
    }
}

/// Deletes a session, in a store of any format, and gives the number that it had.
pub(crate) fn remove(db: &Connection, id: &SessionId) -> Result<i64, Error> {
    let number = SessionRow::find(db, id)?.number;
    db.execute("DELETE FROM events WHERE key BETWEEN ?1 AND ?2", keys(number))?;
    db.execute("DELETE FROM archives WHERE key BETWEEN ?1 AND ?2", keys(number))?;
    db.execute("DELETE FROM sessions WHERE number = ?1", [number])?;
    Ok(number)
}

pub(crate) fn own(dir: &Path, number: i64, id: &SessionId) -> Result<Ownership, Error> {
    Ownership::take(dir, number)?.ok_or_else(|| {
        let fault =
            Fault::new(Code::SESSION_BUSY, format!("Session {id} is in use by another Tenon process"));
        Error::Refused(fault.hint("Wait for it to finish, or start a new session."))
    })
}

impl SessionLog {
    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn id(&self) -> &SessionId {
        &self.id
    }

    pub fn place(&self) -> &Place {
        &self.place
    }

    /// Reads the receipt back from the database.
    pub async fn receipt(&self) -> Result<Receipt, Fault> {
        let id = self.id.clone();
        self.store.read(move |db, _| Ok(SessionRow::find(db, &id)?.receipt)).await
    }

    /// The receipt of the last commit that was reported as done.
    pub async fn last_confirmed(&self) -> Receipt {
        self.confirmed.lock().await.clone()
    }
}

/// What a turn's start changes in the session's row.
struct TurnRow {
    turn_id: TurnId,
    model: String,
    preview: String,
}

/// Events that are ready to be written, with one time.
pub(crate) struct Batch {
    at: i64,
    bodies: Vec<String>,
    turns: Vec<TurnRow>,
    /// Which of the events, from 1, are a prompt or input during a turn.
    prompts: Vec<u32>,
    /// Whether it counts as a use of the session even if it starts no turn.
    is_use: bool,
}

impl Batch {
    pub fn of(events: &[Event], at: Timestamp) -> Result<Self, Error> {
        let bodies = events.iter().map(serde_json::to_string).collect::<Result<_, _>>();
        let turns = events.iter().filter_map(|event| match event {
            Event::TurnStarted { turn_id, prompt, setup, .. } => Some(TurnRow {
                turn_id: turn_id.clone(),
                model: setup.model.clone(),
                preview: text::line(&text::plain(text::head(prompt, 64 * PREVIEW_BYTES)), PREVIEW_BYTES),
            }),
            _ => None,
        });
        let prompts = events.iter().zip(1..).filter_map(|(event, place)| {
            matches!(event, Event::TurnStarted { .. } | Event::Steered(_)).then_some(place)
        });
        Ok(Self {
            at: at.as_microsecond(),
            bodies: bodies.map_err(|error| Error::Io(error.to_string()))?,
            turns: turns.collect(),
            prompts: prompts.collect(),
            is_use: events.iter().any(|event| matches!(event, Event::TurnFinished(_))),
        })
    }

    /// Appends events that have just happened, and so are the latest of the store.
    fn append_new(self, db: &Connection, number: i64, receipt: &mut Receipt) -> Result<(), Error> {
        if self.is_use || !self.turns.is_empty() {
            recency::note_use(db, number, self.at)?;
        }
        for place in &self.prompts {
            recency::note_prompt(db, number, receipt.revision + place)?;
        }
        self.append(db, number, receipt)
    }

    pub fn append(self, db: &Connection, number: i64, receipt: &mut Receipt) -> Result<(), Error> {
        let at = self.at;
        for body in &self.bodies {
            receipt.extend(at, body);
            EventRow { revision: receipt.revision, at, digest: receipt.digest.as_str(), body }
                .insert(db, number)?;
        }
        if self.is_use && self.turns.is_empty() {
            db.prepare_cached("UPDATE sessions SET updated_at = ?2 WHERE number = ?1")?
                .execute([number, at])?;
        }
        for TurnRow { turn_id, model, preview } in self.turns {
            let mut update = db.prepare_cached(
                "UPDATE sessions SET updated_at = ?2, turns = turns + 1, turn_id = ?3, model = ?4, \
                 preview = coalesce(preview, nullif(?5, '')) WHERE number = ?1",
            )?;
            update.execute(params![number, at, turn_id.as_str(), model, preview])?;
            receipt.turn_id = Some(turn_id);
        }
        Ok(())
    }
}

#[async_trait]
impl Recorder for SessionLog {
    async fn record(&self, events: &[Event]) -> Result<(), Fault> {
        let mut confirmed = self.confirmed.lock().await;
        let number = self.number;
        let mut receipt = confirmed.clone();
        let batch = Batch::of(events, Timestamp::now());
        let is_first = !self.has_written.load(Ordering::Relaxed);
        let written = self.store.write(move |db| {
            let mut batch = batch?;
            // The search index learns from this that the session has more.
            batch.is_use |= is_first;
            batch.append_new(db, number, &mut receipt).map(|()| receipt)
        });
        *confirmed = written.await?;
        self.has_written.store(true, Ordering::Relaxed);
        Ok(())
    }
}
