//! What the Leader is told of a lane, and what a synthesis is told of its sources.

use tenon_tasks::{Board, Part, Run, RunState};
use tenon_types::text;

use super::{Page, REPORT_LIMIT, REPORTS_LIMIT};
use crate::desk::Desk;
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

/// For the Leader: what a lane made, and how its group stands.
pub(super) fn standing(board: &Board, run: &Run) -> String {
    let Part::Lane { group, .. } = run.part else { return String::new() };
    let made = match &run.made {
        Some(made) => format!(" It changed {}. task_diff shows that by its Run.", board.describe_yield(made)),
        None => String::new(),
    };
    let active: Vec<_> =
        board.lanes(group).iter().filter(|it| it.is_active()).map(|it| it.id.to_string()).collect();
    let rest = match &active[..] {
        [] => "All its group's lanes have ended.".into(),
        active => format!("Still at work: {}.", active.join(", ")),
    };
    let next = match (board.syntheses(group).next_back(), run.item()) {
        (Some(synthesis), _) => format!("Their synthesis is {}.", synthesis.id),
        (None, Some(item)) if board.open_item(item).is_err() => String::new(),
        (None, Some(_)) => "Only work_synthesize makes a Candidate: name the useful Runs, the best first. It need not wait for all.".into(),
        (None, None) => "A lane's verdict is advice: review_request with their Runs as source_run gives the one that counts.".into(),
    };
    format!("\nIt is a lane, on {}.{made}\n{rest} {next}", run.agent.label()).trim_end().into()
}

/// The sources of a synthesis, each with its report, its checks and its change.
pub(super) async fn brief(page: &mut Page, desk: &Desk, synthesis: &Run) -> Result {
    let (board, sources) = (desk.board(), synthesis.part.sources());
    if sources.is_empty() {
        return Ok(());
    }
    page.section("Your part: the synthesis", if synthesis.item().is_some() { WORK } else { REVIEW });
    for (&id, number) in sources.iter().zip(1..) {
        let run = board.runs.get(id)?;
        let mut facts = Vec::new();
        if let RunState::Failed { failure, .. } = &run.state {
            facts.push(format!("It failed, so it may be unfinished: {}", text::line(&failure.message, 400)));
        }
        if let Some(review) = run.review() {
            facts.push(format!(
                "Verdict: {}",
                board.reviews.get(review)?.verdict.as_ref().map_or("none".into(), status)
            ));
        }
        facts.extend(run.made.iter().map(|made| format!("It changed {}.", board.describe_yield(made))));
        let failures = board.checks_of(run).filter(|checks| !checks.passed()).map(|checks| checks.failures());
        facts.extend(failures.map(|log| text::clip(&log, REPORT_LIMIT / 2, "It is longer.").into_owned()));
        facts.extend(run.reports().map(|report| {
            format!(
                "<report>\n{}\n</report>",
                text::clip(&report, REPORTS_LIMIT / sources.len(), "It is longer.")
            )
        }));
        page.section(&format!("Source {number}: {id}, by {}", run.agent.label()), &facts.join("\n"));
        let Some(made) = &run.made else { continue };
        let bases = &board.assignment_of(run)?.bases;
        for (project, commit) in desk.bound(&made.commits) {
            let Some(base) = bases.get(&project.name).filter(|base| **base != commit) else { continue };
            let limit = DIFFS_LIMIT / sources.len() / bases.len();
            let title = format!(
                "The change of source {number} in {} (to take it: `git diff --binary {base} {commit} | git apply`)",
                project.name
            );
            page.section(&title, &desk.hub.repo(&project).diff(base, &commit, limit).await?);
        }
    }
    Ok(())
}
