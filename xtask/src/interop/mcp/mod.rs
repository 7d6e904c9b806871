//! The MCP client against the protocol's reference servers and its conformance suite.

pub mod conformance;

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tenon_testkit::{Answer, Api, Request, ScriptedModel};

use super::install;
use super::rig::{Rig, expect, items};
use crate::Result;

const PACKAGES: &[&str] = &[
    "@modelcontextprotocol/conformance@0.1.16",
    "@modelcontextprotocol/server-everything@2026.8.31",
    "@modelcontextprotocol/server-filesystem@2026.8.31",
];
const DOCUMENT: &str = "demo://resource/static/document/architecture.md";

pub fn install(cache: &Path) -> Result {
    install::npm(cache, "mcp", PACKAGES)
}

fn program(rig: &Rig, name: &str) -> PathBuf {
    rig.cache.join("mcp/node_modules/.bin").join(name)
}

/// Killed when dropped.
struct Listening(Child);

impl Drop for Listening {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn listen(rig: &Rig, transport: &str, port: u16) -> Result<Listening> {
    let mut command = Command::new(program(rig, "mcp-server-everything"));
    command.arg(transport).env("PATH", install::path(&rig.cache)).env("PORT", port.to_string());
    let mut server = Listening(command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?);
    let mut lines =
        BufReader::new(server.0.stderr.take().ok_or("no stderr")?).lines().map_while(|line| line.ok());
    expect(lines.any(|line| line.contains(&format!("on port {port}"))), "the server to listen", "its end")?;
    std::thread::spawn(move || lines.count());
    Ok(server)
}

pub fn scenarios(rig: &mut Rig) {
    let servers = [listen(rig, "streamableHttp", 3001), listen(rig, "sse", 3002)];
    servers.iter().filter_map(|server| server.as_ref().err()).for_each(|error| eprintln!("error: {error}"));
    for (transport, entry) in [
        ("stdio", json!({"command": program(rig, "mcp-server-everything")})),
        ("http", json!({"type": "http", "url": "http://localhost:3001/mcp"})),
        ("sse", json!({"type": "sse", "url": "http://localhost:3002/sse"})),
    ] {
        rig.scenario(&format!("everything, {transport}: tools"), |rig| {
            configure(rig, &entry, None).and_then(|()| tools(rig))
        });
        rig.scenario(&format!("everything, {transport}: resources"), resources);
        rig.scenario(&format!("everything, {transport}: prompts, completion"), prompts);
        rig.scenario(&format!("everything, {transport}: a turn"), |rig| turn(rig, entry));
    }
    rig.scenario("everything, sse without a type", |rig| {
        configure(rig, &json!({"url": "http://localhost:3002/sse"}), None).and_then(|()| tools(rig))
    });
    drop(servers);
    rig.scenario("everything: a subscription", subscription);
    rig.scenario("filesystem: a turn, through npm exec", filesystem);
    conformance::scenarios(rig);
}

fn configure(rig: &Rig, entry: &Value, model: Option<(&ScriptedModel, Api)>) -> Result {
    let mut configuration = model.map_or(json!({}), |(model, api)| {
        json!({"adapter": api.adapter(), "endpoint": model.url(api), "model": "scripted", "credentialRef": "anonymous"})
    });
    configuration["mcpServers"] = json!({"s": entry});
    Ok(fs::write(rig.path(".tenon/config.json"), configuration.to_string())?)
}

/// Runs a verb on the server, whose answer must hold the words.
fn ask(rig: &Rig, verb: &str, arguments: &[&str], words: &str) -> Result<Value> {
    let answer = rig.json(&[&["mcp", verb, "s"], arguments].concat(), 0)?;
    expect(answer.to_string().contains(words), words, &answer).map(|()| answer)
}

fn tools(rig: &Rig) -> Result<String> {
    let report = ask(rig, "inspect", &[], "mcp__s__get-sum")?;
    ask(rig, "call", &["get-sum", "a=2", "b=40"], "is 42")?;
    rig.json(&["mcp", "call", "s", "get-sum", "a=x"], 1)?;
    let tools = report["tools"].as_array().ok_or("no tools")?;
    let disabled = tools.iter().filter(|tool| tool["disabled"].is_string()).count();
    Ok(format!("{} tools, {disabled} disabled, protocol {}", tools.len(), report["protocolVersion"]))
}

fn resources(rig: &Rig) -> Result<String> {
    let listed = ask(rig, "resources", &[], DOCUMENT)?;
    let templates = ask(rig, "templates", &[], "{resourceId}")?;
    ask(rig, "read", &[DOCUMENT], "Architecture")?;
    ask(rig, "read", &["demo://resource/dynamic/blob/1"], "blob")?;
    ask(rig, "watch", &[DOCUMENT, "--timeout", "0.1"], "timeout")?;
    Ok(format!("{} resources, {} templates", items(&listed).len(), items(&templates).len()))
}

fn prompts(rig: &Rig) -> Result<String> {
    let listed = ask(rig, "prompts", &[], "args-prompt")?;
    ask(rig, "prompt", &["args-prompt", "city=Oslo"], "Oslo")?;
    ask(rig, "complete", &["completable-prompt", "department=E"], "Engineering")?;
    ask(rig, "complete", &["completable-prompt", "department=Engineering", "name=A"], "Alice")?;
    ask(rig, "complete", &["demo://resource/dynamic/text/{resourceId}", "resourceId=7"], r#"["7"]"#)?;
    Ok(format!("{} prompts", items(&listed).len()))
}

/// The last request of a turn with these calls.
fn play(rig: &Rig, entry: &Value, api: Api, calls: &[(&str, Value)], flags: &[&str]) -> Result<Request> {
    let model =
        ScriptedModel::play(calls.iter().map(|(tool, input)| Answer::call(tool, input.clone())).collect());
    configure(rig, entry, Some((&model, api)))?;
    rig.json(&[&["run", "go"], flags].concat(), 0)?;
    Ok(model.requests().pop().ok_or("no request")?)
}

fn turn(rig: &Rig, mut entry: Value) -> Result<String> {
    (entry["required"], entry["timeoutMs"]) = (true.into(), 1500.into());
    entry["context"] =
        json!([{"resource": DOCUMENT}, {"prompt": "args-prompt", "arguments": {"city": "Oslo"}}]);
    let calls = [
        ("mcp__s__get-tiny-image", json!({})),
        ("mcp__s__get-structured-content", json!({"location": "Chicago"})),
        ("mcp__s__trigger-long-running-operation", json!({"duration": 2, "steps": 8})),
    ];
    let mut offered = 0;
    for api in Api::ALL {
        let request = play(rig, &entry, api, &calls, &["--allow-tool", "mcp__s__*"])?;
        let seen = format!("{}\n{}", request.user_texts.concat(), request.tool_results.join("\n"));
        for words in ["Architecture", "Oslo", "pixels", "temperature", "operation completed"] {
            expect(seen.contains(words), words, &seen)?;
        }
        expect(request.raw.matches("iVBORw0KGgo").count() == 1, "one image", "another number")?;
        offered = request.tool_names.iter().filter(|name| name.starts_with("mcp__")).count();
    }
    Ok(format!("{offered} tools on three APIs; context, an image, progress past the timeout"))
}

/// The server sends updates only in a session that has called a tool, so a wrapper adds that call.
fn subscription(rig: &Rig) -> Result<String> {
    let toggle = json!({"jsonrpc": "2.0", "id": "t", "method": "tools/call",
                        "params": {"name": "toggle-subscriber-updates", "arguments": {}}});
    let script = r#"while IFS= read -r line; do
                        printf '%s\n' "$line"; [[ $line == *resources/subscribe* ]] && printf '%s\n' "$1"
                    done | "$0""#;
    let arguments = json!(["-c", script, program(rig, "mcp-server-everything"), toggle.to_string()]);
    configure(rig, &json!({"command": "bash", "args": arguments}), None)?;
    let seen = ask(rig, "watch", &[DOCUMENT, "--count", "2"], r#""endedBy":"count""#)?;
    Ok(format!("{} updates", items(&seen).len()))
}

fn filesystem(rig: &Rig) -> Result<String> {
    let prefix = rig.cache.join("mcp");
    let arguments =
        json!(["exec", "--offline", "--prefix", prefix, "--", "mcp-server-filesystem", "${TENON_ROOT}"]);
    let (entry, file) = (json!({"command": "npm", "args": arguments}), rig.path("project/note.txt"));
    let calls = [
        ("mcp__s__write_file", json!({"path": file, "content": "written by the server"})),
        ("mcp__s__read_text_file", json!({"path": file})),
    ];
    let refused = play(rig, &entry, Api::Chat, &calls, &[])?.tool_results.concat();
    expect(refused.contains("--allow-tool") && !file.exists(), "a refusal", refused)?;
    let results = play(rig, &entry, Api::Chat, &calls, &["--allow-tool", "mcp__s__write_file"])?.tool_results;
    expect(results.last().is_some_and(|text| text == "written by the server"), "the text", results.concat())?;
    rig.json(&["undo", "--yes"], 0)?;
    expect(!file.exists(), "undo to remove the file", "the file")?;
    let left = rig.servers()?;
    expect(left.is_empty(), "no process", format!("{left:?}"))?;
    Ok("refused, allowed, undone; no process is left".into())
}
