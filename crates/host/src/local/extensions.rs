//! The catalog and its extensions, as whoever assembles or shows a session sees them.

use std::sync::Arc;

use super::LocalHost;
use crate::{CatalogEntry, ServerStatus, ToolSource};

impl LocalHost {
    /// Joins an extension to the catalog. It is first asked when a turn begins.
    pub fn add_source(&self, source: Arc<dyn ToolSource>) {
        self.catalog.add(source);
    }

    /// For an engine that takes the tools only once: a turn waits for every extension, and all their tools
    /// are offered, however many.
    pub fn fix_catalog(&self) {
        self.catalog.fix();
    }

    /// Starts the extensions, and waits until all have brought their tools or failed. It gives their
    /// warnings, and is for a host that runs no turn.
    pub async fn load_extensions(&self) -> Vec<String> {
        let failure = self.catalog.ready().await.err().map(|fault| fault.to_string());
        self.catalog.started(None).await;
        self.catalog.news().warnings.into_iter().chain(failure).collect()
    }

    pub fn servers(&self) -> Vec<ServerStatus> {
        self.catalog.sources().iter().flat_map(|source| source.servers()).collect()
    }

    /// The tools that the configuration chooses and that extensions have brought, granted or not.
    pub fn catalog(&self) -> Vec<Arc<CatalogEntry>> {
        self.catalog.refresh();
        self.catalog.entries()
    }

    /// Whether a call to the tool can be allowed, at once or by asking.
    pub fn is_usable(&self, entry: &CatalogEntry) -> bool {
        self.catalog.is_usable(entry)
    }
}
