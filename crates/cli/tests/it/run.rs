//! A turn from the outside: what goes to the model, what comes out, and how it ends.

use std::io::Read;

use serde_json::{Value, json};
use tenon_testkit::{Answer, Api, ScriptedModel};

use crate::world::{ALL, KEY, World, bash, call, holds, lacks, read};

fn repair() -> Vec<Answer> {
    vec![
        Answer::calls([("Search", json!({"pattern": "40 - 2"})), ("Read", json!({"path": "sum.sh"}))]),
        call("Edit", json!({"path": "sum.sh", "find": "40 - 2", "replace": "40 + 2"})).with_text("Found it."),
        bash("echo answer=$(sh sum.sh) | tee out.txt; rm README.md"),
        Answer::text("Fixed: 修好了"),
    ]
}

#[test]
fn a_bug_is_fixed_on_every_api_streamed_or_not() {
    for (api, stream) in Api::ALL.into_iter().flat_map(|api| [(api, true), (api, false)]) {
        let mut world = World::new();
        (world.api, world.fields) = (api, json!({"stream": stream}));
        world.write("sum.sh", "echo $((40 - 2))\n");
        let ran = world.play(repair(), &[ALL, &["--check", "[ $(sh sum.sh) = 42 ]"]].concat()).exits(0);

        assert_eq!(world.read("sum.sh"), "echo $((40 + 2))\n");
        holds(&ran.results()[3], &["answer=42"]);
        assert!(ran.requests[0].headers.values().any(|value| value.contains(KEY)));
        let report = ran.json();
        let result = &report["result"];
        assert_eq!(
            (&result["status"], &result["text"], &result["steps"]),
            (&json!("completed"), &json!("Fixed: 修好了"), &json!(4))
        );
        assert_eq!(result["changedFiles"], json!(["README.md", "out.txt", "sum.sh"]));
        assert!(result["usage"]["outputTokens"].as_u64() > Some(0) && result["error"].is_null());
        assert_eq!(report["binding"]["grants"], json!(["write", "command"]));
        assert_eq!(report["projectAuthority"], json!({"memoryWrite": false}));
        assert_eq!(report["receipt"], world.ok(&["sessions", "show", &ran.session()])["receipt"]);
    }
}

#[test]
fn people_get_the_answer_on_stdout_and_the_steps_on_stderr() {
    let world = World::new();
    world.write("sum.sh", "echo $((40 - 2))\n");
    let _model = world.serve(ScriptedModel::play(repair()));
    let ran = world.text(&[&["run", "fix it", "--check", "true"], ALL].concat()).exits(0);

    assert_eq!(ran.out, "Found it.\nFixed: 修好了\n");
    let lines: Vec<_> = ran.err.lines().collect();
    let steps = ["› Search \"40 - 2\"", "› Read sum.sh", "› Edit sum.sh"];
    assert_eq!(
        (&lines[..3], &lines[4..8]),
        (&steps[..], &["› Check true", "  ✓ passed", "", "Changed README.md, out.txt, sum.sh"][..])
    );
    let id = world.ok(&["sessions", "list"])["items"][0]["id"].clone();
    holds(lines[8], &["Done after 4 steps", " tokens in", id.as_str().unwrap()]);
}

#[test]
fn the_answer_is_shown_before_the_reply_ends() {
    let world = World::new();
    let _model = world.serve(ScriptedModel::play(vec![Answer::text("So far").hang()]));
    let mut running = world.start(&["run", "go"]);
    let mut shown = [0; 6];
    running.child().stdout.as_mut().unwrap().read_exact(&mut shown).unwrap();
    assert_eq!(&shown, b"So far");
}

#[test]
fn a_reader_that_leaves_does_not_stop_the_job() {
    let world = World::new();
    let _model = world.serve(ScriptedModel::play(vec![bash("touch made").with_text("words")]));
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = world.command(&[&["run", "go"], ALL].concat());
    crate::world::Running::start(command.stdout(writer)).finish().exits(0);
    assert!(world.has("made"));
}

