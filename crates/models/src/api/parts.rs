//! A reply as a row of parts: taken apart into a [`Reply`], and put together again for a later request.

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tenon_types::{Call, CallId, ModelRequest, Native, Object, Reply, Stop, Usage};

use super::{Recipient, names};
use crate::Endpoint;
use crate::native::RESTART;

/// What Anthropic and OpenAI charge for one web search, in US dollars.
const SEARCH_PRICE: f64 = 0.01;

/// A reply as it arrived.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct RawReply {
    pub parts: Vec<RawPart>,
    /// `None` if the server gave no reason.
    pub stop: Option<Stop>,
    /// The provider's reason for [`Stop::Refused`], or empty.
    pub refusal: String,
    pub usage: Usage,
    /// The part of the cache's writes that is kept for an hour.
    pub hour_cache_tokens: u64,
    pub searches: u64,
}

/// Each `Object` holds the fields that go back to the provider as they are.
#[derive(Debug, PartialEq)]
pub(crate) enum RawPart {
    Text(String, Object),
    /// Text for the user, which goes back to the provider as the block that it came in.
    Note(String, Object),
    Call(RawCall),
    Opaque(Object),
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct RawCall {
    pub id: String,
    pub name: String,
    pub arguments: String,
    pub extra: Object,
}

/// A part without its text or call. A list of these is the JSON of a [`Native`], and is stored in logs.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum StoredPart {
    /// With the length of the text in bytes.
    Text(usize, Object),
    Note(usize, Object),
    Call(Object),
    Opaque(Object),
}

