//! Queueing, steering and interrupting, pausing and parking.

use tenon_testkit::{Answer, ScriptedModel};

use super::{TASK, Team, input, text, worker};
use crate::world::{holds, lacks, wait_until};

const WAIT: &str = "echo x >> count; mkfifo gate; cat gate; rm gate";

/// A Worker in the middle of a command, which ends when its gate is written to.
fn busy() -> (Team, ScriptedModel, String) {
    let (team, model) = Team::manual(&[]);
    let item = team.item(WAIT, &[]);
    team.dispatch(&item);
    wait_until("the command runs", || team.workspace("work-1").join("gate").exists());
    (team, model, item)
}

fn release(team: &Team) {
    std::fs::write(team.workspace("work-1").join("gate"), "").unwrap();
}

#[test]
fn a_message_steers_between_two_steps_and_a_queued_one_waits_for_the_next_turn() {
    let (team, model, item) = busy();
    holds(&team.show()["runs"][0]["detail"], &["Bash echo x"]);
    let sent = [&["later-words"][..], &["now-words", "--steer"]]
        .map(|words| text(&team.task(&[&["message", "send", TASK, "--to", &item], words].concat())["id"]));
    release(&team);
    assert_eq!(team.wait("task-1/run-1")["earlierReports"][0], super::REPORT);

    let requests = model.requests();
    assert!(
        requests.len() == 3
            && input(&requests[1]).contains("now-words")
            && input(&requests[2]).contains("later-words")
    );
    lacks(&requests[1].raw, &["later-words"]);
    assert_eq!(requests[2].raw.matches("now-words").count(), 1);
    sent.iter().for_each(|id| assert_eq!(team.task(&["message", "show", id])["status"], "delivered"));
    assert_eq!(team.task(&["run", "list", TASK])["items"].as_array().unwrap().len(), 1);
}

#[test]
fn an_interrupt_ends_the_command_and_starts_the_next_turn_of_the_same_run() {
    let (team, model, item) = busy();
    team.task(&["message", "send", TASK, "«rm gate; touch instead»", "--to", &item, "--interrupt"]);
    assert_eq!(team.wait("task-1/run-1")["status"], "completed");
    holds(&model.requests()[1].tool_results[0], &["ancelled"]);
    team.task(&["work", "accept", &item]);
    assert_eq!(team.delivered(), ["README.md", "count", "instead"]);
}

#[test]
fn steering_that_did_not_arrive_is_never_taken_for_delivered() {
    for (crash, status) in [(false, "undelivered"), (true, "unknown")] {
        let (team, model, item) = busy();
        team.task(&["message", "send", TASK, "lost-words", "--to", &item, "--steer"]);
        if crash {
            team.kill_controller()
        } else {
            drop(team.task(&["run", "cancel", "task-1/run-1"]))
        }
        team.wait("task-1/run-1");
        wait_until("it is settled", || {
            team.task(&["message", "show", "task-1/message-1"])["status"] == status
        });
        lacks(&model.requests().pop().unwrap().raw, &["lost-words"]);
    }
}

#[test]
fn a_pause_stops_the_agents_and_a_resume_goes_on_in_the_same_run() {
    let (team, model, item) = busy();
    team.task(&["pause", TASK]);
    wait_until("the work is saved", || team.own_git(&["ls-tree", "task-1/work-1"]).contains("count"));
    team.refused(&["work", "dispatch", &team.item("true", &[])], "task_paused");
    assert_eq!(
        (model.requests().len(), team.task(&["work", "show", &item])["stage"].clone()),
        (1, "paused".into())
    );

    team.task(&["resume", TASK]);
    assert_eq!(team.wait("task-1/run-1")["status"], "completed");
    assert_eq!(team.own_git(&["show", "task-1/work-1:count"]), "x\n");
}

#[test]
fn a_long_retry_after_parks_the_run_until_that_time() {
    let mut team = Team::new();
    team.fields = serde_json::json!({"modelTimeoutMs": 1500});
    let mut waits = ["18000", "2"].into_iter();
    let model = team.serve(ScriptedModel::start(move |request| match waits.next() {
        Some(seconds) => Answer::error(429, "slow down").header("retry-after", seconds),
        None => worker(request),
    }));
    team.begin(&[]);
    team.dispatch(&team.item("true", &[]));
    team.wait_for_task("it is parked", |task| task["runs"][0]["status"] == "parked");
    team.kill_controller();
    holds(&team.show()["waitingFor"], &["parked until"]);

    let run = team.dispatch(&team.item("true", &[]));
    assert_eq!(team.wait(&run)["status"], "completed");
    let requests = model.requests();
    assert!(requests.len() == 4 && (requests[2].received_at - requests[1].received_at).as_secs() >= 2);
}

/// Sends steering under a request id, and again to the next Controller. Gives the answer, which is the same.
fn steer_twice(team: &Team, to: &str, exit: i32) -> serde_json::Value {
    let steer = ["task", "message", "send", TASK, "now-words", "--steer", "--to", to, "--request-id", "mine"];
    let answer = team.tenon(&steer).exits(exit).json();
    team.kill_controller();
    assert_eq!(team.tenon(&steer).exits(exit).json(), answer);
    answer
}

#[test]
fn steering_that_was_taken_or_came_too_late_is_answered_the_same_when_it_is_repeated() {
    let (team, _model, item) = busy();
    assert_eq!(steer_twice(&team, &item, 0)["status"], "submitted");

    // A parked Leader's turn is open in the records, but nothing takes input.
    let team = Team::new();
    let _model = team.serve(super::led_by(vec![Answer::error(429, "later").header("retry-after", "18000")]));
    team.task(&["start", "The goal.", "--detach"]);
    wait_until("it is parked", || team.log().contains("is parked"));
    assert_eq!(steer_twice(&team, "leader", 1)["error"]["code"], "no_live_turn");
    assert_eq!(team.task(&["message", "show", "task-1/message-2"])["status"], "undelivered");
    team.refused(&["message", "show", "task-1/message-3"], "not_found");
}

#[test]
fn steering_whose_outcome_was_never_stored_is_answered_as_unknown() {
    let (team, _model, item) = busy();
    let store = rusqlite::Connection::open(team.state.join("tenon.db")).unwrap();
    let no_second_write = "CREATE TRIGGER crash BEFORE INSERT ON requests \
        WHEN NEW.id IN (SELECT id FROM requests) BEGIN SELECT RAISE(ABORT, 'crashed'); END";
    store.execute_batch(no_second_write).unwrap();
    assert_eq!(steer_twice(&team, &item, 1)["error"]["code"], "delivery_unknown");
}
