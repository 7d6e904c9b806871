//! The files that a typed message names with `@`.

use std::path::{Path, PathBuf};

use tenon_host::tool::try_blocking;
use tenon_types::{Fault, text};

const MOST_MENTIONS: usize = 1000;

/// What may follow a name without being a part of it.
pub const PUNCTUATION: [char; 9] = ['.', ',', ';', ':', '?', '!', ')', '，', '。'];

pub(crate) async fn existing_files(message: &str, cwd: &Path) -> Result<Vec<PathBuf>, Fault> {
    let named: Vec<PathBuf> = mentions(message).take(MOST_MENTIONS).map(Into::into).collect();
    let cwd = cwd.to_owned();
    try_blocking(move || Ok(named.into_iter().filter(|path| cwd.join(path).exists()).collect())).await
}

/// What follows each `@` that starts a word. A name with spaces stands in double quotes.
fn mentions(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices('@').filter_map(|(at, _)| {
        let starts_word = text[..at].chars().next_back().is_none_or(|it| it.is_whitespace() || it == '(');
        let rest = text::head(&text[at + 1..], 4096);
        let name = match rest.strip_prefix('"').filter(|_| starts_word) {
            Some(quoted) => quoted.split_once('"')?.0,
            None if starts_word => rest.split(char::is_whitespace).next()?.trim_end_matches(PUNCTUATION),
            None => return None,
        };
        Some(name).filter(|name| !name.is_empty())
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_address_is_only_text() {
        let found: Vec<_> =
            super::mentions("see @a.rs, (@b) me@example.com @\"c d.png\" @ @\"open").collect();
        assert_eq!(found, ["a.rs", "b", "c d.png"]);
    }
}
