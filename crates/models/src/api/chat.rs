//! Requests in OpenAI's Chat Completions API, as its many other servers also take them.

use serde_json::{Value, json};
use tenon_types::{Image, ModelRequest, Object};

use super::chat_reply::ChatReply;
use super::parts::{Piece, arguments, with_extra};
use super::{Decoder, Dialect, Input, Target, Turn, data_url, names, present, tools};
use crate::Endpoint;

pub(super) struct Chat;

impl Dialect for Chat {
    fn head(&self, Target { endpoint, quirks, .. }: &Target<'_>, request: &ModelRequest<'_>) -> Value {
        // OpenAI's reasoning models refuse the old name; several other servers ignore the new one.
        let has_new_name = endpoint.is_at("api.openai.com") != quirks.other_limit_name;
        let limit = if has_new_name { "max_completion_tokens" } else { "max_tokens" };
        // Claude caches nothing unless it is asked to.
        let is_claude = endpoint.is_at("openrouter.ai") && endpoint.model.contains("anthropic/");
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
            limit: endpoint.max_output_tokens,
            "temperature": endpoint.temperature,
            "reasoning_effort": endpoint.effort,
            "cache_control": (is_claude && !quirks.no_cache_control).then(|| json!({"type": "ephemeral"})),
            "tools": tools,
            "messages": system.as_slice(),
        }))
    }

    fn items(&self, target: &Target<'_>, turn: Turn<'_>, _: bool) -> Vec<Value> {
        match turn {
            Turn::Reply(pieces) if pieces.is_empty() => Vec::new(),
            Turn::Reply(pieces) => vec![reply(target, pieces)],
            Turn::Input(inputs) => input(target, inputs),
        }
    }

    fn decoder(&self, _: &Endpoint) -> Box<dyn Decoder> {
        Box::<ChatReply>::default()
    }
}

fn reply(Target { quirks, .. }: &Target<'_>, pieces: Vec<Piece<'_>>) -> Value {
    let (mut content, mut calls, mut fields) = (None, Vec::new(), Object::new());
    for piece in pieces {
        match piece {
            Piece::Text(text, _) => content = Some(text),
            Piece::Opaque(opaque) => fields = opaque,
            Piece::Call(call, mut extra) => {
                if quirks.calls_need_signature && calls.is_empty() {
                    // Google's documented stand-in for a call that Gemini did not make.
                    let signature =
                        json!({"google": {"thought_signature": "skip_thought_signature_validator"}});
                    extra.entry("extra_content").or_insert(signature);
                }
                let function = json!({"name": names::tool(&call.name), "arguments": arguments(call)});
                let call = json!({"id": names::chat_id(&call.id), "type": "function", "function": function});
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

fn input(target: &Target<'_>, inputs: Vec<Input<'_>>) -> Vec<Value> {
    let (mut items, mut pictures, mut texts) = (Vec::new(), Vec::new(), Vec::new());
    for input in inputs {
        match input {
            Input::Text(text) => texts.push((text, &[][..])),
            Input::Pictures(text, images) => texts.push((text, images)),
            Input::Result { id, text, images, .. } => {
                let id = names::chat_id(id);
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
