//! Checklists, subagents and the model's questions in an editor.

use serde_json::json;
use tenon_testkit::ScriptedModel;

use super::Editor;
use crate::chat::inquiries::ask_user;
use crate::checklist::todo;
use crate::subagents::{WRITER, cast, start};
use crate::world::{World, bash, holds};

#[test]
fn the_checklist_is_the_plan_also_after_a_resume() {
    let world = World::new();
    let _model = world.serve(ScriptedModel::play(vec![todo()]));
    let mut editor = Editor::open(&world, &[]);
    editor.turn("go", &[]);
    let plans = editor.updates("plan");
    assert_eq!(
        plans[0]["entries"][1],
        json!({"content": "Mend it", "priority": "medium", "status": "in_progress"})
    );
    editor.rpc.leave();
    for method in ["session/load", "session/resume"] {
        let mut again = Editor { session: editor.session.clone(), ..Editor::start(&world, &[]) };
        again.rpc.ok(method, json!({"sessionId": again.session, "cwd": world.project, "mcpServers": []}));
        assert_eq!(again.updates("plan"), plans);
        again.rpc.leave();
    }
}

#[test]
fn a_subagents_calls_are_shown_and_asked_about_under_its_job() {
    let world = World::new();
    let _model = world.serve(cast(vec![start("job-a", WRITER)], vec![("job-a", vec![bash("touch made")])]));
    let mut editor = Editor::open(&world, &[]);
    let question = editor.turn("go", &["allow_once"]).remove(0);
    assert_eq!(question["toolCall"]["title"], "Do job-a › touch made");
    assert!(world.has("made") && editor.ended_calls().len() == 2);
    assert_eq!(editor.text("agent_message_chunk"), "done");
}

#[test]
fn a_question_is_a_form_or_else_a_choice_among_its_options() {
    let world = World::new();
    let model = world.serve(ScriptedModel::play(vec![ask_user()]));
    let questions = Editor::open(&world, &[]).turn("go", &["allow_once", "reject_once"]);
    holds(&questions[0], &["Which colour?", "Blue: Cold"]);
    holds(&model.wait_for(2).tool_results[0], &["answered: Red", "gave no answer"]);

    let model = world.serve(ScriptedModel::play(vec![ask_user()]));
    let mut editor = Editor::able_to(json!({"elicitation": {"form": {}}}), &world, &[]);
    editor.create(json!({"cwd": world.project, "mcpServers": []}));
    let prompt = editor.begin("go");
    for (list, content) in [("oneOf", json!({"answer": "Green"})), ("anyOf", json!({"choice": ["0", "2"]}))] {
        let form = editor.rpc.until(|message| message["method"] == "elicitation/create");
        assert_eq!(form["params"]["sessionId"], editor.session);
        holds(&form["params"]["requestedSchema"], &[list, "own words"]);
        editor.rpc.send(json!({"id": form["id"], "result": {"action": "accept", "content": content}}));
    }
    editor.ends(prompt, "end_turn");
    holds(&model.wait_for(2).tool_results[0], &["answered: Green", "answered: Head; Foot"]);
}
