//! A task's workspaces: making them ready, saving them and removing them.

use std::path::PathBuf;

use tenon_agent::{Authority, Confinement, HostSpec};
use tenon_git::code::WORKSPACE_MISMATCH;
use tenon_git::{Checkout, Saved, Worktree};
use tenon_host::SessionHost;
use tenon_host::tool::blocking;
use tenon_tasks::{
    Assignment, Binding, Board, Commits, Conflicts, EventKind, ProjectName, Run, TaskGrants, Workspace,
    refuse,
};
use tenon_types::{CancellationToken, Code, CommitId, Digest, Fault, Grant, Host, Place, ToolResult, text};

use crate::desk::Desk;
use crate::{Result, secrets, suggest};

pub(crate) const SETUP_FAILED: Code = Code::new("setup_failed");
/// What is kept of a failed command's output.
pub(crate) const LOG_LIMIT: usize = 12 * 1024;
/// A file with conflict markers is looked at up to this size.
const CONFLICT_LIMIT: usize = 16 << 20;

/// What saving a workspace gave.
#[derive(Default)]
pub(crate) struct Saving {
    pub commits: Commits,
    pub conflicts: Conflicts,
    /// What the commits could not hold, for whoever relies on them.
    pub remarks: Vec<String>,
}

/// What a task's commands may do, in any of its workspaces.
pub(crate) fn authority(grants: TaskGrants, may_write: bool, extra_dirs: Vec<PathBuf>) -> Authority {
    // A workspace has only the secrets files that the user had copied there.
    let given = [
        Some(Grant::Command),
        Some(Grant::Secrets),
        may_write.then_some(Grant::Write),
        grants.network.then_some(Grant::Network),
    ];
    let confinement = if grants.no_sandbox { Confinement::None } else { Confinement::Sandbox };
    Authority {
        grants: given.into_iter().flatten().collect(),
        extra_dirs,
        confinement,
        ..Authority::default()
    }
}

pub(crate) fn cancelled<T>() -> Result<T> {
    refuse("cancelled", "It was stopped before its end, and changed nothing", "Try again.")
}

impl Desk {
    fn folder(&self) -> PathBuf {
        self.hub.state_dir.join("work").join(self.id.to_string())
    }

    /// No agent can write to the folder above a worktree, so none can put a link in its place.
    pub fn path(&self, workspace: Workspace, project: &ProjectName) -> PathBuf {
        self.folder().join(workspace.name()).join(project.as_str())
    }

    /// Has a folder for each conversation in a workspace, in which an outside agent keeps its files.
    pub fn homes(&self, workspace: Workspace) -> PathBuf {
        self.folder().join(workspace.name()).join(".homes")
    }

    /// The worktrees of a workspace, if it exists.
    pub fn paths(&self, board: &Board, workspace: Workspace) -> Vec<PathBuf> {
        let item = workspace.item().and_then(|item| board.items.get(item).ok());
        let projects = board
            .task()
            .plan
            .projects
            .iter()
            .filter(|project| item.is_none_or(|item| item.projects.contains(&project.name)));
        projects
            .filter(|_| board.task().workspaces.contains(&workspace))
            .map(|project| self.path(workspace, &project.name))
            .collect()
    }

    pub fn branch(&self, workspace: Workspace) -> String {
        format!("{}/{}", self.id, workspace.name())
    }

    pub fn worktree(&self, workspace: Workspace, project: &Binding) -> Worktree {
        self.hub.repo(project).worktree(&self.path(workspace, &project.name), &self.branch(workspace))
    }

    /// For whatever makes a commit of its files.
    async fn guarded_worktree(&self, workspace: Workspace, project: &Binding) -> Result<Worktree> {
        let repo = self.guarded_repo(project).await?;
        Ok(repo.worktree(&self.path(workspace, &project.name), &self.branch(workspace)))
    }

