//! A workspace on this machine: a Git worktree for each project, in the state folder.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tenon_agent::{Authority, HostSpec};
use tenon_drivers::{AgentSpec, Conversation};
use tenon_git::{Applied, Merged, SavedCommit, WithheldReason, Worktree};
use tenon_host::SessionHost;
use tenon_host::tool::blocking;
use tenon_tasks::{ProjectName, TaskId, TaskProject, WorkspaceId};
use tenon_types::log::OrWarn;
use tenon_types::{
    CancellationToken, Code, CommitId, Digest, Fault, Grant, Host, Place, ToolResult, async_trait, layout,
    text,
};

use super::{HostScope, HostedAgent, RescueRefs, UnsavedWork, Workspace, branch, confinement};
use crate::errors::{LOG_LIMIT, SETUP_FAILED, cancelled, warn_if_left};
use crate::leader_jobs::LeaderJobs;

use crate::services::Services;
use crate::task_config::TaskConfig;
use crate::{Result, suggest};

pub(crate) struct LocalWorkspace {
    task: TaskId,
    id: WorkspaceId,
    services: Arc<Services>,
    config: Arc<TaskConfig>,
}

/// Whether a folder is in any task's workspace.
pub(crate) fn contains(services: &Services, folder: &Path) -> bool {
    folder.starts_with(services.state_dir.join(layout::WORKSPACES))
}

impl LocalWorkspace {
    pub fn new(id: WorkspaceId, config: Arc<TaskConfig>) -> Self {
        Self { task: config.store.id, id, services: Arc::clone(&config.store.services), config }
    }

    fn task_folder(&self) -> PathBuf {
        self.services.state_dir.join(layout::WORKSPACES).join(self.task.to_string())
    }

    /// It holds the worktrees. No agent can write to it, so none can put a link in a worktree's place.
    fn folder(&self) -> PathBuf {
        self.task_folder().join(self.id.name())
    }

    fn path(&self, project: &ProjectName) -> PathBuf {
        self.folder().join(project.as_str())
    }

    /// Has a folder for each conversation, in which an outside agent keeps its files.
    fn homes(&self) -> PathBuf {
        self.folder().join(".homes")
    }

    /// Says for which recipe, manifests and commit a worktree was last made ready.
    fn marker(&self, project: &TaskProject) -> PathBuf {
        self.folder().join(format!(".ready-{}", project.name))
    }

    async fn remove_marker(&self, project: &TaskProject) -> Result {
        let marker = self.marker(project);
        blocking(move || warn_if_left(fs::remove_file(marker))).await
    }

    fn worktree(&self, project: &TaskProject) -> Worktree {
        self.services.repo(project).worktree(&self.path(&project.name), &branch(self.task, self.id))
    }

    /// For whatever makes a commit of its files.
    async fn guarded_worktree(&self, project: &TaskProject) -> Result<Worktree> {
        let repo = self.config.guarded_repo(project).await?;
        Ok(repo.worktree(&self.path(&project.name), &branch(self.task, self.id)))
    }

    /// Whether an agent's work for the task is made in it.
    fn is_an_authors(&self) -> bool {
        matches!(self.id, WorkspaceId::Main | WorkspaceId::Item(_) | WorkspaceId::Lane(_))
    }

    /// A setup such as `npm ci` fails once an agent has changed a manifest, and so it is tried again after the
    /// lockfile's own tool.
    async fn set_up(
        &self,
        project: &TaskProject,
        commit: &CommitId,
        scope: &HostScope,
        setup: &str,
        cancel: &CancellationToken,
    ) -> Result<Vec<ToolResult>> {
        let results = self.host_commands(scope, &[setup.into()], cancel).await?;
        if !self.is_an_authors() || results.iter().all(|result| result.error.is_none()) {
            return Ok(results);
        }
        let mut commands = self.services.repo(project).commands_to_relock(&project.base, commit).await?;
        if commands.is_empty() {
            return Ok(results);
        }
        commands.push(setup.into());
        let mut results = self.host_commands(scope, &commands, cancel).await?;
        // Only if the setup still fails does it matter that a tool has.
        Ok(results.pop_if(|setup| setup.error.is_none()).map_or(results, |passed| vec![passed]))
    }

