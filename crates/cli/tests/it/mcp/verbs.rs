//! The verbs that ask a server for something.

use std::sync::Arc;

use serde_json::json;

use super::having;
use super::stand_in::{Reply, StandIn, notification, tool, with};
use crate::world::{World, holds, lacks};

fn library() -> (Arc<StandIn>, World) {
    let properties = json!({"n": {"type": "number"}, "id": {"type": "string"}});
    let tools = vec![with(tool("add"), json!({"inputSchema": {"properties": properties}})), tool("fail")];
    let server = StandIn::scripted(tools, |method, params| {
        Some(Reply::Result(match method {
            "tools/call" if params["name"] == "fail" => json!({"isError": true, "content": []}),
            "resources/list" if params["cursor"].is_null() => {
                json!({"resources": [{"uri": "doc://a", "name": "A\x1b[2J"}], "nextCursor": "2"})
            }
            "resources/list" => json!({"resources": [{"uri": "doc://b", "name": "B"}]}),
            "resources/templates/list" => {
                json!({"resourceTemplates": [{"uriTemplate": "doc://{id}", "name": "T"}]})
            }
            "resources/read" => {
                json!({"contents": [{"uri": "doc://a", "text": "one\ntwo"}, {"uri": "doc://a", "blob": "AAAA"}]})
            }
            "prompts/list" => {
                json!({"prompts": [{"name": "greet", "arguments": [{"name": "who", "required": true}]}]})
            }
            "prompts/get" => {
                json!({"messages": [{"role": "user", "content": {"type": "text", "text": params["arguments"]["who"]}}]})
            }
            "completion/complete" => json!({"completion": {"values": ["Ann", "A $(touch x)", "Bob"]}}),
            "resources/subscribe" => {
                let update = notification("notifications/resources/updated", json!({"uri": params["uri"]}));
                let updates = if params["uri"] == "doc://a" { vec![update; 3] } else { vec![] };
                return Some(Reply::After(updates, Reply::Result(json!({})).into()));
            }
            _ => return None,
        }))
    });
    let world = having(json!({"s": server.stdio()}));
    (server, world)
}

#[test]
fn each_verb_prints_what_the_server_has() {
    let (server, world) = library();
    for (command, wanted) in [
        ("inspect s", &["stand-in 1.2", "2025-11-25", "mcp__s__add", "approval"][..]),
        ("call s add n=1 id=2", &[r#"add got {"n":1,"id":"2"}"#]),
        (r#"call s mcp__s__add {"n":[1]}"#, &[r#"add got {"n":[1]}"#]),
        ("resources s", &["doc://a", "doc://b"]),
        ("templates s", &["doc://{id}"]),
        ("read s doc://a", &["one\ntwo\n", "3 bytes"]),
        ("prompts s", &["greet", "who"]),
        ("prompt s greet who=42", &["42\n"]),
        ("watch s doc://a --count 1", &["Z doc://a\n"]),
        ("complete s doc://{id} kind=x id=A", &["Ann\n"]),
    ] {
        let arguments: Vec<_> = ["mcp"].into_iter().chain(command.split(' ')).collect();
        let ran = world.text(&arguments).exits(0);
        holds(&ran.out, wanted);
        lacks(&ran.out, &["\x1b"]);
        assert!(world.ok(&arguments).is_object());
    }
    let asked = &server.got("completion/complete")[0];
    assert_eq!(asked["ref"], json!({"type": "ref/resource", "uri": "doc://{id}"}));
    assert_eq!(
        (&asked["argument"]["value"], &asked["context"]["arguments"]),
        (&json!("A"), &json!({"kind": "x"}))
    );
    assert_eq!(world.tenon(&["mcp", "call", "s", "fail"]).exits(1).json()["isError"], true);
    assert_eq!(world.tenon(&["mcp", "call", "s", "absent"]).exits(1).error()["code"], "unknown_tool");
    holds(&world.tenon(&["mcp", "call", "s", "add", "{"]).exits(2).error(), &["not JSON"]);
}

#[test]
fn watch_ends_at_a_count_or_a_timeout() {
    let (_server, world) = library();
    for (uri, flag, value, seen, end) in
        [("doc://a", "--count", "2", 2, "count"), ("doc://b", "--timeout", "0.1", 0, "timeout")]
    {
        let report = world.ok(&["mcp", "watch", "s", uri, flag, value]);
        assert_eq!((report["items"].as_array().unwrap().len(), &report["endedBy"]), (seen, &json!(end)));
    }
}

#[test]
fn bash_completes_from_the_server_and_runs_none_of_it() {
    let (_server, world) = library();
    let script = r#"eval "$("$0" completions bash)"; COMP_LINE="tenon mcp $1"; COMP_POINT=${#COMP_LINE}
                    _tenon_with_servers "$0"; printf '%s|' "${COMPREPLY[@]}""#;
    for (line, wanted) in [
        ("read ", "s|"),
        ("call s a", "add|"),
        ("call s add ", "n=|id=|"),
        ("read s doc://", "//a|//b|"),
        ("prompt s greet w", "who=|"),
        ("prompt s greet who=A", r"Ann|A\ \$\(touch\ x\)|"),
    ] {
        let output =
            world.program("bash").args(["-c", script, env!("CARGO_BIN_EXE_tenon"), line]).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), wanted, "{output:?}");
    }
    assert!(!world.has("x"));
}
