//! One turn of an outside agent: its process from start to end.
//!
//! Each pass of the loop stores what the agent has reported, tells the listener, and only then answers. So a
//! call that waits for permission is on disk before it runs.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tenon_agent::config::DriverName;
use tenon_host::scope::resolved;
use tenon_host::tool::blocking;
use tenon_types::{
    CancellationToken, Category, Circumstances, Code, Event, Fault, ModelError, Object, Phase, Status, Steer,
    TurnId, text,
};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::dialect::{AgentEvent, AgentFailure, CallEffect, Dialect, End, Outbox};
use super::journal::{Input, Journal, MESSAGE_LIMIT, NoResult, ResumePoint, TurnState};
use super::meter::UsageMeter;
use super::process::Process;
use super::renewal::LoginSnapshot;
use super::{AgentSetup, acp, claude, codex, keys, known_agents};
use crate::{Listener, Observation, TurnEnd};

/// The longest wait for its first message, and for its answer to an interrupt.
const STARTING: Duration = Duration::from_secs(120);
const STOPPING: Duration = Duration::from_secs(5);
/// How often it is sent on after a refusal has made it end its turn without a word.
const MOST_NUDGES: u32 = 5;
/// How often it is started again because it was refused a login that has been renewed since.
const MOST_RESTARTS: u32 = 3;
const RECAP_LIMIT: usize = 200_000;
const ERROR_LIMIT: usize = 4096;
const PAYLOAD_LIMIT: usize = 16 * 1024;

const GO_ON: &str = "[Tenon] Your turn was stopped before its end, and so were your commands. Look at the present \
    state, repeat nothing that is done, and go on.";
const MAYBE_REPEATED: &str = "[Tenon] This may have reached you before. If so, repeat nothing that is done.";

pub(super) struct Turn<'a> {
    setup: &'a Arc<AgentSetup>,
    journal: &'a mut Journal,
    listener: &'a dyn Listener,
    interrupt: &'a CancellationToken,
    steers: mpsc::UnboundedReceiver<Steer>,
    /// Sent, and not yet confirmed.
    steering: Vec<Steer>,
    observations: Vec<Observation>,
    phase: Phase,
    meter: UsageMeter,
    /// The reasons for the calls that were refused since the last prompt.
    refusals: Vec<String>,
    nudges: u32,
    restarts: u32,
    /// That of the conversation which it could not resume, until another has begun.
    abandoned: Option<ResumePoint>,
}

/// How a process's part of the turn ended.
enum ProcessEnd {
    Ended(End, NoResult),
    Lost,
    /// It was refused, and there is a newer login.
    Outdated,
}

impl<'a> Turn<'a> {
    pub fn new(
        setup: &'a Arc<AgentSetup>,
        journal: &'a mut Journal,
        listener: &'a dyn Listener,
        interrupt: &'a CancellationToken,
        steers: mpsc::UnboundedReceiver<Steer>,
    ) -> Self {
        Self {
            setup,
            journal,
            listener,
            interrupt,
            steers,
            steering: Vec::new(),
            observations: Vec::new(),
            phase: Phase::Start,
            meter: UsageMeter::default(),
            refusals: Vec::new(),
            nudges: 0,
            restarts: 0,
            abandoned: None,
        }
    }

