//! The configuration: each field from the flag, else the environment, else the file, else its default.
//!
//! Nothing here is read from the project but a `.mcp.json` that the user trusts, and nothing here grants anything.

mod address;
mod agents;
mod endpoints;
mod field;
mod fields;
pub mod file;
mod gateways;
pub mod group;
mod mcp;
mod place;
mod provider;
mod report;
mod roles;
mod token_commands;
mod validate;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub use address::{Credential, PlainHttp};
pub use agents::{AgentFields, DriverName, NATIVE, Program, in_home};
pub use endpoints::{Chain, ChainModel, MISSING_KEY, NO_MODEL};
pub use field::Field;
pub use fields::{FIELDS, Fields, provider_fields};
pub use mcp::ProjectServers;
pub(crate) use place::folder;
pub use provider::{KeyStatus, LocalServerFields, PresetStatus};
pub use report::ShownConfig;
pub use roles::{Access, Casting, OPERATOR, Role, RoleFields};
use serde::Serialize;
use serde_json::Value;
use tenon_extensions::mcp::ServerFields;
use tenon_models::{CacheLifetime, Providers};
use tenon_types::config::{FieldKind, FieldType};
use tenon_types::{Code, Fault, Object, layout};
use validate::{Problem, ProblemKind};

pub(crate) fn invalid(message: impl Into<String>) -> Fault {
    Fault::new(Code::INVALID_CONFIGURATION, message)
}

/// For `--pass-env` and `sandbox.env`. The error never repeats the text, which may be the secret itself.
pub fn require_variable_name(name: &str) -> Result<(), Fault> {
    let is_name =
        !name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    if is_name && !tenon_types::secret::holds_secret("", name) {
        return Ok(());
    }
    Err(invalid("--pass-env and `sandbox.env` take the name of one variable each")
        .hint("Export the variable, and give its name without a `$` or a value."))
}

/// The surroundings of a process, read once.
#[derive(Clone)]
pub struct Environment {
    pub variables: Vec<(OsString, OsString)>,
    pub current_dir: PathBuf,
}

impl Environment {
    pub fn of_process() -> Result<Self, Fault> {
        let current_dir = std::env::current_dir().map_err(|error| {
            invalid(format!("The current folder cannot be read: {error}")).hint("Change to one that exists.")
        })?;
        Ok(Self { variables: std::env::vars_os().collect(), current_dir })
    }

    /// An empty variable counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.texts().find_map(|(key, value)| (key == name).then_some(value))
    }

    pub(crate) fn texts(&self) -> impl Iterator<Item = (&str, &str)> {
        let texts = self.variables.iter().filter_map(|(name, value)| Some((name.to_str()?, value.to_str()?)));
        texts.filter(|(_, value)| !value.is_empty())
    }

    /// `$TENON_HOME`, else `~/.tenon`.
    pub fn tenon_home(&self) -> Result<PathBuf, Fault> {
        match (self.get("TENON_HOME"), self.get("HOME")) {
            (Some(home), _) => Ok(self.resolve(&self.current_dir, home)),
            (None, Some(home)) => Ok(self.current_dir.join(home).join(".tenon")),
            (None, None) => Err(invalid("Neither TENON_HOME nor HOME is set")
                .hint("Set TENON_HOME to a folder for Tenon's state.")),
        }
    }

    /// The file that `--config` names, else the one in Tenon's home.
    pub fn config_file(&self, given: Option<&Path>) -> Result<PathBuf, Fault> {
        match given {
            Some(path) => Ok(self.current_dir.join(path)),
            None => Ok(self.tenon_home()?.join(layout::CONFIGURATION)),
        }
    }

    pub fn resolve(&self, base: &Path, path: &str) -> PathBuf {
        match (Path::new(path).strip_prefix("~"), self.get("HOME")) {
            (Ok(rest), Some(home)) => Path::new(home).join(rest),
            _ => base.join(path),
        }
        .components()
        .collect()
    }
}

/// Where a value came from, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Default,
    Preset,
    File,
    Environment,
    Flag,
}

