//! Finding the providers that this machine can use.

use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;
use tenon_models::{ModelChoices, is_loopback};
use tenon_types::{Category, Fault};

use crate::config::{Config, Credential, PlainHttp};

const PATIENCE: Duration = Duration::from_secs(10);

/// A provider whose key is present, or a local server that answers.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Found {
    pub provider: String,
    pub credential_ref: String,
    /// The best choices come first.
    pub models: Vec<String>,
    pub recommended: Option<String>,
    /// Why its models could not be listed.
    pub error: Option<Fault>,
}

/// Asks each for its models. A key goes only to its own provider.
pub async fn discover(config: &Config, http: PlainHttp) -> Vec<Found> {
    let providers = &config.providers();
    let attempts = config.presets().into_iter().map(|(provider, preset)| async move {
        let endpoint = config.provider(&provider, &preset, http).ok()?;
        let credential = Credential::parse(&preset.credential_ref).ok()?;
        let listed = tokio::time::timeout(PATIENCE, providers.model_choices(&endpoint)).await;
        let silent = || tenon_types::ModelError::new(Category::Transport, "It did not answer in time");
        let (ModelChoices { models, recommended }, error) = match listed.unwrap_or_else(|_| Err(silent())) {
            Ok(choices) => (choices, None),
            Err(_) if credential == Credential::Anonymous && is_loopback(&endpoint.url) => return None,
            Err(error) => (ModelChoices::default(), Some(error.into())),
        };
        let models = models.into_iter().map(|model| model.id).collect();
        Some(Found { provider, credential_ref: credential.reference(), models, recommended, error })
    });
    join_all(attempts).await.into_iter().flatten().collect()
}
