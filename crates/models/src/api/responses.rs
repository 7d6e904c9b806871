//! OpenAI's Responses API, used without state on the server.

use serde_json::{Value, json};
use tenon_types::{Digest, Image, ModelRequest, Object, Stop, Usage};

use super::parts::{RawCall, RawPart, RawReply, SentPart, arguments, with_extra};
use super::{
    Activity, Decoder, InputPart, MessageRun, ModelApi, OnText, Recipient, data_url, list, names,
    openai_usage, present, text, tools,
};
use crate::{Endpoint, Vendor};

pub(super) struct Responses;

impl ModelApi for Responses {
    fn head(&self, target: &Recipient<'_>, request: &ModelRequest<'_>) -> Value {
        let Recipient { endpoint, quirks, .. } = target;
        // Left to itself, OpenAI makes a schema strict, and so every field required.
        let tools = tools(
            request.tools,
            |name, description, schema| json!({"type": "function", "name": name, "description": description, "parameters": schema, "strict": false}),
        );
        present(json!({
            "model": endpoint.model,
            "stream": endpoint.stream,
            "store": false,
            "include": (!quirks.no_encrypted_reasoning).then_some(["reasoning.encrypted_content"]),
            "max_output_tokens": target.output_limit(),
            "temperature": endpoint.temperature,
            "reasoning": endpoint.fitting_effort().map(|effort| json!({"effort": effort})),
            // Routes the requests of one project to the machine that has their prefix.
            "prompt_cache_key": (endpoint.vendor == Some(Vendor::OpenAi)).then(|| Digest::of(request.system)),
            "instructions": Some(request.system).filter(|system| !system.trim().is_empty()),
            "tools": tools,
            "input": [],
        }))
    }

    fn items(&self, _: &Recipient<'_>, turn: MessageRun<'_>, _: bool) -> Vec<Value> {
        match turn {
            MessageRun::Reply(pieces) => pieces.into_iter().map(output_item).collect(),
            MessageRun::Input(inputs) => inputs.into_iter().map(input_item).collect(),
        }
    }

    fn decoder(&self, endpoint: &Endpoint) -> Box<dyn Decoder> {
        Box::new(ResponsesDecoder { limit: endpoint.max_output_tokens, ..ResponsesDecoder::default() })
    }
}

fn output_item(piece: SentPart<'_>) -> Value {
    match piece {
        SentPart::Text(text, extra) => {
            let content = json!([{"type": "output_text", "text": text, "annotations": []}]);
            with_extra(json!({"type": "message", "role": "assistant", "content": content}), extra)
        }
        SentPart::Call(call, extra) => {
            let id = names::plain_id(&call.id);
            let name = names::tool(&call.name);
            with_extra(
                json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments(call)}),
                extra,
            )
        }
        SentPart::Opaque(item) => item.into(),
    }
}

fn input_item(input: InputPart<'_>) -> Value {
    match input {
        InputPart::Text(text) => json!({"role": "user", "content": text}),
        InputPart::Pictures(text, images) => json!({"role": "user", "content": content(text, images)}),
        InputPart::Result { id, text, images, .. } => {
            json!({"type": "function_call_output", "call_id": names::plain_id(id), "output": content(&text, images)})
        }
    }
}

fn content(text: &str, images: &[Image]) -> Value {
    if images.is_empty() {
        return text.into();
    }
    let images = images
        .iter()
        .map(|image| json!({"type": "input_image", "image_url": data_url(image), "detail": "auto"}));
    [json!({"type": "input_text", "text": text})].into_iter().chain(images).collect()
}

/// A reply is built from whole items, and deltas only show its progress: llama.cpp does not say which
/// item a delta belongs to.
#[derive(Default)]
struct ResponsesDecoder {
    limit: Option<u64>,
    items: Vec<Value>,
    open_calls: usize,
    streamed_text: String,
    stop: Option<Stop>,
    usage: Usage,
}

