//! Lanes side by side.

use tenon_ops::{LaneView, LanesView, ReviewView};
use tenon_tasks::Duty;
use tenon_types::text;

use super::work::{activity, changes, local, time};
use super::{joined, listing, paragraphs, quoted};
use crate::out;

const REPORT_BYTES: usize = 1200;

/// What has become of a review, or of the lanes that it is the first of.
pub fn requested(view: &ReviewView) -> String {
    let id = view.review.id;
    let status = out::name(&view.review.status);
    if view.part.is_lane() && view.review.verdict.is_none() {
        let runs = joined(&view.runs, ", ");
        format!("Dispatched {runs} as lanes; `tenon task review lanes {id}` compares them\n")
    } else {
        format!("{id} is {status}\n")
    }
}

pub fn compare(view: &LanesView) -> String {
    let Some(first) = view.lanes.first() else {
        return format!("{} has no lanes. --lanes N starts some.\n", view.id);
    };
    let is_work = matches!(first.run.duty, Duty::Work { .. });
    let heads = ["LANE", "RUN", "AGENT", "STATUS", "CHANGES", "CHECKS", "VERDICT", "TOKENS", "COST", "TIME"];
    let rows = view.lanes.iter().map(|lane| {
        let run = &lane.run;
        let none = || "-".to_owned();
        let checks = match (lane.passed, lane.made.as_ref().and_then(|made| made.checks)) {
            (Some(passed), _) => if passed { "pass" } else { "fail" }.into(),
            (None, Some(_)) => "none".into(),
            (None, None) => none(),
        };
        [
            name(lane),
            local(run.id),
            run.agent_label().into(),
            run.status.clone(),
            lane.made.as_ref().map_or_else(none, changes),
            checks,
            lane.verdict.as_ref().map_or_else(none, out::name),
            out::number(lane.spend.tokens),
            lane.spend.usage.cost.map_or_else(none, |cost| format!("{cost:.4}")),
            time(run.started_at, run.ended_at),
        ]
    });
    let is_shown =
        |head: &str| if is_work { head != "VERDICT" } else { !["CHANGES", "CHECKS"].contains(&head) };
    let table = out::table(
        [heads.map(String::from)]
            .into_iter()
            .chain(rows)
            .map(|row| row.into_iter().zip(heads).filter(|(_, head)| is_shown(head)).map(|(cell, _)| cell)),
    );
    let syntheses = view.syntheses.iter().map(|run| {
        let sources = run.part.sources().iter().map(local);
        [run.id.to_string(), run.status.clone(), joined(sources, ", ")]
    });
    let diff = view.lanes.iter().find(|lane| lane.made.is_some()).map(|lane| {
        let run = lane.run.id;
        format!("A lane's diff: tenon task diff {} --run {run}", tenon_tasks::RecordId::task(run))
    });
    let syntheses = listing("", ["SYNTHESIS", "STATUS", "OF"], syntheses);
    paragraphs([table].into_iter().chain(view.lanes.iter().map(account)).chain([syntheses]).chain(diff))
}

fn name(lane: &LaneView) -> String {
    lane.name.to_string().rsplit('/').next().unwrap_or_default().into()
}

/// What went wrong with a lane, or what it is doing, and then its own words.
fn account(lane: &LaneView) -> String {
    let failed = lane.checks.iter().filter(|check| !check.passed);
    let failed = failed.map(|check| format!("`{}` fails", out::one_line(&check.command)));
    let error = lane.made.iter().flat_map(|made| &made.error).map(|error| text::line(&error.message, 200));
    let retried = lane.earlier_runs.iter().map(|run| format!("after {} failed", local(run)));
    let detail = lane.run.detail.as_deref().map(|detail| out::one_line(activity(detail)).to_string());
    let facts = joined(retried.chain(detail).chain(failed).chain(error), "; ");
    let title = if facts.is_empty() { name(lane) } else { format!("{}: {facts}", name(lane)) };
    let rest = format!("`tenon task run show {}` has it all.", lane.run.id);
    match &lane.report {
        Some(report) => quoted(&title, &text::clip(report, REPORT_BYTES, &rest)),
        None if facts.is_empty() => String::new(),
        None => title,
    }
}
