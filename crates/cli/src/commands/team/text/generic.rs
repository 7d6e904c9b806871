//! Any output as text, for the operations that have no view of their own.

use serde_json::Value;
use tenon_types::{Object, text};

use crate::out;

/// Fields that only a program has a use for.
const NOISE: &[&str] = &["repository"];
const CELL_BYTES: usize = 70;

/// A document as its text, a page as a table, and a record as its fields.
pub fn describe(output: &Value) -> String {
    match (output.as_object(), &output["text"], &output["items"]) {
        (Some(fields), Value::String(text), _) if fields.len() == 1 => {
            format!("{text}{}", if text.is_empty() || text.ends_with('\n') { "" } else { "\n" })
        }
        (Some(fields), _, Value::Array(items)) if fields.contains_key("nextCursor") => {
            page(items) + &more(output["nextCursor"].as_str())
        }
        (Some(fields), ..) => self::fields(told(fields).map(|(name, value)| (label(name), block(value)))),
        (None, ..) => block(output) + "\n",
    }
}

/// Labels with their values beside them. A value may have several lines, and an empty one is left out.
pub fn fields<L: AsRef<str>>(rows: impl IntoIterator<Item = (L, String)>) -> String {
    out::table(rows.into_iter().flat_map(|(label, value)| {
        let labels = std::iter::once(label.as_ref()).chain(std::iter::repeat(""));
        let rows = labels.zip(value.trim_end().lines()).map(|(label, line)| [label.into(), line.into()]);
        rows.collect::<Vec<_>>()
    }))
}

/// How to get the next page, if there is one.
pub fn more(cursor: Option<&str>) -> String {
    cursor.map(|cursor| format!("\nFor more, add --cursor {cursor}\n")).unwrap_or_default()
}

fn page(items: &[Value]) -> String {
    let mut columns = Vec::new();
    for (name, _) in items.iter().filter_map(Value::as_object).flat_map(told) {
        if name != "contextRef" && !columns.contains(&name) {
            columns.push(name);
        }
    }
    if columns.is_empty() {
        return "There are none.\n".into();
    }
    let head: Vec<_> = columns.iter().map(|name| label(name).to_uppercase()).collect();
    let row =
        |item: &Value| columns.iter().map(|&name| text::line(&inline(&item[name]), CELL_BYTES)).collect();
    out::table([head].into_iter().chain(items.iter().map(row)))
}

/// The fields that say something.
fn told(fields: &Object) -> impl Iterator<Item = (&str, &Value)> {
    let fields = fields.iter().map(|(name, value)| (name.as_str(), value));
    fields.filter(|(name, value)| !NOISE.contains(name) && !is_blank(value))
}

fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.values().all(is_blank),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

/// A list has a line for each entry.
fn block(value: &Value) -> String {
    match value {
        Value::Array(items) => items.iter().map(inline).collect::<Vec<_>>().join("\n"),
        other => inline(other),
    }
}

fn inline(value: &Value) -> String {
    let parts: Vec<_> = match value {
        Value::Null => Vec::new(),
        Value::String(text) => vec![text.clone()],
        Value::Bool(yes) => vec![if *yes { "yes" } else { "no" }.into()],
        Value::Number(number) => vec![number.to_string()],
        Value::Array(items) => items.iter().map(inline).collect(),
        Value::Object(fields) => {
            told(fields).map(|(name, value)| format!("{}: {}", words(name), inline(value))).collect()
        }
    };
    parts.join(", ")
}

/// `contextRef` is `context ref`.
fn words(name: &str) -> String {
    let spaced =
        name.chars().flat_map(|c| c.is_uppercase().then_some(' ').into_iter().chain(c.to_lowercase()));
    spaced.collect()
}

fn label(name: &str) -> String {
    let mut label = words(name);
    label.get_mut(..1).map(str::make_ascii_uppercase);
    label
}
