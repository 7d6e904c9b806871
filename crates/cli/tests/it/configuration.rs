//! Where values come from, what a wrong one gives, and the commands that show and change them.

use serde_json::{Value, json};
use tenon_testkit::{Api, ScriptedModel};

use crate::world::{KEY, World, closed_endpoint, holds, lacks};

fn with_file(content: impl AsRef<[u8]>) -> World {
    let world = World::new();
    world.write(world.state.join("config.json"), content);
    world
}

#[test]
fn a_flag_beats_the_environment_which_beats_the_file() {
    let mut world = with_file(
        r#"{"adapter": "fake", "maxSteps": 1, "maxTokens": 1, "temperature": 1, "tools": ["read", "list"]}"#,
    );
    let variables = [
        ("TENON_MAX_STEPS", "2"),
        ("TENON_MAX_TOKENS", "2"),
        ("TENON_TOOLS", "search, Find"),
        ("TENON_INSTRUCTIONS", "7"),
        ("TENON_OTHER", "x"),
    ];
    world.env.extend(variables.map(|(name, value)| (name.into(), value.into())));
    let report = world.ok(&["config", "check", "--max-steps", "3"]);
    for (field, value, source) in [
        ("maxSteps", json!(3), "flag"),
        ("maxTokens", json!(2), "environment"),
        ("tools", json!(["search", "find"]), "environment"),
        ("instructions", json!("7"), "environment"),
        ("temperature", json!(1), "file"),
        ("stream", json!(true), "default"),
        ("root", json!(world.project), "default"),
    ] {
        assert_eq!(
            (&report["configuration"][field], &report["sources"][field]),
            (&value, &json!(source)),
            "{field}"
        );
    }
    assert!(!world.state.join("tenon.db").exists());
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = "{\n\"adapter\": \"fake\",\n\"tools\": [\"read\"],\n\"instructions\": \"é\"\n}";
    let messy = "\u{feff}// mine\r\n\r\n{\r\n\"adapter\": \"Fake\", /* a */\r\n\"tools\": [\"READ\",],\r\n\"instructions\": \"é\", \"effort\": null,\r\n}\r\n\r\n";
    let utf16: Vec<u8> = messy.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let world = with_file(clean);
    let wanted = world.ok(&["config", "check"]);
    for content in [messy.as_bytes(), &utf16] {
        world.write(world.state.join("config.json"), content);
        assert_eq!(world.ok(&["config", "check"]), wanted);
    }
}

