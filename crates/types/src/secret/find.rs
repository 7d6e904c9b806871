//! Finds the secrets in a variable's value, or in a file of settings.
//!
//! One reading serves `.env`, shell, INI, TOML, YAML, JSON and HCL, and the connection strings in them:
//! all are names before `=` or `:`. It goes through comments too, where old keys are often kept.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::ops::Range;
use std::path::Path;

use super::files::{FileName, Sign};
use super::names::Naming;
use super::shapes::{
    SHORTEST, has_digit, is_connection_string, is_distinctive, is_mail_address, is_password, is_path,
    is_placeholder, is_random, is_random_password, is_token_letter, is_uuid, is_vendor_token, is_words,
    issued_tokens,
};
use super::syntax::{
    LINE_ENDS, block, erb_fallback, is_name_letter, is_upper_case_name, list, map, quoted, unquoted, until,
};

const NO_SECRETS: &[&str] = &[
    "0",
    "1",
    "bool",
    "disabled",
    "enabled",
    "false",
    "include",
    "no",
    "none",
    "null",
    "number",
    "off",
    "omit",
    "on",
    "same-origin",
    "string",
    "true",
    "yes",
];
/// The settings of a language model whose tokens are pieces of text.
const TOKENIZER: &[&str] =
    &["bos_token", "cls_token", "eos_token", "mask_token", "pad_token", "sep_token", "unk_token"];
/// The fields that say something about a secret, in a section that has its name.
const DESCRIPTIONS: &[&str] =
    &["algorithm", "audience", "cookie", "hasher", "header", "issuer", "name", "type"];
/// In a `.env` file backticks may be mere quotes, unless one of these follows.
const SECRET_PRINTERS: &[&str] = &[
    "aws",
    "az",
    "bw",
    "cat",
    "doppler",
    "echo",
    "gcloud",
    "gh",
    "gopass",
    "gpg",
    "kubectl",
    "op",
    "openssl",
    "pass",
    "secret-tool",
    "security",
    "sops",
    "vault",
];

/// Where a secret stands.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct FoundSecret {
    pub range: Range<usize>,
    /// The setting that it belongs to.
    pub name: String,
    pub role: SecretSite,
    /// Whether it lies in a map that has a secret's name.
    is_in_map: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum SecretSite {
    /// It follows its name, which starts here.
    Value(usize),
    /// Between the `:` and the `@` of a URL.
    Password,
    Other,
}

/// Whether a variable's value is a secret, or has one in it.
pub fn holds_secret(name: &str, value: &str) -> bool {
    !in_variable(name, value).is_empty()
}

pub(super) fn in_variable(name: &str, value: &str) -> Vec<FoundSecret> {
    let mut search = Search::new(name, value);
    if !search.judge(Naming::of(name), 0..value.len(), SecretSite::Other) {
        search.pairs(false);
    }
    search.finish()
}

/// In order, and without overlaps.
pub(super) fn in_file(path: &Path, text: &str) -> Vec<FoundSecret> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let file = FileName::of(path);
    let mut search = Search { is_shell_script: file.is_shell_script(), ..Search::new(&name, text) };
    let is_alone = || name.ends_with(".secret") || !text.trim().contains(LINE_ENDS);
    match &*file.name {
        ".netrc" | "_netrc" => search.netrc(),
        ".pgpass" => search.last_fields(5),
        ".htpasswd" => search.last_fields(2),
        _ if file.may_be_one_value() && is_alone() && !text.lines().any(is_setting_line) => {
            search.last_fields(1)
        }
        _ => search.pairs(true),
    }
    let mut found = search.finish();
    let sign = file.sign();
    if sign == Some(Sign::Settings) {
        found.retain(|it| !is_uuid(&text[it.range.clone()]) || it.is_more_than_random(text));
    }
    let is_evidence = |found: &FoundSecret| match sign {
        Some(Sign::Loose) => found.is_plain(text),
        Some(Sign::Settings) => found.is_plain(text) && found.is_more_than_random(text),
        Some(Sign::Certain) | None => true,
    };
    if found.iter().any(is_evidence) { found } else { Vec::new() }
}

fn is_setting_line(line: &str) -> bool {
    line.split_once(['=', ':']).is_some_and(|(name, value)| {
        let name = name.trim_matches(|letter: char| !letter.is_ascii_alphanumeric());
        value != "=" && (is_words(name) || is_upper_case_name(name))
    })
}

