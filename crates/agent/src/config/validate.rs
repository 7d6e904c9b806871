//! Checking values against the fields, with errors that say where and what instead.

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;
use tenon_extensions::mcp::ServerFields;
use tenon_types::config::{FieldKind, FieldType};
use tenon_types::{Fault, Object};

use super::address::parse_url;
use super::{Credential, FIELDS, Fields, PlainHttp, invalid};

pub(super) const IMPORT_HINT: &str = "`tenon mcp add --from FILE` imports a list of MCP servers.";

/// What is wrong with a value, before it is known where the value came from.
#[derive(Debug)]
pub(super) struct Problem {
    /// Field names and list positions.
    pub path: Vec<String>,
    pub kind: ProblemKind,
}

#[derive(Debug)]
pub(super) enum ProblemKind {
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
        let is_unknown = matches!(self.kind, ProblemKind::Unknown { .. });
        let fault = self.in_other_file(place, "`tenon config schema` describes each field.");
        if is_unknown && (field.starts_with("allow") || field == "grants" || field == "noSandbox") {
            fault.hint("Grants are given only by flags, such as --allow-write.")
        } else if is_unknown && field.to_ascii_lowercase().ends_with("key") {
            fault.hint("Put the key in a variable, and name that in `credentialRef` as env:NAME.")
        } else if field == "mcpServers" {
            fault.hint(format!("It has each server under its name. {IMPORT_HINT}"))
        } else {
            fault
        }
    }

    /// `help` says where the right fields can be seen.
    pub fn in_other_file(self, place: &str, help: &str) -> Fault {
        let field = self.path.join(".");
        match self.kind {
            ProblemKind::Unknown { nearest } => invalid(format!("{place}: unknown field `{field}`"))
                .hint(nearest.map_or(help.into(), |name| format!("Did you mean `{name}`?"))),
            ProblemKind::Refused(fault) => Fault { message: format!("{place}: {}", fault.message), ..fault },
            ProblemKind::Wrong(cause) if field.is_empty() => invalid(format!("{place}: {cause}")).hint(help),
            ProblemKind::Wrong(cause) => invalid(format!("{place}: `{field}` is wrong: {cause}")).hint(help),
        }
    }
}

pub(super) fn deserialize<T: DeserializeOwned>(values: &Value) -> Result<T, Problem> {
    serde_path_to_error::deserialize(values).map_err(|error| {
        let path = error.path().iter().filter_map(|segment| match segment {
            Segment::Map { key } => Some(key.clone()),
            Segment::Seq { index } => Some(index.to_string()),
            Segment::Enum { .. } | Segment::Unknown => None,
        });
        Problem { path: path.collect(), kind: classify(&error.inner().to_string()) }
    })
}

/// Reads the values as fields.
pub(super) fn check(values: Object) -> Result<Fields, Problem> {
    let mut values = Value::from(values);
    tidy(&mut values);
    let fields: Fields = deserialize(&values)?;
    for (path, kind, value) in Fields::values(Vec::new(), &mut values) {
        let Some(text) = value.as_str() else { continue };
        // A key in the wrong place is refused before it is saved or reported. A preset is checked when it is used.
        let refusal = match kind {
            FieldKind::Endpoint => parse_url(text, PlainHttp::Anywhere).err(),
            FieldKind::Credential if path[0] != "providers" => Credential::parse(text).err(),
            // As from a shell variable that is not set. It would mean the current folder.
            FieldKind::Path if text.is_empty() => return Err(wrong(&path, "it is empty")),
            _ => None,
        };
        if let Some(fault) = refusal {
            return Err(Problem { path, kind: ProblemKind::Refused(fault) });
        }
    }
    for (name, server) in fields.mcp_servers.iter().flatten() {
        server.check().map_err(|(field, cause)| wrong(&["mcpServers", name, field], cause))?;
    }
    for (name, agent) in fields.agents.iter().flatten() {
        agent.check().map_err(|(field, cause)| wrong(&["agents", name, &field], cause))?;
    }
    for field in FIELDS.iter() {
        if let Some((is_allowed, refusal)) = field.rule
            && values[&field.name].as_f64().is_some_and(|number| !is_allowed(number))
        {
            return Err(wrong(&[&field.name], refusal));
        }
    }
    if fields.context_tokens.is_some() && fields.context_bytes.is_some() {
        return Err(wrong(&["contextBytes"], "give the window either in tokens or in bytes"));
    }
    Ok(fields)
}

fn wrong(path: &[impl ToString], cause: &str) -> Problem {
    Problem { path: path.iter().map(ToString::to_string).collect(), kind: ProblemKind::Wrong(cause.into()) }
}

/// Brings values as people and other MCP clients write them into the one form that is read and shown.
pub(super) fn tidy(values: &mut Value) {
    let servers = values.get_mut("mcpServers").and_then(Value::as_object_mut).into_iter().flatten();
    servers.filter_map(|(_, entry)| entry.as_object_mut()).for_each(ServerFields::tidy);
    for (_, kind, value) in Fields::values(Vec::new(), values) {
        let names = match value {
            _ if kind != FieldKind::Choice => continue,
            Value::Array(names) => names.as_mut_slice(),
            name => std::slice::from_mut(name),
        };
        for name in names {
            if let Value::String(name) = name {
                *name = name.trim().to_lowercase();
            }
        }
    }
}

/// Serde lists the names that it knows only in its message: ``unknown field `a`, expected one of `b`, `c` ``.
fn classify(message: &str) -> ProblemKind {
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
        return ProblemKind::Wrong(match plain.into_iter().find(|(rust, _)| *rust == wanted) {
            Some((_, wanted)) => format!("{found}, expected {wanted}"),
            None if wanted.starts_with("struct ") => format!("{found}, expected an object"),
            None if wanted.is_empty() => found.into(),
            None => format!("{found}, expected {wanted}"),
        });
    };
    let given = given.to_lowercase();
    let likeness = |name: &&str| (strsim::jaro_winkler(&given, &name.to_lowercase()) * 1000.0) as u32;
    ProblemKind::Unknown {
        nearest: known.split('`').skip(1).step_by(2).max_by_key(likeness).map(String::from),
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
        check(values).map(|_| value)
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
