//! Lines of code.

use std::borrow::Cow;

use maud::{Markup, html};
use tenon_display::{Highlighter, Kind, Syntaxes};
use tenon_types::text;

const LONGEST_LINE: usize = 2000;
const LONGEST: usize = tenon_tasks::TEXT_LIMIT;

pub fn clipped(text: &str) -> Cow<'_, str> {
    text::clip(text, LONGEST, "The command line shows it all.")
}

/// The frame spells out its control characters.
pub fn line(highlighter: Option<&mut Highlighter>, whole: &str) -> Markup {
    let unended = whole.strip_suffix('\r').unwrap_or(whole);
    let line = text::head(unended, LONGEST_LINE);
    let pieces = highlighter.map_or_else(|| vec![(Kind::Plain, line)], |it| it.line(line));
    html! {
        @for (kind, piece) in pieces {
            @match class(kind) {
                Some(class) => span class=(class) { (piece) },
                None => (piece),
            }
        }
        @if line.len() < unended.len() {
            span.cut { (unended.len() - line.len()) " more bytes are not shown" }
        } @else if unended.len() < whole.len() {
            span.c title="Carriage return" { "␍" }
        }
    }
}

pub fn block(syntaxes: &Syntaxes, language: &str, code: &str) -> Markup {
    let mut highlighter = syntaxes.highlighter(language);
    html! { pre tabindex="0" { code { @for text in code.lines() { (line(highlighter.as_mut(), text)) "\n" } } } }
}

/// What a command printed.
pub fn output(printed: &str) -> Markup {
    html! { pre tabindex="0" { samp { (clipped(text::plain(printed).trim_end())) } } }
}

fn class(kind: Kind) -> Option<&'static str> {
    Some(match kind {
        Kind::Plain => return None,
        Kind::Comment => "c",
        Kind::Text | Kind::Inserted => "s",
        Kind::Constant => "v",
        Kind::Keyword | Kind::Deleted => "k",
        Kind::Name => "n",
    })
}
