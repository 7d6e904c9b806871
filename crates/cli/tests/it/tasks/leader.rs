//! The Leader: its wakes, its budgets, and a whole task in one command.

use serde_json::json;
use tenon_testkit::{Answer, ScriptedModel};

use super::{REPORT, Role, TASK, Team, has_called, input, led_by, requests_of, role, worker};
use crate::world::{bash, call, holds, lacks, wait_until};

pub fn delegate(commands: &[&str], keep_working: bool) -> Answer {
    let creates = commands
        .iter()
        .map(|command| ("work_create", json!({"title": "An item", "objective": format!("«{command}»")})));
    let dispatches = (1..=commands.len()).map(|number| {
        ("work_dispatch", json!({"id": format!("task-1/work-{number}"), "keep_working": keep_working}))
    });
    Answer::calls(creates.chain(dispatches))
}

/// Delegates the commands, accepts each result that wakes it, and tries to complete.
fn delegating(
    commands: &'static [&str],
    workers: impl Fn(&tenon_testkit::Request) -> Answer + Send + 'static,
) -> ScriptedModel {
    let mut has_delegated = false;
    ScriptedModel::start(move |request| match role(request) {
        _ if !request.may_call() => Answer::text("A summary that forgets everything."),
        Role::Leader if !std::mem::replace(&mut has_delegated, true) => delegate(commands, false),
        Role::Leader if has_called(request) => Answer::text("Waiting."),
        Role::Leader => {
            let ended = (1..=commands.len())
                .map(|number| format!("task-1/work-{number}"))
                .filter(|id| input(request).contains(&format!("of {id} has ended")));
            Answer::calls(
                ended
                    .map(|id| ("work_accept", json!({"id": id})))
                    .chain([("task_complete", json!({"summary": "All there."}))]),
            )
        }
        _ => workers(request),
    })
}

#[test]
fn one_command_runs_a_leader_workers_and_a_reviewer() {
    let team = Team::new();
    let model = team.serve(delegating(&["echo 1 > one", "echo 2 > two"], worker));
    let task = team.task(&["start", "Make two files.", "--check", "test -f README.md"]);

    assert!(
        task["status"] == "completed"
            && task["summary"] == "All there."
            && task["delivery"]["branch"] == "tenon/task-1",
        "{task}"
    );
    assert_eq!(team.branch_files(), ["README.md", "one", "two"]);
    let last = requests_of(&model, Role::Leader).pop().unwrap();
    assert_eq!(last.user_texts.concat().matches(REPORT).count(), 2, "each report comes once, as it is");
    holds(&team.stored(), &["review_pending", "End your turn"]);
    let sent: usize = model.requests().iter().map(|request| request.size / 4).sum();
    assert_eq!(team.task(&["usage", TASK])["usage"]["inputTokens"], sent);
    assert_eq!(team.git("status --porcelain -b"), "## main\n");
}

#[test]
fn a_small_task_costs_little_more_than_a_run() {
    let team = Team::new();
    let edit = call("Edit", json!({"path": "README.md", "find": "small", "replace": "large"}));
    let alone = team.play(vec![edit.clone()], crate::world::ALL).exits(0).requests;
    team.git("checkout README.md");
    let model = team.serve(led_by(vec![edit, call("task_complete", json!({"summary": "Done."}))]));
    team.task(&["start", "Make it large.", "--check", "grep large README.md", "--review", "leader"]);

    let requests = model.requests();
    assert!(
        requests.len() == alone.len() && requests[0].size < 15_000,
        "{} requests, the first of {} bytes",
        requests.len(),
        requests[0].size
    );
    holds(input(&requests[0]), &["Make it large.", "already fail on the base commit"]);
    assert_eq!(team.git("show tenon/task-1:README.md"), "a large project\n");
}

#[test]
fn a_result_comes_once_and_by_its_head_and_a_message_waits_for_the_next_turn() {
    let team = Team::new();
    let mut leader = [
        delegate(&["true", "true"], true),
        bash("mkfifo gate; cat gate"),
        Answer::text("Waiting."),
        Answer::silence(),
    ]
    .into_iter();
    let model = team.serve(ScriptedModel::start(move |request| match role(request) {
        Role::Leader => leader.next().unwrap(),
        _ => Answer::text(format!("the-head {} the-tail", "x".repeat(50_000))),
    }));
    team.task(&["start", "The goal.", "--detach"]);
    let gate = team.workspace("main").join("gate");
    crate::world::wait_until("the Leader is busy", || gate.exists());
    ["task-1/run-1", "task-1/run-2"].iter().for_each(|run| drop(team.wait(run)));
    assert_eq!(team.task(&["message", "send", TASK, "the-word"])["status"], "queued");
    std::fs::write(gate, "").unwrap();

    let request = model.wait_for(6);
    let told = request.user_texts.concat();
    assert!(
        ["task-1/run-1 of", "task-1/run-2 of"].iter().all(|run| told.matches(run).count() == 1),
        "{told}"
    );
    holds(&told, &["the-head", "run_show"]);
    holds(input(&request), &["the-word"]);
    lacks(&told, &["the-tail"]);
    lacks(input(&request), &["The goal."]);
    lacks(&requests_of(&model, Role::Leader)[2].raw, &["the-word"]);
    assert_eq!(team.task(&["message", "show", "task-1/message-4"])["status"], "delivered");
}

