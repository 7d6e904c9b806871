//! The three APIs, and what they have in common.

mod chat;
mod chat_reply;
mod messages;
mod names;
mod parts;
mod responses;

use serde_json::{Value, json};
use tenon_types::json::{list_of as list, text_of as text};
use tenon_types::{Attachment, CallId, Image, Message, ModelRequest, ToolResult, ToolSpec, ToolUse, Usage};

use self::parts::SentPart;
pub(crate) use self::parts::{RawPart, RawReply};
use crate::native::own_native;
use crate::quirks::{Omissions, Quirks};
use crate::{Adapter, CacheLifetime, Endpoint};

const REFUSED_ATTACHMENT: &str =
    "[The user attached an image, which is left out: the provider does not take it.]";

pub(crate) type OnText<'a> = dyn FnMut(&str) + Send + 'a;

/// How one API writes a request and reads a reply.
pub(crate) trait ModelApi: Sync {
    /// An object with all that stays the same through an epoch. Its last field is the list of messages.
    fn head(&self, target: &Recipient<'_>, request: &ModelRequest<'_>) -> Value;

    /// The entries of that list for one turn, which `is_recent` if it has not settled.
    fn items(&self, target: &Recipient<'_>, turn: MessageRun<'_>, is_recent: bool) -> Vec<Value>;

    /// How many turns at the end of a request may read differently in the next.
    fn unsettled_turns(&self) -> usize {
        1
    }

    /// The fields that may change from one request to the next.
    fn tail(&self, request: &ModelRequest<'_>) -> Vec<(&'static str, Value)> {
        // A choice among no tools is refused.
        let forbid = request.tool_use == ToolUse::Never && !request.tools.is_empty();
        forbid.then(|| ("tool_choice", json!("none"))).into_iter().collect()
    }

    fn decoder(&self, endpoint: &Endpoint) -> Box<dyn Decoder>;
}

/// `None` for the model that needs no server.
pub(crate) fn dialect(adapter: Adapter) -> Option<&'static dyn ModelApi> {
    match adapter {
        Adapter::ChatCompletions => Some(&chat::Chat),
        Adapter::Responses => Some(&responses::Responses),
        Adapter::Messages => Some(&messages::Messages),
        Adapter::Fake => None,
    }
}

/// Builds one reply. An `Err` holds the error object that the server reported.
pub(crate) trait Decoder: Send {
    fn event(&mut self, kind: &str, frame: &Value, on_text: &mut OnText<'_>) -> Result<Activity, Value>;

    /// Takes a reply that was not streamed, and tells whether it is one.
    fn whole(&mut self, body: &Value) -> Result<bool, Value>;

    /// `None` if the reply was cut. `ended` tells whether the server marked its end.
    fn finish(self: Box<Self>, ended: bool) -> Option<RawReply>;
}

/// What an event says about the life of a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    /// Nothing, as with a keep-alive.
    Idle,
    /// The model may now be silent for long.
    Thinking,
    /// The reply grew by about so many bytes.
    Output(usize),
    /// The reply is whole, but its usage may follow.
    Finished,
    End,
}

impl Activity {
    /// What a new part counts for beyond its text, which also limits how many parts a reply can have.
    pub const PART: usize = 2048;

    fn grew(bytes: usize) -> Self {
        if bytes == 0 { Self::Idle } else { Self::Output(bytes) }
    }
}

/// Whom a request is written for.
pub(crate) struct Recipient<'a> {
    pub endpoint: &'a Endpoint,
    pub origin: &'a str,
    pub quirks: Quirks,
    pub omissions: Omissions,
}

impl Recipient<'_> {
    pub fn asks_for_notes(&self) -> bool {
        self.endpoint.writes_notes() && !self.quirks.no_notes
    }

    fn output_limit(&self) -> Option<u64> {
        let limits = [self.endpoint.output_limit(), self.quirks.small_output, self.quirks.affordable_output];
        limits.into_iter().flatten().min()
    }

    /// What asks Claude to cache a prompt.
    fn cache_control(&self) -> Option<Value> {
        let is_long = self.endpoint.cache_lifetime == CacheLifetime::Hour && !self.quirks.no_cache_lifetime;
        let control = || present(json!({"type": "ephemeral", "ttl": is_long.then_some("1h")}));
        (!self.quirks.no_cache_control).then(control)
    }

    fn takes_images_at(&self, position: usize) -> bool {
        position >= self.omissions.images_before && self.endpoint.facts.sees_images != Some(false)
    }
}

