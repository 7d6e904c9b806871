//! Checking values against the fields, with errors that say where and what instead.

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;
use tenon_extensions::mcp::ServerFields;
use tenon_types::{Fault, Object};

use super::address::parse_url;
use super::{Credential, Fields, PlainHttp, invalid};

/// What is wrong with a value, before it is known where the value came from.
#[derive(Debug)]
pub(super) struct Problem {
    /// Field names and list positions.
    pub path: Vec<String>,
    pub kind: Kind,
}

#[derive(Debug)]
pub(super) enum Kind {
    Unknown {
        nearest: Option<String>,
    },
    Wrong(String),
    /// It names the field and has a remedy of its own.
    Refused(Fault),
}

impl Problem {
    /// In the configuration.
    pub fn at(self, place: &str) -> Fault {
        let field = self.path.join(".");
        let is_unknown = matches!(self.kind, Kind::Unknown { .. });
        let fault = self.in_other_file(place, "`tenon config schema` describes each field.");
        if is_unknown && (field.starts_with("allow") || field == "grants" || field == "noSandbox") {
            fault.hint("Grants are given only by flags, such as --allow-write.")
        } else if is_unknown && field.to_ascii_lowercase().ends_with("key") {
            fault.hint("Put the key in a variable, and name that in `credentialRef` as env:NAME.")
        } else {
            fault
        }
    }

    /// `help` says where the right fields can be seen.
    pub fn in_other_file(self, place: &str, help: &str) -> Fault {
        let field = self.path.join(".");
        match self.kind {
            Kind::Unknown { nearest } => invalid(format!("{place}: unknown field `{field}`"))
                .hint(nearest.map_or(help.into(), |name| format!("Did you mean `{name}`?"))),
            Kind::Refused(fault) => Fault { message: format!("{place}: {}", fault.message), ..fault },
            Kind::Wrong(cause) if field.is_empty() => invalid(format!("{place}: {cause}")).hint(help),
            Kind::Wrong(cause) => invalid(format!("{place}: `{field}` is wrong: {cause}")).hint(help),
        }
    }
}

pub(super) fn deserialize<T: DeserializeOwned>(values: &Object) -> Result<T, Problem> {
    serde_path_to_error::deserialize(values).map_err(|error| {
        let path = error.path().iter().filter_map(|segment| match segment {
            Segment::Map { key } => Some(key.clone()),
            Segment::Seq { index } => Some(index.to_string()),
            Segment::Enum { .. } | Segment::Unknown => None,
        });
        Problem { path: path.collect(), kind: classify(&error.inner().to_string()) }
    })
}

/// Reads the values as fields. Names from a fixed set, such as the adapter's, may be in any letter case.
pub(super) fn check(values: &mut Object) -> Result<Fields, Problem> {
    lower_case_names(values);
    let servers = values.get_mut("mcpServers").and_then(Value::as_object_mut).into_iter().flatten();
    servers.filter_map(|(_, entry)| entry.as_object_mut()).for_each(ServerFields::tidy);
    let fields: Fields = deserialize(values)?;
    check_addresses(values)?;
    for (name, server) in fields.mcp_servers.iter().flatten() {
        server.check().map_err(|(field, cause)| Problem {
            path: vec!["mcpServers".into(), name.clone(), field.into()],
            kind: Kind::Wrong(cause.into()),
        })?;
    }
    for (name, agent) in fields.agents.iter().flatten() {
        agent.check().map_err(|(field, cause)| Problem {
            path: vec!["agents".into(), name.clone(), field.into()],
            kind: Kind::Wrong(cause.into()),
        })?;
    }
    // As from a shell variable that is not set. It would mean the current folder.
    let empty = ["root", "cwd", "stateDir"]
        .into_iter()
        .find(|field| values.get(*field).is_some_and(|path| path == ""));
    let wrong =
        |field: &str, cause: &str| Err(Problem { path: vec![field.into()], kind: Kind::Wrong(cause.into()) });
    match fields {
        _ if let Some(field) = empty => wrong(field, "it is empty"),
        _ if values.get("audit").is_some_and(|audit| audit["file"] == "") => Err(Problem {
            path: vec!["audit".into(), "file".into()],
            kind: Kind::Wrong("it is empty".into()),
        }),
        Fields { schema_version: Some(0 | 2..), .. } => wrong("schemaVersion", "this Tenon reads version 1"),
        Fields { max_cost: Some(..=0.0), .. } => wrong("maxCost", "it must be above 0"),
        Fields { temperature: Some(..0.0), .. } => wrong("temperature", "it cannot be negative"),
        Fields { context_tokens: Some(_), context_bytes: Some(_), .. } => {
            wrong("contextBytes", "give the window either in tokens or in bytes")
        }
        fields => Ok(fields),
    }
}

