use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use tenon_git::{Remote, require_ref_name};
use tenon_ops::*;
use tenon_tasks::*;
use tenon_types::{Code, CommitId, Fault, text};

use crate::caller::Caller;
use crate::release::pull_text::{self, BODY_LIMIT, TITLE_LIMIT, description};
use crate::release::{self, Api, ReleaseEnvironment, open_pull};
use crate::task::LoadedTask;
use crate::{Result, lock, views};

const USUAL_LIFE: SignedDuration = SignedDuration::from_hours(2);
/// Between two looks of a watch, in seconds. A look is about six requests, of the 5,000 an hour that GitHub allows.
const WATCH_INTERVAL: f64 = 60.0;

fn grant_view(grant: &ReleaseGrant) -> GrantView {
    GrantView { status: grant.standing(Timestamp::now()), used: grant.used(), grant: grant.clone() }
}

fn expiry(given: Option<&str>) -> Result<Timestamp> {
    let Some(given) = given.map(str::trim) else { return Ok(Timestamp::now() + USUAL_LIFE) };
    let after =
        |span: Span| Timestamp::now().checked_add(span.to_duration(SpanRelativeTo::days_are_24_hours())?);
    given.parse().or_else(|_| given.parse().and_then(after)).or_else(|_| {
        let message = format!("{:?} is neither a duration nor a time", text::line(given, 60));
        invalid(message, "Give one like 30m, 2d or 2030-01-31T09:00:00Z.")
    })
}

fn full_id(given: &str) -> Result<CommitId> {
    match given.trim().to_lowercase() {
        id if [40, 64].contains(&id.len()) && id.chars().all(|it| it.is_ascii_hexdigit()) => {
            Ok(CommitId::new(id))
        }
        _ => invalid("That is not a commit's full id", "`git rev-parse` gives it."),
    }
}

/// The value that is given, or else the only one that the grant has.
fn chosen<T: ToString>(what: &str, given: Option<&str>, granted: &[T]) -> Result<String> {
    match (given, granted) {
        (Some(given), _) => Ok(given.into()),
        (None, [only]) if ["command", "probe"].contains(&what) || !only.to_string().contains('*') => {
            Ok(only.to_string())
        }
        _ => invalid(format!("The grant does not say which {what} is meant"), "Name it."),
    }
}

fn steps(words: &[String], probes: &[String], allowed: &Allowed) -> Result<Vec<Step>> {
    let mut probes = probes.iter().map(String::as_str);
    let no_step = |word: &str| {
        Fault::new(Code::INVALID_INPUT, format!("{:?} is no step", text::line(word, 200)))
            .hint("A step is push, pr, ci, merge[:merge|squash|rebase], tag[:NAME] or command[:CMD].")
    };
    let step = |word: &str| {
        let (kind, value) = word.split_once(':').map_or((word, None), |(kind, value)| (kind, Some(value)));
        Ok(match (kind.parse().map_err(|_| no_step(word))?, value) {
            (StepKind::Push, None) => Step::Push,
            (StepKind::Pr, None) => Step::Pr,
            (StepKind::Ci, None) => Step::Ci,
            (StepKind::Merge, _) => Step::Merge {
                method: chosen("method", value, &allowed.method)?.parse().map_err(|_| no_step(word))?,
            },
            (StepKind::Tag, _) => {
                let name = chosen("tag", value, &allowed.tag)?;
                require_ref_name(&name).map(|()| Step::Tag { name })?
            }
            (StepKind::Command, _) => Step::Command {
                command: chosen("command", value, &allowed.command)?,
                probe: chosen("probe", probes.next(), &allowed.probe)?,
            },
            (_, Some(_)) => return Err(no_step(word)),
        })
    };
    // A command line may hold commas.
    let parts = |word: &str| if word.contains("command:") { 1 } else { usize::MAX };
    let words = words.iter().flat_map(|word| word.splitn(parts(word), ','));
    let steps: Vec<_> = words.map(step).collect::<Result<_>>()?;
    let own: Vec<_> = steps.iter().filter_map(Step::probe).collect();
    // The second would be taken for done as soon as the first is.
    if probes.next().is_some() || own.iter().enumerate().any(|(at, probe)| own[..at].contains(probe)) {
        return invalid("Each command needs a probe of its own", "Give one --probe for each, in order.");
    }
    Ok(steps)
}

