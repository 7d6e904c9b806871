//! A repository on the forge, through `gh`: its REST API and its settings.

use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tenon_git::ProgramRunner;
use tenon_tasks::{MergeMethod, Repository, refuse};
use tenon_types::{Code, CommitId};

use crate::Result;

pub(crate) struct Api<'a>(pub &'a Repository);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct MergeSettings {
    merge_commit_allowed: bool,
    squash_merge_allowed: bool,
    rebase_merge_allowed: bool,
    /// The one that the user last chose there, or else the repository's own.
    viewer_default_merge_method: String,
}

/// Of a ruleset. Each kind of rule has other parameters, or none.
#[derive(Deserialize)]
pub(super) struct Rule {
    #[serde(rename = "type")]
    kind: String,
    pub parameters: Option<Parameters>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Parameters {
    pub required_status_checks: Vec<RequiredCheck>,
    pub workflows: Vec<RequiredWorkflow>,
    allowed_merge_methods: Option<Vec<String>>,
}

#[derive(Deserialize)]
pub(super) struct RequiredCheck {
    pub context: String,
}

#[derive(Deserialize)]
pub(super) struct RequiredWorkflow {
    pub path: String,
}

impl Rule {
    fn allows(&self, method: MergeMethod) -> bool {
        let named = self.parameters.as_ref().and_then(|it| it.allowed_merge_methods.as_ref());
        named.is_none_or(|named| named.contains(&method.to_string()))
            && !(self.kind == "required_linear_history" && method == MergeMethod::Merge)
    }
}

pub(super) fn read<T: DeserializeOwned>(command: &str, answer: &str) -> Result<T> {
    serde_json::from_str(answer).or_else(|error| {
        let message = format!("The answer of gh {command} cannot be read: {error}");
        refuse(Code::UNKNOWN_OUTCOME, message, "Update gh.")
    })
}

/// A name as one part of a path.
pub(super) fn escaped(name: &str) -> String {
    let escape = |byte: u8| match byte {
        b'-' | b'.' | b'_' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => char::from(byte).into(),
        _ => format!("%{byte:02X}"),
    };
    name.bytes().map(escape).collect()
}

impl Api<'_> {
    /// Whether `commit` is in the history of `head`. One that the forge does not have is not.
    pub async fn contains(
        &self,
        commit: &CommitId,
        head: &CommitId,
        runner: ProgramRunner<'_>,
    ) -> Result<bool> {
        #[derive(serde::Deserialize)]
        struct Comparison {
            status: String,
        }
        if commit == head {
            return Ok(true);
        }
        let path = format!("compare/{}...{}", escaped(commit.as_str()), escaped(head.as_str()));
        let pages: Vec<Comparison> = self.pages_if_offered(&path, runner).await?;
        Ok(pages.iter().any(|comparison| comparison.status == "ahead"))
    }

    pub(super) fn name(&self) -> &str {
        self.0.forge.as_deref().unwrap_or_default()
    }

    /// `path` is below the repository.
    async fn call(
        &self,
        path: &str,
        flags: &[&str],
        input: &str,
        runner: ProgramRunner<'_>,
    ) -> Result<String> {
        let (host, name) = self.name().split_once('/').unwrap_or_default();
        let path = format!("repos/{name}/{path}");
        let all = [&["api", &path, "--hostname", host], flags].concat();
        runner.run("gh", all, Path::new("/"), input).await?.success(&format!("gh api {path}"))
    }

    pub(super) async fn pages<T: DeserializeOwned>(
        &self,
        path: &str,
        runner: ProgramRunner<'_>,
    ) -> Result<Vec<T>> {
        let pages = self.call(path, &["--paginate", "--slurp"], "", runner).await;
        let hint = "Let gh's token read the contents, the pull requests and the Actions, then try again.";
        read("api", &pages.map_err(|fault| fault.hint(hint))?)
    }

    /// An older or a self-hosted forge may lack a feature, and a private repository on a free plan has no
    /// rulesets. Any other refusal leaves the answer unknown.
    pub(super) async fn pages_if_offered<T: DeserializeOwned>(
        &self,
        path: &str,
        runner: ProgramRunner<'_>,
    ) -> Result<Vec<T>> {
        match self.pages(path, runner).await {
            Err(fault) if ["(HTTP 404)", "Upgrade to GitHub"].iter().any(|it| fault.message.contains(it)) => {
                Ok(Vec::new())
            }
            pages => pages,
        }
    }

    pub(super) async fn patch(&self, path: &str, fields: &Value, runner: ProgramRunner<'_>) -> Result {
        self.call(path, &["--method", "PATCH", "--input", "-"], &fields.to_string(), runner).await.map(drop)
    }

    /// A newer `gh` prints a log with colours only under this flag, which an older one does not know.
    pub(super) async fn job_log(&self, job: u64, runner: ProgramRunner<'_>) -> Result<String> {
        let path = format!("actions/jobs/{job}/logs");
        match self.call(&path, &["--allow-escape-sequences"], "", runner).await {
            Err(fault) if fault.message.contains("unknown flag") => self.call(&path, &[], "", runner).await,
            log => log,
        }
    }

    /// Those of the rulesets that hold for a branch.
    pub(super) async fn rules(&self, branch: &str, runner: ProgramRunner<'_>) -> Result<Vec<Rule>> {
        let path = format!("rules/branches/{}", escaped(branch));
        Ok(self.pages_if_offered::<Vec<Rule>>(&path, runner).await?.into_iter().flatten().collect())
    }

    /// The methods to merge into these branches with: the named ones, or else the one that the forge would
    /// offer first. It refuses one that the repository's settings or rulesets forbid.
    pub async fn merge_methods(
        &self,
        named: &[MergeMethod],
        bases: &[String],
        runner: ProgramRunner<'_>,
    ) -> Result<Vec<MergeMethod>> {
        let fields = "mergeCommitAllowed,squashMergeAllowed,rebaseMergeAllowed,viewerDefaultMergeMethod";
        let said =
            runner.run("gh", ["repo", "view", self.name(), "--json", fields], Path::new("/"), "").await?;
        let settings: MergeSettings = read("repo view", &said.success("gh repo view")?)?;
        let all = [
            (MergeMethod::Merge, settings.merge_commit_allowed),
            (MergeMethod::Squash, settings.squash_merge_allowed),
            (MergeMethod::Rebase, settings.rebase_merge_allowed),
        ];
        let mut allowed: Vec<_> =
            all.into_iter().filter_map(|(it, is_allowed)| is_allowed.then_some(it)).collect();
        for base in bases.iter().filter(|base| !base.contains('*')) {
            let rules = self.rules(base, runner).await?;
            allowed.retain(|&method| rules.iter().all(|rule| rule.allows(method)));
        }
        allowed.sort_by_key(|it| !settings.viewer_default_merge_method.eq_ignore_ascii_case(&it.to_string()));
        let code = Code::new("method_forbidden");
        let Some(&usual) = allowed.first() else {
            let message = format!("{} allows no method of merging there", self.name());
            return refuse(code, message, "Allow one in its settings and rulesets.");
        };
        if let Some(method) = named.iter().find(|method| !allowed.contains(method)) {
            let message = format!("{} does not allow the method {method}", self.name());
            return refuse(code, message, format!("Issue a grant without --method, which gives {usual}."));
        }
        Ok(if named.is_empty() { vec![usual] } else { named.to_vec() })
    }
}
