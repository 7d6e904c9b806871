//! Bringing a change onto a task's branch: merge, check, then compare and swap.

mod intake;
mod lockfiles;
mod mending;
mod moves;
mod rewording;
mod sync;

use std::collections::BTreeMap;
use std::sync::Arc;

use tenon_git::Applied;
use tenon_tasks::{
    Actor, CandidateSource, ChecksId, Commits, Conflicts, Integration, IntegrationId, IntegrationState,
    ItemId, MergePurpose, Pause, ProjectName, TaskProject, TaskState, WorkspaceId, code,
};
use tenon_types::log::OrWarn;
use tenon_types::{CancellationToken, Code, CommitId, Fault};

pub(crate) use self::rewording::OwnWork;
pub(crate) use self::sync::SyncBase;
use crate::errors::{SETUP_FAILED, cancelled, list_paths};
use crate::task_config::TaskConfig;
use crate::task_store::TaskStore;
use crate::workspaces::Workspaces;
use crate::{Result, checks, commit_messages};

/// How often a merge starts again because the branch moved under it.
const ROUNDS: u32 = 10;

/// The outcome of a merge in each project. It is on no branch.
#[derive(Default)]
struct Merge(BTreeMap<ProjectName, Applied>);

impl Merge {
    fn commits(&self) -> Commits {
        self.0.iter().map(|(name, applied)| (name.clone(), applied.commit.clone())).collect()
    }

    fn conflicts(&self) -> Conflicts {
        let conflicting = self.0.iter().filter(|(_, applied)| !applied.conflicts.is_empty());
        conflicting
            .map(|(name, applied)| (name.clone(), applied.conflicts.iter().cloned().collect()))
            .collect()
    }
}

/// The state of an integration whose checks have failed. With `merged`, it can be mended.
fn failed(merged: Option<Commits>, checks: ChecksId) -> IntegrationState {
    let error = Fault::new(Code::CHECK_FAILED, "The checks fail on the merged commit");
    IntegrationState::Failed { error, merged, checks: Some(checks) }
}

/// What follows the way to mend a stuck merge, if a check is the cause.
fn if_flaky(fault: &Fault) -> String {
    if fault.code == Code::CHECK_FAILED { format!(" {}", checks::IF_FLAKY) } else { String::new() }
}

pub(crate) struct MergeQueue {
    store: Arc<TaskStore>,
    config: Arc<TaskConfig>,
    workspaces: Arc<Workspaces>,
    /// Held while the integration workspace is in use. It is taken before [`Workspaces::main`].
    pub lock: tokio::sync::Mutex<()>,
}

impl MergeQueue {
    pub fn new(workspaces: Arc<Workspaces>, config: Arc<TaskConfig>) -> Self {
        Self { store: Arc::clone(&workspaces.store), config, workspaces, lock: Default::default() }
    }

    /// Carries a started integration to its end. The caller has entered. Unless it succeeds, the
    /// branch and the item are as they were.
    pub async fn integrate(
        &self,
        id: IntegrationId,
        item: ItemId,
        by: Actor,
        cancel: &CancellationToken,
    ) -> Result {
        let cancel = cancel.child_token();
        self.store.update_activity(|activity| activity.integration = Some((id, cancel.clone())));
        let outcome = self.merge_and_swap(id, item, by, &cancel).await;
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
        item: ItemId,
        by: Actor,
        cancel: &CancellationToken,
    ) -> Result<Option<(IntegrationState, Fault)>> {
        let purpose = self.store.board().integrations.get(id)?.purpose;
        for _ in 0..ROUNDS {
            let expected = self.commit_own_work(OwnWork::Unnamed).await?;
            let merge = self.merge(item, purpose, &expected, cancel).await?;
            let (merged, paths) = (merge.commits(), merge.conflicts());
            let (state, fault) = if paths.is_empty() {
                let checks = checks::run(&self.workspaces, &merged, cancel).await?;
                let board = self.store.board();
                let checked = board.checks.get(checks)?;
                if checked.passed() {
                    if !self.swap(id, by, &expected, checks, cancel).await? {
                        continue;
                    }
                    self.ready_for_leader(by, &merged, cancel).await;
                    return Ok(None);
                }
                let what = if purpose == MergePurpose::Revert { "reverted" } else { "merged" };
                let message = format!(
                    "With {item} {what}, the checks fail, so the branch is unchanged:\n{}",
                    checked.failures()
                );
                let fault = Fault::new(Code::CHECK_FAILED, message);
                if merged == expected {
                    let hint =
                        format!("Fix the cause in the main workspace, then try again. {}", checks::IF_FLAKY);
                    return Ok(Some((failed(None, checks), fault.hint(hint))));
                }
                (failed(Some(merged), checks), fault)
            } else {
                let message = format!("{item} conflicts with the task's branch in {}", list_paths(&paths));
                (IntegrationState::Conflicted { paths }, Fault::new(code::INTEGRATION_CONFLICT, message))
            };
            let remark = self.lay_out(id, &expected, (&expected, &merge), cancel).await?;
            let start = match (purpose, by) {
                (MergePurpose::Revert, _) => "Mend".into(),
                (_, Actor::Leader) => "Send it back to its Worker with work_reject; or mend".into(),
                _ => format!(
                    "Send it back to its Worker with `tenon task work reject {item} --reason …`; or mend"
                ),
            };
            let lines = if by == Actor::Leader { self.conflict_lines(&merge).await } else { String::new() };
            let hint = format!("{start} {}{}{remark}{lines}", self.how_to_mend(id, by), if_flaky(&fault));
            return Ok(Some((state, fault.hint(hint))));
        }
        moves::keeps_changing()
    }

