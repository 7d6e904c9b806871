//! The secrets that are known, and hiding them in text.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::{Bound, Range};
use std::sync::OnceLock;

use aho_corasick::AhoCorasick;
use serde_json::Value;

use super::find::{self, FoundSecret, SecretSite};
use super::keys::KEY_MASK;
use super::shapes::{SHORTEST, finder_of, has_digit, is_distinctive, issued_tokens};
use super::{Secret, names};

const TOKEN_MASK: &str = "[masked:TOKEN]";
/// How every key of OpenSSH starts.
const OPENSSH_HEADER: &str = "b3BlbnNzaC1rZXktdjEA";

/// The secrets that a session knows of. Each is shown as `[masked:NAME]`.
#[derive(Clone, Default)]
pub struct Secrets {
    /// By the text to find.
    known: BTreeMap<String, KnownSecret>,
    /// Shaped like a vendor's token, but a stand-in, or written by the model.
    pub(super) harmless: BTreeSet<String>,
    /// Replaces this set once more has been learnt, so that reading takes no lock.
    newer: OnceLock<Box<Self>>,
    finder: OnceLock<Option<AhoCorasick>>,
    tall: OnceLock<Option<Box<Self>>>,
}

#[derive(Clone, PartialEq)]
struct KnownSecret {
    mask: String,
    /// How much at each end of the text only says that a secret stands there, and stays visible.
    rim: (usize, usize),
    is_provider_key: bool,
}

impl KnownSecret {
    fn named(name: &str) -> Self {
        Self { mask: format!("[masked:{name}]"), rim: (0, 0), is_provider_key: false }
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.known().values().map(|known| &known.mask)).finish()
    }
}

impl Secrets {
    /// A short key is a placeholder such as `ollama`, whose masking would damage ordinary text.
    pub fn add_provider_key(&mut self, name: &str, key: &Secret) {
        if key.0.len() >= SHORTEST {
            self.add(key.0.clone(), KnownSecret { is_provider_key: true, ..KnownSecret::named(name) });
        }
    }

    /// Learns a credential of something other than a provider, unless it is too short or mere words.
    pub fn add_token(&mut self, name: &str, token: &str) {
        if is_distinctive(token) || token.len() >= SHORTEST && has_digit(token) {
            self.add(token.to_owned(), KnownSecret::named(name));
        }
    }

    /// Learns what is secret in a variable.
    pub fn add_variable(&mut self, name: &str, value: &str) {
        self.add_found(value, &find::in_variable(name, value));
    }

    pub(super) fn add_found(&mut self, text: &str, found: &[FoundSecret]) {
        let is_letters = |secret: &str| secret.chars().all(char::is_alphabetic);
        for FoundSecret { range, name, role, .. } in found {
            let secret = &text[range.clone()];
            if is_distinctive(secret) {
                // Line by line too, since tools pick lines out, number them and change their endings.
                let lines = secret.lines().flat_map(|line| line.split("\\n")).map(str::trim);
                let is_own = |line: &&str| !line.starts_with(OPENSSH_HEADER) && !line.contains(": ");
                lines.filter(is_own).for_each(|line| self.add_token(name, line));
                if !text[range.end..].starts_with("-----END") {
                    self.add_token(name, secret);
                }
                continue;
            }
            let rim = match *role {
                SecretSite::Password => (1, 1),
                SecretSite::Value(name_start)
                    if secret.len() >= SHORTEST || secret.len() >= 6 && !is_letters(secret) =>
                {
                    (range.start - name_start, 0)
                }
                SecretSite::Value(_) | SecretSite::Other => continue,
            };
            if let Some(in_place) = text.get(range.start - rim.0..range.end + rim.1) {
                self.add(in_place.into(), KnownSecret { rim, ..KnownSecret::named(name) });
            }
        }
    }

    fn add(&mut self, text: String, known: KnownSecret) {
        if let Some(newer) = self.newer.get_mut() {
            return newer.add(text, known);
        }
        self.finder.take();
        self.tall.take();
        let is_provider_key = known.is_provider_key;
        self.known.entry(text).or_insert(known).is_provider_key |= is_provider_key;
    }

    /// Adds secrets for everyone who shares this value.
    pub fn learn(&self, more: &Self) {
        let latest = self.latest();
        let mut all =
            Self { known: latest.known.clone(), harmless: latest.harmless.clone(), ..Self::default() };
        all.extend(more);
        if (all.known != latest.known || all.harmless != latest.harmless)
            && let Err(all) = latest.newer.set(all.into())
        {
            self.learn(&all);
        }
    }

