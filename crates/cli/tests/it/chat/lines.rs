//! `tenon repl`.

use std::io::{BufRead, BufReader, Write};

use serde_json::json;
use tenon_testkit::{Answer, Terminal};

use super::{script, told};
use crate::world::{World, bash, call, holds, is_running, lacks, wait_until};

#[test]
fn a_script_runs_line_by_line_however_it_was_saved() {
    let world = World::new();
    let model = world.serve(script(vec![Answer::text("a\x1b[2Jb")]));
    let ran = world
        .start(&["repl"])
        .feed("\u{feff}one\r\n\r\ntwo\\\r\nlines\r\n/INFO\r\n/quit\r\nnever")
        .finish()
        .exits(0);
    holds(&ran.out, &["\nab\n", "Heard two lines", "Turns      2"]);
    lacks(&ran.out, &["\x1b"]);
    assert_eq!(model.requests().iter().map(told).collect::<Vec<_>>(), ["one", "two\nlines"]);
}

#[test]
fn a_secret_that_is_saved_after_a_mere_question_is_masked() {
    use std::io::{BufRead, BufReader, Write};
    let world = World::new();
    let model = world.serve(script(vec![]));
    let mut repl = world.start(&["repl"]);
    repl.child().stdin.as_mut().unwrap().write_all(b"/tools\n").unwrap();
    let shown = BufReader::new(repl.child().stdout.as_mut().unwrap());
    assert!(shown.lines().any(|line| line.unwrap().contains("Search")));
    world.write(".env", "DB_PASSWORD=Late83Kd92Ls01Mx74\n");
    repl.feed("it is Late83Kd92Ls01Mx74\n/quit\n").finish().exits(0);
    assert_eq!(told(&model.wait_for(1)), "it is [masked:DB_PASSWORD]");
}

#[test]
fn a_new_session_takes_a_title() {
    let world = World::new();
    let _model = world.serve(script(vec![]));
    let ran = world.start(&["repl"]).feed("one\n/new Second try\ntwo\n/quit\n").finish().exits(0);
    assert_eq!(ran.out.matches("Second try").count(), 1, "{}", ran.out);
    let stored = &world.ok(&["sessions", "list"])["items"];
    assert_eq!([&stored[0]["title"], &stored[1]["title"]], [&json!("Second try"), &json!(null)]);
}

#[test]
fn a_question_is_answered_only_by_a_line_that_follows_it() {
    let world = World::new();
    let write = |path| call("Write", json!({"path": path, "content": "text\n"}));
    let model = world.serve(script(vec![write("a"), write("b"), write("c")]));
    let mut running = world.start(&["repl"]);
    let (mut input, output) = (running.child().stdin.take().unwrap(), running.child().stdout.take().unwrap());
    let mut lines = BufReader::new(output).lines().map(Result::unwrap);
    input.write_all(b"write\ny\n").unwrap();
    for (awaited, answer) in
        [("Create a?", "a few words\n"), ("Answer with", "Yes\n"), ("Create b?", "n not that one\n")]
    {
        assert!(lines.any(|line| line.contains(awaited)));
        input.write_all(answer.as_bytes()).unwrap();
    }
    assert!(lines.any(|line| line.contains("Create c?")));
    input.write_all(b"/quit\n").unwrap();
    assert!(lines.any(|line| line.contains("the answer is no")));
    running.finish().exits(0);
    assert!(world.has("a") && !world.has("b") && !world.has("c"));
    holds(&model.requests()[2].tool_results[1], &["not that one"]);
}

#[test]
fn the_end_of_input_cancels_drains_and_saves() {
    let (world, marker) = (World::new(), format!("600.{}", fastrand::u32(..)));
    let _model = world.serve(script(vec![bash(&format!("sleep {marker}"))]));
    let mut running = world.start(&["repl", "--allow-command"]);
    running.child().stdin.as_mut().unwrap().write_all(b"start\n").unwrap();
    wait_until("the command runs", || is_running(&marker));
    holds(&running.feed("later\n").finish().exits(0).out, &["Cancelled.", "Not sent: later"]);
    assert!(!is_running(&marker));
    assert_eq!(world.ok(&["sessions", "list"])["items"][0]["status"], "ready");
}

#[test]
fn a_dumb_terminal_gets_the_line_ui() {
    let mut world = World::new();
    world.env.insert("TERM".into(), "dumb".into());
    let _model = world.serve(script(vec![Answer::silence()]));
    let mut terminal = Terminal::run(&world.command(&[]), 80, 24);
    terminal.press_at("> ", "hello\r");
    terminal.press_at("› hello", "\x03");
    terminal.press_at("Cancelled.\n> ", "\x04");
    terminal.exits(0);
    lacks(&terminal.written(), &["\x1b"]);
}
