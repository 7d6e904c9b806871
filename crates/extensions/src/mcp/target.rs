//! From a server as the user wrote it to what is started or reached.

use std::collections::HashMap;
use std::ffi::OsString;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, HeaderValue};
use serde::Serialize;
use tenon_host::scope::resolved;
use tenon_models::{HttpClients, is_loopback};
use tenon_types::{Digest, Secret, Secrets, text};
use url::Url;

use super::fields::is_opaque;
use super::{Kind, OAuthFields, ServerFields};

const USUAL_TIMEOUT_MS: u64 = 120_000;

#[derive(Clone, Debug)]
pub struct McpDefinition {
    pub name: String,
    pub fields: ServerFields,
    pub origin: McpOrigin,
    /// Where its relative `command` and `cwd` start.
    pub base: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum McpOrigin {
    /// The user's configuration.
    User,
    /// The project's `.mcp.json`.
    Project,
    /// A program that drives Tenon. Its values are taken as they are.
    Caller,
}

/// What a session's servers share.
pub struct ServerEnvironment {
    pub root: PathBuf,
    /// A private folder, for logins.
    pub folder: PathBuf,
    /// The executable that starts and ends processes, by `tenon_sandbox::run_if_helper`.
    pub helper: PathBuf,
    /// What `${VAR}` reads.
    pub variables: Vec<(OsString, OsString)>,
    /// What a process gets before its own `env`.
    pub inherited: Vec<(String, String)>,
    /// They learn the servers' secrets.
    pub secrets: Arc<Secrets>,
    /// Whom servers can ask, if anyone.
    pub user: Option<Arc<dyn tenon_types::Approver>>,
    pub web: HttpClients,
}

pub(super) enum ServerTarget {
    Process(ServerCommand),
    Remote(HttpTarget),
}

pub(super) struct ServerCommand {
    pub program: PathBuf,
    pub arguments: Vec<String>,
    pub env: Vec<(String, String)>,
    pub cwd: PathBuf,
}

pub(super) struct HttpTarget {
    pub url: Url,
    /// `None` is whichever the server speaks.
    pub kind: Option<Kind>,
    pub headers: HashMap<HeaderName, HeaderValue>,
    pub oauth: OAuthFields,
}

/// Expands a definition's texts, and notes what is secret in them.
pub(super) struct TargetResolver<'a> {
    definition: &'a McpDefinition,
    around: &'a ServerEnvironment,
    /// What is masked everywhere.
    pub secrets: Secrets,
    /// All values of headers and variables, which are masked in errors and logs.
    pub values: Secrets,
}

impl ServerFields {
    pub(super) fn startup_timeout(&self) -> Duration {
        Duration::from_millis(self.startup_timeout_ms.map_or(USUAL_TIMEOUT_MS, NonZeroU64::get))
    }

    pub(super) fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms.map_or(USUAL_TIMEOUT_MS, NonZeroU64::get))
    }
}

impl<'a> TargetResolver<'a> {
    pub fn new(definition: &'a McpDefinition, around: &'a ServerEnvironment) -> Self {
        Self { definition, around, secrets: Secrets::default(), values: Secrets::default() }
    }

    /// The error quotes no value.
    pub fn plan(&mut self) -> Result<ServerTarget, String> {
        let fields = &self.definition.fields;
        fields.check().map_err(|(field, cause)| format!("`{field}` is wrong: {cause}"))?;
        match (&fields.command, &fields.url) {
            (Some(command), _) => self.command(command).map(ServerTarget::Process),
            (None, url) => self.remote(url.as_deref().unwrap_or_default()).map(ServerTarget::Remote),
        }
    }

    fn command(&mut self, command: &str) -> Result<ServerCommand, String> {
        let McpDefinition { name, fields, origin, base } = self.definition;
        let own_cwd =
            fields.cwd.as_ref().map(|cwd| Ok::<_, String>(base.join(self.path(cwd)?))).transpose()?;
        let program = match self.path(command.trim())? {
            name if name.components().count() == 1 => name,
            path => own_cwd.as_ref().unwrap_or(base).join(path),
        };
        // In the project, `npx` and `python -m` would run what the project's files say, unconfined.
        let is_apart = own_cwd.is_none() && *origin == McpOrigin::User;
        let mut arguments = Vec::<String>::new();
        for argument in &fields.args {
            let argument = self.expand(argument)?;
            let flag = arguments.last().filter(|last| last.starts_with('-') && !last.contains('='));
            let joined = argument.split_once('=').filter(|(flag, _)| flag.starts_with('-'));
            let (flag, value) = joined.unwrap_or((flag.map_or("ARGUMENT", String::as_str), &argument));
            self.secrets.add_variable(flag.trim_start_matches('-'), value);
            if is_apart && matches!(value.split('/').next(), Some("." | "..")) {
                return Err(
                    "an argument is a relative path; give the whole path, or ${TENON_ROOT} for the project"
                        .into(),
                );
            }
            arguments.push(argument);
        }
        let mut env = self.around.inherited.clone();
        for (_, folders) in env.iter_mut().filter(|(name, _)| is_apart && name == "PATH") {
            *folders = self.outside_the_project(folders);
        }
        for (name, value) in &fields.env {
            env.push((name.clone(), self.hidden(name, value)?));
        }
        let cwd = own_cwd.unwrap_or_else(|| match is_apart {
            true => self.around.folder.join("folders").join(text::head(Digest::of(name).as_str(), 16)),
            false => self.around.root.clone(),
        });
        Ok(ServerCommand { program, arguments, env, cwd })
    }

