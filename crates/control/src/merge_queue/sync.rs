//! Taking the user's commits into a task's branch, whose own commits are then made again on top of them.

use tenon_git::Rebuild;
use tenon_git::code::NOT_A_REPOSITORY;
use tenon_tasks::{
    Actor, Board, BranchMove, ChecksId, Commits, EventKind, Intake, IntegrationState, Lead, MergePurpose,
    MoveCause, TaskProject, TaskState, WorkspaceId, code, heads_of,
};
use tenon_types::{CancellationToken, Code, Fault};

use super::intake::{NO_BASE_BRANCH, nothing};
use super::moves::keeps_changing;
use super::{Merge, MergeQueue, OwnWork, ROUNDS, failed, if_flaky};
use crate::checks::IF_FLAKY;
use crate::commit_messages::DRAFT;
use crate::errors::list_paths;
use crate::{Result, checks};

/// What a sync takes in beside the commits that people have added to the delivered branch.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SyncBase<'a> {
    None,
    Own,
    /// The same, unless it or the user's repository is gone.
    OwnIfAny,
    Other(&'a str),
}

/// How far a sync gets without anybody's help. Nothing has moved yet.
struct SyncPlan {
    projects: Vec<TaskProject>,
    sources: Vec<String>,
    /// The step after that, which conflicts.
    stuck: Option<(Vec<Intake>, Merge)>,
}

fn sources_of(intakes: &[Intake]) -> Vec<String> {
    intakes.iter().filter_map(|intake| intake.source.clone()).collect()
}

fn commits_taken(intakes: &[Intake]) -> Commits {
    intakes.iter().map(|intake| (intake.project.name.clone(), intake.to.clone())).collect()
}

impl MergeQueue {
    /// Brings the branch into the shape in which it is checked, reviewed and delivered, and gives its heads.
    /// The caller has entered.
    pub async fn finish_branch(
        &self,
        by: Actor,
        work: OwnWork<'_>,
        cancel: &CancellationToken,
    ) -> Result<Commits> {
        let mut heads = self.commit_own_work(work).await?;
        self.sync(by, SyncBase::OwnIfAny, cancel).await?;
        if self.store.board().task().heads() != heads {
            heads = self.commit_own_work(OwnWork::Unnamed).await?;
        }
        let projects = self.store.projects_at(&heads).into_iter();
        let mut projects: Vec<_> = projects.map(|(project, head)| TaskProject { head, ..project }).collect();
        self.sign(&mut projects).await?;
        self.reword(heads, projects).await?.map_or_else(keeps_changing, Ok)
    }

    /// Syncs an open task, and gives what it took in. Only a mend is checked: any other failure is work for the
    /// team, which needs the new commits for it. The caller has entered.
    pub async fn sync(
        &self,
        by: Actor,
        base: SyncBase<'_>,
        cancel: &CancellationToken,
    ) -> Result<Vec<String>> {
        self.take_up_mend(None, MergePurpose::Sync, by, cancel).await?;
        let mut sources = self.finish_mended_sync(by, cancel).await?;
        for _ in 0..ROUNDS {
            let before = self.store.board().task().plan.projects.clone();
            let plan = self.plan_sync(before.clone(), base, cancel).await?;
            if !self.carry_out(by, &before, plan, &mut sources, cancel).await? {
                continue;
            } else if !sources.is_empty() {
                self.ready_for_leader(by, &self.store.board().task().heads(), cancel).await;
            } else if base != SyncBase::None {
                self.store.record(Board::drop_stuck_syncs).await?;
            }
            return Ok(sources);
        }
        keeps_changing()
    }

    /// Takes what a plan of an open task has found, and adds that to `sources`. A conflict is laid out, and is the
    /// error. `false` if the branch has changed since it was as `before`.
    async fn carry_out(
        &self,
        by: Actor,
        before: &[TaskProject],
        plan: SyncPlan,
        sources: &mut Vec<String>,
        cancel: &CancellationToken,
    ) -> Result<bool> {
        if !self.take(by, before, &plan, None).await? {
            return Ok(false);
        }
        sources.extend(plan.sources);
        let Some((intakes, merge)) = plan.stuck else { return Ok(true) };
        // What is unsaved must be part of what is laid out, or its mend would conflict again.
        if self.workspaces.save_main().await?.commits != heads_of(&plan.projects) {
            return Ok(false);
        }
        Err(self.get_stuck(by, (&commits_taken(&intakes), &merge), intakes, None, cancel).await?)
    }

