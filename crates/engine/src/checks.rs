//! The user's checks, which decide when a turn is done.

use std::time::Instant;

use tenon_types::{Code, Event, Fault, text};

use crate::turn::{CHANCES, Halt, LiveTurn, ms_since};
use crate::{Engine, injection};

impl Engine {
    /// Runs every check, so that the model learns of all failures at once.
    pub(crate) async fn run_checks(&mut self, turn: &mut LiveTurn<'_>) -> Result<Option<FailedChecks>, Halt> {
        let mut failed = Vec::new();
        for check in self.settings.checks.clone() {
            turn.go_on()?;
            let command = self.secrets.mask(&check).into_owned();
            self.log.note(Event::CheckStarted { command: command.clone() });
            self.log.commit().await?;
            let started = Instant::now();
            let result = self.host.check(&check, turn.cancel).await;
            turn.seen.check_ms += ms_since(started);
            turn.seen.missing_grants.extend(result.missing_grant);
            self.log.note(Event::CheckFinished { command: command.clone(), error: result.error.clone() });
            if result.error.is_some() {
                turn.go_on()?;
                let mut output = result.for_model().into_owned();
                turn.seen.suspected_injections += u32::from(injection::mark(&mut output));
                failed.push((command, output));
            }
        }
        Ok((!failed.is_empty()).then_some(FailedChecks(failed)))
    }
}

/// Each command, with what it printed.
pub(crate) struct FailedChecks(Vec<(String, String)>);

impl FailedChecks {
    pub fn report(&self) -> String {
        let share = text::RESULT_LIMIT / self.0.len();
        let mut report = String::from(
            "The user's checks decide when the work is done, and they do not pass yet. Fix the cause; do \
             not weaken the checks or their tests.",
        );
        for (command, output) in &self.0 {
            report += &format!("\n\n$ {command}\n{}", text::clip(output, share, "Run it to see the rest."));
        }
        report
    }

    pub fn fault(&self) -> Fault {
        let commands: Vec<_> = self.0.iter().map(|(command, _)| format!("`{command}`")).collect();
        Fault::new(
            Code::CHECK_FAILED,
            format!("{} still fails after {CHANCES} repairs", commands.join(" and ")),
        )
        .hint("Run it to see why, then give the agent a lead with --continue.")
    }
}
