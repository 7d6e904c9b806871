//! Background jobs, and the `Job` tool.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use serde::Deserialize;
use serde_json::{Value, json};
use tenon_sandbox::{Exit, Sandbox};
use tenon_types::{
    CallContext, CancellationToken, Code, Fault, Grant, Intent, Object, Proposal, ToolResult, ToolSpec,
    async_trait, text,
};

use super::capture::Capture;
use super::outcome::{self, CommandEnding, CommandOutcome};
use super::{Commands, DEFAULT_TIMEOUT, PreparedCommand, lock, timeout};
use crate::tool::{Tool, parse};

const MOST_RUNNING: usize = 32;
/// Beyond this many, the oldest job that has ended is forgotten.
const MOST_KEPT: usize = 2 * MOST_RUNNING;

#[derive(Default)]
pub struct Jobs(Mutex<BTreeMap<u64, Arc<BackgroundJob>>>);

struct BackgroundJob {
    prepared: PreparedCommand,
    /// Weak, so that no job keeps the sandbox alive.
    sandbox: Weak<Sandbox>,
    capture: Mutex<Capture>,
    stop: CancellationToken,
    ending: OnceLock<CommandEnding>,
    /// Signals that `ending` is set.
    ended: CancellationToken,
}

impl Jobs {
    fn running(&self) -> Vec<Arc<BackgroundJob>> {
        lock(&self.0).values().filter(|job| job.ending.get().is_none()).cloned().collect()
    }

    fn add(&self, job: Arc<BackgroundJob>) -> u64 {
        let mut jobs = lock(&self.0);
        let id = jobs.last_key_value().map_or(1, |(last, _)| last + 1);
        if jobs.len() >= MOST_KEPT {
            jobs.extract_if(.., |_, job| job.ending.get().is_some()).next();
        }
        jobs.insert(id, job);
        id
    }

    fn find(&self, id: &Value) -> Result<(u64, Arc<BackgroundJob>), Fault> {
        let jobs = lock(&self.0);
        let number = id.as_u64().or_else(|| id.as_str()?.trim().parse().ok());
        number.and_then(|number| Some((number, jobs.get(&number)?.clone()))).ok_or_else(|| {
            let known: Vec<_> = jobs.keys().map(u64::to_string).collect();
            let hint = if known.is_empty() {
                "None has been started since Tenon did. Start one by Bash with background.".into()
            } else {
                format!("The jobs are {}.", known.join(", "))
            };
            Fault::new(Code::INVALID_INPUT, format!("There is no job {}", text::line(&id.to_string(), 40)))
                .hint(hint)
        })
    }

    /// Gives the Git files that had to be restored after them.
    pub async fn stop_all(&self) -> Vec<PathBuf> {
        let running = self.running();
        let mut restored = Vec::new();
        running.iter().for_each(|job| job.stop.cancel());
        for job in running {
            job.ended.cancelled().await;
            restored.extend(job.ending.get().into_iter().flat_map(CommandEnding::restored).cloned());
        }
        restored
    }
}

