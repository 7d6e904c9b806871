//! Makes a stream's bytes plain and masked, wherever they are split.

use tenon_types::secret::{KeyMask, unfinished_token};
use tenon_types::text::Plain;
use tenon_types::{Secrets, StreamMask};

#[derive(Clone, Default)]
pub struct Cleaner {
    plain: Plain,
    /// An end that may be the start of a token, which can be told only once it is whole.
    unfinished: String,
    mask: StreamMask,
    keys: KeyMask,
}

impl Cleaner {
    /// The session learns the tokens that it finds. Unless the bytes are the `last`, an end that may be half a
    /// secret waits for the next.
    pub fn clean(&mut self, secrets: &Secrets, bytes: &[u8], last: bool) -> String {
        let plain = self.plain_text(bytes, last);
        let may_go_on = |letter: char| !last && (letter.is_ascii_alphanumeric() || "_.-+/".contains(letter));
        secrets.learn_from(plain.trim_end_matches(may_go_on));
        let masked = self.mask_known(secrets, &plain, last);
        self.keys.push(&masked, last)
    }

    /// The same for megabytes, whose tokens are masked and not kept, since there may be a great many.
    pub fn clean_bulk(&mut self, secrets: &Secrets, bytes: &[u8], last: bool) -> String {
        let plain = self.plain_text(bytes, last);
        let mut masked = self.mask_known(secrets, &plain, last);
        if let Some(found) = secrets.unknown_in(masked.as_bytes()) {
            found.mask_in_place(&mut masked);
        }
        self.keys.push(&masked, last)
    }

    /// At a gap: forgets what it holds back, which may start a secret that the gap has cut. Gives its length.
    pub fn restart(&mut self) -> usize {
        std::mem::take(self).unfinished.len()
    }

    fn plain_text(&mut self, bytes: &[u8], last: bool) -> String {
        let mut plain =
            std::mem::take(&mut self.unfinished) + &self.plain.push(&String::from_utf8_lossy(bytes));
        if !last && let Some(start) = unfinished_token(&plain) {
            self.unfinished = plain.split_off(start);
        }
        plain
    }

    fn mask_known(&mut self, secrets: &Secrets, plain: &str, last: bool) -> String {
        let masked = self.mask.push(secrets, plain);
        if last { masked + &self.mask.finish(secrets) } else { masked }
    }
}
