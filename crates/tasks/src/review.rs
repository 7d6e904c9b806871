//! Reviews, which are tied to exact commits, and the gate that they make.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};
use tenon_types::{Code, Fault};

use crate::id::*;
use crate::lane::attempts;
use crate::{
    Actor, Board, Commits, Duty, EventKind, GateOutcome, MergeMethod, Result, RoleAgent, RunPart, RunState,
    StepKind, TEXT_LIMIT, code, given, names, refuse, require_lane_count,
};

/// The bases, and the commits that are compared with them.
type Range = (Commits, Commits);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ReviewRule {
    /// The whole task, once its heads are final.
    #[default]
    Final,
    /// Each Candidate.
    Always,
    /// On request.
    Leader,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Approve,
    #[serde(alias = "request_changes")]
    RequestChanges,
}

macro_rules! from_name {
    ($($name:ident),*) => {$(
        impl FromStr for $name {
            type Err = serde::de::value::Error;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                Self::deserialize(text.trim().to_lowercase().into_deserializer())
            }
        }
    )*};
}

from_name!(MergeMethod, ReviewRule, StepKind, Verdict);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Review {
    pub id: ReviewId,
    pub status: ReviewState,
    #[serde(flatten)]
    pub subject: ReviewSubject,
    pub bases: Commits,
    pub commits: Commits,
    pub run: RunId,
    /// What the Leader said of the work when it asked to complete the task.
    pub report: Option<String>,
    /// A review that completes without one is not an approval.
    pub verdict: Option<Verdict>,
    /// The findings that came with the verdict, until they are its Run's report.
    #[serde(default, rename = "verdictFindings", skip_serializing_if = "Option::is_none")]
    pub findings: Option<String>,
    /// Why the work went on without its approval.
    pub overridden: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "subject", rename_all = "snake_case")]
pub enum ReviewSubject {
    Candidate {
        candidate: CandidateId,
    },
    /// The task's heads.
    Heads,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReviewState {
    Pending,
    Running,
    Completed,
    Failed,
}

impl Review {
    pub fn is_active(&self) -> bool {
        matches!(self.status, ReviewState::Pending | ReviewState::Running)
    }
}

fn require_ended<'a>(mut reviews: impl Iterator<Item = &'a Review>) -> Result {
    reviews.find(|review| review.is_active()).map_or(Ok(()), |review| {
        let hint = format!("Wait for {}, or cancel it.", review.run);
        refuse(code::RUN_ACTIVE, format!("{} is reading the same commits", review.id), hint)
    })
}

impl Board {
    /// What a review of the subject would compare now.
    pub fn range(&self, subject: ReviewSubject) -> Result<Range> {
        match subject {
            ReviewSubject::Heads => Ok((self.task.bases(), self.task.heads())),
            ReviewSubject::Candidate { candidate } => {
                self.candidates.get(candidate).map(|it| (it.bases.clone(), it.commits.clone()))
            }
        }
    }

    /// The reviews of exactly these commits, the newest first.
    fn reviews_of(&self, (bases, commits): &Range) -> Vec<&Review> {
        self.reviews.iter().rev().filter(|it| it.commits == *commits && it.bases == *bases).collect()
    }

    /// `None` for a review of the whole task.
    pub fn item_of(&self, review: &Review) -> Option<ItemId> {
        let ReviewSubject::Candidate { candidate } = review.subject else { return None };
        self.candidates.get(candidate).ok().map(|it| it.item)
    }

    pub fn part_of(&self, review: &Review) -> &RunPart {
        self.runs.get(review.run).map_or(&RunPart::Whole, |run| &run.part)
    }

    fn require_review_left(&self, earlier: &[&Review], next: &RunPart) -> Result {
        let most = self.task.plan.budget.max_attempts;
        if attempts(earlier.iter().map(|review| self.part_of(review)).chain([next])) <= most {
            return Ok(());
        }
        let message = format!("These commits have had {most} reviews, which is the budget of attempts");
        let hint =
            "Change them, go on with an override and its reason, or have the user raise --max-attempts.";
        refuse(code::ATTEMPT_LIMIT, message, hint)
    }

