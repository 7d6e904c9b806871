//! Archiving, restoring and deleting sessions.

use std::path::Path;

use serde::Serialize;
use tenon_host::checkpoints;
use tenon_host::tool::try_blocking;
use tenon_store::{SessionInfo, SessionStatus, Store};
use tenon_tasks::TaskId;
use tenon_types::{Code, Fault, SessionId};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ShelveAction {
    Archive,
    Restore,
    Delete,
}

/// What an action would do, and once it is carried out, what it did.
#[derive(Serialize)]
#[non_exhaustive]
pub struct ShelvePlan {
    pub action: ShelveAction,
    pub items: Vec<SessionInfo>,
    pub skipped: Vec<Skipped>,
}

#[derive(Serialize)]
pub struct Skipped {
    pub id: SessionId,
    pub error: Fault,
}

impl ShelvePlan {
    /// Leaves out the sessions that are as wanted already, and skips those that a process or a task uses.
    pub async fn new(store: &Store, action: ShelveAction, sessions: Vec<SessionInfo>) -> Result<Self, Fault> {
        let in_tasks = store.sessions_in_tasks().await?;
        let mut plan = Self { action, items: Vec::new(), skipped: Vec::new() };
        for session in sessions {
            let id = session.id.clone();
            let error = match (action, session.archived, in_tasks.get(id.as_str()).copied().map(TaskId)) {
                (ShelveAction::Archive, true, _) | (ShelveAction::Restore, false, _) => continue,
                (ShelveAction::Archive | ShelveAction::Delete, _, Some(task)) => Fault::new(
                    Code::new("session_in_task"),
                    format!("Session {id} belongs to {task}, which can still go on"),
                )
                .hint(format!("Once it has ended, `tenon task archive {task}` lets go of its sessions.")),
                _ if session.status == SessionStatus::Running => {
                    Fault::new(Code::SESSION_BUSY, format!("Session {id} is in use by another Tenon process"))
                        .hint("Wait for it to finish.")
                }
                _ => {
                    plan.items.push(session);
                    continue;
                }
            };
            plan.skipped.push(Skipped { id, error });
        }
        Ok(plan)
    }

    /// A session for which it fails is skipped.
    pub async fn carry_out(&mut self, store: &Store, state_dir: &Path) -> Result<(), Fault> {
        let mut sweep = store.sweep();
        for mut session in std::mem::take(&mut self.items) {
            let state_dir = state_dir.to_owned();
            let id = session.id.clone();
            let done = match self.action {
                ShelveAction::Archive => sweep.archive(&session).await,
                ShelveAction::Restore => sweep.restore(&session).await,
                ShelveAction::Delete => {
                    sweep.delete(&session, try_blocking(move || checkpoints::forget(&state_dir, &id))).await
                }
            };
            if self.action != ShelveAction::Delete {
                session.archived = self.action == ShelveAction::Archive;
            }
            match done {
                Ok(()) => self.items.push(session),
                Err(error) => self.skipped.push(Skipped { id: session.id, error }),
            }
        }
        sweep.finish().await
    }
}
