//! What a script answers with.

use std::time::Duration;

use serde_json::{Value, json};

use super::render::{Reply, render};
use super::request::Request;

/// A model's reply, which is written in the request's own API, or else exact bytes.
#[derive(Clone, Debug)]
pub struct Answer {
    content: Content,
    pub(super) status: u16,
    pub(super) headers: Vec<(String, String)>,
    pub(super) ending: Ending,
    pub(super) pause: Duration,
    pub(super) delay: Duration,
}

#[derive(Clone, Debug)]
enum Content {
    Reply(Reply),
    Raw(Vec<Vec<u8>>),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Ending {
    Whole,
    Cut,
    Hang,
    Repeat(Vec<u8>),
    /// Not even a status is sent.
    Silence,
    HangUp,
}

impl Answer {
    pub fn text(text: impl Into<String>) -> Self {
        Self::calls([]).with_text(text)
    }

    pub fn call(name: &str, input: Value) -> Self {
        Self::calls([(name, input)])
    }

    /// Parallel calls. An input that is a JSON string is sent as the arguments themselves, however broken.
    pub fn calls<'a>(calls: impl IntoIterator<Item = (&'a str, Value)>) -> Self {
        let arguments = |input: Value| input.as_str().map_or_else(|| input.to_string(), str::to_owned);
        let calls = calls.into_iter().map(|(name, input)| (name.into(), arguments(input))).collect();
        Self::new(200, Content::Reply(Reply { calls, ..Reply::default() }))
    }

    /// An error in a shape that clients of all three APIs understand.
    pub fn error(status: u16, message: &str) -> Self {
        let kind = match status {
            401 => "authentication_error",
            429 => "rate_limit_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        Self::json(status, &json!({"type": "error", "error": {"type": kind, "message": message}}))
    }

    pub fn json(status: u16, body: &Value) -> Self {
        Self::raw(status, [body.to_string()]).header("content-type", "application/json")
    }

    /// A stream of exactly these frames. A JSON string, such as `"[DONE]"`, is sent without its quotes.
    pub fn events(frames: impl IntoIterator<Item = Value>) -> Self {
        Self::raw(200, frames.into_iter().map(event)).header("content-type", "text/event-stream")
    }

    /// A body of exactly these bytes, in these chunks.
    pub fn raw(status: u16, chunks: impl IntoIterator<Item = impl Into<Vec<u8>>>) -> Self {
        Self::new(status, Content::Raw(chunks.into_iter().map(Into::into).collect()))
    }

    /// Nothing at all, until the client leaves.
    pub fn silence() -> Self {
        Self { ending: Ending::Silence, ..Self::text("") }
    }

    /// Closes the connection without a byte.
    pub fn hang_up() -> Self {
        Self { ending: Ending::HangUp, ..Self::silence() }
    }

    fn new(status: u16, content: Content) -> Self {
        Self {
            content,
            status,
            headers: Vec::new(),
            ending: Ending::Whole,
            pause: Duration::ZERO,
            delay: Duration::ZERO,
        }
    }

    fn edit(mut self, edit: impl FnOnce(&mut Reply)) -> Self {
        match &mut self.content {
            Content::Reply(reply) => edit(reply),
            Content::Raw(_) => panic!("exact bytes cannot be changed like a reply"),
        }
        self
    }

    /// Text before the calls.
    pub fn with_text(self, text: impl Into<String>) -> Self {
        self.edit(|reply| reply.text = text.into())
    }

    /// Reasoning, which is signed where the API signs it, and checked when it comes back.
    pub fn with_reasoning(self, reasoning: impl Into<String>) -> Self {
        self.edit(|reply| reply.reasoning = reasoning.into())
    }

    /// The ids of the calls, in place of fresh ones.
    pub fn with_ids<'a>(self, ids: impl IntoIterator<Item = &'a str>) -> Self {
        self.edit(|reply| reply.ids = ids.into_iter().map(Into::into).collect())
    }

    /// The tokens to report, in place of one for every four bytes.
    pub fn with_usage(self, input: u64, output: u64) -> Self {
        self.edit(|reply| reply.usage = Some((input, output)))
    }

    /// Ends the reply by the output limit.
    pub fn at_length_limit(self) -> Self {
        self.edit(|reply| reply.hit_limit = true)
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Drops the connection after the chunks, or just before a reply would say that it is finished.
    pub fn cut(self) -> Self {
        Self { ending: Ending::Cut, ..self }
    }

    /// Stops where [`cut`](Self::cut) does, and stays silent until the client leaves.
    pub fn hang(self) -> Self {
        Self { ending: Ending::Hang, ..self }
    }

    /// Stops where [`cut`](Self::cut) does, and repeats `chunk` until the client leaves.
    pub fn then_forever(self, chunk: impl Into<Vec<u8>>) -> Self {
        Self { ending: Ending::Repeat(chunk.into()), ..self }
    }

    /// Writes each chunk by itself, with a pause after it.
    pub fn paced(self, pause: Duration) -> Self {
        Self { pause, ..self }
    }

    /// Begins only after this time, while other requests are answered.
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// The body that answers `request`, one event in each chunk. Made-up ids differ by `serial`.
    pub fn chunks(&self, request: &Request, serial: usize) -> Vec<Vec<u8>> {
        let reply = match &self.content {
            Content::Raw(chunks) => return chunks.clone(),
            Content::Reply(reply) => render(reply, request, serial),
        };
        let is_whole = self.ending == Ending::Whole;
        if request.body["stream"] == true {
            let closing = reply.closing.into_iter().filter(|_| is_whole);
            return reply.events.into_iter().chain(closing).map(event).collect();
        }
        let mut body = reply.whole.to_string().into_bytes();
        body.truncate(body.len() - usize::from(!is_whole));
        vec![body]
    }

    /// The same answer as exact bytes.
    pub(super) fn rendered(self, request: &Request, serial: usize) -> Self {
        if matches!(self.content, Content::Raw(_)) {
            return self;
        }
        let kind = if request.body["stream"] == true { "text/event-stream" } else { "application/json" };
        Self { content: Content::Raw(self.chunks(request, serial)), ..self }.header("content-type", kind)
    }

    pub(super) fn raw_chunks(&self) -> &[Vec<u8>] {
        match &self.content {
            Content::Raw(chunks) => chunks,
            Content::Reply(_) => panic!("a model's reply answers only a model request"),
        }
    }
}

fn event(frame: Value) -> Vec<u8> {
    match (frame.as_str(), frame["type"].as_str()) {
        (Some(text), _) => format!("data: {text}\n\n"),
        (None, Some(name)) => format!("event: {name}\ndata: {frame}\n\n"),
        (None, None) => format!("data: {frame}\n\n"),
    }
    .into()
}