    /// A search path without what an agent can write, such as an active `.venv`. A root that holds the home
    /// folder is no project.
    fn outside_the_project(&self, folders: &str) -> String {
        let root = &self.around.root;
        let is_project = self.variable("HOME").is_none_or(|home| !resolved(home.into()).starts_with(root));
        let is_outside = |folder: &&str| {
            folder.starts_with('/') && !(is_project && resolved(folder.into()).starts_with(root))
        };
        folders.split(':').filter(is_outside).collect::<Vec<_>>().join(":")
    }

    fn remote(&mut self, url: &str) -> Result<HttpTarget, String> {
        let fields = &self.definition.fields;
        let url =
            Url::parse(self.expand(url)?.trim()).map_err(|error| format!("`url` is not a URL: {error}"))?;
        self.secrets.add_variable("URL", url.as_str());
        url.query_pairs().for_each(|(name, value)| self.note(&name, &value));
        match url.scheme() {
            "http" if !is_loopback(&url) && !fields.allow_http => {
                return Err("`url` would be reached unencrypted; use https, or set `allowHttp`".into());
            }
            "http" | "https" => {}
            _ => return Err("`url` must start with https:// or http://".into()),
        }
        let mut headers = HashMap::new();
        for (name, value) in &fields.headers {
            let value = HeaderValue::from_str(self.hidden(name, value)?.trim());
            let (Ok(header), Ok(mut value)) = (HeaderName::from_bytes(name.trim().as_bytes()), value) else {
                return Err("a header has a line break, or another character that HTTP forbids".into());
            };
            value.set_sensitive(true);
            // The transport sets these itself, and other clients' entries often have them.
            if !["accept", "content-type"].contains(&header.as_str()) {
                headers.insert(header, value);
            }
        }
        let mut oauth = fields.oauth.clone().unwrap_or_default();
        oauth.client_id = oauth.client_id.map(|id| self.expand(&id)).transpose()?;
        oauth.client_secret = oauth.client_secret.map(|it| self.hidden("CLIENT_SECRET", &it)).transpose()?;
        Ok(HttpTarget { url, kind: fields.r#type, headers, oauth })
    }

    fn path(&mut self, text: &str) -> Result<PathBuf, String> {
        let path = PathBuf::from(self.expand(text)?);
        Ok(match (path.strip_prefix("~"), self.variable("HOME")) {
            (Ok(rest), Some(home)) => PathBuf::from(home).join(rest),
            _ => path,
        })
    }

    fn hidden(&mut self, name: &str, text: &str) -> Result<String, String> {
        let value = self.expand(text)?;
        self.note(name, &value);
        Ok(value)
    }

    /// A value such as `production` or a folder is not masked in results, whose text that would damage.
    fn note(&mut self, name: &str, value: &str) {
        let token = value.split_whitespace().last().unwrap_or_default();
        self.secrets.add_variable(name, value);
        if Secrets::is_secret_name(name) && !value.starts_with('/') {
            self.secrets.add_token(name, token);
        }
        // A value may be JSON, or a connection string.
        let words = value.split(|letter: char| letter.is_whitespace() || "\"',;{}".contains(letter));
        words.filter(|word| is_opaque(word)).for_each(|word| self.secrets.add_token(name, word));
        for (part, value) in value.split(';').filter_map(|part| part.split_once('=')) {
            self.secrets.add_variable(part.trim(), value.trim());
        }
        [value, token].into_iter().for_each(|it| self.values.add_provider_key(name, &Secret::new(it)));
    }

    fn variable(&self, name: &str) -> Option<&'a str> {
        if ["TENON_ROOT", "workspaceFolder"].contains(&name) {
            return self.around.root.to_str();
        }
        let (_, value) = self.around.variables.iter().find(|(key, _)| key == name)?;
        value.to_str()
    }

    fn expand(&mut self, text: &str) -> Result<String, String> {
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((before, after)) =
            rest.split_once("${").filter(|_| self.definition.origin != McpOrigin::Caller)
            && let Some((inside, after)) = after.split_once('}')
        {
            let (name, default) =
                inside.split_once(":-").map_or((inside, None), |(name, it)| (name, Some(it)));
            let name = name.strip_prefix("env:").unwrap_or(name);
            let set = self.variable(name).filter(|value| !value.is_empty() || default.is_none());
            let value =
                set.or(default).ok_or_else(|| format!("the variable {} is not set", text::line(name, 80)))?;
            if Secrets::is_secret_name(name) {
                self.note(name, value);
            }
            expanded.extend([before, value]);
            rest = after;
        }
        Ok(expanded + rest)
    }
}
