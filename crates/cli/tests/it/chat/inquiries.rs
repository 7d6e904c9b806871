//! The questions of the model, of its subagents and of MCP servers.

use std::io::{BufRead, BufReader, Write};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tenon_testkit::{Answer, ScriptedModel};

use super::{Chat, ESC, script};
use crate::mcp::stand_in::{Reply, StandIn, reader, says, with};
use crate::subagents::{WRITER, cast, start};
use crate::world::{KEY, World, bash, call, holds, lacks};

pub fn ask_user() -> Answer {
    let colours = json!([{"label": "Red", "description": "Warm"}, {"label": "Blue", "description": "Cold"}]);
    let questions = json!([
        {"question": "Which colour?", "header": "Colour", "options": colours, "multiSelect": false},
        {"question": "Which parts?", "options": ["Head", "Body", "Foot"], "multiSelect": true},
    ]);
    call("AskUserQuestion", json!({"questions": questions}))
}

/// Sends `go` to the line UI, and each line a pause after its cue has been shown. It gives all that was shown.
fn converse(world: &World, exchanges: &[(&str, &str)], pause: Duration) -> String {
    let mut running = world.start(&["repl"]);
    let mut input = running.child().stdin.take().unwrap();
    let mut lines = BufReader::new(running.child().stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut shown = String::new();
    input.write_all(b"go\n").unwrap();
    for (cue, answer) in exchanges.iter().chain([&("Heard", "/quit")]) {
        let is_shown = lines.any(|line| {
            shown += &format!("{line}\n");
            line.contains(cue) || line.contains("Heard")
        });
        assert!(is_shown && shown.contains(cue), "{cue:?} is missing from: {shown}");
        std::thread::sleep(pause);
        writeln!(input, "{answer}").unwrap();
    }
    running.finish().exits(0);
    shown
}

#[test]
fn a_run_has_nobody_to_ask() {
    let ran = World::new().play(vec![ask_user()], &[]).exits(0);
    assert!(!ran.requests[0].tool_names.contains(&"AskUser".into()));
    holds(&ran.results()[0], &["There is no tool"]);
}

#[test]
fn the_terminal_takes_a_key_or_a_typed_answer_and_esc_stops_the_turn() {
    let chat = Chat::new(vec![ask_user(), crate::checklist::todo(), ask_user()], &[]);
    chat.press("go\r");
    holds(&chat.shows("Your answer?"), &["The agent asks: Colour", "Which colour?", "2  Blue: Cold"]);
    chat.press("2");
    chat.press_at("Type their numbers", "t");
    chat.press_at("Enter answers", "3, 1\r");
    chat.shows("[>] Mend it");
    chat.press_at("Type an answer", ESC);
    chat.settles("Cancelled");
    holds(&chat.last_request().tool_results[0], &["answered: Blue", "answered: Head; Foot"]);
}

#[test]
fn the_line_ui_takes_words_and_a_refusal() {
    let world = World::new();
    let model = world.serve(script(vec![ask_user()]));
    converse(&world, &[("Which colour?", &format!("no, use {KEY}")), ("Which parts?", "n")], Duration::ZERO);
    holds(&model.wait_for(2).tool_results[0], &["answered: no, use [masked:", "gave no answer"]);
}

#[test]
fn a_subagent_asks_the_same_user_and_its_calls_are_shown() {
    let steps = vec![
        bash("echo made-$((1+1)) | tee made"),
        call("AskUser", json!({"question": "Go on?", "options": ["Yes"]})),
    ];
    let chat = Chat::start(World::new(), cast(vec![start("job-a", WRITER)], vec![("job-a", steps)]), &[]);
    chat.press("go\r");
    holds(&chat.shows("Allow once"), &["From the subagent “Do job-a”"]);
    chat.press("y");
    chat.press_at("Your answer?", "1");
    chat.settles("done");
    holds(
        &chat.lines().join("\n"),
        &["✓ Do job-a › $ echo", "made-2", "✓ Agent Do job-a", "report of job-a"],
    );
    holds(&chat.model.requests()[3].tool_results[1], &["answered: Yes"]);
}

fn form() -> Value {
    let colours = json!([{"const": "#f00", "title": "Red"}, {"const": "#00f", "title": "Blue"}]);
    let fields = json!({
        "mail": {"type": "string", "format": "email", "title": "Address"},
        "age": {"type": "integer", "minimum": 18, "default": 30},
        "colour": {"type": "string", "oneOf": colours},
        "news": {"type": "boolean"},
    });
    json!({"message": "Sign up.", "requestedSchema": {"type": "object", "properties": fields, "required": ["mail"]}})
}

fn world_with(server: &Arc<StandIn>, more: Value) -> (World, ScriptedModel) {
    let mut world = World::new();
    world.fields = json!({"mcpServers": {"s": with(server.stdio(), with(json!({"required": true}), more))}});
    let model = world.serve(script(vec![call("mcp__s__join", json!({}))]));
    (world, model)
}

/// It sends a form during each call, and ends the call once that is answered.
fn eliciting() -> Arc<StandIn> {
    let request = json!({"jsonrpc": "2.0", "id": "form", "method": "elicitation/create", "params": form()});
    StandIn::scripted(vec![reader("join")], move |method, _| {
        (method == "tools/call").then(|| Reply::After(vec![request.to_string()], Reply::OnceAnswered.into()))
    })
}

#[test]
fn a_servers_form_is_checked_reviewed_and_sent_and_the_call_waits_for_it() {
    let server = eliciting();
    let (world, model) = world_with(&server, json!({"timeoutMs": 2000}));
    let exchanges = [
        ("Address", "nobody"),
        ("must be an email address", "a@b.example"),
        ("│ age", "7"),
        ("must be at least 18", ""),
        ("│ colour", "2"),
        ("│ news", "e"),
        ("Send these answers?", "2"),
        ("Keep a@b.example", ""),
        ("Keep 30", "41"),
        ("Keep Blue", ""),
        ("│ news", ""),
        ("Send these answers?", "1"),
    ];
    // Together, the answers take longer than the call may.
    let shown = converse(&world, &exchanges, Duration::from_millis(200));
    holds(&shown, &["The MCP server s asks", "Sign up.", "Keep 30", "colour: Blue"]);
    assert_eq!(server.got("initialize")[0]["capabilities"]["elicitation"], json!({"form": {}}));
    let sent: Value = serde_json::from_str(&model.wait_for(2).tool_results[0]).unwrap();
    assert_eq!(
        sent["result"],
        json!({"action": "accept", "content": {"mail": "a@b.example", "age": 41, "colour": "#00f"}})
    );
}

#[test]
fn a_server_is_offered_no_forms_where_nobody_can_answer() {
    let server = eliciting();
    let (world, model) = world_with(&server, json!({}));
    world.tenon(&["run", "go"]).exits(0);
    assert_eq!(server.got("initialize")[0]["capabilities"], json!({}));
    holds(&model.wait_for(2).tool_results[0], &["-32602"]);
}

#[test]
fn a_call_that_needs_input_is_made_again_with_the_answer_and_the_servers_state() {
    let server = StandIn::scripted(vec![reader("join")], |method, params| match method {
        "initialize" => Some(Reply::Error(-32601, "Method not found".into())),
        "server/discover" => Some(Reply::Result(json!({
            "resultType": "complete", "supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}},
            "ttlMs": 0, "cacheScope": "private",
        }))),
        "tools/call" if params["requestState"] == "state" => Some(says(params["inputResponses"].to_string())),
        "tools/call" => {
            let params = json!({"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}});
            let requests = json!({"sure": {"method": "elicitation/create", "params": params}});
            Some(Reply::Result(
                json!({"resultType": "input_required", "inputRequests": requests, "requestState": "state"}),
            ))
        }
        _ => None,
    });
    let (world, model) = world_with(&server, json!({}));
    converse(&world, &[("Accept?", "1")], Duration::ZERO);
    assert_eq!(model.wait_for(2).tool_results, [r#"{"sure":{"action":"accept","content":{}}}"#]);
    holds(&server.got("tools/call")[0]["_meta"], &["elicitation"]);

    let (world, model) = world_with(&server, json!({}));
    world.tenon(&["run", "go"]).exits(0);
    assert_eq!(model.wait_for(2).tool_results, [r#"{"sure":{"action":"decline"}}"#]);
    lacks(&server.got("tools/call")[2]["_meta"], &["elicitation"]);
}
