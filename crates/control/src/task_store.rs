//! One task's board: changing it in transactions, and watching it.

use std::sync::{Arc, Mutex, MutexGuard};

use jiff::Timestamp;
use tenon_tasks::{Actor, Board, BoardChange, Commits, TaskId, TaskProject};
use tenon_types::{CommitId, Fault};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::activity::Activity;
use crate::errors::joined;
use crate::services::Services;
use crate::storage::StoredAnswer;
use crate::{Result, lock};

pub(crate) struct TaskStore {
    pub id: TaskId,
    pub services: Arc<Services>,
    /// The board as it is stored, and a number that grows with every change to it or to `activity`.
    snapshot: watch::Sender<(Arc<Board>, u64)>,
    writing: Arc<tokio::sync::Mutex<()>>,
    activity: Mutex<Activity>,
}

/// A change that is on its way to the disk.
#[derive(Default)]
#[must_use]
pub(crate) struct PendingCommit(Option<JoinHandle<Result>>);

impl PendingCommit {
    pub async fn done(self) -> Result {
        let Some(task) = self.0 else { return Ok(()) };
        joined(task).await
    }
}

impl TaskStore {
    pub fn new(services: Arc<Services>, board: Board) -> Self {
        let id = board.task().id;
        // A revision from an earlier Controller must not pass for one of this.
        let revision = Timestamp::now().as_microsecond().unsigned_abs();
        let snapshot = watch::Sender::new((Arc::new(board), revision));
        Self { id, services, snapshot, writing: Arc::default(), activity: Mutex::default() }
    }

    pub fn board(&self) -> Arc<Board> {
        Arc::clone(&self.snapshot.borrow().0)
    }

    /// The task's projects that have one of these commits, each with it.
    pub fn projects_at(&self, commits: &Commits) -> Vec<(TaskProject, CommitId)> {
        let board = self.board();
        let projects = board.task().plan.projects.iter();
        projects.filter_map(|project| Some((project.clone(), commits.get(&project.name)?.clone()))).collect()
    }

    /// Waits until the board and its revision are as wanted.
    pub async fn wait_for(&self, is_wanted: impl Fn(&Board, u64) -> bool) -> (Arc<Board>, u64) {
        let mut watcher = self.snapshot.subscribe();
        let _ = watcher.wait_for(|(board, revision)| is_wanted(board, *revision)).await;
        self.snapshot.borrow().clone()
    }

    pub fn activity(&self) -> MutexGuard<'_, Activity> {
        lock(&self.activity)
    }

    /// Changes what is running, and tells those who watch.
    pub fn update_activity<T>(&self, update: impl FnOnce(&mut Activity) -> T) -> T {
        let value = update(&mut self.activity());
        self.snapshot.send_modify(|(_, revision)| *revision += 1);
        self.services.revision.send_modify(|revision| *revision += 1);
        value
    }

    pub fn obstacle(&self, board: &Board) -> Option<Fault> {
        self.activity().obstacle(board)
    }

    /// A change that the Controller makes by itself.
    pub async fn record<T>(&self, transitions: impl FnOnce(&mut Board) -> Result<T>) -> Result<T> {
        self.change(Actor::Tenon, transitions).await
    }

    /// The same for a transition that cannot be refused.
    pub async fn note(&self, transition: impl FnOnce(&mut Board)) -> Result {
        self.record(|board| {
            transition(board);
            Ok(())
        })
        .await
    }

    pub async fn change<T>(&self, by: Actor, transitions: impl FnOnce(&mut Board) -> Result<T>) -> Result<T> {
        self.change_with_answer(by, transitions, |_| None).await
    }

    /// Runs transitions and stores all that they did, or nothing. It must be awaited to its end.
    pub async fn change_with_answer<T>(
        &self,
        by: Actor,
        transitions: impl FnOnce(&mut Board) -> Result<T>,
        answer: impl FnOnce(&T) -> Option<StoredAnswer>,
    ) -> Result<T> {
        let _in_order = self.writing.lock().await;
        let (change, value) = self.board().change(by, Timestamp::now(), transitions)?;
        self.commit(change, answer(&value)).await.map(|()| value)
    }

    /// The same as [`Self::record`], but the caller need not wait for the disk. Every later change does.
    pub async fn start_recording(
        self: &Arc<Self>,
        transitions: impl FnOnce(&mut Board) -> Result,
    ) -> Result<PendingCommit> {
        let in_order = Arc::clone(&self.writing).lock_owned().await;
        let (change, ()) = self.board().change(Actor::Tenon, Timestamp::now(), transitions)?;
        let store = Arc::clone(self);
        if !change.is_real {
            return Ok(PendingCommit::default());
        }
        Ok(PendingCommit(Some(tokio::spawn(async move {
            let _in_order = in_order;
            store.commit(change, None).await
        }))))
    }

    async fn commit(&self, change: BoardChange, answer: Option<StoredAnswer>) -> Result {
        if change.is_real || answer.is_some() {
            let board = Arc::new(change.board.clone());
            let bulletins = change.bulletins.clone();
            self.services.storage.commit(change, answer).await?;
            self.snapshot.send_modify(|(stored, revision)| (*stored, *revision) = (board, *revision + 1));
            self.services.revision.send_modify(|revision| *revision += 1);
            self.services.signal.notify_one();
            if !bulletins.is_empty() {
                self.activity().bulletins.extend(bulletins);
                self.services.published.notify_waiters();
            }
        }
        Ok(())
    }
}
