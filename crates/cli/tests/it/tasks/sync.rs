//! A base that moves, and a delivered branch that people work on.

use serde_json::json;
use tenon_testkit::ScriptedModel;

use super::{Role, TASK, Team, input, led_by, requests_of, worker};
use crate::world::{bash, call, holds, lacks};

const OWN: &str = "main..tenon/task-1";
const PUSH: &str = "update-ref refs/remotes/origin/tenon/task-1 tenon/task-1";

fn served() -> (Team, ScriptedModel) {
    let team = Team::new();
    let model = team.serve(ScriptedModel::start(worker));
    (team, model)
}

fn add_to_branch(team: &Team, file: &str) -> String {
    team.shell(&format!(
        "git switch -q tenon/task-1; touch {file}; git add {file}; git commit -qm {file}; git rev-parse HEAD; git switch -q main"
    ))
}

#[test]
fn the_base_is_taken_in_on_request_and_before_the_end_and_the_line_stays_straight() {
    let (team, _model) = Team::manual(&[]);
    assert_eq!(team.show()["projects"][0]["baseBranch"], "main");
    assert_eq!(team.task(&["sync", TASK])["takenIn"], json!([]));
    team.accepted("touch one");
    let waiting = team.worked("touch two");
    team.write(team.workspace("main").join("mine"), "");
    team.commit(&[("news", "1\n")]);
    holds(&team.text(&["task", "sync", TASK]).exits(0).out, &["Took in", "main at"]);
    lacks(&team.task(&["diff", TASK])["text"], &["news"]);
    team.task(&["work", "accept", &waiting]);
    team.accepted("cp news three");
    team.commit(&[("later", "")]);
    assert_eq!(team.delivered(), ["README.md", "later", "mine", "news", "one", "three", "two"]);
    assert_eq!(team.subjects(OWN), ["An item", "Update mine", "An item", "An item"]);
    assert_eq!(team.git("rev-parse tenon/task-1~4"), team.git("rev-parse main"));
}

#[test]
fn a_dropped_commit_does_not_come_back_not_even_with_work_that_began_on_it() {
    let (team, _model) = served();
    team.commit(&[("dropped", "")]);
    let dropped = team.git("rev-parse HEAD");
    team.begin(&[]);
    let [first, second] = ["touch one", "touch two"].map(|command| team.worked(command));
    team.git("reset -q --hard HEAD^");
    team.task(&["sync", TASK]);
    team.task(&["work", "reject", &second, "--reason", "«ls > seen»"]);
    team.wait("task-1/run-3");
    [first, second].iter().for_each(|item| drop(team.task(&["work", "accept", item])));
    assert_eq!(team.delivered(), ["README.md", "one", "seen", "two"]);
    lacks(&team.git("show tenon/task-1:seen"), &["dropped"]);
    lacks(&team.git("rev-list tenon/task-1"), &[dropped.trim()]);
}

#[test]
fn uncommitted_changes_that_were_included_are_not_taken_for_dropped() {
    let (team, _model) = served();
    team.write("dirty", "");
    team.begin(&["--include-dirty"]);
    team.accepted("touch one");
    team.shell("touch news; git add news; git commit -qm News");
    assert_eq!(team.delivered(), ["README.md", "dirty", "news", "one"]);
    assert_eq!(team.subjects(OWN), ["Include uncommitted changes", "An item"]);
}

#[test]
fn what_is_pushed_is_built_on_and_never_rewritten() {
    for is_pushed_late in [false, true] {
        let (team, _model) = Team::manual(&[]);
        team.accepted("touch one");
        team.delivered();
        let pushed = team.git("rev-parse tenon/task-1");
        team.commit(&[("news", "")]);
        team.task(&["reopen", TASK]);
        if is_pushed_late {
            team.task(&["sync", TASK]);
        }
        team.git(PUSH);
        team.accepted("touch two");
        assert_eq!(team.delivered(), ["README.md", "news", "one", "two"]);
        assert_eq!(team.subjects(OWN), ["An item", "Merge main into tenon/task-1", "An item"]);
        assert_eq!(team.git("rev-parse tenon/task-1~2"), pushed);

        // The merge that is not pushed makes way for the next.
        team.commit(&[("later", "")]);
        team.task(&["deliver", TASK, "--merge"]);
        assert_eq!(
            (team.git("rev-parse main~2"), team.git("rev-list --merges --count main")),
            (pushed, "1\n".into())
        );
    }
}

