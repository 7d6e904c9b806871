//! Long work in a small window.

use serde_json::json;
use tenon_testkit::{Answer, Api, Request, ScriptedModel};

use crate::world::{ALL, PIXEL, World, bash, call, holds, lacks, read};

/// A model that takes `steps` steps, and answers requests for a summary in the given way.
fn worker(steps: usize, step: fn(usize) -> Answer, summary: Answer) -> ScriptedModel {
    let mut done = 0;
    ScriptedModel::start(move |request| {
        if !request.may_call() {
            return summary.clone();
        }
        done += 1;
        if done > steps { Answer::text("done") } else { step(done) }
    })
}

fn wordy(step: usize) -> Answer {
    let answer = call("Write", json!({"path": format!("file{step}"), "content": "x".repeat(1500)}));
    answer.with_text(format!("step-{step}.")).with_reasoning("hmm")
}

fn small_window() -> World {
    let mut world = World::new();
    world.fields = json!({"contextBytes": 30_000, "outputReserveBytes": 2000});
    world
}

fn summaries(requests: &[Request]) -> usize {
    requests.iter().filter(|request| !request.may_call()).count()
}

#[test]
fn old_output_goes_first() {
    let world = small_window();
    let ran = world
        .run(worker(9, |step| bash(&format!("seq {step}000 {step}999")), Answer::text("unused")), ALL)
        .exits(0);
    assert!(summaries(&ran.requests) == 0 && ran.json()["observations"]["compactions"].as_u64() > Some(0));
    assert!(ran.requests.iter().all(|request| request.size < 36_000));
    holds(&ran.results()[0], &["bytes cut"]);
    holds(&ran.results()[8], &["9000\n9001", "9500", "9999"]);
    holds(&world.stored(), &["1500"]);
}

#[test]
fn then_the_model_summarises_and_the_request_the_files_and_recent_steps_stay() {
    for api in Api::ALL {
        let mut world = small_window();
        world.api = api;
        world.write("AGENTS.md", "the-rule");
        let ran = world.run(worker(40, wordy, Answer::text("the-summary")), ALL).exits(0);
        let last = ran.requests.last().unwrap();
        assert!((2..8).contains(&summaries(&ran.requests)) && ran.json()["result"]["steps"] == 41);
        holds(&last.user_texts.concat(), &["Do the job.", "the-rule", "the-summary", "file1\n"]);
        holds(&last.raw, &["step-40."]);
        lacks(&last.raw, &["step-1."]);

        let resumed = world.play(Vec::new(), &[ALL, &["--continue"]].concat()).exits(0).requests.remove(0);
        assert!(
            resumed.user_texts.starts_with(&last.user_texts) && resumed.tool_results == last.tool_results
        );
        holds(&world.stored(), &["step-1."]);
    }
}

#[test]
fn a_summary_that_fails_is_made_without_the_model() {
    let overflow = Answer::error(400, "prompt is too long: 9000 tokens > 8000 maximum");
    for summary in [overflow, Answer::text(" "), Answer::text("cut").at_length_limit()] {
        let ran = small_window().run(worker(20, wordy, summary), ALL).exits(0);
        assert!((1..4).contains(&summaries(&ran.requests)));
        holds(
            &ran.requests.last().unwrap().user_texts.concat(),
            &["Do the job.", "You said: step-1.", "You called Write"],
        );
    }
}

#[test]
fn a_providers_overflow_compacts_and_retries_in_each_wording() {
    for words in [
        "This model's maximum context length is 8192 tokens. However, your messages resulted in 9000 tokens.",
        "prompt is too long: 9000 tokens > 8192 maximum",
        "the request exceeds the available context size, try increasing it",
        "Your input exceeds the context window of this model.",
    ] {
        let mut step = 0;
        let model = ScriptedModel::start(move |request| {
            step += usize::from(request.size <= 32_000 && request.may_call());
            match request.size {
                32_001.. => Answer::error(400, words),
                _ if step > 12 || !request.may_call() => Answer::text("done"),
                _ => bash(&format!("seq {step}000 {step}999")).with_usage(1, 1),
            }
        });
        let ran = World::new().run(model, ALL).exits(0);
        assert!(
            (1..=4).contains(&ran.requests.iter().filter(|request| request.size > 32_000).count()),
            "{words}"
        );
        holds(ran.results().last().unwrap(), &["12999"]);
    }
}

