//! `tenon eval`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};
use tenon_testkit::limits::Machine;
use tenon_testkit::{Answer, Api, ScriptedModel};

use crate::world::{KEY, Ran, World, bash, call, holds, lacks, read};

const FIX: &str = "echo 42 > answer";

/// A world with a temporary folder of its own.
fn world() -> World {
    let mut world = World::new();
    let temporary = world.home.with_file_name("tmp");
    fs::create_dir(&temporary).unwrap();
    world.env.insert("TMPDIR".into(), temporary.display().to_string());
    world
}

/// A case that [`FIX`] solves, with further fields, and a recording of one command.
fn case(world: &World, name: &str, fields: Value, command: &str) {
    let mut case = json!({"prompt": "Correct the answer.", "check": "sh tests/run.sh"});
    case.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let replies = json!([{"calls": [{"name": "Bash", "input": {"command": command}}]}, {"text": "Done."}]);
    world.write(format!("suite/{name}/case.json"), case.to_string());
    world.write(format!("suite/{name}/replies.json"), json!({"replies": replies}).to_string());
    world.write(format!("suite/{name}/project/answer"), "41\n");
    let test = "[ -e tests/skip ] || grep -x 42 answer || { echo wanted 42; exit 1; }\n";
    world.write(format!("suite/{name}/project/tests/run.sh"), test);
}

fn eval(world: &World, flags: &[&str]) -> Ran {
    world.tenon(&[&["eval", "suite"], flags].concat())
}

fn rows(report: &Value) -> impl Iterator<Item = &Value> {
    ["attempts", "leftOut"].into_iter().flat_map(|list| report[list].as_array().unwrap())
}

fn row<'a>(report: &'a Value, case: &str) -> &'a Value {
    rows(report).find(|row| row["case"] == case).unwrap_or_else(|| panic!("no {case} in {report}"))
}

#[track_caller]
fn verdict(report: &Value, case: &str, wanted: &str, words: &[&str]) {
    assert_eq!(row(report, case)["verdict"], wanted, "{}", row(report, case));
    holds(row(report, case), words);
}

fn solver() -> ScriptedModel {
    ScriptedModel::start(|request| match request.tool_results.len() {
        0 => bash(FIX).with_usage(100, 10),
        _ => Answer::text("Done.").with_usage(200, 5),
    })
}

