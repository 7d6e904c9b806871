//! Tenon's own agent, in this process.

use std::sync::{Arc, Mutex, OnceLock};

use tenon_agent::{Agent, Blueprint, Chain, Confinement, RoleSetup};
use tenon_engine::{History, OnToolFailure, Outcome, unknown_outcome};
use tenon_host::tool::blocking;
use tenon_host::{LocalHost, SessionHost};
use tenon_models::Providers;
use tenon_store::{SessionLog, Store};
use tenon_types::{
    CallId, CancellationToken, Circumstances, Code, Event, Fault, Grant, Model, Phase, Recorder, SessionId,
    Status, TurnId, async_trait, lock,
};

use crate::record::{self, Total};
use crate::{Conversation, Launch, Leftovers, Listener, Observation, Processes, Steering, TurnEnd};

/// Makes the model of a conversation, in place of the configured one.
pub type ModelSource = Box<dyn Fn(&Chain) -> Box<dyn Model> + Send + Sync>;

pub(crate) struct Native {
    store: Store,
    /// One rate limit for the process: that of the first configuration.
    providers: OnceLock<Providers>,
    models: Option<ModelSource>,
}

impl Native {
    pub fn new(store: Store, models: Option<ModelSource>) -> Self {
        Self { store, providers: OnceLock::new(), models }
    }

    pub async fn launch(&self, mut chain: Chain, launch: Launch) -> Result<Box<dyn Conversation>, Fault> {
        let Launch { config, place, authority, prompt, tools, resume, is_doubt_known, .. } = launch;
        let model = match &self.models {
            Some(source) => {
                // It stands in for the `fake` model too, but unlike that one can correct a call.
                chain.on_tool_failure = OnToolFailure::TellModel;
                source(&chain)
            }
            None => chain.model(self.providers.get_or_init(|| config.providers())),
        };
        let is_contained =
            authority.confinement == Confinement::Sandbox && !authority.grants.contains(&Grant::Network);
        let specs: Vec<_> = tools.iter().map(|tool| tool.spec()).collect();
        let (role, own_place) = (RoleSetup { prompt, tools }, place.clone());
        let blueprint =
            blocking(move || Blueprint::for_role(&config, &chain, &own_place, &authority, role)).await??;
        let (log, (mut history, total)) = match resume.map(SessionId::new) {
            None => (self.store.create_task_session(place).await?, Default::default()),
            Some(id) => {
                let fold = |(history, total): &mut (History, Total), event| {
                    total.add(&event);
                    history.apply(event);
                };
                (self.store.own_session(&id).await?, self.store.fold(&id, fold).await?.0)
            }
        };
        if let Some(call) = history.call_in_doubt().cloned() {
            // What a contained command did is all in the workspace, where the agent can look.
            if !is_contained && !is_doubt_known && specs.iter().all(|spec| spec.name != call.name) {
                return Err(record::unknown_effects(&call));
            }
            let unknown = unknown_outcome(&call);
            log.record(std::slice::from_ref(&unknown)).await?;
            history.apply(unknown);
        }
        let id = log.id().to_string();
        blueprint.host().name_session(log.id());
        let reporter = Arc::new(Reporter { log, state: Mutex::new(Watch { total, ..Watch::default() }) });
        Ok(Box::new(Session {
            host: blueprint.host(),
            agent: Agent::start(blueprint, model, reporter.clone(), None, history),
            id,
            reporter,
        }))
    }
}

struct Session {
    agent: Agent,
    host: Arc<LocalHost>,
    id: String,
    reporter: Arc<Reporter>,
}

#[async_trait]
impl Conversation for Session {
    fn native_id(&self) -> &str {
        &self.id
    }

    fn steering(&self) -> Option<Steering> {
        let steering = self.agent.steering();
        Some(Arc::new(move |steer| steering.offer(steer)))
    }

    fn processes(&self) -> Arc<dyn Processes> {
        self.host.clone()
    }

    async fn submit(
        &mut self,
        id: TurnId,
        text: &str,
        listener: Arc<dyn Listener>,
        interrupt: &CancellationToken,
    ) -> TurnEnd {
        // A crash may have come between the last reply's record and its report.
        let total = self.reporter.listen(Some(listener.clone()));
        let outcome = match listener.observe(vec![total.observation()]).await {
            Ok(()) => self.agent.submit(id, text, interrupt).await,
            Err(fault) => Err(fault),
        };
        self.reporter.listen(None);
        let in_turn = || Some(Circumstances { phase: Phase::Turn, accepted: true, payload: None }.into());
        match outcome {
            Err(fault) => TurnEnd::Failed { fault, retry_after: None },
            Ok(Outcome { result, retry_after, .. }) => match (result.status, result.error) {
                (Status::Cancelled, _) => TurnEnd::Interrupted,
                (_, None) => TurnEnd::Finished(result.text),
                // The engine's own remedies name the flags of `tenon run`.
                (status, Some(fault))
                    if status == Status::BudgetExhausted || fault.code == Code::new("no_progress") =>
                {
                    TurnEnd::Failed { fault: Fault { hint: None, agent: in_turn(), ..fault }, retry_after }
                }
                (_, Some(fault)) => {
                    TurnEnd::Failed { fault: Fault { agent: in_turn(), ..fault }, retry_after }
                }
            },
        }
    }

    async fn close(self: Box<Self>) {
        // An idle sandbox ends by itself once it is dropped, and nobody need wait for that.
        self.host.end().await;
    }
}

#[async_trait]
impl Processes for LocalHost {
    async fn end(&self) -> Leftovers {
        if !self.has_processes() {
            return Leftovers::None;
        }
        self.close().await;
        Leftovers::Ended
    }
}

/// Stores the session's events, and then tells the listener what they mean. The engine awaits both, so
/// a budget that has run out stops the very next request.
struct Reporter {
    log: SessionLog,
    state: Mutex<Watch>,
}

#[derive(Default)]
struct Watch {
    total: Total,
    listener: Option<Arc<dyn Listener>>,
    /// Those of the last reply that have no result yet, each in one line.
    calls: Vec<(CallId, String)>,
}

fn activity(calls: &[(CallId, String)]) -> Observation {
    Observation::Busy(calls.first().map_or("thinking", |(_, line)| line).into())
}

impl Reporter {
    fn listen(&self, listener: Option<Arc<dyn Listener>>) -> Total {
        let mut state = lock(&self.state);
        state.listener = listener;
        state.total
    }
}

#[async_trait]
impl Recorder for Reporter {
    async fn record(&self, events: &[Event]) -> Result<(), Fault> {
        self.log.record(events).await?;
        let mut observations = Vec::new();
        let listener = {
            let Watch { total, listener, calls } = &mut *lock(&self.state);
            for event in events {
                observations.extend(total.add(event).then(|| total.observation()));
                observations.extend(match event {
                    Event::TurnStarted { .. } => Some(Observation::Accepted),
                    Event::TurnFinished(_) => Some(Observation::Ended),
                    Event::Steered(steer) => Some(Observation::Steered(steer.id.clone())),
                    Event::ModelReplied(reply) => {
                        *calls = reply
                            .calls
                            .iter()
                            .map(|call| (call.id.clone(), record::activity(call)))
                            .collect();
                        Some(activity(calls))
                    }
                    Event::CallFinished { call_id, .. } => {
                        calls.retain(|(id, _)| id != call_id);
                        Some(activity(calls))
                    }
                    _ => None,
                });
            }
            listener.clone().filter(|_| !observations.is_empty())
        };
        match listener {
            Some(listener) => listener.observe(observations).await,
            None => Ok(()),
        }
    }
}