#[test]
fn what_cannot_fit_is_an_error_that_names_the_largest_part() {
    let world = small_window();
    world.write("AGENTS.md", "rule ".repeat(8000));
    let ran = world.play(Vec::new(), &[]).exits(1);
    assert!(ran.requests.is_empty() && ran.error()["code"] == "context_exceeded");
    holds(&ran.error(), &["largest parts are: ", "AGENTS.md (40"]);

    let ran = World::new().play(vec![Answer::error(400, "prompt is too long"); 20], &[]).exits(1);
    assert_eq!(ran.requests.len(), 1);
    holds(&ran.error(), &["prompt is too long", "tool definitions"]);

    let answers = [vec![read("README.md")], vec![Answer::error(400, "prompt is too long"); 20]].concat();
    assert!(World::new().play(answers, &[]).exits(1).requests.len() < 9);
}

#[test]
fn a_prompt_that_did_not_fit_does_not_spoil_the_session() {
    let world = small_window();
    world.play(Vec::new(), &[]).exits(0);
    holds(
        &world.play(Vec::new(), &["--continue", "--input", &"huge ".repeat(9000)]).exits(1).error(),
        &["huge huge"],
    );
    lacks(&world.play(Vec::new(), &["--continue"]).exits(0).requests[0].raw, &["huge"]);
}

#[test]
fn one_step_that_is_too_large_is_cut() {
    let world = small_window();
    let reads = (0..6)
        .map(|n| ("Read", json!({"path": world.write(format!("f{n}"), "a line of text\n".repeat(1500))})));
    let ran = world.play(vec![Answer::calls(reads)], &[]).exits(0);
    assert!(ran.requests[1].size < 30_000 && ran.results().len() == 6);
    ran.results().iter().for_each(|result| holds(result, &["a line of text", "did not fit"]));
}

#[test]
fn the_window_of_a_local_server_is_asked_for() {
    let model = worker(8, |step| bash(&format!("seq {step}000 {step}999")), Answer::text("summary"));
    model.route("/props", vec![Answer::json(200, &json!({"default_generation_settings": {"n_ctx": 8000}}))]);
    let ran = World::new().run(model, ALL).exits(0);
    assert!(ran.requests.iter().all(|request| request.size < 34_000));
}

#[test]
fn only_the_newest_images_are_sent() {
    for api in Api::ALL {
        let mut world = World::new();
        world.api = api;
        (1..=30).for_each(|n| drop(world.write(format!("{n}.png"), PIXEL)));
        let ran =
            world.run(worker(30, |step| read(&format!("{step}.png")), Answer::text("unused")), &[]).exits(0);
        let images: Vec<_> =
            ran.requests.iter().map(|request| request.raw.matches("iVBORw0KGgo").count()).collect();
        assert!(images.iter().max() == Some(&20) && images[30] >= 10, "{images:?}");
    }
}

#[test]
fn the_report_shows_what_fills_the_window() {
    let world = small_window();
    world.write("AGENTS.md", "rule ".repeat(2000));
    let ran = world.play(vec![read("README.md")], &[]).exits(0);
    let report = world.ok(&["sessions", "context", &ran.session()]);
    let parts = report["parts"].as_array().unwrap();
    assert!(
        parts[0]["name"].as_str().unwrap().ends_with("AGENTS.md")
            && report["window"] == json!({"bytes": 30_000})
    );
    assert_eq!(report["usedBytes"], parts.iter().map(|part| part["bytes"].as_u64().unwrap()).sum::<u64>());
    assert!(report["usedBytes"].as_u64().unwrap().abs_diff(ran.requests[1].size as u64) < 1000);
    holds(
        &world.text(&["sessions", "context", &ran.session()]).exits(0).out,
        &["Read results", "system prompt"],
    );
}

#[test]
fn a_window_that_an_error_states_never_widens_the_configured_one() {
    let step = |step| match step {
        5 => Answer::error(400, "This model's maximum context length is 100000 tokens."),
        step => wordy(step),
    };
    let mut world = World::new();
    world.fields = json!({"contextBytes": 16_000});
    let ran = world.run(worker(30, step, Answer::text("summary")), ALL).exits(0);
    let largest = |requests: &[Request]| requests.iter().map(|request| request.size).max();
    assert!(largest(&ran.requests) < Some(17_000), "{:?}", largest(&ran.requests));
}

