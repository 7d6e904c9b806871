//! Branching a conversation.

use jiff::Timestamp;
use rusqlite::params;
use tenon_types::{Code, Event, Fault, SessionId};

use crate::log::{Batch, SessionRow};
use crate::{Entry, SessionInfo, Store, catalog, recency};

impl Store {
    /// A new session in the same place with the first `turns` turns, by default all that have finished.
    /// The source may be in use. An unfinished turn is never copied, and so neither is a call in doubt.
    pub async fn fork(&self, id: &SessionId, turns: Option<u32>) -> Result<SessionInfo, Fault> {
        let id = id.clone();
        let dir = self.dir.clone();
        let (number, source, batches) = self
            .read(move |db, dir| {
                let mut entries = Vec::new();
                let stored = SessionRow::find(db, &id)?;
                stored.replay(db, |entry| entries.push(entry))?;
                entries.truncate(length(&entries, turns, &id)?);
                let batches =
                    entries.iter().map(|entry| Batch::of(std::slice::from_ref(&entry.event), entry.at));
                Ok((stored.number, catalog::find(db, dir, &id)?, batches.collect::<Result<Vec<_>, _>>()?))
            })
            .await?;
        self.write(move |db| {
            let mut fork = SessionRow::create(db, SessionId::random(), source.place, Timestamp::now())?;
            batches.into_iter().try_for_each(|batch| batch.append(db, fork.number, &mut fork.receipt))?;
            let copied = fork.receipt.revision;
            db.execute(
                "UPDATE sessions SET updated_at = created_at, forked_from = ?2, title = ?3, copied = ?4, \
                 for_task = coalesce((SELECT for_task FROM sessions WHERE id = ?2), 0) WHERE number = ?1",
                params![fork.number, source.id.as_str(), source.title.filter(|_| turns != Some(0)), copied],
            )?;
            recency::copy_prompts(db, number, fork.number, copied)?;
            catalog::find(db, &dir, &fork.receipt.session_id)
        })
        .await
    }
}

/// How many events the first turns have, with what the user did before the next.
fn length(entries: &[Entry], turns: Option<u32>, id: &SessionId) -> Result<usize, Fault> {
    let mut finished = 0;
    let mut length = 0;
    let mut is_open = false;
    for (at, Entry { event, .. }) in entries.iter().enumerate().take_while(|_| turns != Some(0)) {
        match event {
            Event::TurnStarted { .. } if turns == Some(finished) => break,
            Event::TurnStarted { .. } => is_open = true,
            Event::TurnFinished(_) => {
                finished += 1;
                length = at + 1;
                is_open = false;
            }
            // These lead up to a turn.
            Event::Material(_) | Event::Notice { .. } => {}
            _ if is_open => {}
            _ => length = at + 1,
        }
    }
    match turns.filter(|&turns| turns > finished) {
        Some(turns) => {
            Err(Fault::new(Code::TURN_NOT_FOUND, format!("Session {id} has no finished turn {turns}"))
                .hint(format!("`tenon sessions history {id}` shows its turns.")))
        }
        None => Ok(length),
    }
}
