//! What a value looks like: a vendor's token, randomness, words or a path.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

/// Shorter text turns up by chance, so it is never masked on its own.
pub(super) const SHORTEST: usize = 8;
const SHORTEST_RANDOM: usize = 20;
const MOST_PREFIXES_IN_A_WORD: u8 = 4;
const LONGEST_TOKEN: usize = 2048;
const SYMBOLS: [char; 8] = ['!', '#', '$', '%', '&', '*', '@', '^'];

/// How vendors start their tokens. One that starts another comes after it.
const PREFIXES: &[&str] = &[
    "AGE-SECRET-KEY-1",
    "AIza",
    "AKIA",
    "ASIA",
    "ATATT",
    "GOCSPX-",
    "SG.",
    "base64:",
    "dckr_pat_",
    "dop_v1_",
    "dp.pt.",
    "dp.st.",
    "eyJ",
    "gho_",
    "ghp_",
    "ghr_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "glrt-",
    "gsk_",
    "hf_",
    "hvs.",
    "lin_api_",
    "npm_",
    "ntn_",
    "pplx-",
    "pypi-",
    "r8_",
    "rk_live_",
    "rk_test_",
    "sb_secret_",
    "sbp_",
    "shpat_",
    "shpss_",
    "sk-None-",
    "sk-admin-",
    "sk-ant-api03-",
    "sk-ant-oat01-",
    "sk-ant-",
    "sk-or-v1-",
    "sk-proj-",
    "sk-svcacct-",
    "sk-",
    "sk_live_",
    "sk_test_",
    "sntrys_",
    "sq0atp-",
    "sq0csp-",
    "tskey-",
    "whsec_",
    "xai-",
    "xapp-",
    "xoxa-",
    "xoxb-",
    "xoxp-",
    "xoxr-",
    "xoxs-",
    "ya29.",
];
const FILE_TYPES: &[&str] = &[
    "cfg", "conf", "crt", "env", "ini", "jks", "json", "key", "p12", "p8", "pem", "toml", "txt", "yaml",
    "yml",
];
/// Parts of values that stand in examples and in settings for development, and so all over a project.
const COMMONPLACE: &[&str] = &[
    "app",
    "change",
    "default",
    "dev",
    "dummy",
    "example",
    "here",
    "key",
    "local",
    "password",
    "placeholder",
    "secret",
    "test",
    "token",
    "your",
];

/// The start of a token that says only who issued it.
pub(super) fn vendor_prefix(value: &str) -> Option<&'static str> {
    PREFIXES.iter().copied().find(|prefix| value.len() > prefix.len() && value.starts_with(prefix))
}

pub(super) fn is_vendor_token(token: &str) -> bool {
    vendor_prefix(token).is_some_and(|prefix| {
        let rest = &token[prefix.len()..];
        rest.len() >= 10 && !is_words(rest) && !is_words(token)
    })
}

/// The tokens that can be told in any text, with no name before them.
pub(super) fn issued_tokens(text: &[u8]) -> impl Iterator<Item = &str> {
    static FINDER: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| finder_of(PREFIXES.iter()));
    let mut word_end = 0;
    let mut tries_left = 0_u8;
    FINDER.iter().flat_map(move |finder| finder.find_iter(text)).filter_map(move |found| {
        let starts_word = match &text[..found.start()] {
            [.., b'\\', b'n' | b'r' | b't'] | [.., b'%', _, _] | [] => true,
            [.., last] => !last.is_ascii_alphanumeric() && *last != b'_',
        };
        if !starts_word {
            return None;
        }
        if found.start() >= word_end {
            word_end = found.end() + text[found.end()..].iter().take_while(|byte| is_in_word(byte)).count();
            tries_left = MOST_PREFIXES_IN_A_WORD;
        }
        tries_left = tries_left.checked_sub(1)?;
        let end = word_end.min(found.end() + LONGEST_TOKEN);
        let token = str::from_utf8(text.get(found.start()..end)?).ok()?.trim_end_matches('.');
        let (prefix, rest) = token.split_at_checked(found.len())?;
        if !is_issued(prefix, rest) {
            return None;
        }
        // Sentry's secret part follows some data in Base64.
        let goes_on =
            |byte: &&u8| prefix == "sntrys_" && (byte.is_ascii_alphanumeric() || b"+/=_".contains(byte));
        let more = text[found.start() + token.len()..].iter().take(LONGEST_TOKEN).take_while(goes_on).count();
        str::from_utf8(&text[found.start()..][..token.len() + more]).ok()
    })
}

fn is_in_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_.-".contains(byte)
}

