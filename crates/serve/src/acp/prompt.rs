//! A client's content blocks as a prompt.

use std::path::PathBuf;

use agent_client_protocol::v1::schema::{ContentBlock, EmbeddedResourceResource};
use tenon_agent::{Enclosure, Prompt};
use tenon_types::{Code, Fault};
use url::Url;

fn file(uri: &str) -> Option<PathBuf> {
    Url::parse(uri).ok().filter(|url| url.scheme() == "file")?.to_file_path().ok()
}

/// A file goes by its path, with the lines that a fragment names.
fn name(uri: &str) -> String {
    let lines = uri.find('#').map_or("", |at| &uri[at..]);
    file(uri).map_or_else(|| uri.into(), |path| format!("{}{lines}", path.display()))
}

/// What is linked or enclosed is named where it stood, since editors put it in mid-sentence.
pub fn read(blocks: Vec<ContentBlock>) -> Result<Prompt, Fault> {
    let mut prompt = Prompt::default();
    let mut enclose = |name: String, enclosure| {
        prompt.enclosed.push((name.clone(), enclosure));
        format!("@{name}")
    };
    let refuse = |message| Err(Fault::new(Code::INVALID_INPUT, message).hint("Send text, images or files."));
    for (index, block) in blocks.into_iter().enumerate() {
        let words = match block {
            ContentBlock::Text(content) => content.text,
            ContentBlock::Image(image) => {
                enclose(format!("image-{}", index + 1), Enclosure::Image { base64: image.data })
            }
            ContentBlock::ResourceLink(link) => {
                prompt.files.extend(file(&link.uri));
                format!("@{}", name(&link.uri))
            }
            ContentBlock::Resource(embedded) => match embedded.resource {
                EmbeddedResourceResource::TextResourceContents(it) => {
                    enclose(name(&it.uri), Enclosure::Text(it.text))
                }
                EmbeddedResourceResource::BlobResourceContents(it) => {
                    enclose(name(&it.uri), Enclosure::Image { base64: it.blob })
                }
                _ => return refuse("Tenon cannot read that kind of resource"),
            },
            _ => return refuse("Tenon cannot read that kind of content"),
        };
        let is_word = |character: char| !character.is_whitespace();
        if prompt.text.ends_with(is_word) && words.starts_with(is_word) {
            prompt.text.push(' ');
        }
        prompt.text += &words;
    }
    if prompt.text.trim().is_empty() { refuse("The prompt is empty") } else { Ok(prompt) }
}
