//! Putting the task's branch on a line of commits that was made anew.

use tenon_tasks::{Actor, BranchMove, Commits, WorkspaceId, code, refuse};

use super::MergeQueue;
use crate::Result;
use crate::workspace::branch;

pub(super) fn keeps_changing<T>() -> Result<T> {
    let message = "The main workspace keeps changing, or has files in the way that no commit may hold";
    refuse(code::HEAD_MOVED, message, "Stop what writes to it, then try again.")
}

impl MergeQueue {
    /// Moves the branch, with the main workspace's index and files. `false` if it is no longer where it was.
    pub(super) async fn move_branch(&self, by: Actor, intent: BranchMove) -> Result<bool> {
        let _alone = self.workspaces.main.lock().await;
        self.settle_move_locked().await?;
        let (from, to) = (intent.from.clone(), intent.heads());
        if from != to {
            // A completed task no longer has it.
            self.workspaces.open(WorkspaceId::Main, &from).await?;
        }
        if self.workspaces.save_main_locked().await?.commits != from {
            return Ok(false);
        }
        for (project, old) in self.store.projects_at(&from).iter().filter(|_| from != to) {
            self.store.services.repo(project).keep_replaced(old).await?;
        }
        self.store.note(|board| board.set_move(Some(intent))).await?;
        match self.advance_main(&from, &to).await {
            Ok(true) => self.store.change(by, |board| board.finish_move()).await.map(|()| true),
            // Git may have made a part of it.
            stopped => Ok(self.settle_move_locked().await? || stopped?),
        }
    }

    /// Ends a move that was cut short, as Git says, and tells whether it was made.
    pub(super) async fn settle_move_locked(&self) -> Result<bool> {
        let Some(intent) = self.store.board().task().moving.clone() else { return Ok(false) };
        if self.finish_advance(&intent.from, &intent.heads()).await? {
            return self.store.record(|board| board.finish_move()).await.map(|()| true);
        }
        self.store.note(|board| board.set_move(None)).await.map(|()| false)
    }

    /// The caller holds the main workspace's lock. `false` if a project is elsewhere, or has files in the way.
    pub(super) async fn advance_main(&self, from: &Commits, to: &Commits) -> Result<bool> {
        for (project, new) in self.store.projects_at(to) {
            if let Some(old) = from.get(&project.name).filter(|old| **old != new)
                && !self.workspaces.get(WorkspaceId::Main).advance(&project, old, &new).await?
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Asks Git whether [`Self::advance_main`] has begun. If so, it is finished in every project.
    pub(super) async fn finish_advance(&self, from: &Commits, to: &Commits) -> Result<bool> {
        let mut has_begun = false;
        let mut rest = Commits::new();
        for (project, new) in self.store.projects_at(to) {
            let Some(old) = from.get(&project.name).filter(|old| **old != new) else { continue };
            let repo = self.store.services.repo(&project);
            // This waits for any Git process that a dead Controller left at work on it.
            self.workspaces
                .open(WorkspaceId::Main, &Commits::from([(project.name.clone(), old.clone())]))
                .await?;
            let head =
                repo.head(&branch(self.store.id, WorkspaceId::Main)).await?.unwrap_or_else(|| old.clone());
            // Where the base was reset, the old head holds the new one too.
            let is_back = repo.contains(&new, old).await? && repo.contains(old, &head).await?;
            if !is_back && repo.contains(&new, &head).await? {
                has_begun = true;
            } else {
                rest.insert(project.name, new);
            }
        }
        Ok(has_begun && self.advance_main(from, &rest).await?)
    }
}
