//! Release grants: the user's leave for effects outside this machine.

use std::collections::BTreeSet;
use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tenon_types::{Code, CommitId};

use crate::id::*;
use crate::{
    Actor, Board, EventKind, ProjectName, Result, Step, TEXT_LIMIT, TaskState, Workflow, all_given, code,
    invalid, names, refuse,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    Push,
    Pr,
    Ci,
    Merge,
    Tag,
    Command,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MergeMethod {
    Merge,
    Squash,
    Rebase,
}

macro_rules! by_name {
    ($($name:ident),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    )*};
}

by_name!(StepKind, MergeMethod);

/// Where a release goes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Repository {
    /// Its name in the user's checkout.
    pub remote: String,
    /// Where that pushes to, without credentials.
    pub url: String,
    /// As `gh` names it: `HOST/OWNER/REPO`.
    pub forge: Option<String>,
}

/// The values that a step's parameters may have. In a branch, a base or a tag, one `*` stands for any text.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Allowed {
    pub branch: Vec<String>,
    pub base: Vec<String>,
    pub method: Vec<MergeMethod>,
    pub tag: Vec<String>,
    pub command: Vec<String>,
    pub probe: Vec<String>,
}

/// What the user grants. It never changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GrantTerms {
    pub actions: BTreeSet<StepKind>,
    pub project: ProjectName,
    pub repository: Repository,
    pub allowed: Allowed,
    /// Without it, the grant is for whatever the task is completed with.
    pub commit: Option<CommitId>,
    pub expires_at: Timestamp,
    /// How many steps with an effect it covers.
    pub uses: u32,
    /// No two of them are of one kind, except different commands.
    pub once_each: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReleaseGrant {
    pub id: GrantId,
    #[serde(flatten)]
    pub terms: GrantTerms,
    /// What the uses went to.
    pub taken: Vec<Step>,
    pub revoked_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GrantStatus {
    Valid,
    Revoked,
    Expired,
    Spent,
}

impl ReleaseGrant {
    pub fn used(&self) -> u32 {
        self.taken.len() as u32
    }

    pub fn standing(&self, now: Timestamp) -> GrantStatus {
        match self.revoked_at {
            Some(_) => GrantStatus::Revoked,
            None if now >= self.terms.expires_at => GrantStatus::Expired,
            None if self.used() >= self.terms.uses => GrantStatus::Spent,
            None => GrantStatus::Valid,
        }
    }

    pub(crate) fn has_use_for(&self, step: &Step) -> bool {
        let is_like = |other: &Step| match (step, other) {
            (Step::Command { command, .. }, Step::Command { command: other, .. }) => command == other,
            _ => step.kind() == other.kind(),
        };
        self.used() < self.terms.uses && !(self.terms.once_each && self.taken.iter().any(is_like))
    }

    /// Refuses a step that the terms do not name.
    pub(crate) fn cover(&self, workflow: &Workflow, step: &Step) -> Result {
        let GrantTerms { actions, project, repository, allowed, commit, .. } = &self.terms;
        let plan = &workflow.plan;
        let lacks = |what: &str, value: &str, patterns: &[String]| {
            (!patterns.iter().any(|pattern| fits(pattern, value))).then(|| format!("the {what} {value}"))
        };
        // What the grant names of these is a condition of all that publishes after it.
        let conditions: &[StepKind] = match step {
            Step::Merge { .. } => &[StepKind::Ci],
            Step::Tag { .. } | Step::Command { .. } => &[StepKind::Ci, StepKind::Merge],
            Step::Push | Step::Pr | Step::Ci => &[],
        };
        let before = || workflow.steps.iter().take_while(|it| it.step != *step).map(|it| it.step.kind());
        let unmet = conditions.iter().find(|&&kind| actions.contains(&kind) && before().all(|it| it != kind));
        let missing = match step {
            _ if (project, repository) != (&plan.project, &plan.repository) => {
                Some(plan.repository.url.clone())
            }
            _ if commit.as_ref().is_some_and(|it| *it != plan.commit) => {
                Some(format!("the commit {}", plan.commit))
            }
            Step::Ci => None,
            _ if !actions.contains(&step.kind()) => Some(format!("the action {}", step.kind())),
            _ if let Some(kind) = unmet => Some(format!("a {} without {kind} before it", step.kind())),
            Step::Push => lacks("branch", &plan.branch, &allowed.branch),
            Step::Merge { method } if !allowed.method.contains(method) => {
                Some(format!("the method {method}"))
            }
            Step::Pr | Step::Merge { .. } => lacks("branch", &plan.branch, &allowed.branch)
                .or_else(|| lacks("base", plan.base.as_deref().unwrap_or_default(), &allowed.base)),
            Step::Tag { name } if is_first_of_major(name) => return self.require_named(name),
            Step::Tag { name } => lacks("tag", name, &allowed.tag),
            Step::Command { command, .. } if !allowed.command.contains(command) => {
                Some(format!("`{command}`"))
            }
            Step::Command { probe, .. } => {
                (!allowed.probe.contains(probe)).then(|| format!("the probe `{probe}`"))
            }
        };
        missing.map_or(Ok(()), |what| {
            let hint = "Change the plan, or use a grant that does (`tenon task grant issue`).";
            refuse(Code::new("grant_insufficient"), format!("{} does not cover {what}", self.id), hint)
        })
    }

    /// Refuses a tag that begins a major version which none of the remote's tags has, unless it is named.
    pub fn cover_version(&self, tag: &str, existing: &[String]) -> Result {
        let major = |tag: &str| version(tag).map(|(prefix, numbers)| (prefix.to_owned(), numbers[0]));
        match major(tag) {
            Some(new @ (_, 1..)) if existing.iter().all(|old| major(old).as_ref() != Some(&new)) => {
                self.require_named(tag)
            }
            _ => Ok(()),
        }
    }

    fn require_named(&self, tag: &str) -> Result {
        if self.terms.allowed.tag.iter().any(|named| named == tag) {
            return Ok(());
        }
        let message = format!("{tag} begins a major version, which {} does not name", self.id);
        refuse(Code::new("major_version"), message, format!("It needs a grant with --tag {tag}."))
    }
}

fn fits(pattern: &str, value: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => value.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => pattern == value,
    }
}