#[test]
fn a_dash_appends_standard_input() {
    let world = World::new();
    let model = world.serve(ScriptedModel::play(Vec::new()));
    world.start(&["run", "review", "this", "-"]).feed(b"\xef\xbb\xbf+ new \xff line\n").finish().exits(0);
    assert_eq!(model.requests()[0].user_texts[1..], ["review this\n\n+ new \u{fffd} line\n"]);

    holds(&world.start(&["run", "-"]).feed(vec![b'x'; 9 << 20]).finish().exits(2).err, &["8 MiB"]);
    holds(&world.start(&["run", " ", "-"]).feed("\n").finish().exits(2).err, &["no prompt"]);
    assert_eq!(world.tenon(&["run"]).exits(2).error()["code"], "usage");
}

#[test]
fn every_failed_call_goes_back_to_the_model_with_its_remedy() {
    let answers = vec![
        read("REDME.md"),
        call("Nonesuch", json!({})),
        call("Edit", json!({"path": [7], "fnid": "a"})),
        call("Read", json!("{\"path\": \"READ")),
        call("Bash", json!("[1, 2]")),
        call("Bash", json!({"command": "a\u{0}b", "timeout_ms": -1e300})),
        bash("echo boom-$((6*7)); exit 3"),
    ];
    let ran = World::new().play(answers, ALL).exits(0);
    let wanted: [&[&str]; 7] = [
        &["Did you mean README.md?"],
        &["no tool \"Nonesuch\"", "Read, Edit"],
        &["`path` must be a string", "use `find`"],
        &["could not be read", "valid JSON object"],
        &["could not be read"],
        &["Error"],
        &["Exit code 3", "boom-42"],
    ];
    assert_eq!(ran.results().len(), wanted.len());
    ran.results().iter().zip(wanted).for_each(|(result, parts)| holds(result, parts));
}

#[test]
fn results_keep_the_order_of_their_calls() {
    let world = World::new();
    let reads =
        (0..20).map(|n| ("Read", json!({"path": world.write(format!("f{n}"), format!("content-{n}-end"))})));
    let change = [("Bash", json!({"command": "echo changed > f0"})), ("Read", json!({"path": "f0"}))];
    let ran = world.play(vec![Answer::calls(reads.chain(change))], ALL).exits(0);
    (0..20).for_each(|n| holds(&ran.results()[n], &[&format!("content-{n}-end")]));
    holds(&ran.results()[21], &["changed"]);
}

#[test]
fn checks_decide_when_the_job_is_done() {
    let world = World::new();
    let flags =
        [ALL, &["--check", "test -f fixed || { echo red-$((6*7)); exit 1; }", "--check", "echo x >> runs"]]
            .concat();
    let ran = world.play(Vec::new(), &flags).exits(1);
    assert_eq!(
        (&ran.error()["code"], ran.requests.len(), world.read("runs").lines().count()),
        (&json!("check_failed"), 4, 4)
    );

    let ran = world.play(vec![Answer::text("finished"), bash("touch fixed")], &flags).exits(0);
    holds(ran.requests[1].user_texts.last().unwrap(), &["red-42"]);
    assert_eq!(ran.json()["result"]["text"], "done");
}

#[test]
fn a_check_needs_no_grant_and_gets_none() {
    let world = World::new();
    world.play(Vec::new(), &["--check", "! touch made"]).exits(0);
    assert!(!world.has("made"));
}

#[test]
fn budgets_end_the_turn_with_their_own_exit_code() {
    let prices = json!({"input": 1000, "output": 1000});
    for (fields, code) in [
        (json!({"maxSteps": 3}), "step_limit_exceeded"),
        (json!({"maxTokens": 2500}), "token_limit_exceeded"),
        (json!({"maxCost": 2.5, "prices": prices}), "cost_limit_exceeded"),
    ] {
        let mut world = World::new();
        world.fields = fields;
        let ran =
            world.play((0..9).map(|n| read(&n.to_string()).with_usage(900, 100)).collect(), &[]).exits(3);
        assert_eq!((&ran.error()["code"], ran.requests.len()), (&json!(code), 3));
        assert_eq!(ran.json()["result"]["status"], "budget_exhausted");
        assert_eq!(world.play(Vec::new(), &["--continue"]).exits(0).results().len(), 3);
    }
}