    /// Syncs a completed task, which stays completed if the checks pass on the result. A conflict reopens it, as
    /// does a failure if it has a Leader. The caller has entered.
    pub async fn sync_completed(
        &self,
        by: Actor,
        base: SyncBase<'_>,
        cancel: &CancellationToken,
    ) -> Result<Vec<String>> {
        self.store.note(Board::recall_delivery).await?;
        let board = self.store.board();
        let (id, before) = (self.store.id, &board.task().plan.projects);
        let mut plan = self.plan_sync(before.clone(), base, cancel).await?;
        if plan.stuck.is_some() {
            return self.reopen_with(by, plan, cancel).await.map(|()| Vec::new());
        }
        let mut checks = None;
        if !plan.sources.is_empty() {
            self.sign(&mut plan.projects).await?;
            checks = Some(checks::run(&self.workspaces, &heads_of(&plan.projects), cancel).await?);
        }
        let Some(fault) = checks.map_or(Ok(None), |checks| self.failure(checks, &plan.sources))? else {
            return if self.take(by, before, &plan, checks).await? {
                Ok(plan.sources)
            } else {
                keeps_changing()
            };
        };
        if board.task().plan.lead == Lead::Manual {
            return Err(fault.hint(format!(
                "Nothing has changed. Run `tenon task reopen {id}` and `tenon task sync {id}`, mend the cause and complete it again. {IF_FLAKY}"
            )));
        }
        self.reopen_with(by, plan, cancel).await?;
        let words = format!(
            "The task is reopened. {}\n\nMend the cause, and complete it again. {IF_FLAKY}",
            fault.message
        );
        self.store.change(by, |board| board.hand_to_leader(&words)).await?;
        Err(fault.hint(format!(
            "{id} is reopened for its Leader to mend that. Watch with `tenon task follow {id}`."
        )))
    }

    /// Reopens a completed task, and carries out the plan that was made for it. One that is stuck is an error.
    async fn reopen_with(&self, by: Actor, mut plan: SyncPlan, cancel: &CancellationToken) -> Result {
        self.store.change(by, Board::reopen).await?;
        let board = self.store.board();
        let alone = self.workspaces.main.lock().await;
        self.workspaces.open(WorkspaceId::Main, &board.task().heads()).await?;
        drop(alone);
        // The plan is from before the task forgot its merge.
        let stuck = plan.stuck.iter_mut().flat_map(|(intakes, _)| intakes).map(|intake| &mut intake.project);
        plan.projects.iter_mut().chain(stuck).for_each(|project| project.links.merged_into = None);
        let taken = match self.carry_out(by, &board.task().plan.projects, plan, &mut Vec::new(), cancel).await
        {
            Ok(false) => keeps_changing(),
            taken => taken.map(drop),
        };
        taken.map_err(|fault| Fault {
            message: format!("{} is reopened. {}", self.store.id, fault.message),
            ..fault
        })
    }

    /// The refusal, if the checks have failed.
    fn failure(&self, checks: ChecksId, sources: &[String]) -> Result<Option<Fault>> {
        let board = self.store.board();
        let checks = board.checks.get(checks)?;
        let message =
            format!("With {} taken in, the checks fail:\n{}", sources.join(" and "), checks.failures());
        Ok((!checks.passed()).then(|| Fault::new(Code::CHECK_FAILED, message)))
    }

