//! Replies in the Chat Completions API, whose servers each stream them a little differently.

use serde_json::{Value, json};
use tenon_types::{Object, Stop, Usage};

use super::parts::{RawCall, RawPart, RawReply};
use super::{Activity, Decoder, OnText, list, openai_usage, text};

/// The fields of a message or call that are understood, or that only describe the stream.
const NOT_OPAQUE: &[&str] = &[
    "annotations",
    "audio",
    "channel",
    "content",
    "function",
    "function_call",
    "id",
    "index",
    "refusal",
    "role",
    "token_id",
    "tool_calls",
    "type",
];

#[derive(Default)]
pub(super) struct ChatDecoder {
    text: String,
    /// With the index that each has in the stream.
    calls: Vec<(Option<u64>, RawCall)>,
    opaque: Object,
    has_choice: bool,
    refusal: String,
    stop: Option<Stop>,
    usage: Usage,
}

impl Decoder for ChatDecoder {
    fn event(&mut self, _: &str, frame: &Value, on_text: &mut OnText<'_>) -> Result<Activity, Value> {
        let choice = &frame["choices"][0];
        let delta = choice.get("delta").unwrap_or(&choice["message"]);
        let known = self.text.len();
        let mut grown = self.message(delta);
        on_text(&self.text[known..]);
        for part in list(&delta["tool_calls"]) {
            let place = self.place_of(part);
            grown += self.extend_call(place, part);
        }
        self.ending(frame)?;
        Ok(if text(&choice["finish_reason"]).is_empty() { Activity::grew(grown) } else { Activity::Finished })
    }

    fn whole(&mut self, body: &Value) -> Result<bool, Value> {
        let message = &body["choices"][0]["message"];
        self.message(message);
        for call in list(&message["tool_calls"]) {
            self.extend_call(None, call);
        }
        self.ending(body)?;
        self.stop.get_or_insert_default();
        Ok(self.has_choice)
    }

    fn finish(self: Box<Self>, ended: bool) -> Option<RawReply> {
        let is_over = self.has_choice && (ended || self.stop.is_some());
        let mut parts = vec![RawPart::Opaque(self.opaque), RawPart::Text(self.text, Object::new())];
        let calls = self.calls.into_iter().map(|(_, call)| call);
        parts.extend(calls.filter(|call| *call != RawCall::default()).map(RawPart::Call));
        let stop = if self.refusal.is_empty() { self.stop } else { Some(Stop::Refused) };
        is_over.then_some(RawReply {
            parts,
            stop,
            refusal: self.refusal,
            usage: self.usage,
            ..RawReply::default()
        })
    }
}

impl ChatDecoder {
    /// Adds a message or a delta, but for its calls, and tells by how many bytes the reply grew.
    fn message(&mut self, message: &Value) -> usize {
        let known = self.text.len();
        let refusal = text(&message["refusal"]);
        self.refusal.push_str(refusal);
        self.text.extend([text(&message["content"]), refusal]);
        self.text.extend(list(&message["content"]).iter().map(|part| text(&part["text"])));
        // Mistral streams thought among the parts of the content.
        let thoughts = list(&message["content"]).iter().flat_map(|part| list(&part["thinking"]));
        let thought: usize = thoughts.map(|part| text(&part["text"]).len()).sum();
        self.text.len() - known + thought + merge_opaque(&mut self.opaque, message)
    }

    fn ending(&mut self, frame: &Value) -> Result<(), Value> {
        let choice = &frame["choices"][0];
        self.has_choice |= choice.is_object();
        if let Some(usage) =
            [&frame["usage"], &frame["x_groq"]["usage"]].into_iter().find(|it| it.is_object())
        {
            self.usage = openai_usage(usage, "prompt_tokens", "completion_tokens");
        }
        if choice["error"].is_object() {
            return Err(choice["error"].clone());
        }
        self.stop = match text(&choice["finish_reason"]) {
            "" => self.stop,
            "length" | "max_tokens" | "model_length" => Some(Stop::Length),
            reason if reason.starts_with("content_filter") => Some(Stop::Refused),
            reason
                if ["error", "abort", "insufficient_", "MALFORMED"]
                    .iter()
                    .any(|word| reason.contains(word)) =>
            {
                return Err(json!({"message": format!("the reply ended with the reason {reason:?}")}));
            }
            _ => self.stop.or(Some(Stop::Complete)),
        };
        Ok(())
    }

