//! For each kind of step: how to tell whether it has happened, and how to make it happen.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tenon_git::{ProgramOutput, ProgramRunner, Remote};
use tenon_tasks::{Board, ReleaseGrant, Step, StepOutcome, Workflow, code, invalid, refuse};
use tenon_types::log::warn;
use tenon_types::{Code, Fault, text};

use super::checks::CheckCounts;
use super::forge::{Forge, Pull, PullState};
use super::pull_text::{self, PullText};
use crate::Result;
use crate::errors::cancelled;

/// A wait outlasts this many failed queries in a row.
const FAILED_QUERIES: u32 = 5;

pub(super) struct StepRunner<'a> {
    pub board: &'a Board,
    pub workflow: &'a Workflow,
    pub grant: &'a ReleaseGrant,
    pub remote: Remote,
    /// The workflow's own.
    pub folder: PathBuf,
    pub queries: ProgramRunner<'a>,
}

impl StepRunner<'_> {
    fn forge(&self) -> Forge<'_> {
        Forge(&self.workflow.plan)
    }

    /// Refuses, before the first effect, a plan that would stop at a major version.
    pub async fn check_versions(&self) -> Result {
        let steps = self.workflow.steps.iter().map(|stage| &stage.step);
        let names: Vec<_> =
            steps.filter_map(|step| if let Step::Tag { name } = step { Some(name) } else { None }).collect();
        if !names.is_empty() {
            let mut tags: Vec<_> = self.remote.tags(self.queries).await?.into_keys().collect();
            for name in names {
                self.grant.cover_version(name, &tags)?;
                tags.push(name.clone());
            }
        }
        Ok(())
    }

    /// The same for one that would stop at its merge, since the repository's settings may have changed.
    pub async fn check_method(&self) -> Result {
        for stage in &self.workflow.steps {
            if let Step::Merge { method } = stage.step {
                self.forge()
                    .api()
                    .merge_methods(&[method], self.workflow.plan.base.as_slice(), self.queries)
                    .await?;
            }
        }
        Ok(())
    }

    /// What is there of a step. `None` means that it is certainly absent, and an error that nobody knows, or
    /// that something else is in its place.
    pub async fn find(&self, step: &Step) -> Result<Option<StepOutcome>> {
        let plan = &self.workflow.plan;
        let target = self.workflow.target();
        match step {
            Step::Push if self.is_pushed().await? => Ok(Some(self.at(&plan.branch))),
            // The forge may have deleted the branch after a merge. This also shows that `gh` works.
            Step::Push if self.workflow.steps.iter().any(|stage| stage.step == Step::Pr) => {
                let is_merged =
                    |pull: &&Pull| pull.state == PullState::Merged && pull.head_ref_oid == plan.commit;
                let pulls = self.forge().list(self.queries).await?;
                let merged = pulls.iter().find(is_merged);
                Ok(merged.map(|pull| StepOutcome::Plain(format!("{} has merged it", pull.url))))
            }
            Step::Push => Ok(None),
            Step::Pr => match self.find_pull().await? {
                Some(pull) if self.outdated_text(&pull).await?.is_none() => {
                    Ok(Some(StepOutcome::Opened(pull.record())))
                }
                _ => Ok(None),
            },
            Step::Ci => Ok(None),
            Step::Merge { .. } => {
                let pull = self.forge().view(self.number()?, "mergeCommit", self.queries).await?;
                let Pull { state, merge_commit, url, .. } = self.require_planned(pull)?;
                match merge_commit {
                    _ if state == PullState::Open => Ok(None),
                    Some(commit) => Ok(Some(StepOutcome::Merged(commit.oid))),
                    None => refuse(
                        Code::UNKNOWN_OUTCOME,
                        format!("{url} is merged, but as no commit yet"),
                        "Resume later.",
                    ),
                }
            }
            Step::Tag { name } => {
                let tags = self.remote.tags(self.queries).await?;
                if tags.get(name) == Some(target) {
                    return Ok(Some(self.at(name)));
                } else if let Some(other) = tags.get(name) {
                    let message = format!("The tag {name} is on {other}");
                    return refuse(Code::new("tag_exists"), message, "Plan another; Tenon moves no tag.");
                }
                self.grant.cover_version(name, &tags.into_keys().collect::<Vec<_>>())?;
                self.fetch_merge().await.map(|()| None)
            }
            Step::Command { probe, .. } => {
                if !self.checkout().exists() {
                    self.fetch_merge().await?;
                    self.remote.check_out(target, &self.checkout(), self.queries).await?;
                }
                match self.shell(probe, self.queries).await? {
                    ProgramOutput { code: Some(1), .. } => Ok(None),
                    said => match said.success("The probe") {
                        Ok(_) => Ok(Some(StepOutcome::Plain("its probe finds it done".into()))),
                        Err(fault) => Err(Fault::new(Code::UNKNOWN_OUTCOME, fault.message)
                            .hint("Only 0 means done, and 1 absent. Mend the cause, then resume.")),
                    },
                }
            }
        }
    }

    /// `None` if only a further query tells what came of it.
    pub async fn act(&self, step: &Step, runner: ProgramRunner<'_>) -> Result<Option<StepOutcome>> {
        let plan = &self.workflow.plan;
        Ok(match step {
            Step::Push => {
                if let Err(fault) = self.remote.push_branch(&plan.commit, &plan.branch, runner).await {
                    let is_taken =
                        matches!(self.remote.branch(&plan.branch, self.queries).await, Ok(Some(_)));
                    let hint = "If that branch is another's, deliver with another --branch.";
                    return Err(if is_taken { fault.hint(hint) } else { fault });
                }
                Some(self.at(&plan.branch))
            }
            Step::Pr => match self.find_pull().await? {
                Some(pull) => {
                    if let Some(text) = self.outdated_text(&pull).await? {
                        pull_text::write(plan, &pull.record(), text, runner).await?;
                    }
                    Some(StepOutcome::Opened(pull.record()))
                }
                None => self.forge().create(runner).await.map(|()| None)?,
            },
            Step::Ci => None,
            Step::Merge { method } => {
                self.forge().merge(self.number()?, *method, runner).await.map(|()| None)?
            }
            Step::Tag { name } => {
                self.remote.push_tag(self.workflow.target(), name, &plan.title, runner).await?;
                Some(self.at(name))
            }
            // Its probe may lag behind it, and must not have it run again.
            Step::Command { command, .. } => {
                self.shell(command, runner).await?.success("The command")?;
                Some(StepOutcome::Plain("it exited with 0".into()))
            }
        })
    }

    /// A pass counts once two queries in a row have seen the same, since checks appear one by one.
    pub async fn await_checks(&self, is_allowed: impl Fn() -> Result) -> Result<StepOutcome> {
        let plan = &self.workflow.plan;
        let started = Instant::now();
        let names = |all: &BTreeSet<String>| text::line(&Vec::from_iter(all.clone()).join(", "), 500);
        let mut last = CheckCounts::default();
        let mut failures = 0;
        loop {
            is_allowed()?;
            match self.query_checks().await? {
                Err(fault) if failures == FAILED_QUERIES => return Err(fault),
                Err(fault) => {
                    warn!("Failed to ask for the checks of {}: {}", self.workflow.id, fault.code.as_str());
                    failures += 1;
                }
                Ok(counts) => {
                    if !counts.failed.is_empty() {
                        let message = format!("These checks have failed: {}", names(&counts.failed));
                        let hint = "Run them again and resume, or reopen the task to mend the cause.";
                        return refuse(Code::new("ci_failed"), message, hint);
                    } else if counts.awaited.is_empty() && counts.passed > 0 && counts == last {
                        return Ok(StepOutcome::Plain(format!("{} passed", counts.passed)));
                    }
                    last = counts;
                    failures = 0;
                }
            }
            if started.elapsed().as_secs_f64() > plan.ci_timeout {
                let time = plan.ci_timeout;
                let message = match (last.awaited.is_empty(), last.passed) {
                    (true, 0) => format!("No check has appeared, or all are skipped, in {time} s"),
                    (true, _) => format!("The checks have not ended in {time} s"),
                    (false, _) => format!("These have not ended in {time} s: {}", names(&last.awaited)),
                };
                return refuse(Code::new("ci_timeout"), message, "Resume to wait again.");
            }
            let pause = tokio::time::sleep(Duration::try_from_secs_f64(plan.ci_interval).unwrap_or_default());
            self.queries.cancel.run_until_cancelled(pause).await.map_or_else(cancelled, Ok)?;
        }
    }

    /// The inner error is a query that failed, and may work the next time.
    async fn query_checks(&self) -> Result<Result<CheckCounts>> {
        let pull = match self.forge().view(self.number()?, "statusCheckRollup", self.queries).await {
            Ok(pull) => pull,
            Err(fault) => return Ok(Err(fault)),
        };
        // The forge takes a moment to notice a push.
        if pull.state == PullState::Open
            && pull.head_ref_oid != self.workflow.plan.commit
            && self.is_pushed().await?
        {
            return Ok(Ok(CheckCounts::default()));
        }
        Ok(self.forge().count_checks(&self.require_planned(pull)?, self.queries).await)
    }

    fn at(&self, name: &str) -> StepOutcome {
        StepOutcome::Plain(format!("{name} is at {}", self.workflow.target()))
    }

    async fn is_pushed(&self) -> Result<bool> {
        let plan = &self.workflow.plan;
        Ok(self.remote.branch(&plan.branch, self.queries).await?.as_ref() == Some(&plan.commit))
    }

    async fn outdated_text(&self, pull: &Pull) -> Result<Option<PullText>> {
        let plan = &self.workflow.plan;
        // The user's own text is for a new pull request, and has no follow-up until Tenon has seen that.
        let is_users = plan.summary.is_some() && self.board.last_described(&pull.record()).is_none();
        if pull.state != PullState::Open || is_users {
            return Ok(None);
        }
        pull_text::outdated(self.board, plan, &pull.record(), self.queries).await
    }

    async fn find_pull(&self) -> Result<Option<Pull>> {
        let plan = &self.workflow.plan;
        let pulls = self.forge().list(self.queries).await?;
        let of_commit =
            |state| pulls.iter().find(|pull| pull.state == state && pull.head_ref_oid == plan.commit);
        if let Some(pull) = of_commit(PullState::Merged).or(of_commit(PullState::Open)) {
            return Ok(Some(pull.clone()));
        } else if !self.is_pushed().await? {
            let message = format!("The remote's branch {} is not at {}", plan.branch, plan.commit);
            return refuse(code::HEAD_MOVED, message, "Make a plan that pushes it first.");
        }
        match (pulls.iter().find(|pull| pull.state == PullState::Open), of_commit(PullState::Closed)) {
            (Some(open), _) => Ok(Some(open.clone())),
            (None, Some(closed)) => closed.refusal(),
            (None, None) => Ok(None),
        }
    }

    fn number(&self) -> Result<u64> {
        match &self.workflow.pull_request {
            Some(pull) => Ok(pull.number),
            None => invalid("There is no pull request", "Plan a pr step first."),
        }
    }

    /// Refuses a pull request that is no longer what was planned.
    fn require_planned(&self, pull: Pull) -> Result<Pull> {
        let plan = &self.workflow.plan;
        if pull.state == PullState::Closed {
            return pull.refusal();
        } else if pull.head_ref_oid != plan.commit || Some(&pull.base_ref_name) != plan.base.as_ref() {
            let base = text::line(&pull.base_ref_name, 200);
            let message = format!("{} is now of {} into {base}", pull.url, pull.head_ref_oid);
            return refuse(code::HEAD_MOVED, message, "Tenon releases only what was planned. Go on by hand.");
        }
        Ok(pull)
    }

    /// The forge has made that commit, so the user's repository lacks it.
    async fn fetch_merge(&self) -> Result {
        match self.workflow.plan.base.as_ref().filter(|_| self.workflow.merged.is_some()) {
            Some(base) => self.remote.fetch(base, self.queries).await,
            None => Ok(()),
        }
    }

    fn checkout(&self) -> PathBuf {
        self.folder.join(if self.workflow.merged.is_some() { "merged" } else { "pinned" })
    }

    /// Its output joins its errors, so that any process of it holds the lock.
    async fn shell(&self, command: &str, runner: ProgramRunner<'_>) -> Result<ProgramOutput> {
        let arguments = ["-c", r#"exec /bin/sh -c "$1" >&2"#, "sh", command];
        runner.run("/bin/sh", arguments, &self.checkout(), "").await
    }
}
