//! What servers send, as text and images.

use std::collections::HashSet;

use serde_json::Value;
use tenon_host::files::encoded_image;
use tenon_types::{Image, text};

use super::{list_of, text_of};

/// Of one result.
const MOST_IMAGES: usize = 8;

#[derive(Default)]
struct ContentText {
    parts: Vec<String>,
    images: Vec<Image>,
}

/// The result of `tools/call`, `resources/read` or `prompts/get`. No base64 gets into the text.
pub fn describe(result: &Value) -> (String, Vec<Image>) {
    let mut reader = ContentText::default();
    list_of(&result["content"]).iter().for_each(|block| reader.block(block));
    reader.parts.extend(structured(result));
    list_of(&result["contents"]).iter().for_each(|resource| reader.resource(resource));
    let messages = list_of(&result["messages"]);
    for message in messages {
        if messages.len() > 1 {
            reader.parts.push(format!("[{}]", text::line(text_of(&message["role"]), 20)));
        }
        reader.block(&message["content"]);
    }
    (reader.parts.join("\n"), reader.images)
}

/// A result's `structuredContent`, unless one of its texts says the same.
fn structured(result: &Value) -> Option<String> {
    let data = result.get("structuredContent").filter(|data| !data.is_null())?;
    // Python's SDK puts a tool's plain value into an object.
    let plain = data.as_object().filter(|fields| fields.len() == 1).and_then(|fields| fields.get("result"));
    let is_same = |words: &str| {
        let parse = || serde_json::from_str::<Value>(words).is_ok_and(|it| it == *data || Some(&it) == plain);
        plain.is_some_and(|plain| plain == words) || (!text::has_too_many_values(words.as_bytes()) && parse())
    };
    let blocks = list_of(&result["content"]);
    if blocks.iter().filter_map(|block| block["text"].as_str()).any(is_same) {
        return None;
    }
    let binary =
        blocks.iter().filter_map(|block| block["data"].as_str().or(block["resource"]["blob"].as_str()));
    let binary: HashSet<_> = binary.filter(|base64| !base64.is_empty()).collect();
    let mut data = data.clone();
    let mut open = vec![&mut data];
    while let Some(value) = open.pop() {
        match value {
            Value::String(words) if binary.contains(words.as_str()) => *words = "[given above]".into(),
            Value::Array(items) => open.extend(items),
            Value::Object(fields) => open.extend(fields.values_mut()),
            _ => {}
        }
    }
    Some(data.to_string())
}

impl ContentText {
    fn block(&mut self, block: &Value) {
        match text_of(&block["type"]) {
            "text" => self.parts.push(text_of(&block["text"]).into()),
            "image" => self.image(text_of(&block["data"])),
            "resource" => {
                self.parts
                    .push(format!("[Resource {}]", text::line(text_of(&block["resource"]["uri"]), 2048)));
                self.resource(&block["resource"]);
            }
            "resource_link" => {
                let words = ["uri", "name", "description"].map(|field| text_of(&block[field])).join(" ");
                self.parts.push(format!("[Link to the resource {}]", text::line(&words, 2048)));
            }
            other => self.parts.push(format!("[Content of type {:?} is left out]", text::line(other, 40))),
        }
    }

    fn resource(&mut self, resource: &Value) {
        let kind = text::line(text_of(&resource["mimeType"]), 80);
        let blob = text_of(&resource["blob"]);
        match resource["text"].as_str() {
            Some(words) => self.parts.push(words.into()),
            None if kind.starts_with("image/") => self.image(blob),
            None => {
                let size = blob.trim_end_matches('=').len() * 3 / 4;
                self.parts.push(format!("[{size} bytes of type {kind:?} are left out]"));
            }
        }
    }

    fn image(&mut self, base64: &str) {
        let line = match encoded_image(base64, "from the server") {
            Ok(shown) if shown.images.iter().any(|image| self.images.contains(image)) => return,
            Ok(_) if self.images.len() == MOST_IMAGES => {
                format!("[An image is left out: {MOST_IMAGES} are sent]")
            }
            Ok(shown) => {
                self.images.extend(shown.images);
                format!("[Image {}]", shown.text)
            }
            Err(fault) => format!("[An image is left out. {}]", fault.message),
        };
        self.parts.push(line);
    }
}
