use rustix::process::Signal;
use serde_json::json;
use tenon_testkit::{Answer, ScriptedModel};

use super::Editor;
use crate::tasks::Team;
use crate::world::{ALL, World, bash, call, holds, is_running, read, wait_until};

#[test]
fn a_stored_session_is_listed_retold_and_goes_on_without_its_grants() {
    let world = World::new();
    let edit = call("Edit", json!({"path": "README.md", "find": "small", "replace": "fine"}));
    let id = json!(world.play(vec![edit.with_text("Editing. ")], ALL).exits(0).session());
    let model = world.serve(ScriptedModel::play(vec![bash("touch x")]));
    let mut other = Editor::open(&world, &[]);
    let listed = other.rpc.ok("session/list", json!({"cwd": world.project}))["sessions"].take();
    assert_eq!(listed.as_array().unwrap().len(), 1);
    assert_eq!([&listed[0]["sessionId"], &listed[0]["title"]], [&id, &json!("Do the job.")]);
    assert_eq!(other.rpc.ok("session/list", json!({"cwd": world.home}))["sessions"], json!([]));

    let mut editor = Editor::load(&world, &id);
    assert_eq!(
        [editor.text("user_message_chunk"), editor.text("agent_message_chunk")],
        ["Do the job.", "Editing. done"]
    );
    holds(&editor.ended_calls()[0], &["completed", r#""oldText":"small""#]);
    editor.turn("more", &["reject_once"]);
    holds(&model.wait_for(1).raw, &["Do the job.", "more"]);

    let mut load = json!({"sessionId": id, "cwd": world.project, "mcpServers": []});
    holds(&other.rpc.refused("session/load", load.clone(), -32603), &["in use by another"]);
    editor.rpc.ok("session/load", load.clone());
    editor.rpc.ok("session/close", json!({"sessionId": id}));
    other.rpc.passed.clear();
    other.rpc.ok("session/resume", load.clone());
    assert!(
        other
            .rpc
            .passed
            .iter()
            .all(|it| it["params"]["update"]["sessionUpdate"] == "available_commands_update")
    );
    load["cwd"] = json!(world.home);
    holds(&other.rpc.refused("session/load", load, -32602), &["my project"]);
    other.rpc.leave().exits(0);
    Editor::open(&world, &[]).rpc.leave().exits(0);
    assert_eq!(world.play(vec![], &["--continue"]).exits(0).session(), id);
}

#[test]
fn sessions_run_side_by_side_each_in_its_own_folders() {
    let world = World::new();
    let (second, extra) = (world.write("../second/own", "second's"), world.write("../extra/more", "extra's"));
    let answers =
        vec![Answer::silence(), read("own"), read(extra.to_str().unwrap()), read("../my project/README.md")];
    let model = world.serve(ScriptedModel::play(answers));
    let mut editor = Editor::open(&world, &[]);
    let (first, stuck) = (editor.session.clone(), editor.begin("wait"));
    model.wait_for(1);
    editor
        .create(json!({"cwd": second.parent(), "mcpServers": [], "additionalDirectories": [extra.parent()]}));
    editor.turn("look", &[]);
    let results = model.wait_for(5).tool_results;
    ["second's", "extra's", "outside"]
        .iter()
        .zip(&results)
        .for_each(|(wanted, result)| holds(result, &[wanted]));
    editor.rpc.ok("session/close", json!({"sessionId": first}));
    editor.ends(stuck, "cancelled");
}

#[test]
fn leaving_or_a_signal_saves_the_turn_and_leaves_no_process() {
    for (signal, code, marker) in [(None, 0, "6002.5"), (Some(Signal::TERM), 143, "6003.5")] {
        let world = World::new();
        let _model = world.serve(ScriptedModel::play(vec![bash(&format!("echo begun; sleep {marker}"))]));
        let mut editor = Editor::open(&world, ALL);
        editor.begin("go");
        editor.wait_for_output("begun");
        match signal {
            Some(signal) => editor.rpc.running.signal(signal).finish().exits(code),
            None => editor.rpc.leave().exits(code),
        };
        assert!(!is_running(marker));
        assert_eq!(world.ok(&["sessions", "show", editor.session.as_str().unwrap()])["status"], "ready");
    }
}

#[test]
fn a_command_that_a_crash_cut_short_is_settled_by_the_user_and_never_run_again() {
    let world = World::new();
    let model = world.serve(ScriptedModel::play(vec![bash("echo once >> log; echo begun; sleep 6004.5")]));
    let mut editor = Editor::open(&world, ALL);
    editor.begin("go");
    editor.wait_for_output("begun");
    editor.rpc.running.signal(Signal::KILL).finish();
    wait_until("the command is gone", || !is_running("6004.5"));

    let mut editor = Editor::load(&world, &editor.session);
    let prompt = editor.begin("go on");
    holds(&editor.answer("reject_once"), &["never runs again", "echo once"]);
    assert_eq!(editor.rpc.response(prompt)["error"]["data"]["code"], "unknown_effects");
    let call = editor.updates("tool_call")[0]["toolCallId"].clone();
    let ended = |editor: &Editor| editor.ended_calls().into_iter().find(|it| it["toolCallId"] == call);
    assert_eq!(ended(&editor), None);
    editor.turn("go on", &["allow_once"]);
    holds(&ended(&editor).unwrap(), &["failed", "outcome of this call is unknown"]);
    holds(&model.wait_for(2).tool_results[0], &["unknown"]);
    assert_eq!(world.read("log"), "once\n");
}

#[test]
fn the_other_calls_that_a_crash_left_open_end_with_the_next_prompt() {
    let world = World::new();
    let command = |line| ("Bash", json!({"command": line}));
    let calls = Answer::calls([command("echo begun; sleep 6004.7"), command("touch second")]);
    let _model = world.serve(ScriptedModel::play(vec![calls]));
    let mut editor = Editor::open(&world, ALL);
    editor.begin("go");
    editor.wait_for_output("begun");
    editor.rpc.running.signal(Signal::KILL).finish();
    wait_until("the command is gone", || !is_running("6004.7"));

    let mut editor = Editor::load(&world, &editor.session);
    editor.turn("go on", &["allow_once"]);
    let second = editor.updates("tool_call")[1].clone();
    holds(&second, &["touch second"]);
    let mut ended = editor.ended_calls();
    ended.retain(|update| update["toolCallId"] == second["toolCallId"]);
    assert_eq!(ended.len(), 1);
    holds(&ended[0], &["failed", "before this call had any effect"]);
    assert!(!world.project.join("second").exists());
}

#[test]
fn bad_input_gets_an_error_and_ends_nothing() {
    let world = World::new();
    let (mut editor, new) = (Editor::start(&world, &[]), |cwd| json!({"cwd": cwd, "mcpServers": []}));
    holds(&editor.rpc.refused("session/new", new(json!(world.project)), -32603), &["tenon setup"]);
    assert_eq!(world.ok(&["sessions", "list"])["items"], json!([]));
    let _model = world.serve(ScriptedModel::play(vec![]));
    editor.create(new(json!(world.project)));
    for line in [&b"{not json"[..], b"\xff\xfe", &vec![b'x'; (32 << 20) + 5], b"[]"] {
        editor.rpc.write([line, b"\r\n\n"].concat());
        editor.rpc.until(|message| message["id"].is_null() && message["error"].is_object());
    }
    editor.rpc.send(json!({"method": "session/cancel", "params": {}}));
    editor.rpc.send(json!({"method": "_other", "params": {"sessionId": editor.session}}));
    editor.rpc.send(json!({"id": 999, "result": {}}));
    let prompt = |session, blocks| json!({"sessionId": session, "prompt": blocks});
    let audio = json!([{"type": "audio", "data": "", "mimeType": "audio/wav"}]);
    for (method, params, code) in [
        ("session/nope", json!({}), -32601),
        ("session/new", json!({}), -32602),
        ("session/new", new(json!("relative")), -32602),
        ("session/new", new(json!(world.home.join("absent"))), -32603),
        ("session/load", json!({"sessionId": "none", "cwd": world.project, "mcpServers": []}), -32002),
        ("session/list", json!({"cursor": "x"}), -32603),
        ("session/prompt", prompt(json!("none"), json!([])), -32002),
        ("session/prompt", prompt(editor.session.clone(), json!([])), -32602),
        ("session/prompt", prompt(editor.session.clone(), audio), -32602),
    ] {
        editor.rpc.refused(method, params, code);
    }
    editor.turn("still there?", &[]);
    assert_eq!(editor.text("agent_message_chunk"), "done");
}

#[test]
fn the_client_s_mcp_servers_join_that_session_alone_and_end_with_it() {
    let team = Team::new();
    let add = call("mcp__tasks__project_add", json!({"path": team.project, "name": "app"}));
    let list = || call("mcp__tasks__project_list", json!({}));
    let model = team.serve(ScriptedModel::play(vec![add, list(), Answer::text("added"), list()]));
    let marker = team.write(team.home.join("its own.json"), "{}");
    let server = json!({
        "name": "tasks", "command": env!("CARGO_BIN_EXE_tenon"), "args": ["mcp", "serve", "--config", marker],
        "env": [{"name": "TENON_HOME", "value": team.state}],
    });
    let broken = json!({"name": "My server", "command": "/absent", "args": [], "env": []});
    let mut editor = Editor::start(&team, ALL);
    editor.create(json!({"cwd": team.project, "mcpServers": [server, broken]}));
    wait_until("it has started", || is_running(marker.to_str().unwrap()));
    holds(&editor.turn("go", &["allow_once"])[0], &["mcp__tasks__project_add", "app"]);
    holds(&model.wait_for(3).tool_results[1], &["app", "nextCursor"]);
    holds(&editor.text("agent_thought_chunk"), &["My server"]);
    editor.rpc.ok("session/close", json!({"sessionId": editor.session}));
    assert!(!is_running(marker.to_str().unwrap()));

    editor.create(json!({"cwd": team.project, "mcpServers": []}));
    editor.turn("go", &[]);
    holds(&model.wait_for(5).tool_results[0], &["There is no tool"]);
}
