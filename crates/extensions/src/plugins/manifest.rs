//! `plugin.json`. The doc comments of its fields are the descriptions in its JSON Schema.

use std::collections::{BTreeSet, HashSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use schemars::JsonSchema;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use tenon_types::{Code, Fault, Grant, Grants, Object, text};

pub const INVALID_PLUGIN: Code = Code::new("invalid_plugin");
/// The names that a manifest may have. The first that exists counts.
pub const MANIFESTS: [&str; 2] = ["plugin.json", "skill.json"];

const BUILT_IN: &str = "Read ListFiles Find Search Write Edit apply_patch Bash Job Command ProjectContext \
    ProjectMemory ToolSearch WebSearch Agent Todo AskUser";
const PERMISSIONS: [(&str, Grant); 2] = [("write", Grant::Write), ("network", Grant::Network)];
const LONGEST_TIMEOUT_MS: u64 = 3_600_000;

/// A plugin of Tenon's.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(title = "Tenon plugin")]
pub struct Manifest {
    /// For editors: the path of the file that `tenon plugins schema` writes.
    #[serde(rename = "$schema", default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<String>,
    /// Names it in commands: up to 64 letters, digits, dots, dashes and underscores.
    pub id: String,
    /// Names it for people.
    pub name: String,
    /// In any form.
    pub version: String,
    /// What it is for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// What the model can call.
    #[serde(default)]
    pub tools: Vec<ToolFields>,
    /// The program that carries calls out. Without one, its tools are not offered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runtime: Option<PluginRuntime>,
    /// What the program may do beyond reading the project, if the session may too: `write` and `network`.
    /// Any other word grants nothing.
    #[serde(default, deserialize_with = "in_any_case")]
    pub permissions: BTreeSet<String>,
    /// Text for the model, at the level of a user's message.
    #[serde(default)]
    pub prompt_fragments: Vec<String>,
    #[serde(flatten, skip_serializing)]
    #[schemars(skip)]
    further: Object,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ToolFields {
    /// Up to 64 letters, digits, dots, dashes and underscores. No other tool may have it.
    pub name: String,
    /// For the model.
    pub description: String,
    /// A JSON Schema of an object. The program checks its own input.
    #[serde(default)]
    pub input_schema: Object,
    #[serde(flatten, skip_serializing)]
    #[schemars(skip)]
    further: Object,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PluginRuntime {
    #[serde(deserialize_with = "in_any_case")]
    pub kind: RuntimeKind,
    /// A file in the plugin's folder, by its path from there.
    pub entry: PathBuf,
    /// The time for one call.
    #[serde(default = "usual_timeout")]
    #[schemars(range(min = 1, max = LONGEST_TIMEOUT_MS))]
    pub timeout_ms: u64,
    /// The only variables that it gets. A provider's key is never among them.
    #[serde(default)]
    pub env_keys: Vec<String>,
    #[serde(flatten, skip_serializing)]
    #[schemars(skip)]
    further: Object,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RuntimeKind {
    /// The entry is executed.
    Subprocess,
    /// `node ENTRY` is executed.
    NodeSubprocess,
}

fn usual_timeout() -> u64 {
    5000
}

fn in_any_case<'de, D: Deserializer<'de>, T: DeserializeOwned>(from: D) -> Result<T, D::Error> {
    let lowered = serde_json::from_str(&Value::deserialize(from)?.to_string().to_lowercase());
    lowered.and_then(serde_json::from_value).map_err(D::Error::custom)
}

pub(super) fn is_name(name: &str) -> bool {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
    name.len() <= 64
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(is_plain)
}

impl Manifest {
    pub fn json_schema() -> Value {
        schemars::schema_for!(Self).into()
    }

    pub fn grants(&self) -> Grants {
        PERMISSIONS
            .iter()
            .filter(|(word, _)| self.permissions.contains(*word))
            .map(|(_, grant)| *grant)
            .collect()
    }

    /// Each with the field that it misspells, if there is one.
    fn unknown_fields(&self) -> Vec<(&str, Option<&'static str>)> {
        let mut objects = vec![(&self.further, "description tools runtime permissions promptFragments")];
        objects.extend(self.tools.iter().map(|tool| (&tool.further, "input_schema")));
        objects.extend(self.runtime.iter().map(|runtime| (&runtime.further, "timeout_ms env_keys")));
        let letters = |name: &str| text::head(name, 70).replace('_', "").to_lowercase();
        let mut unknown = Vec::new();
        for (further, optional) in objects {
            for name in further.keys() {
                let is_near =
                    |known: &&str| strsim::damerau_levenshtein(&letters(name), &letters(known)) <= 1;
                unknown.push((name.as_str(), optional.split(' ').find(is_near)));
            }
        }
        unknown
    }

    /// What it declares to no effect, for whoever installs it.
    pub fn warnings(&self) -> Vec<String> {
        let fields: BTreeSet<_> = self.unknown_fields().into_iter().map(|(name, _)| name).collect();
        let words = self.permissions.iter().filter(|word| PERMISSIONS.iter().all(|(known, _)| known != word));
        let tools = self.tools.iter().filter(|_| self.runtime.is_none());
        let lists: [(&str, Vec<&str>); 3] = [
            ("These fields have no effect", fields.into_iter().collect()),
            (
                "Only `write` and `network` are permissions, so these grant nothing",
                words.map(String::as_str).collect(),
            ),
            ("Without a `runtime`, these tools are not offered", tools.map(|tool| &*tool.name).collect()),
        ];
        let lists = lists.into_iter().filter(|(_, names)| !names.is_empty());
        lists.map(|(lead, names)| format!("{lead}: {}", text::line(&names.join(", "), 500))).collect()
    }

    /// Checks it against its folder, which is absolute with links resolved. The error names every fault.
    pub fn check(&self, folder: &Path) -> Result<(), Fault> {
        const NAME: &str = "must be up to 64 letters, digits, dots, dashes and underscores";
        let mut faults = Vec::new();
        let mut require = |is_met: bool, fault: String| faults.extend((!is_met).then_some(fault));
        require(is_name(&self.id), format!("`id` {NAME}"));
        require(!self.name.trim().is_empty(), "`name` is empty".into());
        require(!self.version.trim().is_empty(), "`version` is empty".into());
        require(
            !self.tools.is_empty() || !self.prompt_fragments.is_empty(),
            "it has no tools or promptFragments".into(),
        );
        for (name, meant) in self.unknown_fields() {
            if let Some(meant) = meant {
                require(false, format!("`{}` is not a field. Did you mean `{meant}`?", text::line(name, 70)));
            }
        }
        let size: usize = self.prompt_fragments.iter().map(String::len).sum();
        require(size <= text::RESULT_LIMIT, "`promptFragments` has over 32 KiB".into());
        let mut names = HashSet::new();
        for ToolFields { name, description, input_schema, .. } in &self.tools {
            let tool = format!("the tool {:?}", text::line(name, 70));
            let lower = name.to_lowercase();
            let is_taken =
                lower.starts_with("mcp__") || BUILT_IN.split(' ').any(|it| it.eq_ignore_ascii_case(name));
            require(is_name(name), format!("the name of {tool} {NAME}"));
            require(!is_taken, format!("{tool} would shadow a built-in or MCP tool"));
            require(names.insert(lower), format!("{tool} is given twice"));
            require(!description.trim().is_empty(), format!("{tool} has no description"));
            let is_object = input_schema.get("type").is_none_or(|kind| kind == "object")
                && input_schema.get("properties").is_none_or(Value::is_object)
                && ["anyOf", "oneOf", "allOf", "not", "enum"]
                    .iter()
                    .all(|word| !input_schema.contains_key(*word));
            require(is_object, format!("the `input_schema` of {tool} must be that of one plain object"));
        }
        if let Some(runtime) = &self.runtime {
            let is_timely = (1..=LONGEST_TIMEOUT_MS).contains(&runtime.timeout_ms);
            require(is_timely, format!("`runtime.timeout_ms` must be from 1 to {LONGEST_TIMEOUT_MS}"));
            let is_variable = |key: &String| !key.is_empty() && !key.contains(['=', '\0', ' ']);
            require(
                runtime.env_keys.iter().all(is_variable),
                "`runtime.env_keys` takes only names of variables".into(),
            );
            faults.extend(
                runtime
                    .check_entry(folder)
                    .err()
                    .map(|why| format!("`runtime.entry` {:?} {why}", runtime.entry)),
            );
        }
        if faults.is_empty() {
            return Ok(());
        }
        let message = format!(
            "The plugin in {} is invalid: {}",
            folder.display(),
            text::line(&faults.join("; "), 2000)
        );
        Err(Fault::new(INVALID_PLUGIN, message).hint("`tenon plugins schema` describes each field."))
    }
}

impl PluginRuntime {
    fn check_entry(&self, folder: &Path) -> Result<(), &'static str> {
        const OUTSIDE: &str = "must be a path inside the plugin's folder, from there";
        if !self.entry.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(OUTSIDE);
        }
        let file = folder.join(&self.entry).canonicalize().map_err(|_| "does not exist")?;
        match file.metadata().ok().filter(|found| found.is_file()) {
            _ if !file.starts_with(folder) => Err(OUTSIDE),
            None => Err("is not a file"),
            Some(found)
                if self.kind == RuntimeKind::Subprocess && found.permissions().mode() & 0o100 == 0 =>
            {
                Err("is not executable (chmod +x)")
            }
            Some(_) => Ok(()),
        }
    }
}
