//! Foreign text as lines, with signs for the characters that a terminal would act on or not show.

use ratatui::style::Style;
use tenon_types::text::{is_invisible, plain};
use unicode_width::UnicodeWidthChar;

use super::Para;
use super::escape::sign;
use super::para::columns;
use super::theme::{DIM, WARN};

/// The lines of `text` as a terminal would leave them, without escape sequences.
pub fn lines(style: Style, text: &str) -> Vec<Para> {
    let line = |line: &str| {
        // A progress bar goes back to the start of its line for each new state.
        let state = line.rsplit('\r').map(plain).find(|state| !state.is_empty()).unwrap_or_default();
        let mut para = Para::blank();
        let mut column = 0;
        for (index, piece) in state.split('\t').enumerate() {
            let gap = if index == 0 { 0 } else { 8 - column % 8 };
            para = para.then(style, " ".repeat(gap)).then(style, piece);
            column += gap + columns(piece);
        }
        para
    };
    text.lines().map(line).collect()
}

/// The lines of `text` with nothing removed and nothing invisible, for what a user is asked to approve.
pub fn exact(style: Style, text: &str) -> Vec<Para> {
    text.split_terminator('\n').map(|line| exact_line([(style, line)], line)).collect()
}

/// One line with a sign for each character that could not be seen.
pub fn spelled_out(line: &str) -> String {
    let spell = |character| if is_invisible(character) { sign(character) } else { character.into() };
    line.chars().map(spell).collect()
}

/// `line`, which `pieces` make up, with a sign for all that could not be seen.
pub(super) fn exact_line<'a>(pieces: impl IntoIterator<Item = (Style, &'a str)>, line: &str) -> Para {
    let trailing = line.trim_end_matches([' ', '\t', '\r']).len();
    let mut para = Para::blank().verbatim();
    let mut at = 0;
    let mut has_base = false;
    for (style, piece) in pieces {
        for character in piece.chars() {
            let hidden = is_invisible(character) || (!has_base && character.width() == Some(0));
            match character {
                '\t' => para.push(DIM, "→   "),
                ' ' if at >= trailing => para.push(WARN, "·"),
                _ if hidden => para.push(WARN, &sign(character)),
                _ => para.push(style, character.encode_utf8(&mut [0; 4])),
            }
            at += character.len_utf8();
            has_base = !hidden && character != ' ';
        }
    }
    para
}
