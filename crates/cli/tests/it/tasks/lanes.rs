//! Lanes and their synthesis, for work and for reviews.

use serde_json::{Value, json};
use tenon_testkit::{Answer, Request, ScriptedModel};

use super::{REPORT, Role, TASK, Team, has_called, input, requests_of, role, text, worker};
use crate::world::{bash, call, holds, lacks, wait_until};

const ITEM: &str = "task-1/work-1";
/// Each lane writes its own name, and stops at a gate if the second.
const GATED: &str =
    r#"n=$(basename "${PWD%/*}"); echo $n >> answer; case $n in *-2) mkfifo gate; cat gate; rm gate;; esac"#;

fn run(number: u32) -> String {
    format!("{TASK}/run-{number}")
}

/// As a synthesis, it takes the first source's change in the way that it is told to.
fn member(request: &Request) -> Answer {
    match input(request).split_once("to take it: `").filter(|_| !has_called(request)) {
        Some((_, rest)) => bash(rest.split('`').next().unwrap()),
        None => worker(request),
    }
}

/// Three roles on three models, of which `b` breaks the check and `c` is refused by its provider.
fn three(flags: &[&str]) -> (Team, ScriptedModel) {
    let mut team = Team::new();
    team.fields = json!({"roles": {"a": {"model": "m-a"}, "b": {"model": "m-b"}, "c": {"model": "m-c"}}});
    let model = team.serve(ScriptedModel::start(|request| {
        match (
            ["m-a", "m-b", "m-c"].iter().position(|name| request.body["model"] == *name),
            has_called(request),
        ) {
            (Some(0), false) => bash("printf 'one\\ntwo\\n' > answer"),
            (Some(0), true) => Answer::text("The report of a."),
            (Some(1), false) => bash("echo x > broken; : > README.md"),
            (Some(2), false) => bash("echo half-done > answer"),
            (Some(2), true) => Answer::error(400, "no more"),
            _ => member(request),
        }
    }));
    team.begin(&[&["--check", "test ! -e broken || { echo it-is-broken; false; }"], flags].concat());
    team.item("true", &[]);
    let lanes = ["work", "dispatch", ITEM, "--lane-role", "a", "--lane-role", "b", "--lane-role", "c"];
    assert_eq!(team.task(&lanes)["runs"], json!([run(1), run(2), run(3)]));
    (1..=3).for_each(|number| drop(team.wait(&run(number))));
    (team, model)
}

/// The first lane has ended, and the second is in a command.
fn gated() -> (Team, ScriptedModel) {
    let team = Team::new();
    let model = team.serve(ScriptedModel::start(member));
    team.begin(&["--check", "true"]);
    team.task(&["work", "dispatch", &team.item(GATED, &[]), "--lanes", "2"]);
    team.wait(&run(1));
    wait_until("the second waits", || team.workspace("work-1-lane-2").join("gate").exists());
    (team, model)
}

fn lanes(team: &Team) -> Vec<Value> {
    team.task(&["work", "lanes", ITEM])["lanes"].as_array().unwrap().clone()
}

fn synthesize(team: &Team, sources: &[u32]) -> Value {
    let sources: Vec<_> = sources.iter().map(|&number| format!("--source-run={}", run(number))).collect();
    let arguments = ["work", "synthesize", ITEM].into_iter().chain(sources.iter().map(String::as_str));
    team.wait(&text(&team.task(&arguments.collect::<Vec<_>>())["runs"][0]))
}

