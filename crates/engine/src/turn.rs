//! The turn loop.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tenon_types::{
    Attachment, Call, CancellationToken, Code, Event, Fault, Grant, Host, Model, Observer, Permitted,
    Recorder, Secrets, Setup, Status, Stop, ToolSpec, TurnId, TurnResult,
};

use crate::capacity::Capacity;
use crate::delegation::Delegation;
use crate::log::{EventLog, Notifier};
use crate::repetition::Repetition;
use crate::settings::Spent;
use crate::{ContextReport, History, OnEmptyReply, Settings, Steering, context};

/// How often failed checks go back to the model, how often it may go on with a reply that was cut, and how
/// often it is asked again after one that is no answer.
pub(crate) const CHANCES: u32 = 3;

/// What an engine is made of.
pub struct Parts {
    pub model: Box<dyn Model>,
    pub host: Arc<dyn Host>,
    pub recorder: Arc<dyn Recorder>,
    /// Called from the turn itself, so it must not block.
    pub observer: Option<Arc<dyn Observer>>,
    pub secrets: Arc<Secrets>,
}

/// Runs the turns of one session.
pub struct Engine {
    pub(crate) model: Box<dyn Model>,
    pub(crate) host: Arc<dyn Host>,
    /// Those of the requests in this epoch.
    pub(crate) tools: Arc<[ToolSpec]>,
    pub(crate) secrets: Arc<Secrets>,
    pub(crate) settings: Settings,
    pub(crate) capacity: Capacity,
    pub(crate) log: EventLog,
    pub(crate) delegation: Delegation,
    steering: Steering,
    /// What the host last said of the grants, if it has words of its own for them.
    pub(crate) permitted: Option<Permitted>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub result: TurnResult,
    pub observations: Observations,
    /// How long the provider asked to be left alone, if that failed the turn.
    pub retry_after: Option<Duration>,
}

/// Facts about a turn, with none of its content.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Observations {
    pub duration_ms: f64,
    pub model_ms: f64,
    pub tool_ms: f64,
    pub check_ms: f64,
    pub tool_calls: u32,
    pub retries: u32,
    pub fallbacks: u32,
    pub compactions: u32,
    /// Results and materials that were marked as untrusted.
    pub suspected_injections: u32,
    /// Grants whose lack made a call fail.
    pub missing_grants: BTreeSet<Grant>,
    /// Guidance, skills and attachments that were left out, and why.
    pub warnings: Vec<String>,
    /// The observer's errors and panics, each once.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub observer_failures: Vec<Fault>,
}

/// The state of the running turn that its events do not hold.
pub(crate) struct LiveTurn<'a> {
    pub cancel: &'a CancellationToken,
    pub text: String,
    pub spent: Spent,
    pub repetition: Repetition,
    pub seen: Observations,
    pub retry_after: Option<Duration>,
}

enum TurnInput {
    Ask(Vec<Result<Attachment, String>>),
    Call(Call),
}

/// Why a turn ends before the model has finished.
pub(crate) enum Halt {
    Failed(Fault),
    Cancelled,
    OverBudget(Fault),
}

impl From<Fault> for Halt {
    fn from(fault: Fault) -> Self {
        Self::Failed(fault)
    }
}

impl<'a> LiveTurn<'a> {
    pub fn new(cancel: &'a CancellationToken) -> Self {
        Self {
            cancel,
            text: String::new(),
            spent: Spent::default(),
            repetition: Repetition::default(),
            seen: Observations::default(),
            retry_after: None,
        }
    }

    pub fn go_on(&self) -> Result<(), Halt> {
        if self.cancel.is_cancelled() { Err(Halt::Cancelled) } else { Ok(()) }
    }
}

pub(crate) fn ms_since(start: Instant) -> f64 {
    start.elapsed().as_micros() as f64 / 1000.0
}

impl Engine {
    /// `history` is the fold of the events that the recorder already holds.
    pub fn new(parts: Parts, settings: Settings, history: History) -> Self {
        parts.host.remember(&history.files(), &history.sources());
        Self {
            model: parts.model,
            tools: parts.host.tools(),
            host: parts.host,
            secrets: parts.secrets,
            capacity: Capacity::new(&settings),
            settings,
            delegation: Delegation::default(),
            steering: Steering::default(),
            permitted: None,
            log: EventLog::new(history, parts.recorder, Notifier(parts.observer)),
        }
    }

