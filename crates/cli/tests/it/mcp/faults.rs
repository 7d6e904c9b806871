//! Servers that are slow, noisy, hung or dead, and the processes that they leave.

use rustix::process::Signal;
use serde_json::json;
use tenon_testkit::ScriptedModel;

use super::stand_in::{Reply, StandIn, notification, reader, says, tool, with};
use super::{ANY_TOOL, having, marker, requiring, use_of};
use crate::world::{call, closed_endpoint, holds, is_running, lacks, wait_until};

/// M3.
#[test]
fn banners_are_skipped_and_stderr_is_drained() {
    let server = StandIn::scripted(vec![reader("look")], |method, _| {
        let noise =
            ["working…", "[1, 2", r#"{"level": "info"}"#, r#"{"jsonrpc": "2.0", "id": 999, "result": {}}"#];
        (method == "tools/call").then(|| Reply::After(noise.map(String::from).into(), says("seen").into()))
    });
    let noisy =
        r#"printf 'Welcome\r\n\n\xff\xfe\n{"log": 1}\n'; yes flood | head -c 20000000 >&2; yes flood >&2 &"#;
    let ran = requiring(server.after(noisy)).play(vec![use_of("look")], &[]).exits(0);
    assert_eq!((ran.results(), &*ran.err), (&["seen".to_owned()][..], ""));
}

/// M4.
#[test]
fn a_turn_does_not_wait_for_a_slow_server_but_its_call_or_a_search_does() {
    let (server, never) = (StandIn::of(vec![reader("look")]), marker());
    for first in [use_of("look"), call("ToolSearch", json!({"query": "s"}))] {
        let held = server.after(r#"until [ -e "$HOME/go" ]; do sleep 0.01; done"#);
        let world = having(json!({"s": held, "never": {"command": "sleep", "args": [never]}}));
        let model = world.serve(ScriptedModel::play(vec![first, use_of("look")]));
        let running = world.start(&["run", "go"]);
        let request = model.wait_for(1);
        holds(&request.raw, &["ToolSearch", "its tools: never, s."]);
        lacks(&request.raw, &["mcp__s__look"]);
        world.write(world.home.join("go"), "");
        running.finish().exits(0);
        let requests = model.requests();
        assert!(requests[1].tool_names.contains(&"mcp__s__look".into()) && !is_running(&never));
        assert_eq!(requests[2].tool_results[1], "look got {}");
    }
}

/// M4.
#[test]
fn a_server_that_dies_in_a_call_fails_it_and_starts_again_at_the_next() {
    for transport in 0..3 {
        let server =
            StandIn::scripted(vec![tool("die"), reader("faint"), reader("look")], |method, params| {
                (method == "tools/call" && params["name"] != "look").then_some(Reply::HangUp)
            });
        let calls = ["die", "look", "faint", "look"];
        let ran =
            requiring(server.entries()[transport].clone()).play(calls.map(use_of).into(), ANY_TOOL).exits(0);
        let [died, second, fainted, fourth] = ran.results() else { panic!() };
        holds(died, &["Error: MCP server s:", "may or may not have taken effect"]);
        holds(fainted, &["Error: MCP server s:", if transport == 0 { "exited with code 3" } else { "" }]);
        assert_eq!([second, fourth], ["look got {}"; 2]);
        assert_eq!(
            server.got("tools/call").iter().map(|it| it["name"].as_str().unwrap()).collect::<Vec<_>>(),
            calls
        );
    }
}

#[test]
fn a_tool_that_is_no_longer_read_only_after_a_restart_is_not_run() {
    let listed = std::sync::atomic::AtomicBool::new(false);
    let server = StandIn::scripted(vec![reader("look")], move |method, _| match method {
        "tools/list" if listed.swap(true, std::sync::atomic::Ordering::SeqCst) => {
            Some(Reply::Result(json!({"tools": [tool("look")]})))
        }
        method => (method == "tools/call").then_some(Reply::HangUp),
    });
    let ran = requiring(server.stdio()).play(vec![use_of("look"); 3], &[]).exits(0);
    holds(&ran.results()[1], &["Not run"]);
    holds(&ran.results()[2], &["--allow-tool"]);
    assert_eq!(server.got("tools/call").len(), 1);
}

/// The wrapper ignores `SIGTERM`, and has a child in a session of its own.
fn wrapped(server: &StandIn, marker: &str) -> serde_json::Value {
    server.after(&format!("trap '' TERM; setsid sleep {marker} & (sleep {marker} &)"))
}

/// M5.
#[test]
fn twenty_sessions_leave_no_process() {
    let (server, marker) = (StandIn::of(vec![reader("look")]), marker());
    let world = requiring(wrapped(&server, &marker));
    for _ in 0..20 {
        assert_eq!(world.play(vec![use_of("look")], &[]).exits(0).results(), ["look got {}"]);
        assert!(!is_running(&marker));
    }
}

/// M5.
#[test]
fn a_signal_in_a_call_leaves_no_process_and_the_call_never_runs_again() {
    for (signal, code) in [(Signal::INT, Some(130)), (Signal::KILL, None)] {
        let server = StandIn::scripted(vec![tool("hang")], |method, _| {
            (method == "tools/call").then_some(Reply::Silence)
        });
        let marker = marker();
        let world = requiring(wrapped(&server, &marker));
        let _model = world.serve(ScriptedModel::play(vec![use_of("hang")]));
        let running = world.start(&["run", "go", "--allow-tool", "*"]);
        wait_until("it is called", || !server.got("tools/call").is_empty());
        assert!(is_running(&marker));
        assert_eq!(running.signal(signal).finish().code, code);
        wait_until("all have ended", || !is_running(&marker));
        let resumed = world.play(vec![], &["--continue"]);
        if signal == Signal::KILL {
            holds(&resumed.exits(1).error(), &["unknown_effects", "mcp__s__hang"]);
        } else {
            holds(&resumed.exits(0).results()[0], &["cancelled", "may or may not"]);
            assert_eq!(server.got("notifications/cancelled").len(), 1);
        }
        assert_eq!(server.got("tools/call").len(), 1);
    }
}

#[test]
fn a_call_times_out_and_only_a_server_that_is_deaf_is_replaced() {
    for (is_deaf, starts) in [(false, 1), (true, 2)] {
        let server = StandIn::scripted(["hang", "look"].map(reader).into(), move |method, params| {
            (params["name"] == "hang" || is_deaf && method == "ping").then_some(Reply::Silence)
        });
        let world = requiring(with(server.stdio(), json!({"timeoutMs": 1500})));
        let ran = world.play(vec![use_of("hang"), use_of("look")], &[]).exits(0);
        holds(&ran.results()[0], &["did not answer in 1500 ms", "timeoutMs"]);
        assert_eq!((&*ran.results()[1], server.got("initialize").len()), ("look got {}", starts));
    }
}

#[test]
fn odd_answers_become_results_and_the_server_stays_usable() {
    let names = ["huge", "error", "failed", "odd", "data", "asks"];
    let server = StandIn::scripted(names.map(reader).into(), |_, params| {
        Some(match params["name"].as_str()? {
            "huge" => says("x".repeat(17 << 20)),
            "error" => Reply::Error(-32602, "bad\n\x1b[2Jarguments".into()),
            "failed" => {
                Reply::Result(json!({"isError": true, "content": [{"type": "text", "text": "no such row"}]}))
            }
            "odd" => Reply::Result(
                json!({"content": [{"type": "smell"}, {"type": "text", "text": "and text"}, 5]}),
            ),
            "data" => Reply::Result(json!({"content": [], "structuredContent": {"rows": 2}})),
            _ => {
                let params = json!({"messages": [], "maxTokens": 1});
                let request =
                    with(notification("sampling/createMessage", params).parse().unwrap(), json!({"id": "a"}));
                Reply::After(vec![request.to_string()], says("asked").into())
            }
        })
    });
    let ran = requiring(server.stdio()).play(names.map(use_of).into(), &[]).exits(0);
    let wanted =
        ["over 16 MiB", "arguments (-32602)", "a failure\nno such row", "and text", r#"{"rows":2}"#, "asked"];
    ran.results().iter().zip(wanted).for_each(|(result, wanted)| holds(result, &[wanted]));
    assert_eq!((ran.requests.len(), server.got("initialize").len()), (7, 1));
}

#[test]
fn a_message_of_a_million_values_fails_only_its_own_request() {
    let server = StandIn::scripted(["wide", "look"].map(reader).into(), |_, params| {
        let rows = || json!({"quoted": "}]\"\\", "rows": vec![0; 1_000_001]});
        (params["name"] == "wide").then(|| {
            let answer = Reply::Result(json!({"content": [], "structuredContent": rows()}));
            Reply::After(vec![notification("notifications/message", rows())], answer.into())
        })
    });
    for entry in server.entries() {
        let ran = requiring(entry).play(vec![use_of("wide"), use_of("look")], &[]).exits(0);
        holds(&ran.results()[0], &["a million values", "smaller part"]);
        assert_eq!(ran.results()[1], "look got {}");
    }
    assert_eq!(server.got("initialize").len(), 3);
}

#[test]
fn a_failed_start_names_its_phase() {
    let failing = |method: &'static str, reply: fn() -> Reply| {
        StandIn::scripted(vec![], move |it, _| (it == method).then(reply))
    };
    let ((_port, closed), plain, marker) = (closed_endpoint(), StandIn::of(vec![]), marker());
    let endless = || Reply::Result(json!({"tools": [], "nextCursor": "again"}));
    let crash = json!(["-c", "echo \"Error: cannot open $DB\" >&2; echo '  at main' >&2; exit 7"]);
    for (entry, phase, words) in [
        (json!({"command": "${NOT_SET}"}), "configuration", "the variable NOT_SET is not set"),
        (json!({"url": "ftp://localhost"}), "configuration", "https://"),
        (
            json!({"url": plain.url("/mcp"), "headers": {"A": "hush-hush\r\nB: c"}}),
            "configuration",
            "line break",
        ),
        (json!({"command": "no-such-program"}), "spawn", "no-such-program"),
        (
            json!({"command": "bash", "args": crash, "env": {"DB": "hush-hush"}}),
            "initialize",
            "cannot open [masked:DB]",
        ),
        (
            json!({"command": "sleep", "args": [marker], "startupTimeoutMs": 100}),
            "initialize",
            "startupTimeoutMs",
        ),
        (json!({"command": "yes", "args": ["y"], "startupTimeoutMs": 100}), "initialize", "in 100 ms\""),
        (json!({"url": format!("{closed}?key=hush-hush")}), "connect", "refused"),
        (json!({"url": plain.url("/nowhere")}), "initialize", "404"),
        (json!({"type": "sse", "url": plain.url("/astray")}), "initialize", "another origin"),
        (
            failing("tools/list", || Reply::Result(json!({"tools": vec![0; 50_001]}))).stdio(),
            "tools",
            "over 50000 entries",
        ),
        (failing("tools/list", endless).stdio(), "tools", "does not come to an end"),
        (failing("tools/list", || Reply::Error(-1, "broken".into())).stdio(), "tools", "broken"),
    ] {
        let world = requiring(entry);
        let report = world.tenon(&["mcp", "inspect", "s"]).exits(1).json();
        assert_eq!(report["phase"], phase, "{report}");
        holds(&report, &[words]);
        let ran = world.play(vec![], &[]).exits(1);
        holds(&ran.error(), &["MCP server s: ", words]);
        lacks(&format!("{report}{}{}{}", ran.out, ran.err, world.stored()), &["hush-hush"]);
        assert!(ran.requests.is_empty() && !is_running(&marker));
    }
}

#[test]
fn an_optional_server_that_fails_is_a_warning() {
    let world = having(json!({"s": {"command": "false"}, "off": {"command": "false", "disabled": true}}));
    let ran = world.play(vec![use_of("look")], &[]).exits(0);
    assert_eq!(ran.err.matches("warning: MCP server").count(), 1, "{}", ran.err);
    holds(&ran.err, &["exited with code 1", "tenon mcp inspect s"]);
    holds(&ran.results()[0], &["There is no tool"]);
    let findings = world.tenon(&["doctor"]).json();
    let finding = findings["items"].as_array().unwrap().iter().find(|it| it["name"] == "mcp").unwrap();
    holds(finding, &["warning", "exited with code 1"]);
}
