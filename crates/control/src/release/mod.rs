//! Carrying a workflow out. Each step asks the outside world first, and saves its intent before its effect.

mod api;
mod checks;
mod forge;
mod pull_news;
pub(crate) mod pull_text;
mod steps;
pub(crate) mod watch;

use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use tenon_git::{ProcessLock, ProgramRunner, Remote};
use tenon_host::tool::blocking;
use tenon_tasks::*;
use tenon_types::{CancellationToken, Code, Fault, Secrets, layout, text};

pub(crate) use self::api::Api;
pub(crate) use self::forge::open_pull;
use self::steps::StepRunner;
use crate::errors::{LOG_LIMIT, warn_if_left};
use crate::task::LoadedTask;
use crate::{Result, lock};

/// For a question to the outside world, and for an effect on it.
const QUERY_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const EFFECT_TIMEOUT: Duration = Duration::from_secs(60 * 60);
/// How often, a tenth of a second apart, a resume sees whether an earlier try's process has ended.
const LOCK_TRIES: u32 = 20;

/// What the programs of a release get of the user's environment, and what is hidden in their errors.
pub(crate) struct ReleaseEnvironment {
    env: Vec<(String, String)>,
    secrets: Secrets,
}

impl ReleaseEnvironment {
    pub fn for_queries<'a>(&'a self, cancel: &'a CancellationToken) -> ProgramRunner<'a> {
        ProgramRunner { env: &self.env, timeout: QUERY_TIMEOUT, cancel, lock: None }
    }

    /// Git and `gh` may quote a token.
    pub fn masked(&self, fault: Fault) -> Fault {
        let message = text::clip(&self.secrets.mask(&fault.message), LOG_LIMIT, "It is longer.").into_owned();
        Fault { message, ..fault }
    }
}

/// For the variables of a user's command. The providers' keys stay behind, also those that only it has.
pub(crate) async fn environment(
    task: &LoadedTask,
    mut env: Vec<(String, String)>,
) -> Result<ReleaseEnvironment> {
    let mut config = task.config.load().await?;
    blocking(move || {
        let secrets = config.all_secrets();
        std::sync::Arc::make_mut(&mut config.environment).variables =
            env.iter().map(|(name, value)| (name.into(), value.into())).collect();
        secrets.learn(&config.all_secrets());
        env.retain(|(_, value)| !secrets.holds_provider_key(value));
        ReleaseEnvironment { env, secrets }
    })
    .await
}

fn release_folder(task: &LoadedTask, id: WorkflowId) -> PathBuf {
    task.services.state_dir.join(layout::WORKSPACES).join(format!("{}-workflow-{}", task.id, id.number()))
}

/// Until the workflow is no longer running. `cancel` ends a query or a wait, but never an effect.
pub(crate) async fn run(task: &LoadedTask, id: WorkflowId, cancel: &CancellationToken) -> Result {
    let env = lock(&task.release_variables).clone();
    let environment = match environment(task, env).await {
        Ok(environment) => environment,
        Err(fault) => return task.store.record(|board| board.stop_workflow(id, fault)).await,
    };
    while !cancel.is_cancelled() && task.board().running_workflow().is_some_and(|it| it.id == id) {
        match take_step(task, id, environment.for_queries(cancel)).await {
            Err(fault) if !cancel.is_cancelled() => {
                task.store.record(|board| board.stop_workflow(id, environment.masked(fault))).await?;
            }
            _ => {}
        }
    }
    if task.board().workflows.get(id)?.state == WorkflowState::Completed {
        let folder = release_folder(task, id);
        blocking(move || warn_if_left(std::fs::remove_dir_all(folder))).await?;
    }
    Ok(())
}

async fn take_step(task: &LoadedTask, id: WorkflowId, queries: ProgramRunner<'_>) -> Result {
    let board = task.board();
    let workflow = board.workflows.get(id)?;
    let Some((position, stage)) = workflow.current() else { return Ok(()) };
    let step = &stage.step;
    // What a step in doubt did is worth knowing under any grant. But a probe is the grant's own command.
    if stage.state == StepState::Pending || matches!(step, Step::Command { .. }) {
        board.authorize_step(id, Timestamp::now())?;
    }
    let folder = release_folder(task, id);
    let log = |id, position: usize| release_folder(task, id).join(format!("step-{}.log", position + 1));
    for other in board.workflows.iter().filter(|other| other.id != id) {
        let is_in_doubt = |it: &WorkflowStep| it.step == *step && matches!(it.state, StepState::Begun { .. });
        if let Some((position, _)) = other.current().filter(|(_, stage)| is_in_doubt(stage)) {
            process_lock(log(other.id, position)).await?;
        }
    }
    let held = process_lock(log(id, position)).await?;
    let remote = planned_remote(task, &workflow.plan, queries).await?;
    let steps = StepRunner {
        board: &board,
        workflow,
        grant: board.grants.get(workflow.grant)?,
        remote,
        folder,
        queries,
    };
    if position == 0 && stage.state == StepState::Pending {
        steps.check_versions().await?;
        steps.check_method().await?;
    }
    if let Some(outcome) = steps.find(step).await? {
        return task.store.record(|board| board.finish_step(id, outcome)).await;
    }
    task.store.record(|board| board.begin_step(id)).await?;
    if *step == Step::Ci {
        let is_allowed = || task.board().authorize_step(id, Timestamp::now());
        let outcome = steps.await_checks(is_allowed).await?;
        return task.store.record(|board| board.finish_step(id, outcome)).await;
    }
    let never = CancellationToken::new();
    let acting = steps
        .act(step, ProgramRunner { timeout: EFFECT_TIMEOUT, cancel: &never, lock: Some(&held), ..queries });
    // The program outlives a Controller that stops, as it would a killed one.
    let Some(acted) = task.services.stopping.run_until_cancelled(acting).await else { return Ok(()) };
    // A program that fails may have had its effect all the same.
    let outcome = match acted {
        Ok(Some(outcome)) => outcome,
        Ok(None) => steps.find(step).await?.ok_or_else(|| {
            let message = "The forge has taken the request, but not carried it out yet";
            Fault::new(Code::new("step_pending"), message)
                .hint("It may be in a merge queue. Resume the workflow later.")
        })?,
        Err(fault) if matches!(step, Step::Command { .. }) => return Err(fault),
        Err(fault) => steps.find(step).await.ok().flatten().ok_or(fault)?,
    };
    task.store.record(|board| board.finish_step(id, outcome)).await
}

/// Refuses one that has been given another address.
async fn planned_remote(task: &LoadedTask, plan: &ReleasePlan, queries: ProgramRunner<'_>) -> Result<Remote> {
    let Repository { remote: name, url, .. } = &plan.repository;
    let checkout = task.services.checkout(task.board().task().project(Some(&plan.project))?).await?;
    let remote = Remote::of(checkout, name, queries).await?;
    if remote.url() != *url {
        let message = format!("The remote {name} is now {}, and no longer {url}", remote.url());
        let hint = "Put it back, or issue a grant and make a plan for the new one.";
        return refuse(code::REMOTE_CHANGED, message, hint);
    }
    Ok(remote)
}

/// While a process of an earlier try lives, "absent" would prove nothing.
async fn process_lock(path: PathBuf) -> Result<ProcessLock> {
    for _ in 0..LOCK_TRIES {
        let own = path.clone();
        if let Some(held) = blocking(move || ProcessLock::take(&own)).await?? {
            return Ok(held);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let hint = format!("Resume once it has ended. It writes its errors to {}.", path.display());
    refuse(Code::new("step_running"), "A process of this step's earlier try is still running", hint)
}