#[test]
fn a_leader_that_stops_is_prompted_once_and_then_the_user_is_told() {
    let team = Team::new();
    let model = team.serve(led_by(vec![
        bash("touch begun"),
        Answer::text("All done!"),
        Answer::text("Really."),
        call("task_complete", json!({})),
    ]));
    let task = team.tenon(&["task", "start", "The goal.", "--review", "leader"]).exits(1).json();
    assert!(task["pause"]["cause"] == "stalled" && model.requests().len() == 3, "{task}");
    holds(input(&model.requests()[2]), &["not completed"]);
    holds(&team.own_git(&["ls-tree", "task-1/main"]), &["begun"]);

    team.task(&["message", "send", TASK, "Complete it."]);
    team.task(&["follow", TASK]);
    assert_eq!(team.branch_files(), ["README.md", "begun"]);
}

#[test]
fn a_question_holds_the_task_until_its_answer_wakes_the_leader() {
    let team = Team::new();
    let ask = Answer::calls([
        ("question_ask", json!({"text": "Which colour?", "option": ["red"]})),
        ("task_complete", json!({"id": TASK})),
    ]);
    let wait = bash("until rm gate; do sleep 0.01; done");
    let model = team.serve(led_by(vec![ask, Answer::text("Asked."), wait, call("task_complete", json!({}))]));
    team.task(&["start", "The goal.", "--detach"]);
    team.wait_for_task("it needs the user", |task| task["needsUser"] == true);
    holds(&team.show(), &["Which colour?", "question answer task-1/question-1"]);
    holds(&model.requests()[1].tool_results[1], &["question_open"]);

    team.task(&["question", "answer", "task-1/question-1", "green"]);
    team.refused(&["question", "answer", "task-1/question-1", "blue"], "question_answered");
    team.write(team.workspace("main").join("gate"), "");
    team.task(&["follow", TASK]);
    holds(input(&model.requests()[2]), &["Which colour?", "green"]);
}

#[test]
fn the_attempt_budget_stops_a_worker_that_always_fails() {
    let team = Team::new();
    let model = team.serve(ScriptedModel::start(|request| {
        match (role(request), has_called(request), request.tool_results.is_empty()) {
            (Role::Leader, _, true) => delegate(&["true"], false),
            (Role::Leader, false, _) => call("work_dispatch", json!({"id": "task-1/work-1"})),
            (Role::Leader, true, _) => Answer::text("Waiting."),
            _ => Answer::error(400, "the-cause"),
        }
    }));
    let task = team.tenon(&["task", "start", "The goal."]).exits(3).json();
    assert!(task["pause"]["cause"] == "attempts" && requests_of(&model, Role::Worker).len() == 3, "{task}");
    assert_eq!(
        requests_of(&model, Role::Leader)
            .pop()
            .unwrap()
            .user_texts
            .concat()
            .matches("It failed (invalid-request)")
            .count(),
        3
    );
    holds(&task["next"], &["--max-attempts"]);
}

#[test]
fn a_leader_that_is_compacted_while_workers_run_still_gets_each_result() {
    let mut team = Team::new();
    team.fields = json!({"contextBytes": 30_000, "outputReserveBytes": 0});
    let wordy = (0..12).map(|step| bash(&format!("true {step} {}", "x".repeat(2500))));
    let mut leader = [delegate(&["mkfifo gate; cat gate; rm gate"; 2], true)]
        .into_iter()
        .chain(wordy)
        .chain([Answer::text("Waiting.")]);
    let model = team.serve(ScriptedModel::start(move |request| match role(request) {
        _ if !request.may_call() => Answer::text("A summary that forgets everything."),
        Role::Leader => leader.next().unwrap_or_else(|| {
            call("question_ask", json!({"text": "more?"})).with_text("x").at_length_limit().hang()
        }),
        _ => worker(request),
    }));
    team.task(&["start", "The goal.", "--detach"]);
    crate::world::wait_until("the Leader has stopped", || team.log().contains("Leader: Waiting."));
    assert!(model.requests().iter().any(|request| !request.may_call()));
    team.task(&["message", "send", TASK, "hold on"]);
    for (name, run) in [("work-1", "task-1/run-1"), ("work-2", "task-1/run-2")] {
        crate::world::wait_until("the Worker waits", || team.workspace(name).join("gate").exists());
        std::fs::write(team.workspace(name).join("gate"), "").unwrap();
        team.wait(run);
    }
    team.task(&["message", "send", TASK, "now", "--interrupt"]);
    crate::world::wait_until("the Leader has both", || {
        requests_of(&model, Role::Leader).pop().is_some_and(|last| {
            last.user_texts.concat().matches(REPORT).count() == 2 && last.raw.contains("The goal.")
        })
    });
}

