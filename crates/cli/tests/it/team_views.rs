//! What the commands for tasks show to people, and how `task start` and `task follow` end.

mod terminal;

use std::io::{BufRead, BufReader};
use std::ops::Deref;

use rustix::process::Signal;
use serde_json::json;
use tenon_testkit::{Answer, Request, ScriptedModel};

use crate::world::{Running, World, bash, call, holds, lacks};

/// A world with a model, whose Controller ends with it.
struct Team {
    world: World,
    model: ScriptedModel,
}

impl Team {
    fn new(policy: impl FnMut(&Request) -> Answer + Send + 'static) -> Self {
        let world = World::new();
        Self { model: world.serve(ScriptedModel::start(policy)), world }
    }

    /// What a command prints, whose words hold no spaces.
    #[track_caller]
    fn out(&self, words: &str) -> String {
        self.text(&words.split(' ').collect::<Vec<_>>()).exits(0).out
    }
}

impl Deref for Team {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        self.text(&["controller", "stop"]);
    }
}

/// A Leader that makes a file by itself, and completes the task.
fn alone(request: &Request) -> Answer {
    let complete = ("task_complete", json!({"summary": "Made the file.\x1b[2J"}));
    match request.history().last().unwrap()["role"] == "user" {
        true => Answer::calls([("Bash", json!({"command": "echo 1 > made"})), complete]),
        false => Answer::text("Done."),
    }
}

/// The same, once the user has answered its question.
fn asking(request: &Request) -> Answer {
    match request.tool_results.is_empty() {
        true => call("question_ask", json!({"text": "Which separator?", "option": ["comma", "semicolon"]})),
        false => alone(request),
    }
}

const START: [&str; 5] = ["task", "start", "Make a file", "--review", "leader"];

fn start<'a>(flags: &[&'a str]) -> Vec<&'a str> {
    [&START, flags].concat()
}

/// Reads on in its stderr, through the line that holds the words.
fn read_through(running: &mut Running, words: &str) {
    let mut lines = BufReader::new(running.child().stderr.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains(words)), "it ended without {words:?}");
}

#[test]
fn a_piped_start_prints_its_terms_plain_lines_and_the_outcome() {
    let team = Team::new(alone);
    team.write("draft", "the user's\n");
    let ran = team.text(&start(&["--check", "test -f README.md", "--max-tokens", "900000"])).exits(0);
    holds(
        &ran.err,
        &["test -f README.md", "900,000 uncached tokens", "--include-dirty", "Delivered as the branch"],
    );
    holds(
        &ran.out,
        &[
            "task-1 (completed): Make a file",
            "  Made the file.\n",
            "tenon/task-1",
            "of 900,000 tokens",
            "--merge",
        ],
    );
    lacks(&(ran.out + &ran.err), &["\x1b", "\r", "unverified"]);
}

#[test]
fn a_task_without_checks_is_unverified_wherever_it_is_shown() {
    let team = Team::new(alone);
    team.text(&START).exits(0);
    team.out("project update my-project --check true");
    for command in
        ["task show task-1", "task list", "task follow task-1", "task deliver task-1", "task archive task-1"]
    {
        holds(&team.out(command), &[", unverified"]);
    }
    lacks(&team.out("task show task-1"), &["true"]);
}

#[test]
fn proposals_are_used_only_when_confirmed() {
    let team = Team::new(alone);
    team.write("go.mod", "module example\n");
    let draft = ["task", "start", "Goal", "--manual"];
    let ran = team.tenon(&draft).exits(0);
    holds(&ran.err, &["--check 'go test ./...' --check 'go vet ./...' --setup 'go mod download'"]);
    assert_eq!(ran.json()["recipes"]["my-project"], json!({"checks": [], "setup": null, "copy": []}));

    team.write("Makefile", "test:\n\ttrue\n");
    std::fs::remove_file(team.project.join("go.mod")).unwrap();
    assert_eq!(
        team.ok(&[&draft[..], &["--yes"]].concat())["recipes"]["my-project"]["checks"],
        json!(["make test"])
    );
    team.out("project update my-project --check true");
    assert_eq!(
        team.ok(&[&draft[..], &["--yes"]].concat())["recipes"]["my-project"]["checks"],
        json!(["true"])
    );
}

#[test]
fn the_exit_code_says_why_following_ended() {
    let team = Team::new(|request| match request.user_texts.concat().contains("Spend") {
        true => bash("true").with_usage(5000, 1),
        false => Answer::text("I rest."),
    });
    let spent = team.text(&["task", "start", "Spend", "--max-tokens", "1000"]).exits(3);
    holds(&spent.out, &["(paused", "tenon task update task-1 --max-tokens"]);
    assert_eq!(team.tenon(&["task", "start", "Rest"]).exits(1).json()["pause"]["cause"], "stalled");
    team.out("task cancel task-2");
    holds(&team.text(&["task", "follow", "task-2"]).exits(1).out, &["cancelled"]);
    assert_eq!(team.tenon(&["task", "follow", "task-3"]).exits(1).error()["code"], "not_found");

    team.configure(&json!({}));
    assert_eq!(team.tenon(&START).exits(2).error()["code"], "no_model");
}

