//! Checks, and the merges that they guard.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tenon_types::{Digest, Fault};

use crate::id::*;
use crate::{Board, Commits, EventKind, ProjectName, WorkspaceId, names, refuse};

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
}

impl Checks {
    pub fn passed(&self) -> bool {
        self.results.iter().all(|result| result.passed)
    }

    /// The failed commands, each with what it printed.
    pub fn failures(&self) -> String {
        let failed = self.results.iter().filter(|result| !result.passed);
        failed
            .map(|result| format!("$ {}\n{}", result.command, result.log.trim_end()))
            .collect::<Vec<_>>()
            .join("\n\n")
    }

    pub(crate) fn vouch_for(&self, commits: &Commits) -> Result<(), Fault> {
        match (self.commits == *commits, self.passed()) {
            (true, true) => Ok(()),
            (true, false) => refuse(
                "check_failed",
                format!("The checks fail:\n{}", self.failures()),
                "Fix the cause, then try again.",
            ),
            (false, _) => refuse("head_moved", "The task's branch moved while the checks ran", "Try again."),
        }
    }
}

/// One attempt to bring a change onto the task's branch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Integration {
    pub id: IntegrationId,
    #[serde(flatten)]
    pub state: IntegrationState,
    pub item: ItemId,
    #[serde(flatten)]
    pub purpose: Purpose,
    /// Where the branch must be for the swap.
    pub expected: Commits,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "purpose", rename_all = "snake_case")]
