//! The audit log.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use serde_json::{Value, json};
use tenon_testkit::{Answer, ScriptedModel};

use crate::tasks::{Team, worker};
use crate::world::{ALL, KEY, World, bash, call, holds, lacks, read, wait_until};

/// A world that keeps a log, with these further settings.
pub fn audited(mut settings: Value) -> (World, PathBuf) {
    let mut world = World::new();
    settings["file"] = "logs/audit.jsonl".into();
    world.fields = json!({"audit": settings});
    world.configure(&world.fields);
    let file = world.state.join("logs/audit.jsonl");
    (world, file)
}

pub fn events(file: &Path) -> Vec<Value> {
    let text = fs::read_to_string(file).unwrap();
    assert!(text.is_empty() || text.ends_with('\n'));
    text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["event"].take()).collect()
}

/// Each event in a few words.
pub fn story(file: &Path) -> Vec<String> {
    let gist = |event: Value| {
        let parts = [&event["decision"], &event["approval"], &event["by"], &event["error"]["code"]];
        let parts = [&event["tool_name"], &event["type"]].into_iter().chain(parts).filter_map(Value::as_str);
        parts.collect::<Vec<_>>().join(" ")
    };
    events(file).into_iter().map(gist).collect()
}

#[test]
fn each_call_has_its_events_in_order() {
    let (world, file) = audited(json!({"durability": "Full"}));
    assert_eq!(world.ok(&["audit", "inspect"])["health"]["status"], "absent");
    assert!(!file.parent().unwrap().exists());
    let write = call("Write", json!({"path": "new", "content": "x"}));
    let session = world.play(vec![read("README.md"), write, call("Nope", json!({}))], &[]).exits(0).session();
    let expected = [
        "Read tool_requested model",
        "Read tool_decision allow",
        "Read tool_finished",
        "Write tool_requested model",
        "Write tool_decision ask",
        "Write tool_approval deny nobody_to_ask",
        "Write tool_finished permission_denied",
        "Nope tool_requested model",
        "Nope tool_decision deny",
        "Nope tool_finished unknown_tool",
    ];
    assert_eq!(story(&file), expected);
    assert!(events(&file).iter().all(|event| event["session_id"] == session && event["turn_id"].is_string()));
    assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600);

    world.play(vec![read("README.md")], &[]).exits(0);
    let tail = world.ok(&["audit", "tail", "-n", "2", "--session", &session[..6]]);
    let tail = tail["items"].as_array().unwrap();
    assert_eq!(tail.iter().map(|entry| entry["event"].clone()).collect::<Vec<_>>(), events(&file)[8..10]);
    tail[0]["recorded_at"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    holds(&world.text(&["audit", "tail"]).exits(0).out, &["deny nobody_to_ask", r#"{"path":"README.md"}"#]);
}

#[test]
fn it_is_off_unless_a_file_is_named() {
    let world = World::new();
    assert_eq!(world.ok(&["audit", "inspect"])["enabled"], false);
    assert_eq!(world.tenon(&["audit", "tail"]).exits(2).error()["code"], "audit_off");
    for wrong in [json!({"file": ""}), json!({"redactKeys": ["_"]}), json!({"maxBytes": 0})] {
        world.configure(&json!({"audit": wrong}));
        holds(&world.tenon(&["audit", "inspect"]).exits(2).error(), &["`audit."]);
    }
}

#[test]
fn a_question_after_the_end_of_piped_input_is_not_denied_by_the_user() {
    let (world, file) = audited(json!({}));
    let _model =
        world.serve(ScriptedModel::play(vec![call("Write", json!({"path": "new", "content": "x"}))]));
    world.start(&["repl"]).feed("write\n/quit\n").finish().exits(0);
    assert_eq!(story(&file)[1..3], ["Write tool_decision ask", "Write tool_approval deny nobody_to_ask"]);
    assert!(!world.has("new"));
}

#[test]
fn secrets_and_secret_keys_are_masked_and_long_values_cut() {
    let (world, file) = audited(json!({"redactKeys": ["Card-PIN"]}));
    world.write(".env", "DEPLOY_TOKEN=deploy-0123456789abcdef\n");
    let nested =
        json!([{"X-Api-Key": "one", "db_password": {"now": "two"}, "my_card_pin": 3333, "max_tokens": 7}]);
    let wide: Vec<_> = (0..40_000).collect();
    let calls = vec![
        call("Other", json!({"headers": nested, "key": KEY})),
        bash("cat .env"),
        call("Other", json!({"long": "\"".repeat(200_000)})),
        call("Other", json!({"wide": wide})),
    ];
    world.play(calls, &[ALL, &["--allow-secrets", "--context-bytes", "9000000"]].concat()).exits(0);
    let text = fs::read_to_string(&file).unwrap();
    lacks(&text, &[KEY, "deploy-0123", "\"one\"", "\"two\"", "\":3333"]);
    holds(&text, &[r#""max_tokens":7"#, "[masked:DEPLOY_TOKEN]", "bytes cut here"]);
    assert!(text.len() < 120_000 && events(&file).len() == 12);
}

#[test]
fn a_log_that_is_refused_warns_and_changes_no_result() {
    let (world, file) = audited(json!({}));
    let other = world.write(world.home.join("other"), "mine");
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    let fifo = |path: &Path| assert!(world.program("mkfifo").arg(path).status().unwrap().success());
    let kinds: [(&str, &dyn Fn()); 3] = [
        ("symbolic link", &|| symlink(&other, &file).unwrap()),
        ("hard link", &|| fs::hard_link(&other, &file).unwrap()),
        ("not a regular file", &|| fifo(&file)),
    ];
    for (cause, make) in kinds {
        make();
        let _model = world.serve(ScriptedModel::play(vec![bash("echo ran >> log; echo said")]));
        let ran = world.text(&[&["run", "go", "--events"], ALL].concat()).exits(0);
        let mut lines = ran.out.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let result =
            lines.find(|it| it["event_type"] == "tool_result_received").unwrap()["payload"]["result"].take();
        assert_eq!((&result["ok"], &result["output"]["stdout"]), (&json!(true), &json!("said\n")));
        holds(&result["output"]["audit_warnings"], &[cause, "tool_requested", "tool_finished"]);
        assert_eq!(ran.err.matches(cause).count(), 1, "{}", ran.err);
        holds(&world.tenon(&["audit", "inspect"]).exits(1).json()["health"], &["unusable", cause]);
        holds(&world.tenon(&["audit", "tail"]).exits(1).error(), &[cause]);
        holds(&world.tenon(&["doctor"]).exits(1).out, &[cause]);
        fs::remove_file(&file).unwrap();
    }
    assert_eq!((&*world.read("log"), &*world.read(&other)), ("ran\nran\nran\n", "mine"));
}

#[test]
fn a_lock_that_is_never_released_holds_up_no_turn() {
    let (world, file) = audited(json!({}));
    let held = File::open(world.write(&file, "")).unwrap();
    held.lock().unwrap();
    let ran = world.play(vec![read("README.md"), read("README.md")], &[]).exits(0);
    holds(&ran.results()[1], &["a small project"]);
    holds(&ran.json()["observations"]["warnings"], &["keeps it locked"]);
}

#[test]
fn a_torn_line_is_removed_and_other_text_kept() {
    let (world, file) = audited(json!({}));
    world.write(&file, "notes");
    world.play(vec![read("README.md")], &[]).exits(0);
    holds(&world.tenon(&["audit", "inspect"]).exits(1).out, &["other than an audit log"]);
    assert_eq!(world.read(&file), "notes");
    let start = "{\"recorded_at\":\"20";
    let damaged = [("", ""), ("\nx\n{\"rec", "\nx\n"), ("\nnotes", "\nnotes\n")];
    for (rest, kept) in damaged {
        let (before, kept) =
            (format!("{start}{rest}"), if kept.is_empty() { kept } else { &format!("{start}{kept}") });
        fs::set_permissions(world.write(&file, before), PermissionsExt::from_mode(0o644)).unwrap();
        assert_eq!(world.ok(&["audit", "tail"])["items"], json!([]));
        world.play(vec![read("README.md")], &[]).exits(0);
        let text = world.read(&file);
        assert_eq!(text.strip_prefix(kept).unwrap().lines().count(), 3);
        assert_eq!(world.ok(&["audit", "tail"])["items"].as_array().unwrap().len(), 3);
        assert_eq!(file.metadata().unwrap().mode() & 0o777, 0o600);
    }
}

#[test]
fn a_tail_leaves_out_a_line_over_1_mib_and_stops_at_32() {
    let (world, file) = audited(json!({}));
    let entry = |n: usize, bytes: usize| {
        json!({"recorded_at": "now", "event": {"n": n, "filler": "x".repeat(bytes)}}).to_string()
    };
    let numbers = |tail: Value| -> Vec<_> {
        tail["items"].as_array().unwrap().iter().map(|entry| entry["event"]["n"].as_u64().unwrap()).collect()
    };
    // The end of the long line would pass for an event.
    let long = format!("x{}{}", " ".repeat(3 << 20), entry(1, 0));
    world.write(&file, [entry(0, 0), long, entry(2, 1 << 20), entry(3, 0), String::new()].join("\n"));
    let ran = world.tenon(&["audit", "tail"]).exits(0);
    holds(&ran.err, &["no event: 2 lines"]);
    assert_eq!(numbers(ran.json()), [0, 3]);

    world.write(file.with_extension("jsonl.1"), entry(0, 0) + "\n");
    world.write(&file, (1..=34).map(|n| entry(n, 1_000_000) + "\n").collect::<String>());
    let ran = world.text(&["audit", "tail", "-n", "100"]).exits(0);
    holds(&ran.err, &["32 MiB"]);
    assert_eq!(ran.out.lines().count(), 33);
}

#[test]
fn a_log_in_the_project_is_out_of_the_agent_s_reach_and_of_undo() {
    let world = World::new();
    world.write("logs/keep", "");
    let write = |path| call("Write", json!({"path": path, "content": "", "overwrite": true}));
    let calls = vec![write("logs/audit"), write("logs/audit.1"), bash(": > logs/audit"), write("other")];
    let ran = world.play(calls, &[ALL, &["--audit", r#"{"file": "logs/audit"}"#]].concat()).exits(0);
    assert_eq!(ran.json()["result"]["changedFiles"], json!(["other"]));
    world.ok(&["undo", "--yes"]);
    assert_eq!(events(&world.project.join("logs/audit")).len(), 12);
}

#[test]
fn eight_processes_write_whole_lines_through_rotations_though_one_is_killed() {
    const STEPS: usize = 12;
    let (world, file) = audited(json!({"maxBytes": 200_000}));
    let _model = world.serve(ScriptedModel::start(|request| {
        let (done, is_endless) = (request.tool_results.len(), request.user_texts.iter().any(|it| it == "on"));
        // A line of several pages, so that a kill can tear it.
        let calls = (0..2).map(|n| ("Other", json!({"n": done + n, "filler": "x".repeat(9000)})));
        if done < 2 * STEPS || is_endless { Answer::calls(calls) } else { Answer::text("done") }
    }));
    world.ok(&["sessions", "list"]);
    let start = |prompt| world.start(&["run", prompt, "--json", "--context-bytes", "90000000"]);
    let (victim, rotated) = (start("on"), file.with_extension("jsonl.1"));
    wait_until("the first has written", || file.exists());
    let others: Vec<_> = (0..7).map(|_| start("go")).collect();
    // Each file that is seen stays open, so that it can still be read once it is rotated away.
    let seen = std::cell::RefCell::new(std::collections::BTreeMap::new());
    let look = || {
        for found in [&rotated, &file].map(File::open).into_iter().flatten() {
            seen.borrow_mut().entry(found.metadata().unwrap().ino()).or_insert(found);
        }
        seen.borrow().len()
    };
    wait_until("it has rotated twice", || look() >= 3);
    assert_eq!(victim.signal(Signal::KILL).finish().code, None);
    std::thread::scope(|scope| {
        let ends = scope.spawn(|| others.into_iter().map(|it| it.finish().exits(0)).collect::<Vec<_>>());
        wait_until("all have ended", || look() > 0 && ends.is_finished());
        ends.join()
            .unwrap()
            .iter()
            .for_each(|ran| assert_eq!(ran.json()["observations"]["warnings"], json!([])));
    });
    world.play(vec![read("README.md")], &[]).exits(0);
    look();
    for found in seen.into_inner().into_values() {
        let text = std::io::read_to_string(found).unwrap();
        assert!(text.len() <= 200_000 && text.ends_with('\n'));
        text.lines()
            .for_each(|line| assert!(serde_json::from_str::<Value>(line).unwrap()["event"].is_object()));
    }
    assert_eq!(fs::read_dir(file.parent().unwrap()).unwrap().count(), 2);
    let tail = world.ok(&["audit", "tail", "-n", "10000"]);
    let tail: Vec<_> = tail["items"].as_array().unwrap().iter().map(|entry| entry["event"].clone()).collect();
    assert_eq!(tail, [events(&rotated), events(&file)].concat());
}

#[test]
fn a_conversation_and_a_team_s_roles_are_logged_too() {
    let (world, file) = audited(json!({}));
    let _model = world.serve(ScriptedModel::play(vec![]));
    world.start(&["repl"]).feed("!true\n/quit\n").finish().exits(0);
    assert_eq!(story(&file), ["Bash tool_requested user", "Bash tool_decision allow", "Bash tool_finished"]);

    let mut team = Team::new();
    team.fields = json!({"audit": {"file": file}});
    let _model = team.serve(ScriptedModel::start(worker));
    team.begin(&[]);
    team.worked("touch made");
    let all = events(&file);
    assert_eq!((all.len(), &all[3]["input"]["command"]), (6, &json!("touch made")));
    team.ok(&["sessions", "show", all[3]["session_id"].as_str().unwrap()]);
}
