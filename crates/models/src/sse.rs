//! Server-sent events, from bytes that arrive in any pieces.

use crate::failure::HttpFailure;

/// The most that one event, or a reply that is not streamed, may hold.
pub(crate) const EVENT_LIMIT: usize = 16 << 20;

#[derive(Default)]
pub(crate) struct SseEvent {
    pub name: String,
    pub data: String,
}

#[derive(Default)]
pub(crate) struct SseParser {
    line: Vec<u8>,
    after_cr: bool,
    event: SseEvent,
}

impl SseParser {
    /// Consumes `bytes` up to the end of the next event that has data, or else all of them.
    pub fn next(&mut self, bytes: &mut &[u8]) -> Result<Option<SseEvent>, HttpFailure> {
        while let Some(&first) = bytes.first() {
            if std::mem::take(&mut self.after_cr) && first == b'\n' {
                *bytes = &bytes[1..];
                continue;
            }
            let (part, rest) = bytes.split_at(memchr::memchr2(b'\n', b'\r', bytes).unwrap_or(bytes.len()));
            if self.event.data.len() + self.line.len() + part.len() > EVENT_LIMIT {
                return Err(HttpFailure::too_large("an event", EVENT_LIMIT));
            }
            self.line.extend_from_slice(part);
            *bytes = rest.get(1..).unwrap_or_default();
            self.after_cr = rest.first() == Some(&b'\r');
            if !rest.is_empty()
                && let Some(event) = self.end_line()
            {
                return Ok(Some(event));
            }
        }
        Ok(None)
    }

    fn end_line(&mut self) -> Option<SseEvent> {
        if self.line.is_empty() {
            return Some(std::mem::take(&mut self.event)).filter(|event| !event.data.is_empty());
        }
        let line = String::from_utf8_lossy(&self.line);
        if let Some((field, value)) = line.split_once(':') {
            match field {
                "event" => self.event.name = value.trim().into(),
                // Older llama.cpp servers put an error in a field of its own.
                "data" | "error" => {
                    self.event.data.extend([value, "\n"]);
                    if field == "error" {
                        self.event.name = field.into();
                    }
                }
                _ => {}
            }
        }
        self.line.clear();
        None
    }
}
