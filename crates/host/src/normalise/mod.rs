//! Rewriting a call with another agent's names, or with loose types, as the call that it means.
//!
//! An argument is dropped only if it is known to change nothing. Any other stays, for the tool to refuse.

mod shell;
mod table;

use serde_json::{Value, json};
use tenon_types::{Call, Object, ToolSpec};

use self::table::{REMARKS, TABLE, ToolHabits};
use crate::files::{APPLY_PATCH, unlisted_arguments};

/// For tools that another program runs, and of which only the schemas are known.
pub fn for_other_host(call: &mut Call, tools: &[ToolSpec]) {
    let mut meant = call.clone();
    normalise(&mut meant, &Vec::from_iter(tools), |_| true);
    let Some(tool) = tools.iter().find(|tool| tool.name == meant.name) else { return };
    let is_taken =
        |name: &String| call.input.contains_key(name) || tool.input_schema["properties"].get(name).is_some();
    if meant.input.keys().all(is_taken) {
        *call = meant;
    }
}

/// `is_built_in` tells Tenon's tools from those of extensions, whose arguments are never renamed or dropped.
pub(crate) fn normalise(call: &mut Call, tools: &[&ToolSpec], is_built_in: impl Fn(&str) -> bool) {
    let named = |name: &str| tools.iter().copied().find(|tool| tool.name == name);
    let Some((tool, implied)) =
        named(&call.name).map(|tool| (tool, &[][..])).or_else(|| meant_tool(&call.name, tools, &is_built_in))
    else {
        return;
    };
    let is_renamed = tool.name != call.name;
    call.name.clone_from(&tool.name);
    if call.flaw.is_some() {
        return;
    }
    let habits = TABLE.iter().find(|habits| habits.tool == tool.name).filter(|_| is_built_in(&tool.name));
    let Some(habits) = habits.filter(|_| tool.input_schema["properties"].is_object()) else {
        fit_object(&mut call.input, &tool.input_schema, None);
        return;
    };
    let mut schema = tool.input_schema.clone();
    for (name, kind) in unlisted_arguments(&tool.name) {
        schema["properties"][name] = json!({"type": kind});
    }
    let has_other_names = fit_object(&mut call.input, &schema, Some(habits));
    for (name, value) in implied {
        let argument = call.input.entry(*name).or_insert_with(|| (*value).into());
        fit(argument, &schema["properties"][name], None);
    }
    (habits.finish)(&mut call.input, is_renamed || has_other_names);
    if tool.name == "Bash"
        && named(APPLY_PATCH).is_some()
        && let Some(patch) = shell::patch_in(&call.input)
    {
        call.name = APPLY_PATCH.into();
        call.input = patch;
    }
}

type Implied = &'static [(&'static str, &'static str)];

/// The tool that has this name in another letter case, or else the one that the table gives.
fn meant_tool<'a>(
    given: &str,
    tools: &[&'a ToolSpec],
    is_built_in: impl Fn(&str) -> bool,
) -> Option<(&'a ToolSpec, Implied)> {
    let given = given.trim_start_matches("functions.");
    let mut alike = tools.iter().copied().filter(|tool| is_same(&tool.name, given));
    if let Some(first) = alike.next() {
        return alike.all(|other| other.name == first.name).then_some((first, &[]));
    }
    TABLE.iter().find_map(|habits| {
        let (_, implied) = habits.names.iter().find(|(name, _)| is_same(name, given))?;
        Some((*tools.iter().find(|tool| tool.name == habits.tool && is_built_in(&tool.name))?, *implied))
    })
}

/// The built-in tool that is meant by one of its names.
pub(crate) fn built_in_name(given: &str) -> Option<&'static str> {
    let is_meant = |habits: &&ToolHabits| {
        is_same(habits.tool, given) || habits.names.iter().any(|(name, _)| is_same(name, given))
    };
    TABLE.iter().find(is_meant).map(|habits| habits.tool)
}

