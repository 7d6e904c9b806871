//! All tasks, with those that need the user first.

use std::sync::Arc;

use maud::{Markup, html};
use tenon_ops::{ProjectList, TaskLine, TaskList, TaskShow, TaskView};
use tenon_tasks::TaskState;

use super::{talk, top};
use crate::Result;
use crate::app::App;
use crate::route::Address;
use crate::show;
use crate::show::frame::HtmlPage;

const PAGE: u8 = 30;
const STATUSES: [&str; 6] = ["active", "paused", "completed", "draft", "cancelled", "archived"];

pub async fn page(app: &App, address: &Address) -> Result<HtmlPage> {
    let field = |name| address.query.get(name).map(String::from);
    let list = |status, limit, cursor| {
        let project = address.query.parsed("project");
        let tag = field("tag");
        app.ask(TaskList { status, project, tag, limit: Some(limit), cursor })
    };
    let (listed, active, paused, projects) = tokio::try_join!(
        list(field("status"), PAGE, field("cursor")),
        list(Some("active".into()), 100, None),
        list(Some("paused".into()), 100, None),
        app.ask(ProjectList {}),
    )?;
    let mut open = Vec::new();
    for line in active.items.iter().chain(&paused.items) {
        open.push(view(app, line).await?);
    }
    let mut rows = Vec::new();
    for line in &listed.items {
        rows.push(match open.iter().find(|view| view.task.id == line.id) {
            Some(known) => Arc::clone(known),
            None => view(app, line).await?,
        });
    }
    open.extend(rows.iter().filter(|view| view.task.is_over()).cloned());
    open.retain(|view| view.calls_for_user());
    open.sort_by_key(|view| (view.questions.is_empty(), view.task.id));

    let is_filtered = ["status", "project", "tag", "cursor"].iter().any(|name| field(name).is_some());
    let choice = |name: &str, value: &str, label: &str| {
        let is_chosen = address.query.get(name).unwrap_or_default() == value;
        html! { a href=(address.with(&[(name, value), ("cursor", "")])) aria-current=[is_chosen.then_some("true")] { (label) } }
    };
    let body = html! {
        h1 { "Tasks" }
        @if !open.is_empty() {
            section #needs { h2 { "Needs you" span.count { (open.len()) } } @for view in &open { (need(view)) } }
        }
        @if rows.is_empty() && !is_filtered {
            .empty.first {
                strong { "No tasks yet" }
                p { "Give a team of agents a goal, and get a checked branch back." }
                a.button.primary href="new" { "Start a task" }
                p { "Or, in a repository: " code { "tenon task start \"…\"" } " · " a href="./?status=archived" { "Archived tasks" } }
            }
        } @else {
            section #list {
                .toolbar {
                    nav.chips aria-label="Status" { (choice("status", "", "All")) @for it in STATUSES { (choice("status", it, it)) } }
                    @if projects.items.len() > 1 {
                        nav.chips.verbatim aria-label="Project" {
                            (choice("project", "", "All projects"))
                            @for it in &projects.items { (choice("project", it.name.as_str(), it.name.as_str())) }
                        }
                    }
                    @if let Some(tag) = field("tag") { a.tag href=(address.with(&[("tag", ""), ("cursor", "")])) { "#" (tag) " ×" } }
                }
                @if rows.is_empty() {
                    (show::empty("No task matches", "Choose another status or project."))
                } @else {
                    ul.rows { @for view in &rows { (row(address, view)) } }
                }
                @if let Some(cursor) = &listed.next_cursor {
                    p.more { a.button href=(address.with(&[("cursor", cursor)])) { "Older tasks" } }
                }
            }
        }
    };
    Ok(HtmlPage::new(if open.is_empty() { "Tasks".into() } else { format!("({}) Tasks", open.len()) }, body))
}

async fn view(app: &App, line: &TaskLine) -> Result<Arc<TaskView>> {
    let ask = async { app.ask(TaskShow { task: line.id }).await.map(Arc::new) };
    match line.state {
        TaskState::Draft | TaskState::Active | TaskState::Paused { .. } => ask.await,
        _ => app.caches.ended.get_or((line.id, line.updated_at), ask).await,
    }
}

fn need(view: &TaskView) -> Markup {
    let id = view.task.id;
    html! {
        article.card.needs id={ "needs-" (id) } {
            header {
                h3 { a data-row href=(id) { (view.task.plan.title) } }
                span.muted { (id) }
                @if view.questions.is_empty() { p.grow { (top::waiting(view)) } a.button href=(top::place_to_act(view)) { "Open" } }
            }
            @for question in &view.questions { (talk::question(question)) }
        }
    }
}

fn row(address: &Address, view: &TaskView) -> Markup {
    let task = &view.task;
    let (accepted, all) = show::progress(view);
    html! {
        li.task id=(task.id) {
            .what {
                a.name data-row href=(task.id) { (task.plan.title) }
                p.meta {
                    span { (task.id) }
                    @for project in &task.plan.projects { span { (project.name) } }
                    @for tag in task.plan.tags.iter().take(5) { a href=(address.with(&[("tag", tag), ("cursor", "")])) { "#" (tag) } }
                    (show::time(task.updated_at))
                }
            }
            .badges { (show::task_badges(view)) }
            .progress {
                @if all > 0 { progress max=(all) value=(accepted) aria-label="Items accepted" {} span { (accepted) "/" (all) } }
            }
            .spend { (show::spend(&view.spend)) }
        }
    }
}
