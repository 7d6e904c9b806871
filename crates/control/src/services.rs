//! What all of a Controller's work shares: the store, the driver, the projects and the signals.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tenon_agent::config::Flag;
use tenon_agent::{Config, Environment};
use tenon_drivers::Driver;
use tenon_git::Repo;
use tenon_host::tool::blocking;
use tenon_tasks::{Project, ProjectName, Recipe, RoleSessionId, TaskFlags, TaskProject, refuse};
use tenon_types::CancellationToken;
use tokio::sync::{Notify, watch};

use crate::storage::Storage;
use crate::{Result, lock};

/// In the state folder. Each sandbox has it locked, so that the next Controller can wait for the processes of a
/// killed one.
pub(crate) const SANDBOXES_LOCK: &str = tenon_types::layout::SANDBOXES_LOCK;
/// The fields that a task's flags can give.
pub(crate) const LAUNCH_FIELDS: [&str; 5] = ["model", "effort", "adapter", "endpoint", "credentialRef"];

pub(crate) struct Services {
    /// Absolute, with links resolved.
    pub state_dir: PathBuf,
    /// That of whoever started the Controller.
    pub environment: Environment,
    pub storage: Storage,
    pub driver: Arc<dyn Driver>,
    /// Tells the scheduler that something has changed.
    pub signal: Notify,
    /// Grows with the revision of any task.
    pub revision: watch::Sender<u64>,
    /// Tells those who wait for news that there is a bulletin.
    pub published: Notify,
    pub stopping: CancellationToken,
    pub projects: Mutex<BTreeMap<ProjectName, Arc<Project>>>,
    /// Held while a project changes or a task is created. It holds the last task's number.
    pub registry: tokio::sync::Mutex<u32>,
    /// The secrets of the open role sessions. None outlives the process, as the sessions do not.
    pub tokens: Mutex<HashMap<String, RoleSessionId>>,
    /// A lock for each request id that is in use.
    pub requests: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    pub repos: Mutex<HashMap<String, Repo>>,
}

impl Services {
    pub fn project(&self, name: &ProjectName) -> Result<Arc<Project>> {
        match lock(&self.projects).get(name) {
            Some(project) => Ok(Arc::clone(project)),
            None => refuse(
                "not_found",
                format!("There is no project {name}"),
                "`tenon project list` shows them, and `tenon project add` adds one.",
            ),
        }
    }

    /// The project that a task was bound to, unless it has been removed.
    pub fn project_of(&self, bound: &TaskProject) -> Result<Arc<Project>> {
        match self.project(&bound.name) {
            Ok(project) if project.repository == bound.repository => Ok(project),
            _ => refuse(
                "project_removed",
                format!("The project {} has been removed", bound.name),
                "Start a new task.",
            ),
        }
    }

    /// The project's recipe as it is now, with the task's own parts.
    pub fn recipe(&self, bound: &TaskProject) -> Result<Recipe> {
        self.project_of(bound)?.recipe.with(&bound.recipe)
    }

    pub async fn load_config(&self, environment: Environment, launch: TaskFlags) -> Result<Config> {
        let state_dir = self.state_dir.display().to_string();
        let lifetime_lock = self.state_dir.join(SANDBOXES_LOCK);
        blocking(move || {
            let given = LAUNCH_FIELDS
                .into_iter()
                .filter_map(|field| Some((field, launch.fields.get(field)?.clone())));
            let flag = |(field, text)| Flag { field, name: format!("The task's {field}"), text };
            let flags: Vec<_> = given.chain([("stateDir", state_dir)]).map(flag).collect();
            let mut config = Config::load(environment, launch.config_file.as_deref(), &flags)?;
            config.lifetime_lock = Some(lifetime_lock);
            config.passed_env = launch.pass_env.into_iter().collect();
            Ok(config)
        })
        .await?
    }

    /// The configuration without its file.
    pub fn bare_config(&self, environment: Environment) -> Result<Config> {
        Config::from_text(environment, self.state_dir.join(tenon_types::layout::CONFIGURATION), "{}", &[])
    }

    pub fn repo_dir(&self, repository: &str) -> PathBuf {
        self.state_dir.join(tenon_types::layout::REPOSITORIES).join(format!("{repository}.git"))
    }

    pub fn repo(&self, bound: &TaskProject) -> Repo {
        let mut repos = lock(&self.repos);
        repos
            .entry(bound.repository.clone())
            .or_insert_with(|| Repo::existing(&self.repo_dir(&bound.repository)))
            .clone()
    }
}
