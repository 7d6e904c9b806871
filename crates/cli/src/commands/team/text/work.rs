//! Items, Runs, reviews and merges.

use std::collections::BTreeSet;

use jiff::Timestamp;
use tenon_ops::{
    Dispatched, IntegrationView, ItemLine, ItemView, Page, ReviewView, RoleView, RunLine, RunView,
};
use tenon_tasks::{
    CandidateSource, CheckResult, Commits, Conflicts, Integration, IntegrationState, LeftOut, MergePurpose,
    ReviewSubject, RunState,
};
use tenon_types::{CommitId, text};

use super::generic::fields;
use super::{clock, joined, listing, paragraphs, quoted};
use crate::out;

const CELL_BYTES: usize = 60;

/// An id without its task, where that is clear.
pub fn local(id: impl ToString) -> String {
    let id = id.to_string();
    id.split_once('/').map_or(&*id, |(_, rest)| rest).into()
}

pub fn short(commit: &CommitId) -> &str {
    text::head(commit.as_str(), 8)
}

/// An agent that has made no call yet is thinking.
pub fn activity(detail: &str) -> &str {
    if detail.is_empty() { "thinking" } else { detail }
}

pub fn items(page: &Page<ItemLine>) -> String {
    item_table("There are no items.", &page.items)
}

pub fn item_table(none: &str, items: &[ItemLine]) -> String {
    let rows = items.iter().map(|item| {
        let title = text::line(&item.title, CELL_BYTES);
        [item.id.to_string(), item.stage.clone(), item.attempts.to_string(), title]
    });
    listing(none, ["ITEM", "STAGE", "ATTEMPTS", "TITLE"], rows)
}

pub fn changed(view: &ItemView) -> String {
    let facts = fields([("Left out", left_out(&view.left_out)), ("Flaky", flaky(&view.flaky))]);
    format!("{} ({}): {}\n{facts}", view.item.record.id, view.stage, out::one_line(&view.item.record.title))
}

pub fn left_out<'a>(files: impl IntoIterator<Item = &'a LeftOut>) -> String {
    let files: Vec<_> = files.into_iter().collect();
    let mut lines: Vec<_> = files.iter().map(ToString::to_string).collect();
    for command in LeftOut::commands(files) {
        lines.extend(["This gives your submodule a branch with its changes:".into(), command.into()]);
    }
    joined(lines.iter().map(|line| out::one_line(line)), "\n")
}

pub fn flaky(checks: &BTreeSet<String>) -> String {
    joined(
        checks.iter().map(|it| format!("{}  (failed, then passed on the same files)", out::one_line(it))),
        "\n",
    )
}

pub fn dispatched(dispatched: &Dispatched) -> String {
    match dispatched.runs.as_slice() {
        [] => format!("{} is {}, and no Run has started yet\n", dispatched.id, dispatched.status),
        runs => format!("Dispatched {} for {}\n", joined(runs, ", "), dispatched.id),
    }
}

pub fn item(view: &ItemView) -> String {
    let item = &view.item.record;
    let facts = fields([
        ("Objective", item.objective.clone()),
        ("Accepted if", joined(&item.accept, "\n")),
        ("After", joined(&item.after, ", ")),
        ("Writes to", joined(&item.projects, ", ")),
        ("Conflicts", conflicts(&item.conflicts)),
        ("Workspace", view.workspace.join("\n")),
        ("Context ref", view.item.context_ref.clone().unwrap_or_default()),
    ]);
    let candidates = view.candidates.iter().map(|candidate| {
        let candidate = &candidate.record;
        let source = match candidate.source {
            CandidateSource::Direct => "direct".into(),
            CandidateSource::Run { run } => local(run),
        };
        let summary = text::line(&candidate.summary, CELL_BYTES);
        [candidate.id.to_string(), source, commits(&candidate.commits), summary]
    });
    let merges = view.integrations.iter().map(|merge| {
        let obstacle = text::line(&obstacle(merge), CELL_BYTES);
        [merge.id.to_string(), out::status(&merge.state), local(purpose(merge)), obstacle]
    });
    paragraphs([
        changed(view),
        facts,
        run_table("", &view.runs),
        listing("", ["CANDIDATE", "FROM", "COMMIT", "SUMMARY"], candidates),
        listing("", ["MERGE", "STATUS", "OF", ""], merges),
    ])
}

pub fn runs(page: &Page<RunLine>) -> String {
    run_table("There are no Runs.", &page.items)
}

pub fn run_table(none: &str, runs: &[RunLine]) -> String {
    let rows = runs.iter().map(|run| {
        let seat = local(run.duty.seat().actor());
        let detail = run.detail.as_deref().map_or("", activity);
        let time = time(run.started_at, run.ended_at);
        [run.id.to_string(), run.status.clone(), seat, time, text::line(detail, CELL_BYTES)]
    });
    listing(none, ["RUN", "STATUS", "FOR", "TIME", ""], rows)
}

