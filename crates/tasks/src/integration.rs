//! Checks, and the merges that they guard.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tenon_types::{Code, Digest, Fault};

use crate::id::*;
use crate::{
    Board, Commits, EventKind, Intake, ProjectName, Result, WorkspaceId, code, invalid, names, refuse,
};

/// Paths in each of some projects.
pub type Conflicts = BTreeMap<ProjectName, BTreeSet<String>>;

/// The projects' checks on one set of commits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Checks {
    pub id: ChecksId,
    pub commits: Commits,
    /// Stands for the trees and the commands. A pass holds for all commits with the same.
    pub key: Digest,
    /// Empty if there are no checks: the commits are then unverified.
    pub results: Vec<CheckResult>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckResult {
    pub project: ProjectName,
    pub command: String,
    pub passed: bool,
    /// The head and tail of what a failed one printed.
    pub log: String,
    /// It has passed, after it had failed on the same files.
    #[serde(default)]
    pub flaky: bool,
}

impl CheckResult {
    /// How it ended, in a word.
    pub fn outcome(&self) -> &'static str {
        match (self.passed, self.flaky) {
            (false, _) => "failed",
            (true, false) => "passed",
            (true, true) => "flaky",
        }
    }
}

impl Checks {
    pub fn passed(&self) -> bool {
        self.results.iter().all(|result| result.passed)
    }

    /// The commands that have passed only when they were run again.
    pub fn flaky(&self) -> impl Iterator<Item = &String> {
        self.results.iter().filter(|result| result.flaky).map(|result| &result.command)
    }

    /// The failed commands, each with what it printed.
    pub fn failures(&self) -> String {
        let failed = self.results.iter().filter(|result| !result.passed);
        let logs: Vec<_> = failed.map(|it| format!("$ {}\n{}", it.command, it.log.trim_end())).collect();
        logs.join("\n\n")
    }

    pub(crate) fn require_passed_on(&self, commits: &Commits) -> Result {
        if self.commits != *commits {
            return refuse(code::HEAD_MOVED, "The task's branch moved while the checks ran", "Try again.");
        } else if !self.passed() {
            let message = format!("The checks fail:\n{}", self.failures());
            return refuse(
                Code::CHECK_FAILED,
                message,
                "Fix the cause, or try again, which runs them again.",
            );
        }
        Ok(())
    }
}

/// One attempt to bring a change onto the task's branch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Integration {
    pub id: IntegrationId,
    #[serde(flatten)]
    pub state: IntegrationState,
    /// `None` for a sync.
    pub item: Option<ItemId>,
    #[serde(flatten)]
    pub purpose: MergePurpose,
    /// Where the branch must be for the swap.
    pub expected: Commits,
    /// The files as they were mended by hand, with the branch at `expected`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mend: Option<Commits>,
    /// What a sync takes in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub intakes: Vec<Intake>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "purpose", rename_all = "snake_case")]
pub enum MergePurpose {
    Merge {
        candidate: CandidateId,
    },
    /// Takes the item's merges off the branch.
    Revert,
    /// Takes in the user's commits. It is on record only if it got stuck.
    Sync,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub enum IntegrationState {
    /// `checks` is set once they have passed on `merged`: from then on, Git says whether it was swapped in.
    Running {
        merged: Option<Commits>,
        checks: Option<ChecksId>,
    },
    Committed {
        merged: Commits,
        checks: ChecksId,
    },
    Conflicted {
        paths: Conflicts,
    },
    /// `checks` is `None` if they could not be run.
    Failed {
        error: Fault,
        merged: Option<Commits>,
        checks: Option<ChecksId>,
    },
    Aborted,
}

impl Integration {
    /// What it merges, in words.
    pub fn subject(&self) -> String {
        match self.item {
            Some(item) => item.to_string(),
            None => names(self.intakes.iter().filter_map(|intake| intake.source.as_ref())),
        }
    }

    /// The files in which it conflicted.
    pub fn conflicts(&self) -> Conflicts {
        if let IntegrationState::Conflicted { paths } = &self.state {
            paths.clone()
        } else {
            Conflicts::new()
        }
    }

    pub fn is_running(&self) -> bool {
        matches!(self.state, IntegrationState::Running { .. })
    }

    /// Whether it can be resolved by hand and continued.
    pub fn is_stuck(&self) -> bool {
        matches!(
            self.state,
            IntegrationState::Conflicted { .. } | IntegrationState::Failed { merged: Some(_), .. }
        )
    }
}

impl Board {
    pub fn passed_checks(&self, key: &Digest) -> Option<&Checks> {
        self.checks.iter().rfind(|checks| checks.key == *key && checks.passed())
    }

    /// The checks on the base commits, which run before all others.
    pub fn baseline(&self) -> Option<&Checks> {
        self.checks.iter().next()
    }

