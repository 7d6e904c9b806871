//! The checklist that a model keeps with `Todo`. Each call gives all of it, so the log is its only record.

use std::fmt;

use serde_json::Value;

use crate::json::text_of;
use crate::{Call, Code, Event, Fault, Object, text};

const MOST_ITEMS: usize = 100;
const ITEM_BYTES: usize = 500;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checklist(pub Vec<ChecklistItem>);

#[derive(Clone, Debug, PartialEq)]
pub struct ChecklistItem {
    /// One line, without control sequences.
    pub content: String,
    pub status: ItemStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ItemStatus {
    Pending,
    InProgress,
    Completed,
    Cancelled,
}

impl Checklist {
    pub const TOOL: &str = "Todo";

    /// Reads a call's arguments.
    pub fn parse(input: &Object) -> Result<Self, Fault> {
        let invalid = |message: String| {
            Fault::new(Code::INVALID_INPUT, message).hint(
                "Send the whole list as `todos`, each with `content` and a `status` of pending, in_progress or \
                 completed.",
            )
        };
        let items = input.get("todos").and_then(Value::as_array);
        let items = items.ok_or_else(|| invalid("There is no list".into()))?;
        if items.len() > MOST_ITEMS {
            return Err(invalid(format!("The list has over {MOST_ITEMS} items")));
        }
        let read = |(item, number): (&Value, usize)| {
            let content = item["content"].as_str().or(item.as_str());
            let content = text::line(&text::plain(content.unwrap_or_default()), ITEM_BYTES);
            let status = match &*text_of(&item["status"]).to_lowercase().replace(['_', '-', ' '], "") {
                _ if content.is_empty() => return Err(invalid(format!("Item {number} has no content"))),
                "" | "pending" => ItemStatus::Pending,
                "inprogress" => ItemStatus::InProgress,
                "completed" | "done" => ItemStatus::Completed,
                "cancelled" | "canceled" => ItemStatus::Cancelled,
                _ => return Err(invalid(format!("The status of item {number} is unknown"))),
            };
            Ok(ChecklistItem { content, status })
        };
        items.iter().zip(1..).map(read).collect::<Result<_, _>>().map(Self)
    }

    /// That of a valid call to `Todo`.
    pub fn of(call: &Call) -> Option<Self> {
        (call.name == Self::TOOL).then(|| Self::parse(&call.input).ok())?
    }

    /// The session's list from this event on, if the event changes it.
    pub fn set_by(event: &Event) -> Option<Self> {
        let Event::ModelReplied(reply) = event else { return None };
        reply.calls.iter().rev().find_map(Self::of)
    }

    pub fn open_items(&self) -> impl Iterator<Item = &ChecklistItem> {
        self.0.iter().filter(|item| matches!(item.status, ItemStatus::Pending | ItemStatus::InProgress))
    }

    /// Such as `1 of 3 done`.
    pub fn tally(&self) -> String {
        let count = |status| self.0.iter().filter(|item| item.status == status).count();
        format!("{} of {} done", count(ItemStatus::Completed), self.0.len() - count(ItemStatus::Cancelled))
    }
}

impl fmt::Display for ChecklistItem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = match self.status {
            ItemStatus::Pending => ' ',
            ItemStatus::InProgress => '>',
            ItemStatus::Completed => 'x',
            ItemStatus::Cancelled => '-',
        };
        write!(f, "[{sign}] {}", self.content)
    }
}

/// An item on each line.
impl fmt::Display for Checklist {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|item| writeln!(f, "{item}"))
    }
}
