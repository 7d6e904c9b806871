use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use tenon_git::with_lfs_sizes;
use tenon_ops::*;
use tenon_tasks::*;
use tenon_types::{Code, Fault, text};

use crate::caller::{Caller, PendingAnswer};
use crate::errors::joined;
use crate::roles::ResolvedRole;
use crate::screening::FileScreen;
use crate::storage::TaskQuery;
use crate::task::LoadedTask;
use crate::{Result, bulletins, completion, prompts, views};

const STATUSES: &[&str] = &["draft", "active", "paused", "completed", "cancelled", "archived"];
const DIFF_LIMIT: usize = 16 << 20;

fn edit(settings: TaskSettings, title: Option<String>, brief: Option<String>) -> Result<TaskEdit> {
    let TaskSettings { tag, pass_env, .. } = settings;
    pass_env.iter().try_for_each(|name| tenon_agent::config::require_variable_name(name))?;
    let tags = (!tag.is_empty()).then(|| tag.into_iter().filter(|tag| !tag.trim().is_empty()).collect());
    Ok(TaskEdit {
        pass_env,
        title,
        brief,
        tags,
        priority: settings.priority,
        review: settings.review,
        max_tokens: settings.max_tokens,
        max_cost: settings.max_cost,
        max_attempts: settings.max_attempts,
        recipe: Recipe { checks: settings.check, setup: settings.setup, copy: settings.copy },
    })
}

fn within<T: PartialOrd + std::fmt::Display + From<u8>>(limit: T, most: T) -> Result<T> {
    if limit < T::from(1) || limit > most {
        return invalid(format!("The limit must be from 1 to {most}"), "Give another.");
    }
    Ok(limit)
}

/// The bases and the commits of a lane's Run, or of one that gave a Candidate.
fn made_by(board: &Board, id: RunId) -> Result<(Commits, Commits)> {
    let run = board.runs.get(id)?;
    let bases = board.assignment_of(run)?.bases.clone();
    let Some(commits) =
        run.made.as_ref().map(|it| &it.commits).or(board.candidate_of(id).map(|it| &it.commits))
    else {
        let hint = "A lane has them once it has ended, and any other Run once it has completed.";
        return refuse(Code::new("no_result"), format!("{id} has no commits on record"), hint);
    };
    Ok((bases, commits.clone()))
}

/// With no Leader to make it, the user needs the main workspace as soon as a task is active.
fn begin(
    task: &LoadedTask,
    board: &mut Board,
    transition: fn(&mut Board) -> Result,
) -> Result<PendingAnswer<TaskView>> {
    transition(board)?;
    let mut doubt = None;
    if board.task().plan.lead == Lead::Manual && board.task().state != TaskState::Draft {
        board.claim(WorkspaceId::Main);
        doubt = Some(without_workspace(task, "Tenon stopped while it made it"));
    }
    Ok(PendingAnswer { answer: views::task_view(task, board), doubt })
}

fn without_workspace(task: &LoadedTask, cause: &str) -> Fault {
    let message = format!("{} is active, but its main workspace is not ready: {cause}", task.id);
    Fault::new(Code::new("workspace_missing"), message).hint("The task's next dispatch or submit makes it.")
}

impl Caller {
    fn require_projects(&self, plan: &TaskPlan) -> Result {
        plan.projects.iter().try_for_each(|project| self.services.project_of(project).map(drop))
    }

    /// The step after [`begin`].
    async fn open_for_user(&self, task: &LoadedTask, begun: PendingAnswer<TaskView>) -> Result<TaskView> {
        if begun.doubt.is_none() {
            return Ok(begun.answer);
        }
        let _alone = task.workspaces.main.lock().await;
        let board = task.board();
        let opened = match board.task().state {
            TaskState::Active => task.workspaces.open(WorkspaceId::Main, &board.task().heads()).await,
            _ => Ok(()),
        };
        let opened = opened.map_err(|fault| without_workspace(task, &fault.message));
        self.finish_answer(task, begun, opened, |_| Ok(())).await
    }

