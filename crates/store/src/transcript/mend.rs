//! Making a log of a transcript's lines, whichever are missing: each turn has a prompt and an end, and
//! each call a result. Nothing in it grants anything, vouches for a file or waits to be run.

use std::collections::{HashMap, HashSet, VecDeque};

use jiff::Timestamp;
use tenon_types::{
    Call, CallId, Code, Event, Fault, Grants, Object, Reply, Setup, Status, Steer, ToolResult, TurnId,
    TurnResult, Usage, Window,
};

use super::{Line, Said};
use crate::IMPORTED;

pub(super) const NO_PROMPT: &str = "[The imported transcript lacks this turn's prompt.]";
pub(super) const NO_RESULT: &str =
    "The imported transcript lacks this call's result, so its outcome is unknown";
/// Until a model of its own takes a turn, the session is measured against the usual window.
const WINDOW: Window = Window::Tokens(128_000);

pub(super) fn events(lines: Vec<Line>) -> Vec<(Timestamp, Event)> {
    let mut log = LogBuilder::default();
    let mut turns: Vec<Vec<Line>> = Vec::new();
    for line in lines.into_iter().filter_map(|line| log.set_aside(line)) {
        let goes_on = |turn: &&mut Vec<Line>| match line.turn.as_str() {
            "" => !matches!(line.said, Said::User(_)),
            _ => turn[0].turn == line.turn,
        };
        match &line.said {
            Said::User(words) | Said::Notice(words) | Said::Assistant(words) if words.trim().is_empty() => {}
            Said::Attached(attachment) if attachment.text.trim().is_empty() => {}
            _ => match turns.last_mut().filter(goes_on) {
                Some(turn) => turn.push(line),
                None => turns.push(vec![line]),
            },
        }
    }
    turns.into_iter().for_each(|turn| log.turn(turn));
    log.events
}

#[derive(Default)]
struct LogBuilder {
    events: Vec<(Timestamp, Event)>,
    /// Of turns and calls.
    ids: HashSet<String>,
    now: Timestamp,
    /// The reply that is being put together, and the results of its calls.
    reply: Reply,
    results: Vec<(Timestamp, ToolResult)>,
    steps: u32,
    /// The lines of the subagent of each call with this id, in order.
    subagents: HashMap<CallId, VecDeque<Vec<Line>>>,
    /// The events of the subagents of the reply's calls.
    subagent_events: Vec<(Timestamp, Event)>,
}

impl LogBuilder {
    /// Keeps a subagent's line for its call, and gives any other back.
    fn set_aside(&mut self, line: Line) -> Option<Line> {
        match line.said {
            Said::Subagent { call_id, said } => {
                // However often it was interrupted, it had one turn.
                let line = Line { turn: TurnId::new(IMPORTED), at: line.at, said: *said };
                self.subagents.get_mut(&call_id)?.back_mut()?.push(line);
                return None;
            }
            Said::Call(ref call) if call.name == Call::AGENT => {
                self.subagents.entry(call.id.clone()).or_default().push_back(Vec::new());
            }
            _ => {}
        }
        Some(line)
    }

    /// The id itself, if it is new here and of a form that is safe everywhere.
    fn unique(&mut self, id: &str) -> Option<String> {
        let is_plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        (is_plain && (1..=64).contains(&id.len()) && self.ids.insert(id.into())).then(|| id.into())
    }

    fn push(&mut self, at: Timestamp, event: Event) {
        self.now = self.now.max(at);
        self.events.push((self.now, event));
    }

