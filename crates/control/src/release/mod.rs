//! Carrying a workflow out. Each step asks the outside world first, and saves its intent before its effect.

mod checks;
mod forge;
mod steps;

use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use tenon_git::{Checkout, Errand, Leash, Remote};
use tenon_host::tool::blocking;
use tenon_tasks::{Binding, RecordId, Stage, Step, StepState, WorkflowId, WorkflowState, refuse};
use tenon_types::{CancellationToken, Code, Fault, Secrets, text};

pub(crate) use self::forge::open_pull;
use self::steps::World;
use crate::desk::Desk;
use crate::workspace::LOG_LIMIT;
use crate::{Result, lock};

/// For a question to the outside world, and for an effect on it.
const LOOK_PATIENCE: Duration = Duration::from_secs(5 * 60);
const ACT_PATIENCE: Duration = Duration::from_secs(60 * 60);
/// How often, a tenth of a second apart, a resume sees whether an earlier try's process has ended.
const LEASH_LOOKS: u32 = 20;

/// What the programs of a release get of the user's environment, and what is hidden in their errors.
pub(crate) struct Envoy {
    env: Vec<(String, String)>,
    secrets: Secrets,
}

impl Envoy {
    pub fn looking<'a>(&'a self, cancel: &'a CancellationToken) -> Errand<'a> {
        Errand { env: &self.env, patience: LOOK_PATIENCE, cancel, leash: None }
    }

    /// Git and `gh` may quote a token.
    pub fn masked(&self, fault: Fault) -> Fault {
        let message = text::clip(&self.secrets.mask(&fault.message), LOG_LIMIT, "It is longer.").into_owned();
        Fault { message, ..fault }
    }
}

impl Desk {
    /// For the variables of a user's command. The providers' keys stay behind, also those that only it has.
    pub async fn envoy(&self, mut env: Vec<(String, String)>) -> Result<Envoy> {
        let mut config = self.config().await?;
        blocking(move || {
            let secrets = config.all_secrets();
            config.environment.variables =
                env.iter().map(|(name, value)| (name.into(), value.into())).collect();
            secrets.learn(&config.all_secrets());
            env.retain(|(_, value)| !secrets.holds_provider_key(value));
            Envoy { env, secrets }
        })
        .await
    }

    pub async fn remote(&self, project: &Binding, name: &str, errand: Errand<'_>) -> Result<Remote> {
        Remote::of(Checkout::find(&self.hub.project_of(project)?.path).await?, name, errand).await
    }

    fn release_folder(&self, id: WorkflowId) -> PathBuf {
        self.hub.state_dir.join("work").join(format!("{}-workflow-{}", self.id, id.number()))
    }

    /// Until the workflow is no longer running. `cancel` ends a look or a wait, but never an effect.
    pub async fn release(&self, id: WorkflowId, cancel: &CancellationToken) -> Result {
        let env = lock(&self.live).release_env.clone();
        let envoy = match self.envoy(env).await {
            Ok(envoy) => envoy,
            Err(fault) => return self.record(|board| board.stop_workflow(id, fault)).await,
        };
        while !cancel.is_cancelled() && self.board().running_workflow().is_some_and(|it| it.id == id) {
            match self.take_step(id, envoy.looking(cancel)).await {
                Err(fault) if !cancel.is_cancelled() => {
                    self.record(|board| board.stop_workflow(id, envoy.masked(fault))).await?;
                }
                _ => {}
            }
        }
        if self.board().workflows.get(id)?.state == WorkflowState::Completed {
            let folder = self.release_folder(id);
            blocking(move || drop(std::fs::remove_dir_all(folder))).await?;
        }
        Ok(())
    }

    async fn take_step(&self, id: WorkflowId, look: Errand<'_>) -> Result {
        let board = self.board();
        let workflow = board.workflows.get(id)?;
        let Some((position, stage)) = workflow.current() else { return Ok(()) };
        let (step, repository) = (&stage.step, &workflow.plan.repository);
        // What a step in doubt did is worth knowing under any grant. But a probe is the grant's own command.
        if stage.state == StepState::Pending || matches!(step, Step::Command { .. }) {
            board.authorize_step(id, Timestamp::now())?;
        }
        let folder = self.release_folder(id);
        let log = |id, position: usize| self.release_folder(id).join(format!("step-{}.log", position + 1));
        for other in board.workflows.iter().filter(|other| other.id != id) {
            let is_in_doubt = |it: &Stage| it.step == *step && matches!(it.state, StepState::Begun { .. });
            if let Some((position, _)) = other.current().filter(|(_, stage)| is_in_doubt(stage)) {
                leash(log(other.id, position)).await?;
            }
        }
        let leash = leash(log(id, position)).await?;
        let remote = self
            .remote(board.task().project(Some(&workflow.plan.project))?, &repository.remote, look)
            .await?;
        if remote.url() != repository.url {
            let message = format!(
                "The remote {} is now {}, and no longer {}",
                repository.remote,
                remote.url(),
                repository.url
            );
            return refuse(
                "remote_changed",
                message,
                "Put it back, or issue a grant and make a plan for the new one.",
            );
        }
        let world = World { workflow, grant: board.grants.get(workflow.grant)?, remote, folder, look };
        if position == 0 && stage.state == StepState::Pending {
            world.foresee().await?;
        }
        if let Some(trace) = world.find(step).await? {
            return self.record(|board| board.finish_step(id, trace)).await;
        }
        self.record(|board| board.begin_step(id)).await?;
        if *step == Step::Ci {
            let is_allowed = || self.board().authorize_step(id, Timestamp::now());
            let trace = world.await_checks(is_allowed).await?;
            return self.record(|board| board.finish_step(id, trace)).await;
        }
        let never = CancellationToken::new();
        let acting =
            world.act(step, Errand { patience: ACT_PATIENCE, cancel: &never, leash: Some(&leash), ..look });
        // The program outlives a Controller that stops, as it would a killed one.
        let Some(acted) = self.hub.stopping.run_until_cancelled(acting).await else { return Ok(()) };
        // A program that fails may have had its effect all the same.
        let trace = match acted {
            Ok(Some(trace)) => trace,
            Ok(None) => world.find(step).await?.ok_or_else(|| {
                Fault::new(
                    Code::new("step_pending"),
                    "The forge has taken the request, but not carried it out yet",
                )
                .hint("It may be in a merge queue. Resume the workflow later.")
            })?,
            Err(fault) if matches!(step, Step::Command { .. }) => return Err(fault),
            Err(fault) => world.find(step).await.ok().flatten().ok_or(fault)?,
        };
        self.record(|board| board.finish_step(id, trace)).await
    }
}

/// While a process of an earlier try lives, "absent" would prove nothing.
async fn leash(path: PathBuf) -> Result<Leash> {
    for _ in 0..LEASH_LOOKS {
        let own = path.clone();
        if let Some(leash) = blocking(move || Leash::take(&own)).await?? {
            return Ok(leash);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let hint = format!("Resume once it has ended. It writes its errors to {}.", path.display());
    refuse("step_running", "A process of this step's earlier try is still running", hint)
}
