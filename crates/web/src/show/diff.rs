//! One page of a diff, highlighted.

use maud::{Markup, html};
use tenon_display::{Highlighter, Syntaxes, count};
use tenon_types::text;

use super::{code, empty};
use crate::patch::{self, DiffRow, File};
use crate::route::Address;

pub const PAGE: usize = 500;
const LISTED_FILES: usize = 500;

struct Changed<'a> {
    file: File<'a>,
    /// That of its heading.
    row: usize,
    added: usize,
    removed: usize,
}

/// The page that the address asks for, with the list of files and links to the other pages.
pub fn paged(syntaxes: &Syntaxes, patch: &str, address: &Address) -> Markup {
    let (files, rows) = survey(patch);
    if rows == 0 {
        return empty("No changes", "No file differs from the commit that it started from.");
    }
    let pages = rows.div_ceil(PAGE);
    let page = address.query.parsed("page").unwrap_or(1_usize).clamp(1, pages);
    let link =
        |page: usize| address.with(&[("page", &if page == 1 { String::new() } else { page.to_string() })]);
    let pager = html! {
        @if pages > 1 {
            nav.pager aria-label="Pages of the diff" {
                @if page > 1 { a.button rel="prev" href={ (link(page - 1)) "#changes" } { "Previous" } }
                span.muted { "Page " (page) " of " (pages) }
                @if page < pages { a.button rel="next" href={ (link(page + 1)) "#changes" } { "Next" } }
            }
        }
    };
    let [added, removed] = files.iter().fold([0, 0], |sum, it| [sum[0] + it.added, sum[1] + it.removed]);
    html! {
        .toolbar {
            details.files {
                summary { (count(files.len(), "file")) " " (figures(added, removed)) }
                ul {
                    @for it in files.iter().take(LISTED_FILES) {
                        li { a href={ (link(it.row / PAGE + 1)) "#file-" (it.row) } { (name(&it.file)) } (figures(it.added, it.removed)) }
                    }
                    @if files.len() > LISTED_FILES { li.muted { "and " (files.len() - LISTED_FILES) " more" } }
                }
            }
            (pager)
        }
        (excerpt(syntaxes, patch, &files, ((page - 1) * PAGE, PAGE), true))
        (pager)
    }
}

/// Its first rows, and a link to the rest.
pub fn start(syntaxes: &Syntaxes, patch: &str, most: usize, whole: &str) -> Markup {
    let (files, rows) = survey(patch);
    html! {
        (excerpt(syntaxes, patch, &files, (0, most), false))
        @if rows > most { p.more { a.button href=(whole) { "The whole diff" } } }
    }
}

pub fn figures(added: impl maud::Render, removed: impl maud::Render) -> Markup {
    html! { span.figures { ins { "+" (added) } " " del { "−" (removed) } } }
}

/// The files, and the number of rows.
fn survey(patch: &str) -> (Vec<Changed<'_>>, usize) {
    let mut files = Vec::<Changed<'_>>::new();
    let mut rows = 0;
    for row in patch::rows(patch) {
        match (row, files.last_mut()) {
            (DiffRow::File(file), _) => files.push(Changed { file, row: rows, added: 0, removed: 0 }),
            (DiffRow::Line { old: None, .. }, Some(last)) => last.added += 1,
            (DiffRow::Line { new: None, .. }, Some(last)) => last.removed += 1,
            _ => {}
        }
        rows += 1;
    }
    (files, rows)
}

fn name(file: &File<'_>) -> Markup {
    html! { code { @if let Some(project) = file.project { (project) ": " } (text::escaped(file.name)) } }
}

fn excerpt(
    syntaxes: &Syntaxes,
    patch: &str,
    files: &[Changed<'_>],
    (first, length): (usize, usize),
    has_anchors: bool,
) -> Markup {
    let rows: Vec<_> = patch::rows(patch).enumerate().skip(first).take(length).collect();
    html! {
        @for rows in rows.chunk_by(|_, (_, next)| !matches!(next, DiffRow::File(_))) {
            @let start = rows[0].0;
            @if let Some(it) = files[..files.partition_point(|it| it.row <= start)].last() {
                details.file open id=[has_anchors.then(|| format!("file-{}", it.row))] {
                    summary {
                        (name(&it.file))
                        @for note in &it.file.notes { span.tag { (note) } }
                        @if it.row < start { span.tag { "continued" } }
                        (figures(it.added, it.removed))
                    }
                    (table(|| syntaxes.highlighter(it.file.language()), rows))
                }
            }
        }
    }
}

fn table(highlighter: impl Fn() -> Option<Highlighter>, rows: &[(usize, DiffRow<'_>)]) -> Markup {
    // Each side is a text of its own. The old one is read only as far as it is shown.
    let mut before = highlighter();
    let mut after = highlighter();
    let mut unread = Vec::new();
    let mut render = |row: &DiffRow<'_>| match *row {
        DiffRow::File(_) => html! {},
        DiffRow::Hunk(heading) => {
            before = highlighter();
            after = highlighter();
            unread.clear();
            html! { .hunk { (text::line(heading, 200)) } }
        }
        DiffRow::Remark(words) => html! { .hunk { (text::line(words, 200)) } },
        DiffRow::Line { old, new, text } => {
            let (class, side) = match (old, new) {
                (_, None) => {
                    unread.drain(..).for_each(|line: String| drop(code::line(before.as_mut(), &line)));
                    ("line removed", &mut before)
                }
                (None, _) => ("line added", &mut after),
                _ => {
                    unread.push(text.to_owned());
                    ("line", &mut after)
                }
            };
            html! { div class=(class) { i data-n=[old] {} i data-n=[new] {} code { (code::line(side.as_mut(), text)) } } }
        }
    };
    html! { .diff { @for (_, row) in rows { (render(row)) } } }
}