fn seconds(given: Option<f64>, usual: f64) -> Result<f64> {
    match given.unwrap_or(usual) {
        seconds if (0.01..=604_800.0).contains(&seconds) => Ok(seconds),
        _ => invalid("A time to wait is from 0.01 seconds to a week", "Give another."),
    }
}

impl Caller {
    /// `repo` is needed where a forge is, and the remote's address does not name one.
    async fn repository(
        &self,
        environment: &ReleaseEnvironment,
        project: &TaskProject,
        (name, repo): (Option<String>, Option<String>),
        needs_forge: bool,
    ) -> Result<(Remote, Repository)> {
        let name = name.unwrap_or_else(|| "origin".into());
        let checkout = self.services.checkout(project).await?;
        let remote = Remote::of(checkout, &name, environment.for_queries(&self.cancel)).await?;
        let forge =
            if repo.is_some() { repo } else { remote.on_forge(environment.for_queries(&self.cancel)).await };
        let is_part = |part: &str| {
            !part.is_empty()
                && !part.starts_with('-')
                && part.chars().all(|it| it.is_ascii_alphanumeric() || "-_.:".contains(it))
        };
        let is_whole =
            forge.as_ref().is_some_and(|it| it.split('/').count() == 3 && it.split('/').all(is_part));
        if needs_forge && !is_whole {
            let message =
                format!("The address {} does not say which repository it is on a forge", remote.url());
            return invalid(message, "Name it with --repo HOST/OWNER/REPO.");
        }
        let repository = Repository { remote: name, url: remote.url(), forge: forge.filter(|_| is_whole) };
        Ok((remote, repository))
    }

    /// The task's base branch if the remote has it, or else the remote's default branch.
    async fn default_base(
        &self,
        environment: &ReleaseEnvironment,
        remote: &Remote,
        project: &TaskProject,
    ) -> Result<String> {
        let own = project.links.base_branch.as_deref();
        match remote.pull_base(own, environment.for_queries(&self.cancel)).await {
            Ok(Some(branch)) => Ok(branch),
            Ok(None) => invalid("The remote has no default branch", "Name one with --base."),
            Err(fault) => Err(environment.masked(fault)),
        }
    }

    /// When a watch would end and how often it would look, unless it is refused.
    async fn watch_terms(
        &self,
        task: &LoadedTask,
        project: &ProjectName,
        life: &str,
        interval: Option<f64>,
    ) -> Result<(Timestamp, f64)> {
        let board = task.board();
        board.require_watchable(project)?;
        self.require_team(&board.task().plan).await?;
        let expires_at = expiry(Some(life))?;
        if expires_at <= Timestamp::now() {
            return invalid("The watch would end in the past", "Give a later --expires.");
        }
        Ok((expires_at, seconds(interval, WATCH_INTERVAL)?))
    }

    /// It loads only a task that may have a watch.
    pub(super) async fn watch_status(&self, record: &Task) -> Result<Option<String>> {
        if !self.services.storage.has_workflow(record.id).await? {
            return Ok(None);
        }
        let task = self.task(record.id).await.ok();
        Ok(task.and_then(|task| task.board().latest_watch().map(|watch| status(&watch.state))))
    }

    /// The workflow gets the environment of the command that sets it going, and no other.
    async fn set_running(
        &self,
        id: WorkflowId,
        transition: impl FnOnce(&mut Board) -> Result,
    ) -> Result<Workflow> {
        let task = self.task(id.task()).await?;
        self.answer(&task, |board| {
            let was_idle = board.running_workflow().is_none();
            transition(board)?;
            if was_idle {
                *lock(&task.release_variables) = self.variables.clone();
                task.store.activity().failed_jobs.clear();
            }
            board.workflows.get(id).cloned()
        })
        .await
    }
}

