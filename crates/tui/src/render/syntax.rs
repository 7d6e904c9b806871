//! Syntax highlighting, in the colours of the theme.

use ratatui::style::Style;
use tenon_display::Kind;
pub use tenon_display::{Highlighter, Syntaxes};

use super::theme::{BAD, BOLD, CODE, DIM, GOOD, PLAIN, WARN};

/// Pieces that make up the whole of `line`.
pub(super) fn styled<'a>(highlighter: &mut Highlighter, line: &'a str) -> Vec<(Style, &'a str)> {
    let style = |kind| match kind {
        Kind::Plain => PLAIN,
        Kind::Comment => DIM,
        Kind::Text | Kind::Inserted => GOOD,
        Kind::Constant => CODE,
        Kind::Keyword => WARN,
        Kind::Name => BOLD,
        Kind::Deleted => BAD,
    };
    highlighter.line(line).into_iter().map(|(kind, piece)| (style(kind), piece)).collect()
}
