//! Lanes: one Assignment, or one review, run side by side. Only their synthesis counts as a result.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use tenon_types::{Code, Fault};

use crate::id::*;
use crate::item::FRESH;
use crate::{
    Actor, Assignment, Board, Checks, Commits, Duty, EventKind, GateOutcome, Result, RoleAgent, Run,
    RunState, Seat, TEXT_LIMIT, TaskState, code, given, invalid, names, refuse,
};

const LANES: RangeInclusive<usize> = 2..=8;

/// A Run's place among lanes. Their `group` is the first of the Runs that were started together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum RunPart {
    /// It has nothing to do with lanes.
    Whole,
    /// A retry has the same number.
    Lane {
        group: RunId,
        number: u32,
    },
    Synthesis {
        group: RunId,
        sources: Vec<RunId>,
    },
}

impl RunPart {
    pub fn group(&self) -> Option<RunId> {
        match *self {
            Self::Whole => None,
            Self::Lane { group, .. } | Self::Synthesis { group, .. } => Some(group),
        }
    }

    pub fn is_lane(&self) -> bool {
        matches!(self, Self::Lane { .. })
    }

    pub fn sources(&self) -> &[RunId] {
        if let Self::Synthesis { sources, .. } = self { sources } else { &[] }
    }
}

/// What a lane of work had made when its Run ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LaneChanges {
    pub commits: Commits,
    pub files: u64,
    /// Lines.
    pub added: u64,
    pub removed: u64,
    /// On these commits, and not on a merge. A lane that was cancelled or changed nothing has none.
    pub checks: Option<ChecksId>,
    /// Why some of the above is missing.
    pub error: Option<Fault>,
}

/// Lanes that start together are one attempt, with their first synthesis. Retries of different lanes
/// share one.
pub(crate) fn attempts<'a>(parts: impl IntoIterator<Item = &'a RunPart>) -> u32 {
    let mut alone = 0;
    let mut lanes = BTreeMap::<RunId, BTreeMap<u32, u32>>::new();
    let mut syntheses = BTreeSet::new();
    for part in parts {
        match *part {
            RunPart::Whole => alone += 1,
            RunPart::Lane { group, number } => {
                *lanes.entry(group).or_default().entry(number).or_default() += 1
            }
            RunPart::Synthesis { group, .. } => alone += u32::from(!syntheses.insert(group)),
        }
    }
    alone + lanes.values().filter_map(|runs| runs.values().max()).sum::<u32>()
}

pub fn require_lane_count(count: usize) -> Result {
    if LANES.contains(&count) {
        return Ok(());
    }
    let message = format!("There may be {} to {} lanes, not {count}", LANES.start(), LANES.end());
    invalid(message, "Give such a number, or name as many roles.")
}

impl Board {
    /// The latest Run of each of a group's lanes, in the lanes' order.
    pub fn lanes(&self, group: RunId) -> Vec<&Run> {
        let numbered = self.runs.iter().filter_map(|run| match run.part {
            RunPart::Lane { group: own, number } if own == group => Some((number, run)),
            _ => None,
        });
        numbered.collect::<BTreeMap<_, _>>().into_values().collect()
    }

    pub fn syntheses(&self, group: RunId) -> impl DoubleEndedIterator<Item = &Run> {
        self.runs.iter().filter(move |run| !run.part.is_lane() && run.part.group() == Some(group))
    }

    /// The item's groups of lanes, the oldest first.
    pub fn groups_of(&self, item: ItemId) -> impl DoubleEndedIterator<Item = RunId> {
        let first =
            self.runs.iter().filter(move |run| run.item() == Some(item) && run.part.group() == Some(run.id));
        first.map(|run| run.id)
    }

    /// The item's latest lanes, if its own Worker has had no Run since they started.
    pub fn unsynthesized(&self, item: ItemId) -> Option<RunId> {
        let group = self.groups_of(item).next_back()?;
        self.last_run_of(item).is_none_or(|own| own.id < group).then_some(group)
    }

