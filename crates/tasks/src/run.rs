//! Runs: one requested execution of a Worker or a Reviewer, with at most one result.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tenon_types::{Code, Fault, Usage, text};

use crate::id::*;
use crate::{
    Actor, Assignment, Board, CandidateSource, Commits, EventKind, LaneChanges, MessageBody, MessageStatus,
    Result, ReviewRule, ReviewSubject, RoleAgent, RunPart, Seat, code, invalid, refuse,
};

const OUTPUT_LIMIT: usize = 1 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub id: RunId,
    #[serde(flatten)]
    pub state: RunState,
    #[serde(flatten)]
    pub duty: Duty,
    pub part: RunPart,
    /// Only a lane of work has it, once it has ended.
    pub made: Option<LaneChanges>,
    pub agent: RoleAgent,
    pub session: RoleSessionId,
    pub turn: RunTurn,
    /// The final messages of its earlier turns, after which a queued message made it go on.
    pub earlier_reports: Vec<String>,
    pub usage: Usage,
    pub created_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "role")]
pub enum Duty {
    #[serde(rename = "worker")]
    Work { item: ItemId, assignment: AssignmentId, lane: Option<LaneId> },
    #[serde(rename = "reviewer")]
    Review { review: ReviewId },
}

/// The first three are active.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum RunState {
    Queued,
    Running,
    /// The provider asked to be left alone.
    Parked {
        until: Timestamp,
    },
    /// It ran. That does not mean that it is right.
    Completed {
        output: String,
    },
    /// `output` is a report that arrived all the same.
    Failed {
        failure: Fault,
        output: Option<String>,
    },
}

/// The input that a Run's agent is working on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunTurn {
    /// From 1. An outcome of an earlier one is void.
    pub number: u32,
    /// It starts with the Assignment or the review's subject.
    pub briefs: bool,
    pub messages: Vec<MessageId>,
    /// The agent has it on record.
    pub accepted: bool,
}

/// How an agent's turn ended.
#[derive(Clone, Debug)]
pub enum TurnEnding {
    /// With its final message, and the commits of its saved workspace.
    Reported {
        output: String,
        commits: Commits,
    },
    Failed {
        failure: Fault,
        output: Option<String>,
    },
    Parked {
        until: Timestamp,
    },
}

impl Duty {
    pub fn seat(self) -> Seat {
        match self {
            Self::Work { lane: Some(lane), .. } => Seat::Lane(lane),
            Self::Work { item, .. } => Seat::Worker(item),
            Self::Review { review } => Seat::Reviewer(review),
        }
    }
}

impl Run {
    pub fn is_active(&self) -> bool {
        !matches!(self.state, RunState::Completed { .. } | RunState::Failed { .. })
    }

    pub fn item(&self) -> Option<ItemId> {
        if let Duty::Work { item, .. } = self.duty { Some(item) } else { None }
    }

    pub fn lane(&self) -> Option<LaneId> {
        if let Duty::Work { lane, .. } = self.duty { lane } else { None }
    }

    pub fn is_cancelled(&self) -> bool {
        self.failure().is_some_and(|failure| failure.code == Code::CANCELLED)
    }

    pub fn review(&self) -> Option<ReviewId> {
        if let Duty::Review { review } = self.duty { Some(review) } else { None }
    }

    /// All that it has reported, in order.
    pub fn reports(&self) -> Option<String> {
        let all = self.earlier_reports.iter().map(String::as_str).chain(self.output());
        all.map(String::from).reduce(|all, next| format!("{all}\n\n[Then, after a message:]\n{next}"))
    }

    pub fn failure(&self) -> Option<&Fault> {
        if let RunState::Failed { failure, .. } = &self.state { Some(failure) } else { None }
    }

    pub fn output(&self) -> Option<&str> {
        match &self.state {
            RunState::Completed { output } => Some(output),
            RunState::Failed { output, .. } => output.as_deref(),
            _ => None,
        }
    }
}

pub(crate) fn cancellation(why: impl Into<String>) -> Fault {
    Fault::new(Code::CANCELLED, why)
}

