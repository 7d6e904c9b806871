//! One Run: its live transcript, or its changes.

use maud::html;
use tenon_ops::*;
use tenon_tasks::{Duty, RecordId, RunId, RunState, Spend};
use tenon_types::SessionId;

use super::delivery;
use crate::Result;
use crate::app::App;
use crate::route::{Address, Route};
use crate::show::form::{self, Form};
use crate::show::frame::HtmlPage;
use crate::show::{self, Tone, badge, local};

pub async fn page(app: &App, address: &Address, id: RunId) -> Result<HtmlPage> {
    let task = id.task();
    let (view, usage) = tokio::try_join!(app.ask(RunShow { id }), app.ask(TaskUsage { task }))?;
    let run = &view.run.record;
    let sessions = usage.sessions.iter().filter(|it| it.seat == run.duty.seat());
    let (own, others): (Vec<_>, Vec<_>) =
        sessions.filter_map(|it| Some((it.id, it.native_id.as_ref()?))).partition(|it| it.0 == run.session);
    let is_diff = address.route == Route::RunDiff(id);
    let content = match own.first() {
        _ if is_diff => {
            let compared = format!("{id} {:?}", run.ended_at);
            delivery::changes(app, address, compared, TaskDiff { task, candidate: None, run: Some(id) })
                .await?
        }
        Some((_, session)) => {
            super::steps::page(app, address, &SessionId::new(*session), format!("{id}#")).await?
        }
        None => show::empty("No transcript", "Its agent has not started."),
    };
    let (name, parent) = match (run.duty, &view.frozen) {
        (Duty::Work { item, .. }, frozen) => (
            frozen.as_ref().map_or_else(|| local(item), |it| it.title.clone()),
            (item.to_string(), local(item)),
        ),
        (Duty::Review { review }, _) => {
            (format!("Review {}", review.number()), (format!("{task}/delivery"), "delivery".into()))
        }
    };
    let status = show::status(&run.state);
    let spend = run.usage.uncached_tokens().map(|tokens| Spend::reported(run.usage, tokens));
    let body = html! {
        .reading.full[is_diff] {
            header.heading {
                .what {
                    p.meta { a href="./" { "Tasks" } a href=(task) { (task) } a href=(parent.0) { (parent.1) } span { (local(id)) } }
                    .titled { h1 { (name) } (badge(Tone::of_run(&status), &status)) }
                    p.meta {
                        span { (run.agent.role) " on " (run.agent.model) }
                        @if let Some(spend) = &spend { span { (show::spend(spend)) } }
                        @if let Some((from, to)) = run.started_at.zip(run.ended_at) { span { (show::span(from, to)) } }
                        (show::time(run.created_at))
                        @for (_, session) in &own { a href={ "sessions/" (session) } { "Whole session" } }
                        @for (other, session) in &others { a href={ "sessions/" (session) } { (local(other)) } }
                    }
                }
                .actions {
                    @if run.is_active() {
                        (Form::of::<RunCancel>("id", id).confirmed("Stop this Run? Its work stays in its workspace.").button("Cancel the Run"))
                    }
                    @if run.failure().is_some() { (Form::of::<RunRetry>("id", id).button("Retry")) }
                    @if is_diff {
                        a.button href=(id) { "Transcript" }
                    } @else if let Some(candidate) = view.candidate {
                        a.button href={ (parent.0) "?candidate=" (candidate.number()) } { "Its Candidate" }
                    } @else if run.made.is_some() {
                        a.button href={ (id) "/diff" } { "Changes" }
                    }
                }
            }
            @if let Some(failure) = run.failure() { (show::fault(failure)) }
            (content)
            @if run.item().is_some() && run.is_active() && !is_diff {
                #composer.card { (form::message(task, &[(run.duty.seat().actor(), run.state == RunState::Running)])) }
            }
        }
    };
    Ok(HtmlPage::new(format!("{}: {name}", local(id)), body))
}
