//! A Controller that is killed, stopped or started many times over.

use rusqlite::Connection;
use serde_json::json;
use tenon_testkit::{Answer, ScriptedModel};

use super::{Role, TASK, Team, has_called, input, role, worker};
use crate::world::{call, holds, is_running, wait_until};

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
fn after_a_crash_between_the_merge_and_its_record_git_decides() {
    for (was_swapped, status) in [(true, "committed"), (false, "aborted")] {
        let (team, _model) = Team::manual(&["--check", "true"]);
        let item = team.worked("touch one");
        // The store fails just before or just after the swap, and the Controller dies before it recovers.
        let store = Connection::open(team.state.join("tenon.db")).unwrap();
        let refused = if was_swapped {
            "new.body ->> 'status' <> 'running'"
        } else {
            "new.body ->> 'status' <> 'running' OR new.body ->> 'checks' IS NOT NULL"
        };
        store.execute_batch(&format!("CREATE TRIGGER fail BEFORE INSERT ON task_records WHEN new.kind = 'integration' AND ({refused}) BEGIN SELECT raise(FAIL, 'no space'); END")).unwrap();
        team.refused(&["work", "accept", &item], "store_unavailable");
        team.kill_controller();
        store.execute_batch("DROP TRIGGER fail").unwrap();
        assert_eq!(team.own_git(&["ls-tree", "task-1/main"]).contains("one"), was_swapped);

        assert_eq!(team.task(&["integration", "abort", "task-1/integration-1"])["status"], status);
        team.task(&["work", "accept", &item]);
        assert_eq!(team.delivered(), ["README.md", "one"]);
        assert_eq!(team.git("rev-list --merges --count tenon/task-1"), "1\n");
    }
}

/// A Leader that keeps no state of its own, so that a request can be lost or repeated.
fn steady_leader(request: &tenon_testkit::Request) -> Answer {
    let last = request.tool_results.last().filter(|_| has_called(request));
    let Some(context) = last.filter(|result| result.starts_with("# task-1")) else {
        let is_in_doubt = |result: &String| result.contains("unknown") || result.contains("Interrupted");
        return if last.is_some_and(|result| !is_in_doubt(result)) {
            Answer::text("Waiting.")
        } else {
            call("task_context", json!({}))
        };
    };
    let mut calls = Vec::new();
    for number in 1..=3 {
        let id = json!({"id": format!("task-1/work-{number}")});
        let stage = context
            .split_once(&format!("task-1/work-{number} ("))
            .map(|(_, rest)| rest.split(')').next().unwrap());
        match stage {
            None => calls.extend([
                ("work_create", json!({"title": "t", "objective": format!("«echo x >> file{number}»")})),
                ("work_dispatch", id),
            ]),
            Some("not dispatched") => calls.push(("work_dispatch", id)),
            Some("awaits a decision" | "merged, not accepted") => calls.push(("work_accept", id)),
            Some(_) => {}
        }
    }
    Answer::calls(calls.into_iter().chain([("task_complete", json!({}))]))
}

#[test]
fn a_whole_task_survives_kills_at_any_moment() {
    let team = Team::new();
    let model = team.serve(ScriptedModel::start(|request| match role(request) {
        Role::Leader => steady_leader(request),
        // It looks before it repeats what is in doubt.
        Role::Worker if request.tool_results.last().is_some_and(|it| it.starts_with("Error")) => {
            let file = input(request).split_once(">> ").unwrap().1.split_once('»').unwrap().0;
            crate::world::bash(&format!("test -s {file} || echo x > {file}"))
        }
        Role::Reviewer if request.tool_results.last().is_some_and(|it| it.starts_with("Error")) => {
            call("review_verdict", json!({"verdict": "approve"}))
        }
        _ => worker(request),
    }));
    team.task(&["start", "The goal.", "--check", "test -f README.md", "--detach"]);
    let (mut rng, mut kills) = (fastrand::Rng::with_seed(3), 0);
    while kills < 25 && team.show()["status"] == "active" {
        // This only spreads the kills over the task.
        std::thread::sleep(std::time::Duration::from_millis(rng.u64(..20 + 12 * kills)));
        team.kill_controller();
        kills += 1;
    }
    team.task(&["follow", TASK]);
    (1..=3).for_each(|number| assert_eq!(team.git(&format!("show tenon/task-1:file{number}")), "x\n"));
    assert_eq!(
        (team.show()["items"].as_array().unwrap().len(), team.git("rev-list --merges --count tenon/task-1")),
        (3, "3\n".into())
    );
    assert!(
        model.requests().iter().all(|request| request
            .user_texts
            .concat()
            .matches("It is accepted when")
            .count()
            <= 1)
    );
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
