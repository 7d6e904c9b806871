//! The fields of a form that a server wants filled in: each as a question, and its answer as a value.

use serde_json::{Value, json};
use tenon_types::{Inquiry, InquiryAnswer, InquiryOption};
use url::Url;

use super::{list_of, text_of};

const MOST_FIELDS: usize = 30;
const MOST_OPTIONS: usize = 300;

pub(super) struct Field<'a> {
    pub name: &'a str,
    schema: &'a Value,
    is_required: bool,
    /// Each with its label.
    options: Vec<(Value, String)>,
    /// Its default, until the user has answered.
    pub value: Option<Value>,
}

impl<'a> Field<'a> {
    /// Those of a `requestedSchema`, unless it has more than the protocol allows or a person would answer.
    pub fn all(form: &'a Value) -> Option<Vec<Self>> {
        let field = |(name, schema): (&'a String, &'a Value)| {
            let options = options(schema);
            let is_known = match text_of(&schema["type"]) {
                "string" | "number" | "integer" | "boolean" => true,
                _ => !options.is_empty(),
            };
            (is_known && options.len() <= MOST_OPTIONS).then(|| Self {
                name,
                schema,
                is_required: list_of(&form["required"]).iter().any(|required| required == name),
                options,
                value: schema.get("default").filter(|default| !default.is_null()).cloned(),
            })
        };
        form["properties"]
            .as_object()
            .filter(|fields| fields.len() <= MOST_FIELDS)?
            .iter()
            .map(field)
            .collect()
    }

    pub fn title(&self) -> &str {
        self.schema["title"].as_str().unwrap_or(self.name)
    }

    pub fn shown_value(&self) -> Option<String> {
        let show = |value: &Value| match self.options.iter().find(|(option, _)| option == value) {
            Some((_, label)) => label.clone(),
            None => value.as_str().map_or_else(|| value.to_string(), String::from),
        };
        self.value.as_ref().map(|value| match value {
            Value::Array(items) => items.iter().map(show).collect::<Vec<_>>().join(", "),
            one => show(one),
        })
    }

    pub fn inquiry(&self) -> Inquiry {
        let text = match text_of(&self.schema["description"]) {
            "" => self.title().to_owned(),
            description => format!("{}: {description}", self.title()),
        };
        let keep = self.shown_value().map(|value| format!("Keep {value}"));
        Inquiry {
            text,
            options: self.options.iter().map(|(_, label)| InquiryOption::new(label)).collect(),
            takes_several: self.schema["type"] == "array",
            takes_words: self.options.is_empty(),
            if_empty: keep.or_else(|| (!self.is_required).then(|| "Leave it out".into())),
            ..Inquiry::default()
        }
    }

    /// The error completes "It must be".
    pub fn fill(&mut self, InquiryAnswer { chosen, words }: InquiryAnswer) -> Result<(), String> {
        let chosen: Vec<_> = chosen.iter().filter_map(|at| Some(self.options.get(*at)?.0.clone())).collect();
        self.value = Some(match (words, text_of(&self.schema["type"])) {
            (None, _) if chosen.is_empty() => return Ok(()),
            (None, "array") => {
                self.check_range(chosen.len() as f64, ["minItems", "maxItems"], " of the options")?;
                chosen.into()
            }
            (None, _) => chosen[0].clone(),
            (Some(words), "string") => {
                self.check_range(words.chars().count() as f64, ["minLength", "maxLength"], " characters")?;
                check_format(text_of(&self.schema["format"]), &words)?;
                words.into()
            }
            (Some(words), kind) => {
                let fraction = || words.parse().ok().filter(|it: &f64| it.is_finite() && kind == "number");
                let number =
                    words.parse::<i64>().ok().map(Value::from).or_else(|| fraction().map(Value::from));
                let number = number.ok_or(if kind == "number" { "a number" } else { "a whole number" })?;
                self.check_range(number.as_f64().unwrap_or_default(), ["minimum", "maximum"], "")?;
                number
            }
        });
        Ok(())
    }

    fn check_range(&self, amount: f64, bounds: [&str; 2], unit: &str) -> Result<(), String> {
        match bounds.map(|bound| self.schema[bound].as_f64()) {
            [Some(least), _] if amount < least => Err(format!("at least {least}{unit}")),
            [_, Some(most)] if amount > most => Err(format!("at most {most}{unit}")),
            _ => Ok(()),
        }
    }
}

fn options(schema: &Value) -> Vec<(Value, String)> {
    if schema["type"] == "boolean" {
        return vec![(json!(true), "Yes".into()), (json!(false), "No".into())];
    }
    let schema = schema.get("items").unwrap_or(schema);
    let plain =
        list_of(&schema["enum"]).iter().enumerate().map(|(at, value)| (value, &schema["enumNames"][at]));
    let titled = list_of(&schema["oneOf"]).iter().chain(list_of(&schema["anyOf"]));
    let labelled = plain.chain(titled.map(|option| (&option["const"], &option["title"])));
    let option = |(value, title): (&Value, &Value)| {
        (value.clone(), title.as_str().or(value.as_str()).map_or_else(|| value.to_string(), String::from))
    };
    labelled.map(option).collect()
}

fn check_format(format: &str, words: &str) -> Result<(), &'static str> {
    let is_address =
        || words.split_once('@').is_some_and(|(user, host)| !user.is_empty() && !host.is_empty());
    match format {
        "email" if !is_address() => Err("an email address"),
        "uri" if Url::parse(words).is_err() => Err("a URI, such as https://example.com"),
        "date" if !words.parse::<jiff::civil::Date>().is_ok_and(|date| date.to_string() == words) => {
            Err("a date, such as 2030-12-31")
        }
        "date-time" if words.parse::<jiff::Timestamp>().is_err() => {
            Err("a time, such as 2030-12-31T09:30:00Z")
        }
        _ => Ok(()),
    }
}
