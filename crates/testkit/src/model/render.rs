//! Writes a reply in each API's shape.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};

use super::request::{Api, Request};

#[derive(Clone, Debug, Default)]
pub(super) struct Reply {
    pub reasoning: String,
    pub text: String,
    /// Names and arguments.
    pub calls: Vec<(String, String)>,
    pub ids: Vec<String>,
    pub usage: Option<(u64, u64)>,
    pub hit_limit: bool,
}

pub(super) struct Rendered {
    /// The reply when it is not streamed.
    pub whole: Value,
    pub events: Vec<Value>,
    /// The events that say that the reply is finished.
    pub closing: Vec<Value>,
}

/// A reply with nothing left to its defaults.
struct Script<'a> {
    reply: &'a Reply,
    request: &'a Request,
    serial: usize,
    /// Ids, names and arguments.
    calls: Vec<(String, &'a str, &'a str)>,
    input: u64,
    output: u64,
}

pub(super) fn signature(reasoning: &str) -> String {
    let mut hasher = DefaultHasher::new();
    reasoning.hash(&mut hasher);
    format!("signed{:016x}", hasher.finish())
}

pub(super) fn render(reply: &Reply, request: &Request, serial: usize) -> Rendered {
    let written = reply.text.len() + reply.calls.iter().map(|(_, arguments)| arguments.len()).sum::<usize>();
    let (input, output) = reply.usage.unwrap_or((request.size as u64 / 4, written as u64 / 4 + 1));
    let calls = reply.calls.iter().enumerate().map(|(index, (name, arguments))| {
        let id = reply.ids.get(index).cloned().unwrap_or_else(|| format!("call_{serial}_{index}"));
        (id, name.as_str(), arguments.as_str())
    });
    let script = Script { reply, request, serial, calls: calls.collect(), input, output };
    match request.api {
        Api::Chat => script.chat(),
        Api::Responses => script.responses(),
        Api::Messages => script.messages(),
    }
}

/// Two deltas, so that a client has to join them.
fn deltas(text: &str) -> impl Iterator<Item = &str> {
    <[_; 2]>::from(text.split_at(text.floor_char_boundary(text.len() / 2)))
        .into_iter()
        .filter(|half| !half.is_empty())
}

