//! From the bytes of a successful answer to a reply, whether they are a stream or one JSON value.

use serde_json::Value;
use tenon_types::Category;
use tenon_types::log::{Level, log_enabled, trace};

use crate::Endpoint;
use crate::api::{Activity, Decoder, OnText, RawReply};
use crate::failure::HttpFailure;
use crate::sse::{self, EVENT_LIMIT};

/// A stream spends some 300 bytes on a token.
const STREAM_LIMIT: usize = 256 << 20;
/// The text, arguments and reasoning of one reply.
const OUTPUT_LIMIT: usize = 8 << 20;
/// How much is kept to quote from an answer that turns out to be no reply.
const OPENING: usize = 2048;
/// The fields of an answer whose text is never a piece of the reply.
const LABELS: &[&str] =
    &["type", "object", "role", "model", "status", "reason", "finish_reason", "stop_reason"];

/// Servers label their answers wrongly, so the first byte decides.
enum BodyForm {
    Unknown,
    Whole(Vec<u8>),
    Stream(sse::SseParser),
}

pub(crate) struct ReplyReader<'a> {
    endpoint: &'a Endpoint,
    decoder: Box<dyn Decoder>,
    form: BodyForm,
    /// The first bytes, until an event is understood.
    opening: Option<Vec<u8>>,
    received: usize,
    output: usize,
    ended: bool,
    /// The outline of the last event, if the log has it.
    traced: Value,
}

impl<'a> ReplyReader<'a> {
    pub fn new(endpoint: &'a Endpoint, decoder: Box<dyn Decoder>) -> Self {
        let opening = Some(Vec::new());
        Self {
            endpoint,
            decoder,
            form: BodyForm::Unknown,
            opening,
            received: 0,
            output: 0,
            ended: false,
            traced: Value::Null,
        }
    }

    /// Takes the next bytes, and tells the last sign of life in them.
    pub fn push(&mut self, mut bytes: &[u8], on_text: &mut OnText<'_>) -> Result<Activity, HttpFailure> {
        self.received += bytes.len();
        if self.received > STREAM_LIMIT {
            return Err(HttpFailure::too_large("a stream", STREAM_LIMIT));
        }
        if let BodyForm::Unknown = self.form {
            let is_padding = |byte: &u8| byte.is_ascii_whitespace() || "\u{feff}".as_bytes().contains(byte);
            bytes = &bytes[bytes.iter().take_while(|byte| is_padding(byte)).count()..];
            self.form = match bytes.first() {
                None => BodyForm::Unknown,
                Some(b'{' | b'[') => BodyForm::Whole(Vec::new()),
                Some(_) => BodyForm::Stream(sse::SseParser::default()),
            };
        }
        if let Some(opening) = &mut self.opening {
            opening.extend(bytes.iter().take(OPENING - opening.len()));
        }
        if let BodyForm::Whole(body) = &mut self.form {
            if body.len() + bytes.len() > EVENT_LIMIT {
                return Err(HttpFailure::too_large("a reply", EVENT_LIMIT));
            }
            body.extend_from_slice(bytes);
        }
        let mut last = Activity::Idle;
        while !self.ended
            && let BodyForm::Stream(parser) = &mut self.form
            && let Some(event) = parser.next(&mut bytes)?
        {
            match self.event(&event, on_text)? {
                Activity::Idle => {}
                beat => {
                    last = beat;
                    self.opening = None;
                    self.ended = beat == Activity::End;
                }
            }
        }
        Ok(last)
    }

