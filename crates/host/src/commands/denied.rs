//! `permissions.deny` for commands. It is a guard rail: a script or a variable gets past it.

use std::path::{Path, PathBuf};

use tenon_sandbox::WorkTree;
use tenon_types::{Code, Fault};

use crate::denied_paths::{denied_globs, is_denied};
use crate::scope::{Scope, resolved};

/// The search for denied paths looks at this many entries, nearest first, and hides this many.
const MOST_ENTRIES: usize = 50_000;
const MOST_PATHS: usize = 1000;
const LONGEST_PATH: usize = 4096;
/// Quoted text is read as commands to this depth, for `bash -c "…"` and `"$(…)"`.
const DEEPEST_QUOTES: usize = 4;

/// Words after which a command may follow, behind any options.
const WRAPPERS: &[&str] = &[
    "!", "{", "builtin", "command", "coproc", "do", "doas", "elif", "else", "env", "exec", "find", "flock",
    "if", "ionice", "nice", "nohup", "setsid", "stdbuf", "sudo", "then", "time", "timeout", "until", "while",
    "xargs",
];
/// Programs whose arguments are commands.
const SHELLS: &[&str] = &["bash", "dash", "eval", "ksh", "sh", "su", "trap", "watch", "zsh"];

/// Refuses a command line of which any part starts with a denied prefix.
pub fn check_command(prefixes: &[String], line: &str) -> Result<(), Fault> {
    let is_denied =
        |prefix: &&String| split(prefix).first().is_some_and(|words| holds(line, words, DEEPEST_QUOTES));
    prefixes.iter().find(is_denied).map_or(Ok(()), |prefix| forbid(prefix))
}

/// Refuses a command line that asks Git for a denied file's content by name, as in `git show HEAD:file`.
pub fn check_revisions(scope: &Scope, cwd: &Path, line: &str) -> Result<(), Fault> {
    if scope.denied_paths.is_empty() || !line.contains("git") {
        return Ok(());
    }
    let globs = denied_globs(&scope.denied_paths)?;
    let top = WorkTree::around(cwd).next().map(|tree| tree.top);
    let bases: Vec<_> = [cwd, &scope.root].into_iter().chain(top.as_deref()).collect();
    let quoted = split(line).concat();
    let plain = split(&line.replace(['\'', '"'], " ")).concat();
    let names = quoted.iter().chain(&plain).filter_map(|word| Some(word.rsplit_once(':')?.1));
    let is_hidden = |name: &&str| {
        let mut paths = bases.iter().map(|base| resolved(base.join(name)));
        name.len() < LONGEST_PATH && paths.any(|path| is_denied(&globs, scope.folders(), &path, false))
    };
    names.filter(|name| !name.is_empty()).find(is_hidden).map_or(Ok(()), forbid)
}

fn forbid(what: &str) -> Result<(), Fault> {
    Err(Fault::new(Code::PERMISSION_DENIED, format!("The user's permissions.deny forbids `{what}`"))
        .hint("Do not try it in another way. Go on without it, or tell the user."))
}

fn holds(line: &str, prefix: &[String], depth: usize) -> bool {
    split(line).iter().any(|words| {
        let first = words.iter().position(|word| !word.contains('=')).unwrap_or(words.len());
        let wrapped = words.get(first).is_some_and(|word| WRAPPERS.contains(&program(word)));
        let mut starts = first..if wrapped { words.len() } else { words.len().min(first + 1) };
        let has_shell = words[starts.clone()].iter().any(|word| SHELLS.contains(&program(word)));
        let is_code = |word: &&String| has_shell || word.contains("$(") || word.contains('`');
        starts.any(|start| {
            starts_with(&words[start..], prefix) || has_shell && starts_with(&words[start + 1..], prefix)
        }) || depth > 0 && words.iter().filter(is_code).any(|word| holds(word, prefix, depth - 1))
    })
}

/// Options and their values may stand between the words, as in `git -C sub push`.
fn starts_with(words: &[String], prefix: &[String]) -> bool {
    /// Keeps the time linear in the command's length.
    const REACH: usize = 64;
    let (Some(first), Some((name, mut wanted))) = (words.first(), prefix.split_first()) else { return false };
    if program(first) != program(name) {
        return false;
    }
    for pair in words.windows(2).take(prefix.len() + REACH) {
        match wanted {
            [next, rest @ ..] if *next == pair[1] => wanted = rest,
            [next, ..] if [next, &pair[0], &pair[1]].iter().any(|word| word.starts_with('-')) => {}
            _ => break,
        }
    }
    wanted.is_empty()
}

