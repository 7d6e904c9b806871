//! Background jobs.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use serde_json::json;
use tenon_sandbox::{Exit, Running, Sandbox};
use tenon_types::{CancellationToken, Code, Fault, ToolResult, text};

use super::capture::Capture;
use super::keyboard::{Keyboard, USUAL_WAIT};
use super::outcome::{self, CommandEnding, CommandOutcome};
use super::{Commands, PreparedCommand, lock};

const MOST_RUNNING: usize = 32;
/// Beyond this many, the oldest job that has ended is forgotten.
const MOST_KEPT: usize = 2 * MOST_RUNNING;

#[derive(Default)]
pub struct Jobs(Mutex<BTreeMap<u64, Arc<BackgroundJob>>>);

pub struct BackgroundJob {
    pub prepared: PreparedCommand,
    /// Weak, so that no job keeps the sandbox alive.
    sandbox: Weak<Sandbox>,
    capture: Mutex<Capture>,
    /// If it has a terminal.
    pub keyboard: Option<Keyboard>,
    pub stop: CancellationToken,
    ending: OnceLock<CommandEnding>,
    /// Signals that `ending` is set.
    pub ended: CancellationToken,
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

    pub fn find(&self, id: u64) -> Result<Arc<BackgroundJob>, Fault> {
        let jobs = lock(&self.0);
        jobs.get(&id).cloned().ok_or_else(|| {
            let known: Vec<_> = jobs.keys().map(u64::to_string).collect();
            let hint = if known.is_empty() {
                "None has been started since Tenon did. Start one by Bash with background.".into()
            } else {
                format!("The jobs are {}.", known.join(", "))
            };
            Fault::new(Code::INVALID_INPUT, format!("There is no job {id}")).hint(hint)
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
        let spawned = if prepared.has_terminal {
            let spawned = started.sandbox.spawn_on_terminal(&prepared.request).await;
            spawned.map(|(running, keys)| (running, Some(Keyboard::new(keys))))
        } else {
            started.sandbox.spawn(&prepared.request).await.map(|running| (running, None))
        };
        let (running, keyboard) = match spawned {
            Ok(spawned) => spawned,
            Err(error) => {
                return outcome::not_started(&prepared, started.abandon(super::unavailable(error)).await);
            }
        };
        let sandbox = Arc::downgrade(&started.sandbox);
        let is_apart = started.own().is_some();
        let capture = Mutex::new(self.capture(&prepared));
        let job = Arc::new(BackgroundJob {
            prepared,
            sandbox,
            capture,
            keyboard,
            stop: Default::default(),
            ending: Default::default(),
            ended: Default::default(),
        });
        let id = self.jobs.add(job.clone());
        tokio::spawn(Arc::clone(&job).follow(running, is_apart));
        let Some(keyboard) = &job.keyboard else {
            let PreparedCommand { shown, request, .. } = &job.prepared;
            return ToolResult::ok(format!(
                "Started job {id}. Use Job to read its output, wait for it or stop it."
            ))
            .with_output(json!({"command": shown, "cwd": request.cwd.to_string_lossy(), "id": id}));
        };
        cancel.run_until_cancelled(keyboard.await_prompt(&job.ended, USUAL_WAIT)).await;
        self.report_on(id, &job).await
    }

    /// A job's state, and its output since the last report.
    pub(super) async fn report_on(&self, id: u64, job: &BackgroundJob) -> ToolResult {
        let ending = job.ending.get();
        let output = lock(&job.capture).take(text::RESULT_LIMIT, ending.is_some());
        let sandbox = job.sandbox.upgrade();
        let outcome = CommandOutcome { prepared: &job.prepared, ending, output };
        let mut result = outcome.into_result(self, sandbox.as_deref()).await;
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
        result
    }
}

impl BackgroundJob {
    /// `is_apart` says whether its sandbox ends with it.
    async fn follow(self: Arc<Self>, running: Running, is_apart: bool) {
        let _ended = self.ended.drop_guard_ref();
        let keep = |stream, bytes: &[u8]| {
            lock(&self.capture).push(stream, bytes);
            self.keyboard.iter().for_each(|keyboard| keyboard.note_shown(bytes));
        };
        let ending = CommandEnding::of(running, self.prepared.timeout, &self.stop, keep).await;
        self.keyboard.iter().for_each(Keyboard::close);
        let own = self.sandbox.upgrade().filter(|_| is_apart);
        let _ = self.ending.set(ending.closing(own.as_deref()).await);
    }
}
