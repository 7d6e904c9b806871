//! What the commands that only show things say, and that it can be relied on.

use serde_json::{Value, json};
use tenon_testkit::{Answer, ScriptedModel};

use super::{REPORT, Role, TASK, Team, input, requests_of, role, text, worker};
use crate::world::{World, holds, lacks};

fn references(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(references).collect(),
        Value::Object(fields) => {
            let own = fields.get("contextRef").and_then(Value::as_str).map(String::from);
            own.into_iter().chain(fields.values().flat_map(references)).collect()
        }
        _ => Vec::new(),
    }
}

#[test]
fn a_result_shows_its_report_and_every_printed_reference_can_be_cited() {
    let team = Team::new();
    let model = team.serve(ScriptedModel::start(|request| match input(request) {
        words if words.contains("«silent»") => Answer::text(""),
        words if words.contains("«long»") => Answer::text("x ".repeat(150_000)),
        _ => worker(request),
    }));
    team.begin(&[]);
    let item = team.worked("true");
    assert_eq!(team.wait(&team.dispatch(&team.item("silent", &[])))["status"], "failed");
    team.worked("long");

    let result = team.task(&["message", "show", "task-1/message-1"]);
    assert_eq!(result["report"], REPORT);
    let shown = team.text(&["task", "message", "show", "task-1/message-1"]).exits(0).out;
    holds(&shown, &["not parsed", &text(&result["contextRef"])]);
    assert_eq!(team.task(&["message", "show", "task-1/message-2"])["failure"]["code"], "empty_reply");

    std::fs::write(team.workspace("main").join("largest"), "a\n".repeat(128 * 1024)).unwrap();
    let mut printed = vec![
        team.task(&["artifact", "save", TASK, "largest"]),
        team.task(&["message", "list", TASK]),
        team.task(&["work", "show", &item]),
        team.task(&["decision", "add", TASK, "a-choice"]),
        team.ok(&["project", "knowledge", "add", "my-project", "accepted-fact"]),
        team.ok(&["project", "knowledge", "propose", "my-project", "proposed-fact"]),
    ];
    printed.extend([1, 2, 3].map(|number| team.task(&["run", "show", &format!("task-1/run-{number}")])));
    let all = references(&printed.into());
    for wanted in ["message-1@", "message-2@", "run-1@", "run-2@", "artifact-1@", "knowledge-1@"] {
        assert!(all.iter().any(|reference| reference.contains(wanted)), "{wanted} in {all:?}");
    }
    let last = team.item("true", &[]);
    let mut dispatch = vec!["work", "dispatch", &last];
    dispatch.extend(all.iter().flat_map(|reference| ["--context-ref", reference]));
    team.wait(&text(&team.task(&dispatch)["runs"][0]));
    let request = model.requests().pop().unwrap();
    holds(
        input(&request),
        &[&format!("{}\n  Report: 完成", text(&result["contextRef"])), "task-1/run-2 failed"],
    );
    lacks(&request.raw, &["proposed-fact"]);
}

#[test]
fn a_session_shows_its_workspace_and_the_projects_that_it_may_change() {
    let mut team = Team::new();
    team.fields = json!({"roles": {"scout": {"access": "read"}}});
    let model = team.serve(ScriptedModel::start(|request| match role(request) {
        Role::Leader => Answer::silence(),
        _ => worker(request),
    }));
    team.ok(&["project", "add", ".", "--name", "app"]);
    team.ok(&["project", "add", ".", "--name", "lib"]);
    team.task(&["create", "--project", "app", "--project", "lib", "--title", "Both"]);
    let folder = |name: &str| team.state.canonicalize().unwrap().join("work/task-1").join(name);
    let inspect = |role: &str| team.task(&["role", "session", "inspect", TASK, role]);

    team.task(&["message", "send", TASK, "Plan it."]);
    model.wait_for(1);
    assert_eq!(inspect("leader")["workspace"], json!([folder("main/app"), folder("main/lib")]));
    assert_eq!(inspect("leader")["writableProjects"], json!([]));
    team.task(&["activate", TASK]);
    assert_eq!(inspect("leader")["writableProjects"], json!(["app", "lib"]));

    for (role, name, writable) in [("worker", "work-1", json!(["lib"])), ("scout", "work-2", json!([]))] {
        let item = team.item("touch made", &["--project", "lib"]);
        team.wait(&text(&team.task(&["work", "dispatch", &item, "--role", role])["runs"][0]));
        let session = inspect(&item);
        assert_eq!(session["workspace"], json!([folder(name).join("lib")]));
        assert_eq!(session["writableProjects"], writable);
        assert_eq!(folder(name).join("lib/made").exists(), role == "worker");
    }
    let shown = team.text(&["task", "role", "session", "inspect", TASK, "task-1/work-1"]).exits(0).out;
    holds(&shown, &["Writable projects", "work-1/lib"]);
}

#[test]
fn the_capabilities_of_a_role_are_the_tools_that_it_gets() {
    let (team, model) = Team::manual(&[]);
    team.worked("true");
    let mut given = requests_of(&model, Role::Worker)[0].tool_names.clone();
    given.retain(|name| name.starts_with(char::is_lowercase));
    given.sort();
    let listed = team.ok(&["capability", "search", "--caller", "worker"]);
    let mut listed: Vec<_> = listed["items"].as_array().unwrap().iter().map(|it| text(&it["tool"])).collect();
    listed.sort();
    assert!(!listed.is_empty() && listed == given, "{listed:?} {given:?}");
}

#[test]
fn an_operation_is_found_by_words_and_described_by_either_name() {
    let world = World::new();
    let found = world.text(&["capability", "search", "GRANT issue"]).exits(0).out;
    holds(&found, &["task grant issue", "authorize"]);
    lacks(&found, &["client", "task work"]);
    assert_eq!(world.ok(&["capability", "search", "nothing-like-it"])["items"], json!([]));

    let dispatch = world.ok(&["capability", "describe", "task", "work", "dispatch"]);
    assert_eq!(dispatch, world.ok(&["capability", "describe", "work_dispatch"]));
    assert_eq!(dispatch["callers"], json!(["user", "client", "leader"]));
    assert_eq!(dispatch["inputSchema"]["required"], json!(["id"]));
    let error = world.tenon(&["capability", "describe", "work_vanish"]).exits(1).error();
    assert_eq!(error["code"], "unknown_operation");
    holds(&error["hint"], &["capability search"]);
}
