//! Requests in OpenAI's Chat Completions API, as its many other servers also take them.

use serde_json::{Value, json};
use tenon_types::{Image, ModelRequest, Object};

use super::chat_reply::ChatDecoder;
use super::parts::{SentPart, arguments, with_extra};
use super::{Decoder, InputPart, MessageRun, ModelApi, Recipient, data_url, names, present, tools};
use crate::{Endpoint, Vendor};

pub(super) struct Chat;

impl ModelApi for Chat {
    fn head(&self, target: &Recipient<'_>, request: &ModelRequest<'_>) -> Value {
        let Recipient { endpoint, quirks, .. } = target;
        // OpenAI's reasoning models refuse the old name; several other servers ignore the new one.
        let has_new_name = (endpoint.vendor == Some(Vendor::OpenAi)) != quirks.other_limit_name;
        let limit = if has_new_name { "max_completion_tokens" } else { "max_tokens" };
        // Claude caches nothing unless it is asked to.
        let is_claude = endpoint.vendor == Some(Vendor::OpenRouter) && endpoint.model.contains("anthropic/");
        let tools = tools(
            request.tools,
            |name, description, schema| json!({"type": "function", "function": {"name": name, "description": description, "parameters": schema}}),
        );
        let system =
            (!request.system.trim().is_empty()).then(|| json!({"role": "system", "content": request.system}));
        present(json!({
            "model": endpoint.model,
            "stream": endpoint.stream,
            "stream_options": (endpoint.stream && !quirks.no_stream_options).then(|| json!({"include_usage": true})),
            limit: target.output_limit(),
            "temperature": endpoint.temperature,
            "reasoning_effort": endpoint.fitting_effort(),
            "cache_control": target.cache_control().filter(|_| is_claude),
            // Otherwise a call comes only once it is whole.
            "tool_stream": (endpoint.vendor == Some(Vendor::Zai) && endpoint.stream && tools.is_some()).then_some(true),
            "tools": tools,
            "messages": system.as_slice(),
        }))
    }

    fn items(&self, target: &Recipient<'_>, turn: MessageRun<'_>, _: bool) -> Vec<Value> {
        match turn {
            MessageRun::Reply(pieces) if pieces.is_empty() => Vec::new(),
            MessageRun::Reply(pieces) => vec![reply(target, pieces)],
            MessageRun::Input(inputs) => input(target, inputs),
        }
    }

    fn decoder(&self, _: &Endpoint) -> Box<dyn Decoder> {
        Box::<ChatDecoder>::default()
    }
}

fn reply(Recipient { endpoint, quirks, .. }: &Recipient<'_>, pieces: Vec<SentPart<'_>>) -> Value {
    let mut content = None;
    let mut calls = Vec::new();
    let mut fields = Object::new();
    for piece in pieces {
        match piece {
            SentPart::Text(text, _) => content = Some(text),
            SentPart::Opaque(opaque) => fields = opaque,
            SentPart::Call(call, mut extra) => {
                if quirks.calls_need_signature && calls.is_empty() {
                    // Google's documented stand-in for a call that Gemini did not make.
                    let signature =
                        json!({"google": {"thought_signature": "skip_thought_signature_validator"}});
                    extra.entry("extra_content").or_insert(signature);
                }
                let function = json!({"name": names::tool(&call.name), "arguments": arguments(call)});
                let call = json!({"id": names::chat_id(&call.id, endpoint.vendor), "type": "function", "function": function});
                calls.push(with_extra(call, extra));
            }
        }
    }
    if !calls.is_empty() {
        fields.insert("tool_calls".into(), calls.into());
    }
    if quirks.replies_need_reasoning {
        fields.entry("reasoning_content").or_insert(json!(" "));
    }
    with_extra(json!({"role": "assistant", "content": content}), fields)
}

fn input(target: &Recipient<'_>, inputs: Vec<InputPart<'_>>) -> Vec<Value> {
    let mut items = Vec::new();
    let mut pictures = Vec::new();
    let mut texts = Vec::new();
    for input in inputs {
        match input {
            InputPart::Text(text) => texts.push((text, &[][..])),
            InputPart::Pictures(text, images) => texts.push((text, images)),
            InputPart::Result { id, text, images, .. } => {
                let id = names::chat_id(id, target.endpoint.vendor);
                items.push(json!({"role": "tool", "tool_call_id": id, "content": text}));
                // A tool message holds only text, and nothing may come between the results of one reply.
                for image in images {
                    pictures
                        .push(json!({"type": "text", "text": format!("An image from the result of {id}:")}));
                    pictures.push(picture(image));
                }
            }
        }
    }
    if target.quirks.roles_alternate && !items.is_empty() && !(pictures.is_empty() && texts.is_empty()) {
        items.push(reply(target, vec![SentPart::Text("Noted.", Object::new())]));
    }
    if !pictures.is_empty() {
        items.push(json!({"role": "user", "content": pictures}));
    }
    if target.quirks.roles_alternate && texts.len() > 1 {
        let (texts, images): (Vec<_>, Vec<_>) = texts.into_iter().unzip();
        items.push(user(&texts.join("\n\n"), &images.concat()));
    } else {
        items.extend(texts.into_iter().map(|(text, images)| user(text, images)));
    }
    items
}

fn user(text: &str, images: &[Image]) -> Value {
    let content = match images {
        [] => Value::from(text),
        _ => [json!({"type": "text", "text": text})].into_iter().chain(images.iter().map(picture)).collect(),
    };
    json!({"role": "user", "content": content})
}

fn picture(image: &Image) -> Value {
    json!({"type": "image_url", "image_url": {"url": data_url(image)}})
}
