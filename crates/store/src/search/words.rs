//! What is searched of an event, and in what form.

use std::collections::BTreeSet;
use std::fmt::Write;

use serde_json::Value;
use tenon_types::{Event, text};

/// Of a tool's output, an attachment and each argument of a call, this much of the start and of the end is searched.
const END_BYTES: usize = 1024;
const CONTEXT_BYTES: (usize, usize) = (40, 100);
/// A seam is this many characters before the start of a word, and `SEAM_AFTER` from there on. The short
/// one also serves a query that starts with a short word.
const SEAM_BEFORE: [usize; 2] = [3, 6];
const SEAM_AFTER: usize = 3;
/// More would make the index larger, and fewer would have more passages read in vain.
const SEAM_BITS: u32 = 18;

/// The searched texts of a stored event, without control sequences and each on one line.
pub(super) fn of(body: &str) -> Vec<String> {
    let mut texts = Vec::new();
    match serde_json::from_str::<Event>(body).as_ref().map(Event::inner) {
        Ok(Event::TurnStarted { prompt, .. }) => texts.push(tidy(prompt)),
        Ok(Event::Steered(steer)) => texts.push(tidy(&steer.text)),
        Ok(Event::Attached(attachment)) => {
            [&attachment.source, &attachment.text].iter().for_each(|it| ends(it, &mut texts))
        }
        Ok(Event::ModelReplied(reply)) => {
            texts.push(tidy(&reply.text));
            reply
                .calls
                .iter()
                .flat_map(|call| call.input.values())
                .for_each(|value| leaves(value, &mut texts));
        }
        Ok(Event::CallFinished { result, .. }) => {
            result.error.iter().for_each(|fault| ends(&fault.message, &mut texts));
            ends(&result.text, &mut texts);
        }
        Ok(Event::TurnFinished(result)) => {
            result.error.iter().for_each(|fault| ends(&fault.message, &mut texts))
        }
        // Guidance and notices are the same in every session. One damaged event hides no other.
        _ => {}
    }
    texts.retain(|words| !words.is_empty());
    texts
}

fn leaves(value: &Value, texts: &mut Vec<String>) {
    match value {
        Value::String(words) => ends(words, texts),
        Value::Array(items) => items.iter().for_each(|item| leaves(item, texts)),
        Value::Object(fields) => fields.values().for_each(|field| leaves(field, texts)),
        _ => {}
    }
}

fn ends(words: &str, texts: &mut Vec<String>) {
    match words.len() > 2 * END_BYTES {
        true => texts.extend([text::head(words, END_BYTES), text::tail(words, END_BYTES)].map(tidy)),
        false => texts.push(tidy(words)),
    }
}

pub(super) fn tidy(words: &str) -> String {
    text::line(&text::plain(words), usize::MAX)
}

/// In one letter case, character for character.
pub(super) fn fold(words: &str) -> String {
    if words.is_ascii() {
        return words.to_ascii_lowercase();
    }
    let fold = |character: char| match character {
        'ς' => 'σ',
        // SQLite reads these two as this one.
        '\u{fffe}' | '\u{ffff}' => '\u{fffd}',
        _ => character.to_lowercase().next().unwrap_or(character),
    };
    words.chars().map(fold).collect()
}

/// The surroundings of the first match of a folded query.
pub(super) fn snippet(words: &str, query: &str) -> Option<String> {
    let folded = fold(words);
    let characters = folded[..folded.find(query)?].chars().count();
    let (before, rest) = words.split_at(words.char_indices().nth(characters)?.0);
    let kept = text::tail(before, CONTEXT_BYTES.0);
    let cut = if kept.len() < before.len() { "…" } else { "" };
    Some(format!("{cut}{kept}{}", text::line(rest, query.len() + CONTEXT_BYTES.1)))
}

/// One ASCII word for each character and each pair of characters in a text. Trigrams cannot find these.
pub(super) fn short_terms(folded: &str) -> String {
    let mut pairs: Vec<_> = folded.chars().zip(folded.chars().skip(1)).collect();
    pairs.sort_unstable_by_key(|&(first, second)| (u64::from(first) << 32) | u64::from(second));
    pairs.dedup();
    let singles: BTreeSet<_> = pairs.iter().map(|pair| pair.0).chain(folded.chars().next_back()).collect();
    let singles = singles.into_iter().map(|single| short_term(single, None));
    singles.chain(pairs.into_iter().map(|(first, second)| short_term(first, Some(second)))).collect()
}

pub(super) fn short_term(first: char, second: Option<char>) -> String {
    format!("{:x}x{:x} ", u32::from(first), second.map_or(0, u32::from))
}

/// One ASCII word for each seam in a text. A text has all the seams of any part of it.
pub(super) fn seams(folded: &str) -> String {
    let characters: Vec<_> = folded.chars().collect();
    let starts = (1..characters.len())
        .filter(|&at| characters[at].is_alphanumeric() && !characters[at - 1].is_alphanumeric());
    let mut terms = String::new();
    for (at, before) in starts.flat_map(|at| SEAM_BEFORE.map(|before| (at, before))) {
        if let Some(seam) = at.checked_sub(before).and_then(|from| characters.get(from..at + SEAM_AFTER)) {
            let hash = seam.iter().fold(0, |hash: u64, &character| {
                (hash ^ u64::from(character)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
            });
            let _ = write!(terms, "{:x} ", hash >> (u64::BITS - SEAM_BITS));
        }
    }
    terms
}
