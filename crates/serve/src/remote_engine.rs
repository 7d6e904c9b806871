//! Fits a session's host to another engine, which the protocol gives its tools only once.

use std::sync::{Arc, Weak};

use tenon_host::{LocalHost, SourceUpdate, ToolSource};
use tenon_types::{Fault, ToolSpec, async_trait};

/// Makes each turn wait for every extension. The function gives all usable tools, however many.
pub fn offer_all_tools(host: Arc<LocalHost>) -> impl Fn() -> Vec<ToolSpec> + Send + Sync + 'static {
    host.add_source(Arc::new(WaitForExtensions(Arc::downgrade(&host))));
    move || {
        host.catalog().iter().filter(|entry| host.is_usable(entry)).map(|entry| entry.spec.clone()).collect()
    }
}

/// The last source, so the others have been started when it is asked.
struct WaitForExtensions(Weak<LocalHost>);

#[async_trait]
impl ToolSource for WaitForExtensions {
    async fn ready(&self) -> Result<(), Fault> {
        if let Some(host) = self.0.upgrade() {
            host.wait_for_extensions().await;
        }
        Ok(())
    }

    fn take_update(&self) -> SourceUpdate {
        SourceUpdate::default()
    }
}
