//! Bringing a change onto a task's branch: merge, check, then compare and swap.

use tenon_git::Merged;
use tenon_tasks::{
    Actor, Commits, Conflicts, IntegrationId, IntegrationState, ItemId, Pause, Purpose, Workspace, refuse,
};
use tenon_types::{CancellationToken, Code, Fault};

use crate::Result;
use crate::desk::Desk;
use crate::workspace::{SETUP_FAILED, list_paths};

/// How often a merge starts again because the branch moved under it.
const ROUNDS: u32 = 10;

/// What is to be merged into the task's heads.
pub(crate) enum Change {
    Commits(Commits),
    /// The differences between each pair are undone, in this order.
    Reversal(Vec<(Commits, Commits)>),
}

impl Desk {
    /// Carries a started integration to its end. The caller holds `merging`. Unless it succeeds, the
    /// branch and the item are as they were.
    pub async fn integrate(
        &self,
        id: IntegrationId,
        by: Actor,
        change: &Change,
        cancel: &CancellationToken,
    ) -> Result {
        let cancel = cancel.child_token();
        self.update_live(|live| live.integration = Some((id, cancel.clone())));
        let outcome = self.merge_and_swap(id, by, change, &cancel).await;
        self.update_live(|live| live.integration = None);
        let (state, fault) = match outcome {
            Ok(None) => return Ok(()),
            Ok(Some(stuck)) => stuck,
            // The error may have come in the middle of the swap.
            Err(_) if self.swap_was_made(id).await? => {
                return self.change(by, |board| board.commit_integration(id)).await;
            }
            Err(fault) if cancel.is_cancelled() => (IntegrationState::Aborted, fault),
            Err(fault) => {
                (IntegrationState::Failed { error: fault.clone(), merged: None, checks: None }, fault)
            }
        };
        self.change(by, |board| board.stop_integration(id, state)).await?;
        Err(fault)
    }

    /// `Some` if it got stuck: the state for its record, and the error for its caller.
    async fn merge_and_swap(
        &self,
        id: IntegrationId,
        by: Actor,
        change: &Change,
        cancel: &CancellationToken,
    ) -> Result<Option<(IntegrationState, Fault)>> {
        let (item, purpose) =
            self.board().integrations.get(id).map(|integration| (integration.item, integration.purpose))?;
        for _ in 0..ROUNDS {
            let expected = self.save_main().await?.commits;
            self.stage(&expected).await?;
            let (merged, conflicts) = self.apply(Workspace::Integration, &expected, item, change).await?;
            if !conflicts.is_empty() {
                let fault = Fault::new(
                    Code::new("integration_conflict"),
                    format!("{item} conflicts with the task's branch in {}", list_paths(&conflicts)),
                );
                let fault = fault.hint(self.offer_resolution(id, by, &expected, change).await?);
                return Ok(Some((IntegrationState::Conflicted { paths: conflicts }, fault)));
            }
            let checks = self.check(&merged, cancel).await?;
            let board = self.board();
            if let Some(failed) = Some(board.checks.get(checks)?).filter(|checks| !checks.passed()) {
                let what = if purpose == Purpose::Revert { "reverted" } else { "merged" };
                let error = Fault::new(
                    Code::CHECK_FAILED,
                    format!(
                        "With {item} {what}, the checks fail, so the branch is unchanged:\n{}",
                        failed.failures()
                    ),
                );
                let fault = error.hint(match merged == expected {
                    true => "Fix the cause in the main workspace, then try again.".into(),
                    false => self.offer_resolution(id, by, &expected, change).await?,
                });
                let error = Fault::new(Code::CHECK_FAILED, "The checks fail on the merged commit");
                let merged = Some(merged).filter(|merged| *merged != expected);
                return Ok(Some((IntegrationState::Failed { error, merged, checks: Some(checks) }, fault)));
            }
            if self.swap(id, by, &expected, checks, cancel).await? {
                // The Leader has no network to fetch what a merged manifest adds. Setup must not run while
                // it writes, so after the user's merge it waits for the next turn, which also reports a failure.
                if by == Actor::Leader
                    && let Err(error) = self.make_ready(Workspace::Main, &merged, cancel).await
                    && error.code != SETUP_FAILED
                    && !cancel.is_cancelled()
                {
                    // The setup may not be closed, and what the Leader wrote next would count as its files.
                    let _ = self.note(|board| board.halt(Pause::Failure { error })).await;
                }
                return Ok(None);
            }
        }
        refuse(
            "head_moved",
            "The main workspace keeps changing while the checks run",
            "Stop what writes to it, then try again.",
        )
    }