    /// An error is Tenon's own, such as a full disk.
    pub async fn run(mut self, id: TurnId, text: &str) -> Result<TurnEnd, Fault> {
        let latest = self.journal.latest();
        let state = latest.clone().and_then(|(last, state)| (last == id).then_some(state));
        let mut input = if state.is_some() { self.journal.mark.input } else { Input::Unsent };
        // A crash may have come between a record and its report.
        self.observations.push(self.journal.spent());
        self.observations.extend((input == Input::Taken).then_some(Observation::Accepted));
        match (&state, input) {
            (Some(TurnState::Completed(output)), _) => {
                return self.report().await.map(|()| TurnEnd::Finished(output.clone()));
            }
            (Some(TurnState::Open), Input::Sent) => {
                self.phase = Phase::Submit;
                let message = format!(
                    "Tenon stopped while it gave {} its input, so whether that arrived is unknown",
                    self.setup.program.name
                );
                let fault = Fault::new(Code::DELIVERY_UNKNOWN, message)
                    .hint("Look at the workspace before the work goes on.");
                return self.fail(fault, None, None).await;
            }
            _ if latest.is_some_and(|(_, state)| state == TurnState::Open) => {
                let fault = Fault::new(Code::INTERRUPTED, "Tenon stopped before the turn ended");
                self.journal.finish_turn(Status::Failed, String::new(), Some(fault));
            }
            _ => {}
        }
        self.journal.mark.input = input;
        known_agents::learn_renewals(self.setup).await?;
        let text = self.setup.scope.secrets.mask(text).into_owned();
        let mut missed = self.journal.unheard().join("\n\n");
        self.journal.begin_turn(id.clone(), if state.is_some() { "" } else { &text });
        loop {
            let message = self.message(&id, &text, &missed, input).await?;
            let mut dialect = self.dialect().await?;
            let logins = LoginSnapshot::take(self.setup).await?;
            let mut process = match Process::start(self.setup, dialect.arguments()).await {
                Ok(process) => process,
                Err(fault) => return self.fail(fault, None, None).await,
            };
            let outcome = self.converse(&mut process, &mut *dialect, &message).await;
            let end = match self.reconsider(outcome, &logins).await {
                Ok(ProcessEnd::Ended(end, cut)) => Some(self.conclude(end, cut).await),
                Ok(ProcessEnd::Lost) => {
                    let mark = &mut self.journal.mark;
                    self.abandoned = Some(ResumePoint { input, ..mark.clone() });
                    *mark = ResumePoint {
                        is_lost: true,
                        input,
                        untold: mark.untold.clone(),
                        ..ResumePoint::default()
                    };
                    None
                }
                Ok(ProcessEnd::Outdated) => {
                    input = self.journal.mark.input;
                    if self.phase == Phase::Turn {
                        self.abandoned = None;
                        missed = String::new();
                    }
                    None
                }
                Err(fault) => Some(Err(fault)),
            };
            process.end().await;
            if let Some(end) = end {
                return end;
            }
            self.phase = Phase::Start;
            self.meter = UsageMeter::default();
        }
    }

    async fn dialect(&mut self) -> Result<Box<dyn Dialect>, Fault> {
        let setup = Arc::clone(self.setup);
        let resume = self.journal.mark.conversation.clone();
        Ok(match setup.program.fields.driver {
            DriverName::Codex => {
                let own = Arc::clone(&setup);
                Box::new(codex::Codex::new(setup, resume, blocking(move || keys::for_codex(&own)).await?))
            }
            DriverName::Claude => Box::new(claude::Claude::new(setup, resume)),
            DriverName::Acp | DriverName::Native => Box::new(acp::Acp::new(setup, resume)),
        })
    }

    /// No turn fails because another session was first to renew the login. `logins` are those that it started with.
    async fn reconsider(
        &mut self,
        outcome: Result<ProcessEnd, Fault>,
        logins: &LoginSnapshot,
    ) -> Result<ProcessEnd, Fault> {
        match outcome? {
            ProcessEnd::Ended(End::Failed(AgentFailure { category: Category::Access, .. }), cut)
                if self.restarts < MOST_RESTARTS && logins.is_superseded(self.setup).await? =>
            {
                self.restarts += 1;
                known_agents::learn_renewals(self.setup).await?;
                self.journal.close_calls(cut);
                Ok(ProcessEnd::Outdated)
            }
            outcome => Ok(outcome),
        }
    }