#[test]
fn a_pushed_branch_does_not_bring_a_dropped_commit_into_the_base() {
    let (team, _model) = served();
    team.commit(&[("dropped", "")]);
    team.begin(&[]);
    team.accepted("touch one");
    team.delivered();
    team.git(PUSH);
    team.git("reset -q --hard HEAD^");
    holds(&team.refused(&["deliver", TASK, "--merge"], "holds_dropped_commits"), &["--squash"]);
    assert_eq!(team.branch_files(), ["README.md", "one"]);
    team.task(&["deliver", TASK, "--merge", "--squash", "--branch", "clean"]);
    assert_eq!((team.subjects("main").len(), team.has("one"), team.has("dropped")), (2, true, false));
}

#[test]
fn peoples_commits_on_the_branch_are_adopted_as_they_are() {
    let (team, _model) = Team::manual(&[]);
    team.accepted("touch one");
    team.delivered();
    add_to_branch(&team, "fix");
    team.task(&["reopen", TASK]);
    team.accepted("cp fix two");
    // This one is only on the remote.
    let theirs = add_to_branch(&team, "review");
    team.git(PUSH);
    team.git("branch -f tenon/task-1 tenon/task-1^");
    holds(&team.task(&["sync", TASK])["takenIn"], &["added to tenon/task-1"]);
    team.delivered();
    assert_eq!(team.subjects(OWN), ["An item", "fix", "review", "An item"]);
    assert_eq!(team.git("rev-parse tenon/task-1^"), theirs);
}

#[test]
fn a_follow_up_after_the_merge_brings_only_its_own_commits() {
    let (team, _model) = Team::manual(&[]);
    team.accepted("echo 1 > one");
    team.delivered();
    team.task(&["deliver", TASK, "--merge"]);
    team.commit(&[("one", "2\n")]);
    team.task(&["reopen", TASK]);
    team.accepted("touch two");
    team.delivered();
    team.task(&["deliver", TASK, "--merge"]);
    assert_eq!(
        (team.subjects("main").join(", "), team.read("one")),
        ("start, An item, more, An item".into(), "2\n".into())
    );
}

#[test]
fn a_task_starts_from_a_named_base_and_can_be_moved_to_another() {
    let (team, _model) = served();
    team.shell("git switch -qc release; touch old; git add old; git commit -qm Old; git switch -q main");
    team.refused(&["start", "The goal.", "--manual", "--base", "missing"], "no_commit");
    assert_eq!(team.begin(&["--base", "release"])["projects"][0]["baseBranch"], "release");
    team.accepted("cp old one");
    team.git("branch -D release");
    holds(&team.refused(&["sync", TASK], "no_base_branch"), &["release", "--base"]);
    team.task(&["sync", TASK, "--base", "main"]);
    team.commit(&[("news", "")]);
    assert_eq!(team.delivered(), ["README.md", "news", "one"]);
}

#[test]
fn a_linked_worktree_is_the_same_project_with_its_own_branch() {
    let (mut team, _model) = served();
    let main = team.project.clone();
    team.git("worktree add -qb feature ../linked");
    team.project = main.with_file_name("linked");
    team.commit(&[("feature", "")]);
    let project = team.begin(&["--check", "true"])["projects"][0].clone();
    assert!(project["name"] == "my-project" && project["baseBranch"] == "feature", "{project}");
    team.accepted("cp feature one");
    team.delivered();
    team.task(&["deliver", TASK, "--merge"]);
    assert!(team.has("one") && !main.join("one").exists());
    team.project = main;
    assert_eq!(team.begin(&[])["recipes"]["my-project"]["checks"], json!(["true"]));
}

#[test]
fn a_conflict_before_the_merge_goes_to_the_leader() {
    let team = Team::new();
    let model = team.serve(led_by(vec![
        bash("echo ours > one"),
        call("task_complete", json!({})),
        bash("cd ../../resolve/* && git status --short && echo both > one"),
        call("integration_continue", json!({"id": "task-1/integration-1"})),
        call("task_sync", json!({"base": "main"})),
        call("task_sync", json!({})),
        call("task_complete", json!({})),
    ]));
    team.task(&["start", "The goal.", "--review", "leader", "--check", "true"]);
    team.commit(&[("one", "theirs\n")]);
    holds(&team.refused(&["deliver", TASK, "--merge"], "integration_conflict"), &["reopened", "task follow"]);
    team.task(&["follow", TASK]);
    let last = requests_of(&model, Role::Leader).pop().unwrap();
    holds(input(&last), &["conflicts with main", "integration_continue"]);
    holds(&last.tool_results.concat(), &["AA one", "committed", "Only the user"]);
    team.task(&["deliver", TASK, "--merge"]);
    assert_eq!(
        (team.read("one"), team.subjects("main").join(", ")),
        ("both\n".into(), "start, more, The goal.".into())
    );
}
