//! What may follow what, and what each refusal says.

use serde_json::json;
use tenon_testkit::{Answer, ScriptedModel};

use super::{REPORT, TASK, Team, input, text, worker};
use crate::world::{holds, lacks};

#[test]
fn items_reach_a_branch_and_the_checkout_is_left_alone() {
    let team = Team::new();
    let _model = team.serve(ScriptedModel::start(worker));
    team.write("draft", "the user's\n");
    let task = team.begin(&["--check", "test -f README.md"]);
    assert!(task["projects"][0]["leftDirty"] == true && task["unverified"] == false);
    let items = ["echo 1 > one", "echo 2 > two"].map(|command| team.item(command, &[]));
    for run in items.each_ref().map(|item| team.dispatch(item)) {
        assert_eq!(team.wait(&run)["output"], REPORT);
        holds(&team.task(&["run", "log", &run])["text"], &["Bash echo", "not parsed"]);
    }
    assert_eq!(team.task(&["work", "show", &items[0]])["status"], "open");
    holds(&team.show()["next"], &["work accept task-1/work-1"]);
    team.refused(&["complete", TASK], "items_open");
    team.refused(&["deliver", TASK], "task_active");
    items.iter().for_each(|item| assert_eq!(team.task(&["work", "accept", item])["status"], "accepted"));

    holds(&team.task(&["diff", TASK])["text"], &["+++ b/one", "+2"]);
    assert_eq!(team.delivered(), ["README.md", "one", "two"]);
    assert_eq!(
        (team.git("status --porcelain -b"), team.git("ls-files")),
        ("## main\n?? draft\n".into(), "README.md\n".into())
    );
    crate::world::wait_until("the workspaces are gone", || !team.state.join("work/task-1").exists());

    team.write("README.md", "edited\n");
    team.refused(&["deliver", TASK, "--merge"], "checkout_dirty");
    team.git("checkout README.md");
    team.task(&["deliver", TASK, "--merge"]);
    assert_eq!(team.read("two"), "2\n");
}

#[test]
fn an_illegal_step_has_its_own_code_and_changes_nothing() {
    let (team, _model) = Team::manual(&[]);
    let (first, retired) = (team.worked("touch one"), team.item("true", &[]));
    let second = team.item("cp one two", &["--after", &first]);
    team.task(&["work", "retire", &retired]);
    let before = team.log();
    for (arguments, code) in [
        (&["work", "dispatch", &second][..], "dependency_open"),
        (&["work", "edit", &first, "--after", &second], "dependency_cycle"),
        (&["work", "edit", &first, "--title", "x", "--expected-revision", "7"], "stale_revision"),
        (&["work", "edit", &first, "--after", "task-2/work-1"], "out_of_scope"),
        (&["work", "edit", &first, "--objective", " "], "invalid_input"),
        (&["work", "dispatch", &retired], "item_retired"),
        (&["work", "dispatch", &first, "--role", "poet"], "unknown_role"),
        (&["work", "dispatch", "task-1/work-9"], "not_found"),
        (&["work", "accept", &second], "no_candidate"),
        (&["work", "accept", &second, "--candidate", "task-1/candidate-1"], "wrong_candidate"),
        (&["work", "withdraw", &first], "item_not_accepted"),
        (&["run", "retry", "task-1/run-1"], "run_not_failed"),
        (&["run", "cancel", "task-1/run-1"], "run_ended"),
        (&["message", "send", TASK, "x", "--to", &first, "--steer"], "no_live_turn"),
        (&["activate", TASK], "task_active"),
        (&["archive", TASK], "task_active"),
        (&["show", "task-7"], "not_found"),
    ] {
        team.refused(arguments, code);
    }
    team.tenon(&["task", "message", "send", TASK, "x", "--to", "tenon"]).exits(2);
    assert_eq!(team.log(), before);

    team.task(&["work", "accept", &first]);
    team.refused(&["work", "retire", &first], "item_accepted");
    team.task(&["cancel", TASK]);
    team.refused(&["work", "dispatch", &second], "task_cancelled");
    team.task(&["reopen", TASK]);
    team.wait(&team.dispatch(&second));
    team.task(&["work", "accept", &second]);
    assert_eq!(team.delivered(), ["README.md", "one", "two"]);
    assert_eq!(team.task(&["archive", TASK])["unverified"], true);
    team.refused(&["reopen", TASK], "task_archived");
    assert_eq!(team.task(&["list"])["items"], json!([]));
    assert_eq!(team.task(&["list", "--status", "archived"])["items"][0]["id"], TASK);
}

