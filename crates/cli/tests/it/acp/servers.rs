//! The MCP servers that an editor brings.

use serde_json::json;
use tenon_testkit::ScriptedModel;

use super::Editor;
use crate::mcp::stand_in::{StandIn, reader, tool, with};
use crate::world::{World, call, holds, wait_until};

#[test]
fn they_start_with_the_session_and_their_effects_are_asked() {
    let (world, server) = (World::new(), StandIn::of(vec![reader("look"), tool("send")]));
    let calls = ["mcp__web__look", "mcp__local__send", "mcp__local__send"];
    let model = world.serve(ScriptedModel::play(calls.map(|name| call(name, json!({}))).into()));
    let env = json!([{"name": "AS_IS", "value": "${HOME}"}]);
    let local = with(server.after(r#"echo "$AS_IS" >seen"#), json!({"name": "local", "env": env}));
    let web = json!({"type": "http", "name": "web", "url": server.url("/mcp"), "headers": []});
    let mut editor = Editor::start(&world, &[]);
    editor.create(json!({"cwd": world.project, "mcpServers": [local, web]}));
    wait_until("both are listed", || server.got("tools/list").len() == 2);
    holds(&editor.turn("go", &["allow_always"])[0], &["mcp__local__send"]);
    assert_eq!(model.requests()[3].tool_results, ["look got {}", "send got {}", "send got {}"]);
    assert_eq!(world.read("seen"), "${HOME}\n");
}
