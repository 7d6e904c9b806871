//! What a user has allowed for the rest of a session.

use std::path::{Path, PathBuf};

use tenon_types::{Action, Grant, Grants, text};

use super::shell::{self, ShellPart};

/// Programs that only a subcommand makes specific, with the subcommands that neither run what their
/// arguments say nor throw work away. `*` stands for a name, such as a script's.
const SUBCOMMANDS: &[(&str, &[&str])] = &[
    (
        "git",
        &[
            "add",
            "blame",
            "commit",
            "describe",
            "diff",
            "fetch",
            "log",
            "ls-files",
            "merge-base",
            "rev-list",
            "rev-parse",
            "shortlog",
            "show",
            "stash list",
            "status",
        ],
    ),
    (
        "cargo",
        &[
            "add",
            "bench",
            "build",
            "check",
            "clippy",
            "doc",
            "fetch",
            "fmt",
            "metadata",
            "nextest run",
            "run",
            "test",
            "tree",
            "update",
        ],
    ),
    ("npm pnpm yarn bun", &["build", "ci", "install", "lint", "ls", "run *", "test"]),
    ("go", &["build", "fmt", "list", "mod download", "mod tidy", "test", "vet"]),
    ("uv poetry", &["add", "lock", "run mypy", "run pytest", "run ruff", "sync"]),
    ("pip pip3", &["install", "list", "show"]),
    ("dotnet swift zig mix", &["build", "compile", "format", "test"]),
    (
        "gh",
        &["issue list", "issue view", "pr checks", "pr diff", "pr list", "pr view", "run list", "run view"],
    ),
    ("make just mvn ./mvnw gradle ./gradlew", &["*"]),
];

/// Programs of which the same holds with any arguments.
const PROGRAMS: &[&str] = &[
    "basename", "black", "cat", "cd", "cmp", "cut", "df", "diff", "dirname", "du", "echo", "eslint", "file",
    "find", "gofmt", "grep", "head", "jest", "jq", "ls", "mkdir", "mypy", "nl", "prettier", "ps", "pwd",
    "pytest", "realpath", "rg", "rspec", "ruff", "rustfmt", "sleep", "sort", "stat", "tail", "touch", "tr",
    "true", "tsc", "vitest", "wc", "which",
];

/// The starts of the options by which one of those does run a program or overwrite a file.
const ESCAPES: &[(&str, &[&str])] = &[
    ("find", &["-delete", "-exec", "-fls", "-fprint", "-ok"]),
    ("git", &["--amend", "--output", "--upload-pack"]),
    ("pytest uv poetry", &["--basetemp"]),
    ("eslint", &["-o", "--output-file"]),
    ("cargo", &["--config", "-Z"]),
    ("npm pnpm yarn bun", &["--node-options", "--script-shell", "--config", "--eval", "--preload"]),
    (
        "go",
        &[
            "-o",
            "-exec",
            "--exec",
            "-toolexec",
            "--toolexec",
            "-vettool",
            "--vettool",
            "-ldflags",
            "--ldflags",
        ],
    ),
    ("rg", &["--hostname-bin", "--pre"]),
    ("sort", &["--compress-program", "--output"]),
];

/// Build tools take further goals, variables and whole recipes as arguments, and `sort` hides `-o` among
/// other letters. A package that is named runs its own code, and a refspec can overwrite a branch.
fn escapes(program: &str, arguments: &[String], hides_options: bool) -> bool {
    let has = |subcommands: &[&str], is_meant: fn(&String) -> bool| {
        arguments
            .split_first()
            .is_some_and(|(first, rest)| subcommands.contains(&&**first) && rest.iter().any(is_meant))
    };
    let is_option = |argument: &String, option: &&str| {
        let name = argument.split('=').next().unwrap_or_default();
        // A long option may be abbreviated.
        name.starts_with(option) || name.len() > 2 && name.starts_with("--") && option.starts_with(name)
    };
    let mut options = listed(ESCAPES, program);
    options.any(|option| hides_options || arguments.iter().any(|argument| is_option(argument, option)))
        || program != "git" && has(&["add", "install"], |_| true)
        || program == "git" && has(&["fetch"], |word| word.contains(':'))
        || listed(SUBCOMMANDS, program).eq(&["*"]) && arguments.len() > 1
        || program == "sort"
            && arguments
                .iter()
                .any(|word| word.starts_with('-') && !word.starts_with("--") && word.contains('o'))
}