#[test]
fn the_token_budget_pauses_the_task_outlasts_a_restart_and_can_be_raised() {
    let team = Team::new();
    let steps =
        (0..5).map(|step| bash(&format!("echo {step} >> log"))).chain([call("task_complete", json!({}))]);
    let model = team.serve(led_by(steps.map(|answer| answer.with_usage(900, 100)).collect()));
    let task = team
        .tenon(&["task", "start", "The goal.", "--max-tokens", "2500", "--review", "leader"])
        .exits(3)
        .json();
    assert!(task["pause"]["cause"] == "budget" && model.requests().len() == 3, "{task}");

    team.kill_controller();
    team.refused(&["resume", TASK], "budget_exhausted");
    assert_eq!(team.task(&["update", TASK, "--max-tokens", "7000"])["status"], "active");
    assert_eq!(team.task(&["follow", TASK])["spend"]["tokens"], 6000);
    assert_eq!(
        model.requests()[3].user_texts.concat().matches("The goal.").count(),
        2,
        "its title and its brief, once"
    );
    assert_eq!(
        team.tenon(&["task", "start", "Another.", "--max-cost", "1"]).exits(2).error()["code"],
        "invalid_configuration"
    );
}

#[test]
fn a_leader_that_fails_pauses_the_task_and_goes_on_when_it_is_resumed() {
    let team = Team::new();
    let model = team.serve(led_by(vec![
        bash("echo x >> count"),
        Answer::error(401, "the-cause"),
        call("task_complete", json!({})),
    ]));
    holds(
        &team.tenon(&["task", "start", "The goal.", "--review", "leader"]).exits(1).json()["waitingFor"],
        &["the-cause"],
    );
    team.task(&["resume", TASK]);
    team.task(&["follow", TASK]);
    assert_eq!((team.git("show tenon/task-1:count"), model.requests().len()), ("x\n".into(), 3));
}

#[test]
fn the_leader_cannot_complete_over_a_message_that_it_has_not_read() {
    let (team, complete) = (Team::new(), call("task_complete", json!({})));
    let wait = bash("mkfifo gate; cat gate; rm gate");
    let model = team.serve(led_by(vec![wait, complete.clone(), Answer::text("Reading."), complete]));
    team.task(&["start", "The goal.", "--detach"]);
    let gate = team.workspace("main").join("gate");
    wait_until("the command runs", || gate.exists());
    team.task(&["message", "send", TASK, "also-this"]);
    std::fs::write(gate, "").unwrap();
    team.task(&["follow", TASK]);

    let requests = model.requests();
    holds(&requests[2].tool_results[1], &["message_waiting"]);
    holds(input(&requests[3]), &["also-this"]);
}

#[test]
fn the_leader_cannot_override_a_review_that_it_cancelled() {
    let team = Team::new();
    let mut answers = [
        bash("touch one"),
        Answer::calls([
            ("task_complete", json!({})),
            ("run_cancel", json!({"id": "task-1/run-1"})),
            ("task_complete", json!({"override": "No need."})),
        ]),
    ]
    .into_iter();
    let model = team.serve(ScriptedModel::start(move |request| match role(request) {
        Role::Leader => answers.next().unwrap_or_else(|| Answer::text("Waiting.")),
        _ => bash("sleep 600"),
    }));
    team.task(&["start", "The goal.", "--detach"]);
    wait_until("the Leader has its results", || requests_of(&model, Role::Leader).len() > 2);
    holds(&requests_of(&model, Role::Leader)[2].tool_results[3], &["review_pending", "review-2"]);
}

#[test]
fn only_the_leader_has_its_prompts_cached_for_an_hour() {
    let mut team = Team::new();
    team.api = tenon_testkit::Api::Messages;
    let model = team.serve(led_by(vec![delegate(&[""], false)]));
    team.task(&["start", "Make a file.", "--detach"]);
    wait_until("a Worker has begun", || !requests_of(&model, Role::Worker).is_empty());
    let lifetime = |role| requests_of(&model, role)[0].body["system"][0]["cache_control"]["ttl"].clone();
    assert_eq!([Role::Leader, Role::Worker].map(lifetime), [json!("1h"), json!(null)]);
}