    async fn plan_sync(
        &self,
        projects: Vec<TaskProject>,
        base: SyncBase<'_>,
        cancel: &CancellationToken,
    ) -> Result<SyncPlan> {
        let mut checkouts = Vec::new();
        for project in &projects {
            checkouts.push(match self.store.services.checkout(project).await {
                Err(fault) if fault.code == NOT_A_REPOSITORY && base == SyncBase::OwnIfAny => None,
                found => Some(found?),
            });
        }
        let mut plan = SyncPlan { projects, sources: Vec::new(), stuck: None };
        // The delivered branch comes first.
        for base in [SyncBase::None].into_iter().chain(Some(base).filter(|base| *base != SyncBase::None)) {
            let mut intakes = Vec::new();
            for (project, checkout) in plan.projects.iter().cloned().zip(&checkouts) {
                intakes.push(match (checkout, base) {
                    (None, _) => nothing(project),
                    (Some(checkout), SyncBase::None) => self.intake_of_delivered(project, checkout).await?,
                    (Some(checkout), SyncBase::Other(name)) => {
                        self.intake_of_base(project, checkout, Some(name)).await?
                    }
                    (Some(checkout), _) => match self.intake_of_base(project.clone(), checkout, None).await {
                        Err(fault) if fault.code == NO_BASE_BRANCH && base == SyncBase::OwnIfAny => {
                            if project.links.base_branch.is_some() {
                                let log = |board: &mut Board| {
                                    board.log(EventKind::Task, self.store.id, fault.to_string())
                                };
                                self.store.note(log).await?;
                            }
                            nothing(project)
                        }
                        found => found?,
                    },
                });
            }
            if sources_of(&intakes).is_empty() {
                plan.projects = intakes.into_iter().map(|intake| intake.project).collect();
                continue;
            }
            let mut merge = Merge::default();
            for Intake { project, from, to, .. } in &intakes {
                let applied =
                    self.store.services.repo(project).apply(to, [from, &project.head], DRAFT).await?;
                merge.0.insert(project.name.clone(), applied);
            }
            self.remake_lockfiles(&mut merge, &commits_taken(&intakes), cancel).await?;
            if !merge.conflicts().is_empty() {
                plan.stuck = Some((intakes, merge));
                break;
            }
            plan.sources.extend(sources_of(&intakes));
            plan.projects = self.rebuild(&intakes, &heads_of(&plan.projects), &merge).await?;
        }
        Ok(plan)
    }

    /// The projects with their commits up to `heads` made again, so that they end with the merge's files.
    async fn rebuild(&self, intakes: &[Intake], heads: &Commits, merge: &Merge) -> Result<Vec<TaskProject>> {
        let mut projects = Vec::new();
        for intake in intakes {
            let mut project = intake.project.clone();
            let Some((head, applied)) = heads.get(&project.name).zip(merge.0.get(&project.name)) else {
                continue;
            };
            let repo = self.store.services.repo(&project);
            let new_base = project.fork().clone();
            if let Some(mut kept) = project.links.kept.take()
                && !repo.contains(&kept.commit, &new_base).await?
            {
                kept.holds_dropped |= !repo.contains(&kept.base, &new_base).await?;
                project.links.kept = Some(kept);
            }
            let rebuild = Rebuild {
                head: head.clone(),
                old_base: intake.old_base.clone(),
                new_base,
                kept: project.links.kept.clone().map(|kept| (kept.commit, kept.base)),
                result: applied.commit.clone(),
                message: format!(
                    "Merge {} into {}",
                    project.links.base_branch.as_deref().unwrap_or("the base"),
                    self.store.board().task().branch()
                ),
            };
            project.head = repo.rebuild(rebuild).await?;
            projects.push(project);
        }
        Ok(projects)
    }

    /// Carries a plan out as far as it goes. `false` if the branch is no longer as it was `before`.
    async fn take(
        &self,
        by: Actor,
        before: &[TaskProject],
        plan: &SyncPlan,
        checks: Option<ChecksId>,
    ) -> Result<bool> {
        if plan.sources.is_empty()
            && before.iter().zip(&plan.projects).all(|(old, new)| old.links == new.links)
        {
            return Ok(true);
        }
        let cause = MoveCause::Synced { sources: plan.sources.clone(), checks, mended: None };
        self.move_branch(by, BranchMove { from: heads_of(before), to: plan.projects.clone(), cause }).await
    }

