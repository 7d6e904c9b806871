//! What is known of every operation, and the macro that defines one.

use clap::{ArgMatches, Command};
use schemars::generate::SchemaSettings;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tenon_types::{Code, Fault, Object, ToolSpec};

use crate::protocol::CallerKind;

/// The input of an operation.
pub trait Operation: Serialize + DeserializeOwned + clap::Args + schemars::JsonSchema {
    /// Its words on the command line.
    const PATH: &'static str;
    type Output: Serialize + DeserializeOwned;
}

/// A role that an agent has. The user may call every operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Operator,
    Leader,
    Worker,
    Reviewer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Read,
    Change,
    /// A change that deletes stored data or rewrites the user's files, so the user must confirm it.
    Destroy,
    /// A change to what may be done outside this machine. No agent makes it, not even one that acts as the user.
    Authorize,
}

pub struct OperationSpec {
    pub path: &'static str,
    /// One sentence, for people.
    pub about: &'static str,
    /// What else an agent should know.
    pub advice: &'static str,
    pub effect: Effect,
    pub roles: &'static [Role],
    /// Adds its arguments to a command.
    pub arguments: fn(Command) -> Command,
    /// Reads those arguments as its input.
    pub input: fn(&ArgMatches) -> Result<Value, clap::Error>,
    pub(crate) schema: fn() -> Value,
}

pub(crate) fn input<O: Operation>(matches: &ArgMatches) -> Result<Value, clap::Error> {
    serde_json::to_value(O::from_arg_matches(matches)?)
        .map_err(|error| clap::Error::raw(clap::error::ErrorKind::InvalidUtf8, error))
}

pub(crate) fn schema<O: Operation>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<O>().into()
}

/// Reads an input. Agents send `null` for what they leave out.
pub(crate) fn parse<O: Operation>(mut input: Object) -> Result<O, Fault> {
    input.retain(|_, value| !value.is_null());
    let invalid = |cause: String| {
        Fault::new(Code::INVALID_INPUT, format!("Invalid arguments: {cause}"))
            .hint("Call it again with the arguments of its schema.")
    };
    let parsed: O = serde_path_to_error::deserialize(&input).map_err(|error| invalid(error.to_string()))?;
    // Serde's own check for unknown fields refuses those that are flattened twice.
    let known = serde_json::to_value(&parsed).unwrap_or_default();
    match input.keys().find(|name| known.get(name).is_none()) {
        Some(name) => Err(invalid(format!("unknown field `{}`", tenon_types::text::line(name, 100)))),
        None => Ok(parsed),
    }
}

impl OperationSpec {
    pub fn is_for(&self, speaker: CallerKind) -> bool {
        match speaker {
            CallerKind::User => true,
            CallerKind::Client => self.effect != Effect::Authorize,
            CallerKind::Operator => self.roles.contains(&Role::Operator),
        }
    }

    /// An agent's input without its nulls. Where the record is the task itself, `id` names it too.
    pub fn normalize(&self, mut input: Object) -> Object {
        input.retain(|_, value| !value.is_null());
        let known = &(self.schema)()["properties"];
        if known.get("id").is_none()
            && known.get("task").is_some()
            && let Some(id) = input.get("id").cloned()
            && *input.entry("task").or_insert(id.clone()) == id
        {
            input.remove("id");
        }
        input
    }

    /// The JSON Schema of its whole input.
    pub fn input_schema(&self) -> Value {
        self.tool_with(&(self.schema)(), String::new(), |_| true).input_schema
    }

    /// `task work dispatch` is `work_dispatch`, and `task complete` is `task_complete`.
    pub fn tool_name(&self) -> String {
        let words: Vec<_> = self.path.split(' ').collect();
        words[words.len().saturating_sub(2)..].join("_")
    }

    /// The operation as a role gets it, and the arguments that its caller's place implies. It can choose
    /// among `roles` if the configuration has more than the built-in ones.
    pub fn tool(&self, role: Role, projects: usize, roles: &[String]) -> (ToolSpec, Vec<&'static str>) {
        let full = (self.schema)();
        let candidates = ["task", "id"]
            .into_iter()
            .filter(|&name| name == "task" || role == Role::Reviewer && self.effect != Effect::Read);
        let implied: Vec<_> = candidates.filter(|name| full["properties"].get(name).is_some()).collect();
        let has_choice =
            roles.iter().any(|name| !["operator", "leader", "worker", "reviewer"].contains(&name.as_str()));
        let is_offered = |name: &str| match name {
            "base" => false,
            "project" => projects > 1,
            "role" | "lane_role" => has_choice,
            _ => !implied.contains(&name),
        };
        let description = format!("{}. {}", self.about, self.advice).trim_end().into();
        let mut tool = self.tool_with(&full, description, is_offered);
        let choices = roles.iter().filter(|name| !["operator", "leader"].contains(&name.as_str()));
        for place in ["/properties/role", "/properties/lane_role/items"] {
            if let Some(choice) = tool.input_schema.pointer_mut(place) {
                choice["enum"] = choices.clone().cloned().collect();
            }
        }
        (tool, implied)
    }