    /// What the agent is sent: the input unless it has that, and what else it must know.
    async fn message(
        &mut self,
        id: &TurnId,
        text: &str,
        missed: &str,
        input: Input,
    ) -> Result<String, Fault> {
        let mark = &self.journal.mark;
        let mut parts = Vec::new();
        let is_new = mark.conversation.is_none();
        if mark.is_lost {
            let recap = self.journal.recap((input != Input::Taken).then(|| id.clone())).await?;
            let recap = text::clip(&recap, RECAP_LIMIT, "Your workspace has the results.");
            parts.push(format!("[Tenon] Your earlier conversation cannot be resumed. This is its record:\n\n{recap}[End of the record]"));
        } else if self.setup.observer.is_some() && !missed.is_empty() {
            let missed = text::clip(missed, RECAP_LIMIT, "It was longer.");
            parts.push(format!("[Tenon] These turns were stopped before you had confirmed their input. Do nothing that they ask unless you are asked again:\n\n{missed}\n[End of those turns]"));
        }
        parts.extend(mark.untold.iter().map(|call| {
            format!("[Tenon] This call was cut off, and may have done all, some or none of its work: {call}")
        }));
        parts.extend(match input {
            Input::Taken => vec![GO_ON.into()],
            Input::Sent if !is_new => vec![MAYBE_REPEATED.into(), text.into()],
            Input::Sent | Input::Unsent => vec![text.into()],
        });
        Ok(parts.join("\n\n"))
    }

    async fn converse(
        &mut self,
        process: &mut Process,
        dialect: &mut dyn Dialect,
        message: &str,
    ) -> Result<ProcessEnd, Fault> {
        let mut out = Outbox::default();
        let silence = self.setup.program.silence;
        let mut since = Instant::now();
        let mut patience = silence.min(STARTING);
        let mut is_stopping = false;
        let cut_off = |failure| Ok(ProcessEnd::Ended(End::Failed(failure), NoResult::Unknown));
        let mut calls = self.setup.masked_tools.calls.subscribe();
        dialect.open(&mut out);
        loop {
            if !out.events.is_empty() {
                known_agents::learn_renewals(self.setup).await?;
            }
            let mut events = VecDeque::new();
            while let Some(next) = {
                events.extend(out.events.drain(..));
                events.pop_front()
            } {
                if matches!(next, AgentEvent::Ready) {
                    process.prepare_renewal(self.setup, dialect.model()).await?;
                }
                if let Some(outcome) = self.take(next, dialect, message, &mut out).await? {
                    return Ok(outcome);
                }
            }
            self.report().await?;
            out.lines.drain(..).for_each(|line| process.send(line));
            let is_timed = is_stopping || *calls.borrow_and_update() == 0;
            tokio::select! {
                biased;
                () = self.interrupt.cancelled(), if !is_stopping => {
                    if self.phase == Phase::Start {
                        return Ok(ProcessEnd::Ended(End::Interrupted, NoResult::TurnEnded));
                    }
                    since = Instant::now();
                    patience = STOPPING;
                    is_stopping = true;
                    dialect.interrupt(&mut out);
                }
                () = tokio::time::sleep(patience.saturating_sub(since.elapsed())), if is_stopping => {
                    return Ok(ProcessEnd::Ended(End::Interrupted, NoResult::TurnEnded));
                }
                Some(steer) = self.steers.recv(), if self.phase == Phase::Turn && !is_stopping => {
                    let steer = Steer { text: self.setup.scope.secrets.mask(&steer.text).into(), ..steer };
                    dialect.steer(&steer, &mut out);
                    self.steering.push(steer);
                }
                Ok(()) = calls.changed(), if !is_stopping => since = Instant::now(),
                heard = process.next() => match heard {
                    Some(Ok(heard)) => {
                        if !is_stopping {
                            since = Instant::now();
                            patience = silence;
                        }
                        dialect.hear(heard, &mut out);
                    }
                    _ if is_stopping => return Ok(ProcessEnd::Ended(End::Interrupted, NoResult::TurnEnded)),
                    Some(Err(failure)) => return cut_off(failure),
                    None => return cut_off(process.why_it_ended().await),
                },
                () = tokio::time::sleep(patience.saturating_sub(since.elapsed())), if is_timed && !is_stopping => {
                    let message = format!("It hung: nothing came from it for {patience:?}{}", process.stderr_tail());
                    return cut_off(AgentFailure::new(Category::Availability, message));
                }
            }
        }
    }