    pub(crate) fn active_lanes(&self, item: ItemId) -> impl Iterator<Item = &Run> {
        self.active_runs().filter(move |run| run.item() == Some(item) && run.part.is_lane())
    }

    pub(crate) fn require_no_lanes(&self, item: ItemId) -> Result {
        let runs = names(self.active_lanes(item).map(|run| run.id));
        if runs.is_empty() {
            return Ok(());
        }
        let message = format!("Lanes are working on {item}: {runs}");
        refuse(code::RUN_ACTIVE, message, "Wait for their results, or cancel them.")
    }

    /// Each lane gets its own copy of what waits for the item's Worker.
    pub(crate) fn start_lanes(
        &mut self,
        item: ItemId,
        assignment: AssignmentId,
        agents: &[RoleAgent],
    ) -> Result<Vec<RunId>> {
        let earlier = self.runs.iter().filter_map(Run::lane).filter(|lane| lane.item == item);
        let first = earlier.map(|lane| lane.number).max().unwrap_or(0) + 1;
        let group = self.next_run();
        let waiting: Vec<_> = self.queued_for(Actor::Worker(item)).cloned().collect();
        let start = |(agent, number)| {
            let lane = LaneId { item, number };
            for message in &waiting {
                self.queue(message.from, Actor::Lane(lane), message.body.clone())?;
            }
            let duty = Duty::Work { item, assignment, lane: Some(lane) };
            self.add_run(duty, RunPart::Lane { group, number }, agent)
        };
        agents.iter().zip(first..).map(start).collect()
    }

    /// The synthesis of these Runs, which must be ended lanes of one group that `is_meant`.
    pub(crate) fn synthesis_of(
        &self,
        whose: impl std::fmt::Display,
        sources: &[RunId],
        is_meant: impl Fn(&Run) -> bool,
    ) -> Result<(RunId, RunPart)> {
        let wrong = |message: String| {
            refuse(code::INVALID_SOURCE, message, "Name ended Runs of its lanes, each once.")
        };
        let mut group = None;
        for (position, &id) in sources.iter().enumerate() {
            let run = self.runs.get(id)?;
            if !run.part.is_lane() || !is_meant(run) {
                return wrong(format!("{id} is not a lane of {whose}"));
            } else if sources[..position].contains(&id) {
                return wrong(format!("{id} is named twice"));
            } else if group.is_some() && group != run.part.group() {
                return wrong(format!("{id} and {} were not started together", sources[0]));
            } else if run.is_active() {
                let hint = "Leave it out, or wait for it.";
                return refuse(code::RUN_ACTIVE, format!("{id} has not ended"), hint);
            }
            group = run.part.group();
        }
        match group {
            Some(group) => Ok((group, RunPart::Synthesis { group, sources: sources.into() })),
            None => wrong("A synthesis needs a source".into()),
        }
    }

    /// Starts the item's own Worker on the lanes' Assignment, with their results. The other lanes go on.
    pub fn synthesize(
        &mut self,
        item: ItemId,
        sources: &[RunId],
        agent: &RoleAgent,
        input: Option<&str>,
    ) -> Result<GateOutcome<RunId>> {
        self.task.require_active()?;
        self.require_ready(self.idle_item(item)?, "Accept those first.")?;
        let (group, part) = self.synthesis_of(item, sources, |run| run.item() == Some(item))?;
        let input = input.map(|input| given("input", input, TEXT_LIMIT)).transpose()?;
        if let GateOutcome::Held(fault) = self.spend_attempt(item, &part)? {
            return Ok(GateOutcome::Held(fault));
        }
        let frozen = self.assignment_of(self.runs.get(group)?)?.clone();
        let input =
            frozen.input.clone().into_iter().chain(input).reduce(|all, next| format!("{all}\n\n{next}"));
        let assignment = self.assignments.add(|id| Assignment { id, input, ..frozen })?;
        self.vacate(Seat::Worker(item), "a synthesis started")?;
        self.items.get_mut(item)?.state = FRESH;
        self.log(EventKind::Item, item, format!("Synthesis of {}", names(sources)));
        self.add_run(Duty::Work { item, assignment, lane: None }, part, agent).map(GateOutcome::Open)
    }

