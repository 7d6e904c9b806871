//! A conversation that keeps its history as the engine does.

use std::time::Duration;

use serde_json::{Value, json};
use tenon_models::{Adapter, Endpoint, ModelOptions, Providers, RateLimit, RetryPolicy};
use tenon_testkit::{Answer, Api, ScriptedModel};
use tenon_types::{
    Image, Message, Model, ModelError, ModelProgress, ModelRequest, Origin, Reply, Secret, ToolResult,
    ToolSpec, ToolUse,
};

pub const KEY: &str = "sk-test-0123456789";

pub const QUICK: ModelOptions = ModelOptions {
    retry: RetryPolicy { max_retries: 2, base_delay_ms: 1, max_delay_ms: 1 },
    timeout: Some(Duration::from_secs(60)),
    stall_timeout: None,
};

pub const ONCE: ModelOptions = ModelOptions { retry: RetryPolicy { max_retries: 0, ..QUICK.retry }, ..QUICK };

pub fn providers() -> Providers {
    Providers::new(RateLimit::default())
}

pub fn endpoint_at(url: &str, api: Api) -> Endpoint {
    let adapter: Adapter = serde_json::from_value(api.adapter().into()).unwrap();
    Endpoint { key: Some(Secret::new(KEY)), ..Endpoint::new(adapter, url.parse().unwrap(), "scripted") }
}

pub fn endpoint(server: &ScriptedModel, api: Api) -> Endpoint {
    endpoint_at(&server.url(api), api)
}

/// Every API, streamed and not.
pub fn modes() -> impl Iterator<Item = (Api, bool)> {
    Api::ALL.into_iter().flat_map(|api| [(api, true), (api, false)])
}

pub fn tool(name: &str) -> ToolSpec {
    let input_schema =
        json!({"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]});
    ToolSpec { name: name.into(), description: "Reads a file.".into(), input_schema, read_only: true }
}

pub fn user(text: &str) -> Message {
    Message::User { origin: Origin::Prompt, text: text.into() }
}

pub fn picture() -> ToolResult {
    let image = Image { media_type: "image/png".into(), base64: "iVBORw0KGgo=".into() };
    ToolResult { images: vec![image], ..ToolResult::ok("a picture") }
}

pub fn read(path: &str) -> Answer {
    Answer::call("Read", json!({"path": path}))
}

/// A Chat Completions frame.
pub fn delta(delta: Value) -> Value {
    json!({"choices": [{"index": 0, "delta": delta}]})
}

pub fn finish(reason: &str) -> Value {
    json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]})
}

/// The id, name and input of each call.
pub fn calls(reply: &Reply) -> Value {
    reply.calls.iter().map(|call| json!([call.id, call.name, call.input])).collect()
}

pub struct Talk {
    pub model: Box<dyn Model>,
    pub tools: Vec<ToolSpec>,
    pub tool_use: ToolUse,
    pub messages: Vec<Message>,
    pub epoch: u64,
    /// What the last request passed on of the text that stands.
    pub pieces: Vec<String>,
    /// The delay and error of each of its retries.
    pub retries: Vec<(Duration, ModelError)>,
    pub fallbacks: Vec<String>,
}

impl Talk {
    pub fn new(endpoint: Endpoint) -> Self {
        Self::with(vec![endpoint], QUICK)
    }

    pub fn with(chain: Vec<Endpoint>, options: ModelOptions) -> Self {
        Self {
            model: providers().model(chain, options),
            tools: vec![tool("Read")],
            tool_use: ToolUse::Auto,
            messages: vec![user("go")],
            epoch: 0,
            pieces: Vec::new(),
            retries: Vec::new(),
            fallbacks: Vec::new(),
        }
    }

    /// Goes on in a new process.
    pub fn resume(&mut self, endpoint: Endpoint) {
        self.model = providers().model(vec![endpoint], QUICK);
    }

    /// One request, which leaves the history as it is.
    pub async fn ask(&mut self) -> Result<Reply, ModelError> {
        (self.pieces, self.retries, self.fallbacks) = Default::default();
        let Self { tools, tool_use, messages, epoch, .. } = self;
        let request =
            ModelRequest { system: "Be brief.", tools, tool_use: *tool_use, messages, epoch: *epoch };
        let mut progress = |progress: ModelProgress<'_>| match progress {
            ModelProgress::Text(text) => self.pieces.push(text.into()),
            ModelProgress::Retry { attempt, delay, error } => {
                assert!(attempt >= 1);
                self.pieces.clear();
                self.retries.push((delay, error.clone()));
            }
            ModelProgress::Fallback { model, .. } => {
                self.pieces.clear();
                self.fallbacks.push(model.into());
            }
        };
        self.model.reply(request, &mut progress).await
    }

    /// One request, whose reply joins the history with a result for each call, or else a next prompt.
    pub async fn step(&mut self) -> Reply {
        self.step_with(ToolResult::ok("the result")).await
    }

    pub async fn step_with(&mut self, result: ToolResult) -> Reply {
        let reply = self.ask().await.unwrap();
        assert_eq!(self.pieces.concat(), reply.text);
        self.messages.push(Message::Assistant(reply.clone()));
        for call in &reply.calls {
            self.messages.push(Message::Result {
                call_id: call.id.clone(),
                tool: call.name.clone(),
                result: result.clone(),
            });
        }
        if reply.calls.is_empty() {
            self.messages.push(user("more"));
        }
        reply
    }
}

/// The outcome of one attempt that gets this answer.
pub async fn outcome(api: Api, answer: Answer) -> Result<Reply, ModelError> {
    let server = ScriptedModel::play(vec![answer]);
    Talk::with(vec![endpoint(&server, api)], ONCE).ask().await
}