    async fn take(
        &mut self,
        event: AgentEvent,
        dialect: &mut dyn Dialect,
        message: &str,
        out: &mut Outbox,
    ) -> Result<Option<ProcessEnd>, Fault> {
        match event {
            AgentEvent::Ready if self.phase == Phase::Start && !self.interrupt.is_cancelled() => {
                self.phase = Phase::Submit;
                match self.journal.mark.input {
                    Input::Taken => self.journal.note(Event::Notice { text: GO_ON.into() }),
                    _ => self.journal.mark.input = Input::Sent,
                }
                dialect.prompt(message, out);
            }
            AgentEvent::Lost if self.phase != Phase::Turn && self.journal.mark.conversation.is_some() => {
                return Ok(Some(ProcessEnd::Lost));
            }
            AgentEvent::Taken(conversation) if self.phase == Phase::Submit => {
                self.phase = Phase::Turn;
                let mark = &mut self.journal.mark;
                *mark = ResumePoint {
                    conversation: Some(conversation),
                    input: Input::Taken,
                    reported: mark.reported,
                    ..ResumePoint::default()
                };
                self.observations.push(Observation::Accepted);
            }
            AgentEvent::Ready | AgentEvent::Lost | AgentEvent::Taken(_) => {}
            AgentEvent::Steered(id) => {
                for steer in self.steering.extract_if(.., |steer| steer.id == id) {
                    self.journal.note(Event::Steered(steer));
                    self.observations.push(Observation::Steered(id.clone()));
                }
            }
            AgentEvent::Said(words) => self.journal.say(&words),
            AgentEvent::Began(step) => {
                if let (CallEffect::Change(paths), Some(listener)) = (&step.effect, &self.setup.writes) {
                    for path in paths {
                        listener.before_write(&resolved(self.setup.scope.cwd.join(path))).await;
                    }
                }
                self.journal.begin_call(step);
                self.observations.push(Observation::Busy(self.journal.activity()));
            }
            AgentEvent::Finished { id, output, failed } => {
                self.journal.finish_call(&id, &output, failed);
                self.observations.push(Observation::Busy(self.journal.activity()));
            }
            AgentEvent::Used(reading) => {
                let added = self.meter.read(reading, &mut self.journal.mark.reported);
                self.journal.charge(added);
                self.observations.push(self.journal.spent());
            }
            AgentEvent::Asked { request, effect } => {
                // The listener may stop the turn, as when the budget has run out.
                self.report().await?;
                let refusal = self.vet(effect).await?.err();
                dialect.answer(&request, refusal.as_deref(), out);
                self.refusals.extend(refusal.filter(|_| self.refusals.len() < 16));
            }
            AgentEvent::Ended(End::Finished(output))
                if output.trim().is_empty()
                    && !self.refusals.is_empty()
                    && self.nudges < MOST_NUDGES
                    && !self.interrupt.is_cancelled() =>
            {
                let text = format!(
                    "[Tenon] A call was refused: {}. Go on without it.",
                    self.refusals.drain(..).collect::<Vec<_>>().join("; ")
                );
                self.nudges += 1;
                dialect.prompt(&text, out);
                self.journal.note(Event::Notice { text });
            }
            // An agent may end its turn in any way when it is told to stop.
            AgentEvent::Ended(End::Failed(_)) if self.interrupt.is_cancelled() => {
                return Ok(Some(ProcessEnd::Ended(End::Interrupted, NoResult::TurnEnded)));
            }
            AgentEvent::Ended(End::Interrupted) if !self.interrupt.is_cancelled() => {
                let failure = AgentFailure::new(Category::Cancelled, "It cancelled its turn by itself");
                return Ok(Some(ProcessEnd::Ended(End::Failed(failure), NoResult::TurnEnded)));
            }
            AgentEvent::Ended(end) => return Ok(Some(ProcessEnd::Ended(end, NoResult::TurnEnded))),
        }
        Ok(None)
    }

    /// Answers from the role's scope. The sandbox holds the same line for what is done unasked.
    async fn vet(&self, effect: CallEffect) -> Result<Result<(), String>, Fault> {
        if self.interrupt.is_cancelled() {
            return Ok(Err("The turn is being stopped".into()));
        }
        let host = Arc::clone(&self.setup.host);
        let verdict = blocking(move || match effect {
            CallEffect::Command(line) => host.vet_command(&line),
            CallEffect::Change(paths) => host.vet_changes(&paths),
            CallEffect::Read(paths) => paths.iter().try_for_each(|path| host.vet_read(path)),
            CallEffect::Beyond => Err(Fault::new(
                Code::PERMISSION_DENIED,
                "Nobody can be asked during your turn, and your role has only its own tools",
            )),
            CallEffect::Operation | CallEffect::Other => Ok(()),
        });
        Ok(verdict.await?.map_err(|fault| self.journal.masked(&fault.message, ERROR_LIMIT)))
    }

