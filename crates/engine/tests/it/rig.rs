use std::collections::{HashSet, VecDeque};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use serde_json::json;
use tenon_engine::{Engine, History, OnToolFailure, Parts, Settings, TurnBudget};
use tenon_types::*;

/// Everything that the engine's surroundings saw.
#[derive(Default)]
pub struct World {
    pub script: VecDeque<Result<Reply, ModelError>>,
    /// What the model says when it is asked for a summary; `None` is an overflow.
    pub summary: Option<String>,
    pub requests: Vec<(u64, ToolUse, Vec<Message>)>,
    pub commits: Vec<Vec<Event>>,
    /// The recorder fails once it has made this many commits.
    pub commit_limit: Option<usize>,
    pub effects: Vec<CallId>,
}

#[derive(Clone)]
pub struct Rig {
    pub world: Arc<Mutex<World>>,
    tools: Arc<[ToolSpec]>,
}

/// A call to `Look`, which reads, or `Run`, which has an effect. Its result has `size` bytes.
pub fn call(name: &str, size: usize) -> Call {
    let input = json!({"size": size, "nonce": CallId::random()});
    Call::new(name, input.as_object().unwrap().clone())
}

pub fn calls(calls: Vec<Call>) -> Result<Reply, ModelError> {
    Ok(Reply { calls, ..Reply::default() })
}

pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(work)
}

impl Rig {
    pub fn new(world: World) -> Self {
        let tool = |name: &str, read_only| ToolSpec {
            name: name.into(),
            description: name.into(),
            input_schema: json!({}),
            read_only,
        };
        Self { world: Arc::new(Mutex::new(world)), tools: [tool("Look", true), tool("Run", false)].into() }
    }

    pub fn events(&self) -> Vec<Event> {
        self.world.lock().unwrap().commits.concat()
    }

    /// The history that the recorded events give.
    pub fn history(&self) -> History {
        let mut history = History::default();
        self.events().into_iter().for_each(|event| history.apply(event));
        history
    }

    pub fn engine(&self, window: u64) -> Engine {
        let parts = Parts {
            model: Box::new(self.clone()),
            host: Arc::new(self.clone()),
            recorder: Arc::new(self.clone()),
            observer: None,
            secrets: Arc::default(),
        };
        let settings = Settings {
            system: "system".into(),
            model: "model".into(),
            grants: Grants::new(),
            budget: TurnBudget { steps: 1000, tokens: None, cost: None },
            window: Some(Window::Bytes(window)),
            output_reserve_bytes: Some(0),
            checks: Vec::new(),
            waves: tenon_engine::WaveRules::default(),
            on_tool_failure: OnToolFailure::TellModel,
            answer_form: None,
            on_empty_reply: tenon_engine::OnEmptyReply::AskAgain,
        };
        Engine::new(parts, settings, self.history())
    }
}

#[async_trait]
impl Model for Rig {
    async fn reply(
        &mut self,
        request: ModelRequest<'_>,
        _: &mut (dyn for<'p> FnMut(ModelProgress<'p>) + Send),
    ) -> Result<Reply, ModelError> {
        let mut world = self.world.lock().unwrap();
        world.requests.push((request.epoch, request.tool_use, request.messages.to_vec()));
        let say = |text: &str| Reply { text: text.into(), ..Reply::default() };
        match request.tool_use {
            ToolUse::Auto => world.script.pop_front().unwrap_or_else(|| Ok(say("done"))),
            ToolUse::Never => {
                world.summary.as_deref().map(say).ok_or(ModelError::new(Category::Context, "full"))
            }
        }
    }
}

#[async_trait]
impl Recorder for Rig {
    async fn record(&self, events: &[Event]) -> Result<(), Fault> {
        let mut world = self.world.lock().unwrap();
        if world.commit_limit == Some(world.commits.len()) {
            return Err(Fault::new(Code::new("disk_full"), "The disk is full"));
        }
        world.commits.push(events.to_vec());
        Ok(())
    }
}

#[async_trait]
impl Host for Rig {
    fn tools(&self) -> Arc<[ToolSpec]> {
        Arc::clone(&self.tools)
    }

    async fn prepare(&self, call: &Call) -> Result<Intent, ToolResult> {
        match call.name.as_str() {
            "Look" => Ok(Intent::Read),
            "Run" => Ok(Intent::Opaque),
            _ => Err(Fault::new(Code::UNKNOWN_TOOL, "No such tool").into()),
        }
    }

    async fn run(&self, call: &Call, intent: &Intent, _: &CancellationToken) -> ToolResult {
        if *intent == Intent::Opaque {
            let announced = Event::CallStarted { call_id: call.id.clone(), intent: Intent::Opaque };
            let mut world = self.world.lock().unwrap();
            assert_eq!(world.commits.last().and_then(|events| events.last()), Some(&announced));
            world.effects.push(call.id.clone());
        }
        let turn = call.input.get("turn").map(|effect| serde_json::from_value(effect.clone()).unwrap());
        ToolResult { turn, ..ToolResult::ok("x".repeat(call.input["size"].as_u64().unwrap() as usize)) }
    }

    async fn check(&self, _: &str, _: &CancellationToken) -> ToolResult {
        ToolResult::default()
    }

    fn normalise(&self, _: &mut Call) {}

    async fn settle(&self, _: &[FileIntent]) -> ToolResult {
        ToolResult::default()
    }

    fn remember(&self, _: &[FileState], _: &[&str]) {}

    async fn materials(&self) -> Result<Materials, Fault> {
        let rules = Material { source: "rules".into(), text: "the rules".into() };
        Ok(Materials { changed: vec![rules], ..Materials::default() })
    }

    async fn finish_turn(&self) -> Vec<PathBuf> {
        Vec::new()
    }
}

/// Asserts what every provider demands of a history.
pub fn assert_valid(messages: &[Message]) {
    let (mut waiting, mut ids) = (VecDeque::new(), HashSet::new());
    assert!(matches!(messages[0], Message::User { .. }));
    for message in messages {
        match message {
            Message::Result { call_id, .. } => assert_eq!(waiting.pop_front(), Some(call_id)),
            Message::User { text, .. } | Message::Attachment(Attachment { text, .. }) => {
                assert!(waiting.is_empty() && !text.trim().is_empty())
            }
            Message::Assistant(reply) => {
                assert!(waiting.is_empty() && (!reply.calls.is_empty() || !reply.text.trim().is_empty()));
                assert!(reply.calls.iter().all(|call| !call.id.as_str().is_empty() && ids.insert(&call.id)));
                waiting.extend(reply.calls.iter().map(|call| &call.id));
            }
        }
    }
    assert!(waiting.is_empty() && !matches!(messages.last(), Some(Message::Assistant(_))));
}