/// A field as a flag gave it.
#[derive(Clone, Debug)]
pub struct Flag {
    pub field: &'static str,
    /// How the user wrote its name.
    pub name: String,
    pub text: String,
}

impl Flag {
    /// Its text with absolute paths, so that it means the same in a file.
    pub fn saved_text(&self, environment: &Environment) -> Result<String, Fault> {
        let mut values = Value::from_iter([self.entry()?]);
        absolute_paths(&mut values, environment, &environment.current_dir);
        let value = &values[self.field];
        Ok(value.as_str().map_or_else(|| value.to_string(), String::from))
    }

    fn entry(&self) -> Result<(String, Value), Fault> {
        let value = validate::from_text(&[self.field], &self.text, &Object::new());
        Ok((self.field.into(), value.map_err(|problem| problem.at(&self.name))?))
    }
}

/// Checked values, with absolute paths. A copy shares them.
#[derive(Clone)]
pub struct Config {
    pub fields: Arc<Fields>,
    pub environment: Arc<Environment>,
    /// It need not exist.
    pub file: PathBuf,
    pub home: PathBuf,
    /// The executable that sets sandboxes up, by [`crate::run_if_helper`]. The default is this one.
    pub helper: PathBuf,
    /// A file that its sandboxes keep under a shared lock while any of their processes lives.
    pub lifetime_lock: Option<PathBuf>,
    /// Further folders that are as private as `home`.
    pub(crate) hidden: Vec<PathBuf>,
    /// Whether its sessions get MCP servers and plugins. A team's roles never do.
    pub has_extensions: bool,
    /// MCP servers that a caller adds. They replace configured ones of the same name, and their values are
    /// taken as they are, without `${VAR}`.
    pub further_servers: BTreeMap<String, ServerFields>,
    /// Variables that a caller passes on to commands, besides those of `sandbox.env`.
    pub passed_env: Vec<String>,
    values: Arc<BTreeMap<String, (Value, Source)>>,
    /// Each `credentialRef` that a stronger source replaced. Its key is still a secret.
    shadowed_keys: Vec<String>,
    /// Made on first use, and shared with every copy.
    providers: Arc<OnceLock<Providers>>,
    token_commands: Arc<token_commands::TokenCommands>,
    cache_lifetime: CacheLifetime,
}

impl Config {
    pub fn load(environment: Environment, file: Option<&Path>, flags: &[Flag]) -> Result<Self, Fault> {
        let path = environment.config_file(file)?;
        match file::read_text(&path)? {
            None if file.is_some() => {
                let message = format!("The configuration file {} does not exist", path.display());
                Err(invalid(message).hint("Correct --config, or leave it out."))
            }
            text => Self::from_text(environment, path, &text.unwrap_or_default(), flags),
        }
    }

    /// The configuration as it would be if the file at `path` held `text`.
    pub fn from_text(
        environment: Environment,
        path: PathBuf,
        text: &str,
        flags: &[Flag],
    ) -> Result<Self, Fault> {
        let from_file = file::parse(&path, text)?;
        let from_flags = flags.iter().map(Flag::entry);
        let here = environment.current_dir.clone();
        let layers = [
            (from_file, Source::File, path.parent().unwrap_or(&here).to_owned()),
            (from_variables(&environment)?, Source::Environment, here.clone()),
            (from_flags.collect::<Result<_, Fault>>()?, Source::Flag, here),
        ];
        let home = environment.tenon_home()?;
        let mut config = Self {
            fields: Arc::default(),
            environment: environment.into(),
            file: path,
            home,
            helper: tenon_sandbox::default_helper(),
            lifetime_lock: None,
            hidden: Vec::new(),
            has_extensions: true,
            further_servers: BTreeMap::new(),
            passed_env: Vec::new(),
            values: Arc::default(),
            shadowed_keys: Vec::new(),
            providers: Arc::default(),
            token_commands: Arc::default(),
            cache_lifetime: CacheLifetime::Usual,
        };
        for (values, source, base) in layers {
            config.overlay(values, source, &base)?;
        }
        Ok(config)
    }