#[test]
fn an_interrupt_pauses_a_start_but_only_ends_a_follow() {
    let team = Team::new(|_| Answer::silence());
    let started = team.start(&START);
    team.model.wait_for(1);
    holds(&started.signal(Signal::INT).finish().exits(130).out, &["(paused", "tenon task resume task-1"]);

    team.out("task resume task-1");
    let mut following = team.start(&["task", "follow", "task-1"]);
    read_through(&mut following, "Resumed");
    holds(&following.signal(Signal::INT).finish().exits(130).out, &["task-1 goes on"]);
    assert_eq!(team.ok(&["task", "show", "task-1"])["status"], "active");
}

#[test]
fn with_no_terminal_a_question_is_answered_from_elsewhere() {
    let team = Team::new(asking);
    let mut started = team.start(&start(&["--json"]));
    read_through(&mut started, "tenon task question answer task-1/question-1");
    holds(&team.out("task show task-1"), &["Which separator?", "- semicolon"]);
    holds(&team.out("task question answer task-1/question-1 comma"), &["is answered", "Next: "]);
    assert_eq!(started.finish().exits(0).json()["status"], "completed");
    holds(&team.out("task question list task-1"), &["Answer\n  comma"]);
}

#[test]
fn every_view_of_a_manual_task_reads_as_text_and_is_inert() {
    let team = Team::new(|request| match request.tool_results.is_empty() {
        true => bash("echo 1 > one"),
        false => Answer::text("Wrote one.\x1b]0;title\x07\nNext: not Tenon's"),
    });
    team.out("task start Goal --manual --review leader --check true");
    holds(
        &team.out("task work create task-1 --title First\x1b[31m --objective Write"),
        &["task-1/work-1 (not dispatched): First\nNext: "],
    );
    holds(&team.out("task work dispatch task-1/work-1"), &["Dispatched task-1/run-1"]);
    let views: &[(&str, &[&str])] = &[
        (
            "task run wait task-1/run-1",
            &["(completed) for task-1/work-1", "Report\n  Wrote one.\n  Next: not Tenon's"],
        ),
        ("task work accept task-1/work-1", &["(accepted): First", "tenon task complete task-1"]),
        (
            "task show task-1",
            &["Waiting for  its completion", "passed on the base commit", "task-1/work-1  accepted"],
        ),
        ("task work list task-1", &["ITEM", "task-1/work-1  accepted"]),
        (
            "task work show task-1/work-1",
            &["Objective", "task-1/candidate-1", "task-1/integration-1  committed"],
        ),
        ("task run list task-1", &["task-1/run-1  completed  work-1"]),
        ("task integration show task-1/integration-1", &["passed  true"]),
        ("task events task-1 --limit 2", &["Activated", "--cursor 2"]),
        ("task usage task-1", &["task-1/session-1", "of 5,000,000 tokens"]),
        ("task message list task-1", &["The result of task-1/run-1"]),
        ("task role list task-1", &["worker", "on scripted"]),
        ("task role session inspect task-1 task-1/work-1", &["Native id"]),
        ("task decision add task-1 Tabs --reason Habit", &["task-1/decision-1 is saved"]),
        ("task decision list task-1", &["REASON", "Tabs  Habit"]),
        ("task diff task-1", &["+++ b/one\n@@ -0,0 +1 @@\n+1\n"]),
        ("project list", &["my-project", "true"]),
    ];
    for (command, parts) in views {
        let shown = team.out(command);
        holds(&shown, parts);
        lacks(&shown, &["\x1b", "{", " null"]);
    }
}

#[test]
fn removing_a_project_needs_consent() {
    let team = Team::new(alone);
    team.out("project add . --name app");
    assert_eq!(team.tenon(&["project", "remove", "app"]).exits(2).error()["code"], "confirmation_required");
    holds(&team.out("project remove app --dry-run"), &["Nothing was changed"]);
    holds(&team.out("project show app"), &["unverified"]);
    assert_eq!(team.out("project remove app --yes"), "Removed app\n");
}

#[test]
fn the_controllers_status_starts_none_and_one_in_the_foreground_serves_until_stopped() {
    let team = Team::new(alone);
    assert_eq!(team.ok(&["controller", "status"]), json!({"running": false, "pid": null}));
    let mut running = team.start(&["controller", "run"]);
    BufReader::new(running.child().stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    assert_eq!(team.ok(&["controller", "status"]), json!({"running": true, "pid": running.child().id()}));
    assert_eq!(team.tenon(&["controller", "run"]).exits(1).error()["code"], "controller_running");
    team.out("controller stop");
    running.finish().exits(0);
}

#[test]
fn every_operation_has_a_command_that_completions_know() {
    let world = World::new();
    let script = world.text(&["completions", "fish"]).exits(0).out;
    holds(&script, &["-a \"follow\"", "-a \"dispatch\"", "-l detach"]);
    for spec in tenon_ops::specs() {
        let words: Vec<_> = spec.path.split(' ').chain(["--help"]).collect();
        holds(&world.text(&words).exits(0).out, &[&format!("Usage: tenon {}", spec.path), "--state-dir"]);
    }
}
