//! Secrets, and hiding them in text.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::OnceLock;

use serde_json::Value;

/// Shorter provider keys are placeholders such as `ollama`, whose masking would damage ordinary text.
const SHORTEST_KEY: usize = 8;
const SHORTEST_NAMED_VALUE: usize = 16;

/// Text that cannot be printed or serialised by accident.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(…)")
    }
}

/// The secrets that a session knows of. Each is shown as `[masked:NAME]`.
#[derive(Clone, Debug, Default)]
pub struct Secrets {
    /// Longest first, so that a secret which holds another is masked whole.
    known: Vec<Known>,
    /// Replaces this set once more has been learnt, so that reading takes no lock.
    newer: OnceLock<Box<Self>>,
    tall: OnceLock<Option<Box<Self>>>,
}

#[derive(Clone, Debug, PartialEq)]
struct Known {
    value: Secret,
    mask: String,
    is_provider_key: bool,
}

impl Secrets {
    pub fn add_provider_key(&mut self, name: &str, key: &Secret) {
        if key.0.len() >= SHORTEST_KEY {
            self.add(key.0.clone(), mask_for(name), true);
        }
    }

    /// Learns a credential of something other than a provider, unless it is too short or a mere word.
    pub fn add_token(&mut self, name: &str, token: &str) {
        if !is_word(token) {
            self.add(token.to_owned(), mask_for(name), false);
        }
    }

    /// Learns what is secret in a variable of the environment or of a `.env` file.
    pub fn add_variable(&mut self, name: &str, value: &str) {
        // A path such as `SSH_AUTH_SOCK` or `KEY_FILE` says where a secret is, and is not one.
        let is_location = value.starts_with('/') && name_ends_in(name, &["FILE", "PATH", "DIR", "SOCK"]);
        if Self::is_secret_name(name) && !is_location && value.chars().count() >= SHORTEST_NAMED_VALUE {
            self.add(value.to_owned(), mask_for(name), false);
        }
        for password in url_passwords(value) {
            // A short password, or a word such as `postgres`, is masked only where it stands in a URL.
            if is_word(password) {
                self.add(format!(":{password}@"), format!(":{}@", mask_for(name)), false);
            } else {
                self.add(password.to_owned(), mask_for(name), false);
            }
        }
    }

    fn add(&mut self, value: String, mask: String, is_provider_key: bool) {
        if let Some(newer) = self.newer.get_mut() {
            return newer.add(value, mask, is_provider_key);
        }
        self.tall.take();
        match self.known.iter_mut().find(|known| known.value.0 == value) {
            Some(known) => known.is_provider_key |= is_provider_key,
            None => {
                let at = self.known.partition_point(|known| known.value.0.len() >= value.len());
                self.known.insert(at, Known { value: Secret(value), mask, is_provider_key });
            }
        }
    }

    /// Adds secrets for everyone who shares this value.
    pub fn learn(&self, more: &Self) {
        let (mut all, latest) = (Self::default(), self.latest());
        for Known { value, mask, is_provider_key } in latest.known.iter().chain(more.known()) {
            all.add(value.0.clone(), mask.clone(), *is_provider_key);
        }
        if all.known != latest.known
            && let Err(all) = latest.newer.set(all.into())
        {
            self.learn(&all);
        }
    }

    fn latest(&self) -> &Self {
        self.newer.get().map_or(self, |newer| newer.latest())
    }

    fn known(&self) -> &[Known] {
        &self.latest().known
    }

