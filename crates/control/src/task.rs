//! One task in memory, as its parts. Each part knows only those before it.

use std::sync::{Arc, Mutex};

use tenon_tasks::{Board, TaskId};

use crate::conversation::RoleConversation;
use crate::merge_queue::MergeQueue;

use crate::services::Services;
use crate::task_config::TaskConfig;
use crate::task_store::TaskStore;
use crate::workspaces::Workspaces;

pub(crate) struct LoadedTask {
    pub id: TaskId,
    pub services: Arc<Services>,
    pub store: Arc<TaskStore>,
    pub config: Arc<TaskConfig>,
    pub workspaces: Arc<Workspaces>,
    pub merges: MergeQueue,
    /// Held while its branches in the user's repositories are read or moved. It is taken before the queue.
    pub delivering: tokio::sync::Mutex<()>,
    /// The Leader's conversation, which stays open between its turns.
    pub leader: tokio::sync::Mutex<Option<RoleConversation>>,
    /// The environment of the command that set a workflow or a watch going.
    pub release_variables: Mutex<Vec<(String, String)>>,
}

impl LoadedTask {
    pub fn new(services: &Arc<Services>, board: Board) -> Arc<Self> {
        let store = Arc::new(TaskStore::new(Arc::clone(services), board));
        let config = Arc::new(TaskConfig::new(Arc::clone(&store)));
        let workspaces = Arc::new(Workspaces::new(Arc::clone(&config)));
        Arc::new(Self {
            id: store.id,
            services: Arc::clone(services),
            merges: MergeQueue::new(Arc::clone(&workspaces), Arc::clone(&config)),
            delivering: Default::default(),
            leader: Default::default(),
            release_variables: Mutex::default(),
            store,
            config,
            workspaces,
        })
    }

    pub fn board(&self) -> Arc<Board> {
        self.store.board()
    }

    pub async fn close_leader(&self) {
        if let Some(leader) = self.leader.lock().await.take() {
            leader.close().await;
        }
    }
}