/// A part on its way back.
pub(crate) enum SentPart<'a> {
    Text(&'a str, Object),
    Call(&'a Call, Object),
    Opaque(Object),
}

impl RawCall {
    /// Adds to the arguments, which some servers send as an object and not as its text.
    pub fn push_arguments(&mut self, arguments: &Value) {
        match arguments {
            Value::Null => {}
            Value::String(text) => self.arguments.push_str(text),
            other => self.arguments.push_str(&other.to_string()),
        }
    }

    pub fn has_whole_arguments(&self) -> bool {
        self.arguments.trim_end().ends_with('}')
            && serde_json::from_str::<IgnoredAny>(&self.arguments).is_ok()
    }

    fn input(&self) -> Result<Object, String> {
        if self.arguments.trim().is_empty() {
            return Ok(Object::new());
        }
        if tenon_types::text::has_too_many_values(self.arguments.as_bytes()) {
            return Err("the arguments have more than a million values".into());
        }
        match serde_json::from_str(&self.arguments) {
            Ok(Value::Object(input)) => Ok(input),
            Ok(Value::Null) => Ok(Object::new()),
            Ok(_) => Err("the arguments are not a JSON object".into()),
            Err(error) => Err(format!("the arguments are not valid JSON: {error}")),
        }
    }
}

impl RawReply {
    /// Without a reason for its end, only its calls can show that a reply was not cut.
    pub fn is_whole(&self) -> bool {
        let is_open = |part: &RawPart| matches!(part, RawPart::Call(call) if !call.has_whole_arguments());
        self.stop.is_some() || !self.parts.iter().any(is_open)
    }

    /// The usage with its cost: the reported one, else by the endpoint's prices.
    pub fn priced_usage(&self, endpoint: &Endpoint) -> Usage {
        let by_prices = || {
            let prices = endpoint.prices_at(self.usage.prompt_tokens().unwrap_or(0))?;
            // A write for an hour costs twice the price of input.
            let surcharge = (2.0 * prices.input - prices.cache_write.unwrap_or(prices.input)).max(0.0);
            let extras =
                self.hour_cache_tokens as f64 * surcharge / 1e6 + self.searches as f64 * SEARCH_PRICE;
            Some(prices.cost(&self.usage)? + extras)
        };
        Usage { cost: self.usage.cost.or_else(by_prices), ..self.usage }
    }

    pub fn into_reply(self, target: &Recipient<'_>, request: &ModelRequest<'_>) -> Reply {
        let mut reply = Reply {
            stop: self.stop.unwrap_or_default(),
            refusal: (!self.refusal.trim().is_empty()).then(|| target.endpoint.quote(&self.refusal)),
            usage: self.priced_usage(target.endpoint),
            ..Reply::default()
        };
        let slots = self.parts.into_iter().map(|part| match part {
            RawPart::Text(text, extra) => {
                reply.text.push_str(&text);
                StoredPart::Text(text.len(), extra)
            }
            RawPart::Note(text, block) => {
                reply.text.push_str(&text);
                StoredPart::Note(text.len(), block)
            }
            RawPart::Call(call) => {
                let (input, flaw) =
                    call.input().map_or_else(|flaw| (Object::new(), Some(flaw)), |input| (input, None));
                let offered = request.tools.iter().find(|tool| names::tool(&tool.name) == call.name);
                let name = offered.map_or(call.name, |tool| tool.name.clone());
                reply.calls.push(Call { id: CallId::new(call.id), name, input, flaw });
                StoredPart::Call(call.extra)
            }
            RawPart::Opaque(fields) => StoredPart::Opaque(fields),
        });
        let slots: Vec<_> = slots.collect();
        let is_restart = target.omissions.reasoning_before == request.messages.len();
        let has_fields =
            |(StoredPart::Text(_, fields)
             | StoredPart::Note(_, fields)
             | StoredPart::Call(fields)
             | StoredPart::Opaque(fields)): &StoredPart| { !fields.is_empty() };
        if is_restart || slots.iter().any(has_fields) {
            let origin = [target.origin, if is_restart { RESTART } else { "" }].concat();
            reply.native = serde_json::to_string(&slots).ok().map(|json| Native { origin, json });
        }
        tenon_types::log::trace!("Received the reply {}", serde_json::json!(reply));
        reply
    }
}

/// The parts of a reply in their first order. Providers refuse blank text, and reasoning that leads to
/// nothing, so neither is among them.
pub(super) fn pieces<'a>(reply: &'a Reply, native: Option<&Native>) -> Vec<SentPart<'a>> {
    let slots: Vec<StoredPart> =
        native.and_then(|native| serde_json::from_str(&native.json).ok()).unwrap_or_default();
    let last_text =
        slots.iter().rposition(|slot| matches!(slot, StoredPart::Text(..) | StoredPart::Note(..)));
    let mut text = reply.text.as_str();
    let mut calls = reply.calls.iter();
    let mut pieces = Vec::new();
    for (index, slot) in slots.into_iter().enumerate() {
        let mut take_text = |length| {
            // Masking may have changed the length.
            let own = if Some(index) == last_text { text } else { tenon_types::text::head(text, length) };
            text = &text[own.len()..];
            own
        };
        pieces.extend(match slot {
            StoredPart::Text(length, extra) => Some(SentPart::Text(take_text(length), extra)),
            StoredPart::Note(length, block) => {
                take_text(length);
                Some(SentPart::Opaque(block))
            }
            StoredPart::Call(extra) => calls.next().map(|call| SentPart::Call(call, extra)),
            StoredPart::Opaque(fields) => Some(SentPart::Opaque(fields)),
        });
    }
    pieces.push(SentPart::Text(text, Object::new()));
    pieces.extend(calls.map(|call| SentPart::Call(call, Object::new())));
    pieces.retain(|piece| !matches!(piece, SentPart::Text(text, _) if text.trim().is_empty()));
    while pieces.pop_if(|piece| matches!(piece, SentPart::Opaque(_))).is_some() {}
    pieces
}

/// `object` with the opaque fields that it does not have itself.
pub(super) fn with_extra(mut object: Value, extra: Object) -> Value {
    if let Some(fields) = object.as_object_mut() {
        for (name, value) in extra {
            fields.entry(name).or_insert(value);
        }
    }
    object
}

/// A call's input as the text that OpenAI's APIs carry.
pub(super) fn arguments(call: &Call) -> String {
    serde_json::to_string(&call.input).unwrap_or_default()
}
