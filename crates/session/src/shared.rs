//! What the sessions of one process share.

use std::sync::OnceLock;

use tenon_agent::Config;
use tenon_models::Providers;
use tenon_store::Store;
use tenon_types::Fault;
use tokio::sync::OnceCell;

pub(crate) struct Shared {
    pub store: OnceCell<Store>,
    providers: OnceLock<Providers>,
}

impl Shared {
    pub fn new(store: Option<Store>) -> Self {
        Self { store: OnceCell::new_with(store), providers: OnceLock::new() }
    }

    pub async fn store(&self, config: &Config) -> Result<&Store, Fault> {
        self.store.get_or_try_init(|| Store::open(config.state_dir())).await
    }

    /// One rate limit for the process: that of the first configuration.
    pub fn providers(&self, config: &Config) -> &Providers {
        self.providers.get_or_init(|| config.providers())
    }
}
