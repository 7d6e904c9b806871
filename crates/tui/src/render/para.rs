//! One logical line of styled text, and how it is wrapped.

use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use ratatui::buffer::CellWidth;
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use super::escape::push_safe;
use super::theme::DIM;

/// One logical line, which is wrapped only when it is drawn. It never holds a control character.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Para {
    text: String,
    /// Each style, with the offset in `text` at which it ends.
    runs: Vec<(usize, Style)>,
    /// The prefixes of the first row and of the others, outermost first.
    first: Vec<Span<'static>>,
    rest: Vec<Span<'static>>,
    flow: Flow,
}

#[derive(Clone, Debug, Default, PartialEq)]
enum Flow {
    #[default]
    Words,
    Verbatim,
    Rule,
    Table(Arc<dyn Cells>),
}

/// A table's row, which lays itself out.
pub(super) trait Cells: Debug + Send + Sync {
    /// On one line, however long.
    fn flat(&self) -> Para;

    fn rows(&self, room: usize) -> Vec<Line<'static>>;
}

impl PartialEq for dyn Cells {
    fn eq(&self, other: &Self) -> bool {
        self.flat() == other.flat()
    }
}

impl Para {
    pub fn new(style: Style, text: impl AsRef<str>) -> Self {
        Self::blank().then(style, text)
    }

    pub fn blank() -> Self {
        Self::default()
    }

    pub(super) fn rule() -> Self {
        Self { flow: Flow::Rule, ..Self::new(DIM, "───") }
    }

    pub(super) fn table(row: impl Cells + 'static) -> Self {
        Self { flow: Flow::Table(Arc::new(row)), ..Self::blank() }
    }

    pub fn then(mut self, style: Style, text: impl AsRef<str>) -> Self {
        self.push(style, text.as_ref());
        self
    }

    pub(super) fn push(&mut self, style: Style, text: &str) {
        if text.is_empty() {
            return;
        }
        push_safe(&mut self.text, text);
        match self.runs.last_mut() {
            Some((end, last)) if *last == style => *end = self.text.len(),
            _ => self.runs.push((self.text.len(), style)),
        }
    }

    /// Puts a prefix outside the present ones: `first` on the first row, and `rest` on the others.
    pub fn indent(mut self, first: Span<'static>, rest: Span<'static>) -> Self {
        for (prefixes, span) in [(&mut self.first, first), (&mut self.rest, rest)] {
            let mut safe = String::new();
            push_safe(&mut safe, &span.content);
            prefixes.insert(0, span.content(safe));
        }
        self
    }

    /// Breaks anywhere and keeps all spaces, as code and commands need.
    pub fn verbatim(mut self) -> Self {
        if self.flow == Flow::Words {
            self.flow = Flow::Verbatim;
        }
        self
    }

    /// Whether there is nothing but spaces after the prefixes.
    pub fn is_blank(&self) -> bool {
        !matches!(self.flow, Flow::Table(_)) && self.text.trim_start().is_empty()
    }

    /// The whole line with its prefixes, without styles.
    pub fn text(&self) -> String {
        let mut text: String = self.first.iter().map(|span| &*span.content).collect();
        match &self.flow {
            Flow::Table(row) => text.push_str(&row.flat().text),
            _ if self.text.is_empty() => text.truncate(text.trim_end().len()),
            _ => text.push_str(&self.text),
        }
        text
    }

