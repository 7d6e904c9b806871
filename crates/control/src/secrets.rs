//! The secrets that a task's commits must not hold, and telling its agents what was left out for them.

use std::sync::Arc;

use tenon_agent::Config;
use tenon_git::{Repo, Withheld};
use tenon_host::tool::blocking;
use tenon_tasks::{Binding, LeftOut, Project, Workspace};
use tenon_types::{Place, Secrets, text};

use crate::desk::Desk;
use crate::{Result, lock};

/// Those of the configuration, the environment and the files in the user's checkout.
pub(crate) async fn of_project(config: Config, project: &Project) -> Result<Secrets> {
    let place = Place { root: project.path.clone(), cwd: project.path.clone() };
    blocking(move || config.all_secrets_in(&place)).await
}

pub(crate) fn left_out(withheld: Withheld, workspace: Option<Workspace>) -> Vec<LeftOut> {
    withheld
        .into_iter()
        .map(|(path, reason)| LeftOut { path, reason: reason.to_string(), workspace })
        .collect()
}

impl Desk {
    /// A project's repository, whose commits leave out every secret that this task has known of.
    pub async fn guarded_repo(&self, project: &Binding) -> Result<Repo> {
        if !lock(&self.live).secrets_read.contains(&project.name) {
            self.learn_secrets(project).await?;
        }
        Ok(self.hub.repo(project).keeping_out(Arc::clone(&self.secrets)))
    }

    /// Reads a project's secrets again, unless it has been removed.
    pub async fn learn_secrets(&self, binding: &Binding) -> Result {
        let Ok(project) = self.hub.project_of(binding) else { return Ok(()) };
        // A broken configuration must not keep work from being saved.
        let config = self.config().await.or_else(|_| self.hub.bare_config(self.environment()))?;
        self.secrets.learn(&of_project(config, &project).await?);
        lock(&self.live).secrets_read.insert(binding.name.clone());
        Ok(())
    }

    /// What to add to the text of a turn in this workspace. The Leader hears of all workspaces.
    pub fn word_on_secrets(&self, workspace: Workspace) -> String {
        let board = self.board();
        let is_told =
            |it: &&LeftOut| it.workspace.is_some_and(|own| own == workspace || workspace == Workspace::Main);
        let all = board.task().plan.projects.iter().flat_map(|project| &project.left_out);
        let lines: String = all.filter(is_told).map(|it| format!("- {it}\n")).collect();
        if lines.is_empty() {
            return lines;
        }
        format!(
            "\n\n# From Tenon\nNo commit has the changes to these files:\n{}If the work needs one, have the secret \
             taken out of it and read from the environment.",
            text::clip(&lines, 2048, "There are more.")
        )
    }
}
