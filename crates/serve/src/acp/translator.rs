//! Turns a session's updates into the protocol's, and its questions into permission requests.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Mutex;

use agent_client_protocol::v1::schema::{
    ContentChunk, Diff, MessageId, PermissionOptionKind, SessionUpdate, ToolCall, ToolCallContent,
    ToolCallId, ToolCallStatus, ToolCallUpdate, ToolCallUpdateFields, UsageUpdate,
};
use serde_json::Value;
use tenon_session::{Answer, Client, Command, Question, QuestionId, UndoPart, Update};
use tenon_types::{
    Action, Approval, Call, CallId, Checklist, Event, Fault, Inquiry, Progress, TurnId, lock, text,
};
use tokio::task::AbortHandle;

use super::session::EditorSession;
use super::{calls, inquiry};

/// How much of a running command's output is shown.
const LIVE_TAIL: usize = 4096;

pub struct UpdateTranslator {
    session: EditorSession,
    cwd: PathBuf,
    /// Whether a stored session is told again.
    retells: bool,
    state: Mutex<State>,
    asking: Mutex<Option<OpenRequest>>,
}

/// A permission request that has no answer yet.
struct OpenRequest {
    id: QuestionId,
    about: Subject,
    request: AbortHandle,
}

enum Subject {
    Call(Approval),
    /// The protocol's only question is one about a call, so Tenon's own is shown as one.
    Own(ToolCallId),
}

#[derive(Default)]
struct State {
    /// Names the message, or the attempt at one. It is random, since a client may know those of an earlier run.
    message: String,
    plain: text::Plain,
    open: HashMap<CallId, OpenCall>,
    /// A model may use an id again after a compaction, and a client would take that for the old call.
    used_ids: HashSet<CallId>,
    changes: HashMap<CallId, Vec<Diff>>,
    /// The last one of a stored session that is not told again.
    stored_checklist: Option<Checklist>,
}

struct OpenCall {
    shown: ToolCall,
    subject: String,
    stated_change: Option<Diff>,
    tail: String,
}

impl UpdateTranslator {
    pub fn new(session: EditorSession, cwd: PathBuf, retells: bool) -> Self {
        Self { session, cwd, retells, state: Mutex::default(), asking: Mutex::default() }
    }

    fn send(&self, update: SessionUpdate) {
        self.session.channel.update(update);
    }

    /// Tells an event of a stored session, with the words that a live one has streamed or been sent.
    fn retell(&self, event: &Event) {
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
        state.message = TurnId::random().to_string();
        state.plain = text::Plain::default();
    }

    fn chunk(&self, kind: fn(ContentChunk) -> SessionUpdate, piece: &str) {
        let mut state = lock(&self.state);
        let piece = state.plain.push(piece);
        let id = MessageId::new(format!("message-{}", state.message));
        if !piece.is_empty() {
            self.send(kind(ContentChunk::new(piece.into()).message_id(id)));
        }
    }

