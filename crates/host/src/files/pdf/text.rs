//! Following the operators that draw a page's text, as ISO 32000 gives them in section 9.

use std::collections::HashMap;

use lopdf::content::{Content, Operation};
use lopdf::{Dictionary, Document, Encoding, Object, ObjectId};

use super::PdfPages;

/// How deep forms may hold forms.
const DEPTH_LIMIT: usize = 8;
const PAGE_LIMIT: usize = 1 << 20;
/// A gap between two pieces of a `TJ` that is a blank, in thousandths of the font's size.
const WORD_GAP: f32 = 150.0;

/// The error follows the file's name.
pub(super) fn pages(bytes: &[u8], first: usize, last: usize) -> Result<PdfPages, String> {
    let document = Document::load_mem(bytes).map_err(|error| format!("is damaged: {error}"))?;
    if document.is_encrypted() {
        return Err("needs a password".into());
    }
    let pages: Vec<_> = document.page_iter().collect();
    if pages.is_empty() {
        return Err("is damaged: it has no pages".into());
    }
    let texts =
        pages.iter().take(last).skip(first.saturating_sub(1)).map(|&page| page_text(&document, page).ok());
    Ok(PdfPages { total: pages.len(), texts: texts.collect() })
}

fn page_text(document: &Document, page: ObjectId) -> lopdf::Result<String> {
    let (own, inherited) = document.get_page_resources(page)?;
    let resources: Vec<_> = own
        .into_iter()
        .chain(inherited.into_iter().filter_map(|id| document.get_dictionary(id).ok()))
        .collect();
    let mut reader = PageReader {
        document,
        text: String::new(),
        line: 0.0,
        scale: 1.0,
        shown_line: 0.0,
        has_moved: false,
        was_word: false,
    };
    reader.read(
        &document.get_page_content_with_limit(page, lopdf::DEFAULT_MAX_DECOMPRESSED_SIZE)?,
        &resources,
        0,
    )?;
    if reader.text.len() > PAGE_LIMIT {
        reader.text += "\n[The rest of this page is left out.]";
    }
    Ok(reader.text)
}

struct PageReader<'a> {
    document: &'a Document,
    text: String,
    /// The height at which text is now drawn, and what a move of 1 adds to it.
    line: f32,
    scale: f32,
    /// The height of the last text.
    shown_line: f32,
    has_moved: bool,
    /// The last piece had several letters. Some programs place each letter by itself, and their moves are no blanks.
    was_word: bool,
}

impl<'a> PageReader<'a> {
    fn read(&mut self, content: &[u8], resources: &[&'a Dictionary], depth: usize) -> lopdf::Result<()> {
        let document = self.document;
        let resource = |kind: &[u8], name: &[u8]| {
            resources.iter().find_map(|&all| {
                all.get_deref(kind, document).ok()?.as_dict().ok()?.get_deref(name, document).ok()
            })
        };
        let mut encodings = HashMap::new();
        let mut font = Vec::new();
        for Operation { operator, operands } in Content::decode(content)?.operations {
            if self.text.len() > PAGE_LIMIT {
                break;
            }
            let number = |index: usize| operands.get(index).and_then(|it| it.as_float().ok()).unwrap_or(0.0);
            let name = || operands.first().and_then(|it| it.as_name().ok()).unwrap_or_default();
            match operator.as_str() {
                "BT" => self.move_to(0.0, 1.0),
                "Tm" => self.move_to(number(5), number(3)),
                "Td" | "TD" => self.move_to(self.line + number(1) * self.scale, self.scale),
                "T*" => self.part('\n'),
                "Tf" => font = name().to_vec(),
                "Tj" | "TJ" | "'" | "\"" => {
                    if !operator.starts_with('T') {
                        self.part('\n');
                    }
                    let encoding = encodings.entry(font.clone()).or_insert_with(|| {
                        resource(b"Font", &font)?.as_dict().ok()?.get_font_encoding(document).ok()
                    });
                    operands.last().into_iter().for_each(|pieces| self.show(pieces, encoding.as_ref()));
                }
                "Do" if depth < DEPTH_LIMIT => {
                    let object = resource(b"XObject", name()).and_then(|it| it.as_stream().ok());
                    let Some(form) = object.filter(|it| {
                        matches!(it.dict.get(b"Subtype").and_then(Object::as_name), Ok(b"Form"))
                    }) else {
                        continue;
                    };
                    let own = form.dict.get_deref(b"Resources", document).and_then(Object::as_dict).ok();
                    let resources: Vec<_> = own.into_iter().chain(resources.iter().copied()).collect();
                    self.read(&form.get_plain_content()?, &resources, depth + 1)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn move_to(&mut self, line: f32, scale: f32) {
        self.line = line;
        self.scale = scale;
        self.has_moved = true;
    }

    fn show(&mut self, pieces: &Object, encoding: Option<&Encoding<'_>>) {
        if (self.line - self.shown_line).abs() > 1.0 {
            self.part('\n');
        } else if self.has_moved && self.was_word {
            self.part(' ');
        }
        self.shown_line = self.line;
        self.has_moved = false;
        let mut letters = 0;
        for piece in pieces.as_array().map_or(std::slice::from_ref(pieces), Vec::as_slice) {
            if let Object::String(codes, _) = piece {
                let text = encoding.and_then(|encoding| Document::decode_text(encoding, codes).ok());
                let text = text.unwrap_or_else(|| "\u{fffd}".into());
                letters += text.chars().count();
                self.text.extend(text.chars().filter(|it| !it.is_control()));
            } else if piece.as_float().is_ok_and(|back| -back > WORD_GAP) {
                self.part(' ');
            }
        }
        self.was_word = letters > 1;
    }

    fn part(&mut self, by: char) {
        self.text.truncate(self.text.trim_end_matches(' ').len());
        if !self.text.ends_with('\n') {
            self.text.push(by);
        }
    }
}
