use serde_json::{Value, json};
use tenon_testkit::{Answer, ScriptedModel};

use super::Editor;
use crate::audit::{audited, events, story};
use crate::world::{ALL, KEY, World, bash, call, holds, is_running, lacks, read};

const PIXEL: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAACklEQVR4nGMAAQAABQABDQottAAAAABJRU5ErkJggg==";

fn write(path: &str) -> Answer {
    call("Write", json!({"path": path, "content": "text\n"}))
}

#[test]
fn a_turn_streams_its_text_and_asks_with_the_exact_diff() {
    let (world, log) = audited(json!({}));
    let edit = call("Edit", json!({"path": "README.md", "find": "small", "replace": "fine"}));
    let answers =
        vec![read("README.md").with_text("Looking. "), edit, Answer::text(format!("a\x1b[2J {KEY}"))];
    let _model = world.serve(ScriptedModel::play(answers));
    let mut editor = Editor::open(&world, &[]);
    let question = editor.turn("go", &["allow_once"]).remove(0);

    let path = world.project.join("README.md");
    let diff = json!([{"type": "diff", "path": path, "oldText": "a small project\n", "newText": "a fine project\n"}]);
    let (calls, ended) = (editor.updates("tool_call"), editor.ended_calls());
    assert_eq!((&question["toolCall"]["content"], &ended[1]["content"]), (&diff, &diff));
    assert_eq!(question["toolCall"]["toolCallId"], calls[1]["toolCallId"]);
    assert_eq!(
        [&calls[0]["kind"], &calls[1]["kind"], &calls[1]["title"]],
        ["read", "edit", "Edit README.md"]
    );
    assert_eq!(calls[0]["locations"], json!([{"path": path}]));
    holds(&ended[0], &["completed", "a small project"]);
    assert_eq!(editor.text("agent_message_chunk"), "Looking. a [masked:TEST_API_KEY]");
    assert!(editor.updates("usage_update")[0]["used"].as_u64().unwrap() > 0);
    assert_eq!(world.read("README.md"), "a fine project\n");
    let asked = ["Edit tool_decision ask", "Edit tool_approval allow_once", "Edit tool_finished"];
    assert_eq!(story(&log)[4..], asked);
    assert_eq!(events(&log)[0]["session_id"], editor.session);
    assert_eq!(editor.rpc.leave().exits(0).err, "");
}

#[test]
fn only_an_offered_yes_allows_a_call() {
    let (world, log) = audited(json!({}));
    let _model = world.serve(ScriptedModel::play(["a", "b", "c", "d", "e", "f"].map(write).into()));
    let mut editor = Editor::open(&world, &[]);
    let prompt = editor.begin("go");
    editor.answer("reject_once");
    for mut answer in [
        json!({"result": {"outcome": {"outcome": "selected", "optionId": "yes"}}}),
        json!({"result": {"outcome": {"outcome": "cancelled"}}}),
        json!({"error": {"code": -32601, "message": "no such method"}}),
    ] {
        answer["id"] = editor.question()["id"].take();
        editor.rpc.send(answer);
    }
    holds(&editor.answer("allow_always")["options"], &["Allow file changes for this session"]);
    editor.ends(prompt, "end_turn");
    assert_eq!(
        ["a", "b", "c", "d", "e", "f"].map(|it| world.has(it)),
        [false, false, false, false, true, true]
    );
    assert_eq!(editor.ended_calls()[5]["content"][0]["newText"], "text\n");
    holds(&story(&log).join("\n"), &["tool_approval deny user", "tool_approval allow_session"]);
}

#[test]
fn a_command_is_shown_whole_with_what_it_would_get() {
    let world = World::new();
    let command = "echo '```' \u{202e}\nrm -r x\u{200b}";
    let _model = world
        .serve(ScriptedModel::play(vec![call("Bash", json!({"command": command, "grants": ["network"]}))]));
    let question = Editor::open(&world, &[]).turn("go", &["reject_once"]).remove(0);
    let shown = question["toolCall"]["content"][0]["content"]["text"].as_str().unwrap();
    holds(shown, &["````\necho '```' \\u{202e}\nrm -r x\\u{200b}\n````", "the network", "may change files"]);
    assert_eq!(question["toolCall"]["kind"], "execute");
}

#[test]
fn modes_decide_what_is_asked_even_while_a_question_is_open() {
    let (world, log) = audited(json!({}));
    let answers = vec![write("a"), Answer::text("no"), write("b"), Answer::text("yes")];
    let _model = world.serve(ScriptedModel::play(answers));
    let mut editor = Editor::start(&world, &[]);
    let modes = editor.create(json!({"cwd": world.project, "mcpServers": []}))["modes"].take();
    assert_eq!(
        (&modes["currentModeId"], modes["availableModes"].as_array().unwrap().len()),
        (&json!("ask"), 3)
    );
    let prompt = editor.begin("go");
    let question = editor.question();
    editor.set_mode("read-only");
    editor.ends(prompt, "end_turn");
    let withdrawal = editor.rpc.until(|message| message["method"] == "$/cancel_request");
    assert_eq!(withdrawal["params"]["requestId"], question["id"]);
    editor.rpc.send(
        json!({"id": question["id"], "result": {"outcome": {"outcome": "selected", "optionId": "once"}}}),
    );
    editor.set_mode("sandbox");
    editor.turn("again", &[]);
    assert_eq!((world.has("a"), world.has("b")), (false, true));
    assert_eq!(story(&log)[2..4], ["Write tool_approval withdrawn", "Write tool_finished permission_denied"]);
    let wrong = json!({"sessionId": editor.session, "modeId": "yolo"});
    holds(&editor.rpc.refused("session/set_mode", wrong, -32602), &["read-only, ask and sandbox"]);
}