pub fn run(view: &RunView) -> String {
    let run = &view.run.record;
    let title = view.frozen.as_ref().map(|assignment| format!(": {}", out::one_line(&assignment.title)));
    let trouble = match &run.state {
        RunState::Failed { failure, .. } => ("Failure", failure.to_string()),
        RunState::Parked { until } => ("Parked until", format!("{until:.0}")),
        _ => ("", String::new()),
    };
    let facts = fields([
        trouble,
        ("Agent", format!("{}, on {}", run.agent.role, run.agent.label())),
        ("Time", time(run.started_at, run.ended_at)),
        ("Usage", out::usage(&run.usage)),
        ("Synthesis of", joined(run.part.sources(), ", ")),
        ("Changes", joined(run.made.iter().map(changes), "")),
        ("Checks", verdicts(&view.checks)),
        ("Candidate", joined(view.candidate, "")),
        ("Workspace", view.workspace.join("\n")),
        ("Context ref", view.run.context_ref.clone().unwrap_or_default()),
    ]);
    let status = out::status(&run.state);
    let seat = run.duty.seat().actor();
    let headline = format!("{} ({status}) for {seat}{}", run.id, title.unwrap_or_default());
    paragraphs([headline, facts, logs(&view.checks), quoted("Report", &run.reports().unwrap_or_default())])
}

pub fn review(ReviewView { review, findings, part, .. }: &ReviewView) -> String {
    let subject = match review.subject {
        ReviewSubject::Candidate { candidate } => candidate.to_string(),
        ReviewSubject::Heads => "the whole task".into(),
    };
    let facts = fields([
        ("Verdict", review.verdict.as_ref().map_or("none".into(), out::name)),
        ("Overridden", review.overridden.clone().unwrap_or_default()),
        ("Commit", commits(&review.commits)),
        ("Run", review.run.to_string()),
        ("Lane", if part.is_lane() { "its verdict is advice for a synthesis".into() } else { String::new() }),
        ("Synthesis of", joined(part.sources(), ", ")),
    ]);
    let headline = format!("{} ({}) of {subject}", review.id, out::name(&review.status));
    paragraphs([headline, facts, quoted("Findings", findings.as_deref().unwrap_or_default())])
}

pub fn integration(IntegrationView { integration: merge, results, workspace }: &IntegrationView) -> String {
    let headline = format!(
        "{} ({}) of {}, for {}",
        merge.id,
        out::status(&merge.state),
        purpose(merge),
        merge.subject()
    );
    let logs = logs(results);
    let facts = fields([
        ("Onto", commits(&merge.expected)),
        ("Stopped by", if logs.is_empty() { obstacle(merge) } else { String::new() }),
        ("Checks", verdicts(results)),
        ("Workspace", workspace.join("\n")),
    ]);
    paragraphs([headline, facts, logs])
}

pub fn roles(page: &Page<RoleView>) -> String {
    let rows = page.items.iter().map(|role| {
        let agent = role.agent.as_ref().map(|agent| {
            let model = if agent.model.is_empty() { "its own choice of model" } else { &agent.model };
            format!("{}, on {model}{}", agent.name, if agent.may_write { "" } else { ", read-only" })
        });
        [role.id.clone(), role.sessions.len().to_string(), agent.unwrap_or_else(|| joined(&role.error, ""))]
    });
    listing("There are no roles.", ["ROLE", "SESSIONS", "AGENT"], rows)
}

pub fn changes(made: &tenon_tasks::LaneChanges) -> String {
    format!("{} +{} -{}", out::count(made.files, "file"), made.added, made.removed)
}

fn verdicts(results: &[CheckResult]) -> String {
    joined(results.iter().map(|it| format!("{:<6}  {}", it.outcome(), it.command)), "\n")
}

/// Only a check that failed has one.
fn logs(results: &[CheckResult]) -> String {
    paragraphs(results.iter().map(|it| quoted(&format!("$ {}", out::one_line(&it.command)), &it.log)))
}

fn purpose(merge: &Integration) -> String {
    match merge.purpose {
        MergePurpose::Merge { candidate } => candidate.to_string(),
        MergePurpose::Revert => "a revert".into(),
        MergePurpose::Sync => "a sync".into(),
    }
}

fn obstacle(merge: &Integration) -> String {
    match &merge.state {
        IntegrationState::Conflicted { paths } => format!("conflicts in {}", conflicts(paths)),
        IntegrationState::Failed { error, .. } => error.message.clone(),
        _ => String::new(),
    }
}

fn conflicts(conflicts: &Conflicts) -> String {
    joined(conflicts.values().flatten(), ", ")
}

fn commits(commits: &Commits) -> String {
    let whose = |name| if commits.len() > 1 { format!("{name} ") } else { String::new() };
    joined(commits.iter().map(|(name, commit)| whose(name) + short(commit)), ", ")
}

pub fn time(start: Option<Timestamp>, end: Option<Timestamp>) -> String {
    start.map(|start| clock(end.unwrap_or_else(Timestamp::now).duration_since(start))).unwrap_or_default()
}
