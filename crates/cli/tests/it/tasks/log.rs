//! What the Controller leaves in the log.

use std::fs;
use std::path::Path;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tenon_ops::protocol::{CallerContext, CallerKind};
use tenon_ops::{Client, ProjectList};
use tenon_testkit::{Answer, ScriptedModel};

use super::{TASK, Team, led_by, worker};
use crate::world::{KEY, holds, lacks, wait_until};

fn log(state: &Path) -> String {
    fs::read_to_string(state.join("logs/tenon.log")).unwrap_or_default()
}

#[test]
fn tasks_that_go_well_log_nothing() {
    let team = Team::new();
    let _model = team.serve(ScriptedModel::start(worker));
    let at_once = [(); 4].map(|()| team.start(&["project", "list"]));
    for command in at_once {
        command.finish().exits(0);
    }
    team.begin(&["--check", "true", "--setup", "true"]);
    team.task(&["work", "accept", &team.worked("touch one")]);
    team.delivered();
    let _model = team.serve(led_by(vec![Answer::call("task_complete", json!({}))]));
    assert_eq!(team.task(&["start", "Nothing.", "--check", "true"])["status"], "completed");
    team.ok(&["controller", "stop"]);
    assert_eq!(log(&team.state), "");
}

#[test]
fn a_run_that_fails_and_a_save_that_fails_are_logged_with_their_causes() {
    let (team, _model) = Team::manual(&[]);
    let too_deep = team.dispatch(&team.item("mkdir -p $(printf 'd/%.0s' $(seq 300))", &[]));
    assert_eq!(team.wait(&too_deep)["status"], "failed");
    team.task(&["update", TASK, "--setup", "echo the-cause; false"]);
    assert_eq!(team.wait(&team.dispatch(&team.item("true", &[])))["status"], "failed");
    let log = log(&team.state);
    holds(&log, &["Failed to save the work of task-1/run-1", "nested more than"]);
    holds(&log, &["task-1/run-2 has failed: The setup command", "the-cause"]);
}

#[cfg(target_os = "linux")]
#[test]
fn the_controllers_errors_and_its_abort_are_logged_in_its_own_state_folder_and_masked() {
    let mut team = Team::new();
    let state = team.home.join("elsewhere");
    team.fields = json!({"stateDir": state});
    let _model = team.serve(led_by(Vec::new()));
    team.ok(&["project", "list"]);
    let pid = team.ok(&["controller", "status"])["pid"].as_i64().unwrap();
    let words = format!("fatal runtime error: {KEY}\x1b[2J\n{}\n", "long ".repeat(100_000));
    fs::write(format!("/proc/{pid}/fd/2"), words).unwrap();
    kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::ABORT).unwrap();

    wait_until("its end is logged", || log(&state).contains("SIGABRT"));
    let log = log(&state);
    holds(&log, &[&format!("process {pid}, wrote: fatal runtime error: [masked:"), "long long"]);
    lacks(&log, &[KEY, "\x1b"]);
    assert!(log.len() < 100_000 && !team.state.join("logs").exists());
}

#[tokio::test]
async fn a_controller_that_ends_before_it_can_log_gives_its_caller_the_cause() {
    let team = Team::new();
    let caller = CallerContext {
        variables: Vec::new(),
        current_dir: team.project.clone(),
        config_file: None,
        speaker: CallerKind::User,
    };
    let starter = ("/bin/sh".into(), vec!["-c".into(), "echo a library is missing >&2; exit 127".into()]);
    let client = Client { state_dir: team.state.clone(), caller, starter };
    let fault = client.call(&ProjectList {}, None).await.unwrap_err();
    holds(&fault.message, &["127", "a library is missing"]);
}
