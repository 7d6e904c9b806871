//! The boundary around a workspace's files. Only an implementation knows where they are.

pub mod local;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use tenon_agent::{Config, Confinement};
use tenon_drivers::{AgentKind, Conversation, ServeTools};
use tenon_git::{Applied, Merged, SavedCommit, WithheldReason};
use tenon_host::WriteListener;
use tenon_tasks::{ProjectName, RoleSession, TaskGrants, TaskId, TaskProject, WorkspaceId};
use tenon_types::{CancellationToken, CommitId, Tool, ToolResult, async_trait};

use crate::Result;
use crate::leader_jobs::LeaderJobs;

/// One workspace of a task: for each of its projects, files that show the [`branch`].
///
/// A value is only a handle. An implementation keeps its own state across a crash, after which any call may
/// come again, and changes none of the task's records. When a call returns, its commits and refs are in
/// Tenon's repository of the project, which is all that the rest of the Controller reads.
#[async_trait]
pub(crate) trait Workspace: Send + Sync {
    /// Where an agent or the user finds a project's files. It is for showing only.
    fn location(&self, project: &ProjectName) -> String;

    /// Makes a project's files if they are missing: those of the branch, which is made at `start` if need be.
    async fn open(&self, project: &TaskProject, start: &CommitId) -> Result;

    /// Brings in what the project's recipe copies and installs for the manifests of `commit`, unless that is
    /// there. None of it is saved, but for a lockfile once it is edited. A setup command runs in `scope`, and only once `jobs` have ended.
    async fn ready(
        &self,
        project: &TaskProject,
        commit: &CommitId,
        scope: &HostScope,
        jobs: Option<&LeaderJobs>,
        cancel: &CancellationToken,
    ) -> Result;

    /// Whether [`Self::ready`] has succeeded since the project's files were made.
    async fn was_ready(&self, project: &TaskProject) -> Result<bool>;

    /// Runs the user's commands in order. All that they started has ended when this returns.
    async fn host_commands(
        &self,
        scope: &HostScope,
        commands: &[String],
        cancel: &CancellationToken,
    ) -> Result<Vec<ToolResult>>;

    /// Opens a conversation with an agent whose tools and commands work here.
    async fn host_agent(&self, scope: &HostScope, agent: HostedAgent<'_>) -> Result<Box<dyn Conversation>>;

    /// The path from a project's top of a file that a hosted agent knows by this absolute one, if it is there.
    fn path_within<'p>(&self, project: &ProjectName, file: &'p Path) -> Option<&'p Path>;

    /// Notes that a file tool writes the file, so that a save commits it or names it.
    async fn note_written(&self, project: &TaskProject, path: &Path) -> Result;

    /// Why a save would leave out such a file. It is quick, and may miss a reason.
    async fn why_withheld(&self, project: &TaskProject, path: &Path) -> Result<Option<WithheldReason>>;

    /// Commits all that a commit may hold. Files that are no longer on the branch give `workspace_mismatch`.
    async fn save(&self, project: &TaskProject, message: &str) -> Result<SavedCommit>;

    /// Commits unsaved work, if there is any, to a new ref, and gives the ref.
    async fn rescue(&self, project: &TaskProject) -> Result<Option<String>>;

    /// Puts branch and files at a commit, and mends a mismatch. Unsaved work is dropped; build caches stay.
    async fn reset(&self, project: &TaskProject, commit: &CommitId) -> Result;

    /// Merges a commit, or its difference to `since`. Conflicts stay in the files, for the next save to conclude.
    async fn merge(
        &self,
        project: &TaskProject,
        since: Option<&CommitId>,
        commit: &CommitId,
        message: &str,
    ) -> Result<Merged>;

    /// Puts a change to the branch's head in the files, where Git shows it with its conflicts.
    async fn show(&self, project: &TaskProject, change: &Applied) -> Result;

    /// Changes exactly when the files do, but for those that are never saved.
    async fn files_id(&self, project: &TaskProject) -> Result<String>;

    /// Moves branch and files. False, with nothing changed, if the branch is not at `old` or unsaved work is
    /// in the way.
    async fn advance(&self, project: &TaskProject, old: &CommitId, new: &CommitId) -> Result<bool>;

    /// Removes all of it but the branches, and gives the refs that hold its unsaved work.
    async fn remove(&self, projects: &[TaskProject], unsaved: UnsavedWork) -> Result<RescueRefs>;
}

pub(crate) type RescueRefs = BTreeMap<ProjectName, String>;

/// What the commands or the agent that a workspace hosts may reach.
pub(crate) struct HostScope {
    /// The project in which they start.
    pub root: ProjectName,
    pub projects: Vec<ProjectName>,
    /// A further workspace, which need not be open yet.
    pub also: Option<WorkspaceId>,
    pub may_write: bool,
    pub grants: TaskGrants,
}

pub(crate) struct HostedAgent<'a> {
    pub session: &'a RoleSession,
    pub kind: AgentKind,
    pub config: Config,
    pub prompt: String,
    pub tools: Vec<Arc<dyn Tool>>,
    pub serve_tools: ServeTools,
    pub writes: Option<Arc<dyn WriteListener>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum UnsavedWork {
    Rescue,
    Drop,
}

pub(crate) fn branch(task: TaskId, workspace: WorkspaceId) -> String {
    format!("{task}/{}", workspace.name())
}

pub(crate) fn confinement(grants: TaskGrants) -> Confinement {
    if grants.no_sandbox { Confinement::None } else { Confinement::Sandbox }
}
