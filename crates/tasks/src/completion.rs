//! When a task counts as done, and its delivery.

use serde::{Deserialize, Serialize};
use tenon_types::{Code, Fault};

use crate::{
    Actor, Board, ChecksId, GateOutcome, Result, Review, ReviewId, ReviewRule, ReviewState, ReviewSubject,
    RoleAgent, TEXT_LIMIT, Task, TaskState, Verdict, WakeState, code, given, names, refuse,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum Delivered {
    Delivered { branch: String, merged: bool },
    Failed { error: Fault },
}

/// A completion that was asked for, and takes effect if this review approves.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeferredCompletion {
    pub review: ReviewId,
    pub summary: Option<String>,
}

impl Task {
    /// Whether it is completed with no change, so that its summary is all that there is to deliver.
    pub fn is_answered(&self) -> bool {
        matches!(self.state, TaskState::Completed { delivery: None, .. }) && self.heads() == self.bases()
    }

    /// Whether it is completed after a wait for its review, so that whoever asked may ask again.
    pub fn is_completed_after_review(&self) -> bool {
        matches!(self.state, TaskState::Completed { .. }) && self.deferred_completion.is_some()
    }
}

fn given_summary(summary: Option<&str>) -> Result<Option<String>> {
    summary.map(|summary| given("summary", summary, TEXT_LIMIT)).transpose()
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

    fn require_last_word(&self) -> Result {
        self.require_finished()?;
        if self.by == Actor::Leader && self.has_unread_word_of_user() {
            let hint = "Read it first. If it does not follow this result, end your turn: it will wake you.";
            return refuse(Code::new("message_waiting"), "The user has sent you a message", hint);
        }
        Ok(())
    }

    /// `checks` must have passed on the present heads. If a review is due, it is started with `reviewer`.
    pub fn complete(
        &mut self,
        checks: ChecksId,
        summary: Option<&str>,
        overriding: Option<&str>,
        reviewer: Result<RoleAgent>,
    ) -> Result<GateOutcome<()>> {
        self.require_last_word()?;
        self.checks.get(checks)?.require_passed_on(&self.task.heads())?;
        let summary = given_summary(summary)?.or_else(|| self.task.deferred_completion.clone()?.summary);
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
                self.reviews.get_mut(review.id)?.report.clone_from(&summary);
            }
            return self.defer_completion(fault, summary.as_deref()).map(GateOutcome::Held);
        }
        let verified = self.covers_all_projects(checks)?;
        self.enter_completed(summary, verified).map(GateOutcome::Open)
    }

    /// Completes a task that only asked a question. With no change, there is nothing to check or review.
    pub fn complete_with_answer(&mut self, answer: &str) -> Result {
        self.require_last_word()?;
        let has_left_out =
            self.task.plan.projects.iter().flat_map(|it| &it.left_out).any(|it| it.workspace.is_some());
        if self.task.heads() != self.task.bases() || has_left_out {
            let hint = "Give a summary instead, so that they are checked and delivered.";
            return refuse(
                Code::new("task_has_changes"),
                format!("{} has changed files", self.task.id),
                hint,
            );
        }
        self.set_weakened_tests(Vec::new());
        self.enter_completed(Some(given("answer", answer, TEXT_LIMIT)?), false)
    }

    fn enter_completed(&mut self, said: Option<String>, verified: bool) -> Result {
        self.cancel_lanes(|_| true, "The task was completed without it")?;
        let words = format!("Completed: {}", said.as_ref().unwrap_or(&self.task.plan.title));
        self.task_mut().summaries.push(said.unwrap_or_default());
        self.enter(TaskState::Completed { summary: self.task.summary(), verified, delivery: None }, words);
        self.publish_completion();
        self.end_wake()?;
        // They would wake the Leader as soon as the task is reopened, before the user has said why.
        self.drop_waiting_results()
    }

    /// Has a completion that the review of the whole task holds up take effect once that approves. Gives the
    /// refusal for its caller.
    pub fn defer_completion(&mut self, refusal: Fault, summary: Option<&str>) -> Result<Fault> {
        let is_awaited = |it: &&Review| {
            it.is_active() && it.subject == ReviewSubject::Heads && !self.part_of(it).is_lane()
        };
        let Some(&Review { id: review, run, .. }) = self.reviews.iter().rfind(is_awaited) else {
            return Ok(refusal);
        };
        if self.has_unread_word_of_user() {
            return Ok(refusal);
        }
        let summary = given_summary(summary)?.or_else(|| self.task.deferred_completion.clone()?.summary);
        self.task_mut().deferred_completion = Some(DeferredCompletion { review, summary });
        if self.by == Actor::Tenon {
            // The approval that it acted on is outdated.
            self.drop_waiting_results()?;
        }
        Ok(refusal.hint(match self.by {
            Actor::Leader => "End your turn. An approval completes the task; anything else wakes you.".into(),
            _ => format!("An approval completes the task. Wait for it with `tenon task run wait {run}`."),
        }))
    }

    /// The deferred completion, once its review has approved and the Leader is in no turn.
    pub fn wants_completion(&self) -> Option<&DeferredCompletion> {
        let deferred = self.task.deferred_completion.as_ref()?;
        let review = self.reviews.get(deferred.review).ok()?;
        let is_approved = review.status == ReviewState::Completed && review.verdict == Some(Verdict::Approve);
        let is_idle = self.current_wake().is_none_or(|wake| wake.state == WakeState::Pending);
        (self.task.state == TaskState::Active && is_approved && is_idle).then_some(deferred)
    }

    /// Gives up a deferred completion that was refused when its time had come.
    pub fn give_up_completion(&mut self, cause: &Fault) -> Result {
        let Some(&DeferredCompletion { review, .. }) = self.wants_completion() else { return Ok(()) };
        self.task_mut().deferred_completion = None;
        self.log_task(format!("Not completed, though {review} approves: {}", cause.message));
        if self.task.plan.lead == crate::Lead::Manual {
            self.publish(crate::Topic::Pause, "could not be completed", &cause.message);
        }
        self.notify_leader(&format!("{review} approves, but the task could not be completed: {cause}"))
    }

    /// Answers a call that repeats a deferred completion. Its summary replaces that one's.
    pub fn repeat_completion(&mut self, summary: Option<&str>) -> Result {
        self.task.require(self.task.is_completed_after_review())?;
        let Some(said) = given_summary(summary)? else { return Ok(()) };
        let task = self.task_mut();
        task.summaries.pop();
        task.summaries.push(said);
        let whole = task.summary();
        if let TaskState::Completed { summary, .. } = &mut task.state {
            *summary = whole;
        }
        Ok(())
    }

    /// Before the task is reopened.
    pub(crate) fn forget_completion(&mut self) {
        let task = self.task_mut();
        task.deferred_completion = None;
        task.weakened_tests.clear();
        // Earlier releases kept it only there.
        if let TaskState::Completed { summary, .. } = &task.state
            && task.summaries.is_empty()
        {
            task.summaries.push(summary.clone());
        }
    }

    pub fn record_delivery(&mut self, outcome: Delivered) -> Result {
        let words = match &outcome {
            Delivered::Delivered { branch, merged } => {
                let into =
                    self.task.merged_into().filter(|_| *merged).map(|it| format!(", and merged into {it}"));
                format!("Delivered as the branch {branch}{}", into.unwrap_or_default())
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