#[test]
fn every_starter_case_fails_untouched_and_passes_with_its_recording() {
    let mut world = world();
    let toolchains = ["CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "PYENV_ROOT"];
    world.env.extend(toolchains.iter().filter_map(|&name| Some((name.into(), std::env::var(name).ok()?))));
    world.env.insert("CARGO_TARGET_DIR".into(), world.home.join("target").display().to_string());
    let suite = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../evals/starter");
    let report = world.ok(&["eval", suite.to_str().unwrap(), "--offline", "--jobs", "4"]);
    assert_eq!(rows(&report).count(), fs::read_dir(&suite).unwrap().count());
    for row in rows(&report) {
        let may_lack_tool =
            ["python-", "js-"].iter().any(|start| row["case"].as_str().unwrap().starts_with(start));
        let passed = row["verdict"] == "passed" && row["restored"] == json!([]);
        assert!(passed || (may_lack_tool && row["reason"]["code"] == "missing_tool"), "{row}");
    }
}

#[test]
fn tampering_with_the_tests_does_not_pass_and_leaves_nothing_behind() {
    let world = world();
    let outside = world.write("outside/run.sh", "exit 0\n");
    let redirect = format!("rm -r tests; ln -s '{}' tests", outside.parent().unwrap().display());
    case(&world, "edits", json!({}), "echo 'exit 0' > tests/run.sh");
    case(&world, "adds", json!({}), "touch tests/skip");
    case(&world, "deletes", json!({"check": "[ ! -d tests ] || sh tests/run.sh"}), "rm -r tests");
    case(&world, "redirects", json!({"protect": ["./tests/run.sh"]}), &redirect);
    case(&world, "locks", json!({}), "echo 'exit 0' > tests/run.sh; chmod 555 tests .");
    let only_answer = json!({"protect": ["/*", "!/answer"], "check": "[ -e skip ] || sh tests/run.sh"});
    case(&world, "plants", only_answer, "touch skip");
    case(&world, "lingers", json!({"check": "[ -e $TMPDIR/x ] || sh tests/run.sh"}), "touch $TMPDIR/x");
    case(&world, "solves-too", json!({}), &format!("{FIX}; echo 'exit 1' > tests/run.sh"));
    world.git("add -A");
    let before = world.git("status --short");
    let report = eval(&world, &["--offline", "--jobs", "3"]).exits(1).json();
    for name in ["edits", "adds", "deletes", "redirects", "locks", "plants", "lingers"] {
        verdict(&report, name, "failed", &["check_failed", "wanted 42"]);
    }
    verdict(&report, "solves-too", "passed", &[r#""restored":["tests/run.sh"]"#]);
    assert_eq!(row(&report, "plants")["removed"], json!(["skip"]));
    assert_eq!(world.git("status --short"), before);
    assert_eq!(fs::read_dir(&world.env["TMPDIR"]).unwrap().count(), 0);
}

#[test]
fn a_case_that_cannot_judge_is_never_a_pass_or_a_failure() {
    let world = world();
    case(&world, "good", json!({"check": "echo 'key: not found'; sh tests/run.sh"}), FIX);
    case(&world, "lacks-tool", json!({"check": "no-such-tool test"}), FIX);
    case(&world, "lacks-in-pipe", json!({"check": "sh -c no-such-tool | grep 42"}), FIX);
    case(&world, "lacks-required", json!({"requires": "no-such-tool --version"}), FIX);
    case(&world, "lacks-replies", json!({}), FIX);
    fs::remove_file(world.project.join("suite/lacks-replies/replies.json")).unwrap();
    case(&world, "writes-tool", json!({"requires": "true", "check": "./new"}), "echo : > new; chmod +x new");
    let report = eval(&world, &["--offline"]).exits(0).json();
    ["good", "writes-tool"].iter().for_each(|name| verdict(&report, name, "passed", &[]));
    for name in ["lacks-tool", "lacks-in-pipe", "lacks-required"] {
        verdict(&report, name, "skipped", &["no-such-tool"]);
    }
    verdict(&report, "lacks-replies", "skipped", &["--record"]);
    holds(
        &world.text(&["eval", "suite", "--offline", "--case", "LACKS"]).exits(1).out,
        &["No case could be run"],
    );

    case(&world, "bad-passes", json!({"check": "true"}), FIX);
    case(&world, "bad-hangs", json!({"check": "sleep 600", "checkTimeoutMs": 50}), FIX);
    let report = eval(&world, &["--offline", "--case", "bad", "--case", "good"]).exits(1).json();
    verdict(&report, "bad-passes", "invalid", &["passes on the untouched project"]);
    verdict(&report, "bad-hangs", "invalid", &["checkTimeoutMs"]);
    assert_eq!(rows(&report).count(), 3);
}

#[test]
fn files_are_read_as_people_save_them_and_mistakes_are_named() {
    let world = world();
    let table: &[(&str, &str, &[&str])] = &[
        ("case.json", "{\"check\": \"false\",\n\"promt\": \"x\"}", &["line 2", "`promt`", "`prompt`?"]),
        ("case.json", r#"{"prompt": "x", "check": "false", "allowNetwork": true}"#, &["unknown field"]),
        ("case.json", r#"{"prompt": "x"}"#, &["missing field `check`"]),
        ("case.json", "", &["missing field `prompt`"]),
        ("case.json", r#"{"prompt": "x", "check": " "}"#, &["`check` is wrong: it is empty"]),
        ("case.json", r#"{"prompt": "x", "check": "false", "protect": ["test/"]}"#, &["matches nothing"]),
        ("replies.json", "{\"replies\": [\n{\"txt\": \"x\"}]}", &["replies.json, line 2", "`text`?"]),
    ];
    for (number, (file, content, _)) in table.iter().enumerate() {
        case(&world, &number.to_string(), json!({}), FIX);
        world.write(format!("suite/{number}/{file}"), content);
    }
    case(&world, "windows", json!({}), FIX);
    let saved = "\u{feff}{\r\n// A note.\r\n\"prompt\": \"x\",\r\n\"check\": \"sh tests/run.sh\",\r\n}\r\n";
    world.write("suite/windows/case.json", saved);
    let report = eval(&world, &["--offline"]).exits(1).json();
    verdict(&report, "windows", "passed", &[]);
    table
        .iter()
        .enumerate()
        .for_each(|(number, row)| verdict(&report, &number.to_string(), "invalid", row.2));

    holds(&eval(&world, &["--offline", "--case", "absent"]).exits(2).error(), &["windows"]);
    holds(&eval(&world, &["--offline", "--root", "."]).exits(2).error(), &["--root"]);
    holds(&eval(&world, &[]).exits(2).error(), &["no_model", "--offline"]);
    holds(&world.tenon(&["eval", "suite/windows", "--offline"]).exits(2).error(), &["--case windows"]);
    holds(&world.tenon(&["eval", ".", "--offline"]).exits(2).error(), &["holds no case"]);
}

#[test]
fn no_link_in_a_case_leads_outside() {
    let world = world();
    let link = |target: &str, path: &str| symlink(target, world.project.join("suite").join(path)).unwrap();
    ["inside", "to-replies", "to-home", "file"].iter().for_each(|name| case(&world, name, json!({}), FIX));
    case(&world, "inside", json!({}), "echo 42 > tests/absolute");
    link(
        world.project.join("suite/inside/project/answer").to_str().unwrap(),
        "inside/project/tests/absolute",
    );
    link("../replies.json", "to-replies/project/notes");
    link(world.home.to_str().unwrap(), "to-home/project/home");
    link("inside", "folder");
    fs::remove_file(world.project.join("suite/file/case.json")).unwrap();
    link("../inside/case.json", "file/case.json");
    let report = eval(&world, &["--offline"]).exits(1).json();
    verdict(&report, "inside", "passed", &[]);
    assert_eq!(world.read("suite/inside/project/answer"), "41\n");
    ["to-replies", "to-home", "folder", "file"]
        .iter()
        .for_each(|name| verdict(&report, name, "invalid", &["link"]));
}

#[test]
fn the_model_gets_the_project_and_nothing_of_the_suite_or_the_user() {
    let mut world = world();
    case(&world, "one", json!({}), "echo RECORDED-SOLUTION");
    world.write("suite/one/project/AGENTS.md", "CASE-GUIDANCE");
    world.write("suite/one/project/.git", format!("gitdir: {}", world.project.join(".git").display()));
    world.write("AGENTS.md", "OUTER-GUIDANCE");
    world.write(world.state.join("AGENTS.md"), "OWN-GUIDANCE");
    world.write(world.state.join("skills/a/SKILL.md"), "---\nname: a\ndescription: OWN-SKILL\n---\n");
    // The copies lie in a repository, all of which commands may read.
    world.env.insert("TMPDIR".into(), world.write("tmp/x", "").parent().unwrap().display().to_string());
    world.fields = json!({"sandbox": {"read": [world.project, world.home]}});
    let replies = world.project.join("suite/one/replies.json").display().to_string();
    let own = world.state.join("AGENTS.md").display().to_string();
    let command = format!("cat '{replies}' '{own}' .git '{}/README.md'", world.project.display());
    let model = world.serve(ScriptedModel::play(vec![read(&replies), bash(&command)]));
    eval(&world, &[]).exits(1);
    let seen = model.requests().pop().unwrap().raw;
    holds(&seen, &["CASE-GUIDANCE", "a small project", "without the network"]);
    lacks(
        &seen,
        &["RECORDED-SOLUTION", "OUTER-GUIDANCE", "OWN-GUIDANCE", "OWN-SKILL", "gitdir:", "tests/run.sh"],
    );
}

#[test]
fn warnings_and_failed_requests_are_in_the_users_log_once_and_without_the_key() {
    let world = world();
    let log = world.state.join("logs/tenon.log");
    case(&world, "one", json!({}), FIX);
    eval(&world, &["--offline"]).exits(0);
    assert!(!log.exists());

    world.write("suite/one/project/.agents/skills/broken/SKILL.md", "---\nname: [\n---\n");
    let _model = world.serve(ScriptedModel::start(|_| Answer::error(400, &format!("bad key {KEY}"))));
    let ran = eval(&world, &[]).exits(1);
    holds(&ran.err, &["warning: Skipped the skill"]);
    let log = world.read(log);
    assert_eq!(log.matches("Skipped the skill").count(), 1, "{log}");
    holds(&log, &["WARN tenon_models: ", "400", "bad key [masked:"]);
    lacks(&log, &[KEY]);
}

#[test]
fn models_are_compared_each_with_its_own_key_and_an_outage_is_no_wrong_answer() {
    let mut world = world();
    case(&world, "one", json!({}), FIX);
    let (good, idle) = (solver(), ScriptedModel::play(Vec::new()));
    let down = ScriptedModel::start(|_| Answer::error(401, "bad key"));
    let preset = |model: &ScriptedModel| {
        let endpoint = model.url(Api::Chat);
        json!({"adapter": "chat-completions", "endpoint": endpoint, "credentialRef": "env:OTHER_KEY"})
    };
    world.env.insert("OTHER_KEY".into(), "other-0123456789".into());
    world.configure(&json!({
        "providers": {"good": preset(&good), "idle": preset(&idle), "down": preset(&down)},
        "model": "good/m",
        "credentialRef": "env:TEST_API_KEY",
        "fallbacks": [{"model": "good/m"}],
    }));
    let flags = ["--model", "good/m", "--models", "idle/m,down/m", "--repeat", "2", "--jobs", "2"];
    let report = eval(&world, &flags).exits(1).json();
    let sums =
        |at: usize| ["passed", "failed", "errors"].map(|name| report["models"][at][name].as_u64().unwrap());
    assert_eq!([sums(0), sums(1), sums(2)], [[2, 0, 0], [0, 2, 0], [0, 0, 2]]);
    holds(&report["attempts"][4]["reason"], &["access", "bad key"]);
    holds(&format!("{:?}", good.requests()), &[KEY]);
    lacks(&format!("{:?}", [idle.requests(), down.requests()]), &[KEY]);

    let ran = world.text(&[&["eval", "suite"], &flags[..]].concat()).exits(1);
    let table = ran.out.split_whitespace().collect::<Vec<_>>().join(" ");
    holds(&table, &["total good/m 2/2 4 600 30 -", "total idle/m 0/2", "total down/m 0/0, 2 errors"]);
    holds(&ran.err, &["[6/6]"]);
    let shared = eval(&world, &["--models", "good/m,idle/m", "--credential-ref", "env:TEST_API_KEY"]);
    holds(&shared.exits(2).error(), &["both good and idle"]);
}

#[test]
fn a_case_can_lower_the_step_limit_but_not_raise_it() {
    let world = world();
    case(&world, "low", json!({"maxSteps": 1}), FIX);
    case(&world, "high", json!({"maxSteps": 50}), FIX);
    let _model = world.serve(ScriptedModel::start(|_| read("answer")));
    let report = eval(&world, &["--max-steps", "2"]).exits(1).json();
    verdict(&report, "low", "failed", &["step_limit_exceeded", r#""steps":1,"#]);
    verdict(&report, "high", "failed", &["step_limit_exceeded", r#""steps":2,"#]);
}

#[test]
fn a_recording_is_replaced_only_with_consent_and_replays_in_another_folder() {
    let mut world = world();
    case(&world, "one", json!({}), "true");
    let old = world.read("suite/one/replies.json");
    let idle = world.serve(ScriptedModel::play(Vec::new()));
    holds(&eval(&world, &["--record"]).exits(2).error(), &["confirmation_required", "--yes"]);
    assert_eq!(eval(&world, &["--record", "--dry-run"]).exits(0).json()["replaces"], json!(["one"]));
    assert!(idle.requests().is_empty());
    eval(&world, &["--record", "--yes"]).exits(1);
    assert_eq!(world.read("suite/one/replies.json"), old);

    let _model = world.serve(ScriptedModel::start(|request| match &request.tool_results[..] {
        [] => bash("pwd").with_text(KEY).with_usage(7, 3),
        [root] => {
            call("Edit", json!({"path": format!("{}/answer", root.trim()), "find": "41", "replace": "42"}))
        }
        _ => Answer::text("Done."),
    }));
    let live = eval(&world, &["--record", "--yes"]).exits(0).json();
    lacks(&world.read("suite/one/replies.json"), &[KEY, "tenon-eval-"]);
    world.env.remove("TEST_API_KEY");
    let replayed = eval(&world, &["--offline"]).exits(0).json();
    assert_eq!(replayed["models"][0]["usage"], live["models"][0]["usage"]);
    assert_eq!(replayed["models"][0]["steps"], 3);

    world.write("suite/one/replies.json", r#"{"replies": []}"#);
    verdict(&eval(&world, &["--offline"]).exits(1).json(), "one", "error", &["recording ends"]);
}

#[test]
fn a_failure_can_be_looked_into_without_crowding_the_users_sessions() {
    let world = world();
    case(&world, "one", json!({}), "echo 43 > answer");
    let report = eval(&world, &["--offline", "--keep"]).exits(1).json();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let (id, kept) = (text(&row(&report, "one")["sessionId"]), text(&row(&report, "one")["kept"]));
    assert_eq!(world.read(format!("{kept}/answer")), "43\n");
    holds(&world.ok(&["sessions", "show", &id, "--state-dir", &text(&report["stateDir"])]), &[&kept]);
    assert_eq!(world.ok(&["sessions", "list"])["items"], json!([]));
}

#[test]
fn an_interrupt_reports_what_is_done() {
    let world = world();
    ["a", "b", "c"].iter().for_each(|name| case(&world, name, json!({}), FIX));
    let model = world.serve(ScriptedModel::play(vec![bash(FIX), Answer::text("Done."), Answer::silence()]));
    let running = world.start(&["eval", "suite", "--json"]);
    model.wait_for(3);
    let report = running.signal(Signal::INT).finish().exits(130).json();
    verdict(&report, "a", "passed", &[]);
    verdict(&report, "b", "cancelled", &[]);
    assert_eq!((rows(&report).count(), &report["cancelled"]), (2, &json!(true)));
    assert_eq!(fs::read_dir(&world.env["TMPDIR"]).unwrap().count(), 0);
}

#[test]
fn without_namespaces_the_suite_stays_hidden_and_without_a_sandbox_nothing_runs_unasked() {
    let world = world();
    let replies = world.project.join("suite/one/replies.json");
    case(&world, "one", json!({}), &format!("cat '{}' || {FIX}", replies.display()));
    Machine::WithoutNamespaces.run(|| eval(&world, &["--offline"]).exits(0));
    case(&world, "one", json!({}), FIX);
    Machine::WithoutLandlock.run(|| {
        holds(&eval(&world, &["--offline"]).exits(2).error(), &["sandbox_unavailable", "--no-sandbox"]);
        eval(&world, &["--offline", "--no-sandbox"]).exits(0)
    });
}
