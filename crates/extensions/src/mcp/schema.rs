//! Making a tool's schema one that every provider accepts. One that a provider refused would fail every
//! request of the session.

use serde_json::{Value, json};
use tenon_types::Object;

use super::{list_of, names};

const SIZE_LIMIT: usize = 64 * 1024;
const LONGEST_NAME: usize = 64;
/// Alternatives and references that are followed for one schema. References can go in circles.
const MOST_PARTS: usize = 256;

/// Providers take these only below the top, or not at all.
const NOT_AT_THE_TOP: &[&str] =
    &["allOf", "anyOf", "oneOf", "not", "enum", "const", "if", "then", "else", "$ref", "$schema", "$id"];

#[derive(Debug)]
pub(super) struct Adapted {
    pub schema: Value,
    /// What the schema no longer says, for the description.
    pub notes: Vec<String>,
    /// Arguments by the model's name, and by the server's.
    pub renamed: Vec<(String, String)>,
}

/// The arguments that a schema describes, over all its alternatives.
#[derive(Default)]
struct Arguments {
    properties: Object,
    required: Vec<String>,
}

struct Flattener<'a> {
    top: &'a Value,
    parts: usize,
    notes: Vec<String>,
}

/// The error says why the tool cannot be offered.
pub(super) fn adapt(given: &Value) -> Result<Adapted, String> {
    let mut schema = match given {
        Value::Object(fields) => fields.clone(),
        Value::Null | Value::Bool(true) => Object::new(),
        _ => return Err("its schema is not a JSON object".into()),
    };
    if !admits_objects(given) {
        return Err("its schema takes no object".into());
    }
    let too_large = || format!("its schema is over {} KiB", SIZE_LIMIT / 1024);
    if given.to_string().len() > SIZE_LIMIT {
        return Err(too_large());
    }
    let mut flattener = Flattener { top: given, parts: 0, notes: Vec::new() };
    let Arguments { properties, mut required } = flattener.shape(given)?;
    required.retain(|name| properties.contains_key(name));
    let mut renamed = Vec::new();
    let properties = properties.into_iter().map(|(name, property)| {
        let is_legal = name.chars().all(|letter| names::is_plain(letter) || letter == '.');
        if is_legal && (1..=LONGEST_NAME).contains(&name.len()) {
            return (name, property);
        }
        let legal = names::stand_in(&name, LONGEST_NAME);
        required.iter_mut().filter(|it| **it == name).for_each(|it| it.clone_from(&legal));
        renamed.push((legal.clone(), name));
        (legal, property)
    });
    let properties: Object = properties.collect();
    schema.retain(|word, _| !NOT_AT_THE_TOP.contains(&word.as_str()) && word != "required");
    schema.extend([("type".into(), "object".into()), ("properties".into(), properties.into())]);
    if !required.is_empty() {
        schema.insert("required".into(), required.into());
    }
    let mut schema = schema.into();
    mend(&mut schema);
    match schema.to_string().len() {
        ..=SIZE_LIMIT => Ok(Adapted { schema, notes: flattener.notes, renamed }),
        _ => Err(too_large()),
    }
}

fn admits_objects(schema: &Value) -> bool {
    match &schema["type"] {
        Value::String(kind) => kind.eq_ignore_ascii_case("object"),
        Value::Array(kinds) => kinds.iter().any(|kind| kind == "object"),
        _ => true,
    }
}

impl Flattener<'_> {
    fn shape(&mut self, schema: &Value) -> Result<Arguments, String> {
        self.parts += 1;
        if self.parts > MOST_PARTS {
            return Err("its schema has too many alternatives, or refers to itself".into());
        }
        let required = list_of(&schema["required"]).iter().filter_map(|name| Some(name.as_str()?.into()));
        let mut shape = Arguments::default();
        shape.add(Arguments {
            properties: schema["properties"].as_object().cloned().unwrap_or_default(),
            required: required.collect(),
        });
        if let Some(reference) = schema["$ref"].as_str() {
            let target = reference.strip_prefix('#').and_then(|pointer| self.top.pointer(pointer));
            shape.add(self.shape(target.ok_or("its schema refers to something outside itself")?)?);
        }
        for part in list_of(&schema["allOf"]) {
            shape.add(self.shape(part)?);
        }
        for parts in
            ["anyOf", "oneOf"].map(|word| list_of(&schema[word])).into_iter().filter(|it| !it.is_empty())
        {
            let choices = parts.iter().filter(|part| admits_objects(part)).map(|part| self.shape(part));
            let choices = choices.collect::<Result<Vec<_>, _>>()?;
            let mut always = choices.first().ok_or("its schema takes no object")?.required.clone();
            always.retain(|name| choices.iter().all(|choice| choice.required.contains(name)));
            if choices.iter().any(|choice| choice.required.len() > always.len()) {
                let sets: Vec<_> = choices.iter().map(|it| format!("({})", it.required.join(", "))).collect();
                self.notes.push(format!("Give one of these sets of arguments: {}.", sets.join(" or ")));
            }
            let mut either = Object::new();
            for (name, property) in choices.into_iter().flat_map(|choice| choice.properties) {
                let known = either.entry(name).or_insert_with(|| property.clone());
                if *known != property {
                    *known = json!({"anyOf": [known.take(), property]});
                }
            }
            shape.add(Arguments { properties: either, required: always });
        }
        Ok(shape)
    }
}

