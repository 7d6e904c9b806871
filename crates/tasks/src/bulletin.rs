//! Bulletins: the few things in a task that the user is to hear of, wherever they are.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenon_types::text;

use crate::{Board, Delivered, Pause, QuestionId, QuestionState, TaskId, TaskState};

const WORDS_LIMIT: usize = 4000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bulletin {
    pub at: Timestamp,
    pub task: TaskId,
    pub title: String,
    #[serde(flatten)]
    pub topic: Topic,
    /// Tenon's own words, in one line.
    pub text: String,
    /// An agent's words, if any.
    pub quote: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "topic", rename_all = "snake_case")]
pub enum Topic {
    Question { question: QuestionId },
    Plan,
    Pause,
    Message,
    Outcome,
}

impl Topic {
    /// Whether it asks for the user's action, and so is worth telling for as long as that is missing.
    pub fn needs_user(self) -> bool {
        matches!(self, Self::Question { .. } | Self::Plan | Self::Pause)
    }
}

impl Board {
    pub(crate) fn publish(&mut self, topic: Topic, words: &str, quote: &str) {
        self.bulletins.push(Bulletin {
            at: self.now,
            task: self.task.id,
            title: self.task.plan.title.clone(),
            topic,
            text: text::line(words, 1000),
            quote: text::clip(quote, WORDS_LIMIT, "It is longer.").into_owned(),
        });
    }

    pub(crate) fn publish_pause(&mut self, pause: &Pause) {
        let (cause, next) = self.explain_pause(pause);
        self.publish(Topic::Pause, &format!("is paused: {}. {next}", cause.trim_end_matches('.')), "");
    }

    /// A task that delivers itself is told of once it has.
    pub(crate) fn publish_completion(&mut self) {
        let TaskState::Completed { summary, verified, delivery } = self.task.state.clone() else { return };
        let checks = if verified { "its checks pass" } else { "unverified" };
        let overrides = if self.task.overrides.is_empty() { "" } else { ", and a review was overridden" };
        let branch = match delivery {
            None if self.task.is_answered() => ", and changed nothing".into(),
            None if self.task.plan.delivers => return,
            None => String::new(),
            Some(Delivered::Delivered { branch, .. }) => format!(", as the branch {branch}"),
            Some(Delivered::Failed { error }) => format!(", but not delivered: {error}"),
        };
        self.publish(Topic::Outcome, &format!("is completed ({checks}{overrides}){branch}"), &summary);
    }

    /// Whether what a bulletin asked of the user is still wanted.
    pub fn still_awaits(&self, topic: Topic) -> bool {
        match topic {
            Topic::Question { question } => {
                !self.task.is_over()
                    && self.questions.get(question).is_ok_and(|it| it.state == QuestionState::Open)
            }
            Topic::Plan => self.proposal().is_some(),
            Topic::Pause if self.task.state == TaskState::Draft => {
                let has_asked = self.open_questions().next().is_some() || self.proposal().is_some();
                self.wants_leader().is_none() && !has_asked
            }
            Topic::Pause => matches!(self.task.state, TaskState::Paused { .. }),
            Topic::Message | Topic::Outcome => false,
        }
    }
}