#[test]
fn a_wrong_configuration_gives_one_line_with_the_remedy() {
    let remote = |more: &str| format!(r#"{{"adapter": "messages", "model": "m", {more}}}"#);
    let cases: Vec<(String, &[&str])> = vec![
        ("{\n\n\"maxStep\": 3}".into(), &["line 3", "`maxStep`", "Did you mean `maxSteps`?"]),
        ("{\"retry\": {\n\"MAXRETRIES\": 3}}".into(), &["line 2", "Did you mean `maxRetries`?"]),
        ("{\"fallbacks\": [{},\n{\"modle\": \"\"}]}".into(), &["line 2", "fallbacks.1.modle", "`model`"]),
        ("{\n\"maxSteps\": 0}".into(), &["line 2", "a whole number above 0"]),
        ("{\"model\": \"a\"\n\"stream\": true}".into(), &["line 1", "comma"]),
        ("{\"model\": \"a\",\n\"model\": \"b\"}".into(), &["line 2", "twice"]),
        (r#"{"allowWrite": true}"#.into(), &["only by flags"]),
        (r#"{"schemaVersion": 2}"#.into(), &["version 1"]),
        (r#"{"adapter": "chat"}"#.into(), &["chat-completions"]),
        (r#"{"headers": "Authorization: hunter2"}"#.into(), &["`headers`", "an object"]),
        (r#"{"adapter": "fake", "credentialRef": "hunter2"}"#.into(), &["line 1", "env:NAME"]),
        (r#"{"adapter": "fake", "stateDir": ""}"#.into(), &["`stateDir`", "empty"]),
        (r#"{"model": "openai/m", "credentialRef": "env:gsk_hunter2hunter2hunter2"}"#.into(), &["`$`"]),
        (
            r#"{"adapter": "fake", "fallbacks": [{"adapter": "fake",
            "endpoint": "https://me:hunter2@a.invalid"}]}"#
                .into(),
            &["line 2", "password"],
        ),
        ("[]".into(), &["one JSON object"]),
        ("[".repeat(60_000), &["line 1"]),
        (" ".repeat(70_000), &["64 KiB"]),
        ("".into(), &["No model", "tenon setup", "--model"]),
        (r#"{"model": "gpt"}"#.into(), &["PROVIDER/NAME", "anthropic"]),
        (r#"{"model": "anthropic/m"}"#.into(), &["ANTHROPIC_API_KEY"]),
        (r#"{"adapter": "fake", "maxCost": 1}"#.into(), &["`prices`"]),
        (r#"{"adapter": "fake", "root": "absent"}"#.into(), &[".tenon/absent"]),
        (r#"{"adapter": "fake", "root": ".", "cwd": ".."}"#.into(), &["outside root"]),
        (
            r#"{"adapter": "fake", "fallbacks": [{"model": "openai/m"}]}"#.into(),
            &["Fallback 1", "OPENAI_API_KEY"],
        ),
        (remote(r#""stream": true"#), &["`endpoint`"]),
        (remote(r#""endpoint": "https://provider.invalid""#), &["`credentialRef`"]),
        (remote(r#""endpoint": "http://provider.invalid""#), &["--allow-http"]),
        (remote(r#""endpoint": "https://me:hunter2@provider.invalid""#), &["password"]),
        (remote(r#""endpoint": "https://provider.invalid", "credentialRef": "hunter2""#), &["env:NAME"]),
        (remote(r#""endpoint": "https://provider.invalid", "credentialRef": "file:key""#), &[".tenon/key"]),
    ];
    let world = World::new();
    for (content, parts) in cases {
        world.write(world.state.join("config.json"), content);
        let ran = world.text(&["run", "go"]).exits(2);
        holds(&ran.err, parts);
        lacks(&ran.err, &["hunter2"]);
        assert_eq!((ran.err.lines().count(), ran.out.as_str()), (1, ""));
        assert!(world.tenon(&["config", "check"]).exits(2).error()["hint"].is_string());
    }
    assert!(!world.state.join("tenon.db").exists());
}

#[test]
fn wrong_flags_and_variables_are_named() {
    let mut world = with_file(r#"{"adapter": "fake"}"#);
    holds(
        &world.tenon(&["run", "go", "--max-steps", "many"]).exits(2).error(),
        &["--max-steps", "whole number"],
    );
    holds(&world.tenon(&["run", "go", "--tools", "read,grep"]).exits(2).error(), &["grep", "search"]);
    holds(&world.tenon(&["run", "go", "--config", "absent.json"]).exits(2).error(), &["absent.json"]);
    holds(&world.tenon(&["run", "go", "--alow-write"]).exits(2).error(), &["--alow-write"]);
    for (slip, meant) in [
        ("TENON_MAX_STEP", "TENON_MAX_STEPS?"),
        ("TENON_MAXCOST", "TENON_MAX_COST?"),
        ("TENON_MODLE", "TENON_MODEL?"),
    ] {
        world.env.insert(slip.into(), "1".into());
        holds(&world.tenon(&["run", "go"]).exits(2).error(), &[slip, meant]);
        world.env.remove(slip);
    }
    let latin: &std::ffi::OsStr = std::os::unix::ffi::OsStrExt::from_bytes(b"caf\xe9");
    holds(
        &crate::world::Running::start(world.command(&["run", "go"]).env("TENON_HOME", latin))
            .finish()
            .exits(2)
            .err,
        &["TENON_HOME"],
    );
    world.env.insert("TENON_STREAM".into(), "maybe".into());
    holds(&world.tenon(&["run", "go"]).exits(2).error(), &["TENON_STREAM"]);
}

#[test]
fn an_unreachable_endpoint_gives_one_line_with_the_remedy() {
    let (world, (_port, endpoint)) = (World::new(), closed_endpoint());
    world.configure(&json!({"adapter": "chat-completions", "model": "m", "endpoint": endpoint}));
    let ran = world.text(&["run", "go"]).exits(1);
    assert_eq!(ran.err.lines().count(), 1, "{}", ran.err);
    holds(&ran.err, &["error: ", &endpoint, "refused"]);
    let error = world.tenon(&["run", "go"]).exits(1).error();
    assert!(error["code"] == "transport" && error["hint"].is_string());
}

#[test]
fn a_key_for_one_provider_never_goes_to_another() {
    let model = ScriptedModel::play(Vec::new());
    let preset =
        json!({"adapter": "messages", "endpoint": model.url(Api::Messages), "credentialRef": "anonymous"});
    let world = World::new();
    world.configure(&json!({
        "model": "openai/m",
        "credentialRef": "env:TEST_API_KEY",
        "headers": {"x-team": "private"},
        "providers": {"Mine": preset},
    }));
    world.ok(&["run", "go", "--model", "mine/org/name"]);
    let request = model.requests().remove(0);
    lacks(&format!("{:?}", request.headers), &[KEY, "private"]);
    assert_eq!(request.body["model"], "org/name");
}

#[test]
fn a_key_file_is_found_from_the_configuration_and_nothing_secret_is_reported() {
    let mut world = World::new();
    world.write(world.state.join("key"), "\u{feff}sk-from-a-file-0123456789\r\n");
    let spec = json!({"executable": "/bin/sh", "argv": ["private-argument"], "effect": "read"});
    world.fields = json!({"credentialRef": "file:key", "headers": {"x-team": "private-team"}, "command": {"specs": [spec], "env": {"TZ": "private-zone"}}});
    world.fields["providers"] = json!({"unused": {"adapter": "messages", "endpoint": "https://me:private-word@a.invalid", "credentialRef": "private-key"}});
    let ran = world.play(Vec::new(), &[]).exits(0);
    assert_eq!(ran.requests[0].headers["authorization"], "Bearer sk-from-a-file-0123456789");
    assert_eq!(ran.requests[0].headers["x-team"], "private-team");
    assert_eq!(ran.json()["configuration"]["command"]["env"], json!(["TZ"]));
    lacks(&(ran.out + &world.text(&["config", "check"]).exits(0).out), &["sk-from", "private-"]);
}

#[test]
fn nothing_is_configured_or_granted_by_the_project_or_the_environment() {
    let mut world = World::new();
    for path in ["config.json", ".tenon/config.json", "tenon.json"] {
        world.write(path, r#"{"maxSteps": "broken"}"#);
    }
    world.write(".env", "TENON_MAX_STEPS=broken\n");
    world.env.extend(["TENON_ALLOW_WRITE", "TENON_NO_SANDBOX"].map(|name| (name.into(), "true".into())));
    let binding = world.play(Vec::new(), &[]).exits(0).json()["binding"].clone();
    assert!(binding["grants"] == json!([]) && binding["sandbox"] != "off");
}

#[test]
fn set_keeps_comments_and_refuses_what_is_wrong() {
    let world = with_file("{\n  // the model\n  \"adapter\": \"fake\", // for now\n  \"maxStep\": 1\n}\n");
    for arguments in [
        ["maxStep", "--unset"],
        ["maxSteps", "5"],
        ["retry.maxRetries", "2"],
        ["tools", "read,search"],
        ["instructions", "5"],
    ] {
        world.ok(&[&["config", "set"], &arguments[..]].concat());
    }
    let saved = world.read(world.state.join("config.json"));
    holds(
        &saved,
        &[
            "// the model",
            "// for now",
            "\"maxSteps\": 5",
            "\"maxRetries\": 2",
            "[\"read\", \"search\"]",
            "\"instructions\": \"5\"",
        ],
    );

    holds(&world.tenon(&["config", "set", "maxStps", "5"]).exits(2).error(), &["maxSteps"]);
    holds(&world.tenon(&["config", "set", "stream", "maybe"]).exits(2).error(), &["boolean"]);
    holds(&world.tenon(&["config", "set", "credentialRef", KEY]).exits(2).error(), &["env:NAME"]);
    holds(&world.tenon(&["config", "set", "endpoint", "nonsense"]).exits(2).error(), &["URL"]);
    world.ok(&["config", "set", "maxSteps", "9", "--dry-run"]);
    assert_eq!(world.read(world.state.join("config.json")), saved);
}

#[test]
fn the_schema_describes_every_field_and_each_has_a_flag() {
    let world = World::new();
    let help = world.text(&["config", "check", "--help"]).exits(0).out.replace('-', "");
    for (field, schema) in world.ok(&["config", "schema"])["properties"].as_object().unwrap() {
        assert!(schema["description"].is_string(), "{field}");
        assert!(
            field.contains("schema") || help.contains(&format!(" {} <", field.to_lowercase())),
            "{field}"
        );
    }
}

#[test]
fn setup_lists_what_is_within_reach_and_saves_a_choice() {
    let model = ScriptedModel::play(Vec::new());
    let preset = |endpoint: String, key| json!({"adapter": "chat-completions", "endpoint": endpoint, "credentialRef": key});
    let world = World::new();
    let (_port, closed) = closed_endpoint();
    let providers = json!({
        "ollama": preset(model.url(Api::Chat), "anonymous"),
        "llamacpp": preset(closed.clone(), "anonymous"),
        "lmstudio": preset(closed, "anonymous"),
        "openai": preset(model.url(Api::Chat), "env:TEST_API_KEY"),
    });
    world.configure(&json!({"providers": providers, "adapter": "messages", "endpoint": "https://old.invalid", "maxSteps": 7}));
    let found = world.ok(&["setup"])["items"].clone();
    let found: Vec<_> = found
        .as_array()
        .unwrap()
        .iter()
        .map(|found| (found["provider"].clone(), found["models"].clone()))
        .collect();
    assert_eq!(found, ["ollama", "openai"].map(|provider| (json!(provider), json!(["scripted"]))));

    holds(&world.tenon(&["setup", "--model", "anthropic/m"]).exits(2).error(), &["ANTHROPIC_API_KEY"]);
    world.ok(&["setup", "--model", "openai/scripted"]);
    assert_eq!(world.ok(&["run", "go"])["configuration"]["maxSteps"], 7);
    lacks(&world.read(world.state.join("config.json")), &["old.invalid", KEY]);
}

#[test]
fn doctor_names_each_failure_with_its_remedy() {
    let world = with_file(r#"{"adapter": "fake"}"#);
    assert_eq!(world.ok(&["doctor"])["ok"], true);

    let world = with_file(r#"{"model": "openai/m"}"#);
    world.write(world.state.join("tenon.db"), [7; 5000]);
    let report = world.tenon(&["doctor"]).exits(1).json();
    let failed: Vec<&Value> =
        report["items"].as_array().unwrap().iter().filter(|item| item["status"] == "failed").collect();
    assert_eq!(failed.iter().map(|item| &item["name"]).collect::<Vec<_>>(), ["model", "store"]);
    assert!(failed.iter().all(|item| item["hint"].is_string()));
}

#[test]
fn tools_and_completions_need_no_model() {
    let world = World::new();
    let tools = world.ok(&["tools", "list", "--allow-write"])["items"].clone();
    let tool = |name| tools.as_array().unwrap().iter().find(|tool| tool["name"] == name).unwrap();
    assert_eq!(
        (&tool("Edit")["offered"], &tool("Bash")["offered"], &tool("Bash")["needs"]),
        (&json!(true), &json!(false), &json!("--allow-command"))
    );
    assert_eq!(world.ok(&["tools", "inspect", "edit"])["inputSchema"]["required"], json!(["path"]));
    assert_eq!(world.tenon(&["tools", "inspect", "none"]).exits(1).error()["code"], "unknown_tool");
    holds(&world.text(&["completions", "bash"]).exits(0).out, &["--allow-write", "recover"]);
}

#[test]
fn each_command_has_a_man_page() {
    let world = World::new();
    world.text(&["man", "pages"]).exits(0);
    let page = |name: &str| world.read(format!("pages/{name}.1"));
    holds(&page("tenon"), &[r"tenon\-task(1)", ".SH EXAMPLES\n.nf\ntenon\ntenon demo\n"]);
    let footer = concat!(r#" 1 " " "Tenon "#, env!("CARGO_PKG_VERSION"), r#"" "Tenon Manual""#);
    holds(&page("tenon-task-work-dispatch"), &[r"\-\-when\-ready", footer]);
    holds(&page("tenon-eval"), &[".SH NOTES\nA case", ".SH EXAMPLES", "The sampling temperature"]);
    lacks(&page("tenon-eval"), &["EXTRA"]);
}

#[test]
fn a_command_takes_only_the_fields_that_it_honours() {
    let world = World::new();
    for (command, honoured, ignored) in [
        ("run", "--mcp-servers", "--roles"),
        ("repl", "--sandbox", "--local-server"),
        ("acp", "--root", "--cwd"),
        ("engine", "--fallbacks", "--state-dir"),
        ("eval suite", "--permissions", "--mcp-servers"),
        ("tools list", "--tools", "--effort"),
        ("audit tail", "--audit", "--allow-http"),
        ("mcp list", "--config", "--state-dir"),
        ("config set a b", "--config", "--max-steps"),
        ("provider list", "--providers", "--endpoint"),
        ("provider health", "--retry", "--max-steps"),
        ("provider prune", "--fallbacks", "--temperature"),
    ] {
        let with = |flags: &[&str]| world.text(&[&command.split(' ').collect::<Vec<_>>(), flags].concat());
        let help = with(&["--help"]).exits(0).out;
        holds(&help, &[&format!("  {honoured} <")]);
        lacks(&help, &[&format!("  {ignored}")]);
        holds(&with(&[ignored, "1"]).exits(2).err, &["unexpected argument", ignored]);
    }
    holds(&world.text(&["mcp", "serve", "--help"]).exits(0).out, &["--state-dir"]);
}

#[test]
fn a_command_that_needs_a_store_makes_none_at_a_mistyped_state_dir() {
    let world = World::new();
    assert_eq!(world.ok(&["sessions", "list"])["items"], json!([]));
    world.configure(&json!({"adapter": "fake"}));
    let there = |command: &str| {
        world.tenon(&command.split(' ').chain(["--state-dir", "../mistyped"]).collect::<Vec<_>>())
    };
    for command in [
        "sessions list",
        "sessions search x",
        "sessions delete x --yes",
        "undo --dry-run",
        "run x --continue",
        "project list",
        "task show task-1",
        "task follow task-1",
    ] {
        holds(&there(command).exits(1).error(), &["store_not_found", "mistyped has no store", "--state-dir"]);
    }
    holds(&there("doctor").json(), &["mistyped has no store"]);
    assert!(!world.has("../mistyped"));

    there("run x").exits(0);
    assert_eq!(there("sessions list").exits(0).json()["items"].as_array().unwrap().len(), 1);
}

#[test]
fn set_keeps_the_encoding_and_the_line_endings() {
    type Encode = fn(&str) -> Vec<u8>;
    let encodings: [Encode; 3] = [
        |text| text.into(),
        |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for encode in encodings {
        let world = with_file(encode("\u{feff}{\r\n  // café\r\n  \"stream\": true\r\n}\r\n"));
        world.ok(&["config", "set", "maxSteps", "5"]);
        let wanted = encode("\u{feff}{\r\n  // café\r\n  \"stream\": true,\r\n  \"maxSteps\": 5\r\n}\r\n");
        assert_eq!(std::fs::read(world.state.join("config.json")).unwrap(), wanted);
    }
}

#[test]
fn what_is_saved_means_what_was_typed() {
    let world = World::new();
    let key = world.write("key", KEY);
    holds(&world.tenon(&["setup", "--credential-ref", "file:key"]).exits(2).error(), &["--model"]);
    world.ok(&["setup", "--model", "openai/m", "--credential-ref", "file:key", "--max-steps", "3"]);
    let saved = world.ok(&["config", "check"])["configuration"].take();
    assert!(saved["credentialRef"] == format!("file:{}", key.display()) && saved["maxSteps"] == 3, "{saved}");

    world.ok(&["config", "set", "model", "openai/other"]);
    holds(
        &world.tenon(&["config", "set", "model", "google/m"]).exits(2).error(),
        &["credentialRef", "setup"],
    );
    holds(&world.tenon(&["config", "set", "maxStep", "--unset"]).exits(2).error(), &["maxSteps"]);
    world.ok(&["config", "set", "maxCost", "--unset"]);
}

#[test]
fn a_reserve_that_fills_the_window_is_refused() {
    let world = World::new();
    let check = |window: [&str; 2], reserve| {
        world.tenon(
            &[&["config", "check", "--model", "fake", "--output-reserve-bytes", reserve], &window[..]]
                .concat(),
        )
    };
    check(["--context-bytes", "9000"], "8000").exits(0);
    for window in [["--context-bytes", "8000"], ["--context-tokens", "2000"]] {
        assert!(
            check(window, "8000").exits(2).error()["message"].as_str().unwrap().contains("leaves nothing")
        );
    }
}

#[test]
fn each_field_is_resolved_and_hidden_by_its_kind_wherever_it_stands() {
    let world = World::new();
    let server = json!({"serverUrl": "https://a.invalid/mcp?team=private-query", "type": "HTTP", "oauth": {"clientSecret": "private-word"}});
    world.configure(&json!({
        "adapter": "FAKE",
        "fallbacks": [{"adapter": "Fake", "credentialRef": "file:key", "headers": {"team": "private-team"}}],
        "mcpServers": {"env": server, "key": {"command": "x", "args": ["private-argument"], "env": {"A": "private-value"}, "context": [{"prompt": "p", "arguments": {"a": "private-text"}}]}},
        "agents": {"url": {"driver": "ACP", "command": "x", "settings": [".x/config"]}},
        "sandbox": {"read": ["docs"], "maxMemoryMiB": 500},
    }));
    let shown = world.ok(&["config", "check"])["configuration"].clone();
    lacks(&shown, &["private-"]);
    let key = format!("file:{}", world.state.join("key").display());
    assert_eq!(
        shown["fallbacks"],
        json!([{"adapter": "fake", "credentialRef": key, "headers": {"team": "[hidden]"}}])
    );
    assert_eq!(
        shown["mcpServers"]["env"],
        json!({"url": "https://a.invalid/mcp?[hidden]", "type": "http", "oauth": {"clientSecret": "[hidden]"}})
    );
    assert_eq!(shown["agents"]["url"], json!({"driver": "acp", "command": "x", "settings": [".x/config"]}));
    assert_eq!(shown["sandbox"]["read"], json!([world.state.join("docs")]));
    assert_eq!([&shown["maxSteps"], &shown["maxParallel"]], [200, 8]);
    let refusal = |flag, value| world.tenon(&["config", "check", flag, value]).exits(2).error().clone();
    holds(&refusal("--sandbox", r#"{"read": [""]}"#), &["`sandbox.read.0` is wrong: it is empty"]);
    holds(&refusal("--mcp-servers", r#"[{"id": "a", "command": "x"}]"#), &["mcp add --from"]);
}
