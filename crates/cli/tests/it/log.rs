//! The log, and the file for a bug report.

use std::fs;

use serde_json::json;
use tenon_testkit::Answer;

use crate::mcp::stand_in::{StandIn, reader, with};
use crate::world::{ALL, KEY, World, bash, call, holds, lacks};

fn log(world: &World) -> String {
    world.read(world.state.join("logs/tenon.log"))
}

#[test]
fn a_run_with_nothing_to_log_writes_none() {
    let world = World::new();
    world.play(vec![bash("false")], ALL).exits(0);
    assert!(!world.state.join("logs").exists());
}

#[test]
fn a_providers_refusal_is_logged_on_one_line_without_the_key() {
    let world = World::new();
    world.play(vec![Answer::error(400, &format!("bad key {KEY}\n\x1b[2Jforged"))], &[]).exits(1);
    let log = log(&world);
    holds(&log, &["WARN tenon_models: ", "400", "bad key [masked:"]);
    lacks(&log, &[KEY, "\x1b", "\nforged", "DEBUG"]);
}

#[test]
fn debug_adds_what_was_done_and_trace_the_bodies() {
    let mut world = World::new();
    world.write(".env", "DB_PASSWORD=Tr0ub4dor3xy\n");
    world.env.insert("TENON_LOG".into(), "debug".into());
    world.play(vec![bash("echo Tr0ub4dor3xy")], ALL).exits(0);
    holds(
        &log(&world),
        &["POST http://127.0.0.1", " 200 ", "tenon_sandbox: Started a sandbox", "echo [masked:"],
    );
    lacks(&log(&world), &["Do the job."]);
    world.env.insert("TENON_LOG".into(), "TRACE".into());
    world.play(vec![Answer::text("Tr0ub4dor3xy")], &[]).exits(0);
    holds(&log(&world), &["Do the job.", "Received "]);
    lacks(&log(&world), &[KEY, "Tr0ub4dor3xy"]);
    world.env.insert("TENON_LOG".into(), "loud".into());
    holds(&world.text(&["doctor"]).exits(2).err, &["TENON_LOG", "debug or trace"]);
}

#[test]
fn a_trace_has_no_secret_that_came_in_pieces_or_escaped() {
    let secret = r#"Tr0ub4dor"3xyZw9"#;
    let chunk = |delta| json!({"choices": [{"index": 0, "delta": delta}]});
    for ending in [Answer::text(secret), Answer::events([chunk(json!({"content": "Tr0ub4dor"}))])] {
        let mut world = World::new();
        world.env.extend([("TENON_LOG".into(), "trace".into()), ("DB_PASSWORD".into(), secret.into())]);
        world.fields = json!({"retry": {"maxRetries": 0}});
        let first = call("Search", json!({"pattern": secret})).with_reasoning(secret).with_text(secret);
        world.play(vec![first, ending], &[]);
        holds(
            &log(&world),
            &[r#""content":"…""#, r#""finish_reason":"tool_calls""#, r#""pattern":"[masked:DB_PASSWORD]""#],
        );
        lacks(&log(&world), &["Tr0u", "3xyZw9"]);
    }
}

#[test]
fn an_mcp_servers_requests_are_logged_without_its_path_query_or_headers() {
    let server = StandIn::of(vec![reader("look")]);
    let mut world = World::new();
    let entry = json!({"url": server.url("/mcp?team=blue-query"), "headers": {"X-Team": "blue-header"}});
    world.fields = json!({"mcpServers": {"s": with(entry, json!({"required": true}))}});
    world.env.insert("TENON_LOG".into(), "trace".into());
    world.play(vec![call("mcp__s__look", json!({"at": "blue-header"}))], &[]).exits(0);
    let posted = format!("tenon_extensions: POST {}: answered after", server.url(""));
    holds(&log(&world), &[&posted, "Sending to s: ", "tools/call", "Received from s: "]);
    let own: String = log(&world).lines().filter(|line| line.contains("tenon_extensions")).collect();
    lacks(&own, &["blue-", "/mcp"]);
}

#[test]
fn a_full_log_is_moved_aside() {
    let world = World::new();
    world.write(world.state.join("logs/tenon.log"), "old line\n".repeat(500_000));
    world.write(world.state.join("logs/tenon.1.log"), "oldest\n");
    for _ in 0..2 {
        world.play(vec![Answer::error(400, "refused")], &[]).exits(1);
    }
    assert!(log(&world).len() < 10_000);
    assert!(world.read(world.state.join("logs/tenon.1.log")).starts_with("old line\n"));
}

#[test]
fn a_report_has_the_findings_the_configuration_and_the_log() {
    let mut world = World::new();
    world.fields = json!({"headers": {"X-Team": "blue-team"}});
    world.play(vec![Answer::error(400, "no such model")], &[]).exits(1);
    let path = world.ok(&["doctor", "--report"])["report"].as_str().unwrap().to_owned();
    let report = fs::read_to_string(&path).unwrap();
    holds(&report, &[env!("CARGO_PKG_VERSION"), "sandbox", "\"model\": \"scripted\"", "no such model"]);
    lacks(&report, &[KEY, "blue-team"]);

    world.write(world.state.join("config.json"), "{");
    holds(&world.text(&["doctor", "--report"]).exits(1).out, &[&path]);
    holds(&fs::read_to_string(&path).unwrap(), &["config.json", "no such model"]);
}

#[test]
fn a_warning_in_a_conversation_is_logged() {
    let world = World::new();
    world.write(".env", "DB_PASSWORD=Tr0ub4dor3xy\n");
    world.start(&["repl", "--model", "fake"]).feed("see @.env\n").finish();
    assert_eq!(log(&world).matches("Did not attach .env").count(), 1);
}

#[test]
fn a_log_that_is_asked_for_is_written_in_a_new_home_too() {
    let mut world = World::new();
    world.env.insert("TENON_LOG".into(), "debug".into());
    let state = world.home.join("new");
    world.tenon(&["sessions", "list", "--state-dir", state.to_str().unwrap()]);
    holds(&world.read(state.join("logs/tenon.log")), &["store_not_found"]);
}
