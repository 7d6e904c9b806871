//! Merges, checks and reviews.

use serde_json::json;
use tenon_testkit::{Answer, ScriptedModel};

use super::{Role, TASK, Team, has_called, input, requests_of, role, text, worker};
use crate::world::{holds, wait_until};

const NOT_BOTH: &str = "! { test -f one && test -f two; } || { echo both-$((1+1)); exit 1; }";

#[test]
fn only_what_passes_when_merged_is_accepted() {
    let (team, model) = Team::manual(&["--check", NOT_BOTH, "--check", "! test -f red"]);
    let [first, clash, red] =
        ["echo 1 > one", "echo 2 > two", "touch red"].map(|command| team.worked(command));
    team.task(&["work", "accept", &first]);
    let head = team.show()["projects"].clone();
    team.refused(&["work", "accept", &red], "check_failed");
    holds(&team.refused(&["work", "accept", &clash], "check_failed"), &["both-2", "work reject"]);
    assert!(team.show()["projects"] == head && !team.workspace("main").join("two").exists());
    team.task(&["work", "retire", &red]);

    let run =
        text(&team.task(&["work", "reject", &clash, "--reason", "«test -f one && mv two three»"])["runs"][0]);
    team.wait(&run);
    let request = model.requests().pop().unwrap();
    holds(input(&request), &["sent back", "both-2"]);
    assert_eq!(request.tool_results.len(), 2, "it is the same Worker");
    team.task(&["work", "accept", &clash]);
    assert_eq!(team.delivered(), ["README.md", "one", "three"]);
}

#[test]
fn a_conflict_goes_back_to_its_worker_who_must_resolve_it() {
    let (team, model) = Team::manual(&[]);
    let [first, second] = ["echo 1 > one", "echo 2 > one"].map(|command| team.worked(command));
    team.task(&["work", "accept", &first]);
    holds(&team.refused(&["work", "accept", &second], "integration_conflict"), &["in one"]);

    team.task(&["work", "reject", &second, "--reason", "«cat one»"]);
    let run = team.wait("task-1/run-3");
    assert!(run["failure"]["code"] == "conflict_unresolved" && run["output"] == super::REPORT, "{run}");
    let request = model.requests().pop().unwrap();
    holds(
        &(input(&request).to_owned() + request.tool_results.last().unwrap()),
        &["conflict markers in one", "<<<<<<<"],
    );

    team.task(&["work", "dispatch", &second, "--input", "«echo 12 > one»"]);
    team.wait("task-1/run-4");
    team.task(&["work", "accept", &second]);
    team.delivered();
    assert_eq!(team.git("show tenon/task-1:one"), "12\n");
}

#[test]
fn a_stuck_merge_can_be_mended_by_hand_and_is_checked_again() {
    let (team, _model) = Team::manual(&["--check", "! grep -s bad one"]);
    let [first, second] = ["echo 1 > one", "echo 2 > one; touch two"].map(|command| team.worked(command));
    team.task(&["work", "accept", &first]);
    let folder = team.workspace("resolve");
    holds(
        &team.refused(&["work", "accept", &second], "integration_conflict"),
        &[folder.to_str().unwrap(), "task-1/integration-2"],
    );

    team.refused(&["integration", "continue", "task-1/integration-2"], "integration_conflict");
    team.write(folder.join("one"), "bad\n");
    team.refused(&["integration", "continue", "task-1/integration-2"], "check_failed");
    team.refused(&["integration", "continue", "task-1/integration-2"], "integration_not_stuck");
    team.write(folder.join("one"), "12\n");
    assert_eq!(team.task(&["integration", "continue", "task-1/integration-3"])["status"], "committed");
    team.task(&["work", "accept", &second]);
    assert_eq!((team.delivered().len(), team.git("show tenon/task-1:one")), (3, "12\n".into()));
}