    /// The task's projects that have one of these commits, each with it.
    pub fn bound(&self, commits: &Commits) -> Vec<(Binding, CommitId)> {
        let board = self.board();
        board
            .task()
            .plan
            .projects
            .iter()
            .filter_map(|project| Some((project.clone(), commits.get(&project.name)?.clone())))
            .collect()
    }

    /// Makes the worktrees that are missing. One whose branch exists goes on from there.
    pub async fn open(&self, workspace: Workspace, starts: &Commits) -> Result {
        self.note(|board| board.claim(workspace)).await?;
        for (project, start) in self.bound(starts) {
            if self.worktree(workspace, &project).ensure(&start).await? {
                let marker = self.marker(workspace, &project);
                blocking(move || drop(std::fs::remove_file(marker))).await?;
            }
        }
        Ok(())
    }

    /// Says for which recipe, manifests and commit a worktree was last made ready.
    fn marker(&self, workspace: Workspace, project: &Binding) -> PathBuf {
        self.folder().join(workspace.name()).join(format!(".ready-{}", project.name))
    }

    /// Copies the ignored files and runs the setup command, where that has not been done for the manifests
    /// of these commits.
    pub async fn make_ready(
        &self,
        workspace: Workspace,
        commits: &Commits,
        cancel: &CancellationToken,
    ) -> Result {
        // A save meanwhile would commit what the setup is making.
        let _alone = if workspace == Workspace::Main { Some(self.main.lock().await) } else { None };
        for (project, commit) in self.bound(commits) {
            let recipe = self.hub.recipe(&project)?;
            if recipe.setup.is_none() && recipe.copy.is_empty() {
                continue;
            }
            let (worktree, marker) = (self.worktree(workspace, &project), self.marker(workspace, &project));
            let (path, here) = (marker.clone(), Digest::of(format!("{recipe:?} {commit}")));
            let done = blocking(move || std::fs::read_to_string(path).unwrap_or_default()).await?;
            if done.contains(here.as_str()) {
                continue;
            }
            let manifests = self.hub.repo(&project).fingerprint(&commit, suggest::MANIFESTS).await?;
            let wanted = [
                Digest::of(format!("{:?}", recipe.copy)),
                Digest::of(format!("{:?} {manifests}", recipe.setup)),
                here,
            ]
            .map(|it| it.to_string());
            if !done.contains(&wanted[0]) && !recipe.copy.is_empty() {
                worktree
                    .copy_from(&Checkout::find(&self.hub.project_of(&project)?.path).await?, &recipe.copy)
                    .await?;
                self.learn_secrets(&project).await?;
            }
            if let Some(setup) = recipe.setup.filter(|_| !done.contains(&wanted[1])) {
                // What they wrote meanwhile would count as the setup's, and never be committed. Any other
                // agent's processes have ended with its turn.
                if workspace == Workspace::Main && !self.end_leader_jobs().await {
                    continue;
                }
                let grants = TaskGrants { network: true, ..self.board().task().plan.grants };
                let commands = [setup];
                let results = worktree
                    .set_aside(self.run_commands(
                        workspace,
                        &project.name,
                        commits,
                        grants,
                        &commands,
                        cancel,
                    ))
                    .await??;
                if let Some(failed) = results.iter().find(|result| result.error.is_some()) {
                    let log = failed.for_model();
                    let message = format!(
                        "The setup command `{}` failed in {}:\n{}",
                        commands[0],
                        project.name,
                        text::clip(&log, LOG_LIMIT, "Run it to see all.")
                    );
                    return Err(Fault::new(SETUP_FAILED, message).hint(format!(
                        "The user can replace it with `tenon task update {} --setup CMD`.",
                        self.id
                    )));
                }
            }
            // Without it the setup only runs once more.
            blocking(move || drop(std::fs::write(marker, wanted.concat()))).await?;
        }
        Ok(())
    }

