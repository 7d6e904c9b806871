//! Cutting and cleaning text. All truncation goes through here, so that none splits a character.

use std::borrow::Cow;

/// The most that a model gets of one tool result.
pub const RESULT_LIMIT: usize = 32 * 1024;

/// The longest start of `text` that has at most `bytes` bytes.
pub fn head(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// The longest end of `text` that has at most `bytes` bytes.
pub fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

/// `text` on one line, with at most `bytes` bytes before an ellipsis.
pub fn line(text: &str, bytes: usize) -> String {
    let mut joined = String::new();
    for word in text.split_whitespace() {
        if !joined.is_empty() {
            joined.push(' ');
        }
        joined.push_str(head(word, bytes.saturating_add(4)));
        if joined.len() > bytes {
            return format!("{}…", head(&joined, bytes));
        }
    }
    joined
}

/// Keeps the head and tail of a text that is over `limit` bytes, with a note between them.
pub fn clip<'a>(text: &'a str, limit: usize, advice: &str) -> Cow<'a, str> {
    if text.len() <= limit {
        text.into()
    } else {
        splice(text, text, text.len() as u64, limit, advice).into()
    }
}

/// Joins the start and the end of a text of `total` bytes into at most `limit` bytes, if that holds the
/// note which says how much is missing. `advice` says how to read the rest.
pub fn splice(start: &str, end: &str, total: u64, limit: usize, advice: &str) -> String {
    /// A cut moves to a line break that is at most this far away.
    const REACH: usize = 256;
    let note = |cut: u64| format!("\n[… {cut} of {total} bytes cut here. {advice} …]\n");
    let half = limit.saturating_sub(note(total).len()) / 2;
    let start = head(start, half);
    let end = tail(end, half);
    let start =
        start.rsplit_once('\n').filter(|(_, rest)| rest.len() < REACH).map_or(start, |(kept, _)| kept);
    let end = end.split_once('\n').filter(|(rest, _)| rest.len() < REACH).map_or(end, |(_, kept)| kept);
    let cut = total.saturating_sub((start.len() + end.len()) as u64);
    format!("{start}{}{end}", note(cut))
}

/// `text` without escape sequences, and without control characters but line feeds and tabs.
pub fn plain(text: &str) -> Cow<'_, str> {
    if text.contains(is_control) { Plain::default().push(text).into() } else { text.into() }
}

/// `text` with its control characters spelled out, where dropping a sequence would hide a part of it.
pub fn escaped(text: &str) -> String {
    let spell = |character: char| {
        if is_control(character) { character.escape_default().to_string() } else { character.into() }
    };
    text.chars().map(spell).collect()
}

/// Whether JSON has over a million values. Parsed, each takes some 70 bytes however short it was.
pub fn has_too_many_values(json: &[u8]) -> bool {
    const MOST: usize = 1_000_000;
    let mut is_quoted = false;
    let mut is_escaped = false;
    let starts_value = |&&byte: &&u8| {
        is_quoted ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        !is_quoted && b",[{".contains(&byte)
    };
    json.len() > MOST && json.iter().filter(starts_value).nth(MOST).is_some()
}

/// Replaces each escape in JSON that is half of a character, as JavaScript writes for a text that it has cut.
pub fn mend_surrogates(json: &mut [u8]) {
    let unit = |json: &[u8], at: usize| {
        u16::from_str_radix(str::from_utf8(json.get(at..at + 6)?.strip_prefix(b"\\u")?).ok()?, 16).ok()
    };
    let mut at = 0;
    while let Some(next) = json.get(at..).and_then(|rest| rest.iter().position(|&byte| byte == b'\\')) {
        at += next;
        match (unit(json, at), unit(json, at + 6)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => at += 6,
            (Some(0xd800..0xe000), _) => json[at + 2..at + 6].copy_from_slice(b"fffd"),
            _ => {}
        }
        at += 2;
    }
}

/// Whether a terminal may act on the character, or reorder what it shows.
pub fn is_control(character: char) -> bool {
    match character {
        '\n' | '\t' => false,
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => true,
        _ => character.is_control(),
    }
}

