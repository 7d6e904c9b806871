//! Interactive sessions through the library, with a scripted user and the real sandbox.

mod commands;
mod files;
mod modes;
mod search;

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tenon_agent::{Agent, Authority, Blueprint, Config, Environment, Permissions, PlainHttp};
use tenon_engine::History;
use tenon_testkit::{Answer, ScriptedModel};
use tenon_types::{
    Approval, Approver, CancellationToken, Event, Fault, Grant, Grants, Recorder, Status, Verdict,
    async_trait,
};
use tokio::runtime::Runtime;
use tokio::sync::{mpsc, oneshot};

use crate::world::{World, bash, call};

const DENY: Verdict = Verdict::Deny { note: None };

type Question = (Approval, oneshot::Sender<Verdict>);

struct User(mpsc::UnboundedSender<Question>);

#[async_trait]
impl Approver for User {
    async fn approve(&self, approval: Approval) -> Verdict {
        let (answer, answered) = oneshot::channel();
        self.0.send((approval, answer)).unwrap();
        answered.await.unwrap_or(DENY)
    }
}

#[derive(Default)]
struct Log {
    events: Mutex<Vec<Event>>,
    /// Signalled at each commit.
    grown: tokio::sync::Notify,
    /// While a test holds it, no commit returns.
    slow_disk: tokio::sync::Mutex<()>,
}

#[async_trait]
impl Recorder for Log {
    async fn record(&self, events: &[Event]) -> Result<(), Fault> {
        self.events.lock().unwrap().extend_from_slice(events);
        self.grown.notify_waiters();
        drop(self.slow_disk.lock().await);
        Ok(())
    }
}

impl Log {
    fn intents(&self) -> usize {
        self.events.lock().unwrap().iter().filter(|event| matches!(event, Event::CallStarted { .. })).count()
    }

    async fn wait_for(&self, is_last: impl Fn(&Event) -> bool) {
        while !self.events.lock().unwrap().last().is_some_and(&is_last) {
            self.grown.notified().await;
        }
    }
}

/// What the user has at hand while a turn runs.
struct Seat {
    questions: mpsc::UnboundedReceiver<Question>,
    permissions: Permissions,
    cancel: CancellationToken,
    log: Arc<Log>,
}

impl Seat {
    async fn question(&mut self) -> Question {
        self.questions.recv().await.unwrap()
    }
}

struct Session {
    agent: Agent,
    seat: Seat,
    model: ScriptedModel,
    script: Arc<Mutex<VecDeque<Answer>>>,
    runtime: Runtime,
}

impl Session {
    fn new(world: &World, flags: &[Grant]) -> Self {
        Self::resume(world, &Authority { grants: grants(flags), ..Authority::default() }, Vec::new())
    }

    fn resume(world: &World, authority: &Authority, events: Vec<Event>) -> Self {
        let script = Arc::new(Mutex::new(VecDeque::new()));
        let answers = Arc::clone(&script);
        let next = move |_: &_| answers.lock().unwrap().pop_front().unwrap_or_else(|| Answer::text("done"));
        let model = world.serve(ScriptedModel::start(next));
        let variables = world.env.iter().map(|(name, value)| (name.into(), value.into())).collect();
        let mut config =
            Config::load(Environment { variables, current_dir: world.project.clone() }, None, &[]).unwrap();
        config.helper = env!("CARGO_BIN_EXE_tenon").into();
        let (chain, place) = (config.chain(PlainHttp::default()).unwrap(), config.place().unwrap());
        let (asker, questions) = mpsc::unbounded_channel();
        let blueprint =
            Blueprint::interactive(&config, &chain, &place, authority, Arc::new(User(asker))).unwrap();
        let mut history = History::default();
        events.iter().for_each(|event| history.apply(event.clone()));
        let log = Arc::new(Log { events: events.into(), ..Log::default() });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let agent = Agent::start(blueprint, chain.model(&config.providers()), log.clone(), None, history);
        let seat =
            Seat { questions, permissions: agent.permissions(), cancel: CancellationToken::new(), log };
        Self { agent, seat, model, script, runtime }
    }

    /// A turn in which the model gives these answers while the user acts. It gives the last result.
    fn turn(&mut self, answers: Vec<Answer>, user: impl AsyncFnOnce(&mut Seat)) -> (Status, String) {
        *self.script.lock().unwrap() = answers.into();
        self.seat.cancel = CancellationToken::new();
        let cancel = self.seat.cancel.clone();
        let outcome = self.runtime.block_on(async {
            let mut has_acted = false;
            let acts = async {
                user(&mut self.seat).await;
                has_acted = true;
                self.seat.question().await.0
            };
            let outcome = tokio::select! {
                biased;
                approval = acts => panic!("asked {approval:?}"),
                outcome = self.agent.turn("Do the job.", &cancel) => outcome.unwrap(),
            };
            assert!(has_acted, "the user still waits: {:?}", self.seat.log.events.lock().unwrap());
            outcome
        });
        let events = self.seat.log.events.lock().unwrap();
        let result = events.iter().rev().find_map(|event| match event {
            Event::CallFinished { result, .. } => Some(result.for_model().into_owned()),
            _ => None,
        });
        (outcome.result.status, result.unwrap_or_default())
    }

    /// A call that must be put to the user, once.
    fn asked(&mut self, call: Answer, verdict: Verdict) -> (Approval, String) {
        let mut shown = None;
        let (_, result) = self.turn(vec![call], async |seat| {
            let (approval, answer) = seat.question().await;
            answer.send(verdict).unwrap();
            shown = Some(approval);
        });
        (shown.unwrap(), result)
    }

    fn unasked(&mut self, call: Answer) -> String {
        self.turn(vec![call], async |_| {}).1
    }

    fn set_mode(&self, mode: tenon_agent::Mode) {
        self.runtime.block_on(self.seat.permissions.set_mode(mode));
    }

    fn has_namespaces(&self) -> bool {
        self.runtime.block_on(self.agent.binding()).sandbox == tenon_host::Level::Full
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.runtime.block_on(self.agent.close());
    }
}

fn grants(grants: &[Grant]) -> Grants {
    grants.iter().copied().collect()
}

fn write(path: &str, content: &str) -> Answer {
    call("Write", json!({"path": path, "content": content}))
}

fn edit(path: &str, find: &str, replace: &str) -> Answer {
    call("Edit", json!({"path": path, "find": find, "replace": replace}))
}

fn bash_with(command: &str, grants: Value) -> Answer {
    call("Bash", json!({"command": command, "grants": grants}))
}

/// A command that lasts, and is known by this argument of `sleep`.
fn sleeper() -> String {
    format!("600.{}", fastrand::u64(1 << 60..))
}
