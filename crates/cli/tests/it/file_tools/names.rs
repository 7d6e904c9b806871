use serde_json::{Value, json};
use tenon_testkit::Answer;

use crate::world::{ALL, World, bash, call, holds, lacks, read};

/// The calls as the last request's history has them, which is a fold over the log.
fn logged(body: &Value) -> Vec<(String, Value)> {
    let messages = body["messages"].as_array().unwrap().iter();
    let calls =
        messages.filter_map(|message| message["tool_calls"].as_array()).flatten().map(|it| &it["function"]);
    calls
        .map(|it| {
            (
                it["name"].as_str().unwrap().into(),
                serde_json::from_str(it["arguments"].as_str().unwrap()).unwrap(),
            )
        })
        .collect()
}

#[test]
fn other_agents_calls_run_and_are_logged_as_tenons() {
    let world = World::new();
    world.write("a.txt", "red\nred\n");
    let cases = [
        (
            "read",
            json!({"filePath": "a.txt", "offset": "2", "limit": 5.0}),
            "Read",
            json!({"path": "a.txt", "offset": 2, "limit": 5}),
        ),
        (
            "Write",
            json!({"file_path": "a.txt", "content": "red red"}),
            "Write",
            json!({"path": "a.txt", "content": "red red", "overwrite": true}),
        ),
        (
            "MultiEdit",
            json!({"file_path": "a.txt", "edits": r#"[{"old_string": "red", "newString": "Blue", "replace_all": "True"}]"#}),
            "Edit",
            json!({"path": "a.txt", "edits": [{"find": "red", "replace": "Blue", "all": true}]}),
        ),
        (
            "GREP",
            json!({"pattern": "b.ue", "-i": true, "-n": true, "-C": "1", "include": "*.txt, *.{c,h}", "head_limit": 0}),
            "Search",
            json!({"pattern": "b.ue", "regex": true, "ignore_case": true, "context": 1, "globs": ["*.txt", "*.{c,h}"], "max_matches": u32::MAX}),
        ),
        ("glob", json!({"pattern": "*.txt", "explanation": "Look"}), "Find", json!({"pattern": "*.txt"})),
        (
            "shell",
            json!({"command": ["touch", "it's $HOME"], "workdir": ".", "timeout": "9000"}),
            "Bash",
            json!({"command": "touch 'it'\\''s $HOME'", "cwd": ".", "timeout_ms": 9000}),
        ),
        (
            "shell",
            json!({"command": ["bash", "-lc", "true && true"]}),
            "Bash",
            json!({"command": "true && true"}),
        ),
        (
            "exec_command",
            json!({"cmd": "sleep 600", "run_in_background": true, "yield_time_ms": 1000, "login": false, "tty": false}),
            "Bash",
            json!({"command": "sleep 600", "background": true}),
        ),
        ("TaskOutput", json!({"task_id": "1", "block": false}), "Job", json!({"id": 1, "action": "read"})),
        ("KillShell", json!({"shell_id": "1"}), "Job", json!({"id": 1, "action": "stop"})),
    ];
    let ran =
        world.play(cases.iter().map(|(name, input, ..)| call(name, input.clone())).collect(), ALL).exits(0);
    lacks(&ran.results().join("\n"), &["Error"]);
    holds(&ran.results()[3], &["1|Blue Blue"]);
    assert!(world.has("it's $HOME"));
    let wanted: Vec<_> = cases.into_iter().map(|(.., name, input)| (name.to_owned(), input)).collect();
    assert_eq!(logged(&ran.requests.last().unwrap().body), wanted);
}

#[test]
fn nothing_that_matters_is_dropped_and_every_rule_holds() {
    let mut world = World::new();
    world.fields = json!({"permissions": {"deny": ["git push", "vault"]}});
    world.write("vault", "closed");
    let calls = vec![
        call("bash", json!({"command": "touch made", "dangerouslyDisableSandbox": true})),
        call(
            "edit",
            json!({"filePath": "README.md", "oldString": "small", "newString": "x", "dry_run": true}),
        ),
        call("Read", json!({"path": "README.md", "file_path": "other"})),
        call("write", json!({"filePath": "README.md", "content": "unread"})),
        call("shell", json!({"command": ["git", "push"]})),
        call("read_file", json!({"file_path": "vault"})),
    ];
    let ran = world.play(calls, ALL).exits(0);
    let causes =
        ["dangerouslyDisableSandbox", "dry_run", "file_path", "not read it", "git push", "permissions.deny"];
    ran.results().iter().zip(causes).for_each(|(result, cause)| holds(result, &["Error", cause]));
    assert_eq!((world.has("made"), world.read("README.md").as_str()), (false, "a small project\n"));
}

#[test]
fn write_replaces_only_what_this_turn_made() {
    let world = World::new();
    let write = |path: &str| call("Write", json!({"path": path, "content": "new"}));
    let calls = vec![
        write("own"),
        write("own"),
        bash("echo a > made; sed -i s/a/b/ README.md"),
        write("made"),
        write("README.md"),
    ];
    let ran = world.play(calls, ALL).exits(0);
    holds(&ran.results()[1], &["Overwrote own"]);
    #[cfg(target_os = "linux")]
    holds(&ran.results()[3], &["Overwrote made"]);
    holds(&ran.results()[4], &["README.md exists"]);
    let again: Vec<Answer> = vec![read("own"), write("own")];
    let ran = world.play(again, &[ALL, &["--session", &ran.session()]].concat()).exits(0);
    holds(ran.results().last().unwrap(), &["own exists"]);
}

#[test]
fn a_file_that_this_turn_only_moved_is_not_replaced() {
    let world = World::new();
    world.write("one", "the user's first\n");
    world.write("two", "the user's second\n");
    let write = |path: &str| call("Write", json!({"path": path, "content": "new"}));
    let patch = "*** Begin Patch\n*** Update File: one\n*** Move to: patched\n@@\n+more\n*** End Patch";
    let calls = vec![
        call("apply_patch", json!({"input": patch})),
        write("patched"),
        bash("mv two moved"),
        write("moved"),
    ];
    let ran = world.play(calls, ALL).exits(0);
    holds(&ran.results()[1], &["patched exists"]);
    holds(&ran.results()[3], &["moved exists"]);
    assert_eq!(world.read("patched"), "the user's first\nmore\n");
    assert_eq!(world.read("moved"), "the user's second\n");
}
