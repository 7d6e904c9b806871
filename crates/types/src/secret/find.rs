//! Finds the secrets in a variable's value, or in a file of settings.
//!
//! One reading serves `.env`, shell, INI, TOML, YAML, JSON and HCL, and the connection strings in them:
//! all are names before `=` or `:`. It goes through comments too, where old keys are often kept.

use std::ops::Range;

use super::names::Naming;
use super::shapes::{SHORTEST, is_path, is_random, is_token_letter, is_vendor_token, is_words};

const LINE_ENDS: [char; 2] = ['\n', '\r'];
const NO_SECRETS: &[&str] =
    &["0", "1", "disabled", "enabled", "false", "no", "none", "null", "off", "on", "true", "yes"];

/// Where a secret stands.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Found {
    pub range: Range<usize>,
    /// The setting that it belongs to.
    pub name: String,
    pub role: Role,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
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

pub(super) fn in_variable(name: &str, value: &str) -> Vec<Found> {
    let mut search = Search { text: value, found: Vec::new(), public: Vec::new(), names: vec![(0, name)] };
    if !search.judge(Naming::of(name), 0..value.len(), Role::Other) {
        search.pairs(false);
    }
    search.finish()
}

/// In order, and without overlaps. `file` is the last part of its path.
pub(super) fn in_file(file: &str, text: &str) -> Vec<Found> {
    let mut search = Search { text, found: Vec::new(), public: Vec::new(), names: vec![(0, file)] };
    match file {
        ".netrc" | "_netrc" => search.netrc(),
        ".pgpass" => search.last_fields(5),
        ".htpasswd" => search.last_fields(2),
        _ if file.ends_with(".secret") && !text.contains(['=', ':']) => search.last_fields(1),
        _ => search.pairs(true),
    }
    search.finish()
}

