//! The audit log: what each call asked for, what was decided, and how it ended.
//!
//! It only watches. A line that cannot be written becomes a warning, and changes no decision or result.

mod entry;
mod file;
mod read;
mod settings;
mod writer;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::{Value, json};
use tenon_types::{
    Action, Approval, Approver, Call, CallId, Code, Fault, Grants, Inquiry, InquiryOutcome, Intent, Object,
    Secrets, SessionId, ToolResult, TurnId, Verdict, async_trait,
};

use self::entry::{AuditAnswer, AuditContext, AuditDecision, AuditEntry, AuditEvent};
pub use self::read::{Health, Tail, health, tail};
pub use self::settings::{AuditSettings, Durability, KeyEnding};
use self::writer::AuditWriter;
use crate::lock;

fn unusable(path: &Path, cause: &dyn Display) -> Fault {
    Fault::new(Code::new("audit_failed"), format!("The audit log {} cannot be used: {cause}", path.display()))
        .hint("Mend that, or set another `audit.file`.")
}

/// One session's hand on the log. The default writes nothing.
#[derive(Clone, Default)]
pub struct Audit(Option<Arc<SessionAudit>>);

struct SessionAudit {
    settings: AuditSettings,
    secrets: Arc<Secrets>,
    writer: Arc<AuditWriter>,
    state: Mutex<AuditState>,
}

#[derive(Default)]
struct AuditState {
    context: AuditContext,
    open: BTreeMap<CallId, OpenCall>,
    /// This turn's failures, each once, and how many of them the user has been told.
    failures: Vec<String>,
    told: usize,
}

/// A call that has no `tool_finished` yet.
struct OpenCall {
    tool: String,
    stage: Stage,
    since: Instant,
    warnings: Vec<Value>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Requested,
    /// It needs an approval, and nobody can be asked.
    Unapproved,
    Asked,
    Decided,
}

impl Audit {
    /// Opens nothing.
    pub fn new(settings: &AuditSettings, secrets: &Arc<Secrets>) -> Self {
        Self(settings.file.clone().map(|path| {
            Arc::new(SessionAudit {
                writer: AuditWriter::new(path, settings),
                settings: settings.clone(),
                secrets: Arc::clone(secrets),
                state: Mutex::default(),
            })
        }))
    }

    /// Names the session in the lines that follow.
    pub fn name(&self, session: &SessionId) {
        self.0.iter().for_each(|audit| lock(&audit.state).context.session_id = Some(session.clone()));
    }

    pub(crate) fn begin_turn(&self, id: &TurnId) {
        if let Some(audit) = &self.0 {
            let AuditState { context, failures, told, .. } = &mut *lock(&audit.state);
            context.turn_id = Some(id.clone());
            failures.drain(..std::mem::take(told));
        }
    }

    /// The same user, with their answers logged.
    pub(crate) fn watching(&self, user: Arc<dyn Approver>) -> Arc<dyn Approver> {
        match &self.0 {
            Some(audit) => Arc::new(AuditedApprover { audit: Arc::clone(audit), user }),
            None => user,
        }
    }

    /// Logs a call and the decision on it, and its end if that is a refusal.
    pub(crate) async fn deciding(
        &self,
        call: &Call,
        is_typed: bool,
        decide: impl Future<Output = Result<Intent, ToolResult>>,
    ) -> Result<Intent, ToolResult> {
        let Some(audit) = &self.0 else { return decide.await };
        let open = OpenCall {
            tool: call.name.clone(),
            stage: Stage::Requested,
            since: Instant::now(),
            warnings: vec![],
        };
        lock(&audit.state).open.insert(call.id.clone(), open);
        let by = if is_typed { "user" } else { "model" };
        audit.log(&call.id, AuditEvent::ToolRequested { by, input: &call.input }).await;
        match decide.await {
            Ok(intent) => {
                if audit.advance(&call.id, Stage::Decided).await == Stage::Requested {
                    audit.log(&call.id, AuditEvent::ToolDecision(AuditDecision::Allow)).await;
                }
                Ok(intent)
            }
            Err(refusal) => Err(audit.finish(&call.id, refusal).await),
        }
    }

    /// Notes that a call is refused because nobody can be asked.
    pub(crate) fn lacks_approval(&self, call: &Call) {
        if let Some(audit) = &self.0 {
            audit.enter(&call.id, Stage::Unapproved);
        }
    }

    pub(crate) async fn finished(&self, call: &Call, result: ToolResult) -> ToolResult {
        match &self.0 {
            Some(audit) => audit.finish(&call.id, result).await,
            None => result,
        }
    }

    /// Closes the calls that the turn gave up before they ran.
    pub(crate) async fn finish_turn(&self) {
        let Some(audit) = &self.0 else { return };
        let open: Vec<_> = lock(&audit.state).open.keys().cloned().collect();
        for id in open {
            audit.finish(&id, Fault::new(Code::TOOL_CANCELLED, "Not run: the turn ended first").into()).await;
        }
    }