impl ReleaseOperations for Caller {
    async fn grant_issue(&self, input: GrantIssue) -> Result<GrantView> {
        let GrantIssue { mut branch, mut base, mut method, tag, command, probe, .. } = input;
        let task = self.task(input.task).await?;
        let board = task.board();
        let expires_at = expiry(input.expires.as_deref())?;
        let record = board.task();
        let project = record.project(input.project.as_ref())?;
        let actions: std::collections::BTreeSet<_> = input.action.into_iter().collect();
        let needs_forge = actions.contains(&StepKind::Pr) || actions.contains(&StepKind::Merge);
        let environment = release::environment(&task, self.variables.clone()).await?;
        let (remote, repository) =
            self.repository(&environment, project, (input.remote, input.repo), needs_forge).await?;
        if needs_forge && base.is_empty() {
            base.push(self.default_base(&environment, &remote, project).await?);
        }
        if branch.is_empty() {
            branch.push(record.branch());
        }
        for name in branch.iter().chain(&base).chain(&tag) {
            require_ref_name(&name.replacen('*', "x", 1))?;
        }
        if actions.contains(&StepKind::Merge) {
            let api = Api(&repository);
            let allowed = api.merge_methods(&method, &base, environment.for_queries(&self.cancel)).await;
            method = allowed.map_err(|fault| environment.masked(fault))?;
        } else if method.is_empty() {
            method.push(MergeMethod::Merge);
        }
        let each = actions.iter().map(|kind| match kind {
            StepKind::Ci => 0,
            StepKind::Command => command.len().max(1) as u32,
            _ => 1,
        });
        let is_completed = matches!(record.state, TaskState::Completed { .. });
        let commit = input.commit.as_deref().map(full_id).transpose()?;
        let terms = GrantTerms {
            uses: input.uses.unwrap_or(each.sum()),
            once_each: input.uses.is_none(),
            commit: commit.or(is_completed.then(|| project.head.clone())),
            allowed: Allowed { branch, base, method, tag, command, probe },
            project: project.name.clone(),
            actions,
            repository,
            expires_at,
        };
        self.answer(&task, |board| {
            board.issue_grant(terms).and_then(|id| board.grants.get(id).map(grant_view))
        })
        .await
    }

    async fn grant_revoke(&self, GrantRevoke { id }: GrantRevoke) -> Result<GrantView> {
        let task = self.task(id.task()).await?;
        self.answer(&task, |board| board.revoke_grant(id).and_then(|()| board.grants.get(id).map(grant_view)))
            .await
    }

    async fn grant_list(&self, input: GrantList) -> Result<Page<GrantView>> {
        Ok(self.task(input.task).await?.board().grants.iter().map(grant_view).collect())
    }

    async fn workflow_preview(&self, input: WorkflowPreview) -> Result<ReleaseTarget> {
        let task = self.task(input.task).await?;
        let board = task.board();
        let record = board.task();
        let project = record.project(input.project.as_ref())?;
        let body = description(record)?;
        if let Some(life) = &input.watch_for {
            self.watch_terms(&task, &project.name, life, input.interval).await?;
        }
        let environment = release::environment(&task, self.variables.clone()).await?;
        let (remote, repository) =
            self.repository(&environment, project, (input.remote, input.repo), true).await?;
        let queries = environment.for_queries(&self.cancel);
        let base = match input.base {
            Some(base) => base,
            None => self.default_base(&environment, &remote, project).await?,
        };
        let plan = ReleasePlan {
            project: project.name.clone(),
            repository,
            commit: project.head.clone(),
            branch: input.branch.unwrap_or_else(|| record.branch()),
            base: Some(base.clone()),
            title: pull_text::title(record),
            body,
            draft: false,
            summary: None,
            ci_timeout: 0.0,
            ci_interval: 0.0,
        };
        require_ref_name(&plan.branch).and(require_ref_name(&base)).and(require_order(&[Step::Pr], &plan))?;
        let hint = "Nothing was pushed. `gh auth status` shows whether gh is installed and logged in; --repo names the repository.";
        let open = open_pull(&plan, queries).await.map_err(|fault| environment.masked(fault).hint(hint))?;
        let has_earlier_commits = !remote.is_known_to_hold(&project.base, queries).await?;
        let ReleasePlan { project, repository, commit, branch, title, body, .. } = plan;
        Ok(ReleaseTarget {
            project,
            repository,
            commit,
            branch,
            base,
            title,
            body,
            has_earlier_commits,
            open,
        })
    }

    async fn workflow_list(&self, input: WorkflowList) -> Result<Page<Workflow>> {
        Ok(self.task(input.task).await?.board().workflows.iter().cloned().collect())
    }

