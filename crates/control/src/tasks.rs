//! The tasks that are in memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tenon_tasks::{Board, MessageStatus, TaskId, refuse};
use tenon_types::Code;
use tenon_types::log::OrWarn;

use crate::errors::joined;
use crate::services::Services;
use crate::task::LoadedTask;
use crate::{Result, lock};

pub(crate) struct LoadedTasks {
    pub services: Arc<Services>,
    pub all: Mutex<HashMap<TaskId, Arc<LoadedTask>>>,
    pub loading: tokio::sync::Mutex<()>,
}

impl LoadedTasks {
    /// A task, which is loaded and reconciled with Git if it is not in memory.
    pub async fn get(self: &Arc<Self>, id: TaskId) -> Result<Arc<LoadedTask>> {
        if let Some(task) = lock(&self.all).get(&id) {
            return Ok(Arc::clone(task));
        }
        // Spawned, since a caller that only reads may leave at any moment.
        joined(tokio::spawn(Arc::clone(self).load(id))).await
    }

    async fn load(self: Arc<Self>, id: TaskId) -> Result<Arc<LoadedTask>> {
        let _one_at_a_time = self.loading.lock().await;
        if let Some(task) = lock(&self.all).get(&id) {
            return Ok(Arc::clone(task));
        }
        let Some(board) = self.services.storage.board(id).await? else {
            return refuse(
                Code::NOT_FOUND,
                format!("There is no {id}"),
                "`tenon task list` shows the tasks.",
            );
        };
        let task = LoadedTask::new(&self.services, board);
        task.store.record(|board| board.drop_steering(|_| true, MessageStatus::Unknown)).await?;
        task.store.record(Board::interrupt_workflow).await?;
        // If Git cannot be asked now, the next merge or `abort` asks again.
        task.merges.reconcile().await.or_warn(&format!("find out how the merge of {id} ended"));
        self.admit(&task).await;
        Ok(task)
    }

    pub async fn admit(&self, task: &Arc<LoadedTask>) {
        if task.board().wants_controller() {
            // For the limit on Workers. If it cannot be read, its first job will say so.
            let _ = task.config.load().await;
        }
        lock(&self.all).insert(task.id, Arc::clone(task));
        self.services.signal.notify_one();
    }
}