    fn tell(&self, event: &Event) {
        if let Some(checklist) = Checklist::set_by(event) {
            self.send(SessionUpdate::Plan(calls::plan(checklist)));
        }
        match event {
            Event::Subagent { call_id, event } => match &**event {
                Event::ModelReplied(reply) => {
                    reply.calls.iter().for_each(|call| self.announce(call, Some(call_id)))
                }
                Event::CallFinished { .. } => self.tell(event),
                _ => {}
            },
            Event::ModelRequested { .. } => self.next_message(),
            Event::ModelReplied(reply) => reply.calls.iter().for_each(|call| self.announce(call, None)),
            Event::UserCalled(call) => self.announce(call, None),
            Event::CallFinished { call_id, result } => {
                let mut state = lock(&self.state);
                let change = state.changes.remove(call_id);
                let Some(OpenCall { shown, stated_change, .. }) = state.open.remove(call_id) else { return };
                let status =
                    if result.error.is_none() { ToolCallStatus::Completed } else { ToolCallStatus::Failed };
                let content = calls::result(result, change.unwrap_or_else(|| Vec::from_iter(stated_change)));
                let fields = ToolCallUpdateFields::new().status(status).content(content);
                self.send(SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(shown.tool_call_id, fields)));
            }
            _ => {}
        }
    }

    /// The call of a subagent is named after the `parent` call that started it.
    fn announce(&self, call: &Call, parent: Option<&CallId>) {
        let mut state = lock(&self.state);
        let id = if state.used_ids.insert(call.id.clone()) { call.id.clone() } else { CallId::random() };
        let mut shown = calls::describe(id.to_string().into(), call, &self.cwd);
        if let Some(parent) = parent {
            let job = state.open.get(parent).map_or("Subagent", |open| &open.subject);
            shown.title = format!("{} › {}", calls::exact(&text::line(job, 40)), shown.title);
        }
        self.send(SessionUpdate::ToolCall(shown.clone()));
        let stated_change = calls::stated_change(call, &self.cwd);
        state.open.insert(
            call.id.clone(),
            OpenCall { shown, subject: call.subject(), stated_change, tail: String::new() },
        );
    }

    fn amend(&self, id: &CallId, fields: impl FnOnce(&mut OpenCall) -> ToolCallUpdateFields) {
        if let Some(open) = lock(&self.state).open.get_mut(id) {
            let update = ToolCallUpdate::new(open.shown.tool_call_id.clone(), fields(open));
            self.send(SessionUpdate::ToolCallUpdate(update));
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
        self.session.channel.warn(&format!("{}. {next}", error.message.trim_end_matches('.')));
        self.next_message();
    }

    fn progress(&self, progress: Progress) {
        match progress {
            Progress::Event(event) => self.tell(&event),
            Progress::Text(piece) => self.chunk(SessionUpdate::AgentMessageChunk, &piece),
            Progress::CallBegan(id) => self.started(&id),
            Progress::Output { call_id, text: more } => self.amend(&call_id, |open| {
                open.tail = text::tail(&(std::mem::take(&mut open.tail) + &more), LIVE_TAIL).into();
                ToolCallUpdateFields::new().content(vec![calls::output(&open.tail)])
            }),
            Progress::Retry { delay_ms, error, .. } => {
                let seconds = delay_ms as f64 / 1000.0;
                self.start_over(&error, &format!("The reply starts again in {seconds:.1} s."));
            }
            Progress::Fallback { model, error } => {
                self.start_over(&error, &format!("{model} is asked instead."))
            }
            Progress::Warning(words) => self.session.channel.warn(&words),
            Progress::Scheduled(_) | Progress::Context { .. } => {}
        }
    }

    fn will_change(&self, id: CallId, action: &Action) {
        lock(&self.state).changes.insert(id, calls::changes(action));
    }

    fn ask(&self, id: QuestionId, question: Question) {
        use PermissionOptionKind::{AllowAlways, AllowOnce, RejectOnce};
        let own = |title: String, details: String, yes: &str| {
            let id = ToolCallId::from(CallId::random().to_string());
            let details = calls::exact(&details);
            let call =
                ToolCall::new(id.clone(), calls::exact(&title)).content(vec![calls::fenced(&details).into()]);
            self.send(SessionUpdate::ToolCall(call.clone()));
            (
                Subject::Own(id),
                Some(call.into()),
                vec![(AllowOnce, yes.to_owned()), (RejectOnce, "No".into())],
            )
        };
        let yes =
            if matches!(question, Question::Undo(_)) { Answer::Undo(UndoPart::Files) } else { Answer::Yes };
        let (about, shown, choices) = match question {
            Question::Approval(approval) => {
                let mut choices = vec![(AllowOnce, "Allow once".into())];
                if let Some(such) = &approval.such_calls {
                    choices.push((AllowAlways, calls::exact(&format!("Allow {such} for this session"))));
                }
                choices.push((RejectOnce, "Deny".into()));
                let shown = self.pending(&approval.call_id, calls::question(&approval));
                (Subject::Call(approval), shown, choices)
            }
            Question::Inquiry(inquiry) => return self.inquire(id, inquiry),
            Question::CallInDoubt(call) => own(
                format!("Tenon stopped during this {} call, which it never runs again", call.name),
                format!("{:#}", Value::from(call.input)),
                "Record its outcome as unknown, and go on",
            ),
            Question::Undo(offer) => {
                let plan = offer.files.unwrap_or_default();
                own(format!("Undo: {}", plan.summary), plan.lines.join("\n"), "Undo")
            }
            Question::Redo(plan) => own(format!("Redo: {}", plan.summary), plan.lines.join("\n"), "Redo"),
            Question::Confirm { title, sections } => own(
                title,
                sections.iter().map(|(heading, text)| format!("{heading}\n{text}\n")).collect(),
                "Yes",
            ),
        };
        let channel = self.session.channel.clone();
        self.put(id, about, async move {
            let chosen = match shown {
                Some(shown) => channel.ask(shown, &choices).await,
                None => RejectOnce,
            };
            match chosen {
                AllowOnce => yes,
                AllowAlways => Answer::Always,
                _ => Answer::No(None),
            }
        });
    }

    fn inquire(&self, id: QuestionId, inquiry: Inquiry) {
        let call_id = ToolCallId::from(CallId::random().to_string());
        let shown = ToolCall::new(call_id.clone(), calls::exact(&inquiry.heading))
            .content(vec![calls::fenced(&inquiry.text).into()]);
        self.send(SessionUpdate::ToolCall(shown.clone()));
        let channel = self.session.channel.clone();
        self.put(id, Subject::Own(call_id), async move { inquiry::ask(&channel, &inquiry, shown).await });
    }

    fn put(&self, id: QuestionId, about: Subject, answer: impl Future<Output = Answer> + Send + 'static) {
        let session = self.session.handle.clone();
        // Held until the question is on record, since its answer may come at once.
        let mut asking = lock(&self.asking);
        let request = tokio::spawn(async move {
            session.send(Command::Answer(id, answer.await));
        });
        *asking = Some(OpenRequest { id, about, request: request.abort_handle() });
    }

    fn close_question(&self, id: QuestionId, answer: Option<Answer>) {
        let Some(OpenRequest { about, request, .. }) = lock(&self.asking).take_if(|it| it.id == id) else {
            return;
        };
        request.abort();
        let is_yes =
            matches!(answer, Some(Answer::Yes | Answer::Always | Answer::Undo(_) | Answer::Inquiry(_)));
        match about {
            Subject::Call(approval) if is_yes => {
                self.started(&approval.call_id);
                self.will_change(approval.call_id, &approval.action);
            }
            Subject::Call(_) => {}
            Subject::Own(id) => {
                let status = if is_yes { ToolCallStatus::Completed } else { ToolCallStatus::Failed };
                let fields = ToolCallUpdateFields::new().status(status);
                self.send(SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(id, fields)));
            }
        }
    }
}

impl Client for UpdateTranslator {
    fn update(&self, update: Update) {
        match update {
            Update::Stored(event) if self.retells => self.retell(&event),
            Update::Stored(event) => lock(&self.state).stored_checklist = Checklist::set_by(&event),
            Update::Opened(_) if let Some(checklist) = lock(&self.state).stored_checklist.take() => {
                self.send(SessionUpdate::Plan(calls::plan(checklist)));
            }
            Update::Progress(progress) => self.progress(progress),
            Update::WillChange(id, action) => self.will_change(id, &action),
            Update::Asked(id, question) => self.ask(id, question),
            Update::QuestionClosed(id, answer) => self.close_question(id, answer),
            Update::Context(context) => {
                let usage = UsageUpdate::new(context.estimated_tokens as u64, context.window_tokens());
                self.send(SessionUpdate::UsageUpdate(usage));
            }
            Update::FilesReverted { summary, kept, .. } => {
                kept.iter().for_each(|kept| self.session.channel.warn(kept));
                self.session.channel.say(&format!("Done: {summary}."));
            }
            _ => {}
        }
    }

    fn wants_stored(&self, event: &Event) -> bool {
        self.retells || Checklist::set_by(event).is_some()
    }
}