/// Where a vendor's token may start that is not whole yet at the end of `text`.
pub fn unfinished_token(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    let is_letter = |byte: &&u8| is_in_word(byte) || b"+/=".contains(byte);
    let length = bytes.iter().rev().take(LONGEST_TOKEN).take_while(is_letter).count();
    (text.len() - length..text.len()).find(|&at| {
        let rest = &text[at..];
        !bytes[..at].last().is_some_and(u8::is_ascii_alphanumeric)
            && PREFIXES.iter().any(|prefix| rest.starts_with(prefix) || prefix.starts_with(rest))
    })
}

pub(super) fn is_uuid(value: &str) -> bool {
    value.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && value.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}

fn is_issued(prefix: &str, rest: &str) -> bool {
    let run = rest.bytes().take_while(u8::is_ascii_alphanumeric).count();
    // These also start what is no secret: a key's id, data in Base64, names and paths.
    let has_form = match prefix {
        "AKIA" | "ASIA" | "base64:" | "eyJ" => false,
        "hf_" => run == 34,
        "npm_" => run == 36,
        "pypi-" => rest.starts_with("AgE"),
        "sk-" => run >= SHORTEST_RANDOM || rest.contains(char::is_uppercase) && changes_often(rest),
        _ => true,
    };
    has_form && is_random(rest) && BTreeSet::from_iter(rest.bytes()).len() >= 10
}

/// Of two texts of which one holds the other, it finds the longer. `None` if there are none.
pub(super) fn finder_of(texts: impl ExactSizeIterator<Item = impl AsRef<[u8]>>) -> Option<AhoCorasick> {
    let mut builder = AhoCorasick::builder();
    // A full table would take longer to build than most sessions spend on masking.
    builder.match_kind(MatchKind::LeftmostLongest).kind(Some(AhoCorasickKind::NoncontiguousNFA));
    (texts.len() > 0).then(|| builder.build(texts).ok())?
}

pub(super) fn is_token_letter(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "+/_.-".contains(letter)
}

/// Whether it looks like the output of a random generator, as hexadecimal digits, Base64 or a UUID.
pub(super) fn is_random(token: &str) -> bool {
    let token = token.trim_end_matches('=');
    if token.len() < SHORTEST_RANDOM || !token.chars().all(is_token_letter) {
        return false;
    }
    let runs = token.split(|letter: char| !letter.is_ascii_alphanumeric());
    let longest = runs.map(str::len).max().unwrap_or_default();
    let is_host_or_file = token.rsplit_once('.').is_some_and(|(_, end)| end.len() <= 5 && is_lower_case(end));
    let is_mixed = changes_often(token) && (longest >= 12 || token.contains('+'));
    (longest >= 24 || is_mixed)
        && token.contains(|letter: char| letter.is_ascii_alphabetic())
        && !(is_host_or_file || is_words(token) || is_path(token))
}

/// Whether letters and digits, or the cases, take turns more often than in any name.
fn changes_often(token: &str) -> bool {
    let is_change = |pair: &&[u8]| {
        pair.iter().all(u8::is_ascii_alphanumeric) && pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
            || pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase()
    };
    token.as_bytes().windows(2).filter(is_change).count() * 6 >= token.len()
}

/// Whether it looks like what passes a site's rules for passwords, and like no name, pattern or address.
pub(super) fn is_password(value: &str) -> bool {
    let is_mixed = |run: &str| {
        run.len() >= SHORTEST
            && has_digit(run)
            && run.contains(char::is_lowercase)
            && run.contains(char::is_uppercase)
            && !is_words(run)
    };
    value.len() >= 6
        && value.chars().all(|letter| letter.is_ascii_graphic() && !"\\[]{}|/:".contains(letter))
        && value.contains(char::is_alphabetic)
        && !is_mail_address(value)
        && (value.contains(SYMBOLS) && has_digit(value)
            || value.split(['_', '-', '.', '=', ',']).any(is_mixed))
}

/// Whether it looks like the output of a generator that also draws punctuation.
pub(super) fn is_random_password(value: &str) -> bool {
    value.len() >= SHORTEST_RANDOM
        && SYMBOLS.iter().filter(|symbol| value.contains(**symbol)).count() >= 4
        && is_password(value)
}

/// Whether it asks for a value, as those in an example file do.
pub(super) fn is_placeholder(value: &str) -> bool {
    let lower = value.to_ascii_lowercase().replace(['_', ' '], "-");
    let is_secret =
        |word: &str| ["apikey", "credentials", "key", "pass", "password", "secret", "token"].contains(&word);
    let asks = (lower.starts_with("your-") || lower.ends_with("-here"))
        && lower.split('-').any(is_secret)
        && value.split(' ').count() <= 4
        || ["change-me", "replace-me"].iter().any(|start| lower.starts_with(start));
    asks && !has_digit(value) && is_words(value)
}

pub(super) fn is_mail_address(value: &str) -> bool {
    value.split_once('@').is_some_and(|(user, host)| {
        user.chars().chain(host.chars()).all(is_token_letter)
            && (host.rsplit_once('.').is_some_and(|(_, end)| is_lower_case(end))
                || is_lower_case(user) && is_lower_case(host))
    })
}