    pub fn record_checks(
        &mut self,
        commits: Commits,
        key: Digest,
        mut results: Vec<CheckResult>,
    ) -> Result<ChecksId> {
        self.mark_flaky(&key, &mut results);
        let place = match self.running_integration() {
            _ if self.baseline().is_none() => "on the base commit".into(),
            Some(integration) => format!("with {}", integration.subject()),
            None if commits == self.task.heads() => "on the task's head".to_owned(),
            // They are a lane's, whose own event tells of them.
            None => return self.checks.add(|id| Checks { id, commits, key, results }),
        };
        let failed = names(results.iter().filter(|it| !it.passed).map(|it| format!("`{}`", it.command)));
        let has_run = !results.is_empty();
        let id = self.checks.add(|id| Checks { id, commits, key, results })?;
        if !failed.is_empty() {
            self.log(EventKind::Checks, id, format!("{failed} fails {place}"));
        } else if has_run {
            self.log(EventKind::Checks, id, format!("The checks pass {place}"));
        }
        Ok(id)
    }

    fn mark_flaky(&mut self, key: &Digest, results: &mut [CheckResult]) {
        for result in results.iter_mut().filter(|result| result.passed && !result.flaky) {
            let mut earlier = self.checks.iter().filter(|it| it.key == *key).flat_map(|it| &it.results);
            let is_failure =
                |it: &CheckResult| !it.passed && it.project == result.project && it.command == result.command;
            result.flaky = earlier.any(is_failure);
            drop(earlier);
            if result.flaky {
                let words =
                    format!("`{}` is flaky: it failed, then passed on the same files", result.command);
                self.log(EventKind::Checks, self.task.id, words);
            }
        }
    }

    /// There is at most one.
    pub fn running_integration(&self) -> Option<&Integration> {
        self.integrations.iter().rfind(|integration| integration.is_running())
    }

    /// The latest attempt to merge a Candidate, however it has ended.
    pub fn last_merge_of(&self, candidate: CandidateId) -> Option<&Integration> {
        self.integrations.iter().rfind(|merge| merge.purpose == MergePurpose::Merge { candidate })
    }

    /// The merge that has put a Candidate on the task's branch, unless it has been reverted.
    pub fn merge_of(&self, candidate: CandidateId) -> Option<&Integration> {
        let merges = self.merges_of(self.candidates.get(candidate).ok()?.item);
        merges.into_iter().find(|merge| merge.purpose == MergePurpose::Merge { candidate })
    }

    /// Notes whose files the workspace for resolving holds: nobody's, while they are being replaced.
    pub fn lay_out(&mut self, id: Option<IntegrationId>) {
        self.task_mut().laid_out = id;
        self.task_mut().laid_out_files = None;
    }

    /// Notes that it holds these files, which are those of a merge with the branch at `heads`.
    pub fn finish_layout(&mut self, id: IntegrationId, heads: Commits, files: Digest) -> Result {
        self.integrations.get_mut(id)?.expected = heads;
        self.task_mut().laid_out = Some(id);
        self.task_mut().laid_out_files = Some(files);
        Ok(())
    }

    /// Notes the commits that hold those files as they are now.
    pub fn record_mend(&mut self, id: IntegrationId, commits: Commits, files: Digest) -> Result {
        self.integrations.get_mut(id)?.mend = Some(commits);
        self.task_mut().laid_out_files = Some(files);
        Ok(())
    }

    /// The latest attempt at this merge that was mended by hand. The next goes on from that.
    pub fn mended(&self, item: Option<ItemId>, purpose: MergePurpose) -> Option<&Integration> {
        let same = self.integrations.iter().rev().filter(|it| it.item == item && it.purpose == purpose);
        let mut open = same.take_while(|it| !matches!(it.state, IntegrationState::Committed { .. }));
        open.find(|it| it.is_stuck() && it.mend.is_some())
    }

    /// The integration that is laid out to be mended, for as long as its item is open and no later one of it
    /// has come to a result.
    pub fn stuck_integration(&self) -> Option<&Integration> {
        let stuck = self.integrations.get(self.task.laid_out?).ok().filter(|it| it.is_stuck())?;
        let is_open = stuck.item.map_or(!self.task.is_over(), |item| self.idle_item(item).is_ok());
        (self.is_last_attempt(stuck) && is_open).then_some(stuck)
    }

    /// Whether no later integration of its item has come to a result.
    pub fn is_last_attempt(&self, attempt: &Integration) -> bool {
        let has_result =
            |it: &Integration| it.is_stuck() || matches!(it.state, IntegrationState::Committed { .. });
        let last = self.integrations.iter().rfind(|other| other.item == attempt.item && has_result(other));
        last.is_some_and(|last| last.id == attempt.id)
    }

