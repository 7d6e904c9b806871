//! One task: where it stands, its items and Runs, and what it has spent.

use jiff::Timestamp;
use maud::{Markup, html};
use tenon_display::{amount, cost};
use tenon_ops::*;
use tenon_tasks::{Actor, Event, Lead, Pause, QuestionState, TaskId, TaskState};
use tenon_types::text;

use super::tasks::waiting;
use super::{Page, talk};
use crate::route::{Address, Route};
use crate::show::form::Form;
use crate::show::prose::{inline, prose};
use crate::show::{self, Tone, axis, graph, local};
use crate::{App, Result};

const EVENTS: u16 = 12;
const MESSAGES: u32 = 8;
const NOTES: usize = 50;

pub async fn page(app: &App, address: &Address, task: TaskId) -> Result<Page> {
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
    // It has none before its first turn.
    let leader = app.ask(SessionInspect { task, role: Actor::Leader }).await.ok().and_then(|it| it.native_id);
    let (accepted, all) = show::progress(&view);
    let answered: Vec<_> = (questions.items.iter().rev().take(NOTES))
        .filter_map(|it| match &it.record.state {
            QuestionState::Answered { answer } => Some((&it.record.text, answer)),
            QuestionState::Open => None,
        })
        .collect();
    let body = html! {
        (heading(address, &view))
        @for question in &view.questions {
            article.card.needs id={ "asks-" (local(question.id)) } { h2.eyebrow { "The Leader asks" } (talk::question(question)) }
        }
        (standing(&view))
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
                (talk::conversation(&view, &messages.items))
                @if messages.items.first().is_some_and(|it| tenon_tasks::RecordId::number(it.record.id) > 1) {
                    p.more { a href={ (address.with(&[("messages", &last.saturating_add(50).to_string())])) "#messages" } { "Earlier messages" } }
                }
            }
            aside {
                section #brief { h2 { "Brief" } .bounded tabindex="0" { (prose(&view.task.plan.brief)) } }
                (team(&view, leader.as_deref()))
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
    Ok(Page::new(title(&view), body))
}

pub fn title(view: &TaskView) -> String {
    format!("{}{}", if show::needs_user(view) { "● " } else { "" }, view.task.plan.title)
}

/// The page on which the user can do what it waits for.
pub fn place_to_act(view: &TaskView) -> String {
    let awaited = view
        .items
        .iter()
        .find(|item| view.outlook.waiting_for.split([' ', ',']).any(|it| it == item.id.to_string()));
    match awaited.filter(|_| view.task.state == TaskState::Active) {
        Some(item) => item.id.to_string(),
        None => view.task.id.to_string(),
    }
}

/// What a task's pages have at the top.
pub fn heading(address: &Address, view: &TaskView) -> Markup {
    let (task, id) = (&view.task, view.task.id);
    let is_overview = matches!(address.route, Route::Task(_));
    let undecided = view.items.iter().filter(|item| Tone::of_item(item) == Tone::Needs).count();
    html! {
        header.heading {
            .what {
                p.meta {
                    a href="./" { "Tasks" }
                    span { (id) }
                    @for project in &task.plan.projects { span { (project.name) } }
                    @if task.plan.lead == Lead::Manual { span { "led by you" } }
                    @if task.plan.grants.network { span { "has the network" } }
                    @if task.plan.grants.no_sandbox { span { "no sandbox" } }
                }
                .titled { h1 { (task.plan.title) } (show::task_badges(view)) }
            }
            .actions {
                @match task.state {
                    TaskState::Draft => (Form::of::<TaskActivate>("task", id).primary("Activate")),
                    TaskState::Active => (Form::of::<TaskPause>("task", id).button("Pause")),
                    TaskState::Paused { .. } => (Form::of::<TaskResume>("task", id).primary("Resume")),
                    TaskState::Completed { .. } | TaskState::Cancelled => {
                        (Form::of::<TaskReopen>("task", id).button("Reopen"))
                        (Form::of::<TaskArchive>("task", id).confirmed(format!("Archive {id}? That is final.")).button("Archive"))
                    },
                    TaskState::Archived { .. } => {},
                }
                @if !task.is_over() {
                    (Form::of::<TaskCancel>("task", id).confirmed(format!("Cancel {id}? Its agents stop, and its work is kept.")).button("Cancel"))
                }
            }
        }
        nav.tabs aria-label="Task" {
            a href=(id) aria-current=[is_overview.then_some("page")] { "Overview" }
            a href={ (id) "/delivery" } aria-current=[(!is_overview).then_some("page")] {
                "Delivery" @if undecided > 0 { span.count title="Items that await a decision" { (undecided) } }
            }
        }
    }
}

/// What it waits for, unless that is an answer, with the way on.
fn standing(view: &TaskView) -> Markup {
    let (id, budget) = (view.task.id, view.task.plan.budget);
    let raise = |fields: Markup| {
        Form::of::<TaskUpdate>("task", id)
            .around(html! { .actions { (fields) button.primary { "Raise and go on" } } })
    };
    html! {
        @match &view.task.state {
            TaskState::Completed { summary, .. } => #summary.card.good {
                header { h2.eyebrow { "Completed" } a.button.end href={ (id) "/delivery" } { "See the change" } }
                (prose(summary))
            },
            TaskState::Paused { pause } => #paused.notice.needs[*pause != Pause::User] {
                p { (waiting(view)) }
                @match pause {
                    Pause::Budget => (raise(html! {
                        label.to { "Tokens" input name="max_tokens" type="number" min="1" value=(budget.max_tokens.saturating_mul(if view.spend.tokens < budget.max_tokens { 1 } else { 2 })); }
                        @if let Some(most) = budget.max_cost {
                            label.to { "Cost" input name="max_cost" type="number" min="0" step="any" value=(most * if view.spend.usage.cost < Some(most) { 1.0 } else { 2.0 }); }
                        }
                    })),
                    Pause::Attempts { .. } => (raise(html! {
                        label.to { "Attempts" input name="max_attempts" type="number" min="1" value=(budget.max_attempts.saturating_add(1)); }
                    })),
                    Pause::Stalled => p.muted { "Read its transcript, then give it a lead in a message below." },
                    Pause::User | Pause::Failure { .. } => {},
                }
            },
            _ if view.task.is_over() || !view.questions.is_empty() || !view.outlook.needs_user => {},
            _ => #waiting.notice.needs {
                .actions {
                    p.grow { (waiting(view)) }
                    @if place_to_act(view) != id.to_string() { a.button href=(place_to_act(view)) { "Open it" } }
                }
                p.muted { (inline(&view.outlook.next)) }
            },
        }
        @if view.base_passes == Some(false) && !view.task.is_over() { p #red.notice { "The checks already failed on the commit that it started from." } }
        @if view.task.plan.projects.iter().any(|it| it.left_dirty) && !view.task.is_over() {
            p #dirty.notice { "Your checkout had uncommitted changes, which this task does not have." }
        }
    }
}

fn team(view: &TaskView, leader: Option<&str>) -> Markup {
    let member = |tone: Tone, link: String, name: String, doing: &str| {
        html! { li { a.dot.(tone.class()) href=(link) { (name) } span.subject.muted { (text::line(doing, 200)) } } }
    };
    let is_working = view.task.state == TaskState::Active && !view.outlook.needs_user;
    html! {
        @if leader.is_some() || !view.runs.is_empty() || is_working {
            section #team {
                h2 { "Team" }
                ul.team.bounded {
                    @if let Some(session) = leader {
                        @let tone = if view.leader.is_some() { Tone::Busy } else { Tone::Idle };
                        (member(tone, format!("sessions/{session}"), "Leader".into(), view.leader.as_deref().unwrap_or("idle")))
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
    let (spend, budget) = (view.spend, view.task.plan.budget);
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

fn activity(address: &Address, events: &[Event], total: u32) -> Markup {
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
