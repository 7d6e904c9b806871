//! What the Leader is told of a Candidate beside its report, so that it need not ask.

use std::collections::BTreeSet;

use tenon_git::{Applied, Repo};
use tenon_tasks::{Board, Candidate, CandidateSource, MessageBody, MessageId, TaskProject};
use tenon_types::log::OrWarn;
use tenon_types::{CommitId, text};

use super::changes;
use super::sections::Sections;
use crate::Result;
use crate::task::LoadedTask;

/// The files that are listed of one Candidate, and of all in one text.
const FILES_LIMIT: usize = 40;
const ALL_FILES_LIMIT: usize = 400;
/// With how many others a Candidate is tried, so that a wake's cost grows only with its results.
const MOST_COMPARED: usize = 4;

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
        let repo = task.services.repo(&project);
        words += &changes::list(&repo.diffstat(base, &commit).await?, &BTreeSet::new(), most);
        if waiting(board).any(|it| it.id == candidate.id) {
            words += &conflicts_ahead(&repo, board, &project, candidate).await?;
        }
    }
    Ok(words)
}

/// The Candidates of Workers that are yet to be merged.
fn waiting(board: &Board) -> impl Iterator<Item = &Candidate> {
    let current = board.open_items().filter_map(|item| board.candidates.get(item.candidate()?).ok());
    current.filter(|it| it.source != CandidateSource::Direct && board.merge_of(it.id).is_none())
}

/// Tries its merge on no branch, and then those of the latest Candidates that wait before it.
async fn conflicts_ahead(
    repo: &Repo,
    board: &Board,
    project: &TaskProject,
    candidate: &Candidate,
) -> Result<String> {
    let line = |whom: &str, paths: &[String]| {
        format!("It conflicts with {whom} in {}.\n", text::line(&text::escaped(&paths.join(", ")), 500))
    };
    let merged = try_merge(repo, project, &project.head, candidate).await?;
    if !merged.conflicts.is_empty() {
        return Ok(line("the task's branch", &merged.conflicts));
    }
    let earlier: Vec<_> = waiting(board).filter(|other| other.id < candidate.id).collect();
    let mut words = String::new();
    for other in earlier.into_iter().rev().take(MOST_COMPARED) {
        let mut paths = try_merge(repo, project, &merged.commit, other).await?.conflicts;
        if !paths.is_empty() {
            // Those that it has with the branch alone are not this one's.
            let own = try_merge(repo, project, &project.head, other).await?.conflicts;
            paths.retain(|path| !own.contains(path));
        }
        if !paths.is_empty() {
            words += &line(&format!("the Candidate of {}", other.item), &paths);
        }
    }
    Ok(words)
}

async fn try_merge(
    repo: &Repo,
    project: &TaskProject,
    onto: &CommitId,
    candidate: &Candidate,
) -> Result<Applied> {
    match candidate.bases.get(&project.name).zip(candidate.commits.get(&project.name)) {
        Some((base, commit)) => repo.apply(onto, [base, commit], "A trial merge").await,
        None => Ok(onto.clone().into()),
    }
}
