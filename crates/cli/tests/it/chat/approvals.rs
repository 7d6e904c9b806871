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
    chat.press_at(ASKS, ESC);
    holds(&chat.shows("› yay"), &["Create a"]);
    chat.shows("Cancelled.");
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