#[test]
fn each_lane_keeps_its_own_result_and_only_the_synthesis_gives_a_candidate() {
    let (team, model) = three(&["--max-attempts", "1"]);
    let lanes = lanes(&team);
    let facts = |it: &Value| {
        let made = &it["made"];
        json!([it["model"], it["status"], made["files"], made["added"], made["removed"], it["passed"]])
    };
    assert_eq!(
        lanes.iter().map(facts).collect::<Value>(),
        json!([
            ["m-a", "completed", 1, 2, 0, true],
            ["m-b", "completed", 2, 1, 1, false],
            ["m-c", "failed", 1, 1, 0, true]
        ])
    );
    assert!(lanes[0]["report"] == "The report of a." && lanes[0]["spend"]["tokens"].as_u64() > Some(0));
    holds(&lanes[1]["checks"][0]["log"], &["it-is-broken"]);
    let table = team.text(&["task", "work", "lanes", ITEM]).exits(0).out;
    holds(&table, &["lane-2  run-2  m-b", "2 files +1 -1  fail", "  The report of a.", "no more"]);
    let shown = team.text(&["task", "run", "show", &run(2)]).exits(0).out;
    holds(&shown, &["failed  test ! -e broken", "\n  it-is-broken"]);
    let diff = &team.task(&["diff", TASK, "--run", &run(3)])["text"];
    holds(diff, &["+half-done"]);
    lacks(diff, &["+one", "broken"]);

    // Nothing follows from them by itself.
    team.refused(&["work", "accept", ITEM], "no_candidate");
    assert_eq!(team.show()["items"][0]["stage"], "awaits a synthesis");
    holds(&team.show()["next"], &["synthesize task-1/work-1 --source-run task-1/run-1"]);

    assert_eq!(synthesize(&team, &[1, 3, 2])["candidate"], "task-1/candidate-1");
    let requests = model.requests();
    let brief = input(requests.last().unwrap());
    holds(brief, &["«true»", "The report of a.", "+two", "It failed", "+half-done", "it-is-broken"]);
    holds(brief, &["Source 1: task-1/run-1", "Source 2: task-1/run-3", "Source 3: task-1/run-2"]);
    team.task(&["work", "accept", ITEM]);
    wait_until("the lanes are cleaned up", || !team.workspace("work-1-lane-3").exists());
    assert_eq!(team.delivered(), ["README.md", "answer"]);
    assert_eq!(team.git("show tenon/task-1:answer"), "one\ntwo\n");
    holds(&team.task(&["diff", TASK, "--run", &run(2)])["text"], &["broken"]);
}

#[test]
fn a_retry_runs_one_lane_again_and_is_an_attempt() {
    let (team, model) = three(&["--max-attempts", "2"]);
    let before = model.requests().len();
    team.refused(&["run", "retry", &run(1)], "run_not_failed");
    team.task(&["run", "retry", &run(3)]);
    team.wait(&run(4));
    let again = model.requests().split_off(before);
    assert!(again.len() == 2 && again.iter().all(|request| request.body["model"] == "m-c"));
    holds(input(&again[0]), &["an earlier Run"]);
    let lanes = lanes(&team);
    assert_eq!(
        (lanes.len(), &lanes[2]["id"], &lanes[2]["earlierRuns"]),
        (3, &json!(run(4)), &json!([run(3)]))
    );
    team.refused(&["run", "retry", &run(3)], "run_retried");
    team.refused(&["run", "retry", &run(4)], "attempt_limit");

    // The first synthesis is part of the lanes' attempt. A second starts from their base again.
    team.task(&["resume", TASK]);
    synthesize(&team, &[2]);
    team.refused(&["work", "synthesize", ITEM, "--source-run", &run(1)], "attempt_limit");
    team.task(&["update", TASK, "--max-attempts", "3"]);
    synthesize(&team, &[1]);
    holds(&team.log(), &["The earlier work on task-1/work-1 is kept as refs/rescue/"]);
    team.task(&["work", "accept", ITEM]);
    assert_eq!(team.delivered(), ["README.md", "answer"]);
}

