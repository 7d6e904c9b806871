//! The parts of pages: pure functions from records to markup, in which all text is escaped.

pub mod axis;
pub mod code;
pub mod diff;
pub mod evidence;
pub mod form;
pub mod frame;
pub mod graph;
pub mod prose;
pub mod release;
pub mod step;

use jiff::Timestamp;
use maud::{Markup, html};
use tenon_display::{amount, cost};
use tenon_ops::{ItemLine, RunLine, TaskView};
pub use tenon_tasks::status;
use tenon_tasks::{Actor, Delivered, Spend, TaskId, TaskState};
use tenon_types::{Fault, text};

use crate::route::Address;

/// What a state means to the user. It gives the colour, and words always go with it.
#[derive(Clone, Copy, PartialEq)]
pub enum Tone {
    Idle,
    Busy,
    Needs,
    Good,
    Bad,
}

impl Tone {
    pub fn class(self) -> &'static str {
        ["idle", "busy", "needs", "good", "bad"][self as usize]
    }

    pub fn of_item(item: &ItemLine) -> Self {
        match item.stage.as_str() {
            "accepted" => Self::Good,
            "working" | "checking" | "in review" | "synthesizing" => Self::Busy,
            stage if stage.starts_with("lanes") => Self::Busy,
            "conflicts" | "fails the checks" | "its Run failed" | "changes requested" => Self::Bad,
            stage if stage.starts_with("awaits") || stage.starts_with("merged") => Self::Needs,
            _ => Self::Idle,
        }
    }

    pub fn of_run(run: &str) -> Self {
        match run {
            "running" => Self::Busy,
            "completed" | "committed" => Self::Good,
            "failed" | "conflicted" => Self::Bad,
            _ => Self::Idle,
        }
    }
}

pub fn badge(tone: Tone, words: &str) -> Markup {
    html! { span.badge.(tone.class()) { (words) } }
}

pub fn task_badges(view: &TaskView) -> Markup {
    let (tone, words) = match &view.task.state {
        TaskState::Draft | TaskState::Active if view.calls_for_user() => (Tone::Needs, "needs you"),
        TaskState::Active => (Tone::Busy, "active"),
        TaskState::Paused { .. } => (if view.calls_for_user() { Tone::Needs } else { Tone::Idle }, "paused"),
        TaskState::Completed { .. } if let Some(watch) = &view.watch => {
            release::watch_standing(watch, &view.task)
        }
        TaskState::Completed { .. } if let Some(workflow) = &view.release => release::standing(workflow),
        TaskState::Completed { delivery, .. } => match delivery {
            Some(Delivered::Delivered { merged: true, .. }) => (Tone::Good, "merged"),
            Some(Delivered::Delivered { .. }) => (Tone::Good, "delivered"),
            Some(Delivered::Failed { .. }) => (Tone::Bad, "not delivered"),
            None => (Tone::Good, "completed"),
        },
        TaskState::Draft => (Tone::Idle, "draft"),
        TaskState::Cancelled => (Tone::Idle, "cancelled"),
        TaskState::Archived { .. } => (Tone::Idle, "archived"),
    };
    html! {
        (badge(tone, words))
        @if view.unverified { span.tag title="It has no checks" { "unverified" } }
    }
}

/// The accepted items, and all that count.
pub fn progress(view: &TaskView) -> (usize, usize) {
    let count = |status: &str| view.items.iter().filter(|item| item.status == status).count();
    (count("accepted"), view.items.len() - count("retired"))
}

pub fn spend(spend: &Spend) -> String {
    let cost =
        spend.usage.cost.map(|it| format!(" · cost {}{}", if spend.unpriced { "≥ " } else { "" }, cost(it)));
    format!("{} tokens{}", amount(spend.tokens), cost.unwrap_or_default())
}

/// An id without its task.
pub fn local(id: impl ToString) -> String {
    let id = id.to_string();
    id.split_once('/').map_or(&*id, |(_, rest)| rest).into()
}

/// A text about a task, with the ids in it as [`local`] gives them.
pub fn within(task: TaskId, words: &str) -> String {
    words.replace(&format!("{task}/"), "")
}

pub fn who(actor: Actor) -> String {
    match actor {
        Actor::User => "You".into(),
        Actor::Tenon => "Tenon".into(),
        Actor::Leader => "Leader".into(),
        _ => local(actor),
    }
}

/// In UTC, until the script has put it in the browser's zone.
pub fn time(at: Timestamp) -> Markup {
    html! { time datetime=(format!("{at:.0}")) { (at.strftime("%b %-d, %H:%M UTC")) } }
}

pub fn span(from: Timestamp, to: Timestamp) -> String {
    tenon_display::duration(to.duration_since(from).try_into().unwrap_or_default())
}

/// How long it took, once it has ended.
pub fn took(run: &RunLine) -> Option<String> {
    Some(span(run.started_at?, run.ended_at?))
}

pub fn empty(heading: &str, advice: &str) -> Markup {
    html! { .empty { strong { (heading) } p { (prose::inline(advice)) } } }
}

pub fn fault(fault: &Fault) -> Markup {
    html! {
        .notice.bad {
            p.lines { (code::clipped(&text::plain(&fault.message))) }
            @if let Some(hint) = &fault.hint { p.muted { (prose::inline(hint)) } }
        }
    }
}

pub fn search(address: &Address, label: &str) -> Markup {
    html! {
        form.search role="search" action={ "./" (address.path) } {
            input type="search" name="q" value=[address.query.get("q")] placeholder=(label) aria-label=(label) maxlength="500";
            kbd { "/" }
        }
    }
}
