//! The Runs on a time axis: one row for each seat, and one bar for each Run.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use maud::{Markup, html};
use tenon_ops::{ItemLine, RunLine};
use tenon_tasks::{Duty, RunPart};

use super::{Tone, local, time, took};

/// As `.axis li` in the style sheet.
const ROW: usize = 28;
const MOST_RUNS: usize = 400;
/// The seconds between two marks, of which there are at most `MARKS`.
const STEPS: [u64; 14] = [1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 21_600, 86_400];
const MARKS: u64 = 4;

pub fn axis(all: &[RunLine], items: &[ItemLine], now: Timestamp) -> Markup {
    let runs = &all[all.len().saturating_sub(MOST_RUNS)..];
    let is_active = |run: &RunLine| !["completed", "failed"].contains(&run.status.as_str());
    let end_of = |run: &RunLine| run.ended_at.unwrap_or(now);
    let start_of = |run: &RunLine| run.started_at.unwrap_or_else(|| end_of(run));
    let origin = runs.iter().map(start_of).min().unwrap_or(now);
    let seconds = |at: Timestamp| at.duration_since(origin).as_secs_f64().max(0.0);
    let length = (seconds(runs.iter().map(end_of).max().unwrap_or(now)) * 1.02).ceil().max(1.0) as u64;
    let step = STEPS.into_iter().find(|step| step * MARKS >= length);
    let step = step.unwrap_or(length.div_ceil(MARKS * 86_400) * 86_400);
    let marks = length.div_ceil(step);
    let share = |seconds: f64| format!("{:.2}%", 100.0 * seconds / (marks * step) as f64);

    let mut rows = Vec::<Vec<&RunLine>>::new();
    let mut by_seat = HashMap::new();
    for run in runs {
        let row = *by_seat.entry(run.duty.seat()).or_insert(rows.len());
        rows.resize_with(rows.len().max(row + 1), Vec::new);
        rows[row].push(run);
    }
    let label = |run: &RunLine| {
        let name = match run.duty {
            Duty::Work { item, .. } => items
                .binary_search_by_key(&item, |it| it.id)
                .map_or_else(|_| local(item), |at| items[at].title.clone()),
            Duty::Review { review } => format!("Review {}", tenon_tasks::RecordId::number(review)),
        };
        if let RunPart::Lane { number, .. } = run.part { format!("Lane {number}: {name}") } else { name }
    };
    let height = (rows.len() + 1) * ROW;
    html! {
        .scroll.axis tabindex="0" role="group" aria-label="The Runs over time" {
            ol {
                li.muted { "From " (time(origin)) }
                @for run in rows.iter().filter_map(|row| row.last()) { li { a href=(run.id) { (label(run)) } } }
            }
            svg width="100%" height=(height) {
                @for mark in 0..=marks {
                    @let x = share((mark * step) as f64);
                    line x1=(x) x2=(x) y1=(ROW - 4) y2=(height) {}
                    text x=(x) y="17" text-anchor=(if mark == 0 { "start" } else if mark == marks { "end" } else { "middle" }) {
                        (tenon_display::duration(Duration::from_secs(mark * step)).trim_end_matches(" 00s").trim_end_matches(" 00m"))
                    }
                }
                @for (row, runs) in (1..).zip(&rows) {
                    @for run in runs {
                        @let from = seconds(start_of(run));
                        // Nothing redraws an idle page, so a bar that has no end yet has none here either.
                        @let to = if is_active(run) { (marks * step) as f64 } else { seconds(end_of(run)) };
                        a.bar.(Tone::of_run(&run.status).class()).open[is_active(run)] id=(local(run.id)) href=(run.id) {
                            title { (local(run.id)) " · " (run.status) " · " (run.agent_label()) @if let Some(took) = took(run) { " · " (took) } }
                            rect x=(share(from)) y=(row * ROW + 7) width=(share((to - from).max((marks * step) as f64 / 100.0))) height="14" rx="3" {}
                        }
                    }
                }
            }
        }
        p.legend {
            @for status in ["running", "queued", "completed", "failed"] { span.dot.(Tone::of_run(status).class()) { (status) } }
            @if all.len() > runs.len() { span { "The last " (runs.len()) " of " (all.len()) } }
        }
    }
}
