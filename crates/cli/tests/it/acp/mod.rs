//! `tenon acp`, as an editor uses it.

mod inquiries;
mod servers;
mod sessions;
mod turns;

use serde_json::{Value, json};

use crate::rpc::Rpc;
use crate::world::World;

struct Editor {
    rpc: Rpc,
    session: Value,
}

impl Editor {
    /// With no session yet.
    fn start(world: &World, flags: &[&str]) -> Self {
        Self::able_to(json!({}), world, flags)
    }

    fn able_to(capabilities: Value, world: &World, flags: &[&str]) -> Self {
        let mut rpc = Rpc::start(world.command(&[&["acp"], flags].concat()).current_dir("/"));
        let greeting =
            rpc.ok("initialize", json!({"protocolVersion": 1, "clientCapabilities": capabilities}));
        assert_eq!(greeting["protocolVersion"], 1);
        Self { rpc, session: Value::Null }
    }

    fn open(world: &World, flags: &[&str]) -> Self {
        let mut editor = Self::start(world, flags);
        editor.create(json!({"cwd": world.project, "mcpServers": []}));
        editor
    }

    fn create(&mut self, params: Value) -> Value {
        let created = self.rpc.ok("session/new", params);
        self.session = created["sessionId"].clone();
        created
    }

    fn load(world: &World, session: &Value) -> Self {
        let mut editor = Self { session: session.clone(), ..Self::start(world, &[]) };
        editor.rpc.ok("session/load", json!({"sessionId": session, "cwd": world.project, "mcpServers": []}));
        editor
    }

    fn begin_with(&mut self, blocks: Value) -> u64 {
        self.rpc.begin("session/prompt", json!({"sessionId": self.session, "prompt": blocks}))
    }

    fn begin(&mut self, text: &str) -> u64 {
        self.begin_with(json!([{"type": "text", "text": text}]))
    }

    #[track_caller]
    fn ends(&mut self, prompt: u64, reason: &str) {
        assert_eq!(self.rpc.result(prompt)["stopReason"], reason);
    }

    /// A turn in which the user gives these answers. It gives the questions.
    #[track_caller]
    fn turn(&mut self, text: &str, answers: &[&str]) -> Vec<Value> {
        let prompt = self.begin(text);
        let questions = answers.iter().map(|kind| self.answer(kind)).collect();
        self.ends(prompt, "end_turn");
        questions
    }

    fn question(&mut self) -> Value {
        self.rpc.until(|message| message["method"] == "session/request_permission")
    }

    /// Picks the option of this kind at the next question, and gives the question.
    fn answer(&mut self, kind: &str) -> Value {
        let question = self.question();
        let option = question["params"]["options"].as_array().unwrap().iter().find(|it| it["kind"] == kind);
        let outcome = json!({"outcome": "selected", "optionId": option.unwrap()["optionId"]});
        self.rpc.send(json!({"id": question["id"], "result": {"outcome": outcome}}));
        question["params"].clone()
    }

    fn cancel(&mut self) {
        self.rpc.send(json!({"method": "session/cancel", "params": {"sessionId": self.session}}));
    }

    fn set_mode(&mut self, mode: &str) {
        self.rpc.ok("session/set_mode", json!({"sessionId": self.session, "modeId": mode}));
    }

    fn wait_for_output(&mut self, words: &str) {
        self.rpc.until(|message| {
            let update = &message["params"]["update"];
            update["sessionUpdate"] == "tool_call_update" && update["content"].to_string().contains(words)
        });
    }

    fn updates(&self, kind: &str) -> Vec<Value> {
        let own = self.rpc.passed.iter().map(|it| &it["params"]).filter(|it| it["sessionId"] == self.session);
        own.map(|params| params["update"].clone()).filter(|update| update["sessionUpdate"] == kind).collect()
    }

    fn text(&self, kind: &str) -> String {
        self.updates(kind).iter().map(|update| update["content"]["text"].as_str().unwrap()).collect()
    }

    /// The last update of each call that has ended.
    fn ended_calls(&self) -> Vec<Value> {
        let has_ended = |update: &Value| update["status"] == "completed" || update["status"] == "failed";
        self.updates("tool_call_update").into_iter().filter(has_ended).collect()
    }
}
