//! Outside agents that misbehave.

use serde_json::{Value, json};
use tenon_testkit::Answer;

use super::{Crew, play};
use crate::tasks::{TASK, text};
use crate::world::{bash, call, holds, lacks, wait_until};

#[track_caller]
fn fails(crew: &Crew, category: &str, words: &[&str]) -> Value {
    let failure = crew.run("The objective")["failure"].take();
    assert!(failure["code"] == category && failure["hint"].is_string(), "{failure}");
    holds(&failure["message"], words);
    assert!(crew.team.workspace("work-1").join("README.md").exists());
    failure["agent"].clone()
}

#[test]
fn a_missing_program_fails_the_run() {
    let crew = Crew::with("codex", "", play(vec![]), |config| {
        config["agents"]["it"]["command"] = json!("no-such-agent")
    });
    let how = fails(&crew, "runtime", &["not installed", "no-such-agent"]);
    assert!(how["phase"] == "start" && how["accepted"] == false);
}

#[test]
fn a_program_that_cannot_run_fails_the_run() {
    let crew = Crew::with("claude", "", play(vec![]), |config| {
        config["agents"]["it"]["command"] = json!("./broken")
    });
    let script = crew.team.write(crew.team.state.join("broken"), "#!/no/such/interpreter\n");
    std::fs::set_permissions(script, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    fails(&crew, "runtime", &["could not be started", "broken"]);
}

for_drivers!(one_that_is_logged_out_fails_the_run: codex, claude, acp);
fn one_that_is_logged_out_fails_the_run(driver: &str) {
    fails(&Crew::with(driver, "logged-out", play(vec![]), |_| {}), "access", &["logged in"]);
}

for_drivers!(one_that_hangs_fails_the_run: codex, claude, acp);
fn one_that_hangs_fails_the_run(driver: &str) {
    let crew =
        Crew::with(driver, "mute", play(vec![]), |config| config["agents"]["it"]["timeoutMs"] = json!(100));
    assert_eq!(fails(&crew, "availability", &["hung", "100ms"])["accepted"], false);
}

#[test]
fn one_that_hangs_on_its_way_to_a_tool_of_its_role_fails_the_run() {
    let update = json!({"sessionUpdate": "tool_call", "toolCallId": "x", "title": "tenon_message_send", "status": "in_progress"});
    let line = json!({"method": "session/update", "params": {"sessionId": "$SESSION", "update": update}});
    let script = play(vec![call("Emit", json!({"lines": [line.to_string()]})), Answer::silence()]);
    let crew = Crew::with("acp", "", script, |config| config["agents"]["it"]["timeoutMs"] = json!(1500));
    fails(&crew, "availability", &["hung"]);
}

for_drivers!(one_that_exits_without_a_result_fails_the_run: codex, claude, acp);
fn one_that_exits_without_a_result_fails_the_run(driver: &str) {
    let crew = Crew::new(driver, play(vec![bash("touch begun"), call("Exit", json!({}))]));
    assert_eq!(fails(&crew, "runtime", &["no result", "code 3", "a fatal stand-in error"])["accepted"], true);
    assert!(crew.team.workspace("work-1").join("begun").exists());
}

for_drivers!(unknown_replayed_and_late_events_change_nothing: codex, claude, acp);
fn unknown_replayed_and_late_events_change_nothing(driver: &str) {
    let total = |tokens: u64| json!({"threadId": "$SESSION", "tokenUsage": {"total": {"inputTokens": tokens, "outputTokens": 0}}});
    let stale = json!([{"type": "agentMessage", "text": "Stale."}]);
    let chunk =
        json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": "Stale."}});
    let lines = json!([
        "A banner", "[1]", "{\"cut\": ", r#"{"type": "new", "method": "new", "half": "\ud83d"}"#,
        {"method": "item/started", "params": {"threadId": "$SESSION", "turnId": "$TURN", "item": {"type": "hologram"}}},
        {"method": "item/completed", "params": 7},
        {"method": "thread/tokenUsage/updated", "params": total(200)},
        {"method": "thread/tokenUsage/updated", "params": total(100)},
        {"method": "turn/completed", "params": {"threadId": "$SESSION", "turn": {"id": "earlier", "status": "completed", "items": stale}}},
        {"method": "turn/completed", "params": {"threadId": "subagent", "turn": {"id": "$TURN", "status": "completed", "items": stale}}},
        {"type": "result", "subtype": "success", "result": "Stale.", "user_message_uuids": ["earlier"]},
        {"type": "assistant", "uuid": "line-2", "message": {"id": "other", "content": [], "usage": {"input_tokens": 5000}}},
        {"method": "session/update", "params": {"sessionId": "other", "update": chunk}},
        {"method": "session/update", "params": {"sessionId": "$SESSION", "update": {"sessionUpdate": "hologram"}}},
        {"id": 1, "result": {"stopReason": "end_turn"}},
    ]);
    let answers = [bash("true"), call("Emit", json!({"lines": lines})), Answer::text("Fresh.")];
    let crew = Crew::new(driver, play(answers.map(|answer| answer.with_usage(100, 10)).into()));
    let ended = crew.run("The objective");
    assert!(ended["output"] == "Fresh." && ended["usage"]["inputTokens"] == 300, "{ended}");
    lacks(&crew.team.task(&["run", "log", "task-1/run-1"]), &["Stale."]);
}

for_drivers!(usage_that_is_not_reported_is_null_and_estimated_for_the_budget: codex, claude, acp);
fn usage_that_is_not_reported_is_null_and_estimated_for_the_budget(driver: &str) {
    let crew = Crew::with(driver, "unmetered", play(vec![]), |_| {});
    let usage = crew.run("The objective")["usage"].take();
    assert!(usage.as_object().unwrap().values().all(Value::is_null), "{usage}");
    let spent = crew.team.task(&["usage", TASK]);
    assert!(spent["sessions"][0]["spend"]["tokens"].as_u64().unwrap() > 0, "{spent}");
}

for_drivers!(a_conversation_that_cannot_be_resumed_starts_again_from_its_record: codex, claude, acp);
fn a_conversation_that_cannot_be_resumed_starts_again_from_its_record(driver: &str) {
    let answers =
        [bash("echo found-$((6*7))"), Answer::text("First report."), Answer::text("Second report.")];
    let crew =
        Crew::with(driver, "forgetful", play(answers.map(|answer| answer.with_usage(100, 1)).into()), |_| {});
    assert_eq!(crew.run("The objective")["output"], "First report.");
    let run = text(&crew.team.task(&["work", "reject", "task-1/work-1", "--reason", "Not so."])["runs"][0]);
    let ended = crew.team.wait(&run);
    assert!(ended["output"] == "Second report." && ended["usage"]["inputTokens"] == 100, "{ended}");
    holds(&crew.last().raw, &["You are a Worker", "found-42", "First report."]);
    assert_eq!(crew.last().raw.matches("Not so.").count(), 1);
}

for_drivers!(input_whose_delivery_is_in_doubt_is_not_sent_again: codex, claude, acp);
fn input_whose_delivery_is_in_doubt_is_not_sent_again(driver: &str) {
    let crew = Crew::with(driver, "deaf", play(vec![]), |_| {});
    crew.team.begin(&[super::NETWORK]);
    let item = crew.team.item("The objective", &[]);
    let message = text(&crew.send(&item, "Mind this.", &[])["id"]);
    let (run, heard) = (crew.team.dispatch(&item), crew.team.workspace("work-1").join("heard"));
    wait_until("it has the input", || std::fs::remove_file(&heard).is_ok());
    crew.team.kill_controller();
    let failure = crew.team.wait(&run)["failure"].take();
    assert!(
        failure["code"] == "delivery_unknown" && failure["agent"]["phase"] == "submit" && !heard.exists(),
        "{failure}"
    );
    assert_eq!(crew.team.task(&["message", "show", &message])["status"], "unknown");
}

for_drivers!(a_used_up_allowance_parks_the_run: codex, claude);
fn a_used_up_allowance_parks_the_run(driver: &str) {
    let crew = Crew::new(driver, |_| Answer::error(429, "The limit is reached"));
    let (_, run) = crew.dispatch("The objective");
    wait_until("it is parked", || crew.team.task(&["run", "show", &run])["status"] == "parked");
}

#[test]
fn an_agent_that_stops_at_a_refusal_is_told_why_and_goes_on() {
    let crew = Crew::new("acp", play(vec![call("Write", json!({"path": "/outside", "content": "x"}))]));
    assert_eq!(crew.run("The objective")["output"], "done");
    holds(&crew.last().raw, &["A call was refused", "/outside leads outside the project"]);
}

for_drivers!(a_call_after_the_last_message_leaves_that_the_report: acp);
fn a_call_after_the_last_message_leaves_that_the_report(driver: &str) {
    let crew = Crew::new(driver, play(vec![bash("true").with_text("The report."), Answer::text("")]));
    assert_eq!(crew.run("The objective")["output"], "The report.");
}

for_drivers!(a_conversation_outlasts_a_fault_that_would_stop_a_new_one_too: codex, claude, acp);
fn a_conversation_outlasts_a_fault_that_would_stop_a_new_one_too(driver: &str) {
    let mut crew = Crew::new(driver, play(vec![Answer::text("First report.")]));
    crew.run("The objective");
    for (quirks, status) in [("broken", "failed"), ("", "completed")] {
        let agents = json!({"it": super::entry(driver, &crew.model, quirks)});
        crew.team.fields["agents"] = agents;
        crew.model = crew.team.serve(crew.model);
        assert_eq!(crew.team.wait(&crew.team.dispatch("task-1/work-1"))["status"], status);
    }
    holds(&crew.last().raw, &["First report."]);
    lacks(&crew.last().raw, &["cannot be resumed"]);
}
