//! Opening sessions.

use std::sync::Arc;

use tenon_agent::{Config, Mode};
use tenon_store::Store;
use tenon_types::Fault;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::handle::Session;
use crate::hub::{Asker, Hub};
use crate::outside::OutsideWorker;
use crate::queue;
use crate::shared::Shared;
use crate::spec::{Kind, Spec};
use crate::worker::Worker;

/// Runs the sessions of a process. They share its store and its rate limit.
pub struct Runtime {
    executor: Handle,
    shared: Arc<Shared>,
}

impl Runtime {
    /// Each session is a task on `executor`. Without a store, the first that is needed is opened.
    pub fn new(executor: Handle, store: Option<Store>) -> Self {
        Self { executor, shared: Arc::new(Shared::new(store)) }
    }

    pub async fn store(&self, config: &Config) -> Result<&Store, Fault> {
        self.shared.store(config).await
    }

    /// `None` if nothing has needed it.
    pub fn opened_store(&self) -> Option<&Store> {
        self.shared.store.get()
    }

    /// Nothing is checked, stored or started before the first request.
    pub fn open(&self, spec: Spec) -> Session {
        self.open_with(|_| spec)
    }

    /// For a spec whose tools put questions of their own.
    pub fn open_with(&self, spec: impl FnOnce(Asker) -> Spec) -> Session {
        let (hub, shared) = (Arc::new(Hub::default()), Arc::clone(&self.shared));
        let (queue, requests) = mpsc::unbounded_channel();
        let spec = spec(Asker(Arc::clone(&hub)));
        hub.state().mode = Mode::initial(&spec.authority);
        if let Kind::Outside(agent) = spec.kind {
            let (config, id) = (spec.config, spec.stored);
            let worker = OutsideWorker { hub: Arc::clone(&hub), shared, config, id, agent, is_open: false };
            self.executor.spawn(queue::serve(Arc::clone(&hub), worker, requests));
        } else {
            let worker = Worker::new(Arc::clone(&hub), shared, spec);
            self.executor.spawn(queue::serve(Arc::clone(&hub), worker, requests));
        }
        Session { hub, queue, executor: self.executor.clone() }
    }
}
