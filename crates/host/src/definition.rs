//! A built-in tool's arguments: its schema, and what the model is told when a call does not fit that.

use serde_json::{Value, json};
use tenon_types::{Code, Fault, Object, Secrets, ToolSpec, text};

use self::ArgumentKind::{Edits, Flag, Id, Milliseconds, Number, OneOf, Required, Text, Texts};

#[derive(Clone, Copy)]
pub(crate) enum ArgumentKind {
    /// A text that must be given.
    Required,
    Text,
    Flag,
    /// A whole number from the first to the second.
    Number(u64, u64),
    /// A whole number that must be given.
    Id,
    Milliseconds,
    OneOf(&'static [&'static str]),
    Texts,
    /// A list of objects, each with `find`, `replace` and perhaps `all`.
    Edits,
}

impl ArgumentKind {
    fn is_required(self) -> bool {
        matches!(self, Required | Id)
    }

    pub fn json_type(self) -> &'static str {
        match self {
            Required | Text | OneOf(_) => "string",
            Flag => "boolean",
            Number(..) | Id | Milliseconds => "integer",
            Texts | Edits => "array",
        }
    }
}

/// A name, a kind and a description, which is empty where the name says it all.
pub(crate) type Argument = (&'static str, ArgumentKind, &'static str);

/// Accepted from programs, and from models that know it from another agent. It is not worth the others' attention.
pub(crate) const UNLISTED: &str = "-";

pub(crate) struct ToolDefinition {
    pub name: &'static str,
    pub description: &'static str,
    pub arguments: &'static [Argument],
}

impl ToolDefinition {
    pub fn spec(&self, read_only: bool) -> ToolSpec {
        ToolSpec {
            name: self.name.into(),
            description: self.description.into(),
            input_schema: self.schema(),
            read_only,
        }
    }

    fn listed(&self) -> impl Iterator<Item = &Argument> {
        self.arguments.iter().filter(|(.., description)| *description != UNLISTED)
    }

    fn schema(&self) -> Value {
        let property = |&(name, kind, description): &Argument| {
            let mut schema = json!({"type": kind.json_type()});
            if matches!(kind, Edits) {
                let text = json!({"type": "string"});
                let properties = json!({"find": text, "replace": text, "all": {"type": "boolean"}});
                schema["items"] = json!({"type": "object", "properties": properties});
            }
            if let OneOf(words) = kind {
                schema["enum"] = words.into();
            }
            if !description.is_empty() {
                schema["description"] = description.into();
            }
            (name.to_owned(), schema)
        };
        let mut schema =
            json!({"type": "object", "properties": self.listed().map(property).collect::<Object>()});
        let required: Vec<_> =
            self.listed().filter(|(_, kind, _)| kind.is_required()).map(|(name, ..)| *name).collect();
        if !required.is_empty() {
            schema["required"] = required.into();
        }
        schema
    }

    /// Names all that is wrong with a call at once, so that one more try is enough.
    pub fn check(&self, input: &Object, secrets: &Secrets) -> Result<(), Fault> {
        let given = |name: &str| input.get(name).filter(|value| !value.is_null());
        let is_known = |given: &str| self.arguments.iter().any(|(name, ..)| *name == given);
        let unknown = input.keys().filter(|name| given(name).is_some() && !is_known(name));
        let unknown = unknown.take(8).map(|name| self.correct(&text::line(&secrets.mask(name), 40)));
        let wrong = self.arguments.iter().filter_map(|&(name, kind, _)| match (kind, given(name)) {
            (Required | Id, None) => Some(format!("`{name}` is missing")),
            (Required | Text, Some(value)) if !value.is_string() => {
                Some(format!("`{name}` must be a string"))
            }
            (Flag, Some(value)) if !value.is_boolean() => {
                Some(format!("`{name}` must be true or false, unquoted"))
            }
            (Number(least, most), Some(value)) if value.as_u64().is_none_or(|n| n < least || n > most) => {
                Some(format!("`{name}` must be a whole number from {least} to {most}, unquoted"))
            }
            (Id, Some(value)) if !value.is_u64() => Some(format!("`{name}` must be a whole number")),
            (Milliseconds, Some(value)) if value.as_f64().is_none_or(|number| number < 1.0) => {
                Some(format!("`{name}` must be a positive number of milliseconds"))
            }
            (OneOf(words), Some(value)) if !words.iter().any(|word| value == word) => {
                Some(format!("`{name}` must be one of {}", words.join(", ")))
            }
            (Texts | Edits, Some(value)) if !value.is_array() => Some(format!("`{name}` must be a list")),
            _ => None,
        });
        let problems: Vec<_> = unknown.chain(wrong).collect();
        if problems.is_empty() {
            return Ok(());
        }
        let names = self
            .listed()
            .map(|(name, kind, _)| format!("{name}{}", if kind.is_required() { "" } else { "?" }));
        let hint = format!("{} takes {}.", self.name, names.collect::<Vec<_>>().join(", "));
        Err(Fault::new(Code::INVALID_INPUT, problems.join("; ")).hint(hint))
    }

    fn correct(&self, unknown: &str) -> String {
        let letters = |name: &str| name.replace('_', "").to_lowercase();
        let is_meant =
            |name: &&str| strsim::normalized_damerau_levenshtein(&letters(unknown), &letters(name)) >= 0.75;
        match self.listed().map(|(name, ..)| *name).find(is_meant) {
            Some(meant) => format!("`{unknown}` is not an argument: use `{meant}`"),
            None => format!("`{unknown}` is not an argument"),
        }
    }
}
