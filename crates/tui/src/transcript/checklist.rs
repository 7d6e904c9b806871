//! How the model's checklist reads.

use tenon_types::{Checklist, ItemStatus};

use crate::render::Para;
use crate::render::theme::{BOLD, DIM, PLAIN};
use crate::wording::note;

pub fn lines(checklist: &Checklist) -> Vec<Para> {
    let style = |status| match status {
        ItemStatus::Pending => PLAIN,
        ItemStatus::InProgress => BOLD,
        ItemStatus::Completed | ItemStatus::Cancelled => DIM,
    };
    checklist.0.iter().map(|item| Para::new(style(item.status), item.to_string())).collect()
}

/// Where the work stands, in one line, unless all is done.
pub fn standing(checklist: &Checklist) -> Option<Para> {
    let current = checklist.open_items().min_by_key(|item| item.status != ItemStatus::InProgress)?;
    Some(note(format!("{current} · {}", checklist.tally())))
}