#[test]
fn cancelling_ends_a_command_a_question_or_a_wait_and_the_session_goes_on() {
    let (world, log) = audited(json!({}));
    let answers =
        vec![bash("echo begun; sleep 6001.5"), write("a"), Answer::silence(), Answer::text("alive")];
    let model = world.serve(ScriptedModel::play(answers));
    let mut editor = Editor::open(&world, &[]);
    let (running, queued) = (editor.begin("one"), editor.begin("never"));
    editor.answer("allow_once");
    editor.wait_for_output("begun");
    editor.cancel();
    [running, queued].into_iter().for_each(|prompt| editor.ends(prompt, "cancelled"));
    assert!(!is_running("6001.5"));

    let asking = editor.begin("two");
    editor.question();
    editor.cancel();
    editor.ends(asking, "cancelled");
    assert_eq!(story(&log)[6..], ["Write tool_approval withdrawn", "Write tool_finished tool_cancelled"]);
    assert!(editor.ended_calls().iter().map(|call| &call["status"]).eq(["failed", "failed"]));

    let waiting = editor.begin("three");
    model.wait_for(3);
    editor.rpc.send(json!({"method": "$/cancel_request", "params": {"requestId": waiting}}));
    editor.ends(waiting, "cancelled");
    editor.turn("four", &[]);
    assert_eq!((&*editor.text("agent_message_chunk"), world.has("a")), ("alive", false));
    lacks(&model.wait_for(4).raw, &["never"]);
}

#[test]
fn links_enclosed_text_and_images_reach_the_model_by_the_rules_of_files() {
    let world = World::new();
    world.write(".env", "PLAIN=not-for-the-model\n");
    let model = world.serve(ScriptedModel::play(vec![]));
    let mut editor = Editor::open(&world, &[]);
    let uri = |name: &str| format!("file://{}/{name}", world.project.display()).replace(' ', "%20");
    let link = |uri: String| json!({"type": "resource_link", "name": "x", "uri": uri});
    let prompt = editor.begin_with(json!([
        {"type": "text", "text": "see"},
        link(uri("README.md")),
        link(uri(".env")),
        link(format!("file://{}/.gitconfig", world.home.display())),
        {"type": "resource", "resource": {"uri": uri("a.rs#L1:2"), "text": format!("unsaved {KEY}")}},
        {"type": "image", "mimeType": "image/jpeg", "data": PIXEL},
        {"type": "image", "mimeType": "image/png", "data": &PIXEL[..60]},
    ]));
    editor.ends(prompt, "end_turn");
    let request = model.wait_for(1).raw;
    holds(
        &request,
        &["see @", "a small project", "my project/a.rs#L1:2", "unsaved [masked:", "data:image/png;base64,"],
    );
    lacks(&request, &["not-for-the-model", "test@example.com", KEY]);
    assert_eq!(request.matches("data:image").count(), 1);
    assert_eq!(editor.text("agent_thought_chunk").matches("Did not attach").count(), 3);
}

#[test]
fn failures_and_budgets_are_told_apart() {
    let mut world = World::new();
    world.fields = json!({"maxSteps": 1, "retry": {"baseDelayMs": 1}});
    let answers = vec![Answer::error(401, "wrong key"), Answer::error(503, "busy"), read("README.md")];
    let _model = world.serve(ScriptedModel::play(answers));
    let mut editor = Editor::start(&world, &[]);
    editor
        .rpc
        .ok("initialize", json!({"protocolVersion": 1, "clientCapabilities": {"session": {"notices": {}}}}));
    editor.create(json!({"cwd": world.project, "mcpServers": []}));
    let prompt = json!({"sessionId": editor.session, "prompt": [{"type": "text", "text": "go"}]});
    holds(&editor.rpc.refused("session/prompt", prompt, -32603), &["wrong key"]);
    let prompt = editor.begin("go");
    editor.ends(prompt, "max_turn_requests");
    holds(&Value::from(editor.updates("notice")), &["busy", "starts again", "budget of 1 step"]);
}

#[test]
fn commands_undo_a_turn_and_load_a_skill() {
    let world = World::new();
    world.write(
        ".agents/skills/tidy/SKILL.md",
        "---\nname: tidy\ndescription: Tidies up\n---\nSweep the floor.\n",
    );
    let model = world.serve(ScriptedModel::play(vec![bash("echo x > made")]));
    let mut editor = Editor::open(&world, ALL);
    let offered =
        editor.rpc.until(|it| it["params"]["update"]["sessionUpdate"] == "available_commands_update");
    holds(&offered, &["\"undo\"", "\"compact\"", "Tidies up"]);
    editor.turn("/tidy now", &[]);
    holds(&model.wait_for(1).raw, &["Sweep the floor."]);
    holds(&editor.turn("/undo", &["reject_once"])[0], &["made"]);
    assert!(world.has("made"));
    editor.turn("/undo", &["allow_once"]);
    assert!(!world.has("made"));
    editor.turn("/redo", &["allow_once"]);
    assert_eq!((&*world.read("made"), model.requests().len()), ("x\n", 2));
}
