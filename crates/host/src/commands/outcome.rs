//! How a command ended, as a result for the model and for programs.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;
use tenon_sandbox::{Error, Exit, Finished, Running, Sandbox, Stream};
use tenon_types::{CancellationToken, Code, Fault, ToolResult, text};

use super::capture::Output;
use super::{Commands, PreparedCommand, hints, stand_ins};

const COMMAND_TIMED_OUT: Code = Code::new("command_timed_out");
const SPAWN_FAILED: Code = Code::new("spawn_failed");

pub enum CommandEnding {
    Ran { finished: Finished, timed_out: bool },
    Broken(Error),
}

impl CommandEnding {
    pub async fn of(
        running: Running,
        timeout: Duration,
        cancel: &CancellationToken,
        output: impl FnMut(Stream, &[u8]),
    ) -> Self {
        let mut timed_out = false;
        let stop = async { timed_out = tokio::time::timeout(timeout, cancel.cancelled()).await.is_err() };
        match running.wait(stop, output).await {
            Ok(finished) => Self::Ran { finished, timed_out },
            Err(error) => Self::Broken(error),
        }
    }

    /// Ends the sandbox that the command had to itself, with whatever it left behind.
    pub async fn closing(mut self, own: Option<&Sandbox>) -> Self {
        if let Some(sandbox) = own {
            let restored = sandbox.close().await;
            if let Self::Ran { finished, .. } = &mut self {
                finished.restored.extend(restored);
            }
        }
        self
    }

    pub fn exit(&self) -> Option<Exit> {
        match self {
            Self::Ran { finished, .. } => Some(finished.exit),
            Self::Broken(_) => None,
        }
    }

    pub fn restored(&self) -> &[PathBuf] {
        match self {
            Self::Ran { finished, .. } => &finished.restored,
            Self::Broken(_) => &[],
        }
    }

    fn fault(&self, prepared: &PreparedCommand) -> Option<Fault> {
        Some(match self {
            Self::Ran { finished, timed_out } => match finished.exit {
                Exit::Code(0) => return None,
                Exit::Code(code) => Fault::new(Code::COMMAND_FAILED, format!("Exit code {code}")),
                Exit::Signal(signal) => {
                    Fault::new(Code::COMMAND_FAILED, format!("Killed by signal {signal}"))
                }
                Exit::Stopped if *timed_out => {
                    let message =
                        format!("Timed out after {} ms, and was killed", prepared.timeout.as_millis());
                    Fault::new(COMMAND_TIMED_OUT, message).hint(prepared.timeout_hint)
                }
                Exit::Stopped => Fault::new(Code::TOOL_CANCELLED, "Cancelled while it ran, and was killed")
                    .hint("It may have done part of its work."),
            },
            Self::Broken(error @ Error::Lost) => Fault::new(Code::UNKNOWN_OUTCOME, error.to_string()).hint(
                "Its outcome is unknown: check what it did before running it again. Background processes \
                 and temporary files are gone; the next command gets a new sandbox.",
            ),
            Self::Broken(error) => Fault::new(SPAWN_FAILED, error.to_string()).or_shortage(),
        })
    }
}

pub struct CommandOutcome<'a> {
    pub prepared: &'a PreparedCommand,
    /// `None` for a job that is still running.
    pub ending: Option<&'a CommandEnding>,
    pub output: Output,
}

impl CommandOutcome<'_> {
    pub async fn into_result(self, commands: &Commands, sandbox: Option<&Sandbox>) -> ToolResult {
        let Self { prepared, ending, output } = self;
        let error = ending.and_then(|ending| ending.fault(prepared));
        if let (Some(CommandEnding::Broken(Error::Spawn(_))), Some(fault)) = (ending, &error) {
            return not_started(prepared, fault.clone());
        }
        let scope = &commands.scope;
        let exit = ending.and_then(CommandEnding::exit);
        let hint = hints::explain(scope, sandbox, prepared, &output, exit).await;
        let withheld = hints::withheld(commands, prepared, &output, exit);
        let failed = error.is_some() || hints::may_have_failed(prepared, exit);
        let on_secrets = sandbox.and_then(|it| stand_ins::explain(scope, it, prepared, &output, failed));
        let missing_grant = on_secrets.iter().chain(&hint).find_map(|hint| hint.grant);
        let mut text = output.text();
        let hints = on_secrets.into_iter().chain(hint).map(|hint| hint.text);
        for note in hints.chain(withheld).chain(ending.and_then(|ending| restored_note(ending.restored()))) {
            add_note(&mut text, &format!("Sandbox: {note}"));
        }
        let mut fields = json!({
            "command": prepared.shown,
            "cwd": prepared.request.cwd.to_string_lossy(),
            "stdout": output.stdout,
            "stderr": output.stderr,
        });
        match (exit, &error) {
            (_, Some(fault)) if fault.code == COMMAND_TIMED_OUT => {
                fields["timeout_ms"] = json!(prepared.timeout.as_millis());
            }
            (Some(Exit::Code(0)), _) => fields["exit_code"] = json!(0),
            (exit, _) => {
                fields["exit_code"] =
                    if let Some(Exit::Code(code)) = exit { json!(code) } else { json!(null) };
                fields["signal"] =
                    if let Some(Exit::Signal(signal)) = exit { json!(signal) } else { json!(null) };
            }
        }
        ToolResult { text, error, missing_grant, ..ToolResult::default() }.with_output(fields)
    }
}

/// Appends it in brackets, on a line of its own.
pub fn add_note(text: &mut String, note: &str) {
    let separator = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    *text += &format!("{separator}[{note}]");
}

pub fn not_started(prepared: &PreparedCommand, fault: Fault) -> ToolResult {
    ToolResult::from(Fault { code: SPAWN_FAILED, ..fault })
        .with_output(json!({"command": prepared.shown, "cwd": prepared.request.cwd.to_string_lossy()}))
}

pub fn restored_note(restored: &[PathBuf]) -> Option<String> {
    let paths: Vec<_> = restored.iter().map(|path| path.to_string_lossy()).collect();
    (!paths.is_empty()).then(|| {
        format!(
            "Commands may not change Git's hooks or configuration, so Tenon restored {}. What it took out is \
             in the Git folder as *.rejected.",
            text::line(&text::plain(&paths.join(", ")), 300)
        )
    })
}
