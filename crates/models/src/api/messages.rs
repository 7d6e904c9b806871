//! Anthropic's Messages API.

use serde_json::{Value, json};
use tenon_types::{Image, Message, ModelRequest, Object, Stop, ToolUse};

use super::parts::{RawCall, RawPart, RawReply, SentPart};
use super::{
    Activity, Decoder, InputPart, MessageRun, ModelApi, OnText, Recipient, list, names, present, text, tools,
};
use crate::{Effort, Endpoint};

/// For a model whose own limit is not known. The API demands one, and thinking counts against it.
const OUTPUT_TOKENS: u64 = 64_000;
const LEAST_THINKING_TOKENS: u64 = 1024;

pub(super) struct Messages;

impl ModelApi for Messages {
    fn head(&self, target: &Recipient<'_>, request: &ModelRequest<'_>) -> Value {
        let endpoint = target.endpoint;
        // Otherwise a long argument, such as a whole file, comes after minutes of silence.
        let eager = (endpoint.stream && endpoint.is_at("api.anthropic.com")).then_some(true);
        let tools = tools(request.tools, |name, description, schema| {
            present(json!({
                "name": name, "description": description, "input_schema": schema, "eager_input_streaming": eager,
            }))
        });
        let limit = target.output_limit().unwrap_or(OUTPUT_TOKENS);
        let (thinking, effort) = thinking(target, limit);
        // Vertex has the model in the URL, and the version in the body.
        let is_vertex =
            [":rawPredict", ":streamRawPredict"].iter().any(|end| endpoint.url.path().ends_with(end));
        let system = (!request.system.trim().is_empty()).then(|| {
            let mut block = text_block(request.system);
            mark_for_cache(target, &mut block);
            [block]
        });
        present(json!({
            "model": (!is_vertex).then_some(&endpoint.model),
            "anthropic_version": is_vertex.then_some("vertex-2023-10-16"),
            "stream": endpoint.stream,
            "max_tokens": limit,
            "temperature": endpoint.temperature,
            "thinking": thinking,
            "output_config": effort.map(|effort| json!({"effort": effort})),
            "tools": tools,
            "system": system,
            "messages": [],
        }))
    }

    fn items(&self, target: &Recipient<'_>, turn: MessageRun<'_>, is_recent: bool) -> Vec<Value> {
        let (role, mut blocks): (_, Vec<_>) = match turn {
            MessageRun::Reply(pieces) => ("assistant", pieces.into_iter().map(reply_block).collect()),
            MessageRun::Input(inputs) => ("user", inputs.into_iter().flat_map(input_blocks).collect()),
        };
        let Some(last) = blocks.last_mut() else { return Vec::new() };
        if is_recent && role == "user" {
            mark_for_cache(target, last);
        }
        vec![Value::from_iter([("role", Value::from(role)), ("content", blocks.into())])]
    }

    /// The last two user turns have a breakpoint. The newer one writes the cache. The older one reads what
    /// the last request wrote, which the server would look for only 20 blocks back.
    fn unsettled_turns(&self) -> usize {
        3
    }

    fn tail(&self, request: &ModelRequest<'_>) -> Vec<(&'static str, Value)> {
        let forbid = ("tool_choice", json!({"type": "none"}));
        let is_result = |message| matches!(message, &Message::Result { .. });
        match (request.tools, request.tool_use) {
            // Some servers refuse a history with calls unless a tool is defined.
            ([], _) if request.messages.iter().any(is_result) => {
                vec![("tools", json!([{"name": "unavailable", "input_schema": {"type": "object"}}])), forbid]
            }
            ([_, ..], ToolUse::Never) => vec![forbid],
            _ => Vec::new(),
        }
    }

    fn decoder(&self, endpoint: &Endpoint) -> Box<dyn Decoder> {
        Box::new(MessagesDecoder { has_notes: endpoint.writes_notes(), ..MessagesDecoder::default() })
    }
}

/// The field `thinking`, and the level for `output_config`.
fn thinking(target: &Recipient<'_>, limit: u64) -> (Option<Value>, Option<Effort>) {
    let endpoint = target.endpoint;
    // With this display, reasoning comes without its text, and only the notes have any.
    let adaptive =
        present(json!({"type": "adaptive", "display": target.asks_for_notes().then_some("updates")}));
    match endpoint.fitting_effort() {
        None => (target.asks_for_notes().then_some(adaptive), None),
        Some(Effort::None) if !target.quirks.always_thinks => (Some(json!({"type": "disabled"})), None),
        Some(effort) if endpoint.facts.thinks_by_budget == Some(true) => {
            // From 1,024 tokens for `minimal` to 32,768 for `max`, and room for the answer.
            let budget = ((LEAST_THINKING_TOKENS / 2) << (effort as u8)).min(limit / 2);
            let enabled = json!({"type": "enabled", "budget_tokens": budget});
            ((budget >= LEAST_THINKING_TOKENS).then_some(enabled), None)
        }
        Some(effort) => (Some(adaptive), Some(effort.max(Effort::Low))),
    }
}

