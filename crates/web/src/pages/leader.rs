//! The Leader's live transcript.

use maud::html;
use tenon_ops::{TaskShow, TaskUsage};
use tenon_tasks::{Actor, Lead, Seat, TaskId};
use tenon_types::SessionId;

use super::top;
use crate::Result;
use crate::app::App;
use crate::route::Address;
use crate::show::frame::HtmlPage;
use crate::show::{self, form, local};

pub async fn page(app: &App, address: &Address, task: TaskId) -> Result<HtmlPage> {
    let (view, usage) = tokio::try_join!(app.ask(TaskShow { task }), app.ask(TaskUsage { task }))?;
    let sessions = usage.sessions.iter().filter(|it| it.seat == Seat::Leader);
    let mut earlier: Vec<_> = sessions.filter_map(|it| Some((it.id, it.native_id.as_ref()?))).collect();
    let steps = match earlier.pop() {
        Some((_, latest)) => super::steps::page(app, address, &SessionId::new(latest), String::new()).await?,
        None => show::empty("No transcript", "No Leader has had a turn."),
    };
    let body = html! {
        (top::heading(address, &view))
        .reading {
            @if !earlier.is_empty() {
                p.meta { "Its earlier sessions:" @for (id, session) in earlier { a href={ "sessions/" (session) } { (local(id)) } } }
            }
            (steps)
            (top::questions(&view))
            @if view.task.plan.lead == Lead::Agent && !view.task.is_over() {
                #composer.card { (form::message(task, &[(Actor::Leader, view.leader.is_some())])) }
            }
        }
    };
    Ok(HtmlPage::new(top::title(&view), body))
}
