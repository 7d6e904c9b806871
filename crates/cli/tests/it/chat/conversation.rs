//! What a turn shows, and how it is directed.

use serde_json::json;
use tenon_testkit::Answer;

use super::{Chat, ESC, READY, UP, WAITS, script, told};
use crate::world::{ALL, KEY, World, bash, call, holds, is_running, lacks, read, wait_until};

#[test]
fn a_turn_reads_as_one_calm_page() {
    let edit = call("Edit", json!({"path": "README.md", "find": "small", "replace": "fine"}));
    let answer = "It is **fine** now:\n\n- one\n- `two`\n\n```rust\nfn main() {}\n```\n";
    let answers =
        vec![read("README.md"), edit, bash("echo out; exit 3"), Answer::text(answer).with_usage(900, 100)];
    let chat = Chat::new(answers, ALL);
    chat.say("improve it", "Changed README.md");
    let lines = chat.lines();
    let page: Vec<_> =
        lines.iter().map(|line| line.trim_end()).skip_while(|line| !line.contains("improve")).collect();
    let page = page.join("\n");
    let (story, foot) = page.split_once("● Changed README.md").unwrap();
    assert_eq!(story, STORY, "{story}");
    holds(foot, &["/undo", "write and run · scripted · ", "% context · ", "k tokens"]);
}

const STORY: &str = "\
› improve it

✓ Read README.md
✓ Edit README.md · +1 −1
    1 - a small project
    1 + a fine project

✗ $ echo out; exit 3 · Exit code 3
    out

It is fine now:

• one
• two

─── rust
fn main() {}
───

";

#[test]
fn a_command_shows_its_tail_as_it_runs_and_is_folded_afterwards() {
    let chat = Chat::new(vec![bash(&format!("seq 1001 1200; {WAITS}"))], ALL);
    chat.press("count\r");
    lacks(&chat.shows("1200\n    waiting"), &["1001\n", "1190"]);
    chat.world.write("go", "");
    holds(&chat.settles("Heard"), &["1001\n", "194 more lines"]);
    chat.press("/history\r");
    wait_until("all of it is shown", || chat.lines().iter().any(|line| line.trim() == "1100"));
}

#[test]
fn enter_steers_the_turn_and_tab_queues_the_next() {
    let chat = Chat::new(vec![bash(WAITS)], ALL);
    chat.press("start\r");
    chat.press_at("    waiting", "afterwards this\tright now\r");
    holds(&chat.shows("steering: right now"), &["queued: afterwards this"]);
    chat.world.write("go", "");
    holds(&chat.settles("Heard afterwards this"), &["› right now\n\nHeard right now"]);
    let requests = chat.model.requests();
    assert_eq!(requests.iter().map(told).collect::<Vec<_>>(), ["start", "right now", "afterwards this"]);
}

#[test]
fn escape_stops_the_turn_and_gives_back_what_waited() {
    let marker = format!("600.{}", fastrand::u32(..));
    let chat = Chat::new(vec![bash(&format!("echo waiting; sleep {marker}"))], ALL);
    chat.press("start\r");
    chat.press_at("    waiting", "not yet\t");
    chat.press_at("queued: not yet", ESC);
    holds(&chat.shows("› not yet"), &["Cancelled."]);
    assert!(!is_running(&marker));
    chat.say("", "Heard not yet");
}

#[test]
fn no_control_sequence_or_secret_from_a_file_a_reply_or_a_command_reaches_the_terminal() {
    let evil = "\x1b]52;c;ZXZpbA==\x07\x1b[2J\u{9b}31m\u{202e}";
    let world = World::new();
    world.write("evil.txt", format!("a{evil}b {KEY}\n"));
    world.write(format!("name{evil}"), "");
    let answers = vec![
        bash("cat evil.txt; ls"),
        call("Write", json!({"path": format!("new{evil}"), "content": evil})),
        call(evil, json!({})),
        Answer::text(format!("x{evil}&#27;[2J [link](&#27;]0;t&#7;)\n```\n{evil}\n```\nthe end")),
    ];
    let chat = Chat::start(world, script(answers), ALL);
    chat.paste(evil);
    chat.say("go", "the end");
    chat.say("/diff", "+1");
    chat.press("@name");
    chat.shows("▸ name");
    lacks(&chat.written(), &["\x1b]52", "\x1b]0", "\x1b[2J", "\x07", "\u{9b}", "\u{202e}", KEY]);
}

#[test]
fn a_failed_request_names_its_cause_and_the_session_goes_on() {
    let chat = Chat::new(vec![Answer::error(401, "That key is revoked")], &[]);
    chat.say("hello", "That key is revoked");
    chat.say(UP, "Heard hello");
}

#[test]
fn a_command_of_the_user_runs_unasked_and_the_model_learns_its_output() {
    let chat = Chat::new(vec![], &[]);
    chat.say("!echo $((6 * 7)) | tee made", "    42");
    assert!(chat.model.requests().is_empty() && chat.world.has("made"));
    chat.say("and?", "Heard and?");
    holds(&chat.last_request().user_texts.concat(), &["tee made", "42"]);
}

#[test]
fn each_reporting_command_answers() {
    let chat = Chat::new(vec![], &[]);
    chat.say("/info", "no turn yet");
    chat.say("hello", "Heard hello");
    let commands = [
        ("/info", "revision"),
        ("/status", "1 live"),
        ("/context", "tool definitions"),
        ("/tools", "ProjectMemory"),
        ("/diff", "changed no file"),
        ("/history x", "cannot take \"x\""),
        ("/help", "Stop all sessions"),
        ("/debug", "Debug is on"),
        ("again", "model_replied"),
        ("/model other", "other ·"),
        ("once more", "Heard once more"),
    ];
    commands.into_iter().for_each(|(command, words)| drop(chat.say(command, words)));
    assert_eq!(chat.last_request().body["model"], "other");
    chat.press("/nonsense here\r");
    holds(&chat.shows("› /nonsense here"), &["There is no command or skill"]);
    chat.press("\x03");
    chat.press_at(READY, "?");
    chat.shows("Edit the draft in $EDITOR");
}

#[test]
fn a_first_message_can_be_an_argument() {
    Chat::new(Vec::new(), &["fix the bug"]).settles("Heard fix the bug");
}
