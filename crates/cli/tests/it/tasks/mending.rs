//! Conflicts: those that Tenon mends itself, and that a mend by hand is not lost.

use serde_json::json;
use tenon_testkit::{Answer, ScriptedModel};

use super::{TASK, Team, input, worker};
use crate::world::{bash, holds, wait_until};

const CONFLICT: &str = "integration_conflict";

/// The second of these items, which conflicts with the first in the file `one`.
fn conflicting(team: &Team) -> String {
    let [first, second] = ["echo 1 > one", "echo 2 > one; touch two"].map(|command| team.worked(command));
    team.task(&["work", "accept", &first]);
    team.refused(&["work", "accept", &second], CONFLICT);
    second
}

#[test]
fn the_folder_shows_the_conflict_is_set_up_and_its_mend_survives_an_accept() {
    let (team, _model) = Team::manual(&["--setup", "touch installed"]);
    let item = conflicting(&team);
    let folder = team.workspace("resolve");
    // Untouched, it is no mend.
    team.refused(&["work", "accept", &item], CONFLICT);
    let status = team.shell(&format!("git -C '{}' status --porcelain -uno", folder.display()));
    assert!(status == "AA one\nA  two\n" && folder.join("installed").exists(), "{status}");

    team.write(folder.join("half"), "");
    holds(&team.refused(&["work", "accept", &item], CONFLICT), &["markers are left in one"]);
    team.write(folder.join("one"), "12\n");
    team.task(&["work", "accept", &item]);
    assert_eq!(team.delivered(), ["README.md", "half", "one", "two"]);
    assert_eq!(
        (team.git("show tenon/task-1:one"), team.subjects("main..tenon/task-1").len()),
        ("12\n".into(), 2)
    );
}

#[test]
fn a_mend_survives_another_conflict_in_its_folder_and_is_given_up_by_an_abort() {
    let (team, _model) = Team::manual(&[]);
    let third = team.worked("echo 3 > one");
    let second = conflicting(&team);
    team.write(team.workspace("resolve").join("one"), "12\n");
    team.refused(&["work", "accept", &third], CONFLICT);
    team.write(team.workspace("resolve").join("one"), "13\n");
    team.task(&["work", "accept", &second]);
    assert_eq!(team.read(team.workspace("main").join("one")), "12\n");

    team.refused(&["work", "accept", &third], CONFLICT);
    holds(&team.read(team.workspace("resolve").join("one")), &["12\n", "13\n"]);
    team.task(&["integration", "abort", "task-1/integration-5"]);
    team.refused(&["work", "accept", &third], CONFLICT);
    holds(&team.read(team.workspace("resolve").join("one")), &["12\n", "\n3\n"]);
}

#[test]
fn a_mend_survives_a_kill_while_it_is_checked() {
    for again in [["integration", "continue", "task-1/integration-2"], ["work", "accept", "task-1/work-2"]] {
        let (team, _model) = Team::manual(&["--check", "! grep -s 12 one || { touch running; sleep 600; }"]);
        conflicting(&team);
        team.write(team.workspace("resolve").join("one"), "12\n");
        let going_on = team.start(&["task", "integration", "continue", "task-1/integration-2"]);
        wait_until("the check runs", || team.workspace("integration").join("running").exists());
        team.kill_controller();
        drop(going_on);
        team.task(&["update", TASK, "--check", "true"]);
        team.task(&again);
        assert_eq!(team.read(team.workspace("main").join("one")), "12\n");
    }
}

#[test]
fn a_conflict_with_the_base_goes_to_the_user_and_its_mend_is_checked() {
    let (team, _model) = Team::manual(&["--check", "! grep -s bad one"]);
    team.accepted("echo ours > one");
    let waiting = team.worked("touch two");
    team.commit(&[("one", "theirs\n")]);
    let folder = team.workspace("resolve");
    holds(&team.refused(&["sync", TASK], CONFLICT), &["main at", folder.to_str().unwrap()]);
    holds(&team.show()["next"], &["integration continue task-1/integration-2"]);
    holds(&team.refused(&["integration", "continue", "task-1/integration-2"], CONFLICT), &["markers"]);
    team.write(folder.join("one"), "bad\n");
    team.refused(&["integration", "continue", "task-1/integration-2"], "check_failed");

    team.write(folder.join("one"), "both\n");
    team.task(&["work", "accept", &waiting]);
    team.commit(&[("later", "")]);
    assert_eq!(team.delivered(), ["README.md", "later", "one", "two"]);
    assert_eq!(team.subjects("main..tenon/task-1"), ["An item", "An item"]);
    assert_eq!(team.git("show tenon/task-1^:one"), "both\n");
}

#[test]
fn additions_to_a_changelog_merge_among_items_and_with_the_base() {
    let team = Team::new();
    let _model = team.serve(ScriptedModel::start(worker));
    team.commit(&[("CHANGELOG.md", "# Changes\n")]);
    team.begin(&[]);
    for item in ["a", "b"].map(|entry| team.worked(&format!("echo '- {entry}' >> CHANGELOG.md"))) {
        team.task(&["work", "accept", &item]);
    }
    team.commit(&[("CHANGELOG.md", "# Changes\n- theirs\n")]);
    team.delivered();
    assert_eq!(team.git("show tenon/task-1:CHANGELOG.md"), "# Changes\n- theirs\n- a\n- b\n");
    assert_eq!(team.git("show tenon/task-1^:CHANGELOG.md"), "# Changes\n- theirs\n- a\n");
}