    pub fn extend(&mut self, more: &Self) {
        more.known().iter().for_each(|(text, known)| self.add(text.clone(), known.clone()));
        self.harmless.extend(more.latest().harmless.iter().cloned());
    }

    /// The private keys and vendors' tokens that a text has and that are not known yet, if there are any.
    pub fn unknown_in(&self, text: &[u8]) -> Option<Self> {
        let latest = self.latest();
        let mut found = Self::keys_in(text).unwrap_or_default();
        for token in issued_tokens(text).filter(|token| !latest.harmless.contains(*token)) {
            found.add(token.into(), KnownSecret { mask: TOKEN_MASK.into(), ..KnownSecret::named("") });
        }
        found.known.retain(|text, _| !latest.known.contains_key(text));
        (!found.known.is_empty()).then_some(found)
    }

    /// Learns those. It must come before the text is cut, which would leave a part of one unknown.
    pub fn learn_from(&self, text: impl AsRef<[u8]>) {
        if let Some(found) = self.unknown_in(text.as_ref()) {
            self.learn(&found);
        }
    }

    /// Keeps [`Self::learn_from`] from the tokens in a text that the model wrote, such as a test's.
    pub fn spare_tokens_in(&self, text: &str) {
        let harmless: BTreeSet<_> = issued_tokens(text.as_bytes()).map(String::from).collect();
        if !harmless.is_empty() {
            self.learn(&Self { harmless, ..Self::default() });
        }
    }

    fn latest(&self) -> &Self {
        self.newer.get().map_or(self, |newer| newer.latest())
    }

    fn known(&self) -> &BTreeMap<String, KnownSecret> {
        &self.latest().known
    }

    fn finder(&self) -> Option<&AhoCorasick> {
        let Self { known, finder, .. } = self.latest();
        finder.get_or_init(|| finder_of(known.keys())).as_ref()
    }

    /// The secrets in `text` with their rims, in order.
    fn matches<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = (Range<usize>, &'a KnownSecret)> {
        self.finder().into_iter().flat_map(move |finder| finder.find_iter(text)).filter_map(move |found| {
            Some((found.range(), self.known().get(str::from_utf8(&text[found.range()]).ok()?)?))
        })
    }

