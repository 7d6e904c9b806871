//! A Controller that is killed, stopped or started many times over.

use rusqlite::Connection;
use serde_json::json;
use tenon_testkit::{Answer, ScriptedModel};

use super::{TASK, Team, led_by, worker};
use crate::world::{bash, call, holds, is_running, wait_until};

#[test]
fn a_command_in_doubt_is_reported_as_unknown_unless_it_could_reach_the_network() {
    for (flags, status) in [(&[][..], "completed"), (&["--allow-network"], "failed")] {
        let (team, model) = Team::manual(flags);
        let marker = tenon_types::TurnId::random().to_string();
        let run = team
            .dispatch(&team.item(&format!("echo x >> count; sh -c 'sleep 600; : {marker}'-$((6*7))"), &[]));
        wait_until("the command runs", || is_running(&format!("{marker}-42")));
        team.kill_controller();
        wait_until("the command has died", || !is_running(&format!("{marker}-42")));

        let run = team.wait(&run);
        assert_eq!(
            (&run["status"], team.read(team.workspace("work-1").join("count"))),
            (&json!(status), "x\n".into())
        );
        match status {
            "failed" => {
                assert!(run["failure"]["code"] == "unknown_effects" && model.requests().len() == 1);
                team.task(&["work", "dispatch", "task-1/work-1", "--input", "«true»"]);
                assert_eq!(team.wait("task-1/run-2")["status"], "completed");
            }
            _ => holds(&model.requests()[1].tool_results[0], &["unknown"]),
        }
    }
}

#[test]
fn the_next_controller_waits_for_the_sandboxes_of_a_killed_one() {
    let (team, _model) = Team::manual(&[]);
    let run = team.dispatch(&team.item("touch begun; sleep 600", &[]));
    wait_until("the command runs", || team.workspace("work-1").join("begun").exists());
    let lifetime_lock = std::fs::File::open(team.state.join("sandboxes.lock")).unwrap();
    assert!(lifetime_lock.try_lock().is_err());
    // It stands for a sandbox that is slow to end.
    lifetime_lock.lock_shared().unwrap();
    team.kill_controller();

    let waiting = team.start(&["task", "run", "wait", &run]);
    let inode = format!(":{} ", std::os::unix::fs::MetadataExt::ino(&lifetime_lock.metadata().unwrap()));
    wait_until("it waits for the lock", || {
        team.read("/proc/locks").lines().any(|line| line.contains("->") && line.contains(&inode))
    });
    assert_eq!(team.ok(&["controller", "status"])["running"], false);
    drop(lifetime_lock);
    holds(&waiting.finish().exits(0).out, &["completed"]);
}

#[test]
fn after_a_crash_between_the_merge_and_its_record_git_decides() {
    for (was_swapped, status) in [(true, "committed"), (false, "aborted")] {
        let (team, _model) = Team::manual(&["--check", "true"]);
        let item = team.worked("touch one");
        // The store fails just before or just after the swap, and the Controller dies before it recovers.
        let refused = if was_swapped {
            "new.body ->> 'status' <> 'running'"
        } else {
            "new.body ->> 'status' <> 'running' OR new.body ->> 'checks' IS NOT NULL"
        };
        let store = failing(&team, "task_records", &format!("new.kind = 'integration' AND ({refused})"));
        team.refused(&["work", "accept", &item], "store_unavailable");
        team.kill_controller();
        store.execute_batch("DROP TRIGGER fail").unwrap();
        assert_eq!(team.own_git(&["ls-tree", "task-1/main"]).contains("one"), was_swapped);

        assert_eq!(team.task(&["integration", "abort", "task-1/integration-1"])["status"], status);
        team.task(&["work", "accept", &item]);
        assert_eq!(team.delivered(), ["README.md", "one"]);
        assert_eq!(team.git("rev-list --count main..tenon/task-1"), "1\n");
    }
}

/// Makes the store refuse the rows of a table for which a condition holds, until `fail` is dropped.
fn failing(team: &Team, table: &str, condition: &str) -> Connection {
    let store = Connection::open(team.state.join("tenon.db")).unwrap();
    store.execute_batch(&format!("CREATE TRIGGER fail BEFORE INSERT ON {table} WHEN {condition} BEGIN SELECT raise(FAIL, 'no space'); END")).unwrap();
    store
}

#[test]
fn a_session_that_cannot_be_saved_pauses_the_task_and_costs_no_attempt() {
    let (team, _model) = Team::manual(&[]);
    let store = failing(&team, "events", "new.body ->> 'type' = 'call_finished'");
    let run = team.dispatch(&team.item("echo x >> count", &[]));
    team.wait_for_task("it pauses", |task| task["pause"]["error"]["code"] == "recording_failed");
    store.execute_batch("DROP TRIGGER fail").unwrap();
    team.task(&["resume", TASK]);
    assert_eq!(team.wait(&run)["status"], "completed");
    assert_eq!(team.read(team.workspace("work-1").join("count")), "x\n");
}

