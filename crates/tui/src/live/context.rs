//! What all of a UI's sessions have in common.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tenon_agent::{Authority, Chain, Config, PlainHttp, SessionHost};
use tenon_operator::{NEWS_HEADING, OperatorSpec};
use tenon_session::Runtime;
use tenon_store::{SessionInfo, Store};
use tenon_types::log::OrWarn;
use tenon_types::{Fault, Place};

use crate::render::Syntaxes;

/// What the user started Tenon with.
pub struct UiOptions {
    pub config: Config,
    /// An Operator on an outside agent needs none.
    pub chain: Result<Chain, Fault>,
    pub http: PlainHttp,
    pub authority: Authority,
    /// That of new sessions.
    pub place: Place,
    /// The session to go on with.
    pub stored: Option<SessionInfo>,
    /// The first message.
    pub prompt: Option<String>,
    pub tasks: Arc<tenon_ops::Client>,
    /// Makes the stored session the Operator's. Others that the user opens beside it are ordinary.
    pub operator: Option<OperatorSpec>,
}

pub struct UiContext {
    pub options: UiOptions,
    /// That of the first session, whose earlier prompts the user gets back.
    pub(super) first_root: PathBuf,
    pub(super) syntaxes: Syntaxes,
    pub(super) debug: AtomicBool,
    pub(super) runtime: Runtime,
}

impl UiContext {
    pub async fn store(&self) -> Result<&Store, Fault> {
        self.runtime.store(&self.options.config).await
    }

    pub async fn recent_prompts(&self, limit: usize) -> Vec<String> {
        let read = async { self.store().await?.recent_prompts(&self.first_root, limit).await };
        let mut prompts = read.await.or_warn("read the earlier prompts").unwrap_or_default();
        prompts.retain(|prompt| !prompt.starts_with(NEWS_HEADING));
        prompts
    }

    /// Their names and descriptions.
    pub async fn skills(&self, place: Place) -> Result<Vec<(String, String)>, Fault> {
        let UiOptions { config, chain, authority, .. } = &self.options;
        let skills = config.host(chain.as_ref().ok(), &place, authority)?.1.skills().await;
        Ok(skills.into_iter().map(|skill| (skill.name, skill.description)).collect())
    }

    /// Those of the configured provider, as `/model` takes them.
    pub async fn models(&self) -> Result<Vec<String>, Fault> {
        let Some((provider, endpoint)) = self.options.config.catalog(None, self.options.http)? else {
            return Ok(Vec::new());
        };
        let provider = provider.map(|provider| provider + "/").unwrap_or_default();
        let models = self.options.config.providers().list_models(&endpoint).await?;
        Ok(models.into_iter().map(|model| format!("{provider}{}", model.id)).collect())
    }
}