    /// Records a sync that cannot go on until it is mended.
    pub fn add_stuck_sync(&mut self, intakes: Vec<Intake>, state: IntegrationState) -> Result<IntegrationId> {
        self.task.require_started()?;
        let expected = self.task.heads();
        let (item, purpose) = (None, MergePurpose::Sync);
        let running = IntegrationState::Running { merged: None, checks: None };
        let new = |id| Integration { id, state: running, item, purpose, expected, mend: None, intakes };
        let id = self.integrations.add(new)?;
        self.stop_integration(id, state).map(|()| id)
    }

    pub fn start_integration(&mut self, item: ItemId, purpose: MergePurpose) -> Result<IntegrationId> {
        self.task.require_started()?;
        self.idle_item(item)?;
        if let Some(other) = self.running_integration() {
            let message = format!("{} is still running", other.id);
            return refuse(code::INTEGRATION_RUNNING, message, "Wait for it, or abort it.");
        }
        let words = match purpose {
            MergePurpose::Merge { candidate } => {
                format!("Merging {} of {item}", self.chosen_candidate(item, Some(candidate))?.id)
            }
            MergePurpose::Revert => format!("Reverting {item}"),
            MergePurpose::Sync => return invalid("A sync is not of an item", "Sync the task."),
        };
        let state = IntegrationState::Running { merged: None, checks: None };
        let expected = self.task.heads();
        let (item, intakes) = (Some(item), Vec::new());
        // No review of a Candidate has covered what was mended by hand.
        if self.mended(item, purpose).is_some() {
            self.task_mut().has_own_changes = true;
        }
        let id = self.integrations.add(|id| Integration {
            id,
            state,
            item,
            purpose,
            expected,
            mend: None,
            intakes,
        })?;
        self.claim(WorkspaceId::Integration);
        self.log(EventKind::Integration, id, words);
        Ok(id)
    }

    fn running_mut(&mut self, id: IntegrationId) -> Result<&mut Integration> {
        if self.integrations.get(id)?.is_running() {
            self.integrations.get_mut(id)
        } else {
            let hint = "Accept its item again to start another.";
            refuse(Code::new("integration_ended"), format!("{id} has ended"), hint)
        }
    }

    /// Notes the intent to swap `expected` for the commits that these checks passed on.
    pub fn prepare_swap(&mut self, id: IntegrationId, expected: Commits, checks: ChecksId) -> Result {
        self.task.require_started()?;
        let passed = self.checks.get(checks)?;
        passed.require_passed_on(&passed.commits)?;
        let merged = Some(passed.commits.clone());
        let integration = self.running_mut(id)?;
        integration.expected = expected;
        integration.state = IntegrationState::Running { merged, checks: Some(checks) };
        Ok(())
    }

    /// Records a swap that Git has made. A reverted item is retired with it.
    pub fn commit_integration(&mut self, id: IntegrationId) -> Result {
        let integration = self.running_mut(id)?;
        let IntegrationState::Running { merged: Some(merged), checks: Some(checks) } =
            integration.state.clone()
        else {
            let message = format!("No checks have passed for {id}");
            return refuse(Code::CHECK_FAILED, message, "Accept its item again.");
        };
        integration.state = IntegrationState::Committed { merged: merged.clone(), checks };
        let Integration { item, purpose, .. } = *integration;
        let subject = integration.subject();
        self.move_heads(&merged);
        let reverted = item.filter(|_| purpose == MergePurpose::Revert);
        let done = if reverted.is_some() { "Reverted" } else { "Merged" };
        self.log(EventKind::Integration, id, format!("{done} {subject}"));
        reverted.map_or(Ok(()), |item| self.mark_retired(item))
    }

    /// Ends a running integration with the branch and its item as they were.
    pub fn stop_integration(&mut self, id: IntegrationId, state: IntegrationState) -> Result {
        let words = match &state {
            IntegrationState::Conflicted { paths } => {
                format!("conflicts in {}", names(paths.values().flatten()))
            }
            IntegrationState::Failed { checks: Some(_), .. } => "the checks fail".into(),
            IntegrationState::Failed { error, .. } => error.message.clone(),
            IntegrationState::Aborted => "aborted".into(),
            IntegrationState::Running { .. } | IntegrationState::Committed { .. } => {
                let message = format!("{id} cannot be stopped in that state");
                return refuse(code::ILLEGAL_TRANSITION, message, "Commit it instead.");
            }
        };
        let is_given_up = state == IntegrationState::Aborted && self.integrations.get(id)?.is_stuck();
        let integration = if is_given_up { self.integrations.get_mut(id)? } else { self.running_mut(id)? };
        integration.state = state;
        let Integration { item, purpose, .. } = *integration;
        let words = format!("The branch is unchanged by {}: {words}", integration.subject());
        self.log(EventKind::Integration, id, words);
        while let Some(mended) = self.mended(item, purpose).filter(|_| is_given_up) {
            self.integrations.get_mut(mended.id)?.mend = None;
        }
        Ok(())
    }
}
