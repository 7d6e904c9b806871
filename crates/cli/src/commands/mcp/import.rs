//! Servers as other clients write them: one entry, a list of entries with an `id` each, or `mcpServers`.

use std::path::Path;

use serde_json::{Value, json};
use tenon_agent::config::file;
use tenon_types::{Object, text};

use crate::exit::Failure;

const EXAMPLE: &str = r#"For example: {"command": "PROGRAM", "args": []}, or [{"id": "NAME", "url": "URL"}]"#;

pub fn is_in_name(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "_-".contains(letter)
}

/// `name` names a single entry, and picks one of several. No error quotes a value, which may be a key.
pub fn servers(
    source: &str,
    json: &str,
    name: Option<&str>,
    here: &Path,
) -> Result<Vec<(String, Object)>, Failure> {
    let wrong = |what: &str| Failure::usage(format!("{source} {what}"), EXAMPLE);
    let value = file::parse_value(json)
        .map_err(|line| wrong(&format!("is not a JSON object or list: see line {line}")))?;
    let given: Vec<(Option<&str>, &Value)> = match (&value, &value["mcpServers"]) {
        (Value::Array(entries), _) => entries.iter().map(|entry| (entry["id"].as_str(), entry)).collect(),
        (_, Value::Object(named)) => named.iter().map(|(id, entry)| (Some(id.as_str()), entry)).collect(),
        _ => vec![(value["id"].as_str(), &value)],
    };
    let mut servers: Vec<(String, Object)> = Vec::new();
    for (id, entry) in &given {
        let mut entry =
            entry.as_object().cloned().ok_or_else(|| wrong("has an entry that is not a JSON object"))?;
        let own_name = match (name, id) {
            (Some(name), _) if given.len() == 1 => name.to_owned(),
            (_, Some(id)) => id.replace(|letter| !is_in_name(letter), "-"),
            (_, None) => return Err(wrong("has an entry with no `id`, and no NAME stands for it")),
        };
        if servers.iter().any(|(other, _)| *other == own_name) {
            let message = format!("{source} has two servers named {}", text::line(&own_name, 80));
            return Err(Failure::usage(message, "Rename one."));
        }
        // A client that lists its servers starts a relative folder where it runs, and Tenon at its own file.
        if let (true, Some(Value::String(cwd))) = (value.is_array(), entry.get_mut("cwd"))
            && !cwd.starts_with(['$', '~'])
        {
            *cwd = here.join(&cwd).to_string_lossy().into_owned();
        }
        servers.push((own_name, entry));
    }
    servers.retain(|(own_name, _)| name.is_none_or(|name| name == own_name));
    if servers.is_empty() {
        return Err(wrong(
            &name.map_or("has no server".into(), |name| format!("has no server {}", json!(name))),
        ));
    }
    Ok(servers)
}