/// What comes before the version in a tag, and its numbers: `s3-v1.2.0-rc.1` gives `s3-v` and 1, 2, 0.
fn version(tag: &str) -> Option<(&str, Vec<u64>)> {
    let is_digit = |letter: char| letter.is_ascii_digit();
    let starts = tag.match_indices(is_digit).map(|(at, _)| at).filter(|&at| !tag[..at].ends_with(is_digit));
    let mut read = starts.map(|at| {
        let digits = tag[at..].split(|letter| !is_digit(letter) && letter != '.').next().unwrap_or_default();
        let numbers = digits.split('.').take_while(|number| !number.is_empty());
        (&tag[..at], numbers.map(|number| number.parse().unwrap_or(u64::MAX)).collect::<Vec<_>>())
    });
    read.clone().find(|(_, numbers)| numbers.len() > 1).or_else(|| read.next_back())
}

fn is_first_of_major(tag: &str) -> bool {
    version(tag).is_some_and(|(_, numbers)| numbers[0] > 0 && numbers[1..].iter().all(|&number| number == 0))
}

impl Board {
    fn require_user(&self) -> Result {
        if self.by != Actor::User {
            return refuse(code::OUT_OF_SCOPE, "Grants are the user's alone", "Ask them.");
        }
        Ok(())
    }

    /// A task that was cancelled or put away releases nothing.
    pub(crate) fn require_releasable(&self) -> Result {
        self.task.require(!matches!(self.task.state, TaskState::Cancelled | TaskState::Archived { .. }))
    }

    pub fn issue_grant(&mut self, terms: GrantTerms) -> Result<GrantId> {
        self.require_user().and_then(|()| self.require_releasable())?;
        let GrantTerms { actions, allowed, .. } = &terms;
        for values in [&allowed.branch, &allowed.base, &allowed.tag, &allowed.command, &allowed.probe] {
            all_given("allowed value", values, TEXT_LIMIT)?;
        }
        let needs = |kind, is_lacking: bool| actions.contains(&kind) && is_lacking;
        let flaw = match terms.uses {
            _ if actions.iter().all(|&kind| kind == StepKind::Ci) => Some("an action that has an effect"),
            0 => Some("at least one use"),
            _ if terms.expires_at <= self.now => Some("an expiry in the future"),
            _ if needs(StepKind::Tag, allowed.tag.is_empty()) => Some("a --tag for the action tag"),
            _ if needs(StepKind::Command, allowed.command.is_empty() || allowed.probe.is_empty()) => {
                Some("a --command and a --probe for the action command")
            }
            _ if !actions.contains(&StepKind::Tag) && !allowed.tag.is_empty() => {
                Some("the action tag for a --tag")
            }
            _ if !actions.contains(&StepKind::Command) && !allowed.command.is_empty() => {
                Some("the action command for a --command")
            }
            _ => None,
        };
        if let Some(flaw) = flaw {
            return invalid(format!("A grant needs {flaw}"), "Give that.");
        }
        let words =
            format!("Granted {} on {}, until {:.0}", names(actions), terms.repository.url, terms.expires_at);
        let id = self.grants.add(|id| ReleaseGrant { id, terms, taken: Vec::new(), revoked_at: None })?;
        self.log(EventKind::Release, id, words);
        Ok(id)
    }

    /// A step that has begun runs to its end.
    pub fn revoke_grant(&mut self, id: GrantId) -> Result {
        self.require_user()?;
        if self.grants.get(id)?.revoked_at.is_none() {
            self.grants.get_mut(id)?.revoked_at = Some(self.now);
            self.log(EventKind::Release, id, "Revoked");
        }
        self.end_lapsed_watch()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_major_version_is_known_however_its_tag_is_written() {
        for tag in ["v2.0.0", "2.0", "v3", "s3-v1.0.0-rc.1", "app/v10.0.0+7", "v99999999999999999999.0"] {
            assert!(is_first_of_major(tag), "{tag}");
        }
        for tag in ["v0.1.0", "v1.0.1", "s3-v1.2.0", "v0.0.0", "nightly", "", "é."] {
            assert!(!is_first_of_major(tag), "{tag}");
        }
        assert!(fits("v1.*", "v1.2") && !fits("v1.*", "v10.2") && !fits("a*a", "a") && !fits("a", "ab"));
    }
}
