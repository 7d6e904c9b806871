//! One call of an operation: who makes it, what that caller may reach, and making it only once.

use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;
use tenon_agent::{Chain, Config, Environment};
use tenon_ops::protocol::{Call, CallerKind};
use tenon_ops::{Effect, Role};
use tenon_tasks::{
    Actor, Board, GateOutcome, LINE_LIMIT, RecordId, RoleSessionId, Seat, TaskFlags, TaskId, TaskState, code,
    invalid, refuse,
};
use tenon_types::log::OrWarn;
use tenon_types::{CancellationToken, Code, Digest, Fault, Object};

use crate::roles::plain_http;
use crate::services::Services;
use crate::storage::{RequestKey, StoredAnswer};
use crate::task::LoadedTask;
use crate::tasks::LoadedTasks;
use crate::{Result, kept_variables, lock};

/// The fields that are prose, in which secrets are masked before they are stored.
const PROSE: &[&str] = &[
    "accept",
    "answer",
    "body",
    "brief",
    "commit_message",
    "findings",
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
    pub environment: Environment,
    /// Those of the user's command. An agent's call has none.
    pub variables: Vec<(String, String)>,
    /// They name the configuration file of the user's command.
    pub flags: TaskFlags,
    /// An agent's.
    session: Option<RoleSessionId>,
    request: Option<RequestKey>,
}

/// A stored change, with what its caller is told if the step after it succeeds, and if that is not known.
pub(crate) struct PendingAnswer<T> {
    pub answer: T,
    pub doubt: Option<Fault>,
}

pub(crate) fn role_of(seat: Seat) -> Role {
    match seat {
        Seat::Leader => Role::Leader,
        Seat::Worker(_) | Seat::Lane(_) => Role::Worker,
        Seat::Reviewer(_) => Role::Reviewer,
    }
}