#[test]
fn room_is_kept_for_the_longest_reply() {
    let mut world = World::new();
    world.fields = json!({"contextTokens": 16_000, "maxOutputTokens": 7000});
    let ran = world.run(worker(40, wordy, Answer::text("summary")), ALL).exits(0);
    assert!(ran.requests.iter().all(|request| request.size < 40_000));
    world.fields["maxOutputTokens"] = json!(64_000);
    world.play(Vec::new(), &[]).exits(0);
}

#[test]
fn one_models_count_of_tokens_is_not_held_against_another() {
    let mut world = World::new();
    world.play(vec![Answer::text("done").with_usage(50_000, 1)], &[]).exits(0);
    world.fields = json!({"model": "another", "contextTokens": 3000});
    world.play(Vec::new(), &["--continue"]).exits(0);
}

#[test]
fn a_tight_window_does_not_get_a_summary_request_at_every_step() {
    let mut world = World::new();
    world.fields = json!({"contextBytes": 11_000});
    let ran = world.run(worker(24, wordy, Answer::text("the-summary")), ALL).exits(0);
    assert!((1..=6).contains(&summaries(&ran.requests)), "{}", summaries(&ran.requests));
    holds(&ran.requests.last().unwrap().raw, &["the-summary", "step-24."]);
}

#[test]
fn a_summary_request_that_cannot_fit_is_not_sent() {
    let mut world = World::new();
    world.run(worker(30, wordy, Answer::text("unused")), ALL).exits(0);
    world.fields = small_window().fields;
    let ran = world.play(Vec::new(), &[ALL, &["--continue"]].concat()).exits(0);
    assert!(ran.requests.len() == 1 && ran.requests[0].size < 30_000);
    holds(&ran.requests[0].raw, &["You said: step-1."]);
}

#[test]
fn no_request_follows_a_summary_that_used_up_the_budget() {
    let model = worker(40, wordy, Answer::text("summary").with_usage(1_000_000, 1));
    let ran = small_window().run(model, &[ALL, &["--max-tokens", "1000000"]].concat()).exits(3);
    assert!(!ran.requests.last().unwrap().may_call() && ran.error()["code"] == "token_limit_exceeded");
}

#[test]
fn a_summary_tells_the_open_request_from_the_answered_ones() {
    let world = small_window();
    let _model = world.serve(ScriptedModel::play(vec![Answer::text("A or B")]));
    world.ok(&["run", "Name the options."]);
    let ran = world.run(worker(30, wordy, Answer::text(" ")), &[ALL, &["--continue"]].concat()).exits(0);
    let said = ran.requests.last().unwrap().user_texts.concat();
    holds(&said, &["asked: Name the options.\nYou said: A or B", "This turn's is \"Do the job.\""]);
    assert_eq!(said.matches("asked: Name").count(), 1);
}

#[test]
fn pasted_logs_never_end_a_conversation_and_what_was_typed_stays() {
    for summary in ["the-summary", " "] {
        let mut world = World::new();
        world.fields = json!({"contextBytes": 50_000});
        let model = world.serve(worker(0, wordy, Answer::text(summary)));
        world.ok(&["run", "The first request."]);
        for number in 0..24 {
            let log = format!("log-{number} {} end-{number}", "line ".repeat(1500));
            world.ok(&["run", "--continue", if number == 1 { "Never use tabs." } else { &log }]);
        }
        let requests = model.requests();
        assert!(
            requests.iter().all(|request| request.size < 50_000) && (1..9).contains(&summaries(&requests))
        );
        let asked = requests.iter().find(|request| !request.may_call()).unwrap();
        holds(&asked.raw, &["log-0 ", "end-0", "requests of earlier turns are replaced too"]);
        let said = &requests.last().unwrap().user_texts;
        assert!(
            ["The first request.", "Never use tabs."].iter().all(|typed| said.iter().any(|it| it == typed))
        );
        holds(&said.concat(), &[summary, "summary>"]);
        assert!(said.last().unwrap().starts_with("log-23 ") && said.last().unwrap().len() > 7500);
    }
}
