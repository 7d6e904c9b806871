//! Tells private keys by their armour, and masks those that nobody knew of.

use super::shapes::is_random;
use super::{Secrets, find};

pub(super) const KEY_MASK: &str = "[masked:PRIVATE_KEY]";
const BEGIN: &str = "-----BEGIN";
const MARKS: [&str; 2] = ["PRIVATE KEY-----", "PRIVATE KEY BLOCK-----"];
/// The text that is remembered holds a whole line of armour.
const REMEMBERED: usize = 48;
/// A key has ended once this much text has passed without any of it. `grep` puts a path before each line.
const LONGEST_GAP: usize = 1024;
const SHORTEST_LINE: usize = 24;
const LONGEST_LINE: usize = 16 << 10;

/// Whether a file that starts with these bytes is a private key, alone or after its certificates.
pub fn is_private_key(start: &[u8]) -> bool {
    let start = start.trim_ascii_start();
    let holds = |mark: &&str| memchr::memmem::find(start, mark.as_bytes()).is_some();
    start.starts_with(b"PuTTY-User-Key-File")
        || (start.starts_with(BEGIN.as_bytes()) || start.starts_with(b"Bag Attributes"))
            && MARKS.iter().any(holds)
}

/// The same, or JSON with a `private_key`, as a service account's file is.
pub fn is_key_file(start: &[u8]) -> bool {
    let in_json = || {
        let fields: serde_json::Value = serde_json::from_slice(start).ok()?;
        Some(is_private_key(fields.get("private_key")?.as_str()?.as_bytes()))
    };
    is_private_key(start) || in_json() == Some(true)
}

impl Secrets {
    /// The private keys that stand anywhere in a text, if it has any.
    pub(super) fn keys_in(bytes: &[u8]) -> Option<Self> {
        memchr::memmem::find(bytes, b"PRIVATE KEY")?;
        let text = String::from_utf8_lossy(bytes);
        let mut keys = Self::default();
        for key in find::in_key("", &text, false) {
            // Source code can name the armour around anything.
            let lines = text[key.range].split("\\n").flat_map(|line| line.split(|letter| !is_base64(letter)));
            let lines =
                lines.filter(|line| line.len() >= SHORTEST_LINE && is_random(line) || is_last_line(line));
            lines.for_each(|line| keys.add_token("PRIVATE_KEY", line));
        }
        (keys.longest() > 0).then_some(keys)
    }
}

/// It may be short.
fn is_last_line(line: &str) -> bool {
    line.len().is_multiple_of(4) && line.ends_with("==")
}

fn is_base64(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "+/=".contains(letter)
}

/// Masks the lines after a `-----BEGIN … PRIVATE KEY-----`, whatever stands around them, in text that comes
/// in pieces.
#[derive(Clone, Debug, Default)]
pub struct KeyMask {
    /// The end of the text so far.
    before: String,
    /// How much more text may belong to a key.
    reach: usize,
    /// Letters of Base64 that the next piece may continue.
    held: String,
}

impl KeyMask {
    /// Nothing is held back after the `last` piece.
    pub fn push(&mut self, piece: &str, last: bool) -> String {
        let mut shown = String::with_capacity(piece.len());
        let all = std::mem::take(&mut self.before) + piece;
        let mut done = all.len() - piece.len();
        let ends = MARKS.iter().flat_map(|mark| all.match_indices(mark).map(|(at, mark)| at + mark.len()));
        let mut ends: Vec<_> = ends.filter(|end| *end > done).collect();
        ends.sort_unstable();
        for end in ends {
            self.pass(&all[done..end], &mut shown);
            let line = crate::text::tail(&all[..end], REMEMBERED);
            self.reach = if line.rfind(BEGIN) > line.rfind("-----END") { LONGEST_GAP } else { 0 };
            done = end;
        }
        self.pass(&all[done..], &mut shown);
        if last {
            self.release(&mut shown);
        }
        self.before = crate::text::tail(&all, REMEMBERED).into();
        shown
    }

    fn pass(&mut self, text: &str, shown: &mut String) {
        for (at, letter) in text.char_indices() {
            if self.reach == 0 {
                return shown.push_str(&text[at..]);
            }
            if is_base64(letter) && self.held.len() < LONGEST_LINE {
                self.held.push(letter);
            } else {
                self.reach = self.reach.saturating_sub(self.held.len() + 1);
                self.release(shown);
                shown.push(letter);
            }
        }
    }

    fn release(&mut self, shown: &mut String) {
        if is_random(&self.held) || is_last_line(&self.held) {
            shown.push_str(KEY_MASK);
            self.reach = LONGEST_GAP;
        } else {
            shown.push_str(&self.held);
        }
        self.held.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_masked_wherever_the_text_is_split() {
        let line = "MC4CAQAwBQYDK2VwBCIEIJ0dummy0Zx81Qp7Lm9xT2q7Zr0dummy0Zx81Qp7Lm9x";
        let text = |key: &str, rest: &str| {
            format!(
                "é {line}\n./some/long/path/key:1:-----BEGIN EC PRIVATE KEY-----\n./some/long/path/key-2-{key}\n\
                 {rest}\n-----END EC PRIVATE KEY-----\n{line}"
            )
        };
        let letters: Vec<_> = text(line, "Qp7Lm9==").chars().collect();
        for size in 1..=letters.len() {
            let mut mask = KeyMask::default();
            let shown: String =
                letters.chunks(size).map(|it| mask.push(&String::from_iter(it), false)).collect();
            assert_eq!(shown + &mask.push("", true), text("[masked:PRIVATE_KEY]", "[masked:PRIVATE_KEY]"));
        }
    }
}
