//! Wakes: the Leader's turns. Whatever arrives during one, and does not join it, comes together in the next.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenon_types::{Code, Fault, text};

use crate::id::*;
use crate::{
    Actor, Board, EventKind, Item, Lead, Message, MessageBody, MessageStatus, Pause, Result, ReviewSubject,
    RoleAgent, Seat, TEXT_LIMIT, TaskState, Topic, TurnEnding, WorkspaceId, refuse,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Wake {
    pub id: WakeId,
    #[serde(flatten)]
    pub state: WakeState,
    /// A pending wake that has lost them all is void until it gets another.
    pub messages: Vec<MessageId>,
    /// It tells of the events after the first of these, through the second.
    pub events: (u32, u32),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum WakeState {
    Pending,
    Running {
        session: RoleSessionId,
        /// It is the session's first, so it starts with the task's context.
        briefs: bool,
        /// The agent has its text on record.
        accepted: bool,
        parked_until: Option<Timestamp>,
    },
    /// `session` has seen it, if any has. `reply` is the Leader's last words.
    Done {
        session: Option<RoleSessionId>,
        reply: String,
    },
}

/// The most that is kept of the Leader's last words, unless they are a plan.
const REPLY_LIMIT: usize = 16 * 1024;

impl Board {
    /// The wake that is running, or else the one that is pending.
    pub fn current_wake(&self) -> Option<&Wake> {
        let open = self.wakes.iter().rev().take_while(|wake| !matches!(wake.state, WakeState::Done { .. }));
        open.filter(|wake| !wake.messages.is_empty()).last()
    }

    pub fn last_wake(&self) -> Option<&Wake> {
        self.wakes.iter().rfind(|wake| !wake.messages.is_empty())
    }

    /// The results that wait for the Leader, with what their authors said before them.
    pub fn waiting_results(&self) -> Vec<MessageId> {
        let mut all: Vec<_> = self.queued_for(Actor::Leader).filter(|it| it.from.seat().is_some()).collect();
        let is_result = |message: &&Message| matches!(message.body, MessageBody::Result { .. });
        all.truncate(all.iter().rposition(is_result).map_or(0, |last| last + 1));
        all.iter().map(|message| message.id).collect()
    }

    /// Takes a message out of the pending wake, and says whether it was in it.
    fn leave_pending_wake(&mut self, message: MessageId) -> Result<bool> {
        let holds = |wake: &&Wake| wake.state == WakeState::Pending && wake.messages.contains(&message);
        let Some(id) = self.wakes.iter().next_back().filter(holds).map(|wake| wake.id) else {
            return Ok(false);
        };
        self.wakes.get_mut(id)?.messages.retain(|other| *other != message);
        Ok(true)
    }

    pub(crate) fn drop_waiting_results(&mut self) -> Result {
        let results = self.waiting_results();
        results.iter().try_for_each(|&id| self.leave_pending_wake(id).map(drop))?;
        self.set_delivery(&results, MessageStatus::Undelivered)
    }

    /// An agent has recorded a message in the middle of its turn, so no later turn gives it again.
    pub fn note_steered(&mut self, message: MessageId) -> Result {
        if self.messages.get(message)?.status == MessageStatus::Delivered {
            return Ok(());
        }
        let running = self.current_wake().filter(|wake| wake.state != WakeState::Pending).map(|wake| wake.id);
        if self.leave_pending_wake(message)?
            && let Some(running) = running
        {
            self.wakes.get_mut(running)?.messages.push(message);
        }
        self.set_delivery(&[message], MessageStatus::Delivered)
    }

    /// Whether a Run, an answer or a message is sure to wake the Leader if it ends its turn now.
    pub fn will_wake_leader(&self) -> bool {
        self.active_runs().next().is_some()
            || self.open_questions().next().is_some()
            || self.queued_for(Actor::Leader).next().is_some()
    }

    /// Whether the task cannot be completed yet, and no item wants anything of the Leader that it knows of.
    pub fn leader_can_only_wait(&self) -> bool {
        let unread = self.waiting_results().into_iter().flat_map(|id| self.messages.get(id));
        let unread: Vec<_> = unread.filter_map(|message| message.from.item()).collect();
        let is_with_others = |item: &Item| {
            let subject = item.candidate().map(|candidate| ReviewSubject::Candidate { candidate });
            unread.contains(&item.id)
                || self.active_runs().any(|run| run.item() == Some(item.id))
                || self.reviews.iter().any(|review| review.is_active() && Some(review.subject) == subject)
                || (subject.is_none() && !self.open_dependencies(item).is_empty())
        };
        let is_unfinished = self.open_items().next().is_some() || self.open_questions().next().is_some();
        is_unfinished && self.will_wake_leader() && self.open_items().all(is_with_others)
    }

    pub(crate) fn add_to_wake(&mut self, message: MessageId) -> Result {
        let id = match self.wakes.iter().next_back().filter(|wake| wake.state == WakeState::Pending) {
            Some(wake) => wake.id,
            None => self.wakes.add(|id| Wake {
                id,
                state: WakeState::Pending,
                messages: vec![],
                events: (0, 0),
            })?,
        };
        self.wakes.get_mut(id).map(|wake| wake.messages.push(message))
    }

    /// Whether the Leader has a turn to take. An active task's checks run on its base first.
    pub fn wants_leader(&self) -> Option<&Wake> {
        let may_lead = match self.task.state {
            TaskState::Draft => !self.is_over_budget(),
            TaskState::Active => self.baseline().is_some() && self.wants_completion().is_none(),
            _ => false,
        };
        self.current_wake().filter(|_| may_lead)
    }

    /// The events that a wake would tell of if it started now.
    pub fn untold_events(&self) -> (u32, u32) {
        (self.wakes.iter().map(|wake| wake.events.1).max().unwrap_or(0), self.task.events)
    }

    /// Takes the current wake up, for the first time or again, and says in which session.
    pub fn start_wake(&mut self, id: WakeId, agent: &RoleAgent) -> Result<RoleSessionId> {
        let Some(wake) = self.wants_leader().filter(|wake| wake.id == id).cloned() else {
            let message = format!("{id} is not the Leader's turn");
            return refuse(Code::new("wake_ended"), message, "Wait for the next.");
        };
        let session = self.seat(Seat::Leader, agent)?;
        self.claim(WorkspaceId::Main);
        let has_seen = |wake: &Wake| matches!(wake.state, WakeState::Done { session: Some(seen), .. } if seen == session);
        let (briefs, accepted) = match wake.state {
            WakeState::Running { session: same, parked_until: None, .. } if same == session => {
                return Ok(session);
            }
            WakeState::Running { session: same, briefs, accepted, .. } if same == session => {
                (briefs, accepted)
            }
            _ => (!self.wakes.iter().any(has_seen), false),
        };
        if wake.state == WakeState::Pending {
            self.wakes.get_mut(id)?.events = self.untold_events();
            self.take_queued(Actor::Leader)?;
        }
        self.wakes.get_mut(id)?.state = WakeState::Running { session, briefs, accepted, parked_until: None };
        Ok(session)
    }

    /// Takes a pending wake up in the Leader's present session, so that what causes a wake and its start
    /// can be one transaction.
    pub fn start_pending_wake(&mut self) -> Result {
        let wake = self.wants_leader().filter(|wake| wake.state == WakeState::Pending).map(|wake| wake.id);
        match wake.zip(self.session_of(Seat::Leader).map(|session| session.agent.clone())) {
            Some((id, agent)) => self.start_wake(id, &agent).map(drop),
            None => Ok(()),
        }
    }

    /// The agent has recorded the wake's text.
    pub fn accept_wake(&mut self, id: WakeId, by: RoleSessionId) -> Result {
        let mut wake = self.wakes.get(id)?.clone();
        if let WakeState::Running { session, accepted: accepted @ false, .. } = &mut wake.state
            && *session == by
        {
            *accepted = true;
            self.set_delivery(&wake.messages, MessageStatus::Delivered)?;
            *self.wakes.get_mut(id)? = wake;
        }
        Ok(())
    }

    /// Takes the outcome of the Leader's turn. A late one ends nothing.
    pub fn end_leader_turn(&mut self, id: WakeId, by: RoleSessionId, ending: TurnEnding) -> Result {
        if !matches!(self.wakes.get(id)?.state, WakeState::Running { session, .. } if session == by) {
            return Ok(());
        }
        match ending {
            TurnEnding::Parked { until } => {
                if let WakeState::Running { parked_until, .. } = &mut self.wakes.get_mut(id)?.state {
                    *parked_until = Some(until);
                }
                let words = format!("The Leader is parked until {until:.0}, as the provider asked");
                self.log(EventKind::Session, by, words);
            }
            TurnEnding::Failed { failure, .. } => self.fail_leader(failure)?,
            TurnEnding::Reported { output, .. } => {
                let limit = if self.task.state == TaskState::Draft { TEXT_LIMIT } else { REPLY_LIMIT };
                let wake = self.wakes.get_mut(id)?;
                wake.state = WakeState::Done { session: Some(by), reply: text::head(&output, limit).into() };
                let ids = wake.messages.clone();
                let told: Vec<_> = ids.into_iter().flat_map(|id| self.messages.get(id)).cloned().collect();
                if !output.trim().is_empty() {
                    self.log(EventKind::Session, by, format!("Leader: {output}"));
                    if told.iter().any(|message| message.from == Actor::Operator) {
                        self.publish(Topic::Message, "has a reply from its Leader", &output);
                    }
                }
                self.publish_proposal();
                if self.task.state != TaskState::Active || self.is_anything_pending() {
                    return Ok(());
                } else if !told.iter().all(|message| message.body == MessageBody::Reminder) {
                    return self.queue(Actor::Tenon, Actor::Leader, MessageBody::Reminder);
                }
                self.halt(Pause::Stalled);
            }
        }
        Ok(())
    }

    /// An active task pauses, and its wake goes on when it is resumed. A draft's wake is given up.
    pub fn fail_leader(&mut self, error: Fault) -> Result {
        if let Some(&Wake { state: WakeState::Running { session, .. }, .. }) = self.current_wake() {
            self.note_failure(session, &error)?;
        }
        if self.task.state == TaskState::Draft {
            self.log(EventKind::Session, self.task.id, format!("The Leader failed: {error}"));
            self.publish(crate::Topic::Pause, "has no plan, since its Leader failed", &error.message);
            if let Some(id) = self.current_wake().map(|wake| wake.id) {
                self.wakes.get_mut(id)?.state = WakeState::Done { session: None, reply: String::new() };
            }
        }
        self.halt(Pause::Failure { error });
        Ok(())
    }

    /// Ends the running wake. Its messages wait for the next unless the agent has recorded them.
    pub(crate) fn end_wake(&mut self) -> Result {
        let Some(Wake { id, state: WakeState::Running { session, accepted, .. }, messages, .. }) =
            self.current_wake().cloned()
        else {
            return Ok(());
        };
        self.wakes.get_mut(id)?.state =
            WakeState::Done { session: accepted.then_some(session), reply: String::new() };
        if !accepted {
            self.set_delivery(&messages, MessageStatus::Queued)?;
            messages.into_iter().try_for_each(|message| self.add_to_wake(message))?;
        }
        Ok(())
    }

    /// After the Leader's session was replaced: the new one takes over at once if the old was at work.
    pub(crate) fn restart_wake(&mut self) -> Result {
        let was_running = self.current_wake().is_some_and(|wake| wake.state != WakeState::Pending);
        self.end_wake()?;
        if was_running {
            self.notify_leader("You take over from an earlier Leader, in the middle of its turn.")?;
        }
        Ok(())
    }

    /// Whether something will wake the Leader without its doing anything.
    pub(crate) fn is_anything_pending(&self) -> bool {
        self.task.plan.lead == Lead::Manual
            || self.current_wake().is_some()
            || self.wants_completion().is_some()
            || self.will_wake_leader()
    }
}
