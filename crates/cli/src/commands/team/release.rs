//! `tenon task deliver --pr`, and following a workflow to its end.

use clap::{Args as _, Command};
use tenon_ops::{
    Client, GrantIssue, GrantList, GrantRevoke, PrWatch, TaskDeliver, TaskEvents, TaskShow, WATCH_LIFE,
    WorkflowCreate, WorkflowPreview, WorkflowRun, WorkflowStatus, WorkflowStop,
};
use tenon_tasks::{
    EventKind, GrantId, GrantStatus, ProjectName, RecordId, StepKind, Workflow, WorkflowState, code,
};
use tenon_types::{CancellationToken, Fault};

use super::text::{release as text, task as task_text};
use super::{follow, refusal};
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
    /// Then watch it until it is merged: the Leader mends red checks, comments and conflicts, and that is pushed
    #[arg(long, requires = "pr")]
    follow: bool,
    /// When that watch and its grant end, such as 12h, 30d or 2030-01-31T09:00:00Z
    #[arg(long, requires = "follow", value_name = "WHEN", default_value = WATCH_LIFE)]
    expires: String,
    /// How often it looks [default: 60]
    #[arg(long, requires = "follow", value_name = "SECONDS")]
    interval: Option<f64>,
    /// Return once the watch has begun
    #[arg(long, requires = "follow")]
    detach: bool,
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
        let Args { draft, base, remote, repo, project, interval, .. } = args;
        let watch_for = args.follow.then_some(args.expires);
        let preview = WorkflowPreview {
            task,
            remote,
            repo,
            branch: input.branch.clone(),
            base,
            project,
            watch_for: watch_for.clone(),
            interval,
        };
        let target = client.call(&preview, None).await.map_err(refusal)?;
        let shown = text::plan(&target, draft, watch_for.as_deref());
        if format == Format::Text && !consent.dry_run {
            out::notes(&shown);
        }
        if format == Format::Text && input.squash {
            out::notes("Its commits are made one first, with the same files.\n");
        }
        let then = if target.open.is_some() { "for its pull request" } else { "and open a pull request" };
        let mut what = format!("Push {} to {}, {then}", target.branch, target.repository.url);
        if let Some(life) = &watch_for {
            what += &format!("; then push the team's fixes there without asking, {}", text::lasting(life));
        }
        if !consent.given(format, &what).await? {
            format.print(&target, |_| shown + "\nNothing was changed.")?;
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
        let signals = Signals::watch()?;
        let (run, run_id) = (WorkflowRun { id: workflow }, id("run"));
        let ended = self.run_steps(task, client.call(&run, run_id.as_deref()), &signals).await?;
        // A workflow that has stopped still needs it.
        if ended.state != WorkflowState::Completed {
            return self.conclude(&ended, &signals);
        }
        self.take_back(grant.id).await?;
        if watch_for.is_none() {
            return self.conclude(&ended, &signals);
        }
        let seen = client.call(&TaskShow { task }, None).await?.task.events;
        let start = PrWatch { workflow, expires: watch_for, interval };
        let view = client.call(&start, id("watch").as_deref()).await.map_err(|fault| {
            let message = format!("The pull request is there, but is not watched: {}", fault.message);
            refusal(Fault { message, ..fault })
        })?;
        if args.detach {
            format.print(&view, |view| task_text::changed(view) + &task_text::next(view))?;
            return Ok(Exit::Success);
        }
        follow::attach(client, view, seen, format, &signals).await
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
        self.conclude(&self.run_steps(task, start, &signals).await?, &signals)
    }

    async fn run_steps(
        &self,
        task: tenon_tasks::TaskId,
        start: impl Future<Output = Result<Workflow, Fault>>,
        signals: &Signals,
    ) -> Result<Workflow, Failure> {
        let seen = self.client.call(&TaskShow { task }, None).await?.task.events;
        let started = start.await.map_err(refusal)?;
        Ok(self.watch(started, seen, &signals.cancel).await?)
    }

    fn conclude(&self, workflow: &Workflow, signals: &Signals) -> Result<Exit, Failure> {
        if self.format == Format::Text {
            out::note(&[]);
        }
        self.format.print(workflow, text::workflow)?;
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
