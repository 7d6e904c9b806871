//! Each preset's requests against its provider's official SDK: their bodies against its types, and their address
//! and key header against what its client sends.

use std::fmt::Write as _;
use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tenon_testkit::{Answer, Api, Request, ScriptedModel};

use super::install;
use super::rig::{Rig, expect, items};
use crate::Result;

const FOLDER: &str = "sdks";
const PACKAGES: [&str; 8] = [
    "@anthropic-ai/sdk@1.25.0",
    "@anthropic-ai/bedrock-sdk@1.4.2",
    "@cerebras/cerebras_cloud_sdk@1.91.0",
    "@mistralai/mistralai@2.7.0",
    "@openrouter/sdk@1.3.19",
    "groq-sdk@1.6.0",
    "openai@7.83.0",
    "typescript@7.1.2",
];
const KEY: &str = "interop-0123456789abcdef";
const PIXEL: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\x06\0\0\0\x1f\x15\xc4\x89\0\0\0\nIDATx\x9cc\0\x01\0\0\x05\0\x01\r\n-\xb4\0\0\0\0IEND\xaeB`\x82";

/// A model, its API, and the type in `sdks.ts` that its requests must have.
const MODELS: &[(&str, Api, &str)] = &[
    ("anthropic/claude-opus-5-6", Api::Messages, "AnthropicBeta"),
    ("anthropic/claude-haiku-5-5", Api::Messages, "Anthropic"),
    ("anthropic/claude-haiku-4-5", Api::Messages, "Anthropic"),
    ("azure/gpt-6.2-sol", Api::Responses, "Responses"),
    ("bedrock/anthropic.claude-opus-5-5", Api::Messages, "AnthropicBeta"),
    ("cerebras/gpt-oss-120b", Api::Chat, "Cerebras"),
    ("deepseek/deepseek-v4-pro", Api::Chat, "ChatWithReasoning"),
    ("google/gemini-4-argon", Api::Chat, "Chat"),
    ("groq/openai/gpt-oss-120b", Api::Chat, "Groq"),
    ("llamacpp/any", Api::Chat, "Chat"),
    ("lmstudio/any", Api::Chat, "Chat"),
    ("minimax/MiniMax-M3", Api::Messages, "Anthropic"),
    ("mistral/mistral-medium-latest", Api::Chat, "Mistral"),
    ("moonshot/kimi-k3", Api::Chat, "ChatWithReasoning"),
    ("ollama/any", Api::Chat, "Chat"),
    ("openai/gpt-6.2-sol", Api::Responses, "Responses"),
    ("openrouter/anthropic/claude-opus-5.5", Api::Chat, "OpenRouter"),
    ("xai/grok-4.7", Api::Responses, "Responses"),
    ("zai/glm-5.3", Api::Chat, "Zai"),
];

const FLAG_SETS: [&[&str]; 3] =
    [&[], &["--effort", "none", "--stream", "false"], &["--effort", "max", "--max-output-tokens", "9000"]];

pub fn install(cache: &Path) -> Result {
    install::npm(cache, FOLDER, &PACKAGES)
}

pub fn scenarios(rig: &mut Rig) {
    rig.scenario("SDKs: every preset's requests have their types", bodies);
    rig.scenario("SDKs: the types refuse a wrong request", wrong_bodies);
    rig.scenario("SDKs: addresses and key headers", addresses);
}

/// Runs `tenon` against a scripted model in the provider's place, and gives the requests.
fn requests(rig: &Rig, model: &str, api: Api, arguments: &[&str]) -> Result<Vec<Request>> {
    let server = ScriptedModel::for_peer(move |request| {
        let has = |tool: &str| request.tool_names.iter().any(|name| name == tool);
        if !has("Read") || !request.tool_results.is_empty() {
            return Answer::text("done");
        }
        let reads = ["pixel.png", "absent"].map(|path| ("Read", json!({"path": path})));
        let search = has("WebSearch").then(|| ("WebSearch", json!({"query": "tenon"})));
        let answer = Answer::calls(reads.into_iter().chain(search)).with_text("Looking.");
        // In Chat Completions, reasoning goes back in whichever field the server chose.
        if api == Api::Chat { answer } else { answer.with_reasoning("Hm.") }
    });
    fs::write(rig.path("project/pixel.png"), PIXEL)?;
    fs::write(rig.path("key"), KEY)?;
    let key = format!("file:{}", rig.path("key").display());
    let configuration = json!({"model": model, "endpoint": server.url(api), "credentialRef": key});
    fs::write(rig.path(".tenon/config.json"), configuration.to_string())?;
    rig.program(&rig.tenon, arguments, &[0])?;
    Ok(server.requests())
}

/// What the compiler says against bodies, each with the name of its type.
fn complaints(rig: &Rig, bodies: &[(&str, &str, Value)], codes: &[i32]) -> Result<String> {
    let mut source = include_str!("sdks.ts").to_owned();
    for (number, (model, kind, body)) in bodies.iter().enumerate() {
        writeln!(source, "// {model}\nconst request{number}: {kind} = {body};")?;
    }
    let folder = rig.cache.join(FOLDER);
    let file = folder.join("requests.mts");
    fs::write(&file, source)?;
    let options =
        ["--noEmit", "--strict", "--skipLibCheck", "--module", "nodenext", &*file.to_string_lossy()];
    Ok(rig.program(&folder.join("node_modules/.bin/tsc"), &options, codes)?.0)
}

fn bodies(rig: &Rig) -> Result<String> {
    fs::write(rig.path(".tenon/config.json"), "{}")?;
    for preset in items(&rig.json(&["provider", "list"], 0)?) {
        let is_tried = MODELS.iter().any(|(model, ..)| model.split('/').next() == preset["name"].as_str());
        expect(is_tried, "a model for each preset", &preset["name"])?;
    }
    let mut bodies = Vec::new();
    for &(model, api, kind) in MODELS {
        // Anthropic's types no longer have it, as its current models refuse it.
        let temperature: &[&str] = if api == Api::Messages { &[] } else { &["--temperature", "1"] };
        for flags in FLAG_SETS {
            let sent = requests(
                rig,
                model,
                api,
                &[&["run", "Look.", "--allow-network"], flags, temperature].concat(),
            )?;
            expect(sent.len() >= 2, "a call and its result", model)?;
            bodies.extend(sent.into_iter().map(|request| (model, kind, request.body)));
        }
    }
    bodies.extend(of_leaders(rig)?);
    let all = json!(bodies).to_string();
    for field in
        ["updates", "budget_tokens", "\"1h\"", "web_search_20250305", "openrouter:web_search", "image_url"]
    {
        expect(all.contains(field), "a request with this", field)?;
    }
    complaints(rig, &bodies, &[0])?;
    Ok(format!("{} requests of {} models", bodies.len(), MODELS.len()))
}

/// A Leader has other tools, and asks for a longer cache.
fn of_leaders(rig: &Rig) -> Result<Vec<(&'static str, &'static str, Value)>> {
    let git = |arguments: &[&str]| rig.program(Path::new("git"), arguments, &[0]);
    git(&["init", "-q", "-b", "main"])?;
    git(&[
        "-c",
        "user.name=Test",
        "-c",
        "user.email=test@example.com",
        "commit",
        "-qm",
        "Start",
        "--allow-empty",
    ])?;
    let mut bodies = Vec::new();
    for &(model, api, kind) in MODELS.iter().filter(|(model, ..)| model.contains("claude-opus")) {
        let server = ScriptedModel::for_peer(|_| Answer::text("Waiting."));
        let configuration =
            json!({"model": model, "endpoint": server.url(api), "credentialRef": "anonymous"});
        fs::write(rig.path(".tenon/config.json"), configuration.to_string())?;
        let started = rig.program(&rig.tenon, &["task", "start", "Plan.", "--yes", "--detach"], &[0]);
        let request = started.map(|_| server.wait_for(1));
        rig.program(&rig.tenon, &["controller", "stop"], &[0])?;
        bodies.push((model, kind, request?.body));
    }
    Ok(bodies)
}

fn wrong_bodies(rig: &Rig) -> Result<String> {
    let mut bodies = Vec::new();
    for &(model, api, kind) in MODELS {
        let mut body = requests(rig, model, api, &["run", "Look."])?.remove(0).body;
        body[if api == Api::Responses { "input" } else { "messages" }][0]["made_up"] = json!(1);
        bodies.push((model, kind, body));
    }
    let said = complaints(rig, &bodies, &[1, 2])?;
    let count = said.lines().filter(|line| line.contains("error TS")).count();
    expect(count == MODELS.len(), "one complaint for each", said)?;
    Ok(format!("{count} complaints"))
}

fn addresses(rig: &Rig) -> Result<String> {
    let script = rig.cache.join(FOLDER).join("clients.mjs");
    fs::write(&script, include_str!("sdks.mjs"))?;
    let variables = ["AWS_REGION=eu-west-1", "AZURE_OPENAI_ENDPOINT=https://office.example/"];
    let with_variables = |program: &Path, arguments: &[&str]| -> Result<Value> {
        let program = program.to_string_lossy();
        let arguments = [&variables[..], &[&*program], arguments].concat();
        Ok(serde_json::from_str(&rig.program(Path::new("env"), &arguments, &[0])?.0)?)
    };
    let of_sdks = with_variables(Path::new("node"), &[&script.to_string_lossy(), KEY])?;
    fs::write(rig.path(".tenon/config.json"), "{}")?;
    let presets = with_variables(&rig.tenon, &["--json", "provider", "list"])?;
    let of_sdks = of_sdks.as_object().ok_or("the clients said nothing")?;
    for (name, wanted) in of_sdks {
        let preset = items(&presets).iter().find(|preset| preset["name"] == *name).ok_or("no such preset")?;
        let model = MODELS.iter().find(|(model, ..)| model.starts_with(&format!("{name}/")));
        let &(model, api, _) = model.ok_or("no such model")?;
        let headers = requests(rig, model, api, &["run", "Look."])?.remove(0).headers;
        let keys: Vec<_> = headers.iter().filter(|(_, value)| value.contains(KEY)).collect();
        let own = json!({"url": preset["endpoint"], "keys": keys});
        expect(own == *wanted, &format!("{wanted} for {name}"), own)?;
    }
    Ok(of_sdks.keys().cloned().collect::<Vec<_>>().join(", "))
}
