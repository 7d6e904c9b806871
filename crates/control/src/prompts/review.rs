//! A Reviewer's brief: the requirements first, then the authors' own reports and the change.

use std::collections::HashSet;

use tenon_tasks::*;
use tenon_types::text;

use super::changes;
use super::sections::{REPORT_LIMIT, REPORTS_LIMIT, Sections};
use crate::screening::FileScreen;
use crate::task::LoadedTask;
use crate::{Result, weakened_tests};

/// A diff up to this size saves the Reviewer its first call.
const DIFF_LIMIT: usize = 40_000;
const FILES_LIMIT: usize = 300;

pub(super) async fn brief(page: &mut Sections, task: &LoadedTask, review: &Review) -> Result {
    let board = task.board();
    let plan = &board.task().plan;
    page.section(&format!("The task: {}", plan.title), &plan.brief);
    let said = board.messages.iter().filter(|it| it.from.speaks_for_user() && it.to == Actor::Leader);
    let said =
        said.filter_map(|it| if let MessageBody::Text { text } = &it.body { Some(text) } else { None });
    page.list("What the user has added", said);
    page.list("Still open with the user", board.open_questions().map(|question| &question.text));
    page.list("Decisions", board.decisions.iter().map(|decision| &decision.text));
    let candidates: Vec<_> = match review.subject {
        ReviewSubject::Candidate { candidate } => {
            page.section("Your part", "Review only this item of the task. Others cover the rest.");
            vec![candidate]
        }
        ReviewSubject::Heads => {
            let accepted = board.items.iter().filter(|it| matches!(it.state, ItemState::Accepted { .. }));
            accepted.filter_map(Item::candidate).collect()
        }
    };
    let share = REPORTS_LIMIT / candidates.len().max(1);
    for candidate in candidates {
        let candidate = board.candidates.get(candidate)?;
        let item = board.items.get(candidate.item)?;
        let run = if let CandidateSource::Run { run } = candidate.source {
            Some(board.runs.get(run)?)
        } else {
            None
        };
        let frozen = run.and_then(|run| board.assignment_of(run).ok());
        let (objective, accept) =
            frozen.map_or((&item.objective, &item.accept), |frozen| (&frozen.objective, &frozen.accept));
        page.section(&format!("{}: {}", item.id, item.title), &text::clip(objective, share, "It is longer."));
        page.list("It is accepted when", accept);
        let reports = run.map_or_else(|| vec![candidate.summary.clone()], |run| reports_through(&board, run));
        let quote = |report: &String| {
            format!("<report>\n{}\n</report>\n", text::clip(report, share / reports.len(), "It is longer."))
        };
        page.section("Its author's reports, in order", &reports.iter().map(quote).collect::<String>());
    }
    page.section("The Leader's report", review.report.as_deref().unwrap_or_default());
    let earlier = board.reviews.iter().rfind(|other| {
        other.id < review.id
            && other.verdict.is_some()
            // No lane reads another's findings, and a synthesis gets its sources by themselves.
            && !board.part_of(other).is_lane()
            && (other.subject == review.subject || board.item_of(review).is_some_and(|item| board.item_of(other) == Some(item)))
    });
    if let Some(findings) = earlier.and_then(|earlier| board.findings_of(earlier)) {
        page.section("An earlier version's review", &text::clip(findings, REPORT_LIMIT, "It is longer."));
    }
    page.projects(task, WorkspaceId::Review(review.id), &review.commits);
    let mut passed = board.checks.iter().filter(|checks| checks.passed() && !checks.results.is_empty());
    if passed.any(|checks| checks.commits == review.commits) {
        page.section("Checks", "Tenon has run them on exactly these commits, and they pass.");
    }
    for (project, commit) in task.store.projects_at(&review.commits) {
        let Some(base) = review.bases.get(&project.name) else { continue };
        let repo = task.services.repo(&project);
        let mut files = repo.file_diffs(base, &commit).await?;
        let tests: String = weakened_tests::among(&files).iter().map(|line| format!("- {line}\n")).collect();
        let generated = changes::generated(&repo, base, &files).await?;
        let title =
            format!("The files changed in {} ({}; `git diff {base} HEAD`)", project.name, files.len());
        page.section(&title, &changes::list(&files, &generated, FILES_LIMIT));
        let title = "Tests that were deleted or possibly weakened: see that each is justified";
        page.section(title, &text::clip(&tests, REPORT_LIMIT, "There are more."));

        let mut since = base;
        let mut title = format!("The change in {}", project.name);
        // One that was cut short may not have read it all.
        let read = earlier.filter(|it| it.status == ReviewState::Completed && it.commits != review.commits);
        if let Some((old_base, old)) =
            read.and_then(|it| it.bases.get(&project.name).zip(it.commits.get(&project.name)))
        {
            // What a newer base has brought to other files is not the author's.
            let then = repo.diffstat(old_base, old).await?;
            let own: HashSet<_> = files.into_iter().chain(then).map(|file| file.path).collect();
            since = old;
            files = repo.file_diffs(old, &commit).await?;
            files.retain(|file| own.contains(&file.path));
            title += &format!(" since the earlier version's review (`git diff {old} HEAD`)");
        }
        FileScreen::of(&task.config).await?.patches(&repo, [since, &commit], &mut files).await?;
        page.section(&title, &changes::patches(&files, &generated, DIFF_LIMIT));
    }
    Ok(())
}

/// What an item's Worker has reported, in this Run and those before it.
fn reports_through(board: &Board, last: &Run) -> Vec<String> {
    let own = board.runs.iter().filter(|run| run.id <= last.id && run.duty.seat() == last.duty.seat());
    own.filter_map(Run::reports).collect()
}