impl Decoder for ResponsesDecoder {
    fn event(&mut self, kind: &str, frame: &Value, on_text: &mut OnText<'_>) -> Result<Activity, Value> {
        let item = &frame["item"];
        let delta = text(&frame["delta"]);
        let is_call = item["type"] == "function_call";
        Ok(match kind.strip_prefix("response.").unwrap_or_default() {
            "output_item.added" if item["type"] == "reasoning" => Activity::Thinking,
            "output_item.added" => {
                self.open_calls += usize::from(is_call);
                Activity::Output(0)
            }
            "output_item.done" => {
                self.open_calls = self.open_calls.saturating_sub(is_call.into());
                self.items.push(item.clone());
                Activity::Output(Activity::PART + item.to_string().len())
            }
            "output_text.delta" | "refusal.delta" => {
                on_text(delta);
                self.streamed_text.push_str(delta);
                Activity::grew(delta.len())
            }
            "function_call_arguments.delta" | "reasoning_text.delta" | "reasoning_summary_text.delta" => {
                Activity::grew(delta.len())
            }
            status @ ("completed" | "incomplete" | "failed") => {
                self.end(&frame["response"], status)?;
                Activity::End
            }
            _ => Activity::Idle,
        })
    }

    fn whole(&mut self, body: &Value) -> Result<bool, Value> {
        self.end(body, "completed")?;
        Ok(body["output"].is_array())
    }

    fn finish(self: Box<Self>, _: bool) -> Option<RawReply> {
        let mut stop = self.stop.filter(|&stop| stop != Stop::Complete || self.open_calls == 0)?;
        // Reasoning that holds nothing but an id points into a store, which was not kept.
        let is_kept =
            |item: &Value| !text(&item["encrypted_content"]).is_empty() || !list(&item["content"]).is_empty();
        let reasoning = || self.items.iter().filter(|item| item["type"] == "reasoning");
        // An item with its id is accepted only with the reasoning that led to it, and the other way round.
        let with_ids = reasoning().next().is_some() && reasoning().all(is_kept);
        let extra = |item: &Value| -> Object {
            let names: &[&str] = if with_ids { &["id", "status", "phase"] } else { &["phase"] };
            names.iter().filter_map(|&name| Some((name.into(), item[name].as_str()?.into()))).collect()
        };
        let mut parts = Vec::new();
        let mut refusal = String::new();
        for item in &self.items {
            match text(&item["type"]) {
                "message" => {
                    let content = list(&item["content"]);
                    if content.iter().any(|part| part["type"] == "refusal") {
                        stop = Stop::Refused;
                        refusal.extend(content.iter().map(|part| text(&part["refusal"])));
                    }
                    let words = content.iter().flat_map(|part| [text(&part["text"]), text(&part["refusal"])]);
                    parts.push(RawPart::Text(words.collect(), extra(item)));
                }
                "function_call" => {
                    if stop == Stop::Complete && item["status"] == "incomplete" {
                        stop = Stop::Length;
                    }
                    let id = text(&item["call_id"]).into();
                    let name = text(&item["name"]).into();
                    let mut call = RawCall { id, name, extra: extra(item), ..RawCall::default() };
                    call.push_arguments(&item["arguments"]);
                    parts.push(RawPart::Call(call));
                }
                "reasoning" if !is_kept(item) => {}
                _ => parts.extend(item.as_object().cloned().map(RawPart::Opaque)),
            }
        }
        if !parts.iter().any(|part| matches!(part, RawPart::Text(..))) {
            let first_call =
                parts.iter().position(|part| matches!(part, RawPart::Call(_))).unwrap_or(parts.len());
            parts.insert(first_call, RawPart::Text(self.streamed_text, Object::new()));
        }
        let is_search =
            |item: &&Value| item["type"] == "web_search_call" && item["action"]["type"] == "search";
        let searches = self.items.iter().filter(is_search).count() as u64;
        Some(RawReply { parts, stop: Some(stop), refusal, usage: self.usage, searches, hour_cache_tokens: 0 })
    }
}

impl ResponsesDecoder {
    fn end(&mut self, response: &Value, implied_status: &str) -> Result<(), Value> {
        self.usage = openai_usage(&response["usage"], "input_tokens", "output_tokens");
        // llama.cpp calls a reply completed that the limit has cut.
        let hit_limit = self.limit.is_some() && self.usage.output_tokens >= self.limit;
        self.stop = Some(match response["status"].as_str().unwrap_or(implied_status) {
            "completed" if !hit_limit => Stop::Complete,
            "incomplete" if response["incomplete_details"]["reason"] == "content_filter" => Stop::Refused,
            "completed" | "incomplete" => Stop::Length,
            _ if response["error"].is_object() => return Err(response["error"].clone()),
            status => return Err(json!({"message": format!("the response ended as {status:?}")})),
        });
        if let output @ [_, ..] = list(&response["output"]) {
            self.items = output.to_vec();
            self.open_calls = 0;
        }
        Ok(())
    }
}
