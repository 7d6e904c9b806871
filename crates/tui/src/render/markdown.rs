//! Markdown as it streams in.
//!
//! Blocks are read here, line by line, because a CommonMark parser may revise a block until it ends, and a
//! line in the scrollback cannot be revised. So an underline makes no heading of the line above it, and a
//! link definition is shown as text.

use ratatui::text::Span;
use tenon_types::text::{self, Plain};

use super::inline::{closing_marks, inline};
use super::syntax::{Highlighter, styled};
use super::table::Table;
use super::theme::{ACCENT, BOLD, CODE, DIM, GOOD, PLAIN};
use super::{Para, Syntaxes};

/// The most bytes of a paragraph that wait for the next line, or that are shown of an unfinished one.
const WINDOW: usize = 4096;
/// A paragraph with an open mark waits for so many lines, and a table for so many rows.
const HELD_LINES: usize = 3;
const HELD_ROWS: usize = 100;
const DEEPEST: usize = 12;

/// Turns a text that comes in pieces into lines, which do not depend on where the pieces end.
#[derive(Default)]
pub struct Markdown {
    syntaxes: Syntaxes,
    plain: Plain,
    /// The line that has not ended yet.
    line: String,
    blocks: Blocks,
    highlighter: Option<Highlighter>,
}

impl Markdown {
    pub fn new(syntaxes: Syntaxes) -> Self {
        Self { syntaxes, ..Self::default() }
    }

    /// Gives the lines that are now final.
    pub fn push(&mut self, piece: &str) -> Vec<Para> {
        for part in self.plain.push(piece).split_inclusive('\n') {
            self.line.push_str(part.strip_suffix('\n').unwrap_or(part));
            if part.ends_with('\n') {
                self.end_line();
            }
        }
        std::mem::take(&mut self.blocks.done)
    }

    /// The lines that may still change. Of a very long one, only the end.
    pub fn pending(&self) -> Vec<Para> {
        let mut blocks = self.blocks.clone();
        let line = self.line.as_str();
        if line.len() > WINDOW {
            blocks.close();
            blocks.emit(Para::new(DIM, "…").then(PLAIN, text::tail(line, WINDOW)));
        } else if line.trim_matches(|mark| " \t`~#*-+_=|:>".contains(mark)).is_empty() {
            // Marks alone do not yet say what they begin.
        } else if let Leaf::Code(_) = blocks.leaf {
            blocks.line(line, &mut None);
        } else {
            let line = line.trim_end_matches(['*', '`', ' ']);
            let marks = if line.contains("```") { "" } else { closing_marks(line) };
            blocks.line(&format!("{line}{marks}"), &mut None);
        }
        if !matches!(blocks.leaf, Leaf::Code(_)) {
            blocks.close();
        }
        blocks.done
    }

    /// Gives all remaining lines, and starts afresh.
    pub fn finish(&mut self) -> Vec<Para> {
        if !self.line.is_empty() {
            self.end_line();
        }
        self.blocks.close();
        std::mem::replace(self, Self::new(self.syntaxes.clone())).blocks.done
    }

    fn end_line(&mut self) {
        let line = std::mem::take(&mut self.line);
        if let Some(language) = self.blocks.line(&line, &mut self.highlighter) {
            self.highlighter = self.syntaxes.highlighter(language);
            if let (Some(_), Leaf::Code(fence)) = (&self.highlighter, &mut self.blocks.leaf) {
                fence.highlighted = true;
            }
        }
    }
}

#[derive(Clone, Default)]
struct Blocks {
    /// The quotes and list items around the present line, outermost first.
    containers: Vec<Container>,
    leaf: Leaf,
    spacing: Spacing,
    done: Vec<Para>,
}

#[derive(Clone)]
enum Container {
    Quote,
    /// `offset` and `indent` are where the marker and the text began in the source. The marker is shown once.
    Item {
        offset: usize,
        indent: usize,
        marker: Option<Span<'static>>,
        width: usize,
    },
}

#[derive(Clone, Default)]
enum Leaf {
    #[default]
    None,
    /// A paragraph, with the lines that wait because the next one may change them.
    Text(Vec<String>),
    Code(Fence),
    Table(Table),
}

#[derive(Clone, Copy)]
struct Fence {
    mark: char,
    length: usize,
    indent: usize,
    highlighted: bool,
}

/// A blank line is given out only between two others.
#[derive(Clone, Copy, Default, PartialEq)]
enum Spacing {
    #[default]
    Start,
    Tight,
    /// Within so many containers.
    Gap(usize),
}