#[test]
fn wrong_lanes_and_sources_are_refused() {
    let (team, _model) = gated();
    let other = team.item("true", &[]);
    for flags in
        ["--lanes 1", "--lanes 9", "--lane-role worker", "--lanes 3 --lane-role worker --lane-role worker"]
    {
        let flags: Vec<_> = flags.split(' ').collect();
        team.refused(&[&["work", "dispatch", &other], &flags[..]].concat(), "invalid_input");
    }
    team.refused(&["work", "dispatch", &other, "--lane-role", "worker", "--lane-role", "x"], "unknown_role");
    team.refused(&["work", "dispatch", ITEM], "run_active");
    team.refused(&["diff", TASK, "--run", &run(2)], "no_result");
    for number in [3, 5] {
        team.task(&["work", "dispatch", &other, "--lanes", "2"]);
        [number, number + 1].into_iter().for_each(|number| drop(team.wait(&run(number))));
    }
    let refused = |item: &str, sources: [u32; 2], code| {
        team.refused(&["work", "synthesize", item, "--source-run", &run(sources[0]), &run(sources[1])], code)
    };
    refused(ITEM, [1, 2], "run_active");
    holds(&refused(ITEM, [1, 1], "invalid_source"), &["twice"]);
    holds(&refused(ITEM, [1, 3], "invalid_source"), &["not a lane of"]);
    holds(&refused(&other, [3, 5], "invalid_source"), &["not started together"]);
    refused(ITEM, [1, 9], "not_found");
}

#[test]
fn a_synthesis_need_not_wait_and_its_acceptance_ends_the_other_lanes_with_their_work_kept() {
    let (team, _model) = gated();
    assert_eq!(team.show()["items"][0]["stage"], "lanes: 1 of 2 ended");
    synthesize(&team, &[1]);
    assert_eq!(lanes(&team)[1]["status"], "running");
    team.write(team.workspace("work-1-lane-1").join("by-hand"), "unsaved");
    team.task(&["work", "accept", ITEM]);
    let second = team.wait(&run(2));
    assert_eq!((&second["failure"]["code"], &second["made"]["checks"]), (&json!("cancelled"), &Value::Null));
    holds(&team.task(&["diff", TASK, "--run", &run(2)])["text"], &["+work-1-lane-2"]);
    wait_until("it is rescued", || {
        team.log().contains("the workspace work-1-lane-1 is kept as refs/rescue/")
    });
    team.delivered();
    assert_eq!(team.git("show tenon/task-1:answer"), "work-1-lane-1\n");
}

#[test]
fn a_message_reaches_only_the_lane_that_it_names() {
    let (team, model) = gated();
    let send = |to: &str, rest: &[&str]| {
        ["message", "send", TASK, "--to", to].iter().chain(rest).map(|it| it.to_string()).collect::<Vec<_>>()
    };
    let refused =
        |words: Vec<String>, code| team.refused(&words.iter().map(String::as_str).collect::<Vec<_>>(), code);
    holds(&refused(send(ITEM, &["words"]), "lanes_active"), &["task-1/work-1/lane-2"]);
    refused(send("task-1/work-1/lane-1", &["words"]), "run_ended");
    refused(send("task-1/work-1/lane-3", &["words"]), "not_found");
    team.task(&["message", "send", TASK, "--to", "task-1/work-1/lane-2", "now-words", "--steer"]);
    team.task(&["message", "send", TASK, "--to", "task-1/work-1/lane-2", "«touch later»"]);
    std::fs::write(team.workspace("work-1-lane-2").join("gate"), "").unwrap();
    assert_eq!(team.wait(&run(2))["made"]["files"], 2);
    assert_eq!(model.requests().last().unwrap().raw.matches("now-words").count(), 1);
    assert_eq!(lanes(&team)[0]["made"]["files"], 1);
    let session = |lane| team.task(&["role", "session", "inspect", TASK, lane])["id"].clone();
    assert_ne!(session("task-1/work-1/lane-1"), session("task-1/work-1/lane-2"));
}

#[test]
fn a_crash_in_a_lane_or_in_its_checks_runs_nothing_twice() {
    let (team, model) = gated();
    let checks = "test ! -e answer || { touch checking; sleep 600; }";
    team.task(&["update", TASK, "--check", checks]);
    team.kill_controller();
    team.show();
    wait_until("its checks run", || team.workspace("integration").join("checking").exists());
    assert_eq!(team.show()["runs"][0]["detail"], "running the checks");
    team.task(&["update", TASK, "--check", "true"]);
    team.kill_controller();
    assert_eq!(team.wait(&run(2))["output"], REPORT);
    assert!(model.requests().len() == 4 && lanes(&team).iter().all(|lane| lane["passed"] == true));
    assert_eq!(team.own_git(&["show", "task-1/work-1-lane-2:answer"]), "work-1-lane-2\n");
}