/// A key in the wrong place is refused before it is saved or reported. A preset is checked when it is used.
fn check_addresses(model: &Object) -> Result<(), Problem> {
    for (field, value) in model {
        let inner = |name: String, model: &Value| {
            let checked = model.as_object().map_or(Ok(()), check_addresses);
            checked.map_err(|Problem { path, kind }| Problem {
                path: [vec![field.clone(), name], path].concat(),
                kind,
            })
        };
        let refused = |fault| Problem { path: vec![field.clone()], kind: Kind::Refused(fault) };
        match (field.as_str(), value) {
            ("endpoint", Value::String(url)) => drop(parse_url(url, PlainHttp::Anywhere).map_err(refused)?),
            ("credentialRef", Value::String(text)) => drop(Credential::parse(text).map_err(refused)?),
            ("fallbacks", Value::Array(models)) => {
                models.iter().enumerate().try_for_each(|(at, model)| inner(at.to_string(), model))?
            }
            _ => {}
        }
    }
    Ok(())
}

/// Serde lists the names that it knows only in its message: ``unknown field `a`, expected one of `b`, `c` ``.
fn classify(message: &str) -> Kind {
    let Some((given, known)) =
        message.strip_prefix("unknown field `").and_then(|rest| rest.rsplit_once("`, ex"))
    else {
        let plain =
            [("a nonzero u32", "a whole number above 0"), ("a nonzero u64", "a whole number above 0")];
        let plain = plain.into_iter().chain([("u32", "a whole number"), ("u64", "a whole number")]);
        let plain = plain.chain([("f64", "a number"), ("a sequence", "a list"), ("a map", "an object")]);
        let (found, wanted) = message.rsplit_once(", expected ").unwrap_or((message, ""));
        // Text in the wrong place may be a key, as in `"headers": "Authorization: …"`.
        let found = if found.starts_with("invalid type: string") { "found text" } else { found };
        return Kind::Wrong(match plain.into_iter().find(|(rust, _)| *rust == wanted) {
            Some((_, wanted)) => format!("{found}, expected {wanted}"),
            None if wanted.starts_with("struct ") => format!("{found}, expected an object"),
            None if wanted.is_empty() => found.into(),
            None => format!("{found}, expected {wanted}"),
        });
    };
    let given = given.to_lowercase();
    let likeness = |name: &&str| (strsim::jaro_winkler(&given, &name.to_lowercase()) * 1000.0) as u32;
    Kind::Unknown { nearest: known.split('`').skip(1).step_by(2).max_by_key(likeness).map(String::from) }
}

pub(super) fn lower_case_names(values: &mut Object) {
    if let Some(Value::String(name)) = values.get_mut("audit").and_then(|audit| audit.get_mut("durability")) {
        *name = name.trim().to_lowercase();
    }
    for (field, value) in values {
        let members: Vec<&mut Value> = match value {
            Value::Array(items) => items.iter_mut().collect(),
            Value::Object(entries) => entries.values_mut().collect(),
            single => vec![single],
        };
        for member in members {
            match (field.as_str(), member) {
                ("access" | "adapter" | "driver" | "effort" | "tools" | "type", Value::String(name)) => {
                    *name = name.trim().to_lowercase()
                }
                ("agents" | "fallbacks" | "mcpServers" | "providers" | "roles", Value::Object(model)) => {
                    lower_case_names(model)
                }
                _ => {}
            }
        }
    }
}

/// Reads the text of a flag or variable as the value of a field, which may be nested: as text if the
/// field takes text, else as JSON, else as a list with commas.
pub(super) fn from_text(path: &[&str], text: &str, context: &Object) -> Result<Value, Problem> {
    let json = serde_json::from_str(text).or_else(|_| serde_json::from_str(&text.to_lowercase())).ok();
    let list = text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect();
    let attempt = |value: Value| {
        let mut values = context.clone();
        let parent = path.split_last().map(|(name, parents)| (name, nested(&mut values, parents)));
        if let Some((name, Some(parent))) = parent {
            parent.insert((*name).into(), value.clone());
        }
        check(&mut values).map(|_| value)
    };
    attempt(text.into()).or_else(|as_text| match json {
        Some(json) => attempt(json),
        None => {
            attempt(list).map_err(|as_list| if as_list.path.len() > path.len() { as_list } else { as_text })
        }
    })
}

fn nested<'a>(values: &'a mut Object, path: &[&str]) -> Option<&'a mut Object> {
    path.iter().try_fold(values, |values, name| {
        let value = values.entry(*name).or_insert(Value::Null);
        if !value.is_object() {
            *value = Object::new().into();
        }
        value.as_object_mut()
    })
}