    /// Stores a new task, together with its first transition.
    async fn create(
        &self,
        mut plan: TaskPlan,
        edit: &TaskEdit,
        first: fn(&mut Board) -> Result,
    ) -> Result<TaskView> {
        plan.edit(edit)?;
        let mut last = self.services.registry.lock().await;
        self.require_projects(&plan)?;
        // No other call may load it from the store before it is in memory.
        let unseen = self.tasks.loading.lock().await;
        let task = LoadedTask::new(&self.services, Board::draft(TaskId(*last + 1), plan, Timestamp::now()));
        task.config.set_environment(self.environment.clone());
        let begun = self.answer_pending(&task, |board| {
            board.announce();
            begin(&task, board, first)
        });
        let begun = begun.await?;
        *last += 1;
        self.tasks.admit(&task).await;
        drop((last, unseen));
        self.open_for_user(&task, begun).await
    }

    /// Makes a stored task active.
    async fn set_going(
        &self,
        task: Arc<LoadedTask>,
        transition: fn(&mut Board) -> Result,
    ) -> Result<TaskView> {
        let begun = self.answer_pending(&task, |board| begin(&task, board, transition)).await?;
        self.open_for_user(&task, begun).await
    }

    /// It loads only a task that may. One that cannot be loaded does need the user.
    async fn calls_for_user(&self, record: &Task) -> Result<bool> {
        let may_call = match record.state {
            TaskState::Cancelled | TaskState::Archived { .. } => false,
            _ if record.delivered().is_some() => self.services.storage.has_workflow(record.id).await?,
            _ => !record.is_answered(),
        };
        if !may_call {
            return Ok(false);
        }
        let task = self.task(record.id).await.ok();
        Ok(task.is_none_or(|task| views::task_view(&task, &task.board()).calls_for_user()))
    }

    /// All that a completion would deliver now. A Leader's edits count once its turn has ended, or it asks.
    async fn range_to_deliver(&self, task: &LoadedTask) -> Result<(Commits, Commits)> {
        let board = task.board();
        let is_at_rest = self.actor == Actor::Leader || board.wants_leader().is_none();
        if is_at_rest && board.task().require_started().is_ok() {
            let workspaces = Arc::clone(&task.workspaces);
            // Spawned, since a caller that only reads may leave at any moment.
            joined(tokio::spawn(async move { workspaces.save_main().await })).await?;
        }
        let board = task.board();
        let forks = board.task().plan.projects.iter().map(|it| (it.name.clone(), it.fork().clone()));
        Ok((forks.collect(), board.task().heads()))
    }

    /// One transition, answered with the task.
    async fn step(
        &self,
        task: Arc<LoadedTask>,
        transition: impl FnOnce(&mut Board) -> Result,
    ) -> Result<TaskView> {
        self.answer(&task, |board| transition(board).map(|()| views::task_view(&task, board))).await
    }
}

impl TaskOperations for Caller {
    async fn task_start(
        &self,
        TaskStart { goal, options, title, path, name, plan: plans_first }: TaskStart,
    ) -> Result<TaskView> {
        if plans_first && options.manual {
            return invalid("A task that you lead yourself has no Leader to plan it", "Choose one.");
        }
        let title =
            title.unwrap_or_else(|| text::line(goal.trim_start().lines().next().unwrap_or_default(), 100));
        let mut edit = edit(options.settings.clone(), Some(title), Some(goal))?;
        let checkout = self.checkout(path.as_deref().unwrap_or(Path::new("."))).await?;
        let mut plan = self.plan(&options, &edit, true).await?;
        self.require_team(&plan).await?;
        let worktrees = checkout.worktrees().await?;
        let project = {
            let _alone = self.services.registry.lock().await;
            let named = name.as_ref().map(|name| {
                self.services.project(name).ok().filter(|project| worktrees.contains(&project.path))
            });
            match named.unwrap_or_else(|| self.project_in(checkout.top(), &worktrees)) {
                Some(project) => (*project).clone(),
                // A new project keeps the recipe for later tasks. For a known one, it is this task's own.
                None => {
                    // A linked worktree may be removed long before the main one.
                    let top = worktrees.first().map_or(checkout.top(), PathBuf::as_path);
                    let project = self.new_project(top, name, &std::mem::take(&mut edit.recipe))?;
                    self.put_project(&project, None).await.map(|()| project)?
                }
            }
        };
        plan.projects.push(self.bind(&project, Some(checkout), &plan, &options).await?);
        self.create(plan, &edit, if plans_first { Board::request_plan } else { Board::activate }).await
    }

