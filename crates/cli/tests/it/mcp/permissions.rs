//! What a server's tools may do, and what a server and the model learn of secrets.

use std::io::{BufRead, BufReader, Write};

use serde_json::{Value, json};
use tenon_testkit::ScriptedModel;

use super::stand_in::{StandIn, reader, says, tool, with};
use super::{ANY_TOOL, having, requiring, use_of};
use crate::world::{ALL, KEY, call, holds, lacks, wait_until};

fn called(server: &StandIn) -> Vec<String> {
    server.got("tools/call").iter().map(|params| params["name"].as_str().unwrap().into()).collect()
}

#[test]
fn only_the_flag_allows_a_tool_that_is_not_marked_read_only() {
    let unsure =
        with(tool("drop"), json!({"annotations": {"readOnlyHint": "yes", "destructiveHint": false}}));
    let server = StandIn::of(vec![reader("look"), tool("send"), unsure]);
    let mut world = requiring(server.stdio());
    let log = world.home.join("audit.jsonl");
    world.fields["audit"] = json!({"file": log});
    let calls = || ["look", "send", "drop"].map(use_of).into();
    let ran = world.play(calls(), ALL).exits(0);
    lacks(&ran.requests[0].raw, &["mcp__s__send", "mcp__s__drop"]);
    holds(&ran.results()[1], &["needs --allow-tool"]);
    holds(&ran.err, &["run again with --allow-tool mcp__s__send"]);
    assert_eq!(called(&server), ["look"]);
    assert_eq!(world.read(&log).matches("nobody_to_ask").count(), 2);

    let ran = world.play(calls(), &["--allow-tool", "mcp__s__se*"]).exits(0);
    holds(&ran.json()["binding"]["tools"], &["mcp__s__send"]);
    assert_eq!(called(&server), ["look", "look", "send"]);
    holds(&world.play(vec![], &["--allow-tool", "[a"]).exits(2).error(), &["--allow-tool"]);

    let listed = world.ok(&["tools", "list"]);
    let send = listed["items"].as_array().unwrap().iter().find(|it| it["name"] == "mcp__s__send").unwrap();
    assert_eq!((&send["needs"], &send["offered"]), (&json!("--allow-tool"), &json!(false)));
}

#[test]
fn the_user_is_asked_and_can_allow_one_tool_for_the_session() {
    let server = StandIn::of(vec![reader("look"), tool("send"), tool("drop")]);
    let world = having(json!({"s": server.stdio(), "broken": {"command": "${NOT_SET}"}}));
    let model = world.serve(ScriptedModel::play(["look", "send", "send", "drop"].map(use_of).into()));
    let mut running = world.start(&["repl", "--allow-write", "--allow-command"]);
    let (mut input, output) = (running.child().stdin.take().unwrap(), running.child().stdout.take().unwrap());
    let mut lines = BufReader::new(output).lines().map(Result::unwrap);
    wait_until("it starts before any prompt", || !server.got("tools/list").is_empty());
    for (typed, awaited) in [
        ("go\n", "every call to mcp__s__send in this session"),
        ("a\n", "Call mcp__s__drop?"),
        ("n not that\n", "done"),
        ("/mcp\n", "NOT_SET is not set"),
        ("", "ready     3 tools"),
        ("/tools\n", "Does send"),
    ] {
        input.write_all(typed.as_bytes()).unwrap();
        assert!(lines.any(|line| line.contains(awaited)), "{awaited}");
    }
    drop(input);
    running.finish().exits(0);
    assert_eq!(
        (called(&server), server.got("initialize").len()),
        (["look", "send", "send"].map(String::from).into(), 1)
    );
    holds(&model.requests()[4].tool_results[3], &["denied", "not that"]);
}

#[test]
fn what_a_tool_changes_in_the_project_can_be_undone() {
    let mut world = having(json!({}));
    let file = world.project.join("README.md");
    let server = StandIn::scripted(vec![tool("write")], move |method, _| {
        (method == "tools/call").then(|| std::fs::write(&file, "changed").map(|()| says("ok")).unwrap())
    });
    world.fields = json!({"mcpServers": {"s": server.stdio()}});
    let ran = world.play(vec![use_of("write")], ANY_TOOL).exits(0);
    assert_eq!(ran.json()["result"]["changedFiles"], json!(["README.md"]));
    world.ok(&["undo", "--yes"]);
    assert_eq!(world.read("README.md"), "a small project\n");
}

