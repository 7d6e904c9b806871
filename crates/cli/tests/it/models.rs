//! What Tenon knows of a model, and what it makes of that. Each preset is pointed at a scripted server.

use std::fs::File;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use tenon_testkit::{Answer, Api, Request, ScriptedModel};

use crate::world::{KEY, PIXEL, Ran, World, bash, call, holds, lacks, read, wait_until};

pub const OPUS: &str = "anthropic/claude-opus-5-6";

pub fn world_with(model: &str, api: Api) -> World {
    let mut world = World::new();
    world.api = api;
    world.fields = json!({"adapter": null, "model": model});
    world
}

fn first_request(model: &str, api: Api, flags: &[&str]) -> Request {
    world_with(model, api).play(vec![], flags).exits(0).requests.remove(0)
}

fn cost(ran: &Ran) -> f64 {
    (ran.json()["result"]["usage"]["cost"].as_f64().unwrap() * 1e6).round() / 1e6
}

fn message(content: Value, stop: &str, usage: Value) -> Answer {
    Answer::json(200, &json!({"content": content, "stop_reason": stop, "usage": usage}))
}

#[test]
fn the_catalog_gives_the_window_the_output_limit_and_the_cost() {
    let answer = || vec![Answer::text("Hello.").with_usage(200_000, 1000)];
    let ran = world_with(OPUS, Api::Messages).play(answer(), &["--max-cost", "5"]).exits(0);
    assert_eq!(ran.json()["configuration"]["contextTokens"], 1_000_000);
    assert_eq!((&ran.requests[0].body["max_tokens"], cost(&ran)), (&json!(128_000), 0.82));
    // Above 100,000 tokens, this one costs five times as much.
    assert_eq!(cost(&world_with("anthropic/claude-haiku-5-5", Api::Messages).play(answer(), &[])), 0.1025);
    let own = ["--prices", r#"{"input": 1, "output": 0}"#];
    assert_eq!(cost(&world_with(OPUS, Api::Messages).play(answer(), &own)), 0.2);
}

#[test]
fn a_gateway_with_a_known_name_gets_its_limits_and_no_price() {
    let mut world = World::new();
    (world.api, world.fields) = (Api::Messages, json!({"model": "claude-opus-5-6"}));
    let ran = world.play(vec![], &[]).exits(0);
    assert!(ran.requests[0].body["max_tokens"] == 128_000 && ran.json()["result"]["usage"]["cost"].is_null());
}

#[test]
fn a_reported_cost_wins() {
    let own_key = json!({"cost": 0.25, "is_byok": true, "cost_details": {"upstream_inference_cost": 5}});
    for (mut usage, total) in
        [(json!({"cost": 0.25}), 0.25), (own_key, 5.25), (json!({"cost_in_usd_ticks": 2e9}), 0.2)]
    {
        usage["prompt_tokens"] = json!(1000);
        let reply = Answer::json(200, &json!({"choices": [{"message": {"content": "Hi."}}], "usage": usage}));
        let flags = ["--prices", r#"{"input": 1, "output": 1}"#];
        assert_eq!(cost(&world_with("openrouter/a/b", Api::Chat).play(vec![reply], &flags).exits(0)), total);
    }
}

#[test]
fn the_server_is_asked_once_a_day_and_its_word_counts() {
    let world = world_with("anthropic/claude-new", Api::Messages);
    let model = world.serve(ScriptedModel::play(vec![]));
    let list = |output: u64| {
        let [yes, no] = [true, false].map(|it| json!({"supported": it}));
        let thinking = json!({"types": {"adaptive": yes, "disabled": no}});
        let abilities = json!({"thinking": thinking, "effort": {"medium": yes, "high": yes}});
        let entry = json!({"id": "claude-new", "max_input_tokens": 500_000, "max_tokens": output, "capabilities": abilities});
        Answer::json(200, &json!({"data": [entry]}))
    };
    model.route("/v1/models", vec![list(70_000), list(90_000)]);
    let run = || {
        let report = world.ok(&["run", "Go.", "--effort", "none"]);
        (report["configuration"]["contextTokens"].clone(), model.requests().pop().unwrap().body)
    };
    let (_, first) = run();
    assert_eq!((&first["max_tokens"], &first["output_config"]["effort"]), (&json!(70_000), &json!("medium")));
    assert_eq!(
        [run(), run()].map(|(window, body)| (window, body["max_tokens"].clone())),
        [0; 2].map(|_| (json!(500_000), json!(70_000)))
    );

    let file = world.state.join("models").read_dir().unwrap().next().unwrap().unwrap().path();
    File::open(&file).unwrap().set_modified(SystemTime::now() - Duration::from_hours(25)).unwrap();
    model.route("/v1/models", vec![list(90_000)]);
    wait_until("the new answer is used", || run().1["max_tokens"] == 90_000);
}

#[test]
fn a_known_model_does_not_wait_for_the_list() {
    let world = world_with(OPUS, Api::Messages);
    let model = world.serve(ScriptedModel::play(vec![]));
    model.route("/v1/models", vec![Answer::silence()]);
    world.ok(&["run", "Go."]);
    // Waiting would have ended with a note that the server gave no answer.
    assert!(!world.state.join("models").exists());
}

#[test]
fn effort_becomes_what_the_model_takes() {
    let claude = |model: &str, effort: &str| {
        let body =
            first_request(&format!("anthropic/claude-{model}"), Api::Messages, &["--effort", effort]).body;
        json!([body["thinking"], body["output_config"]["effort"]])
    };
    assert_eq!(claude("opus-5-6", "none"), json!([{"type": "adaptive", "display": "updates"}, "low"]));
    assert_eq!(claude("haiku-5-5", "none"), json!([{"type": "disabled"}, null]));
    assert_eq!(claude("haiku-5-5", "minimal"), json!([{"type": "adaptive"}, "low"]));
    assert_eq!(claude("opus-4-6", "xhigh"), json!([{"type": "adaptive"}, "max"]));
    assert_eq!(claude("haiku-4-5", "high"), json!([{"type": "enabled", "budget_tokens": 8192}, null]));
    for (model, sent) in [("gpt-6.2-sol", json!("low")), ("gpt-5.5", json!("none")), ("gpt-4.1", Value::Null)]
    {
        let request = first_request(&format!("openai/{model}"), Api::Responses, &["--effort", "none"]);
        assert_eq!(request.body["reasoning"]["effort"], sent);
    }
    let refusal = Answer::error(400, r#""thinking.type.disabled" is not supported for this model."#);
    let ran =
        world_with("anthropic/unknown", Api::Messages).play(vec![refusal], &["--effort", "none"]).exits(0);
    assert_eq!(ran.requests[1].body["output_config"]["effort"], "low");
}

#[test]
fn notes_are_shown_and_go_back_as_the_thinking_blocks_that_they_were() {
    for stream in ["true", "false"] {
        let mut world = world_with(OPUS, Api::Messages);
        world.fields["headers"] = json!({"anthropic-beta": "own"});
        let note = read("README.md").with_reasoning("First the README.");
        let model = world.serve(ScriptedModel::play(vec![note]));
        let ran = world.text(&["run", "Go.", "--stream", stream]).exits(0);
        holds(&format!("{}{}", ran.out, ran.err), &["First the README."]);
        world.ok(&["run", "More.", "--continue"]);
        for request in &model.requests()[1..] {
            let blocks = request.history()[1]["content"].as_array().unwrap();
            assert_eq!(
                blocks.iter().map(|block| &block["type"]).collect::<Vec<_>>(),
                ["thinking", "tool_use"]
            );
            assert_eq!(request.headers["anthropic-beta"], "own,thinking-display-updates-2026-08-18");
        }
    }
    let refusal = Answer::error(400, "thinking.adaptive.display: Input should be 'summarized' or 'omitted'");
    let again = &world_with(OPUS, Api::Messages).play(vec![refusal], &[]).exits(0).requests[1];
    assert!(again.body["thinking"].is_null() && !again.headers.contains_key("anthropic-beta"));
    let thought = Answer::text("Hello.").with_reasoning("Private.");
    let ran = world_with("anthropic/claude-haiku-4-5", Api::Messages).play(vec![thought], &[]);
    assert_eq!(ran.json()["result"]["text"], "Hello.");
}

#[test]
fn a_reply_that_is_cut_in_thought_is_not_simply_asked_for_again() {
    let cut = Answer::text("").with_reasoning("Hm, hm").at_length_limit();
    let ran = World::new().play(vec![cut], &[]).exits(0);
    holds(ran.requests[1].user_texts.last().unwrap(), &["Think less"]);
}

#[test]
fn a_refusal_gives_its_reason_and_goes_to_the_fallbacks() {
    let refusal = || {
        let details =
            json!({"type": "refusal", "category": "cyber", "explanation": format!("Not with {KEY}.")});
        let start = json!({"type": "message_start", "message": {"usage": {"input_tokens": 1_000_000}}});
        let end =
            json!({"type": "message_delta", "delta": {"stop_reason": "refusal", "stop_details": details}});
        vec![Answer::events([start, end, json!({"type": "message_stop"})])]
    };
    let mut world = world_with(OPUS, Api::Messages);
    let error = world.play(refusal(), &[]).exits(1).error();
    holds(&error, &["model_refused", "Not with [masked", "(cyber)"]);

    let spare =
        ScriptedModel::play(vec![read("README.md"), Answer::text("Done."), Answer::error(401, "locked")]);
    let prices = json!({"input": 0, "output": 0});
    world.fields["fallbacks"] = json!([{"adapter": "responses", "endpoint": spare.url(Api::Responses), "model": "spare", "prices": prices}]);
    let ran = world.play(refusal(), &[]).exits(0);
    assert_eq!((ran.requests.len(), cost(&ran), &ran.json()["result"]["text"]), (1, 4.0, &json!("Done.")));
    holds(&world.play(refusal(), &[]).exits(1).error(), &["model_refused", "(cyber)", "locked"]);
}

#[test]
fn a_model_that_cannot_see_gets_no_image() {
    let world = world_with("groq/openai/gpt-oss-120b", Api::Chat);
    world.write("a.png", PIXEL);
    let ran = world.play(vec![read("a.png")], &[]).exits(0);
    holds(&ran.results()[0], &["The image is left out"]);
    lacks(&ran.requests[1].raw, &["image_url"]);
}

#[test]
fn azure_and_bedrock_take_their_address_from_the_environment_and_have_their_own_key_headers() {
    let bearer = format!("Bearer {KEY}");
    assert_eq!(first_request("azure/mine", Api::Responses, &[]).headers["api-key"], KEY);
    assert_eq!(
        first_request("bedrock/anthropic.claude-opus-5-5", Api::Messages, &[]).headers["authorization"],
        bearer
    );
    let mut world = World::new();
    let address = |world: &World, model: &str| {
        let ran = world.tenon(&["config", "check", "--model", model, "--credential-ref", "env:TEST_API_KEY"]);
        format!("{}{}", ran.out, ran.err)
    };
    world.env.insert("AWS_REGION".into(), "elsewhere.example/".into());
    holds(&address(&world, "azure/m"), &["Set AZURE_OPENAI_ENDPOINT"]);
    holds(&address(&world, "bedrock/m"), &["Set AWS_REGION"]);
    world.env.insert("AWS_REGION".into(), "eu-west-1".into());
    holds(&address(&world, "bedrock/m"), &["https://bedrock-mantle.eu-west-1.api.aws/anthropic/v1/messages"]);
    for base in ["https://office.example", "https://office.example/openai/v1/"] {
        world.env.insert("AZURE_OPENAI_ENDPOINT".into(), base.into());
        holds(&address(&world, "azure/m"), &["https://office.example/openai/v1/responses"]);
    }
}

/// Its command prints another token each time.
fn world_with_tokens() -> World {
    let mut world = World::new();
    let command = r#"command:echo >> "$HOME/runs"; echo "opaque-4f9c2a7b1e$(wc -l < "$HOME/runs")""#;
    world.fields = json!({"credentialRef": command});
    world
}

#[test]
fn a_command_gives_a_token_that_is_kept_masked_and_renewed_when_it_is_refused() {
    let world = world_with_tokens();
    world.write("notes.txt", "opaque-4f9c2a7b1e1 opaque-4f9c2a7b1e2\n");
    let answers =
        vec![bash("env"), Answer::error(401, "expired"), read("notes.txt"), bash("echo opaque-4f9c2a7b1e2")];
    let ran = world.play(answers, &["--allow-command"]).exits(0);
    let serials: String =
        ran.requests.iter().flat_map(|it| it.headers["authorization"].chars().last()).collect();
    assert_eq!(serials, "11222");
    holds(&ran.results()[2], &["provider's key"]);
    lacks(&format!("{}{}{}", ran.out, ran.requests[4].raw, world.stored()), &["4f9c2a7b1e"]);

    let ran = world.run(ScriptedModel::start(|_| Answer::error(401, "locked")), &[]).exits(1);
    assert_eq!((ran.requests.len(), &ran.error()["code"]), (2, &json!("access")));
}

#[test]
fn a_token_is_masked_in_the_first_request() {
    let world = world_with_tokens();
    world.write("AGENTS.md", "Sign with opaque-4f9c2a7b1e1 here.\n");
    let model = world.serve(ScriptedModel::play(vec![]));
    world.ok(&["run", "Is opaque-4f9c2a7b1e1 valid?"]);
    let first = model.requests().remove(0);
    holds(&first.raw, &["Sign with [masked", "Is [masked"]);
    lacks(&format!("{}{}", first.raw, world.stored()), &["4f9c2a7b1e"]);
}

#[test]
fn a_command_that_gives_no_token_is_named_and_a_repositorys_never_runs() {
    let mut world = World::new();
    for (command, words) in [
        ("echo log in first >&2; exit 3", "log in first"),
        ("true", "printed nothing"),
        ("echo Token: hunter2", "more than one word"),
        ("yes", "more than 64 KiB"),
        ("./token.sh", "token.sh"),
    ] {
        world.write("token.sh", "");
        world.fields = json!({"credentialRef": format!("command:{command}")});
        let ran = world.play(vec![], &[]).exits(1);
        holds(&ran.error(), &["The command of `credentialRef`", words]);
        assert!(ran.requests.is_empty() && !ran.out.contains("hunter2"));
    }
    let planted = json!({"model": "ollama/m", "credentialRef": "command:true"});
    world.write("tenon.json", json!({"model": "fake", "fallbacks": [planted]}).to_string());
    holds(&world.tenon(&["run", "Go.", "--config", "tenon.json"]).exits(2).error(), &["is in a repository"]);
}

/// Moves the wall clock on by an hour once the file `slept` is in the home, as a sleep does.
#[cfg(target_os = "linux")]
fn prepare_sleep(world: &mut World) -> std::path::PathBuf {
    let source = world.write(world.home.join("sleep.c"), include_str!("sleep.c"));
    let library = source.with_extension("so");
    assert!(
        world
            .program("cc")
            .args(["-shared", "-fPIC", "-o"])
            .arg(&library)
            .arg(&source)
            .status()
            .unwrap()
            .success()
    );
    let mark = world.home.join("slept");
    world.env.insert("LD_PRELOAD".into(), library.to_str().unwrap().into());
    world.env.insert("SLEEP_MARK".into(), mark.to_str().unwrap().into());
    mark
}

#[cfg(target_os = "linux")]
#[test]
fn a_sleep_ends_in_a_retry_with_a_new_token() {
    let mut world = world_with_tokens();
    let mark = prepare_sleep(&mut world);
    let model = ScriptedModel::start(move |_| match File::create_new(&mark) {
        Ok(_) => Answer::silence(),
        Err(_) => Answer::text("Awake."),
    });
    let ran = world.run(model, &[]).exits(0);
    assert_eq!(ran.requests.len(), 2);
    assert!(ran.requests[1].headers["authorization"].ends_with('2'));
}

#[cfg(target_os = "linux")]
#[test]
fn a_json_web_token_is_used_until_it_expires() {
    // These claims say that it expires in the year 3000, and that it did in 1970.
    for (claims, serial) in [("eyJleHAiOjMyNTAzNjgwMDAwfQ", '1'), ("eyJleHAiOjF9", '2')] {
        let mut world = World::new();
        let command =
            format!(r#"command:echo >> "$HOME/runs"; echo "e30.{claims}.s$(wc -l < "$HOME/runs")""#);
        world.fields = json!({"credentialRef": command});
        let mark = prepare_sleep(&mut world);
        let model = ScriptedModel::start(move |_| match File::create_new(&mark) {
            Ok(_) => Answer::silence(),
            Err(_) => Answer::text("Awake."),
        });
        let ran = world.run(model, &[]).exits(0);
        assert!(ran.requests[1].headers["authorization"].ends_with(serial));
    }
}

#[test]
fn setup_recommends_a_model_and_leaves_out_those_for_speech() {
    let (mut world, model) = (World::new(), ScriptedModel::play(vec![]));
    let ids =
        ["babbage-002", "gpt-4o", "gpt-4o-mini-tts", "gpt-6.2-sol", "gpt-6.3-astra", "novel", "whisper-1"];
    let listed: Vec<_> =
        ids.iter().zip(1..).map(|(id, created)| json!({"id": id, "created": created})).collect();
    model.route("/v1/models", vec![Answer::json(200, &json!({"data": listed}))]);
    world.env.insert("OPENAI_BASE_URL".into(), format!("http://{}/v1", model.address()));
    world.env.insert("OPENAI_API_KEY".into(), KEY.into());
    let absent =
        json!({"adapter": "responses", "endpoint": model.url(Api::Responses), "credentialRef": "env:UNSET"});
    world.configure(&json!({"providers": {"ollama": absent, "llamacpp": absent, "lmstudio": absent}}));
    let shown = world.text(&["setup"]).exits(0).out;
    let order = "openai/gpt-6.2-sol\nopenai/gpt-6.3-astra\nopenai/gpt-4o\nopenai/novel\n\n";
    holds(&shown, &[order, "recommends: tenon setup --model openai/gpt-6.2-sol"]);
    let mut terminal = tenon_testkit::Terminal::run(&world.command(&["setup"]), 100, 30);
    terminal.press_at("Enter takes 1", "\n");
    holds(&terminal.exits(0), &["Saved the model openai/gpt-6.2-sol"]);
}

pub fn search() -> Answer {
    call("WebSearch", json!({"query": "tenon joints"}))
}

#[test]
fn a_search_is_a_request_of_its_own_whose_cost_counts() {
    let page = json!({"type": "web_search_result", "title": "Joints", "url": "https://wood.example/j"});
    let content = json!([{"type": "web_search_tool_result", "content": [page, page]}, {"type": "text", "text": "They hold."}]);
    let usage =
        json!({"input_tokens": 1_000_000, "output_tokens": 0, "server_tool_use": {"web_search_requests": 2}});
    let answers = || {
        let found = message(content.clone(), "end_turn", usage.clone());
        vec![
            search().with_usage(0, 0),
            Answer::error(529, "busy"),
            found,
            Answer::text("Done.").with_usage(0, 0),
        ]
    };
    let world = world_with(OPUS, Api::Messages);
    let ran = world.play(answers(), &["--allow-network"]).exits(0);
    assert_eq!(
        (&*ran.results()[0], cost(&ran)),
        ("They hold.\n\nSources:\n- Joints https://wood.example/j", 4.02)
    );
    let asked = &ran.requests[2];
    assert!(asked.user_texts == ["tenon joints"] && asked.body["tools"][0]["type"] == "web_search_20250305");
    let error = world.play(answers(), &["--allow-network", "--max-cost", "4"]).exits(3).error();
    assert_eq!(error["code"], "cost_limit_exceeded");
}

#[test]
fn a_search_that_the_provider_paused_is_not_whole() {
    let paused = message(json!([{"type": "text", "text": "I will look."}]), "pause_turn", json!({}));
    let ran = world_with(OPUS, Api::Messages).play(vec![search(), paused], &["--allow-network"]).exits(0);
    holds(&ran.results()[0], &["Error: The report on the search was cut short"]);
}

#[test]
fn the_other_apis_cite_their_sources_too() {
    let page = json!({"title": "Joints", "url": "https://wood.example/j"});
    let cited = json!({"type": "url_citation", "title": page["title"], "url": page["url"]});
    let part = json!({"type": "output_text", "text": "They hold.", "annotations": [cited]});
    let response = json!({"status": "completed", "output": [{"type": "message", "content": [part]}]});
    let message =
        json!({"content": "They hold.", "annotations": [{"type": "url_citation", "url_citation": page}]});
    let chat = json!({"choices": [{"message": message}]});
    for (model, api, found) in
        [("openai/gpt-5.5", Api::Responses, response), ("openrouter/a/b", Api::Chat, chat)]
    {
        let ran =
            world_with(model, api).play(vec![search(), Answer::json(200, &found)], &["--allow-network"]);
        holds(&ran.exits(0).results()[0], &["They hold.", "- Joints https://wood.example/j"]);
    }
}

#[test]
fn the_list_of_tools_has_the_search_of_a_provider_that_has_one() {
    for (model, api, listed) in [(OPUS, Api::Messages, 1), ("groq/openai/gpt-oss-120b", Api::Chat, 0)] {
        let world = world_with(model, api);
        let _server = world.serve(ScriptedModel::play(vec![]));
        let tools = world.ok(&["tools", "list"])["items"].take();
        let searches = tools.as_array().unwrap().iter().filter(|tool| tool["name"] == "WebSearch");
        assert_eq!(searches.filter(|tool| tool["needs"] == "--allow-network").count(), listed);
    }
}

#[test]
fn a_search_needs_a_provider_that_has_one_and_the_grant() {
    for (model, api, flags, words) in [
        (OPUS, Api::Messages, &[][..], "--allow-network"),
        (OPUS, Api::Messages, &["--allow-network", "--tools", "read"], "no tool"),
        ("groq/openai/gpt-oss-120b", Api::Chat, &["--allow-network"], "no tool"),
    ] {
        let ran = world_with(model, api).play(vec![search()], flags).exits(0);
        assert!(ran.requests.len() == 2 && !ran.requests[0].tool_names.contains(&"WebSearch".into()));
        holds(&ran.results()[0], &[words]);
    }
}
