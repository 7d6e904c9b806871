//! Tenon's own agent, in this process.

use std::sync::{Arc, Mutex};

use tenon_agent::{Chain, Confinement, RoleSetup};
use tenon_engine::{OnToolFailure, Outcome};
use tenon_session::{
    Client, Command, ModelFactory, Reply, Request, Runtime, Session, SessionKind, SessionSpec, Update,
};
use tenon_types::{
    Call, CallId, CancellationToken, Circumstances, Code, Event, Fault, Grant, Model, Phase, Progress,
    Recorder, SessionId, Status, TurnId, async_trait, lock,
};

use crate::record::{self, Total};
use crate::{AgentSpec, Conversation, Leftovers, Listener, Observation, Processes, Steering, TurnEnd};

/// Makes the model of a conversation, in place of the configured one.
pub type ModelSource = Box<dyn Fn(&Chain) -> Box<dyn Model> + Send + Sync>;

pub(crate) async fn launch(
    runtime: &Runtime,
    models: Option<&ModelSource>,
    mut chain: Chain,
    spec: AgentSpec,
) -> Result<Box<dyn Conversation>, Fault> {
    let model = models.map(|source| {
        // It stands in for the `fake` model too, but unlike that one can correct a call.
        chain.on_tool_failure = OnToolFailure::TellModel;
        let model = source(&chain);
        Box::new(|_: &mut _, _: &_| model) as ModelFactory
    });
    // What a contained command did is all in the workspace, where the agent can look.
    let is_contained = spec.authority.confinement == Confinement::Sandbox
        && !spec.authority.grants.contains(&Grant::Network);
    let on_doubt = record::doubt_rule(&spec, is_contained);
    let AgentSpec { config, place, authority, prompt, tools, resume, writes, .. } = spec;
    let reporter = Arc::new(Reporter::default());
    let kind = SessionKind::Role {
        role: RoleSetup { prompt, tools },
        after_store: reporter.clone(),
        on_doubt,
        writes,
    };
    let stored = resume.map(SessionId::new);
    let spec = SessionSpec { authority, stored, model, ..SessionSpec::new(kind, config, Ok(chain), place) };
    let session = Session::open(runtime, spec);
    session.attach(reporter.clone());
    session.request(Request::Resume).reply().await?;
    Ok(Box::new(NativeConversation { id: session.id().await?, session: session.into(), reporter }))
}

struct NativeConversation {
    /// Whoever has only a weak handle on its processes can end them while this lives.
    session: Arc<Session>,
    id: SessionId,
    reporter: Arc<Reporter>,
}

impl Drop for NativeConversation {
    /// The handles for its steering and its processes may outlive it.
    fn drop(&mut self) {
        drop(self.session.close());
    }
}

#[async_trait]
impl Conversation for NativeConversation {
    fn native_id(&self) -> &str {
        self.id.as_str()
    }

    fn steering(&self) -> Option<Steering> {
        let session = self.session.clone();
        Some(Arc::new(move |steer| matches!(session.send(Command::Steer(steer)).reply_so_far(), Some(Ok(_)))))
    }

    fn processes(&self) -> Arc<dyn Processes> {
        self.session.clone()
    }

    async fn submit(
        &mut self,
        id: TurnId,
        text: &str,
        listener: Arc<dyn Listener>,
        interrupt: &CancellationToken,
    ) -> TurnEnd {
        self.reporter.listen(Some(listener.clone()));
        let outcome = match listener.observe(self.reporter.take_stored()).await {
            Ok(()) => {
                let turn = self.session.request_until(Request::Turn { id, text: text.into() }, interrupt);
                turn.reply().await.and_then(Reply::into_outcome)
            }
            Err(fault) => Err(fault),
        };
        self.reporter.listen(None);
        let Outcome { result, retry_after, .. } = match outcome {
            Ok(outcome) => outcome,
            Err(fault) => return TurnEnd::Failed { fault, retry_after: None },
        };
        if result.status == Status::Cancelled {
            return TurnEnd::Interrupted;
        }
        let Some(mut fault) = result.error else { return TurnEnd::Finished(result.text) };
        // The engine's own remedies name the flags of `tenon run`.
        if result.status == Status::BudgetExhausted || fault.code == Code::NO_PROGRESS {
            fault.hint = None;
        }
        fault.agent = Some(Circumstances { phase: Phase::Turn, accepted: true, payload: None }.into());
        TurnEnd::Failed { fault, retry_after }
    }

    async fn close(self: Box<Self>) {
        self.session.close().await;
    }
}

#[async_trait]
impl Processes for Session {
    async fn end(&self) -> Leftovers {
        match self.send(Command::EndProcesses).reply().await {
            Ok(Reply::Done) => Leftovers::Ended,
            _ => Leftovers::None,
        }
    }
}

/// Tells the listener what the session's events mean, once they are stored. The engine awaits that, so a
/// budget that has run out stops the very next request.
#[derive(Default)]
struct Reporter {
    state: Mutex<ReporterState>,
}

#[derive(Default)]
struct ReporterState {
    total: Total,
    /// The inputs that could have waited, and that a resumed session has on record.
    steered: Vec<Observation>,
    listener: Option<Arc<dyn Listener>>,
    /// Those of the last reply that have no result yet, each in one line.
    calls: Vec<(CallId, String)>,
}

fn activity(calls: &[(CallId, String)]) -> Observation {
    Observation::Busy(calls.first().map_or("thinking", |(_, line)| line).into())
}

impl Reporter {
    fn listen(&self, listener: Option<Arc<dyn Listener>>) {
        lock(&self.state).listener = listener;
    }

    /// A crash may have come between an event's record and its report.
    fn take_stored(&self) -> Vec<Observation> {
        let mut state = lock(&self.state);
        let mut observations = std::mem::take(&mut state.steered);
        observations.push(state.total.observation());
        observations
    }
}

/// It adds up what a resumed session has spent and been told so far.
impl Client for Reporter {
    fn update(&self, update: Update) {
        let Update::Stored(event) = update else { return };
        let mut state = lock(&self.state);
        state.total.add(&event);
        if let Event::Steered(steer) = event {
            state.steered.push(Observation::Steered(steer.id));
        }
    }

    fn wants_progress(&self, _: &Progress) -> bool {
        false
    }

    fn wants_stored(&self, event: &Event) -> bool {
        event.usage().is_some() || matches!(event, Event::Steered(steer) if steer.can_wait)
    }
}

#[async_trait]
impl Recorder for Reporter {
    async fn record(&self, events: &[Event]) -> Result<(), Fault> {
        let mut observations = Vec::new();
        let listener = {
            let ReporterState { total, listener, calls, .. } = &mut *lock(&self.state);
            for event in events {
                observations.extend(total.add(event).then(|| total.observation()));
                observations.extend(match event {
                    Event::TurnStarted { .. } => Some(Observation::Accepted),
                    Event::TurnFinished(_) => Some(Observation::Ended),
                    Event::Steered(steer) => Some(Observation::Steered(steer.id.clone())),
                    Event::ModelReplied(reply) => {
                        let line = |call: &Call| (call.id.clone(), record::activity(call));
                        *calls = reply.calls.iter().map(line).collect();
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
