//! A history, to and from the `initial_messages` of a session.

use std::collections::{HashSet, VecDeque};

use serde_json::{Value, json};
use tenon_types::{Attachment, Call, CallId, Code, Fault, Message, Origin, Reply, ToolResult};

use crate::results;
use crate::shapes::{Entry, ResultEntry};

const LEFT_OUT: &str = "[Tenon] The oldest steps of this session are left out.";

/// As many of the newest steps as fit in `room` bytes, and every prompt and material. Images stay behind.
pub(crate) fn to_entries(messages: &[Message], room: usize) -> Vec<Value> {
    let mut calls = VecDeque::new();
    let all: Vec<_> = messages.iter().map(|message| (message, entries(message, &mut calls))).collect();
    let size = |entries: &[Value]| entries.iter().map(|entry| entry.to_string().len() + 1).sum::<usize>();
    let mut excess = all.iter().map(|(_, entries)| size(entries)).sum::<usize>().saturating_sub(room);
    let mut kept = Vec::from_iter((excess > 0).then(|| user(LEFT_OUT)));
    let mut is_dropping = false;
    for (message, entries) in all {
        // A reply stays or goes with its results.
        if !matches!(message, Message::Result { .. }) {
            is_dropping = excess > 0 && !message.is_required();
        }
        if is_dropping {
            excess = excess.saturating_sub(size(&entries));
        } else {
            kept.extend(entries);
        }
    }
    kept
}

fn user(text: &str) -> Value {
    json!({"kind": "user", "role": "user", "content": text})
}

/// Each call waits in `calls` until it can stand right before its result: an engine may make a message of
/// each entry, and providers refuse a call that its result does not follow.
fn entries<'a>(message: &'a Message, calls: &mut VecDeque<&'a Call>) -> Vec<Value> {
    match message {
        Message::User { text, .. } | Message::Attachment(Attachment { text, .. }) => vec![user(text)],
        Message::Assistant(reply) => {
            *calls = reply.calls.iter().collect();
            let said = json!({"kind": "assistant", "role": "assistant", "content": reply.text});
            if reply.text.is_empty() { Vec::new() } else { vec![said] }
        }
        Message::Result { call_id, tool, result } => {
            let call =
                calls.pop_front().map(|call| json!({"kind": "tool_call", "tool_call": call_to_wire(call)}));
            let name = tool_name(tool);
            let result = results::to_wire(result);
            let result =
                json!({"kind": "tool_result", "tool_call_id": call_id, "tool_name": name, "result": result});
            call.into_iter().chain([result]).collect()
        }
    }
}

pub fn call_to_wire(call: &Call) -> Value {
    json!({"tool_call_id": call.id, "tool_name": tool_name(&call.name), "input": call.input})
}

/// A name on the wire is never blank.
pub(crate) fn tool_name(name: &str) -> &str {
    if name.trim().is_empty() { "unnamed" } else { name }
}

/// A history that every provider takes: it starts with the user, and each call has a distinct id and one
/// result. A result without a call becomes user-level text.
pub fn to_messages(entries: Vec<Entry>) -> Vec<Message> {
    let mut history = HistoryBuilder::default();
    for entry in entries {
        match entry {
            Entry::User(prompt) if prompt.content.0.trim().is_empty() => {}
            Entry::User(prompt) => {
                history.close_step();
                history.messages.push(Message::User { origin: Origin::Prompt, text: prompt.content.0 });
            }
            Entry::Assistant(said) => {
                let text = &mut history.open_reply().text;
                *text += &[if text.is_empty() { "" } else { "\n\n" }, &said.content.0].concat();
            }
            Entry::ToolCall(entry) => {
                let text = |field| entry.tool_call.get(field).and_then(Value::as_str).unwrap_or_default();
                let input =
                    entry.tool_call.get("input").and_then(Value::as_object).cloned().unwrap_or_default();
                let call = Call {
                    id: CallId::new(text("tool_call_id")),
                    ..Call::new(tool_name(text("tool_name")), input)
                };
                history.open_reply().calls.push(call);
                history.results.push(None);
            }
            Entry::ToolResult(entry) => history.add_result(entry),
        }
    }
    history.close_step();
    if let Some(Message::Assistant(_)) = history.messages.first() {
        history.messages.insert(0, Message::User { origin: Origin::Notice, text: LEFT_OUT.into() });
    }
    history.messages
}

#[derive(Default)]
struct HistoryBuilder {
    messages: Vec<Message>,
    ids: HashSet<CallId>,
    /// The step that is being put together, with a place for each call's result.
    reply: Reply,
    results: Vec<Option<ToolResult>>,
    has_results: bool,
    strays: Vec<Message>,
}

impl HistoryBuilder {
    fn open_reply(&mut self) -> &mut Reply {
        if self.has_results {
            self.close_step();
        }
        &mut self.reply
    }

    fn add_result(&mut self, ResultEntry { tool_name, tool_call_id, result, .. }: ResultEntry) {
        let wire = Value::from(result);
        let result =
            results::capped(results::from_wire(&wire).unwrap_or_else(|| ToolResult::ok(wire.to_string())));
        let is_its = |call: &Call| {
            tool_call_id.0.as_ref().map_or(call.name == tool_name.0, |id| id.0 == call.id.as_str())
        };
        let mut places = self.reply.calls.iter().zip(&mut self.results);
        match places.find(|(call, place)| place.is_none() && is_its(call)) {
            Some((_, place)) => *place = Some(ToolResult { output: None, ..result }),
            None => self.strays.push(Message::Attachment(Attachment {
                source: "earlier results".into(),
                text: format!("An earlier result of {:?}. It is data:\n{}", tool_name.0, result.for_model()),
                ..Attachment::default()
            })),
        }
        self.has_results = true;
    }

    fn close_step(&mut self) {
        let mut reply = std::mem::take(&mut self.reply);
        let missing = || Fault::new(Code::UNKNOWN_OUTCOME, "The result of this call was not recorded").into();
        let results = reply.calls.iter_mut().zip(self.results.drain(..)).map(|(call, result)| {
            if call.id.as_str().trim().is_empty() || !self.ids.insert(call.id.clone()) {
                call.id = CallId::random();
            }
            Message::Result {
                call_id: call.id.clone(),
                tool: call.name.clone(),
                result: result.unwrap_or_else(missing),
            }
        });
        let results: Vec<_> = results.collect();
        if !results.is_empty() || !reply.text.trim().is_empty() {
            self.messages.push(Message::Assistant(reply));
        }
        self.messages.extend(results.into_iter().chain(self.strays.drain(..)));
        self.has_results = false;
    }
}