#[test]
fn budgets_hold_where_the_provider_reports_no_usage() {
    let call = json!({"index": 0, "id": "a", "function": {"name": "ListFiles", "arguments": "{}"}});
    let frame = json!({"choices": [{"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]});
    let answers = || vec![Answer::events([frame.clone(), json!("[DONE]")]); 5];
    let world = World::new();
    let ran = world.play(answers(), &["--max-tokens", "100"]).exits(3);
    assert_eq!((ran.requests.len(), &ran.json()["result"]["usage"]["inputTokens"]), (1, &Value::Null));
    let ran =
        world.play(answers(), &["--max-cost", "5", "--prices", r#"{"input": 1, "output": 1}"#]).exits(3);
    assert_eq!((ran.requests.len(), &ran.error()["code"]), (1, &json!("cost_unknown")));
}

#[test]
fn a_model_that_goes_in_circles_is_warned_and_then_stopped() {
    let pair = Answer::calls([("Read", json!({"path": "README.md"})), ("ListFiles", json!({}))]);
    for (answer, calls) in [(read("README.md"), 1), (pair, 2)] {
        let ran = World::new().play(vec![answer; 30], &[]).exits(1);
        assert_eq!((&ran.error()["code"], ran.requests.len()), (&json!("no_progress"), 10));
        lacks(&ran.results()[..2 * calls].concat(), &["Warning"]);
        holds(&ran.results()[3 * calls - 1], &["Warning"]);
        lacks(&ran.results().concat(), &["Untrusted"]);
    }
    World::new().play(vec![bash("echo x >> n; wc -l < n"); 12], ALL).exits(0);
}

#[test]
fn the_first_request_is_small_and_says_where_the_agent_is() {
    for api in Api::ALL {
        let mut world = World::new();
        world.api = api;
        let flags = [ALL, &["--allow-memory-write", "--instructions", "Write in French."]].concat();
        let request = world.play(Vec::new(), &flags).exits(0).requests.remove(0);
        assert!(request.size <= 10_000 && request.tool_names.len() == 11, "{} bytes", request.size);
        holds(
            &request.system,
            &[world.project.to_str().unwrap(), "change files", "--allow-network", "Verify", "French"],
        );
    }
}

#[test]
fn control_sequences_never_reach_the_terminal() {
    let hostile = "a\x1b]0;title\x07b\x1b[2Jc\u{9b}1md\r";
    let answers = || vec![bash(&format!("true '{hostile}'; exit 1")), read(hostile), Answer::text(hostile)];
    let world = World::new();
    for flags in [&[][..], &["--json"], &["--events"]] {
        let _model = world.serve(ScriptedModel::play(answers()));
        let ran = world.text(&[&["run", hostile], ALL, flags].concat()).exits(0);
        lacks(&(ran.out.clone() + &ran.err), &["\x1b", "\x07", "\u{9b}", "\r"]);
        match flags {
            [] => assert_eq!(ran.out, "abcd\n"),
            ["--json"] => assert_eq!(ran.json()["result"]["text"], hostile),
            _ => {}
        }
    }
    lacks(&world.text(&["sessions", "list"]).exits(0).out, &["\x1b", "\x07", "\u{9b}"]);
}

#[test]
fn events_follow_the_protocol() {
    let world = World::new();
    let batch = [
        ("Read", json!({"path": "README.md"})),
        ("Read", json!({"path": "absent"})),
        ("Bash", json!({"command": "printf ok"})),
    ];
    let _model = world.serve(ScriptedModel::play(vec![Answer::calls(batch), read("README.md")]));
    let out = world.text(&[&["run", "go", "--events"], ALL].concat()).exits(0).out;
    let mut events: Vec<Value> = out.lines().map(|line| serde_json::from_str(line).unwrap()).collect();

    assert!(events.iter().zip(0..).all(|(event, sequence)| event["sequence"] == sequence));
    events.dedup_by(|next, last| {
        next["event_type"] == "assistant_delta" && last["event_type"] == "assistant_delta"
    });
    let kinds: Vec<_> = events.iter().map(|event| event["event_type"].as_str().unwrap()).collect();
    let (asked, got) = ("tool_call_requested", "tool_result_received");
    let wanted = [
        "session_started",
        "turn_started",
        asked,
        asked,
        asked,
        got,
        got,
        got,
        asked,
        got,
        "assistant_delta",
        "assistant_message",
        "turn_finished",
    ];
    assert_eq!(kinds, wanted);
    let payload = |index: usize| &events[index]["payload"];
    assert_eq!(payload(5)["result"]["output"]["content"], "a small project\n");
    assert_eq!(
        (&payload(6)["result"]["error"]["code"], &payload(6)["execution_mode"]),
        (&json!("file_not_found"), &json!("parallel"))
    );
    assert_eq!((&payload(7)["scheduler_wave"], &payload(7)["dependency_count"]), (&json!(1), &json!(2)));
    assert!(payload(8)["execution_mode"] == "serial" && payload(8).get("batch_id").is_none());
    assert_eq!(
        payload(12),
        &json!({"status": "success", "assistant_message": {"role": "assistant", "content": "done"}})
    );
}

#[test]
fn the_fake_model_drives_the_real_tools() {
    let world = World::new();
    let run = |prompt| world.tenon(&[&["run", prompt, "--adapter", "fake"], ALL].concat());
    let path = world.project.join("a.txt").display().to_string();
    for (prompt, reply) in [
        ("write a.txt ::: one", format!("Write completed for {path} with 3 byte(s).")),
        ("edit a.txt ::: one ::: two", format!("Edit completed for {path} with 1 replacement(s).")),
        ("read a.txt", format!("Read completed for {path}\ntwo")),
        ("bash cat a.txt", "Bash completed with exit code 0.\nstdout:\ntwo".into()),
    ] {
        assert_eq!(run(prompt).exits(0).json()["result"]["text"], reply);
    }
    assert_eq!(run("read absent").exits(1).error()["code"], "file_not_found");
}

#[test]
fn the_demo_needs_nothing_and_leaves_nothing() {
    let mut world = World::new();
    world.env.insert("TENON_MODEL".into(), "no such model".into());
    world.env.insert("TMPDIR".into(), world.project.display().to_string());
    let ran = world.text(&["demo"]).exits(0);
    holds(&ran.out, &["scripted model"]);
    holds(&ran.err, &["✗ Exit code 1", "✓ passed", "Changed price.sh"]);
    assert_eq!(world.ok(&["demo"])["result"]["changedFiles"], json!(["price.sh"]));
    assert!(!world.state.exists() && world.project.read_dir().unwrap().count() == 2);
}

#[test]
fn output_that_is_lost_fails_the_command_and_says_so() {
    let world = World::new();
    world.configure(&json!({"adapter": "fake"}));
    for arguments in [&["run", "go"][..], &["run", "go", "--json"], &["run", "go", "--events"], &["--help"]] {
        let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
        let ran = crate::world::Running::start(world.command(arguments).stdout(full)).finish().exits(1);
        holds(&ran.err, &["error: ", "No space"]);
    }
}

#[test]
fn help_and_the_version_are_one_object_too() {
    let world = World::new();
    assert_eq!(world.ok(&["--version"]), json!({"version": env!("CARGO_PKG_VERSION")}));
    holds(&world.ok(&["run", "--help"])["help"], &["-c, --continue"]);
}
