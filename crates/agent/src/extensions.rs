//! Which extensions a session gets.

use std::sync::Arc;

use tenon_extensions::plugins::{Plugins, Registry};
use tenon_host::{LocalHost, Scope};
use tenon_types::Fault;

use crate::Config;

impl Config {
    /// Joins the extensions to a host, by [`LocalHost::add_source`]. It starts none of them.
    pub(crate) fn extend(&self, host: &LocalHost, _scope: &Arc<Scope>) -> Result<(), Fault> {
        host.add_source(Arc::new(Plugins::new(&Registry::in_home(&self.home), &host.programs())));
        Ok(())
    }
}
