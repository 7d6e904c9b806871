//! Where the agents that Tenon knows keep their settings and logins.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};
use tenon_agent::config::{DriverName, Program, in_home};
use tenon_host::tool::blocking;
use tenon_sandbox::{AgentHome, Login, MOVABLE, UserPath, unsaved_copy};
use tenon_types::log::OrWarn;
use tenon_types::{Fault, Object, Secrets, lock};

use super::{AgentSetup, SERVER, TOOL_TIMEOUT};

/// Files are read up to these sizes.
const STATE_LIMIT: u64 = 64 << 20;
const LOGIN_LIMIT: u64 = 1 << 20;

/// Paths start at the home folder.
#[derive(Default)]
pub(super) struct KnownAgent {
    /// Its folder, and the variable that moves it.
    pub folder: Option<(&'static str, &'static str)>,
    settings: &'static [&'static str],
    pub login: Option<&'static str>,
    /// A JSON file of state, of which it gets only these fields: the rest is about the user's other projects.
    excerpt: Option<(&'static str, &'static [&'static str])>,
    /// The variables that can hold its key.
    keys: &'static [&'static str],
    pub env: &'static [(&'static str, &'static str)],
    /// What the user runs to log in.
    pub log_in: &'static str,
}

#[rustfmt::skip]
pub(super) fn of(program: &Program) -> KnownAgent {
    match program.fields.driver {
        DriverName::Codex => KnownAgent {
            folder: Some((".codex", "CODEX_HOME")),
            settings: &[
                ".agents/skills", ".codex/AGENTS.md", ".codex/AGENTS.override.md", ".codex/agents",
                ".codex/config.toml", ".codex/packages", ".codex/rules",
            ],
            login: Some(".codex/auth.json"),
            keys: &["CODEX_ACCESS_TOKEN", "CODEX_API_KEY", "OPENAI_API_KEY"],
            log_in: "codex login",
            ..KnownAgent::default()
        },
        DriverName::Claude => KnownAgent {
            folder: Some((".claude", "CLAUDE_CONFIG_DIR")),
            settings: &[
                ".claude/CLAUDE.md", ".claude/agents", ".claude/commands", ".claude/hooks", ".claude/local",
                ".claude/rules", ".claude/settings.json", ".claude/skills",
            ],
            login: Some(".claude/.credentials.json"),
            excerpt: Some((".claude.json", &["customApiKeyResponses", "oauthAccount", "primaryApiKey", "userID"])),
            keys: &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"],
            // It would report while its background work is still under way.
            env: &[("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1"), ("DISABLE_AUTOUPDATER", "1")],
            log_in: "claude auth login",
        },
        _ if is_opencode(program) => KnownAgent {
            settings: &[
                ".config/opencode/AGENTS.md", ".config/opencode/agent", ".config/opencode/agents",
                ".config/opencode/config.json", ".config/opencode/opencode.json", ".config/opencode/opencode.jsonc",
                ".config/opencode/skill", ".config/opencode/skills",
            ],
            login: Some(".local/share/opencode/auth.json"),
            env: &[("OPENCODE_DISABLE_AUTOUPDATE", "1")],
            log_in: "opencode auth login",
            ..KnownAgent::default()
        },
        _ => KnownAgent::default(),
    }
}

pub(super) fn is_opencode(program: &Program) -> bool {
    program.fields.driver == DriverName::Acp && program.command.ends_with("opencode")
}

/// Adds the settings that the protocol cannot give to OpenCode.
pub(super) fn adjust(setup: &AgentSetup, env: &mut BTreeMap<OsString, OsString>) {
    if !is_opencode(&setup.program) {
        return;
    }
    let given = env.entry("OPENCODE_CONFIG_CONTENT".into()).or_insert("{}".into());
    if let Ok(mut settings) = serde_json::from_slice::<Object>(given.as_encoded_bytes())
        && let Some(further) = settings.entry("experimental").or_insert(json!({})).as_object_mut()
    {
        // By default it gives up on a call after a minute.
        further.entry("mcp_timeout").or_insert(json!(TOOL_TIMEOUT.as_millis()));
        *given = Value::from(settings).to_string().into();
    }
    if !setup.may_run_commands() {
        // The last rule that matches holds, and one that the user has too keeps its place.
        let denied =
            ["*", "bash", "edit", "read", "task", "webfetch"].map(|tool| (tool.into(), json!("deny")));
        let rules: Object = denied.into_iter().chain([(format!("{SERVER}_*"), json!("allow"))]).collect();
        env.insert("OPENCODE_PERMISSION".into(), Value::from(rules).to_string().into());
    }
}

/// The variables of Tenon's environment that an agent gets although they are secrets.
pub fn key_variables(program: &Program) -> Vec<String> {
    of(program).keys.iter().map(|&name| name.into()).chain(program.fields.keys.iter().cloned()).collect()
}

/// A file's inode, size and time of change.
pub(super) type FileStamp = Option<(u64, u64, i64, i64)>;

