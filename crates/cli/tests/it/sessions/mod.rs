//! `tenon sessions`.

mod shelve;
mod transfer;

use std::io::{BufRead, BufReader};

use rustix::process::Signal;
use serde_json::{Value, json};
use tenon_testkit::{Answer, ScriptedModel};

use crate::world::{ALL, KEY, Ran, World, bash, holds, lacks, read, wait_until};

trait Sessions {
    /// One turn, and its session's id.
    fn said(&self, prompt: &str, answers: Vec<Answer>, flags: &[&str]) -> String;
    fn sessions(&self, arguments: &[&str]) -> Value;
    fn sessions_text(&self, arguments: &[&str]) -> Ran;
    fn refuses(&self, arguments: &[&str], exit: i32, code: &str);
}

impl Sessions for World {
    fn said(&self, prompt: &str, answers: Vec<Answer>, flags: &[&str]) -> String {
        let _model = self.serve(ScriptedModel::play(answers));
        self.tenon(&[&["run", prompt], flags].concat()).exits(0).session()
    }

    #[track_caller]
    fn sessions(&self, arguments: &[&str]) -> Value {
        self.ok(&[&["sessions"], arguments].concat())
    }

    #[track_caller]
    fn sessions_text(&self, arguments: &[&str]) -> Ran {
        self.text(&[&["sessions"], arguments].concat()).exits(0)
    }

    #[track_caller]
    fn refuses(&self, arguments: &[&str], exit: i32, code: &str) {
        assert_eq!(self.tenon(&[&["sessions"], arguments].concat()).exits(exit).error()["code"], code);
    }
}

/// One field of each item.
fn each<'a>(page: &'a Value, field: &str) -> Vec<&'a str> {
    page["items"].as_array().unwrap().iter().map(|item| item[field].as_str().unwrap()).collect()
}

#[test]
fn a_search_pages_with_a_cursor_that_is_bound_to_it() {
    let world = World::new();
    let home = world.home.to_str().unwrap();
    let ids =
        [("导出账号 note", &[][..]), ("parse_config() \"NEAR\" note", &[]), ("a note", &["--root", home])]
            .map(|(prompt, flags)| world.said(prompt, Vec::new(), flags));
    assert_eq!(each(&world.sessions(&["search", "账号"]), "snippet"), ["导出账号 note"]);
    assert_eq!(each(&world.sessions(&["search", "config()", "\"near"]), "id"), [&ids[1]]);
    assert_eq!(each(&world.sessions(&["search", "note", "--root", "."]), "id"), [&ids[1], &ids[0]]);
    assert_eq!(each(&world.sessions(&["roots"]), "root"), [home, world.project.to_str().unwrap()]);
    world.sessions(&["rename", &ids[2][..8], "--title", "Findable"]);
    assert_eq!(each(&world.sessions(&["search", "findable"]), "title"), ["Findable"]);
    holds(&world.sessions(&["rename", &ids[2], "--title", KEY])["title"], &["[masked"]);
    world.refuses(&["search", " "], 2, "invalid_input");

    let page = world.sessions(&["search", "note", "--limit", "2"]);
    let cursor = page["nextCursor"].as_str().unwrap();
    let rest = world.sessions(&["search", "note", "--cursor", cursor]);
    assert_eq!((each(&rest, "id"), &rest["nextCursor"]), (vec![ids[0].as_str()], &Value::Null));
    world.refuses(&["search", "other", "--cursor", cursor], 1, "invalid_cursor");
    world.refuses(&["list", "--cursor", cursor], 1, "invalid_cursor");
    world.said("again", Vec::new(), &["--session", &ids[1][..8].to_uppercase()]);
    world.refuses(&["search", "note", "--cursor", cursor], 1, "cursor_stale");
}

#[test]
fn the_index_catches_up_while_a_later_session_waits_for_its_model() {
    let world = World::new();
    let index = world.state.join("search/0.db");
    (1..16).for_each(|_| drop(world.said("xyz", Vec::new(), &[])));
    assert!(!index.exists());
    let _model = world.serve(ScriptedModel::play(vec![Answer::silence()]));
    let _running = world.start(&["run", "the sixteenth"]);
    wait_until("the index has the word", || {
        std::fs::read(&index).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains("yz"))
    });
    assert_eq!(each(&world.sessions(&["search", "XYZ"]), "id").len(), 15);
}

