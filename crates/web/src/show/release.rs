//! A release workflow with its steps, and a watch. Only the command line issues grants, so only it sets one going.

use maud::{Markup, html};
use tenon_ops::{PrUnwatch, TaskView};
use tenon_tasks::{StepState, Task, Watch, WatchState, Workflow, WorkflowState};

use super::form::Form;
use super::prose::{inline, prose};
use super::{Tone, badge, fault};

pub fn standing(workflow: &Workflow) -> (Tone, &'static str) {
    match workflow.state {
        WorkflowState::Ready => (Tone::Idle, "release planned"),
        WorkflowState::Running => (Tone::Busy, "releasing"),
        WorkflowState::Stopped { .. } => (Tone::Needs, "release stopped"),
        WorkflowState::Completed if workflow.pull_request.is_some() && workflow.merged.is_none() => {
            (Tone::Good, "pull request")
        }
        WorkflowState::Completed => (Tone::Good, "released"),
    }
}

pub fn watch_standing(watch: &Watch, task: &Task) -> (Tone, &'static str) {
    let (tone, words) = match watch.state {
        WatchState::Watching => (Tone::Busy, "watching"),
        WatchState::Merged => (Tone::Good, "merged"),
        WatchState::Stopped { .. } => (Tone::Idle, "watch stopped"),
    };
    (if watch.calls_for_user(task) { Tone::Needs } else { tone }, words)
}

pub fn watch_card(watch: &Watch, view: &TaskView) -> Markup {
    let (tone, words) = watch_standing(watch, &view.task);
    html! {
        article #watch.card {
            header { h2 { "Pull request" } (badge(tone, words)) span.muted.end { (watch.grant) } }
            (prose(&format!("<{}>", watch.pull_request.url)))
            p { "It is " (watch.standing(&view.task)) }
            @if watch.state == WatchState::Watching {
                (Form::of::<PrUnwatch>("task", view.task.id).button("Stop watching"))
            } @else {
                p.muted { (inline(&view.outlook.next)) }
            }
        }
    }
}

pub fn card(workflow: &Workflow) -> Markup {
    let (tone, words) = standing(workflow);
    html! {
        article #release.card {
            header { h2 { "Release" } (badge(tone, words)) span.muted.end { (workflow.plan.repository.url) } }
            @if let Some(pull) = &workflow.pull_request { (prose(&format!("Pull request: <{}>", pull.url))) }
            @for stage in &workflow.steps {
                @let (tone, state) = match stage.state {
                    StepState::Pending => (Tone::Idle, "pending"),
                    StepState::Begun { .. } => (tone, "begun"),
                    StepState::Done { .. } => (Tone::Good, "done"),
                };
                p.dot.(tone.class()) { (workflow.describe(&stage.step)) span.muted { " · " (state) } }
            }
            @if let WorkflowState::Stopped { error } = &workflow.state {
                (fault(error))
                p.muted { "To resume: " code { "tenon task workflow resume " (workflow.id) } }
            }
        }
    }
}
