//! Markdown tables: aligned if they fit, with wrapped cells if they nearly do, and else as records.

use std::sync::Arc;

use ratatui::layout::Alignment;
use ratatui::style::Style;
use ratatui::text::{Line, Span};

use super::Para;
use super::inline::inline;
use super::para::{Cells, columns};
use super::theme::{BOLD, DIM, PLAIN};

const GAP: usize = 2;
const MOST_COLUMNS: usize = 64;
/// A column is not squeezed below this width, and is not padded beyond the other.
const NARROWEST: usize = 10;
const WIDEST: usize = 160;

/// A table that is being read.
#[derive(Clone)]
pub(super) struct Table {
    columns: Vec<Column>,
    /// The rows that have not been given out yet.
    rows: Vec<RowKind>,
}

#[derive(Clone, Debug)]
struct Column {
    label: String,
    align: Alignment,
    width: usize,
}

#[derive(Clone, Debug)]
enum RowKind {
    Head(Arc<[Para]>),
    Rule,
    Body(Arc<[Para]>),
}

#[derive(Debug)]
struct TableRow {
    columns: Arc<[Column]>,
    kind: RowKind,
}

impl Table {
    /// If `rule` is the line of dashes that makes `head` the head of a table.
    pub fn begin(head: &str, rule: &str) -> Option<Self> {
        let align = |cell: &String| {
            let dashes = cell.trim_matches(':');
            let align = match (cell.starts_with(':'), cell.ends_with(':')) {
                (true, true) => Alignment::Center,
                (false, true) => Alignment::Right,
                _ => Alignment::Left,
            };
            (!dashes.is_empty() && dashes.bytes().all(|byte| byte == b'-')).then_some(align)
        };
        let aligns: Vec<_> = split(rule, MOST_COLUMNS).iter().map(align).collect::<Option<_>>()?;
        if !rule.contains('|') || split(head, MOST_COLUMNS).len() != aligns.len() {
            return None;
        }
        let columns = aligns.into_iter().map(|align| Column { label: String::new(), align, width: 1 });
        let mut table = Self { columns: columns.collect(), rows: Vec::new() };
        let head = table.cells(BOLD, head);
        for (column, cell) in table.columns.iter_mut().zip(&*head) {
            column.label = cell.row(24).to_string();
        }
        table.rows = vec![RowKind::Head(head), RowKind::Rule];
        Some(table)
    }

    /// Gives the number of rows that wait.
    pub fn push(&mut self, line: &str) -> usize {
        let cells = self.cells(PLAIN, line);
        self.rows.push(RowKind::Body(cells));
        self.rows.len()
    }

    pub fn take(&mut self) -> Vec<Para> {
        let columns: Arc<[Column]> = self.columns.as_slice().into();
        self.rows.drain(..).map(|kind| Para::table(TableRow { columns: columns.clone(), kind })).collect()
    }

    fn cells(&mut self, style: Style, line: &str) -> Arc<[Para]> {
        let cells = split(line, self.columns.len());
        let cells: Arc<[Para]> = cells.iter().flat_map(|cell| inline(style, cell)).collect();
        for (column, cell) in self.columns.iter_mut().zip(&*cells) {
            column.width = column.width.max(cell.width().min(WIDEST));
        }
        cells
    }
}

/// At most `most` cells. Any further ones stay in the last, so that no text is lost.
fn split(line: &str, most: usize) -> Vec<String> {
    let line = line.trim();
    let line = line.strip_prefix('|').unwrap_or(line);
    let line = line.strip_suffix('|').filter(|line| !line.ends_with('\\')).unwrap_or(line);
    let mut escaped = false;
    let border = |character| !std::mem::replace(&mut escaped, character == '\\') && character == '|';
    line.splitn(most, border).map(|cell| cell.trim().replace("\\|", "|")).collect()
}

impl Cells for TableRow {
    fn flat(&self) -> Para {
        let (RowKind::Head(cells) | RowKind::Body(cells)) = &self.kind else {
            return rule(self.columns.iter().map(|column| column.width));
        };
        let mut flat = Para::blank();
        let mut gap = 0;
        for (column, cell) in self.columns.iter().zip(&**cells) {
            let (before, after) = padding(column.align, column.width.saturating_sub(cell.width()));
            flat.push(PLAIN, &" ".repeat(gap + before));
            flat.append(cell);
            gap = after + GAP;
        }
        flat
    }

    fn rows(&self, room: usize) -> Vec<Line<'static>> {
        match (self.widths(room), &self.kind) {
            (Some(widths), RowKind::Rule) => rule(widths.into_iter()).rows(room as u16),
            (Some(widths), RowKind::Head(cells) | RowKind::Body(cells)) => self.aligned(cells, &widths),
            (None, RowKind::Rule) => Para::rule().rows(room as u16),
            (None, RowKind::Head(cells)) => {
                let mut head = Para::blank();
                for (index, cell) in cells.iter().enumerate() {
                    head.push(DIM, if index == 0 { "" } else { " · " });
                    head.append(cell);
                }
                head.rows(room as u16)
            }
            (None, RowKind::Body(cells)) => {
                let fields = self.columns.iter().zip(&**cells).enumerate().map(|(index, (column, cell))| {
                    let label =
                        if column.label.is_empty() { String::new() } else { format!("{}: ", column.label) };
                    let mut field = Para::new(DIM, label);
                    field.append(cell);
                    field.indent(Span::raw(if index == 0 { "• " } else { "  " }), Span::raw("    "))
                });
                fields.flat_map(|field| field.rows(room as u16)).collect()
            }
        }
    }
}

impl TableRow {
    /// The widest columns give way first.
    fn widths(&self, room: usize) -> Option<Vec<usize>> {
        let capped = |cap: usize| self.columns.iter().map(move |column| column.width.min(cap));
        let fits = |cap: &usize| capped(*cap).map(|width| width + GAP).sum::<usize>() <= room + GAP;
        (NARROWEST..=WIDEST).rev().find(fits).map(|cap| capped(cap).collect())
    }

    fn aligned(&self, cells: &[Para], widths: &[usize]) -> Vec<Line<'static>> {
        // Each row, with the column that it has reached.
        let mut rows: Vec<(Line, usize)> = Vec::new();
        let mut start = 0;
        for ((cell, column), width) in cells.iter().zip(&*self.columns).zip(widths) {
            let parts = cell.rows(*width as u16);
            rows.resize(rows.len().max(parts.len()), Default::default());
            for ((row, reached), part) in rows.iter_mut().zip(parts) {
                let used: usize = part.iter().map(|span| columns(&span.content)).sum();
                let at = start + padding(column.align, width.saturating_sub(used)).0;
                row.push_span(" ".repeat(at.saturating_sub(*reached)));
                row.spans.extend(part.spans);
                *reached = at + used;
            }
            start += width + GAP;
        }
        rows.into_iter().map(|(row, _)| row).collect()
    }
}

fn rule(widths: impl Iterator<Item = usize>) -> Para {
    Para::new(DIM, widths.map(|width| "─".repeat(width)).collect::<Vec<_>>().join(&" ".repeat(GAP)))
}

fn padding(align: Alignment, spare: usize) -> (usize, usize) {
    match align {
        Alignment::Left => (0, spare),
        Alignment::Center => (spare / 2, spare - spare / 2),
        Alignment::Right => (spare, 0),
    }
}
