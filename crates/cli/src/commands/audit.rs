//! `tenon audit`.

use serde_json::value::RawValue;
use serde_json::{Value, json};
use tenon_host::audit::{self, AuditSettings, Health};
use tenon_store::Page;
use tenon_types::{Code, Fault, text};

use crate::exit::{Exit, Failure};
use crate::flags::{ConfigFlags, group};
use crate::out::{self, Format};

const HOW_TO_START: &str = "Start one with `tenon config set audit.file audit.jsonl`.";

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    config: ConfigFlags<{ group::AUDIT }>,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Show the settings, and whether the file can be written; it writes nothing
    Inspect,
    /// Show the last events, the oldest first
    Tail {
        /// How many, up to 10000
        #[arg(long, short = 'n', value_name = "N", default_value = "20")]
        #[arg(value_parser = clap::value_parser!(u16).range(1..=10_000))]
        limit: u16,
        /// Only those of this session, by its id or a start of that
        #[arg(long, value_name = "ID")]
        session: Option<String>,
    },
}

pub fn execute(args: Args, format: Format) -> Result<Exit, Failure> {
    let settings = args.config.load()?.fields.audit.clone().unwrap_or_default();
    let Verb::Tail { limit, session } = args.verb else { return inspect(&settings, format) };
    let off =
        || Failure::misuse(Fault::new(Code::new("audit_off"), "No audit log is kept").hint(HOW_TO_START));
    let is_wanted = |entry: &Value| {
        session.as_ref().is_none_or(|start| words(&entry["event"]["session_id"]).starts_with(start))
    };
    let tail = audit::tail(&settings.file.ok_or_else(off)?, limit.into(), is_wanted)?;
    if tail.damaged > 0 {
        out::warning(&format!("Left out what is no event: {}", out::count(tail.damaged, "line")));
    }
    if tail.is_cut {
        out::warning("Left out older events, since these have 32 MiB. Read the file itself for more.");
    }
    format.print(&Page { items: tail.entries, next_cursor: None }, |page| match page.items.is_empty() {
        true => "No events.".into(),
        false => out::table(page.items.iter().map(|entry| row(entry))),
    })?;
    Ok(Exit::Success)
}

fn inspect(settings: &AuditSettings, format: Format) -> Result<Exit, Failure> {
    let health = settings.file.as_deref().map(audit::health);
    let mut report = json!(settings);
    report["enabled"] = health.is_some().into();
    report["health"] = json!(health);
    format.print(&report, |report| {
        let Some(health) = &health else { return format!("No audit log is kept. {HOW_TO_START}") };
        let further: Vec<_> = report["redactKeys"].as_array().into_iter().flatten().map(words).collect();
        let rows = [
            ("File", words(&report["file"])),
            ("State", describe(health).unwrap_or_else(|fault| fault.to_string())),
            ("Rotates at", out::count(settings.max_bytes.get(), "byte")),
            ("Durability", out::name(&settings.durability)),
            ("Further masked keys", if further.is_empty() { "none".into() } else { further.join(", ") }),
        ];
        out::table(rows.map(|(name, value)| [name.into(), value]))
    })?;
    Ok(if matches!(health, Some(Health::Unusable { .. })) { Exit::Failed } else { Exit::Success })
}

pub fn describe(health: &Health) -> Result<String, Fault> {
    match health {
        Health::Absent => Ok("no file yet; the first call creates it".into()),
        Health::Ok { bytes, mode, rotated_bytes } => {
            let rotated = rotated_bytes.map(|bytes| format!("; {} in .1", out::count(bytes, "byte")));
            Ok(format!("{}, mode {mode}{}", out::count(*bytes, "byte"), rotated.unwrap_or_default()))
        }
        Health::Unusable { error } => Err(error.clone()),
    }
}

fn words(value: &Value) -> String {
    if value.is_null() { String::new() } else { out::name(value) }
}

fn row(entry: &RawValue) -> [String; 5] {
    let entry: Value = serde_json::from_str(entry.get()).unwrap_or_default();
    let event = &entry["event"];
    let kind = words(&event["type"]);
    let details = match &*kind {
        "tool_requested" => [&event["input"], &Value::Null],
        "tool_decision" if event["grants"].is_array() => [&event["decision"], &event["grants"]],
        "tool_decision" => [&event["decision"], &event["reason"]["code"]],
        "tool_approval" => [&event["approval"], &event["by"]],
        _ if event["ok"] == true => [&json!("ok"), &Value::Null],
        _ => [&event["error"]["code"], &event["error"]["message"]],
    };
    [
        words(&entry["recorded_at"]),
        words(&event["session_id"]),
        text::line(&words(&event["tool_name"]), 64),
        kind.trim_start_matches("tool_").into(),
        text::line(&details.map(words).join(" "), 160),
    ]
}
