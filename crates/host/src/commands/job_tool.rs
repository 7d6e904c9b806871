//! The `Job` tool.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;
use tenon_types::{
    Action, CallContext, CancellationToken, Code, Fault, Grant, Intent, Object, Proposal, ToolResult,
    ToolSpec, async_trait,
};

use super::jobs::BackgroundJob;
use super::keyboard::{Keyboard, LONGEST_LINE, USUAL_WAIT};
use super::{Commands, DEFAULT_TIMEOUT, bash, denied, outcome, timeout};
use crate::definition::ArgumentKind::{Id, Milliseconds, OneOf, Text};
use crate::definition::ToolDefinition;
use crate::tool::{Tool, parse};

const JOB: ToolDefinition = ToolDefinition {
    name: "Job",
    description: "Get a background job's state and new output. read returns at once; wait returns when it ends or \
                  after timeout_ms (default 120000); stop kills it. Jobs end with the session.",
    arguments: &[
        ("id", Id, ""),
        ("action", OneOf(&["read", "wait", "stop"]), ""),
        ("input", Text, "Keys for a tty job, with \\n for Enter. Returns its answer"),
        ("timeout_ms", Milliseconds, ""),
    ],
};

pub struct JobTool(pub Arc<Commands>);

#[derive(Deserialize)]
struct JobInput {
    id: u64,
    #[serde(default)]
    action: JobAction,
    input: Option<String>,
    timeout_ms: Option<f64>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum JobAction {
    #[default]
    Read,
    Wait,
    Stop,
}

impl JobInput {
    fn typed(&self) -> Option<&str> {
        self.input.as_deref().filter(|typed| !typed.is_empty())
    }
}

impl JobTool {
    fn find(&self, input: &Object) -> Result<(JobInput, Arc<BackgroundJob>), Fault> {
        JOB.check(input, &self.0.scope.secrets)?;
        let input: JobInput = parse(input)?;
        let job = self.0.jobs.find(input.id)?;
        Ok((input, job))
    }

    /// The job may be a shell, so what no command may hold, no input may.
    fn keyboard_for<'a>(&self, job: &'a BackgroundJob, typed: &str) -> Result<&'a Keyboard, Fault> {
        let invalid = |message: &str, hint: &str| Fault::new(Code::INVALID_INPUT, message).hint(hint);
        let keyboard = job.keyboard.as_ref().ok_or_else(|| {
            invalid("The job has no terminal, so it takes no input", "Start it by Bash with tty.")
        })?;
        if job.ended.is_cancelled() {
            return Err(invalid("The job has ended, so nothing was typed", "Read its last output."));
        }
        let lines = keyboard.lines_with(typed);
        if lines.split('\n').any(|line| line.len() > LONGEST_LINE) {
            let message = format!("A terminal takes {LONGEST_LINE} bytes on one line");
            return Err(invalid(&message, "Put long text in a file."));
        }
        // The job may have taken the earlier keys one by one.
        let alone = typed.replace('\r', "\n");
        for lines in [&lines, &alone].into_iter().filter(|lines| !lines.trim().is_empty()) {
            bash::check_command(&self.0.scope, lines)?;
            denied::check_revisions(&self.0.scope, &job.prepared.request.cwd, lines)?;
        }
        Ok(keyboard)
    }

    async fn act(&self, input: &Object, cancel: &CancellationToken) -> Result<ToolResult, Fault> {
        let (input, job) = self.find(input)?;
        let mut untyped = None;
        if let Some(typed) = input.typed() {
            untyped = self.keyboard_for(&job, typed)?.type_in(typed, cancel).await.err();
        }
        match (input.action, &job.keyboard) {
            (JobAction::Read, Some(keyboard)) if input.input.is_some() => {
                let longest = timeout(input.timeout_ms, USUAL_WAIT);
                cancel.run_until_cancelled(keyboard.await_prompt(&job.ended, longest)).await;
            }
            (JobAction::Read, _) if input.input.is_none() => {}
            // Empty input is how some models wait for a moment.
            (JobAction::Read | JobAction::Wait, _) => {
                let usual = if input.action == JobAction::Wait { DEFAULT_TIMEOUT } else { USUAL_WAIT };
                let ended = tokio::time::timeout(timeout(input.timeout_ms, usual), job.ended.cancelled());
                cancel.run_until_cancelled(ended).await;
            }
            (JobAction::Stop, _) => {
                job.stop.cancel();
                job.ended.cancelled().await;
            }
        }
        let is_running = !job.ended.is_cancelled();
        let mut result = self.0.report_on(input.id, &job).await;
        if is_running && input.typed().is_some_and(|typed| !typed.ends_with(char::is_control)) {
            outcome::add_note(&mut result.text, "The input ends in no line break, so Enter was not pressed.");
        }
        if let Some(fields) = &mut result.output {
            // The engine takes no such call for a model that goes round in circles.
            fields.insert("waiting".into(), json!(is_running && input.typed().is_none()));
        }
        Ok(ToolResult { error: untyped.or(result.error), ..result })
    }
}

#[async_trait]
impl Tool for JobTool {
    fn spec(&self) -> ToolSpec {
        JOB.spec(false)
    }

    fn needs(&self) -> Option<Grant> {
        Some(Grant::Command)
    }

    fn runs_in_sandbox(&self) -> bool {
        true
    }

    /// A job does not outlive its session, so neither does reading or stopping it. Input can make it do all
    /// that a command with its grants could.
    async fn prepare(&self, input: &Object) -> Result<Proposal, ToolResult> {
        let (input, job) = self.find(input)?;
        let Some(typed) = input.typed() else { return Ok(Intent::Read.into()) };
        self.keyboard_for(&job, typed)?;
        let action = Action::Input { command: job.prepared.shown.clone(), input: typed.into() };
        Ok(Proposal { intent: Intent::Opaque, needs: job.prepared.grants.clone(), action: Some(action) })
    }

    async fn run(&self, input: &Object, context: &CallContext) -> ToolResult {
        self.act(input, &context.cancel).await.unwrap_or_else(Into::into)
    }
}