    /// Starts a review, unless one of the same commits is under way.
    pub fn request_review(&mut self, subject: ReviewSubject, reviewer: &RoleAgent) -> Result<ReviewId> {
        self.task.require_active()?;
        let range = self.range(subject)?;
        let earlier = self.reviews_of(&range);
        if let Some(review) = earlier.iter().find(|it| it.is_active() && !self.part_of(it).is_lane()) {
            return Ok(review.id);
        }
        self.require_review_left(&earlier, &RunPart::Whole)?;
        self.add_review(subject, range, RunPart::Whole, reviewer)
    }

    /// Starts a review in each lane, and gives the first. Their verdicts are only advice for a synthesis.
    pub fn request_review_lanes(
        &mut self,
        subject: ReviewSubject,
        reviewers: &[RoleAgent],
    ) -> Result<ReviewId> {
        self.task.require_active()?;
        require_lane_count(reviewers.len())?;
        let range = self.range(subject)?;
        let group = self.next_run();
        let earlier = self.reviews_of(&range);
        require_ended(earlier.iter().copied())?;
        self.require_review_left(&earlier, &RunPart::Whole)?;
        let first = ReviewId::new(self.task.id, self.reviews.iter().count() as u32 + 1);
        for (reviewer, number) in reviewers.iter().zip(1..) {
            self.add_review(subject, range.clone(), RunPart::Lane { group, number }, reviewer)?;
        }
        Ok(first)
    }

    /// Starts the review that weighs lanes' findings and gives the verdict.
    pub fn synthesize_reviews(&mut self, sources: &[RunId], reviewer: &RoleAgent) -> Result<ReviewId> {
        self.task.require_active()?;
        let (group, part) = self.synthesis_of("a review", sources, |run| run.review().is_some())?;
        self.add_to_group(group, part, reviewer)
    }

    /// One more review of exactly the commits that the Run `like` read.
    pub(crate) fn add_to_group(
        &mut self,
        like: RunId,
        part: RunPart,
        reviewer: &RoleAgent,
    ) -> Result<ReviewId> {
        let Some(Review { subject, bases, commits, .. }) =
            self.reviews.iter().find(|it| it.run == like).cloned()
        else {
            return refuse(code::INVALID_SOURCE, format!("{like} is not a review"), "Name a Reviewer's Run.");
        };
        let range = (bases, commits);
        let earlier = self.reviews_of(&range);
        require_ended(earlier.iter().copied().filter(|it| !part.is_lane() && !self.part_of(it).is_lane()))?;
        self.require_review_left(&earlier, &part)?;
        self.add_review(subject, range, part, reviewer)
    }

    pub(crate) fn add_review(
        &mut self,
        subject: ReviewSubject,
        (bases, commits): Range,
        part: RunPart,
        reviewer: &RoleAgent,
    ) -> Result<ReviewId> {
        let run = self.next_run();

        let review = self.reviews.add(|id| Review {
            id,
            status: ReviewState::Pending,
            subject,
            bases,
            commits,
            run,
            report: None,
            verdict: None,
            findings: None,
            overridden: None,
        })?;
        let what = match subject {
            ReviewSubject::Candidate { candidate } => candidate.to_string(),
            ReviewSubject::Heads => self.task.id.to_string(),
        };
        let how = match &part {
            RunPart::Whole => String::new(),
            RunPart::Lane { number, .. } => format!(", in lane {number}"),
            RunPart::Synthesis { sources, .. } => format!(", as the synthesis of {}", names(sources)),
        };
        self.log(EventKind::Review, review, format!("Requested for {what}{how}"));
        self.add_run(Duty::Review { review }, part, reviewer).map(|_| review)
    }

