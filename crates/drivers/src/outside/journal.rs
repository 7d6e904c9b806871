//! An outside agent's conversation as a session in the store, with the events that Tenon's own agent has.

use std::collections::HashSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tenon_engine::unknown_outcome;
use tenon_session::{DoubtRule, OpenCalls, OwnedSession};
use tenon_store::{SessionLog, Store};
use tenon_types::log::OrWarn;
use tenon_types::{
    Call, CallId, Code, Event, Fault, Intent, Native, Object, Place, Progress, Recorder, Reply, SessionId,
    Setup, Status, ToolResult, TurnId, TurnResult, Usage, Window, text,
};

use super::AgentSetup;
use super::dialect::{AgentCall, CallEffect};
use crate::Observation;
use crate::record::{self, Total};

/// Above the limit of a Run's output, so that one which is too long is still seen to be.
pub(super) const MESSAGE_LIMIT: usize = 2 << 20;
const BYTES_PER_TOKEN: usize = 4;
const ADVICE: &str = "The agent had all of it.";

/// What the next process needs.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ResumePoint {
    /// The agent's own id for the conversation, once that holds an input.
    pub conversation: Option<String>,
    /// It had one, which it could not resume.
    pub is_lost: bool,
    /// The last total of usage that it reported.
    pub reported: Usage,
    /// How far the latest turn's input has come.
    pub input: Input,
    /// The calls of unknown outcome that it has not been told of.
    pub untold: Vec<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Input {
    #[default]
    Unsent,
    Sent,
    Taken,
}

#[derive(Clone, PartialEq)]
pub(super) enum TurnState {
    Open,
    /// It failed or was interrupted.
    Stopped,
    Completed(String),
}

/// Why calls have no result.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum NoResult {
    Unknown,
    TurnEnded,
}

/// A fold over the events, live and on a resume alike.
#[derive(Default)]
struct State {
    mark: ResumePoint,
    total: Total,
    latest: Option<(TurnId, TurnState)>,
    steps: u32,
    usage: Usage,
    open: OpenCalls,
    /// The prompts since the agent last took one.
    unheard: Vec<String>,
}

impl State {
    fn apply(&mut self, event: &Event) {
        self.total.add(event);
        if let Event::CallFinished { call_id, result } = event
            && result.error.as_ref().is_some_and(|fault| fault.code == Code::UNKNOWN_OUTCOME)
        {
            self.mark.untold.extend(self.open.iter().find(|call| call.id == *call_id).map(record::activity));
        }
        self.open.apply(event);
        match event {
            Event::Bookmark(mark) => {
                self.mark = serde_json::from_str(&mark.json).or_warn("read a bookmark").unwrap_or_default();
                self.unheard.retain(|_| self.mark.input != Input::Taken);
            }
            Event::TurnStarted { turn_id, prompt, .. } => {
                self.unheard.extend(Some(prompt.clone()).filter(|prompt| !prompt.is_empty()));
                self.latest = Some((turn_id.clone(), TurnState::Open));
                self.steps = 0;
                self.usage = Usage::default();
            }
            Event::ModelReplied(reply) => {
                self.steps = self.steps.saturating_add(1);
                self.usage += reply.usage;
            }
            Event::TurnFinished(TurnResult { status, text, .. }) => {
                let standing = if *status == Status::Completed {
                    TurnState::Completed(text.clone())
                } else {
                    TurnState::Stopped
                };
                self.latest = self.latest.take().map(|(id, _)| (id, standing));
            }
            _ => {}
        }
    }
}

pub(super) struct Journal {
    log: SessionLog,
    setup: Arc<AgentSetup>,
    state: State,
    /// Stored with the next commit, if it has changed.
    pub mark: ResumePoint,
    unsaved: Vec<Event>,
    /// What has been said and used since the last reply.
    reply: Reply,
    /// Bytes of the turn for which it has reported no tokens, or `None` once it has.
    unreported: Option<usize>,
    /// The open calls by the agent's own ids, and all such ids of this turn.
    ids: Vec<(String, CallId)>,
    seen: HashSet<String>,
}

