//! When a task counts as done, and its delivery.

use serde::{Deserialize, Serialize};
use tenon_types::{Code, Fault};

use crate::{
    Actor, Board, ChecksId, GateOutcome, Result, Review, ReviewRule, ReviewState, ReviewSubject, RoleAgent,
    TEXT_LIMIT, TaskState, code, given, names, refuse,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum Delivered {
    Delivered { branch: String, merged: bool },
    Failed { error: Fault },
}

impl Board {
    /// What must hold before the final checks are worth running.
    pub fn require_finished(&self) -> Result {
        self.task.require_started()?;
        let open = names(self.open_items().map(|item| item.id));
        if !open.is_empty() {
            let message = format!("These items are still open: {open}");
            return refuse(Code::new("items_open"), message, "Accept or retire each.");
        }
        let questions = names(self.open_questions().map(|question| question.id));
        if !questions.is_empty() {
            let message = format!("The user has not answered {questions}");
            return refuse(Code::new("question_open"), message, "Wait for the answer.");
        }
        // The review's gate knows whether its lanes must still be waited for.
        let Some(run) = self.active_runs().find(|run| !run.part.is_lane()) else { return Ok(()) };
        match run.review() {
            Some(review) => self.review_pending(review)?.into_result(),
            None => {
                refuse(code::RUN_ACTIVE, format!("{} is still active", run.id), "Wait for it, or cancel it.")
            }
        }
    }

    /// `checks` must have passed on the present heads. If a review is due, it is started with `reviewer`.
    pub fn complete(
        &mut self,
        checks: ChecksId,
        summary: Option<&str>,
        overriding: Option<&str>,
        reviewer: Result<RoleAgent>,
    ) -> Result<GateOutcome<()>> {
        self.require_finished()?;
        if self.by == Actor::Leader && self.has_unread_word_of_user() {
            let hint = "Read it first. If it does not follow this result, end your turn: it will wake you.";
            return refuse(Code::new("message_waiting"), "The user has sent you a message", hint);
        }
        self.checks.get(checks)?.require_passed_on(&self.task.heads())?;
        let summary = summary.map(|summary| given("summary", summary, TEXT_LIMIT)).transpose()?;
        let is_due = match self.task.plan.review {
            ReviewRule::Final => self.task.heads() != self.task.bases(),
            ReviewRule::Always => self.task.has_own_changes,
            ReviewRule::Leader => false,
        };
        if let GateOutcome::Held(fault) =
            self.pass_review(ReviewSubject::Heads, is_due, overriding, reviewer)?
        {
            let is_awaited =
                |it: &&Review| it.status == ReviewState::Pending && it.subject == ReviewSubject::Heads;
            if let Some(review) = self.reviews.iter().rfind(is_awaited) {
                self.reviews.get_mut(review.id)?.report = summary;
            }
            return Ok(GateOutcome::Held(fault));
        }
        self.cancel_lanes(|_| true, "The task was completed without it")?;
        let results = &self.checks.get(checks)?.results;
        let verified =
            self.task.plan.projects.iter().all(|project| results.iter().any(|it| it.project == project.name));
        let summary = summary.unwrap_or_else(|| self.task.plan.title.clone());
        let words = format!("Completed: {summary}");
        self.enter(TaskState::Completed { summary, verified, delivery: None }, words);
        self.publish_completion();
        self.end_wake().map(GateOutcome::Open)
    }

    pub fn record_delivery(&mut self, outcome: Delivered) -> Result {
        let words = match &outcome {
            Delivered::Delivered { branch, merged } => {
                format!("Delivered as the branch {branch}{}", if *merged { ", and merged" } else { "" })
            }
            Delivered::Failed { error } => format!("Not delivered: {error}"),
        };
        let is_awaited = self.wants_delivery();
        let TaskState::Completed { delivery, .. } = &mut self.task_mut().state else {
            return Err(self.task.wrong_state());
        };
        if delivery.replace(outcome.clone()) != Some(outcome) {
            self.log_task(words);
        }
        if is_awaited {
            self.publish_completion();
        }
        Ok(())
    }
}