    /// Keeps a review's state in step with its Run's.
    pub(crate) fn follow_run(&mut self, id: RunId) -> Result {
        let run = self.runs.get(id)?;
        let Some(review) = run.review() else { return Ok(()) };
        self.reviews.get_mut(review)?.status = match run.state {
            RunState::Queued => ReviewState::Pending,
            RunState::Running | RunState::Parked { .. } => ReviewState::Running,
            RunState::Completed { .. } => ReviewState::Completed,
            RunState::Failed { .. } => ReviewState::Failed,
        };
        Ok(())
    }

    /// The Reviewer gives it while it runs. The user may also give one that a completed review lacks.
    pub fn give_verdict(&mut self, id: ReviewId, verdict: Verdict) -> Result {
        self.task.require_started()?;
        let review = self.reviews.get(id)?;
        let is_missing =
            self.by == Actor::User && review.status == ReviewState::Completed && review.verdict.is_none();
        if !review.is_active() && !is_missing {
            return refuse(Code::new("review_ended"), format!("{id} has ended"), "Request a new review.");
        }
        self.reviews.get_mut(id)?.verdict = Some(verdict);
        let words = if verdict == Verdict::Approve { "approve" } else { "request changes" };
        self.log(EventKind::Review, id, format!("Verdict: {words}"));
        Ok(())
    }

    /// Goes with [`Self::give_verdict`].
    pub fn give_findings(&mut self, id: ReviewId, findings: &str) -> Result {
        self.reviews.get_mut(id)?.findings = Some(given("findings", findings, TEXT_LIMIT)?);
        Ok(())
    }

    pub fn findings_of<'a>(&'a self, review: &'a Review) -> Option<&'a str> {
        review.findings.as_deref().or_else(|| self.runs.get(review.run).ok()?.output())
    }

    /// A Reviewer's report: the findings of its verdict, then its last words.
    pub(crate) fn take_report(&mut self, id: ReviewId, last_words: String) -> Result<String> {
        Ok(match self.reviews.get_mut(id)?.findings.take() {
            Some(findings) if last_words.trim().is_empty() => findings,
            Some(findings) if !last_words.contains(findings.trim()) => format!("{findings}\n\n{last_words}"),
            _ => last_words,
        })
    }

    pub(crate) fn review_pending(&self, review: ReviewId) -> Result<GateOutcome<()>> {
        let run = self.reviews.get(review)?.run;
        let hint = match self.by {
            Actor::Leader => "End your turn. Its result will wake you; then make this call again.".into(),
            _ => format!("Wait with `tenon task run wait {run}`, then try again."),
        };
        let fault = Fault::new(code::REVIEW_PENDING, format!("{review} must finish first"));
        Ok(GateOutcome::Held(fault.hint(hint)))
    }

    /// The first of the latest lanes on the subject, if no other review has followed them and they have
    /// something to say, now or later.
    pub fn lanes_awaiting_synthesis(&self, subject: ReviewSubject) -> Option<&Review> {
        let reviews = self.reviews_of(&self.range(subject).ok()?);
        let first = reviews
            .iter()
            .find(|it| !self.part_of(it).is_lane() || self.part_of(it).group() == Some(it.run))?;
        let has_word = |run: &&crate::Run| {
            let review = run.review().and_then(|id| self.reviews.get(id).ok());
            run.is_active() || run.output().is_some() || review.is_some_and(|it| it.verdict.is_some())
        };
        Some(*first).filter(|first| first.overridden.is_none() && self.lanes(first.run).iter().any(has_word))
    }

