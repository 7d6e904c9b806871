//! The names under which a model knows servers' tools. A legal one is kept; another gets a stand-in that
//! depends on nothing but itself.

use tenon_types::{Digest, text};

/// What every provider accepts.
const LONGEST: usize = 64;
const LONGEST_SERVER: usize = 40;
const DIGEST_LENGTH: usize = 8;

pub(super) fn is_plain(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-')
}

pub(super) fn stand_in(name: &str, room: usize) -> String {
    let words: Vec<_> =
        name.split(|letter| !is_plain(letter) || letter == '_').filter(|it| !it.is_empty()).collect();
    let words = words.join("_");
    let start = text::head(&words, room - DIGEST_LENGTH - 1).trim_end_matches('_');
    format!("{start}-{}", text::head(Digest::of(name).as_str(), DIGEST_LENGTH))
}

/// No server's prefix starts with another's, so a glob for one covers no other.
pub(super) fn prefix(server: &str) -> String {
    let is_kept = server.len() <= LONGEST_SERVER
        && server.chars().all(is_plain)
        && !server.contains("__")
        && !server.ends_with('_');
    format!("mcp__{}__", if is_kept { server.into() } else { stand_in(server, LONGEST_SERVER) })
}

pub(super) fn tool_name(server: &str, tool: &str) -> String {
    let prefix = prefix(server);
    match LONGEST - prefix.len() {
        room if tool.len() <= room && tool.chars().all(is_plain) => prefix + tool,
        room => prefix + &stand_in(tool, room),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn all_names_are_legal_and_distinct_and_no_glob_covers_two_servers() {
        let (long, longer) = ("x".repeat(70), "x".repeat(71));
        let parts =
            ["a", "a_", "a__b", "b", "_b", "b__c", "c", "a.b", "a_b", "a b", "工具", "道具", &long, &longer];
        let mut seen = HashSet::new();
        for server in parts {
            for tool in parts {
                let name = tool_name(server, tool);
                assert!(name.len() <= LONGEST && name.chars().all(is_plain), "{name}");
                assert_eq!(
                    parts.iter().filter(|other| name.starts_with(&prefix(other))).count(),
                    1,
                    "{name}"
                );
                assert!(seen.insert(name));
            }
        }
    }
}
