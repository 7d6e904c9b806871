//! How a run ended, for scripts and for people.

use std::io;

use serde::Serialize;
use serde_json::value::RawValue;
use tenon_agent::Binding;
use tenon_engine::{Observations, Outcome};
use tenon_session::Summary;
use tenon_store::Receipt;
use tenon_types::{Code, Fault, Grant, Object, Status, TurnResult};

use super::progress::View;
use crate::exit::{Exit, Failure};
use crate::out::{self, Style};
use crate::signals::Signals;

/// The changed files that the summary names.
const MOST_FILES: usize = 20;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub(super) configuration: Object,
    binding: Binding,
    project_authority: ProjectAuthority,
    pub result: TurnResult,
    /// The answer that fitted `--output-schema`.
    #[serde(skip_serializing_if = "Option::is_none")]
    output: Option<Box<RawValue>>,
    #[serde(flatten)]
    saved: Saved,
    pub observations: Observations,
    #[serde(skip)]
    unwritten: Option<io::Error>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ProjectAuthority {
    memory_write: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
enum Saved {
    /// Read back from the store.
    Receipt(Receipt),
    /// Saving failed after this.
    LastConfirmedReceipt(Receipt),
}

impl Report {
    pub(super) fn new(
        configuration: Object,
        summary: Summary,
        outcome: Outcome,
        unwritten: Option<io::Error>,
    ) -> Self {
        let Outcome { mut result, observations, .. } = outcome;
        let saved = match summary.receipt_for(&mut result) {
            Some(receipt) => Saved::Receipt(receipt),
            None => Saved::LastConfirmedReceipt(summary.last_confirmed),
        };
        let binding = summary.binding;
        for path in &mut result.changed_files {
            if let Ok(inner) = path.strip_prefix(&binding.root) {
                *path = inner.into();
            }
        }
        let project_authority =
            ProjectAuthority { memory_write: binding.grants.contains(&Grant::MemoryWrite) };
        Self {
            configuration,
            binding,
            project_authority,
            result,
            output: None,
            saved,
            observations,
            unwritten,
        }
    }

    /// For a turn whose answer had to be JSON. That stays as it was written, so no number is rounded.
    pub(super) fn with_output(self) -> Self {
        let answer = Some(&self.result.text).filter(|_| self.result.status == Status::Completed);
        // In JSON, a line break is never inside a value.
        let line = answer.map(|answer| answer.split(['\r', '\n']).map(str::trim_ascii).collect());
        Self { output: line.and_then(|line| RawValue::from_string(line).ok()), ..self }
    }

    pub fn print(&self, view: View, signals: &Signals) -> Result<Exit, Failure> {
        match view {
            View::Steps => self.summarise(),
            View::Answer => {
                self.output.iter().try_for_each(out::json)?;
                self.summarise();
            }
            View::Json => out::json(self)?,
            View::Events => {}
        }
        let flags: Vec<_> = self.observations.missing_grants.iter().map(|grant| grant.flag()).collect();
        if !flags.is_empty() {
            out::warning(&format!(
                "Some calls were blocked. To allow them, run again with {}.",
                flags.join(" ")
            ));
        }
        if let Some(fault) = self.result.error.as_ref().filter(|_| view != View::Json) {
            out::error(fault);
        }
        if let Some(error) = &self.unwritten {
            out::error(&Fault::new(Code::IO_ERROR, format!("Stdout cannot be written: {error}")));
        }
        Ok(match self.result.status {
            Status::Completed if self.unwritten.is_some() => Exit::Failed,
            Status::Completed => Exit::Success,
            Status::Failed => Exit::Failed,
            Status::BudgetExhausted => Exit::OverBudget,
            Status::Cancelled => signals.exit(),
        })
    }

    fn summarise(&self) {
        let TurnResult { status, steps, changed_files, usage, error, .. } = &self.result;
        // A turn that failed at its first request has nothing to tell but its error.
        if error.is_some() && *steps <= 1 && self.observations.tool_calls == 0 && self.result.text.is_empty()
        {
            return;
        }
        let mut files: Vec<_> =
            changed_files.iter().take(MOST_FILES).map(|path| path.display().to_string()).collect();
        if changed_files.len() > MOST_FILES {
            files.push(format!("and {} more", changed_files.len() - MOST_FILES));
        }
        out::note(&[]);
        match files.is_empty() {
            true => out::note(&[(Style::Dim, "No files changed")]),
            false => out::note(&[(Style::Bold, "Changed "), (Style::Plain, &files.join(", "))]),
        }
        let verdict = match status {
            Status::Completed => (Style::Good, "Done"),
            Status::Failed => (Style::Bad, "Failed"),
            Status::Cancelled => (Style::Warning, "Cancelled"),
            Status::BudgetExhausted => (Style::Warning, "Stopped"),
        };
        let (Saved::Receipt(receipt) | Saved::LastConfirmedReceipt(receipt)) = &self.saved;
        let steps = out::count((*steps).into(), "step");
        let seconds = self.observations.duration_ms / 1000.0;
        let facts = format!(
            " after {steps} in {seconds:.1} s · {} · session {}",
            out::usage(usage),
            receipt.session_id
        );
        out::note(&[verdict, (Style::Dim, &facts)]);
    }
}
