//! A live region at the foot of the output, above which finished lines enter the terminal's scrollback.
//!
//! Every move is relative, so the terminal is never asked where its cursor is. A frame is one write, and
//! holds only the rows that changed.

use std::fmt::Write as _;

use ratatui::backend::IntoCrossterm;
use ratatui::style::Style;
use ratatui::text::Line;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Cursor {
    /// It rests hidden at the region's top, the one place that no resize can mislay.
    #[default]
    Hidden,
    At {
        column: u16,
        row: u16,
    },
}

#[derive(Default)]
pub struct Region {
    pub rows: Vec<Line<'static>>,
    pub cursor: Cursor,
}

pub struct Inline {
    colour: bool,
    drawn: Region,
    /// The rows between the region's top and the cursor.
    below_top: usize,
    /// What is on the screen from the region's top down is unknown.
    disturbed: bool,
}

impl Inline {
    pub fn new(colour: bool) -> Self {
        Self { colour, drawn: Region::default(), below_top: 0, disturbed: true }
    }

    /// Most terminals wrap their rows again for a new width, and keep the cursor on its character.
    pub fn resized(&mut self, columns: u16) {
        if let Cursor::At { column, row } = self.drawn.cursor {
            let columns = usize::from(columns.max(1));
            let above = self.drawn.rows.iter().take(row.into());
            let own = self.drawn.rows.get(usize::from(row)).map_or(0, Line::width).saturating_sub(1);
            self.below_top = above.map(|line| line.width().div_ceil(columns).max(1)).sum::<usize>()
                + own.min(column.into()) / columns;
        }
        self.disturbed = true;
    }

    /// What to write. No line may reach the last column, and the region must be lower than the screen.
    pub fn frame(&mut self, finished: &[Line<'_>], region: Region) -> String {
        let is_whole = self.disturbed || !finished.is_empty();
        if !is_whole && region.rows == self.drawn.rows && region.cursor == self.drawn.cursor {
            return String::new();
        }
        let mut frame = format!("\x1b[?2026h\x1b[?25l\r{}", up(self.below_top));
        if std::mem::take(&mut self.disturbed) {
            frame += ERASE_FROM_ROW;
        }
        for line in finished {
            frame += &self.styled(line);
            frame += "\x1b[K\r\n";
        }
        // Wrapping is off, in case the terminal takes a character to be wider than it is here.
        frame += "\x1b[?7l";
        let is_shorter = is_whole || region.rows.len() < self.drawn.rows.len();
        for (at, line) in region.rows.iter().enumerate() {
            let ends = is_shorter && at + 1 == region.rows.len();
            frame += if at == 0 { "" } else { "\r\n" };
            if is_whole || ends || self.drawn.rows.get(at) != Some(line) {
                frame += &self.styled(line);
                frame += if ends { "\x1b[K\x1b[C\x1b[J" } else { "\x1b[K" };
            }
        }
        if region.rows.is_empty() {
            frame += ERASE_FROM_ROW;
        }
        let (column, row) = match region.cursor {
            Cursor::Hidden => (0, 0),
            Cursor::At { column, row } => (column, usize::from(row)),
        };
        let rise = up(region.rows.len().saturating_sub(row + 1));
        let show = if region.cursor == Cursor::Hidden { "" } else { "\x1b[?25h" };
        let _ = write!(frame, "\x1b[?7h{rise}\x1b[{}G{show}\x1b[?2026l", column + 1);
        self.drawn = region;
        self.below_top = row;
        frame
    }

    fn styled(&self, line: &Line<'_>) -> String {
        let spans = line.spans.iter().map(|span| {
            let style = line.style.patch(span.style);
            let style = if self.colour { style } else { Style { fg: None, bg: None, ..style } };
            let style = Style { sub_modifier: Default::default(), ..style };
            style.into_crossterm().apply(&span.content).to_string()
        });
        spans.collect()
    }
}

/// From the second column, since tmux takes an erase from the screen's corner for `clear`, and copies the
/// screen to its scrollback.
const ERASE_FROM_ROW: &str = "\x1b[2K\x1b[C\x1b[J\r";

fn up(rows: usize) -> String {
    if rows == 0 { String::new() } else { format!("\x1b[{rows}A") }
}