/// Controls, spaces other than the usual one, Unicode's default ignorable code points, and blank Braille.
pub fn is_invisible(character: char) -> bool {
    character.is_control()
        || (character.is_whitespace() && character != ' ')
        || matches!(u32::from(character),
            0xad | 0x34f | 0x61c | 0x115f..=0x1160 | 0x17b4..=0x17b5 | 0x180b..=0x180f | 0x200b..=0x200f
            | 0x202a..=0x202e | 0x2060..=0x206f | 0x2800 | 0x3164 | 0xfe00..=0xfe0f | 0xfeff | 0xffa0
            | 0xfff0..=0xfffc | 0x1bca0..=0x1bca3 | 0x1d173..=0x1d17a | 0xe0000..=0xe0fff)
}

/// [`plain`] for text that comes in pieces. A sequence that is left open ends with its line.
#[derive(Clone, Copy, Debug, Default)]
pub struct Plain(Inside);

#[derive(Clone, Copy, Debug, Default)]
enum Inside {
    #[default]
    Text,
    Escape,
    ControlSequence,
    ControlString,
}

impl Plain {
    pub fn push(&mut self, piece: &str) -> String {
        piece.chars().filter(|&character| self.keeps(character)).collect()
    }

    fn keeps(&mut self, character: char) -> bool {
        self.0 = match (self.0, character) {
            (_, '\x1b') => Inside::Escape,
            (Inside::Escape, '[') | (Inside::Text, '\u{9b}') => Inside::ControlSequence,
            (Inside::Escape, ']' | 'P' | 'X' | '^' | '_') | (Inside::Text, '\u{9d}') => Inside::ControlString,
            (Inside::Escape, ' '..='/') | (Inside::ControlSequence, ' '..='?') => self.0,
            (Inside::Escape, '0'..='~')
            | (Inside::ControlSequence, '@'..='~')
            | (Inside::ControlString, '\x07' | '\u{9c}') => Inside::Text,
            (Inside::ControlString, _) if character != '\n' => self.0,
            _ => {
                self.0 = Inside::Text;
                return !is_control(character);
            }
        };
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_never_split_a_character() {
        assert_eq!((head("añb", 2), tail("añb", 2), head("a", 9)), ("a", "b", "a"));
        assert_eq!(line("修好了\n  done", 7), "修好…");
        assert_eq!(line(" a\n\tb ", 7), "a b");
    }

    #[test]
    fn half_a_character_is_replaced_and_a_whole_one_kept() {
        let mut json = br#""\ud83d\ude00 \ud83d \ude00\ud83d\ud83d\ude00 \\ud83d""#.to_vec();
        mend_surrogates(&mut json);
        let mended: String = serde_json::from_slice(&json).unwrap();
        assert_eq!(mended, "😀 \u{fffd} \u{fffd}\u{fffd}😀 \\ud83d");
    }

    #[test]
    fn a_clipped_text_keeps_both_ends_within_the_limit() {
        let text: String = (1..=5000).map(|n| format!("línea {n}\n")).collect();
        let clipped = clip(&text, 1000, "Ask for less.");
        assert!(clipped.len() <= 1000 && clipped.contains("bytes cut here. Ask for less."), "{clipped}");
        assert!(clipped.starts_with("línea 1\n") && clipped.ends_with("línea 5000\n"));
        assert!(clipped.lines().all(|line| line.starts_with("línea ") || line.starts_with("[…")));
        assert_eq!(clip("short", 1000, ""), "short");
    }

    #[test]
    fn control_sequences_are_removed_wherever_the_text_is_split() {
        let text = "a\x1b[31;1mb\x1b]52;c;eA==\x07c\x1b]0;t\x1b\\d\r\u{9b}2Je\x1b(B\u{202e}\x1b]open\nf\t";
        for (at, _) in text.char_indices() {
            let mut cleaner = Plain::default();
            assert_eq!(cleaner.push(&text[..at]) + &cleaner.push(&text[at..]), "abcde\nf\t");
        }
    }

    #[test]
    fn only_the_commas_outside_strings_are_values() {
        let many = "0,".repeat(1_000_001);
        assert!(has_too_many_values(format!(r#"["\\",{many}0]"#).as_bytes()));
        assert!(!has_too_many_values(format!(r#"["\"{many}"]"#).as_bytes()));
    }
}