#[test]
fn further_stores_are_searched_and_left_as_they_are() {
    let (world, other) = (World::new(), World::new());
    let ids = [other.said("shared word", Vec::new(), &[]), world.said("shared word", Vec::new(), &[])];
    let copy =
        other.write(other.home.join("copy/tenon.db"), std::fs::read(other.state.join("tenon.db")).unwrap());
    let (own, missing) = (world.state.to_str().unwrap(), world.home.join("missing"));
    for dir in [&other.state, copy.parent().unwrap()] {
        let state =
            || (std::fs::read_dir(dir).unwrap().count(), std::fs::read(dir.join("tenon.db")).unwrap());
        let (before, dir) = (state(), dir.to_str().unwrap());
        let page =
            world.sessions(&["search", "shared", "--state-dir", own, "--state-dir", dir, "--state-dir", own]);
        assert_eq!((each(&page, "id"), each(&page, "stateDir")), (vec![&*ids[1], &ids[0]], vec![own, dir]));
        assert!(state() == before);
    }
    let flags = ["--state-dir", own, "--state-dir", missing.to_str().unwrap()];
    world.refuses(&[&["search", "shared"][..], &flags].concat(), 1, "store_not_found");
    world.refuses(&[&["list"][..], &flags].concat(), 2, "usage");
    assert!(!missing.exists());
}

#[test]
fn a_session_reads_as_turns_as_events_and_as_a_conversation() {
    let world = World::new();
    let id = world.said("look", vec![read("README.md"), bash("echo printed"), Answer::text("seen")], ALL);
    world.said("more", Vec::new(), &[ALL, &["--session", &id]].concat());

    let first = world.sessions(&["history", &id, "--limit", "1"]);
    let cursor = first["nextCursor"].as_str().unwrap();
    assert_eq!(
        (each(&first, "prompt"), &first["items"][0]["result"]["text"]),
        (vec!["look"], &json!("seen"))
    );
    let (rest, receipt) = (
        world.sessions(&["history", &id, "--cursor", cursor]),
        world.sessions(&["verify", &id])["receipt"].clone(),
    );
    assert_eq!(each(&rest, "id"), [receipt["turnId"].as_str().unwrap()]);

    let timeline = world.sessions(&["timeline", &id]);
    let moments = timeline["items"].as_array().unwrap();
    assert_eq!(receipt["revision"], moments.len());
    assert_eq!(world.sessions_text(&["timeline", &id]).out.lines().count(), moments.len());
    assert!(moments.iter().any(|it| it["summary"] == "Bash echo printed: ok" && it["durationMs"].is_u64()));

    let first = world.sessions(&["timeline", &id, "--limit", "3"]);
    let next = first["nextCursor"].as_str().unwrap();
    let rest = world.sessions(&["timeline", &id, "--cursor", next, "--limit", "100"]);
    assert_eq!([&first["items"], &rest["items"]], [&json!(moments[..3]), &json!(moments[3..])]);
    assert!(rest["nextCursor"].is_null());
    let (whole, page) = (["timeline", &id], ["timeline", &id, "--cursor", next, "--limit", "100"]);
    assert!(world.sessions_text(&whole).out.ends_with(&world.sessions_text(&page).out));
    world.refuses(&["timeline", &id, "--cursor", cursor], 1, "invalid_cursor");

    let replay = world.sessions_text(&["replay", &id]).out;
    holds(
        &replay,
        &[
            "You\n  look\n",
            "› Read README.md\n",
            "a small project",
            "│ printed",
            "Agent\n  seen\n\nYou\n  more",
        ],
    );

    let database = rusqlite::Connection::open(world.state.join("tenon.db")).unwrap();
    database.execute("UPDATE events SET body = replace(body, 'seen', 'lies')", []).unwrap();
    world.refuses(&["verify", &id], 1, "store_damaged");
}

