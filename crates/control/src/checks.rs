//! Running the projects' checks, in the integration workspace, whose build caches stay warm. The caller has
//! entered the merge queue.

use tenon_tasks::{CheckResult, ChecksId, Commits, TaskPlan, WorkspaceId};
use tenon_types::{CancellationToken, Digest, text};

use crate::Result;
use crate::errors::{LOG_LIMIT, SETUP_FAILED};

use crate::workspaces::Workspaces;

/// For the hint of a refusal that has changed nothing.
pub(crate) const IF_FLAKY: &str = "If a check may be flaky, just try again, which runs it again.";

/// Runs the checks on the base commits, unless that has been done.
pub(crate) async fn run_on_base(workspaces: &Workspaces, cancel: &CancellationToken) -> Result {
    let store = &workspaces.store;
    let board = store.board();
    if board.baseline().is_some() {
        return Ok(());
    }
    let bases = board.task().bases();
    match run(workspaces, &bases, cancel).await {
        // That too is a red start. Whoever needs a workspace next gets the error itself.
        Err(fault) if fault.code == SETUP_FAILED => {
            let project = board.task().plan.projects[0].name.clone();
            let command = "the setup command".into();
            let result = CheckResult { project, command, passed: false, log: fault.message, flaky: false };
            store.record(|board| board.record_checks(bases, Digest::of(""), vec![result])).await.map(drop)
        }
        checked => checked.map(drop),
    }
}

/// Records the checks' results on these commits. A pass for the same trees and commands is reused.
pub(crate) async fn run(
    workspaces: &Workspaces,
    commits: &Commits,
    cancel: &CancellationToken,
) -> Result<ChecksId> {
    let store = &workspaces.store;
    let mut plan = Vec::new();
    let mut key = String::new();
    for (project, commit) in store.projects_at(commits) {
        let recipe = store.services.recipe(&project)?;
        let tree = store.services.repo(&project).tree(&commit).await?;
        key += &format!("{} {tree} {recipe:?}\n", project.name);
        if !recipe.checks.is_empty() {
            plan.push((project.name, recipe.checks));
        }
    }
    let board = store.board();
    // A check that needed the network or a variable is not flaky once it has them.
    let TaskPlan { grants, launch, .. } = &board.task().plan;
    if grants.network || !launch.pass_env.is_empty() {
        key += &format!("{} {:?}\n", grants.network, launch.pass_env);
    }
    let key = Digest::of(key);
    let mut results = Vec::new();
    if let Some(earlier) = board.passed_checks(&key) {
        if earlier.commits == *commits {
            return Ok(earlier.id);
        }
        results.clone_from(&earlier.results);
    } else if !plan.is_empty() {
        workspaces.stage(commits).await?;
        workspaces.ready(WorkspaceId::Integration, commits, cancel).await?;
        for (project, checks) in plan {
            let scope = workspaces.command_scope(&project, commits);
            let ran = workspaces.get(WorkspaceId::Integration).host_commands(&scope, &checks, cancel).await?;
            results.extend(checks.into_iter().zip(ran).map(|(command, result)| {
                let passed = result.error.is_none();
                let log = if passed { String::new() } else { result.for_model().to_string() };
                let log = text::clip(&log, LOG_LIMIT, "Run it to see all.").into_owned();
                CheckResult { project: project.clone(), command, passed, log, flaky: false }
            }));
        }
    }
    store.record(|board| board.record_checks(commits.clone(), key, results)).await
}
