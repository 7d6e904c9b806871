//! What costs no request: waiting, a review's report, the completion after it, and asking what a result holds.

use serde_json::json;
use tenon_testkit::{Answer, Api, Request, ScriptedModel};

use super::leader::delegate;
use super::{REPORT, Role, TASK, Team, has_called, input, led_by, requests_of, role, worker};
use crate::world::{bash, call, holds, lacks, wait_until};

const GATED: &str = "mkfifo gate; cat gate; rm gate";

fn accept(number: u32) -> (&'static str, serde_json::Value) {
    ("work_accept", json!({"id": format!("task-1/work-{number}")}))
}

fn open_gate(team: &Team, workspace: &str) {
    let gate = team.workspace(workspace).join("gate");
    wait_until("the command waits", || gate.exists());
    std::fs::write(gate, "").unwrap();
}

/// A Leader that gives these answers, and a Reviewer that approves with findings after this command.
fn with_findings(answers: Vec<Answer>, command: &'static str) -> ScriptedModel {
    let mut answers = answers.into_iter();
    ScriptedModel::start(move |request| match role(request) {
        Role::Leader => answers.next().unwrap_or_else(Answer::silence),
        Role::Worker => worker(request),
        Role::Reviewer => Answer::calls([
            ("Bash", json!({"command": command})),
            ("review_verdict", json!({"verdict": "approve", "findings": "the-findings"})),
        ]),
    })
}

fn offers(request: &Request, tool: &str) -> bool {
    request.tool_names.iter().any(|name| name == tool)
}

#[test]
fn a_delegated_and_reviewed_task_takes_five_requests_in_every_api() {
    for api in Api::ALL {
        let mut team = Team::new();
        team.api = api;
        let finish = Answer::calls([accept(1), ("task_complete", json!({"summary": "Done."}))]);
        let mut answers = [delegate(&["echo 1 > one"], false), finish].into_iter();
        let model = team.serve(ScriptedModel::start(move |request| match role(request) {
            Role::Leader => answers.next().unwrap(),
            Role::Worker if request.tool_results.is_empty() => bash("echo 1 > one"),
            Role::Worker => Answer::text(REPORT),
            Role::Reviewer => {
                call("review_verdict", json!({"verdict": "approve", "findings": "the-findings"}))
            }
        }));
        let task = team.task(&["start", "The goal.", "--check", "true"]);
        assert!(
            task["summary"] == "Done." && task["verified"] == true && model.requests().len() == 5,
            "{task}"
        );
        assert_eq!(team.branch_files(), ["README.md", "one"]);
        assert_eq!(team.task(&["review", "show", "task-1/review-1"])["findings"], "the-findings");
        assert_eq!(team.task(&["complete", TASK])["summary"], "Done.");

        let leader = requests_of(&model, Role::Leader);
        holds(input(&leader[1]), &["What task-1/candidate-1 changes", "one (+1 -0, new)"]);
        assert!(
            !offers(&leader[0], "work_accept")
                && !offers(&leader[0], "run_show")
                && offers(&leader[1], "work_accept")
        );
        assert!(!offers(&leader[1], "integration_continue") && !offers(&leader[1], "work_synthesize"));
        assert_eq!(team.task(&["reopen", TASK])["needsUser"], true, "the review's result wakes nobody");
    }
}

#[test]
fn a_failed_call_keeps_the_turn_going_and_an_accept_ends_it_only_if_all_else_is_under_way() {
    let team = Team::new();
    let item =
        |command: &str| ("work_create", json!({"title": "An item", "objective": format!("«{command}»")}));
    let dispatch = |number: u32| ("work_dispatch", json!({"id": format!("task-1/work-{number}")}));
    let model = team.serve(led_by(vec![
        Answer::calls([item("touch one"), item(GATED), dispatch(1), dispatch(3)]),
        Answer::calls([dispatch(2)]),
        Answer::calls([accept(1)]).with_text("One is in."),
        Answer::calls([accept(2)]),
        call("task_complete", json!({})),
    ]));
    team.task(&["start", "The goal.", "--detach", "--review", "leader"]);
    wait_until("the turn has ended", || team.log().contains("Leader: One is in."));
    assert_eq!(requests_of(&model, Role::Leader).len(), 3);
    open_gate(&team, "work-2");
    team.task(&["follow", TASK]);
    let leader = requests_of(&model, Role::Leader);
    assert!(leader.len() == 5 && has_called(&leader[4]), "the last accept leaves the completion to do");
}