impl Arguments {
    fn add(&mut self, Self { properties, required }: Self) {
        for (name, property) in properties {
            self.properties.entry(name).or_insert(property);
        }
        for name in required {
            if !self.required.contains(&name) {
                self.required.push(name);
            }
        }
    }
}

/// Mends what older drafts and careless servers write, in a schema and all below it.
pub(crate) fn mend(schema: &mut Value) {
    let Value::Object(fields) = schema else {
        if !schema.is_boolean() {
            *schema = json!({});
        }
        return;
    };
    let is_kind = |kind: &Value| {
        ["array", "boolean", "integer", "null", "number", "object", "string"]
            .iter()
            .any(|known| kind == known)
    };
    fields.retain(|word, value| match word.as_str() {
        "required" | "enum" | "allOf" | "anyOf" | "oneOf" => value.is_array(),
        "properties" => value.is_object(),
        "description" | "title" => value.is_string(),
        "exclusiveMinimum" | "exclusiveMaximum" => value.is_number(),
        "type" => is_kind(value) || value.as_array().is_some_and(|kinds| kinds.iter().all(is_kind)),
        _ => true,
    });
    if fields.get("type").is_some_and(|kind| kind == "array" || list_of(kind).iter().any(|it| it == "array"))
    {
        fields.entry("items").or_insert_with(|| json!({}));
    }
    for (word, value) in fields {
        match (word.as_str(), value) {
            ("properties" | "$defs" | "definitions", Value::Object(named)) => {
                named.values_mut().for_each(mend)
            }
            ("allOf" | "anyOf" | "oneOf" | "prefixItems", Value::Array(parts)) => {
                parts.iter_mut().for_each(mend)
            }
            ("items" | "additionalProperties" | "not", part) => {
                if part.as_array().is_some_and(|tuple| !tuple.is_empty()) {
                    *part = json!({"anyOf": part.take()});
                }
                mend(part);
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn schemas_become_plain_objects() {
        let (text, kind) = (json!({"type": "string"}), |kind| json!({"const": kind}));
        for (given, wanted) in [
            (json!(null), json!({"type": "object", "properties": {}})),
            (
                json!({"$ref": "#/$defs/A", "$defs": {"A": {"properties": {"a": text}, "required": ["a", "b"]}}}),
                json!({"type": "object", "properties": {"a": text}, "required": ["a"],
                       "$defs": {"A": {"properties": {"a": text}, "required": ["a", "b"]}}}),
            ),
            (
                json!({"oneOf": [{"properties": {"kind": kind("x"), "x": text}, "required": ["kind", "x"]},
                                 {"properties": {"kind": kind("y")}, "required": ["kind"]}, {"type": "null"}]}),
                json!({"type": "object", "properties": {"kind": {"anyOf": [kind("x"), kind("y")]}, "x": text},
                       "required": ["kind"]}),
            ),
            (
                json!({"properties": {"type": {"type": "array", "required": true}, "b": {"type": "any"},
                                      "pair": {"items": [text, 5]}}}),
                json!({"type": "object", "properties": {"type": {"type": "array", "items": {}}, "b": {},
                                                        "pair": {"items": {"anyOf": [text, {}]}}}}),
            ),
        ] {
            assert_eq!(adapt(&given).unwrap().schema, wanted);
        }
    }

    #[test]
    fn what_cannot_be_adapted_is_refused() {
        for given in [
            json!("object"),
            json!({"type": "string"}),
            json!({"anyOf": [{"type": "string"}]}),
            json!({"allOf": [{"$ref": "#"}, {"$ref": "#"}]}),
            json!({"$ref": "other.json"}),
            json!({"description": "x".repeat(SIZE_LIMIT)}),
        ] {
            assert!(adapt(&given).is_err(), "{given}");
        }
    }
}
