//! The task's whole change, and what the pages of its items share with it.

use maud::{Markup, html};
use tenon_ops::*;
use tenon_tasks::{Delivered, Lead, TaskId, TaskState};

use super::top;
use crate::Result;
use crate::app::App;
use crate::route::{Address, Route};
use crate::show::form::{self, Form};
use crate::show::frame::HtmlPage;
use crate::show::prose::prose;
use crate::show::{self, Tone, diff, evidence, local, release};

pub async fn page(app: &App, address: &Address, task: TaskId) -> Result<HtmlPage> {
    let (view, checks, reviews) = tokio::try_join!(
        app.ask(TaskShow { task }),
        app.ask(TaskChecks { task }),
        app.ask(ReviewList { task, item: None }),
    )?;
    let compared = format!("{task} {:?}", view.task.heads());
    let changes = changes(app, address, compared, TaskDiff { task, candidate: None, run: None }).await?;
    let results = checks.items.last().map_or(&[][..], |checks| &checks.results);
    let content = html! {
        (outcome(&view, evidence::stands_in_the_way(&reviews.items)))
        @if let Some(watch) = &view.watch { (release::watch_card(watch, &view)) }
        @if let Some(workflow) = &view.release { (release::card(workflow)) }
        section #checks {
            h2 { "Checks" }
            (evidence::checks(results))
            @if results.is_empty() {
                p.muted { @if view.unverified { "It has none, so the result is unverified." } @else { "They have not run on the task's latest commit yet." } }
            }
        }
        (evidence::reviews(&reviews.items))
        (changes)
    };
    Ok(frame(address, &view, content))
}

/// The page of a diff that the address asks for. `compared` stands for its commits.
pub async fn changes(app: &App, address: &Address, compared: String, query: TaskDiff) -> Result<Markup> {
    let key = format!("{compared} {}", address.with(&[]));
    let address = address.clone();
    let render = async {
        let patch =
            app.caches.patches.get_or(compared, async { Ok(app.ask(query).await?.text.into()) }).await?;
        app.off_thread(move |syntaxes| diff::paged(syntaxes, &patch, &address)).await
    };
    let shown = match app.caches.diffs.get_or(key, render).await {
        Err(fault) if fault.code != CONTROLLER_STOPPED => show::fault(&fault),
        shown => shown?,
    };
    Ok(html! { section #changes { h2 { "Changes" } (shown) } })
}

pub fn frame(address: &Address, view: &TaskView, content: Markup) -> HtmlPage {
    let id = view.task.id;
    let current = |route| (address.route == route).then_some("page");
    let body = html! {
        (top::heading(address, view))
        .split {
            nav.parts aria-label="Items" {
                a data-row href={ (id) "/delivery" } aria-current=[current(Route::Delivery(id))] { b { "The whole change" } small { (id) } }
                @for item in &view.items {
                    a data-row id=(local(item.id)) href=(item.id) aria-current=[current(Route::Item(item.id))] {
                        b { (item.title) }
                        small.dot.(Tone::of_item(item).class()) { (local(item.id)) " · " (show::within(id, &item.stage)) }
                    }
                }
            }
            .wide { (content) }
        }
    };
    HtmlPage::new(top::title(view), body)
}

fn outcome(view: &TaskView, is_opposed: bool) -> Markup {
    let id = view.task.id;
    let (accepted, all) = show::progress(view);
    let deliver = || Form::of::<TaskDeliver>("task", id);
    let merge = deliver()
        .with("merge", "on")
        .confirmed("Merge it into the current branch of your checkout? It takes in its base's new commits and must pass the checks first. Your hooks will run.");
    html! {
        article #outcome.card {
            @match &view.task.state {
                TaskState::Completed { summary, delivery, .. } => {
                    header {
                        @match delivery {
                            Some(Delivered::Delivered { branch, merged: true }) => h2 { "Merged from " code { (branch) } @if let Some(targets) = view.task.merged_into() { " into " (targets) } },
                            Some(Delivered::Delivered { branch, .. }) => h2 { "Delivered as " code { (branch) } },
                            None if view.task.is_answered() => h2 { "Nothing was changed" },
                            _ => h2 { "Ready to deliver" },
                        }
                    }
                    (prose(summary))
                    @match delivery {
                        Some(Delivered::Delivered { merged: true, .. }) => {},
                        Some(Delivered::Delivered { .. }) if view.release.is_some() || view.watch.is_some() => {},
                        Some(Delivered::Delivered { .. }) => {
                            (merge.primary("Merge into my checkout"))
                            p.muted { "Or, for a pull request: " code { "tenon task deliver " (id) " --pr" } }
                        },
                        None if view.task.is_answered() => {},
                        failed => {
                            @if let Some(Delivered::Failed { error }) = failed { (show::fault(error)) }
                            (deliver().around(html! {
                                .actions {
                                    input.mono name="branch" aria-label="Branch" placeholder={ "tenon/" (id) };
                                    button.primary { "Deliver as a branch" }
                                }
                            }))
                        },
                    }
                },
                TaskState::Archived { summary, .. } => { header { h2 { "Archived" } } @if let Some(summary) = summary { (prose(summary)) } },
                TaskState::Cancelled => { header { h2 { "Cancelled" } } p.muted { "What was merged until then is below." } },
                _ => {
                    header { h2 { "Not completed yet" } }
                    p.muted {
                        @if all > 0 { (accepted) " of " (tenon_display::count(all, "item")) " accepted. " }
                        "Below is what the task's branch has so far."
                    }
                    @for item in view.items.iter().filter(|item| Tone::of_item(item) == Tone::Needs).take(10) {
                        p.actions { a href=(item.id) { (item.title) } (show::badge(Tone::Needs, &item.stage)) }
                    }
                    @if view.task.state == TaskState::Active && accepted == all && (view.task.plan.lead == Lead::Manual || view.outlook.needs_user) {
                        (Form::of::<TaskComplete>("task", id).around(html! {
                            .actions { input.grow name="summary" aria-label="Summary" placeholder="A summary, if you like"; button.primary { "Complete" } }
                            @if is_opposed { (form::overriding()) }
                        }))
                    }
                },
            }
            @for reason in &view.task.overrides { p.notice.needs { "A review was overridden. " (reason) } }
        }
    }
}
