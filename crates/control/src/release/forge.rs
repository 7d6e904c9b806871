//! The forge, through `gh`.

use std::path::Path;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tenon_git::ProgramRunner;
use tenon_tasks::{MergeMethod, PullRequest, ReleasePlan, code, refuse};
use tenon_types::CommitId;

use super::api::{Api, read};
use crate::Result;

const FIELDS: &str = "number,url,state,headRefOid,baseRefName,isCrossRepository";

pub(super) struct Forge<'a>(pub &'a ReleasePlan);

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Pull {
    pub number: u64,
    pub url: String,
    pub state: PullState,
    pub head_ref_oid: CommitId,
    pub base_ref_name: String,
    is_cross_repository: bool,
    pub merge_commit: Option<Commit>,
    /// `MERGEABLE`, `CONFLICTING`, or `UNKNOWN` while the forge works that out.
    pub mergeable: Option<String>,
    pub status_check_rollup: Option<Vec<IgnoredAny>>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub(super) enum PullState {
    Open,
    Closed,
    Merged,
}

#[derive(Clone, Deserialize)]
pub(super) struct Commit {
    pub oid: CommitId,
}

pub(crate) async fn open_pull(plan: &ReleasePlan, runner: ProgramRunner<'_>) -> Result<Option<PullRequest>> {
    Ok(Forge(plan).list(runner).await?.iter().find(|pull| pull.state == PullState::Open).map(Pull::record))
}

impl Pull {
    pub fn record(&self) -> PullRequest {
        PullRequest { number: self.number, url: self.url.clone() }
    }

    pub fn refusal<T>(&self) -> Result<T> {
        let message = format!("{} was closed without a merge", self.url);
        refuse(code::PR_CLOSED, message, "Reopen it there, then resume.")
    }
}

impl Forge<'_> {
    pub fn api(&self) -> Api<'_> {
        Api(&self.0.repository)
    }

    /// It runs outside any repository, so that only the plan says which one is meant.
    async fn gh(
        &self,
        verb: &str,
        arguments: &[&str],
        input: &str,
        runner: ProgramRunner<'_>,
    ) -> Result<String> {
        let api = self.api();
        let all = ["pr", verb, "--repo", api.name()].into_iter().chain(arguments.iter().copied());
        runner.run("gh", all, Path::new("/"), input).await?.success(&format!("gh pr {verb}"))
    }

    pub async fn ask<T: DeserializeOwned>(
        &self,
        verb: &str,
        arguments: &[&str],
        runner: ProgramRunner<'_>,
    ) -> Result<T> {
        read(&format!("pr {verb}"), &self.gh(verb, arguments, "", runner).await?)
    }

    fn ends(&self) -> [&str; 4] {
        ["--head", &self.0.branch, "--base", self.0.base.as_deref().unwrap_or_default()]
    }

    /// Those of the plan's branch and base, without any from a fork's branch of the same name.
    pub async fn list(&self, runner: ProgramRunner<'_>) -> Result<Vec<Pull>> {
        let arguments = [&self.ends()[..], &["--state", "all", "--limit", "500", "--json", FIELDS]].concat();
        let pulls: Vec<Pull> = self.ask("list", &arguments, runner).await?;
        Ok(pulls.into_iter().filter(|pull| !pull.is_cross_repository).collect())
    }

    /// With further fields. A token may be able to merge, but not to read checks.
    pub async fn view(&self, number: u64, extra: &str, runner: ProgramRunner<'_>) -> Result<Pull> {
        self.ask("view", &[&number.to_string(), "--json", &format!("{FIELDS},{extra}")], runner).await
    }

    pub async fn create(&self, runner: ProgramRunner<'_>) -> Result {
        let draft: &[&str] = if self.0.draft { &["--draft"] } else { &[] };
        let arguments = [&self.ends()[..], &["--title", &self.0.title, "--body-file", "-"], draft].concat();
        self.gh("create", &arguments, &self.0.body, runner).await.map(drop)
    }

    pub async fn merge(&self, number: u64, method: MergeMethod, runner: ProgramRunner<'_>) -> Result {
        let arguments =
            [&number.to_string(), &format!("--{method}"), "--match-head-commit", self.0.commit.as_str()];
        self.gh("merge", &arguments, "", runner).await.map(drop)
    }
}