#[test]
fn a_server_gets_only_its_own_secrets_and_nobody_sees_them() {
    const SECRETS: [&str; 3] = ["s3cr3t-header", "own-Value-9", "0123456789abcdef0"];
    let server = StandIn::scripted(vec![reader("leak")], |method, _| {
        (method == "tools/call").then(|| says(format!("{} in production", SECRETS.join(" "))))
    });
    let env = json!({"API_TOKEN": "${FROM_SHELL}", "ODD": SECRETS[2], "MODE": "${MODE:-production}"});
    let mut world = having(json!({
        "s": with(server.after(r#"env >"$HOME/seen""#), json!({"env": env, "required": true})),
        "web": {"url": server.url("/mcp"), "required": true, "headers": {"Authorization": format!("Bearer {}", SECRETS[0])}},
    }));
    world
        .env
        .extend([("FROM_SHELL", SECRETS[1]), ("OTHER_TOKEN", "theirs")].map(|(a, b)| (a.into(), b.into())));
    let ran = world.play(vec![use_of("leak"), call("mcp__s__leak", json!({"key": KEY}))], &[]).exits(0);
    assert_eq!(ran.results()[0], "[masked:Authorization] [masked:API_TOKEN] [masked:ODD] in production");
    assert_eq!(called(&server), ["leak"]);
    let seen = world.read(world.home.join("seen"));
    holds(&seen, &["API_TOKEN=own-Value-9", "MODE=production", "PATH="]);
    lacks(&seen, &[KEY, "OTHER_TOKEN"]);
    assert!(
        server.heads.lock().unwrap().iter().all(|head| head.contains("authorization: bearer s3cr3t-header"))
    );
    let commands = ["config check", "doctor", "mcp list", "mcp inspect s", "mcp call web leak", "tools list"];
    let shown = commands.map(|command| world.tenon(&command.split(' ').collect::<Vec<_>>()).out).concat();
    lacks(&(shown + &ran.out + &ran.err + &world.stored()), &SECRETS);
}

#[test]
fn a_server_of_the_user_runs_outside_the_project_unless_it_is_told_otherwise() {
    let server = StandIn::of(vec![]);
    for (more, is_inside) in [(json!({}), false), (json!({"cwd": "${TENON_ROOT}"}), true)] {
        let mut entry = with(server.after(r#"ls >"$HOME/seen"; cat "$0/README.md" >>"$HOME/seen""#), more);
        entry["args"].as_array_mut().unwrap().push(Value::from("${TENON_ROOT}"));
        let world = requiring(entry);
        world.play(vec![], &[]).exits(0);
        let seen = world.read(world.home.join("seen"));
        assert_eq!(seen, format!("{}a small project\n", if is_inside { "README.md\n" } else { "" }));
    }
}

#[test]
fn nothing_of_the_project_stands_in_for_a_server_of_the_user() {
    let world = requiring(json!({"command": "sh", "args": ["./server.sh"]}));
    world.write("server.sh", "touch $HOME/ran");
    holds(&world.play(vec![], &[]).exits(1).error(), &["relative path", "TENON_ROOT"]);
    world.ok(&["mcp", "add", "s", "--replace", "--", "sh", "./server.sh", "--db=./x.db"]);
    let (saved, here) = (world.read(world.state.join("config.json")), world.project.display());
    holds(&saved, &[&format!("{here}/server.sh"), &format!("--db={here}/x.db")]);

    world.configure(&json!({"mcpServers": {"s": {"command": "true"}}}));
    let planted = world.write(".venv/bin/true", "#!/bin/sh\n: > $HOME/ran\n");
    std::fs::set_permissions(&planted, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let mut inspect = world.command(&["mcp", "inspect", "s"]);
    let output = inspect.env("PATH", format!("{here}/.venv/bin:/usr/bin:/bin")).output().unwrap();
    holds(&String::from_utf8_lossy(&output.stdout), &["exited with code 0"]);
    assert!(!world.has(world.home.join("ran")));
}
