//! Says when the sandbox caused a failure, and which grant or setting would allow it.
//!
//! An error message only raises the suspicion. A path in it is then checked against what the sandbox
//! allows, so that a file which is really missing or really read-only gets no hint.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use rustix::fs::Access as Mode;
use tenon_sandbox::{Access, Exit, Level, Sandbox};
use tenon_types::{Grant, Grants, text};

use super::capture::Output;
use super::{Commands, PreparedCommand, environment, line};
use crate::scope::{Scope, resolved};
use crate::tool::blocking;

const MOST_LINES: usize = 20;
const MOST_PATHS: usize = 8;
const MOST_NAMES: usize = 8;
/// How a shell ends when a file is not executable.
const NOT_EXECUTABLE: Exit = Exit::Code(126);

#[derive(Clone, Copy, PartialEq)]
enum Symptom {
    ReadOnly,
    Refused,
    Missing,
    NoNetwork,
    NoListener,
    NoSockets,
    Interrupted,
}

/// In lower case.
const SIGNS: &[(Symptom, &[&str])] = &[
    (Symptom::NoSockets, &["address family not supported", "eafnosupport"]),
    (
        Symptom::NoNetwork,
        &[
            "network is unreachable",
            "enetunreach",
            "could not resolve host",
            "couldn't resolve host",
            "could not resolve proxy",
            "failure in name resolution",
            "temporary failure resolving",
            "eai_again",
            "enotcached",
            "name or service not known",
            "getaddrinfo enotfound",
            "failed to lookup address",
            "unknownhostexception",
            "dial tcp: lookup",
        ],
    ),
    (
        Symptom::NoListener,
        &["connection refused", "econnrefused", "couldn't connect to server", "could not connect to server"],
    ),
    (Symptom::Interrupted, &["interrupted system call", "eintr"]),
    (Symptom::ReadOnly, &["read-only file system", "erofs:", "resource busy"]),
    (Symptom::Refused, &["permission denied", "operation not permitted", "eacces", "eperm"]),
    (Symptom::Missing, &["no such file or directory", "enoent", "directory nonexistent"]),
];

#[derive(Debug)]
pub struct Hint {
    pub text: String,
    pub grant: Option<Grant>,
}

/// What the sandbox was like.
struct Facts<'a> {
    scope: &'a Scope,
    grants: &'a Grants,
    cwd: &'a Path,
    level: Level,
    unix_sockets: bool,
    /// Something else was running in it, which may be the server that did not answer.
    busy: bool,
    is_typed: bool,
    exit: Option<Exit>,
    access: &'a dyn Fn(&Path) -> Access,
}

pub async fn explain(
    scope: &Arc<Scope>,
    sandbox: Option<&Sandbox>,
    prepared: &PreparedCommand,
    output: &Output,
    exit: Option<Exit>,
) -> Option<Hint> {
    let sandbox = sandbox.filter(|sandbox| sandbox.report().level != Level::Off)?;
    // The standard output of a command that succeeded is data, such as a log that it was asked to show.
    let lines =
        suspicious_lines(&output.stderr, if may_have_failed(prepared, exit) { &output.stdout } else { "" });
    if lines.is_empty() {
        return None;
    }
    let scope = scope.clone();
    let report = sandbox.report().clone();
    let cwd = prepared.request.cwd.clone();
    let busy = sandbox.is_busy();
    let grants = prepared.grants.clone();
    let is_typed = prepared.is_typed;
    let explain = move || {
        let level = report.level;
        let unix_sockets = report.unix_sockets;
        let access = &|path: &Path| report.access(path);
        Facts { scope: &scope, grants: &grants, cwd: &cwd, level, unix_sockets, busy, is_typed, exit, access }
            .explain(&lines)
    };
    blocking(explain).await.ok()?
}

/// Its exit code says so, or would not tell. A terminal has errors and data in one stream.
pub fn may_have_failed(prepared: &PreparedCommand, exit: Option<Exit>) -> bool {
    exit.is_some_and(|exit| exit != Exit::Code(0))
        || prepared.has_terminal
        || line::can_hide_failure(&prepared.shown)
}

