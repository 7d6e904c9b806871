//! Messages between the user and the roles, and questions for the user.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenon_types::Code;

use crate::id::*;
use crate::{
    Actor, Board, EventKind, LINE_LIMIT, Lead, Pause, Result, RunState, TEXT_LIMIT, TaskState, Topic, Wake,
    WakeState, all_given, code, given, names, refuse,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Message {
    pub id: MessageId,
    pub status: MessageStatus,
    pub at: Timestamp,
    pub from: Actor,
    pub to: Actor,
    pub mode: SendMode,
    #[serde(flatten)]
    pub body: MessageBody,
}

impl Message {
    /// Whether it is on its way into a live turn.
    pub fn is_steering(&self) -> bool {
        self.mode == SendMode::Steer && self.status == MessageStatus::Submitted
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum MessageBody {
    Text {
        text: String,
    },
    /// Points to the Run's result, which is stored once.
    Result {
        run: RunId,
    },
    /// The one reminder of a Leader that stopped too early.
    Reminder,
}

/// None falls back to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SendMode {
    /// For the next turn.
    Queue,
    /// Into the live turn, between two steps.
    Steer,
    /// Ends the live turn, and starts the next.
    Interrupt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MessageStatus {
    Queued,
    /// Handed to the agent, which has not recorded it yet.
    Submitted,
    Delivered,
    /// The turn that it was to steer ended first, or a completion took the place of the Leader's turn.
    Undelivered,
    /// Tenon stopped while it was being handed over. It is not sent again.
    Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Question {
    pub id: QuestionId,
    #[serde(flatten)]
    pub state: QuestionState,
    pub text: String,
    pub options: Vec<String>,
}

impl Question {
    /// The option that a typed number stands for, or else what was typed. Among options that are numbers
    /// themselves, the one that is typed is meant.
    pub fn meant<'a>(&'a self, typed: &'a str) -> &'a str {
        let same = self.options.iter().find(|option| *option == typed);
        let numbered = || self.options.get(typed.parse::<usize>().ok()?.checked_sub(1)?);
        same.or_else(numbered).map_or(typed, String::as_str)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum QuestionState {
    Open,
    Answered { answer: String },
}

impl Board {
    pub fn send(&mut self, to: Actor, text: &str, mode: SendMode) -> Result<MessageId> {
        self.task.require_open()?;
        if let Err(why) = Actor::recipient(&to.to_string()) {
            return crate::invalid(why, "Name one of those.");
        }
        let body = MessageBody::Text { text: given("message", text, TEXT_LIMIT)? };
        match (self.by, to, mode) {
            (Actor::User, Actor::Leader | Actor::Worker(_) | Actor::Lane(_), _)
            | (Actor::Leader, Actor::Worker(_) | Actor::Lane(_), _)
            | (Actor::Operator, Actor::Leader, _)
            | (Actor::Leader, Actor::User, SendMode::Queue)
            | (Actor::Worker(_) | Actor::Lane(_), Actor::Leader, SendMode::Queue) => {}
            (Actor::Worker(_) | Actor::Lane(_), ..) => {
                let message = "A Worker can only queue a message for the Leader";
                return refuse(code::OUT_OF_SCOPE, message, "Send it so.");
            }
            (from, ..) => {
                let message = format!("{from} cannot send this to {to}");
                return refuse(code::OUT_OF_SCOPE, message, "Name another recipient, or queue it.");
            }
        }
        let run = match to {
            Actor::Worker(item) => {
                self.open_item(item)?;
                let own = self.active_run_of(item);
                let lanes = names(self.active_lanes(item).filter_map(crate::Run::lane));
                if own.is_none() && !lanes.is_empty() {
                    let hint = format!("Send it to each that should know: {lanes}.");
                    let message = format!("{item} has a Worker in each lane");
                    return refuse(Code::new("lanes_active"), message, hint);
                }
                own
            }
            Actor::Lane(lane) => Some(self.reader_in(lane)?),
            _ => None,
        };
        let run = run.filter(|run| run.state == RunState::Running && run.turn.accepted).map(|run| run.id);
        let is_leading = |wake: &Wake| matches!(wake.state, WakeState::Running { accepted: true, .. });
        let is_in_turn = run.is_some() || to == Actor::Leader && self.current_wake().is_some_and(is_leading);
        if mode != SendMode::Queue && !(is_in_turn && self.task.state == TaskState::Active) {
            return refuse(
                code::NO_LIVE_TURN,
                format!("{to} is not in a turn"),
                "Queue the message instead.",
            );
        }
        let id = self.add_message(self.by, to, mode, body)?;
        match (mode, run) {
            (SendMode::Interrupt, Some(run)) => {
                self.take_queued(to).and_then(|all| self.next_turn(run, all))?
            }
            (SendMode::Interrupt, None) => self.end_wake()?,
            (SendMode::Queue | SendMode::Steer, _) => {}
        }
        self.log(EventKind::Message, id, format!("To {to}: {text}"));
        if to == Actor::User {
            self.publish(Topic::Message, "has a message from its Leader", text);
        } else if to == Actor::Leader && self.task.state == (TaskState::Paused { pause: Pause::Stalled }) {
            self.resume()?;
        }
        Ok(id)
    }

    pub(crate) fn queue(&mut self, from: Actor, to: Actor, body: MessageBody) -> Result {
        self.add_message(from, to, SendMode::Queue, body).map(drop)
    }

    /// One that waits for the Leader joins its next wake; with no Leader, it is the user's to read.
    fn add_message(
        &mut self,
        from: Actor,
        to: Actor,
        mode: SendMode,
        body: MessageBody,
    ) -> Result<MessageId> {
        let status = match to {
            _ if mode == SendMode::Steer => MessageStatus::Submitted,
            Actor::User => MessageStatus::Delivered,
            Actor::Leader if self.task.plan.lead == Lead::Manual => MessageStatus::Delivered,
            _ => MessageStatus::Queued,
        };
        // It may change what the Leader would complete.
        if to == Actor::Leader && matches!(body, MessageBody::Text { .. }) {
            self.task_mut().deferred_completion = None;
        }
        let id = self.messages.add(|id| Message { id, status, at: self.now, from, to, mode, body })?;
        if to == Actor::Leader && status == MessageStatus::Queued {
            self.add_to_wake(id)?;
        }
        Ok(id)
    }

    pub(crate) fn notify_leader(&mut self, text: &str) -> Result {
        if self.task.plan.lead == Lead::Agent {
            self.queue(Actor::Tenon, Actor::Leader, MessageBody::Text { text: text.into() })?;
        }
        Ok(())
    }

    /// Wakes the Leader if the user has done a part of its job.
    pub(crate) fn tell_leader_of_user(&mut self, text: &str) -> Result {
        if self.by == Actor::User && self.task.state != TaskState::Draft {
            self.notify_leader(text)?;
        }
        Ok(())
    }

    pub(crate) fn has_unread_word_of_user(&self) -> bool {
        let mut words = self.messages.iter().filter(|it| it.from.speaks_for_user() && it.to == Actor::Leader);
        words.any(|message| message.status == MessageStatus::Queued || message.is_steering())
    }

    pub(crate) fn queued_for(&self, to: Actor) -> impl Iterator<Item = &Message> {
        self.messages
            .iter()
            .filter(move |message| message.to == to && message.status == MessageStatus::Queued)
    }

    /// Marks a recipient's queued messages as handed over.
    pub(crate) fn take_queued(&mut self, to: Actor) -> Result<Vec<MessageId>> {
        let ids: Vec<_> = self.queued_for(to).map(|message| message.id).collect();
        self.set_delivery(&ids, MessageStatus::Submitted).map(|()| ids)
    }

    pub fn set_delivery(&mut self, ids: &[MessageId], status: MessageStatus) -> Result {
        ids.iter().try_for_each(|&id| self.messages.get_mut(id).map(|message| message.status = status))
    }

    /// Closes the steering messages that are still on their way and that `chosen` picks, as undelivered
    /// or unknown.
    pub fn drop_steering(&mut self, chosen: impl Fn(&Message) -> bool, status: MessageStatus) -> Result {
        let open = self.messages.iter().filter(|it| it.is_steering() && chosen(it));
        let ids: Vec<_> = open.map(|message| message.id).collect();
        let words = if status == MessageStatus::Unknown {
            "Whether it was delivered is unknown"
        } else {
            "Not delivered: the turn ended first"
        };
        ids.iter().for_each(|id| self.log(EventKind::Message, id, words));
        self.set_delivery(&ids, status)
    }

    pub fn open_questions(&self) -> impl Iterator<Item = &Question> {
        self.questions.iter().filter(|question| question.state == QuestionState::Open)
    }

    pub fn ask(&mut self, text: &str, options: &[String]) -> Result<QuestionId> {
        self.task.require_open()?;
        let question = given("question", text, TEXT_LIMIT)?;
        let options = all_given("option", options, LINE_LIMIT)?;
        let numbered = options.iter().zip(1..).map(|(option, number)| format!("\n{number}. {option}"));
        let quote = question.clone() + &numbered.collect::<String>();
        let id =
            self.questions.add(|id| Question { id, state: QuestionState::Open, text: question, options })?;
        self.log(EventKind::Question, id, format!("Asked: {text}"));
        self.publish(Topic::Question { question: id }, &format!("asks ({id})"), &quote);
        Ok(id)
    }

    pub fn answer(&mut self, id: QuestionId, answer: &str) -> Result {
        self.task.require_open()?;
        let question = self.questions.get_mut(id)?;
        if question.state != QuestionState::Open {
            let hint = "Send the Leader a message instead.";
            return refuse(Code::new("question_answered"), format!("{id} is answered"), hint);
        }
        question.state = QuestionState::Answered { answer: given("answer", answer, TEXT_LIMIT)? };
        let text = format!("You asked ({id}): {}\n\nThe answer: {answer}", question.text);
        self.log(EventKind::Question, id, format!("Answered: {answer}"));
        let from = if self.by == Actor::Operator { Actor::Operator } else { Actor::User };
        self.queue(from, Actor::Leader, MessageBody::Text { text })
    }
}
