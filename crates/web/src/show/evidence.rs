//! What speaks for or against a result: checks, merges and reviews.

use maud::{Markup, html};
use tenon_ops::{IntegrationView, ReviewView};
use tenon_tasks::{CheckResult, IntegrationState, RunPart, Verdict};

use super::prose::prose;
use super::{Tone, badge, code, fault, local, status};

pub fn checks(results: &[CheckResult]) -> Markup {
    let has_several = results.iter().any(|result| result.project != results[0].project);
    html! {
        @for result in results {
            @let heading = html! {
                code.subject { @if has_several { (result.project) ": " } (result.command) }
                span.state { (result.outcome()) }
            };
            @if result.log.trim().is_empty() {
                .call.(if result.passed { "good" } else { "bad" }) { .summary { (heading) } }
            } @else {
                details.call.(if result.passed { "good" } else { "bad" }) open[!result.passed] {
                    summary { (heading) }
                    (code::output(&result.log))
                }
            }
        }
    }
}

pub fn merge(IntegrationView { integration, results, workspace }: &IntegrationView) -> Markup {
    html! {
        (checks(results))
        @match &integration.state {
            IntegrationState::Running { .. } => p { (badge(Tone::Busy, "merging and checking")) },
            IntegrationState::Committed { .. } if results.is_empty() => p.muted { "Merged unverified: there are no checks." },
            IntegrationState::Committed { .. } => p.muted { "Merged into the task's branch." },
            IntegrationState::Conflicted { paths } => .notice.bad {
                p { "It conflicts with the task's branch in:" }
                ul { @for path in paths.values().flatten().take(100) { li { code { (path) } } } }
            },
            IntegrationState::Failed { error, .. } if results.iter().all(|it| it.passed) => (fault(error)),
            IntegrationState::Failed { .. } => p.muted { "It was not merged, and the task's branch is unchanged." },
            IntegrationState::Aborted => p.muted { "The merge was given up." },
        }
        @for folder in workspace { p.muted { "It can be mended by hand in " code { (folder) } } }
    }
}

/// Whether going on may need an override.
pub fn stands_in_the_way(reviews: &[ReviewView]) -> bool {
    reviews.last().is_some_and(|it| it.part.is_lane() || it.review.verdict != Some(Verdict::Approve))
}

/// The latest first, and lanes side by side.
pub fn reviews(reviews: &[ReviewView]) -> Markup {
    let are_lanes = |one: &ReviewView, next: &ReviewView| {
        one.part.is_lane() && next.part.is_lane() && one.part.group() == next.part.group()
    };
    html! {
        @if !reviews.is_empty() {
            section #reviews {
                h2 { "Reviews" }
                @for group in reviews.chunk_by(are_lanes).rev() { .lanes { @for it in group { (review(it)) } } }
            }
        }
    }
}

fn review(ReviewView { review, findings, part, .. }: &ReviewView) -> Markup {
    html! {
        article.card id=(local(review.id)) {
            header {
                h3 {
                    (local(review.id))
                    @match part {
                        RunPart::Whole => {},
                        RunPart::Lane { number, .. } => { ", lane " (number) },
                        RunPart::Synthesis { .. } => ", the synthesis",
                    }
                }
                @match (review.verdict, status(&review.status).as_str()) {
                    (Some(Verdict::Approve), _) => (badge(Tone::Good, "approves")),
                    (Some(Verdict::RequestChanges), _) => (badge(Tone::Bad, "requests changes")),
                    (None, "completed") => (badge(Tone::Needs, "gave no verdict")),
                    (None, state) => (badge(Tone::of_run(state), state)),
                }
                a.end href=(review.run) { "Transcript" }
            }
            @if let Some(findings) = findings { (prose(findings)) }
            @if let Some(reason) = &review.overridden { p.notice.needs { "Overridden: " (reason) } }
        }
    }
}
