//! From the bytes of a successful answer to a reply, whether they are a stream or one JSON value.

use serde_json::Value;
use tenon_types::Category;

use crate::Endpoint;
use crate::api::{Beat, Decoder, Draft};
use crate::failure::Failure;
use crate::sse::{self, EVENT_LIMIT};

/// A stream spends some 300 bytes on a token.
const STREAM_LIMIT: usize = 256 << 20;
/// The text, arguments and reasoning of one reply.
const OUTPUT_LIMIT: usize = 8 << 20;
/// How much is kept to quote from an answer that turns out to be no reply.
const OPENING: usize = 2048;

pub(crate) type OnText<'a> = dyn FnMut(&str) + Send + 'a;

/// Servers label their answers wrongly, so the first byte decides.
enum Form {
    Unknown,
    Whole(Vec<u8>),
    Stream(sse::Parser),
}

pub(crate) struct Reader<'a> {
    endpoint: &'a Endpoint,
    decoder: Box<dyn Decoder>,
    form: Form,
    /// The first bytes, until an event is understood.
    opening: Option<Vec<u8>>,
    received: usize,
    output: usize,
    ended: bool,
}

impl<'a> Reader<'a> {
    pub fn new(endpoint: &'a Endpoint, decoder: Box<dyn Decoder>) -> Self {
        let opening = Some(Vec::new());
        Self { endpoint, decoder, form: Form::Unknown, opening, received: 0, output: 0, ended: false }
    }

    /// Takes the next bytes, and tells the last sign of life in them.
    pub fn push(&mut self, mut bytes: &[u8], on_text: &mut OnText<'_>) -> Result<Beat, Failure> {
        self.received += bytes.len();
        if self.received > STREAM_LIMIT {
            return Err(Failure::too_large("a stream", STREAM_LIMIT));
        }
        if let Form::Unknown = self.form {
            let is_padding = |byte: &u8| byte.is_ascii_whitespace() || "\u{feff}".as_bytes().contains(byte);
            bytes = &bytes[bytes.iter().take_while(|byte| is_padding(byte)).count()..];
            self.form = match bytes.first() {
                None => Form::Unknown,
                Some(b'{' | b'[') => Form::Whole(Vec::new()),
                Some(_) => Form::Stream(sse::Parser::default()),
            };
        }
        if let Some(opening) = &mut self.opening {
            opening.extend(bytes.iter().take(OPENING - opening.len()));
        }
        if let Form::Whole(body) = &mut self.form {
            if body.len() + bytes.len() > EVENT_LIMIT {
                return Err(Failure::too_large("a reply", EVENT_LIMIT));
            }
            body.extend_from_slice(bytes);
        }
        let mut last = Beat::Idle;
        while !self.ended
            && let Form::Stream(parser) = &mut self.form
            && let Some(event) = parser.next(&mut bytes)?
        {
            match self.event(&event, on_text)? {
                Beat::Idle => {}
                beat => (last, self.opening, self.ended) = (beat, None, beat == Beat::End),
            }
        }
        Ok(last)
    }

    fn event(&mut self, event: &sse::Event, on_text: &mut OnText<'_>) -> Result<Beat, Failure> {
        let data = event.data.trim();
        Failure::check_values(data.as_bytes())?;
        let frame = match serde_json::from_str::<Value>(data) {
            Ok(frame) => frame,
            Err(_) if event.name == "error" => data.into(),
            Err(_) if data == "[DONE]" => return Ok(Beat::End),
            Err(_) if !data.starts_with('{') => return Ok(Beat::Idle),
            Err(error) if error.is_eof() => return Err(Failure::cut()),
            Err(error) => {
                return Err(Failure::new(
                    Category::Transport,
                    format!("The stream holds broken JSON: {error}"),
                ));
            }
        };
        if event.name == "error" || is_error(&frame) {
            return Err(Failure::reported(self.endpoint, frame.get(0).unwrap_or(&frame)));
        }
        let kind = frame["type"].as_str().unwrap_or(&event.name);
        let beat =
            self.decoder.event(kind, &frame, on_text).map_err(|e| Failure::reported(self.endpoint, &e))?;
        self.output += match beat {
            Beat::Output(bytes) => bytes,
            Beat::Thinking => Beat::PART,
            _ => 0,
        };
        if self.output > OUTPUT_LIMIT {
            return Err(Failure::too_large("a reply", OUTPUT_LIMIT));
        }
        Ok(beat)
    }

    /// The reply, once the body has ended or the stream has said that it is over.
    pub fn finish(mut self, on_text: &mut OnText<'_>) -> Result<Draft, Failure> {
        if let Form::Stream(_) = self.form {
            // Some servers leave their last event open.
            self.push(b"\n\n", on_text)?;
        }
        let opening = String::from_utf8_lossy(self.opening.as_deref().unwrap_or_default());
        match &self.form {
            Form::Unknown => return Err(Failure::cut()),
            Form::Whole(body) => {
                Failure::check_values(body)?;
                let whole: Value = serde_json::from_str(&String::from_utf8_lossy(body)).map_err(|e| {
                    if e.is_eof() { Failure::cut() } else { Failure::foreign(self.endpoint, &opening) }
                })?;
                if is_error(&whole) {
                    return Err(Failure::reported(self.endpoint, &whole));
                }
                if !self.decoder.whole(&whole).map_err(|error| Failure::reported(self.endpoint, &error))? {
                    return Err(Failure::foreign(self.endpoint, &opening));
                }
                self.ended = true;
            }
            Form::Stream(_) => {
                let is_field =
                    |field: &&str| opening.starts_with(field) || field.starts_with(opening.trim_end());
                if !["data:", "event:", "id:", "retry:", ":"].iter().any(is_field) {
                    return Err(Failure::foreign(self.endpoint, &opening));
                }
            }
        }
        self.decoder.finish(self.ended).filter(Draft::is_whole).ok_or_else(Failure::cut)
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
