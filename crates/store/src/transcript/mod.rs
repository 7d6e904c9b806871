//! A conversation outside the store: what was said and done, without the log's bookkeeping.

mod import;
mod jsonl;
mod mend;

use std::collections::HashMap;

use jiff::Timestamp;
use tenon_types::{Attachment, Call, CallId, Event, Fault, SessionId, Status, ToolResult, TurnId};

pub use self::import::{Imported, Novelty};
pub use self::jsonl::{Damage, Transcripts};
use crate::{Entry, Store};

#[derive(Clone, Debug, Default)]
pub struct Transcript {
    /// The session's id, where it comes from.
    pub source: String,
    pub title: Option<String>,
    pub lines: Vec<Line>,
}

#[derive(Clone, Debug)]
pub struct Line {
    pub turn: TurnId,
    pub at: Timestamp,
    pub said: Said,
}

#[derive(Clone, Debug)]
pub enum Said {
    /// A prompt, or input that joined its turn.
    User(String),
    Attached(Attachment),
    Notice(String),
    Assistant(String),
    Call(Call),
    /// A command of the user's own.
    UserCall(Call),
    Result {
        call_id: CallId,
        tool: String,
        result: ToolResult,
    },
    /// A line in the conversation of the subagent that this call started.
    Subagent {
        call_id: CallId,
        said: Box<Said>,
    },
    /// Why the turn ended early. It is for people, and JSON Lines leave it out.
    Stopped(String),
}

impl Store {
    pub async fn transcript(&self, id: &SessionId) -> Result<Transcript, Fault> {
        let add = |line_maker: &mut LineMaker, entry: Entry| line_maker.add(entry.at, entry.event);
        let (LineMaker { lines, .. }, _) = self.fold_entries(id, add).await?;
        Ok(Transcript { source: id.to_string(), title: self.session(id).await?.title, lines })
    }
}

/// Turns events into lines.
#[derive(Default)]
pub struct LineMaker {
    lines: Vec<Line>,
    turn: String,
    tools: HashMap<CallId, String>,
    subagents: HashMap<CallId, LineMaker>,
}

impl LineMaker {
    /// The lines of events that happen now, and follow those that it was given before.
    pub fn lines_of(&mut self, events: &[Event]) -> Vec<Line> {
        let at = Timestamp::now();
        events.iter().for_each(|event| self.add(at, event.clone()));
        std::mem::take(&mut self.lines)
    }

    fn add(&mut self, at: Timestamp, event: Event) {
        let said = match event {
            Event::TurnStarted { turn_id, prompt, .. } => {
                self.turn = turn_id.to_string();
                vec![Said::User(prompt)]
            }
            Event::Steered(steer) => vec![Said::User(steer.text)],
            Event::Attached(attachment) => vec![Said::Attached(attachment)],
            // Between turns, it is about the grants or the model of one invocation.
            Event::Notice { .. } if self.turn.is_empty() => return,
            Event::Notice { text } => vec![Said::Notice(text)],
            Event::UserCalled(call) => vec![Said::UserCall(call)],
            Event::ModelReplied(reply) => [Said::Assistant(reply.text)]
                .into_iter()
                .chain(reply.calls.into_iter().map(Said::Call))
                .collect(),
            Event::CallFinished { call_id, result } => {
                vec![Said::Result { tool: self.tools.remove(&call_id).unwrap_or_default(), call_id, result }]
            }
            Event::Subagent { call_id, event } => {
                let inner = self.subagents.entry(call_id.clone()).or_default();
                inner.add(at, *event);
                let wrap = |line: Line| Said::Subagent { call_id: call_id.clone(), said: line.said.into() };
                inner.lines.drain(..).map(wrap).collect()
            }
            Event::TurnFinished(result) => {
                let cancelled = (result.status == Status::Cancelled).then(|| "Cancelled".into());
                let why = result.error.map(|fault| fault.message).or(cancelled);
                let turn = TurnId::new(std::mem::take(&mut self.turn));
                return self.lines.extend(why.map(|why| Line { turn, at, said: Said::Stopped(why) }));
            }
            _ => return,
        };
        for said in said {
            match &said {
                Said::User(words) | Said::Assistant(words) if words.trim().is_empty() => continue,
                Said::Call(call) | Said::UserCall(call) => {
                    drop(self.tools.insert(call.id.clone(), call.name.clone()))
                }
                _ => {}
            }
            self.lines.push(Line { turn: TurnId::new(&self.turn), at, said });
        }
    }
}
