//! The configuration that holds for one task now: the agents of its roles, and the secrets to keep out.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use tenon_agent::{Config, Environment};
use tenon_git::Repo;
use tenon_host::tool::blocking;
use tenon_tasks::{Project, ProjectName, RoleAgent, TaskProject, invalid, require_lane_count};
use tenon_types::{Place, Secrets};

use crate::roles::ResolvedRole;
use crate::task_store::TaskStore;
use crate::{Result, lock};

pub(crate) struct TaskConfig {
    pub store: Arc<TaskStore>,
    /// That of the user's command which last set agents to work, or else the Controller's. It holds their keys.
    environment: Mutex<Environment>,
    max_parallel: AtomicUsize,
    /// All that the task has known of.
    secrets: Arc<Secrets>,
    /// The projects whose secrets have been read since the environment last changed.
    scanned: Mutex<BTreeSet<ProjectName>>,
}

/// Those of the configuration, the environment and the files in the user's checkout.
pub(crate) async fn project_secrets(config: Config, project: &Project) -> Result<Secrets> {
    let place = Place { root: project.path.clone(), cwd: project.path.clone() };
    blocking(move || config.all_secrets_in(&place)).await
}

impl TaskConfig {
    pub fn new(store: Arc<TaskStore>) -> Self {
        let environment = Mutex::new(store.services.environment.clone());
        let secrets = Arc::default();
        tenon_types::log::keep_out(&secrets);
        let max_parallel = AtomicUsize::new(tenon_agent::config::Fields::default().max_parallel() as usize);
        Self { store, environment, max_parallel, secrets, scanned: Mutex::default() }
    }

    pub fn set_environment(&self, environment: Environment) {
        *lock(&self.environment) = environment;
        lock(&self.scanned).clear();
    }

    /// Those of the user's latest command.
    pub fn variables(&self) -> Vec<(std::ffi::OsString, std::ffi::OsString)> {
        lock(&self.environment).variables.clone()
    }

    /// A project's repository, whose commits leave out the task's secrets.
    pub async fn guarded_repo(&self, project: &TaskProject) -> Result<Repo> {
        if !lock(&self.scanned).contains(&project.name) {
            self.learn_secrets(project).await?;
        }
        let repo = self.store.services.repo(project).keeping_out(Arc::clone(&self.secrets));
        Ok(match self.store.services.project_of(project) {
            Ok(record) => repo.beside(&record.path),
            Err(_) => repo,
        })
    }

    /// Reads a project's secrets again, unless it has been removed.
    pub async fn learn_secrets(&self, project: &TaskProject) -> Result {
        let Ok(record) = self.store.services.project_of(project) else { return Ok(()) };
        // A broken configuration must not keep work from being saved.
        let without_file = |_| self.store.services.bare_config(lock(&self.environment).clone());
        let config = self.load().await.or_else(without_file)?;
        self.secrets.learn(&project_secrets(config, &record).await?);
        lock(&self.scanned).insert(project.name.clone());
        Ok(())
    }

    /// The configuration as it is now, with the task's flags.
    pub async fn load(&self) -> Result<Config> {
        let environment = lock(&self.environment).clone();
        let flags = self.store.board().task().plan.launch.clone();
        let config = self.store.services.load_config(environment, flags).await?;
        self.take_limit_from(&config);
        Ok(config)
    }

    /// The limit on Workers when the configuration was last read.
    pub fn max_parallel(&self) -> usize {
        self.max_parallel.load(Ordering::Relaxed)
    }

    pub fn take_limit_from(&self, config: &Config) {
        let limit = config.fields.max_parallel() as usize;
        self.max_parallel.store(limit, Ordering::Relaxed);
    }

    pub async fn resolve(&self, role: &str) -> Result<ResolvedRole> {
        ResolvedRole::of(self.load().await?, role, &self.store.board().task().plan).await
    }

    pub async fn agent(&self, role: &str) -> Result<RoleAgent> {
        Ok(self.resolve(role).await?.agent)
    }

    /// One agent, or one for each lane. `role` is for all of them, and `usual` stands in for it.
    pub async fn agents(
        &self,
        usual: &str,
        role: Option<&str>,
        lanes: Option<u8>,
        lane_roles: &[String],
    ) -> Result<Vec<RoleAgent>> {
        let count = lanes.map(usize::from).or((!lane_roles.is_empty()).then_some(lane_roles.len()));
        count.map_or(Ok(()), require_lane_count)?;
        if lane_roles.is_empty() {
            return Ok(vec![self.agent(role.unwrap_or(usual)).await?; count.unwrap_or(1)]);
        } else if role.is_some() || count != Some(lane_roles.len()) {
            let message = "The lanes' roles say how many lanes there are, and who runs each";
            return invalid(message, "Leave out the number and the role for all.");
        }
        let mut agents = Vec::new();
        for role in lane_roles {
            agents.push(self.agent(role).await?);
        }
        Ok(agents)
    }
}
