//! `tenon-agent` as a program of someone else's uses it.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};

use serde_json::json;
use tenon_agent::types::{
    CallContext, CancellationToken, Code, Event, Fault, Grant, Host, Message, Model, ModelError,
    ModelProgress, ModelRequest, Object, Observer, Place, Progress, Recorder, Reply, Status, ToolResult,
    ToolSpec, Usage, async_trait,
};
use tenon_agent::{Agent, Authority, Builder, Config, Environment, HostSpec, Outcome, Tool};
use tenon_testkit::{Api, ScriptedModel};

use crate::world::{World, bash, call, holds, lacks};

#[derive(Default)]
struct Memory {
    events: Mutex<Vec<Event>>,
    refuses_effects: bool,
}

#[async_trait]
impl Recorder for Memory {
    async fn record(&self, events: &[Event]) -> Result<(), Fault> {
        if self.refuses_effects && events.iter().any(|event| matches!(event, Event::CallStarted { .. })) {
            return Err(Fault::new(Code::new("its_own"), "The disk is full"));
        }
        self.events.lock().unwrap().extend_from_slice(events);
        Ok(())
    }
}

/// Has an effect, and implements no more than it must.
#[derive(Clone, Default)]
struct Bump(Arc<AtomicUsize>);

#[async_trait]
impl Tool for Bump {
    fn spec(&self) -> ToolSpec {
        let input_schema = json!({"type": "object", "properties": {}});
        ToolSpec { name: "bump".into(), description: "Counts up".into(), input_schema, read_only: false }
    }

    async fn run(&self, input: &Object, _: &CallContext) -> ToolResult {
        assert!(input.is_empty(), "it takes nothing");
        ToolResult::ok(format!("now {}", self.0.fetch_add(1, SeqCst) + 1))
    }
}

/// Asks a model of its own, and tells which call it is in.
struct Delegate;

#[async_trait]
impl Tool for Delegate {
    fn spec(&self) -> ToolSpec {
        ToolSpec { name: "delegate".into(), ..Bump::default().spec() }
    }

    async fn run(&self, _: &Object, context: &CallContext) -> ToolResult {
        let usage = Usage { output_tokens: Some(1_000_000), ..Usage::default() };
        let text = json!([context.turn_id, context.call_id, context.intent]).to_string();
        ToolResult { usage: Some(usage.into()), ..ToolResult::ok(text) }
    }
}

#[tokio::test]
async fn a_tool_knows_its_call_and_its_usage_counts_against_the_budget() {
    let (model, memory) = (ScriptedModel::play(vec![call("delegate", json!({}))]), Arc::<Memory>::default());
    let settings =
        json!({"adapter": "chat-completions", "endpoint": model.url(Api::Chat), "maxTokens": 500_000});
    let result = turn(builder(&model, &memory).settings(settings).tool(Delegate)).await.result;
    assert_eq!((result.status, result.steps), (Status::BudgetExhausted, 1));
    assert!(result.usage.output_tokens >= Some(1_000_000));
    let events = memory.events.lock().unwrap();
    let turn_id = events.iter().find_map(|event| match event {
        Event::TurnStarted { turn_id, .. } => Some(turn_id),
        _ => None,
    });
    let Event::CallFinished { call_id, result: own } = &events[events.len() - 2] else {
        panic!("{events:?}")
    };
    assert_eq!(own.text, json!([turn_id.unwrap(), call_id, {"kind": "opaque"}]).to_string());
    let logged = events.iter().filter_map(|event| event.usage()?.output_tokens).sum();
    assert_eq!(result.usage.output_tokens, Some(logged));
}

#[test]
fn a_host_is_built_from_a_spec_that_came_as_json() {
    let world = World::new();
    let root = world.project.canonicalize().unwrap();
    let authority = Authority { grants: [Grant::Write].into(), ..Authority::default() };
    let sent = json!(HostSpec::team(Place { root: root.clone(), cwd: root.clone() }, authority));
    let spec: HostSpec = serde_json::from_value(sent).unwrap();
    let variables = vec![("TENON_HOME".into(), world.state.clone().into())];
    let config = Config::load(Environment { variables, current_dir: root.clone() }, None, &[]).unwrap();
    let (scope, host) = config.host_from(None, &spec).unwrap();
    assert!(scope.in_team && scope.root == root);
    let offered = |name| host.tools().iter().any(|tool| tool.name == name);
    assert!(offered("Write") && !offered("Bash"));
}

struct Watcher<F>(F);

impl<F: Fn(Progress) -> Result<(), Fault> + Send + Sync> Observer for Watcher<F> {
    fn observe(&self, progress: Progress) -> Result<(), Fault> {
        self.0(progress)
    }
}

fn builder(model: &ScriptedModel, recorder: &Arc<Memory>) -> Builder {
    let settings = json!({"adapter": "chat-completions", "endpoint": model.url(Api::Chat)});
    Agent::builder("scripted", recorder.clone()).settings(settings)
}

async fn turn(agent: Builder) -> Outcome {
    agent.build().unwrap().turn("go", &CancellationToken::new()).await.unwrap()
}

