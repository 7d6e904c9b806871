//! A session at a glance: one line for each event, or one for each turn.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::Serialize;
use tenon_types::{
    Call, CallId, Compaction, Event, Fault, Intent, SessionId, Status, TurnId, TurnResult, text,
};

use crate::catalog::rfc3339;
use crate::cursor::Pager;
use crate::log::SessionRow;
use crate::{Entry, Page, Store};

const SUMMARY_BYTES: usize = 160;
const PROMPT_BYTES: usize = 2000;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Moment {
    pub revision: u32,
    /// When the event was committed.
    #[serde(serialize_with = "rfc3339")]
    pub at: Timestamp,
    /// Of the request, call, check or turn that the event ends.
    pub duration_ms: Option<u64>,
    /// The event's type, such as `call_finished`.
    pub kind: &'static str,
    /// One line, without control sequences.
    pub summary: String,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Turn {
    pub id: TurnId,
    /// From 1.
    pub number: u32,
    #[serde(serialize_with = "rfc3339")]
    pub started_at: Timestamp,
    pub duration_ms: Option<u64>,
    pub model: String,
    /// Its start, on one line.
    pub prompt: String,
    /// `None` while it has not finished.
    pub result: Option<TurnResult>,
}

impl Store {
    pub async fn timeline(&self, id: &SessionId) -> Result<Vec<Moment>, Fault> {
        let mut timeline = TimelineBuilder::default();
        let add = move |moments: &mut Vec<_>, entry| moments.push(timeline.moment(&entry));
        Ok(self.fold_entries(id, add).await?.0)
    }

    /// A page of the timeline, with the time of the session's first event.
    pub async fn timeline_page(
        &self,
        id: &SessionId,
        limit: u8,
        cursor: Option<String>,
    ) -> Result<(Page<Moment>, Option<Timestamp>), Fault> {
        let listing = Pager::of(&format!("timeline {id}"));
        let moments = self.timeline(id).await?;
        let start = moments.first().map(|moment| moment.at);
        let moments = moments.into_iter().map(|it| ((it.at.as_microsecond(), it.revision.into()), it));
        let page = listing.page_after(cursor.as_deref(), limit, moments);
        Ok((page.map_err(|error| error.into_fault(&self.dir))?, start))
    }

    /// A session's turns, from the first.
    pub async fn history(
        &self,
        id: &SessionId,
        limit: u8,
        cursor: Option<String>,
    ) -> Result<Page<Turn>, Fault> {
        let id = id.clone();
        self.read(move |db, _| {
            let mut turns = Vec::new();
            SessionRow::find(db, &id)?.replay(db, |entry| add_turn(&mut turns, entry))?;
            let turns =
                turns.into_iter().map(|turn| ((turn.started_at.as_microsecond(), turn.number.into()), turn));
            Pager::of(&format!("history {id}")).page_after(cursor.as_deref(), limit, turns)
        })
        .await
    }
}

fn add_turn(turns: &mut Vec<Turn>, Entry { at, event, .. }: Entry) {
    match (event, turns.last_mut()) {
        (Event::TurnStarted { turn_id, prompt, setup, .. }, last) => {
            let number = last.map_or(1, |last| last.number + 1);
            let prompt = text::line(&prompt, PROMPT_BYTES);
            let model = setup.model;
            turns.push(Turn {
                id: turn_id,
                number,
                started_at: at,
                duration_ms: None,
                model,
                prompt,
                result: None,
            });
        }
        (Event::TurnFinished(result), Some(turn)) => {
            turn.duration_ms = milliseconds(turn.started_at, at);
            turn.result = Some(result);
        }
        _ => {}
    }
}

/// Words a session's events in order, and keeps what has begun in order to time it.
#[derive(Default)]
pub(crate) struct TimelineBuilder {
    turn: Option<Timestamp>,
    /// The model request or the check that is under way.
    wait: Option<Timestamp>,
    calls: HashMap<CallId, (String, Timestamp)>,
    subagents: HashMap<CallId, TimelineBuilder>,
}

impl TimelineBuilder {
    pub fn moment(&mut self, &Entry { revision, at, ref event }: &Entry) -> Moment {
        let (kind, began, summary) = self.describe(at, event);
        let duration_ms = began.and_then(|began| milliseconds(began, at));
        Moment { revision, at, duration_ms, kind, summary: line(&summary) }
    }

    /// The event's type, the start of what it ends, and its summary.
    fn describe(&mut self, at: Timestamp, event: &Event) -> (&'static str, Option<Timestamp>, String) {
        match event {
            Event::Subagent { call_id, event } => {
                let (kind, began, summary) =
                    self.subagents.entry(call_id.clone()).or_default().describe(at, event);
                let name = self.calls.get(call_id).map_or(Call::AGENT, |(name, _)| name);
                ("subagent", began, format!("{} › {kind} {summary}", text::line(name, 40)))
            }
            Event::TurnStarted { prompt, .. } => {
                self.turn = Some(at);
                ("turn_started", None, line(prompt))
            }
            Event::Material(material) => ("material", None, line(&material.source)),
            Event::Attached(attachment) => ("attached", None, line(&attachment.source)),
            Event::UserCalled(call) => {
                let name = name_of(call);
                self.calls.insert(call.id.clone(), (name.clone(), at));
                ("user_called", None, name)
            }
            Event::Steered(steer) => ("steered", None, line(&steer.text)),
            Event::Notice { text } => ("notice", None, line(text)),
            Event::ModelRequested { step } => {
                self.wait = Some(at);
                ("model_requested", None, format!("step {step}"))
            }
            Event::ModelReplied(reply) => {
                self.calls = reply.calls.iter().map(|call| (call.id.clone(), (name_of(call), at))).collect();
                let tools: Vec<_> = reply.calls.iter().map(|call| call.name.as_str()).collect();
                let calls = if tools.is_empty() { String::new() } else { format!("[{}]", tools.join(", ")) };
                ("model_replied", self.wait.take(), format!("{calls} {}", line(&reply.text)))
            }
            Event::CallStarted { call_id, intent, .. } => {
                let fallback = if *intent == Intent::Opaque { "a call" } else { "a file's change" };
                let (name, began) = self.calls.entry(call_id.clone()).or_insert((fallback.into(), at));
                *began = at;
                ("call_started", None, name.clone())
            }
            Event::CallFinished { call_id, result } => {
                let (name, began) = self.calls.remove(call_id).unzip();
                ("call_finished", began, outcome(name.as_deref().unwrap_or("a call"), result.error.as_ref()))
            }
            Event::CheckStarted { command } => {
                self.wait = Some(at);
                ("check_started", None, line(command))
            }
            Event::CheckFinished { command, error } => {
                ("check_finished", self.wait.take(), outcome(&text::line(command, 80), error.as_ref()))
            }
            Event::Bookmark(mark) => ("bookmark", None, line(&mark.origin)),
            Event::Compacted(Compaction::Summary { text, .. }) => ("compacted", None, line(text)),
            Event::Compacted(Compaction::DropOutput { .. }) => {
                ("compacted", None, "old output dropped".into())
            }
            Event::Compacted(Compaction::RetirePrompts { .. }) => {
                ("compacted", None, "old prompts left to the next summary".into())
            }
            Event::Compacted(Compaction::DropImages { .. }) => {
                ("compacted", None, "old images dropped".into())
            }
            Event::TurnFinished(result) => {
                let summary = match (&result.error, result.status) {
                    (Some(fault), _) => format!("stopped: {}", line(&fault.message)),
                    (None, Status::Completed) => "completed".into(),
                    (None, _) => "cancelled".into(),
                };
                ("turn_finished", self.turn.take(), summary)
            }
        }
    }
}

fn name_of(call: &Call) -> String {
    text::escaped(&text::line(&format!("{} {}", call.name, call.subject()), 80))
}

fn outcome(what: &str, error: Option<&Fault>) -> String {
    error.map_or_else(|| format!("{what}: ok"), |fault| format!("{what}: {}", line(&fault.message)))
}

fn line(words: &str) -> String {
    text::line(&text::plain(words), SUMMARY_BYTES)
}

fn milliseconds(from: Timestamp, to: Timestamp) -> Option<u64> {
    to.duration_since(from).as_millis().try_into().ok()
}
