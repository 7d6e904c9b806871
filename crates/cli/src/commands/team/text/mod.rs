//! The outputs of operations, for people.

mod generic;
mod lanes;
mod overview;
pub mod release;
pub mod talk;
pub mod task;
pub mod work;

use std::io::IsTerminal;

use serde::Deserialize;
use serde_json::Value;
use tenon_ops::*;
use tenon_tasks::Project;

pub use self::generic::fields;
use super::screen::{Size, wrap};

/// What an operation gave, or for a change, what has become of its record.
pub fn describe(spec: &OperationSpec, output: &Value) -> String {
    let designed = match spec.path {
        ProjectList::PATH => view(output, task::projects),
        ProjectShow::PATH => view(output, task::project),
        ProjectRemove::PATH => view(output, |project: &Project| format!("Removed {}\n", project.name)),
        ProjectSuggest::PATH => view(output, task::suggestion),
        TaskList::PATH => view(output, task::list),
        TaskShow::PATH => view(output, task::show),
        TaskSync::PATH => view(output, task::synced),
        TaskDeliver::PATH => view(output, task::delivered),
        TaskEvents::PATH => view(output, task::events),
        TaskNews::PATH => view(output, task::news),
        TaskUsage::PATH => view(output, task::usage),
        WorkList::PATH => view(output, work::items),
        WorkShow::PATH => view(output, work::item),
        WorkLanes::PATH | ReviewLanes::PATH => view(output, lanes::compare),
        RunList::PATH => view(output, work::runs),
        RunShow::PATH | RunWait::PATH => view(output, work::run),
        ReviewShow::PATH => view(output, work::review),
        IntegrationShow::PATH => view(output, work::integration),
        RoleList::PATH => view(output, work::roles),
        MessageList::PATH => view(output, talk::messages),
        MessageShow::PATH => view(output, talk::message),
        QuestionList::PATH => view(output, talk::questions),
        TaskChecks::PATH => view(output, overview::checks),
        ReviewList::PATH => view(output, overview::reviews),
        WakeShow::PATH => view(output, talk::wake),
        GrantIssue::PATH | GrantRevoke::PATH => view(output, release::grant),
        GrantList::PATH => view(output, release::grants),
        WorkflowList::PATH => view(output, release::workflows),
        WorkflowPreview::PATH => view(output, release::target),
        WorkflowCreate::PATH | WorkflowStop::PATH | WorkflowStatus::PATH => view(output, release::workflow),
        _ if spec.effect == Effect::Read => None,
        _ => change(output),
    };
    designed.unwrap_or_else(|| generic::describe(output))
}

fn view<'a, T: Deserialize<'a>>(output: &'a Value, describe: impl FnOnce(&T) -> String) -> Option<String> {
    T::deserialize(output).ok().as_ref().map(describe)
}

fn change(output: &Value) -> Option<String> {
    let id = output["id"].as_str()?;
    view(output, task::changed)
        .or_else(|| view(output, task::project))
        .or_else(|| view(output, work::changed))
        .or_else(|| view(output, lanes::requested))
        .or_else(|| view(output, work::dispatched))
        .or_else(|| Some(format!("{id} is {}\n", output["status"].as_str().unwrap_or("saved"))))
}

/// A table under its heads, or a sentence if it has no rows.
fn listing<const COLUMNS: usize>(
    none: &str,
    heads: [&str; COLUMNS],
    rows: impl IntoIterator<Item = [String; COLUMNS]>,
) -> String {
    let mut rows = rows.into_iter().peekable();
    match rows.peek() {
        Some(_) => crate::out::table([heads.map(String::from)].into_iter().chain(rows)),
        None if none.is_empty() => String::new(),
        None => format!("{none}\n"),
    }
}

/// The parts that are not empty, with a blank line between them.
pub fn paragraphs(parts: impl IntoIterator<Item = String>) -> String {
    let parts = parts.into_iter().filter(|part| !part.trim().is_empty());
    parts.map(|part| format!("{}\n", part.trim_end())).collect::<Vec<_>>().join("\n")
}

/// On a terminal, broken between words so as to stay clear of a margin.
fn prose(words: &str, margin: usize) -> String {
    match Size::of_terminal().filter(|_| std::io::stdout().is_terminal()) {
        Some(size) => {
            joined(words.lines().flat_map(|line| wrap(line, size.width.saturating_sub(margin).max(10))), "\n")
        }
        None => words.into(),
    }
}

/// An agent's own words, set off so that none can pass for Tenon's.
fn quoted(title: &str, words: &str) -> String {
    let indented = |line| format!("{}\n", format!("  {line}").trim_end());
    let lines: String = prose(words.trim_end(), 2).lines().map(indented).collect();
    if lines.is_empty() { lines } else { format!("{title}\n{lines}") }
}

fn joined(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// `0:07`, `12:30` or `1:05:00`.
pub fn clock(span: jiff::SignedDuration) -> String {
    match span.as_secs().max(0) {
        seconds @ ..3600 => format!("{}:{:02}", seconds / 60, seconds % 60),
        seconds => format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60),
    }
}