    /// Runs one turn to its end. Cancel it by the token, not by dropping the future.
    ///
    /// An error means that the turn did not begin: the log ends in a command whose outcome is unknown,
    /// or the recorder failed in an earlier turn.
    pub async fn turn(&mut self, prompt: &str, cancel: &CancellationToken) -> Result<Outcome, Fault> {
        self.submit(TurnId::random(), prompt, Vec::new(), cancel).await
    }

    pub fn steering(&self) -> Steering {
        self.steering.clone()
    }

    /// [`Engine::turn`] under the caller's id, which makes it safe to repeat. If the session's latest turn
    /// has this id, the prompt is not given again: a completed turn gives its result once more, and any
    /// other goes on from where it stopped. An attachment that could not be made is a warning.
    pub async fn submit(
        &mut self,
        id: TurnId,
        prompt: &str,
        attachments: Vec<Result<Attachment, String>>,
        cancel: &CancellationToken,
    ) -> Result<Outcome, Fault> {
        self.run(id, prompt, TurnInput::Ask(attachments), cancel).await
    }

    /// A turn that is one call of the user's own, and asks no model. It is completed once the call has a
    /// result, even a failed one.
    pub async fn call(
        &mut self,
        prompt: &str,
        call: Call,
        cancel: &CancellationToken,
    ) -> Result<Outcome, Fault> {
        self.run(TurnId::random(), prompt, TurnInput::Call(call), cancel).await
    }

    async fn run(
        &mut self,
        id: TurnId,
        prompt: &str,
        input: TurnInput,
        cancel: &CancellationToken,
    ) -> Result<Outcome, Fault> {
        let started = Instant::now();
        self.log.healthy()?;
        let earlier = self.log.history.latest.as_ref().filter(|(latest, _)| *latest == id);
        if let Some((_, Some(result))) = earlier {
            return Ok(Outcome {
                result: result.clone(),
                observations: Observations::default(),
                retry_after: None,
            });
        }
        let goes_on = earlier.is_some();
        self.settle().await?;
        self.host.begin_turn(&id);
        let mut turn = LiveTurn::new(cancel);
        let end = match input {
            TurnInput::Call(call) => {
                self.begin(id, prompt);
                self.run_own_call(&mut turn, call).await
            }
            // Only the record of its end was missing.
            TurnInput::Ask(_)
                if goes_on
                    && self.settings.checks.is_empty()
                    && let Some(words) = self.log.history.closing_words() =>
            {
                turn.text = words.into();
                self.begin(id, "");
                Ok(())
            }
            TurnInput::Ask(attachments) => {
                self.steering.open();
                let materials = match cancel.run_until_cancelled(self.host.ready()).await {
                    Some(Err(fault)) => Err(fault),
                    Some(Ok(())) | None => self.add_materials(&mut turn).await,
                };
                self.tell_of_grants();
                self.begin(id, if goes_on { "" } else { prompt });
                if goes_on {
                    self.notify("Your turn was interrupted, and its background jobs may have ended. Go on from where you were.");
                } else {
                    attachments.into_iter().for_each(|attachment| self.attach(&mut turn, attachment));
                }
                match materials {
                    Ok(()) => self.steps(&mut turn).await,
                    Err(fault) => Err(fault.into()),
                }
            }
        };
        self.steering.close();
        Ok(self.finish(turn, end, started).await)
    }

    async fn run_own_call(&mut self, turn: &mut LiveTurn<'_>, call: Call) -> Result<(), Halt> {
        let mut logged = call.clone();
        self.secrets.mask_object(&mut logged.input);
        self.log.note(Event::UserCalled(logged));
        let end = self.run_calls(turn, &[call], Stop::Complete).await;
        self.show_context();
        // A failure to record shows when the turn is closed.
        if matches!(end, Err(Halt::Failed(_))) { Ok(()) } else { end }
    }

    /// What the next request would hold.
    pub fn context(&self) -> ContextReport {
        self.log.history.report_with(Some(&self.setup()))
    }

    /// From the next turn on, this model answers, with the settings as `change` leaves them.
    pub fn set_model(&mut self, model: Box<dyn Model>, change: impl FnOnce(&mut Settings)) {
        change(&mut self.settings);
        self.model = model;
        self.capacity = Capacity::new(&self.settings);
        self.log.history.counted = None;
    }

