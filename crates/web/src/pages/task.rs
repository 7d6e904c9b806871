//! One task: where it stands, its items and Runs, and what it has spent.

use jiff::Timestamp;
use maud::{Markup, html};
use tenon_display::{amount, cost};
use tenon_ops::*;
use tenon_tasks::{Lead, QuestionState, TaskEvent, TaskId, TaskState};
use tenon_types::text;

use super::top::waiting;
use super::{talk, top};
use crate::Result;
use crate::app::App;
use crate::route::{Address, Route};
use crate::show::frame::HtmlPage;
use crate::show::prose::{inline, prose};
use crate::show::{self, Tone, axis, graph, local};

const EVENTS: u16 = 12;
const MESSAGES: u32 = 8;
const NOTES: usize = 50;

pub async fn page(app: &App, address: &Address, task: TaskId) -> Result<HtmlPage> {
    let last = address.query.parsed("messages").unwrap_or(MESSAGES);
    let (view, runs, decisions, questions, messages) = tokio::try_join!(
        app.ask(TaskShow { task }),
        app.ask(RunList { task }),
        app.ask(DecisionList { task }),
        app.ask(QuestionList { task }),
        app.ask(MessageList { task, last: Some(last) }),
    )?;
    let through = address.query.parsed("event").unwrap_or(u32::MAX).min(view.task.events);
    let cursor = through.saturating_sub(EVENTS.into());
    let events =
        app.ask(TaskEvents { task, cursor: Some(cursor), limit: Some(EVENTS), changed_since: None }).await?;
    let has_leader = view.task.plan.lead == Lead::Agent;
    // It has none before its first turn.
    let wake = if has_leader { app.ask(WakeShow { task, number: None }).await.ok() } else { None };
    let (accepted, all) = show::progress(&view);
    let answered: Vec<_> = (questions.items.iter().rev().take(NOTES))
        .filter_map(|it| match &it.record.state {
            QuestionState::Answered { answer } => Some((&it.record.text, answer)),
            QuestionState::Open => None,
        })
        .collect();
    let body = html! {
        (top::heading(address, &view))
        (top::questions(&view))
        (top::standing(&view))
        .columns {
            .wide {
                section #items {
                    h2 { "Items" @if all > 0 { span.muted { (accepted) " of " (all) " accepted" } } }
                    @match (view.items.is_empty(), view.task.plan.lead) {
                        (true, Lead::Agent) => (show::empty("No items", "The Leader works alone until it has something to delegate.")),
                        (true, Lead::Manual) => (show::empty("No items yet", &format!("Add one with `tenon task work create {task}`."))),
                        (false, _) => .card { (graph::graph(&view.items)) },
                    }
                }
                @if !runs.items.is_empty() {
                    section #runs { h2 { "Runs" } .card { (axis::axis(&runs.items, &view.items, Timestamp::now())) } }
                }
                (talk::conversation(&view, &messages.items, &address.with(&[("messages", &last.saturating_add(50).to_string())]), wake.as_ref()))
            }
            aside {
                section #brief { h2 { "Brief" } .bounded tabindex="0" { (prose(&view.task.plan.brief)) } }
                (team(&view))
                (budget(&view))
                @if !decisions.items.is_empty() {
                    section #decisions {
                        h2 { "Decisions" }
                        ul.notes.bounded tabindex="0" {
                            @for Cited { record, .. } in decisions.items.iter().rev().take(NOTES) {
                                li { (prose(&record.text)) @if let Some(reason) = &record.reason { .muted { (prose(reason)) } } }
                            }
                            @if decisions.items.len() > NOTES { li.muted { (inline(&format!("`tenon task decision list {task}` has the earlier ones."))) } }
                        }
                    }
                }
                @if !answered.is_empty() {
                    section #answers {
                        h2 { "Answered" }
                        ul.notes.bounded tabindex="0" {
                            @for (question, answer) in answered { li { p.muted { (text::line(question, 300)) } p { (text::line(answer, 1000)) } } }
                        }
                    }
                }
                (activity(address, &events.page.items, view.task.events))
            }
        }
    };
    Ok(HtmlPage::new(top::title(&view), body))
}

fn team(view: &TaskView) -> Markup {
    let member = |tone: Tone, link: String, name: String, doing: &str| {
        html! { li { a.dot.(tone.class()) href=(link) { (name) } span.subject.muted { (text::line(doing, 200)) } } }
    };
    let has_leader = view.task.plan.lead == Lead::Agent && !view.task.is_over();
    let is_working = view.task.state == TaskState::Active && !view.outlook.needs_user;
    html! {
        @if has_leader || !view.runs.is_empty() {
            section #team {
                h2 { "Team" }
                ul.team.bounded {
                    @if has_leader {
                        @let tone = if view.leader.is_some() { Tone::Busy } else { Tone::Idle };
                        (member(tone, format!("{}/leader", view.task.id), "Leader".into(), view.leader.as_deref().unwrap_or("idle")))
                    }
                    @for run in &view.runs {
                        (member(Tone::of_run(&run.status), run.id.to_string(), local(run.duty.seat().actor()), run.detail.as_deref().unwrap_or(&run.status)))
                    }
                    @if is_working && view.runs.is_empty() && view.leader.is_none() { li.muted { (waiting(view)) } }
                }
            }
        }
    }
}

fn budget(view: &TaskView) -> Markup {
    let spend = view.spend;
    let budget = view.task.plan.budget;
    let gauge = |name: &str, used: String, most: Option<(String, f64)>| {
        html! {
            p.gauge { span { (name) } span { b { (used) } @if let Some((most, _)) = &most { " of " (most) } } }
            @if let Some((_, share)) = most { progress.needs[share >= 0.8] max="1" value=(format!("{share:.3}")) aria-label=(name) {} }
        }
    };
    html! {
        section #spend {
            h2 { "Spend" }
            (gauge("Tokens", amount(spend.tokens), Some((amount(budget.max_tokens), spend.tokens as f64 / budget.max_tokens as f64))))
            @if let Some(used) = spend.usage.cost.or(budget.max_cost.map(|_| 0.0)) {
                (gauge("Cost", cost(used), budget.max_cost.map(|most| (cost(most), used / most))))
            }
        }
    }
}

fn activity(address: &Address, events: &[TaskEvent], total: u32) -> Markup {
    let link = |through: &str| format!("{}#activity", address.with(&[("event", through)]));
    html! {
        section #activity {
            h2 { "Activity" span.muted { (tenon_display::count(total as usize, "event")) } }
            ol.events {
                @for event in events.iter().rev() {
                    li id={ "event-" (event.sequence) } {
                        (show::time(event.at))
                        span {
                            @if Route::parse(&event.subject).is_some_and(|it| it != address.route) { a href=(event.subject) { (local(&event.subject)) } " " }
                            (text::line(&event.text.replace(&format!("{}/", address.path), ""), 160))
                        }
                    }
                }
            }
            p.meta {
                @if let Some(first) = events.first().filter(|it| it.sequence > 1) { a href=(link(&(first.sequence - 1).to_string())) { "Earlier" } }
                @if events.last().is_some_and(|it| it.sequence < total) { a href=(link("")) { "Latest" } }
            }
        }
    }
}