    /// Makes a workspace ready for an agent's turn, and gives what to add to its text. Where setup has
    /// worked before, the agent's own files may be what breaks it, and only the agent can mend those.
    pub async fn ready_for_turn(
        &self,
        workspace: Workspace,
        commits: &Commits,
        cancel: &CancellationToken,
    ) -> Result<String> {
        let Err(fault) = self.make_ready(workspace, commits, cancel).await else { return Ok(String::new()) };
        let markers: Vec<_> =
            self.bound(commits).iter().map(|(project, _)| self.marker(workspace, project)).collect();
        if fault.code == SETUP_FAILED
            && blocking(move || markers.iter().any(|marker| marker.exists())).await?
        {
            return Ok(format!(
                "\n\n# From Tenon\n{}\nMend the cause if it is in your files.",
                fault.message
            ));
        }
        Err(fault)
    }

    /// Runs the user's commands at a worktree's top, in one sandbox that also holds the workspace's other
    /// worktrees, and that has ended when this returns.
    pub async fn run_commands(
        &self,
        workspace: Workspace,
        project: &ProjectName,
        all: &Commits,
        grants: TaskGrants,
        commands: &[String],
        cancel: &CancellationToken,
    ) -> Result<Vec<ToolResult>> {
        let (config, root) = (self.config().await?, self.path(workspace, project));
        let others =
            all.keys().filter(|other| *other != project).map(|other| self.path(workspace, other)).collect();
        let (place, authority) = (Place { cwd: root.clone(), root }, authority(grants, true, others));
        let (_, host) = blocking(move || config.host_from(None, &HostSpec::team(place, authority))).await??;
        let mut results = Vec::new();
        for command in commands {
            results.push(host.check(command, cancel).await);
        }
        host.close().await;
        if cancel.is_cancelled() { cancelled() } else { Ok(results) }
    }

    /// Commits all that is in a workspace. One that is not as it was recorded is an error; its files then
    /// go to a rescue ref, and it is put back on its branch.
    pub async fn save(&self, workspace: Workspace, projects: &Commits, message: &str) -> Result<Saving> {
        let mut saving = Saving::default();
        for (project, start) in self.bound(projects) {
            let worktree = self.guarded_worktree(workspace, &project).await?;
            let Saved { commit, conflicted, left_out, withheld, .. } = match worktree.save(message).await {
                Err(fault) if fault.code == WORKSPACE_MISMATCH => {
                    let head = self.hub.repo(&project).head(&self.branch(workspace)).await?.unwrap_or(start);
                    let kept = self
                        .reset(workspace, &project, &head)
                        .await?
                        .map(|name| format!(" What was unsaved is kept as {name}."));
                    return Err(
                        fault.hint(format!("It is back on its branch now.{}", kept.unwrap_or_default()))
                    );
                }
                saved => saved?,
            };
            let withheld = secrets::left_out(withheld, Some(workspace));
            self.record(|board| board.set_left_out(&project.name, workspace, withheld)).await?;
            if !left_out.is_empty() {
                let paths = text::line(&left_out.join(", "), 300);
                saving.remarks.push(format!(
                    "Not committed in {}, because a commit cannot hold it: {paths}",
                    project.name
                ));
            }
            saving.conflicts.extend(
                (!conflicted.is_empty()).then(|| (project.name.clone(), conflicted.into_iter().collect())),
            );
            saving.commits.insert(project.name, commit);
        }
        Ok(saving)
    }

    /// Commits the workspace of a Worker's Run.
    pub async fn save_work(&self, run: &Run, assignment: &Assignment) -> Result<Saving> {
        let seat = run.duty.seat();
        let message = format!("{}\n\nMade by {} for {}.", assignment.title, run.id, seat.actor());
        self.save(seat.workspace(), &assignment.bases, &message).await
    }

