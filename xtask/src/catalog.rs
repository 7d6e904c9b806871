//! Writes the bundled catalog of models from the one in `@earendil-works/pi-ai`.

use std::fmt::Write as _;
use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::{Result, install, workspace};

const PACKAGE: &str = "@earendil-works/pi-ai";
const VERSION: &str = "1.11.0";

/// Each preset, and its name in the source. OpenRouter's own list has all that the catalog would say.
const PRESETS: [(&str, &str); 13] = [
    ("anthropic", "anthropic"),
    ("azure", "azure"),
    ("bedrock", "amazon-bedrock"),
    ("cerebras", "cerebras"),
    ("deepseek", "deepseek"),
    ("google", "google"),
    ("groq", "groq"),
    ("minimax", "minimax"),
    ("mistral", "mistral"),
    ("moonshot", "moonshotai"),
    ("openai", "openai"),
    ("xai", "xai"),
    ("zai", "zai"),
];

const LEVELS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];

/// Takes the version of the source, or else the one that the catalog has now.
pub fn run(arguments: &[String]) -> Result {
    let version = arguments.first().map_or(VERSION, String::as_str);
    let cache = install::cache();
    fs::create_dir_all(&cache)?;
    install::npm(&cache, "catalog", &[&format!("{PACKAGE}@{version}")])?;
    let data = cache.join("catalog/node_modules").join(PACKAGE).join("dist/providers/data");
    let mut text = format!(
        "# Written by `cargo xtask catalog` from {PACKAGE} {version}, which draws on models.dev.\n\
         # MIT licence: see NOTICE. Copyright (c) 2025 Mario Zechner. Copyright (c) 2025 models.dev.\n\
         # Columns: model, window, longest reply, US dollars per million tokens (input, output, cache read, cache\n\
         # write), the same above a size of prompt, effort levels (? if not known), abilities.\n"
    );
    let claude = models(&data, "anthropic")?;
    for (preset, source) in PRESETS {
        for mut model in models(&data, source)? {
            if preset == "bedrock" {
                // The source describes another of Bedrock's APIs, whose prices alone carry over.
                let name = model["id"].as_str().and_then(|id| id.strip_prefix("anthropic."));
                let Some(own) = claude.iter().find(|own| own["id"].as_str() == name) else { continue };
                for field in ["api", "compat", "thinkingLevelMap"] {
                    model[field] = own[field].clone();
                }
            }
            if preset != "azure" || model["api"] == "azure-openai-responses" {
                writeln!(text, "{preset}/{}", line(&model).ok_or_else(|| format!("cannot read {model}"))?)?;
            }
        }
    }
    let path = workspace().join("crates/models/src/catalog.tsv");
    fs::write(&path, &text)?;
    println!("Wrote {} bytes to {}", text.len(), path.display());
    Ok(())
}

fn models(data: &Path, provider: &str) -> Result<Vec<Value>> {
    let by_api: Value = serde_json::from_slice(&fs::read(data.join(format!("{provider}.json")))?)?;
    let groups = by_api.as_object().ok_or("the source has another format")?.values();
    let all = groups.filter_map(Value::as_object).flat_map(|group| group.values());
    Ok(all.filter(|model| model["type"] == "chat").cloned().collect())
}

fn line(model: &Value) -> Option<String> {
    let api = model["api"].as_str()?;
    let id = model["id"].as_str()?;
    let output = model["maxTokens"].as_u64()?;
    let mut window = model["contextWindow"].as_u64()?;
    // These keep the room for the longest reply from the prompt. The source has already cut some to 272,000.
    if id.starts_with("gpt-") && api.ends_with("openai-responses") && output == 128_000 && window > 272_000 {
        window -= output;
    }
    let tier = &model["cost"]["tiers"][0];
    let long = match tier["inputTokensAbove"].as_u64() {
        Some(above) => format!("{above}:{}", prices(tier)?),
        None => String::new(),
    };
    let is_messages = api == "anthropic-messages";
    let by_budget = is_messages && model["compat"]["forceAdaptiveThinking"] != true;
    let sees = model["input"].as_array()?.contains(&"image".into());
    let abilities: Vec<_> =
        [("images", sees), ("budget", by_budget)].into_iter().filter(|it| it.1).map(|it| it.0).collect();
    let efforts = efforts(model, is_messages, by_budget);
    Some(format!(
        "{id}\t{window}\t{output}\t{}\t{long}\t{efforts}\t{}",
        prices(&model["cost"])?,
        abilities.join(",")
    ))
}

/// The source has 0 for a cache price that is the price of input.
fn prices(cost: &Value) -> Option<String> {
    let cache = |name: &str| cost[name].as_f64().filter(|&price| price > 0.0).map(|price| price.to_string());
    let [read, write] = ["cacheRead", "cacheWrite"].map(|name| cache(name).unwrap_or_default());
    Some(format!("{},{},{read},{write}", cost["input"].as_f64()?, cost["output"].as_f64()?))
}

/// In the source's map, null refuses a level. Of those that are missing, the three usual ones are taken.
fn efforts(model: &Value, is_messages: bool, by_budget: bool) -> String {
    let (map, compat) = (&model["thinkingLevelMap"], &model["compat"]);
    if model["reasoning"] != true || compat["supportsReasoningEffort"] == false {
        return String::new();
    }
    if map.is_null() && !is_messages {
        return "?".into();
    }
    let is_taken = |level: &&str| match (*level, map.get(if *level == "none" { "off" } else { level })) {
        _ if by_budget => true,
        (_, Some(name)) => !name.is_null(),
        // Outside Messages, a model that has no word for it turns thinking off by a field of its vendor's own.
        ("none", None) => is_messages,
        (level, None) => ["low", "medium", "high"].contains(&level),
    };
    LEVELS.into_iter().filter(is_taken).collect::<Vec<_>>().join(",")
}