/// The bodies of the private keys in a file. One that `is_key` by its name may have no armour at all.
pub(super) fn in_key(file: &str, text: &str, is_key: bool) -> Vec<Found> {
    let mut bodies: Vec<_> =
        armoured(text).filter_map(|(is_private, body)| is_private.then_some(body)).collect();
    if is_key && !text.contains("-----BEGIN ") {
        bodies
            .extend(text.split_whitespace().filter(|word| is_random(word)).map(|word| range_in(text, word)));
    }
    bodies.into_iter().map(|range| Found { range, name: file.into(), role: Role::Other }).collect()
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

fn until(text: &str, is_end: impl Fn(char) -> bool) -> &str {
    &text[..text.find(is_end).unwrap_or(text.len())]
}

fn first_line(text: &str) -> &str {
    until(text, |letter| LINE_ENDS.contains(&letter))
}

/// For the value of an `Authorization` header.
fn without_scheme(value: &str) -> &str {
    let is_scheme =
        |scheme: &&str| value.get(..scheme.len()).is_some_and(|it| it.eq_ignore_ascii_case(scheme));
    ["basic ", "bearer ", "token "].into_iter().find(is_scheme).map_or(value, |scheme| &value[scheme.len()..])
}

/// Whether it only says where the value comes from, or that one is wanted.
fn is_reference(value: &str) -> bool {
    let is_variable = |name: &str| {
        name.starts_with(|first: char| first.is_ascii_alphabetic())
            && !name.contains([' ', '.', '-'])
            && is_words(name)
    };
    let brackets = [("${", "}"), ("$(", ")"), ("{{", "}}"), ("<", ">")];
    brackets.iter().any(|(open, close)| value.starts_with(open) && value.ends_with(close))
        || value.strip_prefix('$').is_some_and(is_variable)
}

/// What is between the quotes with which `text` starts.
fn quoted(text: &str) -> Option<&str> {
    let quote =
        ["\"\"\"", "'''", "\\\"", "\"", "'", "`"].into_iter().find(|quote| text.starts_with(quote))?;
    let inner = &text[quote.len()..];
    let is_escaped = |at: usize| quote == "\"" && (at - inner[..at].trim_end_matches('\\').len()) % 2 == 1;
    let (end, _) = inner.match_indices(quote).find(|(at, _)| !is_escaped(*at))?;
    let next = inner[end + quote.len()..].chars().next();
    next.is_none_or(|next| next.is_whitespace() || ",;})]#".contains(next)).then_some(&inner[..end])
}

/// The lines of a YAML block or a here-document, if `text` starts with the mark of one.
fn block(text: &str, indent: usize) -> Option<&str> {
    let mark = first_line(text);
    let (below, mark) = (&text[mark.len()..], mark.trim_end());
    let end = mark.strip_prefix("<<").map(|end| end.trim_matches(['-', '\'', '"']));
    if end.is_none() && !matches!(mark, "|" | "|-" | "|+" | ">" | ">-") {
        return None;
    }
    let is_inside = |line: &&str| match end {
        Some(end) => line.trim() != end,
        None => line.trim().is_empty() || line.len() - line.trim_start().len() > indent,
    };
    Some(below[..below.split_inclusive('\n').take_while(is_inside).map(str::len).sum()].trim())
}

struct Search<'a> {
    text: &'a str,
    found: Vec<(Range<usize>, Role)>,
    /// Where randomness is no sign of a secret.
    public: Vec<Range<usize>>,
    /// The settings, each from where it starts.
    names: Vec<(usize, &'a str)>,
}

impl<'a> Search<'a> {
    fn add(&mut self, secret: &str, role: Role) {
        if !secret.is_empty() {
            self.found.push((range_in(self.text, secret), role));
        }
    }

    /// Notes a value that its name makes a secret, and says whether it is one.
    fn judge(&mut self, naming: Naming, range: Range<usize>, role: Role) -> bool {
        let value = self.text[range.clone()].trim();
        let fallback = value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')?.split_once(":-"));
        let value = fallback.map_or(value, |(_, fallback)| fallback);
        let value = without_scheme(value);
        let is_setting = || {
            let has_parts = ["{\"", "{\\", "{ ", "{\n", "{\r"].iter().any(|start| value.starts_with(start))
                || value.contains("-----BEGIN ")
                || value.split_once("://").is_some_and(|(scheme, _)| is_words(scheme));
            has_parts
                || !value.contains(char::is_alphanumeric)
                || NO_SECRETS.iter().any(|word| value.eq_ignore_ascii_case(word))
                || is_reference(value)
                || is_path(value)
        };
        let is_secret = match naming {
            Naming::Certain => !is_setting(),
            Naming::Likely => {
                value.len() >= SHORTEST && !value.contains([';', '@']) && !is_words(value) && !is_setting()
            }
            Naming::Silent => false,
            Naming::Public => {
                self.public.push(range);
                false
            }
        };
        if is_secret {
            self.add(value, role);
        }
        is_secret
    }

    /// Judges the value of each name. In a file, the first one on a line has the rest of that line.
    fn pairs(&mut self, is_file: bool) {
        let text = self.text;
        let (mut done, mut line, mut is_first) = (0, 0, is_file);
        for (at, sign) in text.match_indices(['=', ':', '\n', '\r']) {
            if sign.starts_with(LINE_ENDS) {
                (line, is_first) = (at + 1, is_file);
                continue;
            }
            if at < done {
                continue;
            }
            let spelt = text[line..at].trim_end_matches([' ', '\t']);
            let before = spelt.trim_end_matches(['"', '\'', '\\']);
            let start =
                before.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || "_.-".contains(c)).len();
            let (name, is_quoted) = (&before[start..], before.len() < spelt.len());
            let after = &text[at + 1..];
            let rest = after.trim_start_matches([' ', '\t']);
            if name.is_empty() || sign == ":" && !is_quoted && rest.len() == after.len() {
                continue;
            }
            let has_line = std::mem::take(&mut is_first);
            let mut naming = Naming::of(name);
            let may_be_prose = sign == ":" && !is_quoted && (!has_line || before.contains('#'));
            if may_be_prose && naming == Naming::Certain {
                naming = Naming::Likely;
            }
            let is_certain = naming == Naming::Certain;
            if has_line {
                self.names.push((line, name));
            }
            let lines = || block(rest, spelt.len() - spelt.trim_start().len());
            let value = quoted(rest).or_else(|| (has_line && is_certain).then(lines)?).unwrap_or_else(|| {
                if has_line && !is_quoted {
                    let value = first_line(after);
                    &value
                        [..[" #", "\t#"].iter().filter_map(|it| value.find(it)).min().unwrap_or(value.len())]
                } else {
                    let ends = if is_certain { ";&,}\"'" } else { ";&,}\"'=:" };
                    until(without_scheme(rest), |letter| letter.is_whitespace() || ends.contains(letter))
                }
            });
            let range = range_in(text, value);
            let is_secret = self.judge(naming, range.clone(), Role::Value(line + start));
            if is_secret || is_certain && !has_line {
                done = range.end;
            }
        }
    }

    fn netrc(&mut self) {
        for (at, key) in self.text.match_indices("password") {
            let rest = &self.text[at + key.len()..];
            if rest.starts_with(char::is_whitespace) {
                let rest = rest.trim_start();
                self.add(quoted(rest).unwrap_or_else(|| until(rest, char::is_whitespace)), Role::Value(at));
            }
        }
    }

    /// For lines of so many fields between colons, of which the last is a password.
    fn last_fields(&mut self, fields: usize) {
        let lines = self.text.split(LINE_ENDS);
        lines
            .filter_map(|line| line.splitn(fields, ':').nth(fields - 1))
            .for_each(|it| self.add(it, Role::Other));
    }

    /// The password of each `scheme://user:password@host` and `user:password@tcp(host)`, and a token that
    /// stands in a user's place.
    fn logins(&mut self) {
        let is_end = |letter: char| letter.is_whitespace() || "\"'`".contains(letter);
        let in_urls = self.text.split("://").skip(1).filter_map(|rest| {
            let (url, authority) =
                (until(rest, is_end), until(rest, |letter| is_end(letter) || letter == '/'));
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
                    self.add(user, Role::Other);
                }
            } else if !is_reference(password) {
                self.add(password, Role::Password);
            }
        }
    }

    /// What is a secret under any name.
    fn tokens(&mut self) {
        self.public.sort_by_key(|range| range.start);
        let (public, mut public_end) = (std::mem::take(&mut self.public), 0);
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
                    self.add(part, Role::Other);
                }
            }
        }
    }

    fn finish(mut self) -> Vec<Found> {
        self.logins();
        for (is_private, body) in armoured(self.text) {
            if is_private {
                self.add(&self.text[body.clone()], Role::Other);
            }
            self.public.push(body);
        }
        self.tokens();
        self.found.sort_by_key(|(range, _)| range.start);
        let mut all: Vec<Found> = Vec::new();
        for (range, role) in self.found {
            match all.last_mut() {
                Some(last) if range.start < last.range.end => last.range.end = last.range.end.max(range.end),
                _ => {
                    let setting = self.names.partition_point(|(start, _)| *start <= range.start) - 1;
                    all.push(Found { range, name: self.names[setting].1.into(), role });
                }
            }
        }
        all
    }
}