impl FoundSecret {
    /// Whether its name, its place or its shape says so too. Settings are full of random ids and hashes.
    fn is_more_than_random(&self, text: &str) -> bool {
        let secret = &text[self.range.clone()];
        let is_named = match self.role {
            SecretSite::Value(start) => {
                let name = until(&text[start..], |it| "=:\"' \t".contains(it));
                let is_address = secret.len() == 42 && secret.starts_with("0x");
                (self.is_in_map || Naming::of(name).is_certain()) && !is_address && !TOKENIZER.contains(&name)
            }
            SecretSite::Password => true,
            SecretSite::Other => false,
        };
        is_named || issued_tokens(secret.as_bytes()).next().is_some()
    }

    /// Whether it can be no label of a form, and no name of a secret that is kept elsewhere.
    fn is_plain(&self, text: &str) -> bool {
        let secret = &text[self.range.clone()];
        let is_variable = match self.role {
            SecretSite::Value(start) => {
                let name = text[start..self.range.start].trim_end_matches(['"', '\'']).strip_suffix('=');
                name.is_some_and(is_upper_case_name) && !secret.contains('$')
            }
            SecretSite::Password | SecretSite::Other => false,
        };
        let mut tokens = secret.split(|letter| !is_token_letter(letter));
        is_variable
            || is_password(secret)
            || secret.chars().all(|it| it.is_ascii_alphanumeric())
                && has_digit(secret)
                && is_distinctive(secret)
            || tokens.any(|token| is_random(token) || is_vendor_token(token))
    }
}

/// The bodies of the private keys in a file. One that `is_key` by its name may have no armour at all.
pub(super) fn in_key(file: &str, text: &str, is_key: bool) -> Vec<FoundSecret> {
    let mut bodies: Vec<_> =
        armoured(text).filter_map(|(is_private, body)| is_private.then_some(body)).collect();
    if is_key && !text.contains("-----BEGIN ") {
        bodies
            .extend(text.split_whitespace().filter(|word| is_random(word)).map(|word| range_in(text, word)));
    }
    bodies
        .into_iter()
        .map(|range| FoundSecret { range, name: file.into(), role: SecretSite::Other, is_in_map: false })
        .collect()
}

/// What follows each `-----BEGIN …-----`, and whether it is private.
fn armoured(text: &str) -> impl Iterator<Item = (bool, Range<usize>)> {
    text.match_indices("-----BEGIN ").filter_map(|(at, begin)| {
        let (label, rest) = text[at + begin.len()..].split_once("-----")?;
        let body = match rest.split_once("-----") {
            Some((body, after)) if after.starts_with("END") => body,
            _ => until(rest, |letter| !(letter.is_ascii_alphanumeric() || "+/=\\\r\n".contains(letter))),
        };
        Some((label.contains("PRIVATE KEY"), range_in(text, body)))
    })
}

/// `part` is a slice of `text`.
fn range_in(text: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}

/// For the value of an `Authorization` header.
fn without_scheme(value: &str) -> &str {
    let is_scheme =
        |scheme: &&str| value.get(..scheme.len()).is_some_and(|it| it.eq_ignore_ascii_case(scheme));
    ["basic ", "bearer ", "token "].into_iter().find(is_scheme).map_or(value, |scheme| &value[scheme.len()..])
}

struct Search<'a> {
    text: &'a str,
    found: Vec<(Range<usize>, SecretSite)>,
    /// Where randomness is no sign of a secret.
    public: Vec<Range<usize>>,
    /// Those that have a secret's name, in order.
    maps: Vec<Range<usize>>,
    /// The settings, each from where it starts.
    names: Vec<(usize, &'a str)>,
    is_shell_script: bool,
    /// The variables that the text sets.
    defined: OnceCell<HashSet<&'a str>>,
    anchors: OnceCell<HashSet<&'a str>>,
}

impl<'a> Search<'a> {
    fn new(name: &'a str, text: &'a str) -> Self {
        Self {
            text,
            maps: Vec::new(),
            found: Default::default(),
            public: Default::default(),
            names: vec![(0, name)],
            is_shell_script: false,
            defined: Default::default(),
            anchors: Default::default(),
        }
    }

