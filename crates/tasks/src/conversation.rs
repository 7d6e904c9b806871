//! Messages between the user and the roles, and questions for the user.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenon_types::Fault;

use crate::id::*;
use crate::{
    Actor, Board, EventKind, LINE_LIMIT, Lead, Pause, RunState, Seat, TEXT_LIMIT, TaskState, Topic,
    WakeState, all_given, given, names, refuse,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Message {
    pub id: MessageId,
    pub status: Delivery,
    pub at: Timestamp,
    pub from: Actor,
    pub to: Recipient,
    pub mode: Mode,
    #[serde(flatten)]
    pub body: Body,
}

impl Message {
    /// Whether it is on its way into a live turn.
    pub fn is_steering(&self) -> bool {
        self.mode == Mode::Steer && self.status == Delivery::Submitted
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Body {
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recipient {
    User,
    Leader,
    /// The item's Worker.
    Item(ItemId),
    Lane(LaneId),
}

impl Recipient {
    pub fn seat(self) -> Option<Seat> {
        match self {
            Self::User => None,
            Self::Leader => Some(Seat::Leader),
            Self::Item(item) => Some(Seat::Worker(item)),
            Self::Lane(lane) => Some(Seat::Lane(lane)),
        }
    }
}

impl fmt::Display for Recipient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::User => Actor::User,
            Self::Leader => Actor::Leader,
            Self::Item(item) => Actor::Worker(item),
            Self::Lane(lane) => Actor::Lane(lane),
        }
        .fmt(f)
    }
}

impl FromStr for Recipient {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(Actor::User) => Ok(Self::User),
            Ok(Actor::Leader) => Ok(Self::Leader),
            Ok(Actor::Worker(item)) => Ok(Self::Item(item)),
            Ok(Actor::Lane(lane)) => Ok(Self::Lane(lane)),
            _ => Err("a recipient is leader, user, an item such as task-1/work-2, or a lane of one".into()),
        }
    }
}