/// One reply, or all that lies between two replies.
pub(crate) enum MessageRun<'a> {
    Reply(Vec<SentPart<'a>>),
    Input(Vec<InputPart<'a>>),
}

pub(crate) enum InputPart<'a> {
    Text(&'a str),
    /// A text of the user's, with at least one image.
    Pictures(&'a str, &'a [Image]),
    Result {
        id: &'a CallId,
        text: String,
        images: &'a [Image],
        failed: bool,
    },
}

impl<'a> MessageRun<'a> {
    /// `position` is that of the first message in the history.
    pub fn new(target: &Recipient<'_>, messages: &'a [Message], position: usize) -> Self {
        if let [message @ Message::Assistant(reply)] = messages {
            let native =
                own_native(message, target.origin).filter(|_| position >= target.omissions.reasoning_before);
            return Self::Reply(parts::pieces(reply, native));
        }
        let inputs = messages.iter().zip(position..).filter_map(|(message, position)| match message {
            Message::User { text, .. } => Some(InputPart::Text(text)),
            Message::Attachment(Attachment { text, images, .. }) => Some(match images.is_empty() {
                true => InputPart::Text(text),
                false if !target.takes_images_at(position) => InputPart::Text(REFUSED_ATTACHMENT),
                false => InputPart::Pictures(text, images),
            }),
            Message::Result { call_id, result, .. } => {
                Some(InputPart::result(call_id, result, target.takes_images_at(position)))
            }
            Message::Assistant(_) => None,
        });
        Self::Input(inputs.collect())
    }
}

impl<'a> InputPart<'a> {
    fn result(id: &'a CallId, result: &'a ToolResult, with_images: bool) -> Self {
        let mut text = result.for_model().into_owned();
        let mut images = &result.images[..];
        if !with_images && !std::mem::take(&mut images).is_empty() {
            text.push_str("\n[The image is left out: the provider does not take it.]");
        }
        Self::Result { id, text, images, failed: result.error.is_some() }
    }
}

/// An object without its null fields, so that what is not set is not sent.
fn present(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

/// The tools in an API's own shape, made from each one's name, description and schema. `None` for none.
fn tools(tools: &[ToolSpec], shape: impl Fn(&str, &str, Value) -> Value) -> Option<Vec<Value>> {
    let shaped = tools.iter().map(|tool| {
        let mut schema = tool.input_schema.as_object().cloned().unwrap_or_default();
        schema.entry("type").or_insert_with(|| json!("object"));
        schema.entry("properties").or_insert_with(|| json!({}));
        shape(&names::tool(&tool.name), &tool.description, schema.into())
    });
    (!tools.is_empty()).then(|| shaped.collect())
}

fn data_url(image: &Image) -> String {
    format!("data:{};base64,{}", image.media_type, image.base64)
}

/// Usage as OpenAI counts it, where the input includes what was cached.
fn openai_usage(usage: &Value, input: &str, output: &str) -> Usage {
    let details = &usage[format!("{input}_details")];
    let read = details["cached_tokens"].as_u64().or(usage["prompt_cache_hit_tokens"].as_u64());
    let written = details["cache_write_tokens"].as_u64();
    let input = usage[input].as_u64();
    let total = usage["total_tokens"].as_u64();
    // Gemini and Grok count reasoning only in the total.
    let beyond_input = total.zip(input).and_then(|(total, input)| total.checked_sub(input));
    Usage {
        input_tokens: input
            .map(|all| all.saturating_sub(read.unwrap_or(0)).saturating_sub(written.unwrap_or(0))),
        cache_read_tokens: read,
        cache_write_tokens: written,
        output_tokens: usage[output].as_u64().max(beyond_input),
        cost: reported_cost(usage),
    }
}

/// In US dollars, as OpenRouter and xAI state it.
fn reported_cost(usage: &Value) -> Option<f64> {
    // With the user's own key for the model, `cost` is only OpenRouter's fee.
    let upstream =
        usage["cost_details"]["upstream_inference_cost"].as_f64().filter(|_| usage["is_byok"] == true);
    let cost = usage["cost"].as_f64().map(|cost| cost + upstream.unwrap_or(0.0));
    cost.or(usage["cost_in_usd_ticks"].as_f64().map(|ticks| ticks / 1e10)).filter(|&cost| cost >= 0.0)
}
