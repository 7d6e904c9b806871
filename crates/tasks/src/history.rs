//! A task's branch beside the user's: what it follows, what must stay as it is, and its moves to a new line.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tenon_types::{Code, CommitId, Digest, Fault};

use crate::{
    Actor, Board, ChecksId, Commits, Delivered, EventKind, IntegrationId, IntegrationState, MergePurpose,
    ProjectName, Result, ReviewSubject, Step, StepState, Task, TaskProject, TaskState,
};

/// How a task's branch in one project stands to the user's repository.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BranchLinks {
    /// The branch whose new commits it takes in, such as `main` or `origin/main`.
    pub base_branch: Option<String>,
    /// The worktree that it was started in, if that is not the project's own.
    pub checkout: Option<PathBuf>,
    /// The user's last commit, while the base is one on top of it with their uncommitted changes.
    pub clean_base: Option<CommitId>,
    pub delivered: Option<DeliveredCommit>,
    pub kept: Option<KeptCommit>,
    /// The user's branch that its head has been merged into.
    pub merged_into: Option<String>,
    /// Stands for the message of the latest commit of the Leader's own work, which more of it may join.
    pub own_work: Option<Digest>,
}

/// Where its branch in the user's repository was last known to be.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeliveredCommit {
    pub branch: String,
    pub commit: CommitId,
    pub base: CommitId,
}

/// The newest commit that was pushed, or made by a person. Neither it nor its history is rewritten.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KeptCommit {
    pub commit: CommitId,
    pub base: CommitId,
    /// Its history has commits that the user has since dropped from the base.
    pub holds_dropped: bool,
}

/// What a sync takes into one project: the difference between two commits of the user's.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Intake {
    /// As it will be afterwards, but for its head.
    pub project: TaskProject,
    pub old_base: CommitId,
    pub from: CommitId,
    pub to: CommitId,
    /// What that is, in words. `None` if there is nothing to take.
    pub source: Option<String>,
}

/// The intent to put the task's branch on other commits than its own and later ones. Git says whether it happened.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BranchMove {
    pub from: Commits,
    /// Only their bases, heads and links count.
    pub to: Vec<TaskProject>,
    pub cause: MoveCause,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum MoveCause {
    /// The same files, in commits that are joined, named or signed.
    Reworded,
    Synced {
        sources: Vec<String>,
        /// They have passed on the new heads.
        checks: Option<ChecksId>,
        /// The stuck merge that it ends.
        mended: Option<IntegrationId>,
    },
}

impl BranchMove {
    pub fn heads(&self) -> Commits {
        heads_of(&self.to)
    }
}

pub fn heads_of(projects: &[TaskProject]) -> Commits {
    projects.iter().map(|project| (project.name.clone(), project.head.clone())).collect()
}

impl TaskProject {
    /// The user's commit that all of its branch is built on.
    pub fn fork(&self) -> &CommitId {
        self.links.clean_base.as_ref().unwrap_or(&self.base)
    }

    /// The commits that have left Tenon's hands, with all before them.
    pub fn handed_over(&self) -> Vec<CommitId> {
        let delivered = self.links.delivered.iter().map(|delivered| &delivered.commit);
        let kept = self.links.kept.iter().map(|kept| &kept.commit);
        [self.fork()].into_iter().chain(delivered).chain(kept).cloned().collect()
    }
}

impl Task {
    /// The user's branches that it has been merged into, as a list in a sentence.
    pub fn merged_into(&self) -> Option<String> {
        let projects = &self.plan.projects;
        let names = projects.iter().filter_map(|project| {
            let branch = project.links.merged_into.as_ref()?;
            Some(if projects.len() > 1 { format!("{branch} of {}", project.name) } else { branch.clone() })
        });
        names.reduce(|all, next| format!("{all} and {next}"))
    }
}

impl Board {
    fn project_mut(&mut self, name: &ProjectName) -> Option<&mut TaskProject> {
        self.task_mut().plan.projects.iter_mut().find(|project| project.name == *name)
    }

    /// Notes that the user's branch of this name has a project's head.
    pub fn note_delivered(&mut self, project: &TaskProject, branch: &str) {
        let delivered = DeliveredCommit {
            branch: branch.into(),
            commit: project.head.clone(),
            base: project.fork().clone(),
        };
        if let Some(project) = self.project_mut(&project.name) {
            project.links.delivered = Some(delivered);
            project.links.own_work = None;
        }
    }

    /// Earlier releases kept a delivery only in the task's state, which does not outlast a reopening.
    pub fn recall_delivery(&mut self) {
        let Some(branch) = self.task.delivered().map(|(branch, _)| branch.to_owned()) else { return };
        for project in self.task.plan.projects.clone().iter().filter(|it| it.links.delivered.is_none()) {
            self.note_delivered(project, &branch);
        }
    }

    pub fn note_merged(&mut self, project: &ProjectName, branch: &str) {
        if let Some(project) = self.project_mut(project) {
            project.links.merged_into = Some(branch.into());
        }
    }

