//! Finding each hunk's lines in a text, and changing them. Every other line keeps its bytes.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use memchr::memmem;

use super::parse::{Hunk, HunkLine};
use crate::files::view::without_ending;

/// Ways to compare lines, from the strictest.
const FORMS: [fn(&str) -> String; 4] =
    [str::to_owned, |line| line.trim_end().into(), |line| line.trim().into(), plain_punctuation];

fn plain_punctuation(line: &str) -> String {
    let plain = |character: char| match character {
        '\u{2010}'..='\u{2015}' | '\u{2212}' => '-',
        '\u{2018}'..='\u{201b}' => '\'',
        '\u{201c}'..='\u{201f}' => '"',
        _ if character.is_whitespace() && !character.is_ascii() => ' ',
        _ => character,
    };
    line.trim().chars().map(plain).collect()
}

/// Why the hunk of this number, from 1, cannot be applied.
pub(super) enum Misfit {
    /// The text lacks these lines.
    Absent(usize, String),
    /// Its lines are there, but not at one certain place.
    Unplaced(usize),
    Overlapping(usize),
    RemovesSecret(usize),
}

/// A text's lines in one form, each between two line feeds.
struct LineIndex {
    text: String,
    /// Of the feed before each line, and of the last one.
    starts: Vec<usize>,
}

/// The lines that the model sees, in each form that has been needed.
struct VisibleLines<'a> {
    lines: Vec<&'a str>,
    indexes: [OnceCell<LineIndex>; FORMS.len()],
}

impl VisibleLines<'_> {
    /// The first line, at or after `from`, at which `wanted` starts in the strictest form that has it at all.
    /// Also says whether it is the only one.
    fn find(&self, wanted: &[&str], from: usize) -> Option<(usize, bool)> {
        FORMS.iter().zip(&self.indexes).find_map(|(form, index)| {
            let LineIndex { text, starts } = index.get_or_init(|| LineIndex::of(&self.lines, *form));
            let wanted = LineIndex::of(wanted, *form).text;
            let after =
                |start: usize| Some(start + memmem::find(&text.as_bytes()[start..], wanted.as_bytes())?);
            let at = after(*starts.get(from)?)?;
            Some((starts.partition_point(|&start| start < at), after(at + 1).is_none()))
        })
    }

    /// The line after the last of the anchors. A model often gives only the start of such a line.
    fn after(&self, anchors: &[&str], from: usize) -> Option<usize> {
        anchors.iter().try_fold(from, |from, anchor| {
            let in_part = || (from..self.lines.len()).find(|&at| self.lines[at].contains(anchor.trim()));
            Some(self.find(&[anchor], from).map(|(at, _)| at).or_else(in_part)? + 1)
        })
    }

    /// Where a hunk's `old` lines start, if the hunk before it had the `earlier` anchors and ended at `from`.
    fn place(&self, hunk: &Hunk<'_>, old: &[&str], earlier: &[&str], from: usize) -> Option<usize> {
        let below = self.after(&hunk.anchors, from);
        let goes_on = below.is_none() && hunk.anchors == earlier;
        let anchored = if goes_on { Some(from) } else { below.or_else(|| self.after(&hunk.anchors, 0)) };
        if old.is_empty() {
            return if hunk.anchors.is_empty() || hunk.ends_file { Some(self.lines.len()) } else { anchored };
        }
        let first = |from| self.find(old, from).map(|(at, _)| at);
        let at_end = || first(self.lines.len().checked_sub(old.len()).filter(|_| hunk.ends_file)?);
        // Its first line may be its anchor once more.
        let anchor = anchored.filter(|_| !goes_on && !hunk.anchors.is_empty()).map(|after| after - 1);
        let at_anchor = || anchor.filter(|&at| first(at) == Some(at));
        let only = || self.find(old, 0).and_then(|(at, is_only)| is_only.then_some(at));
        at_end().or_else(at_anchor).or_else(|| first(anchored?)).or_else(only)
    }
}

