//! Turns what a session does into updates, and its approvals into permission requests.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Mutex;

use agent_client_protocol::v1::schema::{
    ContentChunk, Diff, MessageId, PermissionOptionKind, SessionUpdate, ToolCall, ToolCallContent,
    ToolCallStatus, ToolCallUpdate, ToolCallUpdateFields,
};
use tenon_types::{
    Action, Approval, Approver, Call, CallId, Event, Fault, Observer, Progress, TurnId, Verdict, async_trait,
    text,
};
use tokio::sync::watch;

use super::client::Channel;
use super::{calls, lock};

/// How much of a running command's output is shown.
const LIVE_TAIL: usize = 4096;

pub struct Narrator {
    /// Set once the session has its id, before anything is told.
    pub channel: std::sync::OnceLock<Channel>,
    cwd: PathBuf,
    state: Mutex<State>,
    /// The calls whose start has been told.
    begun: watch::Sender<HashSet<CallId>>,
}

#[derive(Default)]
struct State {
    /// Names the message, or the attempt at one. It is random, since a client may know those of an earlier run.
    message: String,
    plain: text::Plain,
    open: HashMap<CallId, Open>,
    /// A model may use an id again after a compaction, and a client would take that for the old call.
    used_ids: HashSet<CallId>,
    changes: HashMap<CallId, Diff>,
}

struct Open {
    shown: ToolCall,
    stated_change: Option<Diff>,
    tail: String,
}

impl Narrator {
    pub fn new(cwd: PathBuf) -> Self {
        Self { channel: Default::default(), cwd, state: Mutex::default(), begun: Default::default() }
    }

    fn update(&self, update: SessionUpdate) {
        self.channel.get().inspect(|channel| channel.update(update));
    }

    fn warn(&self, words: &str) {
        self.channel.get().inspect(|channel| channel.warn(words));
    }

    /// Tells an event of a stored session, with the words that a live one has streamed or been sent.
    pub fn retell(&self, event: &Event) {
        let words: Option<(fn(_) -> _, _)> = match event {
            Event::TurnStarted { prompt, .. } => Some((SessionUpdate::UserMessageChunk, prompt)),
            Event::Steered(steer) => Some((SessionUpdate::UserMessageChunk, &steer.text)),
            Event::ModelReplied(reply) => Some((SessionUpdate::AgentMessageChunk, &reply.text)),
            _ => None,
        };
        if let Some((kind, words)) = words {
            self.next_message();
            self.chunk(kind, words);
        }
        self.tell(event);
    }

    fn next_message(&self) {
        let mut state = lock(&self.state);
        (state.message, state.plain) = (TurnId::random().to_string(), text::Plain::default());
    }

    fn chunk(&self, kind: fn(ContentChunk) -> SessionUpdate, piece: &str) {
        let mut state = lock(&self.state);
        let (piece, id) = (state.plain.push(piece), MessageId::new(format!("message-{}", state.message)));
        if !piece.is_empty() {
            self.update(kind(ContentChunk::new(piece.into()).message_id(id)));
        }
    }

