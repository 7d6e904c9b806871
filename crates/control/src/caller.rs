//! One call of an operation: who makes it, what that caller may reach, and making it only once.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;
use tenon_agent::{Config, Environment};
use tenon_ops::protocol::{Call, CallerContext, CallerKind};
use tenon_ops::{Effect, Role};
use tenon_tasks::{
    Actor, Board, GateOutcome, LINE_LIMIT, RecordId, RoleSessionId, Seat, TaskFlags, TaskId, TaskState,
    refuse,
};
use tenon_types::{CancellationToken, Digest, Fault, Object};

use crate::roles::plain_http;
use crate::services::Services;
use crate::storage::{Request, StoredAnswer};
use crate::task::LoadedTask;
use crate::tasks::LoadedTasks;
use crate::{Result, kept_variables, lock};

/// The fields that are prose, in which secrets are masked before they are stored.
const PROSE: &[&str] = &[
    "accept",
    "answer",
    "body",
    "brief",
    "goal",
    "input",
    "objective",
    "option",
    "override",
    "reason",
    "summary",
    "text",
    "title",
];

pub(crate) struct Caller {
    pub services: Arc<Services>,
    pub tasks: Arc<LoadedTasks>,
    pub actor: Actor,
    /// Ends what takes long, such as checks.
    pub cancel: CancellationToken,
    who: Who,
    request: Option<Request>,
}

/// A stored change, with what its caller is told if the step after it succeeds, and if that is not known.
pub(crate) struct Unsettled<T> {
    pub answer: T,
    pub doubt: Option<Fault>,
}

enum Who {
    User(CallerContext),
    Role(RoleSessionId),
}

pub(crate) fn role_of(seat: Seat) -> Role {
    match seat {
        Seat::Leader => Role::Leader,
        Seat::Worker(_) | Seat::Lane(_) => Role::Worker,
        Seat::Reviewer(_) => Role::Reviewer,
    }
}

impl Caller {
    pub async fn user(
        tasks: &Arc<LoadedTasks>,
        Call { path, mut input, request_id, caller }: Call,
    ) -> Result<Value> {
        let services = &tasks.services;
        let fingerprint = Digest::of(format!("{path}\0{}", Value::from(input.clone())));
        let spec = tenon_ops::spec(&path)?;
        if !spec.is_for(caller.speaker) {
            return refuse(
                "out_of_scope",
                format!("You may not call `{path}`"),
                "The user can, on the command line.",
            );
        }
        let is_change = spec.effect != Effect::Read;
        let request = request_id.filter(|_| is_change).map(|id| Request { id, fingerprint });
        let this = Self {
            services: Arc::clone(services),
            tasks: Arc::clone(tasks),
            actor: if caller.speaker == CallerKind::Operator { Actor::Operator } else { Actor::User },
            cancel: services.stopping.child_token(),
            who: Who::User(caller),
            request,
        };
        if is_change {
            this.mask(&mut input).await;
        }
        let Some(Request { id, fingerprint }) = &this.request else {
            return tenon_ops::call(&this, &path, &input).await;
        };
        if id.is_empty() || id.len() > LINE_LIMIT {
            return refuse(
                "invalid_input",
                format!("A request id has 1 to {LINE_LIMIT} bytes"),
                "Give another.",
            );
        }
        let turn = Arc::clone(lock(&services.requests).entry(id.clone()).or_default());
        let answer = async {
            let _alone = turn.lock().await;
            match services.storage.answer(id.clone()).await? {
                Some((earlier, answer)) if earlier == *fingerprint => answer,
                Some(_) => refuse(
                    "request_id_conflict",
                    format!("The request id {id:?} was used for another change"),
                    "Give each change its own.",
                ),
                None => tenon_ops::call(&this, &path, &input).await,
            }
        };
        let answer = answer.await;
        drop(turn);
        lock(&services.requests).retain(|_, turn| Arc::strong_count(turn) > 1);
        answer
    }

