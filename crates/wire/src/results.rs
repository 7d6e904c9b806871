//! Tool results, to and from the protocol's shape.
//!
//! Between two Tenons a result also has `text`, which is what the model reads, and `images`.

use serde::Deserialize;
use serde_json::{Value, json};
use tenon_types::{Code, Fault, Image, Object, ToolResult, text};

use crate::shapes::{self, parse};

/// Without `output`, a result's text is the `text` of one.
pub fn to_wire(result: &ToolResult) -> Value {
    let text = (!result.text.is_empty()).then(|| json!({"text": result.text}));
    let mut wire = json!({"ok": result.error.is_none()});
    if let Some(fault) = &result.error {
        wire["error"] = error(fault);
    }
    if let Some(output) = result.output.clone().map(Value::from).or(text) {
        wire["output"] = output;
    }
    wire
}

pub fn error(fault: &Fault) -> Value {
    json!({"code": fault.code, "message": fault.to_string()})
}

pub fn fault(error: &shapes::Error) -> Fault {
    Fault::new(Code::from(error.code.0.clone()), &error.message.0)
}

/// `None` for a malformed one.
pub fn from_wire(wire: &Value) -> Option<ToolResult> {
    let (output, error) = match parse(wire).ok()? {
        shapes::ToolResult::Success(success) => (success.output.0, None),
        shapes::ToolResult::Failure(failure) => (failure.output.0, Some(failure.error)),
    };
    let details = error.as_ref().and_then(|error| error.details.0.as_ref());
    let text = wire["text"].as_str().map_or_else(|| in_lines(output.as_ref(), details), String::from);
    let images = Vec::<Image>::deserialize(&wire["images"]).unwrap_or_default();
    Some(ToolResult { text, error: error.as_ref().map(fault), output, images, ..ToolResult::default() })
}

/// A result for the model, with the length of one of Tenon's own.
pub fn capped(mut result: ToolResult) -> ToolResult {
    for words in result.error.iter_mut().map(|fault| &mut fault.message).chain([&mut result.text]) {
        if words.len() > text::RESULT_LIMIT {
            *words = text::clip(words, text::RESULT_LIMIT, "Ask for a smaller part.").into_owned();
        }
    }
    result
}

/// Fields as plain text, in which strings are not escaped.
fn in_lines(output: Option<&Object>, details: Option<&Object>) -> String {
    let details =
        details.into_iter().flatten().filter(|(name, _)| output.is_none_or(|it| !it.contains_key(*name)));
    let fields: Vec<_> = output.into_iter().flatten().chain(details).collect();
    let lines = fields.iter().map(|(name, value)| match value {
        Value::String(text) if fields.len() == 1 && *name == "text" => text.clone(),
        Value::String(text) if text.contains('\n') => format!("{name}:\n{text}"),
        Value::String(text) => format!("{name}: {text}"),
        other => format!("{name}: {other}"),
    });
    lines.collect::<Vec<_>>().join("\n")
}
