//! What the Leader is told of a Candidate beside its report, so that it need not ask.

use std::collections::BTreeSet;

use tenon_tasks::{Board, Candidate, MessageBody, MessageId};
use tenon_types::log::OrWarn;
use tenon_types::text;

use super::changes;
use super::sections::Sections;
use crate::Result;
use crate::task::LoadedTask;

/// The files that are listed of one Candidate, and of all in one text.
const FILES_LIMIT: usize = 40;
const ALL_FILES_LIMIT: usize = 400;

/// For each of the messages that brings a Candidate. It is only a help, so a failure leaves it out.
pub(super) async fn changes(page: &mut Sections, task: &LoadedTask, board: &Board, messages: &[MessageId]) {
    let most = (ALL_FILES_LIMIT / messages.len().max(1)).min(FILES_LIMIT);
    for &id in messages {
        if let Ok(MessageBody::Result { run }) = board.messages.get(id).map(|message| &message.body)
            && let Some(candidate) = board.candidate_of(*run)
            && let Some(words) = describe(task, board, candidate, most).await.or_warn("describe a Candidate")
        {
            page.section(&format!("What {} changes", candidate.id), &words);
        }
    }
}

async fn describe(task: &LoadedTask, board: &Board, candidate: &Candidate, most: usize) -> Result<String> {
    let mut words = String::new();
    for (project, commit) in task.store.projects_at(&candidate.commits) {
        let Some(base) = candidate.bases.get(&project.name).filter(|base| **base != commit) else { continue };
        if board.task().plan.projects.len() > 1 {
            words += &format!("In {}:\n", project.name);
        }
        let files = task.services.repo(&project).diffstat(base, &commit).await?;
        words += &changes::list(&files, &BTreeSet::new(), most);
        let merged = task.services.repo(&project).apply(&project.head, [base, &commit], "A trial").await?;
        if !merged.conflicts.is_empty() {
            let paths = text::line(&text::escaped(&merged.conflicts.join(", ")), 1000);
            words += &format!("It conflicts with the task's branch in {paths}.\n");
        }
    }
    Ok(words)
}
