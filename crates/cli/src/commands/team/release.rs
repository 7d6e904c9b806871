//! `tenon task deliver --pr`, and following a workflow to its end.

use clap::{Args as _, Command};
use tenon_ops::{
    Client, GrantIssue, GrantList, GrantRevoke, TaskDeliver, TaskEvents, TaskShow, WorkflowCreate,
    WorkflowPreview, WorkflowRun, WorkflowStatus, WorkflowStop,
};
use tenon_tasks::{
    EventKind, GrantId, GrantStatus, ProjectName, RecordId, StepKind, Workflow, WorkflowState, code,
};
use tenon_types::{CancellationToken, Fault};

use super::refusal;
use super::text::release as text;
use crate::commands::Consent;
use crate::exit::{Exit, Failure};
use crate::out::{self, Format, Style};
use crate::signals::Signals;

#[derive(clap::Args)]
pub struct Args {
    /// Also push it and open a pull request, after showing the plan and asking once
    #[arg(long, conflicts_with = "merge")]
    pr: bool,
    /// Open that as a draft
    #[arg(long, requires = "pr")]
    draft: bool,
    /// Its base [default: the task's base branch if the remote has it, else its default branch]
    #[arg(long, requires = "pr", value_name = "BRANCH")]
    base: Option<String>,
    /// The remote to push to [default: origin]
    #[arg(long, requires = "pr")]
    remote: Option<String>,
    /// The same repository as gh names it [default: from the remote's address]
    #[arg(long, requires = "pr", value_name = "HOST/OWNER/REPO")]
    repo: Option<String>,
    /// The project, if the task has several
    #[arg(long, requires = "pr")]
    project: Option<ProjectName>,
}

pub fn arguments(deliver: Command) -> Command {
    Consent::augment_args(Args::augment_args(deliver)).mut_arg("dry_run", |dry_run| dry_run.requires("pr"))
}

pub struct ReleaseCommand<'a> {
    pub client: &'a Client,
    pub request_id: Option<&'a str>,
    pub format: Format,
}

impl ReleaseCommand<'_> {
    /// Issues a grant for exactly the plan that the user has seen, and carries that out.
    pub async fn pull_request(
        &self,
        input: TaskDeliver,
        args: Args,
        consent: Consent,
    ) -> Result<Exit, Failure> {
        let Self { client, format, .. } = *self;
        let task = input.task;
        let Args { draft, base, remote, repo, project, .. } = args;
        let preview = WorkflowPreview { task, remote, repo, branch: input.branch.clone(), base, project };
        let target = client.call(&preview, None).await.map_err(refusal)?;
        if format == Format::Text && !consent.dry_run {
            out::notes(&text::plan(&target, draft));
        }
        if format == Format::Text && input.squash {
            out::notes("Its commits are made one first, with the same files.\n");
        }
        let then = if target.open.is_some() { "for its pull request" } else { "and open a pull request" };
        let what = format!("Push {} to {}, {then}", target.branch, target.repository.url);
        if !consent.given(format, &what).await? {
            format.print(&target, |target| text::plan(target, draft) + "\nNothing was changed.")?;
            return Ok(Exit::Success);
        }
        let id = |part: &str| self.request_id.map(|id| format!("{id}/{part}"));
        let delivered = client.call(&input, id("deliver").as_deref()).await?.task.task;
        let commit =
            if input.squash { &delivered.project(Some(&target.project))?.head } else { &target.commit };

        let terms = GrantIssue {
            remote: Some(target.repository.remote),
            repo: target.repository.forge,
            branch: vec![target.branch],
            base: vec![target.base],
            commit: Some(commit.to_string()),
            project: Some(target.project),
            ..GrantIssue::with_defaults(task, vec![StepKind::Push, StepKind::Pr])
        };
        let grant = client.call(&terms, id("grant").as_deref()).await?.grant;
        if grant.terms.repository.url != target.repository.url {
            self.take_back(grant.id).await?;
            let fault = Fault::new(code::REMOTE_CHANGED, "The remote has changed since the plan was shown");
            return Err(fault.hint("Nothing was pushed. Try again.").into());
        }
        let plan = WorkflowCreate {
            grant: Some(grant.id),
            title: Some(target.title),
            body: Some(target.body),
            draft,
            ..WorkflowCreate::with_defaults(task, vec!["push".into(), "pr".into()])
        };
        let workflow = match client.call(&plan, id("plan").as_deref()).await {
            Ok(workflow) => workflow.id,
            Err(fault) => return self.take_back(grant.id).await.and(Err(refusal(fault))),
        };
        let exit =
            self.follow(task, client.call(&WorkflowRun { id: workflow }, id("run").as_deref())).await?;
        // A workflow that has stopped still needs it.
        if exit == Exit::Success {
            self.take_back(grant.id).await?;
        }
        Ok(exit)
    }

    /// Revokes what is left of a grant.
    async fn take_back(&self, id: GrantId) -> Result<(), Failure> {
        let grants = self.client.call(&GrantList { task: id.task() }, None).await?.items;
        if grants.iter().any(|it| it.grant.id == id && it.status == GrantStatus::Valid) {
            self.client.call(&GrantRevoke { id }, None).await?;
        }
        Ok(())
    }

    /// Shows the steps of the workflow that `start` sets going. Ctrl-C stops it, so that no merge follows unseen.
    pub async fn follow(
        &self,
        task: tenon_tasks::TaskId,
        start: impl Future<Output = Result<Workflow, Fault>>,
    ) -> Result<Exit, Failure> {
        let signals = Signals::watch()?;
        let seen = self.client.call(&TaskShow { task }, None).await?.task.events;
        let started = start.await.map_err(refusal)?;
        let workflow = self.watch(started, seen, &signals.cancel).await?;
        if self.format == Format::Text {
            out::note(&[]);
        }
        self.format.print(&workflow, text::workflow)?;
        Ok(match workflow.state {
            WorkflowState::Completed => Exit::Success,
            _ if signals.cancel.is_cancelled() => signals.exit(),
            _ => Exit::Failed,
        })
    }

    async fn watch(
        &self,
        mut workflow: Workflow,
        mut seen: u32,
        cancel: &CancellationToken,
    ) -> Result<Workflow, Fault> {
        let id = workflow.id;
        let mut changed_since = None;
        while workflow.state == WorkflowState::Running {
            let query = TaskEvents { task: id.task(), cursor: Some(seen), limit: Some(1000), changed_since };
            let events = cancel.run_until_cancelled(self.client.call(&query, None)).await;
            let Some(events) = events.transpose()? else {
                return self.client.call(&WorkflowStop { id }, None).await;
            };
            for event in &events.page.items {
                seen = event.sequence;
                if event.kind == EventKind::Release && self.format == Format::Text {
                    out::note(&[(Style::Dim, &event.text)]);
                }
            }
            changed_since = Some(events.revision);
            workflow = self.client.call(&WorkflowStatus { id, wait: false }, None).await?;
        }
        Ok(workflow)
    }
}