/// Names the withheld variables that a failure mentions, or that the command expands.
pub fn withheld(
    commands: &Commands,
    prepared: &PreparedCommand,
    output: &Output,
    exit: Option<Exit>,
) -> Option<String> {
    let Commands { scope, settings, .. } = commands;
    let is_end = |letter: char| !letter.is_ascii_alphanumeric() && letter != '_';
    let expanded = prepared.shown.split('$').skip(1).map(|rest| rest.trim_start_matches(['{', '#']));
    let mut words: HashSet<_> = expanded.filter_map(|rest| rest.split(is_end).next()).collect();
    if may_have_failed(prepared, exit) {
        let named = if exit.is_some_and(|exit| exit != Exit::Code(0)) { prepared.shown.as_str() } else { "" };
        // A mask names a secret whose value the command had.
        let parts = [named, &output.stderr, &output.stdout].into_iter().flat_map(|text| {
            text.split("[masked:").enumerate().flat_map(|(at, part)| part.split(is_end).skip(at.min(1)))
        });
        words.extend(parts);
    }
    // Libraries for settings report `SECRET_KEY` as `secret_key`, but `token` is a mere word.
    let is_mentioned = |name: &str| {
        words.contains(name) || name.contains('_') && words.contains(&*name.to_ascii_lowercase())
    };
    let names = settings.env.iter().filter_map(|variable| {
        let name = variable.0.to_str().filter(|name| is_mentioned(name))?;
        environment::is_withheld(settings, &scope.secrets, &prepared.grants, variable).then_some(name)
    });
    let names: Vec<_> = names.take(MOST_NAMES).collect();
    let flags: Vec<_> = names.iter().map(|name| format!("--pass-env {name}")).collect();
    let (what, it) = if names.len() > 1 { ("are secrets", "them") } else { ("is a secret", "it") };
    (!names.is_empty()).then(|| {
        format!(
            "{} {what}, and withheld from commands. The user can pass {it} on, masked, with `{}{}`, or for good in \
             the setting sandbox.env.",
            names.join(", "),
            if scope.in_team { "tenon task update TASK " } else { "" },
            flags.join(" ")
        )
    })
}

/// The last lines that sound like a refusal.
fn suspicious_lines(stderr: &str, stdout: &str) -> Vec<(Symptom, String)> {
    let mut found = Vec::new();
    for stream in [stderr, stdout] {
        let lines: Vec<_> = stream.lines().collect();
        for (at, line) in lines.iter().enumerate().rev() {
            let lower = line.to_ascii_lowercase();
            let sign = SIGNS.iter().find(|(_, phrases)| phrases.iter().any(|phrase| lower.contains(phrase)));
            if let Some((sign, _)) = sign.filter(|_| found.len() < MOST_LINES) {
                // Cargo and others name the path above, and the cause on a line of its own.
                let from = if at > 0 && lines[at - 1] == "Caused by:" { at.saturating_sub(3) } else { at };
                found.push((*sign, lines[from..=at].join("\n")));
            }
        }
    }
    found
}

/// What may be paths in a message.
fn paths_in(line: &str) -> Vec<&str> {
    const QUOTES: [char; 5] = ['\'', '"', '`', '‘', '’'];
    let parts: Vec<_> = line.split(QUOTES).collect();
    let paths: Vec<_> = if parts.len() > 2 {
        parts.into_iter().skip(1).step_by(2).collect()
    } else {
        // As in `program: cannot open PATH: cause`, where the program may be a path too.
        let before_cause =
            line.split_once(": ").and_then(|(_, rest)| rest.rsplit_once(": ")).map(|(before, _)| before);
        let subject = before_cause.and_then(|before| before.rsplit(": ").next());
        let subject =
            subject.and_then(|text| if text.starts_with('/') { Some(text) } else { text.rsplit(' ').next() });
        let words = line.split_whitespace().skip(1).map(|word| word.trim_matches([':', ',', ';', '(', ')']));
        subject.into_iter().chain(words.filter(|word| word.contains('/') && subject.is_none())).collect()
    };
    paths.into_iter().filter(|path| !path.is_empty()).take(MOST_PATHS).collect()
}

/// `None` if a `..` in the part that does not exist leaves its place open.
fn resolve(path: PathBuf) -> Option<PathBuf> {
    Some(resolved(path)).filter(|path| !path.components().any(|part| part == Component::ParentDir))
}

