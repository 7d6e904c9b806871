//! The `Bash` tool.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use tenon_types::{
    CallContext, CancellationToken, Code, Fault, Grant, Object, ToolResult, ToolSpec, async_trait, text,
};

use super::{Commands, DEFAULT_TIMEOUT, LONGEST_TIMEOUT, PreparedCommand, denied, line, outcome, timeout};
use crate::definition::ArgumentKind::{Flag, Milliseconds, Required, Text};
use crate::definition::{ToolDefinition, UNLISTED};
use crate::scope::Scope;
use crate::tool::{Proposal, Tool, blocking, parse};

/// Linux takes no argument over 128 KiB.
const LONGEST_COMMAND: usize = 128_000;

const BASH: ToolDefinition = ToolDefinition {
    name: "Bash",
    description: "Run a command with bash -c; returns its output and exit code. Each call is a new shell (cd and \
                  variables do not carry over) with no stdin, so use non-interactive flags. Long output is cut, \
                  and saved to a file. Put scratch files in $TMPDIR. For servers and watchers set background; \
                  later commands can reach them. Prefer the file tools to read, search and edit.",
    arguments: &[
        ("command", Required, ""),
        ("cwd", Text, "Folder to run in"),
        ("timeout_ms", Milliseconds, "Default 120000; raise it for slow builds"),
        ("background", Flag, "Return at once with an id for Job"),
        ("tty", Flag, "As a job with a terminal, for prompts and debuggers"),
        ("description", Text, UNLISTED),
    ],
};

pub struct Bash(pub Arc<Commands>);

#[derive(Deserialize)]
struct BashInput {
    command: String,
    cwd: Option<String>,
    timeout_ms: Option<f64>,
    #[serde(default)]
    background: bool,
    #[serde(default)]
    tty: bool,
}

impl Bash {
    async fn decide(&self, input: &Object) -> Result<PreparedCommand, Fault> {
        let (input, grants) = self.0.take_grants(input)?;
        BASH.check(&input, &self.0.scope.secrets)?;
        let BashInput { command, cwd, timeout_ms, background, tty } = parse(&input)?;
        let background = background || tty;
        let scope = self.0.scope.clone();
        check_command(&scope, &command)?;
        let timeout = timeout(timeout_ms, if background { LONGEST_TIMEOUT } else { DEFAULT_TIMEOUT });
        let cwd = match cwd {
            Some(cwd) => blocking(move || folder(&scope, &cwd)).await??,
            None => scope.cwd.clone(),
        };
        denied::check_revisions(&self.0.scope, &cwd, &command)?;
        let mut prepared =
            PreparedCommand { grants, has_terminal: tty, ..PreparedCommand::bash(&command, cwd, timeout) };
        prepared.request.whole_tree = background;
        Ok(prepared)
    }

    async fn run_to_end(&self, prepared: PreparedCommand, cancel: &CancellationToken) -> ToolResult {
        let next = &self.0.scope.cwd;
        let leaves = line::leaves(&prepared.shown, next);
        let mut result = self.0.run(prepared, cancel).await;
        if leaves {
            let note = format!("A cd does not last: the next command starts in {next:?}.");
            outcome::add_note(&mut result.text, &note);
        }
        result
    }
}

pub(super) fn check_command(scope: &Scope, command: &str) -> Result<(), Fault> {
    let invalid = |message: String, hint: &str| Err(Fault::new(Code::INVALID_INPUT, message).hint(hint));
    if command.trim().is_empty() {
        return invalid("The command is empty".into(), "Give the shell command to run.");
    }
    if command.len() > LONGEST_COMMAND {
        let message = format!("The command has {} bytes, and the limit is {LONGEST_COMMAND}", command.len());
        return invalid(message, "Put long text in a file first.");
    }
    if command.contains('\0') {
        return invalid("The command holds a NUL character".into(), "Use an escape, as in printf '\\0'.");
    }
    if let Some(mask) = scope.secrets.masks_in(command).next() {
        let message = format!("The command holds {mask}, which stands for a secret and is not its value");
        return Err(Fault::new(Code::PERMISSION_DENIED, message)
            .hint("Leave the secret where it is, and let the program read it from there."));
    }
    denied::check_command(&scope.denied_commands, command)
}

