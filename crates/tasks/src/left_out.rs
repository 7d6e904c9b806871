//! The changes that no commit has, and who hears of them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Actor, Board, EventKind, LINE_LIMIT, MessageBody, ProjectName, Result, WorkspaceId};

/// A file whose changes no commit has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LeftOut {
    pub path: String,
    pub reason: String,
    /// `None` for the user's checkout.
    pub workspace: Option<WorkspaceId>,
    /// The ref in Tenon's repository that has the file, once its workspace is gone.
    pub kept_as: Option<String>,
    /// For a file in a submodule, the line of shell that gives the user's submodule a branch with the change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<String>,
}

impl std::fmt::Display for LeftOut {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", tenon_types::text::line(&self.path, LINE_LIMIT), self.reason)?;
        match (&self.kept_as, self.workspace) {
            (Some(name), _) => write!(f, " (kept as {name})"),
            (None, Some(workspace)) => write!(f, " (workspace {})", workspace.name()),
            (None, None) => Ok(()),
        }
    }
}

impl LeftOut {
    /// Each once.
    pub fn commands<'a>(files: impl IntoIterator<Item = &'a Self>) -> BTreeSet<&'a str> {
        files.into_iter().filter_map(|file| file.command.as_deref()).collect()
    }

    /// Whether it tells an agent the same, even if the file has changed again.
    pub fn is_same_news(&self, other: &Self) -> bool {
        (&self.path, &self.reason, self.workspace, &self.kept_as)
            == (&other.path, &other.reason, other.workspace, &other.kept_as)
    }

    fn is_in(&self, workspace: WorkspaceId) -> bool {
        self.workspace == Some(workspace) && self.kept_as.is_none()
    }
}

impl Board {
    /// Of all its projects.
    pub fn left_out(&self) -> impl Iterator<Item = &LeftOut> {
        self.task.plan.projects.iter().flat_map(|project| &project.left_out)
    }

    /// Notes what the latest save of a workspace left out, and gives what of that is new.
    pub fn set_left_out(
        &mut self,
        project: &ProjectName,
        workspace: WorkspaceId,
        files: Vec<LeftOut>,
    ) -> Result<Vec<LeftOut>> {
        let earlier = self.task.project(Some(project))?.left_out.iter().cloned();
        let (own, others): (Vec<_>, Vec<_>) = earlier.partition(|file| file.is_in(workspace));
        if own == files {
            return Ok(Vec::new());
        }
        let new: Vec<_> =
            files.iter().filter(|file| !own.iter().any(|it| it.is_same_news(file))).cloned().collect();
        if !new.is_empty() {
            let lines: Vec<_> = new.iter().map(ToString::to_string).collect();
            let words = format!("Not committed in {project}: {}", lines.join("; "));
            self.log(EventKind::Workspace, self.task.id, words);
        }
        if let Some(binding) = self.task_mut().plan.projects.iter_mut().find(|it| it.name == *project) {
            binding.left_out = [others, files].concat();
        }
        Ok(new)
    }

    /// Gives the Worker in a workspace one more turn before its Run ends. Each turn lists what is left out.
    pub fn tell_worker_of_left_out(&mut self, workspace: WorkspaceId) -> Result {
        let seat = self.active_runs().map(|run| run.duty.seat()).find(|seat| seat.workspace() == workspace);
        let Some(seat) = seat else { return Ok(()) };
        let text = "Some of your changes could not be committed. Mend that if you can, then report again.";
        self.queue(Actor::Tenon, seat.actor(), MessageBody::Text { text: text.into() })
    }

    /// Notes the ref that has what a workspace's commits left out, now that it is gone.
    pub fn note_kept(&mut self, project: &ProjectName, workspace: WorkspaceId, name: &str) {
        let bindings = self.task_mut().plan.projects.iter_mut().filter(|it| it.name == *project);
        for file in bindings.flat_map(|it| &mut it.left_out).filter(|file| file.is_in(workspace)) {
            file.kept_as = Some(name.into());
        }
    }
}