    /// The operation as a tool with some of the arguments in its `full` schema.
    pub(crate) fn tool_with(
        &self,
        full: &Value,
        description: String,
        is_offered: impl Fn(&str) -> bool,
    ) -> ToolSpec {
        let properties =
            full["properties"].as_object().into_iter().flatten().filter(|(name, _)| is_offered(name));
        let mut schema = serde_json::json!({"type": "object"});
        schema["properties"] =
            properties.map(|(name, property)| (name.clone(), plain(property))).collect::<Object>().into();
        let mut required = full["required"].as_array().cloned().unwrap_or_default();
        required.retain(|name| name.as_str().is_some_and(&is_offered));
        if !required.is_empty() {
            schema["required"] = required.into();
        }
        let read_only = self.effect == Effect::Read;
        ToolSpec { name: self.tool_name(), description, input_schema: schema, read_only }
    }
}

/// A property's schema with only what every provider takes and a model needs.
fn plain(property: &Value) -> Value {
    let kept = property.as_object().into_iter().flatten().filter_map(|(key, value)| {
        let value = match (key.as_str(), value) {
            ("type", Value::Array(types)) => types.first()?.clone(),
            ("items", _) => plain(value),
            // A label of a few words is for `--help`. A model has the name, and pays for each word.
            ("description", Value::String(words)) if words.split(' ').count() <= 3 => return None,
            ("type" | "enum" | "description", _) => value.clone(),
            _ => return None,
        };
        Some((key.clone(), value))
    });
    let mut kept: Object = kept.collect();
    // An optional value is first among its alternatives, and an enum with comments a list of constants.
    let given = property["anyOf"].get(0).unwrap_or(property);
    if let Some(choices) = given["oneOf"].as_array() {
        kept.insert("type".into(), "string".into());
        kept.insert("enum".into(), choices.iter().map(|choice| choice["const"].clone()).collect());
    }
    kept.into()
}

/// Defines a group of operations, and the trait that has a method for each.
///
/// An input's fields come in three sets: `(positional)`, `{required flags}` and `[optional flags]`. A
/// field named `task` is implied for agents. They are told a field's doc comment, but not its `help`.
macro_rules! operations {
    ($group:ident; $(
        #[doc = $about:literal]
        $path:literal as $method:ident: $effect:ident for [$($role:ident),*] $(, $advice:literal)?
        $input:ident
            ($($(#[$positional_meta:meta])* $positional:ident: $positional_type:ty),* $(,)?)
            $({$($(#[$required_meta:meta])* $required:ident: $required_type:ty),* $(,)?})?
            $([$($(#[$optional_meta:meta])* $optional:ident: $optional_type:ty),* $(,)?])?
        -> $output:ty;
    )*) => {
        $(
            #[doc = $about]
            #[derive(Clone, Debug, clap::Args, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
            pub struct $input {
                $($(#[$positional_meta])* pub $positional: $positional_type,)*
                $($(#[arg(long)] $(#[$required_meta])* pub $required: $required_type,)*)?
                $($(#[arg(long)] #[serde(default)] $(#[$optional_meta])* pub $optional: $optional_type,)*)?
            }

            impl $input {
                /// With none of its optional flags.
                pub fn with_defaults($($positional: $positional_type,)* $($($required: $required_type,)*)?) -> Self {
                    Self { $($positional,)* $($($required,)*)? $($($optional: Default::default(),)*)? }
                }
            }

            impl $crate::Operation for $input {
                const PATH: &'static str = $path;
                type Output = $output;
            }
        )*

        pub trait $group: Sync {
            $(fn $method(&self, input: $input) -> impl Future<Output = Result<$output, tenon_types::Fault>> + Send;)*
        }

        pub(super) const SPECS: &[$crate::OperationSpec] = &[$($crate::OperationSpec {
            path: $path,
            about: $about.trim_ascii(),
            advice: concat!($($advice)?),
            effect: $crate::Effect::$effect,
            roles: &[$($crate::Role::$role),*],
            arguments: <$input as clap::Args>::augment_args,
            input: $crate::spec::input::<$input>,
            schema: $crate::spec::schema::<$input>,
        }),*];

        pub(super) fn call<'a>(handler: &'a impl $group, path: &str, input: &tenon_types::Object) -> Option<super::AnswerFuture<'a>> {
            match path {
                $($path => {
                    let input = $crate::spec::parse(input.clone());
                    Some(Box::pin(async move { super::to_value(handler.$method(input?).await?) }))
                })*
                _ => None,
            }
        }
    };
}

pub(crate) use operations;