    /// Which call a delta continues, if any. Servers leave out indexes and ids, or give all calls the same.
    fn place_of(&self, part: &Value) -> Option<usize> {
        let index = part["index"].as_u64();
        let id = text(&part["id"]);
        let name = text(&part["function"]["name"]);
        let arguments = &part["function"]["arguments"];
        let place = self.calls.iter().rposition(|(own_index, call)| match (index, own_index) {
            (Some(index), Some(own)) => index == *own,
            (Some(_), None) => name.is_empty() && (id.is_empty() || id == call.id),
            (None, _) => id.is_empty() || id == call.id,
        })?;
        let call = &self.calls[place].1;
        let has_new_id = !id.is_empty() && !call.id.is_empty() && id != call.id;
        let opens = if name.is_empty() {
            // A few servers make up an id for every delta.
            has_new_id && (text(arguments).is_empty() || call.has_whole_arguments())
        } else if has_new_id {
            true
        } else if name != call.name && !call.name.is_empty() {
            index.is_none() || !call.arguments.is_empty()
        } else {
            let starts = arguments.is_object() || text(arguments).trim_start().starts_with('{');
            (starts || (index.is_none() && text(arguments).is_empty())) && call.has_whole_arguments()
        };
        (!opens).then_some(place)
    }

    fn extend_call(&mut self, place: Option<usize>, part: &Value) -> usize {
        if place.is_none() {
            self.calls.push((part["index"].as_u64(), RawCall::default()));
        }
        let last = self.calls.len() - 1;
        let call = &mut self.calls[place.unwrap_or(last)].1;
        let size = |call: &RawCall| call.id.len() + call.name.len() + call.arguments.len();
        let known = size(call);
        let name = text(&part["function"]["name"]);
        if call.id.is_empty() {
            call.id = text(&part["id"]).into();
        }
        if call.name != name {
            call.name.push_str(name);
        }
        call.push_arguments(&part["function"]["arguments"]);
        size(call) - known
            + merge_opaque(&mut call.extra, part)
            + if place.is_none() { Activity::PART } else { 0 }
    }
}

/// Adds the fields of a delta that Tenon does not know, and tells by how many bytes they grew.
fn merge_opaque(kept: &mut Object, delta: &Value) -> usize {
    let fields = delta.as_object().into_iter().flatten();
    let opaque = fields.filter(|(name, value)| !NOT_OPAQUE.contains(&name.as_str()) && !value.is_null());
    opaque.map(|(name, value)| merge_field(kept, name, value)).sum()
}

fn merge_field(kept: &mut Object, name: &str, value: &Value) -> usize {
    let is_prose = matches!(
        name,
        "reasoning" | "reasoning_content" | "reasoning_text" | "thinking" | "text" | "summary"
    );
    match (kept.get_mut(name), value) {
        // A label is repeated in every delta, but prose may well repeat a word.
        (Some(old), new) if new.is_null() || (old == new && !is_prose && !new.is_array()) => 0,
        (Some(Value::String(old)), Value::String(new)) => {
            old.push_str(new);
            new.len()
        }
        (Some(Value::Object(old)), Value::Object(new)) => {
            new.iter().map(|(name, value)| merge_field(old, name, value)).sum()
        }
        (Some(Value::Array(old)), Value::Array(new)) => new.iter().map(|entry| merge_entry(old, entry)).sum(),
        (_, new) => {
            kept.insert(name.into(), new.clone());
            if new == "" { 0 } else { name.len() + new.to_string().len() }
        }
    }
}

/// OpenRouter streams one block of `reasoning_details` as many entries, and takes it back only whole.
fn merge_entry(entries: &mut Vec<Value>, entry: &Value) -> usize {
    let continues = |last: &&mut Value| {
        let agrees = |field| last[field] == entry[field] || last[field].is_null() || entry[field].is_null();
        matches!(text(&entry["type"]), "reasoning.text" | "reasoning.summary")
            && ["type", "index", "id", "format"].into_iter().all(agrees)
            && (text(&last["signature"]).is_empty() || text(&entry["text"]).is_empty())
    };
    if let (Some(Value::Object(last)), Value::Object(fields)) = (entries.last_mut().filter(continues), entry)
    {
        return fields.iter().map(|(name, value)| merge_field(last, name, value)).sum();
    }
    entries.push(entry.clone());
    entry.to_string().len()
}
