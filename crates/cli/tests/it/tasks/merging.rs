//! `task deliver --merge`: only what has passed the checks reaches the user's branches.

use serde_json::json;
use tenon_testkit::ScriptedModel;

use super::{Role, TASK, Team, input, led_by, requests_of, worker};
use crate::world::{bash, call, holds};

const CHECK: &str = "test ! -f use || grep -q \"$(cat use)\" lib";
const MERGE: &[&str] = &["deliver", TASK, "--merge"];

/// Its task uses a name that `lib` has.
fn delivered_task() -> (Team, ScriptedModel) {
    let team = Team::new();
    let model = team.serve(ScriptedModel::start(worker));
    team.commit(&[("lib", "greet\n")]);
    team.begin(&["--check", CHECK]);
    team.accepted("echo greet > use");
    team.delivered();
    (team, model)
}

#[test]
fn a_moved_base_gets_the_task_only_if_the_checks_pass_on_it() {
    let (team, _model) = delivered_task();
    team.commit(&[("lib", "welcome\n")]);
    let before = (team.git("show-ref"), team.show()["projects"].clone());
    holds(&team.refused(MERGE, "check_failed"), &["main at", "task reopen", "just try again"]);
    assert_eq!((team.git("show-ref"), team.show()["projects"].clone()), before);

    team.commit(&[("lib", "welcome\ngreet\n")]);
    team.write("use", "in the way");
    holds(&team.refused(MERGE, "checkout_dirty"), &["untracked", "use"]);
    team.shell("mv use unrelated");
    for _ in 0..2 {
        holds(&team.text(&[&["task"], MERGE].concat()).exits(0).out, &["merged into main"]);
    }
    assert_eq!(team.subjects("main"), ["start", "more", "more", "more", "An item"]);
    assert_eq!(team.git("rev-parse main"), team.git("rev-parse tenon/task-1"));
}

#[test]
fn a_failure_on_the_moved_base_goes_to_the_leader() {
    let team = Team::new();
    team.commit(&[("lib", "greet\n")]);
    let complete = || call("task_complete", json!({}));
    let model = team.serve(led_by(vec![bash("cp lib use"), complete(), bash("cp lib use"), complete()]));
    team.task(&["start", "The goal.", "--review", "leader", "--check", CHECK]);
    team.commit(&[("lib", "welcome\n")]);
    team.refused(MERGE, "check_failed");
    team.task(&["follow", TASK]);
    holds(input(&requests_of(&model, Role::Leader)[2]), &["reopened", "the checks fail"]);
    team.task(MERGE);
    assert_eq!(team.read("use"), "welcome\n");
}

#[test]
fn the_target_is_a_branch_and_another_than_the_base_is_checked_too() {
    let (team, _model) = delivered_task();
    for (place, cause) in [("tenon/task-1", "itself"), ("--detach main", "detached")] {
        team.git(&format!("switch -q {place}"));
        holds(&team.refused(MERGE, "no_merge_target"), &[cause]);
    }
    team.git("switch -qc other");
    team.commit(&[("lib", "welcome\n")]);
    team.refused(MERGE, "check_failed");
    team.commit(&[("lib", "greet\n"), ("use", "other\n")]);
    holds(&team.refused(MERGE, "merge_conflict"), &["--base other"]);
    team.git("rm -q use");
    team.commit(&[("news", "")]);
    assert_eq!(team.task(MERGE)["projects"][0]["mergedInto"], "other");
    assert!(team.has("use") && team.branch_files() == ["README.md", "lib", "use"]);
}

#[test]
fn two_projects_are_merged_both_or_neither() {
    let team = Team::new();
    let _model = team.serve(ScriptedModel::start(worker));
    team.git("clone -q . ../second");
    team.ok(&["project", "add", ".", "--name", "app"]);
    team.ok(&["project", "add", "../second", "--name", "lib"]);
    team.task(&["create", "--project=app", "--project=lib", "--title=Both", "--manual", "--review=leader"]);
    team.task(&["activate", TASK]);
    team.accepted("touch one ../lib/two");
    team.delivered();

    team.write("../second/README.md", "edited\n");
    team.refused(MERGE, "checkout_dirty");
    team.shell(
        "cd ../second; git checkout -q README.md; git config merge.ff false; mkdir -p .git/hooks
        printf '#!/bin/sh\\nexit 1\\n' > .git/hooks/commit-msg; chmod +x .git/hooks/commit-msg",
    );
    holds(&team.refused(MERGE, "merge_refused"), &["is taken back"]);
    assert_eq!((team.subjects("main").len(), team.git("status --porcelain")), (1, "".into()));
    assert_eq!(team.show()["delivery"]["merged"], false);

    team.shell("rm ../second/.git/hooks/commit-msg");
    holds(&team.text(&[&["task"], MERGE].concat()).exits(0).out, &["main of app and main of lib"]);
    assert!(team.has("one") && team.has("../second/two"));
}

