//! The text that an edit which found nothing most likely meant, in time linear in the file.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::view::{numbered, window};

const SHOWN_LINES: usize = 12;
/// The least share of a line's byte pairs that another must have to count as similar.
const SIMILAR: f64 = 0.5;

/// The lines of `text` that are most like `find`, with their whitespace visible.
pub(crate) fn show(text: &str, find: &str) -> Option<String> {
    let wanted: Vec<&str> = find.lines().collect();
    let start = by_equal_lines(text, &wanted).or_else(|| by_similar_line(text, &wanted))?;
    let pairs = || text.lines().enumerate().skip(start).zip(&wanted);
    let breaks = find.matches('\n').count();
    // `find` may start and end in the middle of a line.
    let differs =
        pairs().enumerate().position(|(index, ((_, line), wanted))| match (index == 0, index == breaks) {
            (true, true) => !line.contains(wanted),
            (true, false) => !line.ends_with(wanted),
            (false, true) => !line.starts_with(wanted),
            (false, false) => line != *wanted,
        });
    let place =
        differs.map_or(String::new(), |index| format!(", which first differs at line {}", start + index + 1));
    let mut shown = format!("The nearest text{place} (→ is a tab, · a space):\n");
    let skipped = differs.unwrap_or(0).saturating_sub(SHOWN_LINES / 2);
    for ((index, line), wanted) in pairs().skip(skipped).take(SHOWN_LINES) {
        let at = wanted.split_whitespace().find_map(|word| line.find(word));
        shown += &numbered(index + 1, &visible(&window(line, at.unwrap_or(0))));
    }
    shown.pop();
    Some(shown)
}

fn squash(line: &str) -> String {
    line.split_whitespace().collect()
}

/// Each line that equals one of `wanted` but for whitespace votes, by its length, for the start that this
/// implies. Only one place in `wanted` counts for a line, which keeps repetitive input cheap.
fn by_equal_lines(text: &str, wanted: &[&str]) -> Option<usize> {
    let places: HashMap<String, usize> =
        wanted.iter().enumerate().rev().map(|(place, line)| (squash(line), place)).collect();
    let mut votes = HashMap::<usize, usize>::new();
    for (index, line) in text.lines().map(squash).enumerate() {
        if let Some(&place) = places.get(&line).filter(|_| line.contains(char::is_alphanumeric)) {
            *votes.entry(index.saturating_sub(place)).or_default() += line.len();
        }
    }
    votes.into_iter().max_by_key(|&(start, votes)| (votes, Reverse(start))).map(|(start, _)| start)
}

/// Aligns the longest wanted line with the shortest line that has most of its pairs of adjacent bytes.
fn by_similar_line(text: &str, wanted: &[&str]) -> Option<usize> {
    let (place, longest) =
        wanted.iter().map(|line| squash(line)).enumerate().max_by_key(|(_, line)| line.len())?;
    // For each wanted pair, the last line that had it.
    let mut last_in: Vec<Option<usize>> = vec![None; 1 << 16];
    let total = byte_pairs(&longest).filter(|&pair| last_in[pair].replace(usize::MAX).is_none()).count();
    let scores = text.lines().map(squash).enumerate().map(|(index, line)| {
        let is_new = |pair: &usize| {
            last_in[*pair].as_mut().is_some_and(|last| std::mem::replace(last, index) != index)
        };
        (byte_pairs(&line).filter(is_new).count(), Reverse(line.len()), Reverse(index))
    });
    let (shared, _, Reverse(index)) = scores.max()?;
    (shared > 0 && shared as f64 >= SIMILAR * total as f64).then(|| index.saturating_sub(place))
}

fn byte_pairs(line: &str) -> impl Iterator<Item = usize> {
    line.as_bytes().windows(2).map(|pair| usize::from(pair[0]) << 8 | usize::from(pair[1]))
}

/// Marks tabs, spaces but the single ones between words, and characters that look like a space or nothing.
fn visible(line: &str) -> String {
    let is_word = |next: Option<char>| next.is_some_and(|next| !next.is_whitespace());
    let mut shown = String::new();
    for (at, character) in line.char_indices() {
        match character {
            ' ' if is_word(line[..at].chars().next_back()) && is_word(line[at + 1..].chars().next()) => {
                shown.push(' ')
            }
            ' ' => shown.push('·'),
            '\t' => shown.push('→'),
            '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => shown.extend(character.escape_unicode()),
            _ if character.is_whitespace() || character.is_control() => {
                shown.extend(character.escape_unicode())
            }
            _ => shown.push(character),
        }
    }
    shown
}