    /// The same for lanes, which are never a verdict by themselves.
    fn pass_lanes(&mut self, first: ReviewId, overriding: Option<&str>) -> Result<GateOutcome<()>> {
        let group = self.reviews.get(first)?.run;
        let synthesize = match self.by {
            Actor::Leader => "Call review_request with their Runs as source_run".into(),
            _ => format!("Run `tenon task review request {}{}`", self.task.id, self.source_flags(group)),
        };
        let lanes = self.lanes(group);
        let overriding =
            overriding.filter(|_| self.by == Actor::User || lanes.iter().any(|run| !run.is_cancelled()));
        match (lanes.iter().find(|run| run.is_active()).and_then(|run| run.review()), overriding) {
            (Some(active), _) => self.review_pending(active),
            (None, Some(reason)) => self.override_review(first, reason),
            (None, None) => refuse(
                Code::new("synthesis_due"),
                format!("The lanes of {first} have ended, and only their synthesis gives a verdict"),
                format!("{synthesize}, or go on with an override and its reason."),
            ),
        }
    }

    fn override_review(&mut self, id: ReviewId, reason: &str) -> Result<GateOutcome<()>> {
        self.reviews.get_mut(id)?.overridden = Some(given("reason", reason, TEXT_LIMIT)?);
        self.task_mut().overrides.push(format!("{id}: {reason}"));
        self.log(EventKind::Review, id, format!("Overridden: {reason}"));
        Ok(GateOutcome::Open(()))
    }

    /// Lets the subject pass if it is approved, or needs no review and has none against it, or has been
    /// reviewed and is overridden. A review that is due and missing is started.
    pub(crate) fn pass_review(
        &mut self,
        subject: ReviewSubject,
        is_due: bool,
        overriding: Option<&str>,
        reviewer: Result<RoleAgent>,
    ) -> Result<GateOutcome<()>> {
        if let Some(first) = self.lanes_awaiting_synthesis(subject) {
            return self.pass_lanes(first.id, overriding);
        }
        let all = self.reviews_of(&self.range(subject)?);
        let (lanes, reviews): (Vec<_>, Vec<_>) = all.into_iter().partition(|it| self.part_of(it).is_lane());
        let is_latest = |lane: &&Review| reviews.first().is_none_or(|review| review.id < lane.id);
        if lanes.iter().any(|lane| lane.overridden.is_some() && is_latest(lane)) {
            return Ok(GateOutcome::Open(()));
        }
        // A lane's objection stands until a review that counts has given a verdict.
        let is_due = is_due || lanes.iter().any(|lane| lane.verdict == Some(Verdict::RequestChanges));
        let Some(&latest) = reviews.first() else {
            if !is_due {
                return Ok(GateOutcome::Open(()));
            }
            return self.request_review(subject, &reviewer?).and_then(|review| self.review_pending(review));
        };
        // A later review that gave no verdict does not undo an earlier one's.
        let counts = |review: &&&Review| {
            review.status == ReviewState::Completed || review.verdict == Some(Verdict::RequestChanges)
        };
        let judged = reviews.iter().filter(counts).find_map(|review| Some((review.id, review.verdict?)));
        let id = judged.map_or(latest.id, |(id, _)| id);
        // Cancelling the review that the user asked for is no way around it.
        let is_cancelled = |review: &&Review| self.runs.get(review.run).is_ok_and(crate::Run::is_cancelled);
        let may_override = self.by == Actor::User || judged.is_some() || !reviews.iter().all(is_cancelled);
        match (judged.map(|(_, verdict)| verdict), overriding.filter(|_| may_override)) {
            _ if latest.is_active() => self.review_pending(latest.id),
            (Some(Verdict::Approve), _) => Ok(GateOutcome::Open(())),
            (None, _) if !is_due => Ok(GateOutcome::Open(())),
            _ if self.reviews.get(id)?.overridden.is_some() => Ok(GateOutcome::Open(())),
            (_, Some(reason)) => self.override_review(id, reason),
            (Some(Verdict::RequestChanges), None) => refuse(
                Code::new("changes_requested"),
                format!("{id} requests changes"),
                "Make them, or go on with an override and its reason.",
            ),
            (None, None) => {
                self.request_review(subject, &reviewer?).and_then(|review| self.review_pending(review))
            }
        }
    }
}
