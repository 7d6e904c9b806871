//! Bringing a change onto a task's branch: merge, check, then compare and swap.

use std::sync::Arc;

use tenon_git::Merged;
use tenon_tasks::{
    Actor, ChecksId, Commits, Conflicts, Integration, IntegrationId, IntegrationState, ItemId, MergePurpose,
    Pause, WorkspaceId, code, refuse,
};
use tenon_types::log::OrWarn;
use tenon_types::{CancellationToken, Code, Fault};

use crate::errors::{SETUP_FAILED, cancelled, list_paths};
use crate::task_store::TaskStore;
use crate::workspace::branch;
use crate::workspaces::Workspaces;
use crate::{Result, checks};

/// How often a merge starts again because the branch moved under it.
const ROUNDS: u32 = 10;

/// What is to be merged into the task's heads.
pub(crate) enum MergeInput {
    Commits(Commits),
    /// The differences between each pair are undone, in this order.
    Reversal(Vec<(Commits, Commits)>),
}

pub(crate) struct MergeQueue {
    store: Arc<TaskStore>,
    workspaces: Arc<Workspaces>,
    /// Held while the integration workspace is in use. It is taken before [`Workspaces::main`].
    pub lock: tokio::sync::Mutex<()>,
}

impl MergeQueue {
    pub fn new(workspaces: Arc<Workspaces>) -> Self {
        Self { store: Arc::clone(&workspaces.store), workspaces, lock: Default::default() }
    }

    /// Carries a started integration to its end. The caller has entered. Unless it succeeds, the
    /// branch and the item are as they were.
    pub async fn integrate(
        &self,
        id: IntegrationId,
        by: Actor,
        change: &MergeInput,
        cancel: &CancellationToken,
    ) -> Result {
        let cancel = cancel.child_token();
        self.store.update_activity(|activity| activity.integration = Some((id, cancel.clone())));
        let outcome = self.merge_and_swap(id, by, change, &cancel).await;
        self.store.update_activity(|activity| activity.integration = None);
        let (state, fault) = match outcome {
            Ok(None) => return Ok(()),
            Ok(Some(stuck)) => stuck,
            // The error may have come in the middle of the swap.
            Err(_) if self.swap_was_made(id).await? => {
                return self.store.change(by, |board| board.commit_integration(id)).await;
            }
            Err(fault) if cancel.is_cancelled() => (IntegrationState::Aborted, fault),
            Err(fault) => {
                (IntegrationState::Failed { error: fault.clone(), merged: None, checks: None }, fault)
            }
        };
        self.store.change(by, |board| board.stop_integration(id, state)).await?;
        Err(fault)
    }

    /// `Some` if it got stuck: the state for its record, and the error for its caller.
    async fn merge_and_swap(
        &self,
        id: IntegrationId,
        by: Actor,
        change: &MergeInput,
        cancel: &CancellationToken,
    ) -> Result<Option<(IntegrationState, Fault)>> {
        let Integration { item, purpose, .. } = *self.store.board().integrations.get(id)?;
        for _ in 0..ROUNDS {
            let expected = self.workspaces.save_main().await?.commits;
            self.workspaces.stage(&expected).await?;
            let (merged, conflicts) = self.apply(WorkspaceId::Integration, &expected, item, change).await?;
            if !conflicts.is_empty() {
                let message =
                    format!("{item} conflicts with the task's branch in {}", list_paths(&conflicts));
                let fault = Fault::new(code::INTEGRATION_CONFLICT, message);
                let fault = fault.hint(self.offer_resolution(id, by, &expected, change).await?);
                return Ok(Some((IntegrationState::Conflicted { paths: conflicts }, fault)));
            }
            let checks = checks::run(&self.workspaces, &merged, cancel).await?;
            let board = self.store.board();
            let checked = board.checks.get(checks)?;
            if !checked.passed() {
                let what = if purpose == MergePurpose::Revert { "reverted" } else { "merged" };
                let message = format!(
                    "With {item} {what}, the checks fail, so the branch is unchanged:\n{}",
                    checked.failures()
                );
                let fault = Fault::new(Code::CHECK_FAILED, message).hint(if merged == expected {
                    "Fix the cause in the main workspace, then try again.".into()
                } else {
                    self.offer_resolution(id, by, &expected, change).await?
                });
                let error = Fault::new(Code::CHECK_FAILED, "The checks fail on the merged commit");
                let merged = Some(merged).filter(|merged| *merged != expected);
                return Ok(Some((IntegrationState::Failed { error, merged, checks: Some(checks) }, fault)));
            }
            if self.swap(id, by, &expected, checks, cancel).await? {
                // The Leader has no network to fetch what a merged manifest adds. Setup must not run while
                // it writes, so after the user's merge it waits for the next turn, which also reports a failure.
                if by == Actor::Leader
                    && let Err(error) = self.workspaces.ready(WorkspaceId::Main, &merged, cancel).await
                    && error.code != SETUP_FAILED
                    && !cancel.is_cancelled()
                {
                    // The setup may not be closed, and what the Leader wrote next would count as its files.
                    let paused = self.store.note(|board| board.halt(Pause::Failure { error })).await;
                    paused.or_warn("pause a task whose setup did not end");
                }
                return Ok(None);
            }
        }
        let message = "The main workspace keeps changing while the checks run";
        refuse(code::HEAD_MOVED, message, "Stop what writes to it, then try again.")
    }

