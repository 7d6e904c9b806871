//! Grants and workflows.

use tenon_ops::{GrantView, Page, ReleaseTarget};
use tenon_tasks::{Repository, Step, StepKind, StepState, WATCH_PUSHES, Workflow, WorkflowState};

use super::generic::fields;
use super::work::short;
use super::{joined, listing, paragraphs, quoted};
use crate::out;

fn repository(Repository { remote, url, forge }: &Repository) -> String {
    format!("{remote}, {url}{}", forge.as_ref().map(|forge| format!(" ({forge})")).unwrap_or_default())
}

pub fn grant(GrantView { status, used, grant }: &GrantView) -> String {
    let terms = &grant.terms;
    let allowed = &grant.terms.allowed;
    let when = |kinds: &[StepKind], values: String| {
        if kinds.iter().any(|kind| terms.actions.contains(kind)) { values } else { String::new() }
    };
    let facts = fields([
        ("Repository", repository(&terms.repository)),
        ("Commit", terms.commit.as_ref().map_or("whichever the task is completed with", short).into()),
        ("Branch", when(&[StepKind::Push, StepKind::Pr, StepKind::Merge], joined(&allowed.branch, ", "))),
        ("Base", when(&[StepKind::Pr, StepKind::Merge], joined(&allowed.base, ", "))),
        ("Method", when(&[StepKind::Merge], joined(&allowed.method, ", "))),
        ("Tag", when(&[StepKind::Tag], joined(&allowed.tag, ", "))),
        ("Command", when(&[StepKind::Command], joined(&allowed.command, "\n"))),
        ("Probe", when(&[StepKind::Command], joined(&allowed.probe, "\n"))),
        ("Used", format!("{used} of {}", terms.uses)),
        ("Expires", format!("{:.0}", terms.expires_at)),
    ]);
    format!("{} ({}): {}\n{facts}", grant.id, out::name(status), joined(&terms.actions, ", "))
}

pub fn grants(page: &Page<GrantView>) -> String {
    if page.items.is_empty() {
        "There are no grants.\n".into()
    } else {
        paragraphs(page.items.iter().map(grant))
    }
}

pub fn target(target: &ReleaseTarget) -> String {
    plan(target, false, None)
}

/// A watch's life, as the user has given it, in a sentence.
pub fn lasting(life: &str) -> String {
    let is_time = life.trim().parse::<jiff::Timestamp>().is_ok();
    format!("{} {}", if is_time { "until" } else { "for" }, out::one_line(life))
}

fn watch_terms(ReleaseTarget { branch, base, repository, .. }: &ReleaseTarget, life: &str) -> String {
    let remote = &repository.remote;
    let facts = fields([
        ("Watch", format!("{}, or until it is merged or closed", lasting(life))),
        ("Wakes", "the Leader, within the task's budget, for a red check, a conflict,\nor a comment of somebody with write access".into()),
        ("Pushes", format!("each later completion of the task to {branch}, up to {WATCH_PUSHES} times,\nand adds its summary to the pull request's text")),
        ("Fetches", format!("{remote}/{branch} and {remote}/{base}, which becomes the task's base")),
        ("Never", "forces a push, pushes elsewhere, comments or merges".into()),
    ]);
    format!("Then, without asking again:\n{facts}")
}

/// With `watch_for`, it is to be watched for that long.
pub fn plan(target: &ReleaseTarget, is_draft: bool, watch_for: Option<&str>) -> String {
    let kind = if is_draft { "a draft " } else { "" };
    let title = out::one_line(&target.title);
    let (pull, body) = match &target.open {
        Some(open) => (
            format!("{}, which is open; what people wrote in it stays", open.url),
            quoted("Its description will cover", &target.body),
        ),
        None => {
            (format!("{kind}into {}, as \"{title}\"", target.base), quoted("Its description", &target.body))
        }
    };
    let earlier = "It also holds commits of yours from before the task that are not known to be there.";
    let facts = fields([
        ("Push", format!("{} as the branch {}", short(&target.commit), target.branch)),
        ("To", repository(&target.repository)),
        ("Note", if target.has_earlier_commits { earlier.into() } else { String::new() }),
        ("Pull request", pull),
    ]);
    paragraphs([facts, body, watch_for.map(|life| watch_terms(target, life)).unwrap_or_default()])
}

pub fn workflows(page: &Page<Workflow>) -> String {
    let rows = page.items.iter().map(|it| {
        let steps = joined(it.steps.iter().map(|stage| stage.step.kind()), " ");
        [it.id.to_string(), out::status(&it.state), short(&it.plan.commit).into(), steps]
    });
    listing("There are no workflows.", ["WORKFLOW", "STATUS", "COMMIT", "STEPS"], rows)
}

pub fn workflow(workflow: &Workflow) -> String {
    let id = workflow.id;
    let plan = &workflow.plan;
    let rows = workflow.steps.iter().zip(1..).map(|(stage, number)| {
        let note = match (&stage.state, &stage.step) {
            (StepState::Done { note, .. }, _) => note.clone(),
            (_, Step::Command { probe, .. }) => format!("probe: {probe}"),
            _ => String::new(),
        };
        [format!("{number}"), out::status(&stage.state), workflow.describe(&stage.step), note]
    });
    let resume = format!("To resume: `tenon task workflow resume {id}`.");
    let (cause, next) = match &workflow.state {
        WorkflowState::Ready => (String::new(), format!("Start it with `tenon task workflow run {id}`.")),
        WorkflowState::Running => {
            (String::new(), format!("Wait with `tenon task workflow status {id} --wait`."))
        }
        WorkflowState::Stopped { error } => (
            quoted(&format!("Stopped by {}", error.code.as_str()), &error.message),
            match &error.hint {
                Some(hint) if hint.contains("`tenon task workflow resume") => hint.clone(),
                Some(hint) => format!("{hint}\n      {resume}"),
                None => resume,
            },
        ),
        WorkflowState::Completed => Default::default(),
    };
    let facts = fields([
        ("Commit", short(&plan.commit).into()),
        ("Repository", repository(&plan.repository)),
        ("Grant", workflow.grant.to_string()),
    ]);
    let next = if next.is_empty() { next } else { format!("Next: {next}") };
    let headline = format!("{id} ({})\n{facts}", out::status(&workflow.state));
    paragraphs([headline, listing("", ["#", "STATUS", "STEP", ""], rows), cause, next])
}