    /// The scope as folders and grants. A sandbox can only be given folders that exist.
    async fn prepare(&self, scope: &HostScope) -> Result<(Place, Authority)> {
        let others = scope.projects.iter().filter(|project| **project != scope.root);
        let mut extra_dirs: Vec<_> = others.map(|project| self.path(project)).collect();
        if let Some(also) = scope.also {
            let folder = self.task_folder().join(also.name());
            let folders: Vec<_> = scope.projects.iter().map(|it| folder.join(it.as_str())).collect();
            extra_dirs.extend(folders.clone());
            blocking(move || folders.iter().try_for_each(fs::create_dir_all)).await?.map_err(|error| {
                Fault::new(Code::IO_ERROR, format!("A workspace cannot be made: {error}"))
                    .hint("Check the free space.")
            })?;
        }
        // A workspace has only the secrets files that the user had copied there.
        let mut grants = vec![Grant::Command, Grant::Secrets];
        grants.extend(scope.may_write.then_some(Grant::Write));
        grants.extend(scope.grants.network.then_some(Grant::Network));
        let grants = grants.into_iter().collect();
        let authority =
            Authority { grants, extra_dirs, confinement: confinement(scope.grants), ..Authority::default() };
        let root = self.path(&scope.root);
        Ok((Place { cwd: root.clone(), root }, authority))
    }
}

#[async_trait]
impl Workspace for LocalWorkspace {
    fn location(&self, project: &ProjectName) -> String {
        self.path(project).display().to_string()
    }

    async fn open(&self, project: &TaskProject, start: &CommitId) -> Result {
        if self.worktree(project).ensure(start).await? {
            self.remove_marker(project).await?;
        }
        Ok(())
    }

    async fn ready(
        &self,
        project: &TaskProject,
        commit: &CommitId,
        scope: &HostScope,
        jobs: Option<&LeaderJobs>,
        cancel: &CancellationToken,
    ) -> Result {
        let recipe = self.services.recipe(project)?;
        if recipe.setup.is_none() && recipe.copy.is_empty() {
            return Ok(());
        }
        let marker = self.marker(project);
        let done = blocking(move || fs::read_to_string(marker).unwrap_or_default()).await?;
        let commit_key = Digest::of(format!("{recipe:?} {commit}"));
        if done.contains(commit_key.as_str()) {
            return Ok(());
        }
        let worktree = self.worktree(project);
        let manifests = self.services.repo(project).fingerprint(commit, suggest::MANIFESTS).await?;
        let copy_key = Digest::of(format!("{:?}", recipe.copy));
        let setup_key = Digest::of(format!("{:?} {manifests}", recipe.setup));
        if !done.contains(copy_key.as_str()) && !recipe.copy.is_empty() {
            worktree.copy_from(&self.services.checkout(project).await?, &recipe.copy).await?;
            self.config.learn_secrets(project).await?;
        }
        if let Some(setup) = recipe.setup.filter(|_| !done.contains(setup_key.as_str())) {
            // What they wrote meanwhile would count as the setup's, and never be committed.
            if let Some(jobs) = jobs
                && !jobs.end().await
            {
                return Ok(());
            }
            if self.is_an_authors() && !done.is_empty() {
                worktree.shelve_withheld().await?;
            }
            let run = self.set_up(project, commit, scope, &setup, cancel);
            if let Some(failed) = worktree.set_aside(run).await??.iter().find(|it| it.error.is_some()) {
                let log = failed.for_model();
                let log = text::clip(&log, LOG_LIMIT, "Run it to see all.");
                let message = format!("The setup command `{setup}` failed in {}:\n{log}", project.name);
                let hint =
                    format!("The user can replace it with `tenon task update {} --setup CMD`.", self.task);
                return Err(Fault::new(SETUP_FAILED, message).hint(hint));
            }
        }
        // Without it the setup only runs once more.
        let marker = self.marker(project);
        let done = format!("{copy_key}{setup_key}{commit_key}");
        blocking(move || fs::write(marker, done)).await?.or_warn("note that a workspace is ready");
        Ok(())
    }

