//! Real clients of `tenon mcp serve` and `tenon acp`, and the example plugin on a real Node.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tenon_testkit::{Answer, Api, ScriptedModel};

use super::install;
use super::rig::{Rig, expect};
use crate::{Result, workspace};

const FOLDER: &str = "clients";
const PACKAGES: [&str; 4] = [
    "@modelcontextprotocol/inspector@2.19.0",
    "@agentclientprotocol/sdk@2.14.0",
    "acpx@0.19.1",
    "ajv@8.21.0",
];

pub fn install(cache: &Path) -> Result {
    install::npm(cache, FOLDER, &PACKAGES)
}

pub fn scenarios(rig: &mut Rig) {
    rig.scenario("inspector: lists portable tools, in both eras", list_tools);
    rig.scenario("inspector: leads a task to its branch", lead_task);
    rig.scenario("ACP SDK: sessions, diffs, modes, cancellation", sdk_editor);
    rig.scenario("acpx: an edit that is denied, then allowed", acpx);
    rig.scenario("node: the example plugin", example_plugin);
}

fn serve(rig: &Rig, answers: Vec<Answer>) -> Result<ScriptedModel> {
    let model = ScriptedModel::play(answers);
    let configuration =
        json!({"adapter": "chat-completions", "endpoint": model.url(Api::Chat), "model": "scripted"});
    fs::write(rig.path(".tenon/config.json"), configuration.to_string())?;
    Ok(model)
}

fn client(rig: &Rig, name: &str) -> PathBuf {
    rig.cache.join(FOLDER).join("node_modules/.bin").join(name)
}

fn inspector(rig: &Rig, arguments: &[&str]) -> Result<Value> {
    let server = ["--cli", &*rig.tenon.to_string_lossy(), "mcp", "serve"].map(String::from);
    let arguments: Vec<_> = server.iter().map(String::as_str).chain(arguments.iter().copied()).collect();
    Ok(serde_json::from_str(&rig.program(&client(rig, "mcp-inspector"), &arguments, &[0])?.0)?)
}

fn list_tools(rig: &Rig) -> Result<String> {
    let list = |era| inspector(rig, &["--method", "tools/list", "--strict", "--protocol-era", era]);
    let (old, new) = (list("legacy")?, list("modern")?);
    let count = old["tools"].as_array().map_or(0, Vec::len);
    expect(count > 50 && old["tools"] == new["tools"], "the same tools in both", new)?;
    Ok(format!("{count} tools"))
}

fn lead_task(rig: &Rig) -> Result<String> {
    let _model = serve(rig, vec![Answer::call("Bash", json!({"command": "echo made > made"}))])?;
    let repository = rig.path("repository");
    fs::create_dir(&repository)?;
    let git = |words: &str| {
        let start =
            ["-C", &repository.to_string_lossy(), "-c", "user.name=A", "-c", "user.email=a@example.com"]
                .map(String::from);
        let arguments: Vec<_> = start.iter().map(String::as_str).chain(words.split(' ')).collect();
        rig.program(Path::new("git"), &arguments, &[0]).map(|(out, _)| out)
    };
    git("init -q")?;
    git("commit -q --allow-empty -m start")?;
    let call = |tool, input: Value| {
        let arguments =
            ["--method", "tools/call", "--tool-name", tool, "--tool-args-json", &input.to_string()];
        inspector(rig, &arguments).map(|mut result| result["structuredContent"].take())
    };
    let start = json!({"goal": "Make a file.", "path": repository, "manual": true, "review": "leader"});
    let task = call("task_start", start)?["id"].take();
    let item =
        call("work_create", json!({"task": task, "title": "A file", "objective": "Make it."}))?["id"].take();
    let run = call("work_dispatch", json!({"id": item}))?["runs"][0].take();
    call("run_wait", json!({"id": run}))?;
    call("work_accept", json!({"id": item}))?;
    call("task_complete", json!({"task": task}))?;
    call("task_deliver", json!({"task": task}))?;
    let made = git(&format!("show tenon/{}:made", task.as_str().unwrap_or_default()))?;
    expect(made == "made\n", "the Worker's file on the branch", made)?;
    rig.json(&["controller", "stop"], 0)?;
    Ok("7 calls".into())
}

fn write_note(path: &str) -> Answer {
    Answer::call("Write", json!({"path": path, "content": "A note.\n"}))
}

fn sdk_editor(rig: &Rig) -> Result<String> {
    let answers = vec![
        write_note("note.txt").with_text("Writing."),
        Answer::text("Written."),
        Answer::call("Bash", json!({"command": "echo now-wait''ing; sleep 600"})),
        Answer::call("mcp__tasks__task_list", json!({})),
    ];
    let (_model, script) = (serve(rig, answers)?, rig.cache.join(FOLDER).join("editor.mjs"));
    fs::write(&script, include_str!("editor.mjs"))?;
    let arguments =
        [&script, &rig.tenon, &rig.path("project")].map(|path| path.to_string_lossy().into_owned());
    let (said, _) = rig.program(Path::new("node"), &arguments.each_ref().map(String::as_str), &[0])?;
    expect(!rig.path("project/note.txt").exists(), "the note to be undone", "the note")?;
    rig.json(&["controller", "stop"], 0)?;
    Ok(said.trim().into())
}

fn acpx(rig: &Rig) -> Result<String> {
    let (agent, note) = (format!("'{}' acp", rig.tenon.display()), rig.path("project/memo.txt"));
    // It exits 5 if all that was asked was denied.
    for (policy, code) in [("--deny-all", 5), ("--approve-all", 0)] {
        let _model = serve(rig, vec![write_note("memo.txt"), Answer::text("That is all.")])?;
        let (shown, _) =
            rig.program(&client(rig, "acpx"), &["--agent", &agent, policy, "exec", "Write."], &[code])?;
        let is_shown = shown.contains("Write memo.txt") && shown.contains("That is all.");
        expect(
            is_shown && note.exists() == (code == 0),
            "the call, the answer, and the file only if allowed",
            shown,
        )?;
    }
    Ok("it shows the call and the answer".into())
}

fn example_plugin(rig: &Rig) -> Result<String> {
    let count = |path| Answer::call("word_count", json!({"path": path}));
    let model = serve(rig, vec![count("poem.txt"), count("absent")])?;
    fs::write(rig.path("project/poem.txt"), "one two\nthree\n")?;
    rig.json(&["plugins", "install", &workspace().join("examples/plugins/word-count").to_string_lossy()], 0)?;
    rig.turn(&["Count."])?;
    rig.json(&["plugins", "uninstall", "word-count"], 0)?;
    let results = model.wait_for(3).tool_results;
    expect(
        results[0] == "lines: 2\nwords: 3" && results[1].contains("ENOENT"),
        "a count and an error",
        results.join("; "),
    )?;
    Ok(results[0].replace('\n', ", "))
}