/// Why a final message cannot be a Run's output.
fn flaw(output: &str) -> Option<Fault> {
    let cause = match output.len() {
        _ if output.trim().is_empty() => "is empty",
        _ if output.contains('\0') => "holds a NUL",
        length if length > OUTPUT_LIMIT => "is over 1 MiB",
        _ => return None,
    };
    let fault = Fault::new(Code::new("invalid_output"), format!("The agent's final message {cause}"));
    Some(fault.hint("Its work is saved: dispatch the item again."))
}

impl Board {
    pub fn active_runs(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().filter(|run| run.is_active())
    }

    /// That of the item's own Worker, and not of a lane.
    pub(crate) fn active_run_of(&self, item: ItemId) -> Option<&Run> {
        self.active_runs().find(|run| run.duty.seat() == Seat::Worker(item))
    }

    /// The same, whether or not it has ended.
    pub fn last_run_of(&self, item: ItemId) -> Option<&Run> {
        self.runs.iter().rfind(|run| run.duty.seat() == Seat::Worker(item))
    }

    pub fn assignment_of(&self, run: &Run) -> Result<&Assignment> {
        match run.duty {
            Duty::Work { assignment, .. } => self.assignments.get(assignment),
            Duty::Review { .. } => invalid(format!("{} is a review", run.id), "Name a Worker's Run."),
        }
    }

    /// Whether the Run goes on from an earlier one's files. A synthesis does so only when it is retried.
    pub fn has_earlier_work(&self, run: &Run) -> bool {
        let mut earlier = self.runs.iter().take_while(|other| other.id < run.id);
        match run.part {
            RunPart::Synthesis { .. } => earlier.any(|other| other.duty == run.duty),
            _ => earlier.any(|other| other.duty.seat() == run.duty.seat()),
        }
    }

    pub(crate) fn next_run(&self) -> RunId {
        RunId::new(self.task.id, self.runs.iter().count() as u32 + 1)
    }

    pub(crate) fn add_run(&mut self, duty: Duty, part: RunPart, agent: &RoleAgent) -> Result<RunId> {
        let session = self.seat(duty.seat(), agent)?;
        let messages = self.take_queued(duty.seat().actor())?;

        let id = self.runs.add(|id| Run {
            id,
            state: RunState::Queued,
            duty,
            part,
            made: None,
            agent: agent.clone(),
            session,
            turn: RunTurn { number: 1, briefs: true, messages, accepted: false },
            earlier_reports: Vec::new(),
            usage: Usage::default(),
            created_at: self.now,
            started_at: None,
            ended_at: None,
        })?;
        self.log(EventKind::Run, id, format!("Queued for {}", duty.seat().actor()));
        Ok(id)
    }

    /// Takes a Run up, for the first time or after it was parked, paused or cut off by a crash.
    pub fn start_run(&mut self, id: RunId) -> Result {
        self.task.require_active()?;
        let Run { duty, ref state, .. } = *self.require_active_run(id)?;
        if *state != RunState::Running {
            let run = self.runs.get_mut(id)?;
            run.state = RunState::Running;
            run.started_at.get_or_insert(self.now);
            self.log(EventKind::Run, id, format!("Running for {}", duty.seat().actor()));
            self.follow_run(id)?;
        }
        self.claim(duty.seat().workspace());
        Ok(())
    }

    fn require_active_run(&self, id: RunId) -> Result<&Run> {
        match self.runs.get(id)? {
            run if run.is_active() => Ok(run),
            _ => refuse(code::RUN_ENDED, format!("{id} has ended"), "Dispatch its item again for more work."),
        }
    }

    /// The agent has recorded the turn's input.
    pub fn accept_turn(&mut self, id: RunId, number: u32) -> Result {
        let turn = self.runs.get(id)?.turn.clone();
        if turn.number == number && !turn.accepted {
            self.runs.get_mut(id)?.turn.accepted = true;
            self.set_delivery(&turn.messages, MessageStatus::Delivered)?;
        }
        Ok(())
    }

