//! One tool, wherever it is served: by a host, on a role's socket or over MCP.

use std::sync::Arc;

use async_trait::async_trait;

use crate::{
    Action, CallId, CancellationToken, Code, Fault, Grant, Grants, Intent, Object, SessionId, ToolResult,
    ToolSpec, TurnId,
};

/// A valid call, which the host has yet to allow.
#[derive(Debug, PartialEq)]
pub struct Proposal {
    pub intent: Intent,
    /// The grants that this call needs beyond [`Tool::needs`].
    pub needs: Grants,
    /// What a user who is asked sees, unmasked. Without it they see the call itself.
    pub action: Option<Action>,
}

impl From<Intent> for Proposal {
    fn from(intent: Intent) -> Self {
        Self { intent, needs: Grants::new(), action: None }
    }
}

/// One tool. The host decides on its calls between `prepare` and `run`, refuses provider keys in its
/// input, and masks and caps whatever it returns. A tool that cuts text itself masks it first.
///
/// Neither method blocks the runtime.
#[async_trait]
pub trait Tool: Send + Sync {
    fn spec(&self) -> ToolSpec;

    /// The grant that its effects need. Where nobody can be asked for it, the tool is not offered.
    fn needs(&self) -> Option<Grant> {
        None
    }

    /// Whether the model is told of it at the next step. A call to it runs either way. Each change makes the
    /// provider read the whole conversation anew.
    fn is_offered(&self) -> bool {
        true
    }

    /// Whether no grant covers its effects, so that a call needs the user's approval or `--allow-tool`.
    fn needs_approval(&self) -> bool {
        false
    }

    /// Whether all that it writes is written by processes in one of the session's sandboxes. Undo learns
    /// what any other tool changed by comparing the tree before and after.
    fn runs_in_sandbox(&self) -> bool {
        false
    }

    /// Validates a call, and changes nothing. A read-only tool leaves that to `run`.
    async fn prepare(&self, _input: &Object) -> Result<Proposal, ToolResult> {
        let intent = if self.spec().read_only { Intent::Read } else { Intent::Opaque };
        Ok(intent.into())
    }

    /// Carries out the call. It does nothing beyond the context's intent, even if the world has changed since.
    async fn run(&self, input: &Object, context: &CallContext) -> ToolResult;
}

/// What a tool is told of a call, beside its arguments.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CallContext {
    /// As the session's log has it.
    pub call_id: CallId,
    /// `None` for a call from another program's agent.
    pub turn_id: Option<TurnId>,
    /// `None` also where the session is not in Tenon's store.
    pub session_id: Option<SessionId>,
    /// What was prepared, allowed and recorded.
    pub intent: Intent,
    /// Once it is cancelled, the tool stops what it started and returns what really happened.
    pub cancel: CancellationToken,
}

impl CallContext {
    /// For a call that belongs to no turn.
    pub fn new(call_id: CallId, intent: Intent, cancel: CancellationToken) -> Self {
        Self { call_id, turn_id: None, session_id: None, intent, cancel }
    }
}

/// A tool that has nothing to prepare.
pub fn tool_from_fn<F, R>(spec: ToolSpec, run: F) -> Arc<dyn Tool>
where
    F: Fn(Object, CallContext) -> R + Send + Sync + 'static,
    R: Future<Output = ToolResult> + Send,
{
    Arc::new(FnTool { spec, run })
}

impl dyn Tool {
    /// Prepares and runs a call, where no host decides on it in between.
    pub async fn call(&self, input: &Object, cancel: &CancellationToken) -> ToolResult {
        // A yes that comes after the caller has left allows nothing.
        match cancel.run_until_cancelled(self.prepare(input)).await {
            Some(Ok(proposal)) => {
                self.run(input, &CallContext::new(CallId::random(), proposal.intent, cancel.clone())).await
            }
            Some(Err(refusal)) => refusal,
            None => Fault::new(Code::TOOL_CANCELLED, "It was cancelled, and changed nothing").into(),
        }
    }
}

struct FnTool<F> {
    spec: ToolSpec,
    run: F,
}

#[async_trait]
impl<F, R> Tool for FnTool<F>
where
    F: Fn(Object, CallContext) -> R + Send + Sync,
    R: Future<Output = ToolResult> + Send,
{
    fn spec(&self) -> ToolSpec {
        self.spec.clone()
    }

    async fn run(&self, input: &Object, context: &CallContext) -> ToolResult {
        (self.run)(input.clone(), context.clone()).await
    }
}
