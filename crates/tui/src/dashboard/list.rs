//! A selection that scrolls, and the rows of a list.

use std::ops::Range;

use crossterm::event::KeyCode;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use crate::render::Para;
use crate::render::theme::{BOLD, PLAIN, SELECTED};

/// The least that is left for a name before a column gives way.
const NAME_COLUMNS: u16 = 24;

#[derive(Default)]
pub struct List {
    pub selected: usize,
    top: usize,
    /// The entries that were in view.
    page: usize,
}

impl List {
    /// Moves the selection among `count` entries. Gives whether the key is one that moves.
    pub fn key(&mut self, key: KeyCode, count: usize) -> bool {
        let page = self.page.saturating_sub(1).max(1);
        let wanted = match key {
            KeyCode::Up | KeyCode::Char('k') => self.selected.saturating_sub(1),
            KeyCode::Down | KeyCode::Char('j') => self.selected.saturating_add(1),
            KeyCode::PageUp => self.selected.saturating_sub(page),
            KeyCode::PageDown => self.selected.saturating_add(page),
            KeyCode::Home | KeyCode::Char('g') => 0,
            KeyCode::End | KeyCode::Char('G') => usize::MAX,
            _ => return false,
        };
        self.selected = wanted.min(count.saturating_sub(1));
        true
    }

    /// The entries in view, which include the selected one.
    pub fn window(&mut self, count: usize, room: usize) -> Range<usize> {
        self.page = room;
        self.top = self.top.min(self.selected).max((self.selected + 1).saturating_sub(room));
        self.top = self.top.min(count.saturating_sub(room));
        self.top..count.min(self.top + room)
    }

    /// The rows in view of a text, whose first is the selected one.
    pub fn scrolled(&mut self, count: usize, room: usize) -> Range<usize> {
        self.page = room;
        self.selected = self.selected.min(count.saturating_sub(room));
        self.selected..count.min(self.selected + room)
    }
}

/// An entry of a list.
pub struct Row {
    /// One column.
    pub mark: Span<'static>,
    pub name: Para,
    /// Columns at the right, each with its width. The first give way first.
    pub cells: Vec<(u16, Para)>,
    /// A second line.
    pub note: Option<Para>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Emphasis {
    None,
    /// Selected, while the keys go elsewhere.
    Chosen,
    Focused,
}

impl Row {
    pub fn lines(self, width: u16, emphasis: Emphasis) -> Vec<Line<'static>> {
        let taken = |cells: &[(u16, Para)]| 5 + cells.iter().map(|(width, _)| width + 2).sum::<u16>();
        let mut cells = self.cells.as_slice();
        while !cells.is_empty() && taken(cells) + NAME_COLUMNS > width {
            cells = &cells[1..];
        }
        let pointer = if emphasis == Emphasis::None { "  " } else { "› " };
        let mut line = Line::from(vec![pointer.into(), self.mark, " ".into()]);
        let room = width.saturating_sub(taken(cells));
        let name = self.name.row(room);
        let mut gap = usize::from(room).saturating_sub(name.width());
        line.spans.extend(name.spans);
        for (width, cell) in cells {
            let cell = cell.row(*width);
            line.push_span(
                " ".repeat(std::mem::take(&mut gap) + 2 + usize::from(*width).saturating_sub(cell.width())),
            );
            line.spans.extend(cell.spans);
        }
        line.push_span(" ".repeat(gap + 1));
        let restyle = |style: Style| match emphasis {
            Emphasis::None => style,
            Emphasis::Chosen => style.patch(BOLD),
            Emphasis::Focused => SELECTED,
        };
        line.spans.iter_mut().for_each(|span| span.style = restyle(span.style));
        let note =
            self.note.map(|note| note.indent(Span::styled("    ", PLAIN), Span::default()).row(width - 1));
        [line].into_iter().chain(note).collect()
    }
}

/// What is shown of the selected entry.
#[derive(Default)]
pub struct DetailPane<'a> {
    pub title: String,
    /// These wrap.
    pub head: Vec<Para>,
    /// These take one row each, so that only those in view cost anything.
    pub log: &'a [Para],
}