    /// The failures of which the user has yet to learn in this turn.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let Some(audit) = &self.0 else { return Vec::new() };
        let AuditState { failures, told, .. } = &mut *lock(&audit.state);
        failures[std::mem::replace(told, failures.len())..].to_vec()
    }
}

impl SessionAudit {
    async fn log(&self, call_id: &CallId, event: AuditEvent<'_>) {
        let (context, tool) = {
            let state = lock(&self.state);
            (state.context.clone(), state.open.get(call_id).map(|open| open.tool.clone()).unwrap_or_default())
        };
        let (kind, line) =
            AuditEntry { context, call_id, tool: &tool, event }.line(&self.settings, &self.secrets);
        let Err(fault) = self.writer.write(line).await else { return };
        let message = self.secrets.mask(&fault.to_string()).into_owned();
        let mut state = lock(&self.state);
        if let Some(open) = state.open.get_mut(call_id) {
            open.warnings.push(json!({"event_type": kind, "code": fault.code, "message": message}));
        }
        if !state.failures.contains(&message) {
            state.failures.push(message);
        }
    }

    /// Gives the stage that the call was in.
    fn enter(&self, id: &CallId, stage: Stage) -> Stage {
        let mut state = lock(&self.state);
        state.open.get_mut(id).map_or(Stage::Decided, |open| std::mem::replace(&mut open.stage, stage))
    }

    /// The same, for a call whose question can no longer be answered.
    async fn advance(&self, id: &CallId, stage: Stage) -> Stage {
        let earlier = self.enter(id, stage);
        if earlier == Stage::Asked {
            self.log(id, AuditEvent::ToolApproval(AuditAnswer::Withdrawn)).await;
        }
        earlier
    }

    async fn finish(&self, id: &CallId, mut result: ToolResult) -> ToolResult {
        let error = result.error.as_ref();
        match (self.advance(id, Stage::Decided).await, result.missing_grant) {
            (Stage::Requested, None) => {
                self.log(id, AuditEvent::ToolDecision(AuditDecision::Deny { reason: error })).await
            }
            (Stage::Requested | Stage::Unapproved, grant) => {
                self.log(
                    id,
                    AuditEvent::ToolDecision(AuditDecision::Ask { grants: &Grants::from_iter(grant) }),
                )
                .await;
                self.log(id, AuditEvent::ToolApproval(AuditAnswer::NOBODY_TO_ASK)).await;
            }
            (Stage::Asked | Stage::Decided, _) => {}
        }
        let duration_ms = lock(&self.state).open.get(id).map_or(0, |open| open.since.elapsed().as_millis());
        let output = result.output.as_ref();
        self.log(id, AuditEvent::ToolFinished { ok: error.is_none(), duration_ms, error, output }).await;
        let warnings = lock(&self.state).open.remove(id).map(|open| open.warnings).unwrap_or_default();
        if !warnings.is_empty() {
            // Programs take the text of a result that has no fields as its one field.
            let text = (!result.text.is_empty()).then(|| ("text".into(), result.text.clone().into()));
            let output = result.output.get_or_insert_with(|| Object::from_iter(text));
            output.insert("audit_warnings".into(), warnings.into());
        }
        result
    }
}

struct AuditedApprover {
    audit: Arc<SessionAudit>,
    user: Arc<dyn Approver>,
}

#[async_trait]
impl Approver for AuditedApprover {
    async fn approve(&self, approval: Approval) -> Verdict {
        let id = approval.call_id.clone();
        let such_calls = approval.such_calls.clone();
        self.audit.advance(&id, Stage::Asked).await;
        self.audit.log(&id, AuditEvent::ToolDecision(AuditDecision::Ask { grants: &approval.grants })).await;
        let verdict = self.user.approve(approval).await;
        let answer = match (&verdict, &such_calls) {
            (Verdict::Deny { note }, _) => AuditAnswer::Deny { by: "user", note: note.as_deref() },
            (Verdict::NobodyToAsk, _) => AuditAnswer::NOBODY_TO_ASK,
            (Verdict::Session, Some(covers)) => AuditAnswer::AllowSession { covers },
            (Verdict::Once | Verdict::Session, _) => AuditAnswer::AllowOnce,
        };
        self.audit.enter(&id, Stage::Decided);
        self.audit.log(&id, AuditEvent::ToolApproval(answer)).await;
        verdict
    }

    async fn inform(&self, call_id: &CallId, action: Action) {
        self.user.inform(call_id, action).await;
    }

    async fn inquire(&self, inquiry: Inquiry) -> InquiryOutcome {
        self.user.inquire(inquiry).await
    }
}
