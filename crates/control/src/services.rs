//! What all of a Controller's work shares: the store, the driver, the projects and the signals.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tenon_agent::config::Flag;
use tenon_agent::{Config, Environment};
use tenon_drivers::Driver;
use tenon_git::{Checkout, Repo};
use tenon_host::tool::blocking;
use tenon_tasks::{Project, ProjectName, Recipe, RoleSessionId, TaskFlags, TaskProject, refuse};
use tenon_types::{CancellationToken, Code, layout};
use tokio::sync::{Notify, watch};

use crate::storage::Storage;
use crate::{Result, lock};

/// The fields that a task's flags can give.
pub(crate) const LAUNCH_FIELDS: [&str; 5] = ["model", "effort", "adapter", "endpoint", "credentialRef"];

pub(crate) struct Services {
    /// Absolute, with links resolved.
    pub state_dir: PathBuf,
    /// Where this binary was when the Controller started. An upgrade puts another in its place.
    pub program: PathBuf,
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
        let Some(project) = lock(&self.projects).get(name).cloned() else {
            let hint = "`tenon project list` shows them, and `tenon project add` adds one.";
            return refuse(Code::NOT_FOUND, format!("There is no project {name}"), hint);
        };
        Ok(project)
    }

    /// The project that a task was bound to, unless it has been removed. Its path is the task's own worktree, for
    /// as long as that exists.
    pub fn project_of(&self, bound: &TaskProject) -> Result<Arc<Project>> {
        let Some(project) = self.project(&bound.name).ok().filter(|it| it.repository == bound.repository)
        else {
            let message = format!("The project {} has been removed", bound.name);
            return refuse(Code::new("project_removed"), message, "Start a new task.");
        };
        match bound.links.checkout.clone().filter(|top| top.join(".git").exists()) {
            Some(path) => Ok(Arc::new(Project { path, ..Arc::unwrap_or_clone(project) })),
            None => Ok(project),
        }
    }

    /// The user's repository.
    pub async fn checkout(&self, bound: &TaskProject) -> Result<Checkout> {
        Checkout::find(&self.project_of(bound)?.path).await
    }

    /// The project's recipe as it is now, with the task's own parts.
    pub fn recipe(&self, bound: &TaskProject) -> Result<Recipe> {
        self.project_of(bound)?.recipe.with(&bound.recipe)
    }

    pub async fn load_config(&self, environment: Environment, launch: TaskFlags) -> Result<Config> {
        let state_dir = self.state_dir.display().to_string();
        let lifetime_lock = self.state_dir.join(layout::SANDBOXES_LOCK);
        blocking(move || {
            let given = LAUNCH_FIELDS.into_iter().filter_map(|it| Some((it, launch.fields.get(it)?.clone())));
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
        Config::from_text(environment, self.state_dir.join(layout::CONFIGURATION), "{}", &[])
    }

    pub fn repo_dir(&self, repository: &str) -> PathBuf {
        self.state_dir.join(layout::REPOSITORIES).join(format!("{repository}.git"))
    }

    pub fn repo(&self, bound: &TaskProject) -> Repo {
        self.repo_named(&bound.repository)
    }

    pub fn repo_named(&self, repository: &str) -> Repo {
        let existing = || Repo::existing(&self.repo_dir(repository)).with_lfs_filter(&self.program);
        lock(&self.repos).entry(repository.into()).or_insert_with(existing).clone()
    }
}
