//! The one tool path: validate, decide, record, run, record.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures_util::future::{join_all, select};
use tenon_types::{
    Call, CallId, CancellationToken, Code, Event, Fault, Host, Intent, Progress, Stop, ToolResult,
    WavePosition,
};

use crate::turn::{Engine, Halt, LiveTurn, ms_since};
use crate::{OnToolFailure, WaveRules, injection};

/// Calls of one reply that are run.
const MOST_CALLS: usize = 128;
/// Between two pieces of a command's live output.
const OUTPUT_PAUSE: Duration = Duration::from_millis(33);

impl Engine {
    /// Gives every call a result, in call order, however the turn ends.
    pub(crate) async fn run_calls(
        &mut self,
        turn: &mut LiveTurn<'_>,
        calls: &[Call],
        stop: Stop,
    ) -> Result<(), Halt> {
        if calls.is_empty() {
            return Ok(());
        }
        let started = Instant::now();
        let cancel = turn.cancel;
        let tools = self.host.tools();
        let WaveRules { widest, admits } = self.settings.waves;
        let reads =
            |call: &Call| admits(call) && tools.iter().any(|tool| tool.read_only && tool.name == call.name);
        let has_subagents = self.has_subagents();
        let delegates = |call: &Call| has_subagents && call.name == Call::AGENT;
        let runs = calls.chunk_by(|a, b| (reads(a) && reads(b)) || (delegates(a) && delegates(b)));
        let waves: Vec<_> = runs.flat_map(|run| run.chunks(widest)).collect();
        self.log.notifier.tell(|| {
            let slots = waves.iter().enumerate().flat_map(|(wave, calls)| {
                calls.iter().map(move |call| WavePosition {
                    wave,
                    wave_size: calls.len(),
                    read_only: reads(call),
                })
            });
            Progress::Scheduled(slots.collect())
        });
        let mut done = 0;
        let mut failure = None;
        for wave in waves {
            let results = match (obstacle(turn, stop, done), wave) {
                _ if cancel.is_cancelled() => vec![ToolResult::from(cancelled()); wave.len()],
                (Some(fault), _) => vec![ToolResult::from(fault); wave.len()],
                (None, [call, ..]) if delegates(call) => self.run_subagents(turn, wave).await?,
                (None, [call]) if !reads(call) => vec![self.run_effect(call, cancel).await?],
                (None, _) => self.run_reads(wave, cancel).await,
            };
            for (call, mut result) in wave.iter().zip(results) {
                done += 1;
                if turn.repetition.is_repeating(call, &result, done == calls.len()) {
                    result.text.push_str(crate::repetition::WARNING);
                }
                if let Some(usage) = &result.usage {
                    turn.spent.add(usage.uncached_tokens().unwrap_or(0), usage.cost);
                }
                turn.seen.tool_calls += 1;
                turn.seen.missing_grants.extend(result.missing_grant);
                turn.seen.suspected_injections += u32::from(injection::mark_result(&mut result));
                failure = failure.or_else(|| result.error.clone());
                self.log.note(Event::CallFinished { call_id: call.id.clone(), result });
            }
        }
        turn.seen.tool_ms += ms_since(started);
        turn.go_on()?;
        let failure = failure.filter(|_| self.settings.on_tool_failure == OnToolFailure::EndTurn);
        failure.or_else(|| turn.repetition.stuck()).map_or(Ok(()), |fault| Err(fault.into()))
    }

    async fn run_effect(&mut self, call: &Call, cancel: &CancellationToken) -> Result<ToolResult, Fault> {
        let _alone = self.wait_for_siblings().await;
        self.log.notifier.tell(|| Progress::CallBegan(call.id.clone()));
        let prepared = cancel.run_until_cancelled(prepare(&*self.host, call));
        let intent = match self.log.during(prepared).await {
            Some(Err(refusal)) => return Ok(refusal),
            Some(Ok(intent)) if !cancel.is_cancelled() => intent,
            _ => return Ok(cancelled().into()),
        };
        if intent != Intent::Read {
            self.log.note(Event::CallStarted { call_id: call.id.clone(), intent: intent.clone() });
        }
        self.log.commit().await?;
        Ok(self.showing_output(&call.id, self.host.run(call, &intent, cancel)).await)
    }

    /// Passes on what a call prints while it runs, if the observer wants that.
    async fn showing_output(&self, id: &CallId, run: impl Future<Output = ToolResult>) -> ToolResult {
        let output = |text| Progress::Output { call_id: id.clone(), text };
        if !self.log.notifier.wants(&output(String::new())) {
            return run.await;
        }
        let show = async {
            loop {
                let text = self.host.output().await;
                self.log.notifier.tell(|| output(text));
                tokio::time::sleep(OUTPUT_PAUSE).await;
            }
        };
        select(pin!(show), pin!(run)).await.factor_first().0
    }

    async fn run_reads(&mut self, calls: &[Call], cancel: &CancellationToken) -> Vec<ToolResult> {
        calls.iter().for_each(|call| self.log.notifier.tell(|| Progress::CallBegan(call.id.clone())));
        let host = &*self.host;
        let reads = async {
            let prepared = join_all(calls.iter().map(|call| prepare(host, call))).await;
            let runs = calls.iter().zip(prepared).map(|(call, intent)| async move {
                match intent {
                    Ok(Intent::Read) => host.run(call, &Intent::Read, cancel).await,
                    Ok(_) => {
                        Fault::new(Code::TOOL_EXCEPTION, "A read-only tool asked to have an effect").into()
                    }
                    Err(refusal) => refusal,
                }
            });
            join_all(runs).await
        };
        self.log.during(reads).await
    }
}

pub(crate) async fn prepare(host: &dyn Host, call: &Call) -> Result<Intent, ToolResult> {
    match &call.flaw {
        None => host.prepare(call).await,
        Some(flaw) => {
            Err(Fault::new(Code::INVALID_INPUT, format!("The arguments could not be read: {flaw}"))
                .hint("Call the tool again with one valid JSON object.")
                .into())
        }
    }
}

/// Why the call at this position of its reply must not run.
fn obstacle(turn: &LiveTurn<'_>, stop: Stop, position: usize) -> Option<Fault> {
    let not_run =
        |why: &str, hint: &str| Some(Fault::new(Code::INVALID_INPUT, format!("Not run: {why}")).hint(hint));
    match stop {
        Stop::Length => not_run(
            "the reply reached the output limit, so its calls may be incomplete",
            "Send smaller calls, such as a large file in several parts.",
        ),
        Stop::Refused | Stop::Cancelled => not_run("the reply was stopped before its end", "Call it again."),
        Stop::Complete if position >= MOST_CALLS => {
            not_run(&format!("a reply may make {MOST_CALLS} calls"), "Call it again in your next reply.")
        }
        Stop::Complete => turn.repetition.stuck(),
    }
}

fn cancelled() -> Fault {
    Fault::new(Code::TOOL_CANCELLED, "Not run: the user cancelled the turn")
}