    /// Stops the lanes that are still at work when their result is no longer wanted.
    pub(crate) fn cancel_lanes(&mut self, chosen: impl Fn(&Run) -> bool, why: &str) -> Result {
        let lanes = self.active_runs().filter(|run| run.part.is_lane() && chosen(run));
        for id in lanes.map(|run| run.id).collect::<Vec<_>>() {
            self.fail_run(id, crate::run::cancellation(why), None)?;
        }
        Ok(())
    }

    /// The ended Runs of lanes of work whose changes are not on record yet.
    fn unmeasured(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().filter(|run| run.lane().is_some() && !run.is_active() && run.made.is_none())
    }

    /// Those of them that can be measured now. A paused task runs no checks.
    pub fn lanes_to_measure(&self) -> impl Iterator<Item = &Run> {
        self.unmeasured().filter(|run| self.task.state == TaskState::Active || !self.is_worth_checking(run))
    }

    pub fn is_worth_checking(&self, lane: &Run) -> bool {
        let is_open = lane.item().is_some_and(|item| self.open_item(item).is_ok());
        is_open && !self.task.is_over() && !lane.is_cancelled()
    }

    /// Records what an ended lane has made, once.
    pub fn record_lane_changes(&mut self, id: RunId, made: LaneChanges) -> Result {
        if self.unmeasured().all(|run| run.id != id) {
            return Ok(());
        }
        let seat = self.runs.get(id)?.duty.seat().actor();
        self.log(EventKind::Checks, id, format!("{seat}: {}", self.describe_lane_changes(&made)));
        self.runs.get_mut(id)?.made = Some(made);
        Ok(())
    }

    /// Those that ran on what a lane has made.
    pub fn checks_of(&self, lane: &Run) -> Option<&Checks> {
        self.checks.get(lane.made.as_ref()?.checks?).ok()
    }

    /// Such as `2 files, +10 -3; the checks pass`.
    pub fn describe_lane_changes(&self, made: &LaneChanges) -> String {
        let LaneChanges { files, added, removed, .. } = made;
        let checks = match (made.checks.and_then(|id| self.checks.get(id).ok()), &made.error) {
            (_, Some(error)) => format!("not checked: {}", tenon_types::text::line(&error.message, 200)),
            (None, None) => "not checked".into(),
            (Some(checks), _) if checks.results.is_empty() => "there are no checks".into(),
            (Some(checks), _) => if checks.passed() { "the checks pass" } else { "the checks fail" }.into(),
        };
        format!("{files} file{}, +{added} -{removed}; {checks}", if *files == 1 { "" } else { "s" })
    }

    /// The lane's Run that will read a message: an active one, or a failed one if it is retried.
    pub(crate) fn reader_in(&self, lane: LaneId) -> Result<&Run> {
        self.open_item(lane.item)?;
        let Some(run) = self.runs.iter().rfind(|run| run.lane() == Some(lane)) else {
            let hint = "The item's Runs name their lanes.";
            return refuse(Code::NOT_FOUND, format!("There is no {lane}"), hint);
        };
        if let RunState::Completed { .. } = run.state {
            let message = format!("{lane} has ended, and has no next turn");
            return refuse(code::RUN_ENDED, message, "Give that to the synthesis as its input.");
        }
        Ok(run)
    }

    /// The flags that name a group's ended lanes.
    pub(crate) fn source_flags(&self, group: RunId) -> String {
        let ended = self.lanes(group).into_iter().filter(|run| !run.is_active());
        ended.map(|run| format!(" --source-run {}", run.id)).collect()
    }
}
