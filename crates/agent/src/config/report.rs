//! The effective configuration, fit to be shown.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};
use tenon_models::Adapter;
use tenon_types::config::{FieldKind, FieldType};
use tenon_types::{Object, Place, Window};
use url::Url;

use super::{Chain, Config, Credential, FIELDS, Fields, Source};

const HIDDEN: &str = "[hidden]";

/// It holds no key, value of a header or variable, reviewed command or argument of a server.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ShownConfig {
    pub configuration: Object,
    pub sources: BTreeMap<String, Source>,
}

impl Config {
    pub fn report(&self, chain: &Chain, place: &Place) -> ShownConfig {
        let mut values = BTreeMap::clone(&self.values);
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
        self.fields.command.iter().for_each(|command| derive("command", json!(command), Source::File));
        self.fields.local_server.iter().for_each(|server| derive("localServer", json!(server), Source::File));
        for field in FIELDS.iter() {
            if let Some(default) = field.default.clone() {
                values.entry(field.name.clone()).or_insert((default, Source::Default));
            }
        }
        let mut report = ShownConfig::default();
        for (field, (value, source)) in values {
            let mut alone = json!({&field: value});
            Fields::values(Vec::new(), &mut alone).into_iter().for_each(|(_, kind, value)| hide(kind, value));
            report.configuration.insert(field.clone(), alone[&field].take());
            report.sources.insert(field, source);
        }
        self.secrets(Some(chain)).mask_object(&mut report.configuration);
        report
    }
}

fn hide(kind: FieldKind, value: &mut Value) {
    match (kind, &mut *value) {
        (_, Value::Null) | (FieldKind::Shown | FieldKind::Choice | FieldKind::Path, _) => {}
        (FieldKind::Secret, Value::Object(named)) => {
            named.values_mut().for_each(|value| *value = HIDDEN.into())
        }
        (FieldKind::Counted, Value::Array(items)) => *value = items.len().into(),
        (FieldKind::NamesOnly, Value::Object(named)) => *value = named.keys().cloned().collect(),
        (FieldKind::Credential, Value::String(text)) => {
            *text =
                Credential::parse(text).map_or_else(|_| HIDDEN.into(), |credential| credential.reference())
        }
        (FieldKind::Url | FieldKind::Endpoint, Value::String(url)) => {
            if let Some((address, _)) = url.split_once('?') {
                *url = format!("{address}?{HIDDEN}");
            }
            if url.contains('@')
                && Url::parse(url).ok().is_none_or(|url| !url.has_host() || url.authority().contains('@'))
            {
                *url = HIDDEN.into();
            }
        }
        _ => *value = HIDDEN.into(),
    }
}