#[test]
fn of_two_dispatches_at_once_one_wins() {
    let team = Team::new();
    let _model = team.serve(ScriptedModel::start(|_| Answer::silence()));
    team.begin(&[]);
    let item = team.item("true", &[]);
    let racing: Vec<_> = (0..6).map(|_| team.start(&["task", "work", "dispatch", &item, "--json"])).collect();
    let ran: Vec<_> = racing.into_iter().map(|running| running.finish()).collect();
    assert_eq!(ran.iter().filter(|ran| ran.code == Some(0)).count(), 1);
    assert!(ran.iter().filter(|ran| ran.code != Some(0)).all(|ran| ran.error()["code"] == "run_active"));
    team.refused(&["run", "wait", "task-1/run-1", "--timeout", "0"], "timeout");
    assert_eq!(team.task(&["run", "list", TASK])["items"].as_array().unwrap().len(), 1);
}

#[test]
fn a_request_id_makes_a_change_once_even_across_controllers() {
    let (team, _model) = Team::manual(&[]);
    let create = |title| {
        [
            "task",
            "work",
            "create",
            TASK,
            "--title",
            title,
            "--objective",
            "o",
            "--request-id",
            "mine",
            "--json",
        ]
    };
    let racing: Vec<_> = (0..4).map(|_| team.start(&create("a"))).collect();
    let answers: Vec<_> = racing.into_iter().map(|running| running.finish().exits(0).out).collect();
    team.kill_controller();
    assert!(answers.iter().all(|answer| *answer == team.text(&create("a")).exits(0).out));
    assert_eq!(team.text(&create("b")).exits(1).error()["code"], "request_id_conflict");
    assert_eq!(team.show()["items"].as_array().unwrap().len(), 1);
}

#[test]
fn an_assignment_is_frozen_and_holds_only_what_it_cites() {
    let (team, model) = Team::manual(&["--check", "true the-check"]);
    team.ok(&["project", "knowledge", "add", "my-project", "accepted-fact"]);
    team.ok(&["project", "knowledge", "propose", "my-project", "proposed-fact"]);
    let cited = text(&team.task(&["decision", "add", TASK, "cited-choice"])["contextRef"]);
    team.task(&["decision", "add", TASK, "other-choice"]);
    let (other, item) = (
        team.item("other-objective", &[]),
        team.item("true; : see task-1/work-1", &["--accept", "the-criterion"]),
    );
    let stale = text(&team.task(&["work", "show", &other])["contextRef"]);
    team.task(&["work", "edit", &other, "--objective", "other-objective, edited"]);
    for (reference, code) in [
        (&*stale, "stale_reference"),
        ("decision/task-1/decision-9@0", "not_found"),
        ("decision/task-2/decision-1@0", "out_of_scope"),
        ("x", "invalid_reference"),
    ] {
        team.refused(&["work", "dispatch", &item, "--context-ref", &cited, "--context-ref", reference], code);
    }
    assert!(model.requests().is_empty());

    let run = text(
        &team.task(&["work", "dispatch", &item, "--context-ref", &cited, "--input", "the-input"])["runs"][0],
    );
    team.task(&["work", "edit", &item, "--objective", "later-objective"]);
    holds(&team.wait(&run)["frozen"]["objective"], &["see task-1/work-1"]);
    let request = model.requests().remove(0);
    holds(
        input(&request),
        &[
            "«true; : see task-1/work-1»",
            "the-criterion",
            "cited-choice",
            "the-input",
            "accepted-fact",
            "the-check",
        ],
    );
    lacks(
        &request.raw,
        &["other-objective", "other-choice", "proposed-fact", "later-objective", "The goal."],
    );
}

