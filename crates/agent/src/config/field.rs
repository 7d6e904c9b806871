//! What the declaration of a field says beside its type.

use serde_json::Value;

/// A field at the top of the configuration.
#[derive(Default)]
pub struct Field {
    /// As the file has it.
    pub name: String,
    /// Without its dashes.
    pub flag: String,
    /// One of [`super::group`], which says what commands have the flag.
    pub group: u32,
    /// What the help calls the flag's value.
    pub placeholder: &'static str,
    /// `-h` shows the flag, and not only `--help`.
    pub is_common: bool,
    /// It belongs to one provider, and must not be sent to or assumed of another.
    pub is_per_provider: bool,
    pub(super) default: Option<Value>,
    pub(super) rule: Option<NumberRule>,
    description: &'static str,
}

/// Whether a number is allowed, and what to say if it is not.
type NumberRule = (fn(f64) -> bool, &'static str);

pub(super) fn flag(group: u32, placeholder: &'static str) -> Field {
    Field { group, placeholder, ..Field::default() }
}

/// `max_steps` as `maxSteps`, from any letter case.
pub(super) fn camel_case(words: &str) -> String {
    let mut name = String::new();
    for word in words.split('_') {
        let capital = if name.is_empty() { 0 } else { word.ceil_char_boundary(1) };
        name = name + &word[..capital].to_uppercase() + &word[capital..].to_lowercase();
    }
    name
}

impl Field {
    pub(super) fn common(self) -> Self {
        Self { is_common: true, ..self }
    }

    pub(super) fn per_provider(self) -> Self {
        Self { is_per_provider: true, ..self }
    }

    pub(super) fn only(self, is_allowed: fn(f64) -> bool, refusal: &'static str) -> Self {
        Self { rule: Some((is_allowed, refusal)), ..self }
    }

    pub(super) fn declared(self, words: &str, description: &'static str, default: Option<Value>) -> Self {
        Self { name: camel_case(words), flag: words.replace('_', "-"), description, default, ..self }
    }

    pub fn help(&self) -> String {
        let help = self.description.trim().trim_end_matches('.');
        self.default.as_ref().map_or_else(|| help.into(), |default| format!("{help} [default: {default}]"))
    }
}
