//! When a task counts as done, and its delivery.

use serde::{Deserialize, Serialize};
use tenon_types::Fault;

use crate::{
    Actor, Board, ChecksId, GateOutcome, ItemState, ReviewRule, ReviewState, RoleAgent, Subject, TEXT_LIMIT,
    TaskState, given, names, refuse,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum Delivered {
    Delivered { branch: String, merged: bool },
    Failed { error: Fault },
}

impl Board {
    /// What must hold before the final checks are worth running.
    pub fn require_finished(&self) -> Result<(), Fault> {
        self.task.require_started()?;
        let open = names(
            self.items.iter().filter(|item| matches!(item.state, ItemState::Open { .. })).map(|item| item.id),
        );
        let questions = names(self.open_questions().map(|question| question.id));
        // The review's gate knows whether its lanes must still be waited for.
        match self.active_runs().find(|run| !run.part.is_lane()) {
            _ if !open.is_empty() => {
                refuse("items_open", format!("These items are still open: {open}"), "Accept or retire each.")
            }
            _ if !questions.is_empty() => refuse(
                "question_open",
                format!("The user has not answered {questions}"),
                "Wait for the answer.",
            ),
            Some(run) => match run.review() {
                Some(review) => self.review_pending::<()>(review)?.into_result(),
                None => {
                    refuse("run_active", format!("{} is still active", run.id), "Wait for it, or cancel it.")
                }
            },
            None => Ok(()),
        }
    }

    /// `checks` must have passed on the present heads. If a review is due, it is started with `reviewer`.
    pub fn complete(
        &mut self,
        checks: ChecksId,
        summary: Option<&str>,
        overriding: Option<&str>,
        reviewer: Result<RoleAgent, Fault>,
    ) -> Result<GateOutcome<()>, Fault> {
        self.require_finished()?;
        if self.by == Actor::Leader && self.has_unread_word_of_user() {
            return refuse(
                "message_waiting",
                "The user has sent you a message",
                "Read it first. If it does not follow this result, end your turn: it will wake you.",
            );
        }
        self.checks.get(checks)?.vouch_for(&self.task.heads())?;
        let summary = summary.map(|summary| given("summary", summary, TEXT_LIMIT)).transpose()?;
        let is_due = match self.task.plan.review {
            ReviewRule::Final => self.task.heads() != self.task.bases(),
            ReviewRule::Always => self.task.has_own_changes,
            ReviewRule::Leader => false,
        };
        if let GateOutcome::Held(fault) = self.pass_review(Subject::Heads, is_due, overriding, reviewer)? {
            if let Some(review) = self
                .reviews
                .iter()
                .rfind(|review| review.status == ReviewState::Pending && review.subject == Subject::Heads)
            {
                self.reviews.get_mut(review.id)?.report = summary;
            }
            return Ok(GateOutcome::Held(fault));
        }
        self.cancel_lanes(|_| true, "The task was completed without it")?;
        let results = &self.checks.get(checks)?.results;
        let verified =
            self.task.plan.projects.iter().all(|project| results.iter().any(|it| it.project == project.name));
        let summary = summary.unwrap_or_else(|| self.task.plan.title.clone());
        self.enter(
            TaskState::Completed { summary: summary.clone(), verified, delivery: None },
            format!("Completed: {summary}"),
        );
        self.publish_completion();
        self.end_wake().map(GateOutcome::Open)
    }

    pub fn record_delivery(&mut self, outcome: Delivered) -> Result<(), Fault> {
        let words = match &outcome {
            Delivered::Delivered { branch, merged: false } => format!("Delivered as the branch {branch}"),
            Delivered::Delivered { branch, merged: true } => {
                format!("Delivered as the branch {branch}, and merged")
            }
            Delivered::Failed { error } => format!("Not delivered: {error}"),
        };
        let is_awaited = self.wants_delivery();
        let TaskState::Completed { delivery, .. } = &mut self.task_mut().state else {
            return self.task.require(false);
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