impl Script<'_> {
    /// The one of an API's three reasons that ends this reply.
    fn reason<'a>(&self, [length, calls, text]: [&'a str; 3]) -> &'a str {
        match (self.reply.hit_limit, self.calls.is_empty()) {
            (true, _) => length,
            (false, false) => calls,
            (false, true) => text,
        }
    }

    fn chat(&self) -> Rendered {
        let Reply { reasoning, text, .. } = self.reply;
        let mut message = json!({"role": "assistant", "content": Some(text).filter(|text| !text.is_empty())});
        let mut stream = vec![json!({"role": "assistant", "content": ""})];
        if !reasoning.is_empty() {
            message["reasoning_content"] = json!(reasoning);
        }
        stream.extend(deltas(reasoning).map(|delta| json!({"reasoning_content": delta})));
        stream.extend(deltas(text).map(|delta| json!({"content": delta})));
        let mut calls = Vec::new();
        for (index, (id, name, arguments)) in self.calls.iter().enumerate() {
            calls.push(
                json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}),
            );
            let start = json!({"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": ""}});
            let rest =
                deltas(arguments).map(|delta| json!({"index": index, "function": {"arguments": delta}}));
            stream.extend([start].into_iter().chain(rest).map(|part| json!({"tool_calls": [part]})));
        }
        if !calls.is_empty() {
            message["tool_calls"] = calls.into();
        }
        let reason = self.reason(["length", "tool_calls", "stop"]);
        let total = self.input + self.output;
        let usage =
            json!({"prompt_tokens": self.input, "completion_tokens": self.output, "total_tokens": total});
        let frame = |delta, reason: Option<&str>| json!({"choices": [{"index": 0, "delta": delta, "finish_reason": reason}]});
        let mut closing = vec![frame(json!({}), Some(reason))];
        if self.request.body["stream_options"]["include_usage"] == true {
            closing.push(json!({"choices": [], "usage": usage}));
        }
        closing.push(json!("[DONE]"));
        Rendered {
            whole: json!({"choices": [{"index": 0, "message": message, "finish_reason": reason}], "usage": usage}),
            events: stream.into_iter().map(|delta| frame(delta, None)).collect(),
            closing,
        }
    }

    fn responses(&self) -> Rendered {
        let Reply { reasoning, text, .. } = self.reply;
        let mut events = vec![json!({"type": "response.created", "response": {"status": "in_progress"}})];
        let mut output = Vec::new();
        let mut add = |mut item: Value, (field, empty): (&str, Value), delta_type: &str, streamed: &str| {
            let index = output.len();
            item["id"] = json!(format!("item_{}_{index}", self.serial));
            let mut start = item.clone();
            start[field] = empty;
            events.push(json!({"type": "response.output_item.added", "output_index": index, "item": start}));
            let kind = format!("response.{delta_type}.delta");
            events.extend(deltas(streamed).map(
                |delta| json!({"type": kind, "item_id": item["id"], "output_index": index, "delta": delta}),
            ));
            events.push(json!({"type": "response.output_item.done", "output_index": index, "item": item}));
            output.push(item);
        };
        if !reasoning.is_empty() {
            let mut item =
                json!({"type": "reasoning", "summary": [{"type": "summary_text", "text": reasoning}]});
            if self.request.body["include"][0] == "reasoning.encrypted_content" {
                item["encrypted_content"] = signature(reasoning).into();
            }
            add(item, ("summary", json!([])), "reasoning_summary_text", reasoning);
        }
        if !text.is_empty() {
            let content = json!([{"type": "output_text", "text": text, "annotations": []}]);
            let item =
                json!({"type": "message", "role": "assistant", "status": "completed", "content": content});
            add(item, ("content", json!([])), "output_text", text);
        }
        for (id, name, arguments) in &self.calls {
            let mut item = json!({"type": "function_call", "status": "completed", "call_id": id, "name": name, "arguments": arguments});
            if let Some((namespace, name)) =
                name.split_once('.').filter(|(namespace, _)| namespace.starts_with("mcp__"))
            {
                (item["namespace"], item["name"]) = (json!(namespace), json!(name));
            }
            add(item, ("arguments", json!("")), "function_call_arguments", arguments);
        }
        let status = self.reason(["incomplete", "completed", "completed"]);
        let details = self.reply.hit_limit.then(|| json!({"reason": "max_output_tokens"}));
        let usage = json!({"input_tokens": self.input, "output_tokens": self.output, "total_tokens": self.input + self.output});
        let whole = json!({"id": format!("resp_{}", self.serial), "status": status, "incomplete_details": details, "error": null, "output": output, "usage": usage});
        Rendered {
            closing: vec![json!({"type": format!("response.{status}"), "response": whole})],
            whole,
            events,
        }
    }

    fn messages(&self) -> Rendered {
        let Reply { reasoning, text, .. } = self.reply;
        let id = format!("msg_{}", self.serial);
        let model = &self.request.body["model"];
        let start = json!({"id": id, "type": "message", "model": model, "role": "assistant", "content": [], "usage": {"input_tokens": self.input, "output_tokens": 1}});
        let mut events = vec![json!({"type": "message_start", "message": start}), json!({"type": "ping"})];
        let mut content = Vec::new();
        let mut add = |block: Value, start: Value, deltas: Vec<Value>| {
            let index = content.len();
            events.push(json!({"type": "content_block_start", "index": index, "content_block": start}));
            events.extend(
                deltas
                    .iter()
                    .map(|delta| json!({"type": "content_block_delta", "index": index, "delta": delta})),
            );
            events.push(json!({"type": "content_block_stop", "index": index}));
            content.push(block);
        };
        if !reasoning.is_empty() {
            let signature = signature(reasoning);
            let thoughts =
                deltas(reasoning).map(|delta| json!({"type": "thinking_delta", "thinking": delta}));
            add(
                json!({"type": "thinking", "thinking": reasoning, "signature": signature}),
                json!({"type": "thinking", "thinking": ""}),
                thoughts.chain([json!({"type": "signature_delta", "signature": signature})]).collect(),
            );
        }
        if !text.is_empty() {
            let pieces = deltas(text).map(|delta| json!({"type": "text_delta", "text": delta}));
            add(json!({"type": "text", "text": text}), json!({"type": "text", "text": ""}), pieces.collect());
        }
        for (id, name, arguments) in &self.calls {
            let block = |input: Value| json!({"type": "tool_use", "id": id, "name": name, "input": input});
            let pieces =
                deltas(arguments).map(|delta| json!({"type": "input_json_delta", "partial_json": delta}));
            let input = serde_json::from_str(arguments).unwrap_or_else(|_| json!(arguments));
            add(block(input), block(json!({})), pieces.collect());
        }
        let reason = self.reason(["max_tokens", "tool_use", "end_turn"]);
        let usage = json!({"input_tokens": self.input, "output_tokens": self.output});
        let end = json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": self.output}});
        Rendered {
            whole: json!({"type": "message", "role": "assistant", "content": content, "stop_reason": reason, "usage": usage}),
            events,
            closing: vec![end, json!({"type": "message_stop"})],
        }
    }
}
