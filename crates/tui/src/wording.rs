//! Numbers, times and failures, as the UIs word them.

use std::path::Path;

use ratatui::text::Span;
pub use tenon_display::{amount, count, duration};
use tenon_types::{Fault, Grant, Grants, Usage};

use crate::render::theme::{BAD, DIM, PLAIN, WARN};
use crate::render::{self, Para};

/// What the provider reported of tokens and cost.
pub fn spend(usage: &Usage) -> Vec<String> {
    let tokens = usage.uncached_tokens().map(|tokens| format!("{} tokens", amount(tokens)));
    let cost = usage.cost.map(|cost| format!("cost {}", tenon_display::cost(cost)));
    tokens.into_iter().chain(cost).collect()
}

pub fn grants(grants: &Grants) -> String {
    let names = grants.iter().map(|grant| match grant {
        Grant::Write => "write",
        Grant::Command => "run",
        Grant::Git => "git",
        Grant::Network => "network",
        Grant::MemoryWrite => "memory",
        Grant::Secrets => "secrets",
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
    marked(Span::styled("! ", WARN), render::lines(PLAIN, text))
}

pub fn failure(fault: &Fault) -> Vec<Para> {
    let hint = fault.hint.iter().flat_map(|hint| render::lines(DIM, hint));
    marked(Span::styled("✗ ", BAD), render::lines(BAD, &fault.message).into_iter().chain(hint))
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

/// A tool's line in a list.
pub fn tool(tool: &tenon_types::ToolSpec) -> Para {
    let about = tool.description.split(". ").next().unwrap_or_default();
    Para::new(render::theme::ACCENT, format!("  {:15} ", tool.name))
        .then(DIM, tenon_types::text::line(about, 60))
}