    /// Whether a variable or header is named like a secret.
    pub fn is_secret_name(name: &str) -> bool {
        const ENDINGS: &[&str] = &[
            "APIKEY",
            "ACCESSKEY",
            "AUTHORIZATION",
            "COOKIE",
            "CREDENTIAL",
            "CREDENTIALS",
            "PASSPHRASE",
            "PASSWD",
            "PASSWORD",
            "PRIVATEKEY",
            "SECRET",
            "SECRETKEY",
            "SECRETS",
            "TOKEN",
        ];
        const WORDS: &[&str] = &["AUTH", "DSN", "JWT", "KEY", "KEYS", "PASS", "PAT", "WEBHOOK"];
        let name = name.to_ascii_uppercase();
        // Git's numbered settings only work as a whole.
        !name.starts_with("GIT_CONFIG_KEY_")
            && (name.ends_with("_PWD")
                || name
                    .split(|character: char| !character.is_ascii_alphabetic())
                    .any(|word| WORDS.contains(&word) || ENDINGS.iter().any(|ending| word.ends_with(ending))))
    }

    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if !self.holds_secret(text) {
            return text.into();
        }
        let mut masked = String::with_capacity(text.len());
        self.mask_into(&mut masked, text, text.len());
        masked.into()
    }

    pub fn mask_in_place(&self, text: &mut String) {
        if let Cow::Owned(masked) = self.mask(text) {
            *text = masked;
        }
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
        let find = |known: &Known, from: usize| text[from..].find(&known.value.0).map(|at| from + at);
        let mut next: Vec<_> = self.known().iter().map(|known| find(known, 0)).collect();
        let mut done = 0;
        while let Some((at, index)) =
            next.iter().zip(0..).filter_map(|(at, index)| Some(((*at)?, index))).min()
            && at < until
        {
            let known: &Known = &self.known()[index];
            masked.push_str(&text[done..at]);
            masked.push_str(&known.mask);
            done = at + known.value.0.len();
            for (at, known) in next.iter_mut().zip(self.known()) {
                if at.is_some_and(|at| at < done) {
                    *at = find(known, done);
                }
            }
        }
        masked.push_str(&text[done..until.max(done)]);
        until.max(done)
    }

    pub fn holds_secret(&self, text: &str) -> bool {
        self.known().iter().any(|known| text.contains(&known.value.0))
    }

    pub fn holds_provider_key(&self, text: &str) -> bool {
        self.known().iter().any(|known| known.is_provider_key && text.contains(&known.value.0))
    }

    /// The masks of the known secrets that stand in `text`.
    pub fn masks_in<'a>(&'a self, text: &'a str) -> impl Iterator<Item = &'a str> {
        self.known().iter().map(|known| known.mask.as_str()).filter(move |mask| text.contains(mask))
    }

    /// For text that is shown by line number: the same secrets, in either line ending, with masks that
    /// fill as many lines as they hide. `None` if no secret has a line break.
    pub fn keeping_lines(&self) -> Option<&Self> {
        let latest = self.latest();
        latest.tall.get_or_init(|| latest.with_tall_masks().map(Box::new)).as_deref()
    }

    fn with_tall_masks(&self) -> Option<Self> {
        self.known().iter().find(|known| known.value.0.contains('\n'))?;
        let mut kept = Self::default();
        for Known { value: Secret(value), mask, is_provider_key } in self.known() {
            let mask = mask.clone() + &"\n".repeat(value.matches('\n').count());
            let unix = value.replace("\r\n", "\n");
            for value in [value.clone(), unix.replace('\n', "\r\n"), unix] {
                kept.add(value, mask.clone(), *is_provider_key);
            }
        }
        Some(kept)
    }

    /// The parts of `bytes` that masking hides, in order of their starts.
    pub fn hidden_in(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let (mut hidden, mut base) = (Vec::new(), 0);
        for chunk in bytes.utf8_chunks() {
            for known in self.known() {
                // The `:` and `@` around a password in a URL stay visible.
                let rim = usize::from(known.mask.starts_with(':'));
                let found = chunk.valid().match_indices(&known.value.0);
                hidden.extend(found.map(|(at, value)| base + at + rim..base + at + value.len() - rim));
            }
            base += chunk.valid().len() + chunk.invalid().len();
        }
        hidden.sort_by_key(|range| range.start);
        hidden
    }

    /// The length of the longest secret. Whoever cuts text before masking keeps this much more, and
    /// drops it afterwards, so that no part of a secret is left at the cut.
    pub fn longest(&self) -> usize {
        self.known().first().map_or(0, |known| known.value.0.len())
    }
}

/// Whether masking it everywhere would damage ordinary text.
fn is_word(value: &str) -> bool {
    value.len() < SHORTEST_KEY
        || value.len() < SHORTEST_NAMED_VALUE && value.bytes().all(|b| b.is_ascii_lowercase())
}

fn mask_for(name: &str) -> String {
    format!("[masked:{name}]")
}

fn name_ends_in(name: &str, endings: &[&str]) -> bool {
    let name = name.to_ascii_uppercase();
    endings.iter().any(|ending| name.ends_with(ending))
}

/// The passwords of every `scheme://user:password@host` in `text`, as they are written there, and the
/// long tokens that stand in a user's place without one.
fn url_passwords(text: &str) -> impl Iterator<Item = &str> {
    text.split("://").skip(1).filter_map(|rest| {
        let authority = rest.split(|c: char| c == '/' || c == '"' || c.is_whitespace()).next()?;
        let login = authority.rsplit_once('@')?.0;
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        if password.is_empty() || password == "x-oauth-basic" {
            let is_token = user.len() >= SHORTEST_NAMED_VALUE && user.contains(|c: char| c.is_ascii_digit());
            return is_token.then_some(user);
        }
        Some(password)
    })
}

/// Masks text that comes in pieces, by holding back an end that may be the start of a secret.
#[derive(Debug, Default)]
pub struct StreamMask {
    held: String,
}

impl StreamMask {
    pub fn push(&mut self, secrets: &Secrets, piece: &str) -> String {
        self.held.push_str(piece);
        let held = self.held.as_str();
        let may_grow = |rest: &str| {
            secrets
                .known()
                .iter()
                .any(|known| known.value.0.len() > rest.len() && known.value.0.starts_with(rest))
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
