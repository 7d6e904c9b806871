//! The terminal's two screens: the conversation on the first, and the dashboard on the second.

use std::io::{self, BufWriter, Stdout};

use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::style::Color;

use super::inline::{Inline, Region};
use super::tty::{self, Modes, SecondScreen};
use crate::render::Para;

pub struct Screen {
    colour: bool,
    size: (u16, u16),
    inline: Inline,
    /// Whether the last finished line was blank.
    is_after_gap: bool,
    second: Option<(Terminal<CrosstermBackend<BufWriter<Stdout>>>, SecondScreen)>,
    modes: Option<Modes>,
}

impl Screen {
    pub fn take(colour: bool) -> io::Result<Self> {
        let inline = Inline::new(colour);
        let mut screen =
            Self { colour, size: (0, 0), inline, is_after_gap: false, second: None, modes: None };
        screen.take_back().map(|()| screen)
    }

    /// Without the last column, after which terminals disagree on where the cursor is.
    pub fn width(&self) -> u16 {
        self.size.0.saturating_sub(1).max(1)
    }

    /// The most rows that the live region may have.
    pub fn height(&self) -> usize {
        self.size.1.saturating_sub(1).max(1).into()
    }

    pub fn resized(&mut self) {
        let (columns, rows) =
            crossterm::terminal::window_size().map_or((0, 0), |size| (size.columns, size.rows));
        self.size = if columns == 0 || rows == 0 { (80, 24) } else { (columns, rows) };
        self.inline.resized(self.size.0);
    }

    pub fn draw(&mut self, finished: &[Para], region: Region) -> io::Result<()> {
        self.second = None;
        let mut rows = Vec::new();
        for line in finished {
            let is_gap = *line == Para::blank();
            if !(std::mem::replace(&mut self.is_after_gap, is_gap) && is_gap) {
                rows.extend(line.rows(self.width()));
            }
        }
        tty::write(&self.inline.frame(&rows, region))
    }

    pub fn draw_second(&mut self, draw: impl FnOnce(&mut ratatui::Frame<'_>)) -> io::Result<()> {
        let (terminal, _) = match &mut self.second {
            Some(second) => second,
            None => {
                tty::write(&self.inline.frame(&[], Region::default()))?;
                let backend = CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout()));
                self.second.insert((Terminal::new(backend)?, SecondScreen::enter()?))
            }
        };
        terminal.draw(|frame| {
            draw(frame);
            for cell in frame.buffer_mut().content.iter_mut().filter(|_| !self.colour) {
                cell.set_fg(Color::Reset);
            }
        })?;
        Ok(())
    }

    /// Erases the live region, and leaves the terminal as it was found.
    pub fn give_back(&mut self) {
        if self.modes.is_some() {
            let _ = self.draw(&[], Region::default());
            self.modes = None;
        }
    }

    pub fn take_back(&mut self) -> io::Result<()> {
        self.modes = Some(Modes::enter()?);
        self.resized();
        Ok(())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.give_back();
    }
}
