//! Storing a transcript as a session, once.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rusqlite::{Connection, params};
use serde::Serialize;
use serde_json::json;
use tenon_types::{Code, Digest, Event, Fault, Place, SessionId, text};

use super::mend::{self, NO_PROMPT, NO_RESULT};
use super::{Line, LineMaker, Said, Transcript};
use crate::error::Error;
use crate::log::{Batch, SessionRow, own, remove};
use crate::{Entry, IMPORTED, SessionInfo, Store, catalog};

const ID_LENGTH: usize = 12;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Imported {
    #[serde(flatten)]
    pub session: SessionInfo,
    pub outcome: Novelty,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Novelty {
    Created,
    /// It took the place of an earlier import that had only a part of it.
    Updated,
    /// The store had all of it.
    Unchanged,
}

/// The pieces of a conversation, without ids, times and what was filled in for a gap.
#[derive(Default)]
struct Fingerprint {
    talk: Vec<Digest>,
    /// How often each is there. Parallel calls finish in any order.
    results: BTreeMap<Digest, usize>,
}

impl Fingerprint {
    fn of(lines: &[Line]) -> Self {
        let Self { mut talk, mut results } = Self::default();
        let mut add = |mut piece: serde_json::Value| {
            piece.sort_all_objects();
            talk.push(Digest::of(piece.to_string()));
        };
        for line in lines {
            match &line.said {
                Said::User(words) if words == NO_PROMPT => {}
                Said::User(words) | Said::Notice(words) => add(json!(["user", words])),
                Said::Attached(attachment) => add(json!(["attached", attachment.text])),
                // Replies that follow each other are joined.
                Said::Assistant(words) => {
                    words
                        .lines()
                        .filter(|line| !line.is_empty())
                        .for_each(|line| add(json!(["assistant", line])));
                }
                Said::Call(call) | Said::UserCall(call) if call.input.is_empty() => {}
                Said::Call(call) | Said::UserCall(call) => add(json!(["call", call.name, call.input])),
                Said::Result { result, .. }
                    if result.error.as_ref().is_some_and(|it| it.message == NO_RESULT) => {}
                Said::Result { result, .. } => {
                    *results.entry(Digest::of(&*result.for_model())).or_default() += 1
                }
                Said::Stopped(_) | Said::Subagent { .. } => {}
            }
        }
        Self { talk, results }
    }

    fn covers(&self, other: &Self) -> bool {
        let mut own = self.talk.iter();
        other.talk.iter().all(|piece| own.any(|own| own == piece))
            && other.results.iter().all(|(piece, count)| self.results.get(piece) >= Some(count))
    }
}

impl Store {
    /// Stores a transcript as a session in a place that the user has chosen. `None` if it says nothing.
    pub async fn import(&self, transcript: Transcript, place: Place) -> Result<Option<Imported>, Fault> {
        let Transcript { source, title, lines } = transcript;
        let prepared = self.read(move |db, _| {
            let content = Fingerprint::of(&lines);
            let batches =
                mend::events(lines).into_iter().map(|(at, event)| Ok((at, Batch::of(&[event], at)?)));
            let batches = batches.collect::<Result<Vec<(Timestamp, _)>, Error>>()?;
            Ok((choose(db, &source, &content)?, batches))
        });
        let ((id, outcome, seen), batches) = prepared.await?;
        let Some(&(created_at, _)) = batches.first() else { return Ok(None) };
        let title = title.map(|title| catalog::tidy_title(&title)).and_then(Result::ok);
        let dir = self.dir.clone();
        self.write(move |db| {
            let old = find(db, &id)?;
            if outcome != Novelty::Unchanged {
                if old.as_ref().map(|old| &old.receipt.digest) != seen.as_ref() {
                    let fault =
                        Fault::new(Code::new("session_changed"), format!("Session {id} has just changed"));
                    return Err(fault.hint("Import the file again.").into());
                }
                let mut place = place;
                let mut title = title;
                let mut metadata_revision = 0;
                let _ownership = old.map(|old| own(&dir, old.number, &id)).transpose()?;
                if outcome == Novelty::Updated {
                    let old = catalog::find(db, &dir, &id)?;
                    place = old.place;
                    title = old.title.or(title);
                    metadata_revision = old.metadata_revision;
                    remove(db, &id)?;
                }
                let mut new = SessionRow::create(db, id.clone(), place, created_at)?;
                batches
                    .into_iter()
                    .try_for_each(|(_, batch)| batch.append(db, new.number, &mut new.receipt))?;
                db.execute(
                    "UPDATE sessions SET title = ?2, metadata_revision = ?3, copied = ?4, recency = updated_at \
                     WHERE number = ?1",
                    params![new.number, title, metadata_revision, new.receipt.revision],
                )?;
            }
            Ok(Some(Imported { session: catalog::find(db, &dir, &id)?, outcome }))
        })
        .await
    }
}

fn find(db: &Connection, id: &SessionId) -> Result<Option<SessionRow>, Error> {
    match SessionRow::find(db, id) {
        Err(Error::Refused(fault)) if fault.code == Code::SESSION_NOT_FOUND => Ok(None),
        found => found.map(Some),
    }
}

/// The id under which a conversation belongs, what is to be done there, and the digest of the session that
/// has the id now. Ids follow from the source's, so that the same conversation always meets itself.
fn choose(
    db: &Connection,
    source: &str,
    content: &Fingerprint,
) -> Result<(SessionId, Novelty, Option<Digest>), Error> {
    let derive = |from: &str| SessionId::new(text::head(Digest::of(from).as_str(), ID_LENGTH));
    let is_ours =
        source.len() == ID_LENGTH && source.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    // A file that names no source is known by its start.
    let start: String = content.talk.iter().take(2).map(Digest::as_str).collect();
    let source = if source.is_empty() { &start } else { source };
    let mut id = if is_ours { SessionId::new(source) } else { derive(source) };
    while let Some(stored) = find(db, &id)? {
        let mut line_maker = LineMaker::default();
        let mut is_untouched = stored.receipt.revision > 0;
        stored.replay(db, |entry: Entry| {
            is_untouched &=
                !matches!(&entry.event, Event::TurnStarted { setup, .. } if setup.model != IMPORTED);
            line_maker.add(entry.at, entry.event);
        })?;
        let old = Fingerprint::of(&line_maker.lines);
        if old.covers(content) {
            return Ok((id, Novelty::Unchanged, None));
        } else if is_untouched && content.covers(&old) {
            return Ok((id, Novelty::Updated, Some(stored.receipt.digest)));
        }
        id = derive(id.as_str());
    }
    Ok((id, Novelty::Created, None))
}
