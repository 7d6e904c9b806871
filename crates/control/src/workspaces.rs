//! A task's workspaces, over all their projects, with what its records must say of each step.

use std::sync::Arc;

use tenon_git::code::WORKSPACE_MISMATCH;
use tenon_git::{SavedCommit, is_lockfile};
use tenon_tasks::{
    Assignment, Board, Commits, Conflicts, ProjectName, Run, TaskGrants, TaskProject, WorkspaceId,
};
use tenon_types::{CancellationToken, CommitId};

use crate::Result;
use crate::conflict_lines::CONFLICT_LIMIT;
use crate::errors::SETUP_FAILED;
use crate::leader_jobs::LeaderJobs;
use crate::left_out::UntoldFiles;
use crate::suggest::is_manifest;
use crate::task_config::TaskConfig;
use crate::task_store::TaskStore;
use crate::workspace::local::LocalWorkspace;
use crate::workspace::{HostScope, UnsavedWork, Workspace, branch};

pub(crate) struct Workspaces {
    pub store: Arc<TaskStore>,
    config: Arc<TaskConfig>,
    /// Held while the task's branch, or the main workspace's index and files, move.
    pub main: tokio::sync::Mutex<()>,
    pub leader_jobs: LeaderJobs,
    pub untold: UntoldFiles,
}

#[derive(Default)]
pub(crate) struct SavedWorkspace {
    pub commits: Commits,
    pub conflicts: Conflicts,
}

impl Workspaces {
    pub fn new(config: Arc<TaskConfig>) -> Self {
        Self {
            store: Arc::clone(&config.store),
            config,
            main: Default::default(),
            leader_jobs: Default::default(),
            untold: Default::default(),
        }
    }

    /// The one place that chooses a workspace's implementation.
    pub fn get(&self, id: WorkspaceId) -> Box<dyn Workspace> {
        Box::new(LocalWorkspace::new(id, Arc::clone(&self.config)))
    }

    /// Where a workspace's projects are, if it exists.
    pub fn locations(&self, board: &Board, id: WorkspaceId) -> Vec<String> {
        if !board.task().workspaces.contains(&id) {
            return Vec::new();
        }
        let workspace = self.get(id);
        board.projects_in(id).iter().map(|project| workspace.location(project)).collect()
    }

    pub async fn open(&self, id: WorkspaceId, starts: &Commits) -> Result {
        self.store.note(|board| board.claim(id)).await?;
        for (project, start) in self.store.projects_at(starts) {
            self.get(id).open(&project, &start).await?;
        }
        Ok(())
    }

    /// Puts the integration workspace at exactly these commits.
    pub async fn stage(&self, commits: &Commits) -> Result {
        self.store.note(|board| board.claim(WorkspaceId::Integration)).await?;
        let workspace = self.get(WorkspaceId::Integration);
        for (project, commit) in self.store.projects_at(commits) {
            // `reset` mends whatever a check has done to it.
            if let Err(fault) = workspace.open(&project, &commit).await
                && fault.code != WORKSPACE_MISMATCH
            {
                return Err(fault);
            }
            workspace.reset(&project, &commit).await?;
        }
        Ok(())
    }

    /// For the user's commands in one project, with the others of these commits beside it.
    pub fn command_scope(&self, root: &ProjectName, commits: &Commits) -> HostScope {
        let grants = self.store.board().task().plan.grants;
        let projects = commits.keys().cloned().collect();
        HostScope { root: root.clone(), projects, also: None, may_write: true, grants }
    }

    pub async fn ready(&self, id: WorkspaceId, commits: &Commits, cancel: &CancellationToken) -> Result {
        let is_main = id == WorkspaceId::Main;
        // A save meanwhile would commit what the setup is making.
        let _alone = if is_main { Some(self.main.lock().await) } else { None };
        for (project, commit) in self.store.projects_at(commits) {
            let scope = self.command_scope(&project.name, commits);
            let scope = HostScope { grants: TaskGrants { network: true, ..scope.grants }, ..scope };
            let jobs = is_main.then_some(&self.leader_jobs);
            self.get(id).ready(&project, &commit, &scope, jobs, cancel).await?;
        }
        Ok(())
    }

    /// Makes a workspace ready for an agent's turn, and gives what to add to its text. Where setup has
    /// worked before, the agent's own files may be what breaks it, and only the agent can mend those.
    pub async fn ready_for_turn(
        &self,
        id: WorkspaceId,
        commits: &Commits,
        cancel: &CancellationToken,
    ) -> Result<String> {
        let Err(fault) = self.ready(id, commits, cancel).await else { return Ok(String::new()) };
        for (project, _) in self.store.projects_at(commits) {
            if fault.code == SETUP_FAILED && self.get(id).was_ready(&project).await? {
                let advice = "Mend the cause if it is in your files.";
                return Ok(format!("\n\n# From Tenon\n{}\n{advice}", fault.message));
            }
        }
        Err(fault)
    }

    /// Whether any project has a setup command, which installs what its manifests name.
    pub fn has_setup(&self) -> bool {
        let board = self.store.board();
        let mut recipes = board.task().plan.projects.iter().flat_map(|it| self.store.services.recipe(it));
        recipes.any(|recipe| recipe.setup.is_some())
    }

