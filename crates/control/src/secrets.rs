//! The secrets that a task's commits must not hold.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use tenon_agent::Config;
use tenon_git::{Repo, Withheld};
use tenon_host::tool::blocking;
use tenon_tasks::{LeftOut, Project, ProjectName, TaskProject, WorkspaceId};
use tenon_types::{Place, Secrets};

use crate::services::Services;
use crate::task_config::TaskConfig;
use crate::{Result, lock};

/// Those of the configuration, the environment and the files in the user's checkout.
pub(crate) async fn of_project(config: Config, project: &Project) -> Result<Secrets> {
    let place = Place { root: project.path.clone(), cwd: project.path.clone() };
    blocking(move || config.all_secrets_in(&place)).await
}

pub(crate) fn left_out(withheld: Withheld, workspace: Option<WorkspaceId>) -> Vec<LeftOut> {
    withheld
        .into_iter()
        .map(|(path, reason)| LeftOut { path, reason: reason.to_string(), workspace })
        .collect()
}

pub(crate) struct TaskSecrets {
    services: Arc<Services>,
    config: Arc<TaskConfig>,
    /// It only grows.
    known: Arc<Secrets>,
    /// The projects whose secrets have been read since the task's environment last changed.
    pub read: Mutex<BTreeSet<ProjectName>>,
}

impl TaskSecrets {
    pub fn new(services: Arc<Services>, config: Arc<TaskConfig>) -> Self {
        Self { services, config, known: Arc::default(), read: Mutex::default() }
    }

    /// A project's repository, whose commits leave out every secret that this task has known of.
    pub async fn guarded_repo(&self, project: &TaskProject) -> Result<Repo> {
        if !lock(&self.read).contains(&project.name) {
            self.learn(project).await?;
        }
        Ok(self.services.repo(project).keeping_out(Arc::clone(&self.known)))
    }

    /// Reads a project's secrets again, unless it has been removed.
    pub async fn learn(&self, project: &TaskProject) -> Result {
        let Ok(record) = self.services.project_of(project) else { return Ok(()) };
        // A broken configuration must not keep work from being saved.
        let without_file = |_| self.services.bare_config(lock(&self.config.environment).clone());
        let config = self.config.load().await.or_else(without_file)?;
        self.known.learn(&of_project(config, &record).await?);
        lock(&self.read).insert(project.name.clone());
        Ok(())
    }
}