fn mark_for_cache(target: &Recipient<'_>, block: &mut Value) {
    if let Some(control) = target.cache_control() {
        block["cache_control"] = control;
    }
}

fn text_block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn reply_block(piece: SentPart<'_>) -> Value {
    match piece {
        SentPart::Text(text, _) => text_block(text),
        SentPart::Call(call, _) => {
            let id = names::plain_id(&call.id);
            let name = names::tool(&call.name);
            json!({"type": "tool_use", "id": id, "name": name, "input": call.input})
        }
        SentPart::Opaque(block) => block.into(),
    }
}

fn input_blocks(input: InputPart<'_>) -> Vec<Value> {
    match input {
        InputPart::Text(text) => vec![text_block(text)],
        InputPart::Pictures(text, images) => with_images(text, images),
        InputPart::Result { id, text, images, failed } => {
            // A result that is marked as an error may hold only text.
            let is_error = (failed && images.is_empty()).then_some(true);
            let content =
                if images.is_empty() { Value::from(text) } else { with_images(&text, images).into() };
            let id = names::plain_id(id);
            vec![present(
                json!({"type": "tool_result", "tool_use_id": id, "content": content, "is_error": is_error}),
            )]
        }
    }
}

fn with_images(text: &str, images: &[Image]) -> Vec<Value> {
    let images = images.iter().map(|image| {
        let source = json!({"type": "base64", "media_type": image.media_type, "data": image.base64});
        json!({"type": "image", "source": source})
    });
    [text_block(text)].into_iter().chain(images).collect()
}

#[derive(Default)]
struct MessagesDecoder {
    /// With the index that each has in the stream: llama.cpp keeps several open at once.
    parts: Vec<(Option<u64>, RawPart)>,
    /// The text of a thinking block is a note for the user.
    has_notes: bool,
    has_text: bool,
    /// All of the reply but its parts.
    reply: RawReply,
}

impl Decoder for MessagesDecoder {
    fn event(&mut self, kind: &str, frame: &Value, on_text: &mut OnText<'_>) -> Result<Activity, Value> {
        let index = frame["index"].as_u64();
        Ok(match kind {
            "message_start" => {
                self.count(&frame["message"]["usage"]);
                Activity::Idle
            }
            "content_block_start" => {
                let block = &frame["content_block"];
                self.open(index, block, on_text);
                match text(&block["type"]) {
                    "thinking" => Activity::Thinking,
                    _ => Activity::Output(Activity::PART + block.to_string().len()),
                }
            }
            "content_block_delta" => Activity::grew(self.extend(index, &frame["delta"], on_text)),
            "message_delta" => {
                self.count(&frame["usage"]);
                self.end(&frame["delta"]);
                if self.reply.stop.is_some() { Activity::Finished } else { Activity::Idle }
            }
            "message_stop" => Activity::End,
            _ => Activity::Idle,
        })
    }

    fn whole(&mut self, body: &Value) -> Result<bool, Value> {
        list(&body["content"]).iter().for_each(|block| self.open(None, block, &mut |_| {}));
        self.end(body);
        self.reply.stop.get_or_insert_default();
        self.count(&body["usage"]);
        Ok(body["content"].is_array())
    }

    fn finish(self: Box<Self>, ended: bool) -> Option<RawReply> {
        let is_over = self.reply.stop.is_some() || (ended && !self.parts.is_empty());
        let parts = self.parts.into_iter().map(|(_, part)| part).collect();
        is_over.then_some(RawReply { parts, ..self.reply })
    }
}

impl MessagesDecoder {
    fn open(&mut self, index: Option<u64>, block: &Value, on_text: &mut OnText<'_>) {
        let part = match part(block) {
            RawPart::Opaque(fields) if self.has_notes && block["type"] == "thinking" => {
                let mut note = String::new();
                add_to_note(&mut note, text(&block["thinking"]), &mut self.has_text, on_text);
                RawPart::Note(note, fields)
            }
            part => part,
        };
        self.has_text |= !text(&block["text"]).is_empty();
        on_text(text(&block["text"]));
        self.parts.push((index, part));
    }