    /// Whether a part of the text only says where the value comes from, or that one is wanted.
    fn is_reference(&self, value: &str) -> bool {
        let before = crate::text::tail(&self.text[..range_in(self.text, value).start], 256);
        let within = |open: &str, close: &str| value.strip_prefix(open)?.strip_suffix(close);
        let is_variable = |name: &str| {
            let defined = || {
                let names = self.text.lines().filter_map(|line| Some(line.split_once('=')?.0.trim_end()));
                names.filter_map(|name| name.rsplit(|letter| !is_name_letter(letter)).next()).collect()
            };
            !before.trim_end_matches(|it: char| !it.is_whitespace() && !"'\"".contains(it)).ends_with('\'')
                && (is_upper_case_name(name) && is_words(name)
                    || self.defined.get_or_init(defined).contains(name))
        };
        let is_command = |line: &str| {
            self.is_shell_script
                || line.split_once(' ').is_some_and(|(first, _)| SECRET_PRINTERS.contains(&first))
        };
        [("${", "}"), ("$(", ")"), ("{{", "}}")].iter().any(|(open, close)| within(open, close).is_some())
            || within("<", ">").is_some_and(|wanted| is_words(wanted) || !is_password(wanted))
            || within("`", "`").or(before.ends_with('`').then_some(value)).is_some_and(is_command)
            || value.strip_prefix('$').is_some_and(is_variable)
            || value.strip_prefix('*').is_some_and(|alias| self.anchors().contains(alias))
    }