impl Caller {
    pub async fn user(tasks: &Arc<LoadedTasks>, call: Call) -> Result<Value> {
        let Call { path, mut input, request_id, caller } = call;
        let services = &tasks.services;
        let fingerprint = Digest::of(format!("{path}\0{}", Value::from(input.clone())));
        let spec = tenon_ops::spec(&path)?;
        if !spec.is_for(caller.speaker) {
            let message = format!("You may not call `{path}`");
            return refuse(code::OUT_OF_SCOPE, message, "The user can, on the command line.");
        }
        let is_change = spec.effect != Effect::Read;
        let request = request_id.filter(|_| is_change).map(|id| RequestKey { id, fingerprint });
        let this = Self {
            services: Arc::clone(services),
            tasks: Arc::clone(tasks),
            actor: if caller.speaker == CallerKind::Operator { Actor::Operator } else { Actor::User },
            cancel: services.stopping.child_token(),
            environment: Environment {
                variables: caller.variables.iter().map(|(name, value)| (name.into(), value.into())).collect(),
                current_dir: caller.current_dir,
            },
            variables: caller.variables,
            flags: TaskFlags { config_file: caller.config_file, ..TaskFlags::default() },
            session: None,
            request,
        };
        if is_change {
            this.mask(&mut input).await;
        }
        let Some(RequestKey { id, fingerprint }) = &this.request else {
            return tenon_ops::call(&this, &path, &input).await;
        };
        if id.is_empty() || id.len() > LINE_LIMIT {
            return invalid(format!("A request id has 1 to {LINE_LIMIT} bytes"), "Give another.");
        }
        let turn = Arc::clone(lock(&services.requests).entry(id.clone()).or_default());
        let answer = async {
            let _alone = turn.lock().await;
            match services.storage.answer(id.clone()).await? {
                Some((earlier, answer)) if earlier == *fingerprint => answer,
                Some(_) => refuse(
                    Code::new("request_id_conflict"),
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
        mut input: Object,
        cancel: &CancellationToken,
    ) -> Result<Value> {
        let services = &tasks.services;
        let Some(session) = lock(&services.tokens).get(token).copied() else {
            return refuse(code::SESSION_REVOKED, "This session's token is not valid", "Stop here.");
        };
        let seat = tasks.get(session.task()).await?.board().require_seated(session)?;
        if !tenon_ops::spec(path)?.roles.contains(&role_of(seat)) {
            let message = format!("Your role may not call `{path}`");
            return refuse(code::OUT_OF_SCOPE, message, "Use the tools that you were given.");
        }
        let this = Self { actor: seat.actor(), session: Some(session), ..Self::tenon(tasks, cancel) };
        this.mask(&mut input).await;
        tenon_ops::call(&this, path, &input).await
    }

    /// For a call that the Controller makes by itself.
    pub fn tenon(tasks: &Arc<LoadedTasks>, cancel: &CancellationToken) -> Self {
        Self {
            services: Arc::clone(&tasks.services),
            tasks: Arc::clone(tasks),
            actor: Actor::Tenon,
            cancel: cancel.child_token(),
            environment: tasks.services.environment.clone(),
            variables: Vec::new(),
            flags: TaskFlags::default(),
            session: None,
            request: None,
        }
    }

    async fn mask(&self, input: &mut Object) {
        let mut prose = input.clone();
        prose.retain(|name, value| PROSE.contains(&name.as_str()) && !value.is_null());
        if prose.is_empty() {
            return;
        }
        // A broken file must neither block the call nor uncover the environment's secrets.
        let without_file = |_| self.services.bare_config(self.environment.clone());
        if let Ok(config) = self.config(self.flags.clone()).await.or_else(without_file) {
            config.all_secrets().mask_object(&mut prose);
            input.extend(prose);
        }
    }

    pub async fn config(&self, launch: TaskFlags) -> Result<Config> {
        self.services.load_config(self.environment.clone(), launch).await
    }

    /// The task of an agent.
    pub fn own_task(&self) -> Option<TaskId> {
        self.session.map(RecordId::task)
    }

    /// The only way to a task, so that no agent reaches another than its own.
    pub async fn task(&self, id: TaskId) -> Result<Arc<LoadedTask>> {
        match self.own_task() {
            Some(own) if own != id => {
                let hint = format!("Name a record of {own}.");
                refuse(code::OUT_OF_SCOPE, format!("{id} is not your task"), hint)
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
        let mut environment = self.environment.clone();
        // The keys of outside agents and passed variables stay too, unless a pause has given the user the
        // chance to take them away.
        if let Some(earlier) = earlier.filter(|_| task.board().task().state == TaskState::Active) {
            let programs = earlier.agent_names().into_iter().flat_map(|name| earlier.outside_agent(&name));
            let keys = programs.flatten().flat_map(|program| tenon_drivers::key_variables(&program));
            let names = Vec::from_iter(keys.chain(launch.pass_env.iter().cloned()));
            let chain = own.as_ref().and_then(|own| own.chain(plain_http(&launch)).ok());
            let models = Vec::from_iter(chain.iter().flat_map(Chain::links).map(|link| link.name.clone()));
            kept_variables::keep(&names, &earlier.environment, &mut environment, &models);
        }
        task.store.activity().failed_jobs.clear();
        if is_usable {
            task.config.set_environment(environment);
            if let Some(own) = &own {
                task.config.take_limit_from(own);
            }
        }
        Ok(task)
    }

    /// What a repeated request is to be answered with, if this one has an id.
    pub fn to_store(&self, answer: Result<&impl Serialize, &Fault>) -> Option<StoredAnswer> {
        let request = self.request.clone()?;
        match answer {
            Ok(answer) => {
                Some(StoredAnswer(request, Ok(serde_json::to_value(answer).or_warn("store an answer")?)))
            }
            Err(fault) => Some(StoredAnswer(request, Err(fault.clone()))),
        }
    }

    /// One transaction, in which an agent's seat is checked again.
    async fn transact<T>(
        &self,
        task: &LoadedTask,
        transitions: impl FnOnce(&mut Board) -> Result<T>,
        answer: impl FnOnce(&T) -> Option<StoredAnswer>,
    ) -> Result<T> {
        let checked = |board: &mut Board| {
            self.session.map(|session| board.require_seated(session)).transpose()?;
            transitions(board)
        };
        task.store.change_with_answer(self.actor, checked, answer).await
    }

    /// A change on the way to the answer.
    pub async fn change<T>(
        &self,
        task: &LoadedTask,
        transitions: impl FnOnce(&mut Board) -> Result<T>,
    ) -> Result<T> {
        self.transact(task, transitions, |_| None).await
    }

    /// The change that gives the answer, which is stored with it.
    pub async fn answer<T: Serialize>(
        &self,
        task: &LoadedTask,
        transitions: impl FnOnce(&mut Board) -> Result<T>,
    ) -> Result<T> {
        self.transact(task, transitions, |answer| self.to_store(Ok(answer))).await
    }

    /// The same for a change that may be held up. What it started is stored, and the caller is refused.
    pub async fn answer_or_hold<T: Serialize>(
        &self,
        task: &LoadedTask,
        transitions: impl FnOnce(&mut Board) -> Result<GateOutcome<T>>,
    ) -> Result<T> {
        let answer = |gate: &_| if let GateOutcome::Open(it) = gate { self.to_store(Ok(it)) } else { None };
        self.transact(task, transitions, answer).await?.into_result()
    }

    /// The same for a change whose answer hangs on a further step, if the transitions give a doubt: the
    /// error that is the stored answer until [`Self::finish_answer`] replaces it.
    pub async fn answer_pending<T: Serialize>(
        &self,
        task: &LoadedTask,
        transitions: impl FnOnce(&mut Board) -> Result<PendingAnswer<T>>,
    ) -> Result<PendingAnswer<T>> {
        self.transact(task, transitions, |it| self.to_store(it.doubt.as_ref().map_or(Ok(&it.answer), Err)))
            .await
    }

    /// Stores how that step ended, with the transitions that follow from it, and gives the answer.
    pub async fn finish_answer<T: Serialize>(
        &self,
        task: &LoadedTask,
        PendingAnswer { answer, doubt }: PendingAnswer<T>,
        outcome: Result,
        transitions: impl FnOnce(&mut Board) -> Result,
    ) -> Result<T> {
        let Some(doubt) = doubt else { return Ok(answer) };
        let to_store = |(): &()| self.to_store(outcome.as_ref().map(|()| &answer));
        let stored = task.store.change_with_answer(Actor::Tenon, transitions, to_store).await;
        stored.or_warn("store the outcome of a call").ok_or(doubt).and(outcome).map(|()| answer)
    }
}