    /// Makes the change in a workspace that is at `heads`. It gives the new commits, or the conflicts.
    async fn apply(
        &self,
        workspace: WorkspaceId,
        heads: &Commits,
        item: ItemId,
        change: &MergeInput,
    ) -> Result<(Commits, Conflicts)> {
        let title = self.store.board().items.get(item)?.title.clone();
        let workspace = self.workspaces.get(workspace);
        let mut commits = heads.clone();
        let mut conflicts = Conflicts::new();
        for (project, head) in self.store.projects_at(heads) {
            let name = project.name.clone();
            let mut merged = Merged::Clean(head);
            match change {
                MergeInput::Commits(commits) if let Some(commit) = commits.get(&name) => {
                    merged = workspace.merge(&project, commit, &format!("Merge {item}: {title}")).await?
                }
                MergeInput::Commits(_) => {}
                MergeInput::Reversal(merges) => {
                    let pairs = merges.iter().filter_map(|(old, new)| old.get(&name).zip(new.get(&name)));
                    for (before, after) in pairs {
                        if before != after && matches!(merged, Merged::Clean(_)) {
                            let message = format!("Revert {item}: {title}");
                            merged = workspace.revert(&project, [before, after], &message).await?;
                        }
                    }
                }
            }
            match merged {
                Merged::Clean(commit) => drop(commits.insert(name, commit)),
                Merged::Conflicts(paths) => drop(conflicts.insert(name, paths.into_iter().collect())),
            }
        }
        Ok((commits, conflicts))
    }

    /// Lays a stuck merge out where it can be mended, and says what can be done about it.
    async fn offer_resolution(
        &self,
        id: IntegrationId,
        by: Actor,
        heads: &Commits,
        change: &MergeInput,
    ) -> Result<String> {
        let Integration { item, purpose, .. } = *self.store.board().integrations.get(id)?;
        self.workspaces.open(WorkspaceId::Resolve, heads).await?;
        for (project, head) in self.store.projects_at(heads) {
            self.workspaces.reset(WorkspaceId::Resolve, &project, &head).await?;
        }
        self.apply(WorkspaceId::Resolve, heads, item, change).await?;
        self.store.note(|board| board.lay_out(Some(id))).await?;
        let folders = self.workspaces.locations(&self.store.board(), WorkspaceId::Resolve);
        let (reject, go_on) = match by {
            Actor::User => (
                format!("`tenon task work reject {item} --reason …`"),
                format!("run `tenon task integration continue {id}`"),
            ),
            _ => ("work_reject".into(), format!("call integration_continue with {id}")),
        };
        let send_back = if purpose == MergePurpose::Revert {
            "Mend".into()
        } else {
            format!("Send it back to its Worker with {reject}; or mend")
        };
        Ok(format!("{send_back} the files in {} and {go_on}.", folders.join(" and ")))
    }

    /// Advances the branch, with the main workspace's index and files. `false` if it has moved.
    async fn swap(
        &self,
        id: IntegrationId,
        by: Actor,
        expected: &Commits,
        checks: ChecksId,
        cancel: &CancellationToken,
    ) -> Result<bool> {
        let _alone = self.workspaces.main.lock().await;
        if cancel.is_cancelled() {
            return cancelled();
        }
        self.store.note(|board| board.claim(WorkspaceId::Main)).await?;
        if self.workspaces.save_main_locked().await?.commits != *expected {
            return Ok(false);
        }
        self.store.change(by, |board| board.prepare_swap(id, expected.clone(), checks)).await?;
        let merged = self.store.board().checks.get(checks)?.commits.clone();
        for (project, new) in self.store.projects_at(&merged) {
            if let Some(old) = expected.get(&project.name).filter(|old| **old != new)
                && !self.workspaces.get(WorkspaceId::Main).advance(&project, old, &new).await?
            {
                return Ok(false);
            }
        }
        self.store.change(by, |board| board.commit_integration(id)).await.map(|()| true)
    }

    /// Asks Git whether a running integration's swap has begun. If so, it is finished in every project.
    async fn swap_was_made(&self, id: IntegrationId) -> Result<bool> {
        let integration = self.store.board().integrations.get(id)?.clone();
        let IntegrationState::Running { merged: Some(merged), .. } = &integration.state else {
            return Ok(false);
        };
        let _alone = self.workspaces.main.lock().await;
        let mut made = false;
        let mut rest = Vec::new();
        for (project, new) in self.store.projects_at(merged) {
            let Some(old) = integration.expected.get(&project.name).filter(|old| **old != new) else {
                continue;
            };
            let repo = self.store.services.repo(&project);
            // This waits for any Git process that a dead Controller left at work on it.
            self.workspaces.get(WorkspaceId::Main).open(&project, old).await?;
            match repo.head(&branch(self.store.id, WorkspaceId::Main)).await? {
                Some(head) if repo.contains(&new, &head).await? => made = true,
                _ => rest.push((project, old, new)),
            }
        }
        for (project, old, new) in rest {
            made = made && self.workspaces.get(WorkspaceId::Main).advance(&project, old, &new).await?;
        }
        Ok(made)
    }

    /// Ends an integration that a crash left running: as committed if Git made the swap, else as aborted.
    /// The caller has entered, or is alone.
    pub async fn reconcile(&self) -> Result {
        let Some(id) = self.store.board().running_integration().map(|integration| integration.id) else {
            return Ok(());
        };
        if self.swap_was_made(id).await? {
            self.store.record(|board| board.commit_integration(id)).await
        } else {
            self.store.record(|board| board.stop_integration(id, IntegrationState::Aborted)).await
        }
    }

    /// Joins the queue for the integration workspace. Then the records agree with Git, and the base is checked.
    pub async fn enter(&self, cancel: &CancellationToken) -> Result<tokio::sync::MutexGuard<'_, ()>> {
        let Some(entered) = cancel.run_until_cancelled(self.lock.lock()).await else {
            return cancelled();
        };
        self.store.board().task().require_started()?;
        self.reconcile().await?;
        checks::run_on_base(&self.workspaces, cancel).await.map(|()| entered)
    }
}
