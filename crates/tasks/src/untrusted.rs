//! Words from a forge, which anyone may have written, as an agent gets them.

use tenon_types::text;

/// Without the characters that a model would read and a person would not see.
pub fn visible(words: &str) -> String {
    let words = text::plain(words);
    words
        .chars()
        .filter(|&it| it == '\n' || it == '\t' || !text::is_invisible(it) || it == '\u{a0}')
        .collect()
}

/// Marks each line, so that none can pass for the user's or Tenon's.
pub fn quote(words: &str) -> String {
    words.trim().lines().map(|line| format!("> {line}\n")).collect()
}