    async fn task_create(
        &self,
        TaskCreate { options, project, title, brief }: TaskCreate,
    ) -> Result<TaskView> {
        let edit = edit(options.settings.clone(), Some(title.clone()), Some(brief.unwrap_or(title)))?;
        let mut plan = self.plan(&options, &edit, false).await?;
        if project.is_empty() {
            return invalid("A task needs a project", "Name one with --project.");
        }
        for project in project.iter().map(|name| self.services.project(name)).collect::<Result<Vec<_>>>()? {
            if plan.projects.iter().all(|bound| bound.name != project.name) {
                let here = self.own_worktree(&project).await;
                plan.projects.push(self.bind(&project, here, &plan, &options).await?);
            }
        }
        self.create(plan, &edit, |_| Ok(())).await
    }

    async fn task_activate(&self, input: TaskActivate) -> Result<TaskView> {
        let task = self.working_task(input.task).await?;
        let board = task.board();
        board.task().require(board.task().state == TaskState::Draft)?;
        self.require_team(&board.task().plan).await?;
        self.set_going(task, Board::activate).await
    }

    async fn task_list(
        &self,
        TaskList { status, project, tag, limit, cursor }: TaskList,
    ) -> Result<Page<TaskLine>> {
        let limit = usize::from(within(limit.unwrap_or(20), 100)?);
        let status = status.map(|status| status.trim().to_lowercase());
        if status.as_deref().is_some_and(|status| !STATUSES.contains(&status)) {
            return invalid("No task has that status", format!("Name one of {}.", STATUSES.join(", ")));
        }
        let binding = tenon_types::Digest::of(format!("{status:?} {project:?} {tag:?}"));
        let binding = format!("{}.", text::head(binding.as_str(), 8));
        let Some(before) = cursor.map_or(Some(u32::MAX), |it| it.strip_prefix(&binding)?.parse().ok()) else {
            let message = "The cursor is not from this listing";
            return refuse(Code::INVALID_CURSOR, message, "List again without --cursor.");
        };
        let mut tasks =
            self.services.storage.tasks(TaskQuery { status, project, tag, before, limit: limit + 1 }).await?;
        let has_more = tasks.split_off(limit.min(tasks.len())).pop().is_some();
        let next_cursor = tasks.last().filter(|_| has_more).map(|last| format!("{binding}{}", last.id.0));
        let mut items = Vec::new();
        for task in tasks {
            let needs_user = self.calls_for_user(&task).await?;
            let watch = self.watch_status(&task).await?;
            items.push(views::task_line(&self.services, task, needs_user, watch));
        }
        Ok(Page { items, next_cursor })
    }

    async fn task_show(&self, input: TaskShow) -> Result<TaskView> {
        let task = self.task(input.task).await?;
        Ok(views::task_view(&task, &task.board()))
    }

    async fn task_events(
        &self,
        TaskEvents { task, cursor, limit, changed_since }: TaskEvents,
    ) -> Result<Events> {
        let task = self.task(task).await?;
        let after = cursor.unwrap_or(0);
        let limit = within(limit.unwrap_or(200), 1000)?;
        let is_new = |board: &Board, revision| Some(revision) != changed_since || board.task().events > after;
        let (board, revision) = task.store.wait_for(is_new).await;
        let through = board.task().events.min(after.saturating_add(limit.into()));
        let items = self.services.storage.events(task.id, after, through).await?;
        let next_cursor = (through < board.task().events).then(|| through.to_string());
        Ok(Events { page: Page { items, next_cursor }, revision })
    }

    async fn task_news(&self, TaskNews { cursor, since, wait }: TaskNews) -> Result<Bulletins> {
        let since = match since.map(|since| since.parse()) {
            Some(Ok(since)) => since,
            Some(Err(_)) => {
                return invalid("That is not a time", "Give one like 2030-01-31T09:00:00Z.");
            }
            None if cursor.is_some() => Timestamp::MIN,
            None => Timestamp::now() - jiff::SignedDuration::from_hours(24),
        };
        bulletins::after(&self.tasks, cursor.unwrap_or(0), since, wait).await
    }

    async fn task_context(&self, input: TaskContext) -> Result<Document> {
        let task = self.task(input.task).await?;
        Ok(Document { text: prompts::context(&task, &task.board())? })
    }

    async fn task_usage(&self, input: TaskUsage) -> Result<UsageView> {
        let board = self.task(input.task).await?.board();
        let sessions = board.sessions.iter().cloned().collect();
        Ok(UsageView { id: input.task, spend: board.spend(), budget: board.task().plan.budget, sessions })
    }

