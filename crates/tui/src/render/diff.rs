//! The exact change to a file, as hunks.

use std::path::Path;
use std::time::{Duration, Instant};

use ratatui::style::Style;
use ratatui::text::Span;
use similar::{Algorithm, DiffTag};

use super::signs::exact_line;
use super::syntax::{Highlighter, styled};
use super::theme::{BAD, DIM, GOOD, WARN};
use super::{Para, Syntaxes};

const CONTEXT: usize = 3;
/// After this the diff is still right, but may be longer than it has to be.
const PATIENCE: Duration = Duration::from_millis(200);
/// So many lines of a new file are highlighted.
const HIGHLIGHTED: usize = 200;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Diff {
    pub added: usize,
    pub removed: usize,
    pub lines: Vec<Para>,
}

/// `None` is a file that does not exist. A new file is highlighted as code; in any other the colours are
/// kept for the change.
pub fn diff(syntaxes: &Syntaxes, path: &Path, before: Option<&str>, after: Option<&str>) -> Diff {
    let [old, new] =
        [before, after].map(|text| text.unwrap_or_default().split_inclusive('\n').collect::<Vec<_>>());
    let language = path.extension().or(path.file_name()).unwrap_or_default().to_string_lossy();
    let is_crlf = |line: &&str| line.ends_with("\r\n") || !line.ends_with('\n');
    // Line endings go without saying only where the file keeps the ones it had.
    let keeps_crlf = old.iter().any(|line| line.ends_with("\r\n")) && old.iter().chain(&new).all(is_crlf);
    let mut hunks = Hunks {
        diff: Diff::default(),
        digits: old.len().max(new.len()).to_string().len(),
        ending: if keeps_crlf { "\r\n" } else { "\n" },
        highlighter: if before.is_none() { syntaxes.highlighter(&language) } else { None },
    };
    let ops =
        similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(Instant::now() + PATIENCE));
    for (index, hunk) in similar::group_diff_ops(ops, CONTEXT).iter().enumerate() {
        if index > 0 {
            hunks.diff.lines.push(Para::new(DIM, format!("{:>1$}", "⋮", hunks.digits)).verbatim());
        }
        for (tag, gone, come) in hunk.iter().map(|op| op.as_tag_tuple()) {
            if tag == DiffTag::Equal {
                come.for_each(|at| hunks.line(at, ' ', DIM, new[at], None));
                continue;
            }
            hunks.diff.removed += gone.len();
            hunks.diff.added += come.len();
            let paired = gone.len() == come.len();
            for (nth, at) in gone.clone().enumerate() {
                hunks.line(at, '-', BAD, old[at], paired.then(|| new[come.start + nth]));
            }
            for (nth, at) in come.enumerate() {
                hunks.line(at, '+', GOOD, new[at], paired.then(|| old[gone.start + nth]));
            }
        }
    }
    hunks.diff
}

struct Hunks {
    diff: Diff,
    digits: usize,
    ending: &'static str,
    highlighter: Option<Highlighter>,
}

impl Hunks {
    /// `other` is the line that this one replaces, or is replaced by.
    fn line(&mut self, index: usize, sign: char, style: Style, line: &str, other: Option<&str>) {
        let text = line.strip_suffix(self.ending).unwrap_or(line);
        let pieces = match (&mut self.highlighter, other) {
            (Some(highlighter), _) if index < HIGHLIGHTED => styled(highlighter, text),
            (Some(_), _) => vec![(Style::new(), text)],
            (None, Some(other)) => stressed(style, text, other.strip_suffix(self.ending).unwrap_or(other)),
            (None, None) => vec![(style, text)],
        };
        let margin = Span::raw(" ".repeat(self.digits + 1));
        let para = exact_line(pieces, text)
            .indent(Span::styled(format!("{sign} "), style), Span::styled("↪ ", DIM))
            .indent(Span::styled(format!("{:>1$} ", index + 1, self.digits), DIM), margin.clone());
        self.diff.lines.push(para);
        if !line.ends_with('\n') && sign != ' ' {
            self.diff.lines.push(Para::new(WARN, "\\ no newline at the end").indent(margin.clone(), margin));
        }
    }
}

/// `line` with the words that differ from `other` in bold, if the two have much in common.
fn stressed<'a>(style: Style, line: &'a str, other: &str) -> Vec<(Style, &'a str)> {
    let in_word = |character: char| character.is_alphanumeric() || character == '_';
    let start = shared(line.chars(), other.chars());
    let end = line.len() - shared(line[start..].chars().rev(), other[start..].chars().rev());
    let head = line[..start].trim_end_matches(in_word);
    let tail = line[end..].trim_start_matches(in_word);
    if (head.trim_start().len() + tail.len()) * 3 < line.trim_start().len() {
        return vec![(style, line)];
    }
    vec![
        (style, head),
        (style.bold().underlined(), &line[head.len()..line.len() - tail.len()]),
        (style, tail),
    ]
}

/// The bytes for which the two agree.
fn shared(one: impl Iterator<Item = char>, other: impl Iterator<Item = char>) -> usize {
    one.zip(other).take_while(|(one, other)| one == other).map(|(one, _)| one.len_utf8()).sum()
}
