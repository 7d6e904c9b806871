//! One step's request to the model, and the taking of its reply.

use std::collections::HashSet;
use std::time::Instant;

use tenon_types::{
    CallId, Category, Event, Fault, Message, ModelError, ModelProgress, ModelRequest, Progress, Reply,
    Secrets, Stop, StreamMask, ToolUse,
};

use crate::context::{self, BYTES_PER_TOKEN};
use crate::log::Notifier;
use crate::settings::{Spent, TurnBudget};
use crate::turn::{Engine, Halt, LiveTurn, Observations, ms_since};

/// How often one step is compacted after the provider refused its size.
const OVERFLOWS: u32 = 3;

impl Engine {
    /// Gets the next reply into the log. What it returns has masked text, and calls that are normalised but not masked.
    pub(crate) async fn ask(&mut self, turn: &mut LiveTurn<'_>) -> Result<Reply, Halt> {
        self.make_room(turn).await?;
        let earlier_steps = turn.spent.steps;
        let mut overflows = 0;
        turn.spent.steps += 1;
        loop {
            // A summary may have used up the budget.
            let spent = Spent { steps: earlier_steps, ..turn.spent };
            self.settings.budget.check(spent).map_err(Halt::OverBudget)?;
            self.delegation.check_budget().map_err(Halt::OverBudget)?;
            self.log.note(Event::ModelRequested { step: turn.spent.steps });
            self.log.commit().await?;
            match self.request(turn).await? {
                Ok(reply) => return Ok(self.take(turn, reply)),
                Err(error) if error.category != Category::Context => {
                    turn.retry_after = error.retry_after;
                    let fault = masked(&self.secrets, error);
                    let is_budget = TurnBudget::CODES.contains(&fault.code);
                    return Err(if is_budget { Halt::OverBudget(fault) } else { Halt::Failed(fault) });
                }
                Err(error) => {
                    overflows += 1;
                    if overflows > OVERFLOWS || !self.shrink(turn, error.context_tokens).await? {
                        let cause = masked(&self.secrets, error).message;
                        return Err(self.log.history.does_not_fit(cause.trim_end_matches('.')).into());
                    }
                }
            }
        }
    }

    async fn request(&mut self, turn: &mut LiveTurn<'_>) -> Result<Result<Reply, ModelError>, Halt> {
        let started = Instant::now();
        let request = ModelRequest {
            system: &self.settings.system,
            tools: &self.tools,
            tool_use: ToolUse::Auto,
            messages: self.log.history.messages(),
            epoch: self.log.history.epoch,
        };
        let mut stream = MaskedStream::new(&self.secrets, &self.log.notifier, &mut turn.seen);
        let mut progress = |progress: ModelProgress<'_>| stream.take(progress);
        let reply = turn.cancel.run_until_cancelled(self.model.reply(request, &mut progress)).await;
        // What is held back of a reply that broke off may be the start of a secret.
        let shown = if matches!(reply, Some(Ok(_))) { stream.finish() } else { stream.shown };
        turn.seen.model_ms += ms_since(started);
        reply.ok_or_else(|| {
            if !shown.trim().is_empty() {
                turn.text.clone_from(&shown);
                self.log.note(Event::ModelReplied(Reply {
                    text: shown,
                    stop: Stop::Cancelled,
                    ..Reply::default()
                }));
            }
            Halt::Cancelled
        })
    }

    fn take(&mut self, turn: &mut LiveTurn<'_>, mut reply: Reply) -> Reply {
        let mut ids = HashSet::new();
        for call in &mut reply.calls {
            let id = call.id.as_str();
            let unfit =
                id.trim().is_empty() || self.secrets.holds_secret(id) || !self.delegation.claim(&call.id);
            if unfit || self.log.history.has_call(&call.id) || !ids.insert(call.id.clone()) {
                call.id = CallId::random();
            }
            self.host.normalise(call);
            self.secrets.mask_in_place(&mut call.name);
            call.flaw.iter_mut().for_each(|flaw| self.secrets.mask_in_place(flaw));
        }
        self.secrets.mask_in_place(&mut reply.text);
        reply.refusal.iter_mut().for_each(|reason| self.secrets.mask_in_place(reason));
        // Signed reasoning cannot be masked, only left out.
        let native = reply.native.take().filter(|native| !self.secrets.holds_secret(&native.json));
        let mut logged = Reply { native, ..reply.clone() };
        logged.calls.iter_mut().for_each(|call| self.secrets.mask_object(&mut call.input));
        let tokens = self.charge(turn, &reply);
        logged.estimated_tokens = reply.usage.uncached_tokens().is_none().then_some(tokens);
        self.log.note(Event::ModelReplied(logged));
        self.show_context();
        reply
    }

    /// Counts a reply to the present history against the budget, and gives its tokens.
    pub(crate) fn charge(&self, turn: &mut LiveTurn<'_>, reply: &Reply) -> u64 {
        let estimate = || {
            let bytes = self.log.history.used_bytes() + context::size(&Message::Assistant(reply.clone()));
            (bytes / BYTES_PER_TOKEN) as u64
        };
        let tokens = reply.usage.uncached_tokens().unwrap_or_else(estimate);
        turn.spent.add(tokens, reply.usage.cost);
        tokens
    }
}

/// Providers quote keys back in their errors.
fn masked(secrets: &Secrets, error: ModelError) -> Fault {
    let mut fault = Fault::from(error);
    secrets.mask_in_place(&mut fault.message);
    fault.hint.iter_mut().for_each(|hint| secrets.mask_in_place(hint));
    fault
}

/// Passes a request's progress on to the observer, masked.
pub(crate) struct MaskedStream<'a> {
    secrets: &'a Secrets,
    notifier: &'a Notifier,
    seen: &'a mut Observations,
    mask: StreamMask,
    shown: String,
}

impl<'a> MaskedStream<'a> {
    pub fn new(secrets: &'a Secrets, notifier: &'a Notifier, seen: &'a mut Observations) -> Self {
        Self { secrets, notifier, seen, mask: StreamMask::default(), shown: String::new() }
    }

    pub fn take(&mut self, progress: ModelProgress<'_>) {
        let progress = match progress {
            ModelProgress::Text(piece) => {
                let piece = self.mask.push(self.secrets, piece);
                return self.show(piece);
            }
            ModelProgress::Retry { attempt, delay, error } => {
                self.seen.retries += 1;
                let delay_ms = u64::try_from(delay.as_millis()).unwrap_or(u64::MAX);
                Progress::Retry { attempt, delay_ms, error: masked(self.secrets, error.clone()) }
            }
            ModelProgress::Fallback { model, error } => {
                self.seen.fallbacks += 1;
                Progress::Fallback { model: model.into(), error: masked(self.secrets, error.clone()) }
            }
        };
        self.mask = StreamMask::default();
        self.shown.clear();
        self.notifier.tell(|| progress);
    }

    fn show(&mut self, piece: String) {
        if !piece.is_empty() {
            self.shown.push_str(&piece);
            self.notifier.tell(|| Progress::Text(piece));
        }
    }

    fn finish(mut self) -> String {
        let rest = self.mask.finish(self.secrets);
        self.show(rest);
        self.shown
    }
}
