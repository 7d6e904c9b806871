//! What is running for a task. None of it is stored.

use std::collections::HashMap;

use tenon_drivers::Steering;
use tenon_tasks::{Board, Bulletin, IntegrationId, RunId, Seat, WakeId, WatchId, WorkflowId, WorkspaceId};
use tenon_types::{CancellationToken, Fault};

#[derive(Default)]
pub(crate) struct Activity {
    pub jobs: HashMap<JobSlot, (JobKind, CancellationToken)>,
    /// Those whose failure could not be recorded. They are not started again until the user acts.
    pub failed_jobs: Vec<(JobKind, Fault)>,
    /// The seats that are in a turn.
    pub turns: HashMap<Seat, LiveTurn>,
    pub integration: Option<(IntegrationId, CancellationToken)>,
    /// The lanes whose changes are being checked.
    pub measuring: Vec<RunId>,
    /// Those that are stored, and that the `notify` command has yet to be run for.
    pub bulletins: Vec<Bulletin>,
}

pub(crate) struct LiveTurn {
    pub steering: Option<Steering>,
    pub doing: String,
}

/// One job runs in a slot at a time, so a job that was told to stop has ended before the next begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum JobSlot {
    Workspace(WorkspaceId),
    Delivery,
    Release,
    Watch,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum JobKind {
    CheckBase,
    Lead(WakeId),
    Complete,
    Run { run: RunId, turn: u32, seat: Seat },
    MeasureLane(RunId, Seat),
    Remove(WorkspaceId),
    Deliver,
    Release(WorkflowId),
    Watch(WatchId),
}

impl JobKind {
    pub fn is_worker(self) -> bool {
        matches!(self, Self::Run { seat: Seat::Worker(_) | Seat::Lane(_), .. })
    }

    pub fn slot(self) -> JobSlot {
        match self {
            Self::CheckBase => JobSlot::Workspace(WorkspaceId::Integration),
            Self::Lead(_) | Self::Complete => JobSlot::Workspace(WorkspaceId::Main),
            Self::Run { seat, .. } | Self::MeasureLane(_, seat) => JobSlot::Workspace(seat.workspace()),
            Self::Remove(workspace) => JobSlot::Workspace(workspace),
            Self::Deliver => JobSlot::Delivery,
            Self::Release(_) => JobSlot::Release,
            Self::Watch(_) => JobSlot::Watch,
        }
    }
}

impl Activity {
    /// The failure of a job without which the task cannot end. It is in no record, since it could not be stored.
    pub fn obstacle(&self, board: &Board) -> Option<Fault> {
        let needed = self.failed_jobs.iter().find(|(kind, _)| match kind {
            JobKind::Remove(_) => false,
            JobKind::Deliver => board.wants_delivery(),
            _ => true,
        });
        needed.map(|(_, fault)| fault.clone())
    }
}
