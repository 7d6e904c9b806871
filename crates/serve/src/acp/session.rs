//! One live session, as the client prompts it.

use std::sync::Arc;

use agent_client_protocol::v1::schema::StopReason;
use tenon_agent::Prompt;
use tenon_session::{Command, Reply, Session};
use tenon_types::{CancellationToken, Code, Fault, Status};

use super::client::Channel;
use super::commands;

#[derive(Clone)]
pub struct EditorSession {
    pub handle: Session,
    pub channel: Arc<Channel>,
}

impl EditorSession {
    pub async fn offer_commands(&self) {
        if let Ok(Reply::Skills(skills)) = self.handle.send(Command::ListSkills).reply().await {
            self.channel.update(commands::offer(&skills));
        }
    }

    /// It is sent at once, so that a cancellation that follows finds it. The token cancels it, and the future
    /// ends once the client has been told all of it.
    pub fn prompt(
        self,
        prompt: Prompt,
        closing: &CancellationToken,
    ) -> (CancellationToken, impl Future<Output = Result<StopReason, Fault>> + use<>) {
        let pending = self.handle.request_until(commands::request(prompt), closing);
        let cancel = pending.cancel.clone();
        (cancel.clone(), async move {
            let (status, fault) = match pending.reply().await {
                Ok(Reply::Turn(outcome)) => (outcome.result.status, outcome.result.error),
                Ok(reply) => {
                    match reply {
                        Reply::Compacted => self.channel.say("Compacted."),
                        Reply::NothingToCompact => self.channel.say("Nothing was compacted."),
                        Reply::Unchanged => self.channel.say("Nothing was changed."),
                        _ => {}
                    }
                    (Status::Completed, None)
                }
                Err(fault) => (Status::Failed, Some(fault)),
            };
            match fault {
                Some(fault) if fault.code == Code::RECORDING_FAILED => Err(fault),
                _ if cancel.is_cancelled() => Ok(StopReason::Cancelled),
                Some(fault) => self.stopped(status, fault),
                None => Ok(StopReason::EndTurn),
            }
        })
    }

    fn stopped(&self, status: Status, fault: Fault) -> Result<StopReason, Fault> {
        let reason = if fault.code == Code::STEP_LIMIT_EXCEEDED {
            StopReason::MaxTurnRequests
        } else if fault.code == Code::OUTPUT_LIMIT || status == Status::BudgetExhausted {
            StopReason::MaxTokens
        } else {
            // The protocol's `refusal` would tell the client that the prompt has left the history.
            return Err(fault);
        };
        self.channel.warn(&format!("{}. Send another message to go on.", fault.message));
        Ok(reason)
    }
}
