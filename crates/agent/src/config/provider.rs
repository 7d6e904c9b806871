//! What the configuration says of providers and the local server, with or without a chosen model.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tenon_models::{Adapter, Endpoint, LocalApi, is_loopback};
use tenon_sandbox::{Service, ServiceSpec};
use tenon_types::{Digest, Fault, Secrets, layout, text};
use url::Url;

use super::{Config, Credential, PlainHttp, Source, file, invalid, preset_of};
use crate::LocalServer;

const OLLAMA: &str = "ollama";
const OLLAMA_WINDOW: &str = "OLLAMA_CONTEXT_LENGTH";
/// Left to itself, Ollama gives a model 4,096 tokens on most machines, which no task fits.
const OLLAMA_WINDOW_TOKENS: u64 = 65_536;
const START_TIMEOUT_MS: u64 = 120_000;

tenon_types::section! {
    #[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
    #[serde(rename_all = "camelCase", deny_unknown_fields, default)]
    pub struct LocalServerFields {
        /// The program, which must stay in the foreground. The default is `ollama`.
        pub command: Option<String> as Shown,
        /// Its arguments. For Ollama the default is `serve`.
        pub args: Option<Vec<String>> as Counted,
        /// Further variables of its environment. Their values are never shown.
        pub env: BTreeMap<String, String> as NamesOnly,
        /// A URL on this machine that answers once it is ready. For Ollama the default is the preset's.
        pub url: Option<String> as Url,
        /// How long it may take to answer. The default is 120,000.
        pub start_timeout_ms: Option<NonZeroU64>,
    }
}

/// A preset, and whether it can be used.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PresetStatus {
    pub name: String,
    pub adapter: Adapter,
    /// Without user info or query, which may hold a key.
    pub endpoint: Option<String>,
    pub credential_ref: Option<String>,
    pub key: KeyStatus,
    pub context_tokens: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyStatus {
    Present,
    Missing,
    NotNeeded,
    /// A command gives it, and has not been tried.
    FromCommand,
    /// `credentialRef` names no place, or the file cannot be read.
    Invalid,
}

impl Config {
    /// It uses no network.
    pub fn preset_statuses(&self) -> Vec<PresetStatus> {
        let statuses = self.presets().into_iter().map(|(name, preset)| {
            let credential = Credential::parse(&preset.credential_ref).ok();
            let key = match credential.as_ref().map(|credential| self.key(credential)) {
                _ if matches!(credential, Some(Credential::Command(_))) => KeyStatus::FromCommand,
                Some(Ok(Some(_))) => KeyStatus::Present,
                Some(Ok(None)) => KeyStatus::NotNeeded,
                Some(Err(fault)) if fault.code == super::MISSING_KEY => KeyStatus::Missing,
                _ => KeyStatus::Invalid,
            };
            let url = Url::parse(preset.endpoint.trim()).ok().filter(Url::has_host);
            PresetStatus {
                name,
                adapter: preset.adapter,
                endpoint: url.map(|url| url.origin().ascii_serialization() + url.path()),
                credential_ref: credential.as_ref().map(Credential::reference),
                key,
                context_tokens: preset.context_tokens,
            }
        });
        statuses.collect()
    }

    /// Whom to ask for a list of models, and its preset's name: the given preset, else the configured
    /// endpoint. `None` if there is neither.
    pub fn catalog(
        &self,
        preset: Option<&str>,
        http: PlainHttp,
    ) -> Result<Option<(Option<String>, Endpoint)>, Fault> {
        let mut fields = self.fields.primary();
        let configured = self.chosen_preset();
        if let Some(name) = preset.map(|name| name.trim().to_lowercase())
            && Some(&name) != configured.as_ref()
        {
            let presets = self.presets();
            let preset = presets.get(&name).ok_or_else(|| {
                let known: Vec<_> = presets.keys().map(String::as_str).collect();
                invalid(format!("There is no provider `{}`", text::line(&name, 100)))
                    .hint(format!("Name one of {}.", known.join(", ")))
            })?;
            return Ok(Some((Some(name.clone()), self.provider(&name, preset, http)?)));
        }
        if fields.model.is_none() {
            if fields.adapter.is_none() && fields.endpoint.is_none() {
                return Ok(None);
            }
            fields.adapter.get_or_insert(Adapter::ChatCompletions);
            fields.model = Some("any".into());
        }
        Ok(Some((configured, self.link(fields, http)?.endpoint)))
    }

    pub(super) fn chosen_preset(&self) -> Option<String> {
        preset_of(self.fields.model.as_ref()?).filter(|_| self.fields.adapter.is_none())
    }

    /// Every secret that the configuration names, used or not, and those of the environment.
    pub fn all_secrets(&self) -> Secrets {
        let mut secrets = self.secrets(self.chain(PlainHttp::Anywhere).ok().as_ref());
        for key in self.credentials().iter().filter_map(|credential| self.key(credential).ok()?) {
            secrets.add_provider_key("API_KEY", &key);
        }
        for (name, value) in self.fields.local_server.iter().flat_map(|server| &server.env) {
            secrets.add_variable(name, value);
        }
        secrets
    }

