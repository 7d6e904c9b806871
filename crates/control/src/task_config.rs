//! The configuration that holds for one task now, and the agents that it gives the roles.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use tenon_agent::{Config, Environment};
use tenon_tasks::{RoleAgent, refuse, require_lane_count};

use crate::roles::ResolvedRole;
use crate::task_store::TaskStore;
use crate::{Result, lock};

const MAX_PARALLEL: usize = 8;

pub(crate) struct TaskConfig {
    store: Arc<TaskStore>,
    /// That of the user's command which last set agents to work, or else the Controller's. It holds their keys.
    pub environment: Mutex<Environment>,
    max_parallel: AtomicUsize,
}

impl TaskConfig {
    pub fn new(store: Arc<TaskStore>) -> Self {
        let environment = Mutex::new(store.services.environment.clone());
        Self { store, environment, max_parallel: MAX_PARALLEL.into() }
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
        let limit = config.fields.max_parallel.map_or(MAX_PARALLEL, |limit| limit.get() as usize);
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
            return refuse("invalid_input", message, "Leave out the number and the role for all.");
        }
        let mut agents = Vec::new();
        for role in lane_roles {
            agents.push(self.agent(role).await?);
        }
        Ok(agents)
    }
}
