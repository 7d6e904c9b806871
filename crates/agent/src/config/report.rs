//! The effective configuration, fit to be shown.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};
use tenon_models::Adapter;
use tenon_types::{Object, Place, Secrets, Window};
use url::Url;

use super::{Chain, Config, Credential, Source, fields};

const HIDDEN: &str = "[hidden]";

/// It holds no key, value of a header or variable, reviewed command or argument of a server.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Report {
    pub configuration: Object,
    pub sources: BTreeMap<String, Source>,
}

impl Config {
    pub fn report(&self, chain: &Chain, place: &Place) -> Report {
        let mut values = self.values.clone();
        let mut derive = |field: &str, value: Value, source| {
            let source = values.get(field).map_or(source, |(_, source)| *source);
            values.insert(field.into(), (value, source));
        };
        let link = &chain.primary;
        let implied = if link.preset.is_some() { Source::Preset } else { Source::Default };
        derive("adapter", json!(link.endpoint.adapter), implied);
        if link.endpoint.adapter != Adapter::Fake {
            derive("endpoint", json!(link.endpoint.url.as_str()), implied);
            derive("credentialRef", json!(link.credential.reference()), implied);
        }
        match chain.window {
            Some(Window::Tokens(tokens)) => derive("contextTokens", json!(tokens), implied),
            Some(Window::Bytes(_)) => {}
            None => derive("contextTokens", Value::Null, Source::Default),
        }
        derive("root", json!(place.root), Source::Default);
        derive("cwd", json!(place.cwd), Source::Default);
        derive("stateDir", json!(self.state_dir().to_string_lossy()), Source::Default);
        derive("retry", json!(chain.options.retry), Source::Default);
        if let Some(command) = &self.fields.command {
            let mut shown = json!(command);
            shown["specs"] = command.specs.len().into();
            shown["env"] = command.env.keys().cloned().collect();
            derive("command", shown, Source::File);
        }
        if let Some(server) = &self.fields.local_server {
            let mut shown = json!(server);
            shown["args"] = json!(server.args.as_ref().map(Vec::len));
            shown["env"] = server.env.keys().cloned().collect();
            derive("localServer", shown, Source::File);
        }
        for section in ["mcpServers", "agents"] {
            let programs = values.get_mut(section).and_then(|(programs, _)| programs.as_object_mut());
            for args in programs.into_iter().flatten().filter_map(|(_, program)| program.get_mut("args")) {
                *args = json!(args.as_array().map(Vec::len));
            }
        }
        for (field, value) in fields::defaults() {
            values.entry(field.into()).or_insert((value, Source::Default));
        }
        let mut report = Report::default();
        for (field, (value, source)) in values {
            report.sources.insert(field.clone(), source);
            report.configuration.insert(field, value);
        }
        hide(&mut report.configuration);
        self.secrets(Some(chain)).mask_object(&mut report.configuration);
        report
    }
}

fn hide(section: &mut Object) {
    for (field, value) in section {
        match (field.as_str(), value) {
            ("headers" | "env", Value::Object(values)) => {
                values.values_mut().for_each(|value| *value = HIDDEN.into())
            }
            ("endpoint" | "url", Value::String(url)) => {
                if let Some((address, _)) = url.split_once('?') {
                    *url = format!("{address}?{HIDDEN}");
                }
                if url.contains('@')
                    && Url::parse(url).ok().is_none_or(|url| !url.has_host() || url.authority().contains('@'))
                {
                    *url = HIDDEN.into();
                }
            }
            ("credentialRef", Value::String(text)) if Credential::parse(text).is_err() => {
                *text = HIDDEN.into()
            }
            // So a new field for a secret is hidden by its name alone.
            (name, Value::String(text)) if name != "credentialRef" && Secrets::is_secret_name(name) => {
                *text = HIDDEN.into()
            }
            (_, Value::Object(inner)) => hide(inner),
            (_, Value::Array(items)) => items.iter_mut().filter_map(Value::as_object_mut).for_each(hide),
            _ => {}
        }
    }
}
