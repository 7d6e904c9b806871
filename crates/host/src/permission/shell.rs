//! Takes a command line apart, if all that it will run can be read from its text.
//!
//! The grammar misses some substitutions and differs from Bash over white space. So only known kinds of
//! node are accepted, and the text of each is checked again.

use tree_sitter::{Node, Parser};

/// A longer line is not parsed, which bounds the time that it takes.
const LONGEST: usize = 4096;

/// Redirections that touch no file.
const REDIRECTIONS: &[&str] = &[
    "2>&1",
    ">&2",
    "1>&2",
    ">/dev/null",
    "> /dev/null",
    "2>/dev/null",
    "2> /dev/null",
    "</dev/null",
    "< /dev/null",
];

/// A simple command.
pub(crate) struct ShellPart {
    /// As it was written.
    pub text: String,
    /// Without their quotes. There is at least one.
    pub words: Vec<String>,
    /// One of them is a pattern that the name of a file could turn into an option.
    pub hides_options: bool,
}

/// The simple commands of a line that joins them with `&&`, `||`, `|`, `;` and line breaks only.
pub(crate) fn parts(line: &str) -> Option<Vec<ShellPart>> {
    let is_odd = |c: char| (c.is_control() || c.is_whitespace()) && !" \t\n".contains(c);
    if line.len() > LONGEST || line.contains(is_odd) || line.contains("\\\n") {
        return None;
    }
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    let tree = parser.parse(line, None).filter(|tree| !tree.root_node().has_error())?;
    let mut parts = Vec::new();
    let mut read = 0;
    let mut pending = vec![tree.root_node()];
    while let Some(node) = pending.pop() {
        let text = line.get(node.byte_range())?;
        match node.kind() {
            "program" | "list" | "pipeline" | "redirected_statement" => {
                pending.extend(children(node).into_iter().rev());
                continue;
            }
            "command" => {
                let words = words(node, line)?;
                let hides_options = children(node)
                    .into_iter()
                    .zip(&words)
                    .any(|(node, word)| word.starts_with(['-', '*', '?', '[']) && is_pattern(node, line));
                parts.push(ShellPart { text: text.into(), words, hides_options });
            }
            "file_redirect" if REDIRECTIONS.contains(&text) => {}
            "&&" | "||" | "|" | ";" => {}
            _ => return None,
        }
        is_blank(line.get(read..node.start_byte())?).then_some(())?;
        read = node.end_byte();
    }
    is_blank(line.get(read..)?).then_some(parts)
}

fn words(command: Node, line: &str) -> Option<Vec<String>> {
    let mut words = Vec::new();
    let mut read = command.start_byte();
    for node in children(command) {
        let gap = line.get(read..node.start_byte())?;
        if !is_blank(gap) || gap.contains('\n') || gap.is_empty() != words.is_empty() {
            return None;
        }
        words.push(literal(node, line)?);
        read = node.end_byte();
    }
    words.first().is_some_and(|program| !program.contains('=')).then_some(words)
}

/// The value of a word that has no expansion but of file names and `~`.
fn literal(node: Node, line: &str) -> Option<String> {
    let text = line.get(node.byte_range())?;
    let inside =
        |quote| text.strip_prefix(quote)?.strip_suffix(quote).filter(|inside| !inside.contains(quote));
    match node.kind() {
        "command_name" | "concatenation" => {
            let pieces = children(node);
            let is_whole = pieces.iter().map(|piece| piece.byte_range().len()).sum::<usize>() == text.len();
            pieces.into_iter().map(|piece| literal(piece, line).filter(|_| is_whole)).collect()
        }
        "word" | "number" => {
            let is_special = |c| "$`\\'\"(){}<>;&|#! \t\n".contains(c);
            (!text.contains(is_special)).then(|| text.into())
        }
        "raw_string" => inside('\'').map(Into::into),
        "string" => inside('"')
            .filter(|inside| !inside.contains(['$', '`']) && !inside.ends_with('\\'))
            .map(Into::into),
        _ => None,
    }
}

fn is_pattern(node: Node, line: &str) -> bool {
    match node.kind() {
        "word" => line.get(node.byte_range()).is_some_and(|text| text.contains(['*', '?', '['])),
        _ => children(node).into_iter().any(|piece| is_pattern(piece, line)),
    }
}

fn children(node: Node) -> Vec<Node> {
    node.children(&mut node.walk()).collect()
}

fn is_blank(text: &str) -> bool {
    text.trim_ascii().is_empty()
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const PIECES: &[&str] = &[
        "a",
        "b",
        " a",
        " b",
        " ",
        " ",
        "\t",
        "\n",
        ";",
        "&&",
        "&",
        "'",
        "\"",
        "''",
        "\"\"",
        "'a b'",
        "\"; a\"",
        "\\",
        "\"\\a\"",
        "#",
        "$",
        "`",
        "(",
        ")",
        "{",
        "}",
        "[",
        "]",
        "=",
        "+=",
        "!",
        "1",
        "-",
        "é",
        " 2>&1",
        "2>&1",
        ">&2",
        "</dev/null",
        "<",
        ",",
        "?",
        ":a",
    ];

    /// Every command is missing, and reports its words.
    const REPORTER: &str = "PATH=/absent; command_not_found_handle() { printf '%s\\0' \"$@\" >&7; printf '\\1' >&7; }; eval \"$1\" 7>&1";

    proptest! {
        #![proptest_config(Config { cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn bash_runs_the_words_that_were_read(pieces in prop::collection::vec(prop::sample::select(PIECES), 1..7)) {
            let line = format!("a{}", pieces.concat());
            if let Some(parts) = parts(&line) {
                let empty = tempfile::tempdir().unwrap();
                let mut bash = Command::new("bash");
                bash.args(["-c", REPORTER, "bash", &line]).current_dir(&empty).stdin(Stdio::null());
                let ran = String::from_utf8(bash.output().unwrap().stdout).unwrap();
                let read: String = parts.iter().map(|part| part.words.join("\0") + "\0\x01").collect();
                prop_assert_eq!(read, ran, "{:?}", line);
            }
        }
    }
}
