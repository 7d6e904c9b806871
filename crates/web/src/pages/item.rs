//! One item's part of the delivery: its Candidates with their evidence, and the decision on them.

use maud::{Markup, html};
use tenon_ops::*;
use tenon_tasks::{
    Candidate, CandidateSource, ItemId, ItemState, MergePurpose, RecordId, ReviewSubject, TaskState,
};

use super::{delivery, lanes};
use crate::Result;
use crate::app::App;
use crate::route::Address;
use crate::show::form::{self, Form};
use crate::show::frame::HtmlPage;
use crate::show::prose::prose;
use crate::show::{Tone, badge, evidence, local, within};

pub async fn page(app: &App, address: &Address, id: ItemId) -> Result<HtmlPage> {
    let (task, view) = tokio::try_join!(app.ask(TaskShow { task: id.task() }), app.ask(WorkShow { id }))?;
    let item = &view.item.record;
    let asked = address.query.parsed("candidate").or(item.candidate().map(RecordId::number));
    let candidates = view.candidates.iter().map(|it| &it.record);
    let chosen =
        candidates.clone().find(|it| Some(it.id.number()) == asked).or(candidates.clone().next_back());
    let is_busy = task.runs.iter().any(|run| view.runs.iter().any(|own| own.id == run.id));
    let is_open = matches!(item.state, ItemState::Open { .. });
    let is_active = task.task.state == TaskState::Active;
    let may_decide = is_open && matches!(task.task.state, TaskState::Active | TaskState::Paused { .. });
    let lanes = if view.runs.iter().any(|run| run.part.is_lane()) {
        lanes::section(app, id, is_open && is_active && item.candidate().is_none()).await?
    } else {
        html! {}
    };
    let shown = match chosen {
        Some(chosen) => candidate(app, address, &view, chosen, may_decide && !is_busy).await?,
        None => html! {},
    };
    let tone = task.items.iter().find(|line| line.id == id).map_or(Tone::Idle, Tone::of_item);
    let is_planned = matches!(item.state, ItemState::Open { when_ready: Some(_), .. });
    let content = html! {
        section #item {
            .titled { h2.large { (item.title) } (badge(tone, &within(id.task(), &view.stage))) }
            .bounded.muted tabindex="0" {
                (prose(&item.objective))
                @if !item.accept.is_empty() { ul.criteria { @for criterion in &item.accept { li { (criterion) } } } }
            }
            p.meta {
                span { (id) }
                @for other in &item.after { span { "after " a href=(other) { (local(other)) } } }
                @for run in &view.runs { a.dot.(Tone::of_run(&run.status).class()) href=(run.id) title=(run.status) { (local(run.id)) } }
            }
        }
        @if item.candidate().is_none() && is_open && !view.runs.last().is_some_and(|run| run.part.is_lane()) {
            #idle.notice {
                .actions {
                    p.grow {
                        @match view.runs.last() {
                            Some(run) => {
                                a href=(run.id) { (local(run.id)) } " " (if is_busy { "is under way" } else { &run.status })
                                @if let Some(detail) = &run.detail { ": " span.muted { (detail) } }
                            },
                            None => "No Worker has started on it.",
                        }
                    }
                    @if is_active && !is_busy && !is_planned {
                        (Form::of::<WorkDispatch>("id", id).with("when_ready", "on").button("Dispatch"))
                    }
                }
            }
        }
        @if item.candidate().is_none() { (lanes) (shown) } @else { (shown) (lanes) }
    };
    Ok(delivery::frame(address, &task, content))
}

async fn candidate(
    app: &App,
    address: &Address,
    view: &ItemView,
    Candidate { id, item, summary, source, .. }: &Candidate,
    may_decide: bool,
) -> Result<Markup> {
    let id = *id;
    let task = id.task();
    let report = match *source {
        CandidateSource::Run { run } => app.ask(RunShow { id: run }).await?.run.record.reports(),
        CandidateSource::Direct => None,
    };
    let merge = match view.integrations.iter().rfind(|it| it.purpose == MergePurpose::Merge { candidate: id })
    {
        Some(merge) => Some(app.ask(IntegrationShow { id: merge.id }).await?),
        None => None,
    };
    let mut reviews = app.ask(ReviewList { task, item: Some(*item) }).await?.items;
    reviews.retain(|it| it.review.subject == ReviewSubject::Candidate { candidate: id });
    let query = TaskDiff { task, candidate: Some(id), run: None };
    let changes = delivery::changes(app, address, id.to_string(), query).await?;
    let is_standing = view.item.record.candidate() == Some(id);
    Ok(html! {
        article.card id={ "about-" (local(id)) } {
            header {
                h3 { "Candidate " (id.number()) }
                @match (is_standing, &view.item.record.state) {
                    (true, ItemState::Accepted { .. }) => (badge(Tone::Good, "accepted")),
                    (true, _) => {},
                    (false, _) => (badge(Tone::Idle, "not current")),
                }
                @match source {
                    CandidateSource::Run { run } => a.muted href=(run) { "from " (local(run)) },
                    CandidateSource::Direct => span.muted { "from the main workspace" },
                }
                @if view.candidates.len() > 1 {
                    nav.chips.end aria-label="Candidates" {
                        @for other in view.candidates.iter().map(|it| it.record.id) {
                            a href=(address.with(&[("candidate", &other.number().to_string()), ("page", "")]))
                                aria-current=[(other == id).then_some("true")] { (other.number()) }
                        }
                    }
                }
            }
            .bounded tabindex="0" { (prose(report.as_deref().unwrap_or(summary))) }
            @if let Some(merge) = &merge { (evidence::merge(merge)) }
            @if may_decide {
                .decision {
                    (Form::of::<WorkAccept>("id", item).with("candidate", id).around(html! {
                        button.primary title="Merge it, run the checks, and accept it if they pass" { "Accept" }
                        @if evidence::stands_in_the_way(&reviews) { (form::overriding()) }
                    }))
                    @if is_standing {
                        (Form::of::<WorkReject>("id", item).with("seen", id).around(html! {
                            .actions {
                                textarea.grow name="reason" rows="1" required aria-label="What must change" placeholder="What must change?" {}
                                button { "Reject" }
                            }
                        }))
                    }
                }
            }
        }
        (evidence::reviews(&reviews))
        (changes)
    })
}