    /// A call by an agent. Its token, its role and its task's state are checked here, and again in the
    /// transaction of each change.
    pub async fn role(
        tasks: &Arc<LoadedTasks>,
        token: &str,
        path: &str,
        input: &Object,
        cancel: &CancellationToken,
    ) -> Result<Value> {
        let services = &tasks.services;
        let Some(session) = lock(&services.tokens).get(token).copied() else {
            return refuse("session_revoked", "This session's token is not valid", "Stop here.");
        };
        let seat = tasks.get(session.task()).await?.board().require_seated(session)?;
        if !tenon_ops::spec(path)?.roles.contains(&role_of(seat)) {
            return refuse(
                "out_of_scope",
                format!("Your role may not call `{path}`"),
                "Use the tools that you were given.",
            );
        }
        let this = Self {
            services: Arc::clone(services),
            tasks: Arc::clone(tasks),
            actor: seat.actor(),
            cancel: cancel.child_token(),
            who: Who::Role(session),
            request: None,
        };
        let mut input = input.clone();
        this.mask(&mut input).await;
        tenon_ops::call(&this, path, &input).await
    }

    async fn mask(&self, input: &mut Object) {
        let mut prose: Object = PROSE
            .iter()
            .filter_map(|&name| Some((name.into(), input.get(name).filter(|it| !it.is_null())?.clone())))
            .collect();
        if prose.is_empty() {
            return;
        }
        // A broken file must neither block the call nor uncover the environment's secrets.
        if let Ok(config) =
            self.config(self.launch()).await.or_else(|_| self.services.bare_config(self.environment()))
        {
            config.all_secrets().mask_object(&mut prose);
            input.extend(prose);
        }
    }

    pub fn environment(&self) -> Environment {
        let Who::User(CallerContext { variables, current_dir, .. }) = &self.who else {
            return self.services.environment.clone();
        };
        Environment {
            variables: variables.iter().map(|(name, value)| (name.into(), value.into())).collect(),
            current_dir: current_dir.clone(),
        }
    }

    pub fn variables(&self) -> &[(String, String)] {
        if let Who::User(surroundings) = &self.who { &surroundings.variables } else { &[] }
    }

    /// The configuration that the caller's own command names.
    pub fn launch(&self) -> TaskFlags {
        let config_file =
            if let Who::User(surroundings) = &self.who { surroundings.config_file.clone() } else { None };
        TaskFlags { config_file, ..TaskFlags::default() }
    }

    pub async fn config(&self, launch: TaskFlags) -> Result<Config> {
        self.services.load_config(self.environment(), launch).await
    }

    /// A path as the caller meant it.
    pub fn path(&self, given: &Path) -> PathBuf {
        let environment = self.environment();
        environment.resolve(&environment.current_dir, &given.to_string_lossy())
    }

    /// The task of an agent.
    pub fn own_task(&self) -> Option<TaskId> {
        if let Who::Role(session) = self.who { Some(session.task()) } else { None }
    }

    /// The only way to a task, so that no agent reaches another than its own.
    pub async fn task(&self, id: TaskId) -> Result<Arc<LoadedTask>> {
        match self.own_task() {
            Some(own) if own != id => {
                refuse("out_of_scope", format!("{id} is not your task"), format!("Name a record of {own}."))
            }
            _ => self.tasks.get(id).await,
        }
    }

    /// A task on which this call may set agents to work. They get the environment of the user's command,
    /// unless that has no usable model and an earlier one had.
    pub async fn working_task(&self, id: TaskId) -> Result<Arc<LoadedTask>> {
        let task = self.task(id).await?;
        // This also gives the limit on Workers. If it cannot be read, whatever needs it will say so.
        let earlier = task.config.load().await.ok();
        if !self.actor.speaks_for_user() {
            return Ok(task);
        }
        let launch = task.board().task().plan.launch.clone();
        let own = self.config(launch.clone()).await.ok();
        let has_model =
            |config: &Option<Config>| config.as_ref().is_some_and(|it| it.chain(plain_http(&launch)).is_ok());
        let is_usable = has_model(&own) || !has_model(&earlier);
        let mut environment = self.environment();
        // The keys of outside agents and passed variables stay too, unless a pause has given the user the
        // chance to take them away.
        if let Some(earlier) = earlier.filter(|_| task.board().task().state == TaskState::Active) {
            let programs = earlier.agent_names().into_iter().flat_map(|name| earlier.outside_agent(&name));
            let keys = programs.flatten().flat_map(|program| tenon_drivers::key_variables(&program));
            let names = Vec::from_iter(keys.chain(launch.pass_env.iter().cloned()));
            let chain = own.iter().flat_map(|own| own.chain(plain_http(&launch)));
            let links = chain.flat_map(|chain| chain.fallbacks.into_iter().chain([chain.primary]));
            let models = Vec::from_iter(links.map(|link| link.name));
            kept_variables::keep(&names, &earlier.environment, &mut environment, &models);
        }
        task.store.activity().failed_jobs.clear();
        if is_usable {
            *lock(&task.config.environment) = environment;
            lock(&task.secrets.read).clear();
            own.inspect(|own| task.config.take_limit_from(own));
        }
        Ok(task)
    }

