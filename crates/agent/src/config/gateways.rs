//! The variables with which the vendors' own SDKs are pointed at a gateway.
//!
//! They come from Tenon's own environment only. No file of a project is read for them.

use tenon_models::Preset;
use tenon_types::Secret;

use super::Environment;

/// Stands in for `ANTHROPIC_API_KEY`, and is sent as a bearer token.
pub(super) const ANTHROPIC_TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";

/// A built-in preset that has such variables.
pub(super) struct Gateway {
    preset: &'static str,
    pub base_url: &'static str,
    /// What the SDK appends to that URL.
    path: &'static str,
    headers: &'static str,
    token: Option<&'static str>,
}

const GATEWAYS: [Gateway; 2] = [
    Gateway {
        preset: "anthropic",
        base_url: "ANTHROPIC_BASE_URL",
        path: "v1/messages",
        headers: "ANTHROPIC_CUSTOM_HEADERS",
        token: Some(ANTHROPIC_TOKEN),
    },
    Gateway {
        preset: "openai",
        base_url: "OPENAI_BASE_URL",
        path: "responses",
        headers: "OPENAI_CUSTOM_HEADERS",
        token: None,
    },
];

impl Gateway {
    /// The one that gave this address.
    pub fn at(address: &str, environment: &Environment) -> Option<&'static Self> {
        GATEWAYS.iter().find(|gateway| gateway.endpoint(environment).as_deref() == Some(address))
    }

    fn endpoint(&self, environment: &Environment) -> Option<String> {
        let base = environment.get(self.base_url)?.trim();
        let (base, query) = base.split_at(base.find('?').unwrap_or(base.len()));
        Some(format!("{}/{}{query}", base.trim_end_matches('/'), self.path))
    }

    /// Its variable has a `Name: value` on each line.
    pub fn headers(&self, environment: &Environment) -> Vec<(String, Secret)> {
        let lines = environment.get(self.headers).unwrap_or_default().lines();
        let pairs = lines.filter_map(|line| line.split_once(':'));
        pairs.map(|(name, value)| (name.trim().into(), Secret::new(value.trim()))).collect()
    }
}

/// A built-in preset as the environment changes it.
pub(super) fn apply(name: &str, mut preset: Preset, environment: &Environment) -> Preset {
    if let Some(gateway) = GATEWAYS.iter().find(|gateway| gateway.preset == name) {
        preset.endpoint = gateway.endpoint(environment).unwrap_or(preset.endpoint);
        let key = preset.credential_ref.strip_prefix("env:").and_then(|name| environment.get(name));
        if let Some(token) = gateway.token.filter(|token| key.is_none() && environment.get(token).is_some()) {
            preset.credential_ref = format!("env:{token}");
        }
    }
    preset
}
