//! An item's latest lanes, side by side.

use maud::{Markup, html};
use tenon_ops::{LaneView, TaskDiff, WorkLanes, WorkSynthesize};
use tenon_tasks::{ItemId, RecordId, RunPart};

use crate::Result;
use crate::app::App;
use crate::show::form::Form;
use crate::show::prose::prose;
use crate::show::{self, Tone, badge, diff, evidence, local};

const ROWS: usize = 120;

pub async fn section(app: &App, id: ItemId, may_synthesize: bool) -> Result<Markup> {
    let mut lanes = app.ask(WorkLanes { id }).await?.lanes;
    let latest = lanes.last().and_then(|lane| lane.run.part.group());
    lanes.retain(|lane| lane.run.part.group() == latest);
    let mut cards = Vec::new();
    for lane in &lanes {
        cards.push(card(lane, changes(app, lane).await));
    }
    let ended: Vec<_> = lanes.iter().filter(|lane| lane.run.ended_at.is_some()).collect();
    Ok(html! {
        section #lanes {
            h2 { "Lanes" span.muted { (ended.len()) " of " (lanes.len()) " ended" } }
            .lanes.aligned tabindex="0" { @for card in cards { (card) } }
            @if may_synthesize && !ended.is_empty() {
                .card {
                    (Form::of::<WorkSynthesize>("id", id).around(html! {
                        .actions {
                            @for lane in ended {
                                label.check id={ "source-" (local(lane.run.id)) } { input type="checkbox" name="source_run" value=(lane.run.id) checked; (name(lane)) }
                            }
                            input.grow name="input" aria-label="Instructions" placeholder="What to take from which, if you like";
                            button.primary title="Have a Worker make the Candidate from these" { "Synthesize" }
                        }
                    }))
                }
            }
        }
    })
}

fn name(lane: &LaneView) -> String {
    if let RunPart::Lane { number, .. } = lane.run.part { format!("Lane {number}") } else { local(lane.name) }
}

async fn changes(app: &App, lane: &LaneView) -> Markup {
    let run = lane.run.id;
    let render = async {
        let patch = app.ask(TaskDiff { task: run.task(), candidate: None, run: Some(run) }).await?.text;
        app.off_thread(move |syntaxes| diff::start(syntaxes, &patch, ROWS, &format!("{run}/diff"))).await
    };
    match lane.made.as_ref().filter(|made| made.files > 0) {
        Some(_) => {
            app.caches.diffs.get_or(run.to_string(), render).await.unwrap_or_else(|fault| show::fault(&fault))
        }
        None => html! {},
    }
}

/// It has five parts, which line up with those of the lanes beside it.
fn card(lane: &LaneView, changes: Markup) -> Markup {
    let run = &lane.run;
    html! {
        article.card id=(local(lane.name)) {
            header {
                h3 { (name(lane)) }
                (badge(Tone::of_run(&run.status), &run.status))
                a.end href=(run.id) { "Transcript" }
            }
            p.meta {
                span { (run.agent_label()) }
                @if let Some(made) = &lane.made { (diff::figures(made.added, made.removed)) }
                span { (show::spend(&lane.spend)) }
                @if let Some(took) = show::took(run) { span { (took) } }
            }
            .bounded tabindex="0" {
                @if let Some(detail) = &run.detail { p.muted { (detail) } }
                @if let Some(report) = &lane.report { (prose(report)) }
            }
            div {
                (evidence::checks(&lane.checks))
                @for error in lane.made.iter().flat_map(|made| &made.error) { (show::fault(error)) }
            }
            div { (changes) }
        }
    }
}