    /// Makes an item's change, or what was mended of it, as one commit on each head.
    async fn merge(
        &self,
        item: ItemId,
        purpose: MergePurpose,
        heads: &Commits,
        cancel: &CancellationToken,
    ) -> Result<Merge> {
        let board = self.store.board();
        let mut changes = Vec::new();
        let message = if let MergePurpose::Merge { candidate } = purpose {
            let candidate = board.candidates.get(candidate)?;
            // One that was made in the main workspace is on the branch already.
            if candidate.source != CandidateSource::Direct {
                changes.push((&candidate.bases, &candidate.commits));
            }
            commit_messages::of_candidate(&board, candidate.id)?
        } else {
            for merge in board.merges_of(item) {
                if let IntegrationState::Committed { merged, .. } = &merge.state {
                    changes.push((merged, &merge.expected));
                }
            }
            commit_messages::from_title(&format!("Revert \"{}\"", board.items.get(item)?.title))
        };
        let mended = board.mended(Some(item), purpose);
        if let Some(Integration { expected, mend: Some(mend), .. }) = mended {
            changes = vec![(expected, mend)];
        }
        let mut merge = Merge::default();
        for (project, head) in self.store.projects_at(heads) {
            let repo = self.store.services.repo(&project);
            let mut applied = Applied::from(head);
            for (from, to) in
                changes.iter().filter_map(|(from, to)| from.get(&project.name).zip(to.get(&project.name)))
            {
                if applied.conflicts.is_empty() {
                    applied = repo.apply(&applied.commit, [from, to], &message).await?;
                }
            }
            merge.0.insert(project.name, applied);
        }
        if let Some(mended) = mended {
            self.add_markers_left(&mut merge, mended).await?;
        }
        self.remake_lockfiles(&mut merge, heads, cancel).await.map(|()| merge)
    }

    /// The latest commit of an item's workspace, or merged into it, whose files the task's branch has had too.
    /// History cannot tell, since the branch takes the item as a commit of its own and is made anew by a sync.
    pub async fn last_shared(
        &self,
        item: ItemId,
        project: &TaskProject,
        heads: &Commits,
    ) -> Result<Option<CommitId>> {
        let Some(head) = heads.get(&project.name) else { return Ok(None) };
        let board = self.store.board();
        let bases = board.assignments.iter().filter(|it| it.item == item).map(|it| &it.bases);
        let merged = board.candidates.iter().filter(|it| it.item == item && board.merge_of(it.id).is_some());
        let shared: Vec<_> = bases
            .chain(merged.map(|it| &it.commits))
            .filter_map(|commits| commits.get(&project.name))
            .collect();
        self.store.services.repo(project).latest_of(head, &shared).await
    }

    /// Installs what the Leader has added to a manifest, and so brings its lockfile in line. It gives the setup's
    /// failure, which the next checks would meet too.
    pub async fn ready_own_work(&self, by: Actor, cancel: &CancellationToken) -> Result<Option<Fault>> {
        if by != Actor::Leader || self.store.board().task().is_over() || !self.workspaces.has_setup() {
            return Ok(None);
        }
        let heads = self.workspaces.save_main().await?.commits;
        Ok(self.ready_for_leader(by, &heads, cancel).await)
    }

    /// The Leader has no network to fetch what a merged manifest adds. Setup must not run while it writes, so
    /// after the user's merge it waits for the next turn, which also reports a failure. It gives that failure.
    async fn ready_for_leader(
        &self,
        by: Actor,
        heads: &Commits,
        cancel: &CancellationToken,
    ) -> Option<Fault> {
        if by != Actor::Leader {
            return None;
        }
        let error = self.workspaces.ready(WorkspaceId::Main, heads, cancel).await.err()?;
        if error.code == SETUP_FAILED {
            return Some(error);
        }
        if !cancel.is_cancelled() {
            // The setup may not be closed, and what the Leader wrote next would count as its files.
            let paused = self.store.note(|board| board.halt(Pause::Failure { error })).await;
            paused.or_warn("pause a task whose setup did not end");
        }
        None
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
        if !self.advance_main(expected, &merged).await? {
            return Ok(false);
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
        self.finish_advance(&integration.expected, merged).await
    }

    /// Ends a move or an integration that a crash left running: as made if Git made it, else as aborted.
    /// The caller has entered, or is alone.
    pub async fn reconcile(&self) -> Result {
        if self.store.board().task().moving.is_some() {
            let _alone = self.workspaces.main.lock().await;
            self.settle_move_locked().await?;
        }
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
        let entered = self.enter_also_completed(cancel).await?;
        self.store.board().task().require_started().map(|()| entered)
    }

    pub async fn enter_also_completed(
        &self,
        cancel: &CancellationToken,
    ) -> Result<tokio::sync::MutexGuard<'_, ()>> {
        let Some(entered) = cancel.run_until_cancelled(self.lock.lock()).await else {
            return cancelled();
        };
        let board = self.store.board();
        if !matches!(board.task().state, TaskState::Completed { .. }) {
            board.task().require_started()?;
        }
        self.reconcile().await?;
        checks::run_on_base(&self.workspaces, cancel).await.map(|()| entered)
    }
}
