//! The catalog and its extensions, as whoever assembles or shows a session sees them.

use std::sync::Arc;

use super::LocalHost;
use crate::{CatalogEntry, ToolSource};

impl LocalHost {
    /// Joins an extension to the catalog. It is first asked when a turn begins.
    pub fn add_source(&self, source: Arc<dyn ToolSource>) {
        self.catalog.add(source);
    }

    /// Starts the extensions, and waits until all have brought their tools or failed. It gives their
    /// warnings, and is for a host that runs no turn.
    pub async fn load_extensions(&self) -> Vec<String> {
        let failure = self.catalog.ready().await.err().map(|fault| fault.to_string());
        self.catalog.started(None).await;
        self.catalog.take_materials().warnings.into_iter().chain(failure).collect()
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
