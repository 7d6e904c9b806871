//! Mending a lockfile's conflict by making the file again.

use tenon_git::{ChangeKind, command_to_remake};
use tenon_tasks::{Commits, EventKind, TaskGrants, TaskProject, WorkspaceId};
use tenon_types::{CancellationToken, CommitId};

use super::{Merge, MergeQueue};
use crate::Result;
use crate::commit_messages::DRAFT;
use crate::suggest::is_manifest;
use crate::workspace::HostScope;

pub(super) fn can_be_remade(path: &str) -> bool {
    command_to_remake(path).is_some()
}

impl MergeQueue {
    /// Makes the lockfiles that conflict again, starting from those of `sources`, unless a manifest conflicts too.
    /// One that cannot be made stays a conflict. The caller has entered.
    pub(super) async fn remake_lockfiles(
        &self,
        merge: &mut Merge,
        sources: &Commits,
        cancel: &CancellationToken,
    ) -> Result {
        for (project, source) in self.store.projects_at(sources) {
            let mut commits = merge.commits();
            let Some(applied) = merge.0.get_mut(&project.name) else { continue };
            let (lockfiles, others): (Vec<_>, Vec<_>) =
                applied.conflicts.iter().cloned().partition(|path| can_be_remade(path));
            if lockfiles.is_empty() || others.iter().any(|path| is_manifest(path)) {
                continue;
            }
            let start = self
                .store
                .services
                .repo(&project)
                .with_files_of(&applied.commit, &source, &lockfiles)
                .await?;
            commits.insert(project.name.clone(), start);
            if let Some(made) = self.make_again(&project, &commits, &lockfiles, cancel).await? {
                applied.commit = made;
                applied.conflicts = others;
                let words =
                    format!("Both sides had changed {}, which is made again", lockfiles.join(" and "));
                self.store.note(|board| board.log(EventKind::Integration, self.store.id, words)).await?;
            }
        }
        Ok(())
    }

    /// Tries the project's setup command, and then each file's own tool. A file that stays as one side had it
    /// would lose the other's change, so that does not count.
    async fn make_again(
        &self,
        project: &TaskProject,
        commits: &Commits,
        lockfiles: &[String],
        cancel: &CancellationToken,
    ) -> Result<Option<CommitId>> {
        let Some(start) = commits.get(&project.name) else { return Ok(None) };
        let repo = self.store.services.repo(project);
        let workspace = self.workspaces.get(WorkspaceId::Integration);
        let setup = self.store.services.recipe(project)?.setup;
        let scope = self.workspaces.command_scope(&project.name, commits);
        // With a setup command, the user lets the project's dependencies be fetched.
        let grants = TaskGrants { network: scope.grants.network || setup.is_some(), ..scope.grants };
        let scope = HostScope { grants, ..scope };
        let tools = lockfiles.iter().filter_map(|path| command_to_remake(path)).collect();
        for commands in setup.map(|setup| vec![setup]).into_iter().chain([tools]) {
            self.workspaces.stage(commits).await?;
            if workspace.host_commands(&scope, &commands, cancel).await?.iter().any(|it| it.error.is_some()) {
                continue;
            }
            let saved = workspace.save(project, DRAFT).await?.commit;
            let made = repo.with_files_of(start, &saved, lockfiles).await?;
            let changes = repo.changes(start, &made).await?;
            if changes.iter().filter(|it| it.kind == ChangeKind::Modified).count() == lockfiles.len() {
                return Ok(Some(made));
            }
        }
        Ok(None)
    }
}
