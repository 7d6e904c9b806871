//! A Reviewer's brief: the requirements first, then the author's own report and the change.

use tenon_git::ChangeKind;
use tenon_tasks::{Actor, CandidateSource, Item, ItemState, MessageBody, Review, ReviewSubject, WorkspaceId};
use tenon_types::text;

use super::sections::{REPORT_LIMIT, REPORTS_LIMIT, Sections};
use crate::Result;
use crate::task::LoadedTask;

/// A diff up to this size saves the Reviewer its first call.
const DIFF_LIMIT: usize = 40_000;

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
        let report = &run.and_then(|run| run.reports()).unwrap_or_else(|| candidate.summary.clone());
        let report = text::clip(report, share, "It is longer.");
        page.section("Its author's report", &format!("<report>\n{report}\n</report>"));
    }
    page.section("The Leader's report", review.report.as_deref().unwrap_or_default());
    let earlier = board.reviews.iter().rfind(|other| {
        other.id < review.id
            && other.verdict.is_some()
            // No lane reads another's findings, and a synthesis gets its sources by themselves.
            && !board.part_of(other).is_lane()
            && (other.subject == review.subject || board.item_of(review).is_some_and(|item| board.item_of(other) == Some(item)))
    });
    if let Some(findings) = earlier.and_then(|earlier| board.runs.get(earlier.run).ok()?.output()) {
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
        let changes = repo.changes(base, &commit).await?;
        let mut tests = String::new();
        for change in changes.iter().filter(|it| it.kind != ChangeKind::Added && is_test(&it.path)) {
            let how = if change.kind == ChangeKind::Deleted { "deleted" } else { "changed" };
            tests += &format!("- {} ({how})\n", change.path);
        }
        let title = "Tests that were changed or deleted: see that none was weakened";
        page.section(title, &text::clip(&tests, REPORT_LIMIT, "There are more."));
        let diff = repo.diff(base, &commit, DIFF_LIMIT).await?;
        let removed = diff.lines().filter(|line| line.starts_with('-') && !line.starts_with("---"));
        let removed = removed.filter(|line| is_test_line(line)).count();
        if removed > 0 {
            let words =
                format!("The diff removes or changes {removed} lines that look like tests or assertions.");
            page.section("Assertions", &words);
        }
        let title =
            format!("The change in {} ({} files; `git diff {base} HEAD`)", project.name, changes.len());
        page.section(&title, if diff.is_empty() { "Nothing has changed." } else { &diff });
    }
    Ok(())
}

/// Whether a path is named like a test's, in the usual conventions.
fn is_test(path: &str) -> bool {
    const WORDS: &[&str] = &["conftest", "spec", "specs", "test", "testdata", "tests"];
    let is_word =
        path.split(['/', '.', '_', '-']).any(|word| WORDS.iter().any(|test| word.eq_ignore_ascii_case(test)));
    is_word || ["Test.", "Tests.", "Spec."].iter().any(|ending| path.contains(ending))
}

/// For tests that share a file with the code.
fn is_test_line(line: &str) -> bool {
    ["assert", "#[test]", "expect(", "def test_", "@Test"].iter().any(|sign| line.contains(sign))
}
