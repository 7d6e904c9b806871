//! What a synthesis is told of its sources.

use tenon_tasks::Run;
use tenon_types::text;

use super::sections::{REPORT_LIMIT, REPORTS_LIMIT, Sections};
use crate::task::LoadedTask;
use crate::{Result, status};

/// Of the diffs of all sources together. Git gives the rest.
const DIFFS_LIMIT: usize = 80_000;

const WORK: &str = "Other Workers have each tried this Assignment, and their results follow, in the order that \
    the Leader chose. Your workspace is where they started. Make the one result that counts: take the best, \
    add what another did better, and mend what all got wrong. Their reports are claims, not evidence. Say in \
    your report what you took from which.";
const REVIEW: &str = "Other Reviewers have each read this change, and their findings follow. Only your verdict \
    counts, and it is no vote: check each finding against the code, keep those that hold even if one alone saw \
    them, and say which you drop and why.";

/// The sources of a synthesis, each with its report, its checks and its change.
pub(super) async fn brief(page: &mut Sections, task: &LoadedTask, synthesis: &Run) -> Result {
    let board = task.board();
    let sources = synthesis.part.sources();
    if sources.is_empty() {
        return Ok(());
    }
    page.section("Your part: the synthesis", if synthesis.item().is_some() { WORK } else { REVIEW });
    for (&id, number) in sources.iter().zip(1..) {
        let run = board.runs.get(id)?;
        let mut facts = Vec::new();
        if let Some(failure) = run.failure() {
            facts.push(format!("It failed, so it may be unfinished: {}", text::line(&failure.message, 400)));
        }
        if let Some(review) = run.review() {
            let verdict = board.reviews.get(review)?.verdict;
            facts.push(format!("Verdict: {}", verdict.as_ref().map_or("none".into(), status)));
        }
        facts
            .extend(run.made.iter().map(|made| format!("It changed {}.", board.describe_lane_changes(made))));
        let failures = board.checks_of(run).filter(|checks| !checks.passed()).map(|checks| checks.failures());
        facts.extend(failures.map(|log| text::clip(&log, REPORT_LIMIT / 2, "It is longer.").into_owned()));
        if let Some(report) = run.reports() {
            let report = text::clip(&report, REPORTS_LIMIT / sources.len(), "It is longer.");
            facts.push(format!("<report>\n{report}\n</report>"));
        }
        page.section(&format!("Source {number}: {id}, by {}", run.agent.label()), &facts.join("\n"));
        let Some(made) = &run.made else { continue };
        let bases = &board.assignment_of(run)?.bases;
        for (project, commit) in task.store.projects_at(&made.commits) {
            let Some(base) = bases.get(&project.name).filter(|base| **base != commit) else { continue };
            let limit = DIFFS_LIMIT / sources.len() / bases.len();
            let title = format!(
                "The change of source {number} in {} (to take it: `git diff --binary {base} {commit} | git apply`)",
                project.name
            );
            page.section(&title, &task.services.repo(&project).diff(base, &commit, limit).await?);
        }
    }
    Ok(())
}