pub enum Purpose {
    Merge {
        candidate: CandidateId,
    },
    /// Takes the item's merges off the branch.
    Revert,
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
        results: Vec<CheckResult>,
    ) -> Result<ChecksId, Fault> {
        let place = match self.running_integration() {
            _ if self.baseline().is_none() => "on the base commit".into(),
            Some(integration) => format!("with {}", integration.item),
            None if commits == self.task.heads() => "on the task's head".to_owned(),
            // They are a lane's, whose own event tells of them.
            None => return self.checks.add(|id| Checks { id, commits, key, results }),
        };
        let failed = names(
            results.iter().filter(|result| !result.passed).map(|result| format!("`{}`", result.command)),
        );
        let words = match (results.is_empty(), failed.is_empty()) {
            (true, _) => None,
            (false, true) => Some(format!("The checks pass {place}")),
            (false, false) => Some(format!("{failed} fails {place}")),
        };
        let id = self.checks.add(|id| Checks { id, commits, key, results })?;
        words.inspect(|words| self.log(EventKind::Checks, id, words));
        Ok(id)
    }

    /// There is at most one.
    pub fn running_integration(&self) -> Option<&Integration> {
        self.integrations.iter().rfind(|integration| integration.is_running())
    }

    pub fn is_integrated(&self, candidate: CandidateId) -> bool {
        let item = self.candidates.get(candidate).map(|candidate| candidate.item);
        item.is_ok_and(|item| {
            self.merges_of(item).iter().any(|merge| merge.purpose == Purpose::Merge { candidate })
        })
    }

    /// Notes whose files the workspace for resolving holds: nobody's, while they are being replaced.
    pub fn lay_out(&mut self, id: Option<IntegrationId>) {
        self.task_mut().laid_out = id;
    }

    /// Starts the merge of what was mended by hand, which no review of a Candidate has covered.
    pub fn start_mended(&mut self, stuck: &Integration) -> Result<IntegrationId, Fault> {
        self.task_mut().has_own_changes = true;
        self.start_integration(stuck.item, stuck.purpose)
    }

    /// The integration that is laid out to be mended, for as long as its item is open and has had no
    /// other since.
    pub fn stuck_integration(&self) -> Option<&Integration> {
        let stuck = self.integrations.get(self.task.laid_out?).ok().filter(|it| it.is_stuck())?;
        let is_latest = self
            .integrations
            .iter()
            .rfind(|other| other.item == stuck.item)
            .is_some_and(|last| last.id == stuck.id);
        (is_latest && self.idle_item(stuck.item).is_ok()).then_some(stuck)
    }

    pub fn start_integration(&mut self, item: ItemId, purpose: Purpose) -> Result<IntegrationId, Fault> {
        self.task.require_started()?;
        self.idle_item(item)?;
        if let Some(other) = self.running_integration() {
            return refuse(
                "integration_running",
                format!("{} is still running", other.id),
                "Wait for it, or abort it.",
            );
        }
        let words = match purpose {
            Purpose::Merge { candidate } => {
                format!("Merging {} of {item}", self.chosen_candidate(item, Some(candidate))?.id)
            }
            Purpose::Revert => format!("Reverting {item}"),
        };
        let (state, expected) = (IntegrationState::Running { merged: None, checks: None }, self.task.heads());
        let id = self.integrations.add(|id| Integration { id, state, item, purpose, expected })?;
        self.claim(WorkspaceId::Integration);
        self.log(EventKind::Integration, id, words);
        Ok(id)
    }

    fn running_mut(&mut self, id: IntegrationId) -> Result<&mut Integration, Fault> {
        if self.integrations.get(id)?.is_running() {
            self.integrations.get_mut(id)
        } else {
            refuse("integration_ended", format!("{id} has ended"), "Accept its item again to start another.")
        }
    }

    /// Notes the intent to swap `expected` for the commits that these checks passed on.
    pub fn prepare_swap(
        &mut self,
        id: IntegrationId,
        expected: Commits,
        checks: ChecksId,
    ) -> Result<(), Fault> {
        self.task.require_started()?;
        let passed = self.checks.get(checks)?;
        passed.vouch_for(&passed.commits)?;
        let merged = Some(passed.commits.clone());
        let integration = self.running_mut(id)?;
        (integration.expected, integration.state) =
            (expected, IntegrationState::Running { merged, checks: Some(checks) });
        Ok(())
    }

    /// Records a swap that Git has made. A reverted item is retired with it, since its Candidates are
    /// ancestors of the branch and would merge as nothing.
    pub fn commit_integration(&mut self, id: IntegrationId) -> Result<(), Fault> {
        let integration = self.running_mut(id)?;
        let IntegrationState::Running { merged: Some(merged), checks: Some(checks) } =
            integration.state.clone()
        else {
            return refuse(
                "check_failed",
                format!("No checks have passed for {id}"),
                "Accept its item again.",
            );
        };
        integration.state = IntegrationState::Committed { merged: merged.clone(), checks };
        let (item, is_revert) = (integration.item, integration.purpose == Purpose::Revert);
        self.move_heads(&merged);
        self.log(
            EventKind::Integration,
            id,
            format!("{} {item}", if is_revert { "Reverted" } else { "Merged" }),
        );
        if is_revert { self.mark_retired(item) } else { Ok(()) }
    }

    /// Ends a running integration with the branch and its item as they were.
    pub fn stop_integration(&mut self, id: IntegrationId, state: IntegrationState) -> Result<(), Fault> {
        let words = match &state {
            IntegrationState::Conflicted { paths } => {
                format!("conflicts in {}", names(paths.values().flatten()))
            }
            IntegrationState::Failed { checks: Some(_), .. } => "the checks fail".into(),
            IntegrationState::Failed { error, .. } => error.message.clone(),
            IntegrationState::Aborted => "aborted".into(),
            IntegrationState::Running { .. } | IntegrationState::Committed { .. } => {
                return refuse(
                    "illegal_transition",
                    format!("{id} cannot be stopped in that state"),
                    "Commit it instead.",
                );
            }
        };
        let is_given_up = state == IntegrationState::Aborted && self.integrations.get(id)?.is_stuck();
        let integration = if is_given_up { self.integrations.get_mut(id)? } else { self.running_mut(id)? };
        integration.state = state;
        let item = integration.item;
        self.log(EventKind::Integration, id, format!("The branch is unchanged by {item}: {words}"));
        Ok(())
    }
}
