//! Finding what a project's branch lacks of the user's: people's commits on it, and those of its base.

use tenon_git::Checkout;
use tenon_tasks::{DeliveredCommit, Intake, KeptCommit, TaskProject, TaskState, refuse};
use tenon_types::{Code, CommitId, text};

use super::MergeQueue;
use crate::Result;

pub(super) const NO_BASE_BRANCH: Code = Code::new("no_base_branch");

/// One that takes nothing.
pub(super) fn nothing(project: TaskProject) -> Intake {
    let fork = project.fork().clone();
    Intake { project, old_base: fork.clone(), from: fork.clone(), to: fork, source: None }
}

impl MergeQueue {
    /// Whether any commit that `head` reaches, and none of `ends` does, is known to have left this machine.
    pub async fn is_pushed(
        &self,
        project: &TaskProject,
        checkout: &Checkout,
        head: &CommitId,
        ends: &[CommitId],
    ) -> Result<bool> {
        let repo = self.store.services.repo(project);
        let pushed = self.store.board().pushed_commits(&project.name);
        if !pushed.is_empty() && repo.line(head, ends).await?.iter().any(|commit| pushed.contains(&commit.id))
        {
            return Ok(true);
        }
        if let Some(delivered) = &project.links.delivered
            && checkout.has_unfetched_upstream(&delivered.branch).await?
        {
            return Ok(!repo.line(head, ends).await?.is_empty());
        }
        checkout.is_published(head, ends).await
    }

    /// The commits that people have added to the delivered branch. They stay as they are, as do pushed ones.
    pub(super) async fn intake_of_delivered(
        &self,
        project: TaskProject,
        checkout: &Checkout,
    ) -> Result<Intake> {
        let repo = self.store.services.repo(&project);
        let mut intake = nothing(project);
        let project = &mut intake.project;
        let branch = self.store.board().task().branch();
        // Tenon may have stopped between a delivery and its record, and version 1 of the store kept none.
        let base = project.fork().clone();
        if let Some(commit) = checkout.branch_tip(&branch).await?.filter(|tip| *tip != base)
            && (commit == project.head
                || project.links.delivered.is_none()
                    && repo
                        .line(&project.head, std::slice::from_ref(&base))
                        .await?
                        .iter()
                        .any(|it| it.id == commit))
        {
            project.links.delivered = Some(DeliveredCommit { branch, commit, base });
        }
        let Some(delivered) = project.links.delivered.clone() else { return Ok(intake) };
        let DeliveredCommit { branch, commit, base } = &delivered;
        let tip = checkout.furthest_tip(branch, commit).await?;
        let mut ends = vec![base.clone()];
        ends.extend(project.links.kept.iter().map(|kept| kept.commit.clone()));
        if tip != *commit {
            repo.import_commit(checkout, &tip).await?;
        } else if !self.is_pushed(project, checkout, commit, &ends).await? {
            return Ok(intake);
        }
        let holds_dropped = project.links.kept.as_ref().is_some_and(|kept| kept.holds_dropped);
        project.links.kept = Some(KeptCommit { commit: tip.clone(), base: base.clone(), holds_dropped });
        project.links.delivered = Some(DeliveredCommit { commit: tip.clone(), ..delivered.clone() });
        if !repo.contains(&tip, &project.head).await? {
            let whose = if tip == *commit { "pushed" } else { "added" };
            intake.source = Some(self.describe(&intake.project, format!("the commits {whose} to {branch}")));
            (intake.from, intake.to) = (commit.clone(), tip);
        }
        Ok(intake)
    }

    /// The commits that the base branch has got or lost, or the difference to another base.
    pub(super) async fn intake_of_base(
        &self,
        project: TaskProject,
        checkout: &Checkout,
        other: Option<&str>,
    ) -> Result<Intake> {
        let repo = self.store.services.repo(&project);
        let mut intake = nothing(project);
        let project = &mut intake.project;
        let (name, tip) = match (other, project.links.base_branch.clone()) {
            (Some(name), _) => {
                let base = checkout.base(name).await?;
                project.links.base_branch = base.branch;
                (text::line(name, 200), base.commit)
            }
            (None, Some(name)) if let Some(tip) = checkout.branch_tip(&name).await? => (name, tip),
            (None, lost) => {
                let message = match lost {
                    Some(name) => format!("The base branch {name} is gone from {:?}", checkout.top()),
                    None if project.links.delivered.is_some() => return Ok(intake),
                    None => format!("{} follows no branch in {}", self.store.id, project.name),
                };
                let hint =
                    format!("The user can name one with `tenon task sync {} --base REF`.", self.store.id);
                return refuse(NO_BASE_BRANCH, message, hint);
            }
        };
        if tip == intake.old_base {
            return Ok(intake);
        }
        repo.import_commit(checkout, &tip).await?;
        // A completed task that is merged has nothing left to put on the base.
        let is_completed = matches!(self.store.board().task().state, TaskState::Completed { .. });
        if is_completed && other.is_none() && repo.contains(&project.head, &tip).await? {
            return Ok(intake);
        }
        intake.from = repo.shared_base(&project.head, &intake.old_base, &tip).await?;
        project.links.clean_base = None;
        project.base = tip.clone();
        let mut source = format!("{name} at {}", text::head(tip.as_str(), 12));
        if other.is_none() && !repo.contains(&intake.old_base, &tip).await? {
            source += ", without the commits that were dropped from it";
        }
        intake.source = Some(self.describe(&intake.project, source));
        intake.to = tip;
        Ok(intake)
    }

    fn describe(&self, project: &TaskProject, source: String) -> String {
        if self.store.board().task().plan.projects.len() > 1 {
            format!("{source} in {}", project.name)
        } else {
            source
        }
    }
}