    /// Brings the lockfiles in line with the manifests that a Worker has changed, which it has no network for.
    /// A setup that fails is left for the merge to report.
    pub async fn ready_work(&self, run: &Run, assignment: &Assignment, cancel: &CancellationToken) -> Result {
        if !self.has_setup() {
            return Ok(());
        }
        let saved = self.save_work(run, assignment).await?;
        let mut has_new_manifest = false;
        for (project, commit) in self.store.projects_at(&saved.commits) {
            let Some(base) = assignment.bases.get(&project.name) else { continue };
            let changes = self.store.services.repo(&project).changes(base, &commit).await?;
            has_new_manifest |=
                changes.iter().any(|it| is_manifest(&it.path) && !is_lockfile(it.path.as_bytes()));
        }
        if !has_new_manifest {
            return Ok(());
        }
        match self.ready(run.duty.seat().workspace(), &saved.commits, cancel).await {
            Err(fault) if fault.code == SETUP_FAILED => Ok(()),
            readied => readied,
        }
    }

    /// Commits all that is in a workspace. One that is not as it was recorded is an error; its files then
    /// go to a rescue ref, and it is put back on its branch.
    pub async fn save(&self, id: WorkspaceId, starts: &Commits, message: &str) -> Result<SavedWorkspace> {
        let mut all = SavedWorkspace::default();
        for (project, start) in self.store.projects_at(starts) {
            let saved = match self.get(id).save(&project, message).await {
                Err(fault) if fault.code == WORKSPACE_MISMATCH => {
                    let head = self.store.services.repo(&project).head(&branch(self.store.id, id)).await?;
                    let rescued = self.reset(id, &project, &head.unwrap_or(start)).await?;
                    let kept = rescued.map(|name| format!(" What was unsaved is kept as {name}."));
                    let hint = format!("It is back on its branch now.{}", kept.unwrap_or_default());
                    return Err(fault.hint(hint));
                }
                saved => saved?,
            };
            let SavedCommit { commit, conflicted, withheld, .. } = saved;
            let name = project.name;
            self.untold.record(&self.store, (&name, id), &withheld).await?;
            if !conflicted.is_empty() {
                all.conflicts.insert(name.clone(), conflicted.into_iter().collect());
            }
            all.commits.insert(name, commit);
        }
        Ok(all)
    }

    /// Commits the workspace of a Worker's Run.
    pub async fn save_work(&self, run: &Run, assignment: &Assignment) -> Result<SavedWorkspace> {
        let seat = run.duty.seat();
        let message = format!("{}\n\nMade by {} for {}.", assignment.title, run.id, seat.actor());
        self.save(seat.workspace(), &assignment.bases, &message).await
    }

    /// Commits the main workspace, if there is one, and notes the task's heads.
    pub async fn save_main(&self) -> Result<SavedWorkspace> {
        let _alone = self.main.lock().await;
        self.save_main_locked().await
    }

    pub async fn save_main_locked(&self) -> Result<SavedWorkspace> {
        let board = self.store.board();
        let task = board.task();
        if !task.workspaces.contains(&WorkspaceId::Main) || task.is_over() {
            return Ok(SavedWorkspace { commits: task.heads(), ..SavedWorkspace::default() });
        }
        self.open(WorkspaceId::Main, &task.heads()).await?;
        let saved = self.save(WorkspaceId::Main, &task.heads(), crate::commit_messages::DRAFT).await?;
        self.store.note(|board| board.set_heads(&saved.commits)).await?;
        Ok(saved)
    }

    /// Puts a project at a commit, after any unsaved work has gone to a ref, which it gives.
    pub async fn reset(
        &self,
        id: WorkspaceId,
        project: &TaskProject,
        commit: &CommitId,
    ) -> Result<Option<String>> {
        if id == WorkspaceId::Resolve {
            self.store.note(|board| board.lay_out(None)).await?;
        }
        let workspace = self.get(id);
        let rescued = workspace.rescue(project).await?;
        if let Some(name) = &rescued {
            self.store.note(|board| board.note_rescue(id, name)).await?;
        }
        workspace.reset(project, commit).await.map(|()| rescued)
    }

    /// Of the files that had conflicts, those that still hold markers in these commits.
    pub async fn unresolved(&self, conflicts: &Conflicts, commits: &Commits) -> Result<Conflicts> {
        let mut left = Conflicts::new();
        for (project, commit) in self.store.projects_at(commits) {
            let repo = self.store.services.repo(&project);
            for path in conflicts.get(&project.name).into_iter().flatten() {
                let content = repo.file(&commit, path, CONFLICT_LIMIT).await?.unwrap_or_default();
                let has =
                    |marker: &[u8]| content.split(|&byte| byte == b'\n').any(|line| line.starts_with(marker));
                if has(b"<<<<<<< ") && has(b">>>>>>> ") {
                    left.entry(project.name.clone()).or_default().insert(path.clone());
                }
            }
        }
        Ok(left)
    }

    pub async fn remove(&self, id: WorkspaceId) -> Result {
        // Only checks have run there, on commits that are kept. What they left is nobody's work.
        let unsaved = if id == WorkspaceId::Integration { UnsavedWork::Drop } else { UnsavedWork::Rescue };
        let rescued = self.get(id).remove(&self.store.board().task().plan.projects, unsaved).await?;
        let release = |board: &mut Board| {
            rescued.iter().for_each(|(project, name)| board.note_kept(project, id, name));
            board.release(id, &Vec::from_iter(rescued.into_values()));
        };
        self.store.note(release).await
    }
}
