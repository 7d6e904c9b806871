//! An open conversation with a role's agent: its token, its turns, and the records that they leave.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use tenon_drivers::{Conversation, Listener, Observation, TurnEnd};
use tenon_tasks::{
    Board, Message, MessageStatus, RoleAgent, RoleSessionId, Seat, Spend, Task, TaskGrants, TaskState,
    TurnEnding,
};
use tenon_types::{CancellationToken, TurnId, async_trait};

use crate::activity::LiveTurn;
use crate::services::Services;
use crate::task_store::{PendingCommit, TaskStore};
use crate::{Result, lock};

/// A provider that asks for a longer wait than this fails the work instead of parking it.
const LONGEST_PARKING: Duration = Duration::from_secs(31 * 24 * 60 * 60);

/// Its token is good for as long as it lives.
pub(crate) struct RoleConversation {
    pub session: RoleSessionId,
    pub seat: Seat,
    pub terms: ConversationTerms,
    pub conversation: Box<dyn Conversation>,
    pub _token: RoleToken,
}

/// What a conversation was opened with, which cannot change in place.
#[derive(PartialEq)]
pub(crate) struct ConversationTerms {
    agent: RoleAgent,
    is_planning: bool,
    grants: TaskGrants,
    passed_variables: BTreeSet<String>,
}

impl ConversationTerms {
    pub fn new(agent: &RoleAgent, task: &Task) -> Self {
        Self {
            agent: agent.clone(),
            is_planning: task.state == TaskState::Draft,
            grants: task.plan.grants,
            passed_variables: task.plan.launch.pass_env.clone(),
        }
    }
}

/// Dropping it revokes the secret, and cancels what serves it.
pub(crate) struct RoleToken {
    services: Arc<Services>,
    pub secret: String,
    pub revoked: CancellationToken,
}

impl RoleToken {
    pub fn issue(services: &Arc<Services>, session: RoleSessionId) -> Self {
        let secret = format!("{}{}", TurnId::random(), TurnId::random());
        lock(&services.tokens).insert(secret.clone(), session);
        Self { services: Arc::clone(services), secret, revoked: CancellationToken::new() }
    }
}

impl Drop for RoleToken {
    fn drop(&mut self) {
        lock(&self.services.tokens).remove(&self.secret);
        self.revoked.cancel();
    }
}

/// Notes that the agent has a turn's input on record.
pub(crate) type Acceptance = Box<dyn Fn(&mut Board) -> Result + Send + Sync>;

impl RoleConversation {
    pub async fn close(self) {
        self.conversation.close().await;
    }

    /// Runs one turn: its final message, an ending without one, or `None` if it was interrupted. What
    /// its last reply cost is stored while the caller saves the workspace.
    pub async fn turn(
        &mut self,
        store: &Arc<TaskStore>,
        id: TurnId,
        text: &str,
        accept: Acceptance,
        cancel: &CancellationToken,
    ) -> Result<(Option<Result<String, TurnEnding>>, PendingCommit)> {
        let seat = self.seat;
        let turn = LiveTurn { steering: self.conversation.steering(), doing: "thinking".into() };
        store.update_activity(|activity| activity.turns.insert(seat, turn));
        let interrupt = cancel.child_token();
        let listener = Arc::new(TurnRecorder {
            store: Arc::clone(store),
            session: self.session,
            seat,
            accept,
            interrupt: interrupt.clone(),
            pending: Mutex::default(),
        });
        let end = self.conversation.submit(id, text, listener.clone(), &interrupt).await;
        store.update_activity(|activity| activity.turns.remove(&seat));
        let is_late = |message: &Message| message.is_steering() && message.to == seat.actor();
        if store.board().messages.iter().any(is_late) {
            store.record(|board| board.drop_steering(is_late, MessageStatus::Undelivered)).await?;
        }
        let end = match end {
            TurnEnd::Interrupted => None,
            TurnEnd::Finished(output) => Some(Ok(output)),
            TurnEnd::Failed { fault, retry_after } => {
                let wait =
                    retry_after.filter(|wait| (Duration::from_secs(1)..LONGEST_PARKING).contains(wait));
                Some(Err(match wait.and_then(|wait| Timestamp::now().checked_add(wait).ok()) {
                    Some(until) => TurnEnding::Parked { until },
                    None => TurnEnding::Failed { failure: fault, output: None },
                }))
            }
        };
        Ok((end, listener.take_pending()))
    }
}

/// Turns a driver's observations into records.
struct TurnRecorder {
    store: Arc<TaskStore>,
    session: RoleSessionId,
    seat: Seat,
    accept: Acceptance,
    interrupt: CancellationToken,
    /// The last observations, if the agent was not held for them.
    pending: Mutex<PendingCommit>,
}

impl TurnRecorder {
    fn take_pending(&self) -> PendingCommit {
        std::mem::take(&mut lock(&self.pending))
    }
}

#[async_trait]
impl Listener for TurnRecorder {
    async fn observe(&self, observations: Vec<Observation>) -> Result {
        self.take_pending().done().await?;
        // No effect and no spending hangs on these, and the agent's own log would give them again.
        let may_go_on =
            observations == [Observation::Accepted] || observations.last() == Some(&Observation::Ended);
        let note = |board: &mut Board, observation: Observation| match observation {
            Observation::Accepted => (self.accept)(board),
            Observation::Steered(id) => id.parse().map_or(Ok(()), |id| board.note_steered(id)),
            Observation::Spent { usage, tokens } => {
                board.charge(self.session, Spend::reported(usage, tokens))
            }
            Observation::Ended => Ok(()),
            Observation::Busy(doing) => {
                self.store.update_activity(|it| it.turns.get_mut(&self.seat).map(|turn| turn.doing = doing));
                Ok(())
            }
        };
        let notes = |board: &mut Board| observations.into_iter().try_for_each(|it| note(board, it));
        if may_go_on {
            let pending = self.store.start_recording(notes).await?;
            *lock(&self.pending) = pending;
        } else {
            self.store.record(notes).await?;
        }
        // The scheduler would stop it too, but only after the next request had gone out.
        let board = self.store.board();
        if board.require_seated(self.session).is_err() || board.is_over_budget() {
            self.interrupt.cancel();
        }
        Ok(())
    }
}