#[test]
fn a_lockfile_is_made_again_by_the_setup_or_by_its_own_tool() {
    const LOCK: &str = "cat *.deps > uv.lock";
    for flags in [&["--setup", LOCK][..], &[]] {
        let mut team = Team::new();
        let _model = team.serve(ScriptedModel::start(worker));
        // The stand-in is in the project, where the sandbox lets it be run.
        let tool = if flags.is_empty() { LOCK } else { "exit 1" };
        team.shell(&format!("mkdir tools; printf '#!/bin/sh\\n{tool}\\n' > tools/uv; chmod +x tools/uv"));
        let path = format!("{}:{}", team.workspace("integration").join("tools").display(), team.env["PATH"]);
        team.env.insert("PATH".into(), path);
        team.commit(&[("0.deps", "0\n"), ("uv.lock", "0\n")]);
        team.begin(flags);
        let [first, second] = ["a", "b"]
            .map(|name| team.worked(&format!("echo {name} > {name}.deps; echo {name} > one; {LOCK}")));
        team.task(&["work", "accept", &first]);
        holds(&team.refused(&["work", "accept", &second], CONFLICT), &["branch in one\n"]);
        team.write(team.workspace("resolve").join("one"), "ab\n");
        team.task(&["work", "accept", &second]);
        team.commit(&[("c.deps", "c\n"), ("uv.lock", "0\nc\n")]);
        team.delivered();
        assert_eq!(team.git("show tenon/task-1:uv.lock"), "0\na\nb\nc\n");
    }
}

#[test]
fn a_conflict_without_markers_is_not_mended_by_another_edit() {
    let (team, _model) = Team::manual(&[]);
    let [first, second] = ["1", "2"].map(|byte| team.worked(&format!("printf '\\0x{byte}' > logo")));
    team.task(&["work", "accept", &first]);
    team.refused(&["work", "accept", &second], CONFLICT);
    team.write(team.workspace("resolve").join("test.log"), "");
    holds(&team.refused(&["work", "accept", &second], CONFLICT), &["one side's version", "logo"]);
    team.task(&["integration", "continue", "task-1/integration-2"]);
}

#[test]
fn nor_is_it_once_another_conflict_has_been_laid_out() {
    let (team, _model) = Team::manual(&[]);
    let commands = ["printf '\\0x1' > logo; echo 1 > one", "printf '\\0x2' > logo", "echo 3 > one"];
    let [first, second, third] = commands.map(|command| team.worked(command));
    team.task(&["work", "accept", &first]);
    team.refused(&["work", "accept", &second], CONFLICT);
    team.write(team.workspace("resolve").join("test.log"), "");
    team.refused(&["work", "accept", &third], CONFLICT);
    let refusal = team.refused(&["work", "accept", &second], CONFLICT);
    holds(&refusal, &["one side's version", "logo", "continue task-1/integration-2"]);
    team.write(team.workspace("resolve").join("logo"), "\0x12");
    team.task(&["integration", "continue", "task-1/integration-2"]);
    assert_eq!(["logo", "one"].map(|it| team.read(team.workspace("main").join(it))), ["\0x12", "1\n"]);
}

#[test]
fn a_worker_that_gets_its_item_back_is_shown_the_conflicts() {
    let (team, model) = Team::manual(&[]);
    let [first, second] = ["1", "2"].map(|line| team.worked(&format!("echo {line} > one")));
    team.task(&["work", "accept", &first]);
    team.task(&["work", "reject", &second, "--reason", "«echo 12 > one»"]);
    team.wait("task-1/run-3");
    let shown = ["all the conflicts:\n\"one\"\n1|<<<<<<< ", "\n2|2\n3|=======\n4|1\n5|>>>>>>> "];
    holds(input(model.requests().last().unwrap()), &shown);
    team.task(&["work", "accept", &second]);
    assert_eq!(team.read(team.workspace("main").join("one")), "12\n");
}

#[test]
fn the_leader_is_shown_them_with_the_refusal() {
    let team = Team::new();
    let gate = std::sync::Once::new();
    let mut shell = team.program("sh");
    shell.args(["-ec", "echo theirs > one; git add one; git commit -qm Theirs"]);
    let mut answers = [bash("echo ours > one"), Answer::call("task_sync", json!({}))].into_iter();
    let model = team.serve(ScriptedModel::start(move |_| {
        gate.call_once(|| assert!(shell.status().unwrap().success()));
        answers.next().unwrap_or_else(|| Answer::text("Waiting."))
    }));
    team.tenon(&["task", "start", "The goal."]).exits(1);
    let shown = ["all the conflicts:\n\"one\"\n1|<<<<<<< ", "\n2|theirs\n3|=======\n4|ours\n"];
    holds(model.requests()[2].tool_results.last().unwrap(), &shown);
}

#[test]
fn a_mend_that_was_left_does_not_hold_up_the_items_next_candidate() {
    let (team, _model) = Team::manual(&[]);
    let item = conflicting(&team);
    team.write(team.workspace("resolve").join("one"), "1\n");
    team.task(&["work", "reject", &item, "--reason", "«echo 12 > one»"]);
    team.wait("task-1/run-3");
    team.task(&["work", "accept", &item]);
    assert_eq!(team.read(team.workspace("main").join("one")), "12\n");
}