fn is_same(one: &str, other: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().filter(|byte| !b"_-".contains(byte)).map(|byte| byte.to_ascii_lowercase())
    }
    letters(one).eq(letters(other))
}

/// Gives the fields the schema's types and, with `habits`, its names. Says whether any had another name.
fn fit_object(fields: &mut Object, schema: &Value, habits: Option<&ToolHabits>) -> bool {
    let Some(properties) = schema["properties"].as_object() else { return false };
    let mut is_renamed = false;
    if let Some(habits) = habits.filter(|_| fields.keys().any(|name| !properties.contains_key(name))) {
        let given = std::mem::take(fields);
        for (name, value) in &given {
            let own = own_name(name, properties, habits);
            let rival = own
                .filter(|own| *own != name)
                .and_then(|own| given.get(own).filter(|it| !it.is_null()).or(fields.get(own)));
            let is_harmless =
                || REMARKS.iter().chain(habits.harmless).any(|harmless| is_same(harmless, name));
            match own {
                _ if value.is_null() => {}
                // Two values for one argument: the tool refuses the second name.
                Some(own) if rival.is_none_or(|rival| rival == value) => {
                    is_renamed |= own != name;
                    fields.insert(own.into(), value.clone());
                }
                None if is_harmless() => {}
                _ => drop(fields.insert(name.clone(), value.clone())),
            }
        }
    }
    for (name, value) in fields {
        is_renamed |= properties.get(name).is_some_and(|schema| fit(value, schema, habits));
    }
    is_renamed
}

fn own_name<'a>(given: &str, properties: &'a Object, habits: &ToolHabits) -> Option<&'a str> {
    let is_other_name = |own: &str| {
        let others = habits.arguments.iter().filter(|(name, _)| *name == own).flat_map(|(_, others)| *others);
        others.copied().any(|other| is_same(other, given))
    };
    let names = || properties.keys().map(String::as_str);
    names().find(|own| is_same(own, given)).or_else(|| names().find(|own| is_other_name(own)))
}

/// [`fit_object`] for any value.
fn fit(value: &mut Value, schema: &Value, habits: Option<&ToolHabits>) -> bool {
    if let Some(typed) = retyped(value, schema) {
        *value = typed;
    }
    match value {
        Value::Object(fields) => fit_object(fields, schema, habits),
        Value::Array(items) => {
            let mut is_renamed = false;
            for item in items {
                is_renamed |= fit(item, &schema["items"], habits);
            }
            is_renamed
        }
        _ => false,
    }
}

/// The value in the one type that the schema allows, if it has another and plainly means that.
fn retyped(value: &Value, schema: &Value) -> Option<Value> {
    let wanted = match &schema["type"] {
        Value::Array(kinds) if kinds.len() == 2 && kinds[1] == "null" => kinds[0].as_str()?,
        kind => kind.as_str()?,
    };
    let parsed = || serde_json::from_str::<Value>(value.as_str()?).ok();
    let whole = |number: &Value| {
        number.as_f64().filter(|it| it.fract() == 0.0 && it.abs() < 1e15).map(|it| (it as i64).into())
    };
    match (wanted, value) {
        ("boolean", Value::String(text)) => text.trim().to_lowercase().parse::<bool>().ok().map(Value::from),
        ("number", Value::String(_)) => parsed().filter(Value::is_number),
        ("integer", Value::String(_)) => {
            parsed().and_then(|it| if it.is_f64() { whole(&it) } else { it.is_number().then_some(it) })
        }
        ("integer", Value::Number(number)) if number.is_f64() => whole(value),
        ("string", Value::Number(number)) if !number.is_f64() => Some(number.to_string().into()),
        ("object", Value::String(_)) => parsed().filter(Value::is_object),
        ("array", Value::String(text)) if text.trim_start().starts_with('[') => parsed(),
        // One item, without its list.
        ("array", Value::String(word)) if schema["items"]["enum"].as_array()?.contains(value) => {
            Some(json!([word]))
        }
        ("array", Value::Object(_)) if schema["items"]["type"] == "object" => Some(json!([value])),
        _ => None,
    }
}
