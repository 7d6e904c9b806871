//! The agents that a team's roles can name.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tenon_models::Prices;
use tenon_types::{Category, Code, Fault, ModelError};

use super::{Config, invalid};

pub const NATIVE: &str = "native";
const SILENCE: Duration = Duration::from_secs(30 * 60);

/// The agents that exist without configuration, each with its driver and arguments. The name is the command.
const BUILT_IN: &[(&str, DriverName, &[&str])] = &[
    (NATIVE, DriverName::Native, &[]),
    ("codex", DriverName::Codex, &[]),
    ("claude", DriverName::Claude, &[]),
    ("opencode", DriverName::Acp, &["acp"]),
];

tenon_types::section! {
    #[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
    #[serde(rename_all = "camelCase", deny_unknown_fields)]
    pub struct AgentFields {
        /// What runs it.
        pub driver: DriverName as Choice,
        /// Its model, in place of the default one. For an outside agent, by the name that it knows.
        pub model: Option<String> as Shown,
        /// Its program: a path, or a name in `PATH`. For codex and claude, the default is that name.
        pub command: Option<String> as Shown,
        /// Arguments, before those that the driver adds.
        #[serde(default)]
        pub args: Vec<String> as Counted,
        /// Variables to set for it, and so for its commands.
        #[serde(default)]
        pub env: BTreeMap<String, String> as Secret,
        /// Variables that it gets from Tenon's environment although they are named like secrets.
        #[serde(default)]
        pub keys: Vec<String> as Shown,
        /// Further files and folders that it may read, from the top of the home folder.
        #[serde(default)]
        pub settings: Vec<PathBuf> as Shown,
        /// Further files that hold its login, which it may renew, from the top of the home folder.
        #[serde(default)]
        pub logins: Vec<PathBuf> as Shown,
        /// What its model costs, if it does not report that itself.
        pub prices: Option<Prices> as Shown,
        /// How long it may be silent before it counts as hung.
        pub timeout_ms: Option<NonZeroU64>,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DriverName {
    /// Tenon's own agent.
    #[default]
    Native,
    /// `codex app-server`.
    Codex,
    /// Claude Code.
    Claude,
    /// Any agent that speaks the Agent Client Protocol.
    Acp,
}

/// An outside agent, resolved.
#[derive(Clone, Debug)]
pub struct Program {
    pub name: String,
    pub fields: AgentFields,
    /// Absolute, or a name in `PATH`.
    pub command: PathBuf,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub silence: Duration,
}

impl Program {
    /// Its name, with the model if one is chosen.
    pub fn label(&self) -> String {
        self.model.as_ref().map_or(self.name.clone(), |model| format!("{}:{model}", self.name))
    }
}

impl AgentFields {
    /// The field that is wrong, and why.
    pub(super) fn check(&self) -> Result<(), (String, &'static str)> {
        let given = json!(self);
        let native = json!(Self { model: self.model.clone(), ..Self::default() });
        let for_outsiders =
            given.as_object().into_iter().flatten().find(|(field, value)| native[field] != **value);
        let strays = |paths: &[PathBuf]| paths.iter().any(|path| in_home(path).is_none());
        let is_unfit = |(name, value): (&String, &String)| {
            name.is_empty() || name.contains(['=', '\0']) || value.contains('\0')
        };
        match self.driver {
            DriverName::Native if let Some((field, _)) = for_outsiders => {
                Err((field.into(), "it is for outside agents, and this one is Tenon's own"))
            }
            DriverName::Acp if self.command.is_none() => Err(("command".into(), "an ACP agent needs one")),
            _ if self.command.as_ref().is_some_and(|command| command.trim().is_empty()) => {
                Err(("command".into(), "it is empty"))
            }
            _ if self.env.iter().any(is_unfit) => {
                Err(("env".into(), "a name is empty or holds `=`, or an entry holds a NUL"))
            }
            _ if strays(&self.settings) => {
                Err(("settings".into(), "give paths inside the home folder, such as .agent/config.json"))
            }
            _ if strays(&self.logins) => {
                Err(("logins".into(), "give paths inside the home folder, such as .agent/auth.json"))
            }
            _ => Ok(()),
        }
    }
}

/// A path from the top of the home folder, with or without `~/`, if it stays inside.
pub fn in_home(path: &Path) -> Option<PathBuf> {
    let parts = path.strip_prefix("~").unwrap_or(path).components().filter(|part| *part != Component::CurDir);
    let path: PathBuf = parts.collect();
    (path.file_name().is_some() && path.components().all(|part| matches!(part, Component::Normal(_))))
        .then_some(path)
}

impl Config {
    /// The configured ones first.
    pub fn agent_names(&self) -> Vec<String> {
        let mut names: Vec<_> =
            self.fields.agents.iter().flatten().map(|(name, _)| name.to_lowercase()).collect();
        for (name, ..) in BUILT_IN {
            if !names.iter().any(|own| own == name) {
                names.push((*name).into());
            }
        }
        names
    }

    /// `name` is in lower case.
    pub(super) fn agent(&self, name: &str) -> Result<AgentFields, Fault> {
        let own = self.fields.agents.iter().flatten().find(|(own, _)| own.to_lowercase() == name);
        let built_in =
            BUILT_IN.iter().find(|(own, ..)| *own == name).map(|&(name, driver, args)| AgentFields {
                command: Some(name.into()),
                args: args.iter().map(|&word| word.into()).collect(),
                driver,
                ..AgentFields::default()
            });
        own.map(|(_, fields)| fields.clone()).or(built_in).ok_or_else(|| {
            Fault::new(Code::new("unknown_agent"), format!("There is no agent {name:?}")).hint(format!(
                "The agents are {}; `agents` in the configuration adds more.",
                self.agent_names().join(", ")
            ))
        })
    }

    pub(super) fn program(&self, name: &str, fields: &AgentFields) -> Result<Option<Program>, Fault> {
        let command = match (fields.driver, &fields.command) {
            (DriverName::Native, _) => return Ok(None),
            (_, Some(command)) => command.trim(),
            (DriverName::Codex, None) => "codex",
            (DriverName::Claude, None) => "claude",
            (DriverName::Acp, None) => {
                return Err(invalid(format!("The agent {name} has no `command`")).hint("Add it."));
            }
        };
        let base = self.file.parent().unwrap_or(&self.home);
        Ok(Some(Program {
            name: name.into(),
            command: if command.contains('/') {
                self.environment.resolve(base, command)
            } else {
                command.into()
            },
            model: fields.model.clone(),
            effort: None,
            silence: fields.timeout_ms.map_or(SILENCE, |limit| Duration::from_millis(limit.get())),
            fields: fields.clone(),
        }))
    }

    /// The outside agent of this name. `None` if it is Tenon's own.
    pub fn outside_agent(&self, name: &str) -> Result<Option<Program>, Fault> {
        let name = name.trim().to_lowercase();
        self.program(&name, &self.agent(&name)?)
    }

    /// Where an agent's program is. It runs nothing, and passes over relative folders in `PATH`.
    pub fn locate(&self, program: &Program) -> Result<PathBuf, Fault> {
        let Program { name, command, fields, .. } = program;
        let path =
            fields.env.get("PATH").map(String::as_str).or(self.environment.get("PATH")).unwrap_or_default();
        let places: Vec<PathBuf> = match command.is_absolute() {
            true => vec![command.clone()],
            false => std::env::split_paths(path)
                .filter(|folder| folder.is_absolute())
                .map(|folder| folder.join(command))
                .collect(),
        };
        let runs = |path: &PathBuf| {
            path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
        };
        places.into_iter().find(runs).ok_or_else(|| {
            let place = if command.is_absolute() { "is no executable file" } else { "is not in PATH" };
            Fault::from(ModelError::new(
                Category::Runtime,
                format!("The agent {name} is not installed: {} {place}", command.display()),
            ))
            .hint(match command.to_string_lossy().contains(' ') {
                true => format!("`agents.{name}.command` is only the program. Its arguments go in `args`."),
                false => {
                    format!("Install it, or set `agents.{name}.command` and `.driver` in the configuration.")
                }
            })
        })
    }

    /// How to do without a model, if an outside agent is installed.
    pub fn agent_offer(&self) -> Option<String> {
        let (name, _) = self.installed_agents().into_iter().next()?;
        Some(format!(
            "A task needs no model of Tenon's with the installed {name}: tenon task start GOAL --agent {name} --allow-network"
        ))
    }

    /// The outside agents that are installed, each with its program.
    pub fn installed_agents(&self) -> Vec<(String, PathBuf)> {
        let find = |name: String| Some((name.clone(), self.locate(&self.outside_agent(&name).ok()??).ok()?));
        self.agent_names().into_iter().filter_map(find).collect()
    }
}
