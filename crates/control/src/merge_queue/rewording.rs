//! Other commits for the same files: joining the saves of the main workspace, squashing and signing.

use tenon_git::Signer;
use tenon_tasks::{Actor, Board, BranchMove, Commits, EventKind, MoveCause, TaskProject, heads_of};
use tenon_types::Digest;

use super::moves::keeps_changing;
use super::{MergeQueue, ROUNDS};
use crate::Result;
use crate::commit_messages::{self, DRAFT};

/// What the latest work in the main workspace is called.
#[derive(Clone, Copy)]
pub(crate) enum OwnWork<'a> {
    Unnamed,
    Named(&'a str),
    /// It is an item's, so no later work joins it.
    OfItem(&'a str),
}

impl<'a> From<Option<&'a str>> for OwnWork<'a> {
    fn from(message: Option<&'a str>) -> Self {
        message.map_or(Self::Unnamed, Self::Named)
    }
}

impl MergeQueue {
    /// Saves the main workspace, makes one commit of its saves since the last other one, and gives the heads.
    pub async fn commit_own_work(&self, work: OwnWork<'_>) -> Result<Commits> {
        if let OwnWork::Named(message) | OwnWork::OfItem(message) = work {
            commit_messages::require_usable(message)?;
        }
        for _ in 0..ROUNDS {
            let from = self.workspaces.save_main().await?.commits;
            let board = self.store.board();
            let mut to = Vec::new();
            for (project, head) in self.store.projects_at(&from) {
                to.push(self.join_saves(&board, TaskProject { head, ..project }, work).await?);
            }
            if let Some(heads) = self.reword(from, to).await? {
                return Ok(heads);
            }
        }
        keeps_changing()
    }

    /// They join the commit before them if that is such work too, and they have no message or the same.
    async fn join_saves(
        &self,
        board: &Board,
        mut project: TaskProject,
        work: OwnWork<'_>,
    ) -> Result<TaskProject> {
        if project.head == project.base {
            return Ok(project);
        }
        let repo = self.store.services.repo(&project);
        let line = repo.line(&project.head, &project.handed_over()).await?;
        let saves = line.iter().take_while(|commit| commit.message == DRAFT).count();
        let Some(first_save) = line[..saves].last() else { return Ok(project) };
        let given = match work {
            OwnWork::Unnamed => None,
            OwnWork::Named(message) | OwnWork::OfItem(message) => {
                Some(commit_messages::of_own_work(board, message))
            }
        };
        let earlier = line.get(saves).filter(|commit| {
            project.links.own_work == Some(Digest::of(&commit.message))
                && given.as_ref().is_none_or(|given| *given == commit.message)
        });
        let Some(parent) = earlier.unwrap_or(first_save).parents.first() else { return Ok(project) };
        let message = match given.or(earlier.map(|earlier| earlier.message.clone())) {
            Some(message) => message,
            None if *parent == project.base
                && project.links.delivered.is_none()
                && board.items.iter().len() == 0 =>
            {
                commit_messages::of_own_work(board, &commit_messages::of_task(&board.task().plan))
            }
            None => {
                let changes = repo.changes(parent, &project.head).await?;
                commit_messages::of_own_work(board, &commit_messages::from_changes(&changes))
            }
        };
        project.head = repo.commit(&project.head, std::slice::from_ref(parent), &message).await?;
        project.links.own_work = (!matches!(work, OwnWork::OfItem(_))).then(|| Digest::of(message));
        Ok(project)
    }

    /// Puts the branch on other commits with the same files. `None` if it has moved meanwhile.
    pub async fn reword(&self, from: Commits, to: Vec<TaskProject>) -> Result<Option<Commits>> {
        let heads = heads_of(&to);
        let is_there = heads == from
            || self.move_branch(Actor::Tenon, BranchMove { from, to, cause: MoveCause::Reworded }).await?;
        Ok(is_there.then_some(heads))
    }

    /// `None` unless the user's settings ask for signed commits.
    pub async fn signer(&self, project: &TaskProject) -> Result<Option<Signer>> {
        let checkout = self.store.services.checkout(project).await?;
        self.store.services.repo(project).signer(&checkout, self.config.variables()).await
    }

    /// Signs the commits that have not left Tenon's hands. Those that cannot be signed stay, as the log says.
    pub async fn sign(&self, projects: &mut [TaskProject]) -> Result {
        for project in projects.iter_mut().filter(|project| project.head != *project.fork()) {
            let signed = match self.signer(project).await {
                Ok(Some(signer)) => signer.sign(&project.head, &project.handed_over()).await,
                other => other.map(|_| Vec::new()),
            };
            match signed {
                Ok(replaced) => {
                    for (old, new) in replaced {
                        for commit in
                            [&mut project.base, &mut project.head].into_iter().filter(|it| **it == old)
                        {
                            *commit = new.clone();
                        }
                    }
                }
                Err(fault) => {
                    let words = format!("The commits in {} are not signed: {}", project.name, fault.message);
                    self.store.note(|board| board.log(EventKind::Workspace, self.store.id, words)).await?;
                }
            }
        }
        Ok(())
    }
}
