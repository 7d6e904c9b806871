//! A provider's quirks and faults, as a whole run meets them. The adapters' own tests have the detail.

use rustix::process::Signal;
use serde_json::{Value, json};
use tenon_testkit::{Answer, Api, ScriptedModel};

use crate::world::{ALL, World, bash, holds, lacks, read};

fn append(word: &str) -> (&'static str, Value) {
    ("Bash", json!({"command": format!("echo {word} >> log")}))
}

fn on_each_api(test: impl Fn(World)) {
    for api in Api::ALL {
        let mut world = World::new();
        (world.api, world.fields) = (api, json!({"retry": {"baseDelayMs": 1}}));
        test(world);
    }
}

#[test]
fn calls_with_repeated_or_missing_ids_each_run_once() {
    on_each_api(|world| {
        let twice = Answer::calls([append("a"), append("b")]).with_ids(["same", "same"]);
        let answers = vec![
            twice,
            Answer::calls([append("c")]).with_ids(["same"]),
            Answer::calls([append("d")]).with_ids([""]),
        ];
        assert_eq!(world.play(answers, ALL).exits(0).results().len(), 4);
        assert_eq!(world.read("log"), "a\nb\nc\nd\n");
    });
}

#[test]
fn calls_in_a_reply_that_was_cut_never_run() {
    on_each_api(|world| {
        let answers = vec![
            Answer::calls([append("limit")]).at_length_limit(),
            Answer::calls([append("cut")]).cut(),
            Answer::calls([append("whole")]),
        ];
        let ran = world.play(answers, ALL).exits(0);
        assert_eq!(world.read("log"), "whole\n");
        holds(&ran.results()[0], &["output limit"]);
        assert_eq!(ran.json()["observations"]["retries"], 1);
        holds(&ran.err, &["retry 1"]);
    });
}

#[test]
fn an_answer_that_was_cut_is_continued_but_not_for_ever() {
    let world = World::new();
    let cut = Answer::text("The first half, ").at_length_limit();
    assert_eq!(world.play(vec![cut.clone()], &[]).exits(0).json()["result"]["text"], "The first half, done");
    let ran = world.play(vec![cut; 20], &[]).exits(1);
    assert_eq!((&ran.error()["code"], ran.requests.len()), (&json!("output_limit"), 4));
}

#[test]
fn an_empty_reply_leaves_no_empty_message() {
    on_each_api(|world| {
        assert_eq!(world.play(vec![Answer::text("")], &[]).exits(0).json()["result"]["text"], "done");
        let silent = vec![Answer::text(""); 2];
        assert_eq!(world.play(silent.clone(), &["--continue"]).exits(1).error()["code"], "empty_reply");
        world.play([vec![read("README.md")], silent].concat(), &["--continue"]).exits(0);
        world.play(Vec::new(), &["--continue"]).exits(0);
    });
}

#[test]
fn reasoning_goes_back_after_a_resume_and_to_no_other_provider() {
    on_each_api(|mut world| {
        let model =
            world.serve(ScriptedModel::play(vec![read("README.md").with_reasoning("private-thought")]));
        world.ok(&["run", "first"]);
        world.ok(&["run", "second", "--continue"]);
        model.requests()[1..].iter().for_each(|request| holds(&request.raw, &["private-thought"]));
        for api in Api::ALL {
            world.api = api;
            let request = world.play(Vec::new(), &["--continue"]).exits(0).requests.remove(0);
            assert!(request.tool_results.len() == 1 && !request.raw.contains("private-thought"));
        }
    });
}

#[test]
fn a_thousand_steps_on_a_flaky_endpoint_keep_the_request() {
    let mut world = World::new();
    world.fields =
        json!({"maxSteps": 1001, "contextBytes": 24_000, "retry": {"baseDelayMs": 1, "maxDelayMs": 2}});
    let (mut requests, mut steps) = (0, 0);
    let model = ScriptedModel::start(move |request| {
        requests += 1;
        assert_eq!(request.user_texts[1], "Do the job.");
        match requests % 15 {
            3 => Answer::error(503, "overloaded"),
            7 => bash("touch never").cut(),
            8 => Answer::error(429, "slow down"),
            _ if steps == 1000 || !request.may_call() => Answer::text("done"),
            _ => {
                steps += 1;
                read(&format!("file{steps}"))
            }
        }
    });
    let report = world.run(model, ALL).exits(0).json();
    assert!(report["result"]["steps"] == 1001 && report["observations"]["retries"].as_u64() > Some(200));
    assert!(!world.has("never"));
}

#[test]
fn a_stalled_reply_is_retried_and_its_text_is_void() {
    let flags = ["--stall-timeout-ms", "100", "--retry", r#"{"baseDelayMs": 1}"#];
    let report = World::new()
        .play(vec![Answer::text("void").then_forever(": keep-alive\n\n")], &flags)
        .exits(0)
        .json();
    assert!(report["result"]["text"] == "done" && report["observations"]["retries"] == 1);
}

#[test]
fn a_long_wait_fails_at_once_and_a_short_one_can_be_cancelled() {
    let world = World::new();
    let limited = |seconds| vec![Answer::error(429, "slow down").header("retry-after", seconds)];
    holds(&world.play(limited("18000"), &[]).exits(1).error(), &["rate-limit", "slow down", "5h"]);

    let _model = world.serve(ScriptedModel::play(limited("300")));
    let mut running = world.start(&["run", "go"]);
    let mut shown = [0; 7];
    std::io::Read::read_exact(running.child().stderr.as_mut().unwrap(), &mut shown).unwrap();
    assert_eq!(&shown, b"retry 1");
    running.signal(Signal::INT).finish().exits(130);
}

#[test]
fn a_fallback_takes_over_with_its_own_key_and_prices() {
    let spare = ScriptedModel::play(vec![Answer::text("from the spare").with_usage(1000, 500)]);
    let mut world = World::new();
    let entry = json!({"adapter": "messages", "endpoint": spare.url(Api::Messages), "model": "spare", "prices": {"input": 1000, "output": 2000}});
    world.fields = json!({"fallbacks": [entry], "retry": {"maxRetries": 1, "baseDelayMs": 1}, "headers": {"x-team": "private"}});
    let ran =
        world.play([vec![read("README.md")], vec![Answer::error(503, "down"); 9]].concat(), &[]).exits(0);

    let report = ran.json();
    assert!(report["result"]["text"] == "from the spare" && report["result"]["usage"]["cost"] == 2.0);
    assert!(report["observations"]["fallbacks"] == 1 && ran.requests.len() == 3);
    assert_eq!(spare.requests()[0].tool_results.len(), 1);
    lacks(&format!("{:?}", spare.requests()[0].headers), &["x-api-key", "authorization", "private"]);
}
