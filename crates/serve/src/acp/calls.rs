//! Calls, their changes and their results, as a client shows them.

use std::path::Path;

use agent_client_protocol::v1::schema::{
    ContentBlock, Diff, ImageContent, Plan, PlanEntry, PlanEntryPriority, PlanEntryStatus, ToolCall,
    ToolCallContent, ToolCallId, ToolCallLocation, ToolKind,
};
use serde_json::Value;
use tenon_types::{Action, Approval, Call, Checklist, Grant, ItemStatus, ToolResult, text};

pub fn describe(id: ToolCallId, call: &Call, cwd: &Path) -> ToolCall {
    let kind = match call.name.as_str() {
        "Read" | "ListFiles" | "ProjectContext" => ToolKind::Read,
        "Find" | "Search" | "ToolSearch" | "WebSearch" => ToolKind::Search,
        "Write" | "Edit" | "apply_patch" => ToolKind::Edit,
        "Bash" | "Command" | "Job" => ToolKind::Execute,
        Call::AGENT | Checklist::TOOL => ToolKind::Think,
        _ => ToolKind::Other,
    };
    let title = match call.name.as_str() {
        "Bash" if !call.subject().is_empty() => call.subject(),
        name => format!("{name} {}", call.subject()),
    };
    let line = call.input.get("offset").and_then(Value::as_u64).and_then(|line| u32::try_from(line).ok());
    let path = word(call, "path").filter(|_| ["Read", "Write", "Edit"].contains(&call.name.as_str()));
    ToolCall::new(id, text::line(&exact(title.trim_end()).replace('\n', " ⏎ "), 200))
        .name(call.name.clone())
        .kind(kind)
        .locations(path.map(|path| ToolCallLocation::new(cwd.join(path)).line(line)).into_iter().collect())
        .raw_input(Value::from(call.input.clone()))
}

/// The protocol knows no cancelled entry, so such an item is left out.
pub fn plan(checklist: Checklist) -> Plan {
    let entries = checklist.0.into_iter().filter_map(|item| {
        let status = match item.status {
            ItemStatus::Pending => PlanEntryStatus::Pending,
            ItemStatus::InProgress => PlanEntryStatus::InProgress,
            ItemStatus::Completed => PlanEntryStatus::Completed,
            ItemStatus::Cancelled => return None,
        };
        Some(PlanEntry::new(item.content, PlanEntryPriority::Medium, status))
    });
    Plan::new(entries.collect())
}

fn word<'a>(call: &'a Call, name: &str) -> Option<&'a str> {
    call.input.get(name)?.as_str()
}

/// As much of a change as the call itself tells, which is all that a stored session has.
pub fn stated_change(call: &Call, cwd: &Path) -> Option<Diff> {
    let (before, after) = match call.name.as_str() {
        "Edit" => (word(call, "find"), word(call, "replace")?),
        "Write" => (None, word(call, "content")?),
        _ => return None,
    };
    Some(Diff::new(cwd.join(word(call, "path")?), after).old_text(before.map(String::from)))
}

pub fn changes(action: &Action) -> Vec<Diff> {
    let diff = |change: &Action| {
        let Action::Change { path, before, after } = change else { return None };
        Some(Diff::new(path, after.as_deref().unwrap_or_default()).old_text(before.clone()))
    };
    action.changes().iter().filter_map(diff).collect()
}

/// Exactly what the user is asked to allow.
pub fn question(Approval { action, grants, .. }: &Approval) -> Vec<ToolCallContent> {
    let mut lines = match action {
        Action::Change { after: None, .. } => vec!["The file is deleted.".into()],
        Action::Change { .. } => Vec::new(),
        Action::Changes { changes } => {
            let deleted = changes.iter().filter_map(|change| match change {
                Action::Change { path, after: None, .. } => Some(fenced(&exact(&path.to_string_lossy()))),
                _ => None,
            });
            deleted.map(|path| format!("This file is deleted:\n\n{path}")).collect()
        }
        Action::Command { command, cwd, confined, background } => {
            let how = if *confined { "In the sandbox" } else { "**Without a sandbox**" };
            let place = format!("{how}{}, in:", if *background { " and in the background" } else { "" });
            vec![fenced(&exact(command)), place, fenced(&exact(&cwd.to_string_lossy()))]
        }
        Action::Input { command, input } => {
            vec![fenced(&exact(input)), "Typed into the job that runs:".into(), fenced(&exact(command))]
        }
        Action::Call { input, .. } => vec![fenced(&exact(&format!("{:#}", Value::from(input.clone()))))],
    };
    lines.extend(grants.iter().filter_map(|grant| match grant {
        Grant::Write if action.changes().is_empty() => Some("It may change files.".into()),
        Grant::Network => Some("It may use **the network**.".into()),
        Grant::Git => Some("It may write to **.git**.".into()),
        Grant::Secrets => Some("It may read **the project's secrets**.".into()),
        Grant::MemoryWrite => Some("It changes **the project's memory**.".into()),
        Grant::Write | Grant::Command => None,
    }));
    let words = (!lines.is_empty()).then(|| lines.join("\n\n").into());
    changes(action).into_iter().map(Into::into).chain(words).collect()
}

pub fn result(result: &ToolResult, changes: Vec<Diff>) -> Vec<ToolCallContent> {
    if result.error.is_none() && !changes.is_empty() {
        return changes.into_iter().map(Into::into).collect();
    }
    let images = result.images.iter();
    let images = images.map(|it| ContentBlock::Image(ImageContent::new(&*it.base64, &*it.media_type)).into());
    [output(&result.for_model())].into_iter().chain(images).collect()
}

pub fn output(words: &str) -> ToolCallContent {
    fenced(&text::plain(words)).into()
}

/// Clients read text as Markdown, in which nothing inside this fence has a meaning.
pub fn fenced(words: &str) -> String {
    let longest = words.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}\n{}\n{fence}", words.trim_end_matches('\n'))
}

/// With the characters that could not be seen spelled out.
pub fn exact(words: &str) -> String {
    let mut shown = String::new();
    for character in words.chars() {
        match text::is_invisible(character) && !"\n\t".contains(character) {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    shown
}