#[test]
fn a_file_that_git_cannot_read_does_not_pass_for_one_without_conflict_markers() {
    let mut team = Team::new();
    team.before_git(r#"case "$*" in *"cat-file blob"*) echo 'fatal: unreadable' >&2; exit 128;; esac"#);
    let _model = team.serve(ScriptedModel::start(super::worker));
    team.begin(&[]);
    let [first, second] = ["echo 1 > one", "echo 2 > one"].map(|command| team.worked(command));
    team.task(&["work", "accept", &first]);
    team.refused(&["work", "accept", &second], "integration_conflict");
    team.refused(&["integration", "continue", "task-1/integration-2"], "git_failed");
    assert_eq!(team.own_git(&["show", "task-1/main:one"]), "1\n");
}

#[test]
fn a_withdrawn_item_is_retired_with_its_changes_reverted_or_kept() {
    let (team, _model) = Team::manual(&[]);
    let items = ["touch one", "touch two"].map(|command| team.worked(command));
    for item in &items {
        team.task(&["work", "accept", item]);
        team.task(&["work", "withdraw", item]);
        team.refused(&["work", "retire", item], "changes_integrated");
    }
    team.task(&["work", "retire", &items[0], "--revert"]);
    team.task(&["work", "retire", &items[1], "--keep"]);
    assert_eq!(team.delivered(), ["README.md", "two"]);
}

#[test]
fn a_red_start_is_known_a_pass_is_reused_and_the_main_workspace_is_checked_too() {
    let (team, _model) = Team::manual(&["--check", "echo x >> runs; test -f fixed"]);
    team.wait_for_task("the base is checked", |task| task["basePasses"] == false);
    team.refused(&["complete", TASK], "check_failed");

    team.write(team.workspace("main").join(".gitignore"), "runs\n");
    team.write(team.workspace("main").join("fixed"), "");
    let item = team.item("mine", &[]);
    assert_eq!(team.task(&["work", "submit", &item])["candidates"][0]["source"], "direct");
    team.task(&["work", "accept", &item]);
    let runs = team.read(team.workspace("integration").join("runs"));
    let again = team.worked("true");
    team.task(&["work", "accept", &again]);
    assert_eq!(team.read(team.workspace("integration").join("runs")), runs);
    assert_eq!(team.delivered(), [".gitignore", "README.md", "fixed"]);
}

#[test]
fn a_branch_that_moves_during_the_checks_is_merged_and_checked_again() {
    let (team, _model) =
        Team::manual(&["--check", "! test -f one || test -f late || { mkfifo gate; cat gate; }"]);
    let item = team.worked("touch one");
    let accepting = team.start(&["task", "work", "accept", &item, "--json"]);
    let gate = team.workspace("integration").join("gate");
    wait_until("the check runs", || gate.exists());
    team.refused(&["work", "dispatch", &item], "integration_running");
    team.write(team.workspace("main").join("late"), "");
    std::fs::write(gate, "").unwrap();
    accepting.finish().exits(0);
    assert_eq!(team.log().matches("The checks pass with task-1/work-1").count(), 2);
    assert_eq!(team.delivered(), ["README.md", "late", "one"]);
}

#[test]
fn a_running_merge_can_be_aborted() {
    let (team, _model) = Team::manual(&["--check", "! test -f one || { touch running; sleep 600; }"]);
    let item = team.worked("touch one");
    let accepting = team.start(&["task", "work", "accept", &item, "--json"]);
    wait_until("the check runs", || team.workspace("integration").join("running").exists());
    assert_eq!(team.task(&["integration", "abort", "task-1/integration-1"])["status"], "aborted");
    assert_eq!(accepting.finish().exits(1).error()["code"], "cancelled");
    assert_eq!(team.task(&["work", "show", &item])["status"], "open");
}

/// Its Reviewers give these verdicts in order; `None` is a review without one.
fn reviewed_by(verdicts: Vec<Option<&'static str>>) -> ScriptedModel {
    let mut verdicts = verdicts.into_iter();
    ScriptedModel::start(move |request| match (role(request), has_called(request)) {
        (Role::Reviewer, false) => {
            verdicts.next().unwrap().map_or(Answer::text("Looks fine: APPROVE"), |verdict| {
                Answer::calls([
                    ("Bash", json!({"command": "ls; touch scratch"})),
                    ("review_verdict", json!({"verdict": verdict})),
                ])
            })
        }
        (Role::Reviewer, true) => Answer::text("the-findings"),
        _ => worker(request),
    })
}

#[test]
fn the_final_review_is_tied_to_its_commits_and_needs_a_verdict() {
    let team = Team::new();
    let model = team.serve(reviewed_by(vec![None, Some("approve"), Some("request-changes")]));
    team.commit(&[("tests/old.sh", "assert a\n")]);
    team.begin(&["--review", "final"]);
    team.task(&["work", "accept", &team.worked("touch one; rm tests/old.sh")]);
    for run in ["task-1/run-2", "task-1/run-3"] {
        holds(&team.refused(&["complete", TASK, "--summary", "the-summary"], "review_pending"), &[run]);
        team.wait(run);
    }
    let request = requests_of(&model, Role::Reviewer).pop().unwrap();
    holds(
        input(&request),
        &["The goal.", super::REPORT, "the-summary", "tests/old.sh (deleted)", "-assert a"],
    );
    holds(&request.tool_results[0], &["one"]);

    assert_eq!(team.show()["status"], "completed");
    team.task(&["reopen", TASK]);
    team.write(team.workspace("main").join("two"), "");
    team.refused(&["complete", TASK], "review_pending");
    team.wait("task-1/run-4");
    assert_eq!(team.task(&["review", "show", "task-1/review-3"])["findings"], "the-findings");
    team.refused(&["complete", TASK], "changes_requested");
    assert_eq!(
        team.task(&["complete", TASK, "--override", "it is wrong"])["overrides"],
        json!(["task-1/review-3: it is wrong"])
    );
    team.task(&["deliver", TASK]);
    assert_eq!(team.branch_files(), ["README.md", "one", "two"]);
}

#[test]
fn under_always_each_candidate_is_reviewed_and_findings_return_to_the_author() {
    let team = Team::new();
    let model = team.serve(reviewed_by(vec![Some("request-changes"), Some("approve")]));
    team.begin(&["--review", "always"]);
    let item = team.worked("touch one");
    team.wait("task-1/run-2");
    team.refused(&["work", "accept", &item], "changes_requested");
    team.task(&["work", "reject", &item, "--reason", "«touch two»"]);
    team.wait("task-1/run-3");
    holds(input(&requests_of(&model, Role::Worker).pop().unwrap()), &["the-findings"]);
    team.wait("task-1/run-4");
    team.task(&["work", "accept", &item]);
    assert_eq!(team.delivered(), ["README.md", "one", "two"]);
}

#[test]
fn random_operations_leave_only_checked_merges_and_lose_no_accepted_work() {
    for seed in 0..2 {
        let (team, _model) = Team::manual(&["--check", "! ls bad-*", "--max-attempts", "99"]);
        let mut rng = fastrand::Rng::with_seed(seed);
        let commands =
            ["touch good-1", "touch bad-2", "touch good-3; echo 3 > shared", "touch good-4; echo 4 > shared"];
        let items = commands.map(|command| team.item(command, &[]));
        for _ in 0..45 {
            let (item, run) = (items[rng.usize(..4)].as_str(), format!("task-1/run-{}", rng.u8(1..9)));
            let arguments: &[&str] = match rng.u8(..16) {
                0..4 => &["work", "dispatch", item],
                4 => &["work", "accept", item],
                5..9 => {
                    team.wait_for_task("no Run is active", |task| task["runs"] == json!([]));
                    &["work", "accept", item]
                }
                9 => &["work", "reject", item, "--reason", "again"],
                10 => &["work", "withdraw", item],
                11 => &["run", "cancel", &run],
                12 => &["run", "retry", &run],
                13 => &["complete", TASK],
                14 => {
                    team.kill_controller();
                    &["show", TASK]
                }
                _ => &["run", "wait", &run],
            };
            let ran = team.tenon(&[&["task"], arguments].concat());
            assert!(ran.code == Some(0) || ran.error()["hint"].is_string(), "{arguments:?}: {}", ran.out);
        }
        let commits = team.own_git(&["rev-list", "--first-parent", "task-1/main"]);
        assert!(commits.lines().all(|commit| !team.own_git(&["ls-tree", commit]).contains("bad-")));
        assert!(commits.lines().count() > 1, "nothing was merged:\n{}", team.log());
        let files = team.own_git(&["ls-tree", "task-1/main"]);
        for (item, number) in team.show()["items"].as_array().unwrap().iter().zip(1..) {
            assert!(item["status"] != "accepted" || files.contains(&format!("good-{number}")), "{item}");
        }
        let results = team.task(&["message", "list", TASK])["items"].clone();
        let runs: Vec<_> = results.as_array().unwrap().iter().map(|message| text(&message["run"])).collect();
        assert_eq!(runs.len(), std::collections::BTreeSet::from_iter(&runs).len());
    }
}

#[test]
fn only_the_merge_that_is_laid_out_is_continued_and_an_earlier_mend_is_kept() {
    let (team, _model) = Team::manual(&[]);
    let items = ["echo 1 > one", "echo 2 > one", "echo 3 > one"].map(|command| team.worked(command));
    team.task(&["work", "accept", &items[0]]);
    team.refused(&["work", "accept", &items[1]], "integration_conflict");
    team.write(team.workspace("resolve").join("mend"), "precious\n");
    team.refused(&["integration", "continue", "task-1/integration-2"], "integration_conflict");
    team.refused(&["work", "accept", &items[2]], "integration_conflict");
    team.task(&["integration", "abort", "task-1/integration-3"]);

    team.write(team.workspace("resolve").join("one"), "13\n");
    team.refused(&["integration", "continue", "task-1/integration-2"], "integration_not_stuck");
    let log = team.log();
    let kept = log.lines().find_map(|line| line.strip_prefix("What was mended")?.rsplit(' ').next()).unwrap();
    assert_eq!(team.own_git(&["show", &format!("{kept}:mend")]), "precious\n");
}

#[test]
fn a_mended_revert_retires_its_item() {
    let (team, _model) = Team::manual(&[]);
    let first = team.worked("echo 1 > one");
    team.task(&["work", "accept", &first]);
    team.task(&["work", "accept", &team.worked("echo 2 > one")]);
    team.task(&["work", "withdraw", &first]);
    team.refused(&["work", "retire", &first, "--revert"], "integration_conflict");
    team.write(team.workspace("resolve").join("one"), "2\n");
    team.task(&["integration", "continue", "task-1/integration-3"]);
    assert_eq!(team.task(&["work", "show", &first])["status"], "retired");
}

#[test]
fn what_was_mended_by_hand_is_reviewed_under_the_rule_always() {
    let (team, _model) = Team::manual(&["--review", "always"]);
    let items = ["echo 1 > one", "echo 2 > one"].map(|command| team.worked(command));
    team.wait_for_task("both are reviewed", |task| task["runs"] == json!([]));
    team.task(&["work", "accept", &items[0]]);
    team.refused(&["work", "accept", &items[1]], "integration_conflict");
    team.write(team.workspace("resolve").join("one"), "12\n");
    team.task(&["integration", "continue", "task-1/integration-2"]);
    team.task(&["work", "accept", &items[1]]);
    team.refused(&["complete", TASK], "review_pending");
}

#[test]
fn a_conflict_that_breaks_the_setup_still_reaches_its_worker() {
    let (team, model) = Team::manual(&["--setup", "! grep -s '<<<' package.json"]);
    let items = ["echo 1 > package.json", "echo 2 > package.json"].map(|command| team.worked(command));
    team.task(&["work", "accept", &items[0]]);
    team.refused(&["work", "accept", &items[1]], "integration_conflict");
    team.task(&["work", "reject", &items[1], "--reason", "«echo 12 > package.json»"]);
    assert_eq!(team.wait("task-1/run-3")["status"], "completed");
    holds(input(&model.requests().pop().unwrap()), &["The setup command", "Mend the cause"]);
}

#[test]
fn a_finished_task_shows_the_checks_that_it_passed() {
    let (team, _model) = Team::manual(&["--check", "true"]);
    team.task(&["complete", TASK]);
    team.ok(&["project", "update", "my-project", "--check", "false"]);
    assert_eq!(team.show()["recipes"]["my-project"]["checks"], json!(["true"]));
}

#[test]
fn a_merge_whose_files_are_gone_cannot_be_continued() {
    for is_cancelled in [true, false] {
        let (team, _model) = Team::manual(&[]);
        let items = ["echo 1 > one", "echo 2 > one"].map(|command| team.worked(command));
        team.task(&["work", "accept", &items[0]]);
        team.refused(&["work", "accept", &items[1]], "integration_conflict");
        let go_on = ["integration", "continue", "task-1/integration-2"];
        if is_cancelled {
            team.task(&["cancel", TASK]);
            team.wait_for_task("it is tidied", |task| task["workspaces"] == json!([]));
            team.task(&["reopen", TASK]);
            assert!(team.workspace("main").join("one").exists());
        } else {
            team.write(team.workspace("resolve").join(".git"), "damaged");
            team.refused(&go_on, "workspace_mismatch");
        }
        team.refused(&go_on, "integration_not_stuck");
    }
}

#[test]
fn work_that_was_done_in_the_main_workspace_is_not_reverted_by_guesswork() {
    let (team, _model) = Team::manual(&[]);
    let item = team.item("mine", &[]);
    for name in ["of-the-item", "unrelated"] {
        team.write(team.workspace("main").join(name), "");
    }
    for verb in ["submit", "accept", "withdraw"] {
        team.task(&["work", verb, &item]);
    }
    team.refused(&["work", "retire", &item, "--revert"], "cannot_revert");
    std::fs::remove_file(team.workspace("main").join("of-the-item")).unwrap();
    team.task(&["work", "retire", &item, "--keep"]);
    assert_eq!(team.delivered(), ["README.md", "unrelated"]);
}
