//! Telling agents, while they can still mend it, of work that a commit has left out.

use std::collections::BTreeSet;
use std::sync::Mutex;

use tenon_git::{Withheld, WithheldReason};
use tenon_tasks::{Actor, Board, LeftOut, ProjectName, WorkspaceId, refuse};
use tenon_types::{Code, text};

use crate::task_store::TaskStore;
use crate::{Result, lock};

/// A task's record names no more files of one workspace. A build in a submodule can make thousands.
const MOST_NAMED: usize = 200;
const ADVICE: &str = "If the work needs one, make the change elsewhere, or take the secret out of it and read that \
    from the environment. Only one that is hidden by an ignore rule may be exempted in .gitignore. Otherwise say in \
    your report that it is left out.";

/// `workspace` is `None` for the user's checkout.
pub(crate) fn records(withheld: Withheld, workspace: Option<WorkspaceId>) -> Vec<LeftOut> {
    let further = withheld.len().saturating_sub(MOST_NAMED);
    let record = |path, reason, command| LeftOut { path, reason, workspace, kept_as: None, command };
    let named = withheld.into_iter().take(MOST_NAMED).map(|(path, why)| match &why {
        WithheldReason::InSubmodule { command } => record(path, why.to_string(), command.clone()),
        _ => record(path, why.to_string(), None),
    });
    let rest = (further > 0).then(|| record("…".into(), format!("{further} more"), None));
    named.chain(rest).collect()
}

/// What to add to the result of the call that wrote such a file.
pub(crate) fn remark(reason: &WithheldReason) -> String {
    let exempt = if *reason == WithheldReason::Ignored { "exempt it in .gitignore, or " } else { "" };
    format!(
        "\n\n# From Tenon\nNo commit will have this change ({reason}), and the checks run without it. It is kept, \
         and the user is told. If the work needs it, {exempt}make the change elsewhere."
    )
}

/// What to add to an agent's text.
pub(crate) fn section<'a>(files: impl Iterator<Item = &'a LeftOut>) -> String {
    listing(files).map(|listing| format!("\n\n# From Tenon\n{listing}\n{ADVICE}")).unwrap_or_default()
}

fn listing<'a>(files: impl Iterator<Item = &'a LeftOut>) -> Option<String> {
    let lines: String = files.map(|it| format!("\n- {it}")).collect();
    let lines = text::clip(&lines, 2048, "There are more.");
    (!lines.is_empty()).then(|| format!("No commit has the changes to these files:{lines}"))
}

/// A file by its path in a project of a workspace.
pub(crate) type WorkspaceFile = (WorkspaceId, ProjectName, String);

/// Who has yet to hear of what. A file with secrets waits for an agent's next turn.
#[derive(Default)]
pub(crate) struct UntoldFiles {
    for_leader: Mutex<Vec<LeftOut>>,
    /// The agent that wrote them has read that they are left out, so it needs no request to learn it.
    known_to_author: Mutex<BTreeSet<WorkspaceFile>>,
}

impl UntoldFiles {
    pub fn note_known_to_author(&self, files: Vec<WorkspaceFile>) {
        lock(&self.known_to_author).extend(files);
    }

    /// Records what a save has left out.
    pub async fn record(
        &self,
        store: &TaskStore,
        (project, workspace): (&ProjectName, WorkspaceId),
        withheld: &Withheld,
    ) -> Result {
        let files = records(withheld.clone(), Some(workspace));
        let is_known = |file: &LeftOut| {
            lock(&self.known_to_author).contains(&(workspace, project.clone(), file.path.clone()))
        };
        let new = store.record(|board| {
            let mut new = board.set_left_out(project, workspace, files)?;
            new.retain(|file| withheld.get(&file.path).is_some_and(|reason| !reason.is_secret()));
            if !new.iter().all(is_known) {
                board.tell_worker_of_left_out(workspace)?;
            }
            Ok(new)
        });
        let mut new = new.await?;
        if matches!(workspace, WorkspaceId::Main | WorkspaceId::Resolve) {
            new.retain(|file| !is_known(file));
        }
        lock(&self.for_leader).extend(new);
        Ok(())
    }

    /// Those that are still left out, which then count as told.
    pub fn take(&self, board: &Board) -> Vec<LeftOut> {
        let mut files = std::mem::take(&mut *lock(&self.for_leader));
        files.retain(|file| board.left_out().any(|it| it.is_same_news(file)));
        files
    }

    /// Refuses the Leader's completion once, if it does not know what that would lack.
    pub fn require_none(&self, by: Actor, board: &Board) -> Result {
        if by != Actor::Leader {
            return Ok(());
        }
        let Some(message) = listing(self.take(board).iter()) else { return Ok(()) };
        refuse(Code::new("work_left_out"), message, format!("{ADVICE} Then call task_complete again."))
    }
}