    pub fn require_seat(&self, board: &Board) -> Result {
        if let Who::Role(session) = self.who { board.require_seated(session).map(drop) } else { Ok(()) }
    }

    pub fn receipt(&self, answer: &impl Serialize) -> Option<StoredAnswer> {
        Some(StoredAnswer(self.request.clone()?, Ok(serde_json::to_value(answer).ok()?)))
    }

    fn refusal(&self, fault: &Fault) -> Option<StoredAnswer> {
        Some(StoredAnswer(self.request.clone()?, Err(fault.clone())))
    }

    /// A change on the way to the answer.
    pub async fn change<T>(
        &self,
        task: &LoadedTask,
        transitions: impl FnOnce(&mut Board) -> Result<T>,
    ) -> Result<T> {
        task.store
            .change(self.actor, |board| self.require_seat(board).and_then(|()| transitions(board)))
            .await
    }

    /// The change that gives the answer, which is stored with it.
    pub async fn conclude<T: Serialize>(
        &self,
        task: &LoadedTask,
        transitions: impl FnOnce(&mut Board) -> Result<T>,
    ) -> Result<T> {
        self.conclude_or_hold(task, |board| transitions(board).map(GateOutcome::Open)).await
    }

    /// The same for a change that may be held up. What it started is stored, and the caller is refused.
    pub async fn conclude_or_hold<T: Serialize>(
        &self,
        task: &LoadedTask,
        transitions: impl FnOnce(&mut Board) -> Result<GateOutcome<T>>,
    ) -> Result<T> {
        let change = task.store.change_with_answer(self.actor, |board| {
            self.require_seat(board)?;
            let gate = transitions(board)?;
            let receipt = if let GateOutcome::Open(answer) = &gate { self.receipt(answer) } else { None };
            Ok((gate, receipt))
        });
        change.await?.into_result()
    }

    /// The same for a change whose answer hangs on a further step, if the transitions give a doubt: the
    /// error that is the stored answer until [`Self::settle`] replaces it.
    pub async fn commence<T: Serialize>(
        &self,
        task: &LoadedTask,
        transitions: impl FnOnce(&mut Board) -> Result<Unsettled<T>>,
    ) -> Result<Unsettled<T>> {
        let change = task.store.change_with_answer(self.actor, |board| {
            self.require_seat(board)?;
            let begun = transitions(board)?;
            let receipt =
                begun.doubt.as_ref().map_or_else(|| self.receipt(&begun.answer), |doubt| self.refusal(doubt));
            Ok((begun, receipt))
        });
        change.await
    }

    /// Stores how that step ended, with the transitions that follow from it, and gives the answer.
    pub async fn settle<T: Serialize>(
        &self,
        task: &LoadedTask,
        Unsettled { answer, doubt }: Unsettled<T>,
        outcome: Result,
        transitions: impl FnOnce(&mut Board) -> Result,
    ) -> Result<T> {
        let Some(doubt) = doubt else { return Ok(answer) };
        let receipt = outcome.as_ref().map_or_else(|fault| self.refusal(fault), |()| self.receipt(&answer));
        let stored =
            task.store.change_with_answer(Actor::Tenon, |board| Ok((transitions(board)?, receipt))).await;
        stored.map_err(|_| doubt).and(outcome).map(|()| answer)
    }
}