/// As `Server=db;User Id=app`.
pub(super) fn is_connection_string(value: &str) -> bool {
    let is_setting =
        |part: &str| part.split_once('=').is_some_and(|(name, _)| name.len() > 2 && is_words(name));
    value.contains("@tcp(")
        || value.split(';').filter(|part| is_setting(part)).count() * 2 > value.split(';').count().max(2)
}

pub(super) fn has_digit(text: &str) -> bool {
    text.contains(|letter: char| letter.is_ascii_digit())
}

fn is_lower_case(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_lowercase())
}

pub(super) fn is_path(value: &str) -> bool {
    let words = value.split('/').filter(|part| part.len() >= 3 && is_lower_case(part)).count();
    let is_file = value.rsplit_once('.').is_some_and(|(_, extension)| FILE_TYPES.contains(&extension));
    let is_rooted = value.starts_with('/') && (words > 0 || value.contains('.') || is_words(value));
    let is_relative = ["./", "../", "~/"].iter().any(|start| value.starts_with(start));
    let is_base64 = value.len() >= 32
        && !value.contains(['.', '-', '_'])
        && value.bytes().filter(u8::is_ascii_uppercase).count() * 6 >= value.len()
        && changes_often(value);
    (is_file || is_rooted || is_relative || words >= 2)
        && !is_base64
        && !value.contains(['=', '\n', '!', '#', '^', ';', '<', '>', '|'])
        && !value.contains("://")
}

/// Whether it reads like words or an identifier: `postgres`, `my_shop_app`, `userId`, `v1-deps-x64`.
pub(super) fn is_words(value: &str) -> bool {
    let parts: Vec<_> = value.split(['_', '-', '.', ' ', '/', ':']).filter(|part| !part.is_empty()).collect();
    let has = |test: fn(&u8) -> bool| value.as_bytes().iter().any(test);
    if !(has(u8::is_ascii_lowercase) && has(u8::is_ascii_uppercase)) {
        let most_digits = if parts.len() > 1 { 4 } else { 2 };
        // An identifier may have one short term of art, as `pbkdf2_sha256` does.
        let is_term = |part: &str| part.len() <= 6 && part.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let mut others = parts.iter().filter(|part| !is_word(part, most_digits));
        return others.next().is_none_or(|part| parts.len() > 1 && value.contains('_') && is_term(part))
            && others.next().is_none();
    }
    let is_camel_case = |part: &&str| {
        let humps: Vec<_> = part.as_bytes().chunk_by(|_, next| !next.is_ascii_uppercase()).collect();
        (humps.len() == 1 || part.len() >= 3 * humps.len())
            && humps.iter().all(|hump| str::from_utf8(hump).is_ok_and(|hump| is_word(hump, 2)))
            && humps.iter().filter(|hump| !hump.iter().any(|byte| b"aeiouyAEIOUY".contains(byte))).count()
                <= 1
            && part.bytes().filter(u8::is_ascii_digit).count() <= 2
    };
    parts.iter().all(is_camel_case) && (parts.len() == 1 || !has(u8::is_ascii_digit))
}

/// Letters that can be spoken and then a few digits, or a short form such as `k8s`.
fn is_word(part: &str, most_digits: usize) -> bool {
    if part.len() <= 4 && part.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return true;
    }
    let letters = part.trim_end_matches(|letter: char| letter.is_ascii_digit()).to_ascii_lowercase();
    let is_vowel = |letter: char| "aeiouy".contains(letter);
    let rare = letters.matches(['j', 'q', 'x', 'z']).count();
    part.len() - letters.len() <= most_digits
        && is_lower_case(&letters)
        && letters.split(is_vowel).all(|consonants| consonants.len() <= 4)
        && rare <= 1 + letters.len() / 16
}

/// Whether a secret can be masked wherever it appears, without damage to other text.
pub(super) fn is_distinctive(secret: &str) -> bool {
    // No identifier or path, and too long or too odd to be there by chance.
    let is_passphrase = || {
        let lower = secret.to_ascii_lowercase();
        (secret.len() >= 19 || secret.contains('-') && has_digit(secret))
            && !secret.contains(['_', '.', '/'])
            && !COMMONPLACE.iter().any(|part| lower.contains(part))
    };
    let is_short_number = secret.len() < 12 && secret.bytes().all(|byte| byte.is_ascii_digit());
    // As `admin123` or `Shop2024`.
    let is_numbered_word =
        is_word(secret, 6) && !secret.bytes().skip(1).any(|byte| byte.is_ascii_uppercase());
    secret.len() >= SHORTEST
        && !is_short_number
        && (!is_words(secret) && !is_numbered_word || is_passphrase())
}