    fn tell(&self, event: &Event) {
        match event {
            Event::ModelRequested { .. } => self.next_message(),
            Event::ModelReplied(reply) => reply.calls.iter().for_each(|call| self.announce(call)),
            Event::UserCalled(call) => self.announce(call),
            Event::CallFinished { call_id, result } => {
                self.begun.send_if_modified(|begun| begun.remove(call_id));
                let mut state = lock(&self.state);
                let change = state.changes.remove(call_id);
                let Some(Open { shown, stated_change, .. }) = state.open.remove(call_id) else { return };
                let status =
                    if result.error.is_none() { ToolCallStatus::Completed } else { ToolCallStatus::Failed };
                let content = calls::result(result, change.or(stated_change));
                let fields = ToolCallUpdateFields::new().status(status).content(content);
                self.update(SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(shown.tool_call_id, fields)));
            }
            _ => {}
        }
    }

    fn announce(&self, call: &Call) {
        let mut state = lock(&self.state);
        let id = if state.used_ids.insert(call.id.clone()) { call.id.clone() } else { CallId::random() };
        let shown = calls::describe(id.to_string().into(), call, &self.cwd);
        self.update(SessionUpdate::ToolCall(shown.clone()));
        let stated_change = calls::stated_change(call, &self.cwd);
        state.open.insert(call.id.clone(), Open { shown, stated_change, tail: String::new() });
    }

    fn amend(&self, id: &CallId, fields: impl FnOnce(&mut Open) -> ToolCallUpdateFields) {
        if let Some(open) = lock(&self.state).open.get_mut(id) {
            let update = ToolCallUpdate::new(open.shown.tool_call_id.clone(), fields(open));
            self.update(SessionUpdate::ToolCallUpdate(update));
        }
    }

    /// A call that has been told, whole and waiting, for a client that shows only the request.
    fn pending(&self, id: &CallId, content: Vec<ToolCallContent>) -> Option<ToolCallUpdate> {
        let mut update = ToolCallUpdate::from(lock(&self.state).open.get(id)?.shown.clone().content(content));
        update.fields.status = Some(ToolCallStatus::Pending);
        Some(update)
    }

    fn started(&self, id: &CallId) {
        self.amend(id, |_| ToolCallUpdateFields::new().status(ToolCallStatus::InProgress));
    }

    /// Text cannot be taken back, so the next attempt is a message of its own.
    fn start_over(&self, error: &Fault, next: &str) {
        self.warn(&format!("{}. {next}", error.message.trim_end_matches('.')));
        self.next_message();
    }
}

impl Observer for Narrator {
    fn observe(&self, progress: Progress) -> Result<(), Fault> {
        match progress {
            Progress::Event(event) => self.tell(&event),
            Progress::Text(piece) => self.chunk(SessionUpdate::AgentMessageChunk, &piece),
            Progress::CallBegan(id) => {
                self.started(&id);
                self.begun.send_if_modified(|begun| begun.insert(id));
            }
            Progress::Output { call_id, text: more } => self.amend(&call_id, |open| {
                open.tail = text::tail(&(std::mem::take(&mut open.tail) + &more), LIVE_TAIL).into();
                ToolCallUpdateFields::new().content(vec![calls::output(&open.tail)])
            }),
            Progress::Retry { delay_ms, error, .. } => {
                self.start_over(
                    &error,
                    &format!("The reply starts again in {:.1} s.", delay_ms as f64 / 1000.0),
                );
            }
            Progress::Fallback { model, error } => {
                self.start_over(&error, &format!("{model} is asked instead."))
            }
            Progress::Warning(words) => self.warn(&words),
            Progress::Scheduled(_) | Progress::Context { .. } => {}
        }
        Ok(())
    }
}

#[async_trait]
impl Approver for Narrator {
    async fn approve(&self, approval: Approval) -> Verdict {
        let id = &approval.call_id;
        // The question comes after all that led up to it.
        let _ = self.begun.subscribe().wait_for(|begun| begun.contains(id)).await;
        let (Some(channel), Some(about)) = (self.channel.get(), self.pending(id, calls::question(&approval)))
        else {
            return Verdict::Deny { note: None };
        };
        let always =
            approval.such_calls.as_ref().map(|such| calls::exact(&format!("Allow {such} for this session")));
        let choices = [(PermissionOptionKind::AllowOnce, "Allow once")]
            .into_iter()
            .chain(always.as_deref().map(|name| (PermissionOptionKind::AllowAlways, name)))
            .chain([(PermissionOptionKind::RejectOnce, "Deny")]);
        let verdict = match channel.ask(about, &choices.collect::<Vec<_>>()).await {
            PermissionOptionKind::AllowOnce => Verdict::Once,
            PermissionOptionKind::AllowAlways => Verdict::Session,
            _ => return Verdict::Deny { note: None },
        };
        self.started(id);
        self.inform(id, approval.action.clone()).await;
        verdict
    }

    async fn inform(&self, call_id: &CallId, action: Action) {
        lock(&self.state).changes.extend(calls::change(&action).map(|diff| (call_id.clone(), diff)));
    }
}
