//! Visible signs in place of the characters that a terminal would act on.

use tenon_types::text::is_control;

pub(super) fn push_safe(safe: &mut String, text: &str) {
    for character in text.chars() {
        match character {
            '\t' => safe.push_str("    "),
            '\n' | '\u{2028}' | '\u{2029}' => safe.push_str(&sign(character)),
            _ if is_control(character) => safe.push_str(&sign(character)),
            _ => safe.push(character),
        }
    }
}

pub(super) fn sign(character: char) -> String {
    match (u32::from(character), char::from_u32(0x2400 + u32::from(character))) {
        (..0x20, Some(picture)) => picture.into(),
        (code, _) => format!("⟨U+{code:04X}⟩"),
    }
}