impl Facts<'_> {
    fn explain(&self, lines: &[(Symptom, String)]) -> Option<Hint> {
        let hints = lines.iter().filter_map(|(sign, line)| self.explain_line(*sign, line));
        hints.min_by_key(|hint| hint.grant.is_none())
    }

    fn needs(&self, grant: Grant, cause: &str) -> Option<Hint> {
        Some(Hint { text: format!("{cause}. {}", self.way_to(grant)), grant: Some(grant) })
    }

    fn way_to(&self, grant: Grant) -> String {
        way_to(self.scope, grant, self.grants, self.is_typed)
    }

    fn explain_line(&self, sign: Symptom, line: &str) -> Option<Hint> {
        let offline = !self.grants.contains(&Grant::Network);
        match sign {
            Symptom::NoNetwork | Symptom::NoListener if offline && self.level == Level::Basic => {
                self.needs(Grant::Network, "commands have no network, not even localhost")
            }
            Symptom::NoNetwork if offline => self.needs(Grant::Network, "commands have no network"),
            Symptom::NoListener if offline && !self.busy => note(format!(
                "localhost is private to this session. A server outside it takes the network. {}",
                self.way_to(Grant::Network)
            )),
            Symptom::NoSockets if !self.unix_sockets => {
                note("on this kernel commands cannot open Unix sockets. Only --no-sandbox allows them.")
            }
            Symptom::Interrupted => note(
                "a signal can interrupt a call that changes a file here, unless its handler restarts calls. That \
                 is no fault of the project: run it again.",
            ),
            Symptom::NoNetwork | Symptom::NoListener | Symptom::NoSockets => None,
            Symptom::ReadOnly | Symptom::Refused | Symptom::Missing => paths_in(line)
                .into_iter()
                .find_map(|path| self.explain_path(sign, &resolve(self.cwd.join(path))?)),
        }
    }

    fn explain_path(&self, sign: Symptom, path: &Path) -> Option<Hint> {
        let access = (self.access)(path);
        let shown = text::line(&path.to_string_lossy(), 200);
        let granted = |grant| self.grants.contains(&grant);
        let in_project = self.scope.folders().any(|folder| path.starts_with(folder));
        let in_git = path.components().any(|part| part.as_os_str() == ".git");
        let is_settings =
            path.ancestors().any(|above| above.ends_with(".git/hooks") || above.ends_with(".git/config"));
        let write_refused =
            sign == if self.level == Level::Full { Symptom::ReadOnly } else { Symptom::Refused };
        let exists = path.exists();
        // Whether the file's own mode is the obstacle.
        let lacks = |mode| exists && rustix::fs::access(path, mode).is_err();
        if sign == Symptom::Refused
            && (lacks(Mode::READ_OK)
                || access >= Access::Read && (lacks(Mode::WRITE_OK) || self.exit == Some(NOT_EXECUTABLE)))
        {
            return None;
        }
        match access {
            Access::Write if self.level == Level::Basic && write_refused => {
                let beside = |private: &&PathBuf| {
                    (self.access)(private) == Access::Hidden
                        && path.parent().is_some_and(|up| private.starts_with(up))
                };
                let private = self.scope.private.iter().find(beside)?.display();
                note(format!(
                    "nothing can be created or removed in a folder above {private}, which is private. Use a \
                     subfolder, or ask the user to move it out of the project."
                ))
            }
            Access::Write => None,
            _ if sign == Symptom::Missing && (self.level == Level::Basic || access != Access::Hidden) => None,
            Access::Hidden
                if in_project || self.scope.private.iter().any(|private| path.starts_with(private)) =>
            {
                note(format!("{shown} is private or listed in permissions.deny, and hidden from commands."))
            }
            Access::Read if !write_refused => None,
            Access::Read if in_git && (granted(Grant::Git) || is_settings) => {
                note("Git's hooks and configuration are read-only. Use `git -c name=value …` for a setting.")
            }
            Access::Read if in_git => self.needs(Grant::Git, ".git is read-only"),
            Access::Read if in_project && granted(Grant::Write) => note(format!(
                "{shown} is read-only, because the user's Git would run or read it outside the sandbox."
            )),
            Access::Read if in_project => self.needs(Grant::Write, "the project is read-only"),
            Access::Hidden | Access::List if exists && sign != Symptom::ReadOnly => note(format!(
                "{shown} is hidden from commands. The user can list it in the setting sandbox.read, or pass --add-dir \
                 to have it treated like the project."
            )),
            _ if write_refused => note(format!(
                "commands cannot write {shown}. Use $TMPDIR for scratch files; the user can add a folder with \
                 --add-dir."
            )),
            _ => None,
        }
    }
}