    /// The names that a YAML alias can refer to.
    fn anchors(&self) -> &HashSet<&'a str> {
        let name = |rest| until(rest, char::is_whitespace);
        self.anchors.get_or_init(|| self.text.split(" &").skip(1).map(name).collect())
    }

    fn add(&mut self, secret: &str, role: SecretSite) {
        if !secret.is_empty() {
            self.found.push((range_in(self.text, secret), role));
        }
    }

    /// Notes a value that its name makes a secret, and says whether it is one.
    fn judge(&mut self, naming: Naming, range: Range<usize>, role: SecretSite) -> bool {
        let value = self.text[range.clone()].trim();
        let fallback = value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')?.split_once(":-"));
        let value = fallback.map(|(_, fallback)| fallback).or_else(|| erb_fallback(value)).unwrap_or(value);
        let value = without_scheme(value);
        let is_setting = || {
            let has_parts = ["{\"", "{\\", "{ ", "{\n", "{\r"].iter().any(|start| value.starts_with(start))
                || value.contains("-----BEGIN ")
                || value.split_once("://").is_some_and(|(scheme, rest)| match scheme {
                    // With no login in it, the address itself is the credential, as a webhook's is.
                    "https" => rest.contains('@') || matches!(naming, Naming::Login | Naming::Mentioned),
                    _ => is_words(scheme),
                });
            has_parts
                || !value.contains(char::is_alphanumeric)
                || NO_SECRETS.iter().any(|word| value.eq_ignore_ascii_case(word))
                || self.is_reference(value)
                || is_placeholder(value)
                || is_path(value) && (naming != Naming::Password || value.contains('/'))
        };
        let is_opaque = || {
            value.len() >= SHORTEST
                && !(is_words(value) || is_mail_address(value) || is_connection_string(value))
        };
        let password = value.split_once(':').filter(|(user, password)| {
            let is_user = user.chars().all(|letter| is_token_letter(letter) || letter == '@');
            naming == Naming::Login && is_user && !password.is_empty() && !is_connection_string(value)
        });
        let password = password.map(|(_, password)| password);
        let is_secret = match naming {
            Naming::Certain | Naming::Password => true,
            Naming::Login => password.map_or_else(is_opaque, |password| !self.is_reference(password)),
            Naming::Likely => is_opaque(),
            Naming::Mentioned => {
                is_password(value)
                    || is_opaque() && value.contains(char::is_alphabetic) && !value.contains(' ')
            }
            Naming::Attribute => is_password(value),
            Naming::Pin => {
                is_password(value) || value.len() >= 4 && value.bytes().all(|it| it.is_ascii_digit())
            }
            Naming::Silent => is_random_password(value),
            Naming::Public => {
                self.public.push(range);
                return false;
            }
        } && !is_setting();
        if is_secret {
            self.add(password.unwrap_or(value), role);
        }
        is_secret
    }

    /// Judges the value of each name. In a file, the first one on a line has the rest of that line.
    fn pairs(&mut self, is_file: bool) {
        let text = self.text;
        let mut done = 0;
        let mut line = 0;
        let mut is_first = is_file;
        // The end of a map whose name says that its values are secrets.
        let mut map_end = 0;
        let is_kubernetes = text.contains("kind: Secret");
        for (at, sign) in text.match_indices(['=', ':', '\n', '\r']) {
            if sign.starts_with(LINE_ENDS) {
                line = at + 1;
                is_first = is_file;
                continue;
            }
            if at < done {
                continue;
            }
            let spelt = text[line..at].trim_end_matches([' ', '\t']);
            let before = spelt.trim_end_matches(['"', '\'', '\\']);
            let start =
                before.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "_.-".contains(c)).len();
            let name = &before[start..];
            let is_quoted = before.len() < spelt.len();
            let after = &text[at + 1..];
            let rest = after.trim_start_matches([' ', '\t']);
            let is_joined = rest.len() == after.len() && !rest.starts_with(LINE_ENDS);
            if name.is_empty() || sign == ":" && !is_quoted && is_joined {
                continue;
            }
            let has_line = std::mem::take(&mut is_first);
            let mut naming = Naming::of(name);
            let may_be_prose = sign == ":" && !is_quoted && (!has_line || before.contains('#'));
            if may_be_prose && naming.is_certain() {
                naming = Naming::Likely;
            }
            let describes = || DESCRIPTIONS.iter().any(|it| name.eq_ignore_ascii_case(it));
            if at < map_end && naming == Naming::Silent && !describes() {
                naming = Naming::Likely;
            }
            let is_certain = naming.is_certain();
            let indent = spelt.len() - spelt.trim_start().len();
            if at >= map_end && (is_certain || is_kubernetes && matches!(name, "data" | "stringData")) {
                map_end = range_in(text, map(rest, indent)).end;
                self.maps.push(at..map_end);
            }
            if has_line {
                self.names.push((line, name));
            }
            let items = if is_certain { list(rest) } else { Vec::new() };
            for item in &items {
                done = range_in(text, item).end;
                self.judge(naming, range_in(text, item), SecretSite::Other);
            }
            if !items.is_empty() {
                continue;
            }
            let lines = || block(rest, indent);
            let value = quoted(rest).or_else(|| (has_line && is_certain).then(lines)?).unwrap_or_else(|| {
                if has_line && !is_quoted {
                    unquoted(after)
                } else {
                    let ends = if is_certain { ";&,}\"'" } else { ";&,}\"'=:" };
                    until(without_scheme(rest), |letter| letter.is_whitespace() || ends.contains(letter))
                }
            });
            // As the label of a form's field is.
            if value.eq_ignore_ascii_case(name) {
                continue;
            }
            let range = range_in(text, value);
            let is_secret = self.judge(naming, range.clone(), SecretSite::Value(line + start));
            if is_secret || is_certain && !has_line {
                done = range.end;
            }
        }
    }

    /// As in `--requirepass VALUE`.
    fn options(&mut self) {
        let words = || self.text.split([' ', '\t', '\r', '\n', '"', '\'']);
        for (word, value) in words().zip(words().skip(1)) {
            let name = word.rsplit_once("--").map(|(_, name)| name).filter(|name| !name.contains('='));
            let is_next = self.text[..range_in(self.text, value).start].ends_with(' ');
            if is_next && !value.starts_with('-') && name.is_some_and(|name| Naming::of(name).is_certain()) {
                self.judge(Naming::Likely, range_in(self.text, value), SecretSite::Other);
            }
        }
    }

    fn netrc(&mut self) {
        for (at, key) in self.text.match_indices("password") {
            let rest = &self.text[at + key.len()..];
            if rest.starts_with(char::is_whitespace) {
                let rest = rest.trim_start();
                self.add(
                    quoted(rest).unwrap_or_else(|| until(rest, char::is_whitespace)),
                    SecretSite::Value(at),
                );
            }
        }
    }

    /// For lines of so many fields between colons, of which the last is a password.
    fn last_fields(&mut self, fields: usize) {
        let lines = self.text.trim_start_matches('\u{feff}').split(LINE_ENDS);
        lines
            .filter_map(|line| line.splitn(fields, ':').nth(fields - 1))
            .for_each(|it| self.add(it, SecretSite::Other));
    }

    /// The password of each `scheme://user:password@host` and `user:password@tcp(host)`, and a token that
    /// stands in a user's place.
    fn logins(&mut self) {
        let is_end = |letter: char| letter.is_whitespace() || "\"'`".contains(letter);
        let in_urls = self.text.split("://").skip(1).filter_map(|rest| {
            let url = until(rest, is_end);
            let authority = until(rest, |letter| is_end(letter) || letter == '/');
            // A password may hold a `/` that nobody escaped, but a port is no password.
            let has_slash = authority.split_once(':').is_some_and(|(_, port)| {
                !authority.starts_with('[') && !port.starts_with('$') && port.parse::<u16>().is_err()
            });
            let login = authority.rsplit_once('@').or_else(|| url.split_once('@').filter(|_| has_slash));
            Some(login?.0)
        });
        let words = self.text.split(is_end).filter_map(|word| Some(word.split_once("@tcp(")?.0));
        for login in in_urls.chain(words.filter(|login| !login.contains("://"))) {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            if password.is_empty() || password == "x-oauth-basic" {
                if user.len() >= 16 && !is_words(user) && !user.contains(['$', '=']) {
                    self.add(user, SecretSite::Other);
                }
            } else if !self.is_reference(password) {
                self.add(password, SecretSite::Password);
            }
        }
        // Without a scheme, as in Oracle's `user/password@host`, it takes the shape of a password.
        for word in self.text.split(is_end).filter(|word| !word.contains("://")) {
            if let Some((user, password)) =
                word.rsplit_once('@').and_then(|(it, _)| it.rsplit_once(['/', ':']))
                && user.ends_with(is_name_letter)
                && is_password(password)
                && !self.is_reference(password)
            {
                self.add(password, SecretSite::Password);
            }
        }
    }

    /// What is a secret under any name.
    fn tokens(&mut self) {
        self.public.sort_by_key(|range| range.start);
        let public = std::mem::take(&mut self.public);
        let mut public_end = 0;
        let mut public = public.iter().peekable();
        for token in self.text.split(|letter| !is_token_letter(letter)).filter(|token| token.len() > SHORTEST)
        {
            let range = range_in(self.text, token);
            while let Some(passed) = public.next_if(|public| public.start <= range.start) {
                public_end = public_end.max(passed.end);
            }
            let after = &self.text[range.end..];
            let beyond = after.trim_start_matches('=');
            let is_padded = after.len() - beyond.len() <= 2 && !beyond.starts_with(is_token_letter);
            let whole =
                if is_padded { &self.text[range.start..self.text.len() - beyond.len()] } else { token };
            // What comes before the first `/` of an address is nothing, a host or a port.
            let is_address = token.split_once('/').is_some_and(|(first, rest)| match first {
                "" => rest.starts_with('/'),
                _ => {
                    first.contains('.') && !is_path(token)
                        || first.parse::<u16>().is_ok_and(|port| port >= 80)
                }
            });
            for part in whole.split(|letter| is_address && letter == '/') {
                let part = part.trim_end_matches('.');
                if is_vendor_token(part.trim_end_matches('=')) || range.start >= public_end && is_random(part)
                {
                    self.add(part, SecretSite::Other);
                }
            }
        }
    }

    fn finish(mut self) -> Vec<FoundSecret> {
        self.logins();
        self.options();
        for (is_private, body) in armoured(self.text) {
            if is_private {
                self.add(&self.text[body.clone()], SecretSite::Other);
            }
            self.public.push(body);
        }
        self.tokens();
        self.found.sort_by_key(|(range, _)| range.start);
        let mut all: Vec<FoundSecret> = Vec::new();
        for (range, role) in self.found {
            match all.last_mut() {
                Some(last) if range.start < last.range.end => last.range.end = last.range.end.max(range.end),
                _ => {
                    let map = self.maps.partition_point(|map| map.end <= range.start);
                    let is_in_map = self.maps.get(map).is_some_and(|map| map.contains(&range.start));
                    let setting = self.names.partition_point(|(start, _)| *start <= range.start) - 1;
                    all.push(FoundSecret { range, name: self.names[setting].1.into(), role, is_in_map });
                }
            }
        }
        all
    }
}