impl Journal {
    pub async fn open(
        store: &Store,
        place: Place,
        resume: Option<SessionId>,
        on_doubt: DoubtRule,
        setup: &Arc<AgentSetup>,
    ) -> Result<Self, Fault> {
        let (mut session, mut state) = match resume {
            None => (store.create_task_session(place).await?.into(), State::default()),
            Some(id) => OwnedSession::take(store, &id, State::apply).await?,
        };
        session.call_in_doubt().map_or(Ok(()), on_doubt)?;
        session.settle().await?.iter().for_each(|event| state.apply(event));
        let mut journal = Self {
            log: session.log,
            setup: Arc::clone(setup),
            mark: state.mark.clone(),
            state,
            unsaved: Vec::new(),
            reply: Reply::default(),
            unreported: None,
            ids: Vec::new(),
            seen: HashSet::new(),
        };
        // The others had no effect beyond the workspace and the task, so nobody need agree.
        journal.close_calls(NoResult::Unknown);
        journal.commit().await.map(|()| journal)
    }

    pub fn id(&self) -> &SessionId {
        self.log.id()
    }

    pub fn latest(&self) -> Option<(TurnId, TurnState)> {
        self.state.latest.clone()
    }

    pub fn unheard(&self) -> &[String] {
        &self.state.unheard
    }

    /// The conversation so far as plain text, without the turn `except`.
    pub async fn recap(&self, except: Option<TurnId>) -> Result<String, Fault> {
        record::transcript(self.log.store(), self.id().clone(), move |turn| Some(turn) != except.as_ref())
            .await
    }

    pub fn spent(&self) -> Observation {
        let mut total = self.state.total;
        total.add(&Event::ModelReplied(Reply { usage: self.reply.usage, ..Reply::default() }));
        total.observation()
    }

    pub fn activity(&self) -> String {
        self.state.open.iter().last().map_or("thinking".into(), record::activity)
    }

    pub fn masked(&self, words: &str, limit: usize) -> String {
        text::clip(&self.setup.scope.secrets.mask(words), limit, ADVICE).into_owned()
    }

    pub fn note(&mut self, event: Event) {
        self.state.apply(&event);
        self.unsaved.push(event);
    }

    pub fn begin_turn(&mut self, turn_id: TurnId, prompt: &str) {
        let AgentSetup { program, scope, prompt: system, .. } = &*self.setup;
        let setup = Setup {
            model: program.label(),
            grants: scope.grants.clone(),
            window: Window::Tokens(0),
            system_bytes: system.len(),
            tool_bytes: 0,
        };
        self.unreported = Some(prompt.len());
        self.seen.clear();
        self.note(Event::TurnStarted { turn_id, prompt: prompt.into(), setup });
    }

    pub fn say(&mut self, words: &str) {
        if !self.reply.text.is_empty() {
            self.end_reply(Vec::new());
        }
        self.reply.text = self.masked(words, MESSAGE_LIMIT);
        self.count(words.len());
    }

    pub fn charge(&mut self, mut usage: Usage) {
        if let Some(prices) = self.setup.program.fields.prices {
            usage.cost = prices.cost(&usage);
        }
        self.unreported.take_if(|_| usage.uncached_tokens().is_some_and(|tokens| tokens > 0));
        self.reply.usage += usage;
    }

    fn count(&mut self, bytes: usize) {
        self.unreported = self.unreported.map(|counted| counted.saturating_add(bytes));
    }