impl Commands {
    pub(super) async fn start_job(
        &self,
        mut prepared: PreparedCommand,
        cancel: &CancellationToken,
    ) -> ToolResult {
        if self.jobs.running().len() >= MOST_RUNNING {
            let message = format!("{MOST_RUNNING} jobs are running, which is the limit");
            let fault = Fault::new(Code::INVALID_INPUT, message).hint("Stop one with Job first.");
            return outcome::not_started(&prepared, fault);
        }
        let started = match self.sandbox(&mut prepared).await {
            Ok(started) if cancel.is_cancelled() => return started.abandon(super::cancelled()).await.into(),
            Ok(started) => started,
            Err(fault) => return outcome::not_started(&prepared, fault),
        };
        started.sandbox.watch_for_secrets().await;
        let running = match started.sandbox.spawn(&prepared.request).await {
            Ok(running) => running,
            Err(error) => {
                return outcome::not_started(&prepared, started.abandon(super::unavailable(error)).await);
            }
        };
        let sandbox = Arc::downgrade(&started.sandbox);
        let is_apart = started.own().is_some();
        let capture = Mutex::new(Capture::new(self.scope.secrets.clone()));
        let job = Arc::new(BackgroundJob {
            prepared,
            sandbox,
            capture,
            stop: Default::default(),
            ending: Default::default(),
            ended: Default::default(),
        });
        let id = self.jobs.add(job.clone());
        let result = ToolResult::ok(format!(
            "Started job {id}. Use Job to read its output, wait for it or stop it."
        ))
        .with_output(
            json!({"command": job.prepared.shown, "cwd": job.prepared.request.cwd.to_string_lossy(), "id": id}),
        );
        tokio::spawn(async move {
            let _ended = job.ended.drop_guard_ref();
            let keep = |stream, bytes: &[u8]| lock(&job.capture).push(stream, bytes);
            let ending = CommandEnding::of(running, job.prepared.timeout, &job.stop, keep).await;
            let own = job.sandbox.upgrade().filter(|_| is_apart);
            let _ = job.ending.set(ending.closing(own.as_deref()).await);
        });
        result
    }
}

pub struct JobTool(pub Arc<Commands>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct JobInput {
    id: Value,
    action: JobAction,
    timeout_ms: Option<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum JobAction {
    Read,
    Wait,
    Stop,
}

impl JobTool {
    async fn act(&self, input: &Object, cancel: &CancellationToken) -> Result<ToolResult, Fault> {
        let JobInput { id, action, timeout_ms } = parse(input)?;
        let (id, job) = self.0.jobs.find(&id)?;
        match action {
            JobAction::Read => {}
            JobAction::Wait => {
                let ended =
                    tokio::time::timeout(timeout(timeout_ms, DEFAULT_TIMEOUT)?, job.ended.cancelled());
                cancel.run_until_cancelled(ended).await;
            }
            JobAction::Stop => {
                job.stop.cancel();
                job.ended.cancelled().await;
            }
        }
        let ending = job.ending.get();
        let output = lock(&job.capture).take(text::RESULT_LIMIT, ending.is_some());
        let sandbox = job.sandbox.upgrade();
        let outcome = CommandOutcome { prepared: &job.prepared, ending, output };
        let mut result = outcome.into_result(&self.0, sandbox.as_deref()).await;
        let state = match ending.map(CommandEnding::exit) {
            None => "is still running",
            Some(Some(Exit::Code(0))) => "ended with exit code 0",
            Some(Some(Exit::Stopped)) if job.stop.is_cancelled() => {
                result.error = None;
                "was stopped"
            }
            Some(_) => "has ended",
        };
        let news = if result.text.is_empty() { "(no new output)" } else { &result.text };
        result.text = format!("Job {id} {state}.\n{news}");
        if let Some(fields) = &mut result.output {
            fields.extend([("id".into(), json!(id)), ("running".into(), json!(ending.is_none()))]);
        }
        Ok(result)
    }
}

#[async_trait]
impl Tool for JobTool {
    fn spec(&self) -> ToolSpec {
        ToolSpec {
            name: "Job".into(),
            description:
                "Get a background job's state and new output. read returns at once; wait returns when it \
                ends or after timeout_ms (default 120000); stop kills it. Jobs end with the session."
                    .into(),
            input_schema: json!({
                "type": "object",
                "properties": {
                    "id": {"type": "integer"},
                    "action": {"type": "string", "enum": ["read", "wait", "stop"]},
                    "timeout_ms": {"type": "integer"},
                },
                "required": ["id", "action"],
            }),
            read_only: false,
        }
    }

    fn needs(&self) -> Option<Grant> {
        Some(Grant::Command)
    }

    /// A job does not outlive its session, so neither does anything that is done to one.
    async fn prepare(&self, _: &Object) -> Result<Proposal, ToolResult> {
        Ok(Intent::Read.into())
    }

    async fn run(&self, input: &Object, context: &CallContext) -> ToolResult {
        self.act(input, &context.cancel).await.unwrap_or_else(Into::into)
    }
}