    pub fn local_server(&self) -> Result<LocalServer, Fault> {
        let fields = self.fields.local_server.clone().unwrap_or_default();
        let folder = self.state_dir().join(layout::LOCAL_SERVER);
        // Never the project, unless the section was given there by a flag or a variable.
        let cwd = match self.source("localServer") {
            Some(Source::File) => self.file.parent().unwrap_or(&folder),
            Some(_) => &self.environment.current_dir,
            None => &folder,
        };
        let command = fields.command.as_deref().unwrap_or(OLLAMA);
        let program = if command.contains('/') {
            self.environment.resolve(cwd, command)
        } else {
            PathBuf::from(command)
        };
        let is_ollama = Path::new(command).ends_with(OLLAMA);
        let url = self.local_url(fields.url.as_deref(), is_ollama)?;
        let host = is_ollama.then(|| ("OLLAMA_HOST".into(), url.origin().ascii_serialization()));
        let chosen =
            self.fields.context_tokens.filter(|_| self.ollama_model().is_some()).map(|it| it.to_string());
        let window = chosen.or(self.environment.get(OLLAMA_WINDOW).map(String::from));
        let window =
            is_ollama.then(|| (OLLAMA_WINDOW.into(), window.unwrap_or(OLLAMA_WINDOW_TOKENS.to_string())));
        let own = host
            .into_iter()
            .chain(window)
            .chain(fields.env.clone())
            .map(|(name, value)| (name.into(), value.into()));
        let arguments =
            fields.args.clone().unwrap_or_else(|| Vec::from_iter(is_ollama.then(|| "serve".into())));
        let secrets = self.all_secrets();
        let is_withheld = self.is_withheld(&secrets);
        let mut env = self.environment.variables.clone();
        env.retain(move |(name, value)| !is_withheld(&name.to_string_lossy(), &value.to_string_lossy()));
        env.extend(own);
        Ok(LocalServer {
            settings: Digest::of(
                serde_json::json!([command, arguments, fields.env, url.as_str()]).to_string(),
            ),
            spec: ServiceSpec { program, arguments, cwd: cwd.into(), env },
            api: LocalApi::new(self.providers(), url),
            service: Service::new(folder),
            start_timeout: Duration::from_millis(fields.start_timeout_ms.map_or(START_TIMEOUT_MS, u64::from)),
            pull_patience: self.model_timeout(),
            named_models: self.named_models()?,
            secrets,
        })
    }

    fn local_url(&self, given: Option<&str>, is_ollama: bool) -> Result<Url, Fault> {
        let wrong = |problem: &str| {
            invalid(problem)
                .hint("Set `localServer.url` to the server's address, such as http://127.0.0.1:8080.")
        };
        let chosen =
            self.fields.endpoint.clone().filter(|_| self.chosen_preset().is_some_and(|it| it == OLLAMA));
        let ollama = chosen.or_else(|| Some(self.presets().remove(OLLAMA)?.endpoint));
        let url = match (given, ollama) {
            (Some(url), _) => Url::parse(url.trim()),
            (None, Some(url)) if is_ollama => Url::parse(url.trim()).and_then(|url| url.join("/")),
            _ => return Err(wrong("`localServer` names a command, and no `url`")),
        };
        match url {
            Ok(url) if !["http", "https"].contains(&url.scheme()) => {
                Err(wrong("The local server's URL must start with http://"))
            }
            Ok(url) if !is_loopback(&url) => Err(wrong("The local server's URL is not on this machine")),
            Ok(url) => Ok(url),
            Err(error) => Err(wrong(&format!("The local server's URL cannot be read: {error}"))),
        }
    }

    /// Tells by its name and value a variable that no server's process inherits.
    pub(super) fn is_withheld(&self, secrets: &Secrets) -> impl Fn(&str, &str) -> bool {
        let credentials = self.credentials();
        move |name, value| {
            name.starts_with("TENON_")
                || Secrets::is_secret_name(name)
                || credentials.contains(&Credential::Variable(name.into()))
                || secrets.holds_provider_key(value)
        }
    }

    /// Each `model` in any section, also those of the file that a flag or a variable replaces.
    fn named_models(&self) -> Result<Vec<String>, Fault> {
        let in_file = file::parse(&self.file, &file::read_text(&self.file)?.unwrap_or_default())?;
        let mut open: Vec<_> =
            self.values.iter().map(|(field, (value, _))| (field, value)).chain(&in_file).collect();
        let mut models = Vec::new();
        while let Some((field, value)) = open.pop() {
            match value {
                Value::String(name) if field == "model" => models.push(name.clone()),
                Value::Array(items) => open.extend(items.iter().map(|item| (field, item))),
                Value::Object(section) => open.extend(section),
                _ => {}
            }
        }
        Ok(models)
    }

    /// The chosen model, if it is one of Ollama's.
    pub fn ollama_model(&self) -> Option<&str> {
        self.fields.model.as_deref().filter(|_| self.chosen_preset().is_some_and(|name| name == OLLAMA))
    }
}
