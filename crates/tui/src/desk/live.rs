//! One live session, as the user sees and directs it.

use std::collections::VecDeque;
use std::time::Instant;

use tenon_agent::{Mode, Permissions};
use tenon_drivers::Steering;
use tenon_types::{CancellationToken, Place, SessionId, Steer, TurnId, Usage, text};
use tokio::sync::{mpsc, watch};

use super::news::{Ended, Wire};
use super::question::{Answer, Question};
use super::worker::Job;
use crate::last_use::LastUse;
use crate::look::Para;
use crate::words::{self, note};

/// What a session out of sight keeps for its user's return.
const MOST_UNSEEN: usize = 2000;

pub struct Live {
    pub wire: Wire,
    /// `None` until there is something to store.
    pub id: Option<SessionId>,
    pub place: Place,
    pub title: Option<String>,
    /// The start of the first prompt.
    pub preview: Option<String>,
    pub is_operator: bool,
    /// News waits for its turn.
    pub(super) has_bulletins: bool,
    pub pinned: bool,
    pub used_at: LastUse,
    pub model: String,
    pub mode: watch::Sender<Mode>,
    pub usage: Usage,
    pub context_percent: Option<usize>,
    pub busy: Option<Busy>,
    pub failed: bool,
    /// Those that the model does not have yet.
    pub steers: Vec<Steer>,
    pub queue: VecDeque<Order>,
    pub queries: usize,
    pub question: Option<Question>,
    /// How many it has had.
    pub questions: usize,
    /// Finished lines, which a UI takes.
    pub unseen: Vec<Para>,
    /// The blocks of text among them.
    pub unread: usize,
    /// What was typed but never acted on, which a UI gives back.
    pub returned: Vec<String>,
    pub(super) permissions: Option<Permissions>,
    pub(super) steering: Option<Steering>,
    pub(super) jobs: mpsc::UnboundedSender<(Job, CancellationToken)>,
}

/// A job, with the line that asked for it.
pub struct Order {
    pub job: Job,
    pub line: String,
}

pub struct Busy {
    pub since: Instant,
    pub doing: &'static str,
    pub now: Vec<Para>,
    pub cancel: CancellationToken,
    line: String,
}

impl Live {
    pub fn key(&self) -> usize {
        self.wire.key
    }

    pub fn name(&self) -> &str {
        self.title.as_deref().or(self.preview.as_deref()).unwrap_or("New session")
    }

    /// Tells the latest question from any other.
    pub fn question_id(&self) -> (usize, usize) {
        (self.key(), self.questions)
    }

    pub fn is_idle(&self) -> bool {
        self.busy.is_none() && self.queries == 0
    }

    pub fn say(&mut self, lines: impl IntoIterator<Item = Para>) {
        self.unseen.push(Para::blank());
        self.unseen.extend(lines);
    }

    /// Starts the job, or queues it.
    pub fn order(&mut self, job: Job, line: String) {
        if self.busy.is_some() {
            return self.queue.push_back(Order { job, line });
        }
        if matches!(job, Job::Ask(_) | Job::Shell(_) | Job::Skill(_)) {
            self.preview.get_or_insert_with(|| text::line(&line, 120));
        }
        let cancel = CancellationToken::new();
        self.busy = Some(Busy {
            since: Instant::now(),
            doing: job.doing(),
            now: Vec::new(),
            cancel: cancel.clone(),
            line,
        });
        (self.failed, self.used_at) = (false, LastUse::now());
        let _ = self.jobs.send((job, cancel));
    }

    /// Gives the news a turn, once the user's own messages have had theirs.
    pub(super) fn hear(&mut self) {
        if self.busy.is_none() && std::mem::take(&mut self.has_bulletins) {
            self.order(Job::Hear, String::new());
        }
    }

    /// Joins the running turn, or else is the next.
    pub fn steer(&mut self, text: String) {
        let steer = Steer { id: TurnId::random().to_string(), text };
        match &self.steering {
            Some(steering) if self.busy.is_some() && steering(steer.clone()) => self.steers.push(steer),
            _ => self.order(Job::Ask(steer.text.clone()), steer.text),
        }
    }

    /// Whether there was something to cancel.
    pub fn cancel(&mut self) -> bool {
        self.busy.iter().for_each(|busy| busy.cancel.cancel());
        self.question = None;
        self.busy.is_some()
    }

    pub fn answer(&mut self, answer: Answer) {
        if let Some(question) = self.question.take() {
            let _ = question.reply.send(answer);
        }
    }

    /// What waits goes on only after a job that ended well, since it may count on that.
    pub(super) fn ended(&mut self, ended: Ended) {
        let Some(busy) = self.busy.take() else { return };
        (self.question, self.used_at) = (None, LastUse::now());
        for Steer { text, .. } in self.steers.drain(..).rev() {
            self.queue.push_front(Order { job: Job::Ask(text.clone()), line: text });
        }
        match ended {
            Ended::Well if !busy.cancel.is_cancelled() => {
                return self.queue.pop_front().into_iter().for_each(|next| self.order(next.job, next.line));
            }
            Ended::Well => {}
            Ended::Early { failed } => self.failed = failed,
            Ended::Refused(fault) => {
                self.say(words::failure(&fault));
                self.returned.extend(Some(busy.line).filter(|line| !line.is_empty()));
                self.failed = true;
            }
        }
        self.returned.extend(self.queue.drain(..).map(|order| order.line));
    }

    pub(super) fn trim_unseen(&mut self) {
        if self.unseen.len() > 2 * MOST_UNSEEN {
            self.unseen
                .splice(..self.unseen.len() - MOST_UNSEEN, [note("… /history shows the earlier lines")]);
        }
    }
}

impl Busy {
    pub fn doing(&self) -> &'static str {
        if self.cancel.is_cancelled() { "Stopping" } else { self.doing }
    }
}
