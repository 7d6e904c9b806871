//! What all of a Controller's work shares: the store, the projects and the tasks in memory.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tenon_agent::{Config, Environment};
use tenon_drivers::Driver;
use tenon_git::Repo;
use tenon_tasks::{Binding, Delivery, Project, ProjectName, Recipe, RoleSessionId, TaskId, refuse};
use tenon_types::CancellationToken;
use tokio::sync::{Notify, watch};

use crate::desk::Desk;
use crate::storage::Storage;
use crate::{Result, lock};

pub(crate) struct Hub {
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
    pub desks: Mutex<HashMap<TaskId, Arc<Desk>>>,
    pub loading: tokio::sync::Mutex<()>,
    /// The secrets of the open role sessions. None outlives the process, as the sessions do not.
    pub tokens: Mutex<HashMap<String, RoleSessionId>>,
    /// A lock for each request id that is in use.
    pub requests: Mutex<HashMap<String, Arc<tokio::sync::Mutex<()>>>>,
    pub repos: Mutex<HashMap<String, Repo>>,
}

impl Hub {
    /// A task, which is loaded and reconciled with Git if it is not in memory.
    pub async fn desk(self: &Arc<Self>, id: TaskId) -> Result<Arc<Desk>> {
        let find = || lock(&self.desks).get(&id).cloned();
        if let Some(desk) = find() {
            return Ok(desk);
        }
        // In a task of its own, since a caller that only reads may leave at any moment.
        let hub = Arc::clone(self);
        let loaded = tokio::spawn(async move {
            let _one_at_a_time = hub.loading.lock().await;
            if let Some(desk) = lock(&hub.desks).get(&id) {
                return Ok(Arc::clone(desk));
            }
            let Some(board) = hub.storage.board(id).await? else {
                return refuse(
                    "not_found",
                    format!("There is no {id}"),
                    "`tenon task list` shows the tasks.",
                );
            };
            let desk = Desk::new(&hub, board);
            desk.record(|board| board.drop_steering(|_| true, Delivery::Unknown)).await?;
            desk.record(tenon_tasks::Board::interrupt_workflow).await?;
            // If Git cannot be asked now, the next merge or `abort` asks again.
            let _ = desk.reconcile_integration().await;
            Ok(hub.admit(desk).await)
        });
        loaded
            .await
            .unwrap_or_else(|error| refuse("internal_error", error.to_string(), "Please report this."))
    }

    pub async fn admit(&self, desk: Arc<Desk>) -> Arc<Desk> {
        if desk.board().wants_controller() {
            // For the limit on Workers. If it cannot be read, its first job will say so.
            let _ = desk.config().await;
        }
        lock(&self.desks).insert(desk.id, Arc::clone(&desk));
        self.signal.notify_one();
        desk
    }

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
    pub fn project_of(&self, binding: &Binding) -> Result<Arc<Project>> {
        match self.project(&binding.name) {
            Ok(project) if project.repository == binding.repository => Ok(project),
            _ => refuse(
                "project_removed",
                format!("The project {} has been removed", binding.name),
                "Start a new task.",
            ),
        }
    }

    /// The project's recipe as it is now, with the task's own parts.
    pub fn recipe(&self, binding: &Binding) -> Result<Recipe> {
        self.project_of(binding)?.recipe.with(&binding.recipe)
    }

    /// The configuration without its file.
    pub fn bare_config(&self, environment: Environment) -> Result<Config> {
        Config::from_text(environment, self.state_dir.join("config.json"), "{}", &[])
    }

    pub fn repo_dir(&self, repository: &str) -> PathBuf {
        self.state_dir.join("repos").join(format!("{repository}.git"))
    }

    pub fn repo(&self, binding: &Binding) -> Repo {
        let mut repos = lock(&self.repos);
        repos
            .entry(binding.repository.clone())
            .or_insert_with(|| Repo::existing(&self.repo_dir(&binding.repository)))
            .clone()
    }
}