    fn event(&mut self, event: &sse::SseEvent, on_text: &mut OnText<'_>) -> Result<Activity, HttpFailure> {
        let data = event.data.trim();
        HttpFailure::check_values(data.as_bytes())?;
        let frame = match serde_json::from_str::<Value>(data) {
            Ok(frame) => frame,
            Err(_) if event.name == "error" => data.into(),
            Err(_) if data == "[DONE]" => return Ok(Activity::End),
            Err(_) if !data.starts_with('{') => return Ok(Activity::Idle),
            Err(error) if error.is_eof() => return Err(HttpFailure::cut()),
            Err(error) => {
                return Err(HttpFailure::new(
                    Category::Transport,
                    format!("The stream holds broken JSON: {error}"),
                ));
            }
        };
        trace_outline(&frame, &mut self.traced);
        if event.name == "error" || is_error(&frame) {
            return Err(HttpFailure::reported(self.endpoint, frame.get(0).unwrap_or(&frame)));
        }
        let kind = frame["type"].as_str().unwrap_or(&event.name);
        let beat = self
            .decoder
            .event(kind, &frame, on_text)
            .map_err(|e| HttpFailure::reported(self.endpoint, &e))?;
        self.output += match beat {
            Activity::Output(bytes) => bytes,
            Activity::Thinking => Activity::PART,
            _ => 0,
        };
        if self.output > OUTPUT_LIMIT {
            return Err(HttpFailure::too_large("a reply", OUTPUT_LIMIT));
        }
        Ok(beat)
    }

    /// The reply, once the body has ended or the stream has said that it is over.
    pub fn finish(mut self, on_text: &mut OnText<'_>) -> Result<RawReply, HttpFailure> {
        if let BodyForm::Stream(_) = self.form {
            // Some servers leave their last event open.
            self.push(b"\n\n", on_text)?;
        }
        let opening = String::from_utf8_lossy(self.opening.as_deref().unwrap_or_default());
        match &self.form {
            BodyForm::Unknown => return Err(HttpFailure::cut()),
            BodyForm::Whole(body) => {
                HttpFailure::check_values(body)?;
                let whole: Value = serde_json::from_str(&String::from_utf8_lossy(body)).map_err(|e| {
                    if e.is_eof() {
                        HttpFailure::cut()
                    } else {
                        HttpFailure::foreign(self.endpoint, &opening)
                    }
                })?;
                trace_outline(&whole, &mut self.traced);
                if is_error(&whole) {
                    return Err(HttpFailure::reported(self.endpoint, &whole));
                }
                if !self
                    .decoder
                    .whole(&whole)
                    .map_err(|error| HttpFailure::reported(self.endpoint, &error))?
                {
                    return Err(HttpFailure::foreign(self.endpoint, &opening));
                }
                self.ended = true;
            }
            BodyForm::Stream(_) => {
                let is_field =
                    |field: &&str| opening.starts_with(field) || field.starts_with(opening.trim_end());
                if !["data:", "event:", "id:", "retry:", ":"].iter().any(is_field) {
                    return Err(HttpFailure::foreign(self.endpoint, &opening));
                }
            }
        }
        self.decoder.finish(self.ended).filter(RawReply::is_whole).ok_or_else(HttpFailure::cut)
    }
}

/// A piece of a reply may be a piece of a secret, which no mask would find. So the log gets an event without
/// its texts, and the reply once it is whole.
fn trace_outline(frame: &Value, last: &mut Value) {
    if log_enabled!(Level::Trace) && std::mem::replace(last, outline(frame)) != *last {
        trace!("Received {last}");
    }
}

fn outline(value: &Value) -> Value {
    let field = |(name, value): (&String, &Value)| match value {
        Value::String(_) if LABELS.contains(&name.as_str()) => (name.clone(), value.clone()),
        _ => (name.clone(), outline(value)),
    };
    match value {
        Value::String(text) if !text.is_empty() => "…".into(),
        Value::Array(items) => items.iter().map(outline).collect(),
        Value::Object(fields) => fields.iter().map(field).collect(),
        other => other.clone(),
    }
}

fn is_error(frame: &Value) -> bool {
    let frame = frame.get(0).unwrap_or(frame);
    let error = &frame["error"];
    error.as_object().is_some_and(|error| !error.is_empty())
        || error.as_str().is_some_and(|error| !error.is_empty())
        || frame["type"] == "error"
        || frame["object"] == "error"
}