#[test]
fn an_item_dispatched_when_ready_starts_from_the_head_that_holds_its_dependency() {
    let (team, _model) = Team::manual(&[]);
    let first = team.worked("echo 1 > one");
    let second = team.item("cp one two", &["--after", &first]);
    assert_eq!(team.task(&["work", "dispatch", &second, "--when-ready"])["runs"], json!([]));
    team.task(&["work", "accept", &first]);
    team.wait("task-1/run-2");
    team.task(&["work", "accept", &second]);
    assert_eq!(team.delivered(), ["README.md", "one", "two"]);
}

#[test]
fn a_final_message_that_is_no_report_fails_the_run_and_keeps_the_work() {
    for words in [String::new(), "a\0b".into(), "x".repeat((1 << 20) + 1)] {
        let team = Team::new();
        let _model = team.serve(ScriptedModel::start(move |request| {
            if request.tool_results.is_empty() { worker(request) } else { Answer::text(&words) }
        }));
        team.begin(&[]);
        let run = team.wait(&team.dispatch(&team.item("touch made", &[])));
        assert!(
            run["failure"]["code"] == "invalid_output"
                && run["output"].is_null()
                && run["candidate"].is_null(),
            "{run}"
        );
        holds(&team.own_git(&["ls-tree", "task-1/work-1"]), &["made"]);
    }
}

#[test]
fn workers_beyond_the_limit_queue() {
    let mut team = Team::new();
    team.fields = json!({"maxParallel": 2});
    let model = team.serve(ScriptedModel::start(|_| Answer::silence()));
    team.begin(&[]);
    let runs = [(); 3].map(|()| team.dispatch(&team.item("true", &[])));
    model.wait_for(2);
    assert_eq!(team.task(&["run", "show", &runs[2]])["status"], "queued");
    assert_eq!(team.task(&["run", "cancel", &runs[0]])["failure"]["code"], "cancelled");
    model.wait_for(3);
}

#[test]
fn projects_and_listings() {
    let (team, _model) = Team::manual(&["--tag", "Red", "--check", "true"]);
    team.task(&["create", "--project", "my-project", "--title", "Second", "--check", "false"]);
    assert_eq!(team.ok(&["project", "show", "my-project"])["checks"], json!(["true"]));
    assert_eq!(team.task(&["show", "task-2"])["recipes"]["my-project"]["checks"], json!(["false"]));
    assert_eq!(team.ok(&["project", "update", "my-project", "--check", ""])["checks"], json!([]));

    let page = team.task(&["list", "--limit", "1"]);
    let rest = team.task(&["list", "--cursor", &text(&page["nextCursor"])]);
    assert!(
        page["items"][0]["id"] == "task-2"
            && rest["items"][0]["unverified"] == true
            && rest["nextCursor"].is_null()
    );
    assert_eq!(team.task(&["list", "--tag", "red"])["items"], rest["items"]);
    team.refused(&["list", "--tag", "red", "--cursor", &text(&page["nextCursor"])], "invalid_cursor");

    let remove = ["project", "remove", "my-project", "--yes"];
    assert_eq!(team.tenon(&remove).exits(1).error()["code"], "project_in_use");
    [TASK, "task-2"].iter().for_each(|task| drop(team.task(&["cancel", task])));
    team.ok(&remove);
    team.refused(&["reopen", TASK], "project_removed");

    team.commit(&[
        ("package.json", r#"{"scripts": {"test": "node t.js"}}"#),
        ("package-lock.json", "{}"),
        ("Cargo.toml", ""),
    ]);
    assert_eq!(
        team.ok(&["project", "suggest"])["proposed"],
        json!({"checks": ["cargo test", "npm test"], "setup": "cargo fetch && npm ci", "copy": []})
    );
}

#[test]
fn an_artifact_is_read_whole_and_a_larger_file_is_not_pinned() {
    let (team, _model) = Team::manual(&[]);
    let (file, largest) = (team.workspace("main").join("notes"), "x".repeat(256 * 1024));
    team.write(&file, &largest);
    let id = text(&team.task(&["artifact", "save", TASK, "notes"])["id"]);
    assert!(team.task(&["artifact", "read", &id])["text"] == largest);
    team.write(&file, largest + "x");
    holds(&team.refused(&["artifact", "save", TASK, "notes"], "invalid_input"), &["262144 bytes"]);
}
