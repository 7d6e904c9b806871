//! A region at the foot of the terminal that is redrawn in place, with lines scrolling above it.
//!
//! Between draws the cursor rests on a blank line at the region's top. So neither typing nor a resize
//! makes a draw miss its place, and no mode of the terminal is left to restore if the process is killed.

use std::io::{self, IsTerminal, Write};

use rustix::termios::{tcgetpgrp, tcgetwinsize};
use tenon_types::text;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::out::{self, Style};

pub type Line = Vec<(Style, String)>;

#[derive(Clone, Copy)]
pub struct Size {
    /// Without the last column, after which terminals disagree on where the cursor is.
    pub width: usize,
    pub height: usize,
}

impl Size {
    /// `None` unless stderr is a terminal that can be drawn on, and this job has it.
    pub fn of_terminal() -> Option<Self> {
        let stderr = io::stderr();
        let is_behind = tcgetpgrp(&stderr).is_ok_and(|group| group != rustix::process::getpgrp());
        if !stderr.is_terminal() || is_behind || out::is_dumb() {
            return None;
        }
        let size = tcgetwinsize(&stderr).ok()?;
        let known = |cells: u16, usual| usize::from(if cells == 0 { usual } else { cells });
        Some(Self { width: known(size.ws_col, 80) - 1, height: known(size.ws_row, 24) })
    }
}

#[derive(Default)]
pub struct LiveRegion {
    /// What is in the region now.
    drawn: String,
}

impl LiveRegion {
    /// One write that overwrites what was there, so that nothing flickers. The region's lines must fit.
    pub fn draw(&mut self, above: &[Line], region: &[Line]) {
        let drawn: String = region.iter().map(|line| format!("\n{}\x1b[K", out::styled(line))).collect();
        if above.is_empty() && drawn == self.drawn {
            return;
        }
        let clear = if self.drawn.is_empty() { "" } else { "\r\x1b[K" };
        let mut frame: String = above.iter().map(|line| format!("{clear}{}\n", out::styled(line))).collect();
        if !region.is_empty() {
            // Wrapping is off, in case the terminal takes a character to be wider than it is here.
            frame += &format!("\r\x1b[K\x1b[?7l{drawn}\x1b[?7h\x1b[J\x1b[{}A\r", region.len());
        } else if !self.drawn.is_empty() {
            frame += "\r\x1b[J";
        }
        self.drawn = drawn;
        let _ = io::stderr().write_all(frame.as_bytes());
    }
}

impl Drop for LiveRegion {
    fn drop(&mut self) {
        self.draw(&[], &[]);
    }
}

/// The longest start of inert text that takes at most `width` columns.
fn head(words: &str, width: usize) -> &str {
    let mut used = 0;
    let over = words.char_indices().find(|(_, character)| {
        used += character.width().unwrap_or(0);
        used > width
    });
    text::head(words, over.map_or(words.len(), |(at, _)| at))
}

/// Text in at most `width` columns.
pub fn cut(words: &str, width: usize) -> String {
    let words = out::one_line(words);
    match width {
        _ if words.width() <= width => words,
        0 => String::new(),
        _ => format!("{}…", head(&words, width - 1)),
    }
}

pub fn fit(line: Line, mut width: usize) -> Line {
    let parts = line.into_iter().map(|(style, words)| {
        let words = cut(&words, width);
        width = width.saturating_sub(words.width());
        (style, words)
    });
    parts.collect()
}

/// Text in lines of at most `width` columns, broken between words where it can be.
pub fn wrap(words: &str, width: usize) -> Vec<String> {
    let words = out::one_line(words);
    let mut lines = Vec::new();
    let mut rest = words.trim_end();
    loop {
        let line = head(rest, width.max(2));
        if line.len() == rest.len() || line.is_empty() {
            lines.push(rest.into());
            return lines;
        }
        let end =
            if rest[line.len()..].starts_with(' ') { None } else { line.rfind(' ').filter(|&at| at > 0) };
        let (line, after) = rest.split_at(end.unwrap_or(line.len()));
        lines.push(line.into());
        rest = after.trim_start();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_fitted_by_its_width_on_the_screen() {
        assert_eq!([cut("修好了吗", 6), cut("a\x1b[2J\nb", 3), cut("ab", 0)], ["修好…", "a b", ""]);
        assert_eq!(wrap("one two three 修好了吗", 7), ["one two", "three", "修好了", "吗"]);
    }
}