    /// Whether a variable or header is named like a secret, whatever its value.
    pub fn is_secret_name(name: &str) -> bool {
        names::mentions_secret(name)
    }

    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if !self.holds_secret(text) {
            return text.into();
        }
        let mut masked = String::with_capacity(text.len());
        self.mask_into(&mut masked, text, text.len());
        masked.into()
    }

    /// Bytes that are not UTF-8 stay as they are.
    pub fn mask_bytes(&self, bytes: &[u8]) -> Vec<u8> {
        bytes
            .utf8_chunks()
            .flat_map(|chunk| [self.mask(chunk.valid()).as_bytes(), chunk.invalid()].concat())
            .collect()
    }

    pub fn mask_in_place(&self, text: &mut String) {
        if let Cow::Owned(masked) = self.mask(text) {
            *text = masked;
        }
    }

    /// Masks them also as JSON spells them, and JSON within JSON, such as a call's arguments in a request.
    pub fn mask_with_escapes(&self, text: &mut String) {
        let escaped = |text: &str| {
            let quoted = Value::from(text).to_string();
            quoted[1..quoted.len() - 1].to_owned()
        };
        for (secret, known) in self.known() {
            let once = escaped(secret);
            if once != *secret {
                *text = text.replace(&escaped(&once), &known.mask).replace(&once, &known.mask);
            }
        }
        self.mask_in_place(text);
    }

    /// Masks every string in a JSON object, names too.
    pub fn mask_object(&self, object: &mut crate::Object) {
        if object.keys().any(|name| self.holds_secret(name)) {
            let fields = std::mem::take(object).into_iter();
            *object = fields.map(|(name, value)| (self.mask(&name).into_owned(), value)).collect();
        }
        object.values_mut().for_each(|value| self.mask_value(value));
    }

    fn mask_value(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.mask_in_place(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_value(item)),
            Value::Object(fields) => self.mask_object(fields),
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }

    /// Appends `text` masked, as far as `until` or the end of a secret that starts before it. Returns
    /// how many bytes it took.
    fn mask_into(&self, masked: &mut String, text: &str, until: usize) -> usize {
        let mut done = 0;
        for (range, known) in self.matches(text.as_bytes()).take_while(|(range, _)| range.start < until) {
            masked.extend([&text[done..range.start + known.rim.0], &known.mask]);
            masked.push_str(&text[range.end - known.rim.1..range.end]);
            done = range.end;
        }
        masked.push_str(&text[done..until.max(done)]);
        until.max(done)
    }

    pub fn holds_secret(&self, text: &str) -> bool {
        self.finder().is_some_and(|finder| finder.is_match(text))
    }

    pub fn holds_provider_key(&self, text: &str) -> bool {
        self.known().iter().any(|(key, known)| known.is_provider_key && text.contains(key))
    }

    /// The places and names of the secrets in `bytes`, but for words, which may stand there for other reasons.
    /// A word counts, with its name, where the two are a whole line.
    pub fn found_in<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = (Range<usize>, &'a str)> {
        let is_line = |range: &Range<usize>| {
            let is_filler = |byte: &&u8| b" \t\"',;#\xef\xbb\xbf".contains(byte);
            let is_end = |byte: &u8| b"\r\n".contains(byte);
            let before = &bytes[..range.start];
            let before = before.strip_suffix(b"export ").unwrap_or(before);
            before.iter().rfind(|byte| !is_filler(byte)).is_none_or(is_end)
                && bytes[range.end..]
                    .iter()
                    .find(|byte| **byte == b'#' || !is_filler(byte))
                    .is_none_or(|byte| *byte == b'#' || is_end(byte))
        };
        self.matches(bytes)
            .filter(move |(range, known)| known.rim == (0, 0) || known.rim.1 == 0 && is_line(range))
            .map(|(range, known)| (range, known.mask.trim_start_matches("[masked:").trim_end_matches(']')))
    }

    /// The masks that stand in `text`: of known secrets, and of those that an earlier process told by shape.
    pub fn masks_in<'a>(&'a self, text: &'a str) -> impl Iterator<Item = &'a str> {
        let any = text.contains("[masked:");
        let masks = self.known().values().map(|known| known.mask.as_str()).chain([KEY_MASK, TOKEN_MASK]);
        masks.filter(move |mask| any && text.contains(mask))
    }

    /// For text that is shown by line number: the same secrets, in either line ending, with masks that
    /// fill as many lines as they hide. `None` if no secret has a line break.
    pub fn keeping_lines(&self) -> Option<&Self> {
        let latest = self.latest();
        latest.tall.get_or_init(|| latest.with_tall_masks().map(Box::new)).as_deref()
    }

    fn with_tall_masks(&self) -> Option<Self> {
        self.known().keys().find(|text| text.contains('\n'))?;
        let mut kept = Self::default();
        for (text, known) in self.known() {
            let unix = text.replace("\r\n", "\n");
            let other_endings =
                [unix.replace('\n', "\r\n"), unix].into_iter().filter(|_| known.rim == (0, 0));
            let mask = known.mask.clone() + &"\n".repeat(text[known.rim.0..].matches('\n').count());
            for text in other_endings.chain([text.clone()]) {
                kept.add(text, KnownSecret { mask: mask.clone(), ..known.clone() });
            }
        }
        Some(kept)
    }

    /// The parts of `bytes` that masking hides, in order.
    pub fn hidden_in(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        self.matches(bytes).map(|(range, known)| range.start + known.rim.0..range.end - known.rim.1).collect()
    }

    /// The length of the longest secret. Whoever cuts text before masking keeps this much more, and
    /// drops it afterwards, so that no part of a secret is left at the cut.
    pub fn longest(&self) -> usize {
        self.finder().map_or(0, AhoCorasick::max_pattern_len)
    }
}

/// Masks text that comes in pieces, by holding back an end that may be the start of a secret.
#[derive(Clone, Debug, Default)]
pub struct StreamMask {
    held: String,
}

impl StreamMask {
    pub fn push(&mut self, secrets: &Secrets, piece: &str) -> String {
        self.held.push_str(piece);
        let held = self.held.as_str();
        let may_grow = |rest: &str| {
            let mut above = secrets.known().range::<str, _>((Bound::Excluded(rest), Bound::Unbounded));
            above.next().is_some_and(|(text, _)| text.starts_with(rest))
        };
        let earliest = held.len() - crate::text::tail(held, secrets.longest()).len();
        let open = (earliest..held.len()).find(|&at| held.get(at..).is_some_and(may_grow));
        let mut masked = String::new();
        let taken = secrets.mask_into(&mut masked, held, open.unwrap_or(held.len()));
        self.held.drain(..taken);
        masked
    }

