//! The forge, through `gh`.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tenon_git::Errand;
use tenon_tasks::{MergeMethod, ReleasePlan, refuse};
use tenon_types::CommitId;

use crate::Result;

const FIELDS: &str = "number,url,state,headRefOid,baseRefName,isCrossRepository";

pub(super) struct Forge<'a>(pub &'a ReleasePlan);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Pull {
    pub number: u64,
    pub url: String,
    pub state: PullState,
    pub head_ref_oid: CommitId,
    pub base_ref_name: String,
    is_cross_repository: bool,
    pub merge_commit: Option<Commit>,
    status_check_rollup: Option<Vec<Check>>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(super) enum PullState {
    Open,
    Closed,
    Merged,
}

#[derive(Deserialize)]
pub(super) struct Commit {
    pub oid: CommitId,
}

/// A check run has a `status` and a `conclusion`, and a commit status a `state`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Check {
    #[serde(alias = "context")]
    name: String,
    workflow_name: String,
    started_at: String,
    status: String,
    conclusion: String,
    state: String,
}

#[derive(Default, PartialEq)]
pub(super) struct Tally {
    pub passed: usize,
    pub pending: usize,
    pub failed: Vec<String>,
}

impl Check {
    /// `None` while it is under way. An ending that is not known as good is a failure.
    fn has_passed(&self) -> Option<bool> {
        let ending = if self.status == "COMPLETED" { &self.conclusion } else { &self.state };
        let is_under_way =
            self.status != "COMPLETED" && ["", "PENDING", "EXPECTED"].contains(&ending.as_str());
        (!is_under_way).then(|| ["SUCCESS", "NEUTRAL", "SKIPPED"].contains(&ending.as_str()))
    }
}

impl Pull {
    /// Of a check that was run again, the latest run counts.
    pub fn tally(&self) -> Tally {
        let mut checks: Vec<_> = self.status_check_rollup.iter().flatten().collect();
        checks.sort_by_key(|it| (it.has_passed().is_none(), &it.started_at, it.has_passed() == Some(false)));
        let latest: BTreeMap<_, _> =
            checks.into_iter().map(|it| ((&it.workflow_name, &it.name), it)).collect();
        latest.into_values().fold(Tally::default(), |mut tally, check| {
            match check.has_passed() {
                Some(true) => tally.passed += 1,
                Some(false) => tally.failed.push(check.name.clone()),
                None => tally.pending += 1,
            }
            tally
        })
    }

    pub fn refusal<T>(&self) -> Result<T> {
        refuse(
            "pr_closed",
            format!("{} was closed without a merge", self.url),
            "Reopen it there, then resume.",
        )
    }
}

impl Forge<'_> {
    /// It runs outside any repository, so that only the plan says which one is meant.
    async fn gh(&self, verb: &str, arguments: &[&str], input: &str, errand: Errand<'_>) -> Result<String> {
        let repo = self.0.repository.forge.as_deref().unwrap_or_default();
        let all = ["pr", verb, "--repo", repo].into_iter().chain(arguments.iter().copied());
        errand.run("gh", all, Path::new("/"), input).await?.success(&format!("gh pr {verb}"))
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        verb: &str,
        arguments: &[&str],
        errand: Errand<'_>,
    ) -> Result<T> {
        serde_json::from_str(&self.gh(verb, arguments, "", errand).await?).or_else(|error| {
            refuse(
                "unknown_outcome",
                format!("The answer of gh pr {verb} cannot be read: {error}"),
                "Update gh.",
            )
        })
    }

    fn ends(&self) -> [&str; 4] {
        ["--head", &self.0.branch, "--base", self.0.base.as_deref().unwrap_or_default()]
    }

    /// Those of the plan's branch and base, without any from a fork's branch of the same name.
    pub async fn list(&self, errand: Errand<'_>) -> Result<Vec<Pull>> {
        let arguments = [&self.ends()[..], &["--state", "all", "--limit", "500", "--json", FIELDS]].concat();
        let pulls: Vec<Pull> = self.ask("list", &arguments, errand).await?;
        Ok(pulls.into_iter().filter(|pull| !pull.is_cross_repository).collect())
    }

    /// With one further field. A token may be able to merge, but not to read checks.
    pub async fn view(&self, number: u64, extra: &str, errand: Errand<'_>) -> Result<Pull> {
        self.ask("view", &[&number.to_string(), "--json", &format!("{FIELDS},{extra}")], errand).await
    }

    pub async fn create(&self, errand: Errand<'_>) -> Result {
        let draft: &[&str] = if self.0.draft { &["--draft"] } else { &[] };
        let arguments = [&self.ends()[..], &["--title", &self.0.title, "--body-file", "-"], draft].concat();
        self.gh("create", &arguments, &self.0.body, errand).await.map(drop)
    }

    pub async fn merge(&self, number: u64, method: MergeMethod, errand: Errand<'_>) -> Result {
        let arguments =
            [&number.to_string(), &format!("--{method}"), "--match-head-commit", self.0.commit.as_str()];
        self.gh("merge", &arguments, "", errand).await.map(drop)
    }
}