fn folder(scope: &Scope, given: &str) -> Result<PathBuf, Fault> {
    let shown = text::line(given, 200);
    let path = scope.cwd.join(given).canonicalize().ok().filter(|path| path.is_dir()).ok_or_else(|| {
        Fault::new(Code::INVALID_INPUT, format!("cwd `{shown}` is not a folder"))
            .hint(format!("Relative paths start at {}.", scope.cwd.display()))
    })?;
    let is_open = |folder: &PathBuf| {
        path.starts_with(folder)
            && !scope.private.iter().any(|private| private.starts_with(folder) && path.starts_with(private))
    };
    if scope.folders().any(is_open) {
        return Ok(path);
    }
    Err(Fault::new(Code::PERMISSION_DENIED, format!("cwd `{shown}` is outside the project"))
        .hint(format!("Work in {}, or ask the user for --add-dir.", scope.root.display())))
}

#[async_trait]
impl Tool for Bash {
    fn spec(&self) -> ToolSpec {
        self.0.offering_grants(BASH.spec(false))
    }

    fn needs(&self) -> Option<Grant> {
        Some(Grant::Command)
    }

    fn runs_in_sandbox(&self) -> bool {
        true
    }

    async fn prepare(&self, input: &Object) -> Result<Proposal, ToolResult> {
        Ok(self.0.propose(self.decide(input).await?))
    }

    async fn run(&self, input: &Object, context: &CallContext) -> ToolResult {
        match self.decide(input).await {
            Ok(prepared) if prepared.request.whole_tree => self.0.start_job(prepared, &context.cancel).await,
            Ok(prepared) => self.run_to_end(prepared, &context.cancel).await,
            Err(fault) => fault.into(),
        }
    }
}

/// `Bash` for a command that the user typed. They watch it, so it has no time limit to speak of.
pub struct UserCommand(pub Bash);

#[async_trait]
impl Tool for UserCommand {
    fn spec(&self) -> ToolSpec {
        self.0.spec()
    }

    fn runs_in_sandbox(&self) -> bool {
        true
    }

    async fn prepare(&self, input: &Object) -> Result<Proposal, ToolResult> {
        self.0.prepare(input).await
    }

    async fn run(&self, input: &Object, context: &CallContext) -> ToolResult {
        let Self(bash @ Bash(commands)) = self;
        let grants = commands.scope.for_typed_commands();
        match bash.decide(input).await {
            Ok(prepared) => {
                let typed = PreparedCommand { timeout: LONGEST_TIMEOUT, grants, is_typed: true, ..prepared };
                bash.run_to_end(typed, &context.cancel).await
            }
            Err(fault) => fault.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::{test_commands, test_scope, test_settings};
    use super::*;

    #[tokio::test]
    async fn calls_are_decided_before_anything_starts() {
        let root = tempfile::tempdir().unwrap();
        let mut scope = test_scope(root.path());
        scope.private.push(scope.root.join("state"));
        ["sub", "state"].iter().for_each(|name| std::fs::create_dir(root.path().join(name)).unwrap());
        std::os::unix::fs::symlink("/", root.path().join("out")).unwrap();
        let bash = Bash(test_commands(scope, test_settings()).unwrap());
        for (input, wanted) in [
            (json!({"command": "ls", "cwd": "sub", "background": null, "description": "List"}), "ok"),
            (json!({"command": "ls", "timeout_ms": 1e300}), "ok"),
            (json!({"command": "ls", "timeout_ms": u64::MAX}), "ok"),
            (json!({"command": "ls", "timeout_ms": -5}), "invalid_input"),
            (json!({"command": "ls", "timeout_ms": "soon"}), "invalid_input"),
            (json!({"command": "ls", "timeout": 5}), "invalid_input"),
            (json!({"command": ["ls"]}), "invalid_input"),
            (json!({"command": " \n"}), "invalid_input"),
            (json!({"command": "a\0b"}), "invalid_input"),
            (json!({"command": "x".repeat(LONGEST_COMMAND + 1)}), "invalid_input"),
            (json!({"command": "ls", "cwd": "absent"}), "invalid_input"),
            (json!({"command": "ls", "cwd": ".."}), "permission_denied"),
            (json!({"command": "ls", "cwd": "out"}), "permission_denied"),
            (json!({"command": "ls", "cwd": "state"}), "permission_denied"),
            (json!({"command": "echo [masked:MODEL] > .env"}), "permission_denied"),
            (json!({"command": "make && git push"}), "permission_denied"),
        ] {
            let fault = bash.prepare(input.as_object().unwrap()).await.err().and_then(|result| result.error);
            assert_eq!(fault.as_ref().map_or("ok", |fault| fault.code.as_str()), wanted, "{input}");
        }
    }

    #[test]
    fn the_specs_are_small() {
        let commands = test_commands(test_scope(".".as_ref()), test_settings()).unwrap();
        let specs: Vec<_> = commands.tools().iter().map(|tool| tool.spec()).collect();
        let size = serde_json::to_string(&specs).unwrap().len();
        assert!(size < 1600, "{size} bytes");
    }
}