    async fn report(&mut self) -> Result<(), Fault> {
        self.journal.commit().await?;
        let observations = std::mem::take(&mut self.observations);
        if observations.is_empty() { Ok(()) } else { self.listener.observe(observations).await }
    }

    async fn conclude(&mut self, end: End, cut: NoResult) -> Result<TurnEnd, Fault> {
        self.steers.close();
        known_agents::learn_renewals(self.setup).await?;
        self.journal.close_calls(cut);
        let (status, output) = match end {
            End::Failed(AgentFailure { category, message, payload, retry_after }) => {
                let words = text::line(&self.journal.masked(&message, ERROR_LIMIT), ERROR_LIMIT);
                let fault = Fault::from(ModelError::new(
                    category,
                    format!("The agent {} failed: {words}", self.setup.program.name),
                ));
                let setup = Arc::clone(self.setup);
                let remedy = self.remedy(category, blocking(move || keys::passed_over(&setup)).await?);
                return self.fail(fault.hint(remedy), payload, retry_after).await;
            }
            End::Interrupted => (Status::Cancelled, None),
            End::Finished(output) => (Status::Completed, Some(self.journal.masked(&output, MESSAGE_LIMIT))),
        };
        self.journal.finish_turn(status, output.clone().unwrap_or_default(), None);
        self.observations.extend([self.journal.spent(), Observation::Ended]);
        self.report().await.map(|()| output.map_or(TurnEnd::Interrupted, TurnEnd::Finished))
    }

    fn remedy(&self, category: Category, unused_key: Option<&str>) -> String {
        let name = &self.setup.program.name;
        match (category, known_agents::of(&self.setup.program).log_in) {
            (Category::Access, "") => format!("Log in to it, and name its files or variables in `agents.{name}.logins` or `.keys`."),
            (Category::Access, log_in) if let Some(key) = unused_key => format!(
                "Run `{log_in}`, or check the account, and try again. To be billed for {key} instead, name it in `agents.{name}.keys`."
            ),
            (Category::Access, log_in) => format!("Run `{log_in}`, or check the account, and try again."),
            (Category::Runtime, _) if self.journal.mark.conversation.is_none() => format!(
                "Try it by itself. In the sandbox it sees other files only by `agents.{name}.settings` or `sandbox.read`."
            ),
            (Category::InvalidRequest, _) => format!("Check the model and the settings of {name}."),
            _ => "Its work is kept: try again, or give the role another agent with --agent of `tenon task update` or `tenon operator`.".into(),
        }
    }

    async fn fail(
        &mut self,
        fault: Fault,
        payload: Option<Value>,
        retry_after: Option<Duration>,
    ) -> Result<TurnEnd, Fault> {
        let payload = payload.and_then(|payload| {
            let mut whole = Object::from_iter([(String::new(), payload)]);
            self.setup.scope.secrets.mask_object(&mut whole);
            let payload = whole.remove("")?;
            let json = payload.to_string();
            Some(if json.len() > PAYLOAD_LIMIT {
                self.journal.masked(&json, PAYLOAD_LIMIT).into()
            } else {
                payload
            })
        });
        // If it cannot start a conversation either, the fault was not the old one's.
        if let Some(mark) = self.abandoned.take().filter(|_| self.phase != Phase::Turn) {
            self.journal.mark = mark;
        }
        let circumstances =
            Circumstances { phase: self.phase, accepted: self.journal.mark.input == Input::Taken, payload };
        let fault = Fault { agent: Some(circumstances.into()), ..fault };
        self.journal.finish_turn(Status::Failed, String::new(), Some(fault.clone()));
        self.observations.extend([self.journal.spent(), Observation::Ended]);
        self.report().await.map(|()| TurnEnd::Failed { fault, retry_after })
    }
}
