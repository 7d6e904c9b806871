//! What the sessions of a process share.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use tenon_types::{Model, lock};
use tokio::sync::OnceCell;

use crate::chain::ModelChain;
use crate::http::Clients;
use crate::quirks::Quirks;
use crate::throttle::Throttle;
use crate::{Endpoint, ModelFacts, ModelOptions, RateLimit};

/// Connections, the rate limit and what was learnt about servers. Cheap to make and to clone.
#[derive(Clone)]
pub struct Providers {
    pub(crate) clients: Arc<Clients>,
    pub(crate) throttle: Arc<Throttle>,
    servers: Arc<Mutex<HashMap<String, Quirks>>>,
    /// By the file that keeps them.
    pub(crate) told_facts: Arc<Mutex<HashMap<PathBuf, Arc<OnceCell<ModelFacts>>>>>,
}

impl Providers {
    pub fn new(rate_limit: RateLimit) -> Self {
        Self {
            clients: Arc::default(),
            throttle: Arc::new(Throttle::new(rate_limit)),
            servers: Arc::default(),
            told_facts: Arc::default(),
        }
    }

    /// The model of one session: the first endpoint, and its fallbacks in order.
    pub fn model(&self, chain: Vec<Endpoint>, options: ModelOptions) -> Box<dyn Model> {
        Box::new(ModelChain::new(self.clone(), chain, options))
    }

    /// The servers that have answered, by origin.
    pub(crate) fn servers(&self) -> MutexGuard<'_, HashMap<String, Quirks>> {
        lock(&self.servers)
    }
}