impl LineIndex {
    fn of(lines: &[&str], form: fn(&str) -> String) -> Self {
        let mut index = Self { text: "\n".into(), starts: vec![0] };
        for line in lines {
            index.text += &form(line);
            index.starts.push(index.text.len());
            index.text.push('\n');
        }
        index
    }
}

/// What happens at one line of the old text.
#[derive(Default)]
struct LineChange<'a> {
    added_before: Vec<&'a str>,
    is_removed: bool,
}

/// `masked` is `text` as the model sees it, line for line.
pub(super) fn apply(text: &[u8], masked: &str, hunks: &[Hunk<'_>]) -> Result<Vec<u8>, Misfit> {
    let lines: Vec<_> = text.split_inclusive(|&byte| byte == b'\n').collect();
    let mut visible = VisibleLines { lines: masked.lines().collect(), indexes: Default::default() };
    visible.lines.resize(lines.len(), "");
    let mut changes = BTreeMap::<usize, LineChange>::new();
    let mut at = 0;
    let mut earlier: &[&str] = &[];
    for (number, hunk) in (1..).zip(hunks) {
        let mut wanted = &hunk.lines[..];
        let mut start = visible.place(hunk, &old_lines(wanted), earlier, at);
        // A last line that is empty may stand for the file's final line break.
        if let (None, [rest @ .., HunkLine::Kept("") | HunkLine::Removed("")]) = (start, wanted) {
            wanted = rest;
            start = visible.place(hunk, &old_lines(wanted), earlier, at);
        }
        earlier = &hunk.anchors;
        at = start.ok_or_else(|| match &old_lines(wanted)[..] {
            [] => Misfit::Absent(number, hunk.anchors.join("\n")),
            old if visible.find(old, 0).is_some() => Misfit::Unplaced(number),
            old => Misfit::Absent(number, old.join("\n")),
        })?;
        for line in wanted {
            match *line {
                HunkLine::Added(added) => changes.entry(at).or_default().added_before.push(added),
                HunkLine::Kept(_) => at += 1,
                HunkLine::Removed(_) => {
                    if without_ending(&String::from_utf8_lossy(lines[at])) != visible.lines[at] {
                        return Err(Misfit::RemovesSecret(number));
                    }
                    if std::mem::replace(&mut changes.entry(at).or_default().is_removed, true) {
                        return Err(Misfit::Overlapping(number));
                    }
                    at += 1;
                }
            }
        }
    }
    Ok(changed(&lines, &changes))
}

fn old_lines<'a>(lines: &[HunkLine<'a>]) -> Vec<&'a str> {
    let old = |line: &HunkLine<'a>| match *line {
        HunkLine::Kept(text) | HunkLine::Removed(text) => Some(text),
        HunkLine::Added(_) => None,
    };
    lines.iter().filter_map(old).collect()
}

/// A new line ends like the old one before it. A text without a final line break stays so.
fn changed(lines: &[&[u8]], changes: &BTreeMap<usize, LineChange<'_>>) -> Vec<u8> {
    let ending_of = |line: &[u8]| [&b"\r\n"[..], b"\n"].into_iter().find(|ending| line.ends_with(ending));
    let mut ending = lines.first().and_then(|line| ending_of(line)).unwrap_or(b"\n");
    let mut new = Vec::new();
    for at in 0..=lines.len() {
        let change = changes.get(&at);
        for added in change.iter().flat_map(|change| &change.added_before) {
            new.extend_from_slice(added.as_bytes());
            new.extend_from_slice(ending);
        }
        let Some(line) = lines.get(at) else { break };
        ending = ending_of(line).unwrap_or(ending);
        if !change.is_some_and(|change| change.is_removed) {
            new.extend_from_slice(line);
            new.extend_from_slice(if line.ends_with(b"\n") { &[] } else { ending });
        }
    }
    if lines.last().is_some_and(|last| !last.ends_with(b"\n")) && new.ends_with(ending) {
        new.truncate(new.len() - ending.len());
    }
    new
}