    /// Puts a worktree at a commit, after any unsaved work has gone to a ref, which it gives.
    pub async fn reset(
        &self,
        workspace: Workspace,
        project: &Binding,
        commit: &CommitId,
    ) -> Result<Option<String>> {
        if workspace == Workspace::Resolve {
            self.note(|board| board.lay_out(None)).await?;
        }
        let worktree = self.guarded_worktree(workspace, project).await?;
        let rescued = worktree.rescue(&self.branch(workspace)).await?;
        if let Some(name) = &rescued {
            let words = format!("Unsaved work of the workspace {} is kept as {name}", workspace.name());
            self.note(|board| board.log(EventKind::Workspace, self.id, words)).await?;
        }
        worktree.reset(commit).await.map(|()| rescued)
    }

    /// Commits the main workspace, if there is one, and notes the task's heads.
    pub async fn save_main(&self) -> Result<Saving> {
        let _alone = self.main.lock().await;
        self.save_main_locked().await
    }

    pub async fn save_main_locked(&self) -> Result<Saving> {
        let board = self.board();
        let task = board.task();
        if !task.workspaces.contains(&Workspace::Main) || task.is_over() {
            return Ok(Saving { commits: task.heads(), ..Saving::default() });
        }
        self.open(Workspace::Main, &task.heads()).await?;
        let saving = self
            .save(Workspace::Main, &task.heads(), &format!("{}\n\nWork on {}.", task.plan.title, self.id))
            .await?;
        self.note(|board| board.set_heads(&saving.commits)).await?;
        Ok(saving)
    }

    /// Of the files that had conflicts, those that still hold markers in these commits.
    pub async fn unresolved(&self, conflicts: &Conflicts, commits: &Commits) -> Result<Conflicts> {
        let mut left = Conflicts::new();
        for (project, commit) in self.bound(commits) {
            for path in conflicts.get(&project.name).into_iter().flatten() {
                let content = self
                    .hub
                    .repo(&project)
                    .file(&commit, path, CONFLICT_LIMIT)
                    .await
                    .ok()
                    .flatten()
                    .unwrap_or_default();
                let has =
                    |marker: &[u8]| content.split(|&byte| byte == b'\n').any(|line| line.starts_with(marker));
                if has(b"<<<<<<< ") && has(b">>>>>>> ") {
                    left.entry(project.name.clone()).or_default().insert(path.clone());
                }
            }
        }
        Ok(left)
    }

    /// Removes a workspace, after any unsaved work has gone to a ref. Its branches stay.
    pub async fn remove(&self, workspace: Workspace) -> Result {
        let mut rescued = Vec::new();
        for project in &self.board().task().plan.projects {
            let worktree = self.guarded_worktree(workspace, project).await?;
            // Only checks have run there, on commits that are kept. What they left is nobody's work.
            if workspace == Workspace::Integration && worktree.path().exists() {
                worktree.reset(&project.head).await?;
            }
            rescued.extend(worktree.remove(&self.branch(workspace)).await?);
            let marker = self.marker(workspace, project);
            blocking(move || drop(std::fs::remove_file(marker))).await?;
        }
        let (homes, folders) = (self.homes(workspace), [self.folder().join(workspace.name()), self.folder()]);
        blocking(move || {
            let _ = std::fs::remove_dir_all(homes);
            // The first may be gone since before a crash, and the second goes with the last workspace.
            folders.iter().for_each(|folder| drop(std::fs::remove_dir(folder)));
        })
        .await?;
        self.note(|board| board.release(workspace, &rescued)).await
    }
}

/// The paths as a list in a sentence, with their projects if there are several.
pub(crate) fn list_paths(conflicts: &Conflicts) -> String {
    let paths = conflicts.iter().flat_map(|(project, paths)| {
        paths
            .iter()
            .map(move |path| if conflicts.len() > 1 { format!("{project}: {path}") } else { path.clone() })
    });
    text::clip(&paths.collect::<Vec<_>>().join(", "), 4096, "There are more.").into_owned()
}