#[test]
fn a_hook_that_switches_branches_costs_the_other_branch_nothing() {
    let (team, _model) = delivered_task();
    team.git("switch -qc dev");
    team.commit(&[("mine", "")]);
    team.shell(
        "git switch -q main; mkdir -p .git/hooks; printf '#!/bin/sh\\ngit switch -q dev\\n' > .git/hooks/post-merge
        chmod +x .git/hooks/post-merge",
    );
    let before = team.git("rev-parse dev");
    team.task(MERGE);
    assert_eq!(team.git("rev-parse dev main"), before + &team.git("rev-parse tenon/task-1"));
}

#[test]
fn an_ignored_folder_and_a_ban_on_merge_commits_hold() {
    let (team, _model) = delivered_task();
    team.shell(
        "git config merge.ff false; mkdir -p .git/info use; echo use/ > .git/info/exclude; touch use/mine",
    );
    holds(&team.refused(MERGE, "checkout_dirty"), &["use"]);
    team.shell("rm -r use; git config merge.ff only; git switch -qc other");
    team.commit(&[("mine", "")]);
    holds(&team.refused(MERGE, "merge_refused"), &["--base other"]);
}

#[test]
fn a_folder_that_becomes_a_file_keeps_its_ignored_files() {
    let team = Team::new();
    let _model = team.serve(ScriptedModel::start(worker));
    team.commit(&[("data/keep", ""), (".gitignore", "*.db\n")]);
    team.shell("git config merge.ff false; touch data/mine.db; git branch behind HEAD^");
    team.begin(&[]);
    team.accepted("rm -r data; echo 1 > data");
    team.accepted("touch two");
    team.delivered();
    holds(&team.refused(MERGE, "checkout_dirty"), &["data"]);
    team.shell("rm data/mine.db");
    team.task(&["deliver", TASK, "--squash", "--branch", "behind", "--merge"]);
}

#[test]
fn a_link_that_becomes_a_folder_is_in_nobodys_way() {
    let team = Team::new();
    let _model = team.serve(ScriptedModel::start(worker));
    team.shell("ln -s shared current; git add current");
    team.commit(&[("shared/conf", "shared\n")]);
    team.begin(&[]);
    team.accepted("rm current; mkdir current; echo own > current/conf");
    team.delivered();
    team.task(MERGE);
    assert_eq!([team.read("current/conf"), team.read("shared/conf")], ["own\n", "shared\n"]);
}

#[test]
fn a_merge_says_that_dropped_commits_have_left_the_task() {
    let team = Team::new();
    let _model = team.serve(ScriptedModel::start(worker));
    team.commit(&[("dropped", "")]);
    team.begin(&[]);
    team.accepted("touch one");
    team.delivered();
    team.git("reset -q --hard HEAD^");
    let printed = team.text(&[&["task"], MERGE].concat()).exits(0).out;
    holds(&printed, &["Took in", "without the commits that were dropped", "merged into main"]);
    assert!(team.has("one") && !team.has("dropped"));
}

#[test]
fn a_completed_task_that_conflicts_makes_its_lockfile_again_only_once() {
    let team = Team::new();
    let _model = team.serve(ScriptedModel::start(worker));
    team.commit(&[("0.deps", "0\n"), ("uv.lock", "0\n")]);
    team.begin(&["--setup", "cat *.deps > uv.lock"]);
    team.accepted("echo a > a.deps; cat *.deps > uv.lock; echo ours > one");
    team.delivered();
    team.commit(&[("b.deps", "b\n"), ("uv.lock", "0\nb\n"), ("one", "theirs\n")]);
    holds(&team.refused(MERGE, "integration_conflict"), &["is reopened", "in one\n"]);
    assert_eq!(team.log().matches("is made again").count(), 1);
}