    async fn workflow_create(&self, input: WorkflowCreate) -> Result<Workflow> {
        let task = self.task(input.task).await?;
        self.answer(&task, |board| {
            let task = board.task();
            let summary = description(board.task())?;
            if task.delivered().is_none() {
                let hint = format!("Run `tenon task deliver {}` first.", task.id);
                let message = "Your repository does not have the task's commit yet";
                return refuse(Code::new("not_delivered"), message, hint);
            }
            let Some(grant) = input.grant.or(board.grants.iter().next_back().map(|grant| grant.id)) else {
                let id = task.id;
                let hint =
                    format!("A grant comes from `tenon task grant issue {id}`, which only the user can run.");
                return refuse(Code::new("no_grant"), "Finishing a task authorises no release", hint);
            };
            let GrantTerms { project, repository, allowed, .. } = &board.grants.get(grant)?.terms;
            let steps = steps(&input.step, &input.probe, allowed)?;
            let needs_base = steps.contains(&Step::Pr) && repository.forge.is_some();
            let title = text::plain(input.title.as_ref().unwrap_or(&task.plan.title));
            let title = text::line(&title, TITLE_LIMIT);
            let body = text::plain(input.body.as_ref().unwrap_or(&summary));
            let is_users = body != summary || title != pull_text::title(task);
            let plan = ReleasePlan {
                project: project.clone(),
                repository: repository.clone(),
                commit: task.project(Some(project))?.head.clone(),
                branch: chosen("branch", input.branch.as_deref(), &allowed.branch)
                    .unwrap_or_else(|_| task.branch()),
                base: needs_base.then(|| chosen("base", input.base.as_deref(), &allowed.base)).transpose()?,
                title,
                body: text::clip(&body, BODY_LIMIT + 100, "It is longer.").into_owned(),
                draft: input.draft,
                summary: is_users.then(|| summary.clone()),
                ci_timeout: seconds(input.ci_timeout, 3600.0)?,
                ci_interval: seconds(input.ci_interval, 10.0)?,
            };
            plan.base.iter().chain([&plan.branch]).try_for_each(|name| require_ref_name(name))?;
            board.create_workflow(grant, plan, steps).and_then(|id| board.workflows.get(id).cloned())
        })
        .await
    }

    async fn workflow_run(&self, WorkflowRun { id }: WorkflowRun) -> Result<Workflow> {
        self.set_running(id, |board| board.run_workflow(id)).await
    }

    async fn workflow_resume(&self, WorkflowResume { id, grant }: WorkflowResume) -> Result<Workflow> {
        self.set_running(id, |board| board.resume_workflow(id, grant)).await
    }

    async fn workflow_stop(&self, WorkflowStop { id }: WorkflowStop) -> Result<Workflow> {
        let by_hand =
            Fault::new(Code::CANCELLED, "It was stopped by hand. A step that has begun runs to its end");
        self.answer(&*self.task(id.task()).await?, |board| {
            board.stop_workflow(id, by_hand).and_then(|()| board.workflows.get(id).cloned())
        })
        .await
    }

    async fn workflow_status(&self, WorkflowStatus { id, wait }: WorkflowStatus) -> Result<Workflow> {
        let task = self.task(id.task()).await?;
        let is_idle = |board: &Board| board.running_workflow().is_none_or(|it| it.id != id);
        let (board, _) = task.store.wait_for(|board, _| !wait || is_idle(board)).await;
        board.workflows.get(id).cloned()
    }

    async fn pr_watch(&self, PrWatch { workflow, expires, interval }: PrWatch) -> Result<TaskView> {
        let task = self.working_task(workflow.task()).await?;
        let _alone = task.delivering.lock().await;
        let plan = task.board().pull_to_watch(workflow)?.0.clone();
        let life = expires.as_deref().unwrap_or(WATCH_LIFE);
        let (expires_at, interval) = self.watch_terms(&task, &plan.project, life, interval).await?;
        let _entered = task.merges.enter_also_completed(&self.cancel).await?;
        let environment = release::environment(&task, self.variables.clone()).await?;
        let shared = release::watch::fetch_base(&task, &plan, environment.for_queries(&self.cancel)).await;
        let shared = shared.map_err(|fault| environment.masked(fault))?;
        self.answer(&task, |board| {
            board.start_watch(workflow, expires_at, interval, shared)?;
            *lock(&task.release_variables) = self.variables.clone();
            Ok(views::task_view(&task, board))
        })
        .await
    }

    async fn pr_unwatch(&self, input: PrUnwatch) -> Result<TaskView> {
        let task = self.task(input.task).await?;
        self.answer(&task, |board| board.stop_watch().map(|()| views::task_view(&task, board))).await
    }
}
