//! `tenon engine`, with the test as its host.

use serde_json::{Value, json};
use tenon_testkit::{Answer, Api, ScriptedModel};

use super::{Line, MIB, with};
use crate::world::{KEY, Running, World, call, holds, lacks, read};

struct Engine {
    line: Line,
    process: Running,
}

fn hello(capabilities: Value) -> Value {
    json!({"protocol_version": "2.0", "host_info": {"name": "test", "version": "1"}, "capabilities": capabilities})
}

fn session(id: &str, adapter: &str) -> Value {
    let tools = ["Read", "Edit", "Search"].map(|name| json!({"name": name, "description": name}));
    json!({"session_id": id, "cwd": "/project", "tool_catalog": tools, "model_adapter": adapter})
}

fn prompt(session: &str, text: &str, options: Value) -> Value {
    json!({"session_id": session, "prompt": {"role": "user", "content": text}, "turn_options": options})
}

fn kinds(events: &[Value]) -> String {
    events.iter().map(|event| event["event_type"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

fn end(events: &[Value]) -> &Value {
    &events.last().unwrap()["payload"]
}

impl Engine {
    fn start(world: &World) -> Self {
        let mut process = world.start(&["engine"]);
        let line = Line::new(process.child().stdout.take().unwrap(), process.child().stdin.take().unwrap());
        Self { line, process }
    }

    /// With the session `s`.
    fn open(world: &World, adapter: &str, capabilities: Value) -> Self {
        let mut engine = Self::start(world);
        engine.line.ask("initialize", hello(capabilities));
        assert_eq!(engine.line.ask("create_session", session("s", adapter))["result"]["status"], "created");
        engine
    }

    /// Gives the turn's scope.
    fn submit(&mut self, params: Value) -> Value {
        let accepted = &self.line.ask("submit_turn", params)["result"];
        json!({"session_id": accepted["session_id"], "turn_id": accepted["turn_id"].as_str().unwrap()})
    }

    fn events(&mut self, scope: &Value) -> Vec<Value> {
        let mut events: Vec<Value> = Vec::new();
        while events.last().is_none_or(|event| event["event_type"] != "turn_finished") {
            let is_its =
                |it: &Value| it["method"] == "god_code_event" && it["params"]["turn_id"] == scope["turn_id"];
            events.push(self.line.take(is_its)["params"].take());
        }
        assert!(events.is_sorted_by(|a, b| a["sequence"].as_u64() < b["sequence"].as_u64()));
        events
    }
}

#[test]
fn bad_frames_get_the_profiles_reaction_and_harm_no_turn() {
    let world = World::new();
    let mut engine = Engine::start(&world);
    assert_eq!(engine.line.ask("submit_turn", json!({}))["error"]["code"], -32002);
    assert_eq!(
        engine.line.ask("initialize", with(hello(json!({})), json!({"host_info": ["a", "b"]})))["error"]["code"],
        -32602
    );
    assert_eq!(
        engine.line.ask("initialize", hello(json!({})))["result"]["supported_model_adapters"],
        json!(["fake"])
    );
    engine.line.ask("create_session", session("s", "fake"));
    let scope = engine.submit(prompt("s", "read a", json!({})));
    let request = engine.line.expect("execute_tool");

    let stop = json!({"jsonrpc": "2.0", "id": 90, "method": "shutdown", "params": {}});
    let ignored = [
        json!({"id": "90"}),
        json!({"id": 0}),
        json!({"id": 1.5}),
        json!({"jsonrpc": 2}),
        json!({"x": "x".repeat(MIB)}),
    ];
    ignored.into_iter().for_each(|change| engine.line.raw(&with(stop.clone(), change).to_string()));
    ["", "{", "[]", &"[".repeat(100_000)].iter().for_each(|junk| engine.line.raw(junk));
    engine.line.send(json!({"id": 77, "result": {}}));
    for (change, code) in [
        (json!({"result": {}}), -32600),
        (json!({"params": []}), -32602),
        (json!({"params": {"why": 1}}), -32602),
        (json!({"method": "other"}), -32601),
        (json!({"method": "initialize"}), -32002),
        (json!({"method": "create_session", "params": session("s", "fake")}), -32602),
        (json!({"method": "submit_turn", "params": prompt("s", "busy", json!({}))}), -32602),
    ] {
        engine.line.raw(&format!("{}\r", with(stop.clone(), change)));
        assert_eq!(engine.line.response(90)["error"]["code"], code);
    }
    engine.line.answer(&request, json!({"ok": true}));
    assert_eq!(end(&engine.events(&scope))["assistant_message"]["content"], "Read completed.");
    assert_eq!(engine.line.ask("shutdown", json!({}))["result"]["status"], "shutting_down");
    assert_eq!(engine.line.passed.len(), 1, "only session_started is left");
    engine.process.finish().exits(0);
}

#[test]
fn a_turn_that_cannot_go_on_ends_with_the_protocols_error_and_the_session_stays() {
    let world = World::new();
    let mut engine = Engine::open(&world, "fake", json!({}));
    let missing = json!({"code": "file_not_found", "message": "Gone.", "details": {"path": "a"}});
    let huge = json!({"ok": true, "output": {"content": "x".repeat(MIB - 100)}});
    for (answer, wanted, code) in [
        (
            json!({"result": {"ok": false, "error": missing}}),
            "tool_result_received god_code_error",
            "file_not_found",
        ),
        (json!({"result": {"ok": true, "output": null}}), "god_code_error", "engine_exception"),
        (json!({"error": {"code": -32000, "message": "Broken."}}), "god_code_error", "engine_exception"),
        (json!({"result": huge}), "tool_result_received god_code_error", "result_too_large"),
    ] {
        let scope = engine.submit(prompt("s", "read a", json!({})));
        let id = engine.line.expect("execute_tool")["id"].take();
        engine.line.send(with(answer, json!({"id": id})));
        let events = engine.events(&scope);
        assert_eq!(kinds(&events), format!("turn_started tool_call_requested {wanted} turn_finished"));
        assert!(
            end(&events)["error"]["code"] == code
                && (code != "file_not_found" || end(&events)["error"] == missing)
        );
    }
    let scope = engine.submit(prompt("s", "bash true", json!({})));
    assert_eq!(end(&engine.events(&scope))["error"]["code"], "invalid_action");
    engine.submit(prompt("s", "read a", json!({})));
    engine.line.expect("execute_tool");
    drop(engine.line);
    engine.process.finish().exits(0);
}

fn batch() -> Answer {
    let names = ["Read", "Read", "Read", "Edit", "Search"];
    Answer::calls(names.into_iter().zip(0..).map(|(name, n)| (name, json!({"path": format!("{n}")}))))
}

#[test]
fn calls_run_in_waves_of_the_hosts_size_and_a_real_model_gets_the_failures() {
    for takes_batches in [true, false] {
        let world = World::new();
        let model = world.serve(ScriptedModel::play(vec![batch()]));
        let capabilities = json!({"execute_tools": takes_batches, "execute_tools_max_batch_size": 2});
        let mut engine = Engine::open(&world, "chat-completions", capabilities);
        let scope = engine.submit(prompt("s", "Go", json!({"stream": true, "max_tokens": 64})));
        let good = json!({"ok": true, "output": {"path": "a", "content": format!("\"one\"\n{KEY}")}});
        let bad = json!({"ok": false, "error": {"code": "no_match", "message": "No match."}});
        if takes_batches {
            let request = engine.line.expect("execute_tools");
            assert_eq!(request["params"]["tool_calls"].as_array().unwrap().len(), 2);
            engine.line.answer(&request, json!({"results": [bad, good]}));
        } else {
            let (first, second) = (engine.line.expect("execute_tool"), engine.line.expect("execute_tool"));
            engine.line.answer(&second, good.clone());
            engine.line.answer(&first, bad.clone());
        }
        for path in ["2", "3", "4"] {
            let request = engine.line.expect("execute_tool");
            assert_eq!(request["params"]["input"]["path"], path);
            engine.line.answer(&request, json!({"ok": true}));
        }
        let events = engine.events(&scope);
        let plan = |event: &Value| {
            let fields = ["execution_mode", "scheduler_wave", "scheduler_wave_size", "dependency_count"];
            json!(fields.map(|field| &event["payload"][field]))
        };
        let wanted = json!([
            ["parallel", 0, 2, 1],
            ["parallel", 0, 2, 1],
            ["serial", 1, 1, 1],
            ["serial", 2, 1, 4],
            ["serial", 3, 1, 1]
        ]);
        for events in [&events[1..6], &events[6..11]] {
            assert_eq!(events.iter().map(plan).collect::<Value>(), wanted);
        }
        assert_eq!(events[6]["payload"]["result"], bad);
        assert!(kinds(&events).ends_with("assistant_delta assistant_message turn_finished"));
        let request = model.wait_for(2);
        assert_eq!(
            request.tool_results[..2],
            ["Error: No match.", "path: a\ncontent:\n\"one\"\n[masked:TEST_API_KEY]"]
        );
        assert_eq!(request.body["max_tokens"], 64);
    }
}

#[test]
fn results_that_the_host_cannot_send_are_failed_calls() {
    let world = World::new();
    let model = world.serve(ScriptedModel::play(vec![batch()]));
    let mut engine = Engine::open(&world, "chat-completions", json!({"execute_tools": true}));
    let scope = engine.submit(prompt("s", "Go", json!({})));
    for method in ["execute_tools", "execute_tool"] {
        let id = engine.line.expect(method)["id"].take();
        engine.line.send(json!({"id": id, "error": {"code": -32603, "message": "Too long."}}));
    }
    let request = engine.line.expect("execute_tool");
    engine.line.answer(&request, json!({"ok": true, "output": {"content": "x".repeat(MIB - 100)}}));
    let events = engine.events(&scope);
    assert_eq!(end(&events)["status"], "success");
    assert!(events[6..11].iter().all(|it| it["payload"]["result"]["error"]["code"] == "result_too_large"));
    let results = model.wait_for(2).tool_results;
    holds(&results[0], &["Too long.", "one call at a time"]);
    holds(&results[4], &["1 MiB", "smaller part"]);
}

#[test]
fn a_transcript_is_written_where_the_host_asks_before_each_call() {
    let mut world = World::new();
    world.env.insert("GOD_CODE_TRANSCRIPT_DIR".into(), "kept/here".into());
    let _model = world.serve(ScriptedModel::play(vec![call("Edit", json!({"path": "a"}))]));
    let mut engine = Engine::open(&world, "chat-completions", json!({}));
    engine.line.ask("create_session", session("../s 1", "chat-completions"));
    let scope = engine.submit(prompt("../s 1", &format!("Use {KEY}"), json!({})));
    let records = || -> Vec<Value> {
        world.read("kept/here/___s_1.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    };
    let request = engine.line.expect("execute_tool");
    assert_eq!(records()[1]["payload"]["tool_call"]["tool_call_id"], request["params"]["tool_call_id"]);
    engine.line.answer(&request, json!({"ok": true, "output": {"text": "Edited."}}));
    engine.events(&scope);
    let records = records();
    let types: Value = records.iter().map(|record| record["type"].clone()).collect();
    assert_eq!(types, json!(["user", "tool_call", "tool_result", "assistant"]));
    assert!(records.iter().all(|it| it["session_id"] == "../s 1" && it["turn_id"] == scope["turn_id"]));
    assert_eq!(records[0]["payload"]["message"]["content"], "Use [masked:TEST_API_KEY]");
    assert_eq!(records[2]["payload"]["result"], json!({"ok": true, "output": {"text": "Edited."}}));

    std::fs::create_dir(world.project.join("kept/here/s.jsonl")).unwrap();
    let scope = engine.submit(prompt("s", "Go", json!({})));
    assert_eq!(end(&engine.events(&scope))["error"]["details"]["tenon_code"], "recording_failed");
}

#[test]
fn cancelling_awaits_the_running_wave_and_skips_the_rest() {
    let world = World::new();
    let model = world.serve(ScriptedModel::play(vec![batch(), Answer::silence(), batch()]));
    let mut engine = Engine::open(&world, "chat-completions", json!({"execute_tools": true}));
    let scope = engine.submit(prompt("s", "Go", json!({})));
    let request = engine.line.expect("execute_tools");
    for _ in 0..2 {
        assert_eq!(engine.line.ask("cancel_turn", scope.clone())["result"]["status"], "cancel_requested");
        assert_eq!(engine.line.expect("cancel_tool_execution")["params"], scope);
    }
    engine.line.answer(&request, json!({"results": [{"ok": true}, {"ok": true}, {"ok": true}]}));
    let events = engine.events(&scope);
    let skipped = &events[9]["payload"];
    assert_eq!(
        (&events[8]["payload"]["result"], end(&events)),
        (&json!({"ok": true}), &json!({"status": "cancelled"}))
    );
    assert_eq!(
        (&skipped["execution_mode"], &skipped["result"]["error"]["code"]),
        (&json!("cancelled"), &json!("tool_cancelled"))
    );
    assert_eq!(engine.line.ask("cancel_turn", scope)["result"]["status"], "not_found");

    let scope = engine.submit(prompt("s", "Think", json!({})));
    model.wait_for(2);
    engine.line.ask("cancel_turn", scope.clone());
    assert_eq!(kinds(&engine.events(&scope)), "turn_started turn_finished");

    let scope = engine.submit(prompt("s", "Again", json!({})));
    let request = engine.line.expect("execute_tools");
    engine.line.answer(&request, json!({"results": [{"ok": true}]}));
    let events = engine.events(&scope);
    lacks(&kinds(&events), &["tool_result_received"]);
    assert_eq!(end(&events)["error"]["code"], "engine_exception");
}

#[test]
fn any_initial_messages_make_a_history_that_providers_take() {
    let call = |id: &str| json!({"kind": "tool_call", "tool_call": {"tool_call_id": id, "tool_name": "Read", "input": {}}});
    let result = |id: &str, text: &str| json!({"kind": "tool_result", "tool_call_id": id, "tool_name": "Read", "result": {"ok": true, "output": {"text": text}}});
    let said = json!({"kind": "assistant", "role": "assistant", "content": "Looking."});
    let user = json!({"kind": "user", "role": "user", "content": format!("Use {KEY}")});
    let odd = json!({"kind": "tool_call", "tool_call": {"input": 7}});
    let messages = json!([
        said,
        call("a"),
        call("b"),
        result("b", "second"),
        result("z", "stray"),
        call("a"),
        odd,
        user,
        said,
        said
    ]);
    for api in Api::ALL {
        let mut world = World::new();
        world.api = api;
        let model = world.serve(ScriptedModel::play(vec![read("a")]));
        let mut engine = Engine::open(&world, api.adapter(), json!({}));
        engine.line.ask(
            "create_session",
            with(session("seeded", api.adapter()), json!({"initial_messages": messages})),
        );
        engine.submit(prompt("seeded", " ", json!({})));
        engine.line.expect("execute_tool");
        let request = model.wait_for(1);
        assert_eq!((request.tool_results.len(), &*request.tool_results[1]), (4, "second"));
        holds(&request.user_texts.join("\n"), &["stray", "Use [masked:TEST_API_KEY]"]);
    }
}

#[test]
fn many_small_deltas_are_merged() {
    let world = World::new();
    let delta = json!({"choices": [{"delta": {"content": "x"}}]});
    let stop = json!({"choices": [{"delta": {}, "finish_reason": "stop"}]});
    let _model = world.serve(ScriptedModel::play(vec![Answer::events(
        vec![delta; 5000].into_iter().chain([stop, json!("[DONE]")]),
    )]));
    let mut engine = Engine::open(&world, "chat-completions", json!({}));
    let started = std::time::Instant::now();
    let scope = engine.submit(prompt("s", "Go", json!({"stream": true})));
    let events = engine.events(&scope);
    let deltas: Vec<_> =
        events.iter().filter_map(|event| event["payload"]["delta"]["text"].as_str()).collect();
    assert_eq!(deltas.concat(), "x".repeat(5000));
    assert!(deltas.len() as f64 <= 2.0 + 60.0 * started.elapsed().as_secs_f64());
}

#[test]
fn the_schema_describes_every_method() {
    let schema = World::new().text(&["engine", "--schema"]).exits(0).json();
    assert_eq!(schema["properties"].as_object().unwrap().len(), 9);
    assert_eq!(schema["$defs"]["Tool"]["required"], json!(["name", "description"]));
    assert_eq!(schema["$defs"]["Name"]["pattern"], r"\S");
}
