//! A new dependency reaches its lockfile, though agents have no network.

use serde_json::json;
use tenon_testkit::{Answer, ScriptedModel};

use super::content::{kept, left_out};
use super::{Role, TASK, Team, input, led_by, requests_of, worker};
use crate::world::{bash, holds};

/// One setup that updates the lockfile, and one that fails unless it is up to date.
const SETUPS: [&str; 2] = ["cp pyproject.toml uv.lock", "cmp pyproject.toml uv.lock"];
const ADD: &str = "echo new >> pyproject.toml";

/// With a stand-in for `uv`, which lies in the project since the sandbox lets it be run there.
fn team_with_lockfile() -> Team {
    let mut team = Team::new();
    team.shell(&format!("mkdir tools; printf '#!/bin/sh\\n{}\\n' > tools/uv; chmod +x tools/uv", SETUPS[0]));
    let [main, item] = ["main", "work-1"].map(|name| team.workspace(name).join("tools"));
    let path = format!("{}:{}:{}", item.display(), main.display(), team.env["PATH"]);
    team.env.insert("PATH".into(), path);
    team.commit(&[("pyproject.toml", "old\n"), ("uv.lock", "old\n")]);
    team
}

#[test]
fn a_workers_commit_has_the_lockfile_of_its_manifest() {
    for setup in SETUPS {
        let team = team_with_lockfile();
        let model = team.serve(ScriptedModel::start(worker));
        team.begin(&["--setup", setup, "--check", "true"]);
        team.accepted(ADD);
        team.delivered();
        assert_eq!(team.git("show tenon/task-1:uv.lock"), "old\nnew\n");
        assert_eq!(team.subjects("main..tenon/task-1"), ["An item"]);
        holds(input(&model.requests()[0]), &["change only the manifest"]);
    }
}

#[test]
fn so_has_the_leaders_and_a_sync_installs_it_at_once() {
    for setup in SETUPS {
        let team = team_with_lockfile();
        let complete =
            Answer::call("task_complete", json!({"summary": "Done.", "commit_message": "Add two"}));
        let sync = Answer::call("task_sync", json!({}));
        let model = team.serve(led_by(vec![bash(ADD), sync, bash(&format!("cat uv.lock; {ADD}")), complete]));
        team.task(&["start", "The goal.", "--review", "leader", "--setup", setup, "--check", "true"]);
        holds(requests_of(&model, Role::Leader)[3].tool_results.last().unwrap(), &["old\nnew\n"]);
        assert_eq!(team.git(&format!("show tenon/{TASK}:uv.lock")), "old\nnew\nnew\n");
        assert_eq!(team.subjects("main..tenon/task-1"), ["Add two"]);
    }
}

#[test]
fn a_sync_tells_the_leader_of_a_setup_that_fails() {
    let team = team_with_lockfile();
    let model = team.serve(led_by(vec![bash(ADD), Answer::call("task_sync", json!({}))]));
    team.tenon(&["task", "start", "The goal.", "--setup", "! grep new pyproject.toml"]).exits(1);
    holds(model.requests()[2].tool_results.last().unwrap(), &["setup_failed", "Mend the cause"]);
}

#[test]
fn work_that_is_left_out_outlasts_the_setup() {
    let team = team_with_lockfile();
    team.commit(&[(".gitignore", "node_modules/\n")]);
    let calls = vec![
        ("Write", json!({"path": "node_modules/a/new.js", "content": "by hand\n"})),
        ("Bash", json!({"command": format!("echo by hand > made.py; {ADD}")})),
    ];
    let _model = team.serve(ScriptedModel::start(move |request| {
        if request.tool_results.is_empty() { Answer::calls(calls.clone()) } else { Answer::text("Done.") }
    }));
    team.begin(&["--setup", "rm -rf node_modules; mkdir node_modules; echo made > made.py"]);
    let item = team.worked("");
    assert_eq!(team.read(team.workspace("work-1").join("made.py")), "made\n");
    let accepted = team.task(&["work", "accept", &item]);
    let wanted = [
        "made.py.before-setup: copied or installed for the workspace",
        "node_modules/a/new.js: hidden by an ignore rule",
    ];
    assert_eq!(left_out(&accepted["leftOut"]), wanted);
    assert_eq!(kept(&team), ["by hand\n"; 2]);
}
