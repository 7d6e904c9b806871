//! Transcripts as JSON Lines.

use std::collections::HashMap;
use std::io::{self, BufRead, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use jiff::Timestamp;
use jiff::tz::Offset;
use serde::Serialize;
use serde_json::{Deserializer, Value, json};
use tenon_types::{Attachment, Call, CallId, Code, Fault, Image, Object, Secrets, ToolResult, TurnId, text};

use super::{Line, Said, Transcript};

const FILE_MEBIBYTES: usize = 256;
const LINE_MEBIBYTES: usize = 32;
const MOST_LINES: usize = 1_000_000;
/// Each takes a commit of its own.
const MOST_SESSIONS: usize = 10_000;
const MOST_NAMED: usize = 1000;

impl Transcript {
    /// One object for each line of the file.
    pub fn records(&self) -> impl Iterator<Item = Value> {
        let mut title = self.title.as_deref();
        self.lines.iter().filter_map(move |Line { turn, at, said }| {
            let (kind, fields) = fields(said)?;
            let mut record = json!({
                "session_id": self.source,
                "turn_id": turn,
                "type": kind,
                "timestamp": at.strftime("%Y-%m-%dT%H:%M:%S%.6f+00:00").to_string(),
                "payload": {"type": kind, "turn_id": turn},
            });
            for (name, value) in fields.as_object()?.iter().filter(|(_, value)| !value.is_null()) {
                record["payload"][name] = value.clone();
            }
            if let Some(title) = title.take() {
                record["title"] = title.into();
            }
            Some(record)
        })
    }
}

/// A record's type, and its payload's further fields, of which those that are null are left out.
fn fields(said: &Said) -> Option<(&'static str, Value)> {
    let message = |role, content| json!({"role": role, "content": content});
    let call = |call: &Call| json!({"tool_call_id": call.id, "tool_name": call.name, "input": call.input});
    let images = |images: &[Image]| json!((!images.is_empty()).then_some(images));
    Some(match said {
        Said::User(words) => ("user", json!({"message": message("user", words)})),
        Said::Notice(words) => ("user", json!({"message": message("user", words), "origin": "notice"})),
        Said::Attached(it) => {
            let message = message("user", &it.text);
            let images = images(&it.images);
            (
                "user",
                json!({"message": message, "origin": "attachment", "source": it.source, "images": images}),
            )
        }
        Said::Assistant(words) => ("assistant", json!({"message": message("assistant", words)})),
        Said::Call(it) => ("tool_call", json!({"tool_call": call(it)})),
        Said::UserCall(it) => ("tool_call", json!({"tool_call": call(it), "origin": "user"})),
        Said::Result { call_id, tool, result } => {
            let mut outcome = json!({"ok": result.error.is_none(), "output": {"text": result.text}});
            if let Some(fault) = &result.error {
                outcome["error"] = json!(fault);
            }
            let images = images(&result.images);
            (
                "tool_result",
                json!({"tool_call_id": call_id, "tool_name": tool, "result": outcome, "images": images}),
            )
        }
        Said::Subagent { call_id, said } => {
            let (kind, mut line) = fields(said)?;
            line.as_object_mut()?.retain(|_, value| !value.is_null());
            line["type"] = kind.into();
            ("subagent", json!({"tool_call_id": call_id, "line": line}))
        }
        Said::Stopped(_) => return None,
    })
}

/// What could be read of a file.
#[derive(Debug, Default)]
pub struct Transcripts {
    pub sessions: Vec<Transcript>,
    /// The first thousand, and where the file could be read no further.
    pub damaged: Vec<Damage>,
    pub damaged_lines: usize,
}

#[derive(Clone, Debug, Serialize)]
pub struct Damage {
    /// From 1.
    pub line: usize,
    pub problem: String,
}

impl Transcripts {
    /// Reads JSON Lines, gzipped or not, and masks the secrets in them. It blocks.
    pub fn read(mut file: impl BufRead, secrets: &Secrets) -> io::Result<Self> {
        let is_gzip = file.fill_buf()?.starts_with(&[0x1f, 0x8b]);
        let file: Box<dyn Read> = if is_gzip { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
        let file = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
        let mut bytes = Vec::new();
        let mut end = match file.take((FILE_MEBIBYTES << 20) as u64).read_to_end(&mut bytes) {
            Ok(length) if length >= FILE_MEBIBYTES << 20 => {
                Some(format!("the file is over {FILE_MEBIBYTES} MiB"))
            }
            Ok(_) => None,
            Err(error) if is_gzip => Some(format!("the gzip data is cut short or damaged ({error})")),
            Err(error) => return Err(error),
        };
        text::mend_surrogates(&mut bytes);
        let mut reader = JsonlReader { secrets, found: Self::default(), known: HashMap::new(), last: None };
        let mut line = 0;
        let mut lines = bytes.split(|&byte| byte == b'\n').peekable();
        while let Some(bytes) = lines.next() {
            line += 1;
            if line > MOST_LINES {
                end = Some("the file has over a million lines".into());
                break;
            }
            // Where the file could be read no further, that is what is wrong with its last line.
            if let Some(problem) =
                reader.line(bytes).err().filter(|_| end.is_none() || lines.peek().is_some())
            {
                reader.found.damaged_lines += 1;
                if reader.found.damaged.len() < MOST_NAMED {
                    reader.found.damaged.push(Damage { line, problem });
                }
            }
        }
        let mut found = reader.found;
        for Transcript { lines, .. } in &mut found.sessions {
            // Lines before the first time get that time.
            let now = Timestamp::now();
            let first = lines.iter().map(|line| line.at).find(|at| *at != Timestamp::MAX);
            for Line { at, .. } in lines {
                *at =
                    first.filter(|_| *at == Timestamp::MAX).unwrap_or(*at).clamp(Timestamp::UNIX_EPOCH, now);
            }
        }
        if let Some(cause) = end {
            found.damaged_lines += 1;
            found.damaged.push(Damage { line, problem: format!("{cause}, so the rest is not read") });
        }
        Ok(found)
    }
}

struct JsonlReader<'a> {
    secrets: &'a Secrets,
    found: Transcripts,
    /// The position of each source in `found.sessions`.
    known: HashMap<String, usize>,
    /// That of the last line, to which a line without a source belongs. Past the end, if it was left out.
    last: Option<usize>,
}

impl JsonlReader<'_> {
    fn line(&mut self, bytes: &[u8]) -> Result<(), String> {
        if bytes.len() > LINE_MEBIBYTES << 20 {
            return Err(format!("it is over {LINE_MEBIBYTES} MiB"));
        } else if text::has_too_many_values(bytes) {
            return Err("it has over a million values".into());
        }
        let line = str::from_utf8(bytes).map_err(|_| "it is not UTF-8")?;
        // Files that were joined have a mark in the middle, and a crash can leave zeros. A comma is from a list.
        let line = line.trim_matches(['\u{feff}', '\0', '\r', ',']);
        let mut outcome = Ok(());
        for record in Deserializer::from_str(line).into_iter::<Object>() {
            let mut record = record.map_err(|error| match error.is_eof() {
                true if line.trim() == "{" => "a record must be on one line, as `jq -c` writes it",
                true => "it is cut short",
                false => "it is not a JSON object",
            })?;
            self.secrets.mask_object(&mut record);
            outcome = outcome.and(self.record(record.into()));
        }
        outcome
    }

    fn record(&mut self, record: Value) -> Result<(), String> {
        let field = |name| record[name].as_str().or(record["payload"][name].as_str());
        let said = said(field("type").ok_or("it has no `type`")?, &record["payload"])?;
        let sessions = &mut self.found.sessions;
        let index = match (field("session_id"), self.last) {
            (None, Some(last)) => last,
            (source, _) if sessions.len() == MOST_SESSIONS => {
                self.known.get(source.unwrap_or_default()).copied().unwrap_or(MOST_SESSIONS)
            }
            (source, _) => {
                *self.known.entry(source.unwrap_or_default().into()).or_insert_with_key(|source| {
                    sessions.push(Transcript { source: source.clone(), ..Transcript::default() });
                    sessions.len() - 1
                })
            }
        };
        self.last = Some(index);
        let Transcript { title, lines, .. } = sessions
            .get_mut(index)
            .ok_or("its session comes after the first 10,000, so it needs a file of its own")?;
        *title = title.take().or(record["title"].as_str().map(String::from));
        let at = field("timestamp").and_then(time).or(lines.last().map(|last| last.at));
        let turn = TurnId::new(field("turn_id").unwrap_or_default());
        lines.push(Line { turn, at: at.unwrap_or(Timestamp::MAX), said });
        Ok(())
    }
}

