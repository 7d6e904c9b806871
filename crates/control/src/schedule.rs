//! Starts and stops jobs until they match what the boards want. It keeps no plan of its own.

use std::cmp::Reverse;
use std::sync::Arc;

use jiff::Timestamp;
use tenon_tasks::{Board, RunState, TaskState, WakeState};
use tenon_types::CancellationToken;
use tenon_types::log::{debug, warn};
use tokio::task::JoinSet;

use crate::activity::JobKind;
use crate::errors::joined;
use crate::task::LoadedTask;
use crate::tasks::LoadedTasks;
use crate::{jobs, lock, notify, open_files};

pub(crate) struct Scheduler {
    tasks: Arc<LoadedTasks>,
    running: JoinSet<()>,
    /// When the next parked agent may go on.
    alarm: Option<Timestamp>,
}

impl Scheduler {
    pub fn new(tasks: &Arc<LoadedTasks>) -> Self {
        Self { tasks: Arc::clone(tasks), running: JoinSet::new(), alarm: None }
    }

    /// Returns when there may be something new to plan.
    pub async fn changed(&mut self) {
        let wait =
            self.alarm.map(|alarm| Timestamp::now().duration_until(alarm).try_into().unwrap_or_default());
        tokio::select! {
            () = self.tasks.services.signal.notified() => {}
            Some(_) = self.running.join_next() => {}
            () = tokio::time::sleep(wait.unwrap_or_default()), if wait.is_some() => {}
        }
    }

    /// Says whether there is nothing to do, now or at a known time.
    pub fn plan(&mut self) -> bool {
        for task in lock(&self.tasks.all).values() {
            let bulletins = std::mem::take(&mut task.store.activity().bulletins);
            if !bulletins.is_empty() {
                self.running.spawn(notify::run(Arc::clone(task), bulletins));
            }
        }
        let is_needed = |board: &Board| !board.task().is_over() || board.wants_controller();
        lock(&self.tasks.all).retain(|_, task| Arc::strong_count(task) > 1 || is_needed(&task.board()));
        let mut tasks: Vec<_> = lock(&self.tasks.all).values().cloned().collect();
        tasks.sort_by_cached_key(|task| (Reverse(task.board().task().plan.priority), task.id));
        let mut workers = 0;
        for task in &tasks {
            workers += task.store.activity().jobs.values().filter(|(kind, _)| kind.is_worker()).count();
        }
        // An active task has a Leader or a merge, which keep their files also when they are no job.
        let active = tasks.iter().filter(|task| task.board().task().state == TaskState::Active).count();
        let room = open_files::room().saturating_sub(active);
        self.alarm = None;
        for task in tasks {
            let board = task.board();
            let wants = self.wants(&board);
            let mut activity = task.store.activity();
            activity.failed_jobs.retain(|(kind, _)| wants.contains(kind));
            for (kind, cancel) in activity.jobs.values() {
                if !matches!(kind, JobKind::Remove(_) | JobKind::Deliver) && !wants.contains(kind) {
                    cancel.cancel();
                }
            }
            for kind in wants {
                let slot = kind.slot();
                let is_full =
                    workers >= task.config.max_parallel() || (workers > 0 && self.running.len() >= room);
                if activity.jobs.contains_key(&slot)
                    || activity.failed_jobs.iter().any(|(kind, _)| kind.slot() == slot)
                    || (kind.is_worker() && is_full)
                {
                    continue;
                }
                workers += usize::from(kind.is_worker());
                let cancel = self.tasks.services.stopping.child_token();
                activity.jobs.insert(slot, (kind, cancel.clone()));
                self.running.spawn(work(Arc::clone(&self.tasks), Arc::clone(&task), kind, cancel));
            }
            // A task that stands still keeps no process, such as a server that its Leader started.
            if matches!(board.task().state, TaskState::Paused { .. })
                && let Some(leader) = task.leader.try_lock().ok().and_then(|mut leader| leader.take())
            {
                self.running.spawn(leader.close());
            }
        }
        self.running.is_empty() && self.alarm.is_none()
    }

    fn wants(&mut self, board: &Board) -> Vec<JobKind> {
        let now = Timestamp::now();
        let mut is_due = |until: Option<Timestamp>| {
            let later = until.filter(|&until| until > now);
            self.alarm = self.alarm.into_iter().chain(later).min();
            later.is_none()
        };
        let mut wants = Vec::new();
        if let Some(wake) = board.wants_leader() {
            let until =
                if let WakeState::Running { parked_until, .. } = wake.state { parked_until } else { None };
            wants.extend(is_due(until).then_some(JobKind::Lead(wake.id)));
        }
        // Before a retry or the cleanup gets the workspace.
        wants.extend(board.lanes_to_measure().map(|run| JobKind::MeasureLane(run.id, run.duty.seat())));
        for run in board.active_runs().filter(|_| board.task().state == TaskState::Active) {
            if is_due(if let RunState::Parked { until } = run.state { Some(until) } else { None }) {
                wants.push(JobKind::Run { run: run.id, turn: run.turn.number, seat: run.duty.seat() });
            }
        }
        wants.extend(board.wants_baseline().then_some(JobKind::CheckBase));
        wants.extend(board.wants_completion().map(|_| JobKind::Complete));
        wants.extend(board.wants_delivery().then_some(JobKind::Deliver));
        wants.extend(board.running_workflow().map(|workflow| JobKind::Release(workflow.id)));
        wants.extend(board.running_watch().map(|watch| JobKind::Watch(watch.id)));
        wants.extend(board.spare_workspaces().map(JobKind::Remove));
        wants
    }

    /// Waits for the jobs, which the Controller's stop has cancelled.
    pub async fn finish(mut self) {
        while self.running.join_next().await.is_some() {}
    }
}

async fn work(tasks: Arc<LoadedTasks>, task: Arc<LoadedTask>, kind: JobKind, cancel: CancellationToken) {
    debug!("{}: {kind:?} starts", task.id);
    // Spawned, so that even a panic frees the slot.
    let ended = joined(tokio::spawn(jobs::run(tasks, Arc::clone(&task), kind, cancel))).await;
    match &ended {
        Ok(()) => debug!("{}: {kind:?} has ended", task.id),
        Err(fault) => warn!("{}: {kind:?} has failed: {}", task.id, fault.message),
    }
    task.store.update_activity(|activity| {
        activity.jobs.remove(&kind.slot());
        activity.failed_jobs.extend(ended.err().map(|fault| (kind, fault)));
    });
}
