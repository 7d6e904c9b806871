//! Listing and trying endpoints.

use rustix::process::Signal;
use serde_json::{Value, json};
use tenon_testkit::{Answer, Api, Request, ScriptedModel};

use crate::world::{KEY, World, closed_endpoint, holds, lacks};

fn preset(endpoint: &str, key: &str) -> Value {
    json!({"adapter": "chat-completions", "endpoint": endpoint, "credentialRef": key})
}

fn column(list: &Value, field: &str) -> Value {
    list["items"].as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

fn weather(cities: &[&str]) -> Answer {
    Answer::calls(cities.iter().map(|city| ("get_weather", json!({"city": city}))))
}

fn able_model(request: &Request) -> Answer {
    match request.tool_results.first() {
        Some(result) => Answer::text(result),
        None if request.tool_names.is_empty() => Answer::text("1 2 3 4 5 6 7 8 9 10"),
        None if request.user_texts[0].contains("Tokyo") => weather(&["Paris", "Tokyo"]),
        None => weather(&["Paris"]).with_reasoning("The tool knows."),
    }
}

/// The verdicts on streaming, a call, its result, parallel calls and usage.
fn verdicts(policy: impl FnMut(&Request) -> Answer + Send + 'static, code: i32) -> (Value, Value) {
    let world = World::new();
    let _model = world.serve(ScriptedModel::start(policy));
    let report = world.tenon(&["provider", "contract-test"]).exits(code).json();
    (column(&report, "verdict"), report)
}

#[test]
fn the_list_tells_which_keys_are_present_and_shows_none() {
    let mut world = World::new();
    world.env.insert("OPENAI_API_KEY".into(), KEY.into());
    let office = preset("https://me:hunter2@llm.example/v1?key=opensesame", "pasted-key-by-mistake");
    world.configure(&json!({"providers": {"Office": office}}));
    let list = world.ok(&["provider", "list"]);
    let key = |name: &str| {
        list["items"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()["key"].clone()
    };
    assert_eq!(
        ["openai", "anthropic", "ollama", "office"].map(key),
        ["present", "missing", "not_needed", "invalid"]
    );
    let text = world.text(&["provider", "list"]).exits(0).out;
    holds(&text, &["present (env:OPENAI_API_KEY)", "https://llm.example/v1"]);
    lacks(&format!("{list}{text}"), &[KEY, "hunter2", "opensesame", "pasted-key"]);
}

#[test]
fn models_are_listed_with_no_model_chosen() {
    let (world, model, (_port, closed)) = (World::new(), ScriptedModel::play(vec![]), closed_endpoint());
    let url = model.url(Api::Chat);
    let providers = |ollama| json!({"providers": {"ollama": preset(ollama, "anonymous"), "llamacpp": preset(&closed, "anonymous"), "lmstudio": preset(&closed, "anonymous")}});
    let models = |more: &[&str]| world.tenon(&[&["provider", "models"], more].concat());
    world.configure(&providers(&url));
    assert_eq!(column(&models(&[]).exits(0).json(), "model"), json!(["ollama/scripted"]));
    assert_eq!(column(&models(&["Ollama"]).exits(0).json(), "model"), json!(["ollama/scripted"]));
    assert_eq!(column(&models(&["--endpoint", &url]).exits(0).json(), "model"), json!(["scripted"]));
    assert_eq!(models(&["llamacpp"]).exits(1).error()["code"], "transport");
    holds(&models(&["anthropic"]).exits(2).error(), &["ANTHROPIC_API_KEY"]);
    holds(&models(&["olama"]).exits(2).error(), &["no provider `olama`", "ollama"]);
    world.configure(&providers(&closed));
    assert_eq!(models(&[]).exits(2).error()["code"], "no_model");
}

#[test]
fn what_a_server_says_is_masked_and_inert() {
    let world = World::new();
    let words = format!("a\x1b]0;title\x07b {KEY}");
    let model = world.serve(ScriptedModel::start({
        let words = words.clone();
        move |_| Answer::text(&words)
    }));
    model.route("/v1/models", vec![Answer::json(200, &json!({"data": [{"id": words}]}))]);
    for verb in ["models", "health", "contract-test"] {
        let (text, json) =
            (world.text(&["provider", verb]).exits(0), world.tenon(&["provider", verb]).exits(0));
        holds(&text.out, &["ab [masked:"]);
        lacks(&[text.out, text.err, json.out].concat(), &[KEY, "\x1b"]);
    }
}

#[test]
fn health_is_one_small_request_with_its_usage() {
    let world = World::new();
    let model = world.serve(ScriptedModel::play(vec![Answer::text("OK").with_usage(12, 1)]));
    let health = world.ok(&["provider", "health", "--max-output-tokens", "90000"]);
    assert_eq!((&health["text"], &health["usage"]["inputTokens"]), (&json!("OK"), &json!(12)));
    assert!(health["latencyMs"].is_u64() && health["firstTextMs"].is_u64(), "{health}");
    let [request] = &model.requests()[..] else { panic!("not one request") };
    assert!(request.size < 400 && request.body["max_tokens"] == 256, "{}", request.raw);
}

#[test]
fn no_retry_or_fallback_hides_a_fault() {
    let (mut world, spare) = (World::new(), ScriptedModel::play(vec![]));
    let fallback = json!({"adapter": "chat-completions", "endpoint": spare.url(Api::Chat), "model": "spare"});
    world.fields = json!({"fallbacks": [fallback]});
    let model = world.serve(ScriptedModel::play(vec![Answer::error(503, "overloaded"); 2]));
    assert_eq!(world.tenon(&["provider", "health"]).exits(1).error()["code"], "availability");
    assert_eq!(model.requests().len(), 1);
    holds(
        &world.tenon(&["provider", "contract-test"]).exits(1).json()["items"][0],
        &["failed", "overloaded"],
    );
    assert!(spare.requests().is_empty());
}

#[test]
fn a_sound_server_passes_the_contract_on_every_api() {
    for api in Api::ALL {
        let mut world = World::new();
        world.api = api;
        let model = world.serve(ScriptedModel::start(able_model));
        let report = world.ok(&["provider", "contract-test"]);
        assert_eq!(column(&report, "verdict"), json!(vec!["passed"; 5]), "{report}");
        let results: Vec<_> = model.requests().iter().map(|request| request.tool_results.len()).collect();
        assert_eq!(results, [0, 0, 1, 0, 2]);
        // A server may close a connection after a stream without notice.
        assert_eq!(model.requests()[4].connection, 4);
    }
}

#[test]
fn a_model_that_makes_no_call_is_no_fault_of_the_protocol() {
    let (found, report) = verdicts(|_| Answer::text("I would rather not."), 0);
    assert_eq!(found, json!(["passed", "inconclusive", "inconclusive", "inconclusive", "passed"]));
    holds(&report, &["chose not to call", "which the server took"]);
    let (found, report) = verdicts(|_| Answer::call("get_weather", json!("{\"ci")).at_length_limit(), 0);
    assert_eq!(found[1], "inconclusive");
    holds(&report, &["cap of 1024 tokens"]);
}

#[test]
fn each_fault_of_the_protocol_fails_its_own_check() {
    let refuses_results = |request: &Request| match request.tool_results.len() {
        0 => able_model(request),
        _ => Answer::error(400, "unknown role"),
    };
    assert_eq!(verdicts(refuses_results, 1).0, json!(["passed", "passed", "failed", "failed", "passed"]));
    assert_eq!(verdicts(|_| Answer::call("get_weather", json!("{\"city\":}")), 1).0[1], "failed");
    let whole = json!({"choices": [{"message": {"content": "1 2 3"}, "finish_reason": "stop"}]});
    let (found, _) = verdicts(move |_| Answer::json(200, &whole), 1);
    assert_eq!([&found[0], &found[4]], ["failed", "failed"]);
}

#[test]
fn a_request_that_had_to_be_changed_is_reported() {
    let picky = |request: &Request| match request.body.get("max_tokens") {
        Some(_) => Answer::error(400, "Unsupported parameter: max_tokens"),
        None => able_model(request),
    };
    assert_eq!(verdicts(picky, 0).1["adaptedTo"].as_array().unwrap().len(), 1);
}

#[test]
fn a_refused_key_is_one_error() {
    let world = World::new();
    let model = world.serve(ScriptedModel::start(|_| Answer::error(401, &format!("bad key {KEY}"))));
    let error = world.tenon(&["provider", "contract-test"]).exits(1).error();
    assert_eq!((error["code"].as_str(), model.requests().len()), (Some("access"), 1));
    lacks(&error, &[KEY]);
}

#[test]
fn a_signal_ends_the_wait_with_one_object() {
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let world = World::new();
        let model = world.serve(ScriptedModel::start(|_| Answer::silence()));
        let running = world.start(&["provider", "health", "--json"]);
        model.wait_for(1);
        assert_eq!(running.signal(signal).finish().exits(code).error()["code"], "cancelled");
    }
}