/// Learns the secrets of its login, if that has changed, in the agent's copy or in the user's file.
pub(super) async fn learn_renewals(setup: &Arc<AgentSetup>) -> Result<(), Fault> {
    let setup = Arc::clone(setup);
    blocking(move || {
        // In this order, since a copy counts as saved only after the user's file is written.
        let files =
            |login: UserPath| unsaved_copy(&setup.home, &login.place).into_iter().chain([login.source]);
        let files: Vec<_> = of(&setup.program).logins(&setup).into_iter().flat_map(files).collect();
        let mut known = lock(&setup.logins);
        let stamp =
            |file: &PathBuf| file.metadata().ok().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec()));
        let stamps: Vec<_> = files.iter().map(stamp).collect();
        if stamps != *known {
            let mut secrets = Secrets::default();
            files.iter().for_each(|file| learn(&mut secrets, &read_login(file)));
            setup.scope.secrets.learn(&secrets);
            *known = stamps;
        }
    })
    .await
}

impl KnownAgent {
    /// Where a variable points for the agent.
    fn variable(setup: &AgentSetup, name: &str) -> Option<PathBuf> {
        setup.variable(name).map(PathBuf::from).filter(|path| path.is_absolute())
    }

    /// Where the user has what is usually at this place.
    pub fn source(&self, setup: &AgentSetup, place: &Path) -> Option<PathBuf> {
        let moved = |(folder, name): &(&str, &str)| {
            Some(Self::variable(setup, name)?.join(place.strip_prefix(folder).ok()?))
        };
        self.folder
            .iter()
            .chain(&MOVABLE)
            .find_map(moved)
            .or_else(|| Some(Self::variable(setup, "HOME")?.join(place)))
    }

    fn user_paths(&self, setup: &AgentSetup, usual: &[&str], further: &[PathBuf]) -> Vec<UserPath> {
        let places = usual.iter().map(PathBuf::from).chain(further.iter().filter_map(|path| in_home(path)));
        places.filter_map(|place| Some(UserPath { source: self.source(setup, &place)?, place })).collect()
    }

    /// Its own comes first.
    pub fn logins(&self, setup: &AgentSetup) -> Vec<UserPath> {
        let mut logins = self.user_paths(setup, self.login.as_slice(), &setup.program.fields.logins);
        let mut places = HashSet::new();
        logins.retain(|login| places.insert(login.place.clone()));
        logins
    }

    pub fn excerpt(&self, setup: &AgentSetup) -> Option<(&'static str, Object)> {
        let (name, wanted) = self.excerpt?;
        let folder = self
            .folder
            .and_then(|(_, variable)| Self::variable(setup, variable))
            .or(Self::variable(setup, "HOME"))?;
        let mut all = read_object(&folder.join(name), STATE_LIMIT);
        Some((
            name,
            wanted.iter().map(|&field| (field.into(), all.remove(field).unwrap_or_default())).collect(),
        ))
    }

    /// Makes the agent's own home folder. None of its processes may be running. It blocks.
    pub fn make_home(&self, setup: &AgentSetup, logins: Vec<Login>) -> io::Result<AgentHome> {
        DirBuilder::new().recursive(true).mode(0o700).create(&setup.home)?;
        if let Some((name, excerpt)) = self.excerpt(setup) {
            // The agent may have left a link there, to anywhere.
            let path = setup.home.join(name);
            let mut state = if path.is_symlink() { Object::new() } else { read_object(&path, STATE_LIMIT) };
            state.extend(excerpt);
            state.retain(|_, value| !value.is_null());
            let _ = fs::remove_file(&path);
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
            file.write_all(Value::from(state).to_string().as_bytes())?;
        }
        let fields = &setup.program.fields;
        Ok(AgentHome {
            home: setup.home.clone(),
            writable: setup.tools.socket.parent().into_iter().map(Path::to_owned).collect(),
            settings: self.user_paths(setup, self.settings, &fields.settings),
            logins,
        })
    }

    /// Those of its state and its variables, which its commands can print. It blocks.
    pub fn secrets(&self, setup: &AgentSetup) -> Secrets {
        let fields = &setup.program.fields;
        let mut secrets = Secrets::default();
        if let Some((_, excerpt)) = self.excerpt(setup) {
            learn(&mut secrets, &excerpt);
        }
        fields.env.iter().for_each(|(name, value)| secrets.add_variable(name, value));
        for name in &fields.keys {
            if let Some(value) = setup.config.environment.get(name) {
                secrets.add_token(name, value);
            }
        }
        secrets.add_token(setup.tools.variable.0, setup.tools.variable.1.expose());
        secrets
    }
}

fn learn(secrets: &mut Secrets, login: &Object) {
    for (name, value) in login {
        match value {
            Value::Object(inner) => learn(secrets, inner),
            Value::String(token) if name == "access" || name == "refresh" => secrets.add_token(name, token),
            Value::String(value) => secrets.add_variable(name, value),
            _ => {}
        }
    }
}

pub(super) fn read_login(path: &Path) -> Object {
    read_object(path, LOGIN_LIMIT)
}

/// Empty unless it is a regular file that holds a JSON object.
fn read_object(path: &Path, limit: u64) -> Object {
    let mut bytes = Vec::new();
    if path.is_file() {
        let read = File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes));
        read.or_warn("read an outside agent's login or state");
    }
    serde_json::from_slice(&bytes).unwrap_or_default()
}
