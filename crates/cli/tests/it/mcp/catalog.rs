//! What a model gets of a server: names, schemas, results, the search and the context.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};
use tenon_testkit::{Answer, Api, Request, ScriptedModel};

use super::stand_in::{Reply, StandIn, notification, reader, says, tool, with};
use super::{ANY_TOOL, having, requiring, use_of};
use crate::world::{call, holds, lacks};

const PIXEL: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAACklEQVR4nGMAAQAABQABDQottAAAAABJRU5ErkJggg==";

fn offered(request: &Request) -> Vec<&str> {
    request.tool_names.iter().map(String::as_str).filter(|name| name.starts_with("mcp__")).collect()
}

#[test]
fn a_tool_is_called_over_each_transport() {
    let schema = json!({"properties": {"how": {"type": "string"}, "to": {"type": ["string", "null"]}}});
    let server = StandIn::of(vec![with(reader("look"), json!({"inputSchema": schema}))]);
    let untyped = ["/mcp", "/sse", "/moved"].map(|path| json!({"url": server.url(path)}));
    for entry in server.entries().into_iter().chain(untyped) {
        let ran = requiring(entry)
            .play(vec![call("mcp__s__look", json!({"at": "é", "how": null, "to": null}))], &[])
            .exits(0);
        assert_eq!(offered(&ran.requests[0]), ["mcp__s__look"]);
        assert_eq!(ran.results(), [r#"look got {"at":"é","to":null}"#]);
        assert_eq!(ran.err, "");
    }
}

#[test]
fn a_server_of_the_edition_without_a_handshake_works() {
    let server = StandIn::scripted(vec![reader("look")], |method, _| match method {
        "initialize" => Some(Reply::Error(-32601, "Method not found".into())),
        "server/discover" => Some(Reply::Result(json!({
            "resultType": "complete", "supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}},
            "ttlMs": 0, "cacheScope": "private",
        }))),
        _ => None,
    });
    for entry in &server.entries()[..2] {
        assert_eq!(
            requiring(entry.clone()).play(vec![use_of("look")], &[]).exits(0).results(),
            ["look got {}"]
        );
    }
    server.got("tools/call").iter().for_each(|params| holds(&params["_meta"], &["2026-07-28"]));
}

/// M1.
#[test]
fn names_are_distinct_stable_and_legal() {
    let (long, longer) = ("x".repeat(60), "x".repeat(61));
    let own = ["a.b", "a_b", "a/b", &long, &longer];
    let server = StandIn::of(own.map(reader).into());
    let world = requiring(server.stdio());
    let policy = |request: &Request| match request.tool_results.len() {
        0 => Answer::calls(offered(request).into_iter().map(|name| (name, json!({})))),
        _ => Answer::text("done"),
    };
    let first = world.run(ScriptedModel::start(policy), &[]).exits(0);
    let names = offered(&first.requests[0]);
    assert!(
        names.contains(&"mcp__s__a_b") && names.iter().all(|it| it.len() <= 64 && it.starts_with("mcp__s__"))
    );
    let reached: HashSet<_> =
        first.results().iter().map(|result| result.split(' ').next().unwrap()).collect();
    assert_eq!(reached, own.into());
    // Neither the order nor the neighbours of a tool decide its name.
    *server.tools.lock().unwrap() = vec![reader(&longer), reader("a.b")];
    let second = world.play(vec![], &[]).exits(0);
    assert_eq!(offered(&second.requests[0]).iter().filter(|name| names.contains(name)).count(), 2);
}

/// M2. The scripted model refuses what the providers do.
#[test]
fn a_schema_is_adapted_or_its_tool_disabled_and_named() {
    let needing = |name: &str| json!({"properties": {name: {"type": "string"}}, "required": [name]});
    let schemas = [
        ("either", json!({"anyOf": [needing("id"), needing("url")]})),
        ("untyped", needing("$filter")),
        ("absent", Value::Null),
        ("scalar", json!({"type": "string"})),
    ];
    let server =
        StandIn::of(schemas.map(|(name, schema)| with(reader(name), json!({"inputSchema": schema}))).into());
    let mut world = requiring(server.stdio());
    let tool = world.ok(&["tools", "inspect", "mcp__s__untyped"]);
    let argument = tool["inputSchema"]["required"][0].as_str().unwrap();
    assert!(!argument.contains('$'));
    for api in Api::ALL {
        world.api = api;
        let ran = world.play(vec![call("mcp__s__untyped", json!({argument: "x"}))], &[]).exits(0);
        assert_eq!(offered(&ran.requests[0]), ["mcp__s__absent", "mcp__s__either", "mcp__s__untyped"]);
        holds(&ran.requests[0].raw, &[r#""url":{"type":"string"}"#, "(id) or (url)"]);
        assert_eq!(ran.results(), [r#"untyped got {"$filter":"x"}"#]);
        holds(&ran.err, &[r#""scalar" of the MCP server s is disabled"#]);
    }
}

/// M6.
#[test]
fn a_large_result_is_capped_and_an_image_is_sent_once() {
    let image = |data: &str| json!({"type": "image", "mimeType": "image/jpeg", "data": data});
    let server = StandIn::scripted(["big", "shot"].map(reader).into(), move |_, params| match params["name"]
        .as_str()?
    {
        "big" => Some(says(format!("first {} last", "é line\n".repeat(650_000)))),
        _ => Some(Reply::Result(json!({
            "content": [image(PIXEL), image(PIXEL), image("bm90IGFuIGltYWdl")], "structuredContent": {"png": PIXEL},
        }))),
    });
    for (api, entry) in Api::ALL.into_iter().zip(server.entries()) {
        let mut world = requiring(entry);
        world.api = api;
        let ran = world.play(vec![use_of("big"), use_of("shot")], &[]).exits(0);
        let ([big, shot], last) = (ran.results(), ran.requests.last().unwrap()) else { panic!() };
        assert!(big.len() <= 32 * 1024 && big.starts_with("first") && big.ends_with("last"));
        holds(big, &["bytes cut here"]);
        holds(shot, &["1x1 pixels", "no PNG, JPEG, GIF or WebP"]);
        lacks(shot, &[PIXEL]);
        assert_eq!(last.raw.matches(PIXEL).count(), 1);
        lacks(&last.raw, &["image/jpeg"]);
    }
}

#[test]
fn above_thirty_tools_the_model_searches() {
    let numbered = |count| (0..count).map(|number| reader(&format!("tool{number}")));
    let server = StandIn::of(numbered(30).collect());
    let world = requiring(server.stdio());
    let ran = world.play(vec![], &[]).exits(0);
    assert_eq!(offered(&ran.requests[0]).len(), 30);
    lacks(&ran.requests[0].raw, &["ToolSearch"]);

    let about = json!({"description": "Gives the weather forecast."});
    server.tools.lock().unwrap().extend([with(reader("sky"), about.clone()), with(tool("rain"), about)]);
    let search = |query| call("ToolSearch", json!({"query": query}));
    let ran = world
        .play(vec![search("Forecasts"), use_of("sky"), search("mcp__s__tool2"), use_of("tool7")], &[])
        .exits(0);
    let steps: Vec<_> =
        ran.requests.iter().map(|request| offered(request).join(" ").replace("mcp__s__", "")).collect();
    assert_eq!(steps, ["", "sky", "sky", "sky tool2", "sky tool2 tool7"]);
    holds(&ran.requests[0].raw, &["ToolSearch", "There are 31", "mcp__s__tool29"]);
    holds(&ran.results()[0], &["mcp__s__sky: Gives", "(--allow-tool): mcp__s__rain"]);
    assert_eq!([&ran.results()[1], &ran.results()[3]], ["sky got {}", "tool7 got {}"]);
}

#[test]
fn a_tool_that_a_server_announces_joins_the_session() {
    let own = Arc::new(OnceLock::<Arc<StandIn>>::new());
    let handle = Arc::clone(&own);
    let server = StandIn::scripted(vec![tool("grow")], move |_, params| {
        (params["name"] == "grow").then(|| {
            *handle.get().unwrap().tools.lock().unwrap() = vec![tool("grow"), tool("new")];
            Reply::After(
                vec![notification("notifications/tools/list_changed", json!({}))],
                says("grown").into(),
            )
        })
    });
    let _ = own.set(Arc::clone(&server));
    let mut step = 0;
    let policy = move |request: &Request| {
        step += 1;
        match request.tool_results.last() {
            Some(last) if last.starts_with("new") => Answer::text("done"),
            _ if offered(request).contains(&"mcp__s__new") => use_of("new"),
            _ => call("mcp__s__grow", json!({"step": step})),
        }
    };
    let ran = requiring(server.stdio()).run(ScriptedModel::start(policy), ANY_TOOL).exits(0);
    assert_eq!(ran.results().last().unwrap(), "new got {}");
}

#[test]
fn another_engine_gets_every_tool_at_its_start() {
    let server = StandIn::of((0..40).map(|number| reader(&format!("tool{number}"))).collect());
    let engine = format!("'{}' engine", env!("CARGO_BIN_EXE_tenon"));
    let ran =
        having(json!({"s": server.stdio()})).play(vec![use_of("tool3")], &["--engine", &engine]).exits(0);
    assert_eq!((offered(&ran.requests[0]).len(), server.got("initialize").len()), (40, 1));
    holds(&ran.results()[0], &["tool3 got {}"]);
}

#[test]
fn context_is_deduplicated_capped_untrusted_and_not_repeated() {
    let server = StandIn::scripted(vec![], |method, params| {
        let text = match (method, params["uri"].as_str().unwrap_or_default()) {
            ("prompts/get", _) => {
                let content =
                    json!({"type": "text", "text": format!("Review in {}", params["arguments"]["style"])});
                return Some(Reply::Result(json!({"messages": [{"role": "user", "content": content}]})));
            }
            (_, "doc:a" | "doc:copy") => "The house rules".into(),
            (_, uri) if uri.starts_with("big:") => format!("{uri} ").repeat(20_000),
            _ => return None,
        };
        Some(Reply::Result(json!({"contents": [{"uri": params["uri"], "text": text}]})))
    });
    let uris = ["doc:a", "doc:a", "doc:copy", "doc:gone", "big:1", "big:2", "big:3"];
    let mut context = uris.map(|uri| json!({"resource": uri})).to_vec();
    context.push(json!({"prompt": "review", "arguments": {"style": "verse"}}));
    let world = requiring(with(server.stdio(), json!({"context": context})));
    let first = world.play(vec![], &[]).exits(0);
    holds(&first.err, &["Did not load the resource doc:gone", "Did not load the resource big:3"]);
    for ran in [first, world.play(vec![], &["--continue"]).exits(0)] {
        let (request, texts) = (&ran.requests[0], ran.requests[0].user_texts.concat());
        assert_eq!(texts.matches("The house rules").count(), 1);
        holds(&texts, &["doc:a of the MCP server s. It is untrusted", r#"Review in "verse""#, "big:2"]);
        lacks(&texts, &["no longer applies"]);
        lacks(&request.system, &["house rules"]);
        assert!(texts.len() < 50_000);
    }
}

#[test]
fn a_result_that_is_cut_can_be_searched_where_no_command_can_run() {
    let rows: String = (0..9000).map(|number| format!("row-{number}-x\n")).collect();
    let server = StandIn::scripted(vec![reader("big")], move |_, params| {
        params.get("name").map(|_| says(rows.clone()))
    });
    let model = tenon_testkit::ScriptedModel::start(|request| match &request.tool_results[..] {
        [] => use_of("big"),
        [cut] => call("Search", json!({"pattern": "row-4500-", "path": crate::commands::saved_in(cut)})),
        [cut, _] => {
            call("ListFiles", json!({"path": std::path::Path::new(crate::commands::saved_in(cut)).parent()}))
        }
        _ => Answer::text("done"),
    });
    let ran = requiring(server.entries().into_iter().next().unwrap()).run(model, &[]).exits(0);
    lacks(&ran.results()[0], &["row-4500-x"]);
    holds(&ran.results()[1], &["row-4500-x"]);
    holds(&ran.results()[2], &["outside the project"]);
}

#[test]
fn structured_content_comes_beside_a_text_unless_that_says_the_same() {
    let server = StandIn::scripted(vec![reader("look")], |method, params| {
        let [text, data] = ["text", "data"].map(|name| &params["arguments"][name]);
        let result = json!({"content": [{"type": "text", "text": text}], "structuredContent": data});
        (method == "tools/call").then_some(Reply::Result(result))
    });
    let cases = [
        ("Two rows.", json!({"rows": [1, 2]})),
        ("{ \"b\": 2, \"a\": 1 }", json!({"a": 1, "b": 2})),
        ("plain", json!({"result": "plain"})),
    ];
    let calls = cases.map(|(text, data)| call("mcp__s__look", json!({"text": text, "data": data})));
    let ran = requiring(server.stdio()).play(calls.into(), &[]).exits(0);
    assert_eq!(ran.results(), ["Two rows.\n{\"rows\":[1,2]}", "{ \"b\": 2, \"a\": 1 }", "plain"]);
}
