//! Being a good guest in the terminal.

use std::sync::mpsc::channel;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tenon_testkit::{Answer, ScriptedModel, Terminal};

use super::{Chat, READY, script};
use crate::world::{ALL, World, bash, holds, is_running, lacks, read, wait_until};

#[test]
fn streamed_lines_are_written_once_however_the_terminal_is_resized() {
    // Each part of the reply waits for a resize, which thus falls into the turn.
    let (go_on, resized) = channel();
    let model = ScriptedModel::start(move |request| {
        let _ = resized.recv();
        let part = request.tool_results.len();
        let lines: String =
            (part * 34..200.min(part * 34 + 34)).map(|number| format!("line {number}.\n")).collect();
        let answer = if part < 5 { read(&format!("absent-{part}")) } else { Answer::text("") };
        answer.with_text(lines).paced(std::time::Duration::from_millis(1))
    });
    let chat = Chat::start(World::new(), model, &[]);
    chat.press("stream\r");
    for (part, (columns, rows)) in
        [(60, 24), (100, 24), (40, 30), (120, 30), (50, 40), (80, 40)].into_iter().enumerate()
    {
        go_on.send(()).unwrap();
        wait_until("the part has begun", || {
            chat.lines().iter().any(|line| line.starts_with(&format!("line {}.", part * 34)))
        });
        chat.resize(columns, rows);
    }
    chat.settles("line 199.");
    let lines = chat.lines();
    let numbered: Vec<_> =
        lines.iter().map(|line| line.trim_end()).filter(|line| line.starts_with("line ")).collect();
    assert_eq!(numbered, (0..200).map(|number| format!("line {number}.")).collect::<Vec<_>>());
    assert_eq!(
        lines.iter().filter(|line| line.starts_with('›') || line.contains("Esc stops")).count(),
        2,
        "{lines:#?}"
    );
    lacks(&chat.written(), &["\x1b[2J", "\x1b[3J", "\x1b[H"]);
}

#[test]
fn the_terminal_is_restored_after_leaving_and_after_each_signal() {
    for (signal, code) in
        [(None, 0), (Some(Signal::TERM), 143), (Some(Signal::INT), 130), (Some(Signal::HUP), 143)]
    {
        let marker = format!("600.{}", fastrand::u32(..));
        let mut chat = Chat::new(vec![bash(&format!("echo waiting; sleep {marker}"))], ALL);
        chat.press("start\r");
        chat.shows("    waiting");
        assert!(!chat.is_cooked());
        match signal {
            None => chat.press("/quit\r"),
            Some(signal) => {
                chat.press("\x0f");
                chat.until("the dashboard is open", vt100::Screen::alternate_screen);
                kill_process(Pid::from_raw(chat.id() as i32).unwrap(), signal).unwrap();
            }
        }
        let left = chat.terminal.exits(code);
        holds(&left, &["Cancelled.", "Go on with: tenon --session"]);
        lacks(&left, &["Esc stops", "write and run ·"]);
        let screen = chat.until("it is there", |_| true);
        assert!(
            chat.is_cooked()
                && !screen.alternate_screen()
                && !screen.hide_cursor()
                && !screen.bracketed_paste()
        );
        assert!(!is_running(&marker));
        assert_eq!(chat.world.ok(&["sessions", "list"])["items"][0]["status"], "ready");
    }
}

#[test]
fn a_suspended_ui_lends_the_terminal_to_the_shell() {
    let world = World::new();
    let _model = world.serve(script(vec![]));
    let mut shell = world.program("bash");
    shell.args(["-mc", "\"$0\"; echo Lent; read line; fg", env!("CARGO_BIN_EXE_tenon")]);
    let terminal = Terminal::run(&shell, 80, 24);
    terminal.press_at(READY, "half\x1a");
    terminal.shows("Lent");
    assert!(terminal.is_cooked());
    terminal.press("\r");
    terminal.press_at("› half", "\r");
    terminal.shows("Heard half");
}

#[test]
fn no_color_leaves_out_all_colour_and_an_unused_session_is_not_stored() {
    let mut world = World::new();
    world.env.insert("NO_COLOR".into(), "1".into());
    let mut chat = Chat::start(world, script(vec![]), &[]);
    chat.say("/help", "Stop all sessions");
    chat.leave();
    lacks(&chat.written(), &["\x1b[38", "\x1b[36m", "\x1b[m"]);
    assert_eq!(chat.world.ok(&["sessions", "list"])["items"], json!([]));
}

#[test]
fn without_a_terminal_it_says_what_to_use() {
    holds(&World::new().text(&[]).exits(2).err, &["tenon run", "tenon repl"]);
}