    /// Puts stronger values over those it has. A list or section replaces; it never merges.
    fn overlay(&mut self, mut values: Object, source: Source, base: &Path) -> Result<(), Fault> {
        values.retain(|_, value| !value.is_null());
        if values.is_empty() {
            return Ok(());
        }
        let mut values = Value::from(values);
        validate::tidy(&mut values);
        if source == Source::File {
            self.refuse_repository_commands(&mut values)?;
        }
        absolute_paths(&mut values, &self.environment, base);
        self.shadowed_keys.extend(self.fields.credential_ref.clone());
        let all = Arc::make_mut(&mut self.values);
        // A key or an address that was meant for one provider must not be used with another.
        if let (None, Some(old), Some(new)) = (self.fields.adapter, &self.fields.model, values.get("model"))
            && preset_of(old) != new.as_str().and_then(preset_of)
        {
            all.retain(|field, _| !provider_fields().any(|name| name == field));
        }
        if values.get("contextTokens").or(values.get("contextBytes")).is_some() {
            all.retain(|field, _| field != "contextTokens" && field != "contextBytes");
        }
        let given = values.as_object_mut().into_iter().flatten();
        all.extend(given.map(|(field, value)| (field.clone(), (value.take(), source))));
        let merged = all.iter().map(|(field, (value, _))| (field.clone(), value.clone())).collect();
        self.fields = validate::check(merged).map_err(|problem| problem.at("The configuration"))?.into();
        Ok(())
    }

    pub fn fields_mut(&mut self) -> &mut Fields {
        Arc::make_mut(&mut self.fields)
    }

    fn source(&self, field: &str) -> Option<Source> {
        self.values.get(field).map(|(_, source)| *source)
    }

    pub fn state_dir(&self) -> &Path {
        self.fields.state_dir.as_deref().unwrap_or(&self.home)
    }

    pub fn schema() -> Value {
        schemars::schema_for!(Fields).into()
    }
}

/// The preset that a model's name picks, if there is no `adapter`.
fn preset_of(model: &str) -> Option<String> {
    model.split_once('/').map(|(provider, _)| provider.trim().to_lowercase())
}

/// The fields that `TENON_…` variables give. One that is no field, nor a slip for one, is left to whoever set it.
fn from_variables(environment: &Environment) -> Result<Object, Fault> {
    let mut values = Object::new();
    let mut own =
        environment.variables.iter().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"TENON_"));
    if let Some((name, _)) = own.find(|(_, value)| value.to_str().is_none()) {
        return Err(invalid(format!("{} is not UTF-8 text", name.display())).hint("Correct or unset it."));
    }
    for (name, text) in environment.texts() {
        let Some(words) = name.strip_prefix("TENON_").filter(|words| *words != "HOME") else { continue };
        let field = field::camel_case(words);
        match validate::from_text(&[&field], text, &Object::new()) {
            Ok(value) => drop(values.insert(field, value)),
            Err(Problem { kind: ProblemKind::Unknown { nearest }, path }) if path.len() == 1 => {
                let meant = FIELDS.iter().find(|known| nearest.as_ref() == Some(&known.name));
                if let Some(meant) = meant.filter(|meant| is_slip(&field, &meant.name)) {
                    return Err(invalid(format!("The variable {name} names no field")).hint(format!(
                        "Did you mean TENON_{}?",
                        meant.flag.replace('-', "_").to_uppercase()
                    )));
                }
            }
            Err(problem) => return Err(problem.at(name)),
        }
    }
    Ok(values)
}

/// Short names are too easily alike by chance.
fn is_slip(given: &str, meant: &str) -> bool {
    let allowed = (given.len() / 5).min(2);
    strsim::osa_distance(&given.to_lowercase(), &meant.to_lowercase()) <= allowed
}

fn absolute_paths(values: &mut Value, environment: &Environment, base: &Path) {
    for (_, kind, value) in Fields::values(Vec::new(), values) {
        let Value::String(text) = value else { continue };
        if kind == FieldKind::Path {
            *text = environment.resolve(base, text).display().to_string();
        } else if kind == FieldKind::Credential
            && let Ok(Credential::File(path)) = Credential::parse(text)
        {
            *text = Credential::File(environment.resolve(base, &path.to_string_lossy())).reference();
        }
    }
}
