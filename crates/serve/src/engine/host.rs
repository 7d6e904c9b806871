//! The host at the other end of the wire, as the engine's [`Host`].

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tenon_types::{
    Call, CancellationToken, Code, Fault, FileIntent, FileState, Host, Intent, Materials, Object, Secrets,
    ToolResult, ToolSpec, async_trait, text,
};
use tenon_wire::transcript::call_to_wire;
use tenon_wire::{LINE_LIMIT, Refusal, SendError, results};

use super::reporter::{TurnReporter, exception};

const RESULT_TOO_LARGE: Code = Code::new("result_too_large");
/// A result goes back to the host in an event, which must fit a line too.
const LARGEST_RESULT: usize = LINE_LIMIT - 2048;
const USUAL_BATCH: usize = 4;
const LARGEST_BATCH: usize = 64;
/// How long a tool request is still awaited in a cancelled turn. A response that was lost must not keep
/// the session busy for good.
const CANCEL_PATIENCE: Duration = Duration::from_secs(15);

/// How a host takes the calls of one wave.
#[derive(Clone, Copy)]
pub struct Batching {
    in_one_request: bool,
    cap: usize,
}

impl Batching {
    pub fn of(capabilities: &Object) -> Self {
        let cap = capabilities.get("execute_tools_max_batch_size").and_then(Value::as_f64);
        let cap = cap.filter(|cap| *cap >= 1.0 && cap.fract() == 0.0);
        Self {
            in_one_request: capabilities.get("execute_tools") == Some(&Value::Bool(true)),
            cap: cap.map_or(USUAL_BATCH, |cap| (cap as usize).min(LARGEST_BATCH)),
        }
    }
}

pub struct RemoteHost {
    pub reporter: Arc<TurnReporter>,
    pub tools: Arc<[ToolSpec]>,
    pub batching: Batching,
    pub secrets: Arc<Secrets>,
}

impl RemoteHost {
    /// One result for each call. If the host gives none, the turn is broken off.
    async fn execute(&self, calls: &[&Call], cancel: &CancellationToken) -> Vec<ToolResult> {
        let given_up = async {
            cancel.cancelled().await;
            tokio::time::sleep(CANCEL_PATIENCE).await;
        };
        let answers = tokio::select! {
            answers = self.request(calls) => answers,
            () = given_up => Err(SendError::TimedOut),
        };
        let answers = match answers {
            Err(SendError::Refused(Refusal { code: Refusal::UNSENDABLE, message })) => {
                Ok(vec![too_large(&text::line(&message, 200), calls.len()); calls.len()])
            }
            answers => answers,
        };
        let results = answers.and_then(|mut answers| {
            for answer in answers.iter_mut().filter(|answer| answer.to_string().len() > LARGEST_RESULT) {
                *answer = too_large("it does not fit in 1 MiB", 1);
            }
            let results: Option<Vec<_>> = answers.iter().map(|answer| self.take(answer)).collect();
            let results =
                results.filter(|results| results.len() == calls.len()).ok_or(SendError::Malformed)?;
            calls.iter().zip(answers).for_each(|(call, answer)| self.reporter.answered(&call.id, answer));
            Ok(results)
        });
        results.unwrap_or_else(|error| {
            let message = format!("A tool request failed: {error}");
            self.reporter.break_off(exception(&message));
            vec![Fault::new(Code::UNKNOWN_OUTCOME, message).into(); calls.len()]
        })
    }

    async fn request(&self, calls: &[&Call]) -> Result<Vec<Value>, SendError> {
        if let [call] = calls {
            return Ok(vec![self.reporter.request("execute_tool", call_to_wire(call)).await?]);
        }
        let calls: Value = calls.iter().map(|call| call_to_wire(call)).collect();
        match self.reporter.request("execute_tools", json!({"tool_calls": calls})).await?["results"].take() {
            Value::Array(answers) => Ok(answers),
            _ => Err(SendError::Malformed),
        }
    }

    fn take(&self, answer: &Value) -> Option<ToolResult> {
        let mut masked = answer.as_object()?.clone();
        self.secrets.mask_object(&mut masked);
        results::from_wire(&masked.into()).map(results::capped)
    }
}

/// What stands for a result that no line can carry, in a response to this many calls.
fn too_large(cause: &str, calls: usize) -> Value {
    let message = format!("The call may have run, but its result cannot be delivered: {cause}");
    let hint =
        if calls > 1 { "Make one call at a time, or ask for less." } else { "Ask for a smaller part." };
    results::to_wire(&Fault::new(RESULT_TOO_LARGE, message).hint(hint).into())
}

#[async_trait]
impl Host for RemoteHost {
    fn tools(&self) -> Arc<[ToolSpec]> {
        Arc::clone(&self.tools)
    }

    fn only_reads(&self, call: &Call) -> bool {
        let has_path =
            call.input.get("path").and_then(Value::as_str).is_some_and(|path| !path.trim().is_empty());
        has_path && self.tools.iter().any(|tool| tool.read_only && tool.name == call.name)
    }

    fn widest_wave(&self) -> usize {
        self.batching.cap
    }

    /// The other host decides and records, so no call has an intent here.
    async fn prepare(&self, call: &Call) -> Result<Intent, ToolResult> {
        if self.tools.iter().any(|tool| tool.name == call.name) {
            return Ok(Intent::Read);
        }
        let names: Vec<_> = self.tools.iter().map(|tool| tool.name.as_str()).collect();
        let fault =
            Fault::new(Code::UNKNOWN_TOOL, format!("There is no tool {:?}", text::line(&call.name, 80)));
        Err(fault.hint(format!("The tools are: {}.", text::line(&names.join(", "), 4096))).into())
    }

    async fn run(&self, call: &Call, _: &Intent, cancel: &CancellationToken) -> ToolResult {
        self.execute(&[call], cancel).await.pop().unwrap_or_default()
    }

    async fn run_wave(&self, calls: &[&Call], cancel: &CancellationToken) -> Vec<ToolResult> {
        let size = if self.batching.in_one_request { self.batching.cap } else { 1 };
        join_all(calls.chunks(size).map(|calls| self.execute(calls, cancel))).await.concat()
    }

    async fn check(&self, _: &str, _: &CancellationToken) -> ToolResult {
        Fault::new(Code::UNKNOWN_TOOL, "The protocol has no checks").into()
    }

    async fn settle(&self, _: &FileIntent) -> ToolResult {
        Fault::new(Code::UNKNOWN_OUTCOME, "Only the host knows what happened to the file").into()
    }

    fn remember(&self, _: &[FileState], _: &[&str]) {}

    async fn materials(&self) -> Result<Materials, Fault> {
        Ok(Materials::default())
    }

    async fn finish_turn(&self) -> Vec<PathBuf> {
        Vec::new()
    }
}