impl Blocks {
    /// Gives the language if the line opens a code block.
    fn line<'a>(&mut self, line: &'a str, highlighter: &mut Option<Highlighter>) -> Option<&'a str> {
        let (kept, mut rest) = self.enter(line);
        if kept < self.containers.len() {
            self.close();
            self.containers.truncate(kept);
            if let Spacing::Gap(depth) = &mut self.spacing {
                *depth = kept.min(*depth);
            }
        }
        if let Leaf::Code(fence) = self.leaf {
            self.code(fence, rest, highlighter);
            return None;
        }
        let indented = indentation(rest) >= 4 && matches!(self.leaf, Leaf::None) && kept == 0;
        if indented && !rest.trim().is_empty() {
            self.emit_code(Para::new(CODE, rest));
            return None;
        }
        while self.containers.len() < DEEPEST
            && let Some((container, inside)) = self.opening(rest)
        {
            self.close();
            self.containers.push(container);
            rest = inside;
        }
        self.leaf(rest, self.containers.len() > kept)
    }

    /// How many of the containers go on in `line`, and what is inside them.
    fn enter<'a>(&mut self, mut line: &'a str) -> (usize, &'a str) {
        for (depth, container) in self.containers.iter_mut().enumerate() {
            line = match container {
                Container::Quote => match line.trim_start().strip_prefix('>') {
                    Some(inside) => inside.strip_prefix(' ').unwrap_or(inside),
                    None => return (depth, line),
                },
                // Writers often indent by less than CommonMark asks, and code not at all.
                Container::Item { offset, indent, .. } => {
                    if !line.trim().is_empty() && !matches!(self.leaf, Leaf::Code(_)) {
                        if indentation(line) < *offset + 2 {
                            return (depth, line);
                        }
                        *indent = indentation(line).min(*indent);
                    }
                    unindent(line, *indent)
                }
            };
        }
        (self.containers.len(), line)
    }

    fn opening<'a>(&self, line: &'a str) -> Option<(Container, &'a str)> {
        let offset = indentation(line);
        let line = line.trim_start_matches([' ', '\t']);
        if let Some(inside) = line.strip_prefix('>') {
            return Some((Container::Quote, inside.strip_prefix(' ').unwrap_or(inside)));
        }
        let (mark, inside) = line.split_once([' ', '\t']).filter(|_| !is_rule(line))?;
        let is_number = |digits: &str| digits.len() < 10 && digits.parse::<u32>().is_ok();
        let nested = self.containers.iter().any(|outer| matches!(outer, Container::Item { .. }));
        let (marker, inside) = match (mark, inside.split_at_checked(4)) {
            ("-" | "*" | "+", Some(("[ ] ", task))) => (Span::styled("[ ] ", DIM), task),
            ("-" | "*" | "+", Some(("[x] " | "[X] ", task))) => (Span::styled("[x] ", GOOD), task),
            ("-" | "*" | "+", _) => (Span::styled(if nested { "◦ " } else { "• " }, DIM), inside),
            _ if mark.strip_suffix(['.', ')']).is_some_and(is_number) => {
                (Span::raw(format!("{mark} ")), inside)
            }
            _ => return None,
        };
        let indent = offset + mark.len() + 1;
        let width = marker.width();
        Some((Container::Item { offset, indent, marker: Some(marker), width }, inside))
    }

    fn leaf<'a>(&mut self, line: &'a str, opened: bool) -> Option<&'a str> {
        let text = line.trim();
        let mark = text.chars().next().unwrap_or(' ');
        let after = text.trim_start_matches(mark);
        let length = text.len() - after.len();
        match mark {
            ' ' if opened && matches!(self.containers.last(), Some(Container::Item { .. })) => {
                self.emit(Para::blank())
            }
            ' ' => self.part(),
            '`' | '~' if length >= 3 && !after.contains(mark) => {
                let language = after.trim_start().split([' ', ',', ':', '{']).next().unwrap_or_default();
                self.close();
                self.emit_code(Para::new(DIM, format!("─── {}", after.trim_start()).trim_end()));
                self.leaf = Leaf::Code(Fence { mark, length, indent: indentation(line), highlighted: false });
                return Some(language);
            }
            '#' if length <= 6 && after.starts_with([' ', '\t']) => {
                let title = after.trim_end_matches('#').strip_suffix(' ').unwrap_or(after).trim();
                self.part();
                self.emit_all(inline(if length <= 2 { ACCENT } else { BOLD }, title));
            }
            _ if is_rule(text) => {
                self.close();
                self.emit(Para::rule());
            }
            _ => self.text(text),
        }
        None
    }

    fn text(&mut self, line: &str) {
        if let Leaf::Table(table) = &mut self.leaf
            && line.contains('|')
        {
            if table.push(line) >= HELD_ROWS {
                let rows = table.take();
                self.emit_all(rows);
            }
            return;
        }
        let mut held = match &mut self.leaf {
            Leaf::Text(held) => std::mem::take(held),
            _ => Vec::new(),
        };
        self.close();
        if let Some(table) = held.last().and_then(|head| Table::begin(head, line)) {
            held.pop();
            self.paragraph(&held);
            self.leaf = Leaf::Table(table);
            return;
        }
        if closing_marks(&held.join("\n")).is_empty() || held.len() >= HELD_LINES {
            self.paragraph(&std::mem::take(&mut held));
        }
        held.push(line.to_owned());
        let text = held.join("\n");
        if text.len() > WINDOW || (closing_marks(&text).is_empty() && !line.contains('|')) {
            self.paragraph(&std::mem::take(&mut held));
        }
        self.leaf = Leaf::Text(held);
    }

    fn paragraph(&mut self, lines: &[String]) {
        if !lines.is_empty() {
            self.emit_all(inline(PLAIN, &lines.join("\n")));
        }
    }

    fn code(&mut self, fence: Fence, line: &str, highlighter: &mut Option<Highlighter>) {
        let marks = line.trim();
        let closes = marks.len() >= fence.length && marks.chars().all(|mark| mark == fence.mark);
        if closes && indentation(line) < fence.indent + 4 {
            return self.close();
        }
        let line = unindent(line, fence.indent);
        let pieces = match highlighter {
            Some(highlighter) => styled(highlighter, line),
            None => vec![(if fence.highlighted { PLAIN } else { CODE }, line)],
        };
        self.emit_code(
            pieces.into_iter().fold(Para::blank(), |para, (style, piece)| para.then(style, piece)),
        );
    }

    /// Ends the leaf, and gives out what it held.
    fn close(&mut self) {
        match std::mem::take(&mut self.leaf) {
            Leaf::None => {}
            Leaf::Text(held) => self.paragraph(&held),
            Leaf::Code(_) => self.emit_code(Para::new(DIM, "───")),
            Leaf::Table(mut table) => self.emit_all(table.take()),
        }
    }

    /// Ends the leaf, and asks for a blank line.
    fn part(&mut self) {
        self.close();
        let shown = |container: &&Container| !matches!(container, Container::Item { marker: Some(_), .. });
        let depth = self.containers.iter().take_while(shown).count();
        self.spacing = match self.spacing {
            Spacing::Start => Spacing::Start,
            Spacing::Tight => Spacing::Gap(depth),
            Spacing::Gap(before) => Spacing::Gap(before.min(depth)),
        };
    }

    fn emit_all(&mut self, paras: Vec<Para>) {
        paras.into_iter().for_each(|para| self.emit(para));
    }

    fn emit(&mut self, para: Para) {
        self.emit_behind("│ ", para);
    }

    /// Code has no bar before it even in a quote, so that it can be copied.
    fn emit_code(&mut self, para: Para) {
        self.emit_behind("  ", para.verbatim());
    }

    fn emit_behind(&mut self, bar: &'static str, mut para: Para) {
        let bar = Span::styled(bar, DIM);
        if let Spacing::Gap(depth) = std::mem::replace(&mut self.spacing, Spacing::Tight) {
            let outer = &self.containers[..depth.min(self.containers.len())];
            let last_quote = outer.iter().rposition(|container| matches!(container, Container::Quote));
            let blank = outer[..last_quote.map_or(0, |at| at + 1)]
                .iter()
                .rev()
                .fold(Para::blank(), |blank, outer| blank.indent(outer.margin(&bar), outer.margin(&bar)));
            self.done.push(blank);
        }
        for container in self.containers.iter_mut().rev() {
            let rest = container.margin(&bar);
            let marker = if let Container::Item { marker, .. } = container { marker.take() } else { None };
            para = para.indent(marker.unwrap_or_else(|| rest.clone()), rest);
        }
        self.done.push(para);
    }
}

impl Container {
    fn margin(&self, bar: &Span<'static>) -> Span<'static> {
        match self {
            Self::Quote => bar.clone(),
            Self::Item { width, .. } => Span::raw(" ".repeat(*width)),
        }
    }
}

fn is_rule(line: &str) -> bool {
    let marks = || line.chars().filter(|mark| *mark != ' ');
    marks().nth(2).is_some_and(|third| "-*_=".contains(third) && marks().all(|mark| mark == third))
}

fn indentation(line: &str) -> usize {
    line.bytes().map_while(indent_width).sum()
}

fn unindent(line: &str, columns: usize) -> &str {
    let mut removed = 0;
    let within = |width: &usize| {
        removed += width;
        removed - width < columns
    };
    &line[line.bytes().map_while(indent_width).take_while(within).count()..]
}

fn indent_width(byte: u8) -> Option<usize> {
    match byte {
        b' ' => Some(1),
        b'\t' => Some(4),
        _ => None,
    }
}