/// None falls back to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// For the next turn.
    Queue,
    /// Into the live turn, between two steps.
    Steer,
    /// Ends the live turn, and starts the next.
    Interrupt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    Queued,
    /// Handed to the agent, which has not recorded it yet.
    Submitted,
    Delivered,
    /// The turn that it was to steer ended first.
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
    pub fn send(&mut self, to: Recipient, text: &str, mode: Mode) -> Result<MessageId, Fault> {
        self.task.require_open()?;
        let body = Body::Text { text: given("message", text, TEXT_LIMIT)? };
        match (self.by, to, mode) {
            (Actor::User, Recipient::Leader | Recipient::Item(_) | Recipient::Lane(_), _)
            | (Actor::Leader, Recipient::Item(_) | Recipient::Lane(_), _)
            | (Actor::Operator, Recipient::Leader, _)
            | (Actor::Leader, Recipient::User, Mode::Queue)
            | (Actor::Worker(_) | Actor::Lane(_), Recipient::Leader, Mode::Queue) => {}
            (Actor::Worker(_) | Actor::Lane(_), ..) => {
                return refuse(
                    "out_of_scope",
                    "A Worker can only queue a message for the Leader",
                    "Send it so.",
                );
            }
            _ => {
                return refuse(
                    "out_of_scope",
                    format!("{} cannot send this to {to}", self.by),
                    "Name another recipient, or queue it.",
                );
            }
        }
        let run = match to {
            Recipient::Item(item) => {
                let own = self.open_item(item).map(|_| self.active_run_of(item))?;
                let lanes = names(self.active_lanes(item).filter_map(crate::Run::lane));
                if own.is_none() && !lanes.is_empty() {
                    let hint = format!("Send it to each that should know: {lanes}.");
                    return refuse("lanes_active", format!("{item} has a Worker in each lane"), hint);
                }
                own
            }
            Recipient::Lane(lane) => Some(self.reader_in(lane)?),
            Recipient::User | Recipient::Leader => None,
        };
        let run = run.filter(|run| run.state == RunState::Running && run.turn.accepted).map(|run| run.id);
        let leads = self
            .current_wake()
            .is_some_and(|wake| matches!(wake.state, WakeState::Running { accepted: true, .. }));
        let is_live = self.task.state == TaskState::Active
            && if to == Recipient::Leader { leads } else { run.is_some() };
        if mode != Mode::Queue && !is_live {
            return refuse("no_live_turn", format!("{to} is not in a turn"), "Queue the message instead.");
        }
        let (at, from) = (self.now, self.by);
        let id = match (mode, run) {
            (Mode::Queue, _) => self.post(from, to, body)?,
            (Mode::Steer, _) => self.messages.add(|id| Message {
                id,
                status: Delivery::Submitted,
                at,
                from,
                to,
                mode,
                body,
            })?,
            (Mode::Interrupt, run) => {
                let id = self.post(from, to, body)?;
                self.messages.get_mut(id)?.mode = mode;
                match run {
                    Some(run) => self.take_queued(to).and_then(|messages| self.next_turn(run, messages))?,
                    None => self.end_wake()?,
                }
                id
            }
        };
        self.log(EventKind::Message, id, format!("To {to}: {text}"));
        if to == Recipient::User {
            self.publish(Topic::Message, "has a message from its Leader", text);
        } else if to == Recipient::Leader && self.task.state == (TaskState::Paused { pause: Pause::Stalled })
        {
            self.resume()?;
        }
        Ok(id)
    }

    /// Queues a message. One for the Leader joins its next wake; with no Leader, it is the user's to read.
    pub(crate) fn post(&mut self, from: Actor, to: Recipient, body: Body) -> Result<MessageId, Fault> {
        let is_read_by_user =
            to == Recipient::User || (to == Recipient::Leader && self.task.plan.lead == Lead::Manual);
        let (at, status) = (self.now, if is_read_by_user { Delivery::Delivered } else { Delivery::Queued });
        let id = self.messages.add(|id| Message { id, status, at, from, to, mode: Mode::Queue, body })?;
        if to == Recipient::Leader && !is_read_by_user {
            self.add_to_wake(id)?;
        }
        Ok(id)
    }

    pub(crate) fn notify_leader(&mut self, text: &str) -> Result<(), Fault> {
        if self.task.plan.lead == Lead::Agent {
            self.post(Actor::Tenon, Recipient::Leader, Body::Text { text: text.into() })?;
        }
        Ok(())
    }

    /// Wakes the Leader if the user has done a part of its job.
    pub(crate) fn tell_leader_of_user(&mut self, text: &str) -> Result<(), Fault> {
        if self.by == Actor::User && self.task.state != TaskState::Draft {
            self.notify_leader(text)
        } else {
            Ok(())
        }
    }

    pub(crate) fn has_unread_word_of_user(&self) -> bool {
        self.messages.iter().any(|message| {
            message.from.speaks_for_user()
                && message.to == Recipient::Leader
                && matches!(
                    (message.status, message.mode),
                    (Delivery::Queued, _) | (Delivery::Submitted, Mode::Steer)
                )
        })
    }

    /// Marks a recipient's queued messages as handed over.
    pub(crate) fn take_queued(&mut self, to: Recipient) -> Result<Vec<MessageId>, Fault> {
        let queued =
            self.messages.iter().filter(|message| message.to == to && message.status == Delivery::Queued);
        let ids: Vec<_> = queued.map(|message| message.id).collect();
        self.set_delivery(&ids, Delivery::Submitted).map(|()| ids)
    }

    pub fn mark_delivered(&mut self, ids: &[MessageId]) -> Result<(), Fault> {
        self.set_delivery(ids, Delivery::Delivered)
    }

    pub(crate) fn requeue(&mut self, ids: &[MessageId]) -> Result<(), Fault> {
        self.set_delivery(ids, Delivery::Queued)
    }

    pub(crate) fn set_delivery(&mut self, ids: &[MessageId], status: Delivery) -> Result<(), Fault> {
        ids.iter().try_for_each(|&id| self.messages.get_mut(id).map(|message| message.status = status))
    }

    /// Closes the steering messages that are still on their way and that `chosen` picks, as undelivered
    /// or unknown.
    pub fn drop_steering(
        &mut self,
        chosen: impl Fn(&Message) -> bool,
        status: Delivery,
    ) -> Result<(), Fault> {
        let open = self.messages.iter().filter(|it| it.is_steering() && chosen(it));
        let ids: Vec<_> = open.map(|message| message.id).collect();
        let words = if status == Delivery::Unknown {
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

    pub fn ask(&mut self, text: &str, options: &[String]) -> Result<QuestionId, Fault> {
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

    pub fn answer(&mut self, id: QuestionId, answer: &str) -> Result<(), Fault> {
        self.task.require_open()?;
        let question = self.questions.get_mut(id)?;
        if question.state != QuestionState::Open {
            return refuse(
                "question_answered",
                format!("{id} is answered"),
                "Send the Leader a message instead.",
            );
        }
        question.state = QuestionState::Answered { answer: given("answer", answer, TEXT_LIMIT)? };
        let text = format!("You asked ({id}): {}\n\nThe answer: {answer}", question.text);
        self.log(EventKind::Question, id, format!("Answered: {answer}"));
        let from = if self.by == Actor::Operator { Actor::Operator } else { Actor::User };
        self.post(from, Recipient::Leader, Body::Text { text }).map(drop)
    }
}
