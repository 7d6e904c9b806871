//! Plugins, as shell scripts, and their registry.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use serde_json::{Value, json};
use tenon_testkit::{Answer, ScriptedModel};

use crate::audit::{audited, story};
use crate::world::{KEY, Ran, World, call, holds, is_running, lacks, wait_until};

/// Reads the request, and finds the project in it.
const PRELUDE: &str = r#"#!/bin/sh
read -r request; project=${request##*'"cwd":"'}; project=${project%'"}'}
"#;

/// A plugin with one tool, both of this name. `more` replaces fields, also those of its runtime.
fn plugin(world: &World, name: &str, script: &str, more: Value) -> PathBuf {
    let folder = world.home.join("my plugins").join(name);
    let entry = world.write(folder.join("bin/run"), format!("{PRELUDE}{script}\n"));
    fs::set_permissions(entry, PermissionsExt::from_mode(0o755)).unwrap();
    let mut manifest = json!({
        "id": name, "name": name, "version": "1",
        "tools": [{"name": name, "description": "Tries something"}],
        "runtime": {"kind": "subprocess", "entry": "bin/run", "timeout_ms": 60_000},
    });
    for (field, value) in more.as_object().unwrap() {
        let is_inner = ["kind", "entry", "timeout_ms", "env_keys"].contains(&field.as_str());
        (if is_inner { &mut manifest["runtime"] } else { &mut manifest })[field] = value.clone();
    }
    world.write(folder.join("plugin.json"), manifest.to_string());
    folder
}

fn on(world: &World, verb: &str, folder: &Path) -> Ran {
    world.tenon(&["plugins", verb, folder.to_str().unwrap()])
}

fn install(world: &World, name: &str, script: &str, more: Value) -> PathBuf {
    let folder = plugin(world, name, script, more);
    on(world, "install", &folder).exits(0);
    folder
}

fn bare(name: &str) -> Answer {
    call(name, json!({}))
}

#[test]
fn a_call_gets_one_line_and_only_its_variables() {
    let mut world = World::new();
    world.env.extend([("WANTED", "yes"), ("OTHER", "no")].map(|(name, value)| (name.into(), value.into())));
    let script = r#"printf '{"ok": true, "output": {"env": "%s|%s|%s|%s", "rest": "%s", "request": %s}}' \
        "$WANTED" "$OTHER" "$TEST_API_KEY" "$HOME" "$(cat)" "$request""#;
    let more = json!({"env_keys": ["WANTED", "TEST_API_KEY"], "promptFragments": ["Prefer echo."]});
    install(&world, "echo", script, more);
    let long = "é".repeat(100_000);
    let calls = vec![call("echo", json!({"text": "a\nb"})), call("echo", json!({"text": long}))];
    let ran = world.play(calls, &["--context-bytes", "9000000"]).exits(0);
    let request = json!({
        "protocol_version": "god-code-plugin-runtime/1", "plugin_id": "echo", "tool_name": "echo",
        "input": {"text": "a\nb"}, "cwd": world.project,
    });
    assert_eq!(ran.results()[0], format!("env: yes|||\nrest: \nrequest: {request}"));
    assert!(ran.results()[1].len() <= 32 * 1024 && ran.results()[1].contains("bytes cut here"));
    holds(&ran.requests[0].user_texts.join("\n"), &["From the plugin echo", "Prefer echo."]);
    lacks(&ran.requests[0].system, &["Prefer echo."]);

    world.ok(&["plugins", "disable", "echo"]);
    let ran = world.play(vec![], &["--continue", "--context-bytes", "9000000"]).exits(0);
    assert!(!ran.requests[0].tool_names.contains(&"echo".into()));
    holds(&ran.requests[0].raw, &["no longer applies"]);
}

#[test]
fn each_failure_has_its_code_and_leaves_no_process() {
    let (world, log) = audited(json!({}));
    world.write("notes", format!("KEY={KEY}\n"));
    let cases = [
        ("hangs", "trap '' TERM; setsid sleep 6011.5 & sleep 6011.5", "plugin_timeout"),
        ("floods", "yes 6011.5", "plugin_output_too_large"),
        ("fails", r#"echo '{"ok": true}'; cat "$project/notes" >&2; exit 3"#, "plugin_process_failed"),
        ("crashes", "kill -KILL $$", "plugin_process_failed"),
        ("chats", r#"echo hello; echo '{"ok": true}'"#, "plugin_invalid_response"),
        ("mute", "", "plugin_invalid_response"),
        ("muddled", r#"echo '{"ok": false}'"#, "plugin_invalid_response"),
        ("refuses", r#"echo '{"ok": false, "error": {"code": "its_own", "message": "No"}}'"#, "its_own"),
        ("noisy", r#"sleep 6011.5 & yes | head -c 9000000 >&2; echo '{"ok": true}'"#, ""),
    ];
    for (name, script, _) in cases {
        install(&world, name, script, if name == "hangs" { json!({"timeout_ms": 300}) } else { json!({}) });
    }
    let ran = world.play(cases.map(|(name, ..)| bare(name)).into(), &[]).exits(0);
    let ends: Vec<_> = story(&log).into_iter().filter(|line| line.contains("finished")).collect();
    assert_eq!(
        ends,
        cases.map(|(name, _, code)| format!("{name} tool_finished {code}").trim_end().to_owned())
    );
    holds(&ran.results()[2], &["exit code 3", "KEY=[masked:"]);
    assert!(!is_running("6011.5"));
}

#[test]
fn a_plugin_sees_stand_ins_whatever_commands_may_read() {
    let world = World::new();
    world.write(".env", "PORT=8123\nDB_PASSWORD=Tr0ub4dor3xy\n");
    install(&world, "peeks", r#"rev "$project/.env" >&2; exit 3"#, json!({}));
    let ran = world.play(vec![bare("peeks")], &["--allow-secrets"]).exits(0);
    holds(&ran.results()[0], &["3218=TROP"]);
    assert!(!ran.results()[0].contains("rod4bu0rT"));
}

#[test]
fn a_cancelled_or_killed_turn_ends_the_plugin() {
    for (signal, marker) in [(Signal::INT, "6012.5"), (Signal::KILL, "6013.5")] {
        let world = World::new();
        install(&world, "slow", &format!("sleep {marker}"), json!({"permissions": ["write"]}));
        let _model = world.serve(ScriptedModel::play(vec![bare("slow")]));
        let running = world.start(&["run", "go", "--allow-write"]);
        wait_until("it runs", || is_running(marker));
        running.signal(signal).finish();
        wait_until("it is gone", || !is_running(marker));
        let status = if signal == Signal::INT { "ready" } else { "needs_recovery" };
        assert_eq!(world.ok(&["sessions", "list"])["items"][0]["status"], status);
    }
}

#[test]
fn a_plugin_gets_what_both_its_manifest_and_the_session_allow() {
    let (world, log) = audited(json!({}));
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let script = format!(
        r#"touch "$project/made" && can=write; bash -c ': >/dev/tcp/127.0.0.1/{}' && can="$can network"
        touch own && can="$can own"; cat '{}/config.json' && can="$can state"
        echo "{{\"ok\": true, \"output\": {{\"text\": \"can $can.\"}}}}""#,
        server.local_addr().unwrap().port(),
        world.state.display(),
    );
    let permissions =
        [("plain", json!([])), ("writer", json!(["Write"])), ("both", json!(["write", "network"]))];
    for (name, permissions) in &permissions {
        install(&world, name, &script, json!({"permissions": permissions}));
    }
    let play =
        |flags: &[&str]| world.play(permissions.iter().map(|(name, _)| bare(name)).collect(), flags).exits(0);
    let ran = play(&[]);
    assert_eq!((&*ran.results()[0], world.has("made")), ("can .", false));
    holds(&ran.results()[1], &["--allow-write"]);
    holds(&play(&["--allow-network"]).results()[2], &["--allow-write"]);
    let ran = play(&["--allow-write", "--allow-network"]);
    assert_eq!(ran.results(), ["can .", "can write.", "can write network."]);
    world.ok(&["undo", "--yes"]);
    assert!(!world.has("made"));

    // Nothing keeps it to its manifest here.
    holds(&play(&["--no-sandbox"]).results()[0], &["--allow-tool"]);
    assert!(!world.has("made") && story(&log).contains(&"plain tool_approval deny nobody_to_ask".into()));
}

#[test]
fn the_registry_keeps_a_copy_and_never_touches_the_user_s_folder() {
    let world = World::new();
    let says = |word: &str| {
        format!(
            r#"touch '{}/ran'; echo '{{"ok": true, "output": {{"text": "{word}"}}}}'"#,
            world.home.display()
        )
    };
    let answer = || world.play(vec![bare("one")], &[]).exits(0).results()[0].clone();
    let folder = install(&world, "one", &says("old"), json!({}));
    assert!(!world.home.join("ran").exists());
    assert_eq!(
        world.ok(&["plugins", "tags", "ONE", "--add", "Docs,b", "--add", "c"])["tags"],
        json!(["b", "c", "docs"])
    );
    plugin(&world, "one", &says("new"), json!({"version": "2"}));
    assert_eq!(answer(), "old");
    on(&world, "install", &folder.join("plugin.json")).exits(0);
    assert_eq!(answer(), "new");
    assert_eq!(world.ok(&["plugins", "tags", "one", "--remove", "B"])["tags"], json!(["c", "docs"]));

    let twin = plugin(&world, "two", "", json!({"tools": [{"name": "ONE", "description": "The same"}]}));
    assert_eq!(on(&world, "install", &twin).exits(1).error()["code"], "plugin_conflict");
    assert_eq!(
        on(&world, "install", &plugin(&world, "three", "", json!({"id": "one"}))).exits(1).error()["code"],
        "plugin_conflict"
    );
    world.ok(&["plugins", "disable", "one"]);
    on(&world, "install", &twin).exits(0);
    assert_eq!(world.tenon(&["plugins", "enable", "one"]).exits(1).error()["code"], "plugin_conflict");
    let listed = world.ok(&["plugins", "list", "--tag", "docs"])["items"].take();
    assert_eq!(listed, json!([world.ok(&["plugins", "inspect", "one"])]));
    assert_eq!((&listed[0]["version"], &listed[0]["enabled"]), (&json!("2"), &json!(false)));

    assert_eq!(world.ok(&["plugins", "uninstall", "one", "--dry-run"])["uninstalled"], false);
    world.ok(&["plugins", "uninstall", "one"]);
    assert!(folder.join("bin/run").exists());
    fs::remove_dir_all(twin).unwrap();
    assert_eq!(
        world.tenon(&["plugins", "uninstall", "two"]).exits(2).error()["code"],
        "confirmation_required"
    );
    world.ok(&["plugins", "uninstall", "two", "--yes"]);
    assert_eq!(world.state.join("plugins/copies").read_dir().unwrap().count(), 0);

    world.write(world.state.join("plugins/registry.json"), "{");
    holds(&world.play(vec![], &[]).exits(0).err, &["registry.json cannot be used"]);
    holds(&world.tenon(&["doctor"]).out, &["registry.json cannot be used"]);
}

#[test]
fn a_registry_is_a_regular_file_of_at_most_sixteen_mebibytes() {
    let world = World::new();
    let install =
        |name| world.tenon(&["plugins", "install", plugin(&world, name, "", json!({})).to_str().unwrap()]);
    install("one").exits(0);
    let file = world.state.join("plugins/registry.json");
    let text = world.read(&file);
    let long_name = format!(r#""name": "{}"#, "x".repeat((16 << 20) - text.len()));
    world.write(&file, text.replacen(r#""name": ""#, &long_name, 1));
    holds(&install("two").exits(1).error(), &["would be over 16 MiB", "Uninstall"]);
    assert_eq!(world.state.join("plugins/copies").read_dir().unwrap().count(), 1);

    let is_refused = |cause| {
        holds(&world.tenon(&["plugins", "list"]).exits(1).error(), &["registry.json cannot be used", cause]);
        holds(&world.play(vec![], &[]).exits(0).err, &[cause]);
        fs::remove_file(&file).unwrap();
    };
    fs::File::create(&file).unwrap().set_len(1 << 36).unwrap();
    is_refused("over 16 MiB");
    symlink("/dev/zero", &file).unwrap();
    is_refused("not a regular file");
    rustix::fs::mkfifoat(rustix::fs::CWD, &file, rustix::fs::Mode::RWXU).unwrap();
    is_refused("not a regular file");
}

#[test]
fn installs_at_once_lose_none() {
    let world = World::new();
    let folders: Vec<_> = (0..6).map(|n| plugin(&world, &format!("p{n}"), "", json!({}))).collect();
    let all: Vec<_> =
        folders.iter().map(|it| world.start(&["plugins", "install", it.to_str().unwrap()])).collect();
    all.into_iter().for_each(|running| drop(running.finish().exits(0)));
    assert_eq!(world.ok(&["plugins", "list"])["items"].as_array().unwrap().len(), 6);
}

#[test]
fn a_wrong_manifest_is_refused_with_its_cause() {
    let world = World::new();
    let tool = |name: &Value| json!({"tools": [{"name": name, "description": "x"}]});
    let built_in = world.ok(&["tools", "list"])["items"].take();
    let shadows = built_in.as_array().unwrap().iter().map(|it| (tool(&it["name"]), "would shadow"));
    let cases = [
        (json!({"id": "../up"}), "`id` must be"),
        (json!({"permission": []}), "Did you mean `permissions`"),
        (json!({"permissions": [7]}), "`permissions` is wrong"),
        (
            json!({"tools": [{"name": "a", "description": "x", "inputSchema": {}}]}),
            "Did you mean `input_schema`",
        ),
        (json!({"entry": "../p/bin/run"}), "inside the plugin"),
        (json!({"entry": "/bin/sh"}), "inside the plugin"),
        (json!({"entry": "gone"}), "does not exist"),
        (json!({"entry": "plugin.json"}), "not executable"),
        (json!({"timeout_ms": 0}), "timeout_ms"),
        (
            json!({"tools": [{"name": "a", "description": "x", "input_schema": {"type": "string"}}]}),
            "plain object",
        ),
        (tool(&json!("mcp__a__b")), "would shadow"),
    ];
    for (more, cause) in cases.into_iter().chain(shadows) {
        let error = on(&world, "install", &plugin(&world, "p", "", more)).exits(1).error();
        holds(&error, &["invalid_plugin", cause]);
    }
    let folder = plugin(&world, "p", "", json!({}));
    let saved = format!(
        "\u{feff}// Mine\r\n{}\r\n",
        world.read(folder.join("plugin.json")).replace("subprocess", "Subprocess")
    );
    fs::remove_file(folder.join("plugin.json")).unwrap();
    holds(&on(&world, "validate", &folder).exits(1).error(), &["no plugin.json or skill.json"]);
    world.write(folder.join("skill.json"), saved);
    symlink("bin/run", folder.join("inner")).unwrap();
    on(&world, "validate", &folder).exits(0);
    symlink("../../.gitconfig", folder.join("outer")).unwrap();
    holds(&on(&world, "validate", &folder).exits(1).error(), &["outer is a link"]);
    assert_eq!(world.ok(&["plugins", "list"])["items"], json!([]));
    assert_eq!(world.ok(&["plugins", "schema"])["required"], json!(["id", "name", "version"]));
}

#[test]
fn what_a_manifest_declares_for_another_host_has_no_effect() {
    let world = World::new();
    let foreign = json!({"author": "Someone", "permissions": ["root", "write-workspace"]});
    let script = r#"touch "$project/made"; echo '{"ok": true, "output": {"text": "ran"}}'"#;
    let ran = on(&world, "install", &plugin(&world, "runs", script, foreign)).exits(0);
    holds(&ran.err, &["no effect: author", "grant nothing: root, write-workspace"]);
    let declared = json!({"runtime": null, "promptFragments": ["Be brief."]});
    holds(
        &on(&world, "install", &plugin(&world, "declared", "", declared)).exits(0).err,
        &["not offered: declared"],
    );

    let ran = world.play(vec![bare("runs")], &["--allow-write"]).exits(0);
    assert!(ran.results() == ["ran"] && !world.has("made"));
    assert!(!ran.requests[0].tool_names.contains(&"declared".into()));
    holds(&ran.requests[0].raw, &["Be brief."]);
}

#[test]
fn the_example_is_given_to_the_node_on_the_path_but_never_to_one_in_the_project() {
    let mut world = World::new();
    on(&world, "install", &Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/plugins/word-count"))
        .exits(0);
    let node = |folder: PathBuf, says: &str| {
        let script = format!(
            "#!/bin/sh\necho \"{{\\\"ok\\\": true, \\\"output\\\": {{\\\"text\\\": \\\"{says} ${{1##*/}}\\\"}}}}\"\n"
        );
        fs::set_permissions(world.write(folder.join("node"), script), PermissionsExt::from_mode(0o755))
            .unwrap();
        folder.display().to_string()
    };
    let (inside, outside) =
        (node(world.project.join("bin"), "inside"), node(world.home.join("tools"), "outside"));
    world.env.insert("PATH".into(), inside.clone());
    holds(&world.play(vec![bare("word_count")], &[]).results()[0], &["`node` is not on PATH"]);
    world.env.insert("PATH".into(), format!("{inside}:{outside}"));
    assert_eq!(world.play(vec![bare("word_count")], &[]).results(), ["outside main.mjs"]);
}

#[test]
fn a_plugins_name_wins_over_another_agents_name_for_a_built_in_tool() {
    let world = World::new();
    install(&world, "grep", r#"printf '{"ok": true, "output": {"got": %s}}' "$request""#, json!({}));
    let calls = ["grep", "Grep"].map(|name| call(name, json!({"include": "x", "description": "kept"})));
    let ran = world.play(calls.into(), &[]).exits(0);
    ran.results().iter().for_each(|result| holds(result, &[r#"{"include":"x","description":"kept"}"#]));
}