#[test]
fn a_result_comes_with_the_next_tool_result_and_not_again_after_a_crash() {
    let team = Team::new();
    let mut answers =
        [delegate(&["touch one"], true), bash(GATED), Answer::silence(), Answer::text("Seen.")].into_iter();
    let model = team.serve(ScriptedModel::start(move |request| match role(request) {
        Role::Leader => answers.next().unwrap_or_else(Answer::silence),
        _ if has_called(request) => Answer::text("the-report"),
        _ => bash(&format!("{GATED}; touch one")),
    }));
    team.task(&["start", "The goal.", "--detach"]);
    wait_until("the Leader is busy", || team.workspace("main").join("gate").exists());
    open_gate(&team, "work-1");
    team.wait("task-1/run-1");
    // It is worded as the wake would be.
    holds(&team.task(&["wake", "show", TASK])["text"], &["the-report"]);
    open_gate(&team, "main");
    wait_until("the Leader goes on", || requests_of(&model, Role::Leader).len() == 3);
    holds(input(&requests_of(&model, Role::Leader)[2]), &["the-report", "one (+0 -0, new)"]);

    team.kill_controller();
    team.show();
    wait_until("the Leader is woken again", || requests_of(&model, Role::Leader).len() == 5);
    assert_eq!(requests_of(&model, Role::Leader)[4].user_texts.concat().matches("<report>").count(), 1);
}

#[test]
fn a_rejection_sends_only_what_is_new() {
    let (team, model) = Team::manual(&[]);
    let item = team.item("touch one", &["--accept", "the-criterion"]);
    team.wait(&team.dispatch(&item));
    team.task(&["work", "reject", &item, "--reason", "the-reason"]);
    team.wait("task-1/run-2");
    let request = model.requests().pop().unwrap();
    holds(input(&request), &["the-reason"]);
    lacks(input(&request), &["touch one", "the-criterion"]);

    team.task(&["work", "edit", &item, "--accept", "another"]);
    team.task(&["work", "reject", &item, "--reason", "again"]);
    team.wait("task-1/run-3");
    holds(input(&model.requests().pop().unwrap()), &["touch one", "another"]);
}

#[test]
fn a_completion_that_waits_outlasts_a_crash() {
    let team = Team::new();
    let answers =
        vec![bash("touch one"), call("task_complete", json!({"summary": "Done."})).with_text("Asked.")];
    let model = team.serve(with_findings(answers, "test -e seen || { touch seen; sleep 600; }"));
    team.task(&["start", "The goal.", "--detach"]);
    wait_until("the review runs", || {
        team.log().contains("Asked.") && team.workspace("review-1").join("seen").exists()
    });
    team.kill_controller();
    assert_eq!(team.task(&["follow", TASK])["summary"], "Done.");
    assert_eq!(requests_of(&model, Role::Leader).len(), 2);
}

#[test]
fn a_message_or_a_changed_file_calls_a_waiting_completion_off() {
    for has_message in [true, false] {
        let team = Team::new();
        let mut answers = vec![bash("touch one"), call("task_complete", json!({})).with_text("Asked.")];
        answers.extend(has_message.then(|| Answer::text("Noted.")));
        let model = team.serve(with_findings(answers, GATED));
        team.task(&["start", "The goal.", "--detach"]);
        wait_until("the turn has ended", || team.log().contains("Asked."));
        if has_message {
            team.task(&["message", "send", TASK, "One more thing."]);
            wait_until("it is read", || team.log().contains("Noted."));
        } else {
            team.write(team.workspace("main").join("unseen"), "");
        }
        open_gate(&team, "review-1");
        let told = || input(&requests_of(&model, Role::Leader).pop().unwrap()).to_owned();
        wait_until("the Leader has the review", || told().contains("the-findings"));
        assert!(has_message || told().contains("changed since the review began"), "{}", told());
        assert_eq!(team.show()["status"], "active");
    }
}

#[test]
fn a_candidate_comes_with_the_conflicts_ahead() {
    let team = Team::new();
    let [second, third] = [2, 3].map(|number| format!("{GATED}; echo {number} > README.md"));
    let model = team.serve(led_by(vec![
        delegate(&["echo 1 > README.md", &second, &third], false),
        Answer::text("One waits."),
        Answer::calls([accept(1)]),
        Answer::text("One is in."),
        Answer::silence(),
    ]));
    team.task(&["start", "The goal.", "--detach"]);
    for (words, workspace) in [("Leader: One waits.", "work-2"), ("Leader: One is in.", "work-3")] {
        wait_until("the turn has ended", || team.log().contains(words));
        open_gate(&team, workspace);
    }
    wait_until("the Leader has the last", || requests_of(&model, Role::Leader).len() == 5);
    let leader = requests_of(&model, Role::Leader);
    lacks(input(&leader[1]), &["conflicts"]);
    holds(input(&leader[2]), &["conflicts with the Candidate of task-1/work-1 in README.md"]);
    holds(input(&leader[4]), &["conflicts with the task's branch in README.md"]);
}
