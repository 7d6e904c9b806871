//! The host at the other end of the wire, as the engine's [`Host`].

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tenon_engine::WaveRules;
use tenon_types::{
    Call, CallId, CancellationToken, Code, Fault, FileIntent, FileState, Host, Intent, Materials, Object,
    Secrets, ToolResult, ToolSpec, TurnId, async_trait, lock, text,
};
use tenon_wire::transcript::call_to_wire;
use tenon_wire::{LINE_LIMIT, RpcError, SendError, results};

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

    /// By the protocol, a call without a path runs alone.
    pub fn waves(self) -> WaveRules {
        let admits = |call: &Call| {
            call.input.get("path").and_then(Value::as_str).is_some_and(|path| !path.trim().is_empty())
        };
        WaveRules { widest: self.cap, admits }
    }
}

pub struct RemoteHost {
    pub reporter: Arc<TurnReporter>,
    pub tools: Arc<[ToolSpec]>,
    pub batching: Batching,
    pub secrets: Arc<Secrets>,
    /// The calls of the next wave.
    pub prepared: Mutex<Vec<Call>>,
    pub results: tokio::sync::Mutex<HashMap<CallId, ToolResult>>,
}

impl RemoteHost {
    /// One result for each call. If the host gives none, the turn is broken off.
    async fn execute(&self, calls: &[Call], cancel: &CancellationToken) -> Vec<ToolResult> {
        let given_up = async {
            cancel.cancelled().await;
            tokio::time::sleep(CANCEL_PATIENCE).await;
        };
        let answers = tokio::select! {
            answers = self.request(calls) => answers,
            () = given_up => Err(SendError::TimedOut),
        };
        let answers = match answers {
            Err(SendError::Refused(RpcError { code: RpcError::UNSENDABLE, message })) => {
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

    async fn request(&self, calls: &[Call]) -> Result<Vec<Value>, SendError> {
        if let [call] = calls {
            return Ok(vec![self.reporter.request("execute_tool", call_to_wire(call)).await?]);
        }
        let calls: Value = calls.iter().map(call_to_wire).collect();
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

    fn normalise(&self, call: &mut Call) {
        tenon_host::normalise::for_other_host(call, &self.tools);
    }

    /// The other host decides and records, so no call has an intent here.
    async fn prepare(&self, call: &Call) -> Result<Intent, ToolResult> {
        if self.tools.iter().any(|tool| tool.name == call.name) {
            lock(&self.prepared).push(call.clone());
            return Ok(Intent::Read);
        }
        let names: Vec<_> = self.tools.iter().map(|tool| tool.name.as_str()).collect();
        let fault =
            Fault::new(Code::UNKNOWN_TOOL, format!("There is no tool {:?}", text::line(&call.name, 80)));
        Err(fault.hint(format!("The tools are: {}.", text::line(&names.join(", "), 4096))).into())
    }

    /// The first call to run sends all of its wave, and the others find their results.
    async fn run(&self, call: &Call, _: &Intent, cancel: &CancellationToken) -> ToolResult {
        let mut results = self.results.lock().await;
        let wave = std::mem::take(&mut *lock(&self.prepared));
        let size = if self.batching.in_one_request { self.batching.cap } else { 1 };
        let answers = join_all(wave.chunks(size).map(|calls| self.execute(calls, cancel))).await.concat();
        results.extend(wave.into_iter().map(|call| call.id).zip(answers));
        results
            .remove(&call.id)
            .unwrap_or_else(|| Fault::new(Code::TOOL_EXCEPTION, "It was not prepared").into())
    }

    /// A turn that was cancelled may have left a call prepared, which must never run.
    fn begin_turn(&self, _: &TurnId) {
        lock(&self.prepared).clear();
    }

    async fn check(&self, _: &str, _: &CancellationToken) -> ToolResult {
        Fault::new(Code::UNKNOWN_TOOL, "The protocol has no checks").into()
    }

    async fn settle(&self, _: &[FileIntent]) -> ToolResult {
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
