//! Jobs with a terminal.

use rustix::process::Signal;
use serde_json::json;
use tenon_testkit::{Answer, ScriptedModel};
use tenon_types::TurnId;

use crate::commands::at_each_level;
use crate::world::{ALL, World, call, holds, is_running, lacks, wait_until};

fn on_terminal(command: &str) -> Answer {
    call("Bash", json!({"command": command, "tty": true}))
}

fn typing(input: &str) -> Answer {
    call("Job", json!({"id": 1, "input": input}))
}

fn wait() -> Answer {
    call("Job", json!({"id": 1, "action": "wait"}))
}

#[test]
fn a_job_asks_on_its_terminal_and_is_answered() {
    at_each_level(|world| {
        let script = "test -t 0 -a -t 1 && read -p 'name? ' name < /dev/tty && echo $name > made; \
                      read -p 'more? '; seq 3000; echo last-$((6*7)); exit 3";
        let codex = call("write_stdin", json!({"session_id": 1, "chars": "\n", "yield_time_ms": 600_000}));
        let answers = vec![on_terminal(script), typing("An"), typing("n\n"), codex, wait(), typing("late\n")];
        let ran = world.play(answers, ALL).exits(0);
        holds(&ran.results().concat(), &["name? ", "more? ", "\n2999\n3000\nlast-42\n", "Exit code 3"]);
        holds(&ran.results()[1], &["Enter was not pressed"]);
        holds(&ran.results()[5], &["has ended, so nothing was typed"]);
        assert!(world.read("made") == "Ann\n" && ran.json()["result"]["changedFiles"] == json!(["made"]));
    });
}

#[test]
fn ctrl_c_interrupts_and_the_rest_ends_with_the_session() {
    at_each_level(|world| {
        let marker = TurnId::random().to_string();
        let answers = vec![
            on_terminal("printf '> '; exec cat"),
            typing("\u{3}"),
            wait(),
            on_terminal(&format!("printf '> '; sleep 600; : {marker}")),
        ];
        holds(&world.play(answers, ALL).exits(0).results()[2], &["signal 2"]);
        assert!(!is_running(&marker));
    });
}

#[test]
fn input_is_held_to_the_rules_of_commands() {
    let mut world = World::new();
    world.fields = json!({"permissions": {"deny": ["touch denied"]}});
    let answers = vec![
        on_terminal("PS1='> ' bash --norc"),
        typing("touch denied\n"),
        typing("touch den"),
        typing("ied\n"),
        typing(&format!("{}\n", "x".repeat(5000))),
        typing("-not; exit\n"),
        wait(),
        call("Bash", json!({"command": "sleep 600", "background": true})),
        call("Job", json!({"id": 2, "input": "a\n"})),
    ];
    let ran = world.play(answers, ALL).exits(0);
    for (at, words) in [(1, "permissions.deny"), (3, "permissions.deny"), (4, "4000 bytes"), (8, "with tty")]
    {
        holds(&ran.results()[at], &["Error", words]);
    }
    assert!(world.has("den-not") && !world.has("denied"));
}

#[test]
fn a_denied_command_is_refused_on_a_continued_line_too() {
    let mut world = World::new();
    world.fields = json!({"permissions": {"deny": ["touch denied"]}});
    let answers = vec![on_terminal("PS1='> ' bash --norc"), typing("touch \\\n"), typing("denied\n")];
    holds(&world.play(answers, ALL).exits(0).results()[2], &["Error", "permissions.deny"]);
    assert!(!world.has("denied"));
}

#[test]
fn input_that_a_crash_cut_short_is_in_doubt_and_never_typed_again() {
    let world = World::new();
    let session = world.play(Vec::new(), &[]).exits(0).session();
    let slow = call("Job", json!({"id": 1, "input": "once\n", "action": "wait"}));
    let _model = world.serve(ScriptedModel::play(vec![on_terminal("printf '> '; cat >> typed"), slow]));
    let resume = [ALL, &["--session", &session]].concat();
    let running = world.start(&[&["run", "go"], &resume[..]].concat());
    wait_until("the input has arrived", || world.has("typed") && !world.read("typed").is_empty());
    running.signal(Signal::KILL).finish();

    let refused = world.play(Vec::new(), &resume).exits(1);
    assert_eq!(refused.error()["code"], "unknown_effects");
    holds(&refused.error(), &["once"]);
    world.ok(&["sessions", "recover", &session, "--yes"]);
    let ran = world.play(Vec::new(), &resume).exits(0);
    holds(&ran.results()[1], &["unknown"]);
    lacks(&ran.results()[1], &["Call it again"]);
    assert_eq!(world.read("typed"), "once\n");
}
