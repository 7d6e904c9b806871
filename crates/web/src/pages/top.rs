//! The top of a task's pages: its name, what can be done with it, and what it waits for.

use maud::{Markup, html};
use tenon_ops::*;
use tenon_tasks::{Lead, Pause, Spend, TaskState};
use tenon_types::text;

use super::talk;
use crate::route::{Address, Route};
use crate::show::form::Form;
use crate::show::prose::{inline, prose};
use crate::show::{self, Tone, local};

pub fn questions(view: &TaskView) -> Markup {
    html! {
        @for question in &view.questions {
            article.card.needs id={ "asks-" (local(question.id)) } { h2.eyebrow { "The Leader asks" } (talk::question(question)) }
        }
    }
}

pub fn title(view: &TaskView) -> String {
    format!("{}{}", if view.calls_for_user() { "● " } else { "" }, view.task.plan.title)
}

/// The page on which the user can do what it waits for.
pub fn place_to_act(view: &TaskView) -> String {
    let is_awaited = |id: String| view.outlook.waiting_for.split([' ', ',']).any(|word| word == id);
    let awaited = view.items.iter().find(|item| is_awaited(item.id.to_string()));
    match awaited.filter(|_| view.task.state == TaskState::Active) {
        Some(item) => item.id.to_string(),
        None if view.task.is_over() => format!("{}/delivery", view.task.id),
        None => view.task.id.to_string(),
    }
}

pub fn heading(address: &Address, view: &TaskView) -> Markup {
    let task = &view.task;
    let id = view.task.id;
    let is_overview = address.route == Route::Task(id);
    let is_leader = address.route == Route::Leader(id);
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
                    TaskState::Paused { pause: Pause::Budget | Pause::Attempts { .. } } => (Form::of::<TaskResume>("task", id).button("Resume")),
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
            @if task.plan.lead == Lead::Agent { a href={ (id) "/leader" } aria-current=[is_leader.then_some("page")] { "Leader" } }
            a href={ (id) "/delivery" } aria-current=[(!is_overview && !is_leader).then_some("page")] {
                "Delivery" @if undecided > 0 { span.count title="Items that await a decision" { (undecided) } }
            }
        }
    }
}

/// What it waits for, unless that is an answer, with the way on.
pub fn standing(view: &TaskView) -> Markup {
    let id = view.task.id;
    let budget = view.task.plan.budget;
    let Spend { tokens, usage, .. } = view.spend;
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
                        label.to { "Tokens" input name="max_tokens" type="number" min="1" value=(if tokens < budget.max_tokens { budget.max_tokens } else { tokens.saturating_mul(2) }); }
                        @if let Some(most) = budget.max_cost {
                            label.to { "Cost" input name="max_cost" type="number" min="0" step="any" value=(usage.cost.filter(|&cost| cost >= most).map_or(most, |cost| (cost * 200.0).ceil() / 100.0)); }
                        }
                    })),
                    Pause::Attempts { .. } => (raise(html! {
                        label.to { "Attempts" input name="max_attempts" type="number" min="1" value=(budget.max_attempts.saturating_add(1)); }
                    })),
                    Pause::Stalled => p.muted { "Read its transcript, then give it a lead in a message below." },
                    Pause::User | Pause::Failure { .. } => {},
                }
            },
            _ if let Some(proposal) = &view.proposal => #plan.card.needs {
                header { h2.eyebrow { "The Leader's plan" } }
                (prose(proposal))
                p.muted { "Activate the task to approve it, or say in a message what to change." }
            },
            _ if view.task.is_over() || !view.questions.is_empty() || !view.outlook.needs_user => {},
            _ => #waiting.notice.needs {
                .actions {
                    p.grow { (waiting(view)) }
                    @if place_to_act(view) != id.to_string() { a.button href=(place_to_act(view)) { "Open it" } }
                }
                @if place_to_act(view) == id.to_string() { p.muted { (inline(&view.outlook.next)) } }
            },
        }
        @if view.base_passes == Some(false) && !view.task.is_over() { p #red.notice { "The checks already failed on the commit that it started from." } }
        @if view.task.plan.projects.iter().any(|it| it.left_dirty) && !view.task.is_over() {
            p #dirty.notice { "Your checkout had uncommitted changes, which this task does not have." }
        }
        @for file in view.task.plan.projects.iter().flat_map(|it| &it.left_out) {
            p.notice { "Not committed: " (file) }
        }
        @for command in tenon_tasks::LeftOut::commands(view.task.plan.projects.iter().flat_map(|it| &it.left_out)) {
            p.notice { "This gives your submodule a branch with its changes: " code { (command) } }
        }
        @for check in &view.flaky {
            p.notice { code { (check) } " is flaky: it failed, then passed on the same files." }
        }
    }
}

/// What it waits for, said to the user.
pub fn waiting(view: &TaskView) -> Markup {
    let cause = show::within(view.task.id, &view.outlook.waiting_for);
    match (cause.strip_prefix("the user"), &view.task.state) {
        (Some(rest), TaskState::Paused { .. }) => match rest.strip_prefix(": ") {
            Some(why) => html! { "Paused: " (inline(&text::line(why, 1000))) },
            None => html! { "You paused it." },
        },
        (Some(rest), _) => html! { "Waiting for your" (rest.trim_start_matches("'s")) },
        (None, _) => html! { "Waiting for " (inline(&text::line(&cause, 1000))) },
    }
}
