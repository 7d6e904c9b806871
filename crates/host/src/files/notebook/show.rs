//! A notebook as the model reads it: each cell's source, and the text of its outputs.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use tenon_types::{Fault, Secrets, text};

use super::{Notebook, joined};

/// How much is shown of one cell's outputs.
const OUTPUT_LIMIT: usize = 4000;
const BASE64: &str = ";base64,";
/// Anything shorter is more likely to be code than data.
const SHORTEST_DATA: usize = 64;
/// Stands for the data of a `data:` address.
pub(super) const LEFT_OUT: &str = ";base64,[left out]";

#[derive(Deserialize)]
struct Output<'a> {
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    /// By media type.
    #[serde(borrow, default)]
    data: BTreeMap<String, &'a RawValue>,
    ename: Option<String>,
    evalue: Option<String>,
    #[serde(default)]
    traceback: Vec<String>,
}

pub(in crate::files) fn show(bytes: &[u8], shown: &str, secrets: &Secrets) -> Result<String, Fault> {
    let notebook = Notebook::parse(bytes, shown)?;
    if notebook.cells.is_empty() {
        return Ok("[The notebook has no cells.]\n".into());
    }
    let mut lines = String::new();
    for cell in &notebook.cells {
        lines += &format!("[{} cell {}]\n", cell.kind, cell.id);
        push_lines(&mut lines, &without_base64(&cell.source()));
        let outputs = cell.outputs.map(words).unwrap_or_default();
        if !outputs.is_empty() {
            // A secret that is cut could no longer be masked.
            secrets.learn_from(&outputs);
            lines += "[its output]\n";
            push_lines(
                &mut lines,
                &text::clip(&secrets.mask(&outputs), OUTPUT_LIMIT, "Search finds the rest."),
            );
        }
    }
    Ok(lines)
}

fn words(outputs: &RawValue) -> String {
    let Ok(outputs) = serde_json::from_str::<Vec<&RawValue>>(outputs.get()) else {
        return "[damaged]".into();
    };
    let mut words = String::new();
    for output in outputs {
        let Ok(output) = serde_json::from_str::<Output>(output.get()) else {
            push_lines(&mut words, "[damaged]");
            continue;
        };
        let plain = output.text.or(output.data.get("text/plain").copied()).and_then(joined);
        let error = output.ename.map(|name| format!("{name}: {}", output.evalue.unwrap_or_default()));
        let others =
            output.data.keys().filter(|kind| *kind != "text/plain").map(|kind| format!("[{kind} left out]"));
        for part in plain.into_iter().chain(error).chain(output.traceback).chain(others) {
            push_lines(&mut words, &without_base64(&text::plain(&part)));
        }
    }
    words
}

fn push_lines(text: &mut String, lines: &str) {
    *text += lines;
    if !lines.is_empty() && !lines.ends_with('\n') {
        text.push('\n');
    }
}

/// Shortens each `data:` address, such as that of an image that was pasted into Markdown.
fn without_base64(text: &str) -> String {
    let mut parts = text.split(BASE64);
    let mut kept = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let rest = part.trim_start_matches(|it: char| it.is_ascii_alphanumeric() || "+/=".contains(it));
        if part.len() - rest.len() < SHORTEST_DATA {
            kept += BASE64;
            kept += part;
        } else {
            kept += LEFT_OUT;
            kept += rest;
        }
    }
    kept
}
