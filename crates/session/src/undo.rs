//! Undoing a turn's changes to files, its part of the conversation, or both.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use tenon_host::checkpoints::{self, NOTHING_TO_UNDO};
pub use tenon_host::checkpoints::{Direction, Plan, Report};
use tenon_host::tool::try_blocking;
use tenon_store::{SessionLog, Store};
use tenon_types::{CancellationToken, Fault, SessionId, TurnId, text};

use crate::hub::Hub;
use crate::protocol::{Reply, Update};
use crate::question::{Answer, FilePlan, Question, UndoOffer, UndoPart};
use crate::stored::{self, no_turn};

/// Of a prompt, in a question.
const PROMPT_BYTES: usize = 60;

/// The session of this root with the latest turn to undo, or to redo.
pub async fn latest_session(
    store: &Store,
    state_dir: &Path,
    root: PathBuf,
    direction: Direction,
) -> Result<SessionId, Fault> {
    let none = direction.nothing_to_do(&checkpoints::show(&root));
    let is_near = |other: &PathBuf| *other != root && (other.starts_with(&root) || root.starts_with(other));
    let hint = match store.roots().await?.into_iter().map(|it| it.root).find(is_near) {
        Some(near) => format!("There are sessions in {}: pass that as --root.", checkpoints::show(&near)),
        None => "For another project, pass --root or --session.".into(),
    };
    let state_dir = state_dir.to_owned();
    try_blocking(move || checkpoints::newest(&state_dir, &root, direction)).await?.ok_or(none.hint(hint))
}

/// By default for the latest turn that has something to undo or to redo. No turn can start while the log is held.
pub async fn plan(
    log: &SessionLog,
    state_dir: &Path,
    direction: Direction,
    turn: Option<TurnId>,
) -> Result<Plan, Fault> {
    let state_dir = state_dir.to_owned();
    let id = log.id().clone();
    try_blocking(move || match direction {
        Direction::Undo => checkpoints::plan_undo(&state_dir, &id, turn.as_ref()),
        Direction::Redo => checkpoints::plan_redo(&state_dir, &id, turn.as_ref()),
    })
    .await
}

pub async fn apply(plan: Plan) -> Result<Report, Fault> {
    try_blocking(move || plan.apply()).await
}

/// Does it in a live session, whose user is asked first.
pub(crate) struct Undoer<'a> {
    pub hub: &'a Arc<Hub>,
    pub state_dir: &'a Path,
    pub log: Arc<SessionLog>,
    pub cancel: &'a CancellationToken,
}

impl Undoer<'_> {
    pub async fn undo(&self, wanted: Option<UndoPart>) -> Result<Reply, Fault> {
        let plan = match plan(&self.log, self.state_dir, Direction::Undo, None).await {
            _ if wanted == Some(UndoPart::Conversation) => None,
            Err(fault) if fault.code == NOTHING_TO_UNDO && wanted != Some(UndoPart::Files) => None,
            plan => Some(plan?),
        };
        let store = self.log.store();
        let id = self.log.id();
        let mut turns = stored::turns(store, id, usize::MAX).await?;
        let last = turns.len().checked_sub(1).ok_or_else(no_turn)?;
        // The last turns may have changed no file.
        let changer =
            plan.as_ref().and_then(|plan| turns.iter().position(|(id, _)| *id == plan.turn)).unwrap_or(last);
        let parts = match (&plan, wanted) {
            (None, _) => vec![UndoPart::Conversation],
            (Some(_), Some(part)) => vec![part],
            (Some(_), None) => vec![UndoPart::Files, UndoPart::Conversation, UndoPart::Both],
        };
        let named = |index: usize| (index + 1, text::line(&turns[index].1, PROMPT_BYTES));
        let files = plan.as_ref().map(describe);
        let offer = UndoOffer { turn: named(changer), last_turn: named(last), files, parts };
        let Some(Answer::Undo(part)) = self.ask(Question::Undo(offer)).await else {
            return Ok(Reply::Unchanged);
        };
        if let Some(plan) = plan.filter(|_| part != UndoPart::Conversation) {
            self.revert(plan).await?;
        }
        if part != UndoPart::Files {
            let first_gone = if part == UndoPart::Both { changer } else { last };
            let (fork, warning) = stored::fork(store, self.state_dir, id, first_gone.try_into().ok()).await?;
            if let Some(warning) = warning {
                self.hub.warn(&warning);
            }
            let prompt = turns.swap_remove(first_gone).1;
            self.hub.tell(Update::Rewound { fork: fork.into(), turn: first_gone + 1, prompt });
        }
        Ok(Reply::Done)
    }

    pub async fn redo(&self) -> Result<Reply, Fault> {
        let plan = plan(&self.log, self.state_dir, Direction::Redo, None).await?;
        if self.ask(Question::Redo(describe(&plan))).await != Some(Answer::Yes) {
            return Ok(Reply::Unchanged);
        }
        self.revert(plan).await.map(|()| Reply::Done)
    }

    async fn ask(&self, question: Question) -> Option<Answer> {
        self.cancel.run_until_cancelled(self.hub.ask(question)).await
    }

    async fn revert(&self, plan: Plan) -> Result<(), Fault> {
        let report = apply(plan).await?;
        let kept = report.collisions.iter().map(ToString::to_string).collect();
        self.hub.tell(Update::FilesReverted { direction: report.direction, summary: report.summary(), kept });
        Ok(())
    }
}

fn describe(plan: &Plan) -> FilePlan {
    FilePlan { summary: plan.summary(), lines: plan.lines() }
}