    fn turn(&mut self, lines: Vec<Line>) {
        let turn_id = self.unique(lines[0].turn.as_str()).map_or_else(TurnId::random, TurnId::new);
        let mut at = lines[0].at;
        let mut steps = pair(lines).into_iter().peekable();
        let prompt = match steps.next_if(|(line, _)| matches!(line.said, Said::User(_))) {
            Some((Line { said: Said::User(prompt), .. }, _)) => prompt,
            _ => NO_PROMPT.into(),
        };
        let setup = Setup {
            model: IMPORTED.into(),
            grants: Grants::new(),
            window: WINDOW,
            system_bytes: 0,
            tool_bytes: 0,
        };
        self.push(at, Event::TurnStarted { turn_id, prompt, setup });
        // Such a turn holds nothing else, and a call of the user's in any other is taken as the model's.
        let is_users_turn =
            matches!(steps.peek(), Some((Line { said: Said::UserCall(_), .. }, _))) && steps.len() == 1;
        for (line, result) in steps {
            let mut result =
                result.unwrap_or_else(|| (line.at, Fault::new(Code::UNKNOWN_OUTCOME, NO_RESULT).into()));
            // No imported subagent goes on.
            if let Some(fault) = result.1.error.as_mut().filter(|it| it.code == Code::SUBAGENT_INTERRUPTED) {
                fault.code = Code::INTERRUPTED;
            }
            let input = match line.said {
                Said::UserCall(call) if is_users_turn => {
                    let call = self.named(call);
                    self.push(line.at, Event::UserCalled(call.clone()));
                    self.push(result.0, Event::CallFinished { call_id: call.id, result: result.1 });
                    continue;
                }
                Said::Call(call) | Said::UserCall(call) => {
                    let inner = self.subagents.get_mut(&call.id).filter(|_| call.name == Call::AGENT);
                    let inner = inner.and_then(VecDeque::pop_front).map(events).unwrap_or_default();
                    let call = self.named(call);
                    let wrap =
                        |event: Event| Event::Subagent { call_id: call.id.clone(), event: event.into() };
                    self.subagent_events.extend(inner.into_iter().map(|(at, event)| (at, wrap(event))));
                    self.reply.calls.push(call);
                    self.results.push(result);
                    at = line.at;
                    continue;
                }
                Said::Assistant(words) => {
                    if !self.reply.calls.is_empty() {
                        self.end_reply(at);
                    }
                    let joint = if self.reply.text.is_empty() { "" } else { "\n\n" };
                    self.reply.text.extend([joint, &words]);
                    at = line.at;
                    continue;
                }
                Said::User(text) => Some(Event::Steered(Steer::new(IMPORTED, text))),
                Said::Notice(text) => Some(Event::Notice { text }),
                Said::Attached(attachment) => Some(Event::Attached(attachment)),
                Said::Result { .. } | Said::Stopped(_) | Said::Subagent { .. } => None,
            };
            self.end_reply(at);
            input.into_iter().for_each(|event| self.push(line.at, event));
        }
        let is_answered = self.reply.calls.is_empty() && !self.reply.text.is_empty();
        let text = if is_answered { self.reply.text.clone() } else { String::new() };
        self.end_reply(at);
        let (status, error) = match is_answered || is_users_turn {
            true => (Status::Completed, None),
            false => (
                Status::Failed,
                Some(Fault::new(Code::INTERRUPTED, "The imported turn ends without an answer")),
            ),
        };
        let steps = std::mem::take(&mut self.steps);
        let result =
            TurnResult { status, text, steps, changed_files: Vec::new(), usage: Usage::default(), error };
        self.push(at, Event::TurnFinished(result));
    }

    fn named(&mut self, call: Call) -> Call {
        Call { id: self.unique(call.id.as_str()).map_or_else(CallId::random, CallId::new), ..call }
    }

    fn end_reply(&mut self, at: Timestamp) {
        let reply = std::mem::take(&mut self.reply);
        if reply != Reply::default() {
            let ids: Vec<_> = reply.calls.iter().map(|call| call.id.clone()).collect();
            self.steps += 1;
            self.push(at, Event::ModelReplied(reply));
            for (at, event) in std::mem::take(&mut self.subagent_events) {
                self.push(at, event);
            }
            for (call_id, (at, result)) in ids.into_iter().zip(std::mem::take(&mut self.results)) {
                self.push(at, Event::CallFinished { call_id, result });
            }
        }
    }
}

type LineWithResult = (Line, Option<(Timestamp, ToolResult)>);

/// Moves each result to its call, and gives one without a call a call without arguments. Where a model's
/// result stood, an empty one stays to mark the end of a reply.
fn pair(lines: Vec<Line>) -> Vec<LineWithResult> {
    let mut steps = Vec::<LineWithResult>::new();
    let mut waiting = HashMap::<CallId, VecDeque<usize>>::new();
    for mut line in lines {
        match &mut line.said {
            Said::Call(call) | Said::UserCall(call) => {
                waiting.entry(call.id.clone()).or_default().push_back(steps.len())
            }
            Said::Result { call_id, tool, result } => {
                let index = waiting.get_mut(call_id).and_then(VecDeque::pop_front).unwrap_or_else(|| {
                    let call = Call { id: call_id.clone(), ..Call::new(tool.as_str(), Object::new()) };
                    steps.push((Line { turn: line.turn.clone(), at: line.at, said: Said::Call(call) }, None));
                    steps.len() - 1
                });
                steps[index].1 = Some((line.at, std::mem::take(result)));
                if matches!(steps[index].0.said, Said::UserCall(_)) {
                    continue;
                }
            }
            _ => {}
        }
        steps.push((line, None));
    }
    steps
}
