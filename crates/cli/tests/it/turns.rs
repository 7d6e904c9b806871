//! Replies that must not end a turn, and turns that must end.

use serde_json::json;
use tenon_testkit::Answer;

use crate::world::{ALL, World, bash, call, holds, lacks, read};

const AS_TEXT: &str = "<function=Write>\n<parameter=path>\nhi\n</parameter>\n</function>";

#[test]
fn a_call_written_as_text_is_asked_for_again_three_times_in_a_row() {
    let world = World::new();
    let write = call("Write", json!({"path": "hi", "content": ""}));
    let texts = vec![Answer::text(AS_TEXT); 3];
    let ran = world.play([texts.clone(), vec![write], texts].concat(), ALL).exits(0);
    assert!(world.has("hi") && ran.json()["result"]["text"] == "done");
    holds(ran.requests[1].user_texts.last().unwrap(), &["written as text, so nothing ran"]);

    let ran = world.play(vec![Answer::text(AS_TEXT); 9], ALL).exits(1);
    assert!(ran.error()["code"] == "call_as_text" && ran.requests.len() == 4);
}

#[test]
fn an_answer_about_such_calls_is_an_answer() {
    let answer = format!("That model writes a call like this:\n\n```\n{AS_TEXT}\n```");
    assert_eq!(World::new().play(vec![Answer::text(answer)], ALL).exits(0).requests.len(), 1);
}

#[test]
fn a_cycle_of_two_or_three_is_stopped() {
    let world = World::new();
    let steps = [read("README.md"), read("absent"), bash("seq 20000")];
    for length in [2, 3] {
        let ran = world.play(steps[..length].iter().cycle().take(99).cloned().collect(), ALL).exits(1);
        assert!(ran.error()["code"] == "no_progress" && ran.requests.len() == 10 * length);
        lacks(&ran.results()[..3 * length - 1].concat(), &["keep repeating"]);
        holds(&ran.results()[3 * length - 1], &["keep repeating"]);
    }
    let work = (0..12).flat_map(|round| [bash(&format!("echo {round}")), read("README.md")]);
    lacks(&world.play(work.collect(), ALL).exits(0).results().concat(), &["keep repeating"]);
}

#[test]
fn waiting_for_a_job_is_progress_only_while_it_lives() {
    let world = World::new();
    let start = |command| vec![call("Bash", json!({"command": command, "background": true}))];
    let wait = |timeout| vec![call("Job", json!({"id": 1, "action": "wait", "timeout_ms": timeout})); 12];
    let polls = (0..12).flat_map(|_| [bash("true"), call("Job", json!({"id": 1}))]).collect();
    let ran = world.play([start("sleep 600"), wait(1), polls].concat(), ALL).exits(0);
    lacks(&ran.results().concat(), &["keep repeating"]);
    let ran = world.play([start("true"), wait(600_000)].concat(), ALL).exits(1);
    assert_eq!(ran.error()["code"], "no_progress");
}