    /// The commits of a project that a workflow or a watch has pushed, or may have.
    pub fn pushed_commits(&self, project: &ProjectName) -> Vec<CommitId> {
        let own = self.workflows.iter().filter(|workflow| workflow.plan.project == *project);
        let pushed = own.filter(|workflow| {
            workflow.steps.iter().any(|it| it.step == Step::Push && it.state != StepState::Pending)
        });
        let watches = self.watches.iter().filter(|watch| watch.plan.project == *project);
        let fixes = watches.flat_map(|watch| watch.pushing.iter().chain([&watch.plan.commit]));
        pushed.map(|workflow| &workflow.plan.commit).chain(fixes).cloned().collect()
    }

    /// Has a project follow a remote-tracking branch, of whose commits it has those up to `shared`. The user's
    /// commits after that one were pushed with the task's, so they count as its own and not as dropped.
    pub(crate) fn follow_remote_base(&mut self, project: &ProjectName, branch: String, shared: CommitId) {
        let Some(project) = self.project_mut(project) else { return };
        project.links.base_branch = Some(branch);
        if shared != *project.fork() {
            project.links.clean_base = None;
            project.links.delivered.iter_mut().for_each(|delivered| delivered.base = shared.clone());
            project.links.kept.iter_mut().for_each(|kept| kept.base = shared.clone());
            project.base = shared;
        }
    }

    /// With `None`, gives up one that Git has not made.
    pub fn set_move(&mut self, intent: Option<BranchMove>) {
        self.task_mut().moving = intent;
    }

    /// Records the move that Git has made.
    pub fn finish_move(&mut self) -> Result {
        let Some(BranchMove { from, to, cause }) = self.task_mut().moving.take() else { return Ok(()) };
        let old_bases = self.task.bases();
        for new in to {
            if let Some(project) = self.project_mut(&new.name) {
                let merged_into =
                    new.links.merged_into.clone().filter(|_| from.get(&new.name) == Some(&new.head));
                project.links = BranchLinks { merged_into, ..new.links };
                project.base = new.base;
                project.head = new.head;
            }
        }
        if self.task.heads() != from
            && let TaskState::Completed { delivery: Some(delivery), .. } = &mut self.task_mut().state
        {
            let error = Fault::new(Code::new("not_delivered"), "The branch lacks the task's latest commits");
            *delivery = Delivered::Failed { error };
        }
        match cause {
            MoveCause::Reworded => self.move_reviews(&old_bases, &from),
            MoveCause::Synced { sources, checks, mended } => {
                // Or a base that moves during each review would keep the task from ever completing.
                if mended.is_none() && self.wants_completion().is_some() {
                    self.move_reviews(&old_bases, &from)?;
                }
                self.note_sync(&sources, checks, mended)
            }
        }
    }

    /// Lets the reviews of the whole task as it was hold for it as it is.
    fn move_reviews(&mut self, bases: &Commits, heads: &Commits) -> Result {
        let same = self.reviews.iter().filter(|review| {
            review.subject == ReviewSubject::Heads && review.bases == *bases && review.commits == *heads
        });
        for id in same.map(|review| review.id).collect::<Vec<_>>() {
            let range = self.range(ReviewSubject::Heads)?;
            let review = self.reviews.get_mut(id)?;
            (review.bases, review.commits) = range;
        }
        Ok(())
    }

    fn note_sync(
        &mut self,
        sources: &[String],
        checks: Option<ChecksId>,
        mended: Option<IntegrationId>,
    ) -> Result {
        for source in sources {
            self.log(EventKind::Integration, self.task.id, format!("Took in {source}"));
        }
        if let Some(checks) = checks {
            let is_covered = self.covers_all_projects(checks)?;
            if let TaskState::Completed { verified, .. } = &mut self.task_mut().state {
                *verified = is_covered;
            }
        }
        if !sources.is_empty() {
            self.drop_stuck_syncs()?;
        }
        if let Some((id, checks)) = mended.zip(checks) {
            self.task_mut().has_own_changes = true;
            self.integrations.get_mut(id)?.state =
                IntegrationState::Committed { merged: self.task.heads(), checks };
        }
        Ok(())
    }

    /// After a sync that went through, none of them is needed.
    pub fn drop_stuck_syncs(&mut self) -> Result {
        let stuck = self.integrations.iter().filter(|it| it.purpose == MergePurpose::Sync && it.is_stuck());
        for id in stuck.map(|it| it.id).collect::<Vec<_>>() {
            self.integrations.get_mut(id)?.state = IntegrationState::Aborted;
        }
        Ok(())
    }

    /// Whether each project has a check among these.
    pub(crate) fn covers_all_projects(&self, checks: ChecksId) -> Result<bool> {
        let results = &self.checks.get(checks)?.results;
        Ok(self.task.plan.projects.iter().all(|project| results.iter().any(|it| it.project == project.name)))
    }

    /// Wakes the Leader for what a sync of somebody else's has left to do.
    pub fn hand_to_leader(&mut self, words: &str) -> Result {
        if self.by != Actor::Leader {
            self.notify_leader(words)?;
        }
        Ok(())
    }
}
