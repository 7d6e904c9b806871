//! Starts and stops jobs until they match what the boards want. It keeps no plan of its own.

use std::cmp::Reverse;
use std::sync::Arc;

use jiff::Timestamp;
use tenon_tasks::{Board, Duty, RunId, RunState, TaskState, WakeId, WakeState, WorkflowId, Workspace};
use tenon_types::{CancellationToken, Code, Fault};
use tokio::task::JoinSet;

use crate::desk::Desk;
use crate::hub::Hub;
use crate::{jobs, lock, open_files};

/// One job runs in a slot at a time, so a job that was told to stop has ended before the next begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Slot {
    Workspace(Workspace),
    Delivery,
    Release,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Want {
    Baseline,
    Lead(WakeId),
    Run {
        run: RunId,
        turn: u32,
        is_work: bool,
    },
    /// Record what an ended lane has made.
    Weigh(RunId),
    Tidy(Workspace),
    Deliver,
    Release(WorkflowId),
}

pub(crate) struct Job {
    want: Want,
    cancel: CancellationToken,
}

/// A job that failed in a way that could not be recorded. It is not started again until the user acts.
pub(crate) struct Rest {
    slot: Slot,
    want: Want,
    fault: Fault,
}

impl Rest {
    /// The failure, if the task cannot end without the job.
    pub fn obstacle(&self, board: &Board) -> Option<&Fault> {
        let is_needed = match self.want {
            Want::Tidy(_) => false,
            Want::Deliver => board.wants_delivery(),
            _ => true,
        };
        is_needed.then_some(&self.fault)
    }
}

impl Want {
    fn is_worker(self) -> bool {
        matches!(self, Self::Run { is_work: true, .. })
    }
}

pub(crate) struct Scheduler {
    hub: Arc<Hub>,
    running: JoinSet<()>,
    /// When the next parked agent may go on.
    alarm: Option<Timestamp>,
}

impl Scheduler {
    pub fn new(hub: &Arc<Hub>) -> Self {
        Self { hub: Arc::clone(hub), running: JoinSet::new(), alarm: None }
    }

    /// Returns when there may be something new to plan.
    pub async fn changed(&mut self) {
        let wait =
            self.alarm.map(|alarm| Timestamp::now().duration_until(alarm).try_into().unwrap_or_default());
        tokio::select! {
            () = self.hub.signal.notified() => {}
            Some(_) = self.running.join_next() => {}
            () = tokio::time::sleep(wait.unwrap_or_default()), if wait.is_some() => {}
        }
    }

    /// Says whether there is nothing to do, now or at a known time.
    pub fn plan(&mut self) -> bool {
        let mut desks: Vec<_> = {
            let mut desks = lock(&self.hub.desks);
            desks.retain(|_, desk| {
                Arc::strong_count(desk) > 1
                    || !desk.board().task().is_over()
                    || desk.board().wants_controller()
            });
            desks.values().cloned().collect()
        };
        desks.sort_by_cached_key(|desk| (Reverse(desk.board().task().plan.priority), desk.id));
        let mut workers: usize = desks
            .iter()
            .map(|desk| lock(&desk.live).jobs.values().filter(|job| job.want.is_worker()).count())
            .sum();
        // An active task has a Leader or a merge, which keep their files also when they are no job.
        let active = desks.iter().filter(|desk| desk.board().task().state == TaskState::Active).count();
        let room = open_files::room().saturating_sub(active);
        self.alarm = None;
        for desk in desks {
            let board = desk.board();
            let wants = self.wants(&board);
            let mut live = lock(&desk.live);
            live.resting.retain(|rest| wants.contains(&(rest.slot, rest.want)));
            for (slot, job) in &live.jobs {
                if !matches!(job.want, Want::Tidy(_) | Want::Deliver) && !wants.contains(&(*slot, job.want)) {
                    job.cancel.cancel();
                }
            }
            for (slot, want) in wants {
                let is_full = workers >= live.max_parallel || (workers > 0 && self.running.len() >= room);
                if live.jobs.contains_key(&slot)
                    || live.resting.iter().any(|rest| rest.slot == slot)
                    || (want.is_worker() && is_full)
                {
                    continue;
                }
                workers += usize::from(want.is_worker());
                let cancel = self.hub.stopping.child_token();
                live.jobs.insert(slot, Job { want, cancel: cancel.clone() });
                self.running.spawn(work(Arc::clone(&desk), slot, want, cancel));
            }
            // A task that stands still keeps no process, such as a server that its Leader started.
            if matches!(board.task().state, TaskState::Paused { .. })
                && let Some(leader) = desk.leader.try_lock().ok().and_then(|mut leader| leader.take())
            {
                self.running.spawn(leader.close());
            }
        }
        self.running.is_empty() && self.alarm.is_none()
    }

    fn wants(&mut self, board: &Board) -> Vec<(Slot, Want)> {
        let now = Timestamp::now();
        let mut is_due = |until: Option<Timestamp>| {
            let later = until.filter(|&until| until > now);
            self.alarm = self.alarm.into_iter().chain(later).min();
            later.is_none()
        };
        let mut wants = Vec::new();
        if let Some(wake) = board.wants_leader()
            && is_due(if let WakeState::Running { parked_until, .. } = wake.state {
                parked_until
            } else {
                None
            })
        {
            wants.push((Slot::Workspace(Workspace::Main), Want::Lead(wake.id)));
        }
        // Before a retry or the cleanup gets the workspace.
        for run in board.wants_weighing() {
            wants.push((Slot::Workspace(run.duty.seat().workspace()), Want::Weigh(run.id)));
        }
        for run in board.active_runs().filter(|_| board.task().state == TaskState::Active) {
            if is_due(if let RunState::Parked { until } = run.state { Some(until) } else { None }) {
                let want = Want::Run {
                    run: run.id,
                    turn: run.turn.number,
                    is_work: matches!(run.duty, Duty::Work { .. }),
                };
                wants.push((Slot::Workspace(run.duty.seat().workspace()), want));
            }
        }
        wants.extend(
            board.wants_baseline().then_some((Slot::Workspace(Workspace::Integration), Want::Baseline)),
        );
        wants.extend(board.wants_delivery().then_some((Slot::Delivery, Want::Deliver)));
        wants.extend(board.running_workflow().map(|workflow| (Slot::Release, Want::Release(workflow.id))));
        wants.extend(
            board.spare_workspaces().map(|workspace| (Slot::Workspace(workspace), Want::Tidy(workspace))),
        );
        wants
    }

    /// Waits for the jobs, which the Controller's stop has cancelled.
    pub async fn finish(mut self) {
        while self.running.join_next().await.is_some() {}
    }
}

async fn work(desk: Arc<Desk>, slot: Slot, want: Want, cancel: CancellationToken) {
    // In a task of its own, so that even a panic frees the slot.
    let ended = tokio::spawn(jobs::run(Arc::clone(&desk), want, cancel)).await;
    let ended = ended.unwrap_or_else(|error| {
        Err(Fault::new(Code::new("internal_error"), error.to_string()).hint("Please report this."))
    });
    desk.update_live(|live| {
        live.jobs.remove(&slot);
        live.resting.extend(ended.err().map(|fault| Rest { slot, want, fault }));
    });
}