    fn end(&mut self, message: &Value) {
        self.reply.stop = stop(message).or(self.reply.stop);
        let details = &message["stop_details"];
        if details["type"] == "refusal" {
            let category = details["category"].as_str().map(|category| format!(" ({category})"));
            self.reply.refusal = format!("{}{}", text(&details["explanation"]), category.unwrap_or_default());
        }
    }

    /// Adds a delta to its block, and tells by how many bytes that grew.
    fn extend(&mut self, index: Option<u64>, delta: &Value, on_text: &mut OnText<'_>) -> usize {
        if delta["type"] == "text_delta" && self.parts.is_empty() {
            self.parts.push((index, RawPart::Text(String::new(), Object::new())));
        }
        let place = self.parts.iter().rposition(|(own, _)| *own == index);
        let Some((_, part)) =
            place.or(self.parts.len().checked_sub(1)).and_then(|place| self.parts.get_mut(place))
        else {
            return 0;
        };
        if let RawPart::Note(note, _) = part {
            add_to_note(note, text(&delta["thinking"]), &mut self.has_text, on_text);
        }
        let (field, kept) = match (text(&delta["type"]), part) {
            ("text_delta", RawPart::Text(kept, _)) => {
                self.has_text |= !text(&delta["text"]).is_empty();
                on_text(text(&delta["text"]));
                ("text", kept)
            }
            ("input_json_delta", RawPart::Call(call)) => ("partial_json", &mut call.arguments),
            (
                kind @ ("thinking_delta" | "signature_delta"),
                RawPart::Opaque(block) | RawPart::Note(_, block),
            ) => {
                let field = kind.trim_end_matches("_delta");
                let Value::String(kept) = block.entry(field).or_insert(json!("")) else { return 0 };
                (field, kept)
            }
            _ => return 0,
        };
        kept.push_str(text(&delta[field]));
        text(&delta[field]).len()
    }

    /// Later figures are totals, and replace earlier ones.
    fn count(&mut self, usage: &Value) {
        let RawReply { usage: counts, hour_cache_tokens, searches, .. } = &mut self.reply;
        let for_an_hour = &usage["cache_creation"]["ephemeral_1h_input_tokens"];
        *hour_cache_tokens = for_an_hour.as_u64().unwrap_or(*hour_cache_tokens);
        *searches = usage["server_tool_use"]["web_search_requests"].as_u64().unwrap_or(*searches);
        let fields = [
            ("input_tokens", &mut counts.input_tokens),
            ("cache_read_input_tokens", &mut counts.cache_read_tokens),
            ("cache_creation_input_tokens", &mut counts.cache_write_tokens),
            ("output_tokens", &mut counts.output_tokens),
        ];
        for (name, count) in fields {
            *count = usage[name].as_u64().or(*count);
        }
    }
}

/// A note that follows other text starts a paragraph.
fn add_to_note(note: &mut String, more: &str, has_text: &mut bool, on_text: &mut OnText<'_>) {
    if more.is_empty() {
        return;
    }
    let known = note.len();
    if std::mem::replace(has_text, true) && note.is_empty() {
        note.push_str("\n\n");
    }
    note.push_str(more);
    on_text(&note[known..]);
}

fn part(block: &Value) -> RawPart {
    match text(&block["type"]) {
        "text" => RawPart::Text(text(&block["text"]).into(), Object::new()),
        "tool_use" => {
            let id = text(&block["id"]).into();
            let name = text(&block["name"]).into();
            let mut call = RawCall { id, name, ..RawCall::default() };
            // A streamed call starts with `{}`, which its deltas replace.
            if block["input"] != json!({}) {
                call.push_arguments(&block["input"]);
            }
            RawPart::Call(call)
        }
        _ => RawPart::Opaque(block.as_object().cloned().unwrap_or_default()),
    }
}

fn stop(message: &Value) -> Option<Stop> {
    Some(match message["stop_reason"].as_str()? {
        "max_tokens" | "model_context_window_exceeded" => Stop::Length,
        "refusal" => Stop::Refused,
        _ => Stop::Complete,
    })
}

#[test]
fn vertex_gets_the_version_in_the_body_and_no_model() -> Result<(), url::ParseError> {
    let url = "https://llm.example/v1/models/claude:streamRawPredict".parse()?;
    let endpoint = &Endpoint::new(crate::Adapter::Messages, url, "claude");
    let target =
        Recipient { endpoint, origin: "", quirks: Default::default(), omissions: Default::default() };
    let request = ModelRequest { system: "", tools: &[], tool_use: ToolUse::Auto, messages: &[], epoch: 0 };
    let head = Messages.head(&target, &request);
    assert!(head["anthropic_version"] == "vertex-2023-10-16" && head.get("model").is_none());
    Ok(())
}
