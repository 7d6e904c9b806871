//! What a command line's words suggest. It only decides on notes for the model.

use std::path::Path;

use super::denied::{program, split};

/// Programs whose standard output is what they were asked to show, and never an error of their own.
const VIEWERS: &[&str] = &[
    "awk", "cat", "cd", "column", "cut", "diff", "echo", "find", "git", "grep", "head", "jq", "ls", "nl",
    "printf", "rg", "sed", "sort", "tac", "tail", "tee", "tr", "uniq", "wc", "zcat",
];

/// What may stand before a command of the same shell.
const KEYWORDS: &[&str] = &["!", "builtin", "do", "else", "if", "then", "{"];

/// Whether a part of it may fail and say so on standard output, while the line as a whole succeeds.
pub fn can_hide_failure(line: &str) -> bool {
    let merges_errors = line.contains("2>&1") || line.contains("|&");
    let has_pipe = line.contains('|');
    if merges_errors {
        return has_pipe || line.trim_end().contains([';', '\n']);
    }
    has_pipe && split(line).iter().filter_map(|words| words.first()).any(|it| !VIEWERS.contains(&program(it)))
}

/// Whether it changes to a folder other than `next`, where the next command starts.
pub fn leaves(line: &str, next: &Path) -> bool {
    let moves = |words: &Vec<String>| {
        let mut words = words.iter().map(String::as_str).skip_while(|word| KEYWORDS.contains(word));
        matches!(words.next(), Some("cd" | "pushd"))
            && words.last().is_none_or(|target| target != "." && Path::new(target) != next)
    };
    // Nobody expects that of a subshell to last.
    (line.contains("cd") || line.contains("pushd")) && split(&line.replace("(cd ", "(: ")).iter().any(moves)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pipe_or_a_later_part_can_hide_a_failure_but_not_of_a_viewer() {
        for line in ["make 2>&1 | tail", "git add . |& cat", "make 2>&1; echo done", "pytest | tail -n 5"] {
            assert!(can_hide_failure(line), "{line}");
        }
        for line in ["make 2>&1\n", "cat log", "grep refused log | head", "git log | /usr/bin/head"] {
            assert!(!can_hide_failure(line), "{line}");
        }
    }

    #[test]
    fn only_a_change_to_another_folder_counts() {
        for line in ["cd sub", "make; cd 'a b' && ls", "pushd /app/sub", "cd", "if true; then cd sub; fi"] {
            assert!(leaves(line, "/app".as_ref()), "{line}");
        }
        for line in ["cd /app/ && make", "(cd sub && make)", "echo cd sub", "abcd"] {
            assert!(!leaves(line, "/app".as_ref()), "{line}");
        }
    }
}
