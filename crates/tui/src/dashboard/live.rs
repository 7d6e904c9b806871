//! The pane of the sessions that are open in this process.

use std::cmp::Reverse;

use ratatui::style::Style;
use ratatui::text::Span;

use super::list::{List, Row};
use super::{LiveRow, LiveState, age};
use crate::fuzzy;
use crate::render::Para;
use crate::render::theme::{ACCENT, BAD, CODE, DIM, PLAIN, WARN};

#[derive(Default)]
pub struct Live {
    pub list: List,
    pub filter: String,
    pub order: Order,
    /// As they are shown.
    pub rows: Vec<LiveRow>,
}

#[derive(Clone, Copy, Default)]
pub enum Order {
    #[default]
    Recent,
    Status,
    Title,
}

impl Order {
    pub fn next(self) -> Self {
        match self {
            Self::Recent => Self::Status,
            Self::Status => Self::Title,
            Self::Title => Self::Recent,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Recent => "by last use",
            Self::Status => "by status",
            Self::Title => "by title",
        }
    }
}

impl Live {
    /// The selection stays with its session, wherever that moves.
    pub fn arrange(&mut self, live: &[LiveRow]) {
        let chosen = self.selected().or(live.iter().find(|row| row.current)).map(|row| row.key);
        let matches = |row: &&LiveRow| {
            [row.name(), row.state.appearance().2]
                .iter()
                .any(|text| fuzzy::score(self.filter.trim(), text).is_some())
        };
        let mut rows: Vec<_> = live.iter().filter(matches).cloned().collect();
        rows.sort_by_key(|row| (Reverse(row.used_at), row.key));
        match self.order {
            Order::Recent => {}
            Order::Status => rows.sort_by_key(|row| (row.state.urgency(), row.unread == 0)),
            Order::Title => rows.sort_by_cached_key(|row| row.name().to_lowercase()),
        }
        rows.sort_by_key(|row| !row.pinned);
        let nearest = self.list.selected.min(rows.len().saturating_sub(1));
        self.list.selected = rows.iter().position(|row| Some(row.key) == chosen).unwrap_or(nearest);
        self.rows = rows;
    }

    pub fn selected(&self) -> Option<&LiveRow> {
        self.rows.get(self.list.selected)
    }
}

impl LiveRow {
    pub(super) fn name(&self) -> &str {
        if self.title.is_empty() { "New session" } else { &self.title }
    }

    pub(super) fn row(&self) -> Row {
        let (style, mark, state) = self.state.appearance();
        let name = Para::new(CODE, if self.pinned { "★ " } else { "" }).then(PLAIN, self.name());
        let unread = match self.unread {
            _ if self.current => Para::new(DIM, "current"),
            0 => Para::blank(),
            unread => Para::new(ACCENT, format!("{} new", unread.min(999))),
        };
        let cells =
            vec![(4, Para::new(DIM, age(self.used_at.time))), (7, unread), (7, Para::new(style, state))];
        Row { mark: Span::styled(mark, style), name, cells, note: None }
    }

    pub(super) fn head(&self) -> Vec<Para> {
        let (style, _, state) = self.state.appearance();
        let id = self.id.as_ref().map_or("nothing was sent yet", |id| id.as_str());
        vec![Para::new(style, state).then(DIM, format!(" · {} · {id}", self.model))]
    }
}

impl LiveState {
    pub(super) fn appearance(self) -> (Style, &'static str, &'static str) {
        match self {
            Self::Idle => (DIM, "○", "idle"),
            Self::Working => (CODE, "●", "working"),
            Self::Asking => (WARN, "?", "asks"),
            Self::Failed => (BAD, "✗", "failed"),
        }
    }

    fn urgency(self) -> u8 {
        match self {
            Self::Asking => 0,
            Self::Failed => 1,
            Self::Working => 2,
            Self::Idle => 3,
        }
    }
}
