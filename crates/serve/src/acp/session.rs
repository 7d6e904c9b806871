//! One live session, whose prompts take turns.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use agent_client_protocol::v1::schema::{SessionUpdate, StopReason, UsageUpdate};
use tenon_agent::{Agent, Permissions, Prompt};
use tenon_types::{CancellationToken, Code, Fault, SessionId, Status, TurnResult};

use super::client::Channel;
use super::lock;
use super::narrator::Narrator;

pub struct Session {
    pub permissions: Permissions,
    pub(super) id: SessionId,
    pub(super) state_dir: PathBuf,
    pub(super) narrator: Arc<Narrator>,
    /// `None` once it is closed, which releases the stored session.
    pub(super) agent: tokio::sync::Mutex<Option<Agent>>,
    closing: CancellationToken,
    /// The parent of the tokens of the prompts that have come since the last cancellation.
    cancel: Mutex<CancellationToken>,
}

impl Session {
    pub fn new(
        agent: Agent,
        narrator: Arc<Narrator>,
        id: SessionId,
        state_dir: PathBuf,
        closing: &CancellationToken,
    ) -> Self {
        let (permissions, cancel) = (agent.permissions(), closing.child_token().into());
        Self {
            permissions,
            id,
            state_dir,
            narrator,
            agent: Some(agent).into(),
            closing: closing.clone(),
            cancel,
        }
    }

    pub(super) fn channel(&self) -> &Channel {
        self.narrator.channel.wait()
    }

    pub fn is_busy(&self) -> bool {
        self.agent.try_lock().is_err()
    }

    pub fn token(&self) -> CancellationToken {
        lock(&self.cancel).child_token()
    }

    /// Cancels the running prompt, and those that wait for it.
    pub fn cancel(&self) {
        std::mem::replace(&mut *lock(&self.cancel), self.closing.child_token()).cancel();
    }

    pub async fn close(&self) {
        if let Some(agent) = &self.agent.lock().await.take() {
            agent.close().await.inspect(|notice| self.channel().warn(notice));
        }
    }

    /// Returns once the client has been told all of the turn.
    pub async fn prompt(&self, prompt: Prompt, cancel: &CancellationToken) -> Result<StopReason, Fault> {
        let mut held = self.agent.lock().await;
        let Some(agent) = held.as_mut().filter(|_| !cancel.is_cancelled()) else {
            return Ok(StopReason::Cancelled);
        };
        let ended = self.carry_out(agent, prompt, cancel).await;
        agent.observed().await;
        let context = agent.context();
        let usage = UsageUpdate::new(context.estimated_tokens as u64, context.window_tokens());
        self.channel().update(SessionUpdate::UsageUpdate(usage));
        match ended {
            Ok(Some(TurnResult { error: Some(fault), .. })) | Err(fault)
                if fault.code == Code::RECORDING_FAILED =>
            {
                Err(fault)
            }
            _ if cancel.is_cancelled() => Ok(StopReason::Cancelled),
            Ok(Some(TurnResult { error: Some(fault), status, .. })) => self.stopped(status, fault),
            ended => ended.map(|_| StopReason::EndTurn),
        }
    }

    fn stopped(&self, status: Status, fault: Fault) -> Result<StopReason, Fault> {
        let reason = match fault.code.as_str() {
            "step_limit_exceeded" => StopReason::MaxTurnRequests,
            "output_limit" => StopReason::MaxTokens,
            _ if status == Status::BudgetExhausted => StopReason::MaxTokens,
            // The protocol's `refusal` would tell the client that the prompt has left the history.
            _ => return Err(fault),
        };
        self.channel().warn(&format!("{}. Send another message to go on.", fault.message));
        Ok(reason)
    }
}
