//! The form that starts a task.

use maud::html;
use tenon_ops::{ProjectList, ProjectSuggest, TaskStart};
use tenon_tasks::Recipe;

use crate::app::App;
use crate::route::{Address, link};
use crate::show::form::Form;
use crate::show::frame::HtmlPage;
use crate::{Result, show};

pub async fn page(app: &App, address: &Address) -> Result<HtmlPage> {
    let projects = app.ask(ProjectList {}).await?.items;
    let given = address.query.get("path").map(str::trim);
    let mut found = app.ask(ProjectSuggest { path: given.unwrap_or(".").into() }).await;
    if let (Err(_), None, Some(first)) = (&found, given, projects.first()) {
        found = app.ask(ProjectSuggest { path: first.path.clone() }).await;
    }
    let chosen = found.as_ref().ok().map(|found| &found.path);
    let body = html! {
        .narrow {
            h1 { "New task" }
            form.card action="new" {
                label for="path" { "Repository" }
                .actions {
                    input #path.grow name="path" required placeholder="The path of a Git repository"
                        value=[chosen.map(|path| path.to_string_lossy()).or(given.map(Into::into))];
                    button { "Choose" }
                }
                @if projects.len() > 1 {
                    nav.chips.verbatim aria-label="Projects" {
                        @for it in &projects {
                            a href=(link("new", &[("path", &it.path.to_string_lossy())])) aria-current=[(chosen == Some(&it.path)).then_some("true")] { (it.name) }
                        }
                    }
                }
                @if let (Err(fault), Some(_)) = (&found, given) { (show::fault(fault)) }
            }
            @if let Ok(found) = &found {
                @let known = found.project.as_ref().map(|project| &project.recipe).filter(|it| !it.checks.is_empty());
                @let Recipe { checks, setup, .. } = known.unwrap_or(&found.proposed);
                .card {
                    (Form::of::<TaskStart>("path", found.path.display()).around(html! {
                        label { "Goal" textarea name="goal" rows="5" required autofocus placeholder="Add CSV export, with tests" {} }
                        label {
                            "Checks"
                            small { "One command a line. They must pass on every merge; without any, the result is unverified." }
                            textarea.mono name="check" rows="2" spellcheck="false" { (checks.join("\n")) }
                        }
                        label {
                            "Setup command"
                            small { "Makes each workspace ready. It runs in the sandbox, with the network." }
                            input.mono name="setup" spellcheck="false" value=[setup];
                        }
                        details.aside {
                            summary { "Model, review, budget and grants" }
                            .pairs {
                                label { "Model" input name="model" placeholder="Your default"; }
                                label {
                                    "Review"
                                    select name="review" {
                                        option value="final" { "The whole, at the end" }
                                        option value="always" { "Each Candidate" }
                                        option value="leader" { "On request" }
                                    }
                                }
                                label { "Most tokens" input name="max_tokens" type="number" min="1" placeholder=(tenon_tasks::Budget::default().max_tokens); }
                                label { "Most cost" input name="max_cost" type="number" min="0" step="any" placeholder="No limit"; }
                            }
                            label.check { input type="checkbox" name="include_dirty"; "Start with my uncommitted changes" }
                            label.check { input type="checkbox" name="allow_network"; "Let commands use the network" }
                        }
                        .actions {
                            button.primary { "Start the task" }
                            span.muted.grow { "It starts from " code { "HEAD" } " of " code { (found.path.display()) } ". Your files are not touched." }
                        }
                    }))
                }
            }
        }
    };
    Ok(HtmlPage::new("New task", body))
}