/// One without a zone is taken as UTC.
fn time(text: &str) -> Option<Timestamp> {
    text.parse().or_else(|_| Offset::UTC.to_timestamp(text.parse()?)).ok()
}

fn said(kind: &str, payload: &Value) -> Result<Said, String> {
    let lacks = |what| format!("its payload has no `{what}`");
    let content = || match &payload["message"]["content"] {
        Value::String(words) => Ok(words.clone()),
        Value::Null => Err(lacks("message.content")),
        _ => Err("its `message.content` is not a string".into()),
    };
    let words = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    Ok(match (kind, payload["origin"].as_str()) {
        ("user", Some("notice")) => Said::Notice(content()?),
        ("user", Some("attachment")) => {
            let source = words(&payload["source"]);
            let images = images(payload);
            Said::Attached(Attachment { source, text: content()?, images, ..Attachment::default() })
        }
        ("user", _) => Said::User(content()?),
        ("assistant", _) => Said::Assistant(content()?),
        ("tool_call", origin) => {
            let call = &payload["tool_call"];
            let name = call["tool_name"].as_str().ok_or_else(|| lacks("tool_call.tool_name"))?;
            let input = match &call["input"] {
                Value::Null => Object::new(),
                input => input.as_object().ok_or("its `tool_call.input` is not an object")?.clone(),
            };
            let call = Call { id: CallId::new(words(&call["tool_call_id"])), ..Call::new(name, input) };
            if origin == Some("user") { Said::UserCall(call) } else { Said::Call(call) }
        }
        ("subagent", _) => {
            let line = &payload["line"];
            let kind =
                line["type"].as_str().filter(|kind| *kind != "subagent").ok_or_else(|| lacks("line.type"))?;
            Said::Subagent {
                call_id: CallId::new(words(&payload["tool_call_id"])),
                said: said(kind, line)?.into(),
            }
        }
        ("tool_result", _) => {
            let outcome = Some(&payload["result"])
                .filter(|result| result.is_object())
                .ok_or_else(|| lacks("result"))?;
            let error = (outcome["ok"] == false || !outcome["error"].is_null()).then(|| {
                serde_json::from_value(outcome["error"].clone()).unwrap_or_else(|_| {
                    Fault::new(Code::TOOL_EXCEPTION, format!("The call failed. {}", prose(&outcome["error"])))
                })
            });
            let result =
                ToolResult { error, images: images(payload), ..ToolResult::ok(prose(&outcome["output"])) };
            Said::Result {
                call_id: CallId::new(words(&payload["tool_call_id"])),
                tool: words(&payload["tool_name"]),
                result,
            }
        }
        _ => return Err(format!("its type {:?} is unknown", text::line(kind, 40))),
    })
}

/// A tool's output as plain text, as a model gets it.
fn prose(output: &Value) -> String {
    match output {
        Value::Null => String::new(),
        Value::String(words) => words.clone(),
        Value::Object(fields) if fields.len() == 1 && output["text"].is_string() => prose(&output["text"]),
        Value::Object(fields) => {
            let mut lines: Vec<_> =
                fields.iter().map(|(name, value)| format!("{name}: {}", prose(value))).collect();
            lines.sort();
            lines.join("\n")
        }
        other => {
            let mut sorted = other.clone();
            sorted.sort_all_objects();
            sorted.to_string()
        }
    }
}

/// Only of a form that a provider takes, or the session could never go on.
fn images(payload: &Value) -> Vec<Image> {
    let mut images: Vec<Image> = serde_json::from_value(payload["images"].clone()).unwrap_or_default();
    images.retain(|Image { media_type, base64 }| {
        let start = match media_type.as_str() {
            "image/png" => "iVBORw0KGg",
            "image/jpeg" => "/9j/",
            "image/webp" => "UklGR",
            _ => return false,
        };
        let is_digit = |byte: u8| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte);
        base64.starts_with(start) && base64.len().is_multiple_of(4) && base64.bytes().all(is_digit)
    });
    images
}
