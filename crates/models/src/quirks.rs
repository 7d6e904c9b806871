//! Changes to a request that a server asks for by refusing it, or is known to need. Each is made at
//! most once.

use tenon_types::{Message, ModelRequest};

use crate::failure::{mentions, number_after};
use crate::{Adapter, Effort, Endpoint, Vendor};

/// For a server that refuses Tenon's limit on output, and does not name its own.
const SMALL_OUTPUT: u64 = 4096;
/// A shorter reply is of no use.
const LEAST_OUTPUT: u64 = 1024;

/// What one server and model need. They are remembered once a request with them has succeeded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Quirks {
    /// It wants the other one of `max_tokens` and `max_completion_tokens`.
    pub other_limit_name: bool,
    /// It cannot write as much as Tenon asks for by default, but only so much.
    pub small_output: Option<u64>,
    /// The account's credit does not cover a longer reply.
    pub affordable_output: Option<u64>,
    /// It refuses to turn thinking off.
    pub always_thinks: bool,
    pub no_notes: bool,
    pub no_cache_lifetime: bool,
    pub no_stream_options: bool,
    pub no_encrypted_reasoning: bool,
    pub no_cache_control: bool,
    /// It refuses a user message that follows another, or a tool's result.
    pub roles_alternate: bool,
    /// Gemini: the first call of a reply needs a signature, even if another model made it.
    pub calls_need_signature: bool,
    /// DeepSeek: a reply needs `reasoning_content`, even if another model made it.
    pub replies_need_reasoning: bool,
}

impl Quirks {
    /// Those that need no refusal to be known.
    pub fn of(endpoint: &Endpoint) -> Self {
        let vendor = endpoint.vendor;
        Self {
            no_stream_options: matches!(vendor, Some(Vendor::Groq | Vendor::Mistral)),
            no_cache_lifetime: vendor == Some(Vendor::MiniMax),
            roles_alternate: vendor == Some(Vendor::Mistral),
            replies_need_reasoning: matches!(vendor, Some(Vendor::DeepSeek | Vendor::Moonshot)),
            ..Self::default()
        }
    }

    /// Asks for less than the credit covers, since each request lowers that. Tells whether that is worth a try.
    pub fn afford(&mut self, tokens: u64) -> bool {
        let limit = tokens - tokens / 4;
        let is_new = limit >= LEAST_OUTPUT && self.affordable_output.is_none_or(|earlier| limit < earlier);
        if is_new {
            self.affordable_output = Some(limit);
        }
        is_new
    }

    /// Makes the change that a refusal, in lower case, calls for. Tells whether there was one.
    pub fn adapt(&mut self, endpoint: &Endpoint, words: &str) -> bool {
        let says = |phrases: &[&str]| mentions(words, phrases);
        let about_limit = says(&["max_tokens", "max_completion_tokens"]);
        let about_value =
            says(&["too large", "at most", "range", "less than", "maximum", "exceed", "must be"]);
        let has_limit = endpoint.max_output_tokens.is_some();
        let quirk = match endpoint.adapter {
            Adapter::ChatCompletions if about_limit && has_limit && !about_value => {
                &mut self.other_limit_name
            }
            Adapter::ChatCompletions if says(&["stream_options", "include_usage"]) => {
                &mut self.no_stream_options
            }
            Adapter::ChatCompletions
                if says(&["must alternate", "successive user", "'user' after role 'tool'"]) =>
            {
                &mut self.roles_alternate
            }
            Adapter::ChatCompletions
                if says(&["thought_signature", "thought signature"]) && says(&["missing"]) =>
            {
                &mut self.calls_need_signature
            }
            Adapter::ChatCompletions if says(&["reasoning_content"]) && says(&["passed back", "missing"]) => {
                &mut self.replies_need_reasoning
            }
            Adapter::Responses
                if says(&["encrypted content is not supported", "reasoning.encrypted_content"]) =>
            {
                &mut self.no_encrypted_reasoning
            }
            Adapter::Messages if about_limit && !has_limit && !says(&["context limit"]) => {
                let stated = number_after(words, ">").filter(|&tokens| tokens >= LEAST_OUTPUT);
                return self.small_output.replace(stated.unwrap_or(SMALL_OUTPUT)).is_none();
            }
            Adapter::Messages if endpoint.effort == Some(Effort::None) && says(&["disabled"]) => {
                &mut self.always_thinks
            }
            Adapter::Messages
                if endpoint.writes_notes() && says(&["display", "anthropic-beta", "beta flag"]) =>
            {
                &mut self.no_notes
            }
            _ if says(&["cache_control"]) && says(&["ttl"]) && !self.no_cache_lifetime => {
                &mut self.no_cache_lifetime
            }
            _ if says(&["cache_control"]) => &mut self.no_cache_control,
            _ => return false,
        };
        !std::mem::replace(quirk, true)
    }
}

/// What one conversation leaves out of its earlier messages, which would otherwise spoil every further
/// request. Each field is the position of the first message that is sent whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Omissions {
    /// Signed reasoning is bound to all that came before it, so a compaction or a new tool voids it.
    pub reasoning_before: usize,
    /// The model cannot see, or an image is damaged or too large.
    pub images_before: usize,
}

impl Omissions {
    /// Leaves out what a refusal, in lower case, may be about. Tells whether that changes the request.
    /// Servers refuse images in too many wordings to list, so images are suspect in any refusal.
    pub fn adapt(&mut self, request: &ModelRequest<'_>, origin: &str, words: &str) -> bool {
        const REASONING: &[&str] = &[
            "signature",
            "thinking",
            "reasoning",
            "encrypted",
            "not persisted",
            "is unsupported",
            "not permitted",
        ];
        let omit = |before: &mut usize, holds: &dyn Fn(&Message) -> bool| {
            let found = request.messages.iter().skip(*before).any(holds);
            if found {
                *before = request.messages.len();
            }
            found
        };
        let has_image = |message: &Message| !message.images().is_empty();
        let has_reasoning = |message: &Message| crate::native::own_native(message, origin).is_some();
        (mentions(words, REASONING) && omit(&mut self.reasoning_before, &has_reasoning))
            || omit(&mut self.images_before, &has_image)
    }
}