/// How a command with these grants gets a further one.
pub fn way_to(scope: &Scope, grant: Grant, grants: &Grants, is_typed: bool) -> String {
    match grant {
        Grant::Git if scope.in_team => return "Tenon commits the work in this folder.".into(),
        Grant::Write if scope.in_team => return "Your role changes no files.".into(),
        Grant::Write if is_typed => return "The session's mode is read-only.".into(),
        _ if scope.gate.is_none() || is_typed => {
            return format!("The user must pass {} to allow this.", grant.flag());
        }
        _ => {}
    }
    let mut asked = grants - &scope.for_commands();
    asked.insert(grant);
    format!(
        "To ask the user for this, call again with \"grants\": {}, leaving out any part that already ran.",
        serde_json::json!(asked)
    )
}

fn note(text: impl Into<String>) -> Option<Hint> {
    Some(Hint { text: text.into(), grant: None })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The hint for a message, in a read-only project beside a hidden folder. `$T` is their parent.
    fn hint(level: Level, exit: i32, stderr: &str) -> Option<Hint> {
        let top = tempfile::tempdir().unwrap();
        for folder in ["app/.git", "other"] {
            std::fs::create_dir_all(top.path().join(folder)).unwrap();
        }
        ["app/script", "other/notes"]
            .iter()
            .for_each(|file| std::fs::write(top.path().join(file), "").unwrap());
        let scope = super::super::test_scope(&top.path().join("app"));
        let access = &|path: &Path| if path.starts_with(&scope.root) { Access::Read } else { Access::Hidden };
        let exit = Some(Exit::Code(exit));
        let facts = Facts {
            scope: &scope,
            grants: &scope.grants,
            cwd: &scope.cwd,
            level,
            unix_sockets: true,
            busy: false,
            is_typed: false,
            exit,
            access,
        };
        facts.explain(&suspicious_lines(&stderr.replace("$T", top.path().to_str().unwrap()), ""))
    }

    #[test]
    fn a_refusal_names_its_grant() {
        for (level, stderr, grant) in [
            (Level::Full, "touch: cannot touch 'c': Read-only file system", Grant::Write),
            (Level::Full, "bash: line 1: my file: Read-only file system", Grant::Write),
            (Level::Basic, "sed: couldn't open temporary file ./sedX: Permission denied", Grant::Write),
            (
                Level::Basic,
                "error: failed to open `$T/app/x`\n\nCaused by:\n  Permission denied (os error 13)",
                Grant::Write,
            ),
            (
                Level::Full,
                "fatal: Unable to create '$T/app/.git/index.lock': Read-only file system",
                Grant::Git,
            ),
            (Level::Full, "curl: (6) Could not resolve host: example.com", Grant::Network),
            (Level::Basic, "npm error code ENOTCACHED", Grant::Network),
            (Level::Basic, "bash: socket: Network is unreachable", Grant::Network),
            (Level::Basic, "Failed to connect: [Errno -2] Name or service not known", Grant::Network),
        ] {
            let hint = hint(level, 1, stderr).unwrap();
            assert!(hint.grant == Some(grant) && hint.text.contains(grant.flag()), "{stderr}: {hint:?}");
        }
    }

    #[test]
    fn what_no_grant_allows_names_the_way_out() {
        for (level, stderr, named) in [
            (Level::Full, "cat: $T/other/notes: No such file or directory", "sandbox.read"),
            (Level::Basic, "cat: ../other/notes: Permission denied", "sandbox.read"),
            (Level::Basic, "bash: line 1: $T/new: Permission denied", "$TMPDIR"),
            (Level::Full, "touch: cannot touch '.git/hooks/new': Read-only file system", "hooks"),
            (Level::Full, "bash: connect: Connection refused", "--allow-network"),
            (Level::Full, "InterruptedError: [Errno 4] Interrupted system call: 'd'", "run it again"),
        ] {
            let hint = hint(level, 1, stderr).unwrap();
            assert!(hint.grant.is_none() && hint.text.contains(named), "{stderr}: {hint:?}");
        }
    }

    #[test]
    fn failures_of_the_commands_own_get_no_hint() {
        for (level, exit, stderr) in [
            (Level::Full, 1, "cat: absent: No such file or directory"),
            (Level::Full, 1, "cat: ../absent/x: No such file or directory"),
            (Level::Full, 1, "cat: ../other/absent: No such file or directory"),
            (Level::Basic, 1, "cat: ../other/absent: No such file or directory"),
            (Level::Full, 1, "rm: cannot remove 'script': Permission denied"),
            (Level::Basic, 126, "bash: line 1: ./script: Permission denied"),
            (Level::Basic, 1, "test permission denied for guests ... FAILED"),
        ] {
            assert!(hint(level, exit, stderr).is_none(), "{stderr}");
        }
    }
}
