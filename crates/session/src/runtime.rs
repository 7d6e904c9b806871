//! What the sessions of one process share.

use std::sync::{Arc, OnceLock};

use tenon_agent::Config;
use tenon_models::Providers;
use tenon_store::Store;
use tenon_types::Fault;
use tokio::runtime::Handle;
use tokio::sync::OnceCell;

#[derive(Clone)]
pub struct Runtime {
    /// Each session is a task on it.
    pub executor: Handle,
    store: Arc<OnceCell<Store>>,
    providers: Arc<OnceLock<Providers>>,
}

impl Runtime {
    /// Without a store, the first that is needed is opened.
    pub fn new(executor: Handle, store: Option<Store>) -> Self {
        Self { executor, store: OnceCell::new_with(store).into(), providers: Arc::default() }
    }

    pub async fn store(&self, config: &Config) -> Result<&Store, Fault> {
        self.store.get_or_try_init(|| Store::open(config.state_dir())).await
    }

    /// `None` if nothing has needed it.
    pub fn opened_store(&self) -> Option<&Store> {
        self.store.get()
    }

    /// One rate limit for the process: that of the first configuration.
    pub(crate) fn providers(&self, config: &Config) -> &Providers {
        self.providers.get_or_init(|| config.providers())
    }
}
