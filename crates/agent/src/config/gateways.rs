//! The variables with which the vendors' own SDKs are pointed at a gateway, or at an account's own address.
//!
//! They come from Tenon's own environment only. No file of a project is read for them.

use tenon_models::Preset;
use tenon_types::{Fault, Secret};

use super::{Environment, invalid};

/// Stands in for `ANTHROPIC_API_KEY`, and is sent as a bearer token.
pub(super) const ANTHROPIC_TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";

const BEDROCK: &str = "bedrock";

/// A built-in preset that has such variables.
pub(super) struct Gateway {
    preset: &'static str,
    pub base_url: &'static str,
    /// What the SDK appends to that URL.
    path: &'static str,
    headers: Option<&'static str>,
    token: Option<&'static str>,
}

const GATEWAYS: [Gateway; 4] = [
    Gateway {
        preset: "anthropic",
        base_url: "ANTHROPIC_BASE_URL",
        path: "v1/messages",
        headers: Some("ANTHROPIC_CUSTOM_HEADERS"),
        token: Some(ANTHROPIC_TOKEN),
    },
    Gateway {
        preset: "openai",
        base_url: "OPENAI_BASE_URL",
        path: "responses",
        headers: Some("OPENAI_CUSTOM_HEADERS"),
        token: None,
    },
    Gateway {
        preset: "azure",
        base_url: "AZURE_OPENAI_ENDPOINT",
        path: "openai/v1/responses",
        headers: None,
        token: None,
    },
    Gateway {
        preset: BEDROCK,
        base_url: "ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
        path: "v1/messages",
        headers: None,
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
        let base = base.trim_end_matches('/');
        // Azure shows a resource's address both with and without the start of the path.
        let mut repeated =
            ["/openai/v1", "/openai"].into_iter().filter(|start| self.path.starts_with(&start[1..]));
        let bare = repeated.find_map(|start| base.strip_suffix(start)).unwrap_or(base);
        Some(format!("{bare}/{}{query}", self.path))
    }

    /// Its variable has a `Name: value` on each line.
    pub fn headers(&self, environment: &Environment) -> Vec<(String, Secret)> {
        let lines = self.headers.and_then(|name| environment.get(name)).unwrap_or_default().lines();
        let pairs = lines.filter_map(|line| line.split_once(':'));
        pairs.map(|(name, value)| (name.trim().into(), Secret::new(value.trim()))).collect()
    }
}

/// A built-in preset as the environment changes it.
pub(super) fn apply(name: &str, mut preset: Preset, environment: &Environment) -> Preset {
    let region = environment.get("AWS_REGION").or(environment.get("AWS_DEFAULT_REGION")).map(str::trim);
    // Any other text could move the key to another host.
    let is_region =
        |region: &&str| region.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-');
    if let Some(region) = region.filter(is_region).filter(|_| name == BEDROCK) {
        preset.endpoint = format!("https://bedrock-mantle.{region}.api.aws/anthropic/v1/messages");
    }
    if let Some(gateway) = GATEWAYS.iter().find(|gateway| gateway.preset == name) {
        preset.endpoint = gateway.endpoint(environment).unwrap_or(preset.endpoint);
        let key = preset.credential_ref.strip_prefix("env:").and_then(|name| environment.get(name));
        if let Some(token) = gateway.token.filter(|token| key.is_none() && environment.get(token).is_some()) {
            preset.credential_ref = format!("env:{token}");
        }
    }
    preset
}

/// For a built-in preset whose address the environment did not give.
pub(super) fn no_address(preset: &str) -> Fault {
    invalid(format!("The provider `{preset}` has no address")).hint(match preset {
        BEDROCK => "Set AWS_REGION to a region, such as us-east-1, or set `endpoint`.",
        _ => "Set AZURE_OPENAI_ENDPOINT to https://RESOURCE.openai.azure.com, or set `endpoint`.",
    })
}
