//! Numbers, times and failures, as the UIs word them.

use std::path::Path;
use std::time::Duration;

use ratatui::text::Span;
use tenon_types::{Fault, Grant, Grants, Usage};

use crate::look::theme::{BAD, DIM, PLAIN, WARN};
use crate::look::{self, Para};

/// `1 file`, `2 files`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `950`, `12.3k`, `1.2M`.
pub fn amount(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        1000..999_950 => format!("{:.1}k", number as f64 / 1e3),
        _ => format!("{:.1}M", number as f64 / 1e6),
    }
}

pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds => format!("{}m {:02}s", seconds / 60, seconds % 60),
    }
}

/// What the provider reported of tokens and cost.
pub fn spend(usage: &Usage) -> Vec<String> {
    let tokens = usage.uncached_tokens().map(|tokens| format!("{} tokens", amount(tokens)));
    let cost = usage.cost.map(|cost| format!("cost {cost:.*}", if cost < 0.1 { 3 } else { 2 }));
    tokens.into_iter().chain(cost).collect()
}

pub fn grants(grants: &Grants) -> String {
    let names = grants.iter().map(|grant| match grant {
        Grant::Write => "write",
        Grant::Command => "run",
        Grant::Git => "git",
        Grant::Network => "network",
        Grant::MemoryWrite => "memory",
    });
    names.collect::<Vec<_>>().join(", ")
}

/// From `base`, if it lies there.
pub fn path(path: &Path, base: &Path) -> String {
    path.strip_prefix(base).unwrap_or(path).to_string_lossy().into_owned()
}

pub fn note(text: impl AsRef<str>) -> Para {
    Para::new(DIM, text.as_ref())
}

pub fn warning(text: &str) -> Vec<Para> {
    marked(Span::styled("! ", WARN), look::lines(PLAIN, text))
}

pub fn failure(fault: &Fault) -> Vec<Para> {
    let hint = fault.hint.iter().flat_map(|hint| look::lines(DIM, hint));
    marked(Span::styled("✗ ", BAD), look::lines(BAD, &fault.message).into_iter().chain(hint))
}

/// With a sign of two columns before the first line, and the others in line with it.
pub fn marked(sign: Span<'static>, lines: impl IntoIterator<Item = Para>) -> Vec<Para> {
    let signs = std::iter::once(sign).chain(std::iter::repeat("  ".into()));
    lines.into_iter().zip(signs).map(|(line, sign)| line.indent(sign, "  ".into())).collect()
}

/// A label and its value.
pub fn fact(label: &str, value: impl AsRef<str>) -> Para {
    Para::new(PLAIN, value.as_ref())
        .indent(Span::styled(format!("  {label:10} "), DIM), " ".repeat(13).into())
}

/// The subject of a question, whose first line is its heading.
pub fn headed(mut lines: Vec<Para>) -> Vec<Para> {
    let heading = marked(Span::styled("◆ ", WARN), lines.drain(..lines.len().min(1)));
    heading.into_iter().chain(lines).collect()
}

/// The bar keeps a foreign line from passing for Tenon's own.
pub fn barred(line: Para) -> Para {
    line.indent(Span::styled("  │ ", DIM), Span::styled("  │ ", DIM))
}
