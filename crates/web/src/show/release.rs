//! A release workflow and its steps. Only the command line issues grants, so only it sets one going.

use maud::{Markup, html};
use tenon_tasks::{StepState, Workflow, WorkflowState};

use super::prose::prose;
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
