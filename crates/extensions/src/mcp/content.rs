//! What servers send, as text and images.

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
    // A server that sends both says the same in each.
    let has_text = list_of(&result["content"]).iter().any(|block| block["type"] != "resource_link");
    if !has_text && !result["structuredContent"].is_null() {
        reader.parts.push(result["structuredContent"].to_string());
    }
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
