//! Running a case's check, and telling a failure from a check that could not judge.

use std::pin::pin;

use tenon_host::SessionHost;
use tenon_types::{CancellationToken, Code, Fault, Host, Place, ToolResult, text};

use super::suite::Case;
use super::{Evaluation, Exclusion, invalid};

const MISSING_TOOL: Code = Code::new("missing_tool");

pub(super) enum Checked {
    Passed,
    Failed(Box<ToolResult>),
    TimedOut,
}

impl Evaluation {
    /// Runs a command in a new sandbox, which holds nothing of the model's but the copy. An error means
    /// that it did not run to its end, by no fault of its own.
    pub(super) async fn check(
        &self,
        case: &Case,
        command: &str,
        place: &Place,
        cancel: &CancellationToken,
    ) -> Result<Checked, Fault> {
        let first = self.eval_models.first();
        let (_, host) = first.config.host(Some(&first.chain), place, &self.authority)?;
        let stop = cancel.child_token();
        let mut running = pin!(host.check(command, &stop));
        let ended = tokio::time::timeout(case.check_timeout, &mut running).await;
        if ended.is_err() {
            stop.cancel();
            running.await;
        }
        host.close().await;
        let Ok(result) = ended else { return Ok(Checked::TimedOut) };
        match &result.error {
            None => Ok(Checked::Passed),
            Some(fault) if fault.code == Code::COMMAND_FAILED => Ok(Checked::Failed(result.into())),
            Some(fault) => Err(fault.clone()),
        }
    }

    /// Makes sure that the check fails on an untouched copy, and not for want of a tool or a grant.
    pub(super) async fn fails_untouched(
        &self,
        case: &Case,
        place: &Place,
        cancel: &CancellationToken,
    ) -> Result<(), (Exclusion, Fault)> {
        let run = async |command| {
            self.check(case, command, place, cancel).await.map_err(|fault| (Exclusion::Error, fault))
        };
        let skip = |code, message: String, hint: &str| {
            Err((Exclusion::Skipped, Fault::new(code, text::line(&message, 400)).hint(hint)))
        };
        if let Some(command) = &case.requires {
            let said = match run(command).await? {
                Checked::Passed => None,
                Checked::Failed(result) if !result.text.trim().is_empty() => Some(result.text),
                Checked::Failed(_) => Some("it fails".into()),
                Checked::TimedOut => Some("it does not end".into()),
            };
            if let Some(said) = said {
                let hint = "Install what it needs, or list that under `sandbox.read`.";
                return skip(MISSING_TOOL, format!("It requires `{command}`: {said}"), hint);
            }
        }
        let result = match run(&case.check).await? {
            Checked::Failed(result) => result,
            Checked::Passed => {
                let fault = invalid("Its check passes on the untouched project");
                return Err((
                    Exclusion::Invalid,
                    fault.hint("Give it a check that fails until the job is done."),
                ));
            }
            Checked::TimedOut => {
                let fault = invalid(format!("On the untouched project: {}", timed_out(case)));
                let hint = "Raise `checkTimeoutMs`; if a hang is the bug, put `timeout` in the check.";
                return Err((Exclusion::Invalid, fault.hint(hint)));
            }
        };
        if result.missing_grant == Some(tenon_types::Grant::Network) {
            return skip(
                Code::new("missing_grant"),
                "Its check needs the network".into(),
                "Pass --allow-network.",
            );
        }
        let complaint = result.text.lines().find(|line| says_not_found(line));
        let is_127 =
            result.output.as_ref().and_then(|fields| fields.get("exit_code")).is_some_and(|code| code == 127);
        if case.requires.is_none() && (is_127 || complaint.is_some()) {
            let message = format!("Its check lacks a program: {}", complaint.unwrap_or(&result.text));
            let hint = "Install it; if it is the model's to write, give the case a `requires` that passes.";
            return skip(MISSING_TOOL, message, hint);
        }
        Ok(())
    }
}

/// Whether it is Bash's, Dash's or Make's line for a program that is missing.
fn says_not_found(line: &str) -> bool {
    match line.split(": ").collect::<Vec<_>>()[..] {
        [.., "command not found"] => true,
        [_, number, _, "not found"] => number.parse::<u32>().is_ok(),
        _ => line.starts_with("make") && line.ends_with("] Error 127"),
    }
}

pub(super) fn timed_out(case: &Case) -> String {
    format!("The check did not end within {} ms", case.check_timeout.as_millis())
}
