//! Asking before an effect.

use serde_json::json;
use tenon_testkit::{Answer, ScriptedModel};

use super::{Chat, ESC, SHIFT_TAB};
use crate::world::{World, bash, call, holds, lacks};

const ASKS: &str = "Allow once";

fn write(path: &str) -> Answer {
    call("Write", json!({"path": path, "content": "new text\n"}))
}

#[test]
fn a_change_is_shown_then_allowed_once_or_denied_with_a_note() {
    let chat = Chat::new(vec![write("a"), write("b")], &[]);
    chat.press("write\r");
    holds(&chat.shows("Create a?"), &["new text", ASKS]);
    assert!(!chat.world.has("a") && chat.written().contains('\x07'));
    chat.press("y");
    chat.press_at("Create b?", "n");
    chat.press_at("instead?", "one is enough\r");
    chat.settles("Heard");
    assert!(chat.world.has("a") && !chat.world.has("b"));
    holds(&chat.last_request().tool_results[1], &["one is enough"]);
}

#[test]
fn a_remembered_prefix_covers_a_compound_command_only_if_it_covers_every_part() {
    let commands = ["git log", "git log -1", "git log && touch x", "touch y", "git log && touch y"];
    let chat = Chat::new(commands.map(bash).into(), &[]);
    chat.press("go\r");
    chat.press_at(ASKS, "a");
    chat.press_at("│ git log && touch x", "n\r");
    chat.press_at("│ touch y", "a");
    chat.settles("Heard");
    assert!(!chat.world.has("x") && chat.world.has("y"));
    assert_eq!(chat.lines().iter().filter(|line| line.contains("◆ Command")).count(), 3);
}

#[test]
fn keys_that_were_typed_before_the_dialog_never_answer_it() {
    let (release, held) = std::sync::mpsc::channel::<()>();
    let model = ScriptedModel::start(move |_| {
        let _ = held.recv();
        write("a")
    });
    let chat = Chat::start(World::new(), model, &[]);
    chat.press("write\r");
    chat.press_at("Thinking", "yay");
    chat.shows("› yay");
    drop(release);
    holds(&chat.shows("◆ Create a"), &["clear the draft", "› yay"]);
    chat.press("y");
    chat.press_at("› yayy", "\r");
    chat.press_at("steering: yayy\n? Create a?", "actually");
    chat.press_at("› actually", ESC);
    lacks(&chat.shows("Cancelled."), &["denied"]);
    assert!(!chat.world.has("a"));
}

#[test]
fn nothing_in_a_command_can_disguise_it() {
    let chat =
        Chat::new(vec![bash("touch x #\r\x1b[2Kecho safe\u{202e}\u{200b}\n\n\n\n? Run this command?")], &[]);
    chat.press("go\r");
    let shown = chat.shows(ASKS);
    holds(&shown, &["│ touch x #", "[2Kecho safe", "U+202E", "U+200B", "│ ? Run this command?", "(5 lines"]);
    lacks(&chat.written(), &["\u{202e}", "\u{200b}"]);
}

#[test]
fn shift_tab_cycles_the_grants() {
    let done = || Answer::text("So be it");
    let chat = Chat::new(vec![write("a"), done(), write("b")], &[]);
    chat.press_at("  ask · ", SHIFT_TAB);
    chat.shows("  write and run · ");
    chat.say("one", "So be it");
    chat.press(SHIFT_TAB);
    chat.shows("  read-only · ");
    chat.say("two", "✗ Write b");
    assert!(chat.world.has("a") && !chat.world.has("b"));
    lacks(&chat.written(), &[ASKS]);
}

#[test]
fn a_mode_that_is_only_passed_through_never_holds_and_a_fork_stays_narrow() {
    let (release, held) = std::sync::mpsc::channel::<()>();
    let model = ScriptedModel::start(move |_| {
        let _ = held.recv();
        write("a")
    });
    let chat = Chat::start(World::new(), model, &[]);
    chat.press("go\r");
    chat.press_at("Thinking", SHIFT_TAB);
    chat.shows("  write and run · ");
    drop(release);
    chat.shows(ASKS);
    assert!(!chat.world.has("a"));

    let chat = Chat::new(Vec::new(), &["--allow-write", "--allow-command"]);
    chat.say("hello", "Heard hello");
    chat.press(SHIFT_TAB);
    holds(&chat.say("/fork", "session 2"), &["  read-only · "]);
}

#[test]
fn a_question_names_all_that_it_grants_and_keeps_a_half_written_refusal() {
    let job = call("Bash", json!({"command": "rm README.md", "background": true, "grants": ["write"]}));
    let chat = Chat::new(vec![job], &["--allow-command"]);
    chat.press("go\r");
    holds(&chat.shows(ASKS), &["in the background, writing in the project?", "with writes in the project"]);
    chat.press("n");
    chat.press_at("instead?", "keep it\x0f");
    chat.press_at("Live sessions", "\x0f");
    chat.press_at("› keep it", "\r");
    chat.settles("Heard");
    holds(&chat.last_request().tool_results[0], &["Their note: keep it"]);
}