#[test]
fn stored_text_never_reaches_the_terminal_as_control_sequences() {
    let world = World::new();
    let bad = "odd\x1b]0;title\x07\x1b[2J\u{9b}2J\u{202e}\r text";
    let line = |kind, payload| {
        format!("{}\n", json!({"type": kind, "title": bad, "turn_id": bad, "payload": payload}))
    };
    let file = line("user", json!({"message": {"content": bad}}))
        + &line("tool_call", json!({"tool_call": {"tool_name": bad, "input": {"path": bad}}}))
        + &line("tool_result", json!({"result": {"output": bad, "error": bad}}))
        + &line(bad, json!({}));
    let imported = world.sessions_text(&["import", world.write("bad.jsonl", file).to_str().unwrap()]);
    let mut printed = imported.out + &imported.err;
    let id = each(&world.sessions(&["list"]), "id").concat();
    for verb in [
        "list",
        "search odd",
        "show #",
        "history #",
        "timeline #",
        "replay # --full",
        "export #",
        "export # --format jsonl",
        "delete # --dry-run",
    ] {
        for format in ["", " --json"] {
            let out =
                world.sessions_text(&(verb.replace('#', &id) + format).split(' ').collect::<Vec<_>>()).out;
            holds(&out, &["odd"]);
            printed += &out;
        }
    }
    assert!(!printed.contains(tenon_types::text::is_control), "{printed:?}");
}

#[test]
fn a_fork_goes_its_own_way() {
    let world = World::new();
    let id = world.said("first question", Vec::new(), &[]);
    world.said("second question", Vec::new(), &["--session", &id]);
    let (receipt, history) = (world.sessions(&["verify", &id]), world.sessions(&["history", &id]));
    for at in ["1", each(&history, "id")[0]] {
        let fork = world.sessions(&["fork", &id, "--at", at]);
        assert_eq!(fork["forkedFrom"], id);
        let ran = world.play(Vec::new(), &["--session", fork["id"].as_str().unwrap()]).exits(0);
        holds(&ran.requests[0].raw, &["first question"]);
        lacks(&ran.requests[0].raw, &["second question"]);
    }
    assert_eq!(
        (world.sessions(&["fork", &id])["turns"].clone(), world.sessions(&["verify", &id])),
        (json!(2), receipt)
    );
    for at in ["3", "nonesuch"] {
        world.refuses(&["fork", &id, "--at", at], 1, "turn_not_found");
    }
}

#[test]
fn watch_follows_another_process_while_its_turn_runs() {
    let world = World::new();
    world.said("old", Vec::new(), &[]);
    let mut watcher = world.start(&["sessions", "watch", "--json"]);
    let _ready = BufReader::new(watcher.child().stderr.as_mut().unwrap()).lines().next();
    let _model = world.serve(ScriptedModel::play(vec![read("README.md"), Answer::silence()]));
    let _running = world.start(&["run", "new"]);
    let lines = BufReader::new(watcher.child().stdout.as_mut().unwrap()).lines().skip(1).take(5);
    let events = json!({"items": lines.map(|line| line.unwrap().parse().unwrap()).collect::<Vec<Value>>()});
    assert_eq!(each(&events, "summary"), ["new", "step 1", "[Read]", "Read README.md: ok", "step 2"]);
    watcher.signal(Signal::INT).finish().exits(130);
    assert_eq!(std::fs::read_dir(world.state.join("watchers")).unwrap().count(), 0);
}

#[test]
fn a_root_that_is_the_state_folder_shows_no_other_session() {
    let world = World::new();
    let files = ["notes.txt", "search/0.db", "evals/tenon.db"];
    for file in files {
        world.write(world.state.join(file), "some words");
    }
    let reads = files.map(|path| crate::world::call("Read", json!({"path": path})));
    let ran = world.play(reads.into(), &["--root", world.state.to_str().unwrap()]).exits(0);
    let is_shown: Vec<_> = ran.results().iter().map(|result| result.contains("some words")).collect();
    assert_eq!(is_shown, [true, false, false]);
}