    pub fn begin_call(&mut self, AgentCall { id, name, input, effect }: AgentCall) {
        if !self.seen.insert(id.clone()) {
            return;
        }
        let mut input = if let Value::Object(fields) = input { fields } else { Object::new() };
        self.setup.scope.secrets.mask_object(&mut input);
        for value in input.values_mut() {
            let whole = value.as_str().map_or_else(|| value.to_string(), String::from);
            self.count(whole.len());
            if whole.len() > text::RESULT_LIMIT {
                *value = text::clip(&whole, text::RESULT_LIMIT, ADVICE).into();
            }
        }
        let call = Call::new(text::line(&self.masked(&name, MESSAGE_LIMIT), 100), input);
        let call_id = call.id.clone();
        self.ids.push((id, call_id.clone()));
        self.end_reply(vec![call]);
        if matches!(effect, CallEffect::Command(_) | CallEffect::Beyond | CallEffect::Other) {
            self.note(Event::CallStarted { call_id, intent: Intent::Opaque });
        }
    }

    pub fn finish_call(&mut self, id: &str, output: &str, failed: bool) {
        let Some(at) = self.ids.iter().position(|(own, _)| own == id) else { return };
        let (_, call_id) = self.ids.remove(at);
        self.count(output.len());
        let mut result = ToolResult::ok(self.masked(output, text::RESULT_LIMIT));
        if failed {
            let is_operation = |call: &Call| call.id == call_id && self.setup.operations.contains(&call.name);
            // An operation's first line says why.
            let cause = match result.text.lines().next() {
                Some(first) if self.state.open.iter().any(is_operation) => {
                    text::line(first.trim_start_matches("Error: "), 300)
                }
                _ => "The call failed".into(),
            };
            result.error = Some(Fault::new(Code::new("tool_failed"), cause));
        }
        self.note(Event::CallFinished { call_id, result });
    }

    pub fn close_calls(&mut self, cut: NoResult) {
        self.ids.clear();
        for call in self.state.open.iter().cloned().collect::<Vec<_>>() {
            if cut == NoResult::Unknown {
                self.mark.untold.push(record::activity(&call));
                self.note(unknown_outcome(&call));
            } else {
                let result = Fault::new(Code::TOOL_CANCELLED, "It was ended with the turn").into();
                self.note(Event::CallFinished { call_id: call.id, result });
            }
        }
    }

    fn end_reply(&mut self, calls: Vec<Call>) {
        let reply = Reply { calls, ..std::mem::take(&mut self.reply) };
        if reply != Reply::default() {
            self.note(Event::ModelReplied(reply));
        }
    }

    /// `text` is the final message, masked.
    pub fn finish_turn(&mut self, status: Status, text: String, error: Option<Fault>) {
        let estimate = self.unreported.take().filter(|_| self.mark.input == Input::Taken);
        self.reply.estimated_tokens = estimate.map(|bytes| bytes.div_ceil(BYTES_PER_TOKEN) as u64);
        self.end_reply(Vec::new());
        let State { steps, usage, .. } = self.state;
        self.note(Event::TurnFinished(TurnResult {
            status,
            text,
            steps,
            changed_files: Vec::new(),
            usage,
            error,
        }));
    }

    pub async fn commit(&mut self) -> Result<(), Fault> {
        // A total must not be stored before what it added.
        let is_charged = self.reply.usage == Usage::default();
        let mark = ResumePoint {
            reported: if is_charged { self.mark.reported } else { self.state.mark.reported },
            ..self.mark.clone()
        };
        if mark != self.state.mark {
            let json = serde_json::to_string(&mark).unwrap_or_default();
            let bookmark = Event::Bookmark(Native { origin: self.setup.program.name.clone(), json });
            self.state.apply(&bookmark);
            // A session that has ended its turn says so in its last event.
            let at =
                self.unsaved.len() - usize::from(matches!(self.unsaved.last(), Some(Event::TurnFinished(_))));
            self.unsaved.insert(at, bookmark);
        }
        let events = std::mem::take(&mut self.unsaved);
        if !events.is_empty() {
            self.log.record(&events).await?;
        }
        if let Some(observer) = &self.setup.observer {
            for event in events {
                observer.observe(Progress::Event(event)).or_warn("report an event");
            }
        }
        Ok(())
    }
}