#[tokio::test]
async fn an_agent_has_only_the_tools_that_it_is_given_and_goes_on_from_its_record() {
    let model = ScriptedModel::play(vec![call("bump", json!({})), call("bump", json!({"x": 1}))]);
    let (memory, bump) = (Arc::default(), Bump::default());
    assert_eq!(turn(builder(&model, &memory).tool(bump.clone())).await.result.text, "done");
    let request = model.wait_for(3);
    assert_eq!((request.tool_names, request.user_texts), (vec!["bump".into()], vec!["go".into()]));
    assert_eq!(request.tool_results, ["now 1", "Error: bump broke down: it takes nothing"]);

    let events = memory.events.lock().unwrap().clone();
    turn(builder(&model, &memory).history(events.clone())).await;
    holds(&model.wait_for(4).raw, &["now 1"]);
    let crashed = events.split_inclusive(|event| matches!(event, Event::CallStarted { .. })).next().unwrap();
    let mut agent = builder(&model, &memory).tool(bump.clone()).history(crashed.to_vec()).build().unwrap();
    assert_eq!(agent.turn("go", &CancellationToken::new()).await.unwrap_err().code, Code::UNKNOWN_EFFECTS);
    agent.accept_unknown_outcome().await.unwrap();
    agent.turn("go", &CancellationToken::new()).await.unwrap();
    assert_eq!(bump.0.load(SeqCst), 1);
}

#[tokio::test]
async fn a_recorder_s_failure_stops_the_effect_and_the_session() {
    let (model, bump) = (ScriptedModel::play(vec![call("bump", json!({}))]), Bump::default());
    let memory = Arc::new(Memory { refuses_effects: true, ..Memory::default() });
    let (mut agent, cancel) =
        (builder(&model, &memory).tool(bump.clone()).build().unwrap(), CancellationToken::new());
    let result = agent.turn("go", &cancel).await.unwrap().result;
    assert_eq!(result.error, Some(Fault::new(Code::RECORDING_FAILED, "The disk is full")));
    assert_eq!((result.status, bump.0.load(SeqCst)), (Status::Failed, 0));
    assert_eq!(agent.turn("go", &cancel).await.unwrap_err().code, Code::RECORDING_FAILED);
}

#[tokio::test]
async fn an_observer_s_failures_are_listed_and_stop_nothing() {
    let model = ScriptedModel::play(vec![call("bump", json!({}))]);
    let fails = Watcher(|progress| match progress {
        Progress::Event(Event::TurnFinished(_)) => panic!("at the end"),
        _ => Err(Fault::new(Code::new("no_screen"), "There is no screen")),
    });
    let outcome =
        turn(builder(&model, &Arc::default()).tool(Bump::default()).observer(Arc::new(fails))).await;
    let failures: Vec<_> =
        outcome.observations.observer_failures.iter().map(|it| (it.code.as_str(), &*it.message)).collect();
    assert_eq!(failures, [("no_screen", "There is no screen"), ("observer_panicked", "at the end")]);
    assert_eq!((outcome.result.status, outcome.result.steps), (Status::Completed, 2));

    let (_release, held) = mpsc::channel::<()>();
    let held = Mutex::new(held);
    let hangs = Watcher(move |_| held.lock().unwrap().recv().or(Ok(())));
    assert_eq!(turn(builder(&model, &Arc::default()).observer(Arc::new(hangs))).await.result.text, "done");
}

#[tokio::test]
async fn a_workspace_brings_the_built_in_tools_under_the_given_grants() {
    let world = World::new();
    world.write("AGENTS.md", "Be kind.");
    let model = ScriptedModel::play(vec![bash("cat README.md; touch made")]);
    let authority = Authority { grants: [Grant::Command].into(), ..Authority::default() };
    let agent = || builder(&model, &Arc::default()).workspace(&world.project).authority(authority.clone());
    holds(&agent().build().err().unwrap(), &["sandbox_helper"]);
    turn(agent().sandbox_helper(env!("CARGO_BIN_EXE_tenon"))).await;
    holds(&model.wait_for(2).raw, &["Be kind.", "a small project"]);
    lacks(&model.wait_for(2).tool_names.join(" "), &["Write"]);
    assert!(!world.has("made"));
    let twice = builder(&model, &Arc::default()).tool(Bump::default()).tool(Bump::default());
    holds(&twice.build().err().unwrap(), &["Two tools"]);
    holds(
        &Agent::builder("fake", Arc::new(Memory::default()))
            .settings(json!({"maxStep": 1}))
            .build()
            .err()
            .unwrap(),
        &["maxSteps"],
    );
}

struct Parrot;

#[async_trait]
impl Model for Parrot {
    async fn reply(
        &mut self,
        request: ModelRequest<'_>,
        _: &mut (dyn for<'p> FnMut(ModelProgress<'p>) + Send),
    ) -> Result<Reply, ModelError> {
        let Some(Message::User { text, .. }) = request.messages.last() else { panic!("no prompt") };
        Ok(Reply { text: format!("{text} {text}"), ..Reply::default() })
    }
}

#[tokio::test]
async fn the_model_can_be_one_s_own() {
    assert_eq!(
        turn(Agent::builder(Box::new(Parrot), Arc::new(Memory::default()))).await.result.text,
        "go go"
    );
}
