//! `tenon gc`.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::content::{object, with_lfs};
use super::{TASK, Team, text};
use crate::world::{holds, lacks, wait_until};

fn repository(team: &Team) -> PathBuf {
    team.own_git(&["rev-parse", "--absolute-git-dir"]).trim().into()
}

/// Runs it for real, on files that are all old.
fn gc(team: &Team) -> Value {
    let mut find = team.program("find");
    find.arg(team.state.join("repos")).args(["-exec", "touch", "-t", "200001010000", "{}", "+"]);
    assert!(find.status().unwrap().success());
    team.ok(&["gc", "--yes"])
}

fn wait_for_cleanup(team: &Team) {
    team.wait_for_task("its workspaces are gone", |task| {
        lacks(&team.log(), &["could not be cleaned up"]);
        task["workspaces"] == json!([])
    });
    wait_until("so is their folder", || !team.state.join("work").join(TASK).exists());
}

#[test]
fn a_removed_projects_repository_goes_once_it_holds_no_work() {
    let (team, _model) = Team::manual(&[]);
    let folder = repository(&team);
    team.task(&["work", "accept", &team.worked("touch one")]);
    // Dating the files back would disturb that.
    team.wait_for_task("the item's workspace is gone", |task| {
        !task["workspaces"].to_string().contains("work-1")
    });
    let unsaved = team.write(team.workspace("main").join("unsaved"), "precious\n");
    let stray = team.write(team.state.join("work/task-9/notes"), "precious\n");
    let report = gc(&team);
    holds(&report["kept"], &["task-1 works in", "which is active", "no known task"]);
    assert!(report["freed"] == json!([]) && unsaved.exists() && stray.exists());

    team.task(&["cancel", TASK]);
    wait_for_cleanup(&team);
    team.ok(&["project", "remove", "my-project", "--yes"]);
    holds(&gc(&team)["kept"], &["rescued work"]);
    let rescue = team.own_git(&["for-each-ref", "--format=%(refname)", "refs/rescue"]);
    team.own_git(&["update-ref", "-d", rescue.trim()]);
    holds(&gc(&team)["kept"], &["never delivered"]);

    team.task(&["archive", TASK]);
    holds(&team.text(&["gc", "--dry-run"]).exits(0).out, &["Would free", "removed project"]);
    assert_eq!(team.tenon(&["gc"]).exits(2).error()["code"], "confirmation_required");
    assert!(folder.exists());
    assert_eq!(text(&gc(&team)["freed"][0]["path"]), folder.to_str().unwrap());
    assert_eq!(team.state.join("repos").read_dir().unwrap().count(), 0);
    holds(&team.text(&["gc"]).exits(0).out, &["nothing to free"]);
    assert_eq!(team.show()["status"], "archived");
}

#[test]
fn a_live_project_loses_only_what_no_task_or_rescue_ref_needs() {
    let (team, _model) = with_lfs();
    team.begin(&[]);
    let has = |content: &str| repository(&team).join(object(content)).exists();
    team.task(&["work", "accept", &team.worked("echo merged > data.bin")]);
    team.task(&["work", "retire", &team.worked("echo discarded > other.bin")]);
    let rescued = team.worked("true");
    team.write(team.workspace("work-3").join("rescued.bin"), "rescued\n");
    team.task(&["work", "retire", &rescued]);
    team.delivered();
    wait_for_cleanup(&team);
    gc(&team);
    holds(&team.task(&["diff", TASK, "--run", "task-1/run-2"]), &["other.bin"]);
    assert!(has("discarded\n"));

    team.task(&["archive", TASK]);
    assert_eq!(team.ok(&["gc", "--yes"])["freed"].as_array().unwrap().len(), 1);
    assert!(!has("discarded\n") && has("old\n") && has("merged\n") && has("rescued\n"));
    holds(&team.task(&["diff", TASK]), &["data.bin"]);
    team.own_git(&["fsck", "--no-dangling"]);
    let second = team.begin(&[]);
    assert_eq!(team.read(format!("{}/data.bin", text(&second["workspace"][0]))), "old\n");
}