    /// Ends the text, and gives what was held back.
    pub fn finish(&mut self, secrets: &Secrets) -> String {
        secrets.mask(&std::mem::take(&mut self.held)).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secrets() -> Secrets {
        let mut secrets = Secrets::default();
        secrets.add_provider_key("KEY", &Secret::new("sk-0123456789"));
        secrets.add_provider_key("LOCAL", &Secret::new("ollama"));
        secrets.add_variable("LONGER_TOKEN", "sk-0123456789-and-möre");
        secrets.add_variable("SHORT_TOKEN", "too-short");
        secrets.add_variable("TOKEN_FILE", "/run/secrets/service-token");
        secrets.add_variable("DB", "postgres://app:postgres@db/app redis://:p@ss-w0rd-9@cache");
        secrets
    }

    #[test]
    fn secrets_are_masked_wherever_the_text_is_split() {
        let text = "sk-0123456789-and-möre sk-0123456789 sk-01 ollama too-short /run/secrets/service-token \
                    postgres://app:postgres@db p@ss-w0rd-9 sk-0123456789";
        let wanted = "[masked:LONGER_TOKEN] [masked:KEY] sk-01 ollama too-short /run/secrets/service-token \
                      postgres://app:[masked:DB]@db [masked:DB] [masked:KEY]";
        let secrets = secrets();
        assert_eq!(secrets.mask(text), wanted);
        let characters: Vec<char> = text.chars().collect();
        for size in 1..characters.len() {
            let mut stream = StreamMask::default();
            let pieces =
                characters.chunks(size).map(|piece| stream.push(&secrets, &String::from_iter(piece)));
            assert_eq!(pieces.collect::<String>() + &stream.finish(&secrets), wanted, "pieces of {size}");
        }
    }

    #[test]
    fn masks_can_keep_line_numbers_and_be_located() {
        let mut secrets = secrets();
        assert!(secrets.keeping_lines().is_none());
        assert_eq!(secrets.hidden_in(b"\xe9:postgres@ sk-0123456789"), [2..10, 12..25]);
        secrets.add_variable("PEM_KEY", "first line\nsecond line");
        let masked = secrets.keeping_lines().unwrap().mask("a first line\r\nsecond line b").into_owned();
        assert_eq!(masked, "a [masked:PEM_KEY]\n b");
    }

    #[test]
    fn what_is_learnt_later_is_masked_in_every_form() {
        let (mut secrets, mut more) = (secrets(), Secrets::default());
        secrets.add_variable("PEM_KEY", "first line\nsecond line");
        assert_eq!(secrets.keeping_lines().unwrap().mask("new-key-0123"), "new-key-0123");
        more.add_provider_key("NEW", &Secret::new("new-key-0123"));
        secrets.learn(&more);
        for secrets in [&secrets, secrets.keeping_lines().unwrap()] {
            assert_eq!(secrets.mask("new-key-0123 sk-0123456789"), "[masked:NEW] [masked:KEY]");
        }
    }

    #[test]
    fn logins_in_urls_are_masked_in_each_form() {
        for (value, wanted) in [
            ("https://ghp_0123456789abcdef@host/x", "https://[masked:URL]@host/x"),
            ("https://0123456789abcdef:@host", "https://[masked:URL]:@host"),
            ("https://0123456789abcdef:x-oauth-basic@host", "https://[masked:URL]:x-oauth-basic@host"),
            (r#"["amqp://a:Passw0rd-9@host","me@host"]"#, r#"["amqp://a:[masked:URL]@host","me@host"]"#),
            (
                "ssh://git@host postgres://application_reader@db",
                "ssh://git@host postgres://application_reader@db",
            ),
        ] {
            let mut secrets = Secrets::default();
            secrets.add_variable("URL", value);
            assert_eq!(secrets.mask(value), wanted);
        }
    }

    #[test]
    fn names_that_look_secret() {
        for name in
            ["OPENAI_API_KEY", "PGPASSWORD", "npm_config__authToken", "x-api-key", "MYSQL_PWD", "KEY2"]
        {
            assert!(Secrets::is_secret_name(name), "{name}");
        }
        for name in ["PATH", "PWD", "OLDPWD", "GIT_AUTHOR_NAME", "TOKENIZERS_PARALLELISM", "KEYMAP", "MONKEY"]
        {
            assert!(!Secrets::is_secret_name(name), "{name}");
        }
    }
}