    /// Makes the change in a workspace that is at `heads`. It gives the new commits, or the conflicts.
    async fn apply(
        &self,
        workspace: Workspace,
        heads: &Commits,
        item: ItemId,
        change: &Change,
    ) -> Result<(Commits, Conflicts)> {
        let title = self.board().items.get(item)?.title.clone();
        let (mut commits, mut conflicts) = (heads.clone(), Conflicts::new());
        for (project, head) in self.bound(heads) {
            let (worktree, name) = (self.worktree(workspace, &project), project.name);
            let mut merged = Merged::Clean(head);
            match change {
                Change::Commits(commits) if let Some(commit) = commits.get(&name) => {
                    merged = worktree.merge(commit, &format!("Merge {item}: {title}")).await?
                }
                Change::Commits(_) => {}
                Change::Reversal(merges) => {
                    for (before, after) in
                        merges.iter().filter_map(|(before, after)| before.get(&name).zip(after.get(&name)))
                    {
                        if before != after && matches!(merged, Merged::Clean(_)) {
                            merged =
                                worktree.revert(before, after, &format!("Revert {item}: {title}")).await?;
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
        change: &Change,
    ) -> Result<String> {
        let (item, purpose) =
            self.board().integrations.get(id).map(|integration| (integration.item, integration.purpose))?;
        self.open(Workspace::Resolve, heads).await?;
        for (project, head) in self.bound(heads) {
            self.reset(Workspace::Resolve, &project, &head).await?;
        }
        self.apply(Workspace::Resolve, heads, item, change).await?;
        self.note(|board| board.lay_out(Some(id))).await?;
        let folders: Vec<_> = heads
            .keys()
            .map(|project| self.path(Workspace::Resolve, project).display().to_string())
            .collect();
        let (reject, go_on) = match by {
            Actor::User => (
                format!("`tenon task work reject {item} --reason …`"),
                format!("run `tenon task integration continue {id}`"),
            ),
            _ => ("work_reject".into(), format!("call integration_continue with {id}")),
        };
        let send_back = if purpose == Purpose::Revert {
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
        checks: tenon_tasks::ChecksId,
        cancel: &CancellationToken,
    ) -> Result<bool> {
        let _alone = self.main.lock().await;
        if cancel.is_cancelled() {
            return crate::workspace::cancelled();
        }
        self.note(|board| board.claim(Workspace::Main)).await?;
        if self.save_main_locked().await?.commits != *expected {
            return Ok(false);
        }
        self.change(by, |board| board.prepare_swap(id, expected.clone(), checks)).await?;
        let merged = self.board().checks.get(checks)?.commits.clone();
        for (project, new) in self.bound(&merged) {
            if let Some(old) = expected.get(&project.name).filter(|old| **old != new)
                && !self.worktree(Workspace::Main, &project).advance(old, &new).await?
            {
                return Ok(false);
            }
        }
        self.change(by, |board| board.commit_integration(id)).await.map(|()| true)
    }

    /// Asks Git whether a running integration's swap has begun. If so, it is finished in every project.
    async fn swap_was_made(&self, id: IntegrationId) -> Result<bool> {
        let integration = self.board().integrations.get(id)?.clone();
        let IntegrationState::Running { merged: Some(merged), .. } = &integration.state else {
            return Ok(false);
        };
        let _alone = self.main.lock().await;
        let (mut made, mut rest) = (false, Vec::new());
        for (project, new) in self.bound(merged) {
            let Some(old) = integration.expected.get(&project.name).filter(|old| **old != new) else {
                continue;
            };
            let repo = self.hub.repo(&project);
            // This waits for any Git process that a dead Controller left at work on it.
            self.worktree(Workspace::Main, &project).ensure(old).await?;
            match repo.head(&self.branch(Workspace::Main)).await? {
                Some(head) if repo.contains(&new, &head).await? => made = true,
                _ => rest.push((project, old, new)),
            }
        }
        for (project, old, new) in rest {
            made = made && self.worktree(Workspace::Main, &project).advance(old, &new).await?;
        }
        Ok(made)
    }

    /// Ends an integration that a crash left running: as committed if Git made the swap, else as aborted.
    /// The caller holds `merging`, or is alone.
    pub async fn reconcile_integration(&self) -> Result {
        let Some(id) = self.board().running_integration().map(|integration| integration.id) else {
            return Ok(());
        };
        match self.swap_was_made(id).await? {
            true => self.record(|board| board.commit_integration(id)).await,
            false => self.record(|board| board.stop_integration(id, IntegrationState::Aborted)).await,
        }
    }

    /// Joins the queue for the integration workspace. Then the records agree with Git, and the base is checked.
    pub async fn take_turn(&self, cancel: &CancellationToken) -> Result<tokio::sync::MutexGuard<'_, ()>> {
        let Some(turn) = cancel.run_until_cancelled(self.merging.lock()).await else {
            return crate::workspace::cancelled();
        };
        self.board().task().require_started()?;
        self.reconcile_integration().await?;
        self.check_base(cancel).await.map(|()| turn)
    }
}