fn listed<'a>(table: &'a [(&str, &[&'a str])], program: &'a str) -> impl Iterator<Item = &'a &'a str> {
    let rows = table.iter().filter(move |(programs, _)| programs.split(' ').any(|name| name == program));
    rows.flat_map(|(_, entries)| *entries)
}

/// The words that say what kind of command it is, if that kind is known to be what it seems.
fn prefix(ShellPart { words, hides_options, .. }: &ShellPart) -> Option<String> {
    let (program, arguments) =
        words.split_first().filter(|(program, rest)| !escapes(program, rest, *hides_options))?;
    let is_name = |word: &str| {
        word.starts_with(char::is_alphanumeric)
            && word.chars().all(|c| c.is_alphanumeric() || ":._-".contains(c))
    };
    let length = |pattern: &&str| {
        let mut given = arguments.iter();
        let mut fits = |wanted| {
            given.next().is_some_and(|word| if wanted == "*" { is_name(word) } else { word == wanted })
        };
        pattern.split(' ').all(&mut fits).then(|| pattern.split(' ').count())
    };
    let alone = PROGRAMS.contains(&program.as_str()).then_some(0);
    Some(words[..=alone.or_else(|| listed(SUBCOMMANDS, program).find_map(length))?].join(" "))
}

#[derive(Clone, PartialEq)]
enum RuleSubject {
    FileChanges,
    /// Any call to the tool of this name.
    Tool(String),
    /// Simple commands that start with these words.
    Prefix(String),
    /// A simple command, or a whole line that cannot be taken apart.
    Exact {
        command: String,
        cwd: PathBuf,
    },
}

impl RuleSubject {
    /// What a command line is made of. There is at least one.
    fn of_command(line: &str, cwd: &Path) -> Vec<Self> {
        let exact = |command: &str| Self::Exact { command: command.into(), cwd: cwd.into() };
        let parts = shell::parts(line).unwrap_or_default();
        let of_part = |part: &ShellPart| prefix(part).map_or_else(|| exact(&part.text), Self::Prefix);
        let subjects: Vec<_> = parts.iter().map(of_part).collect();
        // After a change of folder, the same words mean something else.
        let moves =
            parts.iter().flat_map(|part| &part.words).any(|word| ["cd", "pushd", "popd"].contains(&&**word));
        if subjects.is_empty()
            || moves && subjects.iter().any(|subject| matches!(subject, Self::Exact { .. }))
        {
            return vec![exact(line)];
        }
        subjects
    }

    fn words(&self) -> String {
        match self {
            Self::FileChanges => "file changes".into(),
            Self::Tool(name) => format!("every call to {name}"),
            Self::Prefix(prefix) => format!("`{prefix} …`"),
            Self::Exact { command, .. } => format!("exactly `{}`", text::line(command, 120)),
        }
    }

    /// Writing goes without saying for a file, and where a command is asked at all.
    fn with(&self, grants: &Grants) -> String {
        let names = grants.iter().filter_map(|grant| match grant {
            Grant::Network => Some("the network"),
            Grant::Git => Some("writes to .git"),
            Grant::Secrets => Some("the real secrets"),
            Grant::Write
                if matches!(self, Self::Prefix(_) | Self::Exact { .. })
                    && !grants.contains(&Grant::Command) =>
            {
                Some("writes in the project")
            }
            Grant::Write | Grant::Command | Grant::MemoryWrite => None,
        });
        match names.collect::<Vec<_>>().join(" and ") {
            names if names.is_empty() => names,
            names => format!(" with {names}"),
        }
    }
}

/// Each subject with the grants beyond the session's that it was approved with.
#[derive(Default)]
pub(super) struct SessionRules(Vec<(RuleSubject, Grants)>);

impl SessionRules {
    /// The further rules that it takes to cover an action. `None` if none can.
    pub fn missing(&self, action: &Action, lacking: &Grants) -> Option<Self> {
        let subjects = match action {
            Action::Change { .. } | Action::Changes { .. } if lacking.contains(&Grant::MemoryWrite) => {
                return None;
            }
            Action::Change { .. } | Action::Changes { .. } => vec![RuleSubject::FileChanges],
            Action::Command { command, cwd, .. } => RuleSubject::of_command(command, cwd),
            // The same keys mean something else at another moment.
            Action::Input { .. } => return None,
            Action::Call { tool, .. } => vec![RuleSubject::Tool(tool.clone())],
        };
        let mut missing = Self::default();
        for subject in subjects {
            if !self.covers(&subject, lacking) && !missing.covers(&subject, lacking) {
                missing.0.push((subject, lacking.clone()));
            }
        }
        Some(missing)
    }

    fn covers(&self, subject: &RuleSubject, lacking: &Grants) -> bool {
        self.0.iter().any(|(known, grants)| known == subject && grants.is_superset(lacking))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, more: Self) {
        self.0.retain(|(subject, grants)| !more.covers(subject, grants));
        self.0.extend(more.0);
    }

    pub fn words(&self) -> Vec<String> {
        self.0.iter().map(|(subject, grants)| subject.words() + &subject.with(grants)).collect()
    }

    /// The rules from [`SessionRules::missing`], which have the same grants, as one phrase.
    pub fn offer(&self) -> String {
        let subjects: Vec<_> = self.0.iter().map(|(subject, _)| subject.words()).collect();
        subjects.join(" and ")
            + &self.0.first().map(|(subject, grants)| subject.with(grants)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn missing(rules: &SessionRules, line: &str, cwd: &str) -> SessionRules {
        let action =
            Action::Command { command: line.into(), cwd: cwd.into(), confined: true, background: false };
        rules.missing(&action, &[Grant::Command].into()).unwrap()
    }

    fn approving(lines: &[&str]) -> SessionRules {
        let mut rules = SessionRules::default();
        lines.iter().for_each(|line| rules.add(missing(&rules, line, "/app")));
        rules
    }

    #[test]
    fn known_programs_are_remembered_by_prefix() {
        for (line, offer) in [
            ("git log --oneline -5", "`git log …`"),
            ("cargo test -p a 2>&1 | tail -n 20", "`cargo test …` and `tail …`"),
            ("npm run build:web -- --watch", "`npm run build:web …`"),
            ("cd sub && make test", "`cd …` and `make test …`"),
            ("find . -name '*.rs'; find src", "`find …`"),
            ("ls\nrm x", "`ls …` and exactly `rm x`"),
        ] {
            assert_eq!(missing(&SessionRules::default(), line, "/app").offer(), offer);
        }
    }

    #[test]
    fn whatever_can_run_or_destroy_anything_is_remembered_exactly() {
        for line in [
            "bash -c 'ls'",
            "python3 -m pytest",
            "env ls",
            "xargs ls",
            "sudo ls",
            "npx jest",
            "rm -rf build",
            "./unknown x",
            "./ls",
            "git",
            "git push",
            "git reset --hard",
            "git -c core.pager=x log",
            "npm run",
            "npm install left-pad",
            "pip install -e .",
            "git commit --amend",
            "pytest --basetemp=src",
            "make",
            "A=1 cargo test",
            "echo $(date) > file",
        ] {
            let rules = approving(&[line]);
            assert_eq!(rules.words(), [format!("exactly `{line}`")]);
            assert!(missing(&rules, line, "/app").is_empty(), "{line}");
            assert!(!missing(&rules, &format!("{line} more"), "/app").is_empty(), "{line}");
            assert!(!missing(&rules, line, "/app/sub").is_empty(), "{line}");
        }
    }

    #[test]
    fn a_line_is_covered_only_if_all_that_it_does_is() {
        let rules =
            approving(&["git log", "grep a", "find .", "cd a", "rm x", "make test", "sort", "git fetch"]);
        for line in [
            "git log --format='%h $(x)' HEAD~2 -- src/*.rs '*.md'",
            "'git' \"log\" | grep -E \"a\\|b\" >/dev/null 2>&1 || rm x",
            "git log;\n\ngit log --oneline\n",
            "cd b && git log --grep=größe",
        ] {
            assert!(missing(&rules, line, "/app").is_empty(), "{line}");
        }
        for line in [
            "git log && touch x",
            "git log\ntouch x",
            "git log & touch x",
            "git logs",
            "'git log'",
            "git log $(touch x)",
            "git log `touch x`",
            "git log \"`touch x`\"",
            "git log ${x:-`touch x`}",
            "git log $HOME",
            "git log <(touch x)",
            "git log <<E\n`touch x`\nE",
            "git log > x",
            "git log >/dev/null --output=x",
            "git log --out'put'=x",
            "git log {--output=x,}",
            "git log --out\\\nput=x",
            "git log \\\r\ntouch x",
            "git log # a\ntouch x",
            "git fetch --upload=./x",
            "PAGER=x git log",
            "PATH=.; git log",
            "git() { touch x; }; git log",
            "(git log)",
            "git log 'open",
            "find . -exec touch x +",
            "find . -delete",
            "find . -delet?",
            "find . '-'del*",
            "git log *",
            "git fetch . +a:b",
            "cd b && rm x",
            "make test clean",
            "sort -ro x y",
            ";",
            &format!("git log {}", "a ".repeat(4000)),
        ] {
            assert!(!missing(&rules, line, "/app").is_empty(), "{line}");
        }
    }
}
