//! The `Todo` tool.

use serde_json::json;
use tenon_testkit::{Answer, ScriptedModel};

use crate::world::{World, call, holds};

pub fn todo() -> Answer {
    let todos = json!([
        {"content": "Read it", "status": "completed", "activeForm": "Reading it"},
        {"content": "Mend\u{1b}[2J it", "status": "in_progress", "priority": "high", "id": "2"},
        {"content": "Test it", "status": "pending"},
    ]);
    call("TodoWrite", json!({"todos": todos}))
}

#[test]
fn it_takes_each_agents_shape_and_a_run_shows_it() {
    let world = World::new();
    let codex = json!({"explanation": "Why.", "plan": [{"step": "Ship it", "status": "pending"}]});
    let wrong = json!({"todos": [{"content": "A", "status": "soon"}]});
    let model =
        world.serve(ScriptedModel::play(vec![todo(), call("update_plan", codex), call("Todo", wrong)]));
    let ran = world.text(&["run", "go"]).exits(0);
    holds(&ran.err, &["Todo 1 of 3 done", "[x] Read it", "[>] Mend it", "[ ] Test it", "[ ] Ship it"]);
    let results = model.wait_for(4).tool_results;
    assert_eq!(results[..2], ["Noted: 1 of 3 done.", "Noted: 0 of 1 done."]);
    holds(&results[2], &["status of item 1", "in_progress"]);
}

#[test]
fn it_outlasts_a_resume_and_a_summary() {
    let world = World::new();
    let id = world.play(vec![todo(), Answer::text("Later.")], &[]).exits(0).session();
    let model = world.serve(ScriptedModel::start(|_| Answer::text("A summary.")));
    let ran = world.start(&["repl", "--session", &id]).feed("/compact\ngo on\n/quit\n").finish().exits(0);
    holds(&ran.out, &["Checklist · 1 of 3 done", "[>] Mend it"]);
    let request = model.wait_for(2);
    assert!(request.tool_results.is_empty());
    holds(&request.user_texts.concat(), &["Your checklist:\n[x] Read it\n[>] Mend it\n[ ] Test it"]);
}
