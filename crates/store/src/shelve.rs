//! Putting sessions away: archiving, restoring and deleting them, and giving the space back.

use std::collections::HashMap;
use std::path::PathBuf;

use jiff::Timestamp;
use rusqlite::params;
use tenon_types::{Code, Fault, SessionId};

use crate::lock::Ownership;
use crate::log::{SessionRow, own, remove};
use crate::rows::{self, GO_ON, key, keys};
use crate::{SessionInfo, Store, backup, catalog, open, search};

/// Sessions are changed one to a transaction, so that none holds up a running turn for long.
/// [`Sweep::finish`] then frees the space, once for them all.
pub struct Sweep {
    store: Store,
    deleted: Vec<(i64, SessionId)>,
}

impl Store {
    pub fn sweep(&self) -> Sweep {
        Sweep { store: self.clone(), deleted: Vec::new() }
    }

    /// The ids of the sessions that a task may resume, each with its number. It can until it is archived.
    pub async fn sessions_in_tasks(&self) -> Result<HashMap<String, u32>, Fault> {
        self.read(|db, _| {
            let mut query = db.prepare(
                "SELECT record.body ->> 'nativeId' AS id, task FROM tasks CROSS JOIN task_records AS record \
                 ON task = tasks.number AND kind = 'session' WHERE status <> 'archived' AND id IS NOT NULL",
            )?;
            Ok(query.query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?.collect::<rusqlite::Result<_>>()?)
        })
        .await
    }

    /// The sessions that have not been used since a time, archived ones too, the oldest first.
    pub async fn unused_since(
        &self,
        time: Timestamp,
        root: Option<PathBuf>,
    ) -> Result<Vec<SessionInfo>, Fault> {
        self.read(move |db, dir| {
            let mut select = db.prepare(
                "SELECT * FROM sessions WHERE updated_at < ?1 AND (?2 IS NULL OR root = ?2) ORDER BY updated_at",
            )?;
            let root = root.as_ref().map(|root| root.to_string_lossy());
            select.query_and_then(params![time.as_microsecond(), root], |row| catalog::describe(db, dir, row))?.collect()
        })
        .await
    }
}

impl Sweep {
    /// Compresses every event but the last, from which the receipt and the status are read.
    pub async fn archive(&mut self, session: &SessionInfo) -> Result<(), Fault> {
        let _ownership = self.hold(session).await?;
        let id = session.id.clone();
        let packed = self.store.read(move |db, _| {
            let SessionRow { number, receipt, .. } = SessionRow::find(db, &id)?;
            Ok((number, receipt.revision, rows::pack(db, number, receipt.revision)?))
        });
        let (number, last, blocks) = packed.await?;
        self.store
            .write(move |db| {
                for (key, lines) in blocks {
                    db.execute("REPLACE INTO archives VALUES (?1, ?2)", params![key, lines])?;
                }
                db.execute(
                    "DELETE FROM events WHERE key >= ?1 AND key < ?2",
                    [key(number, 0), key(number, last)],
                )?;
                Ok(db.execute("UPDATE sessions SET archived = 1 WHERE number = ?1", [number]).map(drop)?)
            })
            .await
    }

    pub async fn restore(&mut self, session: &SessionInfo) -> Result<(), Fault> {
        let _ownership = self.hold(session).await?;
        let id = session.id.clone();
        self.store
            .write(move |db| {
                let number = SessionRow::find(db, &id)?.number;
                let _ = rows::unpack(db, number, 0, |row| row.insert(db, number).and(GO_ON))?;
                db.execute("DELETE FROM archives WHERE key BETWEEN ?1 AND ?2", keys(number))?;
                Ok(db.execute("UPDATE sessions SET archived = 0 WHERE number = ?1", [number]).map(drop)?)
            })
            .await
    }

    /// `first` removes what the session has outside the store. If that fails the session stays, so that
    /// the user can try again.
    pub async fn delete(
        &mut self,
        session: &SessionInfo,
        first: impl Future<Output = Result<(), Fault>>,
    ) -> Result<(), Fault> {
        let _ownership = self.hold(session).await?;
        let id = session.id.clone();
        first.await?;
        self.deleted.push((self.store.write(move |db| remove(db, &id)).await?, session.id.clone()));
        Ok(())
    }

    /// Keeps every other process from a session, unless one has used it since it was chosen.
    async fn hold(&self, session: &SessionInfo) -> Result<Ownership, Fault> {
        let id = session.id.clone();
        let ownership =
            self.store.read(move |db, dir| own(dir, SessionRow::find(db, &id)?.number, &id)).await?;
        match self.store.session(&session.id).await?.updated_at == session.updated_at {
            true => Ok(ownership),
            false => {
                Err(Fault::new(Code::SESSION_BUSY, format!("Session {} has just been used", session.id)))
            }
        }
    }

    /// Wipes deleted sessions from the index and the backups, and shrinks the database and its write-ahead log.
    pub async fn finish(self) -> Result<(), Fault> {
        self.store
            .blocking(move |dir| {
                let (numbers, ids): (Vec<_>, Vec<_>) = self.deleted.into_iter().unzip();
                let forgotten = if ids.is_empty() {
                    Ok(())
                } else {
                    search::forget(dir, &numbers).and(backup::forget(dir, &ids))
                };
                open::shrink(dir).and(forgotten)
            })
            .await
    }
}
