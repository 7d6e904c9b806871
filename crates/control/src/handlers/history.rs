//! The operations that bring a task's branch and the user's together.

use tenon_git::{Checkout, require_ref_name};
use tenon_ops::{SyncView, TaskDeliver, TaskSync};
use tenon_tasks::{Board, Delivered, Project, TaskProject, TaskState, code, refuse};

use crate::caller::Caller;
use crate::merge_queue::SyncBase;
use crate::task::LoadedTask;
use crate::{Result, delivery, views};

fn is_completed(task: &LoadedTask) -> bool {
    matches!(task.board().task().state, TaskState::Completed { .. })
}

impl Caller {
    /// The worktree of the project that the user's command was given in, if it was given in one.
    pub(super) async fn own_worktree(&self, project: &Project) -> Option<Checkout> {
        let here = Checkout::find(&self.environment.current_dir).await.ok()?;
        let is_own = here.top() == project.path || here.worktrees().await.ok()?.contains(&project.path);
        is_own.then_some(here)
    }

    async fn checkout_to_merge_into(&self, project: &TaskProject) -> Result<Checkout> {
        match self.own_worktree(&*self.services.project_of(project)?).await {
            Some(here) => Ok(here),
            None => self.services.checkout(project).await,
        }
    }

    pub(super) async fn sync(&self, TaskSync { task, base }: TaskSync) -> Result<SyncView> {
        if base.is_some() && !self.actor.speaks_for_user() {
            return refuse(code::OUT_OF_SCOPE, "Only the user chooses a task's base", "Leave it out.");
        }
        let task = self.working_task(task).await?;
        let base = base.as_deref().map_or(SyncBase::Own, SyncBase::Other);
        let _alone = task.delivering.lock().await;
        let _entered = task.merges.enter_also_completed(&self.cancel).await?;
        let setup_failure = task.merges.ready_own_work(self.actor, &self.cancel).await?;
        let taken_in = if is_completed(&task) {
            let branch = task.board().task().branch();
            let taken_in = task.merges.sync_completed(self.actor, base, &self.cancel).await?;
            // A branch that the user has follows at once.
            if !taken_in.is_empty()
                && task.board().task().plan.projects.iter().any(|it| it.links.delivered.is_some())
            {
                self.deliver_as(&task, &branch).await?;
            }
            taken_in
        } else {
            task.merges.sync(self.actor, base, &self.cancel).await?
        };
        // New commits have had the setup run again.
        if let Some(failure) = setup_failure.filter(|_| taken_in.is_empty()) {
            return Err(failure.hint("The base has nothing new. Mend the cause if it is in your files."));
        }
        self.answer(&task, |board| Ok(SyncView { task: views::task_view(&task, board), taken_in })).await
    }

    /// Takes in the commits that people have added to the branch of a task that was just reopened.
    pub(super) async fn adopt(&self, task: &LoadedTask) -> Result {
        let _alone = task.delivering.lock().await;
        if task.board().task().plan.projects.iter().all(|project| project.links.delivered.is_none()) {
            return Ok(());
        }
        let _entered = task.merges.enter(&self.cancel).await?;
        let adopted = task.merges.sync(self.actor, SyncBase::None, &self.cancel).await;
        adopted.map(drop).map_err(|mut fault| {
            fault.message = format!(
                "{} is reopened, but has not taken in its delivered branch. {}",
                task.id, fault.message
            );
            fault
        })
    }

    pub(super) async fn deliver(
        &self,
        TaskDeliver { task, merge, squash, branch }: TaskDeliver,
    ) -> Result<SyncView> {
        // A conflict sets the Leader to work, and a signer needs the user's agent.
        let task = if merge || squash { self.working_task(task).await? } else { self.task(task).await? };
        let _alone = task.delivering.lock().await;
        task.board().task().require(is_completed(&task))?;
        let branch = branch.unwrap_or_else(|| task.board().task().branch());
        require_ref_name(&branch)?;
        let _entered =
            if merge || squash { Some(task.merges.enter_also_completed(&self.cancel).await?) } else { None };
        let mut targets = Vec::new();
        let mut taken_in = Vec::new();
        if merge {
            for project in &task.board().task().plan.projects {
                targets.push(
                    self.checkout_to_merge_into(project)
                        .await?
                        .merge_target(&branch, &self.variables)
                        .await?,
                );
            }
            taken_in = task.merges.sync_completed(self.actor, SyncBase::OwnIfAny, &self.cancel).await?;
        } else if squash {
            taken_in = task.merges.sync_completed(self.actor, SyncBase::None, &self.cancel).await?;
        }
        if squash {
            delivery::squash(&task, &branch, &self.cancel).await?;
        }
        self.deliver_as(&task, &branch).await?;
        if merge {
            delivery::merge(&task, &branch, &targets, &self.cancel).await?;
        }
        let record = |board: &mut Board| {
            for (project, target) in board.task().plan.projects.clone().iter().zip(&targets) {
                board.note_merged(&project.name, &target.branch);
            }
            if merge {
                board.record_delivery(Delivered::Delivered { branch, merged: true })?;
            }
            Ok(SyncView { task: views::task_view(&task, board), taken_in })
        };
        self.answer(&task, record).await
    }

    async fn deliver_as(&self, task: &LoadedTask, branch: &str) -> Result {
        task.board().task().require(is_completed(task))?;
        delivery::deliver(task, branch).await?;
        self.change(task, |board| {
            let merged = board.task().delivered().is_some_and(|(_, merged)| merged);
            board.record_delivery(Delivered::Delivered { branch: branch.into(), merged })
        })
        .await
    }
}