    /// At least one row, and none wider than `width`.
    pub fn rows(&self, width: u16) -> Vec<Line<'static>> {
        let first = Margin::new(&self.first, width);
        let rest = Margin::new(&self.rest, width);
        let margin = |row: usize| if row == 0 { &first } else { &rest };
        match &self.flow {
            _ if width == 0 => vec![Line::default()],
            Flow::Rule => vec![first.before(vec![Span::styled("─".repeat(first.room), DIM)])],
            Flow::Table(row) => {
                let rows = row.rows(first.room.min(rest.room)).into_iter().enumerate();
                rows.map(|(index, line)| margin(index).before(line.spans)).collect()
            }
            Flow::Words | Flow::Verbatim => {
                let mut rows = Vec::new();
                let mut at = 0;
                while rows.is_empty() || at < self.text.len() {
                    let left = &self.text[at..];
                    let margin = margin(rows.len());
                    let (end, next) = match self.flow {
                        Flow::Words => break_at_word(left, margin.room),
                        _ => (fit(left, margin.room), fit(left, margin.room)),
                    };
                    match left.graphemes(true).next() {
                        Some(too_wide) if next == 0 => {
                            rows.push(margin.before(vec![Span::styled("…", DIM)]));
                            at += too_wide.len();
                        }
                        _ => rows.push(margin.before(self.spans(at..at + end))),
                    }
                    at += next;
                }
                rows
            }
        }
    }

    /// One row, cut with an ellipsis if need be.
    pub fn row(&self, width: u16) -> Line<'static> {
        let margin = Margin::new(&self.first, width);
        match &self.flow {
            _ if width == 0 => Line::default(),
            Flow::Table(row) => margin.before(row.flat().row(margin.room as u16).spans),
            _ if fit(&self.text, margin.room) == self.text.len() => {
                margin.before(self.spans(0..self.text.len()))
            }
            _ => {
                let mut spans = self.spans(0..fit(&self.text, margin.room - 1));
                spans.push(Span::styled("…", spans.last().map_or(DIM, |span| span.style)));
                margin.before(spans)
            }
        }
    }

    /// The columns that the text takes, without prefixes.
    pub(super) fn width(&self) -> usize {
        columns(&self.text)
    }

    /// Adds the text of `other`, with its styles.
    pub(super) fn append(&mut self, other: &Self) {
        for span in other.spans(0..other.text.len()) {
            self.push(span.style, &span.content);
        }
    }

    /// A grapheme has the style of its first character, so that no span ends inside one.
    fn spans(&self, range: Range<usize>) -> Vec<Span<'static>> {
        let mut spans: Vec<Span> = Vec::new();
        for (at, grapheme) in self.text[range.clone()].grapheme_indices(true) {
            let (_, style) = self.runs[self.runs.partition_point(|(end, _)| *end <= range.start + at)];
            match spans.last_mut() {
                Some(span) if span.style == style => span.content.to_mut().push_str(grapheme),
                _ => spans.push(Span::styled(grapheme.to_owned(), style)),
            }
        }
        spans
    }
}

/// The innermost prefixes that leave a quarter of a row for text, and the room after them.
struct Margin<'a> {
    prefixes: &'a [Span<'static>],
    room: usize,
}

impl<'a> Margin<'a> {
    fn new(prefixes: &'a [Span<'static>], width: u16) -> Self {
        let least = usize::from(width / 4).max(2);
        let mut margin = Self { prefixes: &[], room: width.into() };
        for (index, prefix) in prefixes.iter().enumerate().rev() {
            match margin.room.checked_sub(columns(&prefix.content)) {
                Some(room) if room >= least => margin = Self { prefixes: &prefixes[index..], room },
                _ => break,
            }
        }
        margin
    }

    fn before(&self, spans: Vec<Span<'static>>) -> Line<'static> {
        self.prefixes.iter().cloned().chain(spans).collect()
    }
}

pub(super) fn columns(text: &str) -> usize {
    if text.is_ascii() { text.len() } else { text.graphemes(true).map(cells).sum() }
}

/// As ratatui counts them, but for a grapheme so long that its count would overflow.
fn cells(grapheme: &str) -> usize {
    if grapheme.len() < 1024 { grapheme.cell_width().into() } else { grapheme.width() }
}

/// The length of the longest start of `text` that fits in `room` columns.
fn fit(text: &str, room: usize) -> usize {
    let mut used = 0;
    let over = text.grapheme_indices(true).find(|(_, grapheme)| {
        used += cells(grapheme);
        used > room
    });
    over.map_or(text.len(), |(at, _)| at)
}

/// Where the first row ends, and where the next begins.
fn break_at_word(text: &str, room: usize) -> (usize, usize) {
    /// No row begins with one of these.
    const CLOSING: &str = "、。，．：；！？）」』】》〉,.:;!?)";
    let mut used = 0;
    let mut word_end = 0;
    let mut after_wide = false;
    let mut best = None;
    for (at, grapheme) in text.grapheme_indices(true) {
        let cells = cells(grapheme);
        used += cells;
        if grapheme == " " {
            continue;
        }
        if word_end > 0 && (word_end < at || ((after_wide || cells > 1) && !CLOSING.contains(grapheme))) {
            best = Some((word_end, at));
        }
        if used > room {
            return best.unwrap_or((word_end, at));
        }
        word_end = at + grapheme.len();
        after_wide = cells > 1;
    }
    (if used > room { word_end } else { text.len() }, text.len())
}
