//! The `fake` model: a few fixed prompts become calls, and their results become fixed sentences.

use serde_json::Value;
use tenon_types::{Call, Message, ModelRequest, Origin, Reply, ToolResult, ToolSpec, ToolUse};

const HELP: &str = "Fake model only supports deterministic prompts: 'read <path>', \
    'edit <path> ::: <find> ::: <replace>', 'bash <command>', 'list <path>', 'search <path> ::: <pattern>', \
    'write <path> ::: <content>', or 'tool <tool_name> <json_object>'.";

pub(crate) fn reply(request: &ModelRequest<'_>) -> Reply {
    // Project text may follow the prompt or result that is to be answered.
    let is_material = |message: &&Message| {
        matches!(message, Message::User { origin: Origin::Material(_), .. } | Message::Attachment(_))
    };
    let outcome = match request.messages.iter().rfind(|message| !is_material(message)) {
        Some(Message::User { text, .. }) if request.tool_use == ToolUse::Auto => {
            call(text.trim(), request.tools)
        }
        Some(Message::Result { tool, result, .. }) => Err(report(tool, result)),
        _ => Err(HELP.into()),
    };
    match outcome {
        Ok(call) => Reply { calls: vec![call], ..Reply::default() },
        Err(text) => Reply { text, ..Reply::default() },
    }
}

/// The call that a prompt asks for, or else the text to answer with.
fn call(prompt: &str, tools: &[ToolSpec]) -> Result<Call, String> {
    let (keyword, rest) = prompt.split_once(' ').ok_or(HELP)?;
    let (tool, fields, values): (_, &[&str], Vec<_>) = match keyword {
        "read" => ("Read", &["path"], vec![rest]),
        "list" => ("ListFiles", &["path"], vec![rest]),
        "bash" => ("Bash", &["command"], vec![rest]),
        "edit" => ("Edit", &["path", "find", "replace"], rest.split(":::").collect()),
        "search" => ("Search", &["path", "pattern"], rest.split(":::").collect()),
        "write" => ("Write", &["path", "content"], rest.splitn(2, ":::").collect()),
        "tool" => return any_call(rest.trim(), tools),
        _ => return Err(HELP.into()),
    };
    let input = fields.iter().zip(values.iter().map(|value| value.trim()));
    let is_missing =
        |(field, value): (&&str, &str)| value.is_empty() && !["find", "replace", "content"].contains(field);
    if values.len() != fields.len() || input.clone().any(is_missing) {
        return Err(HELP.into());
    }
    Ok(Call::new(tool, input.map(|(&field, value)| (field.into(), value.into())).collect()))
}

fn any_call(words: &str, tools: &[ToolSpec]) -> Result<Call, String> {
    let (name, json) = words
        .split_once(char::is_whitespace)
        .ok_or("Fake model tool prompts use: tool <tool_name> <json_object>.")?;
    if !tools.iter().any(|tool| tool.name == name) {
        return Err(format!("Tool is not available in the current fake model catalog: {name}"));
    }
    match serde_json::from_str(json) {
        Ok(Value::Object(input)) => Ok(Call::new(name, input)),
        Ok(_) => Err("Fake model tool input must be a JSON object.".into()),
        Err(error) => Err(format!("Fake model tool input must be valid JSON: {error}")),
    }
}

fn report(tool: &str, result: &ToolResult) -> String {
    if let Some(error) = &result.error {
        return format!("{tool} failed: {error}");
    }
    let Some(output) = &result.output else { return format!("{tool} completed.") };
    let text = |field| output.get(field).and_then(Value::as_str);
    let number = |field| output.get(field).and_then(Value::as_i64).unwrap_or(0);
    let count = |field| output.get(field).and_then(Value::as_array).map_or(0, Vec::len);
    let done = format!("{tool} completed for {}", text("path").unwrap_or("<unknown>"));
    match tool {
        "Read" => format!("{done}\n{}", text("content").unwrap_or_default()),
        "Edit" => format!("{done} with {} replacement(s).", number("replacements")),
        "Write" => format!("{done} with {} byte(s).", number("bytes")),
        "ListFiles" => format!("{done} with {} entry/entries.", count("entries")),
        "Search" => format!("{done} with {} match(es).", count("matches")),
        "Bash" => {
            let streams = ["stdout", "stderr"].map(|name| match text(name).unwrap_or_default().trim_end() {
                "" => String::new(),
                output => format!("\n{name}:\n{output}"),
            });
            format!("Bash completed with exit code {}.{}", number("exit_code"), streams.concat())
        }
        _ => format!("{tool} completed."),
    }
}