    async fn was_ready(&self, project: &TaskProject) -> Result<bool> {
        let marker = self.marker(project);
        blocking(move || marker.exists()).await
    }

    async fn host_commands(
        &self,
        scope: &HostScope,
        commands: &[String],
        cancel: &CancellationToken,
    ) -> Result<Vec<ToolResult>> {
        let config = self.config.load().await?;
        let (place, authority) = self.prepare(scope).await?;
        let (_, host) = blocking(move || config.host_from(None, &HostSpec::team(place, authority))).await??;
        let mut results = Vec::new();
        for command in commands {
            results.push(host.check(command, cancel).await);
        }
        host.close().await;
        if cancel.is_cancelled() { cancelled() } else { Ok(results) }
    }

    async fn host_agent(&self, scope: &HostScope, agent: HostedAgent<'_>) -> Result<Box<dyn Conversation>> {
        let HostedAgent { session, kind, config, prompt, tools, serve_tools, writes } = agent;
        let (place, authority) = self.prepare(scope).await?;
        let launch = AgentSpec {
            config,
            place,
            authority,
            prompt,
            tools,
            serve_tools,
            writes,
            resume: session.native_id.clone(),
            own_folder: self.homes().join(session.id.to_string().replace('/', "-")),
            is_doubt_known: session.is_doubt_known,
        };
        self.services.driver.launch(kind, launch).await
    }

    fn path_within<'p>(&self, project: &ProjectName, file: &'p Path) -> Option<&'p Path> {
        file.strip_prefix(self.path(project)).ok()
    }

    async fn note_written(&self, project: &TaskProject, path: &Path) -> Result {
        self.worktree(project).note_written(path).await
    }

    async fn why_withheld(&self, project: &TaskProject, path: &Path) -> Result<Option<WithheldReason>> {
        self.worktree(project).why_withheld(path).await
    }

    async fn save(&self, project: &TaskProject, message: &str) -> Result<SavedCommit> {
        self.guarded_worktree(project).await?.save(message).await
    }

    async fn rescue(&self, project: &TaskProject) -> Result<Option<String>> {
        self.guarded_worktree(project).await?.rescue(&branch(self.task, self.id)).await
    }

    async fn reset(&self, project: &TaskProject, commit: &CommitId) -> Result {
        self.worktree(project).reset(commit).await
    }

    async fn merge(
        &self,
        project: &TaskProject,
        since: Option<&CommitId>,
        commit: &CommitId,
        message: &str,
    ) -> Result<Merged> {
        match since {
            Some(since) => self.worktree(project).merge_since([since, commit], message).await,
            None => self.worktree(project).merge(commit, message).await,
        }
    }

    async fn show(&self, project: &TaskProject, change: &Applied) -> Result {
        self.worktree(project).show(change).await
    }

    async fn files_id(&self, project: &TaskProject) -> Result<String> {
        self.worktree(project).files_id().await
    }

    async fn advance(&self, project: &TaskProject, old: &CommitId, new: &CommitId) -> Result<bool> {
        self.worktree(project).advance(old, new).await
    }

    async fn remove(&self, projects: &[TaskProject], unsaved: UnsavedWork) -> Result<RescueRefs> {
        let mut rescued = RescueRefs::new();
        for project in projects {
            let worktree = self.guarded_worktree(project).await?;
            if unsaved == UnsavedWork::Drop {
                worktree.discard().await?;
            } else if let Some(name) = worktree.remove(&branch(self.task, self.id)).await? {
                rescued.insert(project.name.clone(), name);
            }
            self.remove_marker(project).await?;
        }
        let homes = self.homes();
        // The first may be gone since before a crash, and the second goes with the last workspace.
        let folders = [self.folder(), self.task_folder()];
        blocking(move || {
            warn_if_left(fs::remove_dir_all(homes));
            folders.iter().for_each(|folder| drop(fs::remove_dir(folder)));
            rescued
        })
        .await
    }
}