    /// Goes on with a sync that was mended by hand, if there is one, and gives what it took in.
    pub async fn finish_mended_sync(&self, by: Actor, cancel: &CancellationToken) -> Result<Vec<String>> {
        let board = self.store.board();
        let Some(mended) = board.mended(None, MergePurpose::Sync) else { return Ok(Vec::new()) };
        self.require_no_markers(None, MergePurpose::Sync, by).await?;
        let mend = mended.mend.clone().unwrap_or_default();
        let sources = sources_of(&mended.intakes);
        for _ in 0..ROUNDS {
            // The branch may have got more work since the merge was laid out.
            let heads = self.workspaces.save_main().await?.commits;
            let mut merge = Merge::default();
            for (project, onto) in self.store.projects_at(&mend) {
                let Some((from, to)) = mended.expected.get(&project.name).zip(heads.get(&project.name))
                else {
                    continue;
                };
                let applied = self.store.services.repo(&project).apply(&onto, [from, to], DRAFT).await?;
                merge.0.insert(project.name, applied);
            }
            self.add_markers_left(&mut merge, mended).await?;
            self.remake_lockfiles(&mut merge, &commits_taken(&mended.intakes), cancel).await?;
            if !merge.conflicts().is_empty() {
                return Err(self
                    .get_stuck(by, (&mend, &merge), mended.intakes.clone(), None, cancel)
                    .await?);
            }
            let to = self.rebuild(&mended.intakes, &heads, &merge).await?;
            let checks = checks::run(&self.workspaces, &heads_of(&to), cancel).await?;
            if let Some(fault) = self.failure(checks, &sources)? {
                let failure = Some((checks, fault));
                return Err(self
                    .get_stuck(by, (&mend, &merge), mended.intakes.clone(), failure, cancel)
                    .await?);
            }
            let laid_out = board.stuck_integration().filter(|stuck| stuck.item.is_none()).unwrap_or(mended);
            let cause = MoveCause::Synced {
                sources: sources.clone(),
                checks: Some(checks),
                mended: Some(laid_out.id),
            };
            let intent = BranchMove { from: heads, to, cause };
            let new = intent.heads();
            if self.move_branch(by, intent).await? {
                self.ready_for_leader(by, &new, cancel).await;
                return Ok(sources);
            }
        }
        keeps_changing()
    }

    /// Records a sync that conflicts or fails its checks, lays it out, and gives the refusal for its caller.
    async fn get_stuck(
        &self,
        by: Actor,
        (onto, merge): (&Commits, &Merge),
        intakes: Vec<Intake>,
        failure: Option<(ChecksId, Fault)>,
        cancel: &CancellationToken,
    ) -> Result<Fault> {
        let (state, fault) = match failure {
            Some((checks, fault)) => (failed(Some(merge.commits()), checks), fault),
            None => {
                let paths = merge.conflicts();
                let sources = sources_of(&intakes).join(" and ");
                let message =
                    format!("The task's branch conflicts with {sources}, in {}", list_paths(&paths));
                (IntegrationState::Conflicted { paths }, Fault::new(code::INTEGRATION_CONFLICT, message))
            }
        };
        let id = self.store.change(by, |board| board.add_stuck_sync(intakes, state)).await?;
        let board = self.store.board();
        let remark = self.lay_out(id, &board.integrations.get(id)?.expected, (onto, merge), cancel).await?;
        let how = |by| format!("Mend {}{}{remark}", self.how_to_mend(id, by), if_flaky(&fault));
        let lines = self.conflict_lines(merge).await;
        if by == Actor::Leader || board.task().plan.lead == Lead::Manual {
            let hint = how(by) + if by == Actor::Leader { &lines } else { "" };
            return Ok(fault.hint(hint));
        }
        let words = format!(
            "{}\n{} Then go on until the task is completed.{lines}",
            fault.message,
            how(Actor::Leader)
        );
        self.store.change(by, |board| board.hand_to_leader(&words)).await?;
        let next = if board.task().state == TaskState::Active { "follow" } else { "resume" };
        Ok(fault
            .hint(format!("The Leader has been told to mend it. Run `tenon task {next} {}`.", self.store.id)))
    }
}