    async fn steps(&mut self, turn: &mut LiveTurn<'_>) -> Result<(), Halt> {
        let mut failed_checks = 0;
        let mut cuts = 0;
        let mut non_answers = 0;
        let mut was_empty = false;
        let mut was_cut = false;
        self.resume_subagents(turn).await?;
        loop {
            turn.go_on()?;
            self.settings.budget.check(turn.spent).map_err(Halt::OverBudget)?;
            for mut steer in self.steering.take(turn.seen.tool_calls > 0) {
                self.secrets.mask_in_place(&mut steer.text);
                self.log.note(Event::Steered(steer));
            }
            let reply = self.ask(turn).await?;
            if !was_cut {
                turn.text.clear();
            }
            turn.text.push_str(&reply.text);
            let is_empty = reply.calls.is_empty()
                && reply.text.trim().is_empty()
                && self.settings.on_empty_reply == OnEmptyReply::AskAgain;
            self.run_calls(turn, &reply.calls, reply.stop).await?;
            cuts = if reply.stop == Stop::Length { cuts + 1 } else { 0 };
            if !reply.calls.is_empty() {
                non_answers = 0;
            }
            match reply.stop {
                Stop::Refused => return Err(refused(reply.refusal).into()),
                Stop::Length if cuts > CHANCES => return Err(always_cut().into()),
                _ if !reply.calls.is_empty() && self.log.history.closing_words().is_none() => {}
                Stop::Length if reply.text.trim().is_empty() && reply.calls.is_empty() => self.notify(
                    "Your thinking reached the output limit, and is lost. Think less, and take one small step.",
                ),
                Stop::Length => {
                    self.notify("Your reply reached the output limit. Go on from where it stops.")
                }
                _ if is_empty && !was_empty => {
                    self.notify("Your reply was empty. Go on, or give your answer.")
                }
                _ if is_empty && turn.seen.tool_calls == 0 => return Err(always_empty().into()),
                _ if reply.calls.is_empty()
                    && let Err(no_answer) = self.take_answer(turn) =>
                {
                    if non_answers == CHANCES {
                        return Err(no_answer.fault().into());
                    }
                    non_answers += 1;
                    self.notify(&self.secrets.mask(&no_answer.notice()));
                }
                _ => match self.run_checks(turn).await? {
                    None if self.steering.try_close() => return Ok(()),
                    None => {}
                    Some(failure) if failed_checks == CHANCES => return Err(failure.fault().into()),
                    Some(failure) => {
                        failed_checks += 1;
                        self.notify(&failure.report());
                    }
                },
            }
            was_empty = is_empty;
            was_cut = cuts > 0 && reply.calls.is_empty();
            self.add_materials(turn).await?;
        }
    }

    fn setup(&self) -> Setup {
        let Settings { system, model, grants, .. } = &self.settings;
        Setup {
            model: model.clone(),
            grants: grants.clone(),
            window: self.capacity.window(),
            system_bytes: system.len(),
            tool_bytes: context::tools_size(&self.host.tools()),
        }
    }

    fn begin(&mut self, turn_id: TurnId, prompt: &str) {
        let setup = self.setup();
        self.log.note(Event::TurnStarted { turn_id, prompt: self.secrets.mask(prompt).into_owned(), setup });
    }

    pub(crate) fn notify(&mut self, text: &str) {
        self.log.note(Event::Notice { text: format!("[Tenon] {text}") });
    }

    async fn finish(&mut self, turn: LiveTurn<'_>, end: Result<(), Halt>, started: Instant) -> Outcome {
        let (status, error) = match end {
            Ok(()) => (Status::Completed, None),
            Err(Halt::Cancelled) => (Status::Cancelled, None),
            Err(Halt::Failed(fault)) => (Status::Failed, Some(fault)),
            Err(Halt::OverBudget(fault)) => (Status::BudgetExhausted, Some(fault)),
        };
        let changed_files = self.log.during(self.host.finish_turn()).await;
        let (steps, usage) = self.log.history.turn.as_ref().map(|t| (t.steps, t.usage)).unwrap_or_default();
        let result = TurnResult { status, text: turn.text, steps, changed_files, usage, error };
        Outcome {
            result: self.log.finish(result).await,
            observations: Observations { duration_ms: ms_since(started), ..turn.seen },
            retry_after: turn.retry_after,
        }
    }
}

fn refused(reason: Option<String>) -> Fault {
    let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
    Fault::new(Code::MODEL_REFUSED, format!("The model or its provider's filter refused to go on{reason}"))
        .hint("Reword the request in a new session, or name another model in `fallbacks`.")
}

fn always_cut() -> Fault {
    Fault::new(Code::OUTPUT_LIMIT, "The model's replies keep reaching the output limit")
        .hint("Raise maxOutputTokens.")
}

fn always_empty() -> Fault {
    Fault::new(Code::EMPTY_REPLY, "The model answered twice with nothing")
        .hint("Try `tenon provider contract-test`, or another model.")
}