    /// Moves an active Run on to the messages that wait for it.
    pub(crate) fn next_turn(&mut self, id: RunId, messages: Vec<MessageId>) -> Result {
        let turn = &mut self.runs.get_mut(id)?.turn;
        *turn = RunTurn { number: turn.number + 1, briefs: false, messages, accepted: false };
        Ok(())
    }

    /// Takes the outcome of a turn: the result, its Candidate and the Leader's message in one. Under the
    /// rule `always`, the Candidate's review starts with `reviewer`. A late outcome ends nothing.
    pub fn end_turn(
        &mut self,
        id: RunId,
        number: u32,
        ending: TurnEnding,
        reviewer: Option<&RoleAgent>,
    ) -> Result {
        let run = self.runs.get(id)?;
        let duty = run.duty;
        let is_current = run.turn.number == number;
        match (ending, &run.state) {
            (TurnEnding::Reported { output, .. }, RunState::Failed { failure, output: None })
                if is_current && flaw(&output).is_none() =>
            {
                self.runs.get_mut(id)?.state =
                    RunState::Failed { failure: failure.clone(), output: Some(output) };
                Ok(())
            }
            _ if !is_current || !run.is_active() => Ok(()),
            (TurnEnding::Parked { until }, _) => {
                self.runs.get_mut(id)?.state = RunState::Parked { until };
                self.log(EventKind::Run, id, format!("Parked until {until:.0}, as the provider asked"));
                Ok(())
            }
            (TurnEnding::Failed { failure, output }, _) => {
                self.fail_run(id, failure, output.filter(|output| flaw(output).is_none()))
            }
            (TurnEnding::Reported { mut output, commits }, _) => {
                if let Duty::Review { review } = duty {
                    output = self.take_report(review, output)?;
                }
                let queued = self.take_queued(duty.seat().actor())?;
                if !queued.is_empty() {
                    self.runs.get_mut(id)?.earlier_reports.extend(flaw(&output).is_none().then_some(output));
                    return self.next_turn(id, queued);
                } else if let Some(failure) = flaw(&output) {
                    return self.fail_run(id, failure, None);
                }
                let mut candidate = None;
                if let Duty::Work { item, assignment, lane: None } = duty {
                    let bases = self.assignments.get(assignment)?.bases.clone();
                    candidate = Some(self.add_candidate(
                        item,
                        &output,
                        CandidateSource::Run { run: id },
                        bases,
                        commits,
                    )?);
                }
                let words = format!("Completed for {}: {}", duty.seat().actor(), text::line(&output, 160));
                self.end_run(id, RunState::Completed { output }, &words)?;
                if let Some((candidate, reviewer)) = candidate.zip(reviewer)
                    && self.task.plan.review == ReviewRule::Always
                {
                    let subject = ReviewSubject::Candidate { candidate };
                    self.add_review(subject, self.range(subject)?, RunPart::Whole, reviewer)?;
                }
                Ok(())
            }
        }
    }

    pub fn cancel_run(&mut self, id: RunId) -> Result {
        self.require_active_run(id)?;
        self.fail_run(id, cancellation(format!("Cancelled by {}", self.by)), None)
    }

    pub(crate) fn fail_run(&mut self, id: RunId, failure: Fault, output: Option<String>) -> Result {
        let run = self.runs.get(id)?;
        let words = format!("Failed for {}: {failure}", run.duty.seat().actor());
        self.note_failure(run.session, &failure)?;
        self.end_run(id, RunState::Failed { failure, output }, &words)
    }

    fn end_run(&mut self, id: RunId, state: RunState, words: &str) -> Result {
        let run = self.runs.get_mut(id)?;
        run.state = state;
        run.ended_at = Some(self.now);
        let from = run.duty.seat().actor();
        let turn = run.turn.clone();
        match &run.state {
            _ if turn.accepted => {}
            RunState::Failed { failure, .. } if failure.code == Code::DELIVERY_UNKNOWN => {
                self.set_delivery(&turn.messages, MessageStatus::Unknown)?
            }
            _ => self.set_delivery(&turn.messages, MessageStatus::Queued)?,
        }
        self.log(EventKind::Run, id, words);
        self.follow_run(id)?;
        self.queue(from, Actor::Leader, MessageBody::Result { run: id })
    }
}