#[test]
fn a_failure_that_cannot_be_stored_is_shown_to_those_who_wait() {
    let (team, _model) = Team::manual(&[]);
    let condition = "new.body ->> 'status' = 'completed' OR new.body ->> 'text' LIKE 'Paused%'";
    let store = failing(&team, "task_records", condition);
    let run = team.dispatch(&team.item("touch one", &[]));
    let told = ["no space", "tenon task resume task-1"];
    holds(&team.refused(&["run", "wait", &run], "store_unavailable"), &told);
    holds(&team.text(&["task", "follow", TASK]).exits(1).out, &told);
    store.execute_batch("DROP TRIGGER fail").unwrap();
    team.task(&["resume", TASK]);
    assert_eq!(team.wait(&run)["status"], "completed");
}

#[test]
fn a_delivery_that_cannot_be_stored_is_no_success() {
    let team = Team::new();
    let _model = team.serve(led_by(vec![bash("touch one"), call("task_complete", json!({}))]));
    team.task(&["list"]);
    let store = failing(&team, "tasks", "new.body ->> 'delivery' IS NOT NULL");
    let ran = team.text(&["task", "start", "The goal.", "--review", "leader"]).exits(1);
    holds(&ran.out, &["no space", "tenon task resume task-1"]);
    store.execute_batch("DROP TRIGGER fail").unwrap();
    team.task(&["resume", TASK]);
    assert_eq!(team.task(&["follow", TASK])["delivery"]["branch"], "tenon/task-1");
}

#[test]
fn a_cleanup_that_was_cut_short_leaves_no_folder() {
    let (team, _model) = Team::manual(&[]);
    let store = failing(&team, "tasks", "json_array_length(new.body, '$.workspaces') = 0");
    let folder = team.state.join("work").join(TASK);
    team.task(&["cancel", TASK]);
    wait_until("the files are removed", || !folder.exists());
    team.kill_controller();
    // As a kill just before its removal leaves it.
    std::fs::create_dir(&folder).unwrap();
    store.execute_batch("DROP TRIGGER fail").unwrap();
    team.wait_for_task("it is cleaned up", |task| task["workspaces"] == json!([]));
    assert!(!folder.exists());
}

#[test]
fn a_missing_key_after_a_restart_pauses_the_task_and_loses_no_run() {
    let mut team = Team::new();
    let mut first = true;
    let model = team.serve(ScriptedModel::start(move |request| {
        if std::mem::take(&mut first) { Answer::silence() } else { worker(request) }
    }));
    team.begin(&[]);
    let run = team.dispatch(&team.item("touch one", &[]));
    model.wait_for(1);
    team.ok(&["controller", "stop"]);
    assert_eq!(team.ok(&["controller", "status"]), json!({"running": false, "pid": null}));

    let key = team.env.remove("TEST_API_KEY").unwrap();
    team.wait_for_task("it pauses", |task| task["pause"]["error"]["code"] == "missing_key");
    team.env.insert("TEST_API_KEY".into(), key);
    team.task(&["resume", TASK]);
    assert_eq!(team.wait(&run)["status"], "completed");
}

#[test]
fn many_commands_start_one_controller_which_goes_when_idle() {
    let mut team = Team::new();
    // Longer than a socket's address may be.
    let home = team.home.join("long".repeat(30));
    team.env.insert("TENON_HOME".into(), home.display().to_string());
    let racing: Vec<_> = (0..8)
        .map(|number| team.start(&["project", "add", ".", "--name", &format!("p{number}"), "--json"]))
        .collect();
    racing.into_iter().for_each(|running| drop(running.finish().exits(0)));
    assert_eq!(team.ok(&["project", "list"])["items"].as_array().unwrap().len(), 8);
    assert_eq!(team.tenon(&["controller", "run"]).exits(1).error()["code"], "controller_running");
    wait_until("it has gone", || !home.join("controller.sock").exists());
}

#[test]
fn a_controller_keeps_no_descriptor_of_the_shell_that_started_it() {
    let team = Team::new();
    // Reading the shell's output to its end would take until the Controller has gone.
    let script = format!("'{}' task list 7>&1 8>&2 >/dev/null", env!("CARGO_BIN_EXE_tenon"));
    assert!(team.program("sh").args(["-c", &script]).output().unwrap().status.success());
    assert_eq!(team.ok(&["controller", "status"])["running"], true);
}