#[test]
fn a_leader_is_woken_with_each_lane_and_carries_work_and_review_through_their_syntheses() {
    let team = Team::new();
    let mut done = Vec::new();
    let model = team.serve(ScriptedModel::start(move |request| {
        let sources = |first| json!([run(first), run(first + 1)]);
        let steps = [
            ("Carry it out", "work_create", json!({"title": "T", "objective": "«echo x > answer»"})),
            ("Carry it out", "work_dispatch", json!({"id": ITEM, "lanes": 2})),
            (
                "All its group's lanes have ended. Only",
                "work_synthesize",
                json!({"id": ITEM, "source_run": sources(1)}),
            ),
            ("Its Candidate is", "work_accept", json!({"id": ITEM})),
            ("Its Candidate is", "review_request", json!({"lanes": 2})),
            ("have ended. A lane's verdict", "review_request", json!({"source_run": sources(4)})),
            ("run-6 of task-1/review-3 has ended", "task_complete", json!({})),
        ];
        match (role(request), steps.get(done.len())) {
            (Role::Leader, Some((cue, name, arguments))) if input(request).contains(cue) => {
                done.push(*name);
                call(name, arguments.clone())
            }
            (Role::Leader, _) => Answer::text("Waiting."),
            _ => member(request),
        }
    }));
    team.task(&["start", "The goal.", "--check", "true"]);
    assert_eq!(team.branch_files(), ["README.md", "answer"]);
    let told = requests_of(&model, Role::Leader).pop().unwrap().user_texts.concat();
    assert_eq!(told.matches("It changed 1 file, +1 -0; the checks pass").count(), 2);
}

#[test]
fn only_the_synthesis_of_review_lanes_gives_a_verdict() {
    let mut team = Team::new();
    team.fields = json!({"roles": {"strict": {"model": "m-strict"}}});
    let model = team.serve(ScriptedModel::start(|request| {
        match (request.body["model"] == "m-strict", has_called(request)) {
            (true, false) => call("review_verdict", json!({"verdict": "request-changes"})),
            (true, true) => Answer::text("A strict finding."),
            _ => worker(request),
        }
    }));
    team.begin(&["--review", "final"]);
    team.task(&["work", "accept", &team.worked("touch a")]);
    let review = team.task(&["review", "request", TASK, "--lane-role", "reviewer", "--lane-role", "strict"]);
    assert_eq!(review["runs"], json!([run(2), run(3)]));
    [2, 3].into_iter().for_each(|number| drop(team.wait(&run(number))));
    let lanes = &team.task(&["review", "lanes", "task-1/review-2"])["lanes"];
    assert_eq!([&lanes[0]["verdict"], &lanes[1]["verdict"]], ["approve", "request-changes"]);
    holds(
        &team.text(&["task", "review", "lanes", "task-1/review-1"]).out,
        &["VERDICT", "  A strict finding."],
    );
    holds(&team.refused(&["complete", TASK], "synthesis_due"), &["--source-run task-1/run-3"]);
    holds(&team.show()["next"], &["review request task-1 --source-run"]);
    team.refused(&["review", "request", TASK, "--source-run", &run(1)], "invalid_source");

    let synthesis = ["review", "request", TASK, "--source-run", &run(3), &run(2)];
    team.wait(&text(&team.task(&[&synthesis[..], &["--role", "strict"]].concat())["run"]));
    holds(
        input(model.requests().last().unwrap()),
        &["Verdict: request-changes", "A strict finding.", "Verdict: approve"],
    );
    team.refused(&["complete", TASK], "changes_requested");
    team.wait(&text(&team.task(&synthesis)["run"]));
    assert_eq!(team.delivered(), ["README.md", "a"]);
}
