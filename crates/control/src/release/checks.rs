//! Where the checks of a pull request stand: those that it shows, and those that are still to appear.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use tenon_git::ProgramRunner;

use super::api::escaped;
use super::forge::{Forge, Pull};
use crate::Result;

/// Each but `passed` holds names.
#[derive(Default, PartialEq)]
pub(super) struct CheckCounts {
    pub passed: usize,
    pub awaited: BTreeSet<String>,
    pub failed: BTreeSet<String>,
}

#[derive(Deserialize)]
pub(super) struct PullCheck {
    pub name: String,
    #[serde(default)]
    pub workflow: String,
    pub bucket: Bucket,
    #[serde(default)]
    pub link: String,
    #[serde(default)]
    pub description: String,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Bucket {
    Pass,
    Pending,
    Skipping,
    Fail,
    /// `cancel`, and whatever is not known as good.
    #[serde(other)]
    Other,
}

/// Unlike the endpoint for its protection, that of a branch needs no administrator.
#[derive(Deserialize)]
struct Branch {
    protection: Option<Protection>,
}

#[derive(Deserialize)]
struct Protection {
    required_status_checks: Option<Protected>,
}

#[derive(Deserialize)]
struct Protected {
    enforcement_level: Option<String>,
    contexts: Vec<String>,
}

#[derive(Deserialize)]
struct ActionsRuns {
    workflow_runs: Vec<ActionsRun>,
}

#[derive(Deserialize)]
struct ActionsRun {
    id: u64,
    /// Of its workflow's file, perhaps with a repository before it and a ref after it.
    path: String,
    event: String,
    /// `None` until it has ended.
    conclusion: Option<Conclusion>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Conclusion {
    /// It starts once somebody approves it.
    ActionRequired,
    #[serde(alias = "startup_failure", alias = "timed_out")]
    Failure,
    /// Its jobs' checks tell the rest.
    #[serde(other)]
    Other,
}

impl Forge<'_> {
    /// For a pull request that was viewed with `statusCheckRollup`. Only `gh pr checks` can tell a check that
    /// was run again from one that ran for another event, but it fails where there are none.
    pub async fn checks(&self, pull: &Pull, runner: ProgramRunner<'_>) -> Result<Vec<PullCheck>> {
        if pull.status_check_rollup.as_ref().is_none_or(Vec::is_empty) {
            return Ok(Vec::new());
        }
        self.ask(
            "checks",
            &[&pull.number.to_string(), "--json", "name,workflow,bucket,link,description"],
            runner,
        )
        .await
    }

    pub async fn count_checks(&self, pull: &Pull, runner: ProgramRunner<'_>) -> Result<CheckCounts> {
        let shown = self.checks(pull, runner).await?;
        let mut counts = CheckCounts::default();
        for PullCheck { name, bucket, .. } in &shown {
            match bucket {
                Bucket::Pass => counts.passed += 1,
                Bucket::Pending => drop(counts.awaited.insert(name.clone())),
                Bucket::Skipping => {}
                Bucket::Fail | Bucket::Other => drop(counts.failed.insert(name.clone())),
            }
        }
        if !counts.awaited.is_empty() || !counts.failed.is_empty() {
            return Ok(counts);
        }
        let (checks, workflows) = self.required(&pull.base_ref_name, runner).await?;
        let runs = self.latest_runs(runner).await?;
        let is_absent = |name: &String| !shown.iter().any(|check| check.name == *name);
        let has_no_run = |path: &String| !runs.iter().any(|run| run.path.contains(path));
        let missing = checks.into_iter().filter(is_absent).chain(workflows.into_iter().filter(has_no_run));
        counts.awaited.extend(missing.map(|name| format!("{name} (required, not started)")));
        for ActionsRun { path, conclusion, .. } in runs {
            match conclusion {
                None => drop(counts.awaited.insert(path)),
                Some(Conclusion::ActionRequired) => drop(counts.awaited.insert(path + " (needs approval)")),
                Some(Conclusion::Failure) => drop(counts.failed.insert(path)),
                Some(Conclusion::Other) => {}
            }
        }
        Ok(counts)
    }

    /// The checks' names and the workflows' files that a branch's protection and its rulesets ask for.
    async fn required(&self, base: &str, runner: ProgramRunner<'_>) -> Result<(Vec<String>, Vec<String>)> {
        let branch: Vec<Branch> = self.api().pages(&format!("branches/{}", escaped(base)), runner).await?;
        let protected = branch.into_iter().filter_map(|branch| branch.protection?.required_status_checks);
        let enforced = protected.filter(|protected| protected.enforcement_level.as_deref() != Some("off"));
        let mut checks: Vec<_> = enforced.flat_map(|it| it.contexts).collect();
        let mut workflows = Vec::new();
        for parameters in self.api().rules(base, runner).await?.into_iter().filter_map(|rule| rule.parameters)
        {
            checks.extend(parameters.required_status_checks.into_iter().map(|check| check.context));
            workflows.extend(parameters.workflows.into_iter().map(|workflow| workflow.path));
        }
        Ok((checks, workflows))
    }

    /// The commit's latest run of each workflow for each event. A job has no check until those that it needs
    /// have ended, and a run that waits for its turn or cannot start has none at all.
    async fn latest_runs(&self, runner: ProgramRunner<'_>) -> Result<Vec<ActionsRun>> {
        let path = format!("actions/runs?head_sha={}&exclude_pull_requests=true", self.0.commit);
        let pages: Vec<ActionsRuns> = self.api().pages_if_offered(&path, runner).await?;
        let mut runs: Vec<_> = pages.into_iter().flat_map(|page| page.workflow_runs).collect();
        runs.sort_by_key(|run| (run.conclusion.is_none(), run.id));
        let latest: BTreeMap<_, _> =
            runs.into_iter().map(|run| ((run.path.clone(), run.event.clone()), run)).collect();
        Ok(latest.into_values().collect())
    }
}
