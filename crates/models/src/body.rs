//! The body of a request, which grows with the history and is not encoded anew at each step.

use bytes::Bytes;
use serde_json::Value;
use tenon_types::{Message, ModelRequest};

use crate::api::{MessageRun, ModelApi, Recipient};
use crate::quirks::{Omissions, Quirks};

/// A body is laid out as: the settings, system prompt and tools; the turns that have settled; the last
/// few turns, which may still grow or hold a cache breakpoint; and the fields that vary by request.
#[derive(Default)]
pub(crate) struct RequestBody {
    last: Bytes,
    /// What `last` was encoded for.
    key: Option<(u64, Quirks, Omissions)>,
    settled_bytes: usize,
    settled_messages: usize,
}

impl RequestBody {
    pub fn encode(
        &mut self,
        dialect: &dyn ModelApi,
        target: &Recipient<'_>,
        request: &ModelRequest<'_>,
    ) -> Bytes {
        // This takes the buffer back without a copy, as the HTTP client has let go of it.
        let mut out = Vec::from(std::mem::take(&mut self.last));
        let key = Some((request.epoch, target.quirks, target.omissions));
        if self.key == key && self.settled_messages <= request.messages.len() {
            out.truncate(self.settled_bytes);
        } else {
            out.clear();
            // The history is the last field, so that taking off `]}` leaves it open.
            write(&mut out, &dialect.head(target, request));
            out.truncate(out.len().saturating_sub(2));
            self.key = key;
            self.settled_bytes = out.len();
            self.settled_messages = 0;
        }
        let is_input = |message: &Message| !matches!(message, Message::Assistant(_));
        let mut position = self.settled_messages;
        let turns: Vec<_> =
            request.messages[position..].chunk_by(|a, b| is_input(a) && is_input(b)).collect();
        for (index, messages) in turns.iter().enumerate() {
            let is_recent = turns.len() - index <= dialect.unsettled_turns();
            for item in dialect.items(target, MessageRun::new(target, messages, position), is_recent) {
                if out.last() != Some(&b'[') {
                    out.push(b',');
                }
                write(&mut out, &item);
            }
            position += messages.len();
            if !is_recent {
                self.settled_bytes = out.len();
                self.settled_messages = position;
            }
        }
        out.push(b']');
        for (name, value) in dialect.tail(request) {
            out.extend_from_slice(format!(",\"{name}\":{value}").as_bytes());
        }
        out.push(b'}');
        self.last = out.into();
        self.last.clone()
    }
}

fn write(out: &mut Vec<u8>, value: &Value) {
    // Neither a `Value` nor a `Vec` can make it fail.
    let _ = serde_json::to_writer(out, value);
}