pub(super) fn program(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

/// The words of each simple command, without quotes and redirections.
pub(super) fn split(line: &str) -> Vec<Vec<String>> {
    let mut commands = Vec::new();
    let mut words = Vec::new();
    let mut word = String::new();
    let mut quote = None;
    let mut redirected = false;
    let mut characters = line.chars().chain(['\n']).peekable();
    while let Some(character) = characters.next() {
        match (quote, character) {
            (Some(open), _) if open == character => quote = None,
            (None | Some('"'), '\\') => word.extend(characters.next().filter(|&next| next != '\n')),
            (Some(_), _) => word.push(character),
            (None, '\'' | '"') => quote = Some(character),
            (None, '$') if matches!(characters.peek(), Some('\'' | '"')) => {}
            (None, '#') if word.is_empty() => while characters.next_if(|&next| next != '\n').is_some() {},
            (None, ' ' | '\t' | '\r' | '<' | '>' | '\n' | ';' | '&' | '|' | '(' | ')' | '`') => {
                let redirects = matches!(character, '<' | '>');
                let ended = std::mem::take(&mut word);
                let is_descriptor = redirects && ended.bytes().all(|byte| byte.is_ascii_digit());
                if !ended.is_empty() && !std::mem::take(&mut redirected) && !is_descriptor {
                    words.push(ended);
                }
                if redirects {
                    redirected = true;
                    characters.next_if_eq(&'&');
                } else if !matches!(character, ' ' | '\t' | '\r') {
                    commands.push(std::mem::take(&mut words));
                    redirected = false;
                }
            }
            (None, _) => word.push(character),
        }
    }
    if quote.is_some() {
        // An apostrophe in a here-document must not hide the commands that follow it.
        commands.extend(split(&line.replace(['\'', '"'], "")));
    }
    commands
}

/// The existing paths that the denied globs match. A folder stands for all that is in it.
pub fn paths(scope: &Scope) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut budget = MOST_ENTRIES;
    // The file tools have refused a bad one.
    let Ok(globs) = denied_globs(&scope.denied_paths) else { return found };
    for top in scope.folders() {
        let mut folders = std::collections::VecDeque::from([top.clone()]);
        while let Some(folder) = folders.pop_front().filter(|_| budget > 0) {
            for entry in folder.read_dir().into_iter().flatten().flatten().take(budget) {
                budget -= 1;
                let path = entry.path();
                let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
                if globs.matched(path.strip_prefix(top).unwrap_or(&path), is_folder).is_ignore() {
                    found.extend(path.to_str().map(PathBuf::from));
                } else if is_folder && entry.file_name() != ".git" {
                    folders.push_back(path);
                }
            }
        }
    }
    found.truncate(MOST_PATHS);
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_denied(line: &str) -> bool {
        check_command(&["git  push".into(), "rm -rf".into(), " ".into()], line).is_err()
    }

    #[test]
    fn a_denied_prefix_is_found_in_any_part() {
        for line in [
            "git push",
            "a && git push origin",
            "a|git push;b",
            "echo $(git push)",
            "echo \"x `git push`\"",
            "echo \"$(git push)\"",
            "FOO=1 /usr/bin/git   push",
            "'git' \"pu\"sh",
            "g\\it \\\n push",
            "2>&1 >log git push",
            "git -C sub --no-pager push",
            "if true; then git push; fi",
            "timeout 5 env A=b git push",
            "bash -lc 'cd x && git push'",
            "eval git push",
            "diff <(git push) x",
            "ls # it's\ngit push # it's",
            "cat <<E\nit's\nE\ngit push",
            "rm build -rf",
        ] {
            assert!(is_denied(line), "{line}");
        }
    }

    #[test]
    fn other_commands_and_mere_mentions_pass() {
        for line in [
            "git pushy",
            "git stash push",
            "echo git push",
            "git commit -m 'git push later'",
            "rm -r x",
            "git",
            "'",
        ] {
            assert!(!is_denied(line), "{line}");
        }
    }

    #[test]
    fn globs_name_files_and_whole_folders() {
        let root = tempfile::tempdir().unwrap();
        let mut scope = super::super::test_scope(root.path());
        scope.denied_paths = vec!["*.pem".into(), "/vault/".into()];
        for file in ["a/b/key.pem", "a/vault/open", "vault/inner/x.pem"].map(|name| scope.root.join(name)) {
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, "").unwrap();
        }
        assert_eq!(paths(&scope), [scope.root.join("vault"), scope.root.join("a/b/key.pem")]);
    }
}
