//! Telling agents, while they can still mend it, of work that a commit has left out.

use std::sync::Mutex;

use tenon_git::Withheld;
use tenon_tasks::{Actor, Board, LeftOut, ProjectName, WorkspaceId, refuse};
use tenon_types::{Code, text};

use crate::task_store::TaskStore;
use crate::{Result, lock};

/// A task's record names no more files of one workspace. A build in a submodule can make thousands.
const MOST_NAMED: usize = 200;
const ADVICE: &str = "If the work needs one, take the secret out of it and read that from the environment, \
    exempt it in .gitignore, or make the change elsewhere. Otherwise say in your report that it is left out.";

/// `workspace` is `None` for the user's checkout.
pub(crate) fn records(withheld: Withheld, workspace: Option<WorkspaceId>) -> Vec<LeftOut> {
    let further = withheld.len().saturating_sub(MOST_NAMED);
    let named = withheld.into_iter().take(MOST_NAMED).map(|(path, why)| (path, why.to_string()));
    let rest = (further > 0).then(|| ("…".to_owned(), format!("{further} more")));
    named.chain(rest).map(|(path, reason)| LeftOut { path, reason, workspace, kept_as: None }).collect()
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

/// What the Leader has not heard of yet. A file with secrets waits for an agent's next turn.
#[derive(Default)]
pub(crate) struct UntoldFiles(Mutex<Vec<LeftOut>>);

impl UntoldFiles {
    /// Records what a save has left out.
    pub async fn record(
        &self,
        store: &TaskStore,
        (project, workspace): (&ProjectName, WorkspaceId),
        withheld: &Withheld,
    ) -> Result {
        let files = records(withheld.clone(), Some(workspace));
        let new = store.record(|board| {
            let mut new = board.set_left_out(project, workspace, files)?;
            new.retain(|file| withheld.get(&file.path).is_some_and(|reason| !reason.is_secret()));
            if !new.is_empty() {
                board.tell_worker_of_left_out(workspace)?;
            }
            Ok(new)
        });
        let new = new.await?;
        lock(&self.0).extend(new);
        Ok(())
    }

    /// Those that are still left out, which then count as told.
    pub fn take(&self, board: &Board) -> Vec<LeftOut> {
        let mut files = std::mem::take(&mut *lock(&self.0));
        files.retain(|file| board.left_out().any(|it| it == file));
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
