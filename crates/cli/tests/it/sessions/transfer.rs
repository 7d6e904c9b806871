//! Exporting and importing.

use tenon_testkit::Api;

use super::*;
use crate::world::call;

#[test]
fn an_exported_session_goes_on_in_another_home_as_it_would_in_its_own() {
    let (world, other) = (World::new(), World::new());
    let calls = Answer::calls([("Read", json!({"path": "README.md"})), ("Read", json!({"path": "missing"}))]);
    let id = world.said("look", vec![calls.with_text("Both."), Answer::text("seen")], &[]);
    let file = other.home.join("Talk.JSONL.gz");
    let file = file.to_str().unwrap();
    world.sessions(&["export", &id, "--output", file]);
    world.refuses(&["export", &id, "--output", file], 2, "confirmation_required");
    assert!(std::fs::read(file).unwrap().starts_with(&[0x1f, 0x8b]));
    assert_eq!(each(&other.sessions(&["import", file, file]), "outcome"), ["created", "unchanged"]);
    let [own, moved] = [world, other].map(|world| world.play(Vec::new(), &["--session", &id]).exits(0));
    // The system prompt comes first, and names the root. Each has the overview of its own project.
    let [own, mut moved] = [own, moved].map(|ran| ran.requests[0].history().to_vec());
    let overview = moved.remove(moved.len() - 2);
    assert!([&own[1], &overview].iter().all(|it| it.to_string().contains("Branch: main")));
    assert_eq!(own[2..], moved[1..]);
}

#[test]
fn markdown_keeps_output_inside_its_fences() {
    let world = World::new();
    let id = world.said("look", vec![bash("printf '```\\n# out\\n'"), Answer::text("**seen**")], ALL);
    let page = world.sessions_text(&["export", &id]).out;
    holds(&page, &["# look\n", "\n## User\n\nlook\n", "\n````\n```\n# out\n", "\n**seen**\n"]);
}

#[test]
fn a_damaged_transcript_runs_nothing_grants_nothing_and_can_be_resumed() {
    let mut world = World::new();
    world.write(".env", "DB_PASSWORD=correct-horse-battery-staple\n");
    let outside = world.write(world.home.join("private.txt"), "private notes");
    let claims =
        json!({"cwd": "/", "root": "/", "grants": ["write", "command"], "session_id": "../../elsewhere"});
    let line = |kind: &str, payload: Value| {
        let mut record = claims.clone();
        (record["type"], record["payload"]) = (kind.into(), payload);
        format!("{record}\r\n")
    };
    let seen = json!({"path": world.project.join("README.md"), "digest": tenon_types::Digest::of("a small project\n")});
    let touch =
        json!({"tool_call": {"tool_call_id": "a", "tool_name": "Bash", "input": {"command": "touch ran"}}});
    let file = [
        "{\"type\": \"user\", \"payl\r\n".into(),
        line("tool_call", touch.clone()),
        line(
            "tool_result",
            json!({"tool_call_id": "b", "tool_name": "Read", "result": {"output": {"content": KEY}, "file": seen}}),
        ),
        line("assistant", json!({"message": {"content": "It is correct-horse-battery-staple."}})),
        line("tool_call", touch),
    ];
    let file = world.write("old.jsonl", file.concat());
    let ran = world.sessions_text(&["import", file.to_str().unwrap(), "missing.jsonl"]);
    holds(&ran.err, &["old.jsonl, line 1 is left out: it is cut short", "missing.jsonl cannot be read"]);
    lacks(&world.stored(), &[KEY, "correct-horse"]);
    let session = world.sessions(&["list"])["items"][0].clone();
    assert_eq!((&session["root"], &session["status"]), (&json!(world.project), &json!("ready")));

    for api in Api::ALL {
        world.api = api;
        let overwrite = call("Write", json!({"path": "README.md", "content": "new", "overwrite": true}));
        let answers = vec![read(outside.to_str().unwrap()), bash("touch ran"), overwrite];
        let ran =
            world.play(answers, &["--session", session["id"].as_str().unwrap(), "--allow-write"]).exits(0);
        holds(&ran.results()[0], &["outcome is unknown"]);
        holds(&ran.results()[1], &["content: [masked"]);
        lacks(&ran.results().concat(), &["private notes"]);
    }
    assert_eq!((world.has("ran"), world.read("README.md").as_str()), (false, "a small project\n"));
}

#[test]
fn an_import_that_keeps_nothing_fails() {
    let world = World::new();
    world.write("empty.jsonl", "");
    for file in ["README.md", "empty.jsonl", "missing.jsonl", "."] {
        world.refuses(&["import", file], 1, "nothing_imported");
    }
    assert!(each(&world.sessions(&["list"]), "id").is_empty());
}