    async fn task_diff(&self, input: TaskDiff) -> Result<Document> {
        let task = self.task(input.task).await?;
        let board = task.board();
        let (bases, commits) = match (input.candidate, input.run) {
            (Some(_), Some(_)) => {
                return invalid("A diff is of a Candidate or of a Run", "Choose one.");
            }
            (Some(candidate), None) => board.range(ReviewSubject::Candidate { candidate })?,
            (None, Some(id)) => made_by(&board, id)?,
            (None, None) => self.range_to_deliver(&task).await?,
        };
        let mut text = String::new();
        for (project, base) in task.store.projects_at(&bases) {
            let Some(commit) = commits.get(&project.name) else { continue };
            if bases.len() > 1 {
                text += &format!("# {}\n", project.name);
            }
            let repo = self.services.repo(&project);
            let diff = if self.actor == Actor::User {
                repo.diff(&base, commit, DIFF_LIMIT).await?
            } else {
                let mut files = repo.file_diffs(&base, commit).await?;
                FileScreen::of(&task.config).await?.patches(&repo, [&base, commit], &mut files).await?;
                let too_long = |path| format!("[The diff of {path:?} is left out for its length.]\n");
                files.into_iter().map(|file| file.patch.unwrap_or_else(|| too_long(file.path))).collect()
            };
            text += &with_lfs_sizes(&diff);
        }
        Ok(Document { text })
    }

    async fn task_update(
        &self,
        TaskUpdate { task, settings, title, brief, allow_network }: TaskUpdate,
    ) -> Result<TaskView> {
        let task = self.working_task(task).await?;
        let flags = settings.agent.clone();
        let board = task.board();
        let edit = edit(settings, title, brief)?;
        let mut plan = board.task().plan.clone();
        let mut chosen = AgentChoices::default();
        let mut agents = Vec::new();
        plan.grants.network |= allow_network;
        if !flags.is_empty() {
            plan.edit(&edit).and(plan.launch.agents.choose(&flags)).and(chosen.choose(&flags))?;
            self.require_chosen(&plan, &chosen).await?;
            let config = task.config.load().await?;
            for role in config.role_names() {
                agents.extend(ResolvedRole::of(config.clone(), &role, &plan).await.map(|it| it.agent));
            }
        }
        self.step(task, |board| {
            if allow_network {
                board.allow_network()?;
            }
            board.choose_agents(&flags, &agents).and_then(|()| board.update(&edit))
        })
        .await
    }

    async fn task_pause(&self, input: TaskPause) -> Result<TaskView> {
        self.step(self.task(input.task).await?, Board::pause).await
    }

    async fn task_resume(&self, input: TaskResume) -> Result<TaskView> {
        let task = self.task(input.task).await?;
        let is_held_up = task.store.obstacle(&task.board()).is_some();
        // This starts the jobs again that have failed, also those of a draft or a completed task.
        let task = self.working_task(input.task).await?;
        self.step(task, |board| match board.task().state {
            TaskState::Draft | TaskState::Completed { .. } if is_held_up => Ok(()),
            _ => board.resume(),
        })
        .await
    }

    async fn task_complete(&self, input: TaskComplete) -> Result<TaskView> {
        let task = self.working_task(input.task).await?;
        completion::complete(self, &task, &input).await
    }

    async fn task_sync(&self, input: TaskSync) -> Result<SyncView> {
        self.sync(input).await
    }

    async fn task_deliver(&self, input: TaskDeliver) -> Result<SyncView> {
        self.deliver(input).await
    }

    async fn task_cancel(&self, input: TaskCancel) -> Result<TaskView> {
        let task = self.task(input.task).await?;
        let view = self.step(Arc::clone(&task), Board::cancel).await?;
        task.store.activity().integration.iter().for_each(|(_, cancel)| cancel.cancel());
        Ok(view)
    }

    async fn task_reopen(&self, input: TaskReopen) -> Result<TaskView> {
        let task = self.working_task(input.task).await?;
        self.require_projects(&task.board().task().plan)?;
        self.set_going(Arc::clone(&task), Board::reopen).await?;
        self.adopt(&task).await?;
        self.step(task, |_| Ok(())).await
    }

    async fn task_archive(&self, input: TaskArchive) -> Result<TaskView> {
        self.step(self.task(input.task).await?, Board::archive).await
    }
}
